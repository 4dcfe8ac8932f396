import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import planktune as pt
from cases import STEADY, central_differences, npzd_problem, straight_line
from planktune.problem.scenario import Scenario
from planktune.sensitivities import radial
from planktune.sensitivities.ranges import Ranges

PARTS = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225])  # of a, b, and a with c
FIRST, TOTAL = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 0]]) @ PARTS, np.array([[1, 0, 1], [0, 1, 0], [0, 0, 1]]) @ PARTS
FIRST, TOTAL = FIRST / PARTS.sum(), TOTAL / PARTS.sum()


def model_of(function, bounds=(0, 1), names="abc"):
    parameters = dict.fromkeys(names, pt.Parameter(bounds=bounds))
    return pt.FunctionModel(lambda t, **p: {"y": function(t, **p)}, parameters, variables="y", batched=True)


def ishigami(t, a, b, c):
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


ISHIGAMI = model_of(ishigami, (-np.pi, np.pi))


def test_ishigami():
    result = pt.sensitivity(ISHIGAMI, method="sobol", times=[0], runs=80_000)
    assert_allclose(FIRST, [0.3139, 0.4424, 0], atol=1e-4)
    assert_allclose(result.indices[["first", "total"]].T, [FIRST, TOTAL], atol=0.003)
    assert f"Interactions make about {1 - sum(FIRST):.0%}" in result.findings()[0]


def test_the_intervals_cover_ishigamis_values():
    covered = []
    for seed in range(30):
        table = pt.sensitivity(ISHIGAMI, method="sobol", times=[0], runs=2500, seed=seed).indices
        for name, truth in ("first", FIRST), ("total", TOTAL):
            covered.append((table[f"{name}_lower"] <= truth) & (truth <= table[f"{name}_upper"]))
    assert np.mean(covered) >= 0.95
    assert (table["total_upper"] - table["total_lower"]).max() < 0.25


def test_salib_gives_the_same_indices_for_the_same_runs():
    analyze = pytest.importorskip("SALib.analyze.sobol").analyze
    a, b = np.hsplit(np.pi * (2 * radial.design(radial.Sobol(), 3, 2560, 0).reshape(-1, 6) - 1), 2)
    points = np.stack([a, *(np.where(own, b, a) for own in np.eye(3)), b], axis=1).reshape(-1, 3)
    theirs = analyze({"num_vars": 3, "names": list("abc")}, ishigami(0, *points.T), False, 2, seed=1)
    ours = pt.sensitivity(ISHIGAMI, method="sobol", times=[0], runs=2560).indices
    assert_allclose(ours["total"], theirs["ST"], rtol=1e-10)
    assert_allclose(ours["first"], theirs["S1"], atol=1e-3)  # SALib centres on the mean of all runs


@given(st.lists(st.floats(0.1, 10), min_size=3, max_size=3), st.sampled_from([0, 1e7]), st.sampled_from([1e-20, -1]))
def test_a_linear_model_at_any_offset_and_scale(slopes, offset, scale):
    model = model_of(lambda t, a, b, c: scale * (offset + slopes[0] * a + slopes[1] * b + slopes[2] * c), (1, 3))
    morris = pt.sensitivity(model, method="morris", times=[0]).indices
    assert_allclose(morris["mu"], 2 * scale * np.array(slopes), rtol=1e-6)
    assert (morris["sigma"] < 1e-4 * morris["mu_star"]).all()
    sobol = pt.sensitivity(model, method="sobol", times=[0], runs=2560).indices
    assert_allclose(sobol[["first", "total"]].T, [np.square(slopes) / np.square(slopes).sum()] * 2, atol=0.02)


def test_morris_sees_interactions_and_periodic_effects():
    table = pt.sensitivity(model_of(lambda t, a, b, c: a * (b - 0.5)), method="morris", times=[0], runs=2000).indices
    assert_allclose(table.loc["a", ["mu", "mu_star", "sigma"]], [0, 0.25, 12**-0.5], atol=0.005)
    assert (table.loc["c"] == 0).all()
    assert pt.sensitivity(ISHIGAMI, method="morris", times=[0]).indices.loc["b", "mu_star_lower"] > 3


