"""A biology's kernels over cells, a user's biology in each host, and what the stations share."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import planktune as pt
from cases import ROOT, central_differences
from planktune.models.climate import daylight
from planktune.models.hosts.fixed_point import fixed_point
from planktune.study.cli import main

DIATOMS = ROOT / "tests" / "models" / "diatoms"
MONTHS = (np.arange(12) + 0.5) * 365 / 12
LAYER = np.array([150, 200, 180, 120, 50, 30, 25, 25, 35, 55, 90, 120])
CLIMATE = {
    "mixed_layer": pt.TimeSeries(MONTHS, LAYER, period=365),
    "temperature": 12,
    "latitude": 47,
    "deep_nitrate": 7,
}
SMALL = {"slab": {}, "column": {"levels": 10, "depth": 250, "step": 0.5}}


@pytest.fixture(scope="module")
def empower():
    return pt.load_model("empower")


@given(st.integers(0, 2**32), st.integers(1, 20), st.sampled_from(["rates", "observe", "initialise"]))
def test_the_kernels_agree_with_single_cells_differences_and_each_other(empower, seed, cells, name):
    random, routine = np.random.default_rng(seed), getattr(empower, name)
    point = [random.uniform(0.1, 1, shape) for shape in [(4, cells), len(empower.card.parameters), (4, cells)]]
    along = [random.normal(size=each.shape) for each in point]
    (x, p, f), (y, change) = point, routine.tangent(0, *point, *along)
    assert_allclose(routine(0, x[:, -1:], p, f[:, -1:]), y[:, -1:], rtol=1e-10, atol=1e-14)
    up, down = (routine(0, *(a + h * b for a, b in zip(point, along, strict=True))) for h in (1e-6, -1e-6))
    assert_allclose(change, (up - down) / 2e-6, atol=1e-7 * np.abs(change).max())
    weights = random.normal(size=y.shape)
    back = sum(map(np.vdot, routine.adjoint(0, *point, weights), along))
    assert back == pytest.approx(np.vdot(weights, change), abs=1e-12 * np.abs(change).sum())


def test_what_is_exported_is_the_predation(empower):
    x, p = np.array([[2.0], [0.5], [0.3], [0.2]]), [each.start for each in empower.card.parameters.values()]
    assert_allclose(empower.export @ empower.rates(0, x, p, np.ones((4, 1))), [[0.34 * 0.09], [0], [0], [0]])
    with pytest.raises(ValueError, match=r"expected f of shape \(4, 1\)"):
        empower.rates(0, x, p, np.ones((4, 2)))


def check_gradient(problem, error):
    x = problem.free.start
    gradient, linear = problem.gradient(x) * x, problem.linearise(x)
    size = np.abs(gradient).max()
    assert_allclose(gradient, central_differences(problem.cost, x, 1e-3) * x, atol=error * size)
    assert_allclose(gradient, 2 * linear.tangents @ linear.residuals * x, atol=error * size)
    assert pickle.loads(pickle.dumps(problem)).cost(x) == problem.cost(x)


@pytest.mark.parametrize("host", ["column", "slab"])
def test_a_users_biology_in_each_host(host):
    forcing = {"mixed_layer": 40, "light": 30, "deep_silicate": 5}

    def rates(t, x):
        growth = (min(x[0] / (1 + x[0]), 30 / 130) - 0.1 * np.exp(-20 / 500)) * x[1]
        return [0.13 / 40 * (5 - x[0]) - growth + 0.01, growth - (0.13 + 1.5) / 40 * x[1]]

    model = pt.load_model(DIATOMS, host=host, **{"levels": 4, "depth": 40} if host == "column" else {})
    run = model.simulate([0, 30], forcing, {"lateral_Si": 0.01, "share": 0.06})
    if host == "slab":
        assert_allclose([run.Si[1], run.B[1]], solve_ivp(rates, (0, 30), [5, 0.3], rtol=1e-10).y[:, -1], rtol=1e-4)
        assert_allclose(run.stock, 40 * run.B)
    else:
        assert_allclose(run.PAR[0], 30 * np.exp(-(0.05 + 0.02 * 0.3) * np.array([0, 10, 20, 30])))
        assert_allclose(run.stock, 10 * run.B)
    table = {"time": [5, 20], "depth": [3, 22], "B": [1, 1], "PAR": [9, 9], "stock": [3, 3]}
    free = ["mu", "loss", "share", "w", "k", "k_B", "initial.Si", "factor.light", "factor.mixed_layer"]
    check_gradient(pt.Problem(model, table, forcing, free, pt.errors.LogNormal(sigma=1)), 1e-6)


def test_a_biology_without_derivatives_takes_differences():
    def gradient(has_derivatives):
        biology = pt.load_model(DIATOMS)
        biology.kernels.has_derivatives = has_derivatives
        model = pt.load_model(biology, host="column", spin_up=True, **SMALL["column"])
        forcing = {"mixed_layer": CLIMATE["mixed_layer"], "light": 60, "deep_silicate": 5}
        table = {"time": [100, 200], "depth": [3, 22], "B": [1, 1]}
        problem = pt.Problem(model, table, forcing, ["loss", "w"], pt.errors.Normal(sigma=1))
        return problem.gradient(problem.free.start)

    assert_allclose(gradient(False), gradient(True), rtol=1e-5)


def test_a_biology_can_be_checked(capsys):
    assert main(["check", str(DIATOMS)]) == 0
    assert "along the run, they agree" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('attenuation = "k"', "", "needs `attenuation`"),
        ('B = "w"', 'B = "v"', "no parameter 'v'"),
        ('B = "w"', 'C = "w"', "no state 'C'"),
        ('B = "w"', "B = 3", "must be text"),
        ("sinking", "sinkng", "did you mean 'sinking'"),
        ("deep_silicate", "deep; stop", "cannot name a forcing"),
        ("loss =", "W_mix =", "has a parameter 'w_mix' of its own"),
        ('name = "diatoms"', 'name = "diatoms"\ntime_unit = "year"', "counts time in days"),
    ],
)
def test_bad_biologies_are_refused(tmp_path, old, new, message):
    (tmp_path / "model.toml").write_text((DIATOMS / "model.toml").read_text().replace(old, new))
    (tmp_path / "rates.f90").write_text((DIATOMS / "rates.f90").read_text().replace("p%loss", "0"))
    with pytest.raises(pt.InputError, match=message):
        pt.load_model(tmp_path, host="slab")


def test_what_a_host_cannot_take_is_refused():
    with pytest.raises(pt.InputError, match="takes the rates of a card or of equations"):
        pt.load_model("land", host="slab")
    with pytest.raises(pt.InputError, match=r"needs a \[biology\] table with `attenuation`"):
        pt.load_model("npzd", host="column")
    with pytest.raises(pt.InputError, match="needs a `host`"):
        pt.load_model("npzd", levels=3)
    with pytest.raises(pt.InputError, match="a slab has no levels"):
        pt.load_model("slab", levels=3)


def test_light_from_the_latitude():
    sun = daylight(47, np.array(172.0))
    assert_allclose([sun["light"][0], sun["day_length"][0]], [259.8233, 0.6540039], rtol=2e-7)
    polar = daylight(-80, np.array([172.0, 355]))
    assert_allclose([polar["light"][0][0], *polar["day_length"][0]], [0, 0, 1])


def test_the_origin_sets_the_season():
    slab, still = pt.load_model("slab"), CLIMATE | {"mixed_layer": 30}
    assert_allclose(slab.simulate([9], still, origin="2021-07-01").P, slab.simulate([190], still, start=181).P, 1e-6)
    with pytest.raises(pt.InputError, match="from -90 to 90"):
        slab.simulate([9], still | {"latitude": 470})
    with pytest.raises(pt.InputError, match=r"'light' \(W m-2\) or 'latitude'"):
        slab.simulate([9], {name: still[name] for name in still if name != "latitude"})


def test_a_slab_stands_for_the_depths_within_it():
    slab, table = pt.load_model("slab"), {"time": [45, 200], "N": [1, 1], "N_sigma": [1, 1]}
    found = pt.Problem(slab, table | {"depth": [190, 20]}, CLIMATE).predict()
    assert_allclose(found, pt.Problem(slab, table, CLIMATE).predict())
    with pytest.raises(pt.InputError, match="at time 200, the depth 30 m is below the mixed layer, of 25 m"):
        pt.Problem(slab, table | {"depth": [190, 30]}, CLIMATE)


@pytest.mark.parametrize("host", ["slab", "column"])
def test_the_spin_up_ends_where_a_long_run_does(host):
    values, times = {"g": [0.8, 1.2]}, np.array([0, 130, 365.0])
    run = pt.load_model(host, spin_up=True, **SMALL[host]).simulate(times, CLIMATE, values).to_array()
    long = pt.load_model(host, **SMALL[host]).simulate(times + 365 * 60, CLIMATE, values).to_array()
    assert_allclose(run, long, rtol=2e-6, atol=1e-9)


@pytest.mark.parametrize("host", ["slab", "column"])
def test_the_spin_up_is_differentiated(host):
    model = pt.load_model(host, spin_up=True, **SMALL[host])
    table = {"experiment": list("AABB"), "time": [20, 140] * 2, "depth": [5] * 4, "N": [5, 2] * 2, "Chl": [0.3] * 4}
    free = {"V_0": pt.Parameter(vary=pt.vary.ByExperiment()), "w_D": pt.Parameter(), "factor.light": pt.Parameter()}
    free["offset.temperature"] = pt.Parameter(0.5, (-2, 2))
    forcing = {"A": CLIMATE, "B": CLIMATE | {"latitude": 35}}
    problem = pt.Problem(model, table, forcing, free, pt.errors.LogNormal(sigma=1), events=[pt.Addition(9, {"N": 1})])
    check_gradient(problem, 1e-5)
    run = problem.simulate(problem.free.start, [20]).sel(experiment="A")
    assert run.N.values.flat[0] == pytest.approx(problem.predict(problem.free.start)[0], 1e-6)


def test_a_closed_station_is_differentiated_too():
    closed, model = {"w_mix": 0, "w_D": 0, "m_Z2": 0, "m_Z": 0.1, "m_P2": 0.2}, pt.load_model("slab", spin_up=True)
    table, x = {"time": [100], "P": [1]}, np.array([1, 0.4])
    problem = pt.Problem(model, table, CLIMATE | {"mixed_layer": 40}, ["V_0", "g"], pt.errors.Normal(sigma=1), closed)
    assert_allclose(problem.linearise(x).tangents, central_differences(problem.predict, x, 1e-3), rtol=1e-4)
    assert_allclose(problem.gradient(x), central_differences(problem.cost, x, 1e-3), rtol=1e-3)


def test_a_station_that_never_repeats_fails():
    """A lateral supply to a closed layer never stops adding."""
    model, closed = pt.load_model("slab", spin_up=True, period=4), {"w_mix": 0, "lateral_N": 1, "alpha": 0}
    with pytest.raises(pt.ModelFailure, match="from repeating"):
        model.simulate([1], CLIMATE | {"mixed_layer": 30}, closed)
    with pytest.raises(pt.InputError, match=r"initial\.N cannot be set"):
        model.simulate([1], CLIMATE, {"initial.N": 3})
    with pytest.raises(pt.InputError, match="the run goes from 0 to 4"):
        model.simulate([1], CLIMATE | {"temperature": pt.TimeSeries([0, 2], [9, 9])})


def test_the_solver_sees_through_a_slow_drift_and_does_not_leap_to_a_repeller():
    def size(after, before):
        return np.abs(after)

    rates = np.array([[0.9999, 0.5, -0.3]])
    found, distance = fixed_point(lambda x, _: rates * (x - 2) + 2, np.ones((1, 3)), size, 1e-9, 0.05)
    assert_allclose(found, 2, rtol=1e-8)
    assert distance <= 1e-9
    assert fixed_point(lambda x, _: 3.3 * x * (1 - x), np.full((1, 1), 0.2), size, 1e-9, 0.05)[1] > 0.1
    found, distance = fixed_point(lambda x, _: x + 0.04 * x * (1 - x), np.full((1, 1), 0.05), size, 1e-9, 0.05)
    assert_allclose(found, 1, rtol=1e-8)
