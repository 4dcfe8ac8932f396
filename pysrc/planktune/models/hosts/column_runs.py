"""A water column that is bound to a plan. Each member's run of each experiment is one call of fortran/hosts/."""

import ctypes
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.executor import check_stop, map_units
from planktune.models.differences import Differenced
from planktune.models.hosts.bridge import STRIDE, Addresses, Job
from planktune.models.hosts.schedule import Schedule
from planktune.models.hosts.timetable import timetables
from planktune.models.interface import (
    Derivatives,
    Each,
    Inputs,
    Outputs,
    Plan,
    Pullback,
    Seeds,
    Segments,
    Wanted,
    count_members,
    zeros_like,
)
from planktune.models.kernels.libraries import installed_library
from planktune.models.model import default_settings

if TYPE_CHECKING:
    from planktune.models.hosts.column import Column

NEGLIGIBLE = 1e-9  # share of a state's scale by which it may fall below zero
# By the status codes of fortran/engine/interface.f90 and fortran/hosts/column_types.f90.
REASONS = {
    1: "{state} is not finite at time {time:g}",
    5: "{state} falls below zero at time {time:g}; a shorter `step` helps, unless a rate drains it when it is empty",
    6: "the sinking speed of {state} is negative at time {time:g}",
}


class Runs(Differenced):
    """An initial state is one value for all levels or, for a spin-up, (members, experiments, states × levels)."""

    replays_steps = False

    def __init__(self, column: "Column", plan: Plan) -> None:
        self.card, self.plan, self.biology, self.levels = column.card, plan, column.biology, len(column.faces) - 1
        self.capabilities = column.capabilities
        schedule, self.tables = timetables(self.card, plan, column.faces, column.step)
        self.schedule = schedule
        self.defaults = Each(*default_settings(self.card, plan), schedule.forcing[None], schedule.increments[None])
        self.sweeps = installed_library("column")
        self.held: list[Any] = []
        self.jobs = [self._job(column, schedule, index) for index in range(len(plan.experiments))]

    @property
    def segments(self) -> Segments:
        return self.schedule.segments

    def _job(self, column: "Column", schedule: Schedule, index: int) -> Job:
        """All that the members have in common."""
        card, needs, inside = self.card, self.biology.needs, list(self.biology.card.forcing)
        table, experiment = self.tables[index], self.plan.experiments[index].name
        profiles, rows, table.nodes["profile_share"] = column.profiles.table(experiment, table.nodes["time"], table.end)
        table.nodes["row"] = rows + 1
        geometry = np.broadcast_to([column.depths, np.diff(column.faces)], (len(profiles), 2, self.levels))
        profile = _numbered([*column.profiles.names, "depth", "thickness"])
        parameter, forcing, cell = (
            _numbered(card.parameters),
            _numbered(card.forcing, len(card.parameters)),
            _numbered(inside),
        )
        roles = [
            (
                *(parameter(needs.shading.get(state)), parameter(needs.sinking.get(state))),
                *(forcing(needs.below.get(state)), parameter(f"lateral_{state}"), profile(f"lateral_{state}")),
                given,
            )
            for state, given in zip(card.states, self.plan.given[index], strict=True)
        ]
        signed = [(state.initial.bounds or (0, 0))[0] < 0 for state in card.states.values()]
        arrays = {
            "faces": column.faces,
            "nodes": table.nodes,
            "taps": table.taps,
            "roles": np.array(roles, np.intc),
            "floor": np.where(signed, -np.finfo(float).max, -NEGLIGIBLE * schedule.scale),
            "sources": np.array([-profile(name) or forcing(name) * (name != "light") for name in inside], np.intc),
            "targets": np.array([*map(forcing, card.forcing), *schedule.varying], np.intc),
            "profiles": np.concatenate([profiles, geometry], axis=1),
            "keep": schedule.keep,
            "feed": schedule.feed,
        }
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        self.held.append(arrays)
        return Job(
            self.biology.table_for_cells().address,
            **{name: array.ctypes.data for name, array in arrays.items()},
            levels=self.levels, states=len(card.states), variables=len(card.variables), forcing=len(inside),
            parameters=len(card.parameters), places=len(card.parameters) + len(card.forcing),
            columns=schedule.forcing.shape[2], profile_columns=profiles.shape[1] + 2,
            n_nodes=len(table.nodes), n_taps=len(table.taps), n_segments=len(schedule.forcing), n_rows=len(profiles),
            n_events=len(schedule.keep), n_outputs=len(self.plan.time),
            integrate=bool((table.taps["variable"] > self.levels * len(card.variables)).any()),
            attenuation=parameter(needs.attenuation), restoring=parameter("r_bottom"), k_added=parameter("K_added"),
            k_mixed=parameter("K_mixed"), k_deep=parameter("K_deep"), diffusivity=profile("diffusivity"),
            light=forcing("light"), mixed_layer=forcing("mixed_layer"),
            cell_light=cell("light"), optical_depth=cell("optical_depth"),
        )  # fmt: skip

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        return _Sweep(self, inputs).forward()


def _numbered(names: Any, before: int = 0) -> Callable[[str | None], int]:
    """Gives a name's place, counted from 1, or 0."""
    places = {name: place for place, name in enumerate(names, before + 1)}
    return lambda name: places.get(name, 0)


