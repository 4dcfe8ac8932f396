"""Ensembles of emcee walkers. They move in natural units, so the posterior needs no Jacobian."""

from dataclasses import dataclass
from typing import Any, Self

import emcee
import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, ModelFailure
from planktune.core.executor import progress
from planktune.problem.problem import Problem
from planktune.sampling.chains import MOST_STORED, History, Segment, extend_chains, is_final, storable_steps
from planktune.sampling.result import Posterior
from planktune.sampling.target import Tally, Target

FIRST_STEPS = 600
STEPS_AT_ONCE = 200
WARM_UP = 0.25
TAIL = 5  # degrees of freedom of the independent proposal
MOST_FOR_INDEPENDENT = 8  # parameters; with more, it is hardly ever accepted


class IndependentMove(emcee.moves.RedBlueMove):  # type: ignore[misc]
    """Proposes from a Student-t that is fitted to the other half of the ensemble."""

    def get_proposal(self, sample: Floats, complement: list[Floats], random: Any) -> tuple[Floats, Floats]:
        others = np.concatenate(complement)
        centre = others.mean(axis=0)
        factor = np.linalg.qr(others - centre, mode="r") * np.sqrt(1.2 / len(others))
        proposed = random.standard_normal(sample.shape) / np.sqrt(random.chisquare(TAIL, (len(sample), 1)) / TAIL)
        try:
            current = np.linalg.solve(factor.T, (sample - centre).T).T
        except np.linalg.LinAlgError:
            return sample, np.full(len(sample), -np.inf)
        log_ratio = np.log1p(np.vecdot(proposed, proposed) / TAIL) - np.log1p(np.vecdot(current, current) / TAIL)
        return centre + proposed @ factor, (TAIL + sample.shape[1]) / 2 * log_ratio


def _moves(walkers: int, count: int) -> list[tuple[Any, float]]:
    """Each move with its weight. Differential evolution (ter Braak 2006) is used at three lengths."""
    optimal_length = 2.38 / np.sqrt(2 * count)  # for a Gaussian
    moves = [
        (emcee.moves.DEMove(0.3, 0.8 * optimal_length), 0.35),
        (emcee.moves.DEMove(0.4, 0.35 * optimal_length), 0.2),
        (emcee.moves.DEMove(1e-3, 1.0), 0.03),  # jumps between modes
    ]
    if count <= MOST_FOR_INDEPENDENT and walkers >= 4 * count + 4:
        moves.append((IndependentMove(), 0.42))
    return moves


class _Sampler(emcee.EnsembleSampler):  # type: ignore[misc]
    def compute_log_prob(self, coords: Floats) -> tuple[Floats, None]:
        """emcee's own would loop over the walkers, and print all of them on Ctrl-C."""
        return self.log_prob_fn.f(coords), None


@dataclass(frozen=True)
class Ensemble:
    """Walkers, and their own random stream."""

    x: Floats
    densities: Floats
    stream: Any

    @classmethod
    def at(cls, target: Target, points: Floats, random: np.random.Generator) -> Self:
        densities = target.log_density(points)
        if not np.isfinite(densities).all():
            raise ModelFailure(f"a walker starts where the model fails: {target.tally.last_failure}")
        if not emcee.ensemble.walkers_independent(points):
            raise InputError(
                "the walkers' starts must differ in every direction; or give one start, to have them drawn"
            )
        return cls(points, densities, np.random.RandomState(random.integers(2**32, size=4)).get_state())

    def advanced(self, problem: Problem, steps: int) -> tuple[Self, Segment]:
        target = Target(problem)
        (walkers, count) = self.x.shape
        moves = _moves(walkers, count)
        sampler = _Sampler(walkers, count, target.log_density, moves=moves, vectorize=True)
        first = emcee.State(self.x, log_prob=self.densities, random_state=self.stream, copy=True)
        draws = np.empty((steps + 1, walkers, count))
        densities = np.empty((steps + 1, walkers))
        draws[0] = self.x
        states = sampler.sample(first, iterations=steps, store=False, skip_initial_state_check=True)
        for step, state in enumerate(states, start=1):
            draws[step] = state.coords
            densities[step] = state.log_prob
        moved = (draws[1:] != draws[:-1]).any(axis=2).astype(float)
        after = type(self)(state.coords, state.log_prob, state.random_state)
        return after, Segment(draws[1:], -2 * densities[1:], moved, 0, target.tally)


def run_emcee(problem: Problem, ensembles: list[Ensemble], tally: Tally, steps: int | None, limit: int) -> Posterior:
    """So many `steps`, or else as many as convergence takes, up to `limit`."""
    most_stored = None if steps else min(MOST_STORED, storable_steps(len(ensembles), *ensembles[0].x.shape))
    history = History(most_stored, tally)
    goal = limit if steps else min(FIRST_STEPS, limit)
    with progress("Sampling", steps) as show:
        while True:
            ensembles = extend_chains(problem, ensembles, history, goal, STEPS_AT_ONCE, show)
            posterior = history.posterior(problem, "emcee", WARM_UP)
            if goal == limit or is_final(posterior):
                return posterior
            goal = min(int(goal * posterior.diagnosis.growth), limit)
