"""`pt.design`: which further measurements would shrink the uncertainty most."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Indices, finite_array
from planktune.core.exceptions import InputError, ModelFailure, unknown
from planktune.core.notes import Note
from planktune.core.options import options
from planktune.core.result import Procedure, Record
from planktune.data.observations import Observations
from planktune.fitting.result import Fit
from planktune.identifiability.refit import chosen_names, settled
from planktune.problem.errors import Normal
from planktune.problem.problem import Problem
from planktune.problem.settings import positive
from planktune.uncertainty.limits import spare_values
from planktune.uncertainty.residuals import residual_warnings

if TYPE_CHECKING:
    import pandas as pd

TIMES = 24  # that are tried, if none is given
MOST_ENTRIES = 10**8  # of the candidates' Jacobian
FLOOR = 0.1  # of a new variable's largest value; below it, its error no longer shrinks
UNBOUNDED = 1e3  # times its size, or its error with all else known: the range of a parameter without bounds
RIDGE = 1e-11
MOST_SHOWN = 15
WORTHWHILE = 0.98
KINDS = {"variable": "If a variable can be added", "time": "For one more sampling time", "replicate": "For a replicate"}


@dataclass(repr=False, eq=False)
class Design(Record):
    """`ratio` is what an option leaves of the targets' standard errors, as a geometric mean."""

    table: "pd.DataFrame"  # by option, the best first: `kind`, `time`, `samples`, `ratio`, and whom it helps most
    errors: "pd.DataFrame"  # the standard errors "now" and with each option, by parameter
    targets: list[str]
    notes: list[Note]

    def heading(self) -> str:
        about = f"about {text.listing(self.targets)}" if len(self.targets) < 4 else "about the parameters"
        return f"What further measurements would tell {about}"

    def findings(self) -> list[str]:
        found = []
        for kind, rows in self.table[self.table["ratio"] < WORTHWHILE].groupby("kind", sort=False):
            option, best = rows.index[0], rows.to_dict("records")[0]
            name, many = best["helps_most"], len(self.targets) > 1
            found.append(
                f"{KINDS[str(kind)]}, {option} ({best['samples']} value{'s' * (best['samples'] > 1)}). "
                + f"It would shrink the errors by {1 - best['ratio']:.0%} on average. " * many
                + f"The standard error of {name} would go from {self.errors[name].iloc[0]:.2g} to "
                f"{self.errors[name].loc[option]:.2g}."
            )
        return found or ["None of the measurements that were tried would shrink the errors by as much as 2%."]

    def tables(self) -> dict[str, "pd.DataFrame"]:
        fewer = (self.table["kind"] == "time") & (self.table.groupby("kind").cumcount() >= 3)
        return {"options": self.table[~fewer].head(MOST_SHOWN).drop(columns="time"), "errors": self.errors}

    def procedure(self) -> Procedure:
        return Procedure(
            "The worth of further measurements was found by adding their Fisher information, at the estimate, to that "
            "of the data. Their errors were taken to be independent."
        )


def _request(
    problem: Problem, targets: Sequence[str] | None, variables: Sequence[str] | None, sigma: Mapping[str, float] | None
) -> tuple[list[str], list[str], dict[str, float]]:
    """The targets, the variables that might be measured, and the errors that are given for them."""
    names = problem.names[: problem.free.own]
    data = problem.data
    targets = chosen_names(problem, targets)
    if not (targets := [name for name in targets if name in names]):
        raise InputError("the targets of pt.design must be parameters of the model")
    variables = data.unobserved if variables is None else [variables] if isinstance(variables, str) else variables
    layout = problem.card.layout("variables")
    variables = layout.expand(variables)
    sigma = layout.spread(sigma or {}, "sigma")
    for name in {*variables, *sigma} - set(data.unobserved):
        raise unknown("variable that is not yet observed called", name, data.unobserved)
    return targets, list(variables), {name: positive(size, f"the error of {name}") for name, size in sigma.items()}


def _check_times(problem: Problem, times: Sequence[float] | None) -> None:
    _candidates(problem, [], times)


