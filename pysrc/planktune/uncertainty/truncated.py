"""Exact draws from a normal distribution that is cut off at bounds, by minimax tilting (Botev 2017).

Each deviate is proposed within the bounds that the earlier ones leave it, from a normal about a shift. The shifts make
the largest ratio of target to proposal as small as it can be, so that few proposals are rejected, even in a far tail.
"""

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import ModelFailure

ROUNDS = 200
LEAST_PROPOSED = 1000
NO_ROOM = "the bounds leave too little of the normal distribution to draw from"


def truncated_normal(
    centre: Floats, covariance: Floats, lower: Floats, upper: Floats, count: int, random: np.random.Generator
) -> Floats:
    """`count` independent rows. The centre may lie outside the bounds, and those may be infinite."""
    sd = np.sqrt(covariance.diagonal())
    order = np.argsort(_log_mass((lower - centre) / sd, (upper - centre) / sd))  # the tightest bounds first
    correlation = covariance / np.outer(sd, sd)
    factor = sd[order, None] * np.linalg.cholesky(correlation[np.ix_(order, order)])
    proposal = _TiltedProposal(factor, (lower - centre)[order], (upper - centre)[order])
    accepted: list[Floats] = []
    for _ in range(ROUNDS):
        deviates = proposal.draw(max(count, LEAST_PROPOSED), random)
        accepted.append(deviates[random.exponential(size=len(deviates)) > proposal.shortfall(deviates)])
        if sum(map(len, accepted)) >= count:
            steps = np.concatenate(accepted)[:count] @ factor.T
            return np.clip(centre + steps[:, np.argsort(order)], lower, upper)
    raise ModelFailure(NO_ROOM)


class _TiltedProposal:
    """For standard normal deviates z, given that `factor` z lies between `lower` and `upper`."""

    def __init__(self, factor: Floats, lower: Floats, upper: Floats) -> None:
        self.size = len(factor)
        self.lower = lower / factor.diagonal()
        self.upper = upper / factor.diagonal()
        self.coupling = np.tril(factor / factor.diagonal()[:, None], -1)
        self.peak, self.shifts = self._saddle_point()

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        deviates = np.zeros((count, self.size))
        for index, shift in enumerate(self.shifts):
            offset = shift + deviates @ self.coupling[index]
            deviates[:, index] = shift + _draw(self.lower[index] - offset, self.upper[index] - offset, random)
        return deviates

    def shortfall(self, deviates: Floats) -> Floats:
        """-ln of the probability with which each row is accepted."""
        return self._log_ratio(self.peak) - self._log_ratio(deviates)

    def _log_ratio(self, deviates: Floats) -> Floats:
        """Of the target's density to the proposal's: Botev's ψ."""
        log_mass = _log_mass(*self._limits(deviates, self.shifts))
        return (log_mass + self.shifts * (self.shifts / 2 - deviates)).sum(axis=-1)

    def _limits(self, deviates: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        """Of each deviate about its shift, given the earlier ones."""
        offset = shifts + deviates @ self.coupling.T
        return self.lower - offset, self.upper - offset

    def _saddle_point(self) -> Floats:
        """The deviates at which ψ is largest, and the shifts for which that is least."""
        from scipy.optimize import root

        def gradient(point: Floats) -> Floats:
            deviates, shifts = point.reshape(2, self.size)
            means = _mean(*self._limits(deviates, shifts))
            return np.concatenate([means @ self.coupling - shifts, means + shifts - deviates])

        no_shifts = np.zeros(self.size)
        start = np.zeros(self.size)
        for index in range(self.size):
            start[index] = _mean(*self._limits(start, no_shifts))[index]
        solution = root(gradient, np.concatenate([start, no_shifts]), method="lm")
        if not np.abs(solution.fun).max() < 1e-5:
            raise ModelFailure(NO_ROOM)
        return np.asarray(solution.x.reshape(2, self.size))


def _mirrored(low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """An interval in the upper tail is turned to the lower one, where probabilities keep their digits."""
    turned = low > 0
    return np.where(turned, -high, low), np.where(turned, -low, high), np.where(turned, -1.0, 1.0)


def _log_mass(low: Floats, high: Floats) -> Floats:
    """ln of a standard normal's probability between two limits."""
    from scipy.special import log_ndtr

    low, high, _ = _mirrored(low, high)
    return np.asarray(log_ndtr(high) + np.log(-np.expm1(log_ndtr(low) - log_ndtr(high))))


def _mean(low: Floats, high: Floats) -> Floats:
    mass = _log_mass(low, high)
    return np.asarray((np.exp(-(low**2) / 2 - mass) - np.exp(-(high**2) / 2 - mass)) / np.sqrt(2 * np.pi))


def _draw(low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    from scipy.special import log_ndtr, ndtri_exp

    low, high, sign = _mirrored(low, high)
    share = _log_mass(low, high) - random.exponential(size=len(low))
    return np.asarray(sign * ndtri_exp(np.logaddexp(log_ndtr(low), share)))
