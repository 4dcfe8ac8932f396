"""The observations and their error models, as one function of the model's values."""

import copy
from collections.abc import Callable, Collection, Mapping

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError, unknown
from planktune.core.layout import Layout
from planktune.core.parameter import Parameter
from planktune.data.clock import Clock
from planktune.data.observations import Observations
from planktune.problem.likelihood.terms import ErrorModel, Extra, Term

Errors = ErrorModel | Mapping[str | tuple[str, ...], ErrorModel] | None


class Likelihood:
    """The sum of the terms.

    The last axis of `values` holds the model at each observation, then the `extra` outputs, then the `parameters`.
    """

    def __init__(
        self, data: Observations, errors: Errors, variables: Collection[str], clock: Clock, closed_forms: bool = True
    ) -> None:
        self.data = data
        self.terms: list[Term] = []
        for model, names in _assign(errors, data, variables):
            rows = np.flatnonzero(np.isin(data.variable, [data.variables.index(name) for name in names]))
            if not closed_forms:
                model = copy.copy(model)
                model.closed_forms = False
            self.terms += model.bind(data, rows, clock)
        if len({term.rescale for term in self.terms}) > 1:
            raise InputError("`rescale` applies one factor to all errors, so every variable needs it, and a sigma")
        self.rescale = self.terms[0].rescale
        self.estimated = any(term.estimated for term in self.terms)
        self.squares = all(term.squares for term in self.terms)
        self.gaussian = all(term.gaussian for term in self.terms)
        self.constant = sum(term.constant for term in self.terms)
        self.extra = Extra(*map(np.concatenate, zip(*(term.extra for term in self.terms), strict=True)))
        self.parameters: dict[str, Parameter] = {}
        for term in self.terms:
            for row in term.rows[~np.isnan(data.limit[term.rows])][:1] if data.limit is not None else ():
                if not term.censors:
                    raise InputError(
                        f"{data.where(row)} is below a detection limit, which these errors cannot take: {term.about}. "
                        "Give this variable independent errors, or leave the value out"
                    )
            for name, parameter in term.parameters.items():
                if self.parameters.setdefault(name, parameter) != parameter:
                    raise InputError(f"two error models estimate {name}, each with its own start, bounds or prior")
        self.outputs = len(data) + len(self.extra.time)
        self.columns: list[Indices] = []  # of each term, in `values`
        first, names = len(data), list(self.parameters)
        for term in self.terms:
            own = np.array([self.outputs + names.index(name) for name in term.parameters], dtype=np.intp)
            self.columns.append(np.concatenate([term.rows, first + np.arange(len(term.extra.time)), own]))
            first += len(term.extra.time)
        self._alone = np.array_equal(self.columns[0], np.arange(self.outputs + len(names))) and len(self.terms) == 1

    def parts(self, values: Floats) -> list[tuple[Term, Floats]]:
        """Each term with its share of the values."""
        return [(term, values.take(columns, axis=-1)) for term, columns in zip(self.terms, self.columns, strict=True)]

    def cost(self, values: Floats) -> Floats:
        if self._alone:
            return self.terms[0].cost(values)
        return np.add.reduce([term.cost(own) for term, own in self.parts(values)])

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        if self._alone:
            return self.terms[0].cost_and_slope(values)
        total, slopes = np.zeros(len(values)), np.zeros_like(values)
        for (term, own), columns in zip(self.parts(values), self.columns, strict=True):
            cost, slope = term.cost_and_slope(own)
            total += cost
            slopes[:, columns] += slope
        return total, slopes

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        if self._alone:
            return self.terms[0].linearise(values, tangents)
        pairs = zip(self.parts(values), self.columns, strict=True)
        residuals, changes = zip(*(term.linearise(own, tangents[:, at]) for (term, own), at in pairs), strict=True)
        return np.concatenate(residuals), np.hstack(changes)

    def information(self, values: Floats, tangents: Floats) -> Floats:
        """Half the cost's expected curvature between directions in which only the model changes."""
        pairs = zip(self.parts(values), self.columns, strict=True)
        roots = np.hstack([term.information(own, tangents[:, at]) for (term, own), at in pairs])
        return roots @ roots.T

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        sigma, residuals = np.empty((2, len(self.data)))
        for term, own in self.parts(values):
            sigma[term.rows], residuals[term.rows] = term.standardised(own)
        return sigma, residuals

    def _by_row(self, values: Floats, of: Callable[[Term, Floats], Floats]) -> Floats:
        found = np.empty(len(self.data))
        for term, own in self.parts(values):
            found[term.rows] = of(term, own)
        return found

    def innovations(self, values: Floats) -> Floats:
        return self._by_row(values, lambda term, own: term.innovations(own))

    def widths(self, values: Floats) -> Floats:
        return self._by_row(values, lambda term, own: term.widths(own))

    def coloured(self, values: Floats, deviates: Floats) -> Floats:
        return self._by_row(values, lambda term, own: term.coloured(own, deviates[term.rows]))

    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        drawn = np.empty((size, len(self.data)))
        for term, own in self.parts(values):
            drawn[:, term.rows] = term.draw(own, random, size)
        return drawn

    def cost_against(self, values: Floats, observed: Floats) -> Floats:
        """The cost of one member's values for each row of other observations."""
        return np.add.reduce(
            [
                term.observing(observed[:, term.rows]).cost(np.tile(own, (len(observed), 1)))
                for term, own in self.parts(values)
            ]
        )

    def explain(self, values: Floats) -> str:
        """Why one member's values have no finite cost."""
        data, modelled = self.data, values[: len(self.data)]
        suspects = ~np.isfinite(modelled)
        if np.isfinite(values).all():
            suspects = ~np.isfinite(self.standardised(values)[1]) & (modelled <= 0)
        if not suspects.any() and self.outputs + len(self.parameters) > len(data):
            return "the likelihood is zero"
        rows = np.flatnonzero(suspects) if suspects.any() else np.abs(modelled).argmax(axis=0, keepdims=True)
        row = rows[data.time[rows].argmin()]
        return f"the model gives {values[row]:g} for {data.describe(row)}, which has a likelihood of zero"

    def describe(self) -> list[tuple[str, int, str]]:
        """For each variable: its name, its number of values and its error model."""
        return [
            (self.data.variables[variable], int(count), term.about)
            for term in self.terms
            for variable, count in zip(*np.unique(self.data.variable[term.rows], return_counts=True), strict=True)
        ]


