"""Kriging and polynomials, against known answers."""

import numpy as np
import pytest
from scipy.stats import qmc

import planktune as pt
from planktune.emulators import Chaos, Kriging, Polynomial

X = np.transpose([range(12), [5, 10, 1, 7, 3, 11, 0, 8, 4, 9, 2, 6], [8, 2, 4, 11, 0, 6, 9, 3, 10, 7, 1, 5]]) / 11


def salinity(x):
    a, b, c = x.T
    return 15 + 2 * a - 4 * b + 1.5 * b**2 - 3 * c + a * c


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def universal_kriging(x, y, points, lengths):
    """The mean, from the textbook's bordered system, with a Gaussian kernel and a linear trend."""

    def kernel(a, b):
        return np.exp(-0.5 * (((a[:, None] - b) / lengths) ** 2).sum(axis=2))

    trend = np.column_stack([np.ones(len(x)), x])
    system = np.block([[kernel(x, x) + 1e-8 * np.eye(len(x)), trend], [trend.T, np.zeros((4, 4))]])
    weights = np.linalg.solve(system, np.append(y, np.zeros(4)))
    return np.column_stack([kernel(points, x), np.ones(len(points)), points]) @ weights


@pytest.mark.parametrize("lengths", [1, None])
def test_leaving_out_is_kriging_without_that_run(lengths):
    y = salinity(X)
    emulator = Kriging(lengths=lengths).fit(X, y)
    predicted = [
        universal_kriging(np.delete(X, run, axis=0), np.delete(y, run), X[[run]], emulator.lengths)[0]
        for run in range(len(X))
    ]
    assert emulator.leave_one_out()[0] == pytest.approx(y - predicted, abs=1e-6)


def test_two_points():
    mean, sd = Kriging("constant", lengths=1, jitter=0).fit([0, 1], [0, 1]).predict([0.25, 0.5, 10])
    assert mean == pytest.approx([0.22756, 0.5, 0.5], abs=1e-5)
    assert sd**2 == pytest.approx([0.02641, 0.04863, 2.29149], abs=1e-5)


def test_twelve_runs():
    fixed = Kriging(lengths=1).fit(X, salinity(X))
    mean, sd = fixed.predict([[0.5] * 3, [1] * 3])
    assert [*mean, *sd**2] == pytest.approx([13.13404, 12.36897, 0.00662, 0.04999], abs=1e-5)
    errors, sd = fixed.leave_one_out()
    assert [*errors[:2], np.abs(errors / sd).max()] == pytest.approx([-0.07112, 0.07853, 1.018], rel=5e-4)
    estimated = Kriging().fit(X, salinity(X))
    assert estimated.lengths == pytest.approx([2, 1.363, 2], abs=2e-3)
    assert estimated.outside([[0.5] * 3, [0.5, 1.01, 0.5]]).tolist() == [False, True]


def test_propagation_from_twelve_runs():
    table = dict(zip("abc", X.T, strict=True)) | {"y": salinity(X), "still": 3.0}
    result = pt.propagate(table, ["a", "b", "c"], reference={"y": 14})
    row = result.summary.loc["y"]
    assert [row["mean"], row["sd"]] == pytest.approx([13.25, 1.25775], abs=0.01)
    truth = salinity(qmc.Sobol(3, seed=1).random_base2(16))
    assert [row["5%"], row["95%"]] == pytest.approx(np.quantile(truth, [0.05, 0.95]), abs=0.03)
    assert row["p_above"] == pytest.approx(np.mean(truth > 14), abs=0.005)
    assert result.shares.loc["y", "first"].tolist() == pytest.approx([0.3292, 0.3371, 0.3292], abs=0.01)
    assert result.shares.loc["y", "total"].tolist() == pytest.approx([0.3336, 0.3371, 0.3336], abs=0.01)
    assert result.summary.loc["still", ["mean", "sd"]].tolist() == [3, 0]
    assert result.notes == ["still is the same in all runs."]


@pytest.mark.parametrize("make", [lambda: Kriging(lengths=0.6), lambda: Kriging("constant", "matern", 0.6), Polynomial])
def test_leaving_out_and_slopes(make):
    x = np.random.default_rng(0).random((25, 3))
    y = np.sin(3 * x @ np.random.default_rng(1).random((3, 4)))

    def fitted(rows):
        model = make()
        model.bounds = [(0, 2)] * 3
        return model.fit(x[rows], y[rows])

    whole = fitted(slice(None))
    assert whole.leave_one_out()[0][0] == pytest.approx(y[0] - fitted(slice(1, None)).predict(x[0])[0][0], abs=1e-7)
    at = np.array([[0.3, 0.9, 0.6]])
    above, below = (whole.evaluate(at + side * 1e-4 * np.eye(3)) for side in (1, -1))
    for slopes, high, low in zip(whole.slopes(at), above, below, strict=True):
        assert slopes[0] == pytest.approx((high - low) / 2e-4, rel=1e-4, abs=1e-6)


