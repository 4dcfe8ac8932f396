"""Estimates of the covariance of the scores, U'ΣU, for residuals with a covariance Σ that is not the stated one.

U is the orthonormal basis of a Regression, so this "meat" of the sandwich is the identity if the errors are right.
"""

from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.uncertainty.diagnosis import LEAST_LEVERAGE, experiment_rows
from planktune.uncertainty.whitened import Rows

CORRELATIONS = np.tanh(np.linspace(0, 2.3, 16))  # that are tried: from 0 to 0.98
UNREPLICATED = 1 - 1e-6  # leverage of a direction that one experiment alone determines


class Component(NamedTuple):
    """A share of the meat, and the degrees of freedom of its estimate."""

    meat: Floats
    degrees_of_freedom: float


def scaled(rows: Rows) -> list[Component]:
    """For each variable, independent errors as large as its residuals, and no smaller than stated."""
    components = []
    for variable in np.unique(rows.variable):
        part = rows.take(rows.variable == variable)
        spare = max(part.spare.sum(), 1.0)
        variance = part.residuals @ part.residuals / spare
        if part.is_stated.all() and variance > 1:
            components.append(Component(variance * part.basis.T @ part.basis, spare))
        else:
            components.append(Component(part.basis.T @ part.basis, np.inf))
    return components


def autoregressive(rows: Rows) -> list[Component]:
    """For each variable, AR(1) errors from one visit to the next.

    Fitting takes up much of a slow error, so residuals are smaller and less correlated than the errors are. The
    variance and the correlation are those at which the expected moments of the residuals equal the observed ones.
    """
    rows = rows.visits
    observed_squares = rows.residuals**2
    observed_products = np.append(0.0, rows.residuals[1:] * rows.residuals[:-1] * rows.follows)
    expected = np.array([_expected_moments(rows, correlation) for correlation in CORRELATIONS])
    components = []
    for variable in np.unique(rows.variable):
        members = rows.variable == variable
        part = rows.take(members)
        squares, products = expected[:, :, members].sum(axis=2).T
        total = observed_squares[members].sum()
        if squares[0] < 1 or total == 0:
            components.append(Component(part.basis.T @ part.basis, np.inf))
            continue
        correlation = 0.0
        if part.follows.any():
            ratios = np.maximum.accumulate(products / squares)
            correlation = float(np.interp(observed_products[members].sum() / total, ratios, CORRELATIONS))
        variance = total / np.interp(correlation, CORRELATIONS, squares)
        meat = variance * part.basis.T @ _correlated(part, correlation)
        components.append(Component(meat, _long_run_degrees(part, correlation)))
    return components


def _correlated(rows: Rows, correlation: float) -> Floats:
    """R U, for the correlation matrix R of AR(1) series. Its inverse is tridiagonal."""
    from scipy.linalg import solve_banded

    links = correlation * rows.follows
    weights = links / (1 - links**2)
    bands = np.zeros((3, len(rows.residuals)))
    bands[0, 1:] = bands[2, :-1] = -weights
    bands[1] = 1 + np.append(0.0, links * weights) + np.append(links * weights, 0.0)
    return np.asarray(solve_banded((1, 1), bands, rows.basis)) if rows.basis.size else rows.basis


def _expected_moments(rows: Rows, correlation: float) -> tuple[Floats, Floats]:
    """Of each residual's square, and its product with the one before: two diagonals of (I - UU') R (I - UU')."""
    basis = rows.basis
    correlated = _correlated(rows, correlation)
    # The matrix is R + U W' + W U'. The rows of priors are independent, and add I - U'U to U'RU.
    meat = basis.T @ (correlated - basis) + np.eye(basis.shape[1])
    other = basis @ meat / 2 - correlated
    squares = 1 + 2 * np.vecdot(basis, other)
    products = correlation + np.vecdot(basis[1:], other[:-1]) + np.vecdot(other[1:], basis[:-1])
    return squares, np.append(0.0, products * rows.follows)


def _long_run_degrees(rows: Rows, correlation: float) -> float:
    """2 / var(ln v), for the estimate v of the variance of a mean. Each further series is worth one at least."""
    degrees = rows.spare.sum() / (1 + 2 * (1 + correlation) / (1 - correlation))
    return float(max(degrees, min(len(np.unique(rows.series)) - 1, rows.spare.sum()), 2.0))


class Clustered:
    """The scatter of the experiments' scores, with Bell and McCaffrey's (2002) correction for few of them (CR2).

    Attributes
    ----------
    meat
        Without the directions that one experiment alone determines, of which that scatter says nothing.
    unreplicated
        The projector on those directions.
    """

    def __init__(self, rows: Rows) -> None:
        size = rows.basis.shape[1]
        self.meat = np.zeros((size, size))
        self.unreplicated = np.zeros((size, size))
        self._experiments = []
        for indices in experiment_rows(rows):
            vectors, singular_values, directions = np.linalg.svd(rows.basis[indices], full_matrices=False)
            alone = singular_values**2 > UNREPLICATED
            shared = ~alone & (singular_values > LEAST_LEVERAGE)
            leverages = singular_values[shared] ** 2
            weights = np.sqrt(leverages / (1 - leverages))
            score = (rows.residuals[indices] @ vectors[:, shared] * weights) @ directions[shared]
            self.meat += np.outer(score, score)
            self.unreplicated += directions[alone].T @ directions[alone]
            self._experiments.append((directions[shared], weights, singular_values[shared]))

    def degrees_of_freedom(self, direction: Floats) -> float:
        """Satterthwaite's, for the variance along a `direction`. With like experiments, one less than their number."""
        lengths = []
        fitted = []
        for directions, weights, singular_values in self._experiments:
            contrast = weights * (directions @ direction)
            lengths.append(contrast @ contrast)
            fitted.append((singular_values * contrast) @ directions)
        covariance = np.diag(lengths) - np.array(fitted) @ np.array(fitted).T  # of the experiments' scores
        squares = np.sum(covariance**2)
        return max(float(np.trace(covariance) ** 2 / squares), 1.0) if squares > 1e-24 else np.inf
