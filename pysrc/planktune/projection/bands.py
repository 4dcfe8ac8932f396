"""Statistics of an ensemble, taken batch by batch so that memory does not grow with its size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.core.executor import map_units
from planktune.problem.evaluator import RUNS_AT_ONCE, VALUES_AT_ONCE
from planktune.problem.quantities import Quantities

STATISTICS = ("mean", "sd", "lower", "lower_quartile", "median", "upper_quartile", "upper", "positive")
HELD = 2**24  # values in one batch
SMALLEST_BATCH = 100


class Summary(NamedTuple):
    statistics: Floats  # (STATISTICS, cases, values); with two scenarios, the third case is their difference
    kept: Floats  # (members, cases, the values that were asked for)
    failures: dict[int, str]


def summarise(
    scenarios: Sequence[Quantities], x: Floats, level: float, keep: Sequence[int], random: np.random.Generator
) -> Summary:
    """A member that fails in either scenario is left out of both.

    Quantiles are exact for one batch. Beyond that they are the mean of those of random batches.
    """
    size, cases = int(scenarios[0].edges[-1]), 2 * len(scenarios) - 1
    if HELD // (size * cases) < min(SMALLEST_BATCH, len(x)):
        raise InputError(f"{size:,} values of each run are too many; give fewer `times` or `variables`")
    at_once = max(1, min(4 * RUNS_AT_ONCE, VALUES_AT_ONCE // 4 // scenarios[0].footprint))

    def work(rows: Floats) -> tuple[Floats, dict[int, str]]:
        runs = [scenario.run(rows) for scenario in scenarios]
        values, failures = [run.values.T for run in runs], runs[0].failures
        if len(runs) > 1:
            values.append(values[0] - values[1])
            failures = {member: f"in the baseline, {why}" for member, why in runs[1].failures.items()} | failures
        stacked = np.array(values)
        stacked[..., list(failures)] = np.nan
        return stacked, failures

    count = -(-len(x) // (HELD // (size * cases)))
    kept = np.empty((len(x), cases, len(keep)))
    failures: dict[int, str] = {}
    done, statistics = 0, np.zeros((len(STATISTICS), cases, size))  # with the sum of squares in place of sd
    for batch in np.array_split(random.permutation(len(x)) if count > 1 else np.arange(len(x)), count):
        units = np.array_split(batch, -(-len(batch) // at_once))
        parallel = scenarios[0].scenario.prepared.threadsafe
        parts = map_units(work, [x[unit] for unit in units], parallel=parallel, label="Projecting")
        failed = {int(u[member]): why for u, part in zip(units, parts, strict=True) for member, why in part[1].items()}
        failures |= failed
        values = np.concatenate([part[0] for part in parts], axis=-1)
        del parts
        kept[batch] = values[:, keep].transpose(2, 0, 1)
        if sound := len(batch) - len(failed):
            values.sort(axis=-1)  # NaN goes last
            own, share = _statistics(values[..., :sound], level), sound / (done + sound)
            squares = statistics[1] + own[1] + (own[0] - statistics[0]) ** 2 * done * share
            statistics += (own - statistics) * share
            statistics[1], done = squares, done + sound
        del values
    statistics[1] = np.sqrt(statistics[1] / max(done - 1, 1))
    return Summary(statistics, kept, dict(sorted(failures.items())))


def _statistics(ordered: Floats, level: float) -> Floats:
    """Of values that are sorted along their last axis, with the sum of squared deviations in place of sd."""
    count = ordered.shape[-1]
    # NumPy's "median_unbiased" rule. Its default would narrow the bands of small ensembles.
    shares = np.array([(1 - level) / 2, 0.25, 0.5, 0.75, (1 + level) / 2])
    places = np.clip((count + 1 / 3) * shares - 2 / 3, 0, count - 1)
    below, above = ordered[..., np.floor(places).astype(int)], ordered[..., np.ceil(places).astype(int)]
    quantiles = np.moveaxis(below + (above - below) * (places % 1), -1, 0)
    return np.array([ordered.mean(axis=-1), count * ordered.var(axis=-1), *quantiles, (ordered > 0).mean(axis=-1)])
