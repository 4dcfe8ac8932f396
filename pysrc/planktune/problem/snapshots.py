"""The problem as a result keeps it, so that later edits do not change what the result goes on to compute."""

import math
from typing import Any

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.core.holds_code import HoldsCode
from planktune.core.result import Result
from planktune.models.model import Model
from planktune.problem.problem import Problem

SAME_COST = 1e-4  # relative; a solver's tolerance moves J by less


def may_change(problem: Problem) -> bool:
    """Whether the cost can depend on files, or on anything else that a snapshot does not hold."""
    return problem.holds_code or problem.prepared.capabilities.may_read_files


def frozen(problem: Problem, x: Floats, cost: float) -> Problem:
    """The problem with the user's code, globals and closures as they are now.

    A copy serves only if it has the `cost` at `x`. Else the problem itself does, with `check_unchanged` as its guard.
    """
    if problem.is_frozen or not problem.holds_code:
        return problem
    from planktune.core.by_value import snapshot

    # Sharing all that holds no code keeps this quick.
    parts = [problem.card, problem.clock, problem.conditions, problem.data, problem.failures]
    if not problem.has_users_statistics:
        description = problem.description
        parts += [problem.free, problem.likelihood, problem.penalty, description["errors"], description["free"]]
    shared = set(map(id, parts))

    def is_shared(part: Any) -> bool:
        kinds = type(part).__mro__
        return id(part) in shared or Result in kinds or (Model in kinds and HoldsCode not in kinds)

    try:
        copy = snapshot(problem, is_shared)
        copy.is_frozen = has_cost(copy, x, cost)
    except Exception:  # the user's objects may refuse to be copied, or to work as copies, in any way
        return problem
    return copy if copy.is_frozen else problem


def check_unchanged(problem: Problem, x: Floats, cost: float) -> None:
    """Refuse to go on from a result whose `cost` at `x` the problem no longer gives."""
    if not may_change(problem) or has_cost(problem, x, cost):
        return
    now = problem.cost(x)
    if now == problem.cost(x):  # else the model is random, and a change cannot be told
        raise InputError(
            f"{problem.card.name} has changed since this fit, perhaps by a file that it reads: J was {cost:.7g}, and "
            f"is now {now:.7g}. Undo the change, or fit again"
        )


def has_cost(problem: Problem, x: Floats, cost: float) -> bool:
    # A sum of squares may be tiny for its units' sake. Other costs are near 0 only where large terms cancel.
    near_zero = SAME_COST**2 if problem.squares else SAME_COST
    return math.isclose(problem.cost(x), cost, rel_tol=SAME_COST, abs_tol=near_zero)
