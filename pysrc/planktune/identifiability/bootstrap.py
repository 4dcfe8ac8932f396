"""`pt.bootstrap`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, probability
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.core.options import one_of, options, whole
from planktune.core.result import Draws, Procedure, Record
from planktune.fitting.local import minimise
from planktune.fitting.result import Fit
from planktune.identifiability import resampling
from planktune.identifiability.axes import ParameterAxis
from planktune.identifiability.refit import estimate_of, refit, settled
from planktune.identifiability.resampling import DRAWN_PRIORS
from planktune.problem.groups import Groups
from planktune.problem.problem import Problem
from planktune.uncertainty.curvature import curvature
from planktune.uncertainty.limits import allowed_rise, spare_values
from planktune.uncertainty.residuals import residual_warnings

if TYPE_CHECKING:
    import pandas as pd

METHODS = {
    "parametric": "drawn from the error models about the fit",
    "residual": "made by resampling each variable's whitened residuals",
    "experiments": "made by resampling whole experiments",
}
REFITS_AT_ONCE = 25
FEW_EXPERIMENTS = 20
TRIES = 12  # evaluations, to find a fit with one parameter on its bound
EFRON = (
    "Efron, B. and Tibshirani, R. (1986). Bootstrap methods for standard errors, confidence intervals, and other "
    "measures of statistical accuracy. Statistical Science 1, 54–75."
)


@dataclass(repr=False, eq=False)
class Bootstrap(Record, Draws):
    """Estimates from resampled data, with percentile intervals."""

    intervals: "pd.DataFrame"
    samples: "pd.DataFrame"  # one row for each refit that converged
    method: str
    level: float
    failed: int
    notes: list[Note]

    def heading(self) -> str:
        failed = f", of which {self.failed} failed" * bool(self.failed)
        failed += ", NOT USABLE" * bool(self.intervals["sd"].isna().all())
        return f"Bootstrap ({self.method}): {100 * self.level:g}% intervals from {self.size} refits{failed}"

    @property
    def size(self) -> int:
        return len(self.samples) + self.failed

    def tables(self) -> dict[str, "pd.DataFrame"]:
        return {"intervals": self.intervals, "samples": self.samples}

    def procedure(self) -> Procedure:
        return Procedure(
            f"The model was refitted to {self.size} data sets {METHODS[self.method]}, and percentile intervals were "
            "taken (Efron and Tibshirani 1986).",
            (EFRON,),
        )


def _check_method(problem: Problem, method: str, groups: Groups) -> None:
    if problem.free.random:
        raise InputError("random values have no plain bootstrap; use pt.sample, or pt.coverage to test their intervals")
    if method == "experiments":
        resampling.strata(problem, groups)
    elif groups is not None:
        raise InputError('`groups` is for method="experiments"')


@options(_check_method, size=whole(2, 10**6), method=one_of(METHODS), level=probability)
def bootstrap(
    problem: Problem,
    best: Fit | Mapping[str, float] | Sequence[float],
    size: int = 1000,
    method: str = "parametric",
    *,
    groups: Groups = None,
    level: float = 0.95,
    seed: int | None = 0,
) -> Bootstrap:
    """Refit `size` resampled data sets, each from `best`.

    `method` is "parametric" (draws from the error models), "residual", or "experiments", which draws whole tanks or
    sites within their `groups` and so needs no trust in the error model.
    """
    import pandas as pd

    given, estimate, best = best, estimate_of(best), settled(problem, best, "bootstrap")
    _check_method(problem, method, groups)
    if method == "experiments":
        resample = resampling.experiments(problem, groups)
    else:
        resample = (resampling.parametric if method == "parametric" else resampling.residual)(problem, best)

    def drawn(random: np.random.Generator) -> Problem:
        return resampling.with_drawn_priors(resample(random).for_estimate(estimate), random)

    def refits(seeds: Sequence[np.random.SeedSequence]) -> Floats:
        descents = (refit(drawn(np.random.default_rng(each)), best.x) for each in seeds)
        return np.array([descent.x * (1 if descent.converged else np.nan) for descent in descents])

    seeds = np.random.SeedSequence(seed).spawn(size)
    units = [seeds[first : first + REFITS_AT_ONCE] for first in range(0, size, REFITS_AT_ONCE)]
    ends = np.concatenate(map_units(refits, units, parallel=problem.prepared.threadsafe, label="Refitting"))
    samples = pd.DataFrame(ends, columns=problem.names).dropna().reset_index(drop=True)
    priors = {name: each.prior for name, each in problem.free.parameters.items() if each.prior and estimate != "ml"}
    same = [name for name, prior in priors.items() if not (prior.flat or isinstance(prior, DRAWN_PRIORS))]
    # A prior that is not drawn anew would hold every refit at one place on a ridge.
    shape = curvature(problem.for_estimate("ml"), best.x, "jacobian") if same else best.curvature
    intervals, notes = _intervals(best, shape.undetermined, samples, size, level)
    if method == "experiments":
        pools = resampling.strata(problem, groups)
        count = sum(map(len, pools))
        # Drawing n of n understates the variance by (n - 1)/n, and few experiments call for Student's t.
        intervals = _widened(intervals, best, count, count - len(pools), level)
        notes += [
            Note.warning("few_experiments", f"With {count} experiments, the intervals are themselves uncertain.")
        ] * (count < FEW_EXPERIMENTS)
    else:
        likelihood, spare = problem.likelihood, spare_values(problem, best.x)
        if method == "residual" or likelihood.rescale or likelihood.estimated:  # the residuals set σ, and are few
            intervals = _widened(intervals, best, max(spare, 1.0), max(spare, 1.0), level)
        notes += [
            note
            for note in residual_warnings(problem, best.x)
            if method == "parametric" or note.code != "residuals_too_large"
        ]
    rise = allowed_rise(best.problem, best.x, best.cost, level)
    notes += _open_limits(intervals, best, samples, rise) + _other_minima(intervals, given, rise)
    intervals["remark"] = intervals["remark"].mask(
        (intervals["remark"] == "")
        & ((intervals["lower"] <= problem.free.lower) | (intervals["upper"] >= problem.free.upper)),
        "reaches a bound",
    )
    if same:
        notes.append(
            Note.warning(
                "same_prior",
                f"Every refit has the same prior for {text.listing(same)}, so the intervals may be too narrow.",
            )
        )
    return Bootstrap(intervals, samples, method, level, size - len(samples), notes)


def _intervals(
    best: Fit, undetermined: list[str], samples: "pd.DataFrame", size: int, level: float
) -> tuple["pd.DataFrame", list[Note]]:
    import pandas as pd

    tail, notes = (1 - level) / 2, []
    lower, upper = samples.quantile([tail, 1 - tail]).to_numpy()
    columns = {"estimate": best.x, "bias": samples.mean() - best.x, "sd": samples.std(), "lower": lower, "upper": upper}
    table = pd.DataFrame(columns, pd.Index(best.names, name="parameter"))
    table["remark"] = ""
    # Refits from one start stay put along a ridge, which would pass for a narrow interval.
    if undetermined:
        table.loc[undetermined, ["bias", "sd", "lower", "upper"]] = np.nan, np.inf, -np.inf, np.inf
        table.loc[undetermined, "remark"] = "not determined"
        notes.append(
            Note.warning(
                "not_determined",
                f"The data do not determine {text.listing(undetermined)}, whatever the refits suggest.",
            )
        )
    if (failed := size - len(samples)) > tail * size:
        table[["bias", "sd", "lower", "upper"]] = np.nan
        notes.append(
            Note.error(
                "refits_failed", f"There are no intervals: the {failed} refits that failed could fill a whole tail."
            )
        )
    elif size * tail < 5:
        notes.append(
            Note.warning("few_draws", f"{size} refits are too few to place the limits; take {5 / tail:.0f} or more.")
        )
    return table, notes


def _open_limits(table: "pd.DataFrame", best: Fit, samples: "pd.DataFrame", rise: float) -> list[Note]:
    """Refits stop anywhere on a plateau. So a limit is moved to the bound, if the data fit there too."""
    problem, ceiling = best.problem, best.cost + rise

    def limit(unit: tuple[str, int]) -> float:
        axis, now = (
            ParameterAxis(problem, best.x, unit[0]),
            float(limits.to_numpy()[best.names.index(unit[0]), unit[1]]),
        )
        if now == axis.limits[unit[1]] or not np.isfinite(now):
            return now
        if not axis.ends[0] <= axis.origin(np.where(axis.held, now, best.x), 0.0).position <= axis.ends[1]:
            return axis.limits[unit[1]]  # the refits have run off to where a profile would end
        farthest = samples.to_numpy()[np.argsort(samples[unit[0]].to_numpy())[-unit[1]]]
        with suppress(InputError):  # an estimated σ has collapsed
            start = axis.placed(axis.ends[unit[1]], farthest)
            if minimise(problem, start, "least_squares", TRIES, held=axis.held).cost < ceiling:
                return axis.limits[unit[1]]
        return now

    limits, units = table[["lower", "upper"]], [(name, side) for name in best.names for side in (0, 1)]
    found = np.reshape(map_units(limit, units, parallel=problem.prepared.threadsafe), (-1, 2))
    opened = list(table.index[((found != limits) & limits.notna()).any(axis=1)])
    table[["lower", "upper"]] = found
    sentence = "The data also fit with {} on a bound, so the limit there is the bound and not that of the refits."
    return [Note.warning("open_limits", sentence.format(text.listing(opened)))] if opened else []


def _other_minima(table: "pd.DataFrame", given: Any, rise: float) -> list[Note]:
    """Refits keep to their own minimum."""
    if not (isinstance(given, Fit) and given.names == list(table.index)):
        return []
    rivals = given.rivals(rise)
    outside = ((rivals < table["lower"].to_numpy()) | (rivals > table["upper"].to_numpy())).any(axis=0)
    names = list(table.index[np.flatnonzero(outside)])
    table.loc[names, "remark"] = "in one of several minima"
    sentence = "Another minimum fits about as well, with {} outside these intervals; use pt.profile."
    return [Note.warning("other_minimum", sentence.format(text.listing(names)))] if names else []


def _widened(table: "pd.DataFrame", best: Fit, count: float, spare: float, level: float) -> "pd.DataFrame":
    from scipy import special

    factor, free = np.sqrt(count / spare), best.problem.free
    stretch = factor * special.stdtrit(spare, (1 + level) / 2) / special.ndtri((1 + level) / 2)
    limits = {side: best.x + stretch * (table[side] - best.x) for side in ("lower", "upper")}
    inside = {side: ends.where(np.isinf(ends), ends.clip(free.lower, free.upper)) for side, ends in limits.items()}
    return table.assign(sd=factor * table["sd"], lower=inside["lower"], upper=inside["upper"])
