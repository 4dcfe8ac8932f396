"""Independent Gaussian errors, as one part of a larger error model."""

import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.data.clock import Clock
from planktune.data.observations import Observations
from planktune.problem.dual import Dual
from planktune.problem.likelihood.independent import DensityTerm
from planktune.problem.likelihood.terms import GaussianTerm, Term
from planktune.problem.settings import Settings

if TYPE_CHECKING:
    from planktune.problem.errors import Normal


class ScatterTerm(Term):
    """Holds the observations, their σ, and the `settings` that a subclass adds. Slopes for those are in logarithms."""

    left_out = 0.0  # of the cost, since no parameter changes it

    def __init__(self, errors: "Normal", data: Observations, rows: Indices, clock: Clock) -> None:
        for row in rows[errors.censored(data, rows)][:1]:
            raise InputError(f"{data.where(row)} is below a detection limit, which lags and discrepancy cannot take")
        (alone,) = errors.bind(data, rows, clock)
        self.errors, self.rows, self.about, self.logarithmic = errors, rows, alone.about, errors.logarithmic
        if isinstance(alone, GaussianTerm):
            self.settings, self.weight = Settings(data, rows), np.ones(len(rows))
            self.settings.add("sigma", None, alone.sigma)
        elif isinstance(alone, DensityTerm) and errors.proportional is None and errors.floor is None:
            self.settings, self.weight = alone.settings, errors.weight(data, rows)
        else:
            raise InputError(
                'with lags or discrepancy, `proportional` and `floor` must be stated, with of="observed" and a stated '
                "sigma. For errors that grow with the model, use LogNormal"
            )
        self.parameters, self.estimated = self.settings.parameters, "sigma" in self.settings.columns
        self.shifted = float(errors.model_is == "mean")
        self.target = self.scaled(data.value[rows])
        self.constant = len(rows) * np.log(2 * np.pi) + 2 * self.target.sum() * errors.logarithmic

    def leave_out(self, part: float) -> None:
        self.left_out, self.constant = self.left_out + part, self.constant + part

    def scaled(self, values: Floats) -> Floats:
        """In the scale in which the errors are Gaussian."""
        return np.log(values) if self.errors.logarithmic else values

    def unscaled(self, values: Floats) -> Floats:
        return np.exp(values) if self.errors.logarithmic else values

    def rate(self, values: Floats) -> Floats:
        """The derivative of `scaled`."""
        return 1 / values if self.errors.logarithmic else np.ones_like(values)

    def observing(self, observed: Floats) -> Self:
        other = copy.copy(self)
        other.target = self.scaled(observed)
        return other

    def _without_extra(self, values: Floats) -> Floats:
        return np.concatenate([values[..., : len(self.rows)], values[..., self.outputs :]], axis=-1)

    @property
    def outputs(self) -> int:
        return len(self.rows) + len(self.extra.time)

    def numbers(self, values: Floats) -> dict[str, Floats]:
        """Each setting, and the "model", for every row; NaN for a setting that is not positive."""
        found = self.settings.at(self._without_extra(values))
        for kind in self.settings.stated:
            found[kind] = np.broadcast_to(np.where(found[kind] > 0, found[kind], np.nan), found["model"].shape)
        return found | {"sigma": found["sigma"] * self.weight}

    def pull(self, slopes: dict[str, Floats], values: Floats) -> Floats:
        """The slopes for the parameters, from each row's slopes for the logarithms of the settings."""
        own = Dual(np.zeros(()), {kind: slopes[kind] for kind in self.settings.columns})
        return self.settings.pull(own, self._without_extra(values))[:, len(self.rows) :] / values[:, self.outputs :]

    def push(self, kind: str, values: Floats, tangents: Floats) -> Floats:
        """The tangents (directions, rows) of the logarithm of a setting."""
        columns = self.settings.columns.get(kind, np.full(len(self.rows), -1))
        own = columns >= 0
        changes, at = np.zeros((len(tangents), len(self.rows))), columns[own] + len(self.extra.time)
        changes[:, own] = tangents[:, at] / values[at]
        return changes


def terms_of(problem: Any, fit: Any, kind: type, what: str) -> list[tuple[Any, Floats]]:
    """A problem's terms of one kind, each with its values at a Fit or at an `x`."""
    parts = problem.likelihood.parts(problem.likelihood_values(getattr(fit, "x", fit)))
    if found := [(term, values) for term, values in parts if isinstance(term, kind)]:
        return found
    raise InputError(f"the errors of this problem have no {what}")
