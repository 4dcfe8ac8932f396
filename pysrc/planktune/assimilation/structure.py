"""`pt.learn_structure`: correct a model's equations by repeated assimilation, after Bulygina and Gupta."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from planktune.assimilation.corrections import Correction
from planktune.assimilation.course import MOST_LEGS, depths_of, gaps
from planktune.assimilation.density import Density
from planktune.assimilation.filtering import FEWEST
from planktune.assimilation.learnt import Structure
from planktune.assimilation.noise import Noise, Sizes
from planktune.assimilation.passes import Stepper
from planktune.assimilation.readings import check_errors
from planktune.assimilation.suitability import check_problem
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, ModelFailure, finite_number, unknown, whole_number
from planktune.core.executor import progress
from planktune.core.options import options, whole
from planktune.models.model import wanted_times
from planktune.problem.problem import Problem
from planktune.problem.settings import positive
from planktune.sampling.starts import seeds_from

SAMPLES = 10  # of each step
ENSEMBLE = 200  # members of the prediction
MOST_VALUES = 3 * 10**8


def _prepare(
    problem: Problem,
    corrections: Mapping[str, Any],
    x: Any,
    until: Any,
    spin_up: float,
    spread: Sizes | None,
    forcing_noise: Mapping[str, float] | None,
    members: int,
    step: float | None,
) -> tuple[list[Correction], list[Stepper], int, float, np.ndarray]:
    """The corrections, a stepper for each experiment, the members, the last time learnt, and each row's period."""
    check_problem(problem, "pt.learn_structure")
    check_errors(problem, "pt.learn_structure")
    card, data, values = problem.card, problem.data, problem.free.vector({} if x is None else x)
    if depths_of(problem) is not None:
        raise InputError("pt.learn_structure takes no water column, whose levels share their parameters; use the slab")
    if step is not None and card.step:
        raise InputError(f"{card.name} has steps of its own, so it takes no `step`")
    if not isinstance(corrections, Mapping) or not corrections or not isinstance(forcing_noise or {}, Mapping):
        raise InputError("`corrections` must be like {'g': ['P']}, and `forcing_noise` like {'light': 0.2}")
    doubts = [Correction.read(card, name, given) for name, given in corrections.items()]
    for name in (forcing_noise or {}).keys() - card.forcing.keys():
        raise unknown("forcing", name, card.forcing, "forcing_noise")
    shaken = {name: positive(size, f"the noise of {name}") for name, size in (forcing_noise or {}).items()}
    step = card.step or (float(np.median(gaps(problem))) if step is None else positive(step, "step"))
    last = data.time.max() if until is None else finite_number(wanted_times(until, problem.clock).max(), "until")
    starts = np.array([experiment.start for experiment in problem.plan.experiments])
    counted = data.time >= starts[data.experiment] + finite_number(spin_up, "spin_up")
    if not (counted & (data.time <= last)).any():
        raise InputError("no observation is left to learn from, between `spin_up` and `until`")
    present = np.unique(data.experiment).tolist()
    if (steps := 1 + sum(data.time[data.experiment == i].max() - starts[i] for i in present) / step) > MOST_LEGS:
        raise InputError(f"that makes more than {MOST_LEGS:,} steps; give a longer `step`")
    members = whole_number(members, "members", 20, int(MOST_VALUES / steps / (4 * len(doubts) + 4)))
    initial = Noise.read(problem, spread, "spread")
    steppers = [Stepper(problem, index, step, values, doubts, initial, shaken) for index in present]
    period = np.where(counted, np.where(data.time <= last, "training", "validation"), "spin-up")
    return doubts, steppers, members, last, period


