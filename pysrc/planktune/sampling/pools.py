"""Coordinates for random values, without the funnel that they form with their spread.

Each value is measured from its mean given the centre and spread, in its standard deviation given those, both under a
Gaussian stand-in for the likelihood. That is the centred form where the data are strong, and the non-centred one where
they are weak. The stand-in affects only the speed of sampling.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.problem.penalty import Gaussian
from planktune.problem.problem import Problem


@dataclass(frozen=True)
class Pool:
    """The random values of one parameter: value (or its logarithm) = centre + basis @ offsets, in each group.

    The offsets are independent, both in the prior and in the stand-in. Arrays are (members, groups, knots).
    """

    columns: Indices
    log: bool
    centre: int | float  # a position in x, or the number itself
    spread: int | float
    basis: Floats
    inverse: Floats
    precision: Floats  # that the data give each offset
    level: Floats  # the offsets that raise all values by 1
    evidence: Floats  # the precision times the data's own estimate

    @classmethod
    def about(cls, prior: Gaussian, x: Floats, residuals: Floats, tangents: Floats) -> Self:
        values = x[prior.columns]
        along = prior.factor.T @ (tangents[prior.columns] * (values[..., None] if prior.log else 1))
        precision, axes = np.linalg.eigh(along @ along.mT)
        precision = np.maximum(precision, 0)
        basis = prior.factor @ axes
        inverse = axes.mT @ prior.inverse
        now = _times(inverse, np.log(values) if prior.log else values)
        evidence = precision * now - _times(axes.mT, along @ residuals)
        level = inverse.sum(axis=2)
        return cls(prior.columns, prior.log, prior.centre, prior.spread, basis, inverse, precision, level, evidence)

    def _scaled(self, values: Any) -> Any:
        return np.log(values) if self.log else values

    def _conditional(self, x: Floats) -> tuple[Any, Floats, Floats]:
        """The centre, and the offsets' mean and standard deviation."""
        centre = _hyperparameter(x, self.centre)
        spread = _hyperparameter(x, self.spread)
        centre = self._scaled(centre)
        variance = 1 / (self.precision + spread**-2)
        return centre, variance * (self.evidence - self.precision * self.level * centre), np.sqrt(variance)

    def inward(self, x: Floats) -> Floats:
        centre, mean, sd = self._conditional(x)
        return (_times(self.inverse, self._scaled(x[:, self.columns]) - centre) - mean) / sd

    def outward(self, u: Floats, x: Floats) -> tuple[Floats, Floats]:
        """The values and ln |Jacobian|. The centre and spread are read from `x`."""
        centre, mean, sd = self._conditional(x)
        values = centre + _times(self.basis, mean + sd * u[:, self.columns])
        if self.log:
            return np.exp(values), (np.log(sd) + values).sum(axis=(1, 2))
        return values, np.log(sd).sum(axis=(1, 2))

    def pull_back(self, u: Floats, x: Floats, slopes: Floats) -> None:
        """Turns the values' slopes into those for their coordinates, and adds to those of the centre and spread."""
        _, mean, sd = self._conditional(x)
        by_value = slopes[:, self.columns] * x[:, self.columns] + 1 if self.log else slopes[:, self.columns]
        by_offset = _times(self.basis.mT, by_value)
        share = self.precision * sd**2  # the data's share of the precision
        slopes[:, self.columns] = by_offset * sd
        if isinstance(self.centre, int):
            total = (by_value - by_offset * share * self.level).sum(axis=(1, 2))
            slopes[:, self.centre] += total / x[:, self.centre] if self.log else total
        if isinstance(self.spread, int):
            total = ((1 - share) * (by_offset * (2 * mean + sd * u[:, self.columns]) + 1)).sum(axis=(1, 2))
            slopes[:, self.spread] += total / x[:, self.spread]


def _hyperparameter(x: Floats, source: int | float) -> Floats:
    """(members, 1, 1), from a position in x or from the number itself."""
    if isinstance(source, int):
        return x[:, source, None, None]
    return np.full((len(x), 1, 1), source)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("gij,...gj->...gi", matrices, vectors)


def pools_about(problem: Problem, x: Floats) -> tuple[Pool, ...]:
    if not problem.penalty.populations:
        return ()
    _, residuals, tangents = problem.linearise(x)
    data = slice(len(residuals) - len(problem.penalty.linearise(x)[0]))  # the priors' residuals come last
    return tuple(Pool.about(prior, x, residuals[data], tangents[:, data]) for prior in problem.penalty.populations)
