"""The result of a projection."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from planktune.core.notes import Note
from planktune.core.result import Procedure, Record

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

SHOWN = ["median", "lower", "upper", "mean", "sd"]
MOST_FINDINGS = 12
_SETS = ("bands", "baseline", "difference")


@dataclass(repr=False, eq=False)
class Projection(Record):
    """Each Dataset has a variable for each quantity, by `statistic`, [experiment] and [time].

    The statistics are mean, sd, lower, lower_quartile, median, upper_quartile and upper. A difference also has
    `positive`, the share of members in which it is above 0.
    """

    model: str
    source: str  # of the members, in words
    level: float
    members: "pd.DataFrame"  # each one's parameters, its quantities that do not vary in time, and why it failed
    notes: list[Note]
    bands: "xr.Dataset"
    baseline: "xr.Dataset | None" = None
    difference: "xr.Dataset | None" = None  # scenario less baseline, member by member

    @property
    def failed(self) -> "pd.DataFrame":
        """The members that are left out of the bands, with the reason."""
        return self.members[self.members.iloc[:, -1] != ""].dropna(axis=1)

    def summary(self) -> "pd.DataFrame":
        """Each quantity; at its last time, if it varies in time."""
        return _last(self.bands)

    def heading(self) -> str:
        failed = f", of which {len(self.failed):,} FAILED" if len(self.failed) else ""
        return f"Projection of {self.model}: {len(self.members):,} {self.source}{failed}; {self.level * 100:g}% bands"

    def findings(self) -> list[str]:
        """With a baseline, how each quantity changes; without, the derived numbers."""
        table = _last(self.bands if self.difference is None else self.difference).reset_index()
        timeless = table["time"].isna()
        if timeless.any() or self.difference is None:
            table = table[timeless]
        sentences = []
        for _, row in table.head(MOST_FINDINGS).iterrows():
            name = row["quantity"]
            if row.get("experiment"):
                name += f" in {row['experiment']}"
            if not math.isnan(row["time"]):
                name += f" at time {row['time']:g}"
            size = f"{row['median']:.3g} {row['unit']}".strip() + f" ({row['lower']:.3g} to {row['upper']:.3g})"
            if self.difference is None:
                sentences.append(f"{name} is {size}.")
            elif row["lower"] == row["upper"] == 0:
                sentences.append(f"{name} is as in the baseline.")
            else:
                sentences.append(
                    f"{name} {_direction(row['lower'], row['upper'])}: it differs from the baseline by {size}."
                )
        return sentences

    def tables(self) -> dict[str, "pd.DataFrame"]:
        tables = {"summary": self.summary()}
        if self.baseline is not None and self.difference is not None:
            tables |= {"difference": _last(self.difference), "baseline": _last(self.baseline)}
        if len(self.failed):
            tables["failed"] = self.failed
        return tables

    def procedure(self) -> Procedure:
        sentences = [f"The model was run for {len(self.members):,} {self.source}."]
        if self.difference is not None:
            sentences.append("Each also ran under the baseline, and differences were taken member by member.")
        if len(self.failed):
            sentences.append(f"{len(self.failed):,} failed, and are left out.")
        sentences.append(
            f"Bands hold the central {self.level * 100:g}% of the members at each time. They show the uncertainty of "
            "the parameters, not that of measurements, forcing or the model's form."
        )
        return Procedure(" ".join(sentences))

    def to_groups(self) -> dict[str, "xr.Dataset"]:
        """NetCDF does not take every name, so the quantities are numbered."""
        groups = super().to_groups()
        for key in groups.keys() & set(_SETS):
            named = groups[key].assign({name: array.assign_attrs(quantity=name) for name, array in groups[key].items()})
            groups[key] = named.rename({name: f"quantity_{index}" for index, name in enumerate(named)})
        return groups

    @classmethod
    def from_groups(cls, groups: dict[str, "xr.Dataset"]) -> Self:
        groups = dict(groups)
        for key in groups.keys() & set(_SETS):
            groups[key] = groups[key].rename({name: array.attrs.pop("quantity") for name, array in groups[key].items()})
        return super().from_groups(groups)


def _direction(lower: float, upper: float) -> str:
    if lower > 0:
        return "rises"
    if upper < 0:
        return "falls"
    return "may rise or fall"


def _last(bands: "xr.Dataset") -> "pd.DataFrame":
    """A row for each quantity and experiment, at the last time that the quantity has."""
    import pandas as pd

    rows: list[dict[str, Any]] = []
    shown = [*SHOWN, "positive"] if "positive" in bands["statistic"] else SHOWN
    for name, array in bands.items():
        last = array.dropna("time", how="all").isel(time=-1) if "time" in array.dims else array
        by_experiment = last.transpose("experiment", ...).dropna("experiment") if "experiment" in last.dims else [last]
        for band in by_experiment:
            experiment = str(band["experiment"].item()) if "experiment" in band.coords else ""
            time = float(band["time"]) if "time" in band.coords else math.nan
            values = dict(zip(shown, band.sel(statistic=shown).values.tolist(), strict=True))
            rows.append(
                {"quantity": name, "experiment": experiment, "time": time, **values, "unit": array.attrs["units"]}
            )
    table = pd.DataFrame(rows)
    if "experiment" in bands.dims:
        return table.set_index(["quantity", "experiment"])
    return table.drop(columns="experiment").set_index("quantity")
