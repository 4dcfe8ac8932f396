import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import planktune as pt
from cases import function_problem, straight_line
from planktune.output.figures import painters
from planktune.uncertainty.combinations import steadiest

TIMES = np.arange(8.0)
NOISE = 0.05 * np.random.default_rng(1).standard_normal(8)


def verdicts(function, parameters, observed, sigma=0.05):
    result = pt.identify(function_problem(function, parameters, observed, sigma), {}, False)
    return result.table["verdict"].to_dict(), " ".join(result.findings()), result.table


def test_all_three_intervals_of_a_line_match_the_closed_form():
    problem, design, _ = straight_line()
    best, errors = pt.fit(problem, {}), 0.3 * np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    result = pt.identify(problem, best, True)
    for method, precision in ("hessian", 1e-4), ("profile", 1e-4), ("posterior", 0.25):
        for side, deviate in zip(("lower", "upper"), stats.norm.interval(0.95), strict=True):
            assert_allclose((result.table[f"{method}_{side}"] - best.x) / errors, deviate, atol=precision)
    assert result.table["verdict"].tolist() == ["identified"] * 2
    assert result.disagreements == []


@pytest.mark.parametrize("bounds", [(0.1, 10), (0, 10), (0, np.inf), (1e-6, 1e6), (-5, 5)])
def test_only_a_product_is_determined(bounds):
    parameters = {"a": pt.Parameter(1.0, bounds), "b": pt.Parameter(1.5, bounds), "c": pt.Parameter(0, (-5, 5))}
    found, words, _ = verdicts(lambda t, a, b, c: a * b * t + c, parameters, 2 * TIMES + NOISE)
    assert found == {"a": "in combination", "b": "in combination", "c": "identified"}
    assert "only a·b is determined" in words


@pytest.mark.parametrize("bounds", [(0, np.inf), (1e-3, 1e3), (1e-6, 1e6), (1e-15, 100)])
def test_only_growth_less_mortality_is_determined(bounds):
    parameters = dict.fromkeys("ab", pt.Parameter(1, bounds))
    found, words, _ = verdicts(lambda t, a, b: np.exp((a - b) * t), parameters, np.exp(0.1 * TIMES) + NOISE)
    assert found == dict.fromkeys("ab", "in combination")
    assert "only a - b is determined." in words


def test_the_limits_of_a_large_value_are_told_apart():
    problem = function_problem(lambda t, a: a + 0 * t, {"a": pt.Parameter(2000, (0, 5000))}, [2061.0], 0.1)
    assert "2060.8 to 2061.2" in str(pt.identify(problem, {}, False))


def test_the_bound_of_another_parameter_is_not_data():
    parameters = {"a": pt.Parameter(2, (0, 10)), "b": pt.Parameter(1, (0.5, 1.5))}
    found, _, table = verdicts(lambda t, a, b: a + b + 0 * t, parameters, 4 + NOISE)
    assert 2 < table.loc["a", "profile_lower"] < table.loc["a", "profile_upper"] < 4
    assert found == dict.fromkeys("ab", "in combination")
    assert table.loc["a", "remark"] == "both limits set by the bound of b"


def test_a_bound_that_hardly_matters_leaves_the_others_identified():
    parameters = {"a": pt.Parameter(2, (0, 10)), "b": pt.Parameter(1, (0, 5))}
    assert verdicts(lambda t, a, b: a * t + b, parameters, 2 * TIMES - 0.02)[0] == {"a": "identified", "b": "one-sided"}


def test_a_rate_that_is_only_known_to_be_fast_and_a_parameter_without_effect():
    parameters = {"a": pt.Parameter(1, (0.1, 9)), "k": pt.Parameter(2, (0.01, 100)), "idle": pt.Parameter(1, (0, 2))}
    observed = 1 - np.exp(-4 * TIMES) + 0.2 * NOISE
    found, words, _ = verdicts(lambda t, a, k, idle: a * (1 - np.exp(-k * t)), parameters, observed)
    assert found == {"a": "identified", "k": "one-sided", "idle": "not identified"}
    assert "k ≥ 2." in words
    assert "The Hessian and the profile disagree on k" in words


