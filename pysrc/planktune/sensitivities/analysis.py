"""`pt.sensitivity`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, finite_number, probability, unknown
from planktune.core.layout import Layout
from planktune.core.notes import Note
from planktune.core.options import one_of, options, whole
from planktune.fitting.draws import draws_about
from planktune.fitting.result import Fit
from planktune.models.model import Model
from planktune.problem.free import Free, FreeParameters
from planktune.problem.problem import Problem
from planktune.problem.quantities import Derived, Quantities
from planktune.problem.scenario import Scenario
from planktune.sensitivities import radial
from planktune.sensitivities.local import local
from planktune.sensitivities.ranges import Ranges
from planktune.sensitivities.result import Sensitivity
from planktune.sensitivities.targets import Cost, Target

GLOBAL: dict[str, radial.Method] = {"morris": radial.Morris(), "sobol": radial.Sobol()}
METHODS = ("local", *GLOBAL)
MOST_RUNS = 10**7
MOST_INDICES = 400_000  # parameters × values
MOST_HELD = 5 * 10**7  # local derivatives at all draws
DRAWS = 200
SPREAD = 0.2


class _Plan(NamedTuple):
    """What is analysed, and where."""

    name: str
    time_unit: str
    target: Target
    free: FreeParameters
    columns: list[int]  # of the free values that are varied
    x: Floats
    design: tuple[Ranges, Floats] | None  # of a global method: the ranges, and the blocks of points within them
    parallel: bool


def _plan(
    problem: Problem | Model,
    best: Any,
    method: str,
    of: Derived,
    times: Any,
    free: Free | None,
    spread: float | None,
    bounds: Mapping[str, Sequence[float]] | None,
    runs: int | None,
    impute: float | None,
    forcing: Any,
    events: Any,
    parameters: Mapping[str, Any] | None,
    start: Any,
    origin: Any,
    seed: int | None,
) -> _Plan:
    if method == "local" and not (spread is None and bounds is None and impute is None):
        raise InputError('`spread`, `bounds` and `impute` are for method="morris" or "sobol"')
    if isinstance(problem, Problem) and isinstance(free, Mapping):
        raise InputError("with a Problem, `free` is a list of its free parameters; give other ranges in `bounds`")
    if runs == 0 and method != "local":
        raise InputError(f"runs must be a whole number from 1 to {MOST_RUNS:,}, not 0")
    changes = {"forcing": forcing, "events": events, "parameters": parameters, "start": start, "origin": origin}
    as_fitted = isinstance(problem, Problem) and times is None and all(each is None for each in changes.values())
    of = ("cost" if as_fitted and method != "local" else "outputs") if of is None else of
    scenario = None
    if of == "cost":
        if not (as_fitted and isinstance(problem, Problem)):
            raise InputError("the cost needs a pt.Problem, and takes no `times` or conditions; see problem.replace")
        card, known, parallel = problem.card, problem.free, problem.prepared.threadsafe
        columns = _columns(known, free, range(len(known.names)))
    else:
        scenario = Scenario(problem, changes, times, _every(problem, parameters) if free is None else free)
        card, known = scenario.card, scenario.free
        # The centre and spread of random values act on the outputs only through those values.
        acting = {index for link in known.links.values() for index in link.columns.ravel().tolist()}
        columns = _columns(known, free, sorted(acting - scenario.pinned.keys()))
    x = known.vector(best.values if isinstance(best, Fit) else {} if best is None else best)

    examples = x[None]
    design = None
    if method != "local":
        ranges = Ranges(known, columns, x, SPREAD if spread is None and best is not None else spread, bounds or {})
        chosen = GLOBAL[method]
        blocks = radial.design(chosen, len(columns), runs or chosen.points * (len(columns) + chosen.extra), seed)
        design = ranges, blocks
        examples = ranges.values(blocks[:, 0, : len(columns)])
    target: Target
    if scenario:
        target = Quantities(scenario, *_wanted(of, card.layout("variables")), examples)
        parallel = scenario.prepared.threadsafe
    elif isinstance(problem, Problem):
        target = Cost(problem)
    if (size := len(columns) * int(target.edges[-1])) > MOST_INDICES:
        raise InputError(f"that makes {size:,} indices, more than {MOST_INDICES:,}; give fewer `times`, `of` or `free`")
    name = scenario.model.placed_name if scenario else card.name
    return _Plan(name, card.time_unit, target, known, columns, x, design, parallel)


@options(_plan, method=one_of(METHODS), runs=whole(0, MOST_RUNS), level=probability, impute=finite_number)
def sensitivity(
    problem: Problem | Model,
    best: Fit | Mapping[str, float] | None = None,
    method: str = "local",
    *,
    of: Derived = None,
    times: Any = None,
    free: Free | None = None,
    spread: float | None = None,
    bounds: Mapping[str, Sequence[float]] | None = None,
    runs: int | None = None,
    level: float = 0.95,
    impute: float | None = None,
    forcing: Any = None,
    events: Any = None,
    parameters: Mapping[str, Any] | None = None,
    start: float | Mapping[str, float] | None = None,
    origin: Any = None,
    seed: int | None = 0,
) -> Sensitivity:
    """How much each parameter matters, by "local" derivatives, "morris" screening or "sobol" shares of the variance.

    `problem` is a Problem, or a model without observations. `forcing`, `events`, `parameters`, `start` and `origin`
    give or change its conditions. `free` names the parameters to vary: by default a Problem's, or all of a model's.

    `of` is "cost", "outputs" (every variable through `times`), a variable, a formula such as "max(P)", a function of
    the simulated Dataset, or a list or dict of the last three. By default it is the outputs, or the cost for a global
    analysis of a Problem that is given no times or conditions.

    Local derivatives are taken at `best`, or at the start; those at a Fit get intervals from `runs` draws about it.
    Global methods make about `runs` runs over the priors and bounds, or within ± `spread` (0.2 if `best` is given)
    of that point; `bounds` sets single ranges. A failed run raises ModelFailure, unless `impute` gives it a value.
    """
    plan = _plan(
        problem,
        best,
        method,
        of,
        times,
        free,
        spread,
        bounds,
        runs,
        impute,
        forcing,
        events,
        parameters,
        start,
        origin,
        seed,
    )
    if plan.design is None:
        size = len(plan.columns) * int(plan.target.edges[-1])
        draws, notes = _draws(problem, best, min(DRAWS, MOST_HELD // size) if runs is None else runs, size, seed)
        estimate = local(plan.target, plan.x, plan.columns, plan.free.typical, draws, level, plan.parallel)
        if of == "cost" and isinstance(best, Fit):
            advice = "At a minimum the cost has no slope, except at a bound; analyse the outputs, or use Sobol."
            notes.append(Note.warning("flat_at_minimum", advice))
        about = [f"{value:.6g}" for value in plan.x[plan.columns]]
    else:
        ranges, blocks = plan.design
        estimate = radial.analyse(GLOBAL[method], plan.target, ranges, blocks, level, impute, plan.parallel)
        notes = []
        about = ranges.about
    varied = dict(zip((plan.free.names[index] for index in plan.columns), about, strict=True))
    return Sensitivity.of(plan.name, plan.time_unit, method, level, varied, plan.target.each, estimate, notes)


def _every(subject: object, fixed: Mapping[str, Any] | None) -> list[str]:
    """The parameters of a model that are given no value."""
    if not isinstance(subject, Model):
        return []
    given = set(subject.card.layout("settings").expand(fixed or ()))
    return [name for name in subject.card.parameters if name not in given]


def _columns(known: FreeParameters, free: Free | None, possible: Sequence[int]) -> list[int]:
    """The places in x of what is varied. A parameter with several values stands for all of them."""
    names = {known.names[index]: [index] for index in possible}
    groups = {name: [i for i in link.columns.ravel().tolist() if i in possible] for name, link in known.links.items()}
    names = {name: own for name, own in groups.items() if own} | names
    wanted = list(names) if free is None else known.expand(free)
    for name in set(wanted) - set(names):
        raise unknown("free parameter", name, names)
    if not wanted:
        raise InputError("no parameter is free, so there is nothing to vary")
    return sorted({index for name in wanted for index in names[name]})


def _wanted(of: Derived, variables: Layout) -> tuple[list[str] | None, Derived]:
    """The variables, and the derived quantities."""
    if of == "outputs" or isinstance(of, Mapping):
        return (None, None) if of == "outputs" else ([], of)
    listed: list[Any] = list(of) if isinstance(of, list | tuple) else [of]
    return [each for each in listed if each in variables], [each for each in listed if each not in variables]


def _draws(problem: object, best: object, count: int, size: int, seed: int | None) -> tuple[Floats, list[Note]]:
    if not (isinstance(problem, Problem) and isinstance(best, Fit) and count):
        return np.empty((0, 0)), []
    if count * size > MOST_HELD or count < 40:
        raise InputError(f"local intervals take 40 to {MOST_HELD // size:,} runs here, or 0 for none, not {count:,}")
    try:
        draws, notes, parabolic = draws_about(problem, best, count, np.random.default_rng(seed))
    except InputError as error:
        return np.empty((0, 0)), [Note.warning("no_intervals", f"There are no intervals: {error}.")]
    if not parabolic:
        return np.empty((0, 0)), [
            Note.warning("no_intervals", "There are no intervals: the cost is far from a parabola about the fit.")
        ]
    return draws, notes
