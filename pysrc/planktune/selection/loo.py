"""Leave-one-out prediction from a posterior's draws, by Pareto-smoothed importance sampling."""

from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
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
    return problem.likelihood.independent


def loo(problem: Problem, values: Floats) -> Loo:
    """From the likelihood's values for each draw."""
    from arviz_stats.base.array import array_stats

    if len(values) < 100:
        raise InputError(f"leave-one-out takes 100 draws or more, and a posterior has {len(values)}; sample longer")
    densities = problem.likelihood.log_densities(values)
    # No parameter moves the density of, say, an initial value, and a constant has no tail to smooth.
    moving = np.ptp(densities, axis=0) > 1e-10
    scores = Loo(densities[0].copy(), *np.zeros((2, len(moving))))
    if moving.any():
        with np.errstate(all="ignore"):
            for of_all, of_moving in zip(scores, array_stats.loo(densities.T[moving, None]), strict=True):  # type: ignore[no-untyped-call]
                of_all[moving] = of_moving
    return scores
