"""The further measurements that `pt.design` weighs, and the errors that they would have."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask, finite_array
from planktune.data.observations import Observations
from planktune.fitting.result import Fit
from planktune.problem.problem import Problem

TIMES = 24  # that are tried, if none is given
FLOOR = 0.1  # of a new variable's largest value; below it, its error no longer shrinks


class Option(NamedTuple):
    """Values that might be measured together."""

    kind: str  # "replicate", "variable" or "time"
    time: float  # NaN, but for a further sampling time
    rows: Indices  # among the candidates


class _Addition(NamedTuple):
    """Values that are like some rows of the data, but for their time or their variable."""

    label: str
    kind: str
    like: Indices
    time: float = np.nan
    variable: int | None = None


def candidates(
    problem: Problem, variables: list[str], times: Sequence[float] | None
) -> tuple[dict[str, Option], Observations]:
    """The options by label, and all the values that might be measured. The data themselves are first among those."""
    data = problem.data
    options = _replicates(data)
    like = [np.arange(len(data))]
    time = [data.time]
    variable = [data.variable]
    count = len(data)
    for addition in _new_variables(data, variables) + _new_times(problem, times):
        size = len(addition.like)
        options[addition.label] = Option(addition.kind, addition.time, count + np.arange(size))
        count += size
        like.append(addition.like)
        time.append(data.time[addition.like] if np.isnan(addition.time) else np.full(size, addition.time))
        variable.append(data.variable[addition.like] if addition.variable is None else np.full(size, addition.variable))
    copies = data.take(np.concatenate(like))
    return options, replace(
        copies,
        time=np.concatenate(time),
        variable=np.concatenate(variable),
        value=np.zeros(count),
        variables=[*data.variables, *variables],
        units=[],
        until=None if copies.until is None else np.where(np.arange(count) < len(data), copies.until, np.nan),
        limit=None,
    )


def _replicates(data: Observations) -> dict[str, Option]:
    rows = {f"repeat {name}": data.variable == index for index, name in enumerate(data.variables)}
    if len(data.experiments) > 1:
        for index, name in enumerate(data.experiments):
            rows[f"repeat the samples of {name}"] = data.experiment == index
    return {label: Option("replicate", np.nan, np.flatnonzero(repeated)) for label, repeated in rows.items()}


def _new_variables(data: Observations, variables: list[str]) -> list[_Addition]:
    samples = _first_rows(data, data.time)
    numbered = enumerate(variables, start=len(data.variables))
    return [_Addition(f"measure {name}", "variable", samples, variable=index) for index, name in numbered]


def _new_times(problem: Problem, times: Sequence[float] | None) -> list[_Addition]:
    """Times that were not asked for lie within each experiment's span, and on the steps of a discrete model."""
    data = problem.data
    series = _first_rows(data, data.variable)
    starts = np.array([experiment.start for experiment in problem.plan.experiments])
    ends = np.full(len(starts), -np.inf)
    np.maximum.at(ends, data.experiment, data.time)

    def can_be_sampled(time: float) -> Mask:
        """By experiment."""
        possible = (time >= starts) | (not problem.card.states)
        if times is None:
            possible &= time <= ends
            if problem.card.step:
                steps = (time - starts) / problem.card.step
                possible &= np.abs(steps - np.round(steps)) < 1e-9
        return possible

    grid = _default_times(problem, starts) if times is None else np.unique(finite_array(times, "times"))
    additions = []
    for time in grid:
        rows = series[can_be_sampled(time)[data.experiment[series]]]
        if len(rows):
            additions.append(_Addition(f"sample at time {time:g}", "time", rows, time))
    return additions


def _first_rows(data: Observations, key: Floats | Indices) -> Indices:
    """One row for each experiment, value of `key` and depth."""
    depth = data.levels(np.arange(len(data)))
    return np.unique(np.column_stack([data.experiment, key, depth]), axis=0, return_index=True)[1]


def _default_times(problem: Problem, starts: Floats) -> Floats:
    """Round numbers, evenly spread."""
    first = starts.min() if problem.card.states else problem.data.time.min()
    grid = np.linspace(first, problem.data.time.max(), TIMES + 1)
    spacing = grid[1] - grid[0]
    decimals = 0 if spacing >= 0.5 else 2 - int(np.log10(spacing or 1))
    grid = np.unique(np.round(grid, decimals))
    if step := problem.card.step:  # a discrete model has no times between its steps
        return np.unique(starts[:, None] + step * np.round((grid - starts[:, None]) / step))
    return grid


def candidate_sigmas(
    best: Fit, factor: float, possible: Observations, modelled: Floats, sigma: Mapping[str, float], relative: float
) -> Floats:
    """σ in the data's unit. For an observed variable it follows the model as it does in the data, times `factor`."""
    problem = best.problem
    count = len(problem.data)
    values = problem.likelihood_values(best.x)
    present = factor * problem.likelihood.widths(values)
    sigmas = np.empty(len(possible))
    for index, name in enumerate(possible.variables):
        rows = np.flatnonzero(possible.variable == index)
        sizes = np.abs(modelled[rows])
        observed = rows[rows < count]
        if len(observed):
            sigmas[rows] = _interpolated_sigmas(sizes, np.abs(values[observed]), present[observed])
        elif name in sigma:
            sigmas[rows] = sigma[name]
        else:
            sigmas[rows] = relative * np.maximum(sizes, FLOOR * sizes.max() or 1.0)
    sigmas[:count] = present
    return sigmas


def _interpolated_sigmas(sizes: Floats, known_sizes: Floats, known_sigmas: Floats) -> Floats:
    """A σ that grows with the value goes on growing in proportion, beyond the largest value that was observed."""
    order = np.argsort(known_sizes)
    sigmas = np.interp(sizes, known_sizes[order], known_sigmas[order])
    if known_sigmas[order[-1]] > 1.01 * known_sigmas[order[0]]:
        sigmas *= np.maximum(sizes / (known_sizes[order[-1]] or np.inf), 1.0)
    return sigmas
