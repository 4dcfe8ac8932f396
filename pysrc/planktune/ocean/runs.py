"""An ocean that is bound to a plan. Derivatives follow from the implicit function theorem, never from a spin-up."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats, split_by
from planktune.core.exceptions import InputError, ModelFailure
from planktune.core.executor import map_units
from planktune.models.differences import Differenced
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
from planktune.models.model import default_settings
from planktune.ocean.host import VARIABLES, Host
from planktune.ocean.newton import Solution

if TYPE_CHECKING:
    from planktune.ocean.model import Ocean

Unit = tuple[int, int]  # a member and an experiment


class Reader:
    """Reads one experiment's outputs from a period. Those without a place are means over the whole ocean."""

    def __init__(self, host: Host, plan: Plan, experiment: int) -> None:
        self.host, self.rows, size = host, np.flatnonzero(plan.experiment == experiment), host.grid.size
        absent = np.full(len(plan.time), np.nan)
        place, until = ((absent if each is None else each)[self.rows] for each in (plan.place, plan.until))
        boxes = np.full(len(place), size)
        boxes[~np.isnan(place)] = host.grid.boxes_at(place[~np.isnan(place)])
        self.cells = plan.variable[self.rows] * (size + 1) + boxes
        time = plan.time[self.rows]
        spans, span = np.unique(time + 1j * np.fmax(time, until), return_inverse=True)
        self.by_span = split_by(span, len(spans))
        per_step = host.circulation.steps / host.year
        self.weights = np.array([self._weights(each.real * per_step, each.imag * per_step) for each in spans])

    def _weights(self, start: float, end: float) -> Floats:
        """Of the period's steps. A state stands for the step that it begins, and an instant is interpolated."""
        steps, length = self.host.steps, end - start or 1.0
        ends = np.array([[start], [start + length]])
        covered = ends // steps + np.clip(ends % steps - np.arange(steps), 0, 1)
        return (covered[1] - covered[0]) / length

    def _taps(self, step: int) -> Iterator[tuple[float, Any]]:
        for span in np.flatnonzero(self.weights[:, step]) if len(self.rows) else ():
            yield self.weights[span, step], self.by_span[span]

    def read(self, p: Any, x: Any) -> Floats:
        """(parts, outputs)."""
        host, values = self.host, np.zeros((len(np.atleast_2d(p)), len(self.rows)))
        for first, tape in host.stretches(p, x):
            for step, state in enumerate(tape, first):
                y = host.evaluate(VARIABLES, p, state, step) if host.biology.card.observables else state
                y = np.concatenate([y, (y @ host.grid.share)[..., None]], axis=2).reshape(len(y), -1)
                for weight, own in self._taps(step):
                    values[:, own] += weight * y[:, self.cells[own]]
        return values

    def pull(self, solution: Solution, weights: Floats) -> tuple[Floats, Floats]:
        """The derivatives of sum(weights × outputs) for the parameters, and for the conserved totals."""
        host, p, card = self.host, solution.p, self.host.biology.card
        # The last tape is kept whole, and of the others their first state.
        checkpoints = []
        for first, last in host.stretches(p, solution.x):
            checkpoints.append((first, len(last), last[0].copy()))

        def tapes() -> Iterator[tuple[int, Floats]]:
            yield checkpoints[-1][0], last
            for first, count, x in checkpoints[-2::-1]:
                host.advance(p, x, count, first, tape := np.empty((count, *x.shape)))
                yield first, tape

        def back(xb: Floats, whole: bool) -> tuple[Floats, Floats]:
            total = np.zeros(len(p))
            for first, tape in tapes():
                xb, pb = host.retreat(p, xb, first, tape, whole)
                total += pb
            return xb, total

        xb, direct = np.zeros(solution.x.shape), np.zeros(len(p))
        for first, tape in tapes():
            for at in reversed(range(len(tape))):
                xb, pb = host.retreat(p, xb, first + at, tape[at : at + 1], True)
                yb = np.zeros((len(card.variables), host.grid.size + 1))
                for weight, own in self._taps(first + at):
                    np.add.at(yb.ravel(), self.cells[own], weight * weights[own])
                yb = yb[:, :-1] + yb[:, -1:] * host.grid.share
                more = host.observe_back(p, tape[at, 0], first + at, yb) if card.observables else (yb, 0.0)
                xb, direct = xb + more[0], direct + pb + more[1]
        pb, amounts = solution.adjoint(xb, back)
        return direct + pb, amounts


