"""Which problems can be carried from one observation to the next."""

from typing import Any

import numpy as np

from planktune.core.exceptions import InputError
from planktune.problem.problem import Problem


def check_problem(problem: Any, caller: str) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"{caller} takes a pt.Problem, not {problem!r:.60}")
    card = problem.card
    data = problem.data
    if not card.states:
        raise InputError(
            f"{caller} needs a model with states, and {card.name} has none; estimate its parameters with pt.fit or "
            "pt.sample"
        )
    if problem.model.capabilities.spins_up:
        raise InputError(
            f"{caller} cannot restart a model that spins up: the state of {card.name} is solved for as a whole. "
            "Estimate its parameters with pt.fit or pt.ensemble_smoother; or load it without `spin_up`, and start the "
            "problem early enough"
        )
    if data.until is not None and (data.until > data.time).any():
        row = int(np.argmax(data.until > data.time))
        raise InputError(f"{data.where(row)} is a mean over an interval, but {caller} needs values at instants")
    for name, link in problem.free.links.items():
        if link.variation.knots is not None or name not in card.settings:
            raise InputError(f"{caller} cannot take {name} as free, since it acts through time; fix it, or use noise")
