"""The time axis of model output: snapshots or means, which may have gaps, or repeat every year."""

from dataclasses import dataclass

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError
from planktune.skill.axes import Axis, Bracket, at_nodes
from planktune.skill.coordinates import YEAR, day_of_year

GAP = 3.0  # a step between snapshots that is so many times those on both sides of it is a gap in the output
ROUNDING = 1e-6


@dataclass(kw_only=True)
class Snapshots(Axis):
    def locate(self, points: Floats, tolerance: float, linear: bool) -> tuple[Bracket, Mask, Mask]:
        order = np.argsort(self.nodes)
        steps = np.diff(self.nodes[order])
        beside = np.pad(steps, 1, "reflect")
        before_gap = order[:-1][steps > GAP * np.maximum(beside[:-2], beside[2:])]
        bracket, inside, near = super().locate(points, tolerance, True)
        between_nodes = np.abs(bracket.weight - 0.5) < 0.5 - 1e-9
        inside &= ~(np.isin(bracket.lower, before_gap) & between_nodes)
        return bracket if linear else bracket.snapped(), inside, near


@dataclass(kw_only=True)
class Means(Axis):
    """Each node is the middle of an interval, which includes its start. Between the intervals there is no output."""

    widths: Floats

    def locate(self, points: Floats, tolerance: float, linear: bool) -> tuple[Bracket, Mask, Mask]:
        bracket, _, near = super().locate(points, tolerance, True)
        order = np.argsort(self.nodes - self.widths / 2)
        starts = (self.nodes - self.widths / 2)[order]
        widths = self.widths[order]
        steps = np.diff(starts, append=starts[0] + (self.period or np.inf))
        # Some tools bound a mean by its first and last sample, which leaves a sliver before the next.
        joined = steps < 1.5 * widths
        since = points - starts[0] + ROUNDING
        points = starts[0] + (since % self.period if self.period else since)
        place = (np.searchsorted(starts, points, side="right") - 1).clip(0)
        inside = (points >= starts[0]) & (joined[place] | (points <= (starts + widths)[place] + 2 * ROUNDING))
        between = linear & np.isin(bracket.lower, order[joined])
        containing = at_nodes(order[place])
        lower = np.where(between, bracket.lower, containing.lower)
        upper = np.where(between, bracket.upper, containing.upper)
        weight = np.where(between, bracket.weight, containing.weight)
        return Bracket(lower, upper, weight), inside, near


def time_axis(name: str, nodes: Floats, bounds: Floats | None, dated: bool, climatology: bool) -> Axis:
    """`bounds` are (nodes, 2). They date a mean, since some models give it the time of its end."""
    if bounds is None or (bounds[:, 0] == bounds[:, 1]).all():
        starts = nodes
        widths = np.zeros(len(nodes))
    else:
        starts = bounds.min(axis=1)
        widths = np.ptp(bounds, axis=1)
    one_year = dated and np.ptp(starts) <= YEAR + 0.5
    if climatology:
        if not one_year:
            raise InputError(f"as a climatology, {name} must have dates, and those of one year")
        # The bounds of a mean over many Januaries run from the start of the first to the end of the last.
        ends = day_of_year(starts + widths)
        starts = day_of_year(starts)
        widths = np.where(widths > 0, (ends - starts - ROUNDING) % YEAR + ROUNDING, 0)
    elif one_year and len(nodes) > 1 and widths.min() > YEAR + 1:
        raise InputError(f"each time of {name} is a mean over several years; match it with climatology=True")
    nodes = starts + widths / 2
    period = YEAR if climatology else None
    if len(np.unique(nodes)) < len(nodes):
        raise InputError(f"the time of the model's {name} has repeated values")
    order = np.argsort(starts)
    successive_means = widths.all() and (np.diff(starts[order]) > 0.99 * widths[order][:-1]).all()
    if successive_means:
        return Means(nodes, (0, YEAR) if climatology else (np.inf, -np.inf), period, widths=widths)
    if len(nodes) == 1:
        return Axis(nodes, (-np.inf, np.inf), period)
    if climatology:
        return Axis(nodes, period=period)
    extent = starts.min(), (starts + widths).max()
    return Snapshots(nodes, extent) if dated else Axis(nodes, extent)
