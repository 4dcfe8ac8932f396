"""The problem's error terms, cut down to the observations of one time."""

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


class Reading:
    """`predicted` is (members, rows), and `others` holds the error models' parameters: (members or 1, parameters)."""

    def __init__(self, problem: Problem, rows: Indices) -> None:
        likelihood = problem.likelihood
        self.observed = problem.data.value[rows]
        self.parts: list[tuple[Term, Indices, Indices]] = []  # with its places in the rows, and in `others`
        self.positive = np.zeros(len(rows), dtype=bool)  # the errors are those of the logarithm
        for term, columns in zip(likelihood.terms, likelihood.columns, strict=True):
            places = term.rows.searchsorted(rows)
            own = np.flatnonzero(term.rows.take(places, mode="clip") == rows)
            if len(own):
                self.positive[own] = term.logarithmic
                self.parts.append(
                    (term.subset(problem.data, places[own]), own, columns[len(term.rows) :] - likelihood.outputs)
                )

    def _shares(self, predicted: Floats, others: Floats) -> list[tuple[Term, Indices, Floats]]:
        shares = []
        for term, own, wanted in self.parts:
            values = predicted if len(self.parts) == 1 else predicted[:, own]
            if len(wanted):
                values = np.hstack([values, np.broadcast_to(others[:, wanted], (len(values), len(wanted)))])
            shares.append((term, own, values))
        return shares

    def log_density(self, predicted: Floats, others: Floats) -> Floats:
        """With every term; -inf for a member that failed."""
        costs = sum(term.cost(values) + term.constant for term, _, values in self._shares(predicted, others))
        return np.where(np.isnan(costs), -np.inf, -0.5 * costs)

    def innovations(self, predicted: Floats, others: Floats) -> Floats:
        """Observed less predicted, in terms in which the errors are independent and of variance 1."""
        found = np.empty(predicted.shape)
        for term, own, values in self._shares(predicted, others):
            found[:, own] = term.innovations(values)
        return found

    def log_widths(self, predicted: Floats, others: Floats) -> Floats:
        """The logarithm of each innovation's unit, in the unit of the data."""
        found = np.empty(predicted.shape)
        for term, own, values in self._shares(predicted, others):
            found[:, own] = term.log_innovation_widths(values)
        return found
