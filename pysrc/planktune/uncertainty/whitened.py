"""A fit as a linear regression with errors of variance 1, which is what the checks of the residuals work on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask
from planktune.problem.likelihood.terms import Term
from planktune.problem.penalty import Part
from planktune.problem.problem import Problem

RANK = 1e-7  # the least singular value, with each parameter's column scaled to length 1
NOISELESS = 1e-6  # of the range of the observations
UNINFORMATIVE = 0.1  # expected residual of a value below a limit, where the model is surely below it too


@dataclass
class Rows:
    """Residuals that are independent, and of variance 1, if the stated errors are right.

    They are sorted by series (variable, experiment and depth), and then by time.
    """

    residuals: Floats
    basis: Floats  # (rows, directions); with the rows of any priors, it is orthonormal and spans the Jacobian
    variable: Indices
    experiment: Indices
    series: Indices
    time: Floats
    is_stated: Mask  # whether σ is stated, and so can be wrong

    @cached_property
    def spare(self) -> Floats:
        """Each row's share of the degrees of freedom: 1 less its leverage."""
        return np.maximum(1 - np.vecdot(self.basis, self.basis), 0.0)

    @cached_property
    def follows(self) -> Mask:
        """For each row but the first, whether it is in the series of the one before."""
        return self.series[1:] == self.series[:-1]

    @cached_property
    def visits(self) -> "Rows":
        """One row for each series and time: the sum of its replicates, over the root of their number."""
        is_replicate = self.follows & (self.time[1:] == self.time[:-1])
        if not is_replicate.any():
            return self
        first = np.flatnonzero(np.append(True, ~is_replicate))
        roots = np.sqrt(np.diff(first, append=len(self.time)))
        return replace(
            self.take(first),
            residuals=np.add.reduceat(self.residuals, first) / roots,
            basis=np.add.reduceat(self.basis, first) / roots[:, None],
        )

    def take(self, rows: Indices | Mask) -> "Rows":
        return Rows(
            self.residuals[rows],
            self.basis[rows],
            self.variable[rows],
            self.experiment[rows],
            self.series[rows],
            self.time[rows],
            self.is_stated[rows],
        )


class Population(NamedTuple):
    """The random values of one parameter."""

    basis: Floats  # the rows that their density adds to the basis
    determined: float  # how many of them the data determine: the trace of N = I - basis @ basis.T
    information: float  # the trace of N², which is 2 / var(ln spread²)

    @classmethod
    def of(cls, basis: Floats) -> "Population":
        unshrunk = np.eye(len(basis)) - basis @ basis.T
        return cls(basis, float(np.trace(unshrunk)), float(np.sum(unshrunk**2)))


@dataclass
class Regression:
    """The Jacobian of all residuals, the priors' included, is basis @ loadings."""

    rows: Rows
    loadings: Floats  # (directions, free values); 0 for those on a bound, for spreads and for the errors' parameters
    inverse: Floats  # (free values, directions), so that the classical covariance is inverse @ inverse.T
    populations: list[Population]

    def direction(self, slope: Floats) -> Floats | None:
        """The unit vector along which the errors move a quantity with this gradient; None if they do not."""
        direction = slope @ self.inverse
        length = np.linalg.norm(direction)
        return direction / length if 0 < length < np.inf else None


def regression(problem: Problem, x: Floats, rescale: bool = False, with_jacobian: bool = True) -> Regression:
    """The problem, linearised at `x`. Without the Jacobian, it is as if nothing had been fitted."""
    values = problem.likelihood_values(x)
    rescale = rescale or problem.likelihood.rescale
    residuals, is_stated = _residuals(problem, values, rescale)
    order, series = _sorted_rows(problem, np.flatnonzero(np.isfinite(residuals)))
    moves = _moving(problem, x) & with_jacobian
    tangents = _tangents(problem, x, values) if moves.any() else np.zeros((len(x), len(residuals)))
    penalty = problem.penalty
    parts: list[Part] = [*penalty.populations, *(part for part in penalty.parts if part not in penalty.populations)]
    blocks = [tangents[:, order], *(part.linearise(x)[1] for part in parts)]
    basis, loadings, inverse = _orthonormalise(np.where(moves[:, None], np.hstack(blocks), 0.0).T)
    of_data, *of_parts = np.split(basis, np.cumsum([block.shape[1] for block in blocks])[:-1])
    data = problem.data
    rows = Rows(
        residuals=residuals[order],
        basis=of_data,
        variable=data.variable[order],
        experiment=data.experiment[order],
        series=series,
        time=data.time[order],
        is_stated=is_stated[order],
    )
    _standardise_estimated(rows, rescale)
    return Regression(rows, loadings, inverse, [Population.of(part) for part in of_parts[: len(penalty.populations)]])


