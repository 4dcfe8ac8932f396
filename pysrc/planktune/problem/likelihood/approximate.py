"""The likelihood through a model that only approximates another, with that model's error integrated out.

Its errors are Gaussian, with the covariance size(x) × S'S between the observations. The size is one more output of the
model, so its derivatives take the same road as the others'.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError
from planktune.data.clock import Clock
from planktune.data.observations import Observations
from planktune.problem.likelihood.total import Errors, Likelihood

SIZE = -1  # as a variable in a Plan
NODES = 128  # pairs of opposite errors, over which other likelihoods than the Gaussian are averaged
AT_ONCE = 2**20


class Approximation(NamedTuple):
    """What a model's method `approximation(data)` gives."""

    shapes: Floats  # S: (any number, observations)
    logged: Mask  # the observations for which they are errors of the logarithm
    runs: int  # from which they were estimated


def guarded(size: Floats) -> Floats:
    """The greater of the size and its usual value, 1, with the corner rounded.

    Otherwise the determinant would draw estimates to wherever the runs happen to lie close together.
    """
    return (1 + size**4) ** 0.25


def _sample(shapes: Floats) -> Floats:
    """Errors in opposite pairs. They fill the larger directions most evenly, and have the right variance in each."""
    from scipy.stats import qmc

    rotation = np.linalg.svd(shapes / (np.linalg.norm(shapes, axis=0) + 1e-300), full_matrices=False)[0]
    normal = qmc.MultivariateNormalQMC(np.zeros(rotation.shape[1]), seed=0).random(NODES)
    half = normal / np.sqrt((normal**2).mean(axis=0)) @ rotation.T @ shapes
    return np.vstack([half, -half])


