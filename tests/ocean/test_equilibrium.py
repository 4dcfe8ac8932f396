"""The equilibrium, against values from an independent implementation of the same equations."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import planktune as pt
from cases import ROOT
from planktune.ocean import preconditioner

BOXES = [0, 5, 11, 0, 5], [0, 0, 0, 9, 5]
REFERENCE = {
    1: [2.066971, 1.493737, 2.076138, 2.170891, 2.182928],
    1000: [1.569567, 0.2565073, 1.249613, 2.860667, 2.360087],
    None: [1.616630, 0.2531719, 1.196960, 3.052303, 2.339340],
}


@pytest.fixture(scope="module")
def model():
    return pt.ocean.Ocean("phosphate", pt.ocean.synthetic_circulation(12, 2, 8, 48))


@pytest.fixture(scope="module")
def found(model):
    return pt.ocean.equilibrium(pt.load_model("phosphate"), model.circulation)


@pytest.mark.parametrize("years", REFERENCE)
def test_reference_states(model, years):
    assert_allclose(pt.ocean.equilibrium(model, years=years).state["P"].values[BOXES], REFERENCE[years], rtol=5e-7)


def test_reference_means(model, found):
    assert_allclose(found.mean["P"].values[BOXES], [1.604807, 0.2533975, 1.179208, 3.052307, 2.339337], rtol=5e-7)
    assert found.summary.loc["DOP", "mean"] == pytest.approx(0.01802773, rel=5e-7)
    deeper = pt.ocean.equilibrium(model, parameters={"b": 1.2}).state["P"].values[BOXES]
    assert_allclose(deeper, [1.925101, 0.3725878, 1.536801, 2.540584, 2.539135], rtol=5e-7)


@pytest.mark.parametrize(
    ("shape", "export"), [((12, 2, 8, 48), 17.75305), ((24, 4, 16, 48), 17.65229), ((48, 8, 32, 96), 17.59031)]
)
def test_finer_grids_take_no_more_years(shape, export):
    found = pt.ocean.equilibrium("phosphate", pt.ocean.synthetic_circulation(*shape))
    assert found.export["P"] == pytest.approx(export, rel=5e-7)
    assert found.model_years < 45
    assert found.summary["yearly_drift"].max() < 1e-12


def test_it_equals_a_long_spin_up_which_conserves_mass(model, found):
    long = pt.ocean.equilibrium(model, years=10_000)
    assert long.converged
    xr.testing.assert_allclose(long.state, found.state, atol=2e-7, rtol=0)
    for result in long, found:
        total = (result.state["P"] + result.state["DOP"]).weighted(result.state["volume"]).mean()
        assert float(total) == pytest.approx(2.17, rel=1e-10)
    assert long.drift > found.drift  # in more than 200 times the years


@pytest.mark.parametrize(("years", "distance", "drift"), [(100, 0.79, 3.2e-3), (300, 0.60, 8.5e-4)])
def test_a_short_spin_up_says_how_far_it_is(model, years, distance, drift):
    short = pt.ocean.equilibrium(model, years=years)
    assert_allclose(short.summary.loc["P", ["distance", "yearly_drift"]].astype(float), [distance, drift], rtol=0.02)
    assert not short.converged
    assert "NOT CONVERGED" in repr(short)
    assert "understates" in repr(short)


def test_a_spin_up_can_go_on(model):
    rest = pt.ocean.equilibrium(model, years=3, state=pt.ocean.equilibrium(model, years=2))
    xr.testing.assert_identical(rest.state, pt.ocean.equilibrium(model, years=5).state)


@pytest.mark.parametrize("seed", range(4))
def test_any_parameters_in_three_dimensions(seed, monkeypatch):
    monkeypatch.setattr(preconditioner, "COUPLED", 0 if seed < 2 else 10**6)
    model = pt.ocean.Ocean("phosphate", {"ny": 6, "nx": 4, "ne": 2, "nd": 4, "seasons": seed % 2}, substeps=1)
    random = np.random.default_rng(seed)
    values = {name: random.uniform(*each.bounds) for name, each in model.card.parameters.items()}
    found = pt.ocean.equilibrium(model, parameters=values | {"initial.P": 1.5})
    assert found.seasonal == bool(seed % 2)
    assert found.totals["P + DOP"][1] == pytest.approx(1.5, rel=1e-12)
    assert found.state["P"].min() > 0
    p = list(values.values())
    x = found.state.to_dataarray().values.reshape(2, -1)
    assert_allclose(model.host.advance(p, x, 50 * model.circulation.steps)[0], x, atol=1e-9)


def test_another_biology_with_shading_and_sinking():
    circulation = pt.ocean.synthetic_circulation(2, 2, 2, 360, overturning=3000)
    model = pt.ocean.Ocean("empower", circulation, {"temperature": 12.0, "day_length": 0.5})
    found, long = pt.ocean.equilibrium(model), pt.ocean.equilibrium(model, years=500)
    xr.testing.assert_allclose(found.state, long.state, atol=1e-5)
    assert long.totals["N + P + Z + D"][1] == pytest.approx(8.3, rel=1e-10)
    assert_allclose(found.mean["Chl"], found.mean["P"] * 79.5 / 75)


def test_a_root_without_grazers_counts_only_if_they_die_out():
    circulation = pt.ocean.synthetic_circulation(3, 2, 2, 720, seasons=False)
    model = pt.ocean.Ocean("empower", circulation, {"temperature": 12.0, "day_length": 0.5})
    with pytest.raises(pt.ModelFailure, match="unstable state without Z"):
        pt.ocean.equilibrium(model, parameters={"initial.Z": 0})
    assert "Nothing is left of Z" in repr(pt.ocean.equilibrium(model, parameters={"g": 0.3, "m_Z": 0.1}))

    # From the equilibrium at the card's values, Newton's method first reaches the root without grazers.
    values = {"V_0": 2.803, "alpha": 0.287, "k_N": 0.459, "m_P": 0.095, "m_P2": 0, "g": 1.443, "k_Z": 0.2}
    values |= {"beta": 0.605, "epsilon": 0.675, "m_Z": 0.003, "m_Z2": 0.002, "w_D": 11.225, "m_D": 0.073}
    values |= {"theta": 124.611, "b": 0.755}
    rested = pt.ocean.equilibrium(model, parameters=values)
    assert rested.summary.loc["Z", "mean"] > 1e-5
    assert_allclose(model.simulate([0, 1], parameters=values)["Z"], rested.summary.loc["Z", "mean"], rtol=1e-6)


def test_a_steady_state_needs_no_stable_step(monkeypatch):
    monkeypatch.setattr(preconditioner, "COUPLED", 0)
    coarse, fine = (
        pt.ocean.equilibrium("phosphate", {"nx": 3, "seasons": False, "steps": steps}, {"mu": 20, "K_P": 0.02})
        for steps in (48, 1200)
    )
    xr.testing.assert_allclose(coarse.state, fine.state, atol=1e-8, rtol=0)


CARD = """
name = "tracers"
[states]
A = { initial = 1.0 }
B = { initial = 0.0 }
Dye = { initial = 3.0 }
[parameters]
b = { value = 0.01 }
total = { value = 2.0, range = [0.1, 9] }
[totals]
both = { A = 1, B = 2 }
dye = { Dye = 1 }
[biology]
"""
RATES = """
module tracers_model
  use tracers_types
  implicit none
