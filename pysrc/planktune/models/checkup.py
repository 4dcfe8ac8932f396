"""The findings of `planktune check`."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, finite_number
from planktune.core.text import listing
from planktune.data.clock import Clock
from planktune.models.card import read_card
from planktune.models.conditions import Conditions
from planktune.models.hosts.biology import Biology
from planktune.models.hosts.box import Box
from planktune.models.hosts.column import Column
from planktune.models.interface import Each, Inputs, Prepared
from planktune.models.kernels.gfortran.build import (
    Compiled,
    Examined,
    GfortranKernels,
    examine,
    library_path,
    record_in,
)
from planktune.models.kernels.gfortran.toolchain import extra_flags
from planktune.models.kernels.table import Usage
from planktune.models.loading import kernels_of
from planktune.models.model import Model
from planktune.models.trial_points import sample_points

LEAK = 1e-10  # of a total's turnover; less is rounding
TOLERANCE = 1e-4  # of a run's derivatives. A model's kinks spoil the reference long before that matters to a fit.
MEMBERS = 128


class Finding(NamedTuple):
    topic: str
    verdict: Literal["ok", "note", "FAILED"]
    detail: str


def check(path: Path, forcing: Any = None, start: float = 0.0, until: float | None = None) -> Iterator[Finding]:
    """What loading the card would refuse is raised; all else is a finding."""
    path = path / "model.toml" if path.is_dir() else path
    card = read_card(path)
    until = start + 30 * (card.step or 1.0) if until is None else until
    if finite_number(until, "the end of the trial run") <= finite_number(start, "its start"):
        raise InputError(f"the trial run must end after its start, {start:g}")
    started = time.perf_counter()
    kernels, reason = kernels_of(card, path.parent)
    model: Model = Box(card, kernels, str(path))
    routines = Biology(card, kernels, str(path))
    routines.table_for_cells()
    seconds = time.perf_counter() - started
    if isinstance(kernels, GfortranKernels):
        yield Finding("compiling", "note", f"by gfortran, since {reason}")
        yield from _findings_of_gfortran(kernels)
    else:
        yield Finding("compiling", "ok", f"by planktune's own reader, in {seconds:.1f} s")
        yield Finding("derivatives", "ok", "are exact, from the equations, and vectorised")
        usage = Usage(holds_switches=not card.step)
        switches = list(dict.fromkeys(kernels.switch_places(usage)))
        if switches:
            yield Finding("switches", "ok", f"are stepped to, at {listing(switches[:10])}")
    yield from _conservation(routines)
    if card.biology and card.time_unit != "day":
        yield Finding("trial run", "note", "is left out, since a station counts time in days")
        return
    if card.biology:
        model = Column(routines, card.name)
    drivers = model.card.forcing
    if forcing is None and (missing := [name for name, driver in drivers.items() if driver.value is None]):
        forcing = {name: 1.0 if driver.value is None else driver.value for name, driver in drivers.items()}
        yield Finding("trial run", "note", f"takes 1 for {listing(missing)}; give a table with --forcing")
    yield from _trial(model, forcing, start, until)


def _findings_of_gfortran(kernels: GfortranKernels) -> Iterator[Finding]:
    examined = examine(kernels.program)
    library = library_path(kernels.program)
    compiled = Compiled(**record_in(library.parent))
    yield Finding("compiling", "ok", f"took {examined.seconds + compiled.seconds:.1f} s, and is cached as {library}")
    if kernels.is_serial:
        yield Finding("vectorising", "note", "no: runs take turns, since fixed form and `setup` may use COMMON blocks")
        yield Finding("derivatives", "note", "by differences")
    else:
        yield _vectorising(compiled)
        yield _origin_of_derivatives(examined)


def _vectorising(compiled: Compiled) -> Finding:
    # The other routines are called too seldom to matter.
    loops = {key: value for key, value in _vectorised_loops(compiled).items() if key.name.endswith(("rates", "step"))}
    slow = [routine for routine, is_vectorised in loops.items() if not is_vectorised]
    if not slow:
        return Finding("vectorising", "ok", f"in {listing([routine.title for routine in loops])}")
    only_adjoints = all(routine.suffix == "_b" for routine in slow)
    suspects = "branches, max or abs" if only_adjoints else "loops, local arrays or rare functions"
    if extra_flags():
        suspects += ", and at PLANKTUNE_FFLAGS"
    titles = listing([routine.title for routine in slow])
    return Finding("vectorising", "note", f"not in {titles}, which slows ensembles; look for {suspects}")


class _Routine(NamedTuple):
    """One of a model's routines, or a derivative of it."""

    name: str
    suffix: str  # Tapenade's, or none

    @property
    def title(self) -> str:
        return {"_d": "the tangent of ", "_b": "the adjoint of ", "": ""}[self.suffix] + self.name


