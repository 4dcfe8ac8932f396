"""The result of a sensitivity analysis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Mask
from planktune.core.notes import Note
from planktune.core.result import Procedure, Record
from planktune.problem.quantities import Quantity, labels
from planktune.sensitivities.estimate import Estimate
from planktune.sensitivities.procedures import PROCEDURES

if TYPE_CHECKING:
    import pandas as pd

MAIN = {"local": "relative", "morris": "mu_star", "sobol": "total"}
TITLES = {"local": "Local sensitivity", "morris": "Morris screening", "sobol": "Sobol indices"}
WIDE = 0.1  # half an interval of a Sobol index
NEGLIGIBLE = {"local": 0.01, "morris": 0.05, "sobol": 0.01}  # of the largest; for Sobol, of the variance
INTERACTING = 0.1


@dataclass(repr=False, eq=False)
class Sensitivity(Record):
    """Indices by parameter. Each has `NAME_lower` and `NAME_upper` beside it, where there are intervals."""

    model: str
    method: str
    level: float
    runs: int
    varied: dict[str, str]  # by parameter: its distribution, or the value at which derivatives were taken
    units: dict[str, str]  # by quantity
    time_unit: str
    columns: list[str]
    values: Floats  # (columns, parameters, places)
    axes: dict[str, dict[str, list[str] | list[float]]]  # by quantity: its experiments and times
    constant: Mask  # by place: each value of each quantity, and then each quantity as a whole
    notes: list[Note]

    @classmethod
    def of(
        cls,
        model: str,
        time_unit: str,
        method: str,
        level: float,
        varied: dict[str, str],
        quantities: Sequence[Quantity],
        estimate: Estimate,
        notes: list[Note],
    ) -> Self:
        result = cls(
            model,
            method,
            level,
            estimate.runs,
            varied,
            {each.name: each.unit for each in quantities},
            time_unit,
            list(estimate.columns),
            np.array(list(estimate.columns.values())),
            {each.name: {axis: np.asarray(at).tolist() for axis, at in each.axes.items()} for each in quantities},
            estimate.constant,
            estimate.notes + notes,
        )
        result.notes += result._checks(quantities)
        return result

    def _checks(self, quantities: Sequence[Quantity]) -> list[Note]:
        notes, first = [], 0
        places: dict[str, list[str]] = {}
        for each, throughout in zip(quantities, self.constant[-len(quantities) :], strict=True):
            own = self.constant[first : first + int(np.prod(each.shape))]
            first += len(own)
            if throughout:
                places.setdefault("", []).append(each.name)
            elif own.any() and self.method != "local":
                times: Floats = np.unique(np.resize(each.axes.get("time", np.arange(len(own))), len(own))[own])
                when = (
                    f"at time {times[0]:g}"
                    if len(times) == 1 and "time" in each.axes
                    else f"in {own.sum()} of {len(own)} values"
                )
                places.setdefault(f" {when}", []).append(each.name)
        for when, names in places.items():
            what = "Every derivative" if self.method == "local" else "The variance"
            notes.append(
                Note.info(
                    "constant_output", f"{what} is zero for {text.listing(names)}{when}, so there are no indices."
                )
            )
        if self.method == "sobol":
            pooled = dict(zip(self.columns, self.values[..., -len(quantities) :], strict=True))
            if (half := max((pooled[f"{name}_upper"] - pooled[name]).max() for name in ("first", "total"))) > WIDE:
                notes.append(
                    Note.warning(
                        "few_runs",
                        f"Some indices are uncertain by ±{half:.2g}, and their intervals are then rough too. Give more "
                        "`runs`; if a few extreme runs make most of the variance, narrow the ranges.",
                    )
                )
        return notes

    def _table(self, places: "pd.DataFrame", first: int) -> "pd.DataFrame":
        import pandas as pd

        kept = np.flatnonzero(~self.constant[first : first + len(places)] | (self.method == "local" and first == 0))
        rows = places.iloc[np.repeat(kept, len(self.varied))].assign(parameter=list(self.varied) * len(kept))
        values = self.values[..., first + kept].T.reshape(-1, len(self.columns))
        return pd.DataFrame(values, pd.MultiIndex.from_frame(rows), self.columns)

    @property
    def by_quantity(self) -> "pd.DataFrame":
        """By quantity and parameter, pooled over time and experiments."""
        import pandas as pd

        return self._table(pd.DataFrame({"quantity": list(self.axes)}), len(self.constant) - len(self.axes))

    @property
    def indices(self) -> "pd.DataFrame":
        """As `by_quantity`, but by parameter alone if there is one quantity."""
        return self.by_quantity.droplevel("quantity") if len(self.axes) == 1 else self.by_quantity

    @property
    def course(self) -> "pd.DataFrame":
        """A row for each `quantity`, `experiment`, `time` and `parameter`, of the quantities that have such axes."""
        table = self._table(labels([Quantity(name, "", axes) for name, axes in self.axes.items()]), 0).reset_index()
        return table[table["quantity"].isin([name for name, axes in self.axes.items() if axes])].reset_index(drop=True)

    def heading(self) -> str:
        subject = text.listing(list(self.axes)) if len(self.axes) <= 6 else f"{len(self.axes)} quantities"
        intervals = f", with {self.level * 100:g}% intervals" * (f"{MAIN[self.method]}_lower" in self.columns)
        runs = f": {self.runs:,} runs" * (self.runs > 1)
        return f"{TITLES[self.method]} of {subject} in {self.model}{runs}{intervals}"

    def findings(self) -> list[str]:
        main, sentences = MAIN[self.method], []
        table = self.by_quantity
        idle = set(self.varied) if len(table) else set()
        for name, rows in table.groupby("quantity", sort=False):
            own = rows.droplevel("quantity")
            sizes = own[main].abs().sort_values(ascending=False, kind="stable")
            leaders = sizes[sizes >= 0.2 * sizes.iloc[0]].head(3)
            named = text.listing([f"{each} ({own[main][each]:.2g})" for each in leaders.index])
            sentence = f"{'The cost' if name == 'cost' else str(name)} depends most on {named}."
            if self.method == "sobol" and (own["total_lower"] - own["first_upper"]).max() > 0:
                joint = min(1 - own["first"].sum(), (own["total"] - own["first"]).sum() / 2)
                sentence += f" Interactions make about {joint:.0%} of its variance." * bool(joint > INTERACTING)
            if self.method == "morris":
                bent = [each for each in leaders.index if own["sigma"][each] > 0.5 * sizes[each]]
                sentence += f" For {text.listing(bent)}, the effect is nonlinear or depends on others." if bent else ""
            sentences.append(sentence)
            reach = own.filter(regex=f"^{main}").abs().max(axis=1)
            idle &= set(own.index[reach < NEGLIGIBLE[self.method] * (1 if self.method == "sobol" else sizes.iloc[0])])
        if idle:
            where = "at this point" if self.method == "local" else "over these ranges"
            where += ", on average through time" * any("time" in axes for axes in self.axes.values())
            listed = text.listing([name for name in self.varied if name in idle])
            sentences.append(f"{listed} hardly matter{'s' * (len(idle) == 1)} {where}.")
        return sentences

    def tables(self) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        varied = pd.Series(self.varied, name="value" if self.method == "local" else "distribution")
        return {"indices": self.indices, "parameters": varied.rename_axis("parameter").to_frame()}

    def procedure(self) -> Procedure:
        method, intervals, pooling = PROCEDURES[self.method]
        parts = [method] + [intervals] * (self.runs > 1) + [pooling] * any(self.axes.values())
        words = " ".join(part.text for part in parts).format(runs=self.runs, draws=self.runs - 1)
        return Procedure(words, tuple(reference for part in parts for reference in part.references))

    def __repr__(self) -> str:
        """Several quantities stand side by side, with their main index alone."""
        table, main = self.indices, MAIN[self.method]
        caption = ""
        if len(self.axes) > 1 and len(table):
            table = table[main].unstack("quantity", sort=False).rename_axis(columns=None)
            caption = f"`{main}`, over all times; `.indices` has the rest."
        shown = text.frame(table.map(lambda value: float(f"{value:.3g}")), 200) if len(table) else ""
        return text.paragraphs(self.heading(), shown, caption, text.bullets(self.findings() + self.notes))
