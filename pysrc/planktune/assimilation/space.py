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


def chosen(problem: Problem, estimate: bool | Sequence[str]) -> Indices:
    """The places in `x` of the parameters to estimate."""
    own = problem.names[: problem.free.own]
    if estimate is True and not own:
        raise InputError("`estimate` needs a problem with free parameters of the model")
    names = own * estimate if isinstance(estimate, bool) else problem.free.expand(estimate)
    for name in set(names) - set(own):
        raise unknown("free parameter of the model called", name, own, "estimate")
    return np.flatnonzero(np.isin(own, list(names)))


class Space(Unbounded):
    """For the `columns` of a problem's `x`."""

    def __init__(self, problem: Problem, columns: Indices) -> None:
        self.problem, self.columns = problem, columns
        self.names = [problem.names[i] for i in columns]
        if lacking := [name for name in improper(problem) if name in self.names]:
            raise InputError(f"an ensemble is drawn from the prior, so give {text.listing(lacking)} bounds or a prior")
        super().__init__(problem.free.lower[columns], problem.free.upper[columns])

    def filled(self, x: Floats, u: Floats) -> Floats:
        """The vector `x` of the problem, with each row of `u` put in."""
        rows = np.repeat(x[None], len(u), axis=0)
        rows[:, self.columns] = self.outward(u)
        return rows

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        if not len(self.columns):
            return np.empty((count, 0))
        return self.inward(draw_prior(self.problem, count, random)[:, self.columns])

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and covariance of the prior."""
        draws = self.draw(DRAWS, np.random.default_rng(0))
        centred = draws - draws.mean(axis=0)
        return draws.mean(axis=0), centred.T @ centred / DRAWS
