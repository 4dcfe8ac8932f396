"""Parameter sets from the Gaussian that a fit's covariance describes, checked against the cost."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.core.notes import Note
from planktune.problem.problem import Problem
from planktune.uncertainty.curvature import Curvature

if TYPE_CHECKING:
    from planktune.fitting.result import Fit

CHECKED = 200  # draws at which J is compared with its parabola
TOLERATED = 1.5  # ratio of the two
ROUNDS = 200
LACKS_PROBLEM = (
    "this fit was loaded, and the problem is not the one that it was fitted to, which is needed to {purpose}. Give "
    "that one, and the changes as arguments, as in parameters= or forcing="
)


class Parabola(NamedTuple):
    """How well J agrees with its parabola about a fit."""

    logarithmic: bool  # whether it agrees better in the logarithms of the positive parameters
    factor: float  # within which three in four rises of J agree with the parabola's


class Draws(NamedTuple):
    rows: Floats
    notes: list[Note]  # each a reason to doubt them
    parabolic: bool  # whether J agrees with its parabola at the draws


def gives_draws(curvature: Curvature) -> bool:
    return not curvature.undetermined and bool(np.isfinite(curvature.errors).any())


def check_parabola(problem: Problem, curvature: Curvature, cost: float) -> Parabola:
    """`problem` is the one that was fitted. The verdict belongs to the fit, so it does not depend on a user's seed."""
    curvature = curvature.classical or curvature  # J knows nothing of an adjustment
    scale = cost / curvature.degrees_of_freedom if problem.likelihood.rescale else 1.0
    random = np.random.default_rng(0)

    def disagreement(logarithmic: bool) -> float:
        x, squares = _draw(curvature, CHECKED, logarithmic, np.inf, random)
        if len(x) < CHECKED:
            return np.inf
        ratios = np.maximum((problem.cost(x) - cost) / scale / squares, 1e-300)
        return float(np.quantile(np.maximum(ratios, 1 / ratios), 0.75, method="lower"))

    parabolas = [Parabola(False, disagreement(False))]
    is_positive = curvature.lower[np.isfinite(curvature.errors)] >= 0
    if is_positive.any():
        parabolas.append(Parabola(True, disagreement(True)))
    return min(parabolas, key=lambda parabola: parabola.factor)


def draws_about(problem: Problem, best: "Fit", count: int, random: np.random.Generator) -> Draws:
    """`count` rows within the fit's bounds, and what should be known about them.

    They are Gaussian (Student's t where σ is estimated) in natural units or in the logarithms of the positive
    parameters, whichever agrees better with J. `problem` may be a scenario, and so differ from the fit's own.
    """
    curvature = best.curvature
    if best.names != problem.names:
        raise InputError(f"the fit is of other parameters than the problem's, which are {', '.join(problem.names)}")
    if not gives_draws(curvature):
        reason = "has no standard errors"
        if curvature.undetermined:
            reason = f"does not determine {text.listing(curvature.undetermined)}"
        raise InputError(f"the fit {reason}, so it gives no draws; use pt.sample")
    parabola = best.parabola
    if parabola is None:
        if (fitted := best.fitted_problem(problem)) is None:
            raise InputError(LACKS_PROBLEM.format(purpose="check the draws"))
        parabola = check_parabola(fitted, curvature, best.cost)
    x, _ = _draw(curvature, count, parabola.logarithmic, curvature.degrees_of_freedom, random)
    if len(x) < count:
        raise InputError("nearly all draws from the fit's covariance fall outside the bounds; use pt.sample")
    notes = []
    parabolic = parabola.factor <= TOLERATED
    if not parabolic:
        notes.append(
            Note.warning(
                "not_parabolic",
                "The cost is far from a parabola about the fit: at a quarter of the draws from its covariance, the "
                f"rise of J is off by a factor of {parabola.factor:.2g} or more. Do not rely on these intervals; use "
                "pt.sample.",
            )
        )
    if held := list(curvature.on_bound):
        notes.append(
            Note.warning(
                "on_bound", f"The draws hold {text.listing(held)} on a bound, and so leave out some uncertainty."
            )
        )
    return Draws(x, notes, parabolic)


def _draw(
    curvature: Curvature, count: int, logarithmic: bool, degrees: float, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Rows, and each one's squared distance in standard errors. There are fewer if most fall outside the bounds."""
    centre = curvature.x
    moving = np.isfinite(curvature.errors)
    errors = curvature.errors[moving]
    correlation = curvature.matrix[np.ix_(moving, moving)] / np.outer(errors, errors)
    factor = errors[:, None] * np.linalg.cholesky(correlation)
    in_logarithms = (curvature.lower >= 0) & moving & logarithmic
    rows = []
    squares = []
    for _ in range(ROUNDS):
        deviates = random.standard_normal((max(count, CHECKED), len(errors)))
        if degrees < np.inf:
            deviates /= np.sqrt(random.chisquare(degrees, (len(deviates), 1)) / degrees)
        steps = np.zeros((len(deviates), len(centre)))
        steps[:, moving] = deviates @ factor.T
        with np.errstate(all="ignore"):
            x = np.where(in_logarithms, centre * np.exp(steps / centre), centre + steps)
        inside = ((x >= curvature.lower) & (x <= curvature.upper) & np.isfinite(x)).all(axis=1)
        rows.append(x[inside])
        squares.append((deviates[inside] ** 2).sum(axis=1))
        if sum(map(len, rows)) >= count:
            break
    return np.concatenate(rows)[:count], np.concatenate(squares)[:count]