def _vectorised_loops(compiled: Compiled) -> dict[_Routine, bool]:
    """Whether the compiler's notes say that it vectorised all the loops over lanes that call each routine."""
    noted_lines = set(map(int, re.findall(r"unit\.F90:(\d+):\d+: \w+: +loop vectori", compiled.vectorised)))
    loops: dict[_Routine, bool] = {}
    has_lanes = False
    is_vectorised = False
    for number, line in enumerate(compiled.unit.split("\n"), 1):
        if line.startswith("subroutine loop_"):
            has_lanes = "scalar" not in line
            is_vectorised = False
        if number in noted_lines:
            is_vectorised = True
        if has_lanes and (call := re.match(r"call (?!c_f_|loop_)(\w+?)(_d|_b)?\(", line)):
            routine = _Routine(call[1], call[2] or "")
            loops[routine] = is_vectorised and loops.get(routine, True)
    return loops


def _origin_of_derivatives(examined: Examined) -> Finding:
    if examined.error is not None:
        return Finding("derivatives", "ok", f"by Tapenade; each agrees with differences to {examined.error:.0e}")
    reason = examined.objection or "With `tapenade` on PATH they would be exact, and faster for many parameters."
    return Finding("derivatives", "note", f"by differences. {reason}")


def _conservation(model: Biology) -> Iterator[Finding]:
    card = model.card
    if not card.totals:
        yield Finding("conservation", "note", "the card declares no [totals]")
        return
    terms = _terms_of_change(model)
    for name, weights in card.totals.items():
        weighted = terms * [weights.get(state, 0.0) for state in card.states]
        turnover = np.abs(weighted).sum(axis=(0, 2)) + 1e-300
        yield _judge_leaks(name, weighted.sum(axis=(0, 2)) / turnover)


def _terms_of_change(model: Biology) -> Floats:
    """Shape (2, points, states): the rates and zeros, or a discrete model's next states and its negated present ones.

    The points have many states, but the card's parameters and forcing, since a total may hold only with a loss at 0.
    """
    card = model.card
    points = sample_points(card, 200, reach=0.5, settled=True)
    edges = np.cumsum([1, len(card.states), len(card.parameters) or 1])
    times, states, parameters, forcing = np.split(points, edges, axis=1)
    parameters = parameters[:, : len(card.parameters)]
    forcing = forcing[:, : len(card.forcing)]
    cells = zip(times[:, 0], states[..., None], parameters, forcing[..., None], strict=True)
    results = np.array([model.rates(*cell)[:, 0] for cell in cells])
    removed = -states if card.step else np.zeros_like(states)
    is_finite = np.isfinite(results).all(axis=1)
    return np.stack([results, removed])[:, is_finite]


def _judge_leaks(name: str, leaks: Floats) -> Finding:
    """`leaks` are a total's net change over its turnover, at each point."""
    if not len(leaks):
        return Finding("conservation", "FAILED", f"{name} cannot be checked, since the model is nowhere finite")
    worst = leaks[np.abs(leaks).argmax()]
    if abs(worst) > LEAK:
        change = "gains" if worst > 0 else "loses"
        return Finding("conservation", "FAILED", f"{name} {change} up to {100 * abs(worst):.2g}% of its turnover")
    return Finding("conservation", "ok", f"{name} is conserved to {abs(worst):.0e}, at {len(leaks)} states")


