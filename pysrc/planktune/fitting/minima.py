"""Which local fits ended in the same minimum."""

from collections.abc import Callable

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask
from planktune.fitting.local import minimise
from planktune.fitting.space import Space
from planktune.problem.problem import Problem

SAME_COST = 0.01  # in J, times `level`
NEAR = 1e-3  # in Space
ALONG = np.array([0.03, 0.11, 0.24, 0.37, 0.5, 0.61, 0.77, 0.9, 0.97])[:, None]  # uneven, for minima that repeat
HALVINGS = 12
RELAXATION = 40  # evaluations that bring a point down to the floor of a valley


def cost_level(problem: Problem, least: float) -> float:
    """The scale of differences in J: the mean squared residual, where J is a sum of squares."""
    return max(least / len(problem.data), 1e-12) if problem.squares else 1.0


def label_minima(problem: Problem, ends: Floats, costs: Floats, converged: Mask) -> Indices:
    """For ends in order of cost, the number of each one's minimum from 0, or -1 if it reached none.

    Two ends share a minimum if a path joins them on which J does not rise. So a flat ridge is one minimum, even if it
    is curved, while mirror images with the same cost are two.
    """
    space = Space(problem.free, problem.free.start)
    level = max(cost_level(problem, costs[0]), 0.01)
    slack = SAME_COST * level

    def joined(a: Floats, b: Floats, ceiling: float, halvings: int) -> bool:
        gap = np.linalg.norm(b - a)
        if gap < NEAR:
            return True
        straight_path = space.outward(a + ALONG * (b - a))
        if problem.cost(straight_path).max() <= ceiling:
            return True
        if not halvings:
            return False
        floor = minimise(problem, space.outward((a + b) / 2), "least_squares", RELAXATION)
        middle = space.inward(floor.x)
        near, far = sorted((a, b), key=lambda end: float(np.linalg.norm(end - middle)))
        if floor.cost > ceiling or np.linalg.norm(far - middle) > 0.95 * gap:
            return False
        # A barrier keeps its half long, so after the first cut only the longer halves are followed.
        halves = (far, near) if halvings == HALVINGS else (far,)
        return all(joined(middle, end, ceiling, halvings - 1) for end in halves)

    def same(end: int, others: Indices) -> bool:
        rise = abs(costs[end] - costs[others[0]])
        if rise > level:
            return False
        other = others[np.linalg.norm(points[others] - points[end], axis=1).argmin()]
        ceiling = max(costs[end], costs[other]) + slack
        return joined(points[end], points[other], ceiling, HALVINGS if rise <= slack else 0)

    points = space.inward(ends)
    return _labels(costs, converged, slack, same)


def label_by_place(ends: Floats, costs: Floats, converged: Mask) -> Indices:
    """As `label_minima`, for a stored fit that has no labels, and whose model cannot be run."""
    return _labels(costs, converged, SAME_COST, lambda end, others: np.allclose(ends[end], ends[others[0]], 1e-2))


def _labels(costs: Floats, converged: Mask, slack: float, same: Callable[[int, Indices], bool]) -> Indices:
    labels = np.full(len(costs), -1, dtype=np.intp)
    # A fit that has not converged founds no minimum, but may have come as low as one.
    arrived = [converged[end] or (np.abs(costs[converged] - costs[end]) <= slack).any() for end in range(len(costs))]
    converged_first = sorted(np.flatnonzero(arrived).tolist(), key=lambda end: not converged[end])
    for end in converged_first:
        count = labels.max() + 1
        known = (label for label in range(count) if same(end, np.flatnonzero(labels == label)))
        labels[end] = next(known, count if converged[end] else -1)
    return labels