@options(_request, _check_times, relative=positive)
def design(
    problem: Problem,
    best: Fit | Mapping[str, float] | Sequence[float],
    targets: Sequence[str] | None = None,
    *,
    variables: Sequence[str] | None = None,
    times: Sequence[float] | None = None,
    sigma: Mapping[str, float] | None = None,
    relative: float = 0.1,
) -> Design:
    """Rank added variables, sampling times and replicates by how far they would shrink the errors of `targets`.

    New `variables` (by default, all that are not observed) are measured at every present sample, with the absolute
    `sigma` that is given for them, or else with a `relative` error. At new `times`, all present series are measured.
    """
    import pandas as pd

    best = settled(problem, best, "design")
    names = problem.names[: problem.free.own]
    targets, variables, sigma = _request(problem, targets, variables, sigma)
    options, candidates = _candidates(problem, list(variables), times)
    if len(candidates) * len(names) > MOST_ENTRIES:
        raise InputError(f"that makes {len(candidates):,} candidate values; try fewer variables or times")

    unit = np.sqrt(best.cost / max(spare_values(problem, best.x), 1.0)) if problem.likelihood.rescale else 1.0
    probe = problem.replace(observations=candidates, errors=Normal(1.0))
    linear = probe.linearise(best.x[: len(names)])
    if linear.cost == np.inf:
        raise ModelFailure(probe.failures.last)
    widths = _widths(best, unit, probe.data, linear.residuals[: len(candidates)], sigma, relative)
    free, scale = problem.free, problem.free.sizes(best.x)
    added = np.pad(linear.tangents[:, : len(candidates)] / widths, ((0, len(scale) - len(names)), (0, 0)))
    now = best.problem.linearise(best.x).tangents * scale[:, None] / unit
    # The bounds count as a prior with a uniform's variance, so that an undetermined parameter has an error to shrink.
    known = now @ now.T
    alone = np.divide(1, np.sqrt(known.diagonal()), out=np.zeros(len(scale)), where=known.diagonal() > 0)
    unbounded = UNBOUNDED * np.maximum(alone, np.maximum(free.typical / scale, 1.0))
    known += np.diag(12 / np.where(free.upper - free.lower < np.inf, (free.upper - free.lower) / scale, unbounded) ** 2)

    def standard_errors(rows: Indices) -> Floats:
        more = added[:, rows] * scale[:, None]
        information = known + more @ more.T
        own = np.sqrt(information.diagonal())
        variances = np.linalg.inv(information / np.outer(own, own) + RIDGE * np.eye(len(own))).diagonal()
        return (np.sqrt(variances) / own * scale)[: len(names)]

    labels = pd.Index(["now", *options], name="option")
    rows = [np.empty(0, dtype=np.intp), *(option[2] for option in options.values())]
    errors = pd.DataFrame([standard_errors(each) for each in rows], labels, names)
    ratios = (errors / errors.iloc[0]).iloc[1:][targets]
    table = pd.DataFrame([(kind, time, len(rows)) for kind, time, rows in options.values()], ratios.index)
    table = table.set_axis(["kind", "time", "samples"], axis=1)
    table = table.assign(ratio=np.exp(np.log(ratios).mean(axis=1)), helps_most=ratios.idxmin(axis=1))
    notes = [
        Note.info(
            "linearised", "These gains hold for the model linearised at the estimate, with the bounds as a weak prior."
        )
    ]
    if set(variables) - set(sigma or {}):
        notes.append(
            Note.info(
                "assumed_error",
                f"A new variable is taken to have an error of {100 * relative:g}%, unless `sigma` gives another.",
            )
        )
    return Design(
        table.sort_values("ratio", kind="stable"), errors, targets, notes + residual_warnings(problem, best.x)
    )


