"""What an analysis is of: the cost, or the quantities of a scenario."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.models.interface import Outputs
from planktune.problem.problem import Problem
from planktune.problem.quantities import Quantities, Quantity


class Cost:
    """J, with the interface of Quantities."""

    footprint = 1  # the Problem bounds its own memory

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.each = [Quantity("cost", "", {})]
        self.edges = np.arange(2)

    def run(self, x: Floats) -> Outputs:
        costs = self.problem.cost(x)
        return Outputs(costs[:, None], dict.fromkeys(np.flatnonzero(costs == np.inf).tolist(), "J is not finite"))

    def tangents(self, x: Floats) -> tuple[Floats, Floats]:
        return np.array([self.problem.cost(x)]), self.problem.gradient(x)[:, None]


Target = Cost | Quantities
