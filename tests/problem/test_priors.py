"""Priors against SciPy, and estimates against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import planktune as pt
from cases import central_differences, line, straight_line
from planktune.sampling.prior import draw_prior

Q, P = pt.priors, pt.Parameter
LEVEL = pt.FunctionModel(lambda times, a, b: {"y": a}, {"a": P(1.0, (0, 50)), "b": P(2.0)})
B = np.array([[0.25, -0.06], [-0.06, 0.04]])
Y = np.array([1.4, 2.3, 1.7])


def level(prior, errors=None, name="a", **options):
    free = {name: P(prior=prior, **options)}
    return pt.Problem(LEVEL, {"time": [0, 1, 2], "y": Y}, free=free, errors=errors or pt.errors.Normal(1))


class Logistic(Q.Prior):
    """As in the manual."""

    def __init__(self, centre, scale):
        self.centre = centre
        self.scale = scale

    def log_density(self, x):
        z = (x - self.centre) / self.scale
        return -z - 2 * np.logaddexp(0, -z) - np.log(self.scale)


NOT_GAUSSIAN = [
    (Q.StudentT(1, 0.4, df=3), stats.t(3, 1, 0.4)),
    (Q.Cauchy(1, 0.8), stats.cauchy(1, 0.8)),
    (Q.Laplace(1, 0.8), stats.laplace(1, 0.8)),
    (Q.InverseGamma(3, 4), stats.invgamma(3, scale=4)),
    (Logistic(1, 0.4), stats.logistic(1, 0.4)),
]


class SquareRoot:
    def logpdf(self, x):
        return stats.truncnorm(-np.sqrt(2) / 0.9, np.inf, np.sqrt(2), 0.9).logpdf(np.sqrt(x)) - np.log(2 * np.sqrt(x))


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (Q.Uniform(0.5, 4), stats.uniform(0.5, 3.5)),
        (Q.LogUniform(0.1, 9), stats.loguniform(0.1, 9)),
        (Q.Normal(1, 0.4), stats.norm(1, 0.4)),
        (Q.LogNormal(median=2, sigma=0.6), stats.lognorm(0.6, scale=2)),
        (Q.LogNormal(mean=2, sigma=0.6), stats.lognorm(0.6, scale=2 * np.exp(-0.18))),
        (Q.SquareRootNormal(2, 0.9), SquareRoot()),
        (Q.Beta(2.5, 4, 0.2, 3), stats.beta(2.5, 4, 0.2, 2.8)),
        (Q.Beta(1, 3, upper=4), stats.beta(1, 3, 0, 4)),
        *NOT_GAUSSIAN,
    ],
)
def test_densities_gradients_and_modes(prior, density):
    problem, x = level(prior, bounds=(0.3, 50)), np.array([[0.7], [1.3], [2.6]])
    assert_allclose(problem.log_prior(x), density.logpdf(x[:, 0]), rtol=1e-12)
    assert_allclose(problem.log_likelihood(x), stats.norm(x, 1).logpdf(Y).sum(axis=1))
    assert np.ptp(problem.cost(x) + 2 * (problem.log_prior(x) + problem.log_likelihood(x))) < 1e-12
    grid = np.linspace(0.6, 2.9, 23001)
    for estimate, power in ("map", 0), ("log_map", 1):
        posterior = density.logpdf(grid) + stats.norm(grid[:, None], 1).logpdf(Y).sum(axis=1) + power * np.log(grid)
        best = pt.fit(problem, starts=3, estimate=estimate)
        assert best.converged
        assert best.x[0] == pytest.approx(grid[posterior.argmax()], abs=3e-4)
        linear = best.problem.linearise(x[0])
        assert_allclose(best.problem.gradient(x[0]), central_differences(best.problem.cost, x[0]), rtol=1e-7)
        assert_allclose(best.problem.gradient(x[0]), 2 * linear.tangents @ linear.residuals, rtol=1e-7)
    assert pt.fit(problem, {}, estimate="ml").x[0] == pytest.approx(Y.mean())


def test_the_reviews_lognormal_costs():
    """Its J with and without the term 2 ln θ, which is all that MAP in natural and in log space differ by."""
    problem = level(Q.LogNormal(mean=1.2, sigma=0.5), pt.errors.LogNormal(0.3, model_is="mean"))
    squares = np.sum((np.log(Y / 1.5) + 0.045) ** 2) / 0.09 + (np.log(1.5 / 1.2) + 0.125) ** 2 / 0.25
    assert problem.cost([1.5]) == pytest.approx(squares + 2 * np.log(1.5))
    natural, logged = (pt.fit(problem, {}, estimate=estimate) for estimate in ("map", "log_map"))
    assert logged.problem.cost([1.5]) == pytest.approx(squares)
    variance = 1 / (3 / 0.09 + 1 / 0.25)
    median = np.exp(variance * (np.sum(np.log(Y) + 0.045) / 0.09 + (np.log(1.2) - 0.125) / 0.25))
    assert_allclose([natural.x[0], logged.x[0]], [median * np.exp(-variance), median], rtol=1e-5)
    assert "(MAP in log space)" in repr(logged)
    # The sampler draws from the one posterior, whatever was fitted.
    draws = pt.sample(logged.problem, logged, walkers=32, steps=400, seed=0).samples["a"]
    assert np.log(draws).mean() == pytest.approx(np.log(median), abs=0.06 * np.sqrt(variance))


def test_a_correlated_prior_gives_the_linear_gaussian_posterior(tmp_path):
    plain, design, observed = straight_line(6)
    mean = np.array([0.2, -0.3])
    prior = Q.Correlated({"b": mean[1], "a": mean[0]}, B[::-1, ::-1])
    problem = pt.Problem(
        plain.model, {"time": design[:, 1], "y": observed}, free=["a", "b"], errors=pt.errors.Normal(0.3), priors=prior
    )
    assert problem.log_prior([1, 0]) == pytest.approx(stats.multivariate_normal(mean, B).logpdf([1, 0]))
    covariance = np.linalg.inv(design.T @ design / 0.09 + np.linalg.inv(B))
    for method in "least_squares", "bfgs":
        best = pt.fit(problem, {}, method)
        assert_allclose(best.x, covariance @ (design.T @ observed / 0.09 + np.linalg.solve(B, mean)), rtol=1e-4)
        assert_allclose(best.covariance, covariance, rtol=1e-5)
    best.save(tmp_path / "fit.nc")
    assert "(MAP)" in repr(pt.load(tmp_path / "fit.nc"))
    assert "Normal(0.2, 0.5), correlated" in repr(problem)


def test_a_correlated_lognormal_prior():
    model = pt.FunctionModel(line, {"a": P(1.0), "b": P(1.0)})
    prior = Q.Correlated({"a": 2, "b": 0.5}, B, log=True)
    problem = pt.Problem(model, {"time": [0, 1, 2], "y": Y}, None, ["a", "b"], pt.errors.Normal(1), priors=[prior])
    x = np.array([1.5, 0.7])
    logs = stats.multivariate_normal(np.log([2, 0.5]) - B.diagonal() / 2, B)
    assert problem.log_prior(x) == pytest.approx(logs.logpdf(np.log(x)) - np.log(x).sum())
    linear = problem.linearise(x)
    assert_allclose(problem.gradient(x), central_differences(problem.cost, x), rtol=1e-7)
    assert_allclose(problem.gradient(x), 2 * linear.tangents @ linear.residuals, rtol=1e-7)
    assert problem.cost(x) - problem.for_estimate("log_map").cost(x) == pytest.approx(2 * np.log(x).sum())


def test_a_prior_determines_what_the_data_do_not():
    best = pt.fit(level(Q.Normal(3, 0.2), name="b"), {})
    assert_allclose([best.x[0], best.standard_errors["b"]], [3, 0.2], rtol=1e-5)
    assert pt.fit(level(Q.LogUniform(1, 9), name="b"), {}, estimate="log_map").standard_errors["b"] == np.inf


def test_the_square_root_prior_integrates_to_one():
    problem = level(Q.SquareRootNormal(0.5, 0.8))
    assert integrate.quad(lambda root: 2 * root * np.exp(problem.log_prior([root**2])), 0, 9)[0] == pytest.approx(1)


def test_a_priors_range_sets_the_bounds_and_the_start():
    free = level(Q.Uniform(60, 80)).free
    assert (free.lower[0], free.start[0], free.upper[0]) == (60, 70, 80)
    assert level(Q.LogUniform(0.1, 9), bounds=(0.5, 20)).free.parameters["a"].bounds == (0.5, 9)
    assert level(Q.LogNormal(median=1, sigma=1)).cost([-1]) == np.inf
    assert level(Q.Uniform(1, 2)).log_prior([3]) == -np.inf


def test_a_prior_on_sigma():
    problem = level(None, pt.errors.Normal(P(1.0, prior=Q.LogUniform(0.01, 10))))
    assert pt.fit(problem, {}).values["sigma.y"] == pytest.approx(np.sqrt(np.sum((Y - Y.mean()) ** 2) / 4), rel=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Q.Normal(1, 0), "positive"),
        (lambda: Q.LogNormal(sigma=1), "median or its mean"),
        (lambda: Q.LogUniform(0, 1), "positive"),
        (lambda: Q.Uniform(2, 1), "below"),
        (lambda: Q.Beta(0.5, 2), "1 or more"),
        (lambda: Q.Correlated({"a": 1, "b": 1}, [[1, 2], [2, 1]]), "not positive definite"),
        (lambda: pt.fit(level(Q.SquareRootNormal(2, 0.9))), "infinite at 0"),
        (lambda: level(stats.norm()), "must be like"),
        (lambda: level(Q.Uniform(3, 4), bounds=(0, 2)), "is 0 within its bounds"),
        (lambda: level(Q.Uniform(3, 4), start=1), "outside its bounds"),
        (lambda: level(Q.Normal(1, 1), pt.errors.Normal(1, rescale=True)), "rescale"),
        (lambda: pt.fit(level(None), estimate="mle"), "did you mean 'ml'"),
        (lambda: pt.Problem(LEVEL, {"time": [0, 1, 2], "y": Y}, priors=Q.Correlated({"a": 1}, [[1]])), "no free param"),
    ],
)
def test_bad_priors_are_named(make, message):
    with pytest.raises(pt.InputError, match=message):
        make()


@pytest.mark.parametrize(("prior", "density"), NOT_GAUSSIAN)
def test_draws_follow_the_density_into_its_tails(prior, density):
    drawn = draw_prior(level(prior, name="b"), 100_000, np.random.default_rng(1))[:, 0]
    shares = np.array([0.002, 0.1, 0.5, 0.9, 0.998])
    assert_allclose((drawn[:, None] < density.ppf(shares)).mean(axis=0), shares, atol=5e-4, rtol=0.01)
    assert (drawn > density.ppf(0.998)).mean() == pytest.approx(0.002, rel=0.25)


def test_an_estimate_at_the_corner_of_a_laplace_prior_has_the_posteriors_spread():
    best = pt.fit(level(Q.Laplace(1.5, 0.1)), {})
    grid = np.linspace(0, 3, 30001)
    weights = stats.laplace(1.5, 0.1).pdf(grid) * stats.norm(Y.mean(), 3**-0.5).pdf(grid)
    assert best.converged
    assert best.x[0] == pytest.approx(1.5, abs=1e-4)
    assert best.standard_errors["a"] == pytest.approx(np.sqrt(np.cov(grid, aweights=weights)), rel=0.1)


def test_a_prior_of_your_own_is_told_what_it_lacks():
    class Bare(Q.Prior):
        pass

    with pytest.raises(pt.InputError, match="Bare, needs an attribute `centre`"):
        level(Bare())
    Bare.centre = 1.0
    with pytest.raises(pt.InputError, match="needs a method log_density"):
        level(Bare()).cost({})


def test_an_allometric_prior_is_that_of_its_uncertain_power_law():
    sizes = np.array([10, 100, 1e4])
    prior = Q.Allometric({"k": sizes}, 1.2, -0.15, 0.3, coefficient_sigma=0.2, exponent_sigma=0.05, reference=100)
    model = pt.EquationModel(lambda t, x, p, f: {"P": -p.k * x.P}, {"P": np.ones(3)}, {"k": np.ones(3)})
    problem = pt.Problem(model, {"time": [1], "P(1)": [1]}, free=["k"], errors=pt.errors.Normal(1), priors=prior)

    random = np.random.default_rng(1)
    coefficient, exponent = random.normal([np.log(1.2), -0.15], [0.2, 0.05], (400_000, 2)).T
    drawn = coefficient[:, None] + np.outer(exponent, np.log(sizes / 100)) + random.normal(0, 0.3, (400_000, 3))
    x = np.array([1.5, 1.0, 0.8])
    expected = stats.multivariate_normal(drawn.mean(axis=0), np.cov(drawn.T)).logpdf(np.log(x)) - np.log(x).sum()
    assert problem.log_prior(x) == pytest.approx(expected, abs=0.01)
