"""`pt.identify`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.exceptions import InputError, ModelFailure, probability
from planktune.core.notes import Note
from planktune.core.options import check_options, options
from planktune.core.result import REVIEW, Procedure, Record
from planktune.fitting.fit import fit
from planktune.fitting.result import Fit
from planktune.identifiability import verdicts
from planktune.identifiability.profile import RAUE, Profile, profile
from planktune.identifiability.refit import estimate_of
from planktune.identifiability.verdicts import COMBINED, IDENTIFIED, NONE, ONE_SIDED
from planktune.identifiability.walk import FAILED
from planktune.problem.problem import Problem
from planktune.sampling.result import Posterior
from planktune.sampling.sample import sample
from planktune.uncertainty.effort import MOST_STEPS, quick_to_sample

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("hessian", "profile", "posterior")


@dataclass(repr=False, eq=False)
class Identification(Record):
    """The verdicts rest on the profile of the likelihood alone. The three intervals include any priors."""

    table: "pd.DataFrame"
    combinations: list[str]  # sentences on what is determined where single parameters are not
    disagreements: list[str]
    curves: "pd.DataFrame"  # as in a Profile, of the likelihood alone
    threshold: float
    level: float
    notes: list[Note]
    profile: Profile = field(init=False)  # these two are absent from a result that was loaded
    posterior: Posterior | None = field(init=False)

    def named(self, verdict: str) -> list[str]:
        return list(self.table.index[self.table["verdict"] == verdict])

    def heading(self) -> str:
        return f"The data identify {len(self.named(IDENTIFIED))} of {len(self.table)} parameters"

    def findings(self) -> list[str]:
        unknown = (self.table[["lower_set_by", "upper_set_by"]] == FAILED).any(axis=1)
        sure = self.table["verdict"][~unknown]
        one_sided = self.table.loc[sure.index[sure == ONE_SIDED]]
        limits = [
            f"{name} {'≥' if row['lower_set_by'] == 'data' else '≤'} {row['limit']:.3g}"
            for name, row in one_sided.iterrows()
        ]
        sentences = [
            ("The data set both limits of {}.", self.named(IDENTIFIED)),
            ("The data set one limit only: {}.", limits),
            ("The data determine {} only in combination with others.", self.named(COMBINED)),
            ("The data do not identify {}.", list(sure.index[sure == NONE])),
            ("Fits failed before a limit of {} was found, so the data may set more.", list(unknown.index[unknown])),
        ]
        found = [sentence.format(text.listing(names, verdicts.MOST_NAMED)) for sentence, names in sentences if names]
        return found + self.combinations + self.disagreements

    def tables(self) -> dict[str, "pd.DataFrame"]:
        shown = self.table[["estimate", "verdict"]].copy()
        for method in METHODS:
            limits = self.table[[f"{method}_lower", f"{method}_upper"]].to_numpy()
            if method != "posterior" or not np.isnan(limits).all():
                shown[method] = [_range(*pair) for pair in limits.tolist()]
        return {"verdicts": shown.assign(remark=self.table["remark"]), "limits": self.table.drop(columns="remark")}

    def procedure(self) -> Procedure:
        return Procedure(
            f"A parameter was called identified where its profile likelihood (Raue et al. 2009) rose by "
            f"{self.threshold:.3g} on both sides within its bounds, and would have done so without the bounds of "
            f"others. The {100 * self.level:g}% intervals were compared with those from the Hessian"
            f"{' and the posterior' * bool(self.table['posterior_lower'].notna().any())} (Schartau et al. 2017).",
            (RAUE, REVIEW),
        )


def _range(lower: float, upper: float) -> str:
    """With enough digits to tell the limits apart."""
    if not (abs(lower) < np.inf or abs(upper) < np.inf):
        return "-"
    narrow = max(abs(lower), abs(upper)) / (upper - lower) if 0 < upper - lower < np.inf else 1.0
    digits = int(np.clip(np.log10(narrow) + 3, 4, 12))
    return f"{lower:.{digits}g} to {upper:.{digits}g}"


def _check_parameters(problem: Problem, parameters: Sequence[str] | None) -> None:
    check_options(profile, problem=problem, parameters=parameters)


@options(_check_parameters, level=probability)
def identify(
    problem: Problem,
    best: Fit | Mapping[str, float] | Sequence[float],
    posterior: Posterior | bool | None = None,
    *,
    parameters: Sequence[str] | None = None,
    level: float = 0.95,
    seed: int | None = 0,
) -> Identification:
    """A verdict on each parameter, with the intervals from the Hessian, the profile and the posterior side by side.

    Without a `posterior`, one is sampled for a small card or pt.EquationModel; True always samples, and False never.
    """
    import pandas as pd

    if isinstance(posterior, Posterior) and posterior.names != getattr(problem, "names", None):
        raise InputError("the posterior has other parameters than the problem")
    stated = alone = profile(problem, best, parameters, level=level)
    searched = best if isinstance(best, Fit) and len(best.ends) > 1 and not stated.improved else None
    best, notes = stated.best, list(stated.notes)
    if problem.has_priors and best.estimate != "ml":
        alone = profile(problem, fit(problem, best, estimate="ml"), parameters, level=level)
        notes = [note for note in notes if note.code != "includes_priors"]
    posterior = _posterior(problem, best, searched, posterior, seed, notes)

    names = list(stated.intervals.index)
    judged, combinations = verdicts.judge(alone, stated)
    limits: dict[str, Any] = {
        "hessian": best.curvature.intervals(level).loc[names].to_numpy(),
        "profile": stated.intervals[["lower", "upper"]].to_numpy(),
        "posterior": np.full((len(names), 2), np.nan),
    }
    if posterior is not None and posterior.converged:
        limits["posterior"] = posterior.samples[names].quantile([(1 - level) / 2, (1 + level) / 2]).to_numpy().T
    columns = {
        f"{method}_{side}": limits[method][:, i] for method in METHODS for i, side in enumerate(("lower", "upper"))
    }
    table = pd.concat([stated.intervals["estimate"], judged["verdict"], pd.DataFrame(columns, judged.index)], axis=1)
    table = table.join(judged.drop(columns="verdict"))
    differ = verdicts.disagreements(table)
    result = Identification(table, combinations, differ, alone.curves, alone.threshold, level, notes)
    result.profile, result.posterior = stated, posterior
    return result


def _posterior(
    problem: Problem,
    best: Fit,
    searched: Fit | None,
    given: Posterior | bool | None,
    seed: int | None,
    notes: list[Note],
) -> Posterior | None:
    if given is False:
        return None
    if given is None and not quick_to_sample(problem):
        notes.append(
            Note.info(
                "no_posterior", "No posterior was sampled, since that could take long; pass one, or posterior=True."
            )
        )
        return None
    try:
        posterior = given if isinstance(given, Posterior) else _sample_all_modes(problem, best, searched, seed)
    except (InputError, ModelFailure) as error:
        notes.append(Note.warning("posterior_failed", f"There is no posterior: {error}."))
        return None
    if not posterior.converged:
        notes.append(
            Note.warning(
                "posterior_failed", f"The posterior has not converged, so it gives no intervals. {posterior.notes[0]}"
            )
        )
    return posterior


def _sample_all_modes(problem: Problem, best: Fit, searched: Fit | None, seed: int | None) -> Posterior:
    """Chains start in the other minima only if their start is a search that knows of them."""
    if searched is None:
        searched = fit(problem, estimate=estimate_of(best))
    start = searched if searched.cost < best.cost + 1 else best
    return sample(problem, start, seed=seed, max_steps=MOST_STEPS)
