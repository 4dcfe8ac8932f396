"""`pt.coverage`: twin experiments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, ModelFailure, probability, unknown
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.core.options import options, whole
from planktune.core.result import REVIEW, Procedure, Record
from planktune.fitting.fit import fit
from planktune.fitting.result import Fit
from planktune.identifiability import resampling
from planktune.identifiability.bootstrap import bootstrap
from planktune.identifiability.profile import profile
from planktune.identifiability.refit import chosen_names, estimate_of
from planktune.problem.problem import Problem
from planktune.sampling.sample import sample
from planktune.uncertainty.curvature import curvature
from planktune.uncertainty.residuals import is_noiseless

if TYPE_CHECKING:
    import pandas as pd

KINDS = ("hessian", "jacobian", "profile", "bootstrap", "posterior")
TWINS_AT_ONCE = 4
REFITS = 400  # of each twin's bootstrap
MISFIT = 2.0
CHANCE = 0.01  # that any sound interval is called too narrow


@dataclass(repr=False, eq=False)
class Coverage(Record):
    """A twin without an interval, as on a bound or after a failed fit, counts as a miss."""

    table: "pd.DataFrame"  # by parameter: the truth, bias, root mean square error, and the share that each kind covers
    twins: "pd.DataFrame"  # each interval: `twin`, `parameter`, `kind`, `truth`, `estimate`, `lower`, `upper`
    kinds: list[str]
    size: int
    level: float
    notes: list[Note]

    @property
    def band(self) -> tuple[float, float]:
        """The shares that sound intervals may cover by chance, in all the table's entries at once."""
        from scipy import stats

        lower, upper = stats.binom.interval(1 - CHANCE / len(self.table) / len(self.kinds), self.size, self.level)
        return float(lower / self.size), float(upper / self.size)

    def heading(self) -> str:
        return f"Coverage of {100 * self.level:g}% intervals in {self.size} synthetic twins"

    def findings(self) -> list[str]:
        found = []
        for kind in self.kinds:
            short = self.table[kind][self.table[kind] < self.band[0]]
            listed = [f"{name} ({share:.0%})" for name, share in short.items()]
            verdict = f"too seldom for {text.listing(listed)}" if listed else "as often as they should, or more"
            found.append(f"{kind.capitalize()} intervals cover the truth {verdict}.")
        return found

    def tables(self) -> dict[str, "pd.DataFrame"]:
        return {"coverage": self.table, "twins": self.twins}

    def procedure(self) -> Procedure:
        return Procedure(
            f"In twin experiments (Schartau et al. 2017), {self.size} synthetic data sets with the same sampling plan "
            "were drawn from the error models and fitted, and the intervals that held the true values were counted.",
            (REVIEW,),
        )


def _kinds(kinds: Sequence[str]) -> list[str]:
    listed = [kinds] if isinstance(kinds, str) else list(dict.fromkeys(kinds))
    for kind in listed or [""]:
        if kind not in KINDS:
            raise unknown("kind of interval", kind, KINDS)
    return listed


