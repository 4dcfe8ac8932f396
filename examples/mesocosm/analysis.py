"""The paper's steps for one cost: the search, the Hessian, MCMC and ΔJ*."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import planktune as pt
from planktune.models.model import Model

LOSSES = ["g_m", "gamma_C", "Phi_agg"]
PAIRS = [("g_m", "gamma_C"), ("Phi_agg", "gamma_C"), ("g_m", "Phi_agg")]
LEVEL = 0.95
MOST_STEPS = {"emcee": 10_000, "nuts": 2000}


@dataclass
class Setup:
    """The model and the data. `values` are those of fixed parameters, and the starts of free ones."""

    model: Model
    observations: Any
    forcing: Any
    values: dict[str, float]
    phases: list[pt.errors.Correlation]

    def problem(self, free: Sequence[str], correlated: bool = False, rescale: bool = False) -> pt.Problem:
        errors = pt.errors.Normal(correlation=self.phases if correlated else (), rescale=rescale)
        parameters = {name: self._parameter(name) for name in free}
        return pt.Problem(self.model, self.observations, self.forcing, parameters, errors, self.values)

    def _parameter(self, name: str) -> pt.Parameter:
        """The card's range, extended if the start lies outside it, as the DIC of a lake does."""
        if name not in self.values or name not in self.model.card.parameters:
            return pt.Parameter()
        lower, upper = self.model.card.parameters[name].bounds
        start = self.values[name]
        return pt.Parameter(bounds=(start / 2 if 0 < start < lower else lower, 2 * start if start > upper else upper))


@dataclass
class Ellipse:
    """The points p with (p - centre)' covariance⁻¹ (p - centre) ≤ squared_radius."""

    centre: np.ndarray
    covariance: np.ndarray
    squared_radius: float

    def outline(self) -> np.ndarray:
        angle = np.linspace(0, 2 * np.pi, 2000)
        circle = np.sqrt(self.squared_radius) * np.column_stack([np.cos(angle), np.sin(angle)])
        return self.centre + circle @ np.linalg.cholesky(self.covariance).T

    def holds(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.centre
        return np.vecdot(offsets, offsets @ np.linalg.inv(self.covariance)) <= self.squared_radius

    @property
    def correlation(self) -> float:
        return self.covariance[0, 1] / np.sqrt(self.covariance.diagonal().prod())


@dataclass
class Analysis:
    """All that is found for one cost. `best.cost` and `threshold` are for σ as it was stated or estimated."""

    best: pt.Fit
    widening: float  # of every σ, for the posterior and the resampled data
    problem: pt.Problem  # with the widened σ
    posterior: pt.Posterior
    threshold: float
    ellipses: dict[tuple[str, str], Ellipse]  # of the pairs that have one

    @cached_property
    def curvature(self) -> pt.Curvature:
        """The paper's errors, which take the residuals to be as the cost states."""
        return pt.curvature(self.best.problem, self.best, adjust=False) if self.best.converged else self.best.curvature


def analyse(setup: Setup, further: Sequence[str], correlated: bool, seed: int) -> Analysis:
    free = [*LOSSES, *further]
    # The paper scales the Hessian's covariance by J/df.
    rescaled = setup.problem(free, correlated, rescale=True)
    if len(rescaled.data) <= len(free) + 1:
        raise pt.InputError(f"{len(rescaled.data)} daily means are too few for {len(free)} free parameters")
    best = pt.fit(rescaled, method="annealing+bfgs", seed=seed)

    widening = misfit_widening(best)
    problem = _widened(setup.problem(free, correlated), widening)
    posterior = _sample(problem, best, seed)
    # The data's errors are correlated, whichever cost is used on them.
    truth = _widened(setup.problem(free, correlated=True), widening)
    threshold = widening**2 * pt.resampled_threshold(problem, best.x, LEVEL, size=20_000, seed=seed, truth=truth)
    ellipses = {pair: region for pair in PAIRS if (region := ellipse(best, pair))}
    return Analysis(best, widening, problem, posterior, threshold, ellipses)


def _sample(problem: pt.Problem, best: pt.Fit, seed: int) -> pt.Posterior:
    """By emcee. Its walkers are slow to explore a long, curved tail; NUTS, on the adjoint, then takes over."""
    for method, most_steps in MOST_STEPS.items():
        posterior = pt.sample(problem, start=best, method=method, seed=seed, max_steps=most_steps)
        if posterior.converged:
            break
    return posterior


def degrees_of_freedom(best: pt.Fit) -> int:
    return len(best.problem.data) - len(best.names) + len(best.curvature.on_bound)


def misfit_widening(best: pt.Fit) -> float:
    """√(J/df) if the χ² test rejects σ, and otherwise 1. Without it, the posterior would be too narrow by that much."""
    freedom = degrees_of_freedom(best)
    return float(np.sqrt(best.cost / freedom)) if best.cost > special.chdtri(freedom, 1 - LEVEL) else 1.0


def _widened(problem: pt.Problem, factor: float) -> pt.Problem:
    if factor == 1:
        return problem
    table = problem.residuals(problem.free.start)[["time", "variable", "value", "sigma"]]
    return problem.replace(observations=table.assign(sigma=factor * table["sigma"]))


def ellipse(best: pt.Fit, pair: tuple[str, str]) -> Ellipse | None:
    """The pair's confidence region from the Hessian H, or None where J does not curve upward in every direction.

    It holds the points where J, taken as quadratic and minimised over the other parameters, is less than
    2·F(0.95; 2, df)·J/df above the optimum. Inside the bounds that is the paper's ellipse, from U = (J/df)·2H⁻¹. If one
    of the pair is on a bound, J still falls there, so the centre lies beyond. Others on a bound are held there.
    """
    moving = [*pair, *(name for name in best.names if name not in pair and name not in best.curvature.on_bound)]
    hessian = best.curvature.hessian.loc[moving, moving].to_numpy()
    if not set(pair).isdisjoint(best.curvature.undetermined) or not is_positive_definite(hessian):
        return None
    freedom = degrees_of_freedom(best)
    dispersion = best.cost / freedom
    gradient = pd.Series(best.problem.gradient(best.x), best.names)[moving].to_numpy()
    inverse = np.linalg.inv(hessian)
    step = -inverse @ gradient
    fall = -gradient @ step / 2
    squared_radius = 2 * special.fdtri(2, freedom, LEVEL) + fall / dispersion
    return Ellipse(best.parameters[list(pair)].to_numpy() + step[:2], 2 * dispersion * inverse[:2, :2], squared_radius)


def is_positive_definite(matrix: np.ndarray) -> bool:
    if not (np.isfinite(matrix).all() and (matrix.diagonal() > 0).all()):
        return False
    scale = np.sqrt(matrix.diagonal())
    return bool(np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0] > 1e-8)
