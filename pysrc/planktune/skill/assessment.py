"""`pt.skill.assess`: the measures of skill together, for arrays, results and matched observations."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.exceptions import InputError, unknown
from planktune.core.notes import Note
from planktune.core.result import Draws, Result
from planktune.skill import draws, ensembles, multivariate
from planktune.skill.pairs import aligned, with_gaps
from planktune.skill.result import Skill
from planktune.skill.univariate import scored

if TYPE_CHECKING:
    import pandas as pd

FITTED = Note.info(
    "not_held_out", "These are the data that were fitted; pt.cross_validate shows the skill away from them."
)
MEMBERS = 199
PERIODS = ("year", "month")


def assess(
    source: Any,
    modelled: Any = None,
    *,
    by: str | Sequence[str] = (),
    log: bool | Sequence[str] = False,
    seed: int | None = 0,
) -> Skill:
    """The skill for each variable, with Taylor, target and other diagrams.

    `source` is a Fit, Posterior, CrossValidation or Comparison, or a table with `value` and `model`, as from `match`;
    or a dict of those, to compare models. Or it is the observed values, as an array or a table with a column for each
    variable, and `modelled` is the like, or a dict of them by model. `by` names columns that split the scores, such
    as "experiment", or "year" or "month" for dates. With `log`, all variables or those listed are scored as log10.
    """
    import pandas as pd

    if modelled is not None:
        several = isinstance(modelled, Mapping) and not isinstance(source, Mapping)
        tables = {
            str(name): _from_arrays(source, each) for name, each in (modelled if several else {"": modelled}).items()
        }
    else:
        sources = source if isinstance(source, Mapping) and source else {"": source}
        tables = {str(name): _from_result(each, seed) for name, each in sources.items()}
    notes = [note for table in tables.values() for note in table.attrs.get("notes", [])]
    units = {name: unit for table in tables.values() for name, unit in table.attrs.get("units", {}).items()}
    counts, spreads = (_gathered(tables, key) for key in ("counts", "ensemble"))
    method = next(iter(tables.values())).attrs.get("method", "")
    named = ["source"] * (len(tables) > 1)
    pairs = pd.concat([table.assign(**dict.fromkeys(named, name)) for name, table in tables.items()], ignore_index=True)
    pairs.attrs = {}
    for key in "value", "model":
        pairs[key] = with_gaps(pairs[key], "observed" if key == "value" else "modelled")
    if "limit" in pairs and pairs["limit"].notna().any():
        pairs["model"] = pairs["model"].mask(pairs["model"] < pairs["limit"], pairs["limit"])
        notes.append(
            Note.info(
                "detection_limit",
                "Where an observation is below a detection limit, a value on either side counts as at least that.",
            )
        )
    logged = _logarithms(pairs, log, notes)

    keys = [by] if isinstance(by, str) else list(by)
    for key in keys:
        if key not in pairs and key in PERIODS and "time" in pairs and pairs["time"].dtype.kind == "M":
            pairs[key] = getattr(pairs["time"].dt, key)
        if key not in pairs or key in ("value", "model"):
            raise unknown(
                "column to split by called", key, [str(name) for name in pairs if name not in ("value", "model")]
            )
    keys = list(dict.fromkeys([*named, "variable", *keys]))
    scores = scored(pairs.sort_values([key for key in keys if key in PERIODS], kind="stable"), keys)
    # A percentage of a sum of logarithms would depend on the unit.
    scores.loc[scores.index.isin(logged, level="variable"), ["pbias", "pbias_category"]] = np.nan, "undefined"
    pairs = pairs.dropna(subset=["value", "model"]).reset_index(drop=True)
    if named and (pd.crosstab(pairs["source"], pairs["variable"]).nunique() > 1).any():
        notes.append(
            Note.warning(
                "unlike_observations",
                "The models are scored on different observations (see n), so their scores are not like for like.",
            )
        )
    result = Skill(scores, pairs, counts, spreads, pd.DataFrame(), units, logged, method, list(dict.fromkeys(notes)))
    result.patterns = _patterns(result, seed)
    return result


def _from_arrays(observed: Any, modelled: Any) -> "pd.DataFrame":
    import pandas as pd

    if isinstance(observed, Mapping | pd.DataFrame):
        for name in observed:
            if not isinstance(modelled, Mapping | pd.DataFrame) or name not in modelled:
                raise InputError(f"{name} is observed, but the modelled values have no variable of that name")
        series = {str(name): aligned(observed[name], modelled[name]) for name in observed}
    else:
        series = {str(getattr(observed, "name", None) or "value"): aligned(observed, modelled)}
    tables = [
        pd.DataFrame({"sample": np.arange(data.size), "variable": name, "value": data.ravel(), "model": model.ravel()})
        for name, (data, model) in series.items()
    ]
    if not tables:
        raise InputError("the observed values have no variable")
    return pd.concat(tables)


def _from_result(source: Any, seed: int | None) -> "pd.DataFrame":
    import pandas as pd

    if isinstance(source, Draws):
        return _from_posterior(source, seed)
    table = getattr(source, "residuals", getattr(source, "predictions", None)) if isinstance(source, Result) else source
    if not isinstance(table, pd.DataFrame) or not {"value", "model"} <= set(table):
        raise InputError(
            "give observed and modelled values; or a fit, posterior, cross-validation or comparison; or a table with "
            f"the columns `value` and `model`; not {source!r:.60}"
        )
    table = table.assign(variable=table.get("variable", "value"))
    if hasattr(source, "observed_units"):  # a fit, which may have been loaded
        table.attrs["notes"] = [FITTED]
        table.attrs["units"] = source.observed_units
    elif problem := getattr(source, "problem", None):
        table.attrs["notes"] = [FITTED]
        table.attrs["units"] = dict(zip(problem.data.variables, problem.data.units, strict=True))
    elif isinstance(units := getattr(source, "units", None), dict) and isinstance(source, Result):
        table.attrs["units"] = units
    return table


def _from_posterior(posterior: Any, seed: int | None) -> "pd.DataFrame":
    """The model is the mean of the draws' runs. The ensemble is those runs with errors drawn about them."""
    import pandas as pd

    if not hasattr(posterior, "problem"):
        raise InputError(
            "this result lacks its Problem, as one that was loaded does, so its model cannot be run; give it one, as "
            "in result.problem = problem"
        )
    problem, random = posterior.problem, np.random.default_rng(seed)
    values = draws.likelihood_values(problem, draws.some_draws(posterior, MEMBERS))
    members = np.concatenate([problem.likelihood.draw(each, random, 1) for each in values])
    table = pd.DataFrame(problem.data.columns()).assign(model=values[:, : len(problem.data)].mean(axis=0))
    if problem.data.limit is not None:
        members = np.fmax(members, problem.data.limit)
    table.attrs["units"] = dict(zip(problem.data.variables, problem.data.units, strict=True))
    table.attrs["ensemble"] = {
        name: ensembles.ensemble(own["value"], members[:, own.index]).to_dict()
        for name, own in table.groupby("variable", sort=False)
    }
    return table


