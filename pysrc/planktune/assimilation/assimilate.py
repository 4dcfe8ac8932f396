"""`pt.assimilate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from planktune.assimilation.course import count_levels, depths_of, lay_courses, settings_at
from planktune.assimilation.ensemble import EnsembleFilter
from planktune.assimilation.extended import ExtendedFilter
from planktune.assimilation.filtering import Filter, Setup
from planktune.assimilation.noise import DEPTH_SCALE, Noise, Sizes, read_with_values
from planktune.assimilation.particle import ParticleFilter
from planktune.assimilation.pilot import Pilot
from planktune.assimilation.readings import check_errors
from planktune.assimilation.result import Assimilation
from planktune.assimilation.space import Space, chosen
from planktune.assimilation.suitability import check_problem
from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError, ModelFailure, finite_number, unknown, whole_number
from planktune.core.options import options, whole
from planktune.models.model import wanted_times
from planktune.problem.problem import Problem
from planktune.problem.settings import positive
from planktune.sampling.starts import seeds_from

FILTERS: dict[str, type[Filter]] = {
    "enkf": EnsembleFilter,
    "sqrt": EnsembleFilter,
    "particle": ParticleFilter,
    "ekf": ExtendedFilter,
}
MEMBERS = {"enkf": 500, "sqrt": 500, "particle": 5000, "ekf": 1}
MOST_VALUES = 2 * 10**8  # that the members hold at once


def _prepare(
    problem: Problem,
    method: str,
    noise: Sizes | None,
    members: int | None,
    spread: Sizes | None,
    x: Any,
    estimate: bool | Sequence[str],
    smooth: bool,
    times: Any,
    step: float | None,
    log: bool | Sequence[str] | None,
    inflation: float,
    localisation: float | None,
    depth_scale: float,
    jitter: float,
    lag: int,
) -> tuple[Floats, Setup]:
    """The values of the parameters, and the filter's setup."""
    values, noises = read_with_values(problem, x, noise, spread, depth_scale)
    setup = set_up(
        problem,
        method,
        noises[0],
        noises[1],
        members,
        x=values,
        estimate=estimate,
        times=times,
        step=step,
        log=log,
        inflation=inflation,
        localisation=localisation,
        jitter=jitter,
        lag=lag if smooth else 0,
    )
    return values, setup


@options(_prepare, lag=whole(1, 10**6))
def assimilate(
    problem: Problem,
    method: str = "enkf",
    noise: Sizes | None = None,
    members: int | None = None,
    *,
    spread: Sizes | None = None,
    x: Any = None,
    estimate: bool | Sequence[str] = False,
    smooth: bool = False,
    times: Any = None,
    step: float | None = None,
    log: bool | Sequence[str] | None = None,
    inflation: float = 1.0,
    localisation: float | None = None,
    depth_scale: float = DEPTH_SCALE,
    jitter: float = 0.0,
    lag: int = 10,
    seed: int | None = 0,
) -> Assimilation:
    """Follow the state through the observations, for a model that has errors of its own.

    `method` is "enkf" (the ensemble Kalman filter, with perturbed observations), "sqrt" (its square-root form),
    "particle" or "ekf" (the extended Kalman filter). `noise` gives states a standard deviation per √time: a number is
    additive, and {"relative": 0.1} suits a positive state. It enters once in each `step`; by default that is a quarter
    of the usual gap between observations, or less if a state relaxes faster. The initial state is exact, but for
    a `spread` of the same form.

    Free parameters are held at `x` (a Fit, or values) or at their starts. Those in `estimate`, or all if it is True,
    are drawn from their priors and join the state. With `smooth`, states also draw on later observations; particles
    look `lag` observed times ahead. States are given at the observed times, and at `times`.

    `log` names the states that are analysed as logarithms. If any size is relative, it defaults to all that stay
    positive and have no additive one. `inflation` widens each forecast of a Kalman filter. `jitter` moves resampled
    particles by that share of their sd. In a water column, noise is correlated over `depth_scale` metres, and
    `localisation` is half the distance at which an observation stops acting on an ensemble.
    """
    check_problem(problem, "pt.assimilate")
    values, setup = _prepare(
        problem,
        method,
        noise,
        members,
        spread,
        x,
        estimate,
        smooth,
        times,
        step,
        log,
        inflation,
        localisation,
        depth_scale,
        jitter,
        lag,
    )
    done = FILTERS[method](setup, values[None], [seeds_from(seed)], record=True)
    done.run()
    if done.dead:
        raise ModelFailure(done.dead[0])
    return Assimilation.of(done, at_start=x is None)


