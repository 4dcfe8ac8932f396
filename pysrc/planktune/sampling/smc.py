"""Sequential Monte Carlo: particles go from the prior to the posterior through prior × likelihood^β.

The product of the mean weights of the stages is the evidence. Independent ensembles give its error.
"""

import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, ModelFailure, whole_number
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.problem.problem import Problem
from planktune.sampling.chains import MOST_VALUES
from planktune.sampling.coordinates import Coordinates
from planktune.sampling.mixture import Mixture
from planktune.sampling.prior import draw_prior, improper
from planktune.sampling.result import Posterior
from planktune.sampling.target import SIGMA_RANGE, Tally, Target, closed_forms

ENSEMBLES = 8
ATTEMPTS = 3  # each with three times the particles of the last
KEPT = 0.6  # effective share of the particles after a stage's weights
FORGOTTEN = 0.2  # correlation with the start of a stage, at which its moves end
MOST_STAGES = 1000


@dataclass(frozen=True)
class Particles:
    x: Floats
    prior: Floats
    likelihood: Floats
    random: np.random.Generator
    tally: Tally
    beta: float = 0.0
    log_evidence: float = 0.0
    variance: float = 0.0  # of the log evidence, if the particles were independent
    stages: int = 0
    acceptance: float = 0.0  # in the last stage


def _born(problem: Problem, count: int, seed: np.random.SeedSequence) -> Particles:
    target, random = Target(problem), np.random.default_rng(seed)
    prior, likelihood = target.prior_and_likelihood(x := draw_prior(problem, count, random))
    if (ran := np.count_nonzero(likelihood > -np.inf)) < 4 * (x.shape[1] + 1):
        raise ModelFailure(
            f"only {ran} of {count} draws from the prior could be run; narrow the bounds, or give more walkers. The "
            f"last failure: {target.tally.last_failure}"
        )
    return Particles(x, prior, likelihood, random, target.tally)


def _rise(likelihood: Floats, most: float) -> float:
    """The rise of β that keeps the effective share KEPT of the particles that ran."""
    from scipy.optimize import brentq

    heights = likelihood[likelihood > -np.inf] - likelihood.max()

    def excess(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * heights)
        return float(weights.mean() ** 2 / np.mean(weights**2) - KEPT)

    return most if excess(np.log(most)) >= 0 else float(np.exp(brentq(excess, -740, np.log(most), xtol=1e-3)))


def _stage(problem: Problem, before: Particles) -> Particles:
    """Weigh, resample and move."""
    random, count = copy.deepcopy(before.random), len(before.x)
    rise, peak = _rise(before.likelihood, 1 - before.beta), before.likelihood.max()
    weights = np.exp(rise * (before.likelihood - peak))
    totals = np.cumsum(weights)
    # Systematic resampling keeps copies side by side, so the two halves stay nearly unrelated.
    picked = np.searchsorted(totals / totals[-1], (np.arange(count) + random.random()) / count)
    resampled = Particles(
        before.x[picked],
        before.prior[picked],
        before.likelihood[picked],
        random,
        before.tally,
        1.0 if rise >= 1 - before.beta else before.beta + rise,
        before.log_evidence + rise * peak + np.log(totals[-1] / count),
        before.variance + weights.var() / weights.mean() ** 2 / count,
        before.stages + 1,
    )
    acceptance = _move(target := Target(problem), resampled)
    return replace(resampled, acceptance=acceptance, tally=before.tally.plus(target.tally))


