"""`pt.weak_4dvar`: the most probable errors of the model through time, by the adjoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.assimilation.course import Course, lay_courses
from planktune.assimilation.noise import DEPTH_SCALE, Noise, Sizes, read_with_values
from planktune.assimilation.path import Path
from planktune.assimilation.pilot import Pilot
from planktune.assimilation.readings import check_errors
from planktune.assimilation.space import chosen
from planktune.assimilation.suitability import check_problem
from planktune.assimilation.tables import as_states, noise_table
from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError, ModelFailure
from planktune.core.executor import check_stop, progress
from planktune.core.notes import Note
from planktune.core.options import options, whole
from planktune.core.result import Procedure, Record
from planktune.models.model import wanted_times
from planktune.problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

REMAINING = 1e-3  # the fall in J that the gradient may still promise


@dataclass(repr=False, eq=False)
class WeakFit(Record):
    """The most probable path. It has no error bars; pt.assimilate(smooth=True) gives those."""

    model: str
    cost: float
    converged: bool
    evaluations: int
    states: "xr.Dataset"
    model_error: "xr.Dataset"  # the mean rate that was added since the stop before; relative where the noise is
    parameters: "pd.DataFrame"
    shares: "pd.DataFrame"  # of the cost
    residuals: "pd.DataFrame"
    noise: "pd.DataFrame"
    notes: list[Note]
    problem: Problem = field(init=False)

    def heading(self) -> str:
        state = "converged" if self.converged else "NOT CONVERGED"
        return f"Weak-constraint 4D-Var of {self.model}: J = {self.cost:.7g}, {state}"

    def findings(self) -> list[str]:
        size = np.sqrt(np.mean(self.residuals["residual"] ** 2))
        return [f"With the model's errors put in, the residuals are {size:.2f} σ."]

    def tables(self) -> dict[str, "pd.DataFrame"]:
        states = self.states.to_dataframe().join(self.model_error.to_dataframe().add_suffix(" error")).dropna(how="all")
        estimates = {"parameters": self.parameters} if len(self.parameters) else {}
        return estimates | {"shares": self.shares, "noise": self.noise, "states": states, "residuals": self.residuals}

    def procedure(self) -> Procedure:
        return Procedure(
            "The model's errors through time were estimated by weak-constraint 4D-Var (Trémolet 2006): the misfit and "
            "their squared standardised sizes were minimised together by L-BFGS, with gradients from the adjoint.",
            (
                "Trémolet, Y. (2006). Accounting for an imperfect model in 4D-Var. Quarterly Journal of the Royal "
                "Meteorological Society 132, 2483–2504.",
            ),
        )


def _prepare(
    problem: Problem,
    noise: Sizes | None,
    spread: Sizes | None,
    x: Any,
    estimate: bool | Sequence[str],
    times: Any,
    step: float | None,
    depth_scale: float,
) -> tuple[Floats, list[Noise], Indices, list[Course]]:
    """The first values, the noise and the spread, the columns that are estimated, and each experiment's course."""
    check_problem(problem, "pt.weak_4dvar")
    check_errors(problem, "pt.weak_4dvar")
    values, noises = read_with_values(problem, x, noise, spread, depth_scale)
    if not any(noises):
        raise InputError("pt.weak_4dvar needs `noise` or `spread`; without them the fit is that of pt.fit")
    columns = chosen(problem, estimate)
    first = problem.free.check_inside(values)
    times = () if times is None else wanted_times(times, problem.clock).ravel()
    courses = lay_courses(problem, Pilot(problem, first).step(noises[0], step), times)
    return first, noises, columns, courses


