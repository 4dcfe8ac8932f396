"""A variable of gridded model output, sampled at points. It is read a tile at a time, and only where there are any."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices, split_by
from planktune.core.exceptions import InputError
from planktune.core.executor import check_stop
from planktune.core.notes import Note
from planktune.skill import coordinates
from planktune.skill.axes import TURN, Axis, Bracket, Mesh, at_nodes
from planktune.skill.times import time_axis

if TYPE_CHECKING:
    import xarray as xr

TILE = 2**22  # values
FILL = 1e19  # anything larger is a code for a missing value that the file does not declare
CODES = (-999, -9999, -99999, -32767, -32768)  # and so are these
FATES = ("matched", "no position", "outside", "too far", "on land")
MATCHED, UNPLACED, OUTSIDE, TOO_FAR, ON_LAND = range(len(FATES))


class _Places(NamedTuple):
    """Where the nodes of a Bracket are, in the block that was read."""

    lower: Indices
    upper: Indices
    nearest: Indices


class Field:
    """One variable, from one file or from several that follow each other in time."""

    def __init__(self, name: str, datasets: Sequence["xr.Dataset"], climatology: bool, land: float | None) -> None:
        self.name = name
        self.dataset = datasets[0]
        self.climatology = climatology
        self.arrays = [dataset[name] for dataset in datasets]
        self.land = land
        array = self.arrays[0]
        if array.dtype.kind not in "fiub":
            raise InputError(f"the model's {name} must be numbers")
        self.unit = str(array.attrs.get("units", ""))
        by_role = {role: coordinates.find(self.dataset, array, role) for role in coordinates.NAMES}
        self.coordinates = {role: coordinate for role, coordinate in by_role.items() if coordinate is not None}
        time = self.coordinates.get("time")
        self.dated = time is not None and coordinates.is_dated(time)
        if len(datasets) > 1:
            self._check_joinable()
        self.axes = {
            role: self._axis(role, datasets if role == "time" else datasets[:1])
            for role, coordinate in self.coordinates.items()
            if coordinate.ndim < 2 or role == "time"
        }
        self.mesh = self._mesh()
        self.labelled = "experiment" in array.dims
        self._check_dimensions()

    def _mesh(self) -> Mesh | None:
        """The curvilinear grid, if any coordinate is no plain axis."""
        others = [coordinate for role, coordinate in self.coordinates.items() if role not in self.axes]
        if not others:
            return None
        north = self.coordinates.get("latitude")
        east = self.coordinates.get("longitude")
        if north is None or east is None or north.ndim != 2 or set(north.dims) != set(east.dims):
            raise InputError(f"the model's {others[0].name} has {others[0].ndim} dimensions, which do not form a map")
        return Mesh(north.to_numpy().astype(float), east.transpose(*north.dims).to_numpy().astype(float))

    def _check_dimensions(self) -> None:
        """Each must belong to one coordinate, or have a single entry."""
        used = [dim for role in self.axes for dim in self.coordinates[role].dims]
        if self.mesh:
            used += self.coordinates["latitude"].dims
        if len(set(used)) < len(used):
            raise InputError(f"{self.name} is on an unstructured grid or a track; interpolate it to a grid first")
        for dim, size in self.arrays[0].sizes.items():
            if size != 1 and dim not in (*used, "experiment"):
                raise InputError(
                    f"{self.name} has the dimension {dim}, which is not known as time, depth, latitude or longitude. "
                    "Give its coordinate one of those as `standard_name`, or select one entry of it with xarray"
                )

    def _check_joinable(self) -> None:
        time = self.coordinates.get("time")
        first = self.arrays[0]
        if time is None or time.ndim != 1:
            raise InputError(f"{self.name} is in several files, but has no dimension of time to join them along")
        others = dict.fromkeys(time.dims, 0)
        grids = [array.isel(others, drop=True, missing_dims="ignore") for array in self.arrays]
        for array, grid in zip(self.arrays, grids, strict=True):
            same = array.dims == first.dims and grid.shape == grids[0].shape and time.name in array.coords
            same = same and all(grid.indexes[dim].equals(index) for dim, index in grids[0].indexes.items())
            if not same or array.attrs.get("units", "") != self.unit:
                raise InputError(f"the files differ in the grid or the unit of {self.name}")

    def _axis(self, role: str, datasets: Sequence["xr.Dataset"]) -> Axis:
        parts = []
        edges = []
        for dataset in datasets:
            coordinate = dataset[self.coordinates[role].name]
            parts.append(np.ravel(coordinates.in_numbers(role, coordinate, coordinate)))
            stated = coordinate.encoding | coordinate.attrs
            key = stated.get("bounds", stated.get("climatology"))
            if key in dataset.variables and coordinates.is_dated(dataset[key]) == coordinates.is_dated(coordinate):
                edges.append(np.ravel(coordinates.in_numbers(role, dataset[key], coordinate)))
        nodes = np.concatenate(parts)
        period = TURN if role == "longitude" else None
        if not len(nodes) or not np.isfinite(nodes).all() or len(np.unique(nodes)) < len(nodes):
            raise InputError(f"the {role} of the model's {self.name} has missing or repeated values")
        if role == "time":
            bounded = sum(map(len, edges)) == 2 * len(nodes)
            spans = np.concatenate(edges).reshape(-1, 2) if bounded else None
            return time_axis(self.name, nodes, spans, self.dated, self.climatology)
        low, high = (np.inf, -np.inf) if len(nodes) > 1 else (-np.inf, np.inf)
        if edges:
            bounds = np.unwrap(edges[0], period=period) if period else edges[0]
            low = bounds.min()
            high = bounds.max()
        elif role == "depth" and len(nodes) > 1 and 2 * np.sort(nodes)[0] <= np.sort(nodes)[1]:
            low = 0.0  # the top level stands for the water above it, if that is no thicker than the next layer
        return Axis(nodes, (low, high), period)

    def sample(
        self, points: Mapping[str, Any], linear: bool, tolerance: Mapping[str, float], notes: list[Note]
    ) -> tuple[Floats, Indices]:
        """The value at each point, and its place in FATES. `points` has an array for each role that is known."""
        self._check_roles(points)
        brackets, fates = self._locate(points, linear, tolerance)
        values = np.full(len(fates), np.nan)
        rows = np.flatnonzero(fates == MATCHED)
        for tile in self._tiles(brackets, rows):
            check_stop()
            values[tile] = self._interpolated([bracket.take(tile) for bracket in brackets])
        fates[rows[np.isnan(values[rows])]] = ON_LAND

        notes += self._assumptions(points, tolerance)
        zeros = np.count_nonzero(values == 0)
        if zeros and "latitude" in self.coordinates:
            sentence = f"The model's {self.name} is exactly 0 at {zeros:,} points. If 0 marks its land, give land=0."
            notes.append(Note.warning("zeros_may_be_land", sentence))
        return values, fates

    def _check_roles(self, points: Mapping[str, Any]) -> None:
        """The points need each coordinate along which the model varies, except for depth."""
        for role, coordinate in self.coordinates.items():
            single = coordinate.size == 1 and role in self.axes and len(self.axes[role].nodes) == 1
            if role not in points and not single and role != "depth":
                raise InputError(
                    f"the model has {role}s, but the observations have no such column; name it, or give its value, as "
                    f"in columns={{{role!r}: ...}}"
                )

    def _locate(
        self, points: Mapping[str, Any], linear: bool, tolerance: Mapping[str, float]
    ) -> tuple[list[Bracket], Indices]:
        """The nodes about the points in each dimension, and the points' fates as far as the grid decides them."""
        count = len(points["time"])
        brackets: dict[Any, Bracket] = {dim: at_nodes(np.zeros(count, np.intp)) for dim in self.arrays[0].dims}
        placed, inside, near = np.ones((3, count), dtype=bool)
        for role in self.coordinates.keys() & points.keys():
            placed &= ~np.isnan(points[role])
        for role, axis in self.axes.items():
            if role in points:
                seasonal = role == "time" and self.climatology
                wanted = coordinates.day_of_year(points[role]) if seasonal else points[role]
                bracket, within, close = axis.locate(wanted, tolerance.get(role, np.inf), linear)
                inside &= within
                near &= close
            else:
                bracket = at_nodes(np.full(count, axis.nodes.argmin()))
            brackets |= dict.fromkeys(self.coordinates[role].dims, bracket)
        if self.mesh:
            nearest, within, gaps = self.mesh.locate(points["latitude"], points["longitude"])
            brackets |= dict(zip(self.coordinates["latitude"].dims, nearest, strict=True))
            inside &= within
            near &= np.all([gap <= tolerance.get(role, np.inf) for role, gap in gaps.items()], axis=0)
        if self.labelled:
            index = self.arrays[0]["experiment"].astype(str).to_index().get_indexer(points["experiment"])
            brackets["experiment"] = at_nodes(index)
            inside &= index >= 0
        return list(brackets.values()), np.select([~placed, ~inside, ~near], [UNPLACED, OUTSIDE, TOO_FAR], MATCHED)

    def _assumptions(self, points: Mapping[str, Any], tolerance: Mapping[str, float]) -> list[Note]:
        """What was assumed for a coordinate that only one side varies in."""
        notes = []
        if "depth" in self.axes and "depth" not in points and len(self.axes["depth"].nodes) > 1:
            notes.append(Note.info("top_level", "The observations have no depths, so the top level is used."))
        for role in coordinates.NAMES:
            if role in tolerance or role not in points:
                continue
            everywhere = role not in self.coordinates or (role in self.axes and self.axes[role].extent[1] == np.inf)
            if everywhere and np.fmax.reduce(points[role]) > np.fmin.reduce(points[role]):
                sentence = f"The model's {self.name} does not vary with {role}, and is matched at every {role}."
                notes.append(Note.info("constant_axis", sentence))
        return notes

    def _tiles(self, brackets: list[Bracket], rows: Indices) -> list[Indices]:
        """The rows in each tile that has any. Tiles are whole in the last dimensions, as files are laid out."""
        if not len(rows):
            return []
        key = np.zeros(len(rows), dtype=np.intp)
        room = TILE
        for bracket in reversed(brackets):
            lower = bracket.lower[rows]
            upper = bracket.upper[rows]
            first = min(lower.min(), upper.min())
            span = max(lower.max(), upper.max()) - first + 1
            if span > room:  # a pair of nodes across a seam gets a tile of its own
                key = (key * span + (np.minimum(lower, upper) - first) // room) * 2 + (np.abs(upper - lower) > 1)
            room = max(1, room // span)
        keys, tile = np.unique(key, return_inverse=True)
        return [rows[members] for members in split_by(tile, len(keys))]

    def _interpolated(self, brackets: list[Bracket]) -> Floats:
        """Multilinear among the nodes that have values; NaN if the nearest has none."""
        wanted: list[Indices] = []
        places = []
        for bracket in brackets:
            first = min(bracket.lower.min(), bracket.upper.min())
            used = np.bincount(np.concatenate([bracket.lower, bracket.upper]) - first) > 0
            # HDF5 takes a list of indices for one dimension only; the others are read from end to end.
            if wanted:
                used[:] = True
            wanted.append(first + np.flatnonzero(used))
            place = np.cumsum(used) - 1
            places.append(
                _Places(place[bracket.lower - first], place[bracket.upper - first], place[bracket.nearest - first])
            )
        block = self._read(wanted)
        flat = self._without_codes(block.ravel())
        sides = []
        nearest: Any = 0
        for axis, (bracket, where) in enumerate(zip(brackets, places, strict=True)):
            stride = math.prod(block.shape[axis + 1 :])
            side = [(where.lower * stride, 1 - bracket.weight)]
            if bracket.weight.any():
                side.append((where.upper * stride, bracket.weight))
            sides.append(side)
            nearest = nearest + where.nearest * stride
        total, weights = _sums(flat, sides, 0)
        return total / np.where(np.abs(flat[nearest]) < FILL, weights, np.nan)

    def _without_codes(self, values: Any) -> Any:
        """With NaN for the codes of land and of missing values."""
        listed = CODES if self.land is None else (*CODES, self.land)
        codes = np.array(listed, np.result_type(values, np.float32))
        for code in codes[codes >= np.fmin.reduce(values)]:  # seldom any, which spares passes over the tile
            values = np.where(values == code, np.nan, values)
        return values

    def _read(self, wanted: list[Indices]) -> Any:
        """The values at rising indices of each dimension; those of time run on through the files."""

        def read(array: "xr.DataArray", indices: list[Indices]) -> Any:
            keys = tuple(slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at for at in indices)
            try:
                return array.variable[keys].to_numpy()
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read the model's {self.name}: {error}") from None

        if len(self.arrays) == 1:
            return read(self.arrays[0], wanted)
        axis = self.arrays[0].dims.index(self.coordinates["time"].dims[0])
        parts = []
        first = 0
        for array in self.arrays:
            in_file = wanted[axis] - first
            in_file = in_file[(in_file >= 0) & (in_file < array.shape[axis])]
            if len(in_file):
                parts.append(read(array, [*wanted[:axis], in_file, *wanted[axis + 1 :]]))
            first += array.shape[axis]
        return np.concatenate(parts, axis)


def _sums(flat: Any, sides: list[list[tuple[Indices, Floats]]], offset: Any) -> tuple[Any, Any]:
    """Over the corners that have values: the weighted sum of those, and the sum of the weights."""
    if not sides:
        values = flat[offset]
        wet = np.abs(values) < FILL
        return np.where(wet, values, 0), wet
    total = 0.0
    weights = 0.0
    for shift, share in sides[0]:
        part, weight = _sums(flat, sides[1:], offset + shift)
        total = total + share * part
        weights = weights + share * weight
    return total, weights
