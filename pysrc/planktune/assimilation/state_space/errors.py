"""The problem's error terms, cut down to some of its observations, such as those of one time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.problem.likelihood.terms import Term
from planktune.problem.problem import Problem


def check_stated(problem: Problem, caller: str) -> None:
    """A σ with a closed form is known only once all residuals are, and those of one run at that."""
    for term in problem.likelihood.terms:
        if term.closed_form or term.rescale:
            raise InputError(
                f"{caller} needs the size of the errors, as in errors=pt.errors.Normal(sigma=0.1), but has: "
                f"{term.about}. With sigma=pt.Parameter(0.1), pt.filter_problem estimates it"
            )


def check_errors(problem: Problem, caller: str, gaussian: bool = False) -> None:
    check_stated(problem, caller)
    for term in problem.likelihood.terms:
        if not term.independent_in_time:
            raise InputError(
                f"{caller} needs errors that are independent between times, not: {term.about}. The process noise "
                "stands for errors that last"
            )
        if gaussian and not term.gaussian:
            raise InputError(f'Kalman filters need Normal or LogNormal errors, not: {term.about}. Use "particle"')


class _Part(NamedTuple):
    term: Term
    positions: Indices  # of its observations among the rows
    parameter_positions: Indices  # of its parameters among those of all error models


class ObservationErrors:
    """For the observations in `rows`.

    In the methods, `predicted` is (members, rows), and `error_parameters` is (members or 1, parameters).
    """

    def __init__(self, problem: Problem, rows: Indices) -> None:
        likelihood = problem.likelihood
        self.observed = problem.data.value[rows]
        self.logarithmic = np.zeros(len(rows), dtype=bool)  # the errors are those of the logarithm
        self._parts: list[_Part] = []
        for term, columns in zip(likelihood.terms, likelihood.columns, strict=True):
            places_in_term = term.rows.searchsorted(rows)
            positions = np.flatnonzero(term.rows.take(places_in_term, mode="clip") == rows)
            if len(positions):
                self.logarithmic[positions] = term.logarithmic
                subset = term.subset(problem.data, places_in_term[positions])
                self._parts.append(_Part(subset, positions, columns[len(term.rows) :] - likelihood.outputs))

    def _by_term(self, predicted: Floats, error_parameters: Floats) -> Iterator[tuple[Term, Indices, Floats]]:
        """Each term, its positions, and the values that it takes."""
        for term, positions, wanted in self._parts:
            values = predicted if len(self._parts) == 1 else predicted[:, positions]
            if len(wanted):
                values = np.hstack([values, np.broadcast_to(error_parameters[:, wanted], (len(values), len(wanted)))])
            yield term, positions, values

    def log_density(self, predicted: Floats, error_parameters: Floats) -> Floats:
        """With every term; -inf for a member that failed."""
        costs = sum(term.cost(values) + term.constant for term, _, values in self._by_term(predicted, error_parameters))
        return np.where(np.isnan(costs), -np.inf, -0.5 * costs)

    def innovations(self, predicted: Floats, error_parameters: Floats) -> Floats:
        """Observed less predicted, in terms in which the errors are independent and of variance 1."""
        innovations = np.empty(predicted.shape)
        for term, positions, values in self._by_term(predicted, error_parameters):
            innovations[:, positions] = term.innovations(values)
        return innovations

    def log_widths(self, predicted: Floats, error_parameters: Floats) -> Floats:
        """The logarithm of each innovation's unit, in the unit of the data."""
        log_widths = np.empty(predicted.shape)
        for term, positions, values in self._by_term(predicted, error_parameters):
            log_widths[:, positions] = term.log_innovation_widths(values)
        return log_widths

    def information(self, predicted: Floats, error_parameters: Floats, tangents: Floats) -> Floats:
        """For one member, with tangents (directions, rows): the information matrix of those directions."""
        information = np.zeros((len(tangents), len(tangents)))
        for term, positions, values in self._by_term(predicted, error_parameters):
            padded = np.pad(tangents[:, positions], ((0, 0), (0, values.shape[1] - len(positions))))
            root = term.information(values[0], padded)
            information += root @ root.T
        return information
