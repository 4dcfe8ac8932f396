import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import planktune as pt
from cases import STEADY, function_problem, npzd_problem, straight_line

WIDE = pt.Parameter(0.3, (-5, 5))


def test_a_straight_line_with_known_sigma():
    problem, design, _ = straight_line()
    best = pt.fit(problem, {})
    covariance = 0.09 * np.linalg.inv(design.T @ design)
    assert_allclose(best.covariance, covariance, rtol=1e-6)
    assert_allclose(best.curvature.intervals()["upper"] - best.x, 1.959964 * np.sqrt(covariance.diagonal()), rtol=1e-6)
    offsets = best.curvature.ellipse("a", "b") - best.x
    assert_allclose(np.vecdot(offsets @ np.linalg.inv(covariance), offsets), stats.chi2(2).ppf(0.95), rtol=1e-5)
    vectors, relative = best.curvature.eigenvectors, 2 * np.linalg.inv(covariance) * np.abs(np.outer(best.x, best.x))
    assert_allclose(vectors.to_numpy() @ relative, vectors.mul(vectors.index, axis=0), rtol=1e-5)
    assert best.notes == []


def test_rescaling_gives_ordinary_least_squares():
    problem, design, observed = straight_line(sigma=7.0, rescale=True)
    best, ordinary = pt.fit(problem, {}), stats.linregress(design[:, 1], observed)
    assert_allclose(best.standard_errors, [ordinary.intercept_stderr, ordinary.stderr], rtol=1e-6)
    assert_allclose((best.curvature.intervals()["upper"] - best.x) / best.standard_errors, stats.t(18).ppf(0.975))


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda t, a, b, c: a + b + c * t, "only a + b is"),
        (lambda t, a, b, c: a - 2 * b + c * t, "only a - 2 b is"),
        (lambda t, a, b, c: a * b + c * t, "only a·b is"),
        (lambda t, a, b, c: a / b**2 + c * t, "only a/b^2 is"),
        (lambda t, a, b, c: 1 + c * t, "does not depend on a and b"),
    ],
)
def test_a_singular_hessian_names_what_is_determined(function, formula):
    problem = function_problem(
        function, {"a": WIDE, "b": pt.Parameter(0.77, (0.1, 5)), "c": WIDE}, [1.1, 1.9, 3.2], 0.1
    )
    best = pt.fit(problem, {})
    assert best.converged
    assert formula in " ".join(best.notes)
    assert best.standard_errors[["a", "b"]].tolist() == [np.inf, np.inf]
    assert best.standard_errors["c"] == pytest.approx(0.1 / np.sqrt(5 if "depend" in formula else 2), rel=1e-4)
    with pytest.raises(pt.InputError, match="no ellipse"):
        best.curvature.ellipse("a", "c")


def test_a_bound_does_not_hide_a_ridge():
    problem = function_problem(lambda t, a, b: a + b, {"a": pt.Parameter(0, (0, 1)), "b": WIDE}, [1.0])
    assert pt.curvature(problem, [0, 1]).undetermined == ["a", "b"]


def test_a_ridge_in_a_compiled_model(npzd):
    """In the dark nothing grows, and detritus that is not recycled is never seen."""
    forcing, times = STEADY | {"light": 0}, np.arange(1.0, 9)
    data = npzd.simulate(times, forcing, variables=["P"]) * np.random.default_rng(0).lognormal(0, 0.01, 8)
    best = pt.fit(pt.Problem(npzd, data, forcing, ["mu", "m_P", "sinking"], pt.errors.LogNormal(0.01)), {})
    assert best.curvature.undetermined == ["mu", "sinking"]
    assert np.isfinite(best.standard_errors["m_P"])


