"""Fits to oscillating data, by continuation over growing windows of time.

Over many periods, a run with the wrong period is out of phase so often that a flat line fits better, and a local fit
damps the cycle away. Over one period there is no such trap, and each longer window only refines the period.
"""

from collections.abc import Iterator

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError, ModelFailure
from planktune.fitting.local import minimise
from planktune.problem.problem import Problem

FEWEST_TIMES = 12  # in a series that can show a cycle
FEWEST_PERIODS = 2.0  # in a series; anything slower is a trend
MOST_BINS = 512  # of time, for a periodogram
OVERSAMPLING = 4  # of its frequencies
FALSE_ALARM = 0.01  # the chance that white noise is taken for a cycle
LEAST_SHARE = 0.1  # of a series' variance, that a missed cycle must hold
GROWTH = 1.5  # of each window over the last
WINDOW_BUDGET = 40  # evaluations
WINDOW_AIM = 1e-2  # of the mean squared residual; a window only gives the start of the next


def missed_period(problem: Problem, x: Floats) -> float | None:
    """The period of the strongest cycle in the data that the model at `x` does not follow, if there is one."""
    data = problem.data
    if len(data) < FEWEST_TIMES:
        return None
    misfit = data.value - problem.predict(x)
    series = list(_series(problem))
    least_chance = FALSE_ALARM / max(len(series), 1)
    period = None
    for rows in series:
        variance = data.value[rows].var()
        if not misfit[rows].var() > LEAST_SHARE * variance > 0:
            continue
        # Ranks keep a few tall peaks or outliers from spreading the power over all frequencies.
        ranks = misfit[rows].argsort().argsort().astype(float)
        candidate, chance = strongest_cycle(data.time[rows], ranks)
        if chance < least_chance:
            least_chance = chance
            period = candidate
    return period


def _series(problem: Problem) -> Iterator[Indices]:
    """The rows of each variable in each experiment, where they are enough to show a cycle."""
    data = problem.data
    key = data.experiment * len(data.variables) + data.variable
    order = np.argsort(key, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        if len(rows) >= FEWEST_TIMES:
            yield rows


def strongest_cycle(times: Floats, values: Floats) -> tuple[float, float]:
    """The period at the peak of the periodogram, and the chance of so high a peak in white noise (Fisher's test).

    Values are averaged in even bins of time, so the times may be uneven or repeated.
    """
    distinct = len(np.unique(times))
    if distinct < FEWEST_TIMES:
        return np.inf, 1.0
    bins = min(OVERSAMPLING * (distinct - 1) + 1, MOST_BINS)
    width = np.ptp(times) / (bins - 1)
    index = np.rint((times - times.min()) / width).astype(np.intp)
    counts = np.bincount(index)
    filled = np.flatnonzero(counts)
    means = np.bincount(index, values)[filled] / counts[filled]
    centred = filled - filled.mean()
    trend = centred * (centred @ means) / (centred @ centred)
    anomalies = np.zeros(bins)
    anomalies[filled] = means - means.mean() - trend
    if len(filled) < FEWEST_TIMES or not anomalies.any():
        return np.inf, 1.0

    independent_frequencies = len(filled) // 2
    spectrum = np.fft.rfft(anomalies, OVERSAMPLING * bins)
    power = np.abs(spectrum[: OVERSAMPLING * independent_frequencies]) ** 2
    peak = int(power.argmax())
    if peak < OVERSAMPLING * FEWEST_PERIODS:
        return np.inf, 1.0
    share = min(2 * power[peak] / (len(filled) * (anomalies @ anomalies)), 1.0)
    period = OVERSAMPLING * bins * width / peak
    false_alarm = independent_frequencies * (1 - share) ** (independent_frequencies - 1)
    return period, false_alarm


def growing_windows(problem: Problem, period: float | None) -> list[Problem]:
    """The problem with only the first stretch of each experiment's data, for ever longer stretches.

    The first lasts one period, or if that is not known, as short a time as has enough values.
    """
    data = problem.data
    first_times = np.full(len(data.experiments), np.inf)
    np.minimum.at(first_times, data.experiment, data.time)
    elapsed = data.time - first_times[data.experiment]
    fewest = 2 * problem.free.own  # values in a window
    if fewest >= len(data):
        return []
    length = max(period or elapsed.max() / 50, np.sort(elapsed)[fewest - 1])
    windows = []
    while length * GROWTH**0.5 < elapsed.max():
        if (window := _window(problem, np.flatnonzero(elapsed <= length))) is not None:
            windows.append(window)
        length *= GROWTH
    return windows


def _window(problem: Problem, rows: Indices) -> Problem | None:
    """None if the errors need more data than these, or if the model is a function that works only on all of them."""
    try:
        window = problem.replace(observations=problem.data.take(rows)).for_estimate(problem.penalty.estimate)
        window.cost(window.free.start)
    except (InputError, ModelFailure, ValueError, IndexError):
        return None
    if window.names != problem.names:
        return None
    return window.sharing(free=problem.free)  # the bounds of an estimated σ would otherwise follow the window's data


def follow_windows(windows: list[Problem], start: Floats) -> tuple[Floats, int]:
    """Fit each window from the end of the last. Gives a start for the whole problem, and the evaluations taken."""
    x = start
    evaluations = 0
    for window in windows:
        # Outside the marginal likelihood, the spread of random values would shrink to nothing.
        spreads = [link.spread for link in window.free.random if isinstance(link.spread, int)]
        held = np.isin(np.arange(len(x)), spreads)
        try:
            descent = minimise(window, x, "least_squares", WINDOW_BUDGET, held=held, aim=WINDOW_AIM)
        except InputError:  # too few values yet to estimate σ
            continue
        x = descent.x
        evaluations += descent.evaluations
    return x, evaluations
