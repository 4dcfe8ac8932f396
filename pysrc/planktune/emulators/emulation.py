"""`pt.emulate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, whole_number
from planktune.core.options import one_of, options
from planktune.emulators import kriging
from planktune.emulators.calibration import Calibration
from planktune.emulators.designs import DESIGNS, MOST_RUNS, spread
from planktune.emulators.result import Emulator
from planktune.emulators.runs import Bounds, Runs, check_bounds, coarse_problem, no_runs, read_runs
from planktune.emulators.surface import regression
from planktune.fitting.result import Fit
from planktune.models.model import Model
from planktune.problem.problem import Problem

COARSE_AT_ONCE = 16


def _check_source(
    problem: Any,
    runs: int | None,
    method: str,
    degree: int | None,
    components: int | None,
    coarse: Model | Problem | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    log: Sequence[str],
) -> None:
    regression(method, degree, components)
    if not isinstance(problem, Problem):
        if isinstance(problem, Model) or runs is not None or coarse is not None:
            raise InputError("pt.emulate takes a pt.Problem, or else a table of runs without `runs` and `coarse`")
    elif inputs or outputs or log:
        raise InputError(
            "`inputs`, `outputs` and `log` are for a table; a problem has its free values and observations"
        )


def _sizes(
    problem: Problem, runs: int | None, method: str, coarse: Model | Problem | None, coarse_runs: int | None
) -> tuple[Problem | None, int, int]:
    """The coarse problem, and the runs of the full and of the coarse model."""
    count = problem.free.own
    cheap = None if coarse is None else coarse_problem(problem, coarse)
    runs = counted(runs, (20 if cheap is None else 4) * count, "runs", count, method)
    return cheap, runs, counted(coarse_runs, 40 * count, "coarse_runs", count, method)


def _check_runs(
    problem: Any,
    runs: int | None,
    method: str,
    bounds: Bounds,
    coarse: Model | Problem | None,
    coarse_runs: int | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    log: Sequence[str],
) -> None:
    if isinstance(problem, Problem):
        _sizes(problem, runs, method, coarse, coarse_runs)
        check_bounds(problem, bounds)
    else:
        read_runs(problem, inputs, outputs, log, bounds)


@options(_check_source, _check_runs, design=one_of(DESIGNS))
def emulate(
    problem: Problem | Any,
    runs: int | None = None,
    method: str = "kriging",
    *,
    best: Fit | Calibration | None = None,
    design: str = "latin",
    bounds: Bounds = None,
    degree: int | None = None,
    components: int | None = None,
    coarse: Model | Problem | None = None,
    coarse_runs: int | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    log: Sequence[str] = (),
    seed: int | None = 0,
) -> Emulator:
    """A fast stand-in for a model, by "kriging", or a "polynomial" or polynomial "chaos" of some `degree`.

    For a Problem, its model is run at `runs` points (by default 20 for each free value) of a "latin" or "sobol"
    `design` within its bounds, or 8 standard errors about `best`, or other `bounds`. With a `coarse` model there are
    two stages: `coarse_runs` of that are emulated, and the few `runs` give the difference to it.

    In place of the problem may stand a table of runs, whose `inputs` are named. `outputs` are by default its other
    numbers, and the columns in `log` are emulated as logarithms. `components` limits the SVD of the outputs.
    """
    settings = {"method": method, "degree": degree, "components": components}
    _check_source(problem, runs, method, degree, components, coarse, inputs, outputs, log)
    if not isinstance(problem, Problem):
        return Emulator.of(read_runs(problem, inputs, outputs, log, bounds), settings)
    made, random = no_runs(problem, bounds, best), np.random.default_rng(seed)
    count = len(made.box.names)
    cheap, runs, coarse_runs = _sizes(problem, runs, method, coarse, coarse_runs)
    points = spread(runs, count, design, random)
    # What the regression would refuse is refused before any expensive run.
    regression(method, degree, lengths=1.0).fit(points, points[:, 0])
    made.extend(problem, made.box.outward(points))
    ensemble = (
        None
        if cheap is None
        else coarse_ensemble(made, cheap, made.box.outward(spread(coarse_runs, count, design, random)))
    )
    emulator = Emulator.of(made, settings, ensemble)
    emulator.problem = emulator.problem_for(problem)
    return emulator


def counted(runs: int | None, usual: int, what: str, inputs: int, method: str = "kriging") -> int:
    most = kriging.MOST_RUNS if method == "kriging" else MOST_RUNS
    return whole_number(min(usual, most) if runs is None else runs, what, inputs + 3, most)


def coarse_ensemble(fine: Runs, coarse: Problem, x: Floats) -> Runs:
    """The coarse model at the fine runs, and then at `x`."""
    runs = fine.take(slice(0))
    runs.extend(coarse, np.vstack([fine.x, x]), COARSE_AT_ONCE)
    return runs
