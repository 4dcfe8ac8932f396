"""An experiment is the same one wherever it is named, however its name is spelt."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import planktune as pt
from cases import STEADY, example


def problem(npzd, first, second):
    forcing = pd.DataFrame({"tank": [first, first, second, second], "time": [0, 9, 0, 9], **STEADY})
    return pt.Problem(
        npzd,
        {"tank": ["Île", "Île", "2"], "time": [3, 4, 4], "N": 8},
        forcing,
        {"mu": pt.vary.ByExperiment(), "g": pt.vary.ByGroup({"warm": [first], "cold": [second]})},
        pt.errors.Normal(1),
        {"initial.N": {first: 5}, "mu": {first: 0.9}, "k_N": pd.Series({first: 2.0})},
        events=[pt.Addition(2, {"N": 3}, experiment=first)],
        start={first: 1, second: 0},
    )


@pytest.mark.parametrize(("first", "second"), [("île", 2), ("I\u0302LE ", 2.0)])
def test_events_starts_values_and_groups_find_their_experiment(npzd, first, second):
    exact, loose = problem(npzd, "Île", "2"), problem(npzd, first, second)
    assert loose.names == exact.names
    assert_array_equal(loose.predict({}), exact.predict({}))
    alone = pt.Problem(npzd, {"time": [4], "N": 8}, STEADY, errors=pt.errors.Normal(1))
    assert_allclose(loose.predict({})[2], alone.predict(), rtol=1e-14)  # a lane and a single run round differently


def test_a_run_has_each_experiment_once(npzd):
    run = npzd.simulate([1], {"A": STEADY}, {"mu": {"a": 0.9}}, events=[pt.Addition(0, {"N": 3}, experiment="a")])
    assert run.experiment.values.tolist() == ["A"]
    assert run.N == npzd.simulate([1], STEADY, {"mu": 0.9}, events=[pt.Addition(0, {"N": 3})]).N
    with pytest.raises(pt.InputError, match="mu is given twice"):
        npzd.simulate([1], STEADY, {"mu": {"a": 0.9, "A": 0.5}})


@pytest.mark.parametrize("twin", ["Nörd.", "Ｎörd", "Nörd\0"])
def test_a_slip_in_a_name_does_not_make_a_second_experiment(twin):
    with pytest.raises(pt.InputError, match="spell each one way"):
        pt.read_observations(pd.DataFrame({"tank": ["Nörd", twin], "time": 1, "N": 1}))


def test_the_mesocosm_example_converts_the_units_of_a_users_tables(mesocosm):
    own_data = example("mesocosm", "own_data")
    tanks = {"tank": ["A", "B", "A", "B"], "time": [1, 1, 2, 2], "poc [mg C/L]": [0.11, 0.13, 0.2, 0.28]}
    forcing = {"tank": tanks["tank"], "time": [0, 0, 2, 2], "temperature [K]": [282.15, 284.15] * 2, "light": 30}
    found = pt.Problem(mesocosm, own_data.observations(tanks, None)[0], own_data.forcing(forcing, None))
    assert found.data.value == pytest.approx([120 / 12.011, 240 / 12.011])
    assert found.plan.experiments[0].drivers["temperature"].values == pytest.approx([10, 10])
    with pytest.raises(pt.InputError, match="detection limits"):
        own_data.observations(tanks | {"limit": 0.12}, None)
