"""What terms give to methods, and the options that join or split their rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import planktune as pt

E, P = pt.errors, pt.Parameter
TIME = np.array([0.0, 0.5, 2.0, 2.25, 5.0])
U = np.array([0.8, 1.3, 1.1, 0.7, 2.0])
V = np.array([2.2, 1.7, 2.1, 2.6, 1.5])
MODEL = 1 + 0.1 * TIME
LINE = pt.FunctionModel(lambda times, a: {"u": a + 0.1 * times, "v": 2 * a + 0 * times}, {"a": P(1.0, (-9, 9))})
ACROSS = E.Correlation(["u", "v"], [[1, -0.6], [-0.6, 1]])
GROUPS = {"cold": ["a", "b"], "warm": ["c", "d"]}


def problem(errors, **columns):
    return pt.Problem(LINE, {"time": TIME, "u": U} | columns, free=["a"], errors=errors)


def assert_exact_gradient(problem):
    x = problem.free.start
    steps = 1e-5 * np.diag(x)
    slopes = (problem.cost(x + steps) - problem.cost(x - steps)) / (2 * steps.diagonal())
    linear = problem.linearise(x)
    assert_allclose([problem.gradient(x), 2 * linear.tangents @ linear.residuals], [slopes, slopes], rtol=1e-6)


def generalised(shape):
    return stats.gennorm(shape, MODEL, 0.2 * shape ** (1 / shape))


@pytest.mark.parametrize(
    ("errors", "law"),
    [
        (E.Normal(0.2), stats.norm(MODEL, 0.2)),
        (E.LogNormal(0.2, model_is="mean"), stats.lognorm(0.2, scale=MODEL * np.exp(-0.02))),
        (E.LogNormal(P(0.2)), stats.lognorm(0.2, scale=MODEL)),
        (E.StudentT(0.2, 3), stats.t(3, MODEL, 0.2)),
        (E.GeneralisedNormal(0.2, 2), stats.norm(MODEL, 0.2)),
        (E.GeneralisedNormal(P(0.2), P(1.4)), generalised(1.4)),
    ],
)
def test_pointwise_densities_are_scipys(errors, law):
    line = problem(errors)
    assert_allclose(line.likelihood.log_densities(line.likelihood_values({})[None])[0], law.logpdf(U))


@pytest.mark.parametrize("errors", [E.LogNormal(0.2, ACROSS), E.Normal(P(0.2), ACROSS), E.Gamma(P(0.2))])
def test_the_subsets_of_all_times_make_up_the_likelihood(errors):
    both = problem(errors, v=V)
    ((term, values),) = both.likelihood.parts(both.likelihood_values({}))
    total = 0.0
    for time in TIME:
        places = np.flatnonzero(both.data.time[term.rows] == time)
        subset = term.subset(both.data, places)
        total += subset.cost(np.append(values[places], values[len(term.rows) :])[None])[0] + subset.constant
    assert -total / 2 == pytest.approx(both.log_likelihood({}))


@pytest.mark.parametrize("shape", [1.3, 5.0])
def test_generalised_gaussian_errors_follow_scipy(shape):
    law = generalised(shape)
    limited = problem(E.GeneralisedNormal(P(0.2), P(shape)), u=["<0.8", "<1.3", *U[2:]])
    assert limited.log_likelihood({}) == pytest.approx(law.logcdf(U)[:2].sum() + law.logpdf(U)[2:].sum())
    assert_exact_gradient(limited)
    drawn = problem(E.GeneralisedNormal(0.2, shape)).resample({}, 2000, seed=1)
    assert stats.kstest(law.cdf(drawn).ravel(), "uniform").pvalue > 0.01


def test_a_generalised_gaussian_has_a_tail_where_its_probability_underflows():
    far = problem(E.GeneralisedNormal(0.01, 2), u=["<0.5"] * 5)
    assert far.log_likelihood({}) == pytest.approx(stats.norm.logcdf(0.5, MODEL, 0.01).sum(), rel=1e-10)


@pytest.mark.parametrize(
    ("errors", "log_probability"),
    [
        (E.LogNormal(P(0.2)), 0.0),
        (E.LogNormal(0.2, model_is="mean"), 0.0),
        (E.Gamma(P(0.2)), 0.0),
        (E.SquareRootNormal(P(0.4)), stats.norm.logcdf(np.sqrt(0.5) / 0.4)),
        (E.PowerNormal(0.9, P(0.3)), stats.norm.logcdf(0.5**0.3 / 0.3 / 0.9)),
    ],
)
@pytest.mark.parametrize("level", [0.0, -1e-23, -3.0])
def test_a_pool_that_has_run_out_is_below_the_limit(errors, log_probability, level):
    empty = pt.Problem(LINE, {"time": [0.0], "u": ["<0.5"]}, free=["a"], errors=errors)
    x = empty.free.vector({"a": level})
    assert empty.log_likelihood(x) == pytest.approx(log_probability, abs=1e-12)
    assert empty.gradient(x)[0] == 0
    assert np.isfinite(empty.linearise(x).tangents).all()
    assert np.isfinite(empty.residuals(x)["residual"]).all()
    assert empty.resample(x, 50).min() >= 0


@pytest.mark.parametrize(
    ("errors", "power", "sigma"),
    [
        (E.SquareRootNormal(0.1, timescale=1.5), 0.5, 0.2),
        (E.PowerNormal(P(0.2), P(0.3), timescale=P(1.5)), 0.3, 0.2),
    ],
)
def test_autocorrelation_on_a_power_scale_is_the_dense_gaussian(errors, power, sigma):
    covariance = sigma**2 * np.exp(-np.abs(TIME - TIME[:, None]) / 1.5)
    law = stats.multivariate_normal(special.boxcox(MODEL, power), covariance)
    series = problem(errors)
    jacobian = (power - 1) * np.log(U).sum()
    assert series.log_likelihood({}) == pytest.approx(law.logpdf(special.boxcox(U, power)) + jacobian)
    assert_exact_gradient(series)
    drawn = special.boxcox(series.resample({}, 20_000, seed=1), power)
    assert_allclose(np.cov(drawn.T), covariance, atol=0.04 * sigma**2)


@pytest.fixture(scope="module")
def tanks():
    """Synthetic; the warm ones scatter more."""
    random = np.random.default_rng(1)
    noise = random.standard_normal((2, 20)) * np.repeat([0.1, 0.4], 10)
    table = {"experiment": np.repeat(list("abcd"), 5), "time": np.tile(TIME, 4)}
    return pd.DataFrame(table | {"u": np.tile(MODEL, 4) + noise[0], "v": 2 + noise[1]})


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"shared": True}, "sigma.shared"),
        ({"groups": GROUPS}, "sigma.{variable}[{group}]"),
        ({"shared": "all", "groups": "experiment"}, "sigma.all[{experiment}]"),
    ],
)
def test_each_sigma_is_the_root_mean_square_of_its_own_residuals(tanks, options, name):
    best = pt.fit(pt.Problem(LINE, tanks, free=["a"], errors=E.Normal(**options)), start={})
    table = best.residuals.assign(group=lambda rows: np.where(rows["experiment"] < "c", "cold", "warm"))
    names = [name.format(**row) for row in table.to_dict("records")]
    expected = ((table["value"] - table["model"]) ** 2).groupby(names).mean() ** 0.5
    assert best.values == pytest.approx({"a": best.x[0], **expected}, rel=1e-3)


def test_the_elements_of_an_array_share_a_sigma():
    model = pt.EquationModel(lambda t, x, p, f: {"P": -p.k * x.P}, {"P": np.array([1.0, 2.0])}, {"k": P(0.1, (0, 1))})
    sizes = pt.Problem(model, {"time": TIME, "P(1)": U, "P(2)": V}, errors={"P": E.LogNormal(P(0.3), shared="P")})
    assert sizes.names == ["sigma.P"]
    decay = np.exp(-0.1 * TIME)
    expected = stats.lognorm.logpdf([U, V], 0.3, scale=[decay, 2 * decay]).sum()
    assert sizes.log_likelihood({}) == pytest.approx(expected, rel=1e-5)


def test_experiments_are_resampled_within_the_groups_of_sigma(tanks):
    grouped = pt.Problem(LINE, tanks, free=["a"], errors=E.Normal(shared=True, groups=GROUPS))
    samples = pt.bootstrap(grouped, pt.fit(grouped, start={}), 40, "experiments").samples
    assert samples["sigma.shared[cold]"].max() < samples["sigma.shared[warm]"].min()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: E.GeneralisedNormal(shape=0.8), "at least 1.25"),
        (lambda: problem(E.SquareRootNormal(0.1, timescale=1), u=U * (U > 1)), "correlated errors cannot take"),
        (lambda: problem(E.Normal({"u": P(1.0), "v": P(2.0)}, shared=True), v=V), "give it as one pt.Parameter"),
        (lambda: problem(E.Normal(0.1, groups="experiment"), experiment=list("aabbb")), "σ is stated"),
        (lambda: problem(E.Normal(groups="experiment"), experiment=list("aabbb")), r"sigma.u\[a\] can be estimated"),
    ],
)
def test_options_that_cannot_hold_are_refused(make, message):
    with pytest.raises(pt.InputError, match=message):
        make()


def test_a_problem_shows_what_the_manual_does_and_not_what_methods_use():
    shown = set(dir(problem(None)))
    assert {"cost", "replace", "observing", "names", "free", "data", "failures", "map_units"} <= shown
    assert not {"linearise", "sharing", "likelihood", "prepared", "for_estimate"} & shown
