"""The term that turns the joint cost of random values into their marginal likelihood, by Laplace's approximation."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.problem.free import FreeParameters
from planktune.problem.likelihood.total import Likelihood
from planktune.problem.penalty import Gaussian, Part

STEP = 1e-4  # relative


class Laplace(Part):
    """ln det(I + S A S). A is the data's information on the whitened random values, and S holds their spreads.

    The joint cost falls without limit as a spread goes to 0; with this term in place of ln spread it does not. As in
    Lindstrom and Bates (1990), A is that of the model linearised at `x`, and is renewed until the fit stands still.
    The error models' parameters scale A by a power, which is matched to the term's slope; for one σ that is exact.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        populations: list[Gaussian],
        free: FreeParameters,
        likelihood: Likelihood,
        x: Floats,
        values: Floats,
        along: Floats,
    ) -> None:
        """`values` are the likelihood's at `x`, and `along` their derivatives for it."""
        along = along[np.concatenate([each.columns.ravel() for each in populations])]

        def information(at: Floats) -> Floats:
            moved = np.append(values[: likelihood.outputs], at[free.own :])
            return colouring.T @ likelihood.information(moved, along) @ colouring

        self.populations, self.x = populations, x
        self.owner = np.repeat(np.arange(len(populations)), [each.columns.size for each in populations])
        colouring = np.zeros((len(self.owner),) * 2)  # the random values' derivatives for the whitened ones
        for index, each in enumerate(populations):
            block, own = np.kron(np.eye(len(each.columns)), each.factor), self.owner == index
            colouring[np.ix_(own, own)] = block * x[each.columns].reshape(-1, 1) if each.log else block
        self.information = information(x)
        self.errors, self.rates = np.arange(free.own, len(x)), np.zeros(len(x) - free.own)
        self.positive = free.lower[self.errors] > 0
        spreads = self._spreads(x[None])[0]
        for index, column in enumerate(self.errors):
            for sign in -1, 1:
                moved = x.copy()
                moved[column] += sign * STEP * (abs(x[column]) or 1.0)
                cost = np.linalg.slogdet(self._matrix(spreads, information(moved)))[1]
                self.rates[index] += sign * cost / (2 * STEP)
        self.rates /= max(self._determined(self._matrix(spreads, self.information)).sum(), 1e-6)

    def _spreads(self, x: Floats) -> Floats:
        spreads = (x[:, p.spread] if isinstance(p.spread, int) else np.full(len(x), p.spread) for p in self.populations)
        return np.column_stack(list(spreads))

    def _matrix(self, spreads: Floats, information: Floats) -> Floats:
        return information * np.outer(spreads[self.owner], spreads[self.owner]) + np.eye(len(information))

    def _determined(self, matrix: Floats) -> Floats:
        """For each population, how many of its values the data determine: half the slope for ln spread."""
        return np.maximum(np.bincount(self.owner, 1 - np.linalg.inv(matrix).diagonal()), 0)

    def _moves(self, x: Floats) -> tuple[Floats, Floats]:
        """Of the error parameters, in the logarithm if they are positive; and the derivatives of that."""
        now, then = x[..., self.errors], self.x[self.errors]
        size = np.where(then != 0, np.abs(then), 1.0)
        moves = np.where(self.positive, np.log(np.where(self.positive, now / size, 1.0)), (now - then) / size)
        return moves, 1 / np.where(self.positive, now, size)

    def cost(self, x: Floats, slopes: Floats | None) -> Floats:
        moves, rates = self._moves(x)
        spreads = self._spreads(x) * np.exp(moves @ self.rates / 2)[:, None]
        spreads, which = np.unique(spreads, axis=0, return_inverse=True)
        costs, counts = np.empty(len(spreads)), np.empty(spreads.shape)
        for index, row in enumerate(spreads):
            costs[index] = np.linalg.slogdet(matrix := self._matrix(row, self.information))[1]
            if slopes is not None:
                counts[index] = self._determined(matrix) if np.isfinite(costs[index]) else np.nan
        if slopes is not None:
            slopes[:, self.errors] += counts[which.ravel()].sum(axis=1, keepdims=True) * self.rates * rates
            for each, count in zip(self.populations, counts[which.ravel()].T, strict=True):
                if isinstance(each.spread, int):
                    slopes[:, each.spread] += 2 * count / x[:, each.spread]
        return costs[which.ravel()]

    def linearise(self, x: Floats) -> tuple[Floats, Floats]:
        slopes = np.zeros((1, len(x)))
        self.cost(x[None], slopes)
        columns = np.flatnonzero(slopes[0])
        sizes = np.where(x[columns] != 0, np.abs(x[columns]), 1.0)
        roots = np.sqrt(np.abs(slopes[0, columns]) * sizes / 2)
        tangents = np.zeros((len(x), len(columns)))
        tangents[columns, np.arange(len(columns))] = roots / sizes
        return roots * np.sign(slopes[0, columns]), tangents
