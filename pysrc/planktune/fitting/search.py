"""Starts for local fits, from all over the bounds."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.fitting.space import Space
from planktune.problem.problem import Problem

CANDIDATES = 8  # for each start
THOROUGH_CANDIDATES = 128  # for each start, once a first round has shown that the problem is hard
DECADES = 6  # below a variable's largest value, down to which magnitudes are told apart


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
    runnable = np.count_nonzero(costs < np.inf)
    ranking = np.argsort(costs, kind="stable")[:runnable]
    half = (count + 1) // 2
    rest_as_drawn = np.sort(ranking[half:])
    chosen = np.concatenate([ranking[:half], rest_as_drawn[: count - half]])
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
    ran = scores[0] < np.inf
    costs, magnitude_misfits = scores[:, ran]
    rows = rows[ran]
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
