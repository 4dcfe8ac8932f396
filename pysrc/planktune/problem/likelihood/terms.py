"""Error models bound to observations."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.core.notes import Note
from planktune.core.parameter import Parameter
from planktune.data.clock import Clock
from planktune.data.observations import Observations
from planktune.problem.correlation import Whitening


class Extra(NamedTuple):
    """Further outputs of the model. Each is as the observation `like` (a row of the data), but at another time."""

    like: Indices
    time: Floats


class Term(ABC):
    """One part of the cost.

    The last axis of `values` holds all that the term depends on: the model at its `rows`, then its `extra` outputs,
    then its `parameters`. Slopes and tangents are laid out in the same way.
    """

    about: str
    rows: Indices
    constant: float  # -2 ln(likelihood) less the cost
    extra = Extra(np.empty(0, dtype=np.intp), np.empty(0))
    # These join x, after the model's. Each has a start and bounds; terms that use one name share that parameter.
    parameters: Mapping[str, Parameter] = MappingProxyType({})
    squares = False  # the cost is the sum of the squared residuals of `linearise`
    gaussian = False  # it has `coloured`
    logarithmic = False  # σ is that of the logarithm
    rescale = False  # σ is known only up to a factor
    estimated = False  # σ is estimated
    censors = False  # it can take values that are only known to be below a limit

    @abstractmethod
    def cost(self, values: Floats) -> Floats:
        """One for each member; NaN or inf where the values are impossible."""

    @abstractmethod
    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        """Also its derivatives for the values."""

    @abstractmethod
    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """For one member and its tangents (directions, values): any number of residuals r, and their tangents T.

        The cost's slopes along the directions are exactly 2 T r, and 2 T T' stands in for its curvature: the
        Gauss-Newton matrix, or Fisher's information. `as_squares` puts any slope and curvature into this form.
        """

    def information(self, values: Floats, tangents: Floats) -> Floats:
        """Tangents T as in `linearise`, for directions of the model alone, where 2 T T' must be the true curvature."""
        return self.linearise(values, tangents)[1]

    @abstractmethod
    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        """For one member: each observation's σ, and its residual in those units, observed less modelled."""

    def innovations(self, values: Floats) -> Floats:
        """For one member: a residual for each row. If the error model is right, they are independent, of variance 1."""
        return self.standardised(values)[1]

    @abstractmethod
    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        """Synthetic observations about one member's values: (size, rows)."""

    def widths(self, values: Floats) -> Floats:
        """For one member: about one standard deviation of each row, in the data's unit."""
        return self.standardised(values)[0] * (np.abs(values[: len(self.rows)]) if self.logarithmic else 1.0)

    def coloured(self, values: Floats, deviates: Floats) -> Floats:
        """For a term that is `gaussian`: the observations (..., rows) whose `innovations` are `deviates`."""
        raise NotImplementedError

    def warnings(self, values: Floats) -> list[Note]:
        """What the values at an estimate show to be amiss."""
        return []

    def observing(self, observed: Floats) -> Self:
        """The same term for other observations, (rows) or (members, rows)."""
        raise InputError(f"these errors cannot be applied to resampled data: {self.about}")


class ErrorModel:
    """Base class of error models."""

    closed_forms = True  # an estimated σ may be kept out of x, where its best value has a closed form

    def bind(self, data: Observations, rows: Indices, clock: Clock) -> list[Term]:
        """The terms of the cost for the observations at `rows`."""
        raise NotImplementedError


def as_squares(slope: Floats, curvature: Floats, tangents: Floats) -> tuple[Floats, Floats]:
    """Residuals and tangents for `linearise`, from a cost's slope and positive curvature for a few of its values."""
    scale = np.sqrt(np.maximum(curvature.diagonal() / 2, 1e-300))
    if not np.isfinite(curvature).all():
        return np.full(len(slope), np.nan), tangents * np.nan
    values, vectors = np.linalg.eigh(curvature / 2 / scale / scale[:, None])
    root = np.sqrt(np.maximum(values, 1e-15))
    return (slope / 2 / scale) @ vectors / root, (tangents * scale) @ vectors * root


