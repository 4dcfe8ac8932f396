"""Observed and modelled values, in pairs."""

import sys
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError


def is_pandas(values: Any) -> bool:
    import pandas as pd

    return isinstance(values, pd.Series | pd.DataFrame)


def is_data_array(values: Any) -> bool:
    """Without the slow import of xarray: nobody can hold a DataArray before it is imported."""
    return "xarray" in sys.modules and isinstance(values, sys.modules["xarray"].DataArray)


def with_gaps(values: Any, what: str) -> Floats:
    """`values` as floats, with NaN for those that are missing or masked."""
    try:
        if np.asarray(values).dtype.kind in "mMc":
            raise TypeError
        if is_pandas(values):
            values = values.to_numpy(float, na_value=np.nan)
        array: Floats = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"the {what} values must be numbers, not {values!r:.80}") from None
    if np.isinf(array).any():
        raise InputError(f"the {what} values hold an infinity; if it stands for a missing value, make it NaN")
    return array


def aligned(observed: Any, modelled: Any) -> tuple[Floats, Floats]:
    """Two arrays of one shape. Where both have labels, as in pandas and xarray, those pair the values."""
    try:
        observed, modelled = _in_one_order(_like(observed, modelled), _like(modelled, observed))
    except ValueError:
        raise InputError(
            "the observed and the modelled values have different labels; align them, or pass `.to_numpy()` to pair "
            "them by position"
        ) from None
    data = with_gaps(observed, "observed")
    model = with_gaps(modelled, "modelled")
    if data.shape != model.shape:
        raise InputError(f"the observed values have the shape {data.shape}, but the modelled ones {model.shape}")
    return data, model


def _in_one_order(observed: Any, modelled: Any) -> tuple[Any, Any]:
    """That of the observed labels. It raises ValueError, as pandas and xarray do, if the labels differ."""
    if is_data_array(observed) and is_data_array(modelled):
        shared = [key for key in modelled.indexes if key in observed.indexes]
        if not all(_same_labels(observed.indexes[key], modelled.indexes[key]) for key in shared):
            raise ValueError
        return observed, modelled.reindex_like(observed).transpose(*observed.dims)
    if is_pandas(observed) and is_pandas(modelled) and observed.shape == modelled.shape:
        if not all(map(_same_labels, observed.axes, modelled.axes)):
            raise ValueError
        return observed, modelled.reindex_like(observed)
    return observed, modelled


def _like(values: Any, other: Any) -> Any:
    """A DataArray with labels becomes a Series beside a Series that has more than row numbers."""
    import pandas as pd

    labelled = isinstance(other, pd.Series) and not isinstance(other.index, pd.RangeIndex)
    if labelled and is_data_array(values) and values.indexes and values.ndim == 1:
        return values.to_series()
    return values


def _same_labels(first: Any, second: Any) -> bool:
    return first.equals(second) or (len(first) == len(second) and first.isin(second).all() and first.is_unique)


def paired(observed: Any, modelled: Any) -> tuple[Floats, Floats]:
    """Flat arrays, without the pairs in which either value is missing."""
    first, second = aligned(observed, modelled)
    complete = ~(np.isnan(first) | np.isnan(second))
    return first[complete], second[complete]


def deviation(values: Floats) -> float:
    """The standard deviation over N; exactly 0 for a constant series, whose mean is rounded."""
    return float(values.std()) if values.size and np.ptp(values) else 0.0


def ratio(numerator: Any, denominator: Any) -> Any:
    """NaN where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def standardised(values: Floats) -> Floats:
    """Each column with a mean of 0 and a standard deviation of 1; a constant one is all 0."""
    return (values - values.mean(axis=0)) / np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