def test_saturation_that_is_never_reached_leaves_a_ratio():
    parameters = {"v": pt.Parameter(100, (50, 500)), "k": pt.Parameter(300, (100, 2000))}
    found, words, _ = verdicts(lambda t, v, k: v * t / (k + t), parameters, 100 * TIMES / (300 + TIMES) + NOISE)
    assert found == dict.fromkeys("vk", "in combination")
    assert "the data determine about v/k." in words


def test_two_modes_are_found_from_a_local_fit():
    parameters = {"a": pt.Parameter(1, (-5, 5)), "c": pt.Parameter(0, (-5, 5))}
    found, words, table = verdicts(lambda t, a, c: a * a * t + c, parameters, 4 * TIMES + NOISE)
    assert found == {"a": "not identified", "c": "identified"}
    assert table.loc["a", "profile_lower"] == pytest.approx(-table.loc["a", "profile_upper"], rel=1e-5)
    assert "Separate minima fit about equally well, with different values of a" in words


def test_the_posterior_holds_both_modes():
    model = pt.FunctionModel(lambda t, a: {"y": a * a * t}, {"a": pt.Parameter(1, (-5, 5))}, batched=True)
    problem = pt.Problem(model, {"time": [1], "y": [4]}, None, "a", pt.errors.Normal(0.2))
    row = pt.identify(problem, pt.fit(problem, {}), True).table.loc["a"]
    assert_allclose([row["posterior_lower"], row["posterior_upper"]], np.sqrt(4.33) * np.array([-1, 1]), atol=0.02)


def test_a_limit_that_failures_hide_is_not_said_to_be_absent():
    parameters = {"a": pt.Parameter(0, (-9, 9))}
    words = verdicts(lambda t, a: np.where(a > 0.02, np.nan, a + 0 * t), parameters, [0.0])[1]
    assert "one limit only" not in words
    assert "Fits failed before a limit of a was found" in words


def test_a_formula_is_given_only_for_a_ridge_that_follows_it():
    a = np.linspace(0.1, 1.9, 20)
    assert steadiest("ab", np.column_stack([a, 2 - a])) == "a + b"
    assert steadiest("ab", np.column_stack([a, 2 / a**2])) == "a·b^0.5"
    assert steadiest("ab", np.column_stack([a, 1 + (a - 0.8) ** 2])) == ""


def test_an_interval_that_the_prior_sets_is_called_that():
    problem = function_problem(lambda t, a, b: a + 0 * t, dict.fromkeys("ab", pt.Parameter(0, (-9, 9))), NOISE, 0.05)
    problem = problem.replace(free={"a": None, "b": pt.Parameter(prior=pt.priors.Normal(1, 0.5))})
    row = pt.identify(problem, pt.fit(problem, {}), False).table.loc["b"]
    assert (row["verdict"], row["remark"]) == ("not identified", "both limits set by the prior")
    assert_allclose([row["profile_lower"], row["profile_upper"]], stats.norm(1, 0.5).interval(0.95), rtol=1e-4)


def test_every_result_is_stored_whole_and_draws_its_figures(tmp_path):
    problem = straight_line()[0]
    best = pt.fit(problem, {})
    for result in (
        pt.profile(problem, best, pairs=[("a", "b")], grid=4, search=False),
        pt.identify(problem, best, False),
        pt.bootstrap(problem, best, 20, seed=0),
        pt.coverage(problem, best, 4, seed=0),
        pt.design(problem, best),
        pt.collinearity(problem, best),
    ):
        result.save(tmp_path / "result.nc")
        loaded = pt.load(tmp_path / "result.nc")
        assert str(loaded) == str(result)
        assert loaded.procedure() == result.procedure()
        for kind in painters(loaded):
            assert loaded.plot(tmp_path / "figure.svg", kind).axes
