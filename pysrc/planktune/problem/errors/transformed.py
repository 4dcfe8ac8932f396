"""What all errors have in common that are Gaussian on some scale: they can be correlated."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.data.observations import Observations
from planktune.problem.correlation import Correlation, samples
from planktune.problem.dual import scipy_special
from planktune.problem.errors.distribution import Distribution
from planktune.problem.likelihood.flexible import FlexibleTerm
from planktune.problem.likelihood.settings import Settings
from planktune.problem.likelihood.terms import Term
from planktune.problem.likelihood.whitening import whitening
from planktune.problem.settings import Setting, checked, describe


def normal_log_density(z: Any, sigma: Any) -> Any:
    """Of a Gaussian with the standard deviation `sigma`, at `z` of those from its mean."""
    return -0.5 * z * z - np.log(np.sqrt(2 * np.pi) * sigma)


class TransformedNormal(Distribution):
    """A subclass gives `deviate` and its inverse `observed`. The arguments are those of Normal."""

    def __init__(
        self,
        sigma: Any = None,
        correlation: Correlation | Sequence[Correlation] | None = None,
        *,
        timescale: Setting | None = None,
        **options: Any,
    ) -> None:
        super().__init__(sigma, **options)
        given = () if correlation is None else correlation
        self.phases: list[Any] = list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(phase, Correlation) for phase in self.phases):
            raise InputError("give a correlation as pt.errors.Correlation(variables, matrix), or a list of those")
        self.timescale = checked(timescale, "timescale")

    @property
    def is_correlated(self) -> bool:
        return bool(self.phases) or self.timescale is not None

    def deviate(self, y: Any, model: Any, sigma: Any, **shapes: Any) -> Any:
        """The standardised residual."""
        raise NotImplementedError

    def observed(self, deviate: Floats, model: Floats, sigma: Floats, **shapes: Any) -> Floats:
        """The inverse of `deviate`."""
        raise NotImplementedError

    def log_scale(self, y: Any, model: Any, sigma: Any, **shapes: Any) -> Any:
        """ln(dy / d deviate). Where the errors are `logarithmic`, it leaves out ln y, which is constant."""
        return np.log(sigma)

    def log_cdf(self, y: Any, model: Any, sigma: Any, **shapes: Any) -> Any:
        return scipy_special().log_ndtr(self.deviate(y, model, sigma, **shapes))

    def draw(self, model: Floats, sigma: Any = None, random: Any = None, **shapes: Any) -> Floats:
        return self.observed(random.standard_normal(model.shape), model, sigma, **shapes)

    def measured_term(self, about: str, data: Observations, rows: Indices, settings: Settings) -> Term:
        across_variables = whitening(self.phases, data, rows) if self.phases else None
        if self.timescale is not None and self.phases:
            self._check_separable(data, rows)
            settings.add("timescale", self.timescale, common="timescale")
        elif self.timescale is not None:
            self._add(settings, "timescale", self.timescale)
        return FlexibleTerm(about, self, data, rows, settings, across_variables)

    def _check_separable(self, data: Observations, rows: Indices) -> None:
        """Otherwise the errors are not Markov."""
        is_complete = np.bincount(samples(data, rows)).min() >= len(set(data.variable[rows]))
        if len(self.phases) > 1 or isinstance(self.timescale, Mapping) or not is_complete:
            raise InputError(
                "errors that are correlated both across variables and in time need one phase, one timescale, and a "
                "value of every variable in every sample"
            )

    def describe(self, data: Observations, rows: Indices, sigma: Floats) -> str:
        parts = [super().describe(data, rows, sigma), *self._describe_scale()]
        if self.phases:
            parts.append(
                "correlated in 1 phase" if len(self.phases) == 1 else f"correlated in {len(self.phases)} phases"
            )
        if self.timescale is not None:
            parts.append(f"timescale {describe(self.timescale)}")
        return ", ".join(parts)

    def _describe_scale(self) -> list[str]:
        return []
