"""The state that repeats: x = Φ(x), where Φ is the first period of a run without its events.

Derivatives come from the implicit function theorem, by the same iteration on the tangent or the adjoint of Φ. That
does not hold in a closed system, whose state also depends on where it began, so differences serve there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.models.differences import Differenced
from planktune.models.hosts.fixed_point import MOST_ITERATIONS, fixed_point
from planktune.models.hosts.state_plans import plan_for_states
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
)
from planktune.models.model import Model

NEAR = 0.05  # the change in a period below which the approach is accelerated
ENOUGH = 1e-5  # a distance that is accepted after all iterations, since step control can leave small jumps in Φ
MOST_GAIN = 1e7  # of the repeating state's derivative over one period's; rounding alone can give more
NEGLIGIBLE = 1e-9  # share of a state's scale below which it counts as gone
NEUTRAL = 1e-5  # a Floquet multiplier this close to 1 belongs to a conserved total


class RepeatingState(Differenced):
    """Its outputs are the states at all levels. `plan` is that of the runs that start from them.

    A box `may_be_closed`: it then starts from the user's initial state, and keeps the totals of that.
    """

    tolerance = 1e-11  # differences divide what is left by their step

    def __init__(self, model: Model, plan: Plan, period: float, may_be_closed: bool) -> None:
        self.card = model.card
        self.levels = 1 if model.depths is None else len(model.depths)
        self.plan = plan_for_states(model, plan, [period], np.ones_like(plan.given))
        self.period = model.prepare(self.plan)
        self.defaults = self.period.defaults
        self.floor = NEGLIGIBLE * np.array([state.scale for state in self.card.states.values()])
        self.may_be_closed = may_be_closed
        if may_be_closed:
            self.first_period = model.prepare(plan_for_states(model, plan, [period], plan.given))
        self.checks_stability = may_be_closed and model.capabilities.has_adjoint

    @property
    def segments(self) -> Segments:
        return self.period.segments

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        return self._solve(inputs, follow)[1]

    def _solve(self, inputs: Inputs, follow: bool) -> tuple[Floats, Outputs, bool]:
        """The states (members, experiments, entries); the same as outputs; and whether any system is closed."""
        failures: dict[int, str] = {}

        def one_period(x: Floats, is_open: Mask) -> Floats:
            # With `follow`, the first member sets the steps, so it always runs.
            members = np.union1d(np.flatnonzero(is_open.any(axis=1)), np.arange(int(follow)))
            chosen = Each(*(array[members] if len(array) > 1 else array for array in inputs._replace(initial=x)))
            outputs = self.period.run(chosen, follow)
            failures.update({int(members[at]): reason for at, reason in outputs.failures.items()})
            image = x.copy()
            image[members] = outputs.values.reshape(-1, *x.shape[1:])
            return image

        members = count_members(inputs)
        if self.may_be_closed:
            first = self.first_period.run(inputs, follow)
            guess = first.values.reshape(members, len(self.plan.experiments), -1)
        else:
            guess = self.defaults.initial.repeat(self.levels, axis=-1).repeat(members, axis=0)
        x, distance = fixed_point(one_period, guess, self._size, self.tolerance, NEAR, self.may_be_closed)
        if self.may_be_closed:
            failures.update(first.failures)
        for member, experiment in np.argwhere(~(distance <= ENOUGH)).tolist():
            reason = f"after {MOST_ITERATIONS} periods it is still {distance[member, experiment]:.1e} from repeating"
            failures.setdefault(member, self.plan.experiments[experiment].placed(reason))

        is_closed = False
        if self.checks_stability:
            multipliers = self._floquet_multipliers(inputs._replace(initial=x))
            is_closed = bool((np.abs(multipliers - 1) < NEUTRAL).any())
            growth = np.abs(multipliers).max(axis=-1)
            for member, experiment in np.argwhere(growth > 1 + NEUTRAL).tolist():
                reason = f"the state that repeats is unstable: departures grow {growth[member, experiment]:.4g}-fold"
                failures.setdefault(member, self.plan.experiments[experiment].placed(f"{reason} in a period"))
        return x, Outputs(x.reshape(members, -1), failures), is_closed

    def _floquet_multipliers(self, inputs: Inputs) -> Any:
        """The eigenvalues of dΦ/dx: (members, experiments, states)."""
        members, experiments, states = inputs.initial.shape
        directions = np.broadcast_to(np.eye(states)[None, :, None], (1, states, experiments, states))
        tangents = self.period.jacobian(inputs, Each(None, directions, None, None))[1]
        monodromy = tangents.reshape(members, states, experiments, states).swapaxes(1, 2)
        return np.linalg.eigvals(np.nan_to_num(monodromy, posinf=0, neginf=0))

    def _size(self, x: Floats, before: Floats | None = None) -> Floats:
        """Each state's largest value in the column. One that has grown is not negligible, however small."""

        def largest(values: Floats) -> Floats:
            return np.abs(values).reshape(*values.shape[:-1], -1, self.levels).max(axis=-1)

        floor = self.floor if before is None else np.where(largest(x) > largest(before), 1e-250, self.floor)
        return (largest(x) + floor).repeat(self.levels, axis=-1)