def test_indices_through_time_and_pooled(tmp_path):
    times = np.arange(4.0)
    result = pt.sensitivity(model_of(lambda t, a, b: a + b * t, names="ab"), method="sobol", times=times)
    assert_allclose(result.course.query("parameter == 'a'")["total"], 1 / (1 + times**2), atol=0.003)
    assert_allclose(result.indices["total"], [4 / 18, 14 / 18], atol=0.003)
    result.save(tmp_path / "result.nc")
    loaded = pt.load(tmp_path / "result.nc")
    assert (str(loaded), loaded.procedure()) == (str(result), result.procedure())
    assert_allclose(loaded.plot(tmp_path / "a.png", "time").axes[0].lines[0].get_ydata(), result.course["total"][::2])
    widths = [bar.get_width() for bar in loaded.plot(tmp_path / "a.png").axes[0].patches]
    assert_allclose(widths[:2], result.indices["total"][::-1])


def test_the_cost_of_a_straight_line():
    problem, design, _ = straight_line()
    best = pt.fit(problem, {})
    h, reach = design.T @ design, 0.2 * np.abs(best.x)
    own, joint = 4 / 45 * (h.diagonal() * reach**2) ** 2, 4 / 9 * (h[0, 1] * reach.prod()) ** 2
    table = pt.sensitivity(problem, best, "sobol", runs=4096).indices
    assert_allclose(table[["first", "total"]].T, np.array([own, own + joint]) / (own.sum() + joint), atol=0.01)
    assert_allclose(pt.sensitivity(problem, of="cost").indices["derivative"], problem.gradient({}))


def test_a_failed_run_stops_the_analysis_and_is_listed():
    model = model_of(lambda t, a, b, c: np.where(b > 0.9, np.nan, a))
    with pytest.raises(pt.ModelFailure, match=r"(?s)runs failed.*All have b ≥ 0.9.*not finite.*with a = ") as caught:
        pt.sensitivity(model, method="sobol", times=[0], runs=2560)
    assert len(caught.value.failed) == pytest.approx(256, abs=5)
    assert (caught.value.failed["b"] > 0.9).all()
    imputed = pt.sensitivity(model, method="sobol", times=[0], runs=2560, impute=0)
    assert f"{len(caught.value.failed)} of 2,560 runs failed, and were given the value 0" in imputed.notes[0]
    assert imputed.indices.loc["b", "first"] == pytest.approx(0.0225 / 0.0975, abs=0.03)


def test_one_failed_cost_among_many_is_not_dropped():
    problem, calls = straight_line()[0], iter(range(10**6))
    model = pt.FunctionModel(lambda t, a, b: {"y": a + t * (np.nan if next(calls) == 50 else b)}, {"a": 1, "b": 1})
    with pytest.raises(pt.ModelFailure, match="1 of 128 runs failed"):
        pt.sensitivity(problem.replace(model=model), method="sobol", spread=0.1, runs=128)


@pytest.mark.parametrize("method", ["morris", "sobol"])
def test_a_constant_output_has_no_indices(npzd, method):
    result = pt.sensitivity(npzd, {}, method, of="P", times=[0], forcing=STEADY, runs=200)
    assert "The variance is zero for P" in str(result)
    assert result.indices.empty
    result = pt.sensitivity(npzd, {}, method, of="P", times=[0, 5], forcing=STEADY, runs=200)
    assert "The variance is zero for P at time 0" in str(result)
    assert set(result.course["time"]) == {5}
    assert not result.course.isna().any(axis=None)


def test_local_derivatives_of_outputs_and_derived_quantities(npzd):
    problem, times = npzd_problem(npzd, ["mu", "g", "initial.P"]), np.arange(0, 30.0, 3)

    def ratio(run):
        return (run["P"] / run["Z"]).mean()

    def values(x):
        run = problem.simulate(x, times)
        return np.append(run["P"], [run["P"].max(), ratio(run)])

    result, x = pt.sensitivity(problem, of=["P", "max(P)", ratio], times=times), problem.free.start
    expected = central_differences(values, x)
    assert_allclose(result.course["derivative"], expected[:, :-2].T.ravel(), rtol=1e-4, atol=1e-8)
    assert_allclose(result.indices.loc["max(P)", "derivative"], expected[:, -2], rtol=1e-4)
    assert_allclose(result.indices.loc["ratio", "relative"], expected[:, -1] * x / values(x)[-1], rtol=1e-4)