@options(_prepare, max_evaluations=whole(1, 10**7))
def weak_4dvar(
    problem: Problem,
    noise: Sizes | None = None,
    *,
    spread: Sizes | None = None,
    x: Any = None,
    estimate: bool | Sequence[str] = False,
    times: Any = None,
    step: float | None = None,
    depth_scale: float = DEPTH_SCALE,
    max_evaluations: int = 3000,
) -> WeakFit:
    """Find the smallest errors of the model that reconcile it with the observations.

    The options are those of pt.assimilate, and so is the noise. Parameters in `estimate` are fitted along with the
    errors, from `x`. The search is local, and begins at the run without errors.
    """
    import pandas as pd
    from scipy.optimize import Bounds, minimize

    first, noises, columns, courses = _prepare(problem, noise, spread, x, estimate, times, step, depth_scale)
    free = problem.free
    budget = max_evaluations
    count = sum(len(noises[1].columns) + len(noises[0].columns) * sum(s.kicks for s in c.stops) for c in courses)
    # A unit of each parameter changes the residuals about as much as a few of the deviates do.
    scale = free.sizes(first)[columns]
    if len(columns):
        scale = np.fmin(scale, 10 / (np.linalg.norm(problem.linearise(first).tangents[columns], axis=1) + 1e-300))
    lower, upper = (
        np.append(b[columns] / scale, np.full(count, s * np.inf)) for b, s in [(free.lower, -1), (free.upper, 1)]
    )
    evaluations, best = 0, dict[str, Any](cost=np.inf)

    def evaluate(controls: Floats) -> tuple[float, Floats]:
        nonlocal evaluations
        check_stop()
        at, evaluations = first.copy(), evaluations + 1
        at[columns] = controls[: len(columns)] * scale
        show(1)
        try:
            path = Path(courses, noises[0], noises[1], at, controls[len(columns) :].copy(), bool(len(columns)))
            cost, by_x, by_deviate = path.cost_and_gradient(at)
            if not np.isfinite(cost + (gradient := np.append(by_x[columns] * scale, by_deviate)).sum()):
                raise ModelFailure("the cost or its gradient is not finite")
        except ModelFailure:
            if evaluations == 1:
                raise
            return best["cost"] + 10 * (abs(best["cost"]) + 1), 0 * controls  # the line search backs away from this
        if cost < best["cost"]:  # the deviates' own term has a curvature of 2, and the data add to it
            downhill = (controls - gradient / 2).clip(lower, upper) - controls
            best.update(
                cost=cost, path=path, x=at, controls=controls.copy(), remaining=-downhill @ (gradient + downhill)
            )
        return cost, gradient

    def heed(_: Floats) -> None:
        if best["remaining"] < REMAINING / 10:
            raise StopIteration

    with np.errstate(all="ignore"), progress("Minimising", None) as show:
        evaluate(np.append(first[columns] / scale, np.zeros(count)))
        before = np.inf
        while best["cost"] < before and best["remaining"] >= REMAINING and evaluations < budget:
            before, options = best["cost"], {"maxfun": budget - evaluations, "maxcor": 40, "ftol": 0, "gtol": 0}
            minimize(
                evaluate,
                best["controls"],
                (),
                "L-BFGS-B",
                True,
                bounds=Bounds(lower, upper),
                callback=heed,
                options=options,
            )  # type: ignore[call-overload]

    path, converged = best["path"], bool(best["remaining"] < REMAINING)
    sigma, residuals = problem.likelihood.standardised(path.values)
    states = problem.card.layout("states")
    shares = {"observations": path.misfit} | {
        f"{each.kind} of {name}": path.costs[each.kind][states.position(name)] for each in noises for name in each.names
    }
    notes = [
        Note.error(
            "not_converged",
            f"The gradient promises J a further fall of up to {best['remaining']:.2g}; raise `max_evaluations`.",
        )
    ] * (not converged)
    expected, total = (
        len(problem.data),
        np.sum(problem.likelihood.innovations(path.values) ** 2) + path.deviates @ path.deviates,
    )
    if converged and total > max(1.5 * expected, expected + 3.5 * np.sqrt(2 * expected)):
        notes.append(
            Note.warning(
                "residuals_too_large",
                f"The squared errors add up to {total:.4g}, where about {expected} is expected: the noise or σ is too "
                "small, or this is a local minimum.",
            )
        )
    result = WeakFit(
        problem.card.name,
        best["cost"],
        converged,
        evaluations,
        as_states(courses, np.array(path.states)),
        as_states(courses, np.array(path.rates)).drop_attrs(),
        pd.DataFrame({"estimate": best["x"][columns]}, pd.Index(problem.names, name="parameter", dtype=str)[columns]),
        pd.Series(shares).rename_axis("part").to_frame("cost"),
        pd.DataFrame(problem.data.columns() | {"model": path.values[:expected], "sigma": sigma, "residual": residuals}),
        noise_table(*noises),
        notes,
    )
    result.problem = problem
    return result
