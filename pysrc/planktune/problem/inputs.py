"""The one differentiable map from `x` to the model's inputs."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask, split_by
from planktune.data.forcing import Forcing, TimeSeries
from planktune.models.card import Card
from planktune.models.conditions import Conditions
from planktune.models.interface import Derivatives, Each, Experiment, Inputs, Plan, Prepared, Seeds, Wanted
from planktune.models.model import Model
from planktune.problem.free import FreeParameters, Link
from planktune.problem.vary import interpolation

JUMP = 1e-9  # of its span: the time in which a table that is linear makes a jump
PARAMETERS, INITIAL, FORCING = range(3)  # the kinds of input, as places in an Each


def bind(model: Model, conditions: Conditions, free: FreeParameters, plan: Plan) -> "InputMap | VaryingMap":
    """The map from `x` to the inputs of the model, which it holds as `prepared` for this plan."""
    plan.bounds = {name: link.bounds for name, link in free.links.items()}
    return (InputMap if free.shared else VaryingMap)(model, conditions, free, plan)


class InputMap:
    """For where all experiments share `x`: puts it into their parameters and initial states."""

    def __init__(self, model: Model, conditions: Conditions, free: FreeParameters, plan: Plan) -> None:
        card = conditions.card
        names = list(free.links)
        self.prepared = model.prepare(plan)
        self.base = conditions.fill(plan, self.prepared.defaults)
        # For the parameters, and for the initial states: which entries come from x, and from where in it.
        self.links: list[tuple[int, Mask, Indices]] = []
        wanted: list[Any] = [None] * len(Each._fields)
        seeds: list[Any] = [None] * len(Each._fields)
        pulled_order: list[int] = []
        settings_by_kind = {PARAMETERS: list(card.parameters), INITIAL: [f"initial.{state}" for state in card.states]}
        for kind, settings in settings_by_kind.items():
            source = np.array([names.index(name) if name in names else -1 for name in settings], dtype=np.intp)
            if (is_free := source >= 0).any():
                self.links.append((kind, is_free, source[None]))
                wanted[kind] = np.flatnonzero(is_free)
                seeds[kind] = np.zeros((1, len(names), *self.base[kind].shape[1:]))
                seeds[kind][0, source[is_free], :, wanted[kind]] = 1
                pulled_order += source.tolist()
        self.positions = np.array([pulled_order.index(index) for index in range(len(names))], dtype=np.intp)
        self.wanted: Wanted = Each(*wanted)
        self.seeds: Seeds = Each(*seeds)

    def inputs(self, x: Floats) -> Inputs:
        """For x of shape (members, free)."""
        arrays = list(self.base)
        for kind, is_free, source in self.links:
            arrays[kind] = np.where(is_free, x.take(source, axis=1), arrays[kind])
        if len(arrays[0]) < len(x):
            arrays[0] = arrays[0].repeat(len(x), axis=0)
        return Each._make(arrays)

    def pull(self, derivatives: Derivatives, members: int) -> Floats:
        """The transpose of `inputs`."""
        parts: list[Any] = [derivatives[kind] for kind, _, _ in self.links] or [np.empty((members, 1, 0))]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        return (joined[:, 0] if joined.shape[1] == 1 else joined.sum(axis=1)).take(self.positions, axis=1)

    def tangents(self, directions: Floats) -> Floats:
        """The outputs' derivatives for `x`, from those along the seeds."""
        return directions