def test_local_intervals_follow_the_fit():
    problem = straight_line()[0]
    best = pt.fit(problem, {})
    table = pt.sensitivity(problem, best, times=[1], runs=400).indices
    a, b = np.random.default_rng(0).multivariate_normal(best.x, best.covariance, 10**5).T
    limits = np.quantile(np.abs(a / (a + b)), [0.025, 0.975])
    assert_allclose(table.loc["a", ["relative_lower", "relative_upper"]], limits, rtol=0.12)


def test_values_by_experiment(npzd):
    table = {"experiment": list("ab"), "time": [3, 4], "P": [0.2, 0.8]}
    problem = pt.Problem(npzd, table, STEADY, {"mu": pt.vary.ByExperiment(), "g": None}, pt.errors.LogNormal(0.1))
    course = pt.sensitivity(problem, method="sobol", of="final(P)", free=["mu"]).course
    assert_allclose(course["total"], [1, 0, 0, 1], atol=0.01)
    random = pt.sensitivity(problem.replace(free={"mu": pt.vary.Hierarchical()}), of="P")
    assert list(random.indices.index) == ["mu[a]", "mu[b]"]
    scenario = Scenario(problem, {}, [1, 2])
    scenario.prepare(["P"])
    x = problem.free.start[None]
    assert_array_equal(pickle.loads(pickle.dumps(scenario)).run(x).values, scenario.run(x).values)


def test_results_repeat_on_any_number_of_threads(npzd):
    found = []
    for threads in 1, 4:
        pt.set_threads(threads)
        found.append(pt.sensitivity(npzd_problem(npzd), {}, "sobol", runs=500).values)
    assert_array_equal(*found)


@pytest.mark.parametrize(
    ("prior", "bounds", "truth"),
    [
        (pt.priors.Normal(5, 1e-3), (-1e3, 1e3), stats.norm(5, 1e-3)),
        (pt.priors.Normal(1, 2), (0, np.inf), stats.truncnorm(-0.5, np.inf, 1, 2)),
        (pt.priors.LogNormal(median=2, sigma=1.5), None, stats.lognorm(1.5, scale=2)),
        (pt.priors.LogUniform(1e-3, 1e3), None, stats.loguniform(1e-3, 1e3)),
        (pt.priors.Beta(2, 5), None, stats.beta(2, 5)),
    ],
)
def test_parameters_follow_their_priors(prior, bounds, truth):
    problem = straight_line()[0].replace(model=pt.FunctionModel(lambda t, a: {"y": a + t}, {"a": 0.5}), free=[])
    free = problem.replace(free={"a": pt.Parameter(bounds=bounds, prior=prior)}).free
    shares = np.linspace(0.001, 0.999, 50)
    assert_allclose(truth.cdf(Ranges(free, [0], free.start, None, {}).values(shares[:, None])[:, 0]), shares, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sobel"}, "did you mean 'sobol'"),
        ({"of": "cost"}, "needs a pt.Problem"),
        ({"of": "max(Q)"}, "no variable 'Q'"),
        ({"of": "peak(P)"}, "no summary 'peak'"),
        ({"of": lambda run: "high"}, "must return a number"),
        ({"times": None}, "give the `times`"),
        ({"spread": 0.1}, "are for method"),
        ({"method": "sobol", "bounds": {"muu": (1, 2)}}, "did you mean 'mu'"),
        ({"method": "sobol", "runs": 10**9}, "runs must be"),
        ({"free": []}, "nothing to vary"),
    ],
)
def test_bad_input_is_explained(npzd, options, message):
    with pytest.raises(pt.InputError, match=message):
        pt.sensitivity(npzd, **{"times": [1, 2], "forcing": STEADY} | options)


def test_correlated_priors_are_refused():
    problem = straight_line()[0].replace(priors=pt.priors.Correlated({"a": 0, "b": 0}, [[1, 0.5], [0.5, 1]]))
    with pytest.raises(pt.InputError, match="independent"):
        pt.sensitivity(problem, method="sobol")
