"""Starts for local fits, from all over the bounds."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.executor import progress
from planktune.fitting.space import Space
from planktune.problem.problem import Problem

CANDIDATES = 8  # for each start
THOROUGH_CANDIDATES = 128  # for each start, once a first round has shown that the problem is hard
DECADES = 6  # below a variable's largest value, down to which magnitudes are told apart
COOLINGS = 50
MOVES = 4  # for each parameter, at each temperature
ACCEPTANCE = 0.25


def kept_costs(problem: Problem, rows: Floats) -> Floats:
    """As one unit, so that a search which is resumed replays its moves without running the model."""
    return np.asarray(problem.map_units(Problem.cost, [rows], "Searching")[0])


def _candidates(problem: Problem, space: Space, count: int, random: np.random.Generator) -> Floats:
    points = space.spread(count, random)
    return points if problem.free.shared else space.inward(problem.free.tied(space.outward(points)))


def screened(problem: Problem, space: Space, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Points in Space that run, and their costs: half are the best of a larger sample, and half are any of the rest."""
    points = _candidates(problem, space, max(CANDIDATES * count, 128), random)
    costs = kept_costs(problem, space.outward(points))
    order = np.argsort(costs, kind="stable")[: np.count_nonzero(costs < np.inf)]
    best = (count + 1) // 2
    chosen = np.concatenate([order[:best], np.sort(order[best:])[: count - best]])
    return points[chosen], costs[chosen]


def scatter(problem: Problem, count: int, random: np.random.Generator, first: Floats | None = None) -> Floats:
    """Up to `count` starts from a screened Latin hypercube. `first`, if it is given, is one of them."""
    space = Space(problem.free, problem.free.start)
    given = [] if first is None else [first]
    drawn, _ = screened(problem, space, count - len(given), random)
    return np.vstack([*given, space.outward(drawn)])


def scatter_thoroughly(problem: Problem, count: int, random: np.random.Generator) -> Floats:
    """Up to `count` starts from a large Latin hypercube: a quarter by J, a quarter at random, half by their magnitudes.

    Where data span decades, J is less for a run in which nothing grows than for one that is ten times too high, though
    that one is much the better start.
    """
    space = Space(problem.free, problem.free.start)
    rows = space.outward(_candidates(problem, space, THOROUGH_CANDIDATES * count, random))
    scores = np.hstack(problem.map_units(_screening_scores, np.array_split(rows, 2 * count), "Searching"))
    costs, magnitude_misfits = scores[:, scores[0] < np.inf]
    rows = rows[scores[0] < np.inf]
    by_cost = np.argsort(costs, kind="stable")[: count // 4]
    as_drawn = np.arange(len(rows))[: count // 4]
    by_magnitude = np.argsort(magnitude_misfits, kind="stable")
    chosen = list(dict.fromkeys([*by_cost, *as_drawn, *by_magnitude]))[:count]
    return np.asarray(rows[chosen])


@np.errstate(all="ignore")
def _screening_scores(problem: Problem, rows: Floats) -> Floats:
    """For each row: J, and the squared misfit on a scale that is logarithmic but takes zeros and either sign."""
    data = problem.data
    modelled = problem.outputs(rows).values
    values = np.hstack([modelled, rows[:, problem.free.own :]])
    costs = problem.likelihood.cost(values) + problem.penalty.cost(rows)
    largest = np.zeros(len(data.variables))
    np.maximum.at(largest, data.variable, np.abs(data.value))
    floor = 10.0**-DECADES * np.where(largest > 0, largest, 1.0)[data.variable]
    misfits = np.arcsinh(modelled[:, : len(data)] / floor) - np.arcsinh(data.value / floor)
    return np.array([costs, np.vecdot(misfits, misfits)])


def draw_start(problem: Problem, random: np.random.Generator) -> Floats:
    """One point from anywhere in the search box."""
    space = Space(problem.free, problem.free.start)
    return space.outward(_candidates(problem, space, 1, random)[0])


def anneal(problem: Problem, start: Floats, count: int, random: np.random.Generator) -> Floats:
    """The best points of `count` independent Metropolis chains, which cool together and share batches of runs.

    The temperature falls geometrically, from the spread of J over the bounds to the scale of the errors.
    """
    space = Space(problem.free, start)
    lower, upper = space.search_box()
    points, costs = screened(problem, space, count - 1, random)
    points, costs = np.vstack([space.inward(start), points]), np.append(problem.cost(start), costs)
    lower, upper = np.minimum(lower, points[0]), np.maximum(upper, points[0])
    finite = costs[costs < np.inf]
    if not len(finite):
        return start[None]
    hottest = max(float(np.median(finite) - finite.min()), 1.0)
    best, best_costs = points.copy(), costs.copy()
    reach = np.full(points.shape, 0.25)  # of the box, for each chain and parameter
    chains = np.arange(len(points))
    with progress("Annealing", COOLINGS) as advance:
        for temperature in np.geomspace(hottest, min(1.0, 1e-3 * hottest), COOLINGS):
            for move in range(MOVES * len(start)):
                i = move % len(start)
                trial = points.copy()
                # Heavy tails keep some jumps between basins; a jump past a bound is reflected.
                share = (points[:, i] - lower[i]) / (upper[i] - lower[i]) + reach[:, i] * random.standard_cauchy(
                    len(chains)
                )
                trial[:, i] = upper[i] - (upper[i] - lower[i]) * np.abs(share % 2 - 1)
                trial_costs = kept_costs(problem, space.outward(trial))
                accepted = trial_costs < costs + 2 * temperature * random.standard_exponential(len(chains))
                points[accepted], costs[accepted] = trial[accepted], trial_costs[accepted]
                reach[:, i] = np.minimum(0.5, reach[:, i] * np.exp(0.6 * (accepted - ACCEPTANCE)))
                better = costs < best_costs
                best[better], best_costs[better] = points[better], costs[better]
            advance(1)
    return space.outward(best)