def is_noiseless(modelled: Floats, observed: Floats) -> bool:
    return len(observed) > 0 and bool(np.abs(modelled - observed).max() <= NOISELESS * np.ptp(observed))


def _residuals(problem: Problem, values: Floats, rescale: bool) -> tuple[Floats, Mask]:
    """The innovations, NaN for those that say nothing of the errors; and whether each one's σ is stated."""
    data = problem.data
    likelihood = problem.likelihood
    residuals = likelihood.innovations(values)
    is_stated = np.ones(len(data), dtype=bool)
    for term in likelihood.terms:
        if term.estimated or rescale:
            is_stated[term.rows] = False
            if is_noiseless(values[term.rows], data.value[term.rows]):
                residuals[term.rows] = np.nan
    if data.limit is not None:
        residuals[~np.isnan(data.limit) & (np.abs(residuals) < UNINFORMATIVE)] = np.nan
    return residuals, is_stated


def _standardise_estimated(rows: Rows, rescale: bool) -> None:
    """Where σ comes from the residuals, the classical intervals take its unbiased estimate, and so do these rows."""
    estimated = ~rows.is_stated
    spare = rows.spare[estimated].sum()
    squares = np.sum(rows.residuals[estimated] ** 2) if rescale else np.count_nonzero(estimated)
    if spare > 0 and squares > 0:
        rows.residuals[estimated] *= np.sqrt(spare / squares)


def _sorted_rows(problem: Problem, rows: Indices) -> tuple[Indices, Indices]:
    """The rows in order of series and time, and the number of each one's series."""
    data = problem.data
    keys = np.column_stack([data.variable[rows], data.experiment[rows], data.levels(rows)])
    order = np.lexsort([data.time[rows], *keys.T[::-1]])
    keys = keys[order]
    series = np.zeros(len(rows), dtype=np.intp)
    series[1:] = np.cumsum((keys[1:] != keys[:-1]).any(axis=1))
    return rows[order], series


def _moving(problem: Problem, x: Floats) -> Mask:
    """The free values that were fitted to the residuals' positions, and not to their size."""
    free = problem.free
    moves = (x > free.lower) & (x < free.upper) & (np.arange(len(x)) < free.own)
    moves[free.spreads] = False
    return moves


def _tangents(problem: Problem, x: Floats, values: Floats) -> Floats:
    """The derivatives of the innovations: (free values, observations)."""
    of_model = problem.output_tangents(x)
    whitened = np.zeros((len(x), len(problem.data)))
    for term, share in problem.likelihood.parts(values):
        whitened[: len(of_model), term.rows] = _whitened(term, share, of_model[:, term.rows])
    return np.nan_to_num(whitened, posinf=0.0, neginf=0.0)


@np.errstate(all="ignore")
def _whitened(term: Term, values: Floats, tangents: Floats) -> Floats:
    if term.gaussian or term.independent:
        information = term.information(values, np.pad(tangents, ((0, 0), (0, len(values) - len(term.rows)))))
        if information.shape == tangents.shape:
            return information
    return tangents / term.widths(values)  # these errors have no residual for each row


def _orthonormalise(jacobian: Floats) -> tuple[Floats, Floats, Floats]:
    """An orthonormal basis of the columns, their loadings on it, and the pseudo-inverse of those."""
    lengths = np.linalg.norm(jacobian, axis=0)
    has_effect = lengths > 0
    scale = np.where(has_effect, lengths, 1.0)
    basis, singular_values, directions = np.linalg.svd(jacobian / scale, full_matrices=False)
    kept = singular_values > RANK
    directions = directions[kept] * has_effect
    singular_values = singular_values[kept, None]
    return basis[:, kept], directions * singular_values * scale, (directions / singular_values / scale).T