def _trial(model: Model, forcing: Any, start: float, until: float) -> Iterator[Finding]:
    card = model.card
    conditions = Conditions(card, Clock(card.time_unit), forcing, start=start)
    variable, time_index = np.indices((len(card.variables), 10)).reshape(2, -1)
    times = np.linspace(start, until, 11)[1:][time_index]
    plan = conditions.plan(conditions.named_experiments()[:1], np.zeros_like(time_index), times, variable)
    plan.place = None if model.depths is None else np.zeros(len(times))
    prepared = model.prepare(plan)
    inputs = prepared.defaults
    alone = prepared.run(inputs)
    if alone.failures or not np.isfinite(alone.values).all():
        yield Finding("trial run", "FAILED", alone.failures.get(0, "an observable is not finite"))
        return
    size = np.abs(alone.values).reshape(-1, 10).max(axis=1)[variable] + 1e-300
    ensemble = inputs._replace(initial=inputs.initial * np.linspace(1, 0.99, MEMBERS)[:, None, None])
    disagreement = np.max(np.abs(prepared.run(ensemble).values[0] - alone.values) / size)
    detail = f"from {start:g} to {until:g}; alone and in an ensemble, it differs by {disagreement:.0e}"
    yield Finding("trial run", "ok" if disagreement < 100 * card.tolerance else "FAILED", detail)

    wanted = Each(np.arange(len(card.parameters)), None, None, None)

    def gradient() -> Floats | None:
        _, pull = prepared.pullback(inputs)
        return pull(1 / size[None], wanted).parameters

    timings = f"{_seconds(lambda: prepared.run(inputs)) * 1e6:,.1f} µs a run, "
    timings += f"{_seconds(lambda: prepared.run(ensemble)) * 1e6 / MEMBERS:,.1f} µs a member of an ensemble"
    if inputs.parameters.any():
        error = _run_error(prepared, inputs, size, gradient())
        detail = f"along the run, they agree with fourth-order differences to {error:.0e}"
        yield Finding("derivatives", "ok" if error < TOLERANCE else "FAILED", detail)
        timings += f", {_seconds(gradient) * 1e6:,.1f} µs a run with its gradient"
    yield Finding("time", "ok", timings)


def _run_error(prepared: Prepared, inputs: Inputs, size: Floats, gradient: Any) -> float:
    """Of the Jacobian and the gradient, for a relative change of each parameter, over the largest such effect."""
    seeds = np.diag(inputs.parameters[0, 0])[:, None]
    _, tangents = prepared.jacobian(inputs, Each(seeds[None], None, None, None))
    jacobian = tangents[0] / size
    relative_gradient = (gradient * inputs.parameters)[0, 0]
    errors = []
    for step in 1e-3, 1e-4, 1e-5, 1e-6:
        moved = [inputs.parameters + k * step * seeds for k in (1, -1, 2, -2)]
        runs = prepared.run(inputs._replace(parameters=np.concatenate([inputs.parameters, *moved])), follow=True)
        up, down, far_up, far_down = np.split(runs.values[1:] / size, 4)
        reference = (8 * (up - down) - (far_up - far_down)) / (12 * step)
        forward = np.abs(jacobian - reference).max(axis=1) / max(1.0, np.abs(reference).max())
        backward = np.abs(relative_gradient - reference.sum(axis=1)) / max(1.0, np.abs(reference).sum(axis=1).max())
        errors.append(np.maximum(forward, backward))
    at_best_step = np.fmin.reduce(errors)
    return float(at_best_step.max())


def _seconds(task: Callable[[], object]) -> float:
    """The least time in 0.1 s of trying."""
    times: list[float] = []
    deadline = time.perf_counter() + 0.1
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        task()
        times.append(time.perf_counter() - start)
    return min(times)
