"""`pt.adjules`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Mask, group_by
from planktune.core.exceptions import InputError, ModelFailure
from planktune.core.notes import Note, with_codes
from planktune.core.options import options, whole
from planktune.core.parameter import Parameter
from planktune.fitting.draws import CHECKED, TOLERATED
from planktune.fitting.fit import fit
from planktune.fitting.local import minimise
from planktune.fitting.result import Fit
from planktune.problem.priors import Normal
from planktune.problem.problem import Problem
from planktune.problem.settings import positive
from planktune.problem.towers import listed_years
from planktune.selection.adjules_result import AdjulesFit
from planktune.selection.cross import check_problem
from planktune.selection.folds import part, years_of
from planktune.selection.transfer import transfer
from planktune.skill.univariate import scored
from planktune.uncertainty.residuals import residual_warnings
from planktune.uncertainty.truncated import truncated_normal

if TYPE_CHECKING:
    import pandas as pd

BEYOND = 1.5  # times the distance from the median to a 95% limit; a parabola has risen by 8.6 there
AS_GOOD = 3.84  # in J
MOST_EVALUATIONS = 12  # of a refit there


def _check_years(problem: Problem, calibration: Any, validation: Any) -> None:
    _split(years_of(problem), calibration, validation)


@options(_check_years, prior_weight=positive, starts=whole(1, 10**5), draws=whole(CHECKED, 10**6))
def adjules(
    problem: Problem,
    calibration: int | Sequence[int] | None = None,
    validation: int | Sequence[int] | None = None,
    *,
    prior_weight: float = 36.0,
    starts: int = 1,
    draws: int = 4000,
    seed: int | None = 0,
) -> AdjulesFit:
    """Calibrate on some years as adJULES does (Raoult et al. 2016), and validate on others.

    Each of `calibration` and `validation` is by default the years that the other leaves. With neither, the last of
    several years validates.

    Unless the problem states errors, R is the mean squared error at the start, for each site and variable. A parameter
    without a prior gets a normal one about its start, of variance range² / `prior_weight`. The fit is by bounded BFGS,
    from the start, or from `starts` points all over the bounds. Its uncertainty is given by so many `draws` from the
    normal distribution of its Hessian, cut off at the bounds.
    """
    import pandas as pd

    check_problem(problem, "adjules")
    if problem.free.random or not problem.free.own:
        raise InputError("pt.adjules needs free parameters, and takes none that are random; use pt.fit")
    years = years_of(problem)
    fitted, held = _split(years, calibration, validation)
    own = _with_errors(part(problem, fitted, free=_with_priors(problem, prior_weight)))
    best = fit(own, own.free.start if starts == 1 else None, "bfgs", starts=starts, seed=seed)
    samples, notes = _draws(best, draws, np.random.default_rng(seed))
    notes += with_codes(best.notes, {"not_converged", "search", "search_unsure", "other_minimum", "runs_failed"})
    notes += residual_warnings(own, best.x) if best.converged else []

    shown = part(problem, fitted | held)
    predictions = pd.DataFrame(shown.data.columns()).assign(
        year=years[fitted | held],
        use=np.where(fitted, "calibration", "validation")[fitted | held],
        default=shown.predict(shown.free.start),
        model=shown.predict(transfer(own, best.x, shown)),
    )
    lower, upper = np.quantile(samples, [0.025, 0.975], axis=0) if len(samples) else (np.nan, np.nan)
    columns = {
        "default": own.free.start,
        "estimate": best.x,
        "sd": samples.std(axis=0, ddof=1) if len(samples) else np.nan,
        "lower": lower,
        "upper": upper,
        "prior_sd": _prior_spread(own),
        "unit": best.units,
        "remark": best.curvature.remarks(),
    }
    result = AdjulesFit(
        pd.DataFrame(columns, pd.Index(own.names, name="parameter")),
        pd.DataFrame(samples, columns=own.names),
        _skill(predictions),
        predictions,
        own.cost(own.free.start),
        prior_weight,
        own.description["errors"] is None and bool(np.isnan(problem.data.sigma).all()),
        dict(zip(shown.data.variables, shown.data.units, strict=True)),
        str(problem.clock.origin or ""),
        problem.clock.unit,
        notes,
    )
    result.fit = best
    return result


def _split(
    years: np.ndarray, calibration: int | Sequence[int] | None, validation: int | Sequence[int] | None
) -> tuple[Mask, Mask]:
    """The observations to fit, and those to validate with."""
    present = np.unique(years).tolist()

    def rows(chosen: int | Sequence[int], what: str) -> Mask:
        for year in sorted(set(listed_years(chosen, what)) - set(present)):
            raise InputError(f"{what}: there are no observations in {year}, but in {', '.join(map(str, present))}")
        return np.isin(years, chosen)

    if calibration is None:
        held = rows(present[1:][-1:] if validation is None else validation, "validation")
        fitted = ~held
    else:
        fitted = rows(calibration, "calibration")
        held = ~fitted if validation is None else rows(validation, "validation")
    if (fitted & held).any():
        raise InputError(f"{years[fitted & held][0]} cannot both calibrate and validate")
    if not fitted.any():
        raise InputError("no year is left to calibrate on")
    return fitted, held


def _with_priors(problem: Problem, weight: float) -> dict[str, Parameter]:
    """`free`, with the diagonal of B as the prior of each parameter that has none."""
    given, free = problem.description["free"], {}
    stated = {name for joint in problem.free.joint for name in joint.names}
    for name, link in problem.free.links.items():
        whole = problem.free.parameters[problem.names[link.columns[0, 0]]]
        own = (given[name] if isinstance(given, Mapping) else None) or Parameter()
        free[name] = own if isinstance(own, Parameter) else Parameter(vary=own)
        if whole.prior is None and name not in stated:
            if not np.isfinite(link.bounds).all():
                raise InputError(f"the prior of {name} follows from its range, so give it finite bounds, or a prior")
            if np.ptp(problem.free.start[link.columns]):
                raise InputError(f"{name} has several starts, so none can be the centre of its prior; give it a prior")
            spread = (link.bounds[1] - link.bounds[0]) / np.sqrt(weight)
            free[name] = replace(free[name], prior=Normal(whole.start or 0.0, spread))
    return free


def _with_errors(problem: Problem) -> Problem:
    """With R as the σ of the values that have none."""
    data = problem.data
    if problem.description["errors"] is not None:
        return problem
    series = group_by(data.experiment, data.variable)
    squares = (problem.predict(problem.free.start) - data.value) ** 2
    misfit = np.sqrt(np.bincount(series, squares) / np.bincount(series))[series]
    for row in np.flatnonzero((misfit == 0) & np.isnan(data.sigma))[:1]:
        raise InputError(f"the start fits the series of {data.describe(row)} exactly, so it gives no R; state `errors`")
    return problem.replace(observations=replace(data, sigma=np.where(np.isnan(data.sigma), misfit, data.sigma)))


def _prior_spread(problem: Problem) -> Floats:
    """The standard deviation of each normal prior within its bounds, where the estimate's is too."""
    from scipy.stats import truncnorm

    spread = np.full(len(problem.names), np.nan)
    for index, each in enumerate(problem.free.parameters.values()):
        if isinstance(each.prior, Normal):
            low, high = (np.array(each.bounds) - each.prior.centre) / each.prior.sigma
            spread[index] = each.prior.sigma * truncnorm.std(low, high)
    return spread