@np.errstate(all="ignore")
def _move(target: Target, particles: Particles) -> float:
    """Metropolis steps in place, until the particles forget where they were. Returns the share accepted.

    Each half draws its proposals from a mixture that is fitted to the other: anew, or as steps from where it is.
    """
    x, prior, likelihood, random = particles.x, particles.prior, particles.likelihood, particles.random
    size, count = x.shape
    coordinates = Coordinates.about(target.problem.free, np.median(x, axis=0)).fitted(x)
    u, halves = coordinates.inward(x), (slice(size // 2), slice(size // 2, size))
    volume, first = coordinates.outward(u)[1], _ranks(x, likelihood)
    mixtures = [Mixture(u[half], random) for half in reversed(halves)]
    length = 1.5 / np.sqrt(count)
    accepted: list[float] = []
    for sweep in range(12 + 4 * count):
        fits = not sweep or accepted[0] > 0.05  # else draws from the mixture are mostly wasted
        anew = sweep % 3 < 2 if fits else sweep % 6 == 0
        trial, odds = np.empty_like(u), np.zeros(size)
        for half, mixture in zip(halves, mixtures, strict=True):
            centres, steps = mixture.steps(len(u[half]), random)
            trial[half] = centres + steps if anew else u[half] + length * steps
            if anew:
                odds[half] = mixture.log_density(u[half]) - mixture.log_density(trial[half])
        new_x, new_volume = coordinates.outward(trial)
        new_prior, new_likelihood = target.prior_and_likelihood(new_x)
        odds += particles.beta * (new_likelihood - likelihood) + new_prior - prior + new_volume - volume
        take = np.log(random.random(size)) < odds
        for old, new in (u, trial), (x, new_x), (volume, new_volume), (prior, new_prior), (likelihood, new_likelihood):
            old[take] = new[take]
        accepted.append(take.mean())
        length *= 1 if anew else np.exp(2 * (accepted[-1] - 0.25))
        if sweep and np.mean(first * _ranks(x, likelihood), axis=0).max() < FORGOTTEN:
            break
    return float(np.mean(accepted))


def _ranks(x: Floats, likelihood: Floats) -> Floats:
    """Of each parameter and of the likelihood, with mean 0 and, if there are no ties, variance 1."""
    from scipy.stats import rankdata

    return (rankdata(np.column_stack([x, likelihood]), axis=0) - (len(x) + 1) / 2) * np.sqrt(12) / len(x)


def population(problem: Problem, walkers: int | None, ensembles: int | None) -> tuple[int, int, int]:
    """The number of ensembles, the particles with which each begins, and the most that it can hold."""
    if names := improper(problem):
        raise InputError(f'method="smc" starts from the prior, so give {text.listing(names)} a prior or two bounds')
    count = len(problem.names)
    ensembles = whole_number(ENSEMBLES if ensembles is None else ensembles, "ensembles", 2, 1000)
    most = MOST_VALUES // 10 // (ensembles * (count + 2))
    size = whole_number(max(800, 100 * count) if walkers is None else walkers, "walkers", 20 * (count + 1), most)
    return ensembles, size, most


def temper(problem: Problem, walkers: int | None, ensembles: int | None, seeds: np.random.SeedSequence) -> Posterior:
    """With `walkers` particles in each ensemble, or else with as many as convergence takes."""
    ensembles, size, most = population(problem, walkers, ensembles)
    tally, parallel = Tally(), problem.prepared.threadsafe
    for _ in range(ATTEMPTS):
        crowd = map_units(partial(_born, problem, size), seeds.spawn(ensembles), parallel=parallel, label="Tempering")
        while cold := [index for index, particles in enumerate(crowd) if particles.beta < 1]:
            if crowd[cold[0]].stages >= MOST_STAGES:
                raise ModelFailure(f"tempering has reached only β = {crowd[cold[0]].beta:.2g} in {MOST_STAGES} stages")
            units = [crowd[index] for index in cold]
            moved = map_units(partial(_stage, problem), units, parallel=parallel, label="Tempering")
            for index, particles in zip(cold, moved, strict=True):
                crowd[index] = particles
        for particles in crowd:
            tally = tally.plus(particles.tally)
        posterior, size = _gather(problem, crowd, tally), 3 * size
        if walkers is not None or posterior.converged or size > most:
            break
    return posterior


def _gather(problem: Problem, crowd: list[Particles], tally: Tally) -> Posterior:
    remark = Note.info(
        "evidence_prior",
        f"For the evidence, each σ that is integrated out has the prior 1/σ over a factor of {SIGMA_RANGE:,.0f}. That "
        "choice cancels between models that estimate as many σ; to choose another, make σ a pt.Parameter.",
    )
    return Posterior.of(
        problem,
        tally,
        draws=np.array([each.x for each in crowd])[:, None],
        costs=-2 * np.array([each.prior + each.likelihood for each in crowd])[:, None],
        acceptance=np.array([np.full(len(each.x), each.acceptance) for each in crowd]),
        steps=max(each.stages for each in crowd),
        thin=1,
        method="smc",
        log_evidences=np.array([each.log_evidence for each in crowd]),
        least_error=float(np.sqrt(sum(each.variance for each in crowd)) / len(crowd)),
        remarks=[remark] * bool(closed_forms(problem)),
    )
