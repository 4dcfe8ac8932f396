"""Columns that rate other columns: flags of quality, and of values beyond a detection limit."""

import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from planktune.data.columns import Flags, Rating, Table, Verdict, label
from planktune.data.names import DETAILS, KEYS, detail_of, match, role_of
from planktune.data.numbers import BLANKS, UNDETECTED


def _scheme(good: str, poor: str, below: str = "", above: str = "") -> dict[str, Verdict]:
    kinds = {Verdict.GOOD: good, Verdict.POOR: poor, Verdict.BELOW: below, Verdict.ABOVE: above}
    return {flag: verdict for verdict, flags in kinds.items() for flag in flags.split()}


# Values that nobody has checked count as good, and questionable ones as poor.
WOCE = _scheme("2 6 7", "1 3 4 5 8 9")
ARGO = _scheme("0 1 2 5 7 8", "3 4 6 9")
SCHEMES = {
    "ODV": _scheme("0 1", "4 8"),
    "SEADATANET": _scheme("0 1 2 5 8", "3 4 9 a", below="6 q", above="7"),
    "WOD": _scheme("0", "1 2 3 4 5 6 7 8 9"),
    "IODE": _scheme("1 2", "3 4 9"),
    "ARGO": ARGO,
    "OCEANSITES": ARGO,
    "GTSPP": ARGO,
    "WOCESAMPLE": WOCE,
    "WOCECTD": WOCE,
}
# Flags that mean the same wherever they stand. Digits do not: 0, 1 and 2 are each "good" in one of the schemes above.
WORDS = _scheme(
    good="good ok okay valid pass passed accepted acceptable =",
    poor="bad poor invalid fail failed rejected suspect questionable doubtful outlier ? /",
    below=f"< <= ≤ nd n.d. lod left {' '.join(UNDETECTED)}",
    above="> >= ≥ right",
)
CENSORING = WORDS | _scheme("0 false no n f", "", below="1 true yes y t")
DETECTION = WORDS | _scheme("1 true yes y t", "", below="0 false no n f")
USUAL = ("0", "1", "2")  # if all values have the same one of these, it is taken to mean "good"
_NAMES = (
    (r"(?:(?:quality|qc|qa|data)[_. ]?)?(?:flags?(?:[_ ]w)?|qualifier)|q[cfv]|qual|(?:quality|qc)(?:[_. ]code)?", None),
    (r"(?:is[_. ])?cens(?:ored)?|bdl|below[_. ]?(?:lod|dl|detection(?:[_. ]limit)?)|non[-_. ]?detect", CENSORING),
    (r"detected", DETECTION),
)


def attach_flags(table: Table, good: Collection[object], wanted: Collection[str], chosen: Collection[str]) -> None:
    """Hand each column its flags, which count when its numbers are read, and set the columns of flags aside.

    `good` are flags that the user accepts. `wanted` columns are variables, whatever their names. The rows have been
    `chosen` by some columns; where those hold flags, the ones that are left are accepted.
    """
    declared = {rating.flags for rating in table.ratings}
    named = [] if table.fluxnet else _ratings_by_name(table, {*declared, *wanted})
    accepted = {label(flag).casefold(): Verdict.GOOD for flag in good}
    ratings = [rating for rating in (*table.ratings, *named) if rating.flags in table.columns]
    for rating in ratings:
        table.columns[rating.flags].spare = True
    for rating in ratings:
        texts, index = table.labels(rating.flags, blanks=True)
        texts = [re.sub(r"\.0+$", "", text.casefold()) for text in texts]
        meanings = dict.fromkeys(BLANKS, Verdict.GOOD) | dict(rating.scheme or WORDS)
        if rating.flags in chosen:
            meanings |= {text: Verdict.GOOD for text in texts if meanings.get(text, Verdict.POOR) == Verdict.POOR}
        if rating.scheme is None and len(digits := set(texts) - meanings.keys()) == 1 and not accepted:
            meanings |= dict.fromkeys(digits & {*USUAL} if "" not in texts else digits & {"0"}, Verdict.GOOD)
        otherwise = Verdict.POOR if accepted else Verdict.UNKNOWN
        verdicts = np.array([(meanings | accepted).get(text, otherwise) for text in texts], dtype=np.int8)
        if rating.rated is not None and role_of(rating.rated) in KEYS:  # a poor depth or time spoils the row
            verdicts[np.isin(verdicts, (Verdict.BELOW, Verdict.ABOVE))] = Verdict.GOOD
        for name in _rated(table, rating):
            table.columns[name].flags += (Flags(rating.flags, texts, verdicts, index),)


def _rated(table: Table, rating: Rating) -> list[str]:
    if rating.rated is not None and role_of(rating.rated) not in KEYS:
        return [rating.rated] if rating.rated in table.columns else []
    return [
        name
        for name, column in table.columns.items()
        if role_of(name) in (None, "value", "count") and not column.spare and not detail_of(name, table.columns)
    ]


def _ratings_by_name(table: Table, others: Collection[str]) -> Iterator[Rating]:
    """From columns such as `flag`, which rates the row, and `N_qc` or `censored N`, which rate N."""
    for name in table.columns:
        if name in others or not re.search(r"(?i)flag|q[cfvu]|cens|bdl|below|detect|remark", name):
            continue
        for word, rated in _readings(table, name):
            scheme: Mapping[str, Verdict] | None
            for pattern, scheme in _NAMES:
                if re.fullmatch(pattern, word, re.IGNORECASE) and not _has_fractions(table, name):
                    yield Rating(name, rated, scheme)
            if re.match(r"(?i)remark", word) and {"<", ">"} & {*(texts := table.labels(name, blanks=True)[0])}:
                yield Rating(name, rated, {text.casefold(): Verdict.GOOD for text in texts} | WORDS)


def _readings(table: Table, name: str) -> Iterator[tuple[str, str | None]]:
    """The name as a word beside another column's name, with that column; or else as one word for the whole row."""
    for gap in re.finditer(r"[_. -]", name):
        left, right = name[: gap.start()], name[gap.end() :]
        for owner, word in (left, right), (right, left):
            if (rated := match(owner, table.columns)) and role_of(rated) not in DETAILS[:2]:
                yield word, rated
                return
    yield name, None


def _has_fractions(table: Table, name: str) -> bool:
    """Then it is a measurement, as the quality of food is."""
    return any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", text) for text in table.labels(name, blanks=True)[0])
