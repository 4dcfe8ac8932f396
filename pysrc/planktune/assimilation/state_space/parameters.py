"""Coordinates without bounds for the parameters that an ensemble carries, and their prior there."""

from collections.abc import Sequence

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError, unknown
from planktune.core.transforms import Unbounded
from planktune.problem.problem import Problem
from planktune.sampling.prior import draw_prior, improper

DRAWS = 20_000  # for the prior's moments


def estimated_columns(problem: Problem, estimate: bool | Sequence[str]) -> Indices:
    """The places in `x` of the parameters to estimate."""
    available = problem.names[: problem.free.own]
    if estimate is False:
        return np.empty(0, dtype=np.intp)
    if estimate is True and not available:
        raise InputError("`estimate` needs a problem with free parameters of the model")
    names = available if estimate is True else problem.free.expand(estimate)
    if unknown_names := set(names) - set(available):
        raise unknown("free parameter of the model called", min(unknown_names), available, "estimate")
    return np.flatnonzero(np.isin(available, list(names)))


class ParameterSpace(Unbounded):
    """For the `columns` of a problem's `x`. Its coordinates are called u."""

    def __init__(self, problem: Problem, columns: Indices) -> None:
        self.problem = problem
        self.columns = columns
        self.names = [problem.names[column] for column in columns]
        if lacking := [name for name in improper(problem) if name in self.names]:
            raise InputError(f"an ensemble is drawn from the prior, so give {text.listing(lacking)} bounds or a prior")
        super().__init__(problem.free.lower[columns], problem.free.upper[columns])

    def filled(self, x: Floats, u: Floats) -> Floats:
        """The vector `x` of the problem, with each row of `u` put in."""
        rows = np.repeat(x[None], len(u), axis=0)
        rows[:, self.columns] = self.outward(u)
        return rows

    def draw(self, count: int, random: np.random.Generator, balanced: bool = False) -> Floats:
        """From the prior."""
        if not len(self.columns):
            return np.empty((count, 0))
        return self.inward(draw_prior(self.problem, count, random, balanced)[:, self.columns])

    def prior_moments(self) -> tuple[Floats, Floats]:
        """The mean and covariance. They have no sampling error for a prior that is Gaussian in u."""
        count = max(DRAWS, 2 * len(self.problem.names))
        draws = self.draw(count, np.random.default_rng(0), balanced=True)
        mean = draws.mean(axis=0)
        anomalies = draws - mean
        return mean, anomalies.T @ anomalies / (count - 1)
