"""The predictive check, prior sensitivity and synthetic likelihood, and the figures."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import planktune as pt
from cases import REFERENCE, example, function_problem, npzd_problem, straight_line
from planktune.sampling.chains import History, Segment
from planktune.sampling.target import Tally

P = pt.Parameter
RANDOM = np.random.default_rng


def exact_posterior(problem, draws):
    """From independent draws, so that these tests need no sampler."""
    draws = np.reshape(draws, (2, -1, 4, len(problem.names)))
    costs, acceptance = np.zeros(draws.shape[:3]), np.ones((2, 4))
    return pt.Posterior.of(
        problem, Tally(), draws=draws, costs=costs, acceptance=acceptance, steps=draws.shape[1], thin=1
    )


def constant(observed, errors):
    model = pt.FunctionModel(lambda times, a: {"y": a + 0 * times}, {"a": 0.0})
    return pt.Problem(model, {"time": np.arange(len(observed)), "y": observed}, free=["a"], errors=errors)


NOISE = RANDOM(1).standard_normal(40)


@pytest.mark.parametrize(
    ("observed", "fault"),
    [
        (NOISE, None),
        (2 * NOISE, "scatter more"),
        (0.4 * NOISE, "scatter less"),
        (0.8 * NOISE + 7 * (np.arange(40) == 9), "too far"),
        (np.sort(NOISE), "in runs"),
    ],
)
def test_the_predictive_check_names_the_fault(observed, fault):
    problem = constant(observed, pt.errors.Normal(1.0))
    check = pt.predictive_check(
        problem, exact_posterior(problem, RANDOM(0).normal(observed.mean(), 40**-0.5, 4000)), 400
    )
    assert check.passed == (fault is None)
    assert (fault or "look like") in " ".join(check.findings())


@pytest.mark.parametrize("errors", [pt.errors.Normal(), pt.errors.Normal(7.0, rescale=True)])
def test_the_bands_allow_for_an_unknown_sigma(errors):
    y = NOISE[:6]
    problem = constant(y, errors)
    check = pt.predictive_check(problem, exact_posterior(problem, stats.t(5, y.mean(), stats.sem(y)).rvs(4000, 0)))
    half = stats.t(5).ppf(0.975) * y.std(ddof=1) * np.sqrt(1 + 1 / 6)
    assert (check.bands["97.5%"] - check.bands["2.5%"]).mean() / 2 == pytest.approx(half, rel=0.08)


@pytest.mark.parametrize("sigma", [0.5, 10.0])
def test_a_gaussian_prior_has_its_known_shift(sigma):
    problem = function_problem(lambda t, x: x, {"x": P(0, prior=pt.priors.Normal(0, sigma))}, [1.0])
    once, twice = 1 / (1 + sigma**-2), 1 / (1 + 2 * sigma**-2)  # each is both the mean and the variance
    row = pt.prior_sensitivity(problem, exact_posterior(problem, RANDOM(0).normal(once, once**0.5, 40_000))).table.loc[
        "x"
    ]
    assert row["prior"] == pytest.approx(np.hypot(once - twice, once**0.5 - twice**0.5) / once**0.5, abs=0.01)
    assert row["contraction"] == pytest.approx(1 - once / sigma**2, abs=0.04)
    assert row["matters"] == (sigma < 1)


def test_a_bound_is_named_for_all_that_it_holds():
    """Only a + b and c are determined, and the bounds of a alone close the interval of b."""
    parameters = {"a": P(0, (-1, 1)), "b": P(0, (-50, 50)), "c": P(0, (-50, 50))}
    problem = function_problem(lambda t, a, b, c: np.array([a + b, c]), parameters, [0.0, 0.0], 0.01)
    a, noise = RANDOM(0).uniform(-1, 1, 8000), RANDOM(1).normal(0, 0.01, (2, 8000))
    table = pt.prior_sensitivity(problem, exact_posterior(problem, np.column_stack([a, noise[0] - a, noise[1]]))).table
    assert table["matters"].tolist() == [True, True, False]
    assert table.loc["b", "cause"].endswith("bound of a")
    assert table.loc["a", "bounds"] == pytest.approx(np.hypot(0.25, 12**-0.5 / 2), abs=0.02)


def test_results_are_stored_and_drawn(tmp_path):
    problem = straight_line()[0]
    posterior = pt.sample(problem, [1, -0.5], walkers=8, steps=40, seed=0)
    checks = pt.predictive_check(problem, posterior, 200), pt.prior_sensitivity(problem, posterior)
    for result, kind in (posterior, "traces"), (checks[0], "bands"), (checks[1], "shifts"):
        result.save(tmp_path / "result.nc")
        loaded = pt.load(tmp_path / "result.nc")
        assert str(loaded) == str(result)
        assert loaded.plot(tmp_path / "figure.svg", kind).axes
    assert all("has not converged" in check.notes[0] for check in checks)
    with pytest.raises(pt.InputError, match="posterior is of a, b, but"):
        pt.predictive_check(problem.replace(free=["a"]), posterior)


def gaussian(random, size, mean):
    return random.normal(mean, 1.0, (size, 25))


def moments(data):
    return {"mean": data.mean(axis=1), "first": data[:, 0]}


def test_the_synthetic_likelihood_of_a_sufficient_statistic():
    y = NOISE[:25]
    problem = pt.synthetic_problem(gaussian, {"mean": P(0, (-5, 5))}, y, moments, replicates=20_000)
    exact = stats.multivariate_normal([0.1, 0.1], [[0.04, 0.04], [0.04, 1]]).logpdf([y.mean(), y[0]])
    assert problem.log_likelihood([0.1]) == pytest.approx(exact, abs=0.05)
    assert problem.cost([0.1]) == problem.cost([0.1])
    problem = pt.synthetic_problem(gaussian, {"mean": P(0, (-5, 5))}, y, moments, replicates=60)
    draws = pt.sample(problem, {}, walkers=12, steps=200, seed=1).samples["mean"]
    assert stats.kstest(draws, stats.norm(y.mean(), 0.2).cdf).statistic < 0.07
    with pytest.raises(pt.InputError, match="no derivatives"):
        pt.fit(problem, {})


def test_useless_statistics_are_explained():
    def problem(statistics):
        return pt.synthetic_problem(gaussian, {"mean": P(0, (-5, 5))}, NOISE[:25], statistics)

    with pytest.raises(pt.InputError, match="one value for each"):
        problem(lambda data: {"mean": data.mean()})
    with pytest.raises(pt.ModelFailure, match="huge never varies"):
        pt.sample(problem(lambda data: {"huge": (data > 99).sum(axis=1)}), {})
    with pytest.raises(pt.ModelFailure, match="sum follows from"):
        pt.sample(problem(lambda data: moments(data) | {"sum": data.sum(axis=1)}), {})


@pytest.mark.slow
def test_the_chaotic_ricker_model_is_recovered():
    ricker = example("synthetic_likelihood", "run")
    counts = ricker.ricker(RANDOM(2), 1, **ricker.TRUTH)[0]
    problem = pt.synthetic_problem(ricker.ricker, ricker.FREE, counts, ricker.statistics, replicates=100)
    summary = pt.sample(problem, {}, walkers=16, steps=400, seed=1).summary()
    assert (abs(summary["mean"] - list(ricker.TRUTH.values())) < 3 * summary["sd"]).all()
    assert summary.loc["log_r", "sd"] < 0.3


@pytest.mark.slow
def test_a_million_draws_are_stored_and_summarised_in_a_gibibyte(npzd, tmp_path):
    tracemalloc.start()
    history, random = History(None, Tally()), RANDOM(0)
    for _ in range(53):
        draws = REFERENCE["truth"] * random.lognormal(0, 0.01, (2, 200, 64, 12))
        history.add([Segment(walk, walk[..., 0], walk[..., 0], 0, Tally()) for walk in draws])
    posterior = history.posterior(npzd_problem(npzd), "emcee", 0.25)
    posterior.save(tmp_path / "long.nc")
    assert len(pt.load(tmp_path / "long.nc").summary()) == 12
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert posterior.costs.size > 10**6
    assert peak < 0.75 * 2**30  # the rest is for Python and the libraries
