"""`pt.compare`."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, unknown
from planktune.core.notes import Note
from planktune.core.options import one_of, options
from planktune.selection import criteria, loo
from planktune.selection.candidates import KEYS, Candidate, by_name, candidates, common_order
from planktune.selection.comparison import NAMES, Comparison

if TYPE_CHECKING:
    import pandas as pd

NEEDS = {
    "cv": "a CrossValidation",
    "loo": "a Posterior, under independent errors,",
    "evidence": 'a Posterior from method="smc"',
}
TESTS = ("simple", "full", "df", "lrt", "p_lrt", "f", "p_f", "p")


def _check_pairs(pairs: Sequence[Sequence[str]], names: Collection[str]) -> None:
    for pair in pairs:
        if isinstance(pair, str) or len(pair) != 2:
            raise InputError(f'`nested` must be like [("simple", "full")], not {pairs!r:.60}')
        if strangers := set(pair) - set(names):
            raise unknown("fitted model", min(strangers), names, "nested")


def _check_nested(models: Mapping[str, Any] | Sequence[Any], nested: Sequence[Sequence[str]]) -> None:
    _check_pairs(nested, list(by_name(models)))


@options(_check_nested, criterion=one_of(NAMES))
def compare(
    models: Mapping[str, Any] | Sequence[Any], criterion: str | None = None, *, nested: Sequence[Sequence[str]] = ()
) -> Comparison:
    """Rank and weight models of the same data. Each is a result, a list of results, or a Problem to be fitted.

    Fits give "aic", "aicc" and "bic"; a Posterior gives "loo", and "evidence" if it has one; a CrossValidation gives
    "cv". `criterion` is by default the first of "cv", "loo", "evidence" and "aicc" that every model has.
    Nested fits get likelihood-ratio and F tests. Those that differ in fixed or common parameters are recognised;
    `nested` lists further pairs of names, the simpler first.
    """
    import pandas as pd

    entries = candidates(models)
    notes: list[Note] = []
    tests = _tests({each.name: each for each in entries}, nested, notes)
    parts: dict[str, dict[str, Floats]] = {"cv": {}, "loo": {}}  # of a criterion, by fold or observation
    table = pd.DataFrame([_scores(each, parts, notes) for each in entries], [each.name for each in entries])
    complete = [key for key in NAMES if key in table and table[key].notna().all()]
    if criterion is None and not complete:
        raise InputError("no criterion holds for all of the models; give a Fit or a CrossValidation of each")
    if (criterion := criterion or complete[0]) not in complete:
        raise InputError(f"{NAMES[criterion]} needs {NEEDS.get(criterion, 'a Fit')} of every model")
    _check_folds(entries)
    if table[criterion].min() == np.inf:
        raise InputError(f"{NAMES[criterion]} is infinite for every model: there are too few data, or the runs fail")

    table = table.sort_values(criterion, kind="stable").rename_axis("model")
    table["difference"] = table[criterion] - table[criterion].iloc[0]
    if own := parts.get(criterion):
        gaps = np.array([own[name] - own[table.index[0]] for name in table.index])
        table["se"] = pd.DataFrame(gaps, table.index).replace(np.inf, np.nan).std(axis=1) * np.sqrt(gaps.shape[1])
    table["weight"] = criteria.bootstrap_weights(gaps) if own else criteria.weights(table[criterion].to_numpy())
    if criterion != "cv":
        fits = [each.best for each in entries if each.best]
        notes += criteria.doubts(max(fits, key=criteria.log_likelihood)) if fits else []
    result = Comparison(criterion, table, tests, _averaged(entries, table["weight"]), notes)
    result.candidates = entries
    return result


def _scores(entry: Candidate, parts: dict[str, dict[str, Floats]], notes: list[Note]) -> dict[str, float]:
    found = criteria.criteria(entry.best) if entry.best else {}
    if not all(each.converged for each in (entry.best, entry.posterior, entry.cross) if each):
        notes.append(Note.error("not_converged", f"{entry.name} has not converged, so its scores are in doubt."))
    if entry.cross:
        parts["cv"][entry.name] = -2 * entry.cross.folds["log_score"].sort_index().to_numpy()
        found["cv"] = -2 * entry.cross.log_score
    if entry.posterior and loo.has_loo(problem := entry.posterior.problem):
        left = loo.loo(problem, entry.values)
        parts["loo"][entry.name] = -2 * left.log_score[common_order(entry.tables()[bool(entry.best)])]
        found |= {"loo": -2 * left.log_score.sum(), "k_loo": left.freedom.sum()}
        if doubtful := np.count_nonzero(~(left.pareto_k <= loo.DOUBTFUL)):
            notes.append(
                Note.warning(
                    "loo_unreliable",
                    f"Leave-one-out is unreliable for {doubtful} observations of {entry.name}, which have too much "
                    f"sway (Pareto k above {loo.DOUBTFUL}); use pt.cross_validate.",
                )
            )
    if entry.posterior and entry.posterior.method == "smc":
        found |= {"evidence": -2 * entry.posterior.log_evidence, "evidence_se": 2 * entry.posterior.log_evidence_error}
    return found


def _check_folds(entries: list[Candidate]) -> None:
    folds = {
        each.name: table["fold"].iloc[common_order(table)].tolist()
        for each in entries
        for table in ([each.cross.predictions] if each.cross else [])
    }
    for first, second in itertools.pairwise(folds):
        if folds[first] != folds[second]:
            raise InputError(f"{first} and {second} were cross-validated with different folds; use the same for all")


def _tests(entries: dict[str, Candidate], stated: Sequence[Sequence[str]], notes: list[Note]) -> "pd.DataFrame":
    """Of each nested pair. A full model's fit is renewed where it is worse than that of a model which it nests."""
    import pandas as pd

    fits = {name: each.best for name, each in entries.items() if each.best}
    count = {name: criteria.parameter_count(best.problem) for name, best in fits.items()}
    _check_pairs(stated, fits)
    for pair in stated:
        if count[pair[0]] >= count[pair[1]]:
            raise InputError(f"{pair[0]} cannot be nested in {pair[1]}, which has no more parameters than it")
    pairs, bounded = [], []
    for simple, full in itertools.combinations(sorted(fits, key=count.__getitem__), 2):
        point = criteria.embedding(fits[simple], fits[full].problem)
        if point is not None or (simple, full) in map(tuple, stated):
            pairs.append((simple, full))
            fits[full] = entries[full].best = criteria.no_worse(fits[full], fits[simple])
        if point is not None and criteria.on_edge(fits[simple].problem, fits[full].problem, point):
            bounded.append(f"{simple} against {full}")
    if bounded:
        notes.append(
            Note.warning(
                "test_on_bound",
                f"The simpler model lies on or past a bound, so p is too large, for {text.listing(bounded)}.",
            )
        )
    rows: list[dict[str, Any]] = [
        {"simple": simple, "full": full} | criteria.nested_tests(fits[simple], fits[full]) for simple, full in pairs
    ]
    for row in rows:
        likelihood = fits[row["full"]].problem.likelihood
        row["p"] = row["p_f" if (likelihood.rescale or likelihood.estimated) and row["f"] >= 0 else "p_lrt"]
    return pd.DataFrame(rows, columns=TESTS)


def _averaged(entries: list[Candidate], weights: "pd.Series[float]") -> "pd.DataFrame":
    tables = {each.name: each.predictions() for each in entries if weights[each.name] > 0}
    models, shares = np.array([table["model"] for table in tables.values()]), weights[list(tables)].to_numpy()
    mean, first = shares @ models, next(iter(tables.values()))
    observations = first[[key for key in first if key in KEYS]]
    return observations.assign(model=mean, sd=np.sqrt(shares @ (models - mean) ** 2)).sort_index()
