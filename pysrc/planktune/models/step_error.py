"""The error of a host whose steps are fixed and of first order, from a second run with shorter steps."""

import numpy as np

from planktune.core.arrays import Floats, Indices

STEP_TOLERANCE = 0.02  # of each variable's largest value


def step_errors(coarse: Floats, fine: Floats, variable: Indices) -> Floats:
    """The error of each of the `coarse` values, as a share of the largest value of its variable.

    The `fine` values come from steps that are half as long or less. They are then left with at most half of the error,
    which is therefore at most twice the difference (Richardson's estimate).
    """
    largest = np.zeros(variable.max(initial=0) + 1)
    np.maximum.at(largest, variable, np.maximum(np.abs(coarse), np.abs(fine)))
    return 2 * np.abs(coarse - fine) / np.maximum(largest[variable], np.finfo(float).tiny)
