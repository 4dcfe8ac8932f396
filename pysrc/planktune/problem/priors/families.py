"""Prior distributions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from planktune.core.arrays import finite_array
from planktune.core.exceptions import InputError, finite_number
from planktune.problem.correlation import Correlation
from planktune.problem.settings import positive

LOG_2_PI = math.log(2 * math.pi)
INSIDE = 1e-12  # of a range; a bound stays this far from where a density is 0


class Prior:
    """The prior of one parameter: -2 ln(density) = `cost(x)` + `constant`. It is cut off at the parameter's bounds."""

    about: str
    centre: float  # the start, where the model's own lies outside the support
    support = -math.inf, math.inf
    constant = 0.0
    flat = False

    def cost(self, x: Any) -> Any:
        raise NotImplementedError

    def width(self, x: Any) -> Any:
        """About one standard deviation."""
        return self.support[1] - self.support[0]

    def check_mode(self, name: str, lower: float) -> None:
        """Refuse a MAP estimate that would be drawn into a pole of the density."""

    def __repr__(self) -> str:
        return self.about


def _range(lower: float, upper: float) -> tuple[float, float]:
    if not finite_number(lower, "a prior's lower end") < finite_number(upper, "a prior's upper end"):
        raise InputError(f"a prior's lower end must be below its upper one, but they are {lower:g} and {upper:g}")
    return float(lower), float(upper)


class Uniform(Prior):
    """Flat between `lower` and `upper`."""

    flat = True

    def __init__(self, lower: float, upper: float) -> None:
        self.support, self.about = _range(lower, upper), f"Uniform({lower:g}, {upper:g})"
        self.centre, self.constant = (lower + upper) / 2, 2 * math.log(upper - lower)

    def cost(self, x: Any) -> Any:
        return 0 * x


class LogUniform(Prior):
    """Uniform in ln x."""

    def __init__(self, lower: float, upper: float) -> None:
        self.support = _range(positive(lower, "the lower end of a log-uniform prior"), upper)
        self.about, self.centre = f"LogUniform({lower:g}, {upper:g})", math.sqrt(lower * upper)
        self.constant = 2 * math.log(math.log(upper / lower))

    def cost(self, x: Any) -> Any:
        return 2 * np.log(x)

    def width(self, x: Any) -> Any:
        return x * math.exp(self.constant / 2)


class Normal(Prior):
    """Gaussian, with standard deviation `sigma`."""

    def __init__(self, mean: float, sigma: float) -> None:
        self.centre, self.sigma = finite_number(mean, "a prior's mean"), positive(sigma, "a prior's sigma")
        self.about, self.constant = f"Normal({mean:g}, {sigma:g})", LOG_2_PI + 2 * math.log(sigma)

    def cost(self, x: Any) -> Any:
        return np.square((x - self.centre) / self.sigma)

    def width(self, x: Any) -> Any:
        return self.sigma


class LogNormal(Prior):
    """Gaussian in ln x, with standard deviation `sigma`. Give its `median`, or its `mean` as the review does."""

    def __init__(self, *, sigma: float, median: float | None = None, mean: float | None = None) -> None:
        if (median is None) == (mean is None):
            raise InputError("give a lognormal prior either its median or its mean")
        self.sigma = positive(sigma, "a prior's sigma")
        if median is None:
            median = positive(mean, "a lognormal prior's mean") * math.exp(-sigma * sigma / 2)
        self.centre, self.constant = positive(median, "a lognormal prior's median"), LOG_2_PI + 2 * math.log(sigma)
        self.about = f"LogNormal(median {median:.4g}, σ {sigma:g})"
        self.support = self.centre * math.exp(-min(max(30.0, sigma * (sigma + 10)), 300)), math.inf

    def cost(self, x: Any) -> Any:
        return np.square(np.log(x / self.centre) / self.sigma) + 2 * np.log(x)

    def width(self, x: Any) -> Any:
        return self.sigma * x


