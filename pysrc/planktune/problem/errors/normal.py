"""Errors that are Gaussian in the values, or in their logarithms."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError, unknown
from planktune.data.columns import occurring
from planktune.data.observations import Observations
from planktune.problem.correlation import Correlation, samples, whitening
from planktune.problem.dual import scipy_special
from planktune.problem.errors.distribution import FEWEST_TO_ESTIMATE, Distribution
from planktune.problem.likelihood.flexible import FlexibleTerm
from planktune.problem.likelihood.terms import EstimatedTerm, GaussianTerm, Term
from planktune.problem.settings import Setting, Settings, checked, describe


class Normal(Distribution):
    """Additive Gaussian errors. `sigma` is the standard deviation; for it and the `options`, see Distribution.

    `correlation` is a Correlation, or a list with one for each phase; the covariance of a sample is then S C S.
    With a `timescale`, the errors of one variable in one experiment have the correlation exp(-Δt/timescale).
    With `rescale`, σ is known only up to a common factor, and the parameters' covariance is scaled by J/df.
    """

    logarithmic = False
    model_is = "median"

    def __init__(
        self,
        sigma: Any = None,
        correlation: Correlation | Sequence[Correlation] | None = None,
        *,
        timescale: Setting | None = None,
        rescale: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(sigma, **options)
        given = () if correlation is None else correlation
        self.phases: list[Any] = list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(phase, Correlation) for phase in self.phases):
            raise InputError("give a correlation as pt.errors.Correlation(variables, matrix), or a list of those")
        self.timescale, self.rescale = checked(timescale, "timescale"), rescale

    def deviate(self, y: Any, model: Any, sigma: Any) -> Any:
        """The standardised residual."""
        gap = np.log(y) - np.log(model) if self.logarithmic else y - model
        return (gap + self._shift(sigma)) / sigma

    def observed(self, deviate: Floats, model: Floats, sigma: Floats) -> Floats:
        """The inverse of `deviate`."""
        return model * np.exp(deviate * sigma - self._shift(sigma)) if self.logarithmic else model + deviate * sigma

    def _shift(self, sigma: Any) -> Any:
        return sigma * sigma / 2 if self.model_is == "mean" else 0.0

    def log_cdf(self, y: Any, model: Any, sigma: Any, **shapes: Any) -> Any:
        return scipy_special().log_ndtr(self.deviate(y, model, sigma))

    def draw(self, model: Floats, sigma: Floats, random: np.random.Generator, **shapes: Any) -> Floats:
        return self.observed(random.standard_normal(model.shape), model, sigma)

    def terms(self, data: Observations, rows: Indices, sigma: Floats) -> list[Term]:
        below = self.censored(data, rows)
        for row in rows[below][:1] if self.phases or self.timescale is not None or self.rescale else ():
            raise InputError(
                f"{data.where(row)} is below a detection limit, which correlated or rescaled errors cannot take. Give "
                "this variable independent errors, or leave the value out"
            )
        # The best σ of a plain variable has a closed form, so it need not be part of x.
        terms: list[Term] = []
        refined = self.sigma, self.timescale, self.floor, self.weights
        plain = all(option is None for option in refined) and not self.phases and self.model_is == "median"
        left, limited = np.ones(len(rows), dtype=bool), below | self.censored(data.original, rows)
        for variable in occurring(data.variable[rows][np.isnan(sigma)]) if plain and self.closed_forms else ():
            own = data.variable[rows] == variable
            if own.sum() >= FEWEST_TO_ESTIMATE and not limited[own].any():
                about = self.describe(data, rows[own], sigma[own])
                terms.append(EstimatedTerm(about, data, rows[own], self.logarithmic))
                left &= ~own
        return terms + (super().terms(data, rows[left], sigma[left]) if left.any() else [])

    def measured(self, about: str, data: Observations, rows: Indices, settings: Settings) -> Term:
        whiten = whitening(self.phases, data, rows) if self.phases else None
        if self.timescale is not None:
            if self.phases:
                self._check_separable(data, rows)
            settings.add("timescale", self.timescale, common="timescale" if self.phases else "")
        elif not settings.parameters and not self.follows_model:
            sigma = self.sigma_at(settings.stated, data.value[rows])
            return GaussianTerm(about, data, rows, self.logarithmic, sigma, self._shift(sigma), whiten, self.rescale)
        if self.rescale:
            raise InputError("`rescale` takes a stated sigma and no timescale; estimate σ as a pt.Parameter instead")
        return FlexibleTerm(about, self, data, rows, settings, whiten)

    def _check_separable(self, data: Observations, rows: Indices) -> None:
        """Otherwise the errors are not Markov."""
        sizes = np.bincount(samples(data, rows))
        if len(self.phases) > 1 or isinstance(self.timescale, Mapping) or sizes.min() < len({*data.variable[rows]}):
            raise InputError(
                "errors that are correlated both across variables and in time need one phase, one timescale, and a "
                "value of every variable in every sample"
            )

    def describe(self, data: Observations, rows: Indices, sigma: Floats) -> str:
        about = super().describe(data, rows, sigma)
        about += ", model as the mean" * (self.model_is == "mean") + ", rescaled by J/df" * self.rescale
        about += f", correlated in {len(self.phases)} phase{'s' * (len(self.phases) > 1)}" * bool(self.phases)
        return about + ("" if self.timescale is None else f", timescale {describe(self.timescale)}")


class LogNormal(Normal):
    """Gaussian errors in the natural logarithm; `sigma=0.1` is an error of about 10%.

    The model is the median of the observations, or their mean with `model_is="mean"`. The other arguments are those
    of Normal. An error column holds standard deviations s in the data's unit, which give σ² = ln(1 + s²/y²).
    """

    logarithmic = relative = True

    def __init__(
        self,
        sigma: Any = None,
        correlation: Correlation | Sequence[Correlation] | None = None,
        *,
        model_is: str = "median",
        **options: Any,
    ) -> None:
        if model_is not in ("median", "mean"):
            raise unknown("choice of model_is called", model_is, ("median", "mean"))
        super().__init__(sigma, correlation, **options)
        self.model_is = model_is

    def check(self, data: Observations, rows: Indices) -> None:
        for row in rows[data.value[rows] <= 0][:1]:
            raise InputError(
                f"{data.where(row)}: {data.value[row]:g} has no logarithm. Enter it as below its detection limit, as "
                "in <0.05, add an offset to the data and the observable, or use Normal errors for this variable"
            )

    def from_column(self, deviation: Floats, data: Observations, rows: Indices) -> Floats:
        return np.sqrt(np.log1p((deviation / data.value[rows]) ** 2))


def normal_log_density(z: Any, sigma: Any) -> Any:
    return -0.5 * z * z - np.log(np.sqrt(2 * np.pi) * sigma)


def independent_gaussian(errors: Any, owner: str) -> Normal:
    """A copy of `errors` that keeps an estimated σ in x."""
    if not isinstance(errors, Normal):
        raise InputError(f"{owner} first takes pt.errors.Normal(...) or pt.errors.LogNormal(...), not {errors!r:.60}")
    if errors.phases or errors.timescale is not None or errors.rescale:
        raise InputError(f"the errors under {owner} must be independent: no correlation, timescale or rescale")
    errors = copy.copy(errors)
    errors.closed_forms = False
    return errors
