"""The No-U-Turn sampler (Hoffman and Gelman 2014), with multinomial draws, for many chains at once.

Every pass takes one leapfrog step in each chain, wherever it is in its own tree, so that the model always gets a full
batch. Trajectories bounce off the bounds (Neal 2011). A transform to the whole line would bend each ridge that ends on
a bound, and most ridges of ecosystem models do.
"""

from dataclasses import dataclass

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask
from planktune.sampling.coordinates import Coordinates
from planktune.sampling.target import Target

DIVERGENT = 1000.0  # error in the energy, as in Stan
JITTER = 0.6, 1.2  # of the step: breaks resonance, and lets a chain leave a stiff region
LONGEST_STEP = 1.5
MOST_BOUNCES = 100  # in one step

# A point is an array (5, parameters), with these rows. The last ones are in natural units.
POSITION, MOMENTUM, FORCE, X, SLOPE = range(5)


@dataclass
class Transitions:
    """What the chains did: arrays are (draws, chains, ...)."""

    x: Floats
    slopes: Floats
    densities: Floats
    acceptance: Floats
    divergent: Mask
    step: float


class Dynamics:
    """Motion in whitened coordinates z, where u = origin + z @ root."""

    def __init__(self, target: Target, coordinates: Coordinates, root: Floats, x: Floats) -> None:
        self.target = target
        self.coordinates = coordinates
        self.root = root
        self.origin = coordinates.inward(x)  # each chain has its own
        self.lower, self.upper = coordinates.box
        self.normals = (root / np.linalg.norm(root, axis=0)).T

    def evaluate(self, points: Floats, u: Floats, x: Floats, active: Mask) -> Floats:
        """Runs the model for the `active` chains, and completes their points. Returns ln(density) of x."""
        densities, points[:, SLOPE] = self.target.with_slopes(np.where(active[:, None], x, np.nan))
        points[:, X] = x
        points[:, FORCE] = self.coordinates.pull_back(u, x, points[:, SLOPE]) @ self.root.T
        return densities

    def leapfrog(self, points: Floats, steps: Floats, active: Mask) -> tuple[Floats, Floats]:
        """One leapfrog step, in place. Returns ln(density) of x, and the energy."""
        momentum = points[:, MOMENTUM]
        force = points[:, FORCE]  # a view, which `evaluate` renews
        half_step = steps[:, None] / 2
        momentum += half_step * force
        u, arrived = self._drift(points[:, POSITION], momentum, steps * active)
        x, log_jacobian = self.coordinates.outward(u)
        densities = self.evaluate(points, u, x, active & arrived)
        momentum += half_step * force
        return densities, np.vecdot(momentum, momentum) / 2 - densities - log_jacobian

    def _drift(self, position: Floats, momentum: Floats, remaining: Floats) -> tuple[Floats, Mask]:
        """Move in place for the `remaining` time, reflected at the bounds (Neal 2011, section 5.1).

        Returns u, and which chains used all their time within MOST_BOUNCES.
        """
        u = self.origin + position @ self.root
        for _ in range(MOST_BOUNCES):
            velocity = momentum @ self.root
            time_to_bound = np.abs((np.where(velocity > 0, self.upper, self.lower) - u) / velocity)
            duration = np.fmin(time_to_bound.min(axis=1), remaining)
            position += duration[:, None] * momentum
            u += duration[:, None] * velocity
            remaining -= duration
            if not remaining.any():
                break
            normal = self.normals[time_to_bound.argmin(axis=1)] * (remaining > 0)[:, None]
            momentum -= 2 * np.vecdot(momentum, normal)[:, None] * normal
        return u, remaining == 0


