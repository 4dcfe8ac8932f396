"""A station that starts from its repeating year.

The start x solves x = Φ(x), where Φ is the first period of the run without its events. Derivatives come from the
implicit function theorem, by the same solver on the tangent or the adjoint of Φ.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError
from planktune.models.differences import Differenced
from planktune.models.hosts.fixed_point import MOST_TURNS, fixed_point
from planktune.models.interface import (
    Derivatives,
    Each,
    Inputs,
    Outputs,
    Plan,
    Prepared,
    Pullback,
    Seeds,
    Segments,
    Wanted,
    count_members,
)
from planktune.models.model import Model

NEAR = 0.05  # the yearly change below which the approach is accelerated
ENOUGH = 1e-5  # a distance that is accepted when all turns are used, since step control can leave small jumps in Φ
MOST_GAIN = 1e7  # of the repeating state's derivative over one year's; rounding alone can give more
NEGLIGIBLE = 1e-9  # share of a state's scale below which it counts as gone


class SpunUp(Model):
    def __init__(self, station: Model, period: float) -> None:
        self.station, self.origin, self.depths = station, station.origin, station.depths
        self.default_place = station.default_place
        noise = 1e-9 if station.capabilities.has_adjoint else 1e-6
        self.capabilities = replace(station.capabilities, gradient_noise=noise, runs_in_lanes=False, spins_up=True)
        self.card = replace(station.card, spin_up=float(period), about=f"{station.card.about}, in its repeating year")

    def prepare(self, plan: Plan) -> Prepared:
        if plan.given.any():
            name = list(self.card.states)[np.argwhere(plan.given)[0, 1]]
            raise InputError(f"the spin-up finds the initial state, so initial.{name} cannot be set or estimated")
        given, count = np.ones_like(plan.given), 1 if self.depths is None else len(self.depths)
        experiment, state, level = np.indices((*given.shape, count)).reshape(3, -1)
        ends = np.array([each.start + self.card.spin_up for each in plan.experiments])
        quiet = [replace(each, events=[]) for each in plan.experiments]
        place = None if self.depths is None else self.depths[level]
        year = self.station.prepare(Plan(quiet, experiment, ends[experiment], state, given, None, place))
        main = self.station.prepare(replace(plan, given=given))
        return (_Differentiated if self.capabilities.has_adjoint else _Runs)(self, plan, main, year, count)

    def advance(self, *arguments: Any, **options: Any) -> Any:
        return self.station.advance(*arguments, **options)


class _Runs(Differenced):
    """The forcing of the run comes first among the inputs, and then that of the year."""

    tolerance = 1e-11  # differences divide what is left by their step

    def __init__(self, model: Model, plan: Plan, main: Prepared, year: Prepared, levels: int) -> None:
        self.card, self.plan, self.main, self.year, self.levels = model.card, plan, main, year, levels
        self.capabilities = model.capabilities
        self.split = main.defaults.forcing.shape[1]
        self.defaults = main.defaults._replace(forcing=np.hstack([main.defaults.forcing, year.defaults.forcing]))
        self.floor = NEGLIGIBLE * np.array([state.scale for state in self.card.states.values()])

    @property
    def segments(self) -> Segments:
        main = self.main.segments
        year = self.year.segments
        return Segments(np.append(main.experiment, year.experiment), np.vstack([main.times, year.times]))

    def _parts(self, inputs: Inputs, start: Floats) -> tuple[Inputs, Inputs]:
        """The inputs of the run, and of the year."""
        main, year = np.hsplit(inputs.forcing, [self.split])
        no_events = self.year.defaults.increments
        return inputs._replace(initial=start, forcing=main), Each(inputs.parameters, start, year, no_events)

    def _size(self, x: Floats, before: Floats | None = None) -> Floats:
        """Each state's largest value in the column. One that has grown is not negligible, however small."""

        def largest(values: Floats) -> Floats:
            return np.abs(values).reshape(*values.shape[:-1], -1, self.levels).max(axis=-1)

        floor = self.floor if before is None else np.where(largest(x) > largest(before), 1e-250, self.floor)
        return (largest(x) + floor).repeat(self.levels, axis=-1)

    def _start(self, inputs: Inputs, follow: bool) -> tuple[Floats, dict[int, str]]:
        """The states that repeat, and the reason for each member that has none."""
        failures: dict[int, str] = {}
        guess = self.defaults.initial.repeat(self.levels, axis=-1).repeat(count_members(inputs), axis=0)

        def turn(x: Floats, busy: Mask) -> Floats:
            members = np.union1d(np.flatnonzero(busy.any(axis=1)), np.arange(int(follow)))
            year = Each(*(array[members] if len(array) > 1 else array for array in self._parts(inputs, x)[1]))
            outputs, after = self.year.run(year, follow), x.copy()
            after[members] = outputs.values.reshape(-1, *x.shape[1:])
            failures.update({int(members[at]): f"in the spin-up, {why}" for at, why in outputs.failures.items()})
            return after

        start, distance = fixed_point(turn, guess, self._size, self.tolerance, NEAR)
        for member, experiment in np.argwhere(~(distance <= ENOUGH)).tolist():
            name = self.plan.experiments[experiment].name
            reason = (
                f"after {MOST_TURNS} years of spin-up it is still {distance[member, experiment]:.1e} from repeating"
            )
            failures.setdefault(member, f"in {name}, {reason}" if name else reason)
        return start, failures

    def _judged(self, outputs: Outputs, failures: dict[int, str]) -> Outputs:
        outputs.values[list(failures)] = np.nan
        return Outputs(outputs.values, outputs.failures | failures)

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        start, failures = self._start(inputs, follow)
        return self._judged(self.main.run(self._parts(inputs, start)[0], follow), failures)


