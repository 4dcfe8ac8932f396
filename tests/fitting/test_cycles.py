"""Oscillating data, on synthetic twins."""

import numpy as np
import pytest

import planktune as pt
from cases import function_problem
from planktune.fitting.cycles import strongest_cycle

CENTRE = {"a": 1.0, "b": 0.1, "c": 1.0, "d": 0.05, "initial.prey": 10.0, "initial.predator": 5.0}


def lotka_volterra(t, x, p, f):
    return {"prey": (p.a - p.b * x.predator) * x.prey, "predator": (p.d * x.prey - p.c) * x.predator}


@pytest.fixture(scope="module")
def model():
    return pt.EquationModel(lotka_volterra, {"prey": 10.0, "predator": 5.0}, {name: CENTRE[name] for name in "abcd"})


def twin(model, seed):
    """Ten periods with 20% noise, from a truth within a factor of 5 of the centre of bounds that span two decades."""
    random = np.random.default_rng(seed)
    truth = {name: CENTRE[name] * 5 ** random.uniform(-1, 1) for name in "abcd"}
    truth["initial.prey"] = truth["c"] / truth["d"] * random.uniform(0.25, 0.5)
    truth["initial.predator"] = truth["a"] / truth["b"] * random.uniform(0.5, 2)
    fine = np.linspace(0, 40 / np.sqrt(truth["a"] * truth["c"]), 2000)
    prey = model.simulate(fine, parameters=truth)["prey"].values
    period = np.diff(fine[1:-1][np.diff(np.sign(np.diff(prey))) < 0]).mean()
    times = np.linspace(0, 10 * period, 101)[1:]
    run = model.simulate(times, parameters=truth)
    table = {"time": times} | {name: run[name].values * random.lognormal(0, 0.2, 100) for name in ("prey", "predator")}
    free = {name: pt.Parameter(value, (value / 10, value * 10)) for name, value in CENTRE.items()}
    free |= {name: pt.Parameter(CENTRE[name], (0.1, 1000)) for name in ("initial.prey", "initial.predator")}
    return pt.Problem(model, table, free=free, errors=pt.errors.LogNormal(0.2)), truth


def test_a_search_sees_the_cycle_and_brings_most_starts_to_the_truth(model):
    problem, truth = twin(model, 4)
    best = pt.fit(problem, starts=8)
    assert best.windows
    assert best.cost == pytest.approx(pt.fit(problem, truth).cost)
    assert best.found >= 6


@pytest.mark.slow
def test_twins_of_ten_periods_reach_the_basin_of_the_truth(model):
    reached = 0
    for seed in range(10):
        problem, truth = twin(model, seed)
        best = pt.fit(problem)
        reached += best.converged and best.cost < pt.fit(problem, truth).cost + 0.01
    assert reached >= 9


def test_windows_rescue_a_start_from_which_the_cycle_is_damped_away(model):
    problem, truth = twin(model, 0)
    start = truth | {"a": 1.6 * truth["a"], "c": 1.6 * truth["c"]}
    least = pt.fit(problem, truth).cost
    assert pt.fit(problem, start).cost > 3 * least
    best = pt.fit(problem, start, windows=True)
    assert best.cost == pytest.approx(least)
    assert "growing windows" in best.procedure().text


def test_a_function_that_needs_all_of_its_times_is_searched_without_windows():
    times = np.arange(40.0)
    problem = function_problem(lambda t, w: np.sin(w * times), {"w": pt.Parameter(0.3, (0.1, 3))}, np.sin(times), 0.1)
    best = pt.fit(problem)
    assert best.values["w"] == pytest.approx(1)
    assert not best.windows


def test_a_period_is_found_at_uneven_times_and_seldom_in_noise_or_a_trend():
    random = np.random.default_rng(0)
    alarms = 0
    for _ in range(200):
        times = np.sort(random.uniform(0, 100, 80))
        noise = random.standard_normal(80)
        period = random.uniform(6, 25)
        estimate, chance = strongest_cycle(times, 2 * np.sin(2 * np.pi * times / period) + noise)
        assert chance < 0.01
        assert estimate == pytest.approx(period, rel=0.1)
        alarms += strongest_cycle(times, 0.1 * times + noise)[1] < 0.01
    assert alarms <= 10


def test_windows_is_a_flag(model):
    with pytest.raises(pt.InputError, match="`windows` must be True, False or None"):
        pt.fit(twin(model, 0)[0], windows=5)
