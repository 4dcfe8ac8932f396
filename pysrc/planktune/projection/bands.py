"""Statistics of an ensemble, taken batch by batch so that memory does not grow with its size."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.core.executor import map_units
from planktune.problem.evaluator import RUNS_AT_ONCE, VALUES_AT_ONCE
from planktune.problem.quantities import Quantities

STATISTICS = ("mean", "sd", "lower", "lower_quartile", "median", "upper_quartile", "upper", "positive")
MEAN = STATISTICS.index("mean")
SD = STATISTICS.index("sd")
HELD = 2**24  # values in one batch
SMALLEST_BATCH = 100


class Summary(NamedTuple):
    statistics: Floats  # (STATISTICS, cases, values); with two scenarios, the third case is their difference
    kept: Floats  # (members, cases, the values that were asked for)
    failures: dict[int, str]


def summarise(
    scenarios: Sequence[Quantities], x: Floats, level: float, keep: Sequence[int], random: np.random.Generator
) -> Summary:
    """Run the members `x` under one or two scenarios. One that fails in either is left out of both.

    Quantiles are exact for one batch. Beyond that they are the mean of those of random batches.
    """
    size = int(scenarios[0].edges[-1])
    cases = 2 * len(scenarios) - 1
    batch_size = HELD // (size * cases)
    if batch_size < min(SMALLEST_BATCH, len(x)):
        raise InputError(f"{size:,} values of each run are too many; give fewer `times` or `variables`")
    batches = math.ceil(len(x) / batch_size)
    order = random.permutation(len(x)) if batches > 1 else np.arange(len(x))

    kept = np.empty((len(x), cases, len(keep)))
    failures: dict[int, str] = {}
    statistics = np.zeros((len(STATISTICS), cases, size))  # with the sum of squares in place of sd
    counted = 0
    for batch in np.array_split(order, batches):
        values, failed = _run_batch(scenarios, x, batch)
        failures |= failed
        kept[batch] = values[:, keep].transpose(2, 0, 1)
        succeeded = len(batch) - len(failed)
        if succeeded:
            values.sort(axis=-1)  # NaN goes last
            _merge(statistics, counted, _statistics(values[..., :succeeded], level), succeeded)
            counted += succeeded
        del values  # before the next batch takes as much memory
    statistics[SD] = np.sqrt(statistics[SD] / max(counted - 1, 1))
    return Summary(statistics, kept, dict(sorted(failures.items())))


def _run_batch(scenarios: Sequence[Quantities], x: Floats, batch: Indices) -> tuple[Floats, dict[int, str]]:
    """The values (cases, values, members) of some rows of `x`, and why any of those rows failed."""
    at_once = max(1, min(4 * RUNS_AT_ONCE, VALUES_AT_ONCE // 4 // scenarios[0].footprint))
    units = np.array_split(batch, math.ceil(len(batch) / at_once))
    parallel = scenarios[0].scenario.prepared.threadsafe
    outcomes = map_units(
        partial(_run_cases, scenarios), [x[unit] for unit in units], parallel=parallel, label="Projecting"
    )
    failed: dict[int, str] = {}
    for unit, (_, failures) in zip(units, outcomes, strict=True):
        failed |= {int(unit[member]): reason for member, reason in failures.items()}
    return np.concatenate([values for values, _ in outcomes], axis=-1), failed


def _run_cases(scenarios: Sequence[Quantities], rows: Floats) -> tuple[Floats, dict[int, str]]:
    """The scenario and, if there is a baseline, that and their difference. A member that fails has NaN in all."""
    runs = [scenario.run(rows) for scenario in scenarios]
    values = [run.values.T for run in runs]
    failures = runs[0].failures
    if len(runs) > 1:
        values.append(values[0] - values[1])
        in_baseline = {member: f"in the baseline, {reason}" for member, reason in runs[1].failures.items()}
        failures = in_baseline | failures
    stacked = np.array(values)
    stacked[..., list(failures)] = np.nan
    return stacked, failures


def _merge(statistics: Floats, count: int, of_batch: Floats, batch_count: int) -> None:
    """Add a batch in place: weighted means, and the sum of squares by the update of Chan et al. (1983)."""
    share = batch_count / (count + batch_count)
    squares = statistics[SD] + of_batch[SD] + (of_batch[MEAN] - statistics[MEAN]) ** 2 * count * share
    statistics += (of_batch - statistics) * share
    statistics[SD] = squares


def _statistics(ordered: Floats, level: float) -> Floats:
    """Of values that are sorted along their last axis, with the sum of squared deviations in place of sd."""
    count = ordered.shape[-1]
    # NumPy's "median_unbiased" rule. Its default would narrow the bands of small ensembles.
    shares = np.array([(1 - level) / 2, 0.25, 0.5, 0.75, (1 + level) / 2])
    places = np.clip((count + 1 / 3) * shares - 2 / 3, 0, count - 1)
    below = ordered[..., np.floor(places).astype(int)]
    above = ordered[..., np.ceil(places).astype(int)]
    quantiles = np.moveaxis(below + (above - below) * (places % 1), -1, 0)
    return np.array([ordered.mean(axis=-1), count * ordered.var(axis=-1), *quantiles, (ordered > 0).mean(axis=-1)])