class Runs(Differenced):
    """Each member's run of each experiment is one equilibrium."""

    def __init__(self, model: "Ocean", plan: Plan) -> None:
        if any(experiment.events or experiment.varying for experiment in plan.experiments):
            raise InputError("an ocean at equilibrium has no events, and no parameters that vary in time")
        self.model, self.card, self.plan = model, model.card, plan
        self.capabilities = model.capabilities
        self.readers = [Reader(model.host, plan, index) for index in range(len(plan.experiments))]
        nothing = np.zeros((1, 0, 2, 0)), np.zeros((1, 0, len(self.card.states)))
        self.defaults = Each(*default_settings(self.card, plan), *nothing)

    def _settings(self, inputs: Any, unit: Unit) -> list[Floats]:
        return [array[unit[0] % len(array), unit[1]] for array in inputs[:2]]

    def _solved(self, inputs: Inputs, follow: bool, then: Callable[[Unit, Solution], Any]) -> Outputs:
        """Calls `then` with each solution. With `follow`, the first member's is the start for the others."""
        members, failures = count_members(inputs), {}
        values, leaders = np.full((members, len(self.plan.time)), np.nan), dict[int, Solution]()

        def work(unit: Unit) -> None:
            (member, experiment), (p, initial) = unit, self._settings(inputs, unit)
            start, reader = self.model.start(p, initial, self.plan.given[experiment]), self.readers[experiment]
            try:
                solution = self.model.solve(p, start, leaders.get(experiment))
                values[member, reader.rows] = reader.read(p, solution.x)[0]
                then(unit, solution)
            except ModelFailure as failure:
                name = self.plan.experiments[experiment].name
                values[member, reader.rows], failures[unit] = np.nan, f"in {name}, " * bool(name) + str(failure)
                return
            if follow and not member:
                leaders[experiment] = solution

        units: list[Any] = list(np.ndindex(members, len(self.readers)))
        leading = len(self.readers) * follow
        for some in filter(None, (units[:leading], units[leading:])):
            map_units(work, some)
        return Outputs(values, {unit[0]: failures[unit] for unit in sorted(failures, reverse=True)})

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        return self._solved(inputs, follow, lambda unit, solution: None)


class Differentiated(Runs):
    def _starts(self, inputs: Inputs, unit: Unit) -> Floats:
        """The derivatives of the conserved totals for the parameters, and then for the initial values."""
        (p, initial), given = self._settings(inputs, unit), self.plan.given[unit[1]]
        cell = initial[:, None], p[:-1], np.zeros((len(self.model.forcing), 1))
        rows = np.zeros((len(self.model.totals.weights), len(p) + len(initial)))
        for row, weights in zip(rows, self.model.totals.weights, strict=True):
            xb, row[: len(p) - 1], _ = self.model.biology.initialise.adjoint(0.0, *cell, (weights * ~given)[:, None])
            row[len(p) :] = xb[:, 0] + weights * given
        return rows

    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        count = next(np.shape(seed)[1] for seed in seeds if seed is not None)
        tangents = np.full((count_members(inputs), count, len(self.plan.time)), np.nan)
        filled = [
            np.broadcast_to(0.0 if seed is None else seed, (len(tangents), count, *array.shape[1:]))
            for seed, array in zip(seeds[:2], inputs, strict=False)
        ]

        def differentiate(unit: Unit, solution: Solution) -> None:
            reader, starts = self.readers[unit[1]], self._starts(inputs, unit)

            def along(direction: int) -> None:
                pd, initial = (seed[unit[0], direction, unit[1]] for seed in filled)
                xd = solution.tangent(pd, starts @ np.append(pd, initial))
                tangents[unit[0], direction, reader.rows] = reader.read([solution.p, pd], [solution.x, xd])[1]

            map_units(along, range(count))

        return self._solved(inputs, False, differentiate), tangents

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        solutions: dict[Unit, Solution] = {}
        outputs = self._solved(inputs, follow, solutions.__setitem__)

        def pull(weights: Floats, wanted: Wanted) -> Derivatives:
            found: Any = zeros_like(inputs, wanted._replace(parameters=np.arange(0), initial=np.arange(0)))

            def back(unit: Unit) -> None:
                reader = self.readers[unit[1]]
                try:
                    pb, amounts = reader.pull(solutions[unit], weights[unit[0], reader.rows])
                except ModelFailure as failure:
                    outputs.failures[unit[0]] = str(failure)
                    pb, amounts = solutions[unit].p * np.nan, solutions[unit].amounts * np.nan
                through, found.initial[unit] = np.split(amounts @ self._starts(inputs, unit), [len(pb)])
                found.parameters[unit] = pb + through

            map_units(back, [unit for unit in sorted(solutions) if unit[0] not in outputs.failures])
            return Each(*(None if asked is None else array for array, asked in zip(found, wanted, strict=True)))

        return outputs, pull
