"""The steps that an ocean chooses, matrices with negative entries, and Python equations as its biology."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import planktune as pt
from cases import central_differences
from empower_equations import empower_as_equations

FORCING = {"light": "idealised", "temperature": 10, "day_length": 0.5}


def six_boxes(steps=None, centred=False):
    """A synthetic overturning through two columns of three boxes."""
    thickness = np.array([100, 150, 3452.0])
    volume = np.outer(thickness, 349e12 * np.array([0.15, 0.85])).ravel()
    flows = np.zeros((6, 6))  # m³ s⁻¹, from the box of a column to that of a row
    for flow, one, other in [(10e6, 0, 1), (53e6, 2, 4), (1e6, 1, 3), (1e10, 0, 2), (1e10, 4, 5), (1e10, 3, 5)]:
        flows[one, other] = flows[other, one] = flow
    for source, target in zip([0, 2, 4, 5, 3, 1], [2, 4, 5, 3, 1, 0], strict=True):
        flows[target, source] += 9.5e6 if centred else 19e6
        flows[source, target] -= 9.5e6 if centred else 0
    rates = (flows - np.diag(flows.sum(axis=0))) * 3.156e7 / volume[:, None]
    depth = np.cumsum(thickness) - thickness / 2
    grid = pt.ocean.Grid(volume, [-70, 10] * 3, [0] * 6, np.repeat(depth, 2), np.repeat(thickness, 2))
    return pt.ocean.Circulation.from_rates(grid, rates, steps=steps)


@pytest.mark.parametrize("centred", [False, True])
def test_a_fast_biology_reaches_its_steady_state_at_the_default_step(centred):
    model = pt.ocean.Ocean("empower", six_boxes(centred=centred), FORCING)
    assert model.circulation.monotone != centred
    fine = pt.ocean.equilibrium("empower", six_boxes(2880, centred), forcing=FORCING)
    xr.testing.assert_allclose(pt.ocean.equilibrium(model).state, fine.state, atol=1e-8)
    assert_allclose(model.simulate([0]).P, fine.summary.loc["P", "mean"], rtol=1e-7)


def test_divided_steps_are_those_of_the_same_rates():
    assert_allclose(six_boxes(48).subdivided(5).implicit, six_boxes(240).implicit, atol=1e-12)


def test_negative_entries_do_not_blow_up_and_are_differentiated():
    circulation = six_boxes(centred=True)
    assert pt.ocean.equilibrium("empower", circulation, forcing=FORCING, years=20).step_error < 0.05
    model = pt.ocean.Ocean("empower", circulation, FORCING)
    assert pt.ocean.equilibrium(model).summary["least"].min() < 0
    problem = pt.Problem(model, {"time": [0], "P": [0], "Z": [0]}, None, ["V_0", "m_P"], pt.errors.Normal(sigma=1))
    x = problem.free.start
    assert_allclose(problem.gradient(x), central_differences(problem.cost, x, 1e-4), rtol=1e-4)
    assert_allclose(problem.linearise(x).tangents, central_differences(problem.predict, x, 1e-4), rtol=1e-4)


def test_the_stated_error_of_the_steps_is_near_the_true_one():
    def run(substeps):
        model = pt.ocean.Ocean("phosphate", {"ny": 4, "nd": 3}, substeps=substeps)
        return pt.ocean.equilibrium(model, parameters={"mu": 8, "lambda": 20})

    coarse = run(1)
    fine = run(16)
    error = (abs(coarse.state - fine.state).max() / fine.state.max()).to_dataarray().max()
    assert error / 2 < coarse.step_error < 10 * error


def test_equations_give_the_built_in_results():
    circulation = pt.ocean.synthetic_circulation(2, 2, 2, 360, overturning=3000)
    table = {"time": [100, 0], "until": [np.nan, 360], "N": [8, 8], "Chl": [0, 0]}
    results = []
    for biology in "empower", empower_as_equations():
        model = pt.ocean.Ocean(biology, circulation, FORCING, substeps=1)
        problem = pt.Problem(model, table, None, ["V_0", "theta", "k_Z", "b"], pt.errors.Normal(sigma=1))
        x = problem.free.start
        results.append([problem.predict(x), problem.gradient(x) * x, problem.linearise(x).tangents * x[:, None]])
    for built_in, equations in zip(*results, strict=True):
        assert_allclose(equations, built_in, rtol=1e-8, atol=1e-8 * np.abs(built_in).max())


def test_a_switch_has_no_derivative():
    def rates(t, x, p, f):
        return {"A": np.where(t % 360 < p.onset, 0.01, 0) - 0.01 * x.A}

    model = pt.ocean.Ocean(pt.EquationModel(rates, {"A": [1.0, 2.0]}, {"onset": 180.0}, biology={}), six_boxes(360))
    problem = pt.Problem(model, {"time": [0], "until": [360], "A(2)": [0]}, None, ["onset"], pt.errors.Normal(sigma=1))
    assert_allclose(problem.predict([180]), 0.5, rtol=1e-6)
    with pytest.raises(pt.InputError, match="no derivative for onset"):
        problem.gradient([180.0])
