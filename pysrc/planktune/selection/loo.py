"""Leave-one-out prediction from a posterior's draws, by Pareto-smoothed importance sampling."""

from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.problem.likelihood.flexible import FlexibleTerm
from planktune.problem.likelihood.independent import DensityTerm
from planktune.problem.likelihood.terms import EstimatedTerm, GaussianTerm, Term
from planktune.problem.problem import Problem

DRAWS = 2000
DOUBTFUL = 0.7  # Pareto's k, above which an observation's estimate cannot be trusted
VEHTARI = (
    "Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using leave-one-out "
    "cross-validation and WAIC. Stat. Comput. 27, 1413–1432."
)


class Loo(NamedTuple):
    """For each observation."""

    log_score: Floats
    pareto_k: Floats
    freedom: Floats  # its share of the effective number of parameters


def has_loo(problem: Problem) -> bool:
    """Only independent observations can be left out singly."""
    return all(
        isinstance(term, GaussianTerm | DensityTerm)
        and not (term.rescale or getattr(term, "whitening", None) or getattr(term, "serial", False))
        for term in problem.likelihood.terms
    )


def loo(problem: Problem, values: Floats) -> Loo:
    """From the likelihood's values for each draw."""
    from arviz_stats.base.array import array_stats

    if len(values) < 100:
        raise InputError(f"leave-one-out takes 100 draws or more, and a posterior has {len(values)}; sample longer")
    densities = np.empty((len(values), len(problem.data)))
    for term, own in problem.likelihood.parts(values):
        densities[:, term.rows] = _log_densities(term, own, problem.data.value[term.rows])
    # No parameter moves the density of, say, an initial value, and a constant has no tail to smooth.
    moving = np.ptp(densities, axis=0) > 1e-10
    found = Loo(densities[0].copy(), *np.zeros((2, len(moving))))
    if moving.any():
        with np.errstate(all="ignore"):
            for whole, part in zip(found, array_stats.loo(densities.T[moving, None]), strict=True):  # type: ignore[no-untyped-call]
                whole[moving] = part
    return found


def _log_densities(term: Term, values: Floats, observed: Floats) -> Floats:
    """Of each observation given the others, for each draw."""
    from scipy import stats

    if isinstance(term, GaussianTerm):
        logarithmic, sigma = term.logarithmic, term.sigma
        gaps = term.target - (np.log(values) if logarithmic else values)
    elif isinstance(term, FlexibleTerm):
        logarithmic, arguments = term.errors.logarithmic, term.arguments(values)
        sigma = arguments["sigma"]
        gaps = term.errors.deviate(observed, **arguments) * sigma
    else:
        assert isinstance(term, DensityTerm)
        return -0.5 * term.costs(term.arguments(values))
    jacobian = np.log(observed) if logarithmic else 0.0
    if isinstance(term, EstimatedTerm):  # with σ integrated out, each follows Student's t about the others' scatter
        others = len(observed) - 1
        variance = ((gaps**2).sum(axis=1, keepdims=True) - gaps**2) / others + term.least_variance
        return stats.t.logpdf(gaps, others, scale=np.sqrt(variance)) - jacobian
    return np.subtract(stats.norm.logpdf(gaps, scale=sigma), jacobian)