def set_up(
    problem: Problem,
    method: str,
    noise: Noise,
    spread: Noise,
    members: int | None,
    *,
    x: Floats | None = None,
    estimate: bool | Sequence[str] = False,
    times: Any = None,
    step: float | None = None,
    log: bool | Sequence[str] | None = None,
    inflation: float = 1.0,
    localisation: float | None = None,
    jitter: float = 0.0,
    lag: int = 0,
) -> Setup:
    """Check a filter's options. It smooths if it has a `lag`."""
    if not isinstance(method, str) or method not in FILTERS:
        raise unknown("method", method, FILTERS)
    check_errors(problem, "a filter", gaussian=method != "particle")
    if finite_number(inflation, "inflation") < 1 or (inflation != 1 and method == "particle"):
        raise InputError(f"inflation is a factor of 1 or more for the Kalman filters; it cannot be {inflation:g} here")
    if finite_number(jitter, "jitter") < 0 or (jitter and method != "particle"):
        raise InputError(f'jitter is a share of 0 or more for method="particle"; it cannot be {jitter:g} here')
    if localisation is not None:
        localisation = positive(localisation, "localisation")
        if depths_of(problem) is None or FILTERS[method] is not EnsembleFilter:
            raise InputError('localisation is for the methods "enkf" and "sqrt", in a water column')
    pilot = Pilot(problem, problem.free.start if x is None else x)
    space, logged = Space(problem, chosen(problem, estimate)), _logged(pilot, log, noise, spread)
    times = () if times is None else wanted_times(times, problem.clock).ravel()
    courses = lay_courses(problem, pilot.step(noise, step), times)
    stops = max(len(course.stops) for course in courses)
    copies = 4 + (min(lag + len(times) * bool(lag), stops) if method == "particle" else 2 * stops * bool(lag))
    most = MOST_VALUES // (copies * (len(logged) + len(space.names)))
    members = (
        1 if method == "ekf" else whole_number(MEMBERS[method] if members is None else members, "members", 2, most)
    )
    return Setup(
        problem, method, courses, noise, spread, logged, space, members, inflation, localisation, jitter, bool(lag), lag
    )


def _logged(pilot: Pilot, log: bool | Sequence[str] | None, *noises: Noise) -> Mask:
    problem, states = pilot.problem, list(pilot.problem.card.states)
    if log is None:
        forms = [(name, form) for noise in noises for name, (_, form) in noise.stated().items()]
        starts = [settings_at(problem, pilot.x[None], i)[1][0] for i in range(len(problem.plan.experiments))]
        able = [name for name, start in zip(states, np.min(starts, axis=0), strict=True) if start > 0]
        log = [name for name in able if (name, "additive") not in forms] * any(form == "relative" for _, form in forms)
        if unsure := {name for name in log if (name, "relative") not in forms}:
            signed = unsure.difference(np.compress(pilot.stays_positive(), states))
            log = [name for name in log if name not in signed]
    names = states * log if isinstance(log, bool) else [log] if isinstance(log, str) else list(log)
    names = problem.card.layout("states").expand(names)
    for name in set(names) - set(states):
        raise unknown("state", name, states, "log")
    return np.isin(states, names).repeat(count_levels(problem))