class Differentiated(Runs):
    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        sweep = _Sweep(self, inputs, seeds)
        return sweep.forward(), sweep.tangents

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        sweep = _Sweep(self, inputs, recorded=True)
        return sweep.forward(), sweep.pull


class _Sweep:
    """The runs of some members. A unit is a member and an experiment."""

    def __init__(self, runs: Runs, inputs: Inputs, seeds: Seeds | None = None, recorded: bool = False) -> None:
        self.runs, self.seeds, self.recorded = runs, seeds, recorded
        self.states = len(runs.card.states)
        self.members, self.is_uniform = count_members(inputs), np.shape(inputs.initial)[-1] == self.states
        self.shapes = [array.shape[1:] for array in runs.defaults]
        self.shapes[1] = len(runs.jobs), self.states * (1 if self.is_uniform else runs.levels)
        self.inputs = Each(*(self._checked(array, shape) for array, shape in zip(inputs, self.shapes, strict=True)))
        self.directions = next((np.shape(seed)[1] for seed in seeds or () if seed is not None), 0)
        self.values = np.zeros((self.members, len(runs.plan.time)))
        self.tangents = np.zeros((self.members, self.directions, len(runs.plan.time)))
        self.kept: dict[tuple[int, int], tuple[Job, Any]] = {}  # of each unit that was recorded, with its arrays

    def _checked(self, array: Any, shape: Sequence[int]) -> Floats:
        """With a row for each member. The Fortran trusts these shapes."""
        return np.broadcast_to(np.asarray(array, float).reshape(len(array), *shape), (self.members, *shape))

    def forward(self) -> Outputs:
        units = list(np.ndindex(self.members, len(self.runs.jobs)))
        reasons = map_units(
            self._run,
            units,
        )
        return Outputs(self.values, {unit[0]: why for unit, why in zip(units[::-1], reasons[::-1], strict=True) if why})

    def _run(self, unit: tuple[int, ...]) -> str:
        """Gives the reason if it fails."""
        check_stop()
        runs, (member, experiment) = self.runs, unit
        job = Job.from_buffer_copy(runs.jobs[experiment])
        parameters, initial, forcing, increments = (array[member] for array in self.inputs)
        start = self._spread(initial[experiment])
        arrays = _contiguous(parameters[experiment], start, forcing, increments, self.values[member])
        changes = _contiguous(*self._changes(unit), self.tangents[member]) if self.directions else []
        job.arrays, job.derivatives, job.directions = _addresses(arrays), _addresses(changes), self.directions
        if self.recorded:
            arrays.append(np.empty((1 + (job.n_nodes - 1) // STRIDE, start.size)))
            job.checkpoints = arrays[-1].ctypes.data
        runs.sweeps.pt_column_run(ctypes.byref(job))
        if not job.status:
            if self.recorded:
                self.kept[member, experiment] = job, arrays
            return ""
        table, name = runs.tables[experiment], runs.plan.experiments[experiment].name
        lost = table.outputs[table.ready >= job.failed_at]
        self.values[member, lost] = self.tangents[member, :, lost] = np.nan
        reason = REASONS[job.status].format(state=list(runs.card.states)[job.state - 1], time=job.failed_at)
        return f"in {name}, {reason}" if name else reason

    def _spread(self, initial: Floats) -> Floats:
        return initial.repeat(self.runs.levels, axis=-1) if self.is_uniform else initial

    def _changes(self, unit: tuple[int, ...]) -> list[Any]:
        """The seeds of one unit."""
        member, experiment = unit
        seeds: list[Any] = [
            None if seed is None else self._checked(seed, (self.directions, *shape))[member]
            for seed, shape in zip(self.seeds or (), self.shapes, strict=True)
        ]
        parameters, initial = (
            np.zeros((self.directions, shape[1])) if seed is None else seed[:, experiment]
            for seed, shape in zip(seeds[:2], self.shapes, strict=False)
        )
        return [parameters, self._spread(initial), *seeds[2:]]

    def pull(self, weights: Floats, wanted: Wanted) -> Derivatives:
        weights, always = self._checked(weights, self.values.shape[1:]), np.arange(0)
        found: Any = zeros_like(self.inputs, wanted._replace(parameters=always, initial=always))

        def back(unit: tuple[int, int]) -> None:
            check_stop()
            job, member = Job.from_buffer_copy(self.kept[unit][0]), unit[0]
            start = np.zeros((self.states, self.runs.levels))
            rest = (None if array is None else array[member] for array in found[2:])
            arrays = _contiguous(found.parameters[unit], start, *rest, weights[member])
            job.derivatives = _addresses(arrays)
            self.runs.sweeps.pt_column_reverse(ctypes.byref(job))
            found.initial[unit] = start.sum(axis=1) if self.is_uniform else start.ravel()

        map_units(back, list(self.kept))
        return Each(*(None if asked is None else array for array, asked in zip(found, wanted, strict=True)))


def _contiguous(*arrays: Floats | None) -> list[Any]:
    """An array that is contiguous already is not copied, so the Fortran can write to it."""
    return [None if array is None else np.ascontiguousarray(array) for array in arrays]


def _addresses(arrays: Sequence[Floats | None]) -> Any:
    return Addresses(*(None if array is None else array.ctypes.data for array in arrays))
