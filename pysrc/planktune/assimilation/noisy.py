"""`pt.fit_noisy`: the minimum of a cost that has Monte Carlo noise, from quadratics fitted to many of its values."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.assimilation.likelihood import FilterModel
from planktune.assimilation.surface import PRECISION, TOO_NOISY, Climb
from planktune.core import text
from planktune.core.exceptions import InputError, ModelFailure, whole_number
from planktune.core.executor import progress
from planktune.core.notes import Note
from planktune.core.options import options
from planktune.core.result import PointEstimate, Procedure, Record
from planktune.problem.problem import Problem
from planktune.sampling.starts import seeds_from

if TYPE_CHECKING:
    import pandas as pd

MOST_FREE = 20


@dataclass(repr=False, eq=False)
class NoisyFit(Record, PointEstimate):
    """Errors are NaN on a bound, or if the fit did not converge."""

    model: str
    estimates: "pd.DataFrame"  # by parameter: estimate, standard_error, monte_carlo_error
    cost: float
    cost_noise: float  # the sd of one evaluation
    converged: bool
    evaluations: int
    trail: "pd.DataFrame"  # the cost and the parameters after each round
    notes: list[Note]
    problem: Problem = field(init=False)

    @property
    def parameters(self) -> "pd.Series[float]":
        return self.estimates["estimate"]

    @property
    def standard_errors(self) -> "pd.Series[float]":
        return self.estimates["standard_error"]

    @property
    def values(self) -> dict[str, float]:
        return {str(name): value for name, value in self.parameters.items()}

    def heading(self) -> str:
        state = "converged" if self.converged else "NOT CONVERGED"
        return f"Fit of {self.model} to a noisy cost: J = {self.cost:.5g}, {state}"

    def findings(self) -> list[str]:
        return [f"One evaluation of J scatters by {self.cost_noise:.2g}; {self.evaluations:,} were made."]

    def tables(self) -> dict[str, "pd.DataFrame"]:
        return {"estimates": self.estimates, "trail": self.trail}

    def procedure(self) -> Procedure:
        return Procedure(
            "The cost had Monte Carlo noise, so quadratics were fitted to its values at random points about the "
            "estimate, which was moved to their minimum; in the last rounds, cubic terms took up the cost's skew. "
            f"This went on until the Monte Carlo error of each estimate was below {PRECISION:g} of its standard "
            "error, which came from the quadratic's curvature."
        )


def _begin(problem: Problem, start: Any, max_evaluations: int | None) -> tuple[Climb, int]:
    """The search at its start, and the most evaluations that it may take."""
    first = problem.free.check_inside(problem.free.vector({} if start is None else start))
    climb = Climb(problem.free, first)
    budget = 40 * climb.size if max_evaluations is None else max_evaluations
    return climb, whole_number(budget, "max_evaluations", climb.size, 10**8)


@options(_begin)
def fit_noisy(
    problem: Problem, start: Any = None, *, max_evaluations: int | None = None, seed: int | None = 0
) -> NoisyFit:
    """Minimise a cost that has Monte Carlo noise, as those of pt.filter_problem and pt.synthetic_problem have.

    The fit is local. It has converged when its minimum lies among the points that were tried, and the Monte Carlo
    error of each estimate is below a tenth of its standard error.
    """
    import pandas as pd

    if not isinstance(problem, Problem) or not 0 < len(problem.names) <= MOST_FREE:
        raise InputError(f"pt.fit_noisy takes a pt.Problem with 1 to {MOST_FREE} free parameters")
    if isinstance(problem.model, FilterModel):
        problem = problem.replace(model=replace(problem.model, fresh=True))
    climb, budget = _begin(problem, start, max_evaluations)
    random = np.random.default_rng(seeds_from(seed))
    failed_before, used, trail = problem.failures.count, 0, []
    with progress("Fitting", None) as show:
        while used + climb.size <= budget and not climb.converged:
            points, used = climb.design(random), used + climb.size
            if climb.learn(points, problem.cost(climb.natural(points))):
                trail.append([climb.cost, *climb.natural(climb.centre)])
            show(climb.size)
    if not trail:
        raise ModelFailure(f"the model fails all around the start: {problem.failures.last}")

    estimate, bound = climb.natural(climb.centre), climb.on_bound
    factor = np.where(climb.converged & ~bound, np.where(climb.log, estimate, 1.0), np.nan)
    notes = [
        Note.error(
            "not_converged",
            "The minimum was not pinned down. Use more members or `max_evaluations`; or the data do not determine some "
            "parameter, which pt.sample would show.",
        )
    ] * (not climb.converged)
    if bound.any():
        notes.append(
            Note.warning(
                "on_bound",
                f"On a bound, and so without an error: {text.listing(np.array(problem.names)[bound].tolist())}.",
            )
        )
    if climb.noise > TOO_NOISY:
        notes.append(
            Note.warning(
                "noisy_cost", "J is so noisy that its mean favours the values at which it is quiet; use more members."
            )
        )
    if failed := problem.failures.count - failed_before:
        notes.append(
            Note.warning(
                "runs_failed", f"{failed} evaluations failed, and were left out. The last: {problem.failures.last}."
            )
        )
    columns = {
        "estimate": estimate,
        "standard_error": climb.errors * factor,
        "monte_carlo_error": climb.wobble * factor,
    }
    table = pd.DataFrame(columns, pd.Index(problem.names, name="parameter"))
    rounds = pd.DataFrame(trail, columns=["J", *problem.names]).rename_axis("round")
    result = NoisyFit(problem.card.name, table, climb.cost, climb.noise, climb.converged, used, rounds, notes)
    result.problem = problem
    return result
