"""A problem in words."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from planktune.core import text
from planktune.core.layout import array_of
from planktune.problem.free import FreeParameters

if TYPE_CHECKING:
    from planktune.problem.problem import Problem

MOST_OF_ONE = 14  # values of one parameter that are all printed
SHOWN = 4


def shortened(rows: Iterable[Sequence[object]]) -> list[Sequence[object]]:
    """The rows of a table by parameter, with only the first few of a parameter's many values."""
    kept: list[Sequence[object]] = []
    for _, group in itertools.groupby(rows, lambda row: _parameter_of(str(row[0]))):
        own = list(group)
        more = (f"... {len(own) - SHOWN} more", *[""] * (len(own[0]) - 1))
        kept += own if len(own) <= MOST_OF_ONE else [*own[:SHOWN], more]
    return kept


def _parameter_of(name: str) -> tuple[str, str]:
    """What the values of one parameter have in common, as do the elements of one array."""
    parameter, bracket, _ = name.partition("[")
    return array_of(parameter), bracket


def stated_priors(free: FreeParameters) -> dict[str, str]:
    """In words, for each parameter whose prior is not uniform between its bounds."""
    priors = {name: str(p.prior) for name, p in free.parameters.items() if p.prior is not None}
    priors |= {name: f"{prior}, correlated" for joint in free.joint for name, prior in joint.marginals.items()}
    for link in free.random:
        centre = link.name if isinstance(link.centre, int) else f"{link.centre:g}"
        spread = f"{link.name}.spread" if isinstance(link.spread, int) else f"{link.spread:g}"
        about = f"LogNormal(median {centre}, σ {spread})" if link.logarithmic else f"Normal({centre}, {spread})"
        about += ", smooth in time" * (link.variation.knots is not None)
        priors |= dict.fromkeys((free.names[i] for i in link.columns.ravel()), about)
    return priors


def describe(problem: "Problem") -> str:
    free, data = problem.free, problem.data
    priors = stated_priors(free)
    header = ("free", "start", "lower", "upper", "unit", "prior" * bool(priors))
    rows = [
        (name, start, lower, upper, free.parameters[name].unit, priors.get(name, ""))
        for name, start, lower, upper in zip(free.names, free.start, free.lower, free.upper, strict=True)
    ]
    flat = f"{'Where none is given, the' if priors else 'The'} prior is uniform between the bounds, in natural units."
    places = f" in {len(data.experiments)} experiments" * (len(data.experiments) > 1)
    return text.paragraphs(
        f"Problem: {problem.card.name}, with {len(data)} observations{places}, from time {data.time.min():g} to "
        f"{data.time.max():g}",
        text.table(("variable", "values", "errors"), problem.likelihood.describe()),
        text.table(header, shortened(rows)) if rows else "No parameter is free.",
        text.bullets([flat] * (len(priors) < len(rows)) + data.notes + problem.conditions.notes),
    )
