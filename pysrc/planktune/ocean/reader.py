"""Reads one experiment's outputs from the ocean's period, and differentiates them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices, split_by
from planktune.models.interface import Plan
from planktune.ocean.host import VARIABLES, Host
from planktune.ocean.newton import Solution


class Reader:
    """An output without a place is a mean over the whole ocean. That is kept as one more box, after the last."""

    def __init__(self, host: Host, plan: Plan, experiment: int) -> None:
        self.host = host
        self.rows = np.flatnonzero(plan.experiment == experiment)
        absent = np.full(len(self.rows), np.nan)
        place = absent if plan.place is None else plan.place[self.rows]
        until = absent if plan.until is None else plan.until[self.rows]
        has_place = ~np.isnan(place)
        boxes = np.full(len(place), host.grid.size)
        boxes[has_place] = host.grid.boxes_at(place[has_place])
        self.cells = plan.variable[self.rows] * (host.grid.size + 1) + boxes

        # Many outputs share their span of time, which is written as start + i end so that it sorts.
        time = plan.time[self.rows]
        spans, span_of_output = np.unique(time + 1j * np.fmax(time, until), return_inverse=True)
        self.outputs_by_span = split_by(span_of_output, len(spans))
        in_steps = spans * (host.circulation.steps / host.year)
        self.weights = np.array([self._weights(span.real, span.imag) for span in in_steps])

    def _weights(self, start: float, end: float) -> Floats:
        """Of the period's steps. A state stands for the step that it begins, and an instant is interpolated."""
        steps = self.host.steps
        length = end - start or 1.0
        ends = np.array([[start], [start + length]])
        covered = ends // steps + np.clip(ends % steps - np.arange(steps), 0, 1)
        return (covered[1] - covered[0]) / length

    def _outputs_at(self, step: int) -> Iterator[tuple[float, Indices]]:
        """Those that this step counts towards, in groups, each with its weight."""
        if not len(self.rows):
            return
        for span in np.flatnonzero(self.weights[:, step]):
            yield self.weights[span, step], self.outputs_by_span[span]

    def read(self, p: Any, x: Any) -> Floats:
        """(parts, outputs)."""
        host = self.host
        values = np.zeros((len(np.atleast_2d(p)), len(self.rows)))
        for first, tape in host.stretches(p, x):
            for step, state in enumerate(tape, first):
                y = host.evaluate(VARIABLES, p, state, step) if host.biology.card.observables else state
                global_mean = (y @ host.grid.share)[..., None]
                y = np.concatenate([y, global_mean], axis=2).reshape(len(y), -1)
                for weight, outputs in self._outputs_at(step):
                    values[:, outputs] += weight * y[:, self.cells[outputs]]
        return values

    def pull(self, solution: Solution, weights: Floats) -> tuple[Floats, Floats]:
        """The derivatives of sum(weights × outputs) for the parameters, and for the conserved totals."""
        p = solution.p
        period = _RecordedPeriod(self.host, p, solution.x)
        x_adjoint = np.zeros(solution.x.shape)
        p_adjoint = np.zeros(len(p))
        for first, tape in period.tapes_backward():
            for at in reversed(range(len(tape))):
                x_adjoint, through_step = self.host.advance_adjoint(p, x_adjoint, first + at, tape[at : at + 1], True)
                by_state, by_parameter = self._read_adjoint(p, tape[at, 0], first + at, weights)
                x_adjoint += by_state
                p_adjoint += through_step + by_parameter
        through_equilibrium, by_total = solution.adjoint(x_adjoint, period.adjoint)
        return p_adjoint + through_equilibrium, by_total

    def _read_adjoint(self, p: Floats, x: Floats, step: int, weights: Floats) -> tuple[Floats, Floats]:
        """The derivatives, for x and p, of what one step adds to sum(weights × outputs)."""
        host = self.host
        by_cell = np.zeros((len(host.biology.card.variables), host.grid.size + 1))
        for weight, outputs in self._outputs_at(step):
            np.add.at(by_cell.ravel(), self.cells[outputs], weight * weights[outputs])
        by_box = by_cell[:, :-1] + by_cell[:, -1:] * host.grid.share
        if not host.biology.card.observables:
            return by_box, np.zeros(len(p))
        return host.observe_back(p, x, step, by_box)


class _RecordedPeriod:
    """The period from x. Its last tape is kept whole, and of the others their first state."""

    def __init__(self, host: Host, p: Floats, x: Floats) -> None:
        self.host = host
        self.p = p
        self.checkpoints = []
        for first, tape in host.stretches(p, x):
            self.checkpoints.append((first, len(tape), tape[0].copy()))
            self.last_tape = tape

    def tapes_backward(self) -> Iterator[tuple[int, Floats]]:
        yield self.checkpoints[-1][0], self.last_tape
        for first, count, x in self.checkpoints[-2::-1]:
            tape = np.empty((count, *x.shape))
            self.host.advance(self.p, x, count, first, tape)
            yield first, tape

    def adjoint(self, weights: Floats, whole: bool) -> tuple[Floats, Floats]:
        """The derivatives of sum(weights × the last state) for the first and, if `whole`, for p."""
        p_adjoint = np.zeros(len(self.p))
        for first, tape in self.tapes_backward():
            weights, through_tape = self.host.advance_adjoint(self.p, weights, first, tape, whole)
            p_adjoint += through_tape
        return weights, p_adjoint
