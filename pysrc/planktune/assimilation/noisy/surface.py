"""The search of a noisy cost: quadratics are fitted to its values about a centre, which moves to their minimum."""

from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.transforms import exp_where, log_where
from planktune.problem.free import FreeParameters

PRECISION = 0.1  # of a standard error: the Monte Carlo error at which an estimate has converged
CURVATURE_PRECISION = 0.15  # its relative Monte Carlo error
LONGEST_STEP = 2.5  # in widths of the design
TOO_NOISY = 3.0  # sd of J; the mean of ln L then lies more than 1 below the logarithm of the mean
REPEATS = 8  # evaluations at the centre in each round, which tell the noise from the quadratic's own misfit
STEADY_ROUNDS = 3  # of one design, after which cubic terms are fitted too


class _Quadratic(NamedTuple):
    """J ≈ level + slope·z + z' curvature z / 2."""

    level: float
    slope: Floats
    curvature: Floats
    slope_covariance: Floats
    curvature_error: float  # the largest on its diagonal
    scatter: float  # of the costs about it


def _least_squares(design: Floats, costs: Floats) -> tuple[Floats, Floats, float]:
    """The coefficients, their sandwich covariance, and the scatter about the fit."""
    pseudo_inverse = np.linalg.pinv(design)
    coefficients = pseudo_inverse @ costs
    residuals = (costs - design @ coefficients) * np.sqrt(len(costs) / (len(costs) - len(coefficients)))
    return coefficients, (pseudo_inverse * residuals**2) @ pseudo_inverse.T, float(residuals.std())


def _fit_quadratic(z: Floats, costs: Floats, cubic: bool) -> _Quadratic:
    """With `cubic`, the slope is freed of the cubic terms that would pass for one, at the price of more noise."""
    count = z.shape[1]
    rows, columns = np.triu_indices(count)
    linear = slice(1, count + 1)
    quadratic = slice(count + 1, None)
    design = np.column_stack([np.ones(len(z)), z, z[:, rows] * z[:, columns]])
    coefficients, covariance, scatter = _least_squares(design, costs)
    upper = np.zeros((count, count))
    upper[rows, columns] = coefficients[quadratic]
    curvature_error = 2 * np.sqrt(covariance.diagonal()[quadratic][rows == columns].max())
    if cubic:
        cubic_terms = (z[:, :, None] * z[:, None] ** 2).reshape(len(z), -1)
        coefficients, covariance, _ = _least_squares(np.hstack([design, cubic_terms]), costs)
    return _Quadratic(
        coefficients[0], coefficients[linear], upper + upper.T, covariance[linear, linear], curvature_error, scatter
    )


