"""Quantiles of a prior that is cut off at the bounds."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.problem.priors import Prior

NODES = 20_001
REACH = 1e4  # widths, where a prior has no bound
HEAVY_REACH = 1e9  # the same, where its tails are heavy
TAIL = 1e-12  # is left off each end, so that a probability of exactly 0 or 1 has no absurd value


def prior_quantiles(prior: Prior | None, lower: float, upper: float) -> tuple[Floats, Floats]:
    """Probabilities and their quantiles, for np.interp. Without a prior, the values are uniform.

    The density is summed on nodes that crowd about its centre; in logarithms, if the parameter is positive.
    """
    if prior is None or prior.flat:
        return np.array([0.0, 1.0]), np.array([lower, upper])
    centre, positive = float(np.clip(prior.centre, lower, upper)), lower > 0
    width = float(prior.width(centre)) / 100 / (centre if positive else 1)
    ends = (
        np.clip(np.log([lower, upper]) - np.log(centre), -600, 600) if positive else np.array([lower, upper]) - centre
    )
    far_points = centre + np.sign(ends[np.isinf(ends)]) * REACH * width
    is_heavy = (prior.cost(far_points) - prior.cost(centre) < -2 * np.log(TAIL**2)).any()
    reach = HEAVY_REACH if is_heavy else REACH
    first, last = np.arcsinh(np.where(np.isinf(ends), np.sign(ends) * reach, ends / width))
    offsets = width * np.sinh(np.linspace(first, last, NODES))
    edges = np.clip(centre * np.exp(np.minimum(offsets, 600)) if positive else centre + offsets, lower, upper)
    with np.errstate(over="ignore"):
        costs = prior.cost((edges[1:] + edges[:-1]) / 2)
    mass = np.append(0, np.cumsum(np.exp((costs.min() - costs) / 2) * np.diff(edges)))
    mass /= mass[-1]
    kept = slice(np.searchsorted(mass, TAIL) - 1, np.searchsorted(mass, 1 - TAIL) + 1)
    return mass[kept], edges[kept]