class GaussianTerm(Term):
    """The sum of squared standardised residuals, of the values or of their logarithms."""

    squares = gaussian = True

    def __init__(
        self,
        about: str,
        data: Observations,
        rows: Indices,
        logarithmic: bool,
        sigma: Floats,
        shift: Floats | float = 0.0,
        whitening: Whitening | None = None,
        rescale: bool = False,
    ) -> None:
        self.about, self.rows, self.logarithmic, self.rescale = about, rows, logarithmic, rescale
        self.sigma, self.weight, self.shift, self.whitening = sigma, 1 / sigma, shift, whitening
        self._observe(data.value[rows])

    def _observe(self, observed: Floats) -> None:
        observed = np.log(observed) if self.logarithmic else observed
        self.target = observed + self.shift
        self.constant = np.log(2 * np.pi * self.sigma**2).sum() + 2 * observed.sum(axis=-1) * self.logarithmic
        self.constant += self.whitening.log_determinant if self.whitening else 0.0

    def observing(self, observed: Floats) -> Self:
        other = copy.copy(self)
        other._observe(observed)
        return other

    def _scaled(self, values: Floats) -> Floats:
        if self.logarithmic:
            residuals = np.log(values)
            residuals -= self.target
        else:
            residuals = values - self.target
        residuals *= self.weight
        return residuals

    def _whitened(self, scaled: Floats) -> Floats:
        return (self.whitening.inverse @ scaled.T).T if self.whitening else scaled

    def _rate(self, values: Floats) -> Floats:
        return self.weight / values if self.logarithmic else self.weight

    def cost(self, values: Floats) -> Floats:
        residuals = self._whitened(self._scaled(values))
        return np.vecdot(residuals, residuals)

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        residuals = self._whitened(self._scaled(values))
        pulled = residuals @ self.whitening.inverse if self.whitening else residuals
        return np.vecdot(residuals, residuals), 2 * pulled * self._rate(values)

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        return self._whitened(self._scaled(values)), self._whitened(tangents * self._rate(values))

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        return self.sigma, -self._scaled(values)

    def innovations(self, values: Floats) -> Floats:
        return self._whitened(self.standardised(values)[1])

    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        return self.coloured(values, random.standard_normal((size, len(values))))

    def coloured(self, values: Floats, deviates: Floats) -> Floats:
        noise = ((self.whitening.factor @ deviates.T).T if self.whitening else deviates) * self.standardised(values)[0]
        return values * np.exp(noise - self.shift) if self.logarithmic else values + noise


class EstimatedTerm(GaussianTerm):
    """One variable, with σ at its best value for each member: J = n ln σ² + n.

    As a posterior, this is what is left once σ has been integrated out under a prior of 1/σ.
    """

    estimated, squares = True, False

    def __init__(self, about: str, data: Observations, rows: Indices, logarithmic: bool) -> None:
        super().__init__(about, data, rows, logarithmic, np.ones(len(rows)))
        # Residuals at the level of rounding would otherwise send the cost of an exact fit to minus infinity.
        self.least_variance = (1e-10 * (1.0 if logarithmic else np.abs(self.target).max() or 1.0)) ** 2

    def _variance(self, squares: Floats) -> Floats:
        return squares / len(self.rows) + self.least_variance

    def cost(self, values: Floats) -> Floats:
        return len(self.rows) * (np.log(self._variance(super().cost(values))) + 1)

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        squares, slope = super().cost_and_slope(values)
        return self.cost(values), slope / self._variance(squares)[:, None]

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        residuals, changes = super().linearise(values, tangents)
        sigma = np.sqrt(self._variance(residuals @ residuals))
        return residuals / sigma, changes / sigma

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        residuals = -self._scaled(values)
        sigma = np.full(len(values), np.sqrt(self._variance(residuals @ residuals)))
        return sigma, residuals / sigma
