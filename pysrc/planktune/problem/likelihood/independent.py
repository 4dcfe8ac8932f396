"""Terms whose numbers may be estimated, or depend on the model; here, those of independent observations."""

import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.data.observations import Observations
from planktune.problem.dual import Dual, partials, plain
from planktune.problem.likelihood.terms import Term
from planktune.problem.settings import Settings

if TYPE_CHECKING:
    from planktune.problem.errors.distribution import Distribution

STEP = 0.1  # of the width, for second differences
LEAST_BEND = 0.05  # of a Gaussian's; far from the fit, heavy tails curve the wrong way


class DensityTerm(Term):
    """-2 ln p(y), with every term, summed over the rows."""

    constant = 0.0

    def __init__(self, about: str, errors: "Distribution", data: Observations, rows: Indices, settings: Settings):
        self.about, self.errors, self.rows, self.settings = about, errors, rows, settings
        self.parameters, self.estimated = settings.parameters, bool(settings.parameters)
        self.y = data.value[rows]

    def arguments(self, values: Floats, dual: bool = False) -> dict[str, Any]:
        """The model, σ and the shapes, as the distribution's methods take them."""
        numbers = self.settings.at(values, dual)
        numbers["sigma"] = self.errors.sigma_at(numbers, self.y)
        return {name: numbers[name] for name in ("model", "sigma", *self.errors.shapes)}

    def costs(self, arguments: dict[str, Any]) -> Any:
        return -2 * self.errors.log_density(self.y, **arguments)

    def cost(self, values: Floats) -> Floats:
        return _possible(self.costs(self.arguments(values)).sum(axis=-1))

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        costs = self.costs(self.arguments(values, dual=True))
        return _possible(costs.value.sum(axis=-1)), self.settings.pull(costs, values)

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """Fisher scoring, with one residual for each row's position, and one for its spread if that can change."""
        arguments = self.arguments(values, dual=True)
        given = {name: plain(number) for name, number in arguments.items()}
        moving = [name for name, number in arguments.items() if isinstance(number, Dual)]
        slopes = partials(self.costs(given | {name: Dual(given[name], {name: 1.0}) for name in {*moving, "sigma"}}))

        # Far from the data, the parabola with its lowest point at y serves better: reweighted least squares.
        width, gap = self.errors.width(**given), given["model"] - self.y
        secant = slopes["model"] / (2 * gap)
        root = np.where((np.abs(gap) > width) & (secant > 0), np.sqrt(np.abs(secant)), 1 / width)
        residuals, changes = slopes["model"] / (2 * root), tangents[:, : len(self.rows)] * root
        if moving == ["model"]:
            return residuals, changes

        # The scores' outer product, held down to a Gaussian's information on ln σ, which it passes far from the fit.
        variable = self.settings.variable
        squares = np.bincount(variable, (slopes["sigma"] * given["sigma"] / 2) ** 2)[variable]
        excess = np.sqrt(np.maximum(squares / (2 * np.bincount(variable)[variable]), 1.0))
        scores = sum(arguments[name] * (slopes.get(name, 0.0) / (2 * excess)) for name in moving[1:])
        further, more = self.settings.push_few(scores, excess, tangents)
        return np.concatenate([residuals, further]), np.hstack([changes, more])

    def information(self, values: Floats, tangents: Floats) -> Floats:
        """Each variable's mean curvature, in units of the width. One row's own may be negative, as an outlier's is."""
        width, variable = self.errors.width(**self.arguments(values)), self.settings.variable
        step = np.pad(STEP * width, (0, len(self.parameters)))
        below, here, above = (self.costs(self.arguments(values + side * step)) for side in (-1, 0, 1))
        bends = np.where(np.isfinite(below), (below - 2 * here + above) / (2 * STEP**2), 1.0)
        mean = np.bincount(variable, bends)[variable] / np.bincount(variable)[variable]
        return tangents[:, : len(self.rows)] * np.sqrt(np.maximum(mean, LEAST_BEND)) / width

    @np.errstate(all="ignore")
    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        """The residual is the normal deviate with the same tail probability (Dunn and Smyth 1996)."""
        from scipy.special import ndtri_exp

        arguments = self.arguments(values)
        residuals = (self.y - arguments["model"]) / self.errors.width(**arguments)
        if self.errors.has_cdf:
            deviates = ndtri_exp(self.errors.log_cdf(self.y, **arguments))
            residuals = np.where(deviates == np.inf, residuals, deviates)
        return arguments["sigma"], residuals

    def widths(self, values: Floats) -> Floats:
        return self.errors.width(**self.arguments(values))

    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        shape = size, len(self.rows)
        arguments = {name: np.broadcast_to(number, shape) for name, number in self.arguments(values).items()}
        return self.errors.draw(random=random, **arguments)

    def observing(self, observed: Floats) -> Self:
        other = copy.copy(self)
        other.y = observed
        return other


class CensoredTerm(DensityTerm):
    """Values that are only known to be below a limit: -2 ln P(observation ≤ limit)."""

    censors = True
    information = Term.information

    def costs(self, arguments: dict[str, Any]) -> Any:
        return -2 * self.errors.log_cdf(self.y, **arguments)

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        roots = np.sqrt(self.costs(self.arguments(values, dual=True)) + 1e-300)
        return roots.value, self.settings.push(roots, tangents)

    @np.errstate(all="ignore")
    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        """The residual is its expected value below the limit."""
        from scipy.special import log_ndtr

        sigma, limit = super().standardised(values)
        return sigma, -np.exp(-0.5 * limit**2 - log_ndtr(limit)) / np.sqrt(2 * np.pi)

    def observing(self, observed: Floats) -> Self:
        return Term.observing(self, observed)


def _possible(costs: Floats) -> Floats:
    """A density that is infinite, as where σ is 0, is no fit."""
    return np.where(costs == -np.inf, np.inf, costs)
