"""A model's outputs as a function of its inputs, in natural units, from regressions on its runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import unknown
from planktune.emulators.designs import Box
from planktune.emulators.kriging import Kriging
from planktune.emulators.polynomial import Chaos, Polynomial
from planktune.emulators.regression import Prediction, Regression

METHODS = ("kriging", "polynomial", "chaos")
LONGEST = 20.0  # length scale; most outputs of a model hardly depend on some of its parameters


def regression(method: str, degree: int | None = None, components: int | None = None, **kriging: Any) -> Regression:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "kriging":
        options: dict[str, Any] = {"kernel": "matern", "longest": LONGEST, "jitter": 1e-10} | kriging
        return Kriging(**options, components=components)
    return Chaos(degree, components=components) if method == "chaos" else Polynomial(degree or 2, components=components)


class Surface(ABC):
    """What stands in for a model within a box. Outputs that are `logged` are given as their logarithms."""

    box: Box
    logged: Mask
    shapes: Floats | None = None  # rows S, where its error has the covariance size × S'S
    runs = 0  # from which those were estimated

    @abstractmethod
    def evaluate(self, x: Floats) -> Prediction:
        """For rows of inputs."""

    @abstractmethod
    def slopes(self, x: Floats) -> Prediction:
        """The derivatives of `evaluate`: (rows, inputs, outputs) and (rows, inputs)."""


class Fitted(Surface):
    """The sum of regressions in the box's unit cube. Their errors are pooled into one size and one set of shapes."""

    shapes: Floats

    def __init__(self, box: Box, logged: Mask, stages: Sequence[Regression]) -> None:
        self.box = box
        self.logged = logged
        self.stages = stages
        # Each part is scaled to its usual size, and weighs in the pooled size as it does in the variance.
        self.usual = [float(np.median(stage.left_out_size)) for stage in stages]
        parts = [stage.shapes * np.sqrt(size) for stage, size in zip(stages, self.usual, strict=True)]
        parts.append(np.vstack([stage.dropped for stage in stages]))
        self.shapes = np.vstack(parts)
        self.runs = min(len(stage.left_out) for stage in stages)
        variances = np.array([(part**2).sum(axis=0) for part in parts])
        shares = (variances / (variances.sum(axis=0) + 1e-300)).sum(axis=1)
        self.shares = shares / (shares.sum() or 1.0)

    def _sum(self, parts: list[Prediction], constant: float) -> Prediction:
        weights = self.shares[:-1] / self.usual
        size = sum(weight * part.size for weight, part in zip(weights, parts, strict=True)) + constant
        return Prediction(np.add.reduce([part.mean for part in parts]), np.asarray(size))

    def evaluate(self, x: Floats) -> Prediction:
        units = self.box.inward(x)
        return self._sum([stage.evaluate(units) for stage in self.stages], self.shares[-1])

    def slopes(self, x: Floats) -> Prediction:
        units = self.box.inward(x)
        rates = self.box.rates(x)
        mean, size = self._sum([stage.slopes(units) for stage in self.stages], 0.0)
        return Prediction(mean * rates[..., None], size * rates)