contains
  pure subroutine rates(t, x, p, f, dx)
    real(dp), intent(in) :: t
    type(state), intent(in) :: x
    type(parameters), intent(in) :: p
    type(forcing), intent(in) :: f
    type(state), intent(out) :: dx
    dx%B = p%b*(x%A*(1 + 0.5_dp*sin(t*6.283185307179586_dp/360)) - x%B)
    dx%A = -2*dx%B
    dx%Dye = 0
  end subroutine
  pure subroutine initialise(p, x)
    type(parameters), intent(in) :: p
    type(state), intent(inout) :: x
    x%A = p%total
  end subroutine
end module
"""


@pytest.mark.slow
def test_a_card_with_its_own_time_totals_and_start(tmp_path):
    (tmp_path / "model.toml").write_text(CARD)
    (tmp_path / "rates.f90").write_text(RATES)
    model = pt.ocean.Ocean(tmp_path, {"ny": 3, "nd": 2, "seasons": False})
    found, B = pt.ocean.equilibrium(model), 0.0
    for n in range(48 * 20):
        B += 7.5 * 0.01 * ((2 - 2 * B) * (1 + 0.5 * np.sin(2 * np.pi * n / 48)) - B)
    assert found.seasonal
    assert "b_martin" in found.parameters
    assert_allclose(found.state["B"], B, rtol=1e-9)
    assert_allclose(found.state["Dye"], 3, rtol=1e-9)
    problem = pt.Problem(model, {"time": [0], "B": [0], "sigma": [1]}, free=["total"])
    assert problem.gradient([2.0])[0] == pytest.approx(B**2, rel=1e-5)


def test_a_solve_that_does_not_converge_is_an_error(model):
    with pytest.raises(pt.ModelFailure, match="has not converged: after 2 Newton steps"):
        pt.ocean.equilibrium(model, max_steps=2)
    with pytest.raises(pt.ModelFailure, match="too fast for 48 steps a year"):
        pt.ocean.equilibrium(pt.ocean.Ocean("phosphate", model.circulation, substeps=1), parameters={"lambda": 500})


def test_a_total_that_is_not_declared_is_an_error(model):
    with pytest.raises(pt.InputError, match="conserves a sum of P and DOP that its card does not declare"):
        pt.ocean.equilibrium(model, parameters={"lambda": 0, "sigma": 0})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "npzd"}, r"needs a \[biology\] table"),
        ({"model": "empower"}, "needs the forcing 'temperature'"),
        ({"parameters": {"K_p": 1}}, "did you mean 'K_P'"),
        ({"forcing": {"lihgt": 1}}, "did you mean 'light'"),
        ({"circulation": {"nz": 3}}, "no argument of the synthetic circulation"),
        ({"circulation": {"ny": 10**6}}, "the limit is"),
        ({"circulation": {"ny": 200, "steps": 2}}, r"take \d+ or more"),
        ({"years": -1}, "years must be"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(pt.InputError, match=message):
        pt.ocean.equilibrium(**{"model": "phosphate", "circulation": {}} | arguments)


def test_the_first_format_still_opens(tmp_path):
    loaded = pt.load(ROOT / "tests/output/format_1/ocean/equilibrium.nc")
    fresh = pt.ocean.equilibrium("phosphate", {"ny": 3, "nx": 2, "nd": 2}, {"b": 1.2})
    assert loaded.heading() == fresh.heading()
    assert loaded.parameters["b"] == 1.2
    xr.testing.assert_allclose(loaded.state, fresh.state, atol=1e-8)
    assert "The export of P" in repr(loaded)
    assert len(loaded.plot(tmp_path / "figure.svg", "maps").axes) == 6


def test_stored_and_drawn(tmp_path):
    found = pt.ocean.equilibrium("phosphate", {"ny": 4, "nx": 3, "nd": 3})
    found.save(tmp_path / "ocean.nc")
    loaded = pt.load(tmp_path / "ocean.nc")
    assert repr(loaded) == repr(found)
    assert "synthetic" in repr(loaded)
    xr.testing.assert_equal(loaded.state, found.state)
    for kind in "sections", "maps":
        assert len(loaded.plot(tmp_path / "figure.svg", kind).axes) == 6
