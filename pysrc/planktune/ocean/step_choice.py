"""Chooses into how many parts each step of a circulation is divided, so that the biology is followed accurately."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import ModelFailure
from planktune.models.step_error import step_errors
from planktune.ocean.host import Host
from planktune.ocean.solver import Solver

# Of each state's largest value, in any box at any time. It is wider than the column's, since the timing of convection
# alone changes by 2% with the step, and a circulation's own steps should stand where they can.
TOLERANCE = 0.05
MOST_STEPS = 50_000  # in a year, up to which steps are divided
SAMPLES = 12  # times in a year at which two runs are compared


def choose_substeps(solver_with: Callable[[int], Solver], p: Floats, start: Floats) -> int:
    """The least power of 2 with which the second year from `start` is within the tolerance.

    Where none is, it is the largest whose run succeeds, or else 1.
    """
    steps = solver_with(1).host.circulation.steps
    chosen = 1
    substeps = 1
    while steps * substeps <= MOST_STEPS:
        solution = solver_with(substeps).begun(p, start)
        try:
            solution.spin(1)
        except ModelFailure:
            substeps *= 2
            continue
        error = error_in_a_year(solution.host, solver_with(2 * substeps).host, p, solution.x)
        if np.isfinite(error):
            chosen = substeps
        if error <= TOLERANCE:
            break
        substeps *= 2
    return chosen


@np.errstate(all="ignore")
def error_in_a_year(host: Host, halved: Host, p: Floats, x: Floats) -> float:
    """How far the host's steps take a year from x off, as a share of each state's largest value; NaN if they fail."""
    marks = np.unique(np.linspace(0, host.circulation.steps, SAMPLES + 1).astype(int)).tolist()
    coarse = [x]
    fine = [x]
    for first, last in pairwise(marks):
        coarse.append(host.advance(p, coarse[-1], last - first, first)[0])
        fine.append(halved.advance(p, fine[-1], 2 * (last - first), 2 * first)[0])
    # A state that has all but vanished is judged against its usual size.
    least = np.broadcast_to(1e-3 * host.scale[:, None], x.shape)
    state = np.broadcast_to(np.arange(len(x))[:, None], (len(marks) + 1, *x.shape))
    return float(step_errors(np.ravel([least, *coarse]), np.ravel([least, *fine]), state.ravel()).max())
