"""Where points lie among the nodes of a grid."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import InputError

TURN = 360.0
SEAM = 1.5  # in spacings; a wider gap in longitude is the outside of a regional grid


class Bracket(NamedTuple):
    """For each point, the nodes on either side, as the file numbers them, and the weight of the upper one."""

    lower: Indices
    upper: Indices
    weight: Floats

    @property
    def nearest(self) -> Indices:
        """A tie goes to the lower index."""
        is_upper = (self.weight > 0.5) | ((self.weight == 0.5) & (self.upper < self.lower))
        return np.where(is_upper, self.upper, self.lower)

    def take(self, rows: Indices) -> "Bracket":
        return Bracket(self.lower[rows], self.upper[rows], self.weight[rows])

    def snapped(self) -> "Bracket":
        return at_nodes(self.nearest)


def at_nodes(index: Indices) -> Bracket:
    return Bracket(index, index, np.zeros(len(index)))


@dataclass
class Axis:
    """Nodes in any order. They stand for the `extent`, if that is wider; with a `period`, the axis is a circle."""

    nodes: Floats
    extent: tuple[float, float] = (np.inf, -np.inf)
    period: float | None = None

    def locate(self, points: Floats, tolerance: float, linear: bool) -> tuple[Bracket, Mask, Mask]:
        """Also which points are inside the axis, and which are within `tolerance` of a node."""
        nodes, order = np.unique(self.nodes % self.period if self.period else self.nodes, return_index=True)
        low, high = self.extent
        slack = self._slack(nodes)
        if self.period:
            nodes, order, (low, high) = self._unrolled(nodes, order, self.period)
            first = min(low, nodes[0]) - slack
            points = (points - first) % self.period + first
        inside = (points >= min(low, nodes[0]) - slack) & (points <= max(high, nodes[-1]) + slack)
        place = np.interp(points, nodes, np.arange(len(nodes)))
        lower = np.nan_to_num(place).astype(np.intp)
        weight = place - lower
        upper = lower + (weight > 0)
        near = np.minimum(np.abs(points - nodes[lower]), np.abs(nodes[upper] - points)) <= tolerance + slack
        bracket = Bracket(order[lower], order[upper], weight)
        return bracket if linear else bracket.snapped(), inside, near

    def _slack(self, sorted_nodes: Floats) -> float:
        """Coordinates are often single precision, which must not put an edge's own points outside."""
        single_precision = np.array_equal(self.nodes, np.float32(self.nodes))
        slack = 1e-7 * np.abs(self.nodes).max() if single_precision else 0.0
        if len(sorted_nodes) > 1:
            spacing = np.diff(sorted_nodes).min()
            slack = min(slack, 1e-3 * spacing) + 1e-9 * spacing
        return slack

    def _unrolled(self, nodes: Floats, order: Indices, period: float) -> tuple[Floats, Indices, tuple[float, float]]:
        """The circle, cut at its widest gap; or closed, if that gap is like the others."""
        gaps = np.diff(nodes, append=nodes[0] + period)
        low, high = self.extent
        covers_circle = high - low >= period * (1 - 1e-6)
        evenly_spaced = len(gaps) > 1 and gaps.max() <= SEAM * np.sort(gaps)[-2]
        if covers_circle or evenly_spaced:
            return np.append(nodes, nodes[0] + period), np.append(order, order[0]), (np.inf, -np.inf)
        start = (gaps.argmax() + 1) % len(nodes)
        nodes = np.append(nodes[start:], nodes[:start] + period)
        order = np.roll(order, -start)
        if low <= high:
            low = nodes[0] - (nodes[0] - low + 1e-9) % period
            high = nodes[-1] + (high - nodes[-1] + 1e-9) % period
        return nodes, order, (low, high)


@dataclass
class Mesh:
    """A curvilinear grid: the latitude and longitude of each node of two dimensions. Points go to the nearest."""

    latitude: Floats
    longitude: Floats

    @cached_property
    def _search(self) -> tuple[Any, Indices, Floats]:
        """A tree of the nodes that have a position, their flat indices, and how far each one's cell reaches."""
        from scipy.spatial import KDTree

        places = _on_sphere(self.latitude, self.longitude)
        squares = np.zeros(self.latitude.shape)
        for axis in 0, 1:
            steps = np.linalg.norm(np.diff(places, axis=axis), axis=-1)
            before = np.insert(steps, 0, np.nan, axis=axis)
            after = np.insert(steps, steps.shape[axis], np.nan, axis=axis)
            # The shorter side, since models give the nodes of unused land a position of 0 or -1.
            squares += np.nan_to_num(np.fmin(before, after)) ** 2
        known = np.flatnonzero(np.isfinite(places).all(axis=-1))
        if not len(known):
            raise InputError("the grid's latitudes and longitudes are all missing")
        places, first = np.unique(places.reshape(-1, 3)[known], axis=0, return_index=True)
        return KDTree(places), known[first], 0.6 * np.sqrt(squares.ravel()[known[first]])

    def locate(self, latitude: Floats, longitude: Floats) -> tuple[list[Bracket], Mask, dict[str, Floats]]:
        """Also which points are inside the grid, and how far each is from its node, in degrees."""
        tree, flat, reach = self._search
        distance, nearest = tree.query(np.nan_to_num(_on_sphere(latitude, longitude), nan=1.0))
        node = np.unravel_index(flat[nearest], self.latitude.shape)
        gaps = {"latitude": latitude - self.latitude[node], "longitude": longitude - self.longitude[node]}
        gaps = {name: np.abs((gap + TURN / 2) % TURN - TURN / 2) for name, gap in gaps.items()}
        return [at_nodes(index) for index in node], distance <= reach[nearest], gaps


def _on_sphere(latitude: Floats, longitude: Floats) -> Floats:
    north = np.radians(latitude)
    east = np.radians(longitude)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)