class ApproximateLikelihood(Likelihood):
    """Exact for Gaussian errors of a stated σ; else the mean of the likelihood over a fixed sample of errors."""

    approximate = True

    def __init__(
        self,
        approximation: Approximation,
        data: Observations,
        errors: Errors,
        variables: Collection[str],
        clock: Clock,
        closed_forms: bool,
    ) -> None:
        super().__init__(data, errors, variables, clock, closed_forms)
        if self.rescale or len(self.extra.time):
            raise InputError("an emulator's error cannot be added to errors with `rescale` or with lags")
        # The size follows the model's other outputs, ahead of the error models' parameters.
        self.columns = [np.where(columns >= self.outputs, columns + 1, columns) for columns in self.columns]
        self.outputs += 1
        self._is_one_term = False
        self.exact = self.squares
        self.squares = False
        self.logged = self.relative
        # Where the emulator and the errors differ in scale, the observation stands in for the model's value.
        shapes = approximation.shapes * np.abs(data.value) ** (approximation.logged.astype(float) - self.logged)
        if self.exact:
            self._diagonalise(shapes, approximation.runs)
        else:
            self.shapes = _sample(shapes)

    def _diagonalise(self, shapes: Floats, runs: int) -> None:
        """Find independent `shapes`, and the `ratios` of the model's variance to that of the errors along them."""
        observed = self.data.value
        tangents = np.pad(shapes * np.where(self.logged, observed, 1.0), ((0, 0), (0, 1)))
        _, whitened = super().linearise(np.append(observed, 0.0), tangents)
        rotation, singular_values, self.directions = np.linalg.svd(whitened, full_matrices=False)
        self.shapes = rotation.T @ shapes
        self.ratios = singular_values**2
        # Few runs show only the larger shapes. What they put into the smaller ones is added in all directions.
        known = runs // 3
        self.floor = float(self.ratios[known:].sum() / max(len(observed) - known, 1))

    def _moved(self, values: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """The values with these errors of the model, and their derivatives for the values without."""
        count = len(self.data)
        factors = np.exp(np.where(self.logged, errors, 0.0))
        moved = np.array(np.broadcast_to(values, (*errors.shape[:-1], values.shape[-1])))
        moved[..., :count] = moved[..., :count] * factors + np.where(self.logged, 0.0, errors)
        return moved, factors

    def _slopes_for_errors(self, values: Floats, slopes: Floats) -> Floats:
        count = len(self.data)
        return slopes[..., :count] * np.where(self.logged, values[..., :count], 1.0)

    def _gaussian(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The cost at the likeliest error, with that error's own cost; ln(determinant); and the slopes of their sum."""
        count = len(self.data)
        widening = 1 + self.floor * values[:, count]  # of the errors' variance, in all directions
        size = (values[:, count] / widening)[:, None]
        growth = 1 + size * self.ratios  # of the variance along each shape
        _, plain_slopes = super().cost_and_slope(values)
        pulls = self._slopes_for_errors(values, plain_slopes) @ self.shapes.T / (2 * growth)

        moved, factors = self._moved(values, -size * pulls @ self.shapes)
        costs, slopes = super().cost_and_slope(moved)
        misfit = (costs + (size * pulls**2).sum(axis=1)) / widening
        log_determinant = np.log(growth).sum(axis=1) + count * np.log(widening)
        slopes[:, :count] *= factors / widening[:, None]
        slopes[:, count] = (self.ratios / growth - pulls**2 / widening[:, None]).sum(axis=1) / widening**2
        slopes[:, count] += self.floor * (count - misfit) / widening
        return misfit, log_determinant, slopes

    def _averaged(self, values: Floats) -> tuple[Floats, Floats]:
        """-2 ln of the mean likelihood over the sample of errors, and its slopes."""
        count = len(self.data)
        amplitude = np.sqrt(values[:, count])
        moved, factors = self._moved(values[:, None], amplitude[:, None, None] * self.shapes)
        costs, slopes = super().cost_and_slope(moved.reshape(-1, values.shape[1]))
        costs = np.where(costs < np.inf, costs, np.inf).reshape(moved.shape[:2])
        slopes = np.where(costs[..., None] < np.inf, slopes.reshape(moved.shape), 0.0)
        slopes[..., count] = np.vecdot(self._slopes_for_errors(moved, slopes), self.shapes) / (2 * amplitude[:, None])
        slopes[..., :count] *= factors

        least = costs.min(axis=1)
        weights = np.exp((least[:, None] - costs) / 2)
        mean_slopes = (weights[:, None] @ slopes)[:, 0] / weights.sum(axis=1, keepdims=True)
        return least - 2 * np.log(weights.mean(axis=1)), mean_slopes

    def _integrated(self, values: Floats) -> tuple[Floats, Floats]:
        if self.exact:
            misfit, log_determinant, slopes = self._gaussian(values)
            return misfit + log_determinant, slopes
        size = max(1, AT_ONCE // self.shapes.size)
        batches = [self._averaged(values[first : first + size]) for first in range(0, len(values), size)]
        return np.concatenate([costs for costs, _ in batches]), np.concatenate([slopes for _, slopes in batches])

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        size = values[:, len(self.data)]
        with_guard = values.copy()
        with_guard[:, len(self.data)] = guarded(size)
        costs, slopes = self._integrated(with_guard)
        slopes[:, len(self.data)] *= (size / guarded(size)) ** 3
        return costs, slopes

    def cost(self, values: Floats) -> Floats:
        return self.cost_and_slope(values)[0]

    def misfit(self, values: Floats) -> Floats:
        """Where it is `exact`: the cost without its determinant, which follows χ² for the true parameters."""
        return self._gaussian(values)[0]

    def _whitened(self, residuals: Floats, size: Floats) -> Floats:
        """For the model's error too, of residuals that are white for the observations' errors alone."""
        widening = 1 + size * self.floor
        shrinkage = 1 - (1 + size / widening * self.ratios) ** -0.5
        return (residuals - residuals @ self.directions.T * shrinkage @ self.directions) / np.sqrt(widening)

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        residuals, changes = super().linearise(values, tangents)
        if self.exact:
            size = guarded(values[len(self.data)])
            residuals = self._whitened(residuals, size)
            changes = self._whitened(changes, size)
        # The least change of the residuals that gives them the true slope.
        _, slopes = self.cost_and_slope(values[None])
        missed = tangents @ slopes[0] / 2 - changes @ residuals
        if np.isfinite(missed).all() and np.isfinite(changes).all():
            scale = np.linalg.norm(changes, axis=1) + 1e-300
            residuals = residuals + np.linalg.lstsq(changes / scale[:, None], missed / scale)[0]
        return residuals, changes

    def describe(self) -> list[tuple[str, int, str]]:
        return [(name, count, f"{about}; the emulator's error") for name, count, about in super().describe()]
