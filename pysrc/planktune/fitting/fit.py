"""`pt.fit`."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from planktune.core.exceptions import InputError, ModelFailure
from planktune.core.options import one_of, options, whole
from planktune.fitting import evolution, search
from planktune.fitting.local import Descent, default_budget, minimise
from planktune.fitting.marginal import minimise_marginal
from planktune.fitting.methods import METHODS, stages
from planktune.fitting.result import Fit
from planktune.problem.penalty import ESTIMATES
from planktune.problem.problem import Problem

SEARCHES = {"annealing": search.anneal, "genetic": evolution.breed, "differential_evolution": evolution.evolve}
MANY = 100  # free values, from which a search takes fewer starts


def _check_start(problem: Problem, start: Any) -> None:
    if start is not None:
        problem.free.check_inside(problem.free.vector(start))


@options(
    _check_start,
    method=one_of(METHODS),
    estimate=one_of(ESTIMATES),
    starts=whole(1, 10**5),
    max_evaluations=whole(1, 10**9),
)
def fit(
    problem: Problem,
    start: Any = None,
    method: str = "least_squares",
    *,
    estimate: str = "map",
    starts: int | None = None,
    max_evaluations: int | None = None,
    seed: int | None = 0,
) -> Fit:
    """Minimise the problem's cost within its bounds.

    With `start` (a vector, a dict by name or an earlier Fit) the fit is local. Without, it is the best of `starts`
    local fits from all over the bounds. `method` is "least_squares" (a trust region, on the exact Jacobian) or "bfgs"
    (on the adjoint gradient). "annealing", "genetic" and "differential_evolution" always search the bounds, with
    `starts` independent chains or populations, and finish each by least squares; `start` joins the first.
    "annealing+bfgs" finishes each chain by BFGS. `max_evaluations` limits each local fit. `starts` is 16 by default,
    or 4 for differential evolution and for 100 free values or more.

    Where there are priors, `estimate` is "map" (the posterior's mode), "log_map" (its mode for the logarithms of the
    positive parameters that have a prior) or "ml" (maximum likelihood, within the bounds).
    """
    if not isinstance(problem, Problem):
        raise InputError(f"pt.fit takes a pt.Problem, not {problem!r:.60}")
    problem, free = problem.for_estimate(estimate), problem.free
    few = len(free.names) >= MANY or method == "differential_evolution"
    starts = starts or (4 if few else 16)
    global_search, local_method = stages(method)
    usual = default_budget(problem) * (3 if local_method == "bfgs" else 1)
    budget = max_evaluations or usual
    first = (
        free.start
        if start is None
        else free.check_inside(free.vector(start.values if isinstance(start, Fit) else start))
    )
    failed_before = problem.failures.count
    if not free.names:
        cost = problem.cost(first)
        descents = [Descent(first, cost, 0.0, True, 1)]
    else:
        if global_search:
            searched = problem.for_estimate(estimate, about=first) if free.random else problem
            points = SEARCHES[global_search](searched, first, starts, np.random.default_rng(seed))
        elif start is None:
            points = search.scatter(problem, starts, np.random.default_rng(seed))
        else:
            points = first[None]
        descend = minimise_marginal if free.random else minimise
        with _serial_algebra() if len(free.names) >= MANY else nullcontext():
            descents = problem.map_units(
                lambda own, point: descend(own, point, local_method, budget), list(points), "Fitting"
            )
    if min(descent.cost for descent in descents) == np.inf:
        where = "at the start" if len(descents) == 1 and start is not None else "at every start that was tried"
        raise ModelFailure(f"the model fails {where}: {problem.failures.last}")
    return Fit.best_of(problem, method, descents, problem.failures.count - failed_before)


def _serial_algebra() -> Any:
    """At this size BLAS starts threads of its own, which would fight those of the starts for the cores."""
    from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

    return threadpool_limits(1, user_api="blas")
