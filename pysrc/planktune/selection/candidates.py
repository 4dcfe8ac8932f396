"""The models of a comparison: what is known of each, and whether all have the same data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.fitting.fit import fit
from planktune.fitting.result import Fit
from planktune.problem.problem import Problem
from planktune.sampling.result import Posterior
from planktune.selection import loo
from planktune.selection.criteria import at_maximum
from planktune.selection.cross import CrossValidation
from planktune.skill.draws import likelihood_values, some_draws

if TYPE_CHECKING:
    import pandas as pd

KEYS = ("experiment", "variable", "time", "until", "depth", "value", "limit")


@dataclass
class Candidate:
    name: str
    best: Fit | None = None  # of maximum likelihood
    posterior: Posterior | None = None
    cross: CrossValidation | None = None

    def tables(self) -> list["pd.DataFrame"]:
        """The observations, as each result has them."""
        import pandas as pd

        tables = [pd.DataFrame(result.problem.data.columns()) for result in (self.best, self.posterior) if result]
        if self.cross:
            tables.append(self.cross.predictions)
        return tables

    @cached_property
    def values(self) -> Floats:
        """The likelihood's values for some draws of the posterior."""
        assert self.posterior
        return likelihood_values(self.posterior.problem, some_draws(self.posterior, loo.DRAWS))

    def predictions(self) -> "pd.DataFrame":
        """The observations with the `model`, in the order that all candidates share."""
        table = self.tables()[0]
        if self.best:
            table = table.assign(model=self.best.residuals["model"])
        elif self.posterior:
            table = table.assign(model=self.values[:, : len(table)].mean(axis=0))
        return table.iloc[common_order(table)]


def by_name(models: Any) -> dict[str, Any]:
    if not isinstance(models, Mapping | list | tuple) or len(models) < 2:
        raise InputError('pt.compare takes two or more results, as in {"simple": fit_1, "full": fit_2}')
    if isinstance(models, Mapping):
        return {str(name): given for name, given in models.items()}
    return {f"model {number}": given for number, given in enumerate(models, 1)}


def candidates(models: Any) -> list[Candidate]:
    """One for each model, once it is clear that all have the same data."""
    entries = []
    for name, given in by_name(models).items():
        candidate = Candidate(name)
        several = isinstance(given, list | tuple) and len(given) > 0
        for result in given if several else [given]:
            _add(candidate, result)
        entries.append(candidate)
    _check_same_data(entries)
    return entries


def _check_same_data(entries: list[Candidate]) -> None:
    first = entries[0]
    reference = first.tables()[0]
    for candidate in entries:
        for table in candidate.tables():
            if difference := _difference(reference, table):
                raise InputError(
                    f"{first.name} and {candidate.name} were fitted to different data, so they cannot be compared: "
                    f"{difference}"
                )


def _add(candidate: Candidate, result: Any) -> None:
    if isinstance(result, Problem):
        result = fit(result, estimate="ml")
    if isinstance(result, Fit) and candidate.best is None:
        _check_has_problem(candidate.name, result)
        result.unchanged_problem()
        candidate.best = at_maximum(result)
    elif isinstance(result, Posterior) and candidate.posterior is None:
        _check_has_problem(candidate.name, result)
        candidate.posterior = result
    elif isinstance(result, CrossValidation) and candidate.cross is None:
        candidate.cross = result
    else:
        raise InputError(
            f"{candidate.name} must be a Problem, a Fit, a Posterior or a CrossValidation, or a list with one of each, "
            f"not {result!r:.60}"
        )


def _check_has_problem(name: str, result: Fit | Posterior) -> None:
    if "problem" not in vars(result):  # the field is not stored
        raise InputError(f"{name} was loaded, and so lacks its Problem; renew it by pt.fit(problem, start=it)")


def common_order(table: "pd.DataFrame") -> Indices:
    return table.reset_index(drop=True).sort_values([key for key in KEYS if key in table]).index.to_numpy()


def _difference(first: "pd.DataFrame", second: "pd.DataFrame") -> str:
    """The first difference between two tables of observations, whatever the order of their rows."""
    if len(first) != len(second):
        return f"one has {len(first)} observations, and the other {len(second)}"
    first, second = (table.iloc[common_order(table)].reindex(columns=KEYS) for table in (first, second))
    for key in KEYS:
        one = first[key].to_numpy()
        other = second[key].to_numpy()
        same = one == other if key in KEYS[:2] else np.isclose(one, other, rtol=1e-9, atol=0, equal_nan=True)
        if not same.all():
            row = int(same.argmin())
            what = f"{first['variable'].iloc[row]} at time {first['time'].iloc[row]:g}"
            return f"for {what}, the {key} is {one[row]} in one and {other[row]} in the other"
    return ""