class Series:
    """One experiment's table in time of a parameter, or of a forcing with its error: values = offset + matrix @ x."""

    def __init__(self, card: Card, link: Link, index: int, experiment: Experiment, end: float) -> None:
        from scipy import sparse

        self.columns, start = link.columns[link.group[index]], experiment.start
        end = max(end, start + card.spin_up)
        self.is_forcing = link.name not in card.settings
        kind, self.name = link.name.split(".", 1) if self.is_forcing else ("factor", link.name)
        base = experiment.drivers[self.name] if self.is_forcing else 1.0
        knots, which = link.variation.table(start, end)
        steps = link.variation.knots is not None and link.variation.knots.interpolation == "step"
        if isinstance(base, TimeSeries):
            times, values = base.covering(start, end)
            self.step = base.interpolation == "step"
        else:
            times, values, self.step = np.array([start, max(end, start + 1)]), np.array([base, base]), steps
        if steps and not self.step:  # a jump in a table that is linear
            jumps = knots - JUMP * max(np.abs(times[[0, -1]]).max(), 1e-300)
            times_of_change = np.concatenate([knots, jumps])
        else:
            times_of_change = knots
        self.times = np.union1d(times, times_of_change[(times_of_change > times[0]) & (times_of_change < times[-1])])
        values = interpolation(times, self.times, self.step) @ values
        choice = sparse.eye_array(len(self.columns), format="csr")[which.astype(np.intp)]
        self.matrix = interpolation(knots, self.times, steps) @ choice
        self.offset = values * (kind == "offset")
        if kind == "factor":
            self.matrix = sparse.diags_array(values) @ self.matrix

    def at(self, x: Floats) -> TimeSeries:
        return TimeSeries(self.times, self.offset + self.matrix @ x[self.columns], "step" if self.step else "linear")

    def put(self, experiment: Experiment, series: TimeSeries) -> Experiment:
        if self.is_forcing:
            return replace(experiment, drivers=experiment.drivers | {self.name: series})
        return replace(experiment, varying=experiment.varying | {self.name: series})


def _in_time(card: Card, link: Link) -> bool:
    return link.variation.knots is not None or link.name not in card.settings


def conditions_at(conditions: Conditions, free: FreeParameters, plan: Plan, x: Floats, end: float) -> Conditions:
    """The conditions under which the model runs as it does at one vector `x`, up to the time `end`."""
    card, experiments = conditions.card, list(plan.experiments)
    changed = copy.copy(conditions)
    changed.values = dict(conditions.values)
    for name, link in free.links.items():
        if not _in_time(card, link):
            changed.values[name] = {e.name: x[i] for e, i in zip(experiments, link.columns[link.group, 0], strict=True)}
            continue
        tables = [Series(card, link, index, experiment, end) for index, experiment in enumerate(experiments)]
        if name in card.settings:
            changed.values[name] = {e.name: table.at(x) for e, table in zip(experiments, tables, strict=True)}
        else:
            experiments = [table.put(e, table.at(x)) for e, table in zip(experiments, tables, strict=True)]
            changed.forcing = Forcing(experiments={e.name: e.drivers for e in experiments})
    return changed


class VaryingMap:
    """For values that differ between experiments or in time. Each kind of input is a constant plus a sparse map of x.

    An output depends only on its own experiment, so one direction of the Jacobian serves a value in every group.
    """

    def __init__(self, model: Model, conditions: Conditions, free: FreeParameters, plan: Plan) -> None:
        from scipy import sparse

        card, count, links = conditions.card, len(plan.experiments), list(free.links.values())
        self.prepared, tables = _prepare(model, card, free, plan)
        self.base = conditions.fill(self.prepared.plan, self.prepared.defaults)
        base = [array.copy() for array in self.base]
        # Each entry of the map: the kind of input, flat places in it, positions in x, factors, and directions.
        entries: list[list[tuple[Indices, Indices, Floats, Indices]]] = [[], [], []]
        first = np.cumsum([0, *(link.columns.shape[1] for link in links)])
        for link, direction in zip(links, first, strict=False):
            if link.name not in tables:
                kind = int(link.name not in card.parameters)
                at = free.layout.position(link.name) - kind * len(card.parameters)
                base[kind][0, :, at] = 0
                places = np.arange(count) * base[kind].shape[2] + at
                entries[kind].append((places, link.columns[link.group, 0], np.ones(count), np.full(count, direction)))
                continue
            for table, (places, weights) in tables[link.name]:
                base[2].reshape(-1)[places] = weights @ table.offset
                matrix = (weights @ table.matrix).tocoo()
                entries[2].append((places[matrix.row], table.columns[matrix.col], matrix.data, direction + matrix.col))
        self.base, self.size = Each(*base), free.own
        self.matrices: dict[int, Any] = {}
        wanted: list[Any] = [None] * 4
        seeds: list[Any] = [None] * 4
        for kind, found in enumerate(entries):
            if found:
                places, columns, factors, directions = map(np.concatenate, zip(*found, strict=True))
                self.matrices[kind] = sparse.csr_array((factors, (places, columns)), (base[kind].size, free.own))
                wanted[kind] = np.unique(places % base[kind].shape[2] if kind < 2 else places)
                seeds[kind] = np.zeros((1, first[-1], *base[kind].shape[1:]))
                seeds[kind].reshape(first[-1], -1)[directions, places] = factors
        self.wanted: Wanted = Each(*wanted)
        self.seeds: Seeds = Each(*seeds)
        self.owner = np.hstack([link.columns[link.group] for link in links]).T[:, plan.experiment]
        self.prepared.defaults = self.prepared.defaults._replace(forcing=self.inputs(free.start[None]).forcing)

    def inputs(self, x: Floats) -> Inputs:
        arrays = list(self.base)
        for kind, matrix in self.matrices.items():
            changes = np.ascontiguousarray((matrix @ x[:, : self.size].T).T)
            arrays[kind] = arrays[kind] + changes.reshape(len(x), *arrays[kind].shape[1:])
        if len(arrays[0]) < len(x):
            arrays[0] = arrays[0].repeat(len(x), axis=0)
        return Each._make(arrays)

    def pull(self, derivatives: Derivatives, members: int) -> Floats:
        parts = (np.reshape(derivatives[kind], (members, -1)) @ matrix for kind, matrix in self.matrices.items())  # type: ignore[arg-type]
        return sum(parts, np.zeros((members, self.size)))

    def tangents(self, directions: Floats) -> Floats:
        whole = np.zeros((self.size, directions.shape[1]))
        np.put_along_axis(whole, self.owner, directions, axis=0)
        return whole


