"""`pt.sample`."""

from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, unknown, whole_number
from planktune.fitting.fit import fit
from planktune.fitting.result import Fit
from planktune.problem.penalty import POSTERIOR
from planktune.problem.problem import Problem
from planktune.sampling.chains import room
from planktune.sampling.prior import improper
from planktune.sampling.result import Posterior
from planktune.sampling.smc import temper
from planktune.sampling.starts import scatter, seeds_from, spread_about
from planktune.sampling.target import Target

METHODS = ("emcee", "nuts", "smc")
RIVAL = 10.0  # in J; a minimum this near the best can hold a share of the posterior
MOST_STEPS = {"emcee": 100_000, "nuts": 5000}
FEW = 30  # parameters; with more, each NUTS chain is dear, and there are half as many


def sample(
    problem: Problem,
    start: Any = None,
    walkers: int | None = None,
    steps: int | None = None,
    ensembles: int | None = None,
    *,
    method: str | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
) -> Posterior:
    """Sample the posterior exp(-J/2) within the bounds, with independent `ensembles` of so many `walkers`.

    `method` is "nuts" (the walkers are chains that follow the gradient), "emcee" (which needs no gradient) or "smc"
    (the walkers are particles, tempered from the prior; it weighs several modes and gives `log_evidence`). The default
    is "nuts" where the model has an adjoint, and "emcee" where it has none, or if any walkers, steps or ensembles are
    given. If nothing is given, and the chains stay in separate modes that the search found, "smc" takes over.

    `start` is a Fit or a point, about which walkers are drawn by the Hessian; or one row for each walker. Without
    it, a search is run first; "smc" uses none. Without `steps`, sampling goes on until the ensembles agree and every
    parameter has an effective size of 1,000, or until `max_steps`. With "emcee" the first quarter of the steps is
    warm-up; with "nuts" the warm-up comes on top of them.
    """
    if not isinstance(problem, Problem) or not problem.names:
        raise InputError("pt.sample takes a pt.Problem with at least one free parameter")
    if method is not None and method not in METHODS:
        raise unknown("method", method, METHODS)
    seeds = seeds_from(seed)
    problem, count = problem.for_estimate(POSTERIOR), len(problem.names)
    if method == "smc":
        if steps is not None or max_steps is not None:
            raise InputError('method="smc" chooses its own steps; give more `walkers` for more accuracy')
        if start is not None:
            _centres(problem, start)
        return temper(problem, walkers, ensembles, seeds).finished()

    centres = _centres(problem, fit(problem) if start is None else start)
    if centres[0].ndim == 2:
        if walkers not in (None, len(centres[0])):
            raise InputError(f"start has {len(centres[0])} rows, but there are {walkers} walkers")
        walkers = len(centres[0])
    left_to_us = all(option is None for option in (method, walkers, steps, ensembles))
    method = method or ("nuts" if left_to_us and problem.prepared.gradient_noise <= 1e-14 else "emcee")
    if method == "emcee":
        usual, fewest = max(64, 16 * -(-count // 4)), max(2 * count, 4)
    else:
        # The engine takes 32 runs at once for little more than 16, so a lone experiment gets that many chains.
        lone = len(problem.data.experiments) == 1 and problem.prepared.gradient_noise <= 1e-14
        usual, fewest = 8 if count > FEW else 32 if lone else 16, 2
    walkers = whole_number(usual if walkers is None else walkers, "walkers", fewest, 2000 + 4 * count)
    ensembles = whole_number(min(max(2, len(centres)), 8) if ensembles is None else ensembles, "ensembles", 1, 1000)
    if steps is None:
        limit = whole_number(MOST_STEPS[method] if max_steps is None else max_steps, "max_steps", 4, 10**9)
    else:
        limit = steps = whole_number(steps, "steps", 4, room(ensembles, walkers, count))
    posterior = _chains(problem, method, centres[:ensembles], walkers, seeds.spawn(ensembles), steps, limit)
    if (
        left_to_us
        and len(centres) > 1
        and count <= FEW
        and posterior.diagnosis.growth == np.inf
        and not improper(problem)
    ):
        tempered = temper(problem, None, None, seeds)  # the chains keep to their own modes, and cannot weigh them
        posterior = tempered if tempered.converged else posterior
    return posterior.finished()


def _centres(problem: Problem, start: Any) -> list[Floats]:
    """The start, and any rival minima that its search found."""
    given = problem.free.check_inside(problem.free.vectors(start.values if isinstance(start, Fit) else start))
    return [given.copy(), *(start.rivals(RIVAL) if isinstance(start, Fit) and start.names == problem.names else [])]


def _chains(
    problem: Problem,
    method: str,
    centres: list[Floats],
    walkers: int,
    seeds: list[np.random.SeedSequence],
    steps: int | None,
    limit: int,
) -> Posterior:
    target, rows = Target(problem), centres[0] if centres[0].ndim == 2 else None
    centres = centres if rows is None else [rows[0]]
    spreads = [spread_about(problem, centre) for centre in centres if rows is None or method == "nuts"]
    starts = []
    for index, seed in enumerate(seeds):
        at, random = index % len(centres), np.random.default_rng(seed)
        starts.append(
            (at, scatter(target, centres[at], spreads[at], walkers, random) if rows is None else rows, random)
        )
    if method == "emcee":
        from planktune.sampling.ensemble import Ensemble, walk

        crowd = [Ensemble.at(target, points, random) for _, points, random in starts]
        return walk(problem, crowd, target.tally, steps, limit)

    from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

    from planktune.sampling.nuts import Chains, glide

    chains = [Chains.at(target, points, centres[at], spreads[at], random) for at, points, random in starts]
    with threadpool_limits(1, user_api="blas"):  # its threads would fight those of the ensembles for the cores
        return glide(problem, chains, target.tally, steps, limit)
