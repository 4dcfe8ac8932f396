"""The rule for finite differences: how long a step is, where it goes within bounds, and what slope follows.

A step is `relative_step(noise)` times `step_sizes(...)`: the share that suits the noise in a function, of the distance
over which that function bends (Nocedal and Wright 2006, section 8.1).
"""

import numpy as np

from planktune.core.arrays import Floats

ROUNDING = 1e-16  # the relative noise in a function that is computed to full precision
MOST_TIMES = 100  # a value that must stay positive may act through its logarithm, so its size stays near it


def relative_step(noise: float = ROUNDING, second_order: bool = True) -> float:
    """The step that balances a function's relative `noise` against the error of the formula."""
    return noise ** (1 / 3) if second_order else 4 * noise**0.5


def step_sizes(at: Floats, least: Floats, lower: Floats, upper: Floats, widened: bool = True) -> Floats:
    """The distance over which outputs are taken to bend, for each value within its bounds.

    That is the value's own size, or the width of its bounds if that is less. Where the value is an offset, as a date
    is, it is a quarter of the width, `widened` for the digits that the value's own rounding takes from a step.
    """
    size = np.maximum(np.abs(at), least)
    size = np.where((lower > 0) & (at > 0), np.minimum(size, MOST_TIMES * at), size)
    width = upper - lower
    with np.errstate(all="ignore"):
        widening = np.cbrt(4 * np.abs(at) / width) if widened else 1
        narrow = np.where(np.abs(at) > width, width / 4 * widening, width)
    return np.where(narrow > 0, np.minimum(size, narrow), size)


def offsets(step: Floats, below: Floats, above: Floats) -> tuple[Floats, Floats]:
    """Two offsets for each direction: either side of the centre, or both on the side that has room."""
    step = np.minimum(step, np.maximum(above, below) / 2)
    near = np.where(above >= step, step, -step)
    far = np.where(np.minimum(above, below) >= step, -near, 2 * near)
    return near, far


def slopes(near: Floats, far: Floats, changes: Floats) -> Floats:
    """Derivatives, one row a direction, from the changes at all the near offsets and then all the far ones."""
    near_changes = changes[: len(near)]
    far_changes = changes[len(near) :]
    near = near[:, None]
    far = far[:, None]
    with np.errstate(all="ignore"):
        return (far / near * near_changes - near / far * far_changes) / (far - near)


def central(above: Floats, below: Floats, step: Floats | float) -> Floats:
    """`slopes` where no bound is in the way: from a function's values one step above and below the centre."""
    return (above - below) / (2 * step)
