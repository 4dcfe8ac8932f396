"""Runs that do not step to their switches, and whose derivatives are checked along the user's own problem.

Where the rates jump, at a threshold or a time, a parameter that moves the jump has an effect that neither Tapenade nor
differences over shared steps can see. Differences of independent runs do see it. They are the reference, and take over
for good once the quick derivatives disagree with them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.models.card import Card
from planktune.models.differences import Differenced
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

TOLERANCE = 1e-11  # of the reference's runs, where steps adapt
LEAST_EFFECT = 1e-2  # as a share of the variable's size, for a relative change; less is judged as if it were this
MOST_DIRECTIONS = 64  # in one check; of more, a sample is taken
CALLS_PER_DIRECTION = 8  # at most so many calls pass between checks
CAUTION = 1e-3  # the share of the tolerance that each step gets where switches are hidden


class Standard(NamedTuple):
    """How the reference is taken, and how well it must agree."""

    step: float  # of its differences, relative
    gradient_noise: float  # that follows from those
    agreement: float  # of a direction's effect on a variable


ADAPTIVE = Standard(step=1e-4, gradient_noise=1e-7, agreement=1e-3)
# At fixed steps the outputs are a staircase in a parameter that moves a jump. Differences must span several stairs.
FIXED = Standard(step=3e-2, gradient_noise=1e-4, agreement=5e-2)


def checked_for_jumps(model: Model, plan: Plan) -> Prepared:
    """The model, prepared for a plan whose derivatives will be used."""
    prepared = model.prepare(plan)
    if model.capabilities.may_miss_jumps and isinstance(prepared, Differenced):
        return Checked(prepared, model.prepare, FIXED, hides_switches=False)
    return prepared


def cautious(tolerance: float) -> float:
    """The estimate of a step's error is far too low where the step passes a kink or a jump."""
    return min(tolerance, max(CAUTION * tolerance, TOLERANCE))


class Independent(Differenced):
    """Differences in which each of the runs of `precise` chooses its own steps."""

    replays_steps = False

    def __init__(self, precise: Prepared, card: Card, relative_step: float) -> None:
        self.precise = precise
        self.card = card
        self.plan = precise.plan
        self.defaults = precise.defaults
        self.relative_step = relative_step

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        return self.precise.run(inputs)

    def unit_lengths(self, point: Inputs, along: Seeds) -> Floats:
        """How far along each direction one member's inputs change by their own size."""
        centre = Each(*(array[0] for array in point))
        near, _ = self._offsets(centre, Each(*(None if seed is None else seed[0] for seed in along)))
        return np.abs(near) / self.relative_step