def test_an_indefinite_hessian_gives_no_error_bar():
    problem = function_problem(lambda t, a, b: np.where(t, np.sin(a), b), {"a": WIDE, "b": WIDE}, [1.0, -3.0])
    result = pt.curvature(problem, [1.2, 1.0], adjust=False)
    assert "indefinite" in str(result)
    assert result.standard_errors.tolist() == [np.inf, pytest.approx(1, rel=1e-5)]


def test_residuals_that_belie_the_errors_are_reported():
    assert "times the stated σ" in " ".join(pt.fit(straight_line(sigma=0.05)[0], {}).notes)
    wavy = function_problem(lambda t, a: a + 0 * t, {"a": WIDE}, np.sin(np.arange(60) / 5))
    assert "Successive residuals are correlated" in " ".join(pt.fit(wavy, {}).notes)


def test_intervals_cover_the_truth(npzd):
    free, truth = ["mu", "k_N", "m_Z"], np.array([0.6, 0.5, 0.2])
    problem = npzd_problem(npzd, free)
    table, covered = problem.residuals(truth)[["time", "variable"]], []
    for drawn in problem.resample(truth, size=150, seed=0):
        again = pt.Problem(npzd, table.assign(value=drawn), problem.conditions.forcing, free, pt.errors.LogNormal(0.1))
        intervals = pt.fit(again, truth).curvature.intervals()
        covered.append((intervals["lower"] < truth) & (truth < intervals["upper"]))
    assert 0.92 < np.mean(covered) < 0.98


def test_the_resampled_threshold_follows_chi_squared():
    problem = straight_line()[0]
    best = pt.fit(problem, {})
    threshold = pt.resampled_threshold(problem, best.x, size=100_000, seed=0)
    assert np.diff(stats.chi2(20).cdf([best.cost - threshold, best.cost + threshold])) == pytest.approx(0.95, abs=0.003)


def test_the_jacobian_with_rescaling_gives_ordinary_least_squares():
    problem, design, observed = straight_line(sigma=7.0)
    result = pt.curvature(problem, pt.fit(problem, {}), "jacobian", rescale=True)
    assert result.errors[1] == pytest.approx(stats.linregress(design[:, 1], observed).stderr)


def test_a_date_has_the_error_of_a_day_of_the_year():
    def errors(offset):
        peak = {"peak": pt.Parameter(offset + 4.2, (offset + 1, offset + 9))}
        observed = np.exp(-((np.arange(10) - 4.4) ** 2))
        problem = function_problem(lambda t, peak: np.exp(-((t + offset - peak) ** 2)), peak, observed, 0.05)
        return pt.fit(problem, {}).curvature.errors

    assert_allclose(errors(45000), errors(0), rtol=1e-3)


def test_a_parameter_with_hardly_any_effect_is_not_part_of_a_combination():
    problem = function_problem(lambda t, a, b: a + 1e-7 * b + 0 * t, {"a": WIDE, "b": WIDE}, [1.0, 1.2], 0.1)
    assert pt.fit(problem, {}).standard_errors.tolist() == [pytest.approx(0.1 / np.sqrt(2)), np.inf]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda t, a, b: a * b + t, "only a·b is determined here"),
        (lambda t, a, b: a + b + t, "only a + b is determined here"),
        (lambda t, a, b: a * b**1.3 + t, "only a·b^1.3 is determined here"),
        (lambda t, a, b: a * a + b * b + t, "only a + b is determined, to first order, here"),
    ],
)
@pytest.mark.parametrize("upper", [1, 5])
def test_equal_values_do_not_make_a_product_a_sum(function, words, upper):
    problem = function_problem(function, dict.fromkeys("ab", pt.Parameter(1, (0.1, upper))), [function(0, 1, 1)])
    assert words in pt.curvature(problem, {}).notes[0]


def test_data_without_noise_cannot_give_a_sigma():
    problem = straight_line(sigma=None)[0]
    exact = problem.observing(problem.predict([1, 2]))
    assert "state the σ that measurements would have" in str(pt.fit(exact, {}))
    assert not pt.fit(problem, {}).notes
