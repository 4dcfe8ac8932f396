"""Correlations from replicates that are few or incomplete."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import planktune as pt
from planktune.problem.errors.replicates import PRIOR_FREEDOM, shrunk_correlation

TRUTH = np.array([[1, 0.8, -0.6], [0.8, 1, -0.3], [-0.6, -0.3, 1]])


def test_whole_samples_give_the_closed_form():
    values = np.random.default_rng(0).multivariate_normal(np.zeros(3), TRUTH, (5, 4))
    deviations = (values - values.mean(axis=1, keepdims=True)).reshape(-1, 3)
    products = deviations.T @ deviations + PRIOR_FREEDOM * np.eye(3)
    expected = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    assert_allclose(shrunk_correlation(values.reshape(-1, 3), np.repeat(np.arange(5), 4)), expected)


def test_the_truth_is_found_under_a_trend_although_no_sample_is_whole():
    day = np.repeat(np.arange(1500), 4)
    values = np.random.default_rng(1).multivariate_normal(np.zeros(3), TRUTH, len(day)) + day[:, None]
    values[np.arange(len(day)), day % 3] = np.nan
    assert_allclose(shrunk_correlation(values, day), TRUTH, atol=0.05)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 5), st.sampled_from([0, 0.3, 0.7]))
def test_the_matrix_is_always_a_correlation(seed, tanks, days, missing):
    random = np.random.default_rng(seed)
    values = random.standard_normal((tanks * days, 5))
    values[:, 1] = -values[:, 0]
    values[random.random(values.shape) < missing] = np.nan
    matrix = shrunk_correlation(values, np.repeat(np.arange(days), tanks))
    assert_allclose(matrix.diagonal(), 1)
    assert_allclose(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix)[0] > 0.01


@pytest.mark.parametrize("tanks", [2, 6])
def test_replicates_take_few_tanks_and_variables_that_are_proportional(npzd, tanks):
    table = pd.DataFrame({"experiment": np.repeat(np.arange(tanks), 3), "time": np.tile([1, 2, 3], tanks)})
    table["N"] = np.random.default_rng(2).uniform(1, 2, len(table))
    table["P"] = 3 * table["N"]
    forcing = {"light": 80, "temperature": 10, "mixing": 0.02}
    problem = pt.Problem(npzd, table, forcing, errors=pt.errors.Replicates())
    drawn = problem.resample(size=4000, seed=0)
    first = problem.residuals().query("time == 1 and experiment == '0'").index
    freedom = 3 * (tanks - 1)
    assert np.corrcoef(drawn[:, first].T)[0, 1] == pytest.approx(freedom / (freedom + PRIOR_FREEDOM), abs=0.04)
