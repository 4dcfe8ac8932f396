"""The result of a fit."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Self

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import ModelFailure
from planktune.core.notes import Note, as_warnings, notes_from_json, notes_to_json
from planktune.core.result import PointEstimate, Procedure
from planktune.fitting import methods, minima, quality
from planktune.fitting.draws import Parabola, check_parabola, gives_draws
from planktune.fitting.marginal import marginal_notes
from planktune.fitting.multistart import Search
from planktune.fitting.step_check import staircase_notes, step_notes
from planktune.problem.display import shortened
from planktune.problem.evaluator import Failures
from planktune.problem.problem import Problem
from planktune.problem.snapshots import check_unchanged, frozen, has_cost
from planktune.uncertainty.curvature import Curvature, curvature, without_errors
from planktune.uncertainty.effort import quick_to_sample

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

ABOUT_AS_WELL = 3.84  # in J: the 95% quantile of χ² with one degree of freedom
ESTIMATE_NAMES = {"map": "MAP", "log_map": "MAP in log space", "ml": "maximum likelihood"}


@dataclass(repr=False, eq=False)
class Fit(PointEstimate):
    """An estimate. Errors, residuals and curves are computed when they are first asked for.

    Attributes
    ----------
    parameters : pandas.Series
        The estimates by name. `values` has them as a dict, and `x` as an array in the order of `names`.
    cost : float
        J at the estimate.
    converged : bool
        Whether the estimate was checked to be a minimum.
    standard_errors, covariance, correlation
        From `curvature`, the Hessian at the estimate.
    residuals, quality : pandas.DataFrame
        How the model follows each observation, and each variable.
    curves : xarray.Dataset
        The fitted model on a fine grid of times.
    starts, minima : pandas.DataFrame
        Where each local fit ended, and the distinct minima among those ends.
    found : int
        How many local fits reached the least cost.
    notes : list of Note
        All that should be known before the estimates are used.
    """

    model: str
    method: str
    names: list[str]
    units: list[str]
    x: Floats
    cost: float
    converged: bool  # by our own check of the projected gradient
    remaining: float  # the fall in J that the gradient still promises
    evaluations: int  # by all local fits
    failed_runs: int
    last_failure: str
    ends: Floats  # where each local fit ended, the best first
    end_costs: Floats
    ends_converged: Mask
    found: int  # how many of them reached the least cost
    estimate: str = ""  # as pt.fit names it, where priors or random values make a difference
    settled: bool = False  # whether so many independent starts agreed that the search could stop
    scattered: int = 0  # the starts that were not the best point of a chain or population
    windows: bool = False  # whether local fits followed growing windows of time
    problem: Problem = field(init=False)  # with the cost that was minimised; absent from a fit that was loaded

    @classmethod
    def best_of(cls, search: Search, failed_runs: int) -> Self:
        problem = search.problem
        descents = search.descents
        least = min(descent.cost for descent in descents)
        slack = minima.SAME_COST * minima.cost_level(problem, least)
        ties = [descent for descent in descents if descent.cost <= least + slack]
        best = min(ties, key=lambda descent: (not descent.converged, descent.cost))
        ordered = sorted(descents, key=lambda descent: (descent is not best, descent.cost))
        result = cls(
            model=problem.card.name,
            method=search.method,
            names=problem.names,
            units=[parameter.unit for parameter in problem.free.parameters.values()],
            x=best.x,
            cost=best.cost,
            converged=best.converged,
            remaining=best.remaining,
            evaluations=sum(descent.evaluations for descent in descents),
            failed_runs=failed_runs,
            last_failure=problem.failures.last if failed_runs else "",
            ends=np.array([descent.x for descent in ordered]),
            end_costs=np.array([descent.cost for descent in ordered]),
            ends_converged=np.array([descent.converged for descent in ordered]),
            found=len(ties),
            settled=search.settled,
            scattered=search.bred.count(False),
            windows=bool(search.windows),
        )
        estimate = problem.penalty.estimate
        if estimate in ESTIMATE_NAMES and (problem.has_priors or (estimate == "ml" and problem.free.random)):
            result.estimate = estimate
        if problem.free.random:
            problem = problem.for_estimate(estimate, about=best.x)
        result.problem = frozen(problem, best.x, best.cost)
        return result

    @property
    def values(self) -> dict[str, float]:
        """The estimates as a plain dict."""
        return dict(zip(self.names, self.x.tolist(), strict=True))

    @property
    def parameters(self) -> "pd.Series[float]":
        import pandas as pd

        return pd.Series(self.x, index=self.names, name="estimate")

    def unchanged_problem(self) -> Problem:
        """The problem, once it is known to give this fit's cost still."""
        check_unchanged(self.problem, self.x, self.cost)
        return self.problem

    def as_minimised(self, problem: Problem) -> Problem:
        """`problem`, with the kind of cost that this fit minimised."""
        about = self.x if problem.free.random and self.cost < np.inf else None
        return problem.for_estimate(self.estimate or "map", about)

    def fitted_problem(self, given: Problem) -> Problem | None:
        """The problem that was fitted.

        For a fit that was loaded, that is whichever has its cost: `given`, or one that `given` was made from by
        `replace`. If none has, it is None.
        """
        if hasattr(self, "problem"):
            return self.unchanged_problem()
        for candidate in chain([given], (Problem(**arguments) for arguments in given.replaced)):
            if candidate.names != self.names:
                continue
            with suppress(ModelFailure):
                minimised = self.as_minimised(candidate)
                if has_cost(minimised, self.x, self.cost):
                    return minimised
        return None

    @cached_property
    def parabola(self) -> Parabola | None:
        """How well the covariance describes J, where that is quick to find. It is stored, for draws after loading."""
        if not gives_draws(self.curvature) or not quick_to_sample(self.problem):
            return None
        problem = self.unchanged_problem().sharing(failures=Failures())
        try:
            return check_parabola(problem, self.curvature, self.cost)
        except Exception:  # a user's function that raises away from the estimate must not keep the fit from being saved
            return None

    @cached_property
    def curvature(self) -> Curvature:
        """The Hessian, with eigenvectors, intervals and ellipses."""
        if self.converged:
            return curvature(self.unchanged_problem(), self.x)
        return without_errors(self.problem, self.x, "this is not a minimum")

    @property
    def standard_errors(self) -> "pd.Series[float]":
        """Infinite for a parameter that is not determined; NaN on a bound, or if the fit did not converge."""
        return self.curvature.standard_errors

    @property
    def covariance(self) -> "pd.DataFrame":
        return self.curvature.covariance

    @property
    def correlation(self) -> "pd.DataFrame":
        return self.curvature.correlation

    @property
    def starts(self) -> "pd.DataFrame":
        """Where each local fit ended, the best first: `cost`, `converged` and the parameters."""
        import pandas as pd

        outcomes = pd.DataFrame({"cost": self.end_costs, "converged": self.ends_converged})
        return pd.concat([outcomes, pd.DataFrame(self.ends, columns=self.names)], axis=1)

    @cached_property
    def end_minima(self) -> Indices:
        """The row of `minima` that each local fit reached, or -1."""
        return minima.label_minima(self.unchanged_problem(), self.ends, self.end_costs, self.ends_converged)

    def _lowest_ends(self) -> Indices:
        """The best converged end in each minimum."""
        converged = np.flatnonzero(self.ends_converged)
        return converged[np.unique(self.end_minima[converged], return_index=True)[1]]

    @property
    def minima(self) -> "pd.DataFrame":
        """The distinct minima, the best first: `cost`, how many `starts` found each, and the parameters."""
        cost_and_parameters = [0, *range(2, 2 + len(self.names))]  # by position, since a parameter may be called "cost"
        table = self.starts.iloc[self._lowest_ends(), cost_and_parameters].reset_index(drop=True)
        counts = np.bincount(self.end_minima[self.end_minima >= 0])
        table.insert(1, "starts", counts, allow_duplicates=True)
        return table.rename_axis("minimum")

    @cached_property
    def _error_kinds(self) -> dict[str, str]:
        return quality.error_kinds(self.problem)

    @cached_property
    def observed_units(self) -> dict[str, str]:
        """The unit of each observed variable."""
        return dict(zip(self.problem.data.variables, self.problem.data.units, strict=True))

    @cached_property
    def _fitted(self) -> int:
        """The values that use up a degree of freedom; random ones do not."""
        return len(self.names) - sum(link.columns.size for link in self.problem.free.random)

    @property
    def quality(self) -> "pd.DataFrame":
        """By variable: the share of its variance that is `explained`, `rmse`, `sigma`, and the residuals over σ."""
        return quality.quality(self.residuals, self._error_kinds)

    @cached_property
    def residuals(self) -> "pd.DataFrame":
        """Each observation with its `model` value, `sigma` and standardised `residual`."""
        return self.unchanged_problem().residuals(self.x)

    @cached_property
    def curves(self) -> "xr.Dataset":
        """The observed variables of the fitted model, on a fine grid of times."""
        import xarray as xr

        problem = self.unchanged_problem()
        try:
            return problem.simulate(self.x, variables=problem.data.variables)
        except (ModelFailure, ValueError, IndexError):  # a function that works only at the observed times
            return xr.Dataset()

    def rivals(self, within: float) -> Floats:
        """The other minima that the search found, with a cost `within` so much of the best."""
        others = self._lowest_ends()[int(self.converged) :]
        return self.ends[others[self.end_costs[others] <= self.cost + within]]

    def findings(self) -> list[str]:
        return quality.verdicts(self.residuals, self._error_kinds, self._fitted)

    def _lack_of_evidence(self) -> str:
        if not self.scattered:
            return (
                "Chains and populations are drawn to the same wide basin, so a better minimum may have been missed; "
                "without `starts`, scattered starts check them."
            )
        return (
            f"The search ended at its budget of {len(self.ends)} starts before enough of them agreed, so a better "
            "minimum may have been missed; give more `starts`."
        )

    def _search_notes(self) -> list[Note]:
        agreeing = np.count_nonzero(self.end_minima == 0) if self.converged else self.found
        summary = f"{agreeing} of {len(self.ends)} starts found the best minimum."
        if not self.settled:
            summary += f" {self._lack_of_evidence()}"
        if self.converged and len(others := self._lowest_ends()[1:]):
            rise = max(self.end_costs[others[0]] - self.cost, 0.0)
            summary += f" The search found {len(others) + 1} distinct minima; J is {rise:.3g} higher in the next."
        notes = [Note.info("search", summary) if self.settled else Note.warning("search_unsure", summary)]
        if self.converged and len(rivals := self.rivals(within=ABOUT_AS_WELL)):
            place = self.problem.free.describe(rivals[0])
            warning = f"Another minimum fits about as well, at {place}. The errors hold for the best alone."
            notes.append(Note.warning("other_minimum", warning))
        return notes

    def _bound_notes(self) -> list[Note]:
        """A warning if two standard errors reach past a bound."""
        free = self.problem.free
        reach = 2 * self.curvature.errors
        past = np.isfinite(reach) & ((self.x - reach < free.lower) | (self.x + reach > free.upper))
        if not past.any():
            return []
        listed = shortened([name] for name, is_past in zip(self.names, past, strict=True) if is_past)
        names = text.listing([str(row[0]).removeprefix("... ") for row in listed])
        warning = f"Two standard errors reach past a bound for {names}; sample the posterior for honest limits."
        return [Note.warning("errors_past_bound", warning)]

    @cached_property
    def notes(self) -> list[Note]:  # type: ignore[override]
        """All that should be known before the estimates are used."""
        notes = []
        if not self.converged:
            notes.append(
                Note.error(
                    "not_converged",
                    f"The fit has not converged: the gradient promises J a further fall of {self.remaining:.2g}. Go on "
                    "from here with start=this fit, and more max_evaluations.",
                )
            )
        if len(self.ends) > 1:
            notes += self._search_notes()
        notes += marginal_notes(self.problem)
        notes += staircase_notes(self.problem)
        notes += step_notes(self.problem, self.x)
        notes += as_warnings(self.curvature.notes)
        notes += self._bound_notes()
        if self.failed_runs:
            notes.append(
                Note.warning(
                    "runs_failed",
                    f"{self.failed_runs} runs failed on the way, and were avoided. The last: {self.last_failure}.",
                )
            )
        return notes

    def heading(self) -> str:
        state = "converged" if self.converged else "NOT CONVERGED"
        kind = f" ({ESTIMATE_NAMES[self.estimate]})" if self.estimate else ""
        title = methods.TITLES.get(self.method, self.method.replace("_", " "))
        return f"Fit of {self.model} by {title}{kind}: J = {self.cost:.7g}, {state}"

    def tables(self) -> dict[str, "pd.DataFrame"]:
        estimates = self.parameters.rename_axis("parameter").to_frame()
        estimates = estimates.assign(
            standard_error=self.curvature.errors, unit=self.units, remark=self.curvature.remarks()
        )
        tables = {"estimates": estimates, "quality": self.quality, "residuals": self.residuals, "starts": self.starts}
        return tables | ({"minima": self.minima} if len(self.ends) > 1 else {})

    def procedure(self) -> Procedure:
        search = methods.describe(self.method, self.estimate, len(self.ends), self.scattered, self.windows)
        if not self.converged:
            return search
        errors = self.curvature.procedure()
        return Procedure(f"{search.text} {errors.text}", search.references + errors.references)

    def __repr__(self) -> str:
        errors = [error if np.isfinite(error) else "-" for error in self.curvature.errors]
        rows = zip(self.names, self.x, errors, self.units, self.curvature.remarks(), strict=True)
        return text.paragraphs(
            self.heading(),
            text.table(("parameter", "estimate", "std. error", "unit", ""), shortened(rows)) if self.names else "",
            text.bullets(self.findings() + self.notes),
        )

    def to_groups(self) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        scalars = {name: getattr(self, name) for name in _SCALARS} | {"notes": json.dumps(notes_to_json(self.notes))}
        scalars |= {"error_kinds": json.dumps(self._error_kinds), "fitted": self._fitted}
        scalars |= {"parabola": json.dumps(self.parabola), "observed_units": json.dumps(self.observed_units)}
        scalars |= {"settled": int(self.settled), "scattered": self.scattered, "windows": int(self.windows)}
        group = xr.Dataset(
            {
                "estimate": ("parameter", self.x),
                "unit": ("parameter", np.array(self.units, dtype=str)),
                "end": (("start", "parameter"), self.ends),
                "end_cost": ("start", self.end_costs),
                "end_converged": ("start", self.ends_converged),
                "end_minimum": ("start", self.end_minima),
            },
            coords={"parameter": np.array(self.names, dtype=str)},
            attrs=scalars | {"converged": int(self.converged), "estimate_kind": self.estimate},
        )
        residuals = xr.Dataset.from_dataframe(self.residuals.rename_axis("observation"))
        return {"fit": group, "residuals": residuals, "curves": self.curves} | self.curvature.to_groups()

    @classmethod
    def from_groups(cls, groups: dict[str, "xr.Dataset"]) -> Self:
        group = groups["fit"]
        result = cls(
            names=group["parameter"].values.tolist(),
            units=group["unit"].values.tolist(),
            x=group["estimate"].values,
            ends=group["end"].values,
            end_costs=group["end_cost"].values,
            ends_converged=group["end_converged"].values,
            estimate=str(group.attrs.get("estimate_kind", "")),
            settled=bool(group.attrs.get("settled", False)),
            scattered=int(group.attrs.get("scattered", 0)),
            windows=bool(group.attrs.get("windows", False)),
            **{name: kind(group.attrs[name]) for name, kind in _SCALARS.items()},
        )
        residuals = groups["residuals"].to_dataframe().reset_index(drop=True)
        computed: dict[str, object] = {
            "notes": notes_from_json(json.loads(group.notes)),
            "curves": groups["curves"],
            "residuals": residuals,
        }
        computed["_error_kinds"] = json.loads(group.attrs.get("error_kinds", "{}"))
        computed["_fitted"] = int(group.attrs.get("fitted", len(result.names)))
        computed["observed_units"] = json.loads(group.attrs.get("observed_units", "{}"))
        parabola = json.loads(group.attrs.get("parabola", "null"))
        computed["parabola"] = Parabola(*parabola) if parabola else None
        if "end_minimum" in group:
            computed["end_minima"] = group["end_minimum"].values
        else:
            computed["end_minima"] = minima.label_by_place(result.ends, result.end_costs, result.ends_converged)
        computed["curvature"] = Curvature.from_groups(groups)
        vars(result).update(computed)  # fills the cached properties, which could not be computed without the problem
        return result


_SCALARS: dict[str, type] = {
    "model": str,
    "method": str,
    "cost": float,
    "converged": bool,
    "remaining": float,
    "evaluations": int,
    "failed_runs": int,
    "last_failure": str,
    "found": int,
}
