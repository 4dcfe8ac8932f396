"""Independent Gaussian errors, as one part of a larger error model."""

import copy
from typing import NamedTuple, Self

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.data.observations import Observations
from planktune.problem.dual import Dual
from planktune.problem.likelihood.settings import STATED, Settings
from planktune.problem.likelihood.terms import Term


class Scatter(NamedTuple):
    """Normal or LogNormal errors, for some rows. Their σ is the "sigma" of the settings, times the weight."""

    about: str
    settings: Settings
    weight: Floats
    logarithmic: bool
    model_is_mean: bool


class ScatterTerm(Term):
    """Holds the observations, their σ, and the `settings` that a subclass adds. Slopes for those are in logarithms."""

    left_out = 0.0  # of the cost, since no parameter changes it

    def __init__(self, scatter: Scatter, data: Observations, rows: Indices) -> None:
        self.rows = rows
        self.about = scatter.about
        self.settings = scatter.settings
        self.weight = scatter.weight
        self.logarithmic = scatter.logarithmic
        self.relative = scatter.logarithmic
        self.parameters = self.settings.parameters
        self.estimated = "sigma" in self.settings.columns
        self.mean_shift = 1.0 if scatter.model_is_mean else 0.0  # times σ²/2
        self.target = self.scaled(data.value[rows])
        self.constant = len(rows) * np.log(2 * np.pi)
        if self.logarithmic:
            self.constant += 2 * self.target.sum()

    def leave_out(self, part: float) -> None:
        """Move a part of the cost into the constant."""
        self.left_out += part
        self.constant += part

    def scaled(self, values: Floats) -> Floats:
        """On the scale on which the errors are Gaussian."""
        return np.log(values) if self.logarithmic else values

    def unscaled(self, values: Floats) -> Floats:
        return np.exp(values) if self.logarithmic else values

    def scale_slope(self, values: Floats) -> Floats:
        """The derivative of `scaled`."""
        return 1 / values if self.logarithmic else np.ones_like(values)

    def observing(self, observed: Floats) -> Self:
        other = copy.copy(self)
        other.target = self.scaled(observed)
        return other

    @property
    def outputs(self) -> int:
        """How many of the values come from the model."""
        return len(self.rows) + len(self.extra.time)

    def _without_extra(self, values: Floats) -> Floats:
        return np.concatenate([values[..., : len(self.rows)], values[..., self.outputs :]], axis=-1)

    def numbers(self, values: Floats) -> dict[str, Floats]:
        """Each setting, and the "model", for every row; NaN for a setting that is not positive."""
        numbers = self.settings.at(self._without_extra(values))
        for kind in self.settings.stated:
            numbers[kind] = np.broadcast_to(np.where(numbers[kind] > 0, numbers[kind], np.nan), numbers["model"].shape)
        numbers["sigma"] = numbers["sigma"] * self.weight
        return numbers

    def pull(self, slopes: dict[str, Floats], values: Floats) -> Floats:
        """The slopes for the parameters, from each row's slopes for the logarithms of the settings."""
        costs = Dual(np.zeros(()), {kind: slopes[kind] for kind in self.settings.columns})
        by_logarithm = self.settings.pull(costs, self._without_extra(values))[:, len(self.rows) :]
        return by_logarithm / values[:, self.outputs :]

    def push(self, kind: str, values: Floats, tangents: Floats) -> Floats:
        """The tangents (directions, rows) of the logarithm of a setting."""
        changes = np.zeros((len(tangents), len(self.rows)))
        if kind in self.settings.columns:
            is_estimated = self.settings.columns[kind] != STATED
            places = self.settings.columns[kind][is_estimated] + len(self.extra.time)
            changes[:, is_estimated] = tangents[:, places] / values[places]
        return changes