Tables = dict[str, list[tuple[Series, tuple[Any, Any]]]]


def _prepare(model: Model, card: Card, free: FreeParameters, plan: Plan) -> tuple[Prepared, Tables]:
    """The prepared model; and each Series, with its places in the forcing and the matrix that interpolates to them."""
    ends = np.array([experiment.start for experiment in plan.experiments])
    np.maximum.at(ends, plan.experiment, plan.time if plan.until is None else np.fmax(plan.time, plan.until))
    experiments, tables = list(plan.experiments), {}
    # The model notes where the forcing jumps, so the values that it is prepared with must all differ.
    generic = free.start + 1e-3 * free.typical * np.sqrt(np.arange(2, len(free.start) + 2))
    for name, link in free.links.items():
        if _in_time(card, link):
            tables[name] = [Series(card, link, i, e, ends[i]) for i, e in enumerate(experiments)]
            experiments = [table.put(e, table.at(generic)) for e, table in zip(experiments, tables[name], strict=True)]
    prepared = model.prepare(replace(plan, experiments=experiments))
    if not tables:
        return prepared, {}

    # A column that holds the time, and then the experiment, shows where the model has cut its segments.
    names = [*experiments[0].drivers, *experiments[0].varying]
    probe = next(iter(tables.values()))

    def cuts(values: list[Floats]) -> Floats:
        probed = [t.put(e, TimeSeries(t.times, v)) for e, t, v in zip(experiments, probe, values, strict=True)]
        return model.prepare(replace(plan, experiments=probed)).defaults.forcing[0, :, :, column(probe[0])]

    def column(table: Series) -> int:
        return names.index(table.name, 0 if table.is_forcing else len(card.forcing))

    times = cuts([table.times for table in probe])
    owner = cuts([np.full(len(table.times), index) for index, table in enumerate(probe)])[:, 0]
    segments = split_by(owner.round().astype(np.intp), len(experiments))
    found: Tables = {name: [] for name in tables}
    for name, series in tables.items():
        for table, own in zip(series, segments, strict=True):
            # Steps are read just after the start of a segment, which may come before its knot by rounding.
            at = np.repeat(times[own] @ [1 - 1e-6, 1e-6], 2) if table.step else times[own].ravel()
            places = (2 * own[:, None] + [0, 1]).ravel() * len(names) + column(table)
            found[name].append((table, (places, interpolation(table.times, at, table.step))))
    return prepared, found
