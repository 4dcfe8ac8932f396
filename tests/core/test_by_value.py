"""Results, copies and workers keep the user's code as it was, whatever is edited later."""

import copy
import importlib
import pickle
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import planktune as pt
from planktune.core.remote import local_processes

TIMES = np.arange(1.0, 5.0)
TABLE = {"time": TIMES, "y": [2.1, 3.9, 6.1, 8.0]}
SLOPE = TIMES @ TABLE["y"] / (TIMES @ TIMES)
ERROR = 0.1 / np.sqrt(TIMES @ TIMES)
LINE = "def line(times, a): return {'y': factor() * a * times}\n"
# Each gives a `factor` of 1, which the second text makes 10.
EDITS = {
    "global": ("K = 1\ndef factor(): return K", "K = 10"),
    "helper": ("def factor(): return 1", "def factor(): return 10"),
    "array": ("K = np.ones(1)\ndef factor(): return K[0]", "K *= 10"),
    "dict": ("K = {'k': [1]}\ndef factor(): return K['k'][0]", "K['k'][0] = 10"),
    "default": ("K = [1]\ndef factor(k=K): return k[0]", "K[0] = 10"),
    "closure": ("def make(k): return lambda: k\nfactor = make(1)", "factor.__closure__[0].cell_contents = 10"),
    "recursion": ("K = 1\ndef factor(n=2): return factor(n - 1) if n else K", "K = 10"),
    "eval": ("K = 1\ndef factor(): return eval('K')", "K = 10"),
    "vectorize": ("K = 1\nget = np.vectorize(lambda _: K)\ndef factor(): return get(0)", "K = 10"),
    "decorated": ("K = 1\n@np.errstate(all='ignore')\ndef factor(): return K", "K = 10"),
    "class": ("class C: k = 1\ndef factor(): return C.k", "C.k = 10"),
    "method": (
        "K = 1\nclass A:\n def get(self): return K\n"
        "class B(A):\n def get(self): return super().get()\nfactor = B().get",
        "K = 10",
    ),
    "dataclass": ("@dataclasses.dataclass\nclass C: k: int = 1\nc = C()\ndef factor(): return c.k", "c.k = 10"),
    "module": ("import settings\ndef factor(): return settings.K", "settings.K = 10"),
    "set and read": (
        "import settings\nK = 1\ndef factor():\n settings.K = K + 1\n return settings.get() - 1",
        "K = 10",
    ),
    "cached property": (
        "import functools\nclass C:\n k = 1\n @functools.cached_property\n def one(self): return 1\n"
        "c = C()\ndef factor(): return c.k * c.one * isinstance(c, C)",
        "C.k = 10",
    ),
    "with a lock": ("lock, K = threading.Lock(), 1\ndef factor():\n with lock: return K", "K = 10"),
}


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    """Imports a text as the user's file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("settings.py").write_text("K = 1\ndef get(): return K")

    def imported(text):
        Path("mine.py").write_text(f"import dataclasses, threading\nimport numpy as np\nimport planktune as pt\n{text}")
        return importlib.import_module("mine")

    yield imported
    for name in "mine", "settings":
        sys.modules.pop(name, None)


def line_problem(function, errors=None, **parameter):
    model = pt.FunctionModel(function, {"a": pt.Parameter(1.0, (0.01, 10))})
    return pt.Problem(model, TABLE, free={"a": pt.Parameter(**parameter)}, errors=errors or pt.errors.Normal(0.1))


@pytest.mark.parametrize(("text", "edit"), EDITS.values(), ids=EDITS)
def test_a_fit_and_copies_keep_the_function_as_it_was(module_of, text, edit):
    mine = module_of(LINE + text)
    problem = line_problem(mine.line)
    best = pt.fit(problem, {})
    pickled, copied = pickle.dumps(problem), copy.deepcopy(problem)
    exec(edit, vars(mine))
    assert best.standard_errors["a"] == pytest.approx(ERROR, rel=1e-5)
    assert_allclose(best.residuals["model"], SLOPE * TIMES, rtol=1e-6)
    for other in pickle.loads(pickled), copied, pickle.loads(pickle.dumps(best)).problem:
        assert_allclose(other.predict([1]), TIMES)
    assert pt.fit(problem, {}).x == pytest.approx([SLOPE / 10], rel=1e-5)  # a new fit sees the edit


def test_an_error_model_and_a_prior_of_the_users(module_of, npzd):
    mine = module_of(
        textwrap.dedent("""
        WIDTH = 1.0
        class Wide(pt.errors.Distribution):
            def log_density(self, y, model, sigma): return -0.5 * ((y - model) / (WIDTH * sigma)) ** 2
        class Pulled(pt.priors.Normal):
            def cost(self, x): return super().cost(x / WIDTH)
        """)
    )
    steady = {"light": 80, "temperature": 10, "mixing": 0.02}
    table = npzd.simulate(range(1, 9), steady, variables=["P"])
    plain = pt.Problem(
        npzd, table, steady, {"mu": pt.Parameter(prior=pt.priors.Normal(0.6, 0.01))}, pt.errors.Normal(1)
    )
    by_errors = pt.fit(plain.replace(errors=mine.Wide(1)), {})
    by_prior = pt.fit(plain.replace(free={"mu": pt.Parameter(prior=mine.Pulled(0.6, 0.01))}), {})
    mine.WIDTH = 10.0
    for best in by_errors, by_prior:
        assert best.problem.cost([0.7]) == pytest.approx(plain.cost([0.7]))
        assert best.standard_errors["mu"] == pytest.approx(pt.fit(plain, {}).standard_errors["mu"], rel=1e-4)


def test_a_posterior_and_a_comparison_keep_their_models(module_of):
    mine = module_of(LINE + EDITS["global"][0])
    problem = line_problem(mine.line)
    posterior = pt.sample(problem, {"a": 2}, walkers=8, steps=20, seed=1)
    comparison = pt.compare([problem, problem.replace(errors=pt.errors.Normal(0.2))])
    mine.K = 10
    assert posterior.notes == pt.sample(line_problem(lambda t, a: {"y": a * t}), {"a": 2}, 8, 20, seed=1).notes
    assert pt.skill.assess(posterior).scores["rmse"].item() < 0.1
    assert comparison.predict([1.0])["y"].sel(statistic="mean").item() == pytest.approx(SLOPE, rel=1e-5)


def test_workers_run_the_model_that_is_here_and_not_its_file(module_of):
    mine = module_of(LINE + EDITS["with a lock"][0])
    mine.K = 2
    Path("mine.py").write_text(Path("mine.py").read_text().replace("a * times", "a * times + 5"))
    with local_processes(1) as pool, pt.using(pool):
        assert pt.fit(line_problem(mine.line), starts=2).x == pytest.approx([SLOPE / 2], rel=1e-5)


@pytest.mark.parametrize("decorator", ["functools.singledispatch", "functools.cache", "locked"])
def test_a_function_that_cannot_go_by_value_still_goes(module_of, decorator):
    mine = module_of(
        textwrap.dedent(f"""
        import functools
        def locked(function):
            lock = threading.Lock()
            @functools.wraps(function)
            def wrapper(value):
                with lock: return function(value)
            return wrapper
        @{decorator}
        def same(value): return value
        def factor(): return same(1)
        """)
        + LINE
    )
    problem = line_problem(mine.line)
    assert pt.fit(problem, {}).standard_errors["a"] == pytest.approx(ERROR, rel=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(problem)).predict([1]), TIMES)


def test_code_that_does_not_work_as_a_copy_is_used_as_it_is(module_of):
    mine = module_of(LINE + "K = [1]\nPLACE = id(K)\ndef factor(): return {PLACE: 1}[id(K)]")
    assert pt.fit(line_problem(mine.line), {}).standard_errors["a"] == pytest.approx(ERROR, rel=1e-5)


def test_a_file_that_has_changed_is_noticed_and_both_remedies_work(module_of):
    mine = module_of(LINE + "def factor(): return np.loadtxt('k.txt')")
    Path("k.txt").write_text("1")
    problem = line_problem(mine.line)
    best = pt.fit(problem, {})
    Path("k.txt").write_text("10")
    for member in "standard_errors", "residuals", "curves", "notes":
        with pytest.raises(pt.InputError, match="has changed since this fit"):
            getattr(best, member)
    assert pt.fit(problem, {}).standard_errors["a"] == pytest.approx(ERROR / 10, rel=1e-5)
    Path("k.txt").write_text("1")
    assert best.standard_errors["a"] == pytest.approx(ERROR, rel=1e-5)


def test_later_edits_of_the_users_arrays_do_not_reach_a_fit(npzd):
    forcing = {"time": np.array([0.0, 9]), "light": np.array([80.0, 90]), "temperature": np.full(2, 10.0)}
    forcing["mixing"] = np.zeros(2)
    table = {"time": TIMES.copy(), "P": np.array([0.2, 0.5, 0.9, 1.4]), "P_sigma": np.full(4, 0.1)}
    values = {"g": 1.0}
    early, late = (pt.fit(pt.Problem(npzd, table, forcing, ["mu"], parameters=values), {}) for _ in range(2))
    expected = repr(early), early.curves["P"].values.tolist()
    for array in *table.values(), *forcing.values():
        array *= 2
    values["g"] = 3.0
    assert (repr(late), late.curves["P"].values.tolist()) == expected