@options(_kinds, twins=whole(2, 10**5), level=probability)
def coverage(
    problem: Problem,
    truth: Fit | Mapping[str, float] | Sequence[float],
    twins: int = 200,
    kinds: Sequence[str] = ("hessian", "profile"),
    *,
    level: float = 0.95,
    seed: int | None = 0,
) -> Coverage:
    """How often each kind of interval covers the `truth`, for this model, these errors and this sampling plan.

    `kinds` are among "hessian", "jacobian", "profile", "bootstrap" and "posterior"; the last two take hundreds of
    times as long. Each twin's fit starts at the truth.
    """
    import pandas as pd

    if not isinstance(problem, Problem) or not problem.names:
        raise InputError("pt.coverage takes a pt.Problem with at least one free parameter")
    size = twins
    kinds = _kinds(kinds)
    names, estimate = chosen_names(problem, None), estimate_of(truth)
    x, places = problem.free.check_inside(problem.free.vector(truth)), [problem.names.index(name) for name in names]
    _check_noise(problem, x, estimate)
    draw = resampling.twins(problem, x)

    def analyse(seeds: Sequence[np.random.SeedSequence]) -> Floats:
        """(twins, kinds, names, the estimate and the two limits)."""
        found = np.full((len(seeds), len(kinds), len(names), 3), np.nan)
        for own, random in zip(found, map(np.random.default_rng, seeds), strict=True):
            try:
                twin, start = draw(random)
                best = fit(twin, start, estimate=estimate)
                for kind, row in zip(kinds, own, strict=True) if best.converged else ():
                    row[:, 0] = best.x[places]
                    row[:, 1:] = _limits(kind, twin, best, level, int(random.integers(2**32))).loc[names]
            except (ModelFailure, InputError):
                continue
        return found

    seeds = np.random.SeedSequence(seed).spawn(size)
    units = [seeds[first : first + TWINS_AT_ONCE] for first in range(0, size, TWINS_AT_ONCE)]
    found = np.concatenate(map_units(analyse, units, parallel=problem.prepared.threadsafe, label="Fitting twins"))
    true, errors = x[places], pd.DataFrame(found[:, 0, :, 0] - x[places])
    covered = (found[..., 1] <= true) & (true <= found[..., 2])
    columns = {"truth": true, "bias": errors.mean().to_numpy(), "rmse": np.sqrt((errors**2).mean().to_numpy())}
    table = pd.DataFrame(
        columns | dict(zip(kinds, covered.mean(axis=0), strict=True)), pd.Index(names, name="parameter")
    )
    index = pd.MultiIndex.from_product([range(size), kinds, names], names=["twin", "kind", "parameter"])
    each = pd.DataFrame(found.reshape(-1, 3), index, ["estimate", "lower", "upper"]).reset_index()
    each["truth"] = np.tile(true, size * len(kinds))
    return Coverage(table, each, kinds, size, level, _notes(found, kinds, names))


def _check_noise(problem: Problem, truth: Floats, estimate: str) -> None:
    """A σ that is not among the parameters comes from the residuals, and these must be noise."""
    likelihood = problem.likelihood
    if likelihood.rescale or (likelihood.estimated and not likelihood.parameters):
        if is_noiseless(problem.predict(truth), problem.data.value):
            raise InputError("σ is not stated, and these data have no noise from which to take it; state σ")
        sigma = [problem.residuals(x)["sigma"] for x in (truth, fit(problem, truth, estimate=estimate).x)]
        if (ratio := float((sigma[0] / sigma[1]).max())) > MISFIT:
            raise InputError(
                f"σ is not stated, so the twins' noise would be the misfit of this truth, which is {ratio:.2g} times "
                "that of a fit; state σ, or take the fit as the truth"
            )


def _limits(kind: str, twin: Problem, best: Fit, level: float, seed: int) -> "pd.DataFrame":
    if kind == "posterior":
        posterior = sample(twin, best, seed=seed)
        limits = posterior.samples.quantile([(1 - level) / 2, (1 + level) / 2]).T
        return limits * (1 if posterior.converged else np.nan)
    if kind == "profile":
        limits = profile(twin, best, level=level, search=False).intervals
    elif kind == "bootstrap":
        limits = bootstrap(twin, best, REFITS, level=level, seed=seed).intervals
    else:
        limits = curvature(best.problem, best.x, kind).intervals(level)
    return limits[["lower", "upper"]]


def _notes(found: Floats, kinds: list[str], names: list[str]) -> list[Note]:
    notes, fitted = [], ~np.isnan(found[:, 0, 0, 0])
    if not fitted.all():
        notes.append(
            Note.warning("fits_failed", f"{np.count_nonzero(~fitted)} twins could not be fitted; they count as misses.")
        )
    for kind, limits in zip(kinds, found[fitted][..., 1:].swapaxes(0, 1), strict=True):
        for what, flags in ("missing, and count as misses,", np.isnan(limits)), ("endless", np.isinf(limits)):
            counts = flags.any(axis=2).sum(axis=0)
            if listed := [f"{name} ({count})" for name, count in zip(names, counts, strict=True) if count]:
                notes.append(
                    Note.warning(
                        "no_intervals",
                        f"{kind.capitalize()} intervals are {what} in some twins for {text.listing(listed)}.",
                    )
                )
    return notes