class Checked(Prepared):
    """`prepare_precise` prepares a plan for the reference's runs.

    The first call for derivatives is checked, then ever fewer, and every one that is made for a Hessian. Kernels that
    are known to hide switches always take their Hessian from the reference: even a kink bends the cost as it moves.
    """

    def __init__(
        self, quick: Differenced, prepare_precise: Callable[[Plan], Prepared], standard: Standard, hides_switches: bool
    ) -> None:
        self.quick = quick
        self.prepare_precise = prepare_precise
        self.standard = standard
        self.plan = quick.plan
        self.hides_switches = hides_switches
        self.capabilities = quick.capabilities
        if hides_switches:
            self.capabilities = replace(quick.capabilities, gradient_noise=standard.gradient_noise)
        self.threadsafe = quick.threadsafe
        self.slow = quick.slow
        self.is_trusted = True
        self.calls = 0
        self.next_check = 0
        self.precise: Prepared | None = None

    @property
    def defaults(self) -> Inputs:
        return self.quick.defaults

    @defaults.setter
    def defaults(self, inputs: Inputs) -> None:
        self.quick.defaults = inputs

    @property
    def segments(self) -> Segments:
        return self.quick.segments

    def piece(self, plan: Plan) -> Prepared | None:
        quick = self.quick.piece(plan)
        if not isinstance(quick, Differenced):
            return None
        return Checked(quick, self.prepare_precise, self.standard, self.hides_switches)

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        """Shared steps would resolve the first member's switches alone."""
        return self.quick.run(inputs, follow and self.is_trusted and not self.hides_switches)

    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        if self._is_due():
            self._check(inputs, seeds)
        if self.is_trusted:
            return self.quick.jacobian(inputs, seeds)
        return self.run(inputs), self._reference().jacobian(inputs, seeds)[1]

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        if follow and (self.hides_switches or not self.is_trusted):
            return self._reference().pullback(inputs)
        if self.is_trusted:
            outputs, quick_pull = self.quick.pullback(inputs, follow)
        else:
            outputs = self.run(inputs)

        def pull(weights: Floats, wanted: Wanted) -> Derivatives:
            if self._is_due() or (follow and self.is_trusted):
                self._check(inputs, _seeds_for(wanted, inputs))
            if self.is_trusted:
                return quick_pull(weights, wanted)
            return self._reference().pullback(inputs)[1](weights, wanted)

        return outputs, pull

    def _reference(self, widening: float = 1.0) -> Independent:
        if self.precise is None:
            self.precise = self.prepare_precise(self.plan)
        reference = Independent(self.precise, self.quick.card, widening * self.standard.step)
        reference.defaults = self.defaults
        return reference

    def _is_due(self) -> bool:
        self.calls += 1
        return self.is_trusted and self.calls > self.next_check

    def _check(self, inputs: Inputs, seeds: Seeds) -> None:
        """At one of the members."""
        directions = max((seed.shape[1] for seed in seeds if seed is not None), default=0)
        if not directions:
            return
        self.next_check = self.calls + min(self.calls - 1, CALLS_PER_DIRECTION * min(directions, MOST_DIRECTIONS))
        random = np.random.default_rng(self.calls)
        member = random.integers(count_members(inputs))
        chosen = random.permutation(directions)[:MOST_DIRECTIONS]
        point = Each(*(array[[member % len(array)]] for array in inputs))
        along = Each(*(None if seed is None else seed[[member % len(seed)]][:, chosen] for seed in seeds))
        if self._disagrees(point, along):
            self.capabilities = replace(
                self.capabilities, has_adjoint=False, gradient_noise=self.standard.gradient_noise
            )
            self.is_trusted = False

    @np.errstate(all="ignore")
    def _disagrees(self, point: Inputs, along: Seeds) -> bool:
        """Only by more than the reference's own error, which a second step shows."""
        outputs, (slopes,) = self.quick.jacobian(point, along)
        if outputs.failures:
            return False
        reference = self._reference()
        (true_slopes,) = reference.jacobian(point, along)[1]
        errors = np.where(np.isfinite(slopes), np.abs(slopes - true_slopes), np.inf + 0 * true_slopes)
        lengths = reference.unit_lengths(point, along)[:, None]
        effects = np.fmax(np.abs(true_slopes), LEAST_EFFECT * np.abs(outputs.values) / lengths)
        allowed = self.standard.agreement * _largest_by_series(effects, self.plan)
        if not (errors > allowed).any():
            return False
        (second_slopes,) = self._reference(widening=3).jacobian(point, along)[1]
        return bool((errors > allowed + 3 * np.abs(second_slopes - true_slopes)).any())


def _largest_by_series(values: Floats, plan: Plan) -> Floats:
    """For each of (directions, outputs), the largest value for that variable in that experiment."""
    series = np.unique(plan.experiment * (plan.variable.max() + 1) + plan.variable, return_inverse=True)[1]
    largest = np.zeros((series.max() + 1, len(values)))
    np.fmax.at(largest, series, values.T)
    return largest[series].T


def _seeds_for(wanted: Wanted, inputs: Inputs) -> Seeds:
    """A direction for each wanted parameter and initial value, one for the forcing, and one for the increments."""
    counts = [0 if positions is None else len(positions) for positions in wanted]
    counts[2:] = [min(count, 1) for count in counts[2:]]
    firsts = np.cumsum([0, *counts])
    seeds: list[Floats | None] = [None] * len(counts)
    for kind, positions in enumerate(wanted):
        if positions is None or not counts[kind]:
            continue
        seed = seeds[kind] = np.zeros((1, firsts[-1], *inputs[kind].shape[1:]))
        if kind < 2:
            seed[0, firsts[kind] + np.arange(len(positions)), :, positions] = 1.0
        else:
            seed[0, firsts[kind]].flat[positions] = 1.0
    return Each(*seeds)
