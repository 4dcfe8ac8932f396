"""`pt.reduce_model`: stepwise reduction of a nested model (Ward et al. 2013)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.exceptions import InputError, ModelFailure, finite_number, unknown
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.core.options import one_of, options
from planktune.core.parameter import Parameter
from planktune.core.result import REVIEW, Procedure, Record
from planktune.fitting.fit import fit
from planktune.fitting.result import Fit
from planktune.models.elements import values_by_element
from planktune.problem.problem import Problem
from planktune.selection import criteria as c
from planktune.selection.cross import check_problem, unconverged_note
from planktune.selection.transfer import transfer

if TYPE_CHECKING:
    import pandas as pd

RULES = c.CRITERIA | {"lrt": "the likelihood-ratio test", "f": "the F test"}
WARD = (
    "Ward, B. A., Schartau, M., Oschlies, A., Martin, A. P., Follows, M. J. and Anderson, T. R. (2013). When is a "
    "biogeochemical model too complex? Objective model reduction and selection for North Atlantic time-series sites. "
    "Prog. Oceanogr. 116, 49–65."
)


@dataclass(repr=False, eq=False)
class Reduction(Record):
    """A model, simplified one parameter at a time. The tests in `steps` are against the full model."""

    model: str
    criterion: str
    steps: "pd.DataFrame"
    parameters: "pd.DataFrame"  # the estimates after each step
    chosen: int  # the step that the criterion prefers
    free: list[str]  # what is still estimated there
    notes: list[Note]
    fits: list[Fit] = field(init=False)  # after each step; absent from a result that was loaded

    @property
    def best(self) -> Fit:
        """The fit of the chosen model, with its `.problem`."""
        return self.fits[self.chosen]

    def heading(self) -> str:
        kept, full = self.steps["k"].iloc[[self.chosen, 0]]
        return f"Stepwise reduction of {self.model}: {RULES[self.criterion]} keeps {kept} of {full} parameters"

    def findings(self) -> list[str]:
        found = [f"The data support estimates of {text.listing(self.free)}."] if self.free else []
        if self.chosen:
            rise, changes = self.steps["lrt"].iloc[self.chosen], self.steps["change"].iloc[1 : self.chosen + 1].tolist()
            found.append(f"With {text.listing(changes)}, the cost is higher by only {rise:.3g}.")
        return found

    def tables(self) -> dict[str, "pd.DataFrame"]:
        return {"steps": self.steps, "parameters": self.parameters}

    def procedure(self) -> Procedure:
        level = f", at the {c.LEVEL:.0%} level against the full model" * (self.criterion not in c.CRITERIA)
        return Procedure(
            "At each step, every remaining parameter was in turn fixed, or made common if it varied, and the others "
            "were fitted again by maximum likelihood; the change that did least harm was kept (Ward et al. 2013). "
            f"Among these models, one was chosen by {RULES[self.criterion]}{level}.",
            (WARD, c.BURNHAM, REVIEW),
        )


def _fixed_values(problem: Problem, fixed: Mapping[str, float] | None) -> dict[str, float]:
    if not problem.free.links:
        raise InputError("the problem has no free parameter to take away")
    if not isinstance(fixed := fixed or {}, Mapping):
        raise InputError(f'`fixed` must be like {{"m_P": 0}}, not {fixed!r:.60}')
    fixed = values_by_element(problem.free.layout, fixed)
    for name in fixed.keys() - problem.free.links.keys():
        raise unknown("free parameter", name, problem.free.links, "fixed")
    return {name: finite_number(value, f"the fixed value of {name}") for name, value in fixed.items()}


@options(_fixed_values, criterion=one_of(RULES))
def reduce_model(
    problem: Problem,
    best: Fit | None = None,
    fixed: Mapping[str, float] | None = None,
    *,
    criterion: str = "bic",
    seed: int | None = 0,
) -> Reduction:
    """Take away one free parameter after another, each time the one that is missed least, and choose among the steps.

    A parameter that varies is first made common. A common one is fixed at its value in `fixed`, such as the 0 that
    switches its process off, or else at its start. `best` is a fit of the full problem. `criterion` is "bic", "aic" or
    "aicc"; or "lrt" or "f", for the simplest model that this test does not reject against the full one.
    """
    import pandas as pd

    check_problem(problem, "reduce_model")
    values = _fixed_values(problem, fixed)
    fits, changes, notes = [fit(problem, best, estimate="ml", seed=seed)], ["none"], []
    if criterion == "f" and not c.has_f_test(fits[0].problem):
        raise InputError('the F test needs plain Normal or LogNormal errors; use criterion="lrt"')
    while fits[-1].problem.free.links:
        if (step := _best_step(fits[-1], values, criterion if criterion in c.CRITERIA else "aic")) is None:
            notes.append(
                Note.warning(
                    "reduction_stopped",
                    f"The model fails if any of {text.listing(list(fits[-1].problem.free.links))} is fixed.",
                )
            )
            break
        changes.append(step[0])
        fits.append(step[1])
    for place in reversed(range(len(fits) - 1)):
        fits[place] = c.no_worse(fits[place], fits[place + 1])

    rows = [{"change": change} | c.criteria(each) for change, each in zip(changes, fits, strict=True)]
    steps = pd.DataFrame([row | c.nested_tests(each, fits[0]) for row, each in zip(rows, fits, strict=True)])
    steps = steps.drop(columns=["df", "log_likelihood"]).rename_axis("step")
    steps.insert(2, "cost", [each.cost for each in fits])
    if criterion in c.CRITERIA:
        chosen = int(len(steps) - 1 - np.argmin(steps[criterion].to_numpy()[::-1]))
    else:
        chosen = int(np.flatnonzero(steps[f"p_{criterion}"] > c.LEVEL).max(initial=0))
    notes += unconverged_note([f"at step {place}" for place, each in enumerate(fits) if not each.converged])
    notes += c.doubts(fits[0])
    parameters = pd.DataFrame([each.values for each in fits]).rename_axis("step")
    result = Reduction(problem.card.name, criterion, steps, parameters, chosen, fits[chosen].names, notes)
    result.fits = fits
    return result


def _best_step(last: Fit, fixed: Mapping[str, float], criterion: str) -> tuple[str, Fit] | None:
    def work(name: str) -> tuple[float, Any]:
        simpler = _without(last.problem, name, fixed)[1]
        free, ends = simpler.free, []
        # The last estimate may have leant on the parameter that is gone, so the problem's own start is tried too.
        for start in np.clip(transfer(last.problem, last.x, simpler), free.lower, free.upper), free.start:
            try:
                ends.append(fit(simpler, start, estimate="ml"))
            except ModelFailure:
                continue
        best = max(ends, key=c.log_likelihood, default=None)
        if best is None:
            return np.inf, None
        scores = c.criteria(best)
        return scores[criterion if scores[criterion] < np.inf else "aic"], best.x

    names = list(last.problem.free.links)
    scores, ends = zip(
        *map_units(work, names, parallel=last.problem.prepared.threadsafe, label="Reducing"), strict=True
    )
    if ends[place := int(np.argmin(scores))] is None:
        return None
    change, simpler = _without(last.problem, names[place], fixed)
    return change, fit(simpler, ends[place], estimate="ml")


def _without(problem: Problem, name: str, fixed: Mapping[str, float]) -> tuple[str, Problem]:
    """The change in words, and the simpler problem. It has no priors, which take no part in these fits."""
    free, values = {}, dict(problem.description["parameters"])
    for key, link in problem.free.links.items():
        first = problem.free.parameters[key if key in problem.free.parameters else problem.names[link.columns.flat[0]]]
        start = None if key in values and key != name else first.start
        free[key] = Parameter(start, link.bounds, first.unit, vary=link.variation)
    link, start = problem.free.links[name], free[name].start
    values.pop(name, None)
    if link.columns.size > 1 or link.random:
        free[name], change = replace(free[name], vary=None), f"{name} common"
    else:
        value = fixed.get(name, start)
        del free[name]
        change = f"{name} = {value:.6g}"
        if name in problem.card.settings:
            values[name] = value
        elif value != name.startswith("factor."):
            raise InputError(
                f"{name} can only be taken away whole; give it 1 for a factor or 0 for an offset in `fixed`"
            )
    return change, problem.replace(free=free, parameters=values, priors=())
