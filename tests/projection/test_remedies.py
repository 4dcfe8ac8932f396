"""Where a projection, a figure or a report is refused with a remedy, the remedy works."""

import re

import numpy as np
import pandas as pd
import pytest

import planktune as pt
from cases import STEADY, function_problem, npzd_problem, straight_line
from planktune.projection import bands


def refusal(function, *arguments, **options):
    with pytest.raises(pt.PlanktuneError) as caught:
        function(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("function", "bounds", "advice"),
    [(lambda t, a: a + 0 * t, (2, 9), "use pt.sample"), (lambda t, a: a**3 + 0 * t, (-9, 9), "project pt.sample")],
    ids=["on a bound", "no parabola"],
)
def test_a_fit_without_good_draws_is_sampled(function, bounds, advice):
    problem = function_problem(function, {"a": pt.Parameter(3, bounds)}, [0.2, 0.4, 0.3])
    best = pt.fit(problem, {})
    assert advice in refusal(pt.project, problem, best, [1])
    posterior = pt.sample(problem, best, walkers=8, steps=40, seed=1)
    assert np.isfinite(pt.project(problem, posterior, [1]).bands["y"]).all()


def test_a_bare_model_and_its_baseline(npzd, tmp_path):
    problem = npzd_problem(npzd, ["mu"])
    best = pt.fit(problem, {})
    assert "give its pt.Problem" in refusal(pt.project, npzd, best, [5, 9], STEADY)
    plain = pt.project(problem, best, [5, 9], STEADY, variables=["P"])
    assert "with a `baseline`" in refusal(plain.plot, tmp_path / "difference.png", "difference")

    request = npzd, {"mu": [0.5, 0.6, 0.7]}, [5, 9], STEADY
    options = {"events": [pt.Addition(1, {"N": 5})], "variables": ["N"]}
    assert "{'events': []}" in refusal(pt.project, *request, baseline={}, **options)
    compared = pt.project(*request, baseline={"events": []}, **options)
    assert (compared.difference["N"].sel(statistic="median") > 0).all()
    compared.plot(tmp_path / "difference.png", "difference")


def test_too_many_values(npzd, monkeypatch):
    monkeypatch.setattr(bands, "HELD", 100)
    request = npzd, {"mu": [0.5, 0.6, 0.7]}
    assert "fewer `times` or `variables`" in refusal(pt.project, *request, range(20), STEADY)
    assert pt.project(*request, range(5), STEADY).bands.sizes["time"] == 5
    assert list(pt.project(*request, range(20), STEADY, variables=["P"]).bands) == ["P"]


def test_an_emergent_constraint():
    x = pd.Series(np.arange(6.0))
    y = (2 * x + [0.1, -0.1, 0, 0, -0.1, 0.1])[::-1]
    assert "align them" in refusal(pt.emergent_constraint, x, y, (2, 0.1))
    assert "(mean, sd)" in refusal(pt.emergent_constraint, *x.align(y), pt.fit(straight_line()[0], {}))
    assert pt.emergent_constraint(*x.align(y), (2, 0.1)).mean == pytest.approx(4, abs=0.01)
    runs = pd.DataFrame({"x": [*x, 7], "y": [*y[::-1], np.nan]})
    assert "remove the run" in refusal(pt.emergent_constraint, "x", "y", (2, 0.1), ensemble=runs)
    assert pt.emergent_constraint("x", "y", (2, 0.1), ensemble=runs[:-1]).mean == pytest.approx(4, abs=0.01)


def test_figures_and_reports(npzd, tmp_path):
    problem, path = npzd_problem(npzd, ["mu"]), tmp_path / "figure.png"
    best = pt.fit(problem, {})
    assert "fit without `start`" in refusal(best.plot, path, "waterfall")
    assert pt.fit(problem).plot(path, "waterfall").axes
    assert 'of="outputs"' in refusal(pt.sensitivity(problem, best, of="max(P)").plot, path, "time")
    assert pt.sensitivity(problem, best, of="outputs").plot(path, "time").axes
    assert "use `estimate`" in refusal(pt.assimilate(problem, members=8, noise={"N": 0.1}).plot, path, "parameters")
    assert pt.assimilate(problem, members=8, noise={"N": 0.1}, estimate=True).plot(path, "parameters").axes
    for name in "figure.png", "folder":
        advised = re.search(r"as in (.*)", refusal(pt.report, best.curvature, tmp_path / name))[1]
        assert pt.report(best.curvature, advised).exists()


def test_a_function_that_fails_at_its_start():
    def curve(times, a):
        return {"y": times * (1 / float(a))}

    def fitted(parameter, **options):
        model = pt.FunctionModel(curve, {"a": parameter}, **options)
        problem = pt.Problem(model, {"time": [1, 2], "y": [0.5, 1]}, free=["a"], errors=pt.errors.Normal(0.1))
        return pt.fit(problem, starts=4).values["a"]

    assert "a start, or finite bounds" in refusal(fitted, pt.Parameter())
    assert fitted(pt.Parameter(bounds=(0, 5))) == pytest.approx(2, rel=1e-4)
    assert "change those, or name its `variables`" in refusal(fitted, pt.Parameter(0, (0, 5)))
    assert fitted(pt.Parameter(0, (0, 5)), variables=["y"]) == pytest.approx(2, rel=1e-4)