class Trees:
    """The trajectory that each chain is building. It grows at its `tip`; the momenta at both ends point outward."""

    def __init__(self, dynamics: Dynamics, x: Floats, depth: int, random: np.random.Generator) -> None:
        chains, count = x.shape
        self.dynamics = dynamics
        self.random = random
        self.spans = 2 ** np.arange(1, depth)
        # The draw so far, and the one from the subtree that is growing, with their densities and log weights.
        self.sample, self.proposal, self.tip, self.tail = np.zeros((4, chains, 5, count))
        self.density = dynamics.evaluate(self.sample, dynamics.origin, x, np.ones(chains, dtype=bool))
        self.proposal_density, self.weight, self.subtree_weight, self.energy, self.steps = np.zeros((5, chains))
        self.accepted, self.tried = np.zeros((2, chains))
        self.leaves, self.size = np.zeros((2, chains), dtype=int)  # of the subtree: now, and when it is whole
        self.checkpoints = np.zeros((chains, depth - 1, 2, count))  # the first leaf of the latest part of each span

    def start(self, which: Mask, step: float) -> None:
        """Begin a new trajectory in `which` chains, from their last draw, with a fresh momentum."""
        points = self.sample[which]
        momentum = points[:, MOMENTUM] = self.random.standard_normal(points[:, MOMENTUM].shape)
        u = self.dynamics.origin[which] + points[:, POSITION] @ self.dynamics.root
        _, log_jacobian = self.dynamics.coordinates.outward(u)
        self.energy[which] = np.vecdot(momentum, momentum) / 2 - self.density[which] - log_jacobian
        self.tip[which] = points
        points[:, MOMENTUM] *= -1
        self.tail[which] = points
        self.steps[which] = step * self.random.uniform(*JITTER, len(points))
        self.weight[which] = self.accepted[which] = self.tried[which] = self.leaves[which] = 0
        self.size[which] = 1
        self.subtree_weight[which] = -np.inf

    def grow(self, active: Mask) -> tuple[Mask, Mask]:
        """Adds a leaf to each tree. Returns which have ended, and which of those diverged."""
        densities, energy = self.dynamics.leapfrog(self.tip, self.steps, active)
        log_weight = self.energy - energy
        log_uniform = np.log(self.random.random((3, len(active))))
        ran = densities > -np.inf  # a failed run ends the tree, but says nothing of the step
        stable = log_weight > -DIVERGENT
        self.accepted += np.where(stable, np.exp(np.minimum(log_weight, 0)), 0)
        self.tried += ran
        self.subtree_weight = np.logaddexp(self.subtree_weight, log_weight)
        accept = log_uniform[0] < log_weight - self.subtree_weight
        self.proposal[accept] = self.tip[accept]
        self.proposal_density[accept] = densities[accept]

        turned = self._count_leaf()
        ended = ~stable | turned
        whole = ~ended & (self.leaves == self.size)
        if whole.any():
            ended |= self._merge_subtrees(whole, log_uniform[1:])
        return ended & active, ran & ~stable

    def _count_leaf(self) -> Mask:
        """Add the tip to the subtree. Returns where it completes a part of that which makes a U-turn.

        Checkpoints take the place of the recursion, as in the iterative NUTS of Phan et al. (2019).
        """
        leaf = self.tip[:, None, :FORCE]
        begins_part = self.leaves[:, None] % self.spans == 0
        np.copyto(self.checkpoints, leaf, where=begins_part[..., None, None])
        self.leaves += 1
        ends_part = self.leaves[:, None] % self.spans == 0
        span = leaf[:, :, POSITION] - self.checkpoints[:, :, POSITION]
        turned = (np.vecdot(span, leaf[:, :, MOMENTUM]) < 0) | (np.vecdot(span, self.checkpoints[:, :, MOMENTUM]) < 0)
        return (turned & ends_part).any(axis=1)

    def _merge_subtrees(self, whole: Mask, log_uniform: Floats) -> Mask:
        """Take whole subtrees into their trees, and pick the ends for the next. Returns which trees have ended.

        The draw moves to the subtree by biased progressive sampling (Betancourt 2017, appendix A.3).
        """
        accept = whole & (log_uniform[0] < self.subtree_weight - self.weight)
        self.sample[accept] = self.proposal[accept]
        self.density[accept] = self.proposal_density[accept]
        self.weight[whole] = np.logaddexp(self.weight[whole], self.subtree_weight[whole])
        span = self.tip[:, POSITION] - self.tail[:, POSITION]
        turned = (np.vecdot(span, self.tip[:, MOMENTUM]) < 0) | (np.vecdot(span, self.tail[:, MOMENTUM]) > 0)
        swap = whole & (log_uniform[1] < np.log(0.5))
        old_tip = self.tip[swap]
        self.tip[swap] = self.tail[swap]
        self.tail[swap] = old_tip
        self.leaves[whole] = 0
        self.subtree_weight[whole] = -np.inf
        self.size[whole] *= 2
        return whole & (turned | (self.size > self.spans[-1]))


def _adapt_step(step: float, excess_acceptance: Floats, done: Indices) -> float:
    """A Robbins–Monro update of ln(step). Its rate falls with the draws that the chains have `done`."""
    rate = 2 / len(done) / np.sqrt(1 + done.mean())
    return min(step * np.exp(rate * excess_acceptance.sum()), LONGEST_STEP)


@np.errstate(all="ignore")
def build_trees(trees: Trees, draws: int, step: float, target_acceptance: float | None = None) -> Transitions:
    """So many draws from every chain. With a `target_acceptance`, the step is adapted toward it."""
    chains, _, count = trees.sample.shape
    x, slopes = np.empty((2, draws, chains, count))
    densities, acceptance = np.empty((2, draws, chains))
    divergent = np.zeros((draws, chains), dtype=bool)
    done = np.zeros(chains, dtype=int)
    active = done < draws
    trees.start(active, step)
    while active.any():
        ended, diverged = trees.grow(active)
        if not ended.any():
            continue
        at = done[ended], np.flatnonzero(ended)
        x[at] = trees.sample[ended, X]
        slopes[at] = trees.sample[ended, SLOPE]
        densities[at] = trees.density[ended]
        acceptance[at] = trees.accepted[ended] / np.maximum(trees.tried[ended], 1)
        divergent[at] = diverged[ended]
        if target_acceptance is not None:
            step = _adapt_step(step, acceptance[at] - target_acceptance, done)
        done += ended
        active = done < draws
        trees.start(ended, step)
    return Transitions(x, slopes, densities, acceptance, divergent, step)
