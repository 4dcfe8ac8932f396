"""Array types, and the conversion of what users pass into them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from planktune.core.exceptions import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def finite_array(values: object, what: str) -> Floats:
    """A copy of `values` as floats, or an error that names `what`."""
    try:
        if np.asarray(values).dtype.kind in "mMc":  # NumPy would turn dates into counts of microseconds
            raise TypeError
        array = np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} must be numbers, not {values!r:.80}") from None
    if not np.isfinite(array).all():
        raise InputError(f"{what} must be finite, not {array[~np.isfinite(array)][0]}")
    return array


def split_by(labels: Indices, count: int) -> list[Indices]:
    """The positions of each label from 0 to `count` - 1, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(1, count)))


def group_by(*keys: NDArray[Any]) -> Indices:
    """A number for each combination of the keys, in their sorted order."""
    order = np.lexsort(keys[::-1])
    changes = np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)
    groups = np.zeros(len(order), dtype=np.intp)
    groups[order[1:]] = np.cumsum(changes)
    return groups