class SurfaceSearch:
    """Points are centre + z @ axes, in logarithms for positive parameters. They are pooled while the axes hold.

    Once `advance` has succeeded, there are the `cost` at the centre, the `noise` of one evaluation, and the centre's
    `standard_errors` and `monte_carlo_errors`.
    """

    points: Floats
    costs: Floats

    def __init__(self, free: FreeParameters, start: Floats) -> None:
        self.logarithmic = free.lower > 0
        self.round_size = REPEATS + 16 + 2 * (len(start) + 1) * (len(start) + 2)
        self.centre = log_where(start, self.logarithmic)
        self.lower = log_where(free.lower, self.logarithmic)
        self.upper = log_where(free.upper, self.logarithmic)
        self.converged = False
        self._restart(np.diag(0.1 * np.where(self.logarithmic, 1.0, np.maximum(np.abs(start), free.typical))))

    def natural(self, points: Floats) -> Floats:
        return exp_where(points, self.logarithmic)

    @property
    def on_bound(self) -> Mask:
        return np.minimum(self.centre - self.lower, self.upper - self.centre) < 1e-9 * np.abs(self.axes).max(axis=0)

    def design(self, random: np.random.Generator) -> Floats:
        """The points of the next round."""
        z = random.uniform(-(3**0.5), 3**0.5, (self.round_size, len(self.axes)))
        z[:REPEATS] *= 1e-6  # enough for each to have random numbers of its own
        points = self.centre + z @ self.axes
        reflected = np.where(points < self.lower, 2 * self.lower - points, np.minimum(points, 2 * self.upper - points))
        return reflected.clip(self.lower, self.upper)

    def advance(self, points: Floats, costs: Floats) -> bool:
        """Take in a round. Returns whether enough of its evaluations succeeded for a step."""
        succeeded = np.isfinite(costs)
        if succeeded.mean() < 0.75 or succeeded[:REPEATS].sum() < 2:
            self._restart(self.axes / 3)
            return False
        self.points = np.vstack([self.points, points[succeeded]])
        self.costs = np.append(self.costs, costs[succeeded])
        self.noise_variances.append(float(costs[:REPEATS][succeeded[:REPEATS]].var(ddof=1)))
        self.noise = float(np.sqrt(np.mean(self.noise_variances)))

        is_steady = len(self.noise_variances) >= STEADY_ROUNDS
        quadratic = _fit_quadratic((self.points - self.centre) @ self.to_z, self.costs, cubic=is_steady)
        self._step(quadratic)
        self._estimate_errors(quadratic)
        new_axes = self._better_axes(quadratic, is_steady)
        if new_axes is not None:
            self._restart(new_axes)
        else:
            self.converged = is_steady and self._is_precise(quadratic)
        return True

    def _restart(self, axes: Floats) -> None:
        """Begin a new design, which spans at most a quarter of each parameter's range."""
        self.axes = axes / np.maximum(4 * np.linalg.norm(axes, axis=0) / (self.upper - self.lower), 1)
        self.to_z = np.linalg.inv(self.axes)
        self.points = np.empty((0, len(axes)))
        self.costs = np.empty(0)
        self.noise_variances: list[float] = []

    def _step(self, quadratic: _Quadratic) -> None:
        """A Newton step within the bounds, with the curvature made positive, and large enough to limit its length."""
        from scipy.optimize import lsq_linear

        eigenvalues, vectors = np.linalg.eigh(quadratic.curvature)
        least = max(float(np.linalg.norm(quadratic.slope)) / LONGEST_STEP, 1e-3)
        roots = np.sqrt(np.maximum(np.abs(eigenvalues), least))
        room = (self.lower - self.centre, self.upper - self.centre)
        step = lsq_linear((self.to_z @ vectors * roots).T, -quadratic.slope @ vectors / roots, room, "bvls").x
        z = step @ self.to_z
        self.centre = self.centre + step
        self.cost = float(quadratic.level + z @ quadratic.slope + z @ quadratic.curvature @ z / 2)

    def _estimate_errors(self, quadratic: _Quadratic) -> None:
        inside = ~self.on_bound
        directions = self.to_z[inside]
        response = np.zeros_like(self.to_z)  # of the estimate to the slope
        response[inside] = np.linalg.pinv(directions @ quadratic.curvature @ directions.T) @ directions
        self.standard_errors = np.sqrt(np.abs(np.diag(2 * response @ self.axes)))
        self.monte_carlo_errors = np.sqrt(np.diag(response @ quadratic.slope_covariance @ response.T))

    def _better_axes(self, quadratic: _Quadratic, is_steady: bool) -> Floats | None:
        """Those of a new design, unless this one will do.

        A design should be as wide as a standard error, or as it takes for the rise of J to stand out of its noise.
        """
        eigenvalues, vectors = np.linalg.eigh(quadratic.curvature)
        stretch = np.sqrt(2 * np.clip(self.noise, 1.0, TOO_NOISY) / np.maximum(eigenvalues, 1e-9))
        fits_poorly = quadratic.scatter > 2 * self.noise + 1
        if fits_poorly:
            return (vectors * stretch.clip(0.3, 0.7)).T @ self.axes

        offset = float(np.linalg.norm((self.centre - self.points.mean(axis=0)) @ self.to_z))
        if self.on_bound.any():  # the points are reflected to one side of the centre
            offset -= len(self.centre) ** 0.5
        curvature_is_known = is_steady or eigenvalues.min() > 3 * quadratic.curvature_error
        is_too_wide = stretch.min() < 0.65
        is_too_narrow = curvature_is_known and stretch.max() > 1.6
        if offset > 0.7 or is_too_wide or is_too_narrow:
            return (vectors * stretch.clip(0.3, 2)).T @ self.axes
        return None

    def _is_precise(self, quadratic: _Quadratic) -> bool:
        if not quadratic.curvature_error < CURVATURE_PRECISION * np.linalg.eigvalsh(quadratic.curvature).min():
            return False
        return bool((self.monte_carlo_errors <= PRECISION * self.standard_errors).all())