@options(_prepare, iterations=whole(1, 1000), lag=whole(0, 10**4), prior_weight=positive)
def learn_structure(
    problem: Problem,
    corrections: Mapping[str, str | Sequence[str] | Mapping[str, Any]],
    *,
    x: Any = None,
    until: Any = None,
    spin_up: float = 0.0,
    spread: Sizes | None = None,
    forcing_noise: Mapping[str, float] | None = None,
    members: int = 500,
    iterations: int = 8,
    lag: int = 20,
    step: float | None = None,
    prior_weight: float = 1.0,
    seed: int | None = 0,
) -> Structure:
    """Learn how parameters that the model takes as constant depend on its state, and so where its equations are wrong.

    `corrections` gives each doubtful parameter the one or two variables that it may depend on, as in {"g": ["P"]}, or a
    dict with those as `on`, and any of: `form` ("factor", "logit" or "offset"), the prior `spread` of the correction,
    the `range` of each variable, the number of `centres` along each, and a variable `where` whose sign switches it on.

    Corrections are drawn anew in each `step`: by default the model's own, or the usual gap between observations.
    `forcing_noise` gives forcing variables a relative error in each step. Each iteration filters `members` particles,
    traces them back by `lag` steps, and refits the corrections; the prior counts as `prior_weight` steps.
    Observations after `until` are kept for validation, and the first `spin_up` units of time count for nothing.
    """
    doubts, steppers, members, last, period = _prepare(
        problem, corrections, x, until, spin_up, spread, forcing_noise, members, step
    )
    random = np.random.default_rng(seeds_from(seed))
    densities = [Density(doubt.spread, prior_weight) for doubt in doubts]
    for doubt, place in zip(doubts, steppers[0].places, strict=True):
        _check_value(doubt, steppers, place)

    def free_run(size: int, random: np.random.Generator | None) -> Floats:
        return np.fmax.reduce([stepper.run(densities, size, random).predicted for stepper in steppers])

    prior, trail = free_run(1, None), []
    with progress("Learning", iterations) as show:
        for _ in range(iterations):
            samples, evidence, effective = [], list[float](), list[float]()
            for stepper in steppers:
                done = stepper.run(densities, members, random, last)
                samples.append(stepper.smoothed(done, lag, SAMPLES, spin_up, random))
                evidence, effective = evidence + done.evidence, effective + done.effective
            trail.append((np.mean(evidence), np.median(effective), np.mean(np.array(effective) < FEWEST)))
            seen = [own[own[:, -1] > 0] for own in (np.vstack(samples)[:, columns] for columns in steppers[0].layout)]
            for index, (each, own) in enumerate(zip(doubts, seen, strict=True)):
                _complete_ranges(each, own)
                densities[index] = densities[index].fitted(each.scaled(own[:, :-2]), own[:, -2], SAMPLES, each.centres)
            show(1)

    ensemble = free_run(ENSEMBLE, random)
    if (whole := np.isfinite(ensemble).all(axis=1)).sum() < 2:
        raise ModelFailure("the corrected model fails when it runs without the observations; lower the spreads")
    card = problem.card
    stored = {
        each.name: {
            "correction": asdict(each),
            "density": {key: np.asarray(value).tolist() for key, value in asdict(density).items()},
            "value": float(steppers[0].parameters[0, place]),
            "units": {name: card.variables[name].unit for name in each.on} | {"": card.parameters[each.name].unit},
        }
        for each, density, place in zip(doubts, densities, steppers[0].places, strict=True)
    }
    runs = {"period": period, "prior": prior[0], "mean map": free_run(1, None)[0]}
    return Structure.of(problem, stored, [own[:, :-2] for own in seen], trail, runs, ensemble[whole], ENSEMBLE, members)


def _check_value(each: Correction, steppers: list[Stepper], place: int) -> None:
    for stepper in steppers:
        value = stepper.parameters[0, place]
        if each.name in stepper.course.experiment.varying:
            raise InputError(f"{each.name} is given as a table in time, so it cannot be corrected")
        if (each.form == "factor" and value == 0) or (each.form == "logit" and not 0 < value < 1):
            raise InputError(f'{each.name} is {value:g}, which the form "{each.form}" cannot change; try "offset"')


def _complete_ranges(each: Correction, seen: Floats) -> None:
    """Those that were not given are what the first pass has met."""
    if not len(seen):
        raise InputError(f"{each.name} acts in none of the steps that it could be learnt from")
    for variable, values in zip(each.on, seen.T, strict=False):
        low, high = each.ranges.setdefault(variable, np.quantile(values, [0.002, 0.998]).tolist())
        if not low < high:
            raise InputError(f"{variable} hardly varies, so the dependence of {each.name} on it cannot be learnt")