class _Differentiated(_Runs):
    tolerance = 1e-9

    def _solve(self, turn: Callable[[Floats], Floats], first: Floats, size: Floats, failed: list[int]) -> Floats:
        """A linear problem, whose first turn from 0 gave `first`; NaN where it has no solution."""

        def largest(x: Floats) -> Floats:
            return np.abs(x / size).max(axis=-1, keepdims=True) + 1e-200

        def sized(x: Floats, before: Floats) -> Floats:
            """Limited, or a problem with no solution would seem solved once x is large enough."""
            return size * np.minimum(largest(x), 100 * largest(first))

        def checked(x: Floats, busy: Mask) -> Floats:
            after = turn(x)
            after[failed] = np.nan
            return after

        first = np.nan_to_num(first, posinf=0, neginf=0)
        found, distance = fixed_point(checked, first, sized, self.tolerance)
        solved = (distance[..., None] <= ENOUGH) & (largest(found) < MOST_GAIN * largest(first))
        return np.where(solved, found, np.nan)

    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        start, failures = self._start(inputs, False)
        main, year = self._parts(inputs, start)
        forcing = [None] * 2 if seeds.forcing is None else np.split(seeds.forcing, [self.split], axis=2)
        shape = len(start), next(np.shape(seed)[1] for seed in seeds if seed is not None), *start.shape[1:]

        def turn(change: Floats) -> Floats:
            return self.year.jacobian(year, Each(seeds.parameters, change, forcing[1], None))[1].reshape(shape)

        change = self._solve(turn, turn(np.zeros(shape)), self._size(start)[:, None], list(failures))
        outputs, tangents = self.main.jacobian(main, seeds._replace(initial=change, forcing=forcing[0]))
        return self._judged(outputs, failures), tangents

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        start, failures = self._start(inputs, follow)
        main, year = self._parts(inputs, start)
        outputs, pull_main = self.main.pullback(main, follow)
        pull_year = self.year.pullback(year, follow)[1]
        start_alone: Wanted = Each(None, np.arange(start.shape[-1]), None, None)

        def pull(weights: Floats, wanted: Wanted) -> Derivatives:
            direct: Any = pull_main(weights, wanted._replace(initial=start_alone.initial))

            def turn(adjoint: Floats) -> Floats:
                return direct.initial + pull_year(adjoint.reshape(len(start), -1), start_alone).initial

            adjoint = self._solve(turn, direct.initial, 1 / self._size(start), [*failures, *outputs.failures])
            through: Any = pull_year(adjoint.reshape(len(start), -1), wanted._replace(initial=None, increments=None))
            return Each(
                None if wanted.parameters is None else direct.parameters + through.parameters,
                None if wanted.initial is None else np.zeros((len(start), *self.defaults.initial.shape[1:])),
                None if wanted.forcing is None else np.hstack([direct.forcing, through.forcing]),
                direct.increments,
            )

        return self._judged(outputs, failures), pull