def _gathered(tables: Mapping[str, "pd.DataFrame"], key: str) -> "pd.DataFrame":
    """What the tables' `attrs` hold by variable."""
    import pandas as pd

    keys = ["source", "variable"][len(tables) == 1 :]
    rows = [
        {"source": source, "variable": name} | row
        for source, table in tables.items()
        for name, row in table.attrs.get(key, {}).items()
    ]
    return pd.DataFrame(rows).set_index(keys).drop(columns="source", errors="ignore") if rows else pd.DataFrame()


def _logarithms(pairs: "pd.DataFrame", log: bool | Sequence[str], notes: list[Note]) -> list[str]:
    present = pairs["variable"].unique().tolist()
    names = present * log if isinstance(log, bool) else [log] if isinstance(log, str) else list(log)
    for name in names:
        if name not in present:
            raise unknown("variable", name, present, "log")
        own = pairs["variable"] == name
        values = pairs.loc[own, ["value", "model"]]
        pairs.loc[own, ["value", "model"]] = np.log10(values.where(values > 0))
        if dropped := (values <= 0).any(axis=1).sum():
            notes.append(
                Note.warning(
                    "pairs_left_out",
                    f"{dropped} pairs of {name} are left out, as a value is not positive and has no logarithm.",
                )
            )
    return names


def _patterns(result: Skill, seed: int | None) -> "pd.DataFrame":
    import pandas as pd

    rows = {}
    for source, (observed, modelled) in result.samples().items():
        components = multivariate.pca(observed, modelled).summary.iloc[0]
        test = multivariate.mantel(*result.some_samples(observed, modelled), seed=seed)
        rows[source] = {"samples": len(observed), "mantel": test.statistic, "p": test.p}
        rows[source] |= {f"pc1_{name}": value for name, value in components.items()}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("source") if rows else pd.DataFrame()
