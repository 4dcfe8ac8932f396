"""Whether a method may do further work, such as sampling the posterior, without being asked."""

import time

from planktune.core.arrays import Floats
from planktune.problem.problem import Problem

MOST_FREE = 40
MOST_WORK = 50_000  # states × stretches between a run's times: about 1 ms, and a posterior takes a million runs
MOST_STEPS = 10_000  # of such a posterior
QUICK_RUN = 0.002  # seconds
SLOW_RUN = 0.1  # which no pause of the machine explains


def quick_to_sample(problem: Problem) -> bool:
    """Whether the model runs in the engine's lanes, and is small. A clock would give each machine its own answer."""
    if not problem.model.capabilities.runs_in_lanes or len(problem.names) > MOST_FREE:
        return False
    return len(problem.card.states) * problem.prepared.defaults.forcing.shape[1] <= MOST_WORK


def quick_to_run(problem: Problem, x: Floats) -> bool:
    """Whether a few hundred runs take under a second. This goes by the clock, so no number may depend on it."""
    if quick_to_sample(problem):
        return True
    for _ in range(3):
        started = time.perf_counter()
        problem.cost(x)
        seconds = time.perf_counter() - started
        if not QUICK_RUN < seconds < SLOW_RUN:
            break
    return seconds <= QUICK_RUN