def errors_by_element(variables: Layout, errors: Errors) -> Errors:
    """`errors`, with each array replaced by those of its elements that have no error model of their own."""
    if not (variables.arrays and isinstance(errors, Mapping)):
        return errors
    groups = {key: key if isinstance(key, tuple) else (key,) for key in errors}
    named = {name for group in groups.values() for name in group}
    expanded: dict[str | tuple[str, ...], ErrorModel] = {}
    for key, group in groups.items():
        elements = tuple(name for name in variables.expand(group) if name in group or name not in named)
        if elements and elements in expanded:
            raise InputError(f"errors: {elements[0]} has two error models")
        expanded[elements] = errors[key]
    return expanded


def _assign(errors: Errors, data: Observations, variables: Collection[str]) -> list[tuple[ErrorModel, list[str]]]:
    """Each error model with the observed variables that it covers."""
    if isinstance(errors, ErrorModel):
        return [(errors, data.variables)]
    if not isinstance(errors, Mapping) or not all(isinstance(model, ErrorModel) for model in errors.values()):
        raise InputError(f"errors must be like pt.errors.Normal(sigma=0.1), or a dict of those, not {errors!r:.60}")
    assigned, covered = [], set()
    for key, model in errors.items():
        names = list(key) if isinstance(key, tuple) else [key]
        for name in names:
            if name not in variables:
                raise unknown("variable", name, variables, "errors")
            if name in covered:
                raise InputError(f"errors: {name} has two error models")
            covered.add(name)
        if observed := [name for name in names if name in data.variables]:
            assigned.append((model, observed))
    for name in data.variables:
        if name not in covered:
            raise InputError(f"errors: {name} is observed, but has no error model")
    return assigned
