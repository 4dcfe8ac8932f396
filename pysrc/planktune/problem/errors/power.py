"""Errors that are Gaussian in a power of the values."""

from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import InputError
from planktune.data.observations import Observations
from planktune.problem.dual import scipy_special
from planktune.problem.errors.distribution import Distribution
from planktune.problem.errors.normal import normal_log_density
from planktune.problem.settings import Setting, checked

# The base class takes any shapes by name, and each family names its own.
# mypy: disable-error-code="override"


class PowerNormal(Distribution):
    """Gaussian errors in yᵖ/p (Box and Cox 1964), with the model as the median. `power` may be a pt.Parameter.

    What the Gaussian puts below 0 is the probability of observing 0.
    """

    stretch = 1.0  # of the scale that σ is stated on

    def __init__(self, sigma: Any = None, power: Setting = 0.5, **options: Any) -> None:
        super().__init__(sigma, **options)
        if self.proportional is not None:
            raise InputError("power-normal errors grow with the value already, and take no `proportional`")
        self.shapes = {"power": checked(power, "the power (for 0, use LogNormal)")}

    def check(self, data: Observations, rows: Indices) -> None:
        for row in rows[data.value[rows] < 0][:1]:
            raise InputError(f"{data.where(row)}: {data.value[row]:g} is negative, which these errors cannot give")

    def censored(self, data: Observations, rows: Indices) -> Mask:
        return super().censored(data, rows) | (data.value[rows] == 0)

    def _deviate(self, y: Any, model: Any, sigma: Any, power: Any) -> Any:
        return (y**power - np.sqrt(model) ** (2 * power)) / (power * sigma * self.stretch)

    def log_density(self, y: Any, model: Any, sigma: Any, power: Any) -> Any:
        z = self._deviate(y, model, sigma, power)
        density = normal_log_density(z, sigma * self.stretch) + (power - 1) * np.log(np.where(y == 0, 1.0, y))
        return density if np.all(y) else np.where(y == 0, scipy_special().log_ndtr(z), density)  # resampled data

    def log_cdf(self, y: Any, model: Any, sigma: Any, power: Any) -> Any:
        return scipy_special().log_ndtr(self._deviate(y, model, sigma, power))

    def draw(self, model: Floats, sigma: Floats, random: np.random.Generator, power: Floats) -> Floats:
        return np.maximum(random.normal(model**power, power * sigma * self.stretch), 0) ** (1 / power)

    def width(self, model: Any, sigma: Any, power: Any) -> Any:
        return sigma * self.stretch * model ** (1 - power)

    def from_column(self, deviation: Floats, data: Observations, rows: Indices) -> Floats:
        for row in rows[~np.isnan(deviation)][:1]:
            raise InputError(
                f"{data.where(row)} has an error in the data's unit, but {type(self).__name__} needs σ on its own "
                "scale. Give `sigma`, as a number or a pt.Parameter"
            )
        return deviation

    def usual_sigma(self, y: Floats) -> float:
        power = self.shapes["power"]
        power = getattr(power, "start", power if isinstance(power, float) else 0.5)
        return super().usual_sigma(y**power / power) / self.stretch


class SquareRootNormal(PowerNormal):
    """Gaussian errors in √y, whose standard deviation is σ."""

    stretch = 2.0

    def __init__(self, sigma: Any = None, **options: Any) -> None:
        super().__init__(sigma, 0.5, **options)
