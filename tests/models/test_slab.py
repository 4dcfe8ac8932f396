"""The slab model against an adaptive solve of its equations at a tolerance of 1e-12, with analytic forcing."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import dblquad

import planktune as pt
from cases import central_differences, example, finite_ranges, public_data

station = example("lag_fit", "twin")
STATES = ["N", "P", "Z", "D"]
ON_DAYS = {
    100: (7.068876, 0.3529367, 0.2223325, 0.2080740),
    150: (2.326179, 0.6343715, 0.6285774, 0.4265287),
    200: (0.08626901, 0.2836907, 0.1477872, 0.04839690),
    365: (4.803493, 0.1839036, 0.05471441, 0.06021725),
}
STILL = {"mixed_layer": 50, "deepening": 0, "temperature": 0, "light": 100, "day_length": 0.5, "deep_nitrate": 5}


@pytest.fixture(scope="module")
def slab():
    return pt.load_model("slab")


def rates(model, state, forcing, parameters=None):
    """From a run so short that it is a straight line."""
    start = {f"initial.{name}": value for name, value in zip(STATES, state, strict=True)}
    run = model.simulate([1e-6], forcing, start | (parameters or {}), variables=STATES)
    return (run.to_array().values[:, 0] - state) / 1e-6


def test_states_through_a_year(slab):
    run = slab.simulate(list(ON_DAYS), station.forcing(50))
    assert_allclose(run[STATES].to_array().T, list(ON_DAYS.values()), rtol=1e-6)
    assert_allclose(run.Chl, 79.5 * run.P / 75, rtol=1e-14)


def test_sensitivities_on_day_150(slab):
    table = {"time": [150]} | {name: [value] for name, value in zip(STATES, ON_DAYS[150], strict=True)}
    problem = pt.Problem(slab, table, station.forcing(50), ["V_0", "g"], pt.errors.LogNormal(sigma=1))
    x = np.array([2.5, 1.0])
    expected = [[-1.372303, 0.09079950, 0.2567552, 0.2526028], [1.537263, -1.072472, -0.1904995, -0.9233868]]
    assert_allclose(problem.linearise(x).tangents * x[:, None], expected, rtol=2e-6)


def test_rates_at_one_point(slab):
    deepening = (station.seasons(300.001)["mixed_layer"] - station.seasons(299.999)["mixed_layer"]) / 0.002
    found = rates(slab, [2, 0.5, 0.3, 0.2], station.seasons(300) | {"deepening": deepening})
    assert_allclose(found, [0.01678519, -0.02152928, 0.006540991, 0.003137376], rtol=2e-6)


@pytest.mark.parametrize("top", [0, 0.01, 4, 300])
def test_light_limitation_is_the_mean_over_depth_and_day(slab, top):
    growth_alone = {"m_P": 0, "m_P2": 0, "w_mix": 0, "k_N": 0, "k_c": 0, "k_w": 0.06, "V_0": 1, "alpha": 1, "theta": 24}

    def smith(depth, hour):
        return np.sin(np.arctan(top * hour * np.exp(-3 * depth)))

    growth = rates(slab, [1, 1, 0, 0], STILL | {"light": top}, growth_alone)[1]
    assert growth == pytest.approx(0.5 * dblquad(smith, 0, 1, 0, 1)[0], rel=1e-6)


def test_only_predation_takes_nitrogen_from_the_biology(slab):
    assert rates(slab, [2, 0.5, 0.3, 0.2], STILL, {"w_mix": 0, "w_D": 0}).sum() == pytest.approx(-0.34 * 0.09, 1e-6)


def test_a_shoaling_layer_entrains_nothing(slab):
    assert slab.simulate([9], STILL | {"deepening": -3}).equals(slab.simulate([9], STILL))


@pytest.mark.parametrize("period", [None, 365])
def test_the_deepening_is_the_slope_of_the_mixed_layer(slab, period):
    table = station.forcing().experiments[""]
    days = np.arange(366)
    layer = pt.TimeSeries(days, station.seasons(days)["mixed_layer"], period=period)
    alone = {name: series for name, series in table.items() if name != "deepening"} | {"mixed_layer": layer}
    assert_allclose(slab.simulate([365], alone).to_array(), slab.simulate([365], table).to_array(), rtol=1e-9)


@given(st.integers(0, 2**32))
def test_a_closed_layer_conserves_nitrogen_and_stays_positive(slab, seed):
    random = np.random.default_rng(seed)
    values = {name: random.uniform(*bounds, size=9) for name, bounds in finite_ranges(slab).items()}
    run = slab.simulate(range(30), STILL, values | {"w_mix": 0, "w_D": 0, "m_Z2": 0})
    assert_allclose(run.N + run.P + run.Z + run.D, 8.3, rtol=1e-13)
    assert (run.to_array() > 0).all()


def test_the_adjoint_matches_differences_and_the_tangent(slab):
    table = slab.simulate(range(10, 365, 30), station.forcing()).to_dataframe().reset_index()
    free = {name: pt.Parameter(bounds=(0, 200)) for name in slab.card.settings}
    problem = pt.Problem(slab, table, station.forcing(), free, pt.errors.LogNormal(sigma=0.1))
    x = problem.free.start * np.random.default_rng(0).lognormal(0, 0.1, len(free))
    gradient, linear = problem.gradient(x), problem.linearise(x)
    assert_allclose(gradient, central_differences(problem.cost, x), rtol=1e-6)
    assert_allclose(gradient, 2 * linear.tangents @ linear.residuals, rtol=1e-9)
    assert_allclose(problem.gradient(np.tile(x, (9, 1)))[-1], gradient, rtol=1e-9)


def test_untuned_it_follows_the_seasons_at_biotrans(slab):
    physics = pd.read_csv(public_data("stations_empower", "stations_forcing.csv"), skipinitialspace=True)
    seen = pd.read_csv(public_data("stations_empower", "stations_verification.csv"), header=[0, 1], index_col=0)
    months = (np.arange(13) + 0.5) * 365 / 12
    depth = physics["MLD_Biotrans"].to_numpy()
    series = {
        "mixed_layer": (months, depth),
        "temperature": (months, physics["SST_Biotrans"]),
        "deep_nitrate": (months, 4 + 0.0174 * depth),
    }
    forcing = {name: pt.TimeSeries(*pair, period=365) for name, pair in series.items()} | {"latitude": 47}
    run = slab.simulate(730 + months[:-1], forcing)
    assert np.sqrt(np.mean((run.N.values - seen["biotrans", "N"]) ** 2)) == pytest.approx(1.2, abs=0.1)
    assert np.sqrt(np.mean((run.Chl.values - seen["biotrans", "Chla"]) ** 2)) == pytest.approx(0.10, abs=0.01)
