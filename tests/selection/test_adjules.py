"""The adJULES method, against closed forms and against an independent calibration on real towers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import truncnorm

import planktune as pt
from cases import public_data

TIMES = np.arange(0, 730, 10.0)
FIRST = TIMES < 365
NOISE = np.random.default_rng(0).normal(size=(2, len(TIMES)))


def level(levels, function=lambda times, a: {"y": a + 0 * times}, **options):
    model = pt.FunctionModel(function, {"a": pt.Parameter(1.0, (0, 6))})
    tables = {
        site: pd.DataFrame({"time": TIMES, "y": value + noise})
        for site, value, noise in zip("AB", levels, NOISE, strict=False)
    }
    return pt.Problem(model, tables, **{"free": ["a"], "origin": "2001-01-01"} | options)


@pytest.mark.parametrize("levels", [(2, 5), (-0.3, -0.6)])
def test_a_level_has_a_truncated_normal_posterior(levels):
    """The second ends on a bound, where the slope of J narrows the distribution."""
    best = pt.adjules(level(levels), draws=20_000)
    seen = (np.array(levels)[:, None] + NOISE)[:, FIRST]
    weights = 1 / np.mean((seen - 1) ** 2, axis=1)
    precision = 1 + weights.sum() * FIRST.sum()
    centre, sd = (1 + weights @ seen.sum(axis=1)) / precision, precision**-0.5
    exact = truncnorm(-centre / sd, (6 - centre) / sd, centre, sd)
    assert best.default_cost == pytest.approx(seen.size)
    assert best.values["a"] == pytest.approx(max(centre, 0), abs=0.02 * sd)
    assert_allclose(best.estimates.loc["a", ["sd", "upper"]].tolist(), [exact.std(), exact.ppf(0.975)], rtol=0.03)
    assert ("on a bound" in repr(best)) == (centre < 0)
    assert "too narrow. For better" not in " ".join(best.notes)
    unseen = levels[1] + NOISE[1, ~FIRST] - best.values["a"]
    assert best.skill.loc[("B", "y", "validation"), "rmse"] == pytest.approx(np.sqrt(np.mean(unseen**2)))


def test_stated_errors_and_priors_are_kept_and_sites_may_differ():
    free = {"a": pt.Parameter(prior=pt.priors.Normal(3, 0.1), vary=pt.vary.ByExperiment())}
    best = pt.adjules(level((2, 5), free=free, errors=pt.errors.Normal(2)), validation=[])
    sums = (np.array([[2], [5]]) + NOISE).sum(axis=1)
    assert_allclose(best.parameters, (300 + sums / 4) / (100 + len(TIMES) / 4), rtol=1e-3)
    assert "not validated" in repr(best)
    assert "mean squared error" not in best.procedure().text


def test_a_projection_names_its_draws():
    problem = level((2,))
    assert "draws from the adJULES fit" in pt.project(problem, pt.adjules(problem), members=10).procedure().text


def test_a_long_tail_is_noticed():
    """The model saturates, so that J rises by less than 3.84 however large a is."""
    saturating = level((0.6,), lambda times, a: {"y": np.tanh(a**2) + 0 * times}, errors=pt.errors.Normal(2))
    best = pt.adjules(saturating, prior_weight=0.01)
    assert best.fit.problem.cost([5]) - best.cost < 3.84
    assert "Values of a well beyond the limits" in repr(best)


def test_no_uncertainty_without_a_positive_hessian():
    bent = pt.adjules(level((-40,), lambda times, a: {"y": -((a / 6) ** 2) + 0 * times}, errors=pt.errors.Normal(1)))
    assert bent.values == {"a": 6}
    assert bent.samples.empty
    assert "NOT FOUND" in bent.heading()
    assert "not positive definite" in repr(bent)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": 2005}, "no observations in 2005, but in 2001, 2002"),
        ({"validation": [2001, 2002]}, "no year is left"),
        ({"calibration": 2001, "validation": 2001}, "cannot both"),
        ({"prior_weight": 0}, "must be positive"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pt.InputError, match=message):
        pt.adjules(level((2,)), **options)


def test_a_stored_result_is_whole(tmp_path):
    best = pt.adjules(level((2, 5)), draws=200)
    best.save(tmp_path / "fit.nc")
    loaded = pt.load(tmp_path / "fit.nc")
    assert (repr(loaded), repr(loaded.fit)) == (repr(best), repr(best.fit))
    assert [panel.get_title() for panel in loaded.plot(tmp_path / "fit.svg").axes] == ["A", "B"]
    assert loaded.plot(tmp_path / "fit.svg", "parameters").axes[0].get_xlabel() == "a"


def as_in_the_reference(towers, latitude, **options):
    """It has adJULES's range for alpha, which goes beyond the physical one."""
    problem = pt.tower_problem(towers, latitude, **options)
    free = {name: pt.Parameter() for name in problem.names}
    return problem.replace(free=free | {"alpha": pt.Parameter(bounds=(0.001, 0.999))})


def test_soro():
    """The reference's J has a factor of ½."""
    problem = as_in_the_reference(public_data("fluxnet", "soro.csv"), 55.49)
    best = pt.adjules(problem, 2004, 2005)
    own = best.fit.problem
    slopes = own.gradient(own.free.start) * (own.free.upper - own.free.lower)
    assert_allclose(slopes / 2, [-2100.59, -269.22, -828.33, 283.57, -7.44, 8.41, -8.98, -131.13], atol=0.006)
    assert best.converged
    assert_allclose([best.default_cost / 2, best.cost / 2], [366, 76.251], atol=5e-4)
    assert_allclose(best.parameters, [0.1457, 0.0732, 0.9417, 2.96, 35.98, 3.88, 0.046, 0.0224], rtol=2e-3)
    assert_allclose(best.fit.standard_errors, [0.0095, 0.0062, 0.012, 1.59, 4.17, 0.48, 0.016, 0.0017], rtol=0.03)
    held = best.skill.xs("validation", level="use").loc[["GPP", "ET"], ["default_rmse", "rmse"]]
    assert_allclose(held, [[4.336, 1.605], [0.522, 0.431]], atol=5e-4)
    assert "little about T_upp and dc_dl" in repr(best)


def test_several_sites():
    path, soro = public_data("fluxnet", "allsites.csv"), public_data("fluxnet", "soro.csv")
    needles = as_in_the_reference(path, {"h": 61.85, "l": 44.72, "b": 49.5}, vegetation="needleleaf", years=2004)
    assert pt.adjules(needles).cost / 2 == pytest.approx(262.70, abs=0.005)
    towers = {"s": soro, "c": pd.read_csv(path).query("site == 'c'").drop(columns="site")}
    best = pt.adjules(as_in_the_reference(towers, {"s": 55.49, "c": 41.85}, years=2004, columns={"LE": "28.36 * ET"}))
    assert best.cost / 2 == pytest.approx(423.54, abs=0.005)
    assert best.fit.curvature.on_bound == {"T_upp": "lower", "d_r": "upper"}
    assert best.samples["T_upp"].min() >= 25