class SquareRootNormal(Prior):
    """Gaussian in √x, about √`centre` and cut off at 0, with standard deviation `sigma` on that scale."""

    def __init__(self, centre: float, sigma: float) -> None:
        self.centre, self.sigma = positive(centre, "a prior's centre"), positive(sigma, "a prior's sigma")
        self.about, self.support = f"SquareRootNormal({centre:g}, {sigma:g})", (1e-8 * centre, math.inf)
        mass = math.erfc(-math.sqrt(centre / 2) / sigma) / 2
        self.constant = LOG_2_PI + 2 * math.log(2 * sigma * mass)

    def cost(self, x: Any) -> Any:
        return np.square((np.sqrt(x) - math.sqrt(self.centre)) / self.sigma) + np.log(x)

    def width(self, x: Any) -> Any:
        return 2 * self.sigma * np.sqrt(x)

    def check_mode(self, name: str, lower: float) -> None:
        if lower == self.support[0] and self.cost(lower) < self.cost(self.centre) + 25:
            raise InputError(
                f"the density of {self} is infinite at 0, so {name} has no mode. Give it a lower bound above 0, or "
                'fit with estimate="log_map"'
            )


class Beta(Prior):
    """With shapes `a` and `b` of 1 or more, stretched from `lower` to `upper`."""

    def __init__(self, a: float, b: float, lower: float = 0.0, upper: float = 1.0) -> None:
        if min(finite_number(a, "a beta prior's a"), finite_number(b, "a beta prior's b")) < 1:
            raise InputError(f"a beta prior needs shapes of 1 or more, not {a:g} and {b:g}, or it has no mode")
        self.shapes, self.ends, span = (a, b), _range(lower, upper), upper - lower
        self.about, self.centre = f"Beta({a:g}, {b:g}) on {lower:g} to {upper:g}", lower + span * a / (a + b)
        self.support = lower + INSIDE * span * (a > 1), upper - INSIDE * span * (b > 1)
        self.constant = 2 * (math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b) + math.log(span))

    def _shares(self, x: Any) -> list[tuple[float, Any]]:
        gaps, span = (x - self.ends[0], self.ends[1] - x), self.ends[1] - self.ends[0]
        return [(shape - 1, gap / span) for shape, gap in zip(self.shapes, gaps, strict=True) if shape > 1]

    def cost(self, x: Any) -> Any:
        return sum((-2 * power * np.log(share) for power, share in self._shares(x)), 0 * x)

    def width(self, x: Any) -> Any:
        return super().width(x) / np.sqrt(1 + sum(power / share**2 for power, share in self._shares(x)))


class Correlated:
    """A joint Gaussian prior with the covariance B, for `pt.Problem(priors=...)`. `mean` is a dict by parameter.

    With `log` it is lognormal: B is the covariance of the logarithms, and `mean` is still the parameters' mean.
    """

    def __init__(self, mean: Mapping[str, float], covariance: Any, *, log: bool = False) -> None:
        if not hasattr(mean, "items"):
            raise InputError(f"a correlated prior's mean must be a dict by parameter, not {mean!r:.60}")
        self.names, self.log = list(mean.keys()), log
        if hasattr(covariance, "columns") and {*self.names} <= {*covariance.columns} & {*covariance.index}:
            covariance = covariance.loc[self.names, self.names]
        matrix = finite_array(covariance, "the prior covariance")
        if matrix.shape != (len(self.names),) * 2 or not (matrix.diagonal() > 0).all():
            raise InputError(f"the prior covariance needs a row, a column and a positive variance for {self.names}")
        self.sigma = np.sqrt(matrix.diagonal())
        self.correlation = Correlation(self.names, matrix / np.outer(self.sigma, self.sigma)).matrix
        self.marginals: dict[str, Prior] = {
            name: LogNormal(mean=mean[name], sigma=sigma) if log else Normal(mean[name], sigma)
            for name, sigma in zip(self.names, self.sigma, strict=True)
        }
