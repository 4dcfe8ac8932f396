"""Coordinates in which a posterior is more nearly Gaussian, and the bounds are still a box."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.transforms import box_cox, box_cox_inverse
from planktune.problem.free import FreeParameters
from planktune.sampling.pools import Pool

POWERS = -1.0, 1.5
SHRINK = 0.002  # draws a power toward 0, where the posterior is too narrow to tell it
NEAR_POLE = -2.5  # in ln x, from its mean
NEAR_ZERO = 1e-6  # the power that stands in for the logarithm


@dataclass(frozen=True)
class Coordinates:
    """u = (r^power - 1) / power, with r = (x + shift) / size, for parameters that cannot be negative (Box and Cox).

    Random values have the coordinates of their `pools`, and the rest stay as they are. Arrays have a row a member.
    """

    lower: Floats
    upper: Floats
    curved: Indices
    shift: Floats
    size: Floats
    power: Floats
    pools: tuple[Pool, ...] = ()

    @classmethod
    def about(cls, free: FreeParameters, centre: Floats, pools: tuple[Pool, ...] = (), power: float = 1.0) -> Self:
        pooled = [column for pool in pools for column in pool.columns.ravel()]
        curved = np.setdiff1d(np.flatnonzero(free.lower >= 0), pooled).astype(np.intp)
        size = free.sizes(centre)[curved]
        shift = np.where(free.lower[curved] > 0, 0.0, 1e-3 * size)
        return cls(free.lower, free.upper, curved, shift, size, np.full(len(curved), power or NEAR_ZERO), pools)

    @property
    def box(self) -> Floats:
        """The bounds of u. Those of random values are no planes here, and are left out."""
        box = self._bent(np.array([self.lower, self.upper]))
        for pool in self.pools:
            box[0, pool.columns], box[1, pool.columns] = -np.inf, np.inf
        return box

    def _logarithms(self, x: Floats) -> Floats:
        return np.log((x[:, self.curved] + self.shift) / self.size)

    def _bent(self, x: Floats) -> Floats:
        u = x.copy()
        u[:, self.curved] = box_cox(self._logarithms(x), self.power)
        return u

    def inward(self, x: Floats) -> Floats:
        u = self._bent(x)
        for pool in self.pools:
            u[:, pool.columns] = pool.inward(x)
        return u

    def outward(self, u: Floats) -> tuple[Floats, Floats]:
        """x, and ln |dx/du| up to a constant."""
        x, logarithms = u.copy(), box_cox_inverse(u[:, self.curved], self.power)
        x[:, self.curved] = self.size * np.exp(logarithms) - self.shift
        volume = logarithms @ (1 - self.power)
        for pool in self.pools:
            x[:, pool.columns], more = pool.outward(u, x)
            volume += more
        return x, volume

    def pull(self, u: Floats, x: Floats, slopes: Floats) -> Floats:
        """The gradient of ln(density of u), from that of ln(density of x)."""
        slopes = slopes.copy()
        for pool in self.pools:
            pool.pull(u, x, slopes)
        own = slopes[:, self.curved] * (x[:, self.curved] + self.shift) + (1 - self.power)
        slopes[:, self.curved] = own / (1 + self.power * u[:, self.curved])
        return slopes

    def fitted(self, x: Floats, slopes: Floats | None = None) -> Self:
        """With the powers that suit the draws `x`: the most Gaussian or, given their `slopes`, the least stiff."""
        from scipy.optimize import minimize

        count = len(self.curved)
        if not count or len(x) < 5 * count:
            return self
        about = replace(self, size=np.exp(self._logarithms(x).mean(axis=0)) * self.size)
        logarithms = about._logarithms(x)  # their mean is 0, and so is that of ln |Jacobian|
        scale = logarithms.std(axis=0) + 1e-12
        if slopes is not None:
            u = self.inward(x)
            by_logarithm = self.pull(u, x, slopes)[:, self.curved] * (1 + self.power * u[:, self.curved]) + self.power

        def misfit(power: Floats) -> tuple[float, Floats]:
            power = _not_zero(power)
            u, stretch = box_cox(logarithms, power), np.exp(power * logarithms)
            changes, u = (logarithms * stretch - u) / (power * scale), (u - u.mean(axis=0)) / scale
            covariance = u.T @ u / len(u) + 1e-10 * np.eye(count)
            if slopes is None:
                value = np.linalg.slogdet(covariance)[1] / 2
                gradient = np.mean(np.linalg.solve(covariance, u.T).T * changes, axis=0)
            else:
                forces = (by_logarithm - power) * scale / stretch
                root = balanced_root(covariance, forces.T @ forces / len(u) + 0.1 * np.eye(count))
                whitened = np.linalg.solve(root.T, u.T)
                value = np.sum(whitened**2) / len(u)  # the summed frequencies of the motion, under the best metric
                gradient = np.mean(np.linalg.solve(root, whitened).T * changes, axis=0)
                gradient -= np.mean(forces @ root.T @ root * (scale / stretch + logarithms * forces), axis=0)
                value, gradient = count * np.log(value), count * gradient / value
            return value + SHRINK * power @ power, gradient + 2 * SHRINK * power

        # A negative power would bring an infinite bound within reach.
        limits = [(POWERS[0] if upper < np.inf else 0.0, POWERS[1]) for upper in self.upper[self.curved]]
        found = minimize(misfit, np.zeros(count), jac=True, bounds=limits, options={"maxiter": 40})
        power, least = found.x, found.fun
        # Draws that come near 0 meet a wall there under the power 1, but a pole under any other: a dip that is missed.
        for index in np.flatnonzero(logarithms.min(axis=0) < NEAR_POLE):
            trial = np.where(np.arange(count) == index, 1.0, power)
            if (value := misfit(trial)[0]) < least:
                power, least = trial, value
        return replace(about, power=_not_zero(power))


def balanced_root(covariance: Floats, stiffness: Floats) -> Floats:
    """R, where R'R is the geometric mean of the covariance and the inverse of the stiffness."""
    values, vectors = np.linalg.eigh(stiffness)
    half = vectors * np.sqrt(np.maximum(values, 1e-8))
    values, vectors = np.linalg.eigh(half.T @ covariance @ half)
    return np.linalg.solve(half.T, vectors * np.maximum(values, 1e-16) ** 0.25).T


def _not_zero(power: Floats) -> Floats:
    return np.where(np.abs(power) < NEAR_ZERO, NEAR_ZERO, power)
