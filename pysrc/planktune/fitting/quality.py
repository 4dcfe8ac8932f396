"""How well a fitted model follows each observed variable."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from planktune.core import text
from planktune.problem.problem import Problem
from planktune.uncertainty.residuals import SIGNIFICANT, TOO_LARGE

if TYPE_CHECKING:
    import pandas as pd

ESTIMATED_KINDS = ("estimated", "estimated, ln")
TOO_SMALL = 0.25  # reduced χ²
OFFSET = 0.3  # mean standardised residual that is worth a remark


def error_kinds(problem: Problem) -> dict[str, str]:
    """By variable, whether its σ is "stated", "estimated" or "rescaled"; "estimated, ln" is on a logarithmic scale."""
    kinds: dict[str, str] = {}
    for term in problem.likelihood.terms:
        kind = "rescaled" if term.rescale else "estimated" if term.estimated or term.fitted_widths else "stated"
        if term.estimated and term.logarithmic:
            kind += ", ln"
        for variable in np.unique(problem.data.variable[term.rows]):
            kinds.setdefault(problem.data.variables[variable], kind)
    return kinds


def _within_experiments(measured: "pd.DataFrame") -> bool:
    """Whether one variable is judged against each experiment's own mean: if there are several, with courses in time."""
    times = measured.groupby("experiment")["time"].nunique()
    return len(times) > 1 and times.max() > 1


def _variance_to_explain(measured: "pd.DataFrame") -> float:
    """The levels of the experiments are taken out, since a flat line for each would explain those."""
    if not _within_experiments(measured):
        return float(measured["value"].var(ddof=0))
    by_experiment = measured.groupby("experiment")["value"]
    if by_experiment.nunique().max() == 1:
        return np.nan
    return float(((measured["value"] - by_experiment.transform("mean")) ** 2).mean())


def _without_rounded_zeros(rows: "pd.DataFrame") -> "pd.DataFrame":
    """A 0 may be any amount too small to report. A model that is as small cannot be called high or low there."""
    if rows["value"].min() != 0:
        return rows
    least_reported = rows["value"][rows["value"] > 0].min()
    return rows[~((rows["value"] == 0) & rows["model"].between(0, least_reported / 2))]


def quality(residuals: "pd.DataFrame", kinds: dict[str, str]) -> "pd.DataFrame":
    """By variable. Values below a detection limit count in the residuals, but not in `explained` or `rmse`."""
    import pandas as pd

    table = {}
    for name, rows in residuals.groupby("variable", sort=False):
        measured = rows[rows["limit"].isna()] if "limit" in rows else rows
        mean_squared_error = ((measured["value"] - measured["model"]) ** 2).mean()
        variance = _variance_to_explain(measured)
        table[name] = {
            "values": len(rows),
            "explained": 1 - mean_squared_error / variance if measured["value"].nunique() > 2 else np.nan,
            "rmse": np.sqrt(mean_squared_error),
            "sigma": rows["sigma"].median(),
            "sigma_is": kinds.get(str(name), ""),
            "mean_residual": _without_rounded_zeros(rows)["residual"].mean(),
            "rms_residual": np.sqrt((rows["residual"] ** 2).mean()),
        }
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("variable")


def verdicts(residuals: "pd.DataFrame", kinds: dict[str, str], fitted: int) -> list[str]:
    """A sentence on each variable, and first one on all. `fitted` values take their share of the degrees of freedom."""
    spare_share = 1 - fitted / len(residuals)
    if spare_share <= 0:
        return ["There are no more observations than free values, so the residuals cannot show whether the model fits."]
    sentences = []
    misfitted = []
    for name, row in quality(residuals, kinds).iterrows():
        rows = residuals[residuals["variable"] == name]
        scatter = _Scatter.of(row, spare_share)
        if row["sigma_is"] in ESTIMATED_KINDS:
            opening = _on_estimated_sigma(row, varies=rows["sigma"].nunique() > 1)
        elif row["sigma_is"] == "stated":
            opening = _on_stated_sigma(scatter)
            if scatter.is_too_large:
                misfitted.append(str(name))
        else:
            opening = f"scatters about the model by {scatter.ratio:.2f} times the given σ"
        clauses = [f"{name} {opening}", _on_variance(row["explained"], rows), _on_bias(row, rows)]
        sentences.append("; ".join(filter(None, clauses)) + ".")

    if "stated" not in kinds.values() or len(kinds) < 2:
        return sentences
    if misfitted:
        return [f"The model does not fit {text.listing(misfitted)} within the stated errors.", *sentences]
    return ["The model fits the data within their stated errors.", *sentences]


class _Scatter(NamedTuple):
    """One variable's residuals against its σ, by the reduced χ²."""

    ratio: float  # the root of the reduced χ²
    margin: float  # by which chance may move the reduced χ² from 1

    @classmethod
    def of(cls, row: "pd.Series[Any]", spare_share: float) -> "_Scatter":
        degrees_of_freedom = max(row["values"] * spare_share, 1.0)
        ratio = float(row["rms_residual"] * np.sqrt(row["values"] / degrees_of_freedom))
        return cls(ratio, SIGNIFICANT * np.sqrt(2 / degrees_of_freedom))

    @property
    def is_too_large(self) -> bool:
        return self.ratio**2 > max(TOO_LARGE, 1 + self.margin)

    @property
    def is_too_small(self) -> bool:
        return self.ratio**2 < min(TOO_SMALL, 1 - self.margin)


def _on_estimated_sigma(row: "pd.Series[Any]", varies: bool) -> str:
    size = f"{row['sigma']:.3g}"
    if varies:
        size = f"typically {size}"
    if row["sigma_is"] == "estimated, ln":
        size += " in its logarithm"
    return f"scatters about the model with an estimated σ of {size}"


def _on_stated_sigma(scatter: _Scatter) -> str:
    residuals = f"residuals are {scatter.ratio:.2g} times"
    if scatter.is_too_large:
        return f"is not fitted within its errors: {residuals} the stated σ"
    if scatter.is_too_small:
        return f"is fitted more closely than its errors imply: {residuals} σ"
    if scatter.ratio > 1.1:
        return f"is fitted about within its errors: {residuals} σ"
    return f"is fitted within its errors: {residuals} σ"


def _on_variance(explained: float, rows: "pd.DataFrame") -> str:
    if np.isnan(explained):
        return ""
    if explained <= 0:
        mean = "each experiment's mean" if _within_experiments(rows) else "the data's mean"
        return f"the model does no better than {mean}"
    return f"the model explains {np.floor(100 * explained + 1e-6):.0f}% of its variance"


def _on_bias(row: "pd.Series[Any]", rows: "pd.DataFrame") -> str:
    """Nothing, unless the mean residual is significant and, against a stated σ, also large."""
    bias = row["mean_residual"]
    least_of_note = OFFSET if row["sigma_is"] == "stated" else 0.0
    informative = _without_rounded_zeros(rows)["residual"]
    standard_error = np.sqrt((informative**2).mean() / len(informative))
    if not abs(bias) > max(least_of_note, SIGNIFICANT * standard_error):
        return ""
    direction = "low" if bias > 0 else "high"
    return f"it runs too {direction}, by {abs(bias):.2g} σ on average"
