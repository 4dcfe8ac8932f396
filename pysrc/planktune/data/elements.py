"""The dimension along which a Dataset holds the elements of arrays."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from planktune.core.layout import element_name

if TYPE_CHECKING:
    import xarray as xr

ELEMENT = "element"


def dimension_names(sizes: Iterable[int]) -> dict[int, str]:
    """By size. Arrays of one size share a dimension, so that arithmetic pairs their elements, as in NumPy."""
    distinct = set(sizes)
    return {size: ELEMENT if len(distinct) == 1 else f"{ELEMENT}_{size}" for size in distinct}


def split_arrays(dataset: "xr.Dataset") -> "xr.Dataset":
    """The same data with a variable for each element, as a table has a column for each."""
    for dimension in list(dataset.dims):
        is_numbered = dimension in dataset.coords and dataset[dimension].dtype.kind in "iu"
        if is_numbered and re.fullmatch(rf"{ELEMENT}(_\d+)?", str(dimension)):
            elements = {
                element_name(str(name), number): array.variable.isel({dimension: index})
                for name, array in dataset.data_vars.items()
                if dimension in array.dims
                for index, number in enumerate(dataset[dimension].to_numpy().tolist())
            }
            dataset = dataset.drop_dims([dimension]).assign(elements)
    return dataset
