"""Gaussian errors whose σ is estimated or follows the model, or that are correlated in time."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.data.observations import Observations
from planktune.problem.correlation import Whitening
from planktune.problem.dual import plain
from planktune.problem.likelihood.independent import DensityTerm
from planktune.problem.likelihood.terms import Term
from planktune.problem.settings import Settings

if TYPE_CHECKING:
    from planktune.problem.errors import Normal


class FlexibleTerm(DensityTerm):
    """J = Σ e² + 2 Σ ln s, where e is the part of a standardised residual that is new, and s its standard deviation.

    A correlation of exp(-Δt/timescale) is Markov: each residual depends only on the one before it in its series, so
    the work is linear in the rows.
    """

    errors: "Normal"
    information = Term.information
    gaussian = True

    def __init__(
        self,
        about: str,
        errors: "Normal",
        data: Observations,
        rows: Indices,
        settings: Settings,
        whitening: Whitening | None,
    ) -> None:
        super().__init__(about, errors, data, rows, settings)
        self.whitening, self.serial = whitening, "timescale" in settings.stated
        if self.serial:
            self.before, self.gap = _series(data, rows)
            self.follows = self.before != np.arange(len(rows))
        self.constant = len(rows) * np.log(2 * np.pi) + (whitening.log_determinant if whitening else 0.0)
        self.constant += 2 * np.log(self.y).sum() if errors.logarithmic else 0.0

    def _across(self, deviates: Floats) -> Floats:
        return (self.whitening.inverse @ deviates.T).T if self.whitening else deviates

    def _memory(self, values: Floats, dual: bool = False) -> tuple[Any, Any]:
        """Each row's correlation with the one before, and the standard deviation that this leaves it."""
        correlation = self.follows * np.exp(-self.gap / self.settings.at(values, dual)["timescale"])
        return correlation, np.sqrt(1 - correlation * correlation)

    def _parts(self, values: Floats, dual: bool = False) -> tuple[Any, Any, Any]:
        """The standardised residuals, then e and ln s. The derivatives of e are those for the timescale alone."""
        arguments = self.arguments(values, dual)
        deviates, spread = self.errors.deviate(self.y, **arguments), np.log(arguments["sigma"])
        new = self._across(plain(deviates))
        if self.serial:
            correlation, left = self._memory(values, dual)
            new, spread = (new - correlation * new[..., self.before]) / left, spread + np.log(left)
        return deviates, new, spread

    def cost(self, values: Floats) -> Floats:
        _, new, spread = self._parts(values)
        return (new * new + 2 * spread).sum(axis=-1)

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        deviates, new, spread = self._parts(values, dual=True)
        pulled = 2 * plain(new)
        if self.serial:
            correlation, left = self._memory(values)
            pulled /= left
            pulled[:, self.before[self.follows]] -= (correlation * pulled)[:, self.follows]
        if self.whitening:
            pulled = pulled @ self.whitening.inverse
        costs = new * new + 2 * spread
        return plain(costs).sum(axis=-1), self.settings.pull(costs + deviates * pulled, values)

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """With a residual of 1 for each ln s, the Gauss-Newton matrix has Fisher's information as its mean."""
        deviates, new, spread = self._parts(values, dual=True)
        changes = self._across(self.settings.push(deviates, tangents))
        if self.serial:
            correlation, left = self._memory(values)
            changes = (changes - correlation * changes[:, self.before]) / left + self.settings.push(new, tangents)
        if spread is plain(spread):
            return plain(new), changes
        residuals, more = self.settings.push_few(spread, np.ones(len(self.rows)), tangents)
        return np.concatenate([plain(new), residuals]), np.hstack([changes, more])

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        arguments = self.arguments(values)
        return arguments["sigma"], self.errors.deviate(self.y, **arguments)

    def innovations(self, values: Floats) -> Floats:
        return self._parts(values)[1]

    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        return self.coloured(values, random.standard_normal((len(self.rows), size)).T)

    def coloured(self, values: Floats, deviates: Floats) -> Floats:
        noise = deviates.T
        if self.serial:
            from scipy import sparse
            from scipy.sparse.linalg import splu

            correlation, left = self._memory(values)
            carry = sparse.csc_array((correlation, (np.arange(len(noise)), self.before)), shape=(len(noise),) * 2)
            noise = splu(sparse.eye_array(len(noise), format="csc") - carry).solve((deviates * left).T)
        noise = self.whitening.factor @ noise if self.whitening else noise
        return self.errors.observed(noise.T, **self.arguments(values))

    def observing(self, observed: Floats) -> Self:
        other = super().observing(observed)
        other.constant = np.nan  # only the cost is wanted of resampled data
        return other


def _series(data: Observations, rows: Indices) -> tuple[Indices, Floats]:
    """For each row, the one before it of the same experiment, variable and depth (or itself), and the time between."""
    keys = np.array([data.middle[rows], data.levels(rows), data.variable[rows], data.experiment[rows]])
    order = np.lexsort(keys)
    same = (keys[1:, order[1:]] == keys[1:, order[:-1]]).all(axis=0)
    before, gap = np.arange(len(rows)), np.ones(len(rows))
    before[order[1:][same]], gap[order[1:][same]] = order[:-1][same], np.diff(keys[0, order])[same]
    for row in rows[gap <= 1e-13 * np.abs(keys[0])][:1]:
        raise InputError(
            f"{data.where(row)} is repeated, but errors with a timescale need one value at a time. Average the "
            "replicates, or make each an experiment"
        )
    return before, gap
