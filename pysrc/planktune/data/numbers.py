"""Numbers from cells: decimal marks, missing values and detection limits."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError
from planktune.data.columns import MAPPING, Column, Flags, Table, Verdict, ending_above, label
from planktune.data.names import role_of, tidy

BLANKS = frozenset(("", "na", "nan", "n/a", "#n/a", "null", "none", "<na>", "nat", "-", "–", "—"))
UNDETECTED = frozenset(("bdl", "b.d.l.", "bd", "b.d.", "<lod", "<dl", "<mdl"))
CODES = (-999.0, -9999.0, -99999.0, -999.9, -999.99, -9999.9, -9999.99, 1e20, 9.969209968386869e36, 9.96921e36)
DOUBTFUL = (-99.0, -99.9, -99.99)  # codes only where no other value is near
# In `missing`, each of these stands for all the values that start with it.
ABOVE = ">"
MARKS = "?/*"  # of quality
USUAL_FLAGS = {"0", "1", "2"}  # each means "good" in some convention
TIMES = ("time", "until")  # to which `missing` does not apply
LARGEST = 1e100  # nothing measured is larger, and sums of squares stay finite
_START = r"(?m)^[ <≤]*[-+−]?"
_MAY_GROUP = r"[1-9]\d{0,2}[.,]\d{3} *$"


def numbers(table: Table, name: str) -> Floats:
    """A column that cannot hold detection limits, as floats with NaN for missing values."""
    values, below = measurements(table, name)
    if below.any():
        row = int(below.argmax())
        raise InputError(f"{table.where(row)}: {name} must be a number here, not a detection limit")
    return values


def measurements(table: Table, name: str) -> tuple[Floats, Mask]:
    """A column as floats, and which are detection limits. An unstated limit, as in `<LOD`, is NaN."""
    column = table.columns[name]
    if column.below is not None:
        return column.cells, column.below
    cells = column.cells
    if column.kind in "fiub":
        values = cells.astype(float)
        below = np.zeros(len(cells), dtype=bool)
    else:
        values, below = _parse(table, name, _text(table, column))
    for code in table.missing:
        with suppress(ValueError, OverflowError), np.errstate(over="ignore"):
            is_single = column.kind == "f" and cells.dtype == np.float32
            values[(values == (np.float32(code) if is_single else float(code))) & ~below] = np.nan
    for flags in column.flags:
        _apply_flags(table, column, flags, values, below)
    _refuse_undeclared_codes(table, name, values)
    return values, below


def _refuse_undeclared_codes(table: Table, name: str, values: Floats) -> None:
    """A value such as -999 is more likely to mark a missing value than to be measured."""
    coded = (np.abs(values) > LARGEST) | np.equal.outer(CODES, values).any(axis=0)
    if not role_of(name) or role_of(name) == "value":
        low = values < -20
        coded |= low & np.equal.outer(values[low], DOUBTFUL).any(axis=1).all()
    if coded.any():
        row = int(coded.argmax())
        if role_of(name) in TIMES:
            raise InputError(f"{table.where(row)}: {name} is {values[row]:g}. Correct it, or remove the row")
        raise InputError(
            f"{table.where(row)}: {name} is {values[row]:g}. If that marks a missing value, leave the cell "
            f"empty, or read the table with missing=[{label(values[row])}]"
        )


def _apply_flags(table: Table, column: Column, flags: Flags, values: Floats, below: Mask) -> None:
    """Blank the values that are flagged as poor, and add those below a limit to `below`."""
    verdict = flags.verdicts[flags.which]
    present = ~np.isnan(values) | below
    if not flags.is_sure and (doubtful := present & (verdict != Verdict.GOOD)).any():
        raise InputError(
            f"{table.where(int(doubtful.argmax()))}: {flags.name} seems to hold flags. If they rate {column.header}, "
            f"{MAPPING}{ {f'{column.header}_flag': flags.name} }; if the whole row, with "
            f"columns={ {'flag': flags.name} }; if neither, with ignore=[{flags.name!r}]"
        )
    if (unknown := present & (verdict == Verdict.UNKNOWN)).any():
        texts = sorted({flags.texts[index] for index in np.unique(flags.which[unknown])})
        counts = dict(zip(flags.texts, np.bincount(flags.which[unknown]), strict=False))
        usual = max(texts, key=lambda text: (text in USUAL_FLAGS, counts[text]))
        raise InputError(
            f"{table.where(int(unknown.argmax()))}: {flags.name} rates {column.header} with the flags {texts!s:.200}, "
            f"whose meanings are not known. Read the table with those that mark good values, as in "
            f"good_flags=[{usual!r}]; or, if they are no flags of quality, with ignore=[{flags.name!r}]"
        )
    above = verdict == Verdict.ABOVE
    if above.any() and ABOVE not in table.missing:
        raise _above_limit(table, int(above.argmax()), f"{flags.name} says that {column.header} is")
    if len(poor := np.flatnonzero(present & (above | (verdict == Verdict.POOR)))):
        texts = sorted({flags.texts[index] for index in np.unique(flags.which[poor])})
        note = f"{len(poor)} values of {column.header} count as missing, as {flags.name} is {' or '.join(texts)}."
        if note not in table.notes:
            table.notes.append(note)
    values[poor] = np.nan
    below[poor] = False
    undetected = verdict == Verdict.BELOW
    values[undetected & (values <= 0)] = np.nan  # the limit is not stated
    below |= undetected


def _above_limit(table: Table, row: int, subject: str) -> InputError:
    return InputError(
        f"{table.where(row)}: {subject} above an upper limit, for which there is no error model. To leave out all "
        f"such values, read the table with missing=[{ABOVE!r}]"
    )


def with_limits(values: Floats, below: Mask, limits: Floats) -> tuple[Floats, Mask]:
    """Values up to their stated detection limits, and those below a limit that they do not state, become the limits."""
    undetected = (below & np.isnan(values)) | (~below & (values <= limits))
    return np.where(undetected, limits, values), below | undetected


def is_text(table: Table, name: str) -> bool:
    """Whether a column holds words, and nothing that looks like a measurement."""
    column = table.columns[name]
    if column.below is not None or column.kind in "fiu":
        return False
    if re.search(r"(?m)^[ <>≤≥~(?/*+−-]*[.,]?\d", "\n".join(map(str, column.cells[:50]))):
        return False
    words = {text.casefold() for text in table.labels(name, blanks=True)[0]} - _blanks(table)
    return bool(words) and not any(re.match(r"[<>≤≥~(+−.,-]* ?\d", word) or word in UNDETECTED for word in words)


def _blanks(table: Table) -> frozenset[str]:
    return BLANKS | {tidy(code).casefold() for code in table.missing if isinstance(code, str)}


def _text(table: Table, column: Column) -> str:
    """The cells that are text, one a line."""
    if isinstance(column.cells, np.ndarray) and column.cells.dtype.kind not in "OU":  # they have been read already
        return ""
    return "\n".join(column.cells if table.separator else [cell for cell in column.cells if isinstance(cell, str)])


def _parse(table: Table, name: str, text: str) -> tuple[Floats, Mask]:
    original = cells = table.columns[name].cells
    mark = table.decimal or _decimal_mark(table, name, text)
    blanks = _blanks(table)
    below = np.zeros(len(cells), dtype=bool)
    if table.columns[name].kind in "mMc":
        cells = cells.astype(str)
    # Python reads 1_000, and knows only the decimal point. What it must not read is spoilt with a mark.
    if "_" in text or (mark == "," and "." in text):
        pattern = re.compile(r"[_.]" if mark == "," else "_")
        cells = [f"\0{cell}" if isinstance(cell, str) and pattern.search(cell) else cell for cell in cells]
    if mark == "," and table.separator and cells is original and text.count("\n") == len(cells) - 1:
        cells = text.replace(",", ".").split("\n")
    elif mark == ",":
        cells = [cell.replace(",", ".") if isinstance(cell, str) else cell for cell in cells]
    with suppress(TypeError, ValueError, OverflowError):
        return np.fromiter(map(float, cells), float, len(cells)), below

    @cache
    def unusual(cell: Any) -> tuple[float, bool] | None:
        word = tidy(label(cell)).casefold()
        if word in blanks or word.replace(" ", "") in UNDETECTED:
            return np.nan, word not in blanks
        if word[0].replace("≥", ABOVE) in blanks & {ABOVE, *MARKS}:
            return np.nan, False
        number = re.sub(r"^(<=?|≤) ?", "", word)
        is_limit = number != word
        other = "." if mark == "," else ","
        thousands = f" '{other}" if table.decimal else " '"
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{mark}]\d*)?", number):
            number = re.sub(f"[ '{other}]", "", number)
        if not re.fullmatch(rf"[-+]?(\d+([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?", number):
            return None
        return float(number.replace(",", ".")), is_limit

    values = []
    for row, cell in enumerate(cells):
        try:
            values.append(float(cell or "nan") if type(cell) is str else float(cell))
        except (TypeError, ValueError, OverflowError):
            if (reading := unusual(original[row])) is None:
                raise _not_a_number(table, name, row) from None
            values.append(reading[0])
            below[row] = reading[1]
    return np.array(values), below


def _not_a_number(table: Table, name: str, row: int) -> InputError:
    column = table.columns[name]
    cell = label(column.cells[row])
    if cell.startswith((">", "≥")) and role_of(name) not in TIMES:
        return _above_limit(table, row, f"{name} is {cell!r:.60}, and so")
    remedy = f"Correct it; or, if it marks a missing value, read the table with missing=[{cell!r:.60}]"
    if re.match(rf"[{MARKS}][-+]?[.,]?\d", cell) and role_of(name) not in TIMES:
        marks = sorted({text[0] for text in table.labels(name, blanks=True)[0] if text.startswith(tuple(MARKS))})
        remedy = f"To leave out all values with such marks of quality, read the table with missing={marks}"
    elif re.fullmatch(r"[-+−]?[\d ]+[.,][\d.,]+", cell):
        remedy = "If it has thousands separators, read the table with decimal='.' or decimal=','"
    elif role_of(name) in TIMES:
        remedy = "Correct it"
        if table.is_file and row:
            remedy += ending_above(table.rows[row])
        elif table.is_file:
            remedy += f"; or, if this row is the header, read the table with header={table.rows[row]}"
    elif is_text(table, name) and role_of(name) != "value":
        remedy = f"To leave the column out, {MAPPING}{{{role_of(name) or name!r}: None}}"
    return InputError(f"{table.where(row)}: {name} is {cell!r:.60}, which is not a number. {remedy}")


def _sure_marks(text: str) -> set[str]:
    """The marks that some number shows to be decimal."""
    pattern = rf"{_START}(?!{_MAY_GROUP})(?:\d+[ \xa0\u202f'])*\d*[%s]\d+(?:[eE][-+]?\d+)? *$"
    return {mark for mark in ".," if mark in text and re.search(pattern % mark, text)}


def _decimal_mark(table: Table, name: str, text: str) -> str:
    """A number such as 1,234 is read by what the rest of its column shows, or else the rest of the table."""
    marks = _sure_marks(text)
    doubts = [
        number for mark in ".," if mark in text and mark not in marks
        if (number := re.search(rf"{_START}(?=\d+[{mark}]){_MAY_GROUP}", text))
    ]  # fmt: skip
    used = marks | {"," if "," in number[0] else "." for number in doubts}
    if len(used) == 1 and not marks:
        if table.marks is None:
            table.marks = set().union(*(_sure_marks(_text(table, other)) for other in table.columns.values()))
        if not used <= (table.marks or {"," if table.separator == ";" else "."}):
            raise InputError(
                f"{_place(table, name, doubts[0][0])}: the mark in {doubts[0][0].strip()!r} may set off decimals or "
                "thousands; read the table with decimal='.' or decimal=','"
            )
    if len(used) > 1:
        comma = re.findall(rf"{_START}[\d \xa0\u202f']*,\d.*", text)[0]
        raise InputError(
            f"{_place(table, name, comma)}: {name} has {comma.strip()!r}, and also numbers with a point. Use one "
            "decimal mark; or, if the other sets off thousands, read the table with decimal='.' or decimal=','"
        )
    return used.pop() if used else "."


def _place(table: Table, name: str, cell: str) -> str:
    return table.where(next((row for row, content in enumerate(table.columns[name].cells) if str(content) == cell), 0))


def check_limits_are_stated(table: Table, name: str, values: Floats, below: Mask) -> None:
    is_unstated = below & np.isnan(values)
    if is_unstated.any():
        key = "limit" if name == "value" else f"{name}_limit"
        raise InputError(
            f"{table.where(int(is_unstated.argmax()))}: {name} is below a detection limit that is not stated. Write it "
            f"as in '<0.05', or {MAPPING}{{{key!r}: 0.05}}"
        )
