"""Priors that are Gaussian in a parameter, in its logarithm or in its root."""

import math
from typing import Any

import numpy as np

from planktune.core.exceptions import InputError, finite_number
from planktune.problem.priors.base import LOG_2_PI, Prior
from planktune.problem.settings import positive

OUT_OF_REACH = 25.0  # a rise in J that no fit climbs: five standard deviations


class Normal(Prior):
    """Gaussian about `mean`, with standard deviation `sigma`."""

    def __init__(self, mean: float, sigma: float) -> None:
        self.centre = finite_number(mean, "a prior's mean")
        self.sigma = positive(sigma, "a prior's sigma")
        self.about = f"Normal({mean:g}, {sigma:g})"
        self.constant = LOG_2_PI + 2 * math.log(sigma)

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
        self.centre = positive(median, "a lognormal prior's median")
        self.about = f"LogNormal(median {median:.4g}, σ {sigma:g})"
        self.constant = LOG_2_PI + 2 * math.log(sigma)
        # The support ends ten σ below the mode, which itself lies σ² below ln(median).
        depth = min(max(30.0, sigma * (sigma + 10)), 300)
        self.support = (self.centre * math.exp(-depth), math.inf)

    def cost(self, x: Any) -> Any:
        return np.square(np.log(x / self.centre) / self.sigma) + 2 * np.log(x)

    def width(self, x: Any) -> Any:
        return self.sigma * x


class SquareRootNormal(Prior):
    """Gaussian in √x, about √`centre` and cut off at 0, with standard deviation `sigma` on that scale."""

    def __init__(self, centre: float, sigma: float) -> None:
        self.centre = positive(centre, "a prior's centre")
        self.sigma = positive(sigma, "a prior's sigma")
        self.about = f"SquareRootNormal({centre:g}, {sigma:g})"
        self.support = (1e-8 * centre, math.inf)
        mass_above_zero = math.erfc(-math.sqrt(centre / 2) / sigma) / 2
        self.constant = LOG_2_PI + 2 * math.log(2 * sigma * mass_above_zero)

    def cost(self, x: Any) -> Any:
        return np.square((np.sqrt(x) - math.sqrt(self.centre)) / self.sigma) + np.log(x)

    def width(self, x: Any) -> Any:
        return 2 * self.sigma * np.sqrt(x)

    def check_mode(self, name: str, lower: float) -> None:
        if lower == self.support[0] and self.cost(lower) < self.cost(self.centre) + OUT_OF_REACH:
            raise InputError(
                f"the density of {self} is infinite at 0, so {name} has no mode. Give it a lower bound above 0, or "
                'fit with estimate="log_map"'
            )
