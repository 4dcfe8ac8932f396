"""Information criteria, and tests between nested models."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import ModelFailure
from planktune.core.notes import Note
from planktune.fitting.fit import fit
from planktune.fitting.result import Fit
from planktune.problem.problem import Problem
from planktune.selection.transfer import transfer
from planktune.uncertainty.residuals import residual_warnings

CRITERIA = {"aic": "AIC", "aicc": "AICc", "bic": "BIC"}
LEVEL = 0.05
BOOTSTRAPS = 1000
CLOSE = 2.0  # a difference in a criterion within which models are not told apart
SAME = 1e-3  # in -2 ln(likelihood)
BURNHAM = (
    "Burnham, K. P. and Anderson, D. R. (2004). Multimodel inference: understanding AIC and BIC in model selection. "
    "Sociol. Meth. Res. 33, 261–304."
)


def at_maximum(best: Fit, start: Floats | None = None) -> Fit:
    """The fit of maximum likelihood: this one, unless it has priors or is restricted, or there is another `start`."""
    free = best.problem.free
    if start is None and (best.estimate == "ml" or not (best.estimate or free.random)):
        return best
    start = best.x if start is None else np.clip(start, free.lower, free.upper)
    return fit(best.problem.replace(), start, "bfgs" if best.method == "bfgs" else "least_squares", estimate="ml")


def log_likelihood(best: Fit) -> float:
    """With every term; random values are integrated out, and a common factor on σ is at its best value."""
    problem = best.problem
    cost = best.cost
    if best.estimate not in ("", "ml"):  # its cost holds the priors too
        cost = problem.for_estimate("ml", about=best.x if problem.free.random else None).cost(best.x)
    if problem.likelihood.rescale:
        cost = len(problem.data) * (np.log(max(cost, 1e-20) / len(problem.data)) + 1)
    return float(-0.5 * (cost + problem.likelihood.constant))


def _sigmas(problem: Problem) -> int:
    """How many numbers are estimated outside of x."""
    return sum(term.closed_form for term in problem.likelihood.terms) + problem.likelihood.rescale


def parameter_count(problem: Problem) -> int:
    """Every estimated σ counts. Random values do not, but their centre and spread do."""
    return len(problem.names) - sum(link.columns.size for link in problem.free.random) + _sigmas(problem)


def criteria(best: Fit) -> dict[str, float]:
    """Of a fit of maximum likelihood. AICc is infinite without two more observations than parameters."""
    k = parameter_count(best.problem)
    n = len(best.problem.data)
    deviance = -2 * log_likelihood(best)
    return {
        "k": k,
        "log_likelihood": -0.5 * deviance,
        "aic": deviance + 2 * k,
        "aicc": deviance + 2 * k * n / (n - k - 1) if n > k + 1 else np.inf,
        "bic": deviance + k * np.log(n),
    }


def embedding(simple: Fit, full: Problem) -> Floats | None:
    """The full problem's x that has the simple fit's likelihood, which shows that it nests the simple one."""
    small = simple.problem
    if parameter_count(small) >= parameter_count(full) or small.likelihood.rescale != full.likelihood.rescale:
        return None
    if {link.name for link in small.free.random} - {link.name for link in full.free.random}:
        return None
    x = transfer(small, simple.x, full)
    if not np.isfinite(x).all():
        return None
    of_simple = small.log_likelihood(simple.x)
    of_full = full.replace().log_likelihood(x)
    return x if abs(of_simple - of_full) <= SAME + 1e-5 * abs(simple.cost) else None


def on_edge(simple: Problem, full: Problem, x: Floats) -> bool:
    """Whether the simple model, at `x` of the full one, holds a parameter on or past a bound, or a spread at 0."""
    outside = (x <= full.free.lower) | (x >= full.free.upper)
    held = [link.columns for name, link in full.free.links.items() if name not in simple.free.links]
    return len(full.free.random) > len(simple.free.random) or any(outside[columns].any() for columns in held)


def no_worse(full: Fit, simple: Fit) -> Fit:
    """A model cannot fit worse than one that it nests; if it seems to, its fit starts again from the other's."""
    if log_likelihood(full) >= log_likelihood(simple) - SAME:
        return full
    start = transfer(simple.problem, simple.x, full.problem)
    try:
        return max(full, at_maximum(full, np.where(np.isnan(start), full.x, start)), key=log_likelihood)
    except ModelFailure:
        return full


def nested_tests(simple: Fit, full: Fit) -> dict[str, float]:
    """The likelihood-ratio and F tests. F needs a cost that is a sum of squares, or one σ for each variable."""
    from scipy.special import chdtrc, fdtrc

    problem = full.problem
    n = len(problem.data)
    df = parameter_count(problem) - parameter_count(simple.problem)
    ratio = max(2 * (log_likelihood(full) - log_likelihood(simple)), 0.0)
    residual_df = n - len(problem.names)
    relative_rise = np.nan  # in the sum of squares
    if problem.squares and simple.problem.squares:
        relative_rise = max(simple.cost - full.cost, 0.0) / max(full.cost, 1e-20)
    elif _all_estimated(simple.problem) and _all_estimated(problem):
        relative_rise = np.expm1(min(ratio / n, 700))
    f = relative_rise * residual_df / df if residual_df > 0 and df > 0 else np.nan
    p_lrt = float(chdtrc(df, ratio)) if df else np.nan
    return {"df": df, "lrt": ratio, "p_lrt": p_lrt, "f": f, "p_f": float(fdtrc(df, residual_df, f))}


def has_f_test(problem: Problem) -> bool:
    return problem.squares or _all_estimated(problem)


def _all_estimated(problem: Problem) -> bool:
    return all(term.closed_form for term in problem.likelihood.terms)


def weights(scores: Floats) -> Floats:
    """From a criterion on the scale of -2 ln(likelihood)."""
    relative = np.exp(-0.5 * (scores - scores.min()))
    return relative / relative.sum()


def bootstrap_weights(pointwise: Floats) -> Floats:
    """The mean weights over Bayesian bootstraps of a criterion's parts (models, parts): pseudo-BMA+ (Yao et al. 2018).

    Plain weights would take a difference that rests on one fold for certain.
    """
    random = np.random.default_rng(0)
    ones = np.ones(pointwise.shape[1])
    return np.mean([weights(pointwise @ random.dirichlet(ones) * len(ones)) for _ in range(BOOTSTRAPS)], axis=0)


def doubts(best: Fit) -> list[Note]:
    """Why the criteria may mislead, as the residuals of the fullest or best model show."""
    if not residual_warnings(best.problem, best.x):
        return []
    return [
        Note.warning(
            "evidence_overstated",
            "The residuals are larger or more correlated than the error model allows, so likelihoods overstate the "
            "evidence, and favour too many parameters. Improve the error model, or choose by cross-validation.",
        )
    ]
