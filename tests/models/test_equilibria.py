"""Runs of a box from its steady or repeating state, against closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import planktune as pt

UNIT = pt.errors.Normal(sigma=1)


def check_derivatives(problem, x, values, slopes, rtol):
    """`slopes` are (free, observations). All observed values are 0."""
    assert_allclose(problem.predict(x), values, rtol=rtol)
    assert_allclose(problem.linearise(x).tangents, slopes, rtol=rtol, atol=rtol * np.abs(slopes).max())
    gradient = 2 * np.asarray(slopes) @ values
    assert_allclose(problem.gradient(x), gradient, rtol=rtol, atol=rtol * np.abs(gradient).max())
    assert pickle.loads(pickle.dumps(problem)).cost(x) == problem.cost(x)


@pytest.fixture(scope="module")
def chemostat():
    def rates(t, x, p, f):
        growth = p.mu * x.N / (p.K + x.N) * x.P
        return {"N": f.dilution * (10 - x.N) - growth, "P": growth - f.dilution * x.P}

    return pt.EquationModel(rates, {"N": 10.0, "P": 0.01}, {"mu": 1.0, "K": 0.5}, ["dilution"])


@pytest.fixture(scope="module")
def tank():
    def rates(t, x, p, f):
        return {"C": p.supply * (f.feed + p.swing * np.cos(2 * np.pi * t)) - p.loss * x.C}

    return pt.EquationModel(rates, {"C": 1.0}, {"supply": 2.0, "loss": 0.1, "swing": 0.0}, ["feed"])


def test_steady_states_are_observed_at_the_start(chemostat):
    dilution = np.array([0.1, 0.5, 0.9])
    forcing = {name: {"dilution": rate} for name, rate in zip("ABC", dilution, strict=True)}
    table = {"experiment": list("ABC"), "time": [0] * 3, "N": [0] * 3}
    problem = pt.Problem(pt.load_model(chemostat, spin_up=True), table, forcing, ["mu", "K"], UNIT)
    nutrient = 0.5 * dilution / (1 - dilution)
    check_derivatives(problem, np.array([1, 0.5]), nutrient, [-nutrient / (1 - dilution), nutrient / 0.5], 1e-4)


def test_a_culture_washes_out_only_where_it_must(chemostat):
    run = pt.load_model(chemostat, spin_up=True).simulate([0], {"dilution": 0.5}, {"mu": [0.4, 0.6]})
    assert_allclose(run.P[:, 0], [0, 7.5], atol=1e-4)


def test_a_run_starts_from_the_stated_conditions(tank):
    model = pt.load_model(tank, spin_up={"feed": 3, "loss": 0.5})
    feed = {"feed": pt.TimeSeries([0, 9], [1, 1])}
    problem = pt.Problem(model, {"time": [4], "C": [0]}, feed, ["supply", "loss", "factor.feed"], UNIT)
    left = np.exp(-0.4)
    value = 20 + (12 - 20) * left
    slopes = [[value / 2], [-200 * (1 - left) + 4 * 8 * left], [20 * (1 - left)]]
    check_derivatives(problem, np.array([2, 0.1, 1]), [value], slopes, 1e-4)


def test_the_forcing_is_held_at_its_first_value(tank):
    feed = {"feed": pt.TimeSeries([0, 2], [1, 5])}
    run = pt.load_model(tank, spin_up=True).simulate([1], feed, start=1)
    assert_allclose(run.C, 60, rtol=1e-5)


def test_a_daily_cycle_repeats(tank):
    model = pt.load_model(tank, spin_up=True, period=1)
    problem = pt.Problem(model, {"time": [0.25], "C": [0]}, {"feed": 1}, ["supply", "swing"], UNIT)
    wave = 2 * np.pi / (0.1**2 + 4 * np.pi**2)
    check_derivatives(problem, np.array([2, 1.0]), [2 * (10 + wave)], [[10 + wave], [2 * wave]], 1e-4)


@pytest.mark.parametrize("period", [None, 1])
def test_a_closed_system_keeps_a_total_that_depends_on_a_parameter(period):
    def rates(t, x, p, f):
        net_growth = (p.mu * x.N - p.loss) * x.P
        return {"N": -net_growth / p.Y, "P": net_growth}

    closed = pt.EquationModel(rates, {"N": 5.0, "P": 0.1}, {"mu": 0.1, "loss": 0.2, "Y": 2.0})
    model = pt.load_model(closed, spin_up=True, period=period)
    problem = pt.Problem(model, {"time": [0], "P": [0]}, None, ["loss", "Y", "initial.N"], UNIT)
    check_derivatives(problem, np.array([0.2, 2, 5]), [0.1 + 2 * (5 - 2)], [[-20], [3], [2]], 1e-3)


def test_a_state_that_is_not_reached_is_a_failure(tank):
    steady = pt.load_model(tank, spin_up=True)
    with pytest.raises(pt.ModelFailure, match="no steady state was reached: C still goes"):
        steady.simulate([0], {"feed": 1}, {"loss": 0})
    with pytest.raises(pt.ModelFailure, match="needs a `period`"):
        steady.simulate([0], {"feed": 1}, {"swing": 1})
    with pytest.raises(pt.ModelFailure, match=r"unstable|from repeating"):
        pt.load_model(tank, spin_up=True, period=1).simulate([0], {"feed": 0.01}, {"loss": -0.01, "initial.C": -1})
    with pytest.raises(pt.InputError, match="did you mean 'feed'"):
        pt.load_model(tank, spin_up={"fed": 1})


def test_a_spun_up_model_has_an_adjoint():
    capabilities = pt.load_model("slab", spin_up=True).capabilities
    assert capabilities.has_adjoint
    assert not capabilities.has_exact_gradient