def test_kriging_covers_draws_of_its_own_process():
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        x = random.random((140, 2))
        covariance = np.exp(-((x[:, None] - x) ** 2).sum(axis=2) / (2 * 0.2**2)) + 1e-9 * np.eye(140)
        y = x @ [2, -1] + np.linalg.cholesky(covariance) @ random.standard_normal(140)
        for lengths in 0.2, None:
            mean, sd = Kriging(lengths=lengths, bounds=[(0, 1)] * 2).fit(x[:40], y[:40]).predict(x[40:])
            covered.append(np.abs(y[40:] - mean) < 1.96 * sd)
    assert np.mean(covered[::2]) == pytest.approx(0.95, abs=0.015)
    assert np.mean(covered[1::2]) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("make", "designs"), [(Kriging, 10), (Chaos, 60)])
def test_intervals_cover_a_function_that_is_not_of_their_kind(make, designs):
    """Unwidened, kriging covers 88%. The coverage of chaos varies more between designs."""
    random, covered = np.random.default_rng(0), []
    for _ in range(designs):
        x, fresh = np.split(random.uniform(-np.pi, np.pi, (400, 3)), [100])
        mean, sd = make().fit(x, ishigami(x)).predict(fresh)
        covered.append(np.abs(ishigami(fresh) - mean) < 1.96 * sd)
    assert 0.93 < np.mean(covered) < 0.99


def test_a_run_that_alone_varies_an_input():
    x = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)[:2], [0.5, 0, 0]])
    for y in salinity(x), x[:, 2] + (x[:, 0] == 0.5):
        assert np.isfinite(Kriging().fit(x, y).predict(X)).all()


def test_chaos_gives_ishigami_s_indices_and_covers():
    x, fresh = np.split(np.pi * (2 * qmc.Halton(3, seed=0).random(2000) - 1), [700])
    chaos = Chaos(10, bounds=[(-np.pi, np.pi)] * 3).fit(x, ishigami(x))
    assert [chaos.mean, chaos.variance] == pytest.approx([3.5, 13.8446], rel=1e-3)
    assert [*chaos.first, *chaos.total] == pytest.approx([0.3139, 0.4424, 0, 0.5576, 0.4424, 0.2437], abs=1e-3)
    mean, sd = chaos.predict(fresh)
    assert 0.92 < np.mean(np.abs(ishigami(fresh) - mean) < 1.96 * sd) < 0.99


def test_chaos_of_a_normal_input_finds_its_degree():
    x = np.random.default_rng(0).uniform([-2, 0], [4, 1], (40, 2))
    chaos = Chaos(inputs=[pt.priors.Normal(1, 2), pt.priors.Uniform(0, 1)]).fit(x, x[:, 0] ** 2 + 12 * x[:, 1])
    assert [chaos.degree, chaos.mean, chaos.variance, chaos.first[1]] == pytest.approx([2, 11, 60, 0.2])
    assert chaos.outside([[3.5, 0.5], [9, 0.5]]).tolist() == [False, True]


def test_fields_are_reduced_and_what_is_dropped_counts_as_error():
    x, fresh = np.split(np.random.default_rng(0).random((260, 2)), [60])

    def field(x):
        return np.sin(x[:, :1, None] * np.linspace(1, 4, 30)[:, None] + x[:, 1:, None] * np.linspace(0, 2, 20))

    assert Kriging().fit(x, field(x)).predict(fresh)[0] == pytest.approx(field(fresh), abs=0.02)
    mean, sd = Kriging(components=2).fit(x, field(x)).predict(fresh)
    assert np.mean((mean - field(fresh)) ** 2) == pytest.approx(np.mean(sd**2), rel=0.4)


def test_duplicates_and_a_constant():
    twice = np.vstack([X, X[:2]])
    assert Kriging().fit(twice, salinity(twice)).lengths == pytest.approx(Kriging().fit(X, salinity(X)).lengths)
    for model in Kriging(), Polynomial(), Chaos():
        assert np.ravel(model.fit(X, np.full(12, 0.1)).predict([0.2, 0.3, 5])) == pytest.approx([0.1, 0])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.vstack([X, X[2]]), np.arange(13), "runs 3 and 13 have the same inputs"),
        (X, [np.nan, *range(11)], "leave out failed runs"),
        (X[:5], range(5), "needs 6 or more"),
        (X[:, [0, 0, 1]], salinity(X), "move together"),
        (X * [1, 0, 1], salinity(X), "input 2 is the same"),
        (X, range(5), "give inputs"),
    ],
)
def test_refusals(x, y, message):
    with pytest.raises(pt.InputError, match=message):
        Kriging().fit(x, y)
