"""Runs of a model for draws of its posterior."""

import math

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.executor import map_units
from planktune.core.result import Draws
from planktune.problem.problem import Problem

DRAWS_AT_ONCE = 250


def some_draws(posterior: Draws, count: int) -> Floats:
    """Up to `count` rows, which are the same in every call."""
    draws = posterior.samples.to_numpy()
    return draws[np.random.default_rng(0).permutation(len(draws))[:count]]


def likelihood_values(problem: Problem, draws: Floats) -> Floats:
    parts = map_units(
        lambda rows: np.array([problem.likelihood_values(x) for x in rows]),
        np.array_split(draws, math.ceil(len(draws) / DRAWS_AT_ONCE)),
        parallel=problem.prepared.threadsafe,
        label="Predicting",
    )
    return np.concatenate(parts)
