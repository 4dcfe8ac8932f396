"""Finite differences, which stand in for the derivatives that a model lacks."""

import numpy as np

from planktune.core import differences
from planktune.core.arrays import Floats
from planktune.models.card import Card
from planktune.models.interface import (
    Derivatives,
    Each,
    Inputs,
    Outputs,
    Prepared,
    Pullback,
    Seeds,
    Wanted,
    count_members,
    zeros_like,
)

UNBOUNDED = (-np.inf, np.inf)
STEP = differences.relative_step()
LEAST_SHARE = 1e-2  # of its usual size, below which a value no longer sets its own step


class Differenced(Prepared):
    """A prepared model whose derivatives are second-order differences of its runs."""

    card: Card
    relative_step = STEP
    replays_steps = True  # False where `follow` changes nothing, which spares the runs that only set the steps

    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        return self._differences(inputs, seeds, False)

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        outputs = self.run(inputs, follow)

        def pull(weights: Floats, wanted: Wanted) -> Derivatives:
            derivatives = zeros_like(inputs, wanted)
            for kind, (target, positions) in enumerate(zip(derivatives, wanted, strict=True)):
                if target is None or positions is None or not len(positions):
                    continue
                # A parameter or initial value moves in all experiments at once, and its effects are told apart.
                blocks = target.shape[1] if kind < 2 else 1
                seed = np.zeros((1, len(positions), blocks, target[0].size // blocks))
                seed[0, np.arange(len(positions)), :, positions] = 1
                seeds: list[Floats | None] = [None] * 4
                seeds[kind] = seed.reshape(1, len(positions), *target.shape[1:])
                terms = self._differences(inputs, Each(*seeds), follow, outputs)[1] * weights[:, None]
                sums = np.zeros((blocks, *terms.shape[:2]))
                np.add.at(sums, self.plan.experiment % blocks, terms.transpose(2, 0, 1))
                target.reshape(len(target), blocks, -1)[:, :, positions] = sums.transpose(1, 0, 2)
            return derivatives

        return outputs, pull

    def _differences(
        self, inputs: Inputs, seeds: Seeds, follow: bool, known: Outputs | None = None
    ) -> tuple[Outputs, Floats]:
        """`known` are the outputs at the centres, if those have been run."""
        values, slopes, failures = [], [], {}
        for member in range(count_members(inputs)):
            centre = Each(*(array[member % len(array)] for array in inputs))
            along = Each(*(None if seed is None else seed[member % len(seed)] for seed in seeds))
            near, far = self._offsets(centre, along)
            if known is not None and (member in known.failures or not np.isfinite(known.values[member]).all()):
                values.append(known.values[member])
                slopes.append(np.full((len(near), len(self.plan.time)), np.nan))
                continue
            # Ahead of the offsets go the first member, if it sets this one's steps, and the centre, if it is needed.
            led = follow and self.replays_steps and member > 0
            ahead = led + (known is None or self.replays_steps)
            offsets = np.concatenate([near, far])
            batch = []
            for array, at, seed in zip(inputs, centre, along, strict=True):
                if seed is None and len(array) == 1:
                    batch.append(array)
                    continue
                rows = np.repeat(at[None], ahead + len(offsets), axis=0)
                if seed is not None:
                    rows[ahead:] += (np.concatenate([seed, seed]).T * offsets).T
                if led:
                    rows[0] = array[0]
                batch.append(rows)
            outputs = self.run(Each(*batch), follow=True)
            here = known.values[member] if known is not None and not ahead else outputs.values[ahead - 1]
            with np.errstate(invalid="ignore"):
                slopes.append(differences.slopes(near, far, outputs.values[ahead:] - here))
            values.append(here)
            if ahead - 1 in outputs.failures:
                failures[member] = outputs.failures[ahead - 1]
        return Outputs(np.array(values), failures), np.array(slopes)

    def _offsets(self, centre: Inputs, along: Seeds) -> tuple[Floats, Floats]:
        names = list(self.card.parameters), [f"initial.{name}" for name in self.card.states]
        step = above = below = np.array(np.inf)
        for kind, (at, seed) in enumerate(zip(centre, along, strict=True)):
            if seed is None or not seed.size:
                continue
            usual = np.abs(self.defaults[kind][0])
            bounds = [self.plan.bounds.get(name, UNBOUNDED) for name in names[kind]] if kind < 2 else [UNBOUNDED]
            limits = np.array(bounds).T
            size = differences.step_sizes(at, LEAST_SHARE * np.where(usual > 0, usual, 1.0), *limits)
            axes = tuple(range(1, seed.ndim))
            with np.errstate(all="ignore"):
                step = np.fmin(step, self.relative_step * (size / np.abs(seed)).min(axes))
                if kind < 2:
                    rooms = np.where(seed == 0, np.inf, np.abs((limits[:, None, None] - at) / seed))
                    below = np.fmin(below, np.where(seed > 0, rooms[0], rooms[1]).min(axes))
                    above = np.fmin(above, np.where(seed < 0, rooms[0], rooms[1]).min(axes))
        return differences.offsets(np.where(np.isfinite(step), step, self.relative_step), below, above)
