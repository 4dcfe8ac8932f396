"""A linear-Gaussian system with its exact posterior, and a plankton twin. The package's tests share both."""

import numpy as np
import pytest
from scipy import linalg, stats

import planktune as pt
from cases import NPZD


def rates(t, x, p, f):
    """Linear, or with `chaos` = 1 the equations of Lorenz (1963): one model to compile."""
    turn = 0.4 * p.coupled
    linear = -p.a * x.x + turn * x.y + p.push, -turn * x.x - 0.1 * x.y, (p.burst * x.z - p.k) * x.z + p.source
    lorenz = 10 * (x.y - x.x), x.x * (28 - x.z) - x.y, x.x * x.y - 8 / 3 * x.z
    return {name: np.where(p.chaos > 0, b, a) for name, a, b in zip("xyz", linear, lorenz, strict=True)}


@pytest.fixture(scope="session")
def system():
    return pt.EquationModel(
        rates,
        states={"x": 1.0, "y": -0.5, "z": 0.0},
        parameters={"a": pt.Parameter(0.3, (0.02, 2)), "push": pt.Parameter(0, (-9, 9)), "coupled": 1.0}
        | dict.fromkeys(["burst", "chaos", "k", "source"], 0.0),
        observe=lambda t, x, p, f: {"total": x.x + x.y, "shifted": x.x + x.z},
    )


class Linear:
    """Synthetic data with a gap, a missing value and a repeated time. All is exact, by conditioning one Gaussian."""

    sigma = 0.4

    def __init__(self, model):
        self.model, self.noise, self.spread = model, {"x": 0.4, "y": 0.25}, {"x": 0.5, "y": 0.3}
        self.times = np.array([0, 1, 2, 3, 4, 5.5, 6, 7, 8, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21])
        self.at = np.array([*range(20), 3, *range(0, 20, 2)])
        self.variable = ["x"] * 21 + ["total"] * 10
        self.reads = np.zeros((31, 20, 2))
        self.reads[np.arange(31), self.at] = [[1, name == "total"] for name in self.variable]
        self.reads = self.reads.reshape(31, 40)
        random = np.random.default_rng(3)
        self.values = self.reads @ random.multivariate_normal(*self.prior()) + self.sigma * random.standard_normal(31)

    def problem(self, errors=None, **options):
        table = {"time": [*self.times[self.at], 9], "variable": [*self.variable, "x"], "value": [*self.values, np.nan]}
        return pt.Problem(self.model, table, errors=errors or pt.errors.Normal(self.sigma), **options)

    def prior(self, a=0.3, push=0.0, noise=0.4):
        matrix = np.array([[-a, 0.4], [-0.4, -0.1]])
        steady, rest = (
            linalg.solve_continuous_lyapunov(matrix, -(np.diag([noise, 0.25]) ** 2)),
            np.linalg.solve(matrix, [-push, 0]),
        )
        flows = linalg.expm(matrix * self.times[:, None, None])
        own = steady + flows @ (np.diag([0.5, 0.3]) ** 2 - steady) @ flows.mT
        blocks = flows[:, None] @ np.linalg.inv(flows) @ own
        blocks = np.where(np.tri(20, dtype=bool)[..., None, None], blocks, blocks.transpose(1, 0, 3, 2))
        return (rest + flows @ ([1, -0.5] - rest)).ravel(), blocks.transpose(0, 2, 1, 3).reshape(40, 40)

    def log_likelihood(self, errors=None, **values):
        mean, covariance = self.prior(**values)
        errors = self.sigma**2 * np.eye(31) if errors is None else errors
        return stats.multivariate_normal(self.reads @ mean, self.reads @ covariance @ self.reads.T + errors).logpdf(
            self.values
        )

    def posterior(self, smooth):
        """The means and sds: (2, times, states)."""
        (mean, covariance), found = self.prior(), []
        for index in range(20):
            seen = (self.at <= index) | smooth
            reads = self.reads[seen]
            gain = (
                covariance @ reads.T @ np.linalg.inv(reads @ covariance @ reads.T + self.sigma**2 * np.eye(seen.sum()))
            )
            both = (
                mean + gain @ (self.values[seen] - reads @ mean),
                np.diag(covariance - gain @ reads @ covariance) ** 0.5,
            )
            found.append(np.array(both)[:, 2 * index : 2 * index + 2])
        return np.stack(found, axis=1)

    def push_posterior(self, sd):
        """The mean and sd of `push` under a normal prior about 0; the log likelihood is a parabola in it."""
        bend, slope, _ = np.polyfit([-1, 0, 1], [self.log_likelihood(push=push) for push in (-1, 0, 1)], 2)
        precision = sd**-2 - 2 * bend
        return slope / precision, precision**-0.5


@pytest.fixture(scope="session")
def linear(system):
    return Linear(system)


class Twin:
    """A synthetic year of the NPZD model with 5% noise per √day, sampled weekly with errors of 10%."""

    def __init__(self, model):
        self.model, self.noise = model, {name: {"relative": 0.05} for name in "NPZD"}
        self.forcing, self.times = pt.read_forcing(NPZD / "forcing.csv"), np.arange(7, 365, 7)
        random, state, path = np.random.default_rng(1), np.array([[8, 0.1, 0.05, 0.05]]), []
        for day in range(364):
            state = model.advance(state, day, day + 1, self.forcing) * np.exp(
                0.05 * random.standard_normal(4) - 0.00125
            )
            path.append(state[0])
        self.truth = np.array(path)[self.times - 1]
        observed = self.truth[:, :3] * np.exp(0.1 * random.standard_normal((52, 3)))
        self.table = {"time": self.times} | dict(zip("NPZ", observed.T, strict=True))

    def problem(self, free=(), **options):
        return pt.Problem(self.model, self.table, self.forcing, free, pt.errors.LogNormal(0.1), **options)


@pytest.fixture(scope="session")
def noisy_year(npzd):
    return Twin(npzd)
