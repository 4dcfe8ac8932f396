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

    turn = np.linalg.svd(shapes / (np.linalg.norm(shapes, axis=0) + 1e-300), full_matrices=False)[0]
    normal = qmc.MultivariateNormalQMC(np.zeros(turn.shape[1]), seed=0).random(NODES)
    half = normal / np.sqrt((normal**2).mean(axis=0)) @ turn.T @ shapes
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
        self.columns = [columns + (columns >= self.outputs) for columns in self.columns]
        self.outputs, self._is_one_term, self.squares = self.outputs + 1, False, False
        self.exact = all(term.squares for term in self.terms)
        self.logged = self.relative
        # Where the emulator and the errors differ in scale, the observation stands in for the model's value.
        shapes = approximation.shapes * np.abs(data.value) ** (1.0 * approximation.logged - self.logged)
        if self.exact:
            tangents = shapes * np.where(self.logged, data.value, 1.0)
            whitened = super().linearise(np.append(data.value, 0.0), np.pad(tangents, ((0, 0), (0, 1))))[1]
            turn, roots, self.directions = np.linalg.svd(whitened, full_matrices=False)
            self.shapes, self.ratios = turn.T @ shapes, roots**2  # of the variances, along independent shapes
            # Few runs show only the larger shapes. What they put into the smaller ones is added in all directions.
            known = approximation.runs // 3
            self.floor = float(self.ratios[known:].sum() / max(len(data) - known, 1))
        else:
            self.shapes = _sample(shapes)

    def _moved(self, values: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """The values with these errors, and the derivatives of each for its old self."""
        count, factors = len(self.data), np.exp(errors * self.logged)
        moved = np.array(np.broadcast_to(values, (*errors.shape[:-1], values.shape[-1])))
        moved[..., :count] = moved[..., :count] * factors + errors * ~self.logged
        return moved, factors

    def _for_errors(self, values: Floats, slopes: Floats) -> Floats:
        count = len(self.data)
        return slopes[..., :count] * np.where(self.logged, values[..., :count], 1.0)

    def _gaussian(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The cost at the likeliest error, with that error's own cost; the determinant; and the slopes of their sum."""
        count = len(self.data)
        widening = 1 + self.floor * values[:, count]
        size = (values[:, count] / widening)[:, None]
        growth = 1 + size * self.ratios
        pulls = self._for_errors(values, super().cost_and_slope(values)[1]) @ self.shapes.T / (2 * growth)
        moved, factors = self._moved(values, -size * pulls @ self.shapes)
        costs, slopes = super().cost_and_slope(moved)
        misfit = (costs + (size * pulls**2).sum(axis=1)) / widening
        slopes[:, :count] *= factors / widening[:, None]
        slopes[:, count] = (self.ratios / growth - pulls**2 / widening[:, None]).sum(axis=1) / widening**2
        slopes[:, count] += self.floor * (count - misfit) / widening
        return misfit, np.log(growth).sum(axis=1) + count * np.log(widening), slopes

    def _averaged(self, values: Floats) -> tuple[Floats, Floats]:
        count = len(self.data)
        root = np.sqrt(values[:, count])
        moved, factors = self._moved(values[:, None], root[:, None, None] * self.shapes)
        costs, slopes = super().cost_and_slope(moved.reshape(-1, values.shape[1]))
        costs = np.where(costs < np.inf, costs, np.inf).reshape(moved.shape[:2])
        slopes = np.where(costs[..., None] < np.inf, slopes.reshape(moved.shape), 0.0)
        slopes[..., count] = np.vecdot(self._for_errors(moved, slopes), self.shapes) / (2 * root[:, None])
        slopes[..., :count] *= factors
        least = costs.min(axis=1)
        weights = np.exp((least[:, None] - costs) / 2)
        return least - 2 * np.log(weights.mean(axis=1)), (weights[:, None] @ slopes)[:, 0] / weights.sum(axis=1)[
            :, None
        ]

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        values, size = values.copy(), values[:, len(self.data)]
        values[:, len(self.data)] = guarded(size)
        costs, slopes = self._integrated(values)
        slopes[:, len(self.data)] *= (size / guarded(size)) ** 3
        return costs, slopes

    def _integrated(self, values: Floats) -> tuple[Floats, Floats]:
        if self.exact:
            misfit, determinant, slopes = self._gaussian(values)
            return misfit + determinant, slopes
        step = max(1, AT_ONCE // self.shapes.size)
        costs, parts = zip(*(self._averaged(values[at : at + step]) for at in range(0, len(values), step)), strict=True)
        return np.concatenate(costs), np.concatenate(parts)

    def cost(self, values: Floats) -> Floats:
        return self.cost_and_slope(values)[0]

    def misfit(self, values: Floats) -> Floats:
        """Where it is `exact`: the cost without its determinant, which follows χ² for the true parameters."""
        return self._gaussian(values)[0]

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        residuals, changes = super().linearise(values, tangents)
        if self.exact:
            size = guarded(values[len(self.data)])
            widening = 1 + size * self.floor
            lost = 1 - (1 + size / widening * self.ratios) ** -0.5
            residuals, changes = (
                (a - a @ self.directions.T * lost @ self.directions) / np.sqrt(widening) for a in (residuals, changes)
            )
        # The least change of the residuals that gives them the true slope.
        missed = tangents @ self.cost_and_slope(values[None])[1][0] / 2 - changes @ residuals
        if np.isfinite(missed).all() and np.isfinite(changes).all():
            scale = np.linalg.norm(changes, axis=1) + 1e-300
            residuals = residuals + np.linalg.lstsq(changes / scale[:, None], missed / scale)[0]
        return residuals, changes

    def describe(self) -> list[tuple[str, int, str]]:
        return [(name, count, f"{about}; the emulator's error") for name, count, about in super().describe()]
