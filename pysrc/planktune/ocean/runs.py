"""An ocean that is bound to a plan. Derivatives follow from the implicit function theorem, never from a spin-up."""

from collections.abc import Callable
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, ModelFailure
from planktune.core.executor import map_units
from planktune.models.capabilities import Capabilities
from planktune.models.card import Card
from planktune.models.differences import Differenced
from planktune.models.hosts.box import free_without_slope, refuse_without_slope
from planktune.models.interface import (
    Derivatives,
    Each,
    Inputs,
    Outputs,
    Plan,
    Pullback,
    Seeds,
    Wanted,
    count_members,
    zeros_like,
)
from planktune.models.kernels.table import Usage
from planktune.models.model import default_settings
from planktune.ocean.newton import Solution
from planktune.ocean.reader import Reader
from planktune.ocean.solver import Solver

Unit = tuple[int, int]  # a member and an experiment


def default_inputs(card: Card, plan: Plan) -> Inputs:
    """The ocean keeps its forcing to itself, and has no events."""
    if any(experiment.events or experiment.varying for experiment in plan.experiments):
        raise InputError("an ocean at equilibrium has no events, and no parameters that vary in time")
    return Each(*default_settings(card, plan), np.zeros((1, 0, 2, 0)), np.zeros((1, 0, len(card.states))))


def _settings(inputs: Inputs, unit: Unit) -> tuple[Floats, Floats]:
    """The parameters and the initial values."""
    member, experiment = unit
    parameters, initial = (array[member % len(array), experiment] for array in (inputs.parameters, inputs.initial))
    return parameters, initial


class Runs(Differenced):
    """Each member's run of each experiment is one equilibrium."""

    def __init__(self, solver: Solver, card: Card, capabilities: Capabilities, plan: Plan) -> None:
        self.solver = solver
        self.card = card
        self.capabilities = capabilities
        self.plan = plan
        self.defaults = default_inputs(card, plan)
        self.readers = [Reader(solver.host, plan, index) for index in range(len(plan.experiments))]

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        return self._solve_all(inputs, follow, lambda unit, solution: None)

    def _solve_all(self, inputs: Inputs, follow: bool, then: Callable[[Unit, Solution], Any]) -> Outputs:
        """Calls `then` with each solution. With `follow`, the first member's is the start for the others."""
        members = count_members(inputs)
        values = np.full((members, len(self.plan.time)), np.nan)
        failures: dict[Unit, str] = {}
        leaders: dict[int, Solution] = {}

        def solve(unit: Unit) -> None:
            member, experiment = unit
            p, initial = _settings(inputs, unit)
            start = self.solver.start(p, initial, self.plan.given[experiment])
            reader = self.readers[experiment]
            try:
                solution = self.solver.solve(p, start, leaders.get(experiment))
                values[member, reader.rows] = reader.read(p, solution.x)[0]
                then(unit, solution)
            except ModelFailure as failure:
                values[member, reader.rows] = np.nan
                failures[unit] = self.plan.experiments[experiment].placed(str(failure))
                return
            if follow and member == 0:
                leaders[experiment] = solution

        units: list[Any] = list(np.ndindex(members, len(self.readers)))
        leading = len(self.readers) if follow else 0
        for batch in units[:leading], units[leading:]:
            if batch:
                map_units(solve, batch)
        return Outputs(values, {unit[0]: failures[unit] for unit in sorted(failures, reverse=True)})


class Differentiated(Runs):
    def __init__(self, solver: Solver, card: Card, capabilities: Capabilities, plan: Plan) -> None:
        super().__init__(solver, card, capabilities, plan)
        self.without_slope = free_without_slope(solver.biology.card, solver.biology.kernels, Usage(), plan)

    def _slopes_of_totals(self, inputs: Inputs, unit: Unit) -> Floats:
        """The derivatives of the conserved totals for the parameters, and then for the initial values."""
        p, initial = _settings(inputs, unit)
        given = self.plan.given[unit[1]]
        cell = self.solver.first_cell(p, initial)
        slopes = np.zeros((len(self.solver.totals.weights), len(p) + len(initial)))
        for row, weights in zip(slopes, self.solver.totals.weights, strict=True):
            by_state, by_parameter, _ = self.solver.biology.initialise.adjoint(*cell, (weights * ~given)[:, None])
            row[: len(by_parameter)] = by_parameter
            row[len(p) :] = by_state[:, 0] + weights * given
        return slopes

    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        refuse_without_slope(self.without_slope)
        directions = next(np.shape(seed)[1] for seed in seeds if seed is not None)
        tangents = np.full((count_members(inputs), directions, len(self.plan.time)), np.nan)
        p_seeds, initial_seeds = (
            np.broadcast_to(0.0 if seed is None else seed, (len(tangents), directions, *array.shape[1:]))
            for seed, array in [(seeds.parameters, inputs.parameters), (seeds.initial, inputs.initial)]
        )

        def differentiate(unit: Unit, solution: Solution) -> None:
            member, experiment = unit
            reader = self.readers[experiment]
            slopes_of_totals = self._slopes_of_totals(inputs, unit)

            def along(direction: int) -> None:
                dp = p_seeds[member, direction, experiment]
                change_of_totals = slopes_of_totals @ np.append(dp, initial_seeds[member, direction, experiment])
                dx = solution.tangent(dp, change_of_totals)
                tangents[member, direction, reader.rows] = reader.read([solution.p, dp], [solution.x, dx])[1]

            map_units(along, range(directions))

        return self._solve_all(inputs, False, differentiate), tangents

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        refuse_without_slope(self.without_slope)
        solutions: dict[Unit, Solution] = {}
        outputs = self._solve_all(inputs, follow, solutions.__setitem__)

        def pull(weights: Floats, wanted: Wanted) -> Derivatives:
            always = np.arange(0)
            derivatives: Any = zeros_like(inputs, wanted._replace(parameters=always, initial=always))

            def pull_unit(unit: Unit) -> None:
                member, experiment = unit
                reader = self.readers[experiment]
                try:
                    direct, by_total = reader.pull(solutions[unit], weights[member, reader.rows])
                except ModelFailure as failure:
                    outputs.failures[member] = str(failure)
                    derivatives.parameters[unit] = np.nan
                    derivatives.initial[unit] = np.nan
                    return
                through_totals = by_total @ self._slopes_of_totals(inputs, unit)
                derivatives.parameters[unit] = direct + through_totals[: len(direct)]
                derivatives.initial[unit] = through_totals[len(direct) :]

            map_units(pull_unit, [unit for unit in sorted(solutions) if unit[0] not in outputs.failures])
            return Each(*(None if asked is None else array for array, asked in zip(derivatives, wanted, strict=True)))

        return outputs, pull
