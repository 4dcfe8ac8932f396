"""Quantiles of a prior that is cut off at the bounds."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.problem.priors import Prior

NODES = 20_001
REACH = 1e4  # widths, where a prior has no bound
HEAVY_REACH = 1e9  # the same, where its tails are heavy
MOST_EXPONENT = 600  # exp overflows not far beyond
TAIL = 1e-12  # is left off each end, so that a probability of exactly 0 or 1 has no absurd value


def prior_quantiles(prior: Prior | None, lower: float, upper: float) -> tuple[Floats, Floats]:
    """Probabilities and their quantiles, for np.interp. Without a prior, the values are uniform."""
    if prior is None or prior.flat:
        return np.array([0.0, 1.0]), np.array([lower, upper])
    edges = _nodes(prior, lower, upper)
    with np.errstate(over="ignore"):
        costs = prior.cost((edges[1:] + edges[:-1]) / 2)
    mass = np.append(0, np.cumsum(np.exp((costs.min() - costs) / 2) * np.diff(edges)))
    mass /= mass[-1]
    kept = slice(np.searchsorted(mass, TAIL) - 1, np.searchsorted(mass, 1 - TAIL) + 1)
    return mass[kept], edges[kept]


def _nodes(prior: Prior, lower: float, upper: float) -> Floats:
    """Values from bound to bound that crowd about the prior's centre; in logarithms, if the parameter is positive."""
    centre = float(np.clip(prior.centre, lower, upper))
    width = float(prior.width(centre)) / 100
    if lower > 0:
        width /= centre
        ends = np.clip(np.log([lower, upper]) - np.log(centre), -MOST_EXPONENT, MOST_EXPONENT)
    else:
        ends = np.array([lower, upper]) - centre
    reach = _reach(prior, centre, np.sign(ends[np.isinf(ends)]) * width)
    first, last = np.arcsinh(np.where(np.isinf(ends), np.sign(ends) * reach, ends / width))
    offsets = width * np.sinh(np.linspace(first, last, NODES))  # evenly spaced within a width, geometrically beyond
    nodes = centre * np.exp(np.minimum(offsets, MOST_EXPONENT)) if lower > 0 else centre + offsets
    return np.clip(nodes, lower, upper)


def _reach(prior: Prior, centre: float, open_widths: Floats) -> float:
    """How many widths the nodes go out. `open_widths` has a signed width for each side without a bound."""
    rises = prior.cost(centre + REACH * open_widths) - prior.cost(centre)
    return HEAVY_REACH if (rises < -2 * np.log(TAIL**2)).any() else REACH
