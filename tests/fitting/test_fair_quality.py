"""What a fit says of its own quality must not flatter it, nor blame a model that is right. The data are synthetic."""

import numpy as np
import pandas as pd
import pytest

import planktune as pt

LEVELS = {"a": 2e4, "b": 2e5, "c": 1e7}


def growth_fit(rate, times):
    data = pd.concat(
        pd.DataFrame({"experiment": name, "time": times, "cells": level * np.exp(0.1 * times)})
        for name, level in LEVELS.items()
    )
    model = pt.FunctionModel(
        lambda times, level: {"cells": level * np.exp(rate * times)},
        {"level": pt.Parameter(1e5, (1e3, 1e8))},
        batched=True,
    )
    problem = pt.Problem(model, data, free={"level": pt.vary.ByExperiment()}, errors=pt.errors.LogNormal(0.1))
    return pt.fit(problem, starts=1)


@pytest.mark.parametrize("rate", [0.0, 0.05, 0.1])
def test_variance_is_explained_within_experiments(rate):
    times = np.arange(8.0)
    # The experiments are multiples of one curve, and under log errors each fit passes through its geometric mean.
    truth = np.exp(0.1 * times)
    fitted = np.exp(0.1 * times.mean() + rate * (times - times.mean()))
    expected = 1 - np.mean((truth - fitted) ** 2) / truth.var()
    best = growth_fit(rate, times)
    assert best.quality["explained"]["cells"] == pytest.approx(expected, abs=1e-4)
    assert any("each experiment's mean" in finding for finding in best.findings()) == (rate == 0)


def test_experiments_of_one_time_are_judged_against_each_other():
    assert growth_fit(0.0, np.array([3.0])).quality["explained"]["cells"] == pytest.approx(1)


@pytest.mark.parametrize(("floor", "too_high"), [(0.0, False), (0.5, True)])
def test_zeros_count_only_against_a_model_that_would_have_been_reported(floor, too_high):
    times = np.arange(60.0)
    values = np.round(80 * np.exp(-0.3 * times + 0.15 * np.random.default_rng(0).normal(size=60)), 1)
    model = pt.FunctionModel(
        lambda times, a, k: {"DIN": floor + a * np.exp(-k * times)},
        {"a": pt.Parameter(80, (1, 500)), "k": pt.Parameter(0.3, (0.01, 3))},
        batched=True,
    )
    problem = pt.Problem(model, {"time": times, "DIN": values}, free=["a", "k"], errors=pt.errors.SquareRootNormal())
    findings = pt.fit(problem, starts=1).findings()
    assert any("too high" in finding for finding in findings) == too_high