def _candidates(
    problem: Problem, variables: list[str], times: Sequence[float] | None
) -> tuple[dict[str, tuple[str, float, Indices]], Observations]:
    """Each option's kind, time and rows among all the values that might be measured. The data themselves are first."""
    data, starts = problem.data, np.array([experiment.start for experiment in problem.plan.experiments])
    depth = data.levels(np.arange(len(data)))
    samples = np.unique(np.column_stack([data.experiment, data.time, depth]), axis=0, return_index=True)[1]
    series = np.unique(np.column_stack([data.experiment, data.variable, depth]), axis=0, return_index=True)[1]
    last = np.full(len(starts), -np.inf)
    np.maximum.at(last, data.experiment, data.time)
    if times is None:
        first = starts.min() if problem.card.states else data.time.min()
        grid = np.linspace(first, data.time.max(), TIMES + 1)
        grid = np.unique(np.round(grid, 0 if grid[1] - grid[0] >= 0.5 else 2 - int(np.log10(grid[1] - grid[0] or 1))))
        if step := problem.card.step:  # a discrete model has no times between its steps
            grid = np.unique(starts[:, None] + step * np.round((grid - starts[:, None]) / step))
    else:
        grid, last = np.unique(finite_array(times, "times")), np.full(len(starts), np.inf)

    options: dict[str, tuple[str, float, Indices]] = {}
    like, time, variable = [np.arange(len(data))], [data.time], [data.variable]

    def add(label: str, kind: str, rows: Indices, at: float = np.nan, new: int | None = None) -> None:
        options[label] = kind, at, sum(map(len, like)) + np.arange(len(rows))
        like.append(rows)
        time.append(data.time[rows] if np.isnan(at) else np.full(len(rows), at))
        variable.append(data.variable[rows] if new is None else np.full(len(rows), new))

    for index, name in enumerate(data.variables):
        options[f"repeat {name}"] = "replicate", np.nan, np.flatnonzero(data.variable == index)
    for index, name in enumerate(data.experiments if len(data.experiments) > 1 else ()):
        options[f"repeat the samples of {name}"] = "replicate", np.nan, np.flatnonzero(data.experiment == index)
    for index, name in enumerate(variables):
        add(f"measure {name}", "variable", samples, new=len(data.variables) + index)
    for at in grid:
        own = data.experiment[series]
        able = ((at >= starts[own]) | (not problem.card.states)) & (at <= last[own])
        if times is None and problem.card.step:
            steps = (at - starts[own]) / problem.card.step
            able &= np.abs(steps - np.round(steps)) < 1e-9
        if len(rows := series[able]):
            add(f"sample at time {at:g}", "time", rows, at)
    taken, count = data.take(np.concatenate(like)), sum(map(len, like))
    until = None if taken.until is None else np.where(np.arange(count) < len(data), taken.until, np.nan)
    changed = replace(taken, time=np.concatenate(time), variable=np.concatenate(variable), value=np.zeros(count))
    return options, replace(changed, variables=[*data.variables, *variables], units=[], until=until, limit=None)


def _widths(
    best: Fit, unit: float, candidates: Observations, modelled: Floats, sigma: Mapping[str, float], relative: float
) -> Floats:
    """σ in the data's unit. For an observed variable it follows the model as it does in the data."""
    problem = best.problem
    count, values = len(problem.data), problem.likelihood_values(best.x)
    present, widths = unit * problem.likelihood.widths(values), np.empty(len(candidates))
    for index, name in enumerate(candidates.variables):
        rows = np.flatnonzero(candidates.variable == index)
        sizes, old = np.abs(modelled[rows]), rows[rows < count]
        if len(old):
            order = old[np.argsort(np.abs(values[old]))]
            widths[rows] = np.interp(sizes, np.abs(values[order]), present[order])
            widths[rows] *= np.maximum(sizes / (np.abs(values[order[-1]]) or np.inf), 1.0) ** _grows(present[order])
        else:
            given = sigma.get(name, relative)
            widths[rows] = given if name in sigma else given * np.maximum(sizes, FLOOR * sizes.max() or 1.0)
    widths[:count] = present
    return widths


def _grows(widths: Floats) -> bool:
    """Whether σ is to be scaled up beyond the largest value that was observed."""
    return bool(widths[-1] > 1.01 * widths[0])
