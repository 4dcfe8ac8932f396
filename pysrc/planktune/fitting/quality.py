"""How well a fitted model follows each observed variable."""

from typing import TYPE_CHECKING

import numpy as np

from planktune.core import text
from planktune.problem.problem import Problem
from planktune.uncertainty.residuals import SIGNIFICANT, TOO_LARGE

if TYPE_CHECKING:
    import pandas as pd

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

    rows = {}
    for name, own in residuals.groupby("variable", sort=False):
        measured = own[own["limit"].isna()] if "limit" in own else own
        errors, variance = ((measured["value"] - measured["model"]) ** 2).mean(), _variance_to_explain(measured)
        rows[name] = {
            "values": len(own),
            "explained": 1 - errors / variance if measured["value"].nunique() > 2 else np.nan,
            "rmse": np.sqrt(errors),
            "sigma": own["sigma"].median(),
            "sigma_is": kinds.get(str(name), ""),
            "mean_residual": _without_rounded_zeros(own)["residual"].mean(),
            "rms_residual": np.sqrt((own["residual"] ** 2).mean()),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("variable")


def verdicts(residuals: "pd.DataFrame", kinds: dict[str, str], fitted: int) -> list[str]:
    """A sentence on each variable, and first one on all. `fitted` values take their share of the degrees of freedom."""
    sentences, missed, left = [], [], 1 - fitted / len(residuals)
    if left <= 0:
        return ["There are no more observations than free values, so the residuals cannot show whether the model fits."]
    for name, row in quality(residuals, kinds).iterrows():
        count, kind, spare = row["values"], row["sigma_is"], max(row["values"] * left, 1.0)
        ratio = float(row["rms_residual"] * np.sqrt(count / spare))
        if kind.startswith("estimated"):
            varies = residuals.loc[residuals["variable"] == name, "sigma"].nunique() > 1
            size = f"{'typically ' * varies}{row['sigma']:.3g}{' in its logarithm' * kind.endswith('ln')}"
            parts = [f"{name} scatters about the model with an estimated σ of {size}"]
        elif kind != "stated":
            parts = [f"{name} scatters about the model by {ratio:.2f} times the given σ"]
        elif ratio**2 > max(TOO_LARGE, 1 + SIGNIFICANT * np.sqrt(2 / spare)):
            missed.append(str(name))
            parts = [f"{name} is not fitted within its errors: residuals are {ratio:.2g} times the stated σ"]
        elif ratio**2 < min(0.25, 1 - SIGNIFICANT * np.sqrt(2 / spare)):
            parts = [f"{name} is fitted more closely than its errors imply: residuals are {ratio:.2g} times σ"]
        else:
            parts = [f"{name} is fitted {'about ' * (ratio > 1.1)}within its errors: residuals are {ratio:.2g} times σ"]
        rows = residuals[residuals["variable"] == name]
        if row["explained"] > 0:
            parts.append(f"the model explains {np.floor(100 * row['explained'] + 1e-6):.0f}% of its variance")
        elif row["explained"] <= 0:
            mean = "each experiment's mean" if _within_experiments(rows) else "the data's mean"
            parts.append(f"the model does no better than {mean}")
        offset = row["mean_residual"]
        informative = _without_rounded_zeros(rows)["residual"]
        standard_error = np.sqrt((informative**2).mean() / len(informative))
        if abs(offset) > max(OFFSET if kind == "stated" else 0, SIGNIFICANT * standard_error):
            parts.append(f"it runs too {'low' if offset > 0 else 'high'}, by {abs(offset):.2g} σ on average")
        sentences.append("; ".join(parts) + ".")
    if "stated" not in kinds.values() or len(kinds) < 2:
        return sentences
    if missed:
        return [f"The model does not fit {text.listing(missed)} within the stated errors.", *sentences]
    return ["The model fits the data within their stated errors.", *sentences]
