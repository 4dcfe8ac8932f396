"""Checks of the positive numbers that users give, such as σ: stated, or as a pt.Parameter to estimate."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from planktune.core.arrays import finite_array
from planktune.core.exceptions import InputError, finite_number
from planktune.core.parameter import Parameter
from planktune.data.observations import Observations

Number = float | Parameter
Setting = Number | Mapping[str, Number]  # a mapping is by variable
REACH = 100.0  # where an estimated number has no bounds, it may move by this factor either way


def is_table(value: Any) -> bool:
    is_frame_or_dataset = hasattr(value, "columns") or hasattr(value, "data_vars")
    return is_frame_or_dataset or isinstance(value, str | os.PathLike | Observations)


def positive(value: Any, what: str) -> float:
    if np.ndim(value) and finite_array(value, what).size:
        raise InputError(f"{what} is an array; put it in the observations as a column 'sigma', or NAME_sigma")
    if finite_number(value, what) <= 0:
        raise InputError(f"{what} must be positive, not {value:g}")
    return float(value)


def positive_number(value: Any, what: str) -> Number:
    """A positive number, or a Parameter with a start and positive bounds."""
    if not isinstance(value, Parameter):
        return positive(value, what)
    if value.vary is not None:
        raise InputError(
            f"{what} cannot vary; only the model's parameters, initial values and forcing can. For a σ in each group "
            "of experiments, give the error model `groups`"
        )
    if value.bounds is not None and value.bounds[0] <= 0:
        raise InputError(f"the lower bound of {what} must be above 0, not {value.bounds[0]:g}")
    if value.start is not None:
        start = positive(value.start, what)
    elif value.bounds is not None and value.bounds[1] < np.inf:
        start = positive(np.sqrt(np.prod(value.bounds)), what)
    else:
        raise InputError(f"to estimate {what}, give it a start or finite bounds, as in pt.Parameter(0.1)")
    return replace(value, start=start, bounds=value.bounds or (start / REACH, start * REACH))


def checked(value: Any, what: str) -> Any:
    """A Setting, or None."""
    if value is None:
        return None
    if not hasattr(value, "items"):
        return positive_number(value, what)
    if not all(isinstance(name, str) for name, _ in value.items()):
        raise InputError(
            f"{what} must be one number, or a dict by variable. For a σ of each row, give the observations a "
            "column 'sigma', or NAME_sigma"
        )
    return {name: positive_number(number, f"{what} for {name}") for name, number in value.items()}


def describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return "by variable"
    return "estimated" if isinstance(value, Parameter) else f"= {value:g}"
