"""Errors that are Gaussian on some scale, with a σ that is estimated or follows the model, or with correlations."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.data.observations import Observations
from planktune.problem.dual import Dual, plain
from planktune.problem.likelihood.independent import Density, DensityTerm
from planktune.problem.likelihood.settings import Settings
from planktune.problem.likelihood.terms import Term
from planktune.problem.likelihood.whitening import Whitening


class GaussianDensity(Density, Protocol):
    """errors/transformed.py describes each member."""

    @property
    def deviate(self) -> Callable[..., Any]: ...
    @property
    def observed(self) -> Callable[..., Floats]: ...
    @property
    def log_scale(self) -> Callable[..., Any]: ...


class Decomposition(NamedTuple):
    """A term's rows. Each field is a Dual where derivatives are asked for and it can change."""

    deviates: Any  # the standardised residuals
    innovations: Any  # e; its derivatives are those for the timescale alone
    log_scale: Any  # ln s


class FlexibleTerm(DensityTerm):
    """J = Σ e² + 2 Σ ln s, where e is the part of a standardised residual that is new, and s its standard deviation.

    A correlation of exp(-Δt/timescale) is Markov: each residual depends only on the one before it in its series, so
    the work is linear in the rows.
    """

    errors: GaussianDensity
    gaussian = True

    def __init__(
        self,
        about: str,
        errors: GaussianDensity,
        data: Observations,
        rows: Indices,
        settings: Settings,
        whitening: Whitening | None,
    ) -> None:
        super().__init__(about, errors, data, rows, settings)
        self.whitening = whitening
        self.autocorrelated = "timescale" in settings.stated
        self.independent_in_time = not self.autocorrelated
        self.independent = not self.autocorrelated and whitening is None
        if self.autocorrelated:
            self.previous, self.gap = _series(data, rows)
            self.has_previous = self.previous != np.arange(len(rows))
        self.log_jacobian = np.log(self.y) if errors.logarithmic else np.zeros(len(rows))  # what J leaves out of ln s
        self.constant = len(rows) * np.log(2 * np.pi) + (whitening.log_determinant if whitening else 0.0)
        self.constant += 2 * self.log_jacobian.sum()

    def observing(self, observed: Floats) -> Self:
        other = super().observing(observed)
        other.constant = np.nan  # only the cost is wanted of resampled data
        return other

    def subset(self, data: Observations, places: Indices) -> Term:
        whitening = self.whitening.block(places) if self.whitening else None
        return FlexibleTerm(self.about, self.errors, data, self.rows[places], self._settings_at(places), whitening)

    def _whitened(self, deviates: Floats) -> Floats:
        return self.whitening.whiten(deviates) if self.whitening else deviates

    def _autocorrelation(self, values: Floats, dual: bool = False) -> tuple[Any, Any]:
        """Each row's correlation with the one before, and the standard deviation that this leaves it."""
        timescale = self.settings.at(values, dual)["timescale"]
        correlation = self.has_previous * np.exp(-self.gap / timescale)
        return correlation, np.sqrt(1 - correlation * correlation)

    def _decomposed(self, values: Floats, dual: bool = False) -> Decomposition:
        arguments = self.arguments(values, dual)
        deviates = self.errors.deviate(self.y, **arguments)
        log_scale = self.errors.log_scale(self.y, **arguments)
        innovations = self._whitened(plain(deviates))
        if self.autocorrelated:
            correlation, remainder = self._autocorrelation(values, dual)
            innovations = (innovations - correlation * innovations[..., self.previous]) / remainder
            log_scale = log_scale + np.log(remainder)
        return Decomposition(deviates, innovations, log_scale)

    def cost(self, values: Floats) -> Floats:
        _, innovations, log_scale = self._decomposed(values)
        return (innovations * innovations + 2 * log_scale).sum(axis=-1)

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        deviates, innovations, log_scale = self._decomposed(values, dual=True)
        by_deviate = 2 * plain(innovations)
        if self.autocorrelated:
            correlation, remainder = self._autocorrelation(values)
            by_deviate /= remainder
            by_deviate[:, self.previous[self.has_previous]] -= (correlation * by_deviate)[:, self.has_previous]
        if self.whitening:
            by_deviate = by_deviate @ self.whitening.inverse
        costs = innovations * innovations + 2 * log_scale
        return plain(costs).sum(axis=-1), self.settings.pull(costs + deviates * by_deviate, values)

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """With a residual of 1 for each ln s, the Gauss-Newton matrix has Fisher's information as its mean."""
        deviates, innovations, log_scale = self._decomposed(values, dual=True)
        changes = self._whitened(self.settings.push(deviates, tangents))
        if self.autocorrelated:
            correlation, remainder = self._autocorrelation(values)
            changes = (changes - correlation * changes[:, self.previous]) / remainder
            changes += self.settings.push(innovations, tangents)
        if not isinstance(log_scale, Dual):
            return plain(innovations), changes
        scale_residuals, scale_changes = self.settings.push_few(log_scale, np.ones(len(self.rows)), tangents)
        return np.concatenate([plain(innovations), scale_residuals]), np.hstack([changes, scale_changes])

    def information(self, values: Floats, tangents: Floats) -> Floats:
        return Term.information(self, values, tangents)

    def log_densities(self, values: Floats) -> Floats:
        _, innovations, log_scale = self._decomposed(values)
        return -0.5 * (innovations**2 + np.log(2 * np.pi)) - log_scale - self.log_jacobian

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        arguments = self.arguments(values)
        return arguments["sigma"], self.errors.deviate(self.y, **arguments)

    def innovations(self, values: Floats) -> Floats:
        return self._decomposed(values).innovations

    def log_innovation_widths(self, values: Floats) -> Floats:
        widths = self._decomposed(values).log_scale + self.log_jacobian
        return widths + np.log(self.whitening.factor.diagonal()) if self.whitening else widths

    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        return self.coloured(values, random.standard_normal((len(self.rows), size)).T)

    def coloured(self, values: Floats, deviates: Floats) -> Floats:
        noise = self._carried(values, deviates) if self.autocorrelated else deviates
        if self.whitening:
            noise = self.whitening.colour(noise)
        return self.errors.observed(noise, **self.arguments(values))

    def _carried(self, values: Floats, innovations: Floats) -> Floats:
        """The series that have these innovations."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        count = len(self.rows)
        correlation, remainder = self._autocorrelation(values)
        carry = sparse.csc_array((correlation, (np.arange(count), self.previous)), shape=(count, count))
        return splu(sparse.eye_array(count, format="csc") - carry).solve((innovations * remainder).T).T


def _series(data: Observations, rows: Indices) -> tuple[Indices, Floats]:
    """For each row, the one before it of the same experiment, variable and depth (or itself), and the time between."""
    time = data.middle[rows]
    series = np.array([data.levels(rows), data.variable[rows], data.experiment[rows]])
    order = np.lexsort((time, *series))
    continues = (series[:, order[1:]] == series[:, order[:-1]]).all(axis=0)
    later = order[1:][continues]
    previous = np.arange(len(rows))
    previous[later] = order[:-1][continues]
    gap = np.ones(len(rows))
    gap[later] = time[later] - time[previous[later]]
    if (repeated := rows[gap <= 1e-13 * np.abs(time)]).size:
        raise InputError(
            f"{data.where(repeated[0])} is repeated, but errors with a timescale need one value at a time. Average "
            "the replicates, or make each an experiment"
        )
    return previous, gap
