"""The built-in models against their reference values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import planktune as pt
from cases import NAMES, REFERENCE, ROOT, central_differences, npzd_problem, twin
from planktune.models.card import read_card
from planktune.models.kernels._bridge import instruction_sets
from planktune.models.kernels.gfortran import tapenade
from planktune.models.kernels.libraries import built_in_cards

STATES_ON_DAYS_5_10_15_23 = {
    "DIC": [2045.817, 1998.722, 1838.654, 1761.249],
    "DIN": [14.59476, 9.321384, 0.1775747, 0.1373387],
    "PhyC": [6.218381, 42.38350, 122.5692, 61.49475],
    "PhyN": [0.8468390, 5.410620, 8.269155, 2.888777],
    "Chl": [0.9187917, 5.777003, 10.86896, 3.650032],
    "ZooC": [6.705172, 5.425183, 7.485468, 13.02303],
    "ZooN": [1.339488, 1.039463, 1.151543, 1.248121],
    "DetC": [5.800151, 7.839511, 42.62854, 70.96911],
    "DetN": [0.8020593, 1.059340, 4.402279, 4.166707],
    "DOC": [10.72236, 18.61628, 53.96005, 98.02270],
    "DON": [1.082018, 1.431130, 2.951913, 4.774999],
    "GelC": [0.7277787, 0.7489830, 2.975288, 23.30067],
}
OTHER = {"g_m": 0.8, "gamma_C": 0.12, "Phi_agg": 0.005}


def test_mesocosm_states(mesocosm):
    run = mesocosm.simulate([5, 10, 15, 23], twin.forcing())
    for name, values in STATES_ON_DAYS_5_10_15_23.items():
        assert_allclose(run[name], values, rtol=1e-5, err_msg=name)


def test_mesocosm_starts_at_the_cards_values(mesocosm):
    run = mesocosm.simulate([0], twin.forcing())
    for name, state in mesocosm.card.states.items():
        assert run[name].item() == pytest.approx(state.initial.start, rel=1e-14)


@pytest.mark.parametrize(
    ("wobble", "x", "costs"),
    [(0, OTHER, (1083.014, 108.1174)), (1, {}, (609.0549, 55.57463)), (1, OTHER, (1586.292, 158.6438))],
)
def test_mesocosm_costs(mesocosm, wobble, x, costs):
    exact = pt.load_model("mesocosm", tolerance=1e-11)
    truth = exact.simulate(range(1, 24), twin.forcing(), variables=twin.VARIABLES).to_dataframe()
    sigma = twin.ABSOLUTE + twin.RELATIVE * truth
    data = truth + wobble * sigma * np.cos(np.outer(range(1, 24), range(1, 6)))
    for variable, days in twin.GAPS.items():
        data.loc[days, variable] = np.nan
    gradients = (3584.34, 133699, 341013), (30.4970, 12291.6, 7841.15)
    for correlation, cost, gradient in zip((twin.phases(), ()), costs, gradients, strict=True):
        problem = pt.Problem(mesocosm, data, twin.forcing(), list(OTHER), pt.errors.Normal(sigma, correlation))
        assert problem.cost(x) == pytest.approx(cost, rel=1e-5)
        if not wobble:
            assert_allclose(problem.gradient(x), gradient, rtol=1e-5)


@given(st.integers(0, 2**32))
def test_a_closed_tank_conserves_mass_and_stays_positive(mesocosm, seed):
    random = np.random.default_rng(seed)
    values = {name: random.uniform(*p.bounds, size=9) for name, p in mesocosm.card.parameters.items()}
    run = mesocosm.simulate(range(24), twin.forcing(), values | {"s": 0, "k_ex": 0})
    for total in run.DIN + run.PON + run.DON, run.DIC + run.POC + run.DOC:
        assert_allclose(total / total.isel(time=0), 1, rtol=1e-14)
    assert (run.to_array() > 0).all()


@pytest.mark.parametrize("instructions", instruction_sets())
def test_npzd_reference_on_each_build(instructions, monkeypatch):
    monkeypatch.setenv("PLANKTUNE_INSTRUCTIONS", instructions)
    problem = npzd_problem(pt.load_model("npzd"))
    members = REFERENCE["truth"] * np.exp(0.05 * np.random.default_rng(1).normal(size=(1024, 12)))
    assert problem.names == NAMES
    assert problem.cost(REFERENCE["point"]) == pytest.approx(REFERENCE["cost"], rel=1e-6)
    assert_allclose(problem.gradient(REFERENCE["point"]), REFERENCE["gradient"], rtol=1e-5)
    assert_allclose(problem.hessian(REFERENCE["point"]).diagonal(), REFERENCE["hessian_diagonal"], rtol=1e-4)
    assert_allclose(problem.cost(members), REFERENCE["ensemble_costs"], rtol=1e-5)


@pytest.mark.parametrize("name", ["mesocosm", "npzd"])
def test_the_builds_agree(name, monkeypatch, mesocosm):
    def results(instructions):
        monkeypatch.setenv("PLANKTUNE_INSTRUCTIONS", instructions)
        model = pt.load_model(name)
        if name == "npzd":
            problem = npzd_problem(model)
        else:
            problem = pt.Problem(model, twin.synthetic_data()[0], twin.forcing(), list(model.card.parameters))
        x = problem.free.start * np.random.default_rng(0).lognormal(0, 0.02, (11, len(problem.names)))
        return (
            model.kernels.library,
            problem.cost(x),
            problem.gradient(x),
            problem.gradient(x[0]),
            problem.linearise(x[0])[2],
        )

    first, *others = map(results, instruction_sets())
    for other in others:
        assert other[0] is not first[0]
        for a, b in zip(first[1:], other[1:], strict=True):
            assert_allclose(a, b, rtol=1e-9, atol=1e-10 * np.abs(a).max())


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("PLANKTUNE_INSTRUCTIONS", "avx1024")
    with pytest.raises(pt.InputError, match="baseline"):
        pt.load_model("npzd")


def test_npzd_gradient_at_a_tight_tolerance():
    problem = npzd_problem(pt.load_model("npzd", tolerance=1e-11))
    assert_allclose(problem.gradient(REFERENCE["point"]), REFERENCE["gradient"], rtol=1e-8)


def test_npzd_gradient_matches_differences(npzd):
    problem, x = npzd_problem(npzd), REFERENCE["point"]
    assert_allclose(problem.gradient(x), central_differences(problem.cost, x), rtol=1e-7)


@pytest.mark.parametrize("name", built_in_cards())
def test_the_committed_adjoint_is_current(name):
    folder = ROOT / "fortran" / "models" / name
    card = read_card(folder / "model.toml")
    recorded = (ROOT / "adjoint" / name / "sources.sha256").read_text().strip()
    assert recorded == tapenade.source_hash(card, (folder / card.source).read_text(encoding="utf-8")), (
        "run `make adjoint`"
    )
