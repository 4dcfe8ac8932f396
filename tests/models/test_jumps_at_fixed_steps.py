"""A rate that jumps at a threshold of a state, in a host that does not step to it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import planktune as pt

TIMES = np.array([2.0, 4, 6, 10, 14, 20, 25, 30])
THRESHOLD = 5
FREE = {"mu": pt.Parameter(0.5, (0.1, 2))}


def slowed(t, x, p, f):
    return {"P": np.where(x.P < THRESHOLD, p.mu, 0.1 * p.mu) * x.P}


def exact(mu):
    """The solution of `slowed` from 0.1."""
    crossing = np.log(THRESHOLD / 0.1) / mu
    return np.where(crossing > TIMES, 0.1 * np.exp(mu * TIMES), THRESHOLD * np.exp(0.1 * mu * (TIMES - crossing)))


def in_a_column(rates):
    biology = pt.EquationModel(rates, {"P": 0.1}, FREE, biology={})
    model = pt.load_model(biology, host="column", levels=2, depth=20, step=1 / 256)
    table = {"time": TIMES, "depth": np.full(len(TIMES), 5), "P": exact(0.6)}
    return pt.Problem(model, table, {"mixed_layer": 10}, ["mu"], pt.errors.LogNormal(0.1), start=0)


def test_derivatives_include_how_the_crossing_moves():
    """Those of the residuals, log(model / observed) / σ."""
    slopes = np.log(exact(0.5 + 1e-6) / exact(0.5 - 1e-6)) / 2e-6 / 0.1
    assert_allclose(in_a_column(slowed).linearise(np.array([0.5])).tangents[0], slopes, rtol=0.02)

    residuals = np.log(exact(0.5) / exact(0.6)) / 0.1
    assert_allclose(in_a_column(slowed).gradient([0.5]), 2 * residuals @ slopes, rtol=0.03)


def test_a_fit_finds_the_truth_and_names_the_staircase():
    best = pt.fit(in_a_column(slowed), start=[0.5])
    assert best.x == pytest.approx(0.6, rel=0.005)
    assert "staircase" in [note.code for note in best.notes]


@pytest.mark.parametrize(
    ("growth", "may_jump"),
    [
        (lambda P: np.minimum(P, THRESHOLD), False),
        (lambda P: np.maximum(THRESHOLD - P, 0), False),
        (lambda P: abs(THRESHOLD - P), False),
        (lambda P: np.where(P < THRESHOLD, 1, 0.1), True),
        (lambda P: 1.0 * (P < THRESHOLD), True),
        (lambda P: np.floor(P) / 100, True),
    ],
)
def test_kinks_need_no_check(growth, may_jump):
    problem = in_a_column(lambda t, x, p, f: {"P": p.mu * growth(x.P)})
    assert problem.model.capabilities.may_miss_jumps == may_jump


def test_a_branch_without_a_jump_keeps_its_exact_adjoint():
    branched = in_a_column(lambda t, x, p, f: {"P": np.where(x.P < THRESHOLD, p.mu * x.P, p.mu * THRESHOLD)})
    kinked = in_a_column(lambda t, x, p, f: {"P": p.mu * np.minimum(x.P, THRESHOLD)})
    assert_allclose(branched.gradient([0.5]), kinked.gradient([0.5]), rtol=1e-12)
