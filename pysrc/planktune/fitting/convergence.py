"""Whether a point is a minimum: what the derivatives promise there, and what they cannot see."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import ModelFailure
from planktune.fitting._kernels import quadratic_step
from planktune.fitting.objective import ENOUGH, LONGEST_STEP, Objective, Point

IDLE = 1e-16  # share of the largest curvature, below which a parameter has no effect


def remaining_by_hessian(objective: Objective, point: Point) -> float:
    """The reduction in J that the Hessian predicts, or inf if that is not a minimum's.

    The Jacobian misses the curvature where a parameter acts only at second order.
    """
    space = objective.space
    stretch = objective.stretch(point.x)
    try:
        hessian = objective.problem.hessian(point.x) * np.outer(stretch, stretch)
    except ModelFailure:
        return np.inf
    if not np.isfinite(hessian).all():
        return np.inf
    inside = (point.u > space.lower) & (point.u < space.upper)
    on_bounds = np.diag(np.where(inside, 0.0, point.curvature.diagonal()))
    hessian = np.where(np.outer(inside, inside), hessian, on_bounds)
    eigenvalues = np.linalg.eigvalsh(hessian)
    if eigenvalues[0] <= -1e-10 * eigenvalues[-1] or (hessian.diagonal() < 0).any():
        return np.inf
    return float(quadratic_step(point.gradient, hessian, 0.0, space.lower - point.u, space.upper - point.u)[1])


def find_lower_point(objective: Objective, point: Point) -> Floats | None:
    """A point with a lower cost that the gradient in Space cannot see, in natural units, if there is one."""
    probes = [
        *_probes_across_plateau(objective, point),
        *_probes_in_natural_units(objective, point),
        *_probes_of_idle_parameters(objective, point),
    ]
    if not probes:
        return None
    free = objective.problem.free
    rows = np.clip(probes, free.lower, free.upper)
    costs = objective.costs(rows)
    return rows[costs.argmin()] if costs.min() < point.cost - objective.worthwhile(point) else None


def _probes_across_plateau(objective: Objective, point: Point) -> list[Floats]:
    """A long step that promises little crosses a plateau, and may go over its edge."""
    if np.abs(point.newton_step).max() < LONGEST_STEP / 8:
        return []
    shares = 0.7 ** np.arange(8)
    return list(objective.space.outward(point.u + shares[:, None] * point.newton_step))


def _probes_in_natural_units(objective: Objective, point: Point) -> list[Floats]:
    """ln x is flat where x is far too small, though J is not flat in x."""
    free = objective.problem.free
    stretch = objective.space.stretch(point.x)
    below = (free.lower - point.x) / stretch
    above = (free.upper - point.x) / stretch
    step, predicted = quadratic_step(point.gradient, point.curvature, 0.0, below, above)
    if predicted <= ENOUGH * point.level or np.abs(step).max() <= LONGEST_STEP:
        return []
    return [point.x + share * step * stretch for share in 0.1 ** np.arange(8)]


def _probes_of_idle_parameters(objective: Objective, point: Point) -> list[Floats]:
    """A parameter without effect may act further off, or only together with another, as at a saddle."""
    diagonal = point.curvature.diagonal()
    idle = (diagonal <= IDLE * diagonal.max()) & objective.movable
    if not idle.any():
        return []
    order = np.cumsum(idle)
    signs = [np.ones(len(idle)), (-1) ** order, (-1) ** (order // 2)]
    lengths = [0.01, -0.01, 0.3, -0.3, 2.0, -2.0]
    probes = [objective.space.outward(point.u + length * sign * idle) for sign in signs for length in lengths]
    room = np.minimum(objective.problem.free.upper - point.x, 1 + np.abs(point.x))
    return probes + [point.x + share * room * idle for share in (1e-6, 1e-3, 0.1)]
