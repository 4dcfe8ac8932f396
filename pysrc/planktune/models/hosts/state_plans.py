"""The plans that the solvers for equilibria run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from planktune.core.arrays import Mask
from planktune.models.interface import Plan
from planktune.models.model import Model


def plan_for_states(model: Model, plan: Plan, durations: Sequence[float], given: Mask) -> Plan:
    """The plan's experiments without their events. Its outputs have the shape (durations, experiments, states, levels).

    The durations count from each experiment's start.
    """
    levels = 1 if model.depths is None else len(model.depths)
    duration, experiment, state, level = np.indices((len(durations), *given.shape, levels)).reshape(4, -1)
    starts = np.array([experiment.start for experiment in plan.experiments])
    return Plan(
        experiments=[replace(experiment, events=[]) for experiment in plan.experiments],
        experiment=experiment,
        time=starts[experiment] + np.asarray(durations)[duration],
        variable=state,
        given=given,
        place=None if model.depths is None else model.depths[level],
        bounds=plan.bounds,
    )
