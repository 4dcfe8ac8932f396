"""Python equations in the slab and the column, against the built-in biology; and the steps that a column chooses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import planktune as pt
from empower_equations import empower_as_equations

MONTHS = (np.arange(12) + 0.5) * 365 / 12
LAYER = pt.TimeSeries(MONTHS, [150, 200, 180, 120, 50, 30, 25, 25, 35, 55, 90, 120], period=365)
CLIMATE = {"mixed_layer": LAYER, "temperature": 12, "latitude": 47, "deep_nitrate": 7}
OPTIONS = {"slab": {"tolerance": 1e-11}, "column": {"levels": 10, "depth": 250, "step": 0.5}}
TABLE = {"time": [20, 60, 100, 140], "depth": [5] * 4, "N": [7, 6, 5, 2], "Chl": [0.2, 0.2, 0.3, 1]}


@pytest.fixture(scope="module")
def biologies():
    return "empower", empower_as_equations()


@pytest.mark.parametrize("host", OPTIONS)
def test_events_means_and_varying_parameters_give_the_built_in_results(biologies, host):
    table = TABLE | {"until": [np.nan, 75, np.nan, 150]}
    events = [pt.Addition(30.2, {"N": 1}), pt.Dilution(70, 0.3)]
    varying = {"k_Z": pt.TimeSeries([0, 200], [0.5, 0.9])}
    free = ["V_0", "theta", "beta", "k_c", "w_D", "initial.N", "factor.light"]
    results = []
    for biology in biologies:
        model = pt.load_model(biology, host=host, **OPTIONS[host])
        problem = pt.Problem(model, table, CLIMATE, free, pt.errors.LogNormal(sigma=1), varying, events=events)
        x = problem.free.start
        results.append([problem.predict(x), problem.gradient(x) * x, problem.linearise(x).tangents * x[:, None]])
    for built_in, equations in zip(*results, strict=True):
        assert_allclose(equations, built_in, rtol=1e-8, atol=1e-8 * np.abs(built_in).max())


@pytest.mark.parametrize("host", OPTIONS)
def test_a_filter_gives_the_built_in_results(biologies, host):
    def filtered(biology):
        model = pt.load_model(biology, host=host, **OPTIONS[host])
        problem = pt.Problem(model, TABLE, CLIMATE, errors=pt.errors.LogNormal(sigma=0.3))
        return pt.assimilate(problem, members=8, spread={"N": 0.1, "P": 0.01}).log_likelihood

    assert filtered(biologies[1]) == pytest.approx(filtered(biologies[0]), rel=1e-8)


@pytest.mark.parametrize("host", OPTIONS)
def test_array_states_have_an_array_of_lateral_supplies(host):
    def rates(t, x, p, f):
        return {"P": -p.loss * x.P}

    biology = pt.EquationModel(rates, {"P": [1.0, 2.0]}, {"loss": [0.1, 0.2]}, biology={})
    options = {"levels": 2, "step": 1e-3} if host == "column" else {}
    values = {"lateral_P": [0.3, 0.1]} | ({"w_mix": 0} if host == "slab" else {})
    run = pt.load_model(biology, host=host, **options).simulate([5], {"mixed_layer": 30}, values)
    loss = np.array([0.1, 0.2])
    balance = np.array([0.3, 0.1]) / loss
    assert_allclose(run.P.values.reshape(-1, 2)[0], balance + ([1, 2] - balance) * np.exp(-5 * loss), rtol=1e-4)


@pytest.fixture(scope="module")
def daily():
    """It grows for `lit` of each day from 01:00, once its lag is over."""

    def rates(t, x, p, f):
        is_growing = ((t - 1 / 24) % 1 < p.lit) & (t > p.lag)
        return {"P": np.where(is_growing, p.mu, 0) * x.P}

    return pt.EquationModel(rates, {"P": 1.0}, {"mu": 0.5, "lit": 1 / 3, "lag": 2.0}, biology={})


@pytest.mark.parametrize("lit", [1 / 3, 0.05, 0.55])
def test_a_column_follows_a_daily_cycle(daily, lit):
    run = pt.load_model(daily, host="column", levels=2).simulate([12], {"mixed_layer": 30}, {"lit": lit})
    assert_allclose(run.P, np.exp(0.5 * lit * 10), rtol=0.02)


def test_a_column_has_no_derivative_for_a_lag(daily):
    table = {"time": [12], "depth": [5], "P": [3], "sigma": [1]}
    problem = pt.Problem(pt.load_model(daily, host="column", levels=2), table, {"mixed_layer": 30}, ["lag"])
    with pytest.raises(pt.InputError, match="no derivative for lag"):
        problem.gradient([2.0])


def test_a_column_takes_the_steps_that_fast_sinking_needs():
    def run(**options):
        return pt.load_model("column", levels=20, depth=100, **options).simulate([20], CLIMATE, {"w_D": 100}).D

    fine = run(step=1 / 1024)
    assert_allclose(run(), fine, atol=0.02 * float(fine.max()))


def test_a_fit_says_how_far_its_steps_are_off():
    biology = pt.EquationModel(lambda t, x, p, f: {"P": p.mu * x.P}, {"P": 1.0}, {"mu": 0.1}, biology={})
    table = {"time": [1, 2], "depth": [5, 5], "P": np.exp([1.5, 3]), "sigma": [1, 1]}
    column = pt.load_model(biology, host="column", levels=2)
    best = pt.fit(pt.Problem(column, table, {"mixed_layer": 30}, ["mu"]), start=[0.1])
    assert "step_error" in [note.code for note in best.notes]
