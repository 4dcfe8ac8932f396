"""Errors of counts, and other densities that have no σ."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import planktune as pt

E, P = pt.errors, pt.Parameter
TIME = np.arange(6.0)
COUNTS = np.array([0, 3, 2, 7, 12, 9])
MEAN = 1.5 + 2 * TIME
TRIALS = np.array([20, 15, 12, 30, 12, 25])
LINE = pt.FunctionModel(lambda times, a, b: {"n": a + b * times}, {"a": P(1.5, (-9, 99)), "b": P(2.0, (-9, 99))})


class Own(E.Distribution):
    def log_density(self, y, model):
        return y * np.log(model) - model - special.gammaln(y + 1)

    def draw(self, model, random):
        return random.poisson(model)


class OwnWithIdleSigma(E.Distribution):
    def log_density(self, y, model, sigma):
        return y * np.log(model) - model - special.gammaln(y + 1)

    def draw(self, model, sigma, random):
        return random.poisson(model)


def problem(errors, values=COUNTS):
    table = {"time": TIME, "variable": ["n"] * 6, "value": values, "count": TRIALS}
    return pt.Problem(LINE, table, free=["a", "b"], errors=errors)


# The error model, the count for a value of 1, the model's scale, and the law of the counts.
LAWS = [
    (E.Poisson(), 1, 1, stats.poisson(MEAN)),
    (E.Poisson(exposure=0.1), 0.1, 10, stats.poisson(MEAN)),
    (E.Poisson(exposure="count"), TRIALS, 0.1, stats.poisson(MEAN * TRIALS / 10)),
    (E.NegativeBinomial(2.5), 1, 1, stats.nbinom(2.5, 2.5 / (2.5 + MEAN))),
    (E.NegativeBinomial(exposure={"n": 4}), 4, 0.25, stats.nbinom(10, 10 / (10 + MEAN))),
    (E.Binomial(12), 12, 0.05, stats.binom(12, MEAN / 20)),
    (E.Binomial(), TRIALS, 0.05, stats.binom(TRIALS, MEAN / 20)),
    (E.Binomial(20, proportions=False), 1, 1, stats.binom(20, MEAN / 20)),
    (Own(), 1, 1, stats.poisson(MEAN)),
    (OwnWithIdleSigma(), 1, 1, stats.poisson(MEAN)),
    (OwnWithIdleSigma(1.0), 1, 1, stats.poisson(MEAN)),
]


@pytest.mark.parametrize(("errors", "per_value", "scale", "law"), LAWS)
def test_counts_follow_scipy(errors, per_value, scale, law):
    counted = problem(errors, COUNTS / per_value)
    x = counted.free.vector({"a": 1.5 * scale, "b": 2 * scale})
    assert counted.log_likelihood(x) == pytest.approx(law.logpmf(COUNTS).sum(), rel=1e-12)

    steps = 1e-5 * np.diag(x)
    slopes = (counted.cost(x + steps) - counted.cost(x - steps)) / (2 * steps.diagonal())
    linear = counted.linearise(x)
    assert_allclose([counted.gradient(x), 2 * linear.tangents @ linear.residuals], [slopes, slopes], rtol=1e-6)

    table = counted.residuals(x)
    assert_allclose(table["sigma"] * per_value, law.std(), rtol=1e-6)
    middle = stats.norm.ppf(law.cdf(COUNTS) - law.pmf(COUNTS) / 2)
    pearson = (COUNTS - law.mean()) / law.std()
    assert_allclose(table["residual"], middle if type(errors).__name__ in E.__all__ else pearson, rtol=1e-6)

    drawn = counted.resample(x, 20_000, seed=1)
    assert_allclose((drawn * per_value).mean(axis=0), law.mean(), rtol=0.03)
    assert_allclose((drawn * per_value).std(axis=0), law.std(), rtol=0.03)
    assert np.isfinite(counted.observing(drawn[0]).cost(x))


@pytest.mark.parametrize("errors", [E.Poisson(), Own(), OwnWithIdleSigma()])
def test_a_poisson_mean_has_its_closed_form(errors):
    level = problem(errors).replace(free=["a"], parameters={"b": 0})
    best = pt.fit(level, start={})
    assert best.ok
    assert best.values == pytest.approx({"a": COUNTS.mean()}, rel=1e-5)
    classical = pt.curvature(level, best, adjust=False)  # these counts are overdispersed
    assert classical.errors[0] == pytest.approx(np.sqrt(COUNTS.mean() / len(COUNTS)), rel=1e-3)
    assert best.standard_errors["a"] == pytest.approx(stats.sem(COUNTS), rel=0.05)  # as for a quasi-Poisson fit


def test_the_dispersion_is_estimated_by_default():
    counts = stats.nbinom(3, 3 / 23).rvs(200, random_state=1)
    patchy = pt.Problem(LINE, {"time": np.arange(200.0), "n": counts}, None, ["a"], E.NegativeBinomial(), {"b": 0})
    best = pt.fit(patchy, start={})
    grid = np.linspace(1, 6, 2001)[:, None]
    likeliest = grid[stats.nbinom.logpmf(counts, grid, grid / (grid + counts.mean())).sum(axis=1).argmax(), 0]
    assert best.values == pytest.approx({"a": counts.mean(), "dispersion.n": likeliest}, rel=2e-3)


def test_counts_at_the_ends_are_certain_where_the_model_has_reached_them():
    dying = problem(E.Poisson(), [4, 2, 0, 0, 0, 0])
    assert dying.log_likelihood([4, -2]) == pytest.approx(stats.poisson.logpmf([4, 2], [4, 2]).sum())
    assert np.isfinite(dying.gradient([4, -2])).all()
    assert dying.cost([4, -5]) == np.inf
    infected = problem(E.Binomial(10), [0, 0.5, 1, 1, 1, 1])
    assert infected.log_likelihood([0, 0.5]) == pytest.approx(stats.binom.logpmf(5, 10, 0.5))
    assert np.isfinite(infected.gradient([0, 0.5])).all()


def test_rounded_proportions_are_taken_as_their_counts():
    rounded, exact = (problem(E.Binomial(), values) for values in (np.round(COUNTS / TRIALS, 2), COUNTS / TRIALS))
    assert rounded.cost([0.1, 0.1]) == exact.cost([0.1, 0.1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: problem(E.Poisson(), COUNTS + 0.5), "whole count over its `exposure`"),
        (lambda: problem(E.Poisson(), -COUNTS), "cannot occur"),
        (lambda: problem(E.Poisson(), ["<1", 1, 2, 3, 4, 5]), "enter 0 for none"),
        (lambda: problem(E.Binomial(20)), "Divide the counts by their trials"),
        (lambda: problem(E.Binomial(10, proportions=False)), "12 is more than 10"),
        (lambda: problem(E.Binomial(2.5), COUNTS * 0), "no whole number"),
        (lambda: pt.Problem(LINE, {"time": TIME, "n": TIME / 5}, errors=E.Binomial()), "no sample size"),
        (lambda: E.Poisson(exposure=P(1.0)), "must be a number"),
        (lambda: E.Binomial(0), "must be positive"),
        (lambda: problem(OwnWithIdleSigma(P(1.0))), "does not depend on sigma"),
    ],
)
def test_what_cannot_be_a_count_is_refused(make, message):
    with pytest.raises(pt.InputError, match=message):
        make()
