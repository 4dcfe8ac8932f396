"""The result of estimating a model's structure."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from planktune.assimilation.corrections import Correction
from planktune.assimilation.density import Density
from planktune.assimilation.regions import region_scores, scores
from planktune.assimilation.result import Z_95
from planktune.core import text
from planktune.core.arrays import Floats, finite_array
from planktune.core.exceptions import InputError, unknown
from planktune.core.notes import Note
from planktune.core.result import Procedure, Record
from planktune.problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

POINTS = 41  # along each variable
OFTEN = 0.2  # share of the observed times at which the filter may collapse
UNLEARNT = 0.5  # the prior's share in a correction
NOTABLE = 0.15  # rms of a correction


@dataclass(repr=False, eq=False)
class Structure(Record):
    """Corrections that were learnt, and predictions made with them but without assimilation."""

    model: str
    members: int
    collapsed: bool
    learnt: dict[str, Any]  # by parameter: its correction, density, prior value and units
    corrections: "pd.DataFrame"  # over the states that were met: the `mean`, `variation` and `scatter` of r
    scores: "pd.DataFrame"  # by variable, period and predictor
    predictions: "pd.DataFrame"  # each observation, with the `prior` model, the `mean map` and the ensemble's summary
    ensemble: Floats  # (members, observations)
    trail: "pd.DataFrame"
    notes: list[Note]
    problem: Problem = field(init=False)

    @classmethod
    def of(
        cls,
        problem: Problem,
        learnt: dict[str, Any],
        met: list[Floats],
        trail: list[Any],
        runs: dict[str, Any],
        ensemble: Floats,
        started: int,
        members: int,
    ) -> Self:
        import pandas as pd

        sizes = {}
        for (name, stored), values in zip(learnt.items(), met, strict=True):
            correction, density = _revived(stored)
            mean, sd, share = density.moments(correction.scaled(values))
            sizes[name] = text.listing(correction.on), mean.mean(), mean.std(), sd.mean(), share.mean()
        corrections = pd.DataFrame(
            list(sizes.values()), list(sizes), ["on", "mean", "variation", "scatter", "prior_share"]
        )
        lower, upper = np.quantile(ensemble, [0.025, 0.975], axis=0)
        table = pd.DataFrame(
            problem.data.columns() | runs | {"expected": ensemble.mean(axis=0), "lower": lower, "upper": upper}
        )
        found = {}
        for key, own in table[table["period"] != "spin-up"].groupby(["variable", "period"]):
            observed = own["value"].to_numpy()
            single = pd.DataFrame(
                {name: scores(observed, own[name].to_numpy()[None]) for name in ("prior", "mean map")}
            )
            found[key] = pd.concat([single.T, region_scores(observed, ensemble[:, own.index])])
        passes = pd.DataFrame(trail, columns=["log_likelihood", "effective_members", "collapsed"]).rename_axis(
            "iteration"
        )
        share, gains = passes["collapsed"].iloc[-1], passes["log_likelihood"].diff()
        notes = [
            Note.error(
                "collapsed",
                f"The last filter collapsed at {share:.0%} of the observed times, so the corrections may be wrong, and "
                "no spread is given. Use more members, `forcing_noise`, or errors with heavier tails.",
            )
        ] * bool(share > OFTEN)
        if not gains.iloc[-1] < max(0.02, 0.1 * gains.sum()):
            notes.append(Note.warning("still_rising", "The likelihood may still be rising; run more iterations."))
        if "validation" not in runs["period"]:
            notes.append(
                Note.warning(
                    "not_held_out",
                    "No observations were held back with `until`, so the scores flatter the corrections.",
                )
            )
        if len(ensemble) < started:
            notes.append(
                Note.warning(
                    "runs_failed",
                    f"{started - len(ensemble)} of the prediction's {started} members failed, and are left out.",
                )
            )
        joined = pd.concat(found, names=["variable", "period", "predictor"])
        result = cls(
            problem.card.name,
            members,
            bool(share > OFTEN),
            learnt,
            corrections.rename_axis("parameter"),
            joined,
            table,
            ensemble,
            passes,
            notes,
        )
        result.problem = problem
        return result

    def mapping(self, name: str, at: dict[str, Any] | None = None) -> "pd.DataFrame":
        """The parameter's corrected `value` and 95% limits, the mean and sd of `r`, and the prior's share in them.

        `at` gives values for its variables; by default, a grid over their ranges.
        """
        import pandas as pd

        if name not in self.learnt:
            raise unknown("correction", name, self.learnt)
        correction, density = _revived(self.learnt[name])
        if at is None:
            space: list[Any] = [
                np.geomspace if correction.is_logarithmic(each) else np.linspace for each in correction.on
            ]
            axes = [make(*correction.ranges[each], POINTS) for make, each in zip(space, correction.on, strict=True)]
            at = dict(zip(correction.on, np.meshgrid(*axes, indexing="ij"), strict=True))
        if set(at) != set(correction.on):
            raise InputError(f"the correction of {name} depends on {text.listing(correction.on)}")
        columns = np.broadcast_arrays(*(finite_array(at[each], each) for each in correction.on))
        points = np.column_stack([column.ravel() for column in columns])
        r, sd, share = density.moments(correction.scaled(points))
        sd = sd * np.nan if self.collapsed else sd
        value, *limits = (
            correction.applied(self.learnt[name]["value"], r + z * sd if z else r) for z in (0, -Z_95, Z_95)
        )
        table = {"value": value, "lower": np.minimum(*limits), "upper": np.maximum(*limits), "r": r, "sd": sd}
        return pd.DataFrame(table | {"prior_share": share}).set_index(
            [pd.Index(p, name=n) for p, n in zip(points.T, correction.on, strict=True)]
        )

    def heading(self) -> str:
        state = ", COLLAPSED and UNRELIABLE" * self.collapsed
        return f"Structure of {self.model}: {len(self.trail)} iterations of {self.members:,} particles{state}"

    def findings(self) -> list[str]:
        first, last = self.trail["log_likelihood"].iloc[[0, -1]]
        found = [f"The filter's log likelihood for each observed time went from {first:.2f} to {last:.2f}."]
        for name, row in self.corrections.sort_values("variation", ascending=False).iterrows():
            if row["prior_share"] > UNLEARNT:
                found.append(f"The record is too short to tell whether {name} needs a correction; try fewer `centres`.")
            elif row["variation"] > max(NOTABLE, row["scatter"] / 2):
                found.append(f"{name} depends on {row['on']}: its correction varies by {row['variation']:.2f} (sd).")
            elif abs(row["mean"]) > max(NOTABLE, row["scatter"] / 2):
                found.append(f"{name} needs another value, but shows no clear dependence on {row['on']}.")
            else:
                found.append(f"{name} shows no clear need of a correction.")
        efficiency: Any = self.scores["nse"].unstack()
        for (variable, period), own in efficiency.iterrows():
            if period == "validation":
                found.append(
                    f"In validation, the efficiency for {variable} is {own['prior']:.3f} for the prior model, "
                    f"{own['mean map']:.3f} with the mean corrections, and {own['expected value']:.3f} for the "
                    "ensemble's mean."
                )
        return found

    def tables(self) -> dict[str, "pd.DataFrame"]:
        maps = {f"mapping of {name}": self.mapping(name) for name in self.learnt}
        return (
            {"corrections": self.corrections, "scores": self.scores, "iterations": self.trail}
            | maps
            | {"predictions": self.predictions}
        )

    def procedure(self) -> Procedure:
        return Procedure(
            f"The model's structure was estimated after Bulygina and Gupta (2009). Corrections of "
            f"{text.listing(list(self.learnt))} "
            "were given densities conditional on the state, each a mixture of the prior and of local regressions. "
            f"These were refitted {len(self.trail)} times to the smoothed paths of a filter of {self.members:,} "
            "particles. Predictions were made without assimilation.",
            (
                "Bulygina, N. and Gupta, H. (2009). Estimating the uncertain mathematical structure of a water balance "
                "model via Bayesian data assimilation. Water Resources Research 45. doi:10.1029/2007WR006749",
            ),
        )


def _revived(stored: dict[str, Any]) -> tuple[Correction, Density]:
    arrays = {key: np.array(value) if isinstance(value, list) else value for key, value in stored["density"].items()}
    return Correction(**stored["correction"]), Density(**arrays)  # type: ignore[arg-type]
