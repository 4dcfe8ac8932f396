import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planktune as pt
from cases import example, public_data
from planktune.assimilation.structure.density import Density


def test_region_scores_match_a_case_worked_by_hand():
    found = pt.region_scores([2, 4, 6], np.array([[1, 2, 2.5, 5], [3, 4.5, 5, 8], [2, 5, 6, 8]]).T)
    expected = np.array([[8.333, 0.7227], [8.333, -0.5469], [4.167, 0.8438]])
    assert found.loc[["expected value", "ensemble", "50% region"], ["bias", "nse"]].to_numpy() == pytest.approx(
        expected, abs=5e-4
    )


@given(st.integers(0, 99), st.integers(1, 2))
def test_a_density_learns_a_plane_and_keeps_the_prior_elsewhere(seed, count):
    random = np.random.default_rng(seed)
    z, slope = random.uniform(0.1, 0.9, (3000, count)), random.uniform(-1, 1, count)
    density = Density(0.7, 1.0).fitted(z, z @ slope + 0.1 * random.standard_normal(3000), 1, 4)
    mean, sd, share = density.moments(np.array([[0.5] * count, [3.0] * count]))
    assert mean == pytest.approx([slope.sum() / 2, 0], abs=0.02)
    assert sd == pytest.approx([0.1, 0.7], abs=0.015)
    assert share == pytest.approx([0, 1], abs=0.01)
    draws = density.draw(np.full((4000, count), 0.5), random)
    assert [draws.mean(), draws.std()] == pytest.approx([mean[0], sd[0]], abs=0.01)


@pytest.fixture(scope="module")
def grazing():
    return example("wrong_grazing", "run")


@pytest.mark.parametrize("wrong", [True, False])
def test_a_wrong_grazing_term_is_redrawn_and_a_right_one_is_left(grazing, wrong):
    problem = grazing.twin(days=200)
    if not wrong:
        problem = problem.observing(problem.resample(seed=1)[0])
    found = pt.learn_structure(problem, {"epsilon": "P", "mu": "N"}, until=160, members=200, iterations=6, seed=1)
    prey = np.array([0.45, 0.6, 0.9])
    capture = found.mapping("epsilon", {"P": prey})["value"].to_numpy() * prey**2
    learnt = grazing.grazing(capture, found.constants.loc["g", "estimate"])
    true = grazing.grazing(grazing.CAPTURE * prey if wrong else prey**2)
    assert np.log(learnt) == pytest.approx(np.log(true), abs=0.15)
    assert found.dependent == ["epsilon"] * wrong
    assert not found.collapsed


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("planted", [False, True])
def test_wrong_constants_do_not_pass_for_a_wrong_term(grazing, planted, seed):
    problem = grazing.twin(seed, days=360, every=4, constants={"m_Z": 0.15, "k_N": 0.8}, holling_ii=planted)
    found = pt.learn_structure(problem, {"epsilon": "P", "mu": "N"}, step=2, members=20, iterations=1)
    assert found.dependent == (["epsilon"] if planted else [])


def test_the_p_values_of_twins_without_a_dependence_are_not_too_small():
    """A linear store with a wrong rate and noisy inflow. By chance, 5 of 20 fall below 0.05 once in 390 times."""
    model = pt.EquationModel(
        lambda t, x, p, f: {"store": p.kept * x.store + f.inflow},
        {"store": 5.0},
        {"kept": 0.7},
        forcing={"inflow": {"interpolation": "step"}},
        step=1,
    )
    p_values = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        inflow = random.exponential(1, 61)
        store = [5.0]
        for amount in inflow[:-1] * np.exp(0.2 * random.standard_normal(60) - 0.02):
            store.append(0.85 * store[-1] + amount)
        table = {"time": np.arange(1, 61), "store": store[1:] + 0.2 * random.standard_normal(60)}
        problem = pt.Problem(model, table, {"time": np.arange(61), "inflow": inflow}, errors=pt.errors.Normal(0.2))
        found = pt.learn_structure(problem, {"kept": "store"}, forcing_noise={"inflow": 0.2}, members=20, iterations=1)
        assert found.constants.loc["kept", "estimate"] == pytest.approx(0.85, abs=0.03)
        p_values.append(found.corrections["p_value"].item())
    assert np.count_nonzero(np.array(p_values) <= 0.05) < 5
    assert 0.25 < np.median(p_values) < 0.8


def test_a_short_record_does_not_clear_a_wrong_term(grazing):
    found = pt.learn_structure(grazing.twin(days=8), {"epsilon": "P"}, members=50, iterations=1, seed=1)
    assert "too short to tell" in found.findings()[1]


def test_a_collapse_withholds_the_bands(grazing):
    problem = grazing.twin(days=40).replace(errors=pt.errors.LogNormal(0.005))
    found = pt.learn_structure(problem, {"epsilon": "P"}, members=50, iterations=2, seed=1)
    assert "COLLAPSED" in found.heading()
    assert found.mapping("epsilon")["lower"].isna().all()


@pytest.mark.parametrize(
    ("corrections", "options", "message"),
    [
        ({"epsilom": "P"}, {}, "did you mean 'epsilon'"),
        ({"g": "light"}, {}, "no state or observable"),
        ({"g": [*"NPZ"]}, {}, "one or two"),
        ({"g": {"on": "P", "form": "logit"}}, {}, "cannot change"),
        ({"g": {"on": "P", "range": {"P": [2, 1]}}}, {}, "lower one first"),
        ({"g": "P"}, {"estimate": ["muu"]}, "did you mean 'mu'"),
        ({"g": "P"}, {"until": 1}, "no observation is left"),
        ({"g": "P"}, {"forcing_noise": {"rain": 1}}, "no forcing"),
    ],
)
def test_mistakes_are_named(noisy_year, corrections, options, message):
    with pytest.raises(pt.InputError, match=message):
        pt.learn_structure(noisy_year.problem(), corrections, **options)


@pytest.mark.slow
def test_linear_stores_with_a_wrong_share_give_no_finding_under_the_leaf_rivers_weather():
    leaf = example("leaf_river", "run")
    path = public_data("leaf_river", "LeafCatch.txt")
    problem = leaf.river(path)
    random = np.random.default_rng(1)
    days = np.arange(leaf.TRAINED + 1)
    rain, evaporation, _ = np.loadtxt(path, comments="%", encoding="latin-1")[: len(days)].T
    rain = rain * np.exp(0.25 * random.standard_normal(len(days)) - 0.25**2 / 2)
    forcing = {"time": days, "rain": rain, "evaporation": evaporation}
    flow = problem.model.simulate(days[1:], forcing, parameters={"quick_share": 0.7})["flow"].values
    twin = problem.replace(
        observations={"time": days[1:], "flow": flow * np.exp(0.1 * random.standard_t(4, len(flow)))}
    )
    options = {"spin_up": leaf.SPIN_UP + 0.5, "forcing_noise": {"rain": 0.25}, "members": 50, "iterations": 1}
    found = pt.learn_structure(twin, leaf.CORRECTIONS, **options)
    assert not found.dependent
    assert found.constants.loc["quick_share", "estimate"] == pytest.approx(0.7, abs=0.05)
