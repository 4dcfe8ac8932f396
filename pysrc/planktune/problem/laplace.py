"""The term that turns the joint cost of random values into their marginal likelihood, by Laplace's approximation."""

from collections.abc import Callable

import numpy as np

from planktune.core import differences
from planktune.core.arrays import Floats, Indices
from planktune.core.transforms import log_where
from planktune.problem.free import FreeParameters
from planktune.problem.likelihood.total import Likelihood
from planktune.problem.penalty import Part, Penalty

STEP = 1e-4  # relative; longer than the usual step, since the information may itself come from differences
RANK = 1e-12  # the least eigenvalue of the fixed effects' precision, with its diagonal scaled to 1


class Laplace(Part):
    """ln det(I + S A S). A is the data's information on the whitened random values, and S holds their spreads.

    The joint cost falls without limit as a spread goes to 0; with this term in place of ln spread it does not. As in
    Lindstrom and Bates (1990), A is that of the model linearised at `x`, and is renewed until the fit stands still.
    The error models' parameters scale A by a power, which is matched to the term's slope; for one σ that is exact.

    Except for the estimate "ml", the fixed effects (the centres, and the model's other free values) are integrated out
    too, as one more population with the precision of their priors in place of I. That is restricted likelihood
    (Patterson and Thompson 1971). A constant keeps the term at `x` what it is without them, so that costs of models
    with different fixed effects can still be compared.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        penalty: Penalty,
        free: FreeParameters,
        likelihood: Likelihood,
        x: Floats,
        values: Floats,
        tangents: Floats,
    ) -> None:
        """`values` are the likelihood's at `x`, and `tangents` their derivatives for it."""
        self.populations = penalty.populations
        self.x = x
        self.error_columns = np.arange(free.own, len(x))
        self.positive = free.lower[self.error_columns] > 0
        sizes = [population.columns.size for population in self.populations]
        self.owner = np.repeat(np.arange(len(sizes)), sizes)  # the population of each direction
        random_columns = np.concatenate([population.columns.ravel() for population in self.populations])
        directions = self._colouring().T @ tangents[random_columns]  # the values' derivatives along each
        self.precision = np.eye(len(self.owner))
        if penalty.estimate != "ml" and free.spreads + self.error_columns.tolist():
            fixed = self._fixed_effects(free, random_columns)
            directions = np.vstack([directions, self._add_fixed(fixed, penalty, likelihood, values, tangents)])

        def information(at: Floats) -> Floats:
            """A, with the error models' parameters of the point `at`."""
            return likelihood.information(np.append(values[: likelihood.outputs], at[free.own :]), directions)

        self.information = information(x)
        self.powers = self._matched_powers(information)
        matrix = self._matrix(self._spreads(x[None])[0], self.information)
        of_random_values = matrix[: len(random_columns), : len(random_columns)]
        self.offset = np.linalg.slogdet(of_random_values)[1] - np.linalg.slogdet(matrix)[1]

    def _fixed_effects(self, free: FreeParameters, random_columns: Indices) -> Floats:
        """How x changes with each: (effects, free values). Random values move with their centre."""
        effects = np.eye(len(self.x))
        for population in self.populations:
            if isinstance(population.centre, int):
                columns = population.columns.ravel()
                effects[population.centre, columns] = (
                    self.x[columns] / self.x[population.centre] if population.log else 1.0
                )
        return effects[np.setdiff1d(np.arange(free.own), [*random_columns, *free.spreads])]

    def _add_fixed(
        self, effects: Floats, penalty: Penalty, likelihood: Likelihood, values: Floats, tangents: Floats
    ) -> Floats:
        """Take in the combinations of fixed effects that are determined, and give the values' derivatives for them."""
        prior_precision = np.zeros((len(effects), len(effects)))
        for part in penalty.parts:
            if part not in self.populations:
                root = effects @ part.linearise(self.x)[1]
                prior_precision += root @ root.T
        precision = likelihood.information(values, effects @ tangents) + prior_precision
        lengths = np.sqrt(np.where(precision.diagonal() > 0, precision.diagonal(), np.inf))
        eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(precision / np.outer(lengths, lengths)))
        kept = eigenvalues > RANK
        whitening = (vectors[:, kept] / np.sqrt(eigenvalues[kept])).T / lengths
        count = len(self.owner)
        self.owner = np.append(self.owner, np.full(len(whitening), len(self.populations)))
        self.precision = np.pad(self.precision, (0, len(whitening)))
        self.precision[count:, count:] = whitening @ prior_precision @ whitening.T
        return whitening @ effects @ tangents

    def _colouring(self) -> Floats:
        """The random values' derivatives for the whitened ones."""
        colouring = np.zeros((len(self.owner), len(self.owner)))
        for index, population in enumerate(self.populations):
            block = np.kron(np.eye(len(population.columns)), population.factor)
            if population.log:
                block *= self.x[population.columns].reshape(-1, 1)
            members = self.owner == index
            colouring[np.ix_(members, members)] = block
        return colouring

    def _matched_powers(self, information: Callable[[Floats], Floats]) -> Floats:
        """For each of the error models' parameters, the power by which it scales A."""
        spreads = self._spreads(self.x[None])[0]

        def log_determinant(column: int, relative_step: float) -> Floats:
            moved = self.x.copy()
            moved[column] += relative_step * (abs(moved[column]) or 1.0)
            return np.linalg.slogdet(self._matrix(spreads, information(moved)))[1]

        slopes = [
            differences.central(log_determinant(column, STEP), log_determinant(column, -STEP), STEP)
            for column in self.error_columns.tolist()
        ]
        return np.array(slopes) / max(self._determined(self._matrix(spreads, self.information)).sum(), 1e-6)

    def _spreads(self, x: Floats) -> Floats:
        """(members, populations), and a last column of 1 for the fixed effects."""
        spreads = [*(population.spread for population in self.populations), 1.0]
        return np.column_stack(
            [x[:, spread] if isinstance(spread, int) else np.full(len(x), spread) for spread in spreads]
        )

    def _matrix(self, spreads: Floats, information: Floats) -> Floats:
        """I + S A S."""
        return information * np.outer(spreads[self.owner], spreads[self.owner]) + self.precision

    def _determined(self, matrix: Floats) -> Floats:
        """For each population, how many of its values the data determine: half the slope for ln spread."""
        shares = 1 - np.vecdot(np.linalg.inv(matrix), self.precision)
        return np.maximum(np.bincount(self.owner, shares, minlength=len(self.populations) + 1), 0)

    def _moves(self, x: Floats) -> tuple[Floats, Floats]:
        """Of the error parameters since A was found, in the logarithm if they are positive; and their derivatives."""
        now = x[..., self.error_columns]
        then = self.x[self.error_columns]
        size = np.where(then != 0, np.abs(then), 1.0)
        moves = np.where(self.positive, log_where(now / size, self.positive), (now - then) / size)
        return moves, 1 / np.where(self.positive, now, size)

    def cost(self, x: Floats, slopes: Floats | None) -> Floats:
        moves, move_slopes = self._moves(x)
        spreads = self._spreads(x) * np.exp(moves @ self.powers / 2)[:, None]
        distinct, of_member = np.unique(spreads, axis=0, return_inverse=True)
        of_member = of_member.ravel()
        costs = np.empty(len(distinct))
        determined = np.full(distinct.shape, np.nan)
        for index, row in enumerate(distinct):
            matrix = self._matrix(row, self.information)
            costs[index] = np.linalg.slogdet(matrix)[1]
            if slopes is not None and np.isfinite(costs[index]):
                determined[index] = self._determined(matrix)
        if slopes is not None:
            counts = determined[of_member]
            slopes[:, self.error_columns] += counts.sum(axis=1, keepdims=True) * self.powers * move_slopes
            for population, count in zip(self.populations, counts.T[:-1], strict=True):
                if isinstance(population.spread, int):
                    slopes[:, population.spread] += 2 * count / x[:, population.spread]
        return costs[of_member] + self.offset

    def linearise(self, x: Floats) -> tuple[Floats, Floats]:
        """One residual for each entry on which the term depends, with the curvature of a logarithm."""
        slopes = np.zeros((1, len(x)))
        self.cost(x[None], slopes)
        columns = np.flatnonzero(slopes[0])
        sizes = np.where(x[columns] != 0, np.abs(x[columns]), 1.0)
        roots = np.sqrt(np.abs(slopes[0, columns]) * sizes / 2)
        tangents = np.zeros((len(x), len(columns)))
        tangents[columns, np.arange(len(columns))] = roots / sizes
        return roots * np.sign(slopes[0, columns]), tangents
