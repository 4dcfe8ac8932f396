"""An Ornstein-Uhlenbeck process that is seen through white noise, at a cost linear in the number of values.

With covariance C = a² exp(-|Δt|/ℓ) + diag(σ²), the differences u_i = y_i - φ_i y_(i-1), φ = exp(-Δt/ℓ), have a
tridiagonal covariance B = L diag(d) L'. So e = L⁻¹ u are the innovations, d their variances, and det C = Π d.
"""

import numpy as np

from planktune.core.arrays import Floats


class NoisyWalk:
    """Arrays have one entry for each value, in order of time. `gap` is the time since the one before.

    An infinite gap starts a new series, so many series are one array. `length` is constant within a series.
    """

    def __init__(self, gap: Floats, sigma: Floats, amplitude: Floats, length: Floats) -> None:
        from scipy.linalg.lapack import dpttrf

        self.decay = np.minimum(gap / length, 1e3)
        self.phi = np.exp(-self.decay)
        self.noise = sigma**2
        self.power = amplitude**2
        self.fresh = -self.power * np.expm1(-2 * self.decay)  # the variance that the process gains in the gap
        self.carried = self.phi * _before(self.noise)  # minus the entry of B beside the diagonal
        diagonal = self.fresh + self.noise + self.phi * self.carried
        # A last row that is tied to nothing, since SciPy's wrapper refuses a matrix of one row.
        variance, lower, failed = dpttrf(np.append(diagonal, 1.0), np.append(-self.carried[1:], 0.0))
        self.variance = variance[:-1] * (np.nan if failed else 1.0)
        self.lower = _before(lower)  # the entry of L beside the diagonal

    def innovations(self, y: Floats) -> Floats:
        """Each value, less its forecast from those before it. `y` may have a row for each of several vectors."""
        return _recur(self.lower, y - self.phi * _before(y))

    def solve(self, innovations: Floats) -> Floats:
        """C⁻¹ y, from the innovations of y."""
        back = _recur(self.lower, innovations / self.variance, backward=True)
        return back - _after(self.phi * back)

    def changes(self, y: Floats, innovations: Floats) -> tuple[Floats, Floats]:
        """The derivatives of the innovations, and of ln of their variances, for ln σ, ln a and ln ℓ: (3, values)."""
        phi_change = self.phi * self.decay
        by_length = 2 * phi_change * (self.carried - self.phi * self.power)
        # The derivatives of B, on and beside its diagonal, and then of d.
        diagonal = np.array([2 * (self.noise + self.phi * self.carried), 2 * self.fresh, by_length])
        beside = np.array([-2 * self.carried, np.zeros_like(y), -self.decay * self.carried])
        variance = _recur(-(self.lower**2), diagonal - 2 * self.lower * beside)
        driving = (self.lower * _before(variance) - beside) * _before(innovations / self.variance)
        driving[2] -= phi_change * _before(y)
        return _recur(self.lower, driving), variance / self.variance

    def smoothed(self, y: Floats) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the process, given all of y."""
        inverse = _recur(-(self.lower**2), 1 / self.variance, backward=True)  # the diagonal of B⁻¹
        precision = 1 / self.variance + _after((self.lower + self.phi) ** 2 * inverse)
        variance = self.noise * np.maximum(1 - self.noise * precision, 0.0)
        return y - self.noise * self.solve(self.innovations(y)), np.sqrt(variance)

    def draw(self, random: np.random.Generator, size: int) -> Floats:
        process, noise = random.standard_normal((2, size, len(self.phi)))
        return _recur(-self.phi, np.sqrt(self.fresh) * process) + np.sqrt(self.noise) * noise


def _before(values: Floats) -> Floats:
    return np.concatenate([np.zeros_like(values[..., :1]), values[..., :-1]], axis=-1)


def _after(values: Floats) -> Floats:
    return np.concatenate([values[..., 1:], np.zeros_like(values[..., :1])], axis=-1)


def _recur(factor: Floats, right: Floats, backward: bool = False) -> Floats:
    """Solve z_i + factor_i z_(i-1) = right_i along the last axis, or the transposed system."""
    from scipy.linalg.lapack import dtbtrs

    if not right.size:
        return right
    band = np.ones((2, len(factor)), order="F")
    band[1, :-1] = factor[1:]
    solved = dtbtrs(band, np.atleast_2d(right).T, uplo="L", trans="T" if backward else "N", diag="U")[0]
    return solved.T.reshape(right.shape)
