"""`pt.profile`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, probability
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.core.options import options, whole
from planktune.core.result import PointEstimate, Procedure, Record
from planktune.fitting.fit import fit
from planktune.fitting.marginal import marginal_notes
from planktune.fitting.result import Fit
from planktune.identifiability.axes import Axis, Derived, ParameterAxis, Point, Quantity, QuantityAxis
from planktune.identifiability.refit import chosen_names, estimate_of, settled
from planktune.identifiability.surfaces import surfaces
from planktune.identifiability.walk import BETTER, BOUND, DATA, FAILED, Side, walk
from planktune.problem.problem import Problem
from planktune.uncertainty.limits import allowed_rise
from planktune.uncertainty.residuals import residual_warnings

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

RESTARTS = 6
MOST_RIVALS = 7
RAUE = (
    "Raue, A. et al. (2009). Structural and practical identifiability analysis of partially observed dynamical models "
    "by exploiting the profile likelihood. Bioinformatics 25, 1923–1929."
)


@dataclass(repr=False, eq=False)
class Profile(Record, PointEstimate):
    """A limit is open unless the data set it. An interval spans all its `pieces`, if separate minima fit."""

    intervals: "pd.DataFrame"
    curves: "pd.DataFrame"  # `name`, `value`, and the `rise` in J; NaN where the fit failed
    paths: "pd.DataFrame"  # the free parameters at each row of `curves`
    surfaces: "xr.Dataset"
    values: dict[str, float]  # of the minimum, which may be better than the one that was given
    cost: float
    improved: bool
    level: float
    threshold: float
    joint_threshold: float  # for two parameters
    notes: list[Note]
    best: Fit = field(init=False)  # that minimum; absent from a profile that was loaded

    def heading(self) -> str:
        return (
            f"Profile likelihood: {100 * self.level:g}% intervals, where J is within {self.threshold:.3g} of its least"
        )

    def tables(self) -> dict[str, "pd.DataFrame"]:
        shown = self.intervals[["estimate", "lower", "upper"]].assign(remark=self.remarks())
        return {"intervals": shown, "curves": self.curves}

    def remarks(self) -> list[str]:
        """A few words on each interval that the data do not close, or that is in pieces."""
        remarks = []
        for row in self.intervals.to_dict("records"):
            causes = [(side, row[f"{side}_set_by"]) for side in ("lower", "upper") if row[f"{side}_set_by"] != DATA]
            words = {BOUND: "open", FAILED: "unknown, since fits failed"}
            parts = [f"{side} limit {words.get(cause, f'set by {cause}')}" for side, cause in causes]
            remarks.append("; ".join([f"in {row['pieces']} separate pieces"] * (row["pieces"] > 1) + parts))
        return remarks

    def procedure(self) -> Procedure:
        return Procedure(
            f"Profile likelihoods (Raue et al. 2009) were computed by refitting all other parameters. The "
            f"{100 * self.level:g}% limits are where J has risen by {self.threshold:.3g}.",
            (RAUE,),
        )


def _names(
    problem: Problem,
    parameters: Sequence[str] | None,
    pairs: Sequence[Sequence[str]],
    derived: Mapping[str, Derived] | None,
) -> tuple[list[str], Sequence[Sequence[str]]]:
    """The parameters to profile, and the pairs of them."""
    pairs = [chosen_names(problem, pair) for pair in pairs]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError('`pairs` lists pairs of different parameters, as in [("a", "b")]')
    names = chosen_names(problem, () if parameters is None and (derived or pairs) else parameters)
    names = list(dict.fromkeys([*names, *(name for pair in pairs for name in pair)]))
    if not (names or derived) or set(derived or ()) & set(problem.names):
        raise InputError("name a parameter to profile, or a derived quantity with a name that no parameter has")
    return names, pairs


def _check_derived(problem: Problem, derived: Mapping[str, Derived] | None, times: Sequence[float] | None) -> None:
    for name, quantity in (derived or {}).items():
        Quantity(problem, name, quantity, times, problem.free.start)


@options(_names, _check_derived, grid=whole(3, 200), level=probability)
def profile(
    problem: Problem,
    best: Fit | Mapping[str, float] | Sequence[float],
    parameters: Sequence[str] | None = None,
    *,
    derived: Mapping[str, Derived] | None = None,
    times: Sequence[float] | None = None,
    pairs: Sequence[Sequence[str]] = (),
    grid: int = 15,
    level: float = 0.95,
    search: bool = True,
) -> Profile:
    """Intervals within which the cost, with all else refitted, stays near its minimum.

    `parameters` are all by default, or none beside `derived` and `pairs`. `derived` maps names to formulas such as
    "max(P)", to functions of a Dataset with the parameters and the run at `times`, or to predictions such as
    {"variable": "P", "time": 100}.
    `pairs` get a profile in two dimensions, on a `grid` of so many values each. With `search`, the bounds are searched
    for other minima, unless `best` came from a search.
    """
    import xarray as xr

    derived = dict(derived or {})
    given, found = best, settled(problem, best, "profile")
    names, pairs = _names(problem, parameters, pairs, derived)
    first_cost = found.problem.cost(problem.free.vector(given))
    ends = [given.ends] if isinstance(given, Fit) and given.names == problem.names else []
    if search and sum(map(len, ends)) < 2:
        ends.append(fit(problem, estimate=estimate_of(given)).ends)
    starts = np.concatenate([found.ends, *ends])

    for _ in range(RESTARTS):
        threshold = allowed_rise(found.problem, found.x, found.cost, level)
        costs = found.problem.cost(starts)
        lowest = [starts[costs.argmin()]] if costs.min() < found.cost - BETTER * threshold else []
        if not lowest:
            near = np.argsort(costs, kind="stable")[: np.count_nonzero(costs < found.cost + threshold)]
            minima = [(found.x, found.cost), *zip(starts[near], costs[near], strict=True)]
            quantities = {name: Quantity(found.problem, name, each, times, found.x) for name, each in derived.items()}
            pieces = _trace(found, [*names, *derived], quantities, minima, threshold)
            better = [side.better for own in pieces.values() for _, *sides in own for side in sides if side.better]
            if not better:
                break
            lowest = [min(better, key=lambda point: point.cost).x]
        found = fit(problem, lowest[0], estimate=estimate_of(given))
    else:
        raise InputError("the profiles keep finding lower costs, so there is no interval; try pt.fit with more starts")

    improved = bool(found.cost < first_cost - BETTER * threshold)
    intervals, curves, paths = _tabulate(found, pieces)
    notes = [
        Note.warning(
            "better_minimum",
            f"The fit was not at the minimum: J falls from {first_cost:.7g} to {found.cost:.7g} at "
            f"{problem.free.describe(found.x)}. The intervals are about that point, which is in `.best`.",
        )
    ] * improved
    if failed := list(dict.fromkeys(curves["name"][curves["rise"].isna()])):
        notes.append(
            Note.warning(
                "fits_failed",
                f"Some fits failed along {text.listing(failed)}; they count as no crossing of the threshold.",
            )
        )
    if found.problem.penalty.parts and problem.has_priors:
        notes.append(
            Note.info(
                "includes_priors", "The cost includes the priors; pt.identify says what the data alone determine."
            )
        )
    if derived and problem.model.default_place:
        notes.append(
            Note.info(
                "default_place", f"In derived quantities, the variables are those of {problem.model.placed_name}."
            )
        )
    result = Profile(
        intervals,
        curves,
        paths,
        surfaces(found, pairs, intervals, grid) if pairs else xr.Dataset(),
        found.values,
        found.cost,
        improved,
        level,
        threshold,
        allowed_rise(found.problem, found.x, found.cost, level, 2),
        notes + marginal_notes(problem) + residual_warnings(found.problem, found.x),
    )
    result.best = found
    return result


Piece = tuple[Point, Side, Side]


def _trace(
    best: Fit, names: list[str], quantities: dict[str, Quantity], minima: list[tuple[Floats, float]], threshold: float
) -> dict[str, list[Piece]]:
    """For each name, the walks from the best minimum, and from every other that lies outside what they cover."""

    def along(name: str) -> list[Piece]:
        axis: Axis = (
            QuantityAxis(best.problem, best.x, quantities[name], threshold)
            if name in quantities
            else ParameterAxis(best.problem, best.x, name)
        )
        pieces: list[Piece] = []
        for origin in (axis.origin(*minimum) for minimum in minima):
            if len(pieces) <= MOST_RIVALS and not any(_covers(piece, origin.value) for piece in pieces):
                lower, upper = (walk(axis, origin, sign, best.cost, threshold) for sign in (-1, 1))
                pieces.append((origin, lower, upper))
        return pieces

    traced = map_units(along, names, parallel=best.problem.prepared.threadsafe, label="Profiling")
    return dict(zip(names, traced, strict=True))


def _covers(piece: Piece, value: float) -> bool:
    """A limit that is unknown may lie anywhere."""
    return not (value < piece[1].limit or value > piece[2].limit)


def _tabulate(best: Fit, pieces: dict[str, list[Piece]]) -> tuple["pd.DataFrame", "pd.DataFrame", "pd.DataFrame"]:
    import pandas as pd

    rows: dict[str, dict[str, Any]] = {}
    points: list[tuple[str, Point]] = []
    for name, own in pieces.items():
        lowers = sorted((piece[1] for piece in own), key=lambda side: np.nan_to_num(side.limit, nan=-np.inf))
        uppers = sorted((piece[2] for piece in own), key=lambda side: np.nan_to_num(side.limit, nan=np.inf))
        rows[name] = {
            "estimate": own[0][0].value,
            "lower": lowers[0].limit,
            "upper": uppers[-1].limit,
            "lower_open": lowers[0].cause != DATA,
            "upper_open": uppers[-1].cause != DATA,
            "lower_set_by": lowers[0].cause,
            "upper_set_by": uppers[-1].cause,
            "pieces": 1 + sum(ends.limit < begins.limit for ends, begins in zip(uppers, lowers[1:], strict=False)),
        }
        visited = [point for origin, *sides in own for point in (origin, *sides[0].points, *sides[1].points)]
        points += [(name, point) for point in sorted(visited, key=lambda point: point.value)]
    curves = [(name, point.value, point.cost - best.cost) for name, point in points]
    return (
        pd.DataFrame.from_dict(rows, orient="index").rename_axis("parameter"),
        pd.DataFrame(curves, columns=["name", "value", "rise"]),
        pd.DataFrame([point.x for _, point in points], columns=best.names),
    )