class DifferentiatedRepeatingState(RepeatingState):
    tolerance = 1e-9

    def __init__(self, model: Model, plan: Plan, period: float, may_be_closed: bool) -> None:
        super().__init__(model, plan, period, may_be_closed)
        self.differenced = RepeatingState(model, plan, period, may_be_closed)

    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        """Solves dx = (∂Φ/∂x) dx + (∂Φ/∂p) dp."""
        x, outputs, is_closed = self._solve(inputs, False)
        if is_closed:
            return outputs, self.differenced.jacobian(inputs, seeds)[1]
        at_equilibrium = inputs._replace(initial=x)
        directions = next(np.shape(seed)[1] for seed in seeds if seed is not None)
        shape = len(x), directions, *x.shape[1:]

        def tangent(change: Floats) -> Floats:
            return self.period.jacobian(at_equilibrium, seeds._replace(initial=change))[1].reshape(shape)

        change = self._solve_linear(tangent, tangent(np.zeros(shape)), self._size(x)[:, None], list(outputs.failures))
        return outputs, change.reshape(len(x), directions, -1)

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        """Solves λ = (∂Φ/∂x)ᵀ λ + weights. The derivatives are then (∂Φ/∂p)ᵀ λ."""
        x, outputs, is_closed = self._solve(inputs, follow)
        pull_period = self.period.pullback(inputs._replace(initial=x), follow)[1]
        states_alone: Wanted = Each(None, np.arange(x.shape[-1]), None, None)

        def multipliers(weights: Floats) -> Floats:
            def adjoint(multiplier: Floats) -> Floats:
                derivatives: Any = pull_period(multiplier.reshape(len(x), -1), states_alone)
                return weights + derivatives.initial

            return self._solve_linear(adjoint, weights, 1 / self._size(x), list(outputs.failures))

        def pull(weights: Floats, wanted: Wanted) -> Derivatives:
            if not is_closed:
                multiplier = multipliers(weights.reshape(x.shape)).reshape(len(x), -1)
                is_unsolved: Any = np.isnan(multiplier).any(axis=1) & np.isfinite(weights).all(axis=1)
                is_unsolved[list(outputs.failures)] = False
                if not is_unsolved.any():
                    derivatives = pull_period(multiplier, wanted._replace(initial=None))
                    no_effect = np.zeros((len(x), *self.defaults.initial.shape[1:]))
                    return derivatives._replace(initial=None if wanted.initial is None else no_effect)
            return self.differenced.pullback(inputs, follow)[1](weights, wanted)

        return outputs, pull

    def _solve_linear(
        self, function: Callable[[Floats], Floats], constant: Floats, size: Floats, failed: list[int]
    ) -> Floats:
        """The fixed point of an affine function, whose value at 0 is `constant`; NaN where it has none."""

        def largest(x: Floats) -> Floats:
            return np.abs(x / size).max(axis=-1, keepdims=True) + 1e-200

        def size_of(x: Floats, before: Floats) -> Floats:
            """Limited, or a problem with no solution would seem solved once x is large enough."""
            return size * np.minimum(largest(x), 100 * largest(constant))

        def without_failed(x: Floats, is_open: Mask) -> Floats:
            image = function(x)
            image[failed] = np.nan
            return image

        constant = np.nan_to_num(constant, posinf=0, neginf=0)
        solution, distance = fixed_point(without_failed, constant, size_of, self.tolerance)
        is_solved = (distance[..., None] <= ENOUGH) & (largest(solution) < MOST_GAIN * largest(constant))
        return np.where(is_solved, solution, np.nan)