def _draws(best: Fit, count: int, random: np.random.Generator) -> tuple[Floats, list[Note]]:
    """From exp(-J/2), with J as its parabola at the estimate; none if that has no minimum."""
    problem, hessian, none = best.problem, best.curvature.second_derivatives, np.empty((0, len(best.x)))
    if not np.isfinite(hessian).all():
        return none, best.curvature.notes
    scale = 1 / np.sqrt(np.abs(hessian.diagonal()) + np.finfo(float).tiny)
    scaled = hessian * scale * scale[:, None]
    if best.curvature.undetermined or np.linalg.eigvalsh(scaled)[0] <= 0:
        return none, [
            Note.error(
                "no_draws", "The Hessian is not positive definite, so it gives no distribution; sample `.fit.problem`."
            )
        ]
    covariance, slope = 2 * np.linalg.inv(scaled) * scale * scale[:, None], problem.gradient(best.x)
    # J still falls across an active bound, so the parabola's own minimum lies beyond it.
    centre = best.x - covariance @ slope / 2
    try:
        x = truncated_normal(centre, covariance, problem.free.lower, problem.free.upper, count, random)
    except ModelFailure as error:
        return none, [Note.error("no_draws", f"There are no uncertainties: {error}; sample `.fit.problem`.")]
    steps = x[:CHECKED] - best.x
    expected = steps @ slope + np.vecdot(steps @ hessian, steps) / 2
    factors = np.abs(np.log(np.maximum((problem.cost(x[:CHECKED]) - best.cost) / expected, 1e-300)))
    notes = []
    if (worst := np.exp(np.quantile(factors, 0.75, method="lower"))) > TOLERATED:
        notes.append(
            Note.warning(
                "not_parabolic",
                "The cost is far from a parabola: at a quarter of the draws, its rise is off by a factor of "
                f"{worst:.2g} or more. For better limits, sample `.fit.problem`.",
            )
        )
    if names := _long_tailed(best, x):
        notes.append(
            Note.warning(
                "long_tails",
                f"Values of {text.listing(names)} well beyond the limits fit about as well, so those limits are too "
                "narrow. For better ones, sample `.fit.problem`.",
            )
        )
    if held := list(best.curvature.on_bound):
        notes.append(
            Note.warning(
                "on_bound",
                f"The fit ends on a bound of {text.listing(held)}: the data ask for a value beyond the range.",
            )
        )
    return x, notes


def _long_tailed(best: Fit, x: Floats) -> list[str]:
    """The parameters for which J stays low outside the draws, where the others make up for them."""
    free, covariance, found = best.problem.free, np.atleast_2d(np.cov(x.T)), []
    middle = np.median(x, axis=0)
    for limits in np.quantile(x, [0.025, 0.975], axis=0):
        reach = middle + BEYOND * (limits - middle) - best.x
        for index in np.flatnonzero((best.x + reach > free.lower) & (best.x + reach < free.upper)):
            start = np.clip(
                best.x + reach[index] * covariance[index] / covariance[index, index], free.lower, free.upper
            )
            held = np.arange(len(start)) == index
            if minimise(best.problem, start, "least_squares", MOST_EVALUATIONS, held=held).cost < best.cost + AS_GOOD:
                found.append(index)
    return [best.names[index] for index in sorted(set(found))]


def _skill(predictions: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    keys = ["experiment", "variable", "use"]
    before, after = (scored(each, keys) for each in (predictions.assign(model=predictions["default"]), predictions))
    columns = {"n": after["n"], "default_rmse": before["rmse"], "rmse": after["rmse"]}
    table = pd.DataFrame(columns | {"default_nse": before["nse"], "nse": after["nse"], "bias": after["bias"]})
    return table.sort_index() if predictions["experiment"].any() else table.droplevel("experiment").sort_index()
