"""When a search stops, and what it says of its evidence."""

import numpy as np
import pytest

import planktune as pt
from cases import function_problem, straight_line


def test_an_easy_problem_takes_one_round():
    best = pt.fit(straight_line()[0])
    assert (best.found, len(best.ends), best.settled, best.windows) == (16, 16, True, False)
    assert "missed" not in str(best)


@pytest.mark.parametrize("seed", range(4))
def test_a_search_goes_on_until_starts_agree_on_a_narrow_basin(seed):
    """One start in 30 or so finds this frequency. Eleven values are too few to show the cycle."""
    times = np.arange(11.0) ** 1.5
    parameters = {"w": pt.Parameter(0.3, (0.1, 8))}
    problem = function_problem(lambda t, w: np.sin(w * times), parameters, np.sin(5.1 * times) + 0.01, 0.1)
    best = pt.fit(problem, seed=seed)
    assert best.values["w"] == pytest.approx(5.1, abs=1e-3)
    assert best.settled
    assert best.found >= 3
    assert len(best.ends) > 16


def test_a_search_says_when_its_budget_ends_and_more_starts_are_taken_as_given(tmp_path):
    parameters = dict.fromkeys("abcd", pt.Parameter(3, (-30, 30)))

    def rastrigin(times, **values):
        x = np.array(list(values.values())) - 0.7
        return np.hstack([x, 50 * np.sin(np.pi * x)])

    problem = function_problem(rastrigin, parameters, np.zeros(8))
    best = pt.fit(problem)
    assert len(best.ends) == 128
    assert not best.settled
    assert "ended at its budget of 128 starts" in " ".join(best.notes)
    best.save(tmp_path / "fit.nc")
    assert pt.load(tmp_path / "fit.nc").procedure() == best.procedure()
    assert "budget of 5 starts" in " ".join(pt.fit(problem, starts=5).notes)


def funnel_and_needle():
    """Populations follow the low, wide basin at 1. The least cost is at the foot of a steep one, at -1."""

    def residual(times, x, y):
        if x > 0:
            return np.array([1.0, 0.01 * (x - 1), 0.01 * y])
        return np.array([0.1, 1e6 * (x + 1), 1e6 * y])

    return function_problem(residual, {"x": pt.Parameter(1, (-2, 2)), "y": pt.Parameter(1, (-2, 2))}, np.zeros(3))


def test_populations_that_agree_are_checked_by_scattered_starts():
    problem = funnel_and_needle()
    alone = pt.fit(problem, method="differential_evolution", starts=4)
    assert (alone.found, alone.settled) == (4, False)
    assert alone.cost == pytest.approx(1)
    assert "may have been missed" in " ".join(alone.notes)

    checked = pt.fit(problem, method="differential_evolution")
    assert checked.settled
    assert checked.cost == pytest.approx(0.01)
    assert "4 independent populations of SciPy's differential evolution (Storn and Price 1997), and from" in (
        checked.procedure().text
    )


@pytest.mark.parametrize("method", ["annealing", "annealing+bfgs", "genetic"])
def test_a_global_method_searches_from_a_start_and_makes_as_many_starts_as_are_asked(method):
    best = pt.fit(straight_line()[0], {}, method, starts=2)
    assert (len(best.ends), best.scattered, best.converged) == (2, 0, True)
