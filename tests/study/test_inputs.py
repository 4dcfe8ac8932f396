"""What a step's key must notice, so that no stale result is kept."""

import os
import sys
from pathlib import Path

import h5py
import pytest

import planktune as pt
from planktune.study.file import read_study

from .conftest import PROBLEM

FIT = "[steps.fit]\nstart = {}\n"
COUNT = '[steps.count]\nuse = "mine.py:count"\n'


def keys():
    return {name: step.key for name, step in read_study(Path("study.toml")).steps.items()}


def changed_by(file, text):
    """The steps whose keys change when that file is written."""
    before = keys()
    assert keys() == before
    Path(file).write_text(text)
    return [name for name, key in keys().items() if key != before[name]]


@pytest.mark.parametrize(
    ("top", "inside"), [("np.loadtxt('scale.txt')", "pass"), ("", "open('scale.txt').close()"), ("", "import scale")]
)
def test_a_file_that_ones_own_code_reads(desk, monkeypatch, top, inside):
    file = Path("scale.py" if "import" in inside else "scale.txt")
    file.write_text("1")
    monkeypatch.delitem(sys.modules, "scale", raising=False)
    code = Path("curve.py").read_text().replace("k):\n", f"k):\n    {inside}\n")
    Path("curve.py").write_text(f"{code}{top}\nopen('log', 'a').close()\nopen('log').close()\n")
    desk.write(FIT)
    assert read_study(Path("study.toml")).steps["fit"].inputs.keys() == {"curve.py", "data.csv", file.name}


NAMED = PROBLEM + 'variables = ["y"]\n'  # so that no call is needed to build the problem


def scale_curve(expression):
    Path("curve.py").write_text(Path("curve.py").read_text().replace("a * np.exp", f"{expression} * a * np.exp"))


@pytest.mark.parametrize("condition", ["True", "k < 0.9"], ids=["always", "not near the start"])
def test_a_file_that_the_function_reads_as_it_runs(desk, condition):
    scale_curve(f"(float(open('scale.txt').read()) if {condition} else 1)")
    desk.write("[steps.fit]\nstarts = 2\n[steps.curvature]\n", NAMED)

    def run_with(scale):
        Path("scale.txt").write_text(scale)
        return set(desk.run().values()), desk.results()["fit"].values["a"]

    states, first = run_with("1")
    assert states == {"computed"}
    assert run_with("2") == ({"computed"}, pytest.approx(first / 2, rel=1e-4))
    assert run_with("1") == ({"kept"}, first)


def test_a_file_that_only_workers_read(desk):
    scale_curve(f"(1 if os.getpid() == {os.getpid()} else len(open('scale.txt').read()))")
    desk.write("[steps.fit]\nstarts = 2\n", NAMED)
    for text in "a", "b":
        Path("scale.txt").write_text(text)
        assert desk.run("-j", 2 if text == "a" else 1) == {"fit": "computed"}


def test_a_file_that_the_function_reads_outside_python(desk):
    scale_curve("__import__('h5py').File('scale.h5')['scale'][()]")
    desk.write(FIT, NAMED)
    for scale, state in (1, "computed"), (2, "computed"), (2, "kept"):
        with h5py.File("scale.h5", "w") as file:
            file["scale"] = scale
        assert desk.run() == {"fit": state}
        assert scale * desk.results()["fit"].values["a"] == pytest.approx(3, rel=0.05)


def test_the_output_of_a_program_that_the_function_runs_is_no_input(desk):
    scale_curve("(os.system(f'echo {a:.17g} > out.txt') + float(open('out.txt').read()) / a)")
    desk.write("[steps.fit]\nstart = { a = 3, k = 0.3 }\n", NAMED)
    assert [desk.run()["fit"] for _ in range(2)] == ["computed", "kept"]


def test_a_step_of_ones_own_that_reads_a_file_which_may_be_absent(desk):
    Path("mine.py").write_text(
        "def count():\n    try: return len(open('extra.txt').read())\n    except FileNotFoundError: return 0"
    )
    desk.write(COUNT)
    assert [desk.run()["count"] for _ in range(2)] == ["computed", "kept"]
    for text in "1", "12":
        Path("extra.txt").write_text(text)
        assert desk.run() == {"count": "computed"}
        assert desk.results()["count"].table["value"].item() == len(text)


@pytest.mark.parametrize(("later", "state"), [("1", "resumed"), ("2", "computed")])
def test_checkpoints_hold_only_while_the_files_that_they_read_do(desk, monkeypatch, later, state):
    Path("mine.py").write_text(
        "import os\nfrom planktune.core.executor import map_units\n"
        "def count():\n"
        "    total = sum(map_units(lambda _: int(open('extra.txt').read()), [1, 2], label='Counting'))\n"
        "    return total / int(os.environ['DIVISOR'])"
    )
    desk.write(COUNT)
    Path("extra.txt").write_text("1")
    monkeypatch.setenv("DIVISOR", "0")
    assert desk.command("run", "-j", 1)[0] == 1
    Path("extra.txt").write_text(later)
    monkeypatch.setenv("DIVISOR", "1")
    assert desk.run() == {"count": state}
    assert desk.results()["count"].table["value"].item() == 2 * int(later)


def test_a_study_may_depend_on_the_folder_that_holds_its_results(desk):
    desk.write(FIT, top='depends = ["."]\n')
    assert [desk.run()["fit"] for _ in range(2)] == ["computed", "kept"]


def test_depends_holds_for_a_step_without_a_problem(desk):
    Path("mine.py").write_text("def count(): return len(open('extra.txt').read())")
    Path("extra.txt").write_text("1")
    desk.write(COUNT, top='depends = ["extra.txt"]\n')
    assert changed_by("extra.txt", "12") == ["count"]


def test_files_that_a_pattern_names(desk):
    Path("mine.py").write_text("def count(output): return 1")
    Path("out_1.nc").write_text("1")
    desk.write(FIT + COUNT + 'output = "out_*.nc"')
    assert changed_by("out_1.nc", "2") == changed_by("out_2.nc", "2") == ["count"]


def test_a_result_is_not_kept_under_the_key_of_a_file_that_has_changed_since(desk):
    Path("mine.py").write_text(
        "from pathlib import Path\n"
        "def edit(): return Path('extra.txt').write_text('123')\n"
        "def count(path): return len(Path(path).read_text())\n"
    )
    Path("extra.txt").write_text("1")
    desk.write('[steps.edit]\nuse = "mine.py:edit"\n' + COUNT + 'path = "extra.txt"')
    code, _, errors = desk.command("run", "--no-report", "-j", 1)
    assert code == 1
    assert "extra.txt has changed since this run began" in errors
    Path("extra.txt").write_text("1")
    assert desk.run() == {"edit": "kept", "count": "computed"}
    assert desk.results()["count"].table["value"].item() == 1


def test_the_tables_of_a_step_are_read_from_the_origin_of_its_own_problem(desk):
    Path("mine.py").write_text("def count(problem, observations): return observations['time'].max()")
    Path("dated.csv").write_text("date,y\n2021-06-11,1\n")
    later = '[problems.later]\norigin = "2021-06-08"\n'
    desk.write(f'{later}{COUNT}problem = "later"\nobservations = {{ source = "dated.csv" }}')
    desk.run()
    assert desk.results()["count"].table["value"].item() == 3


def test_a_step_may_give_the_model_of_a_problem(desk, monkeypatch):
    def problem_for(result, problem):
        scale = result.table["value"].item()
        own = problem.model.function
        model = pt.FunctionModel(lambda t, a, k: own(t, scale * a, k), problem.card.parameters)
        return problem.replace(model=model)

    Path("mine.py").write_text("def count(scale): return scale")
    fast = '[problems.fast]\nmodel = { step = "count" }\n'
    first, second = f"{COUNT}scale = 2\n", '[steps.fast]\nuse = "fit"\nproblem = "fast"\nstart = {}\n'
    desk.write(fast + first + second)
    assert "a Value cannot stand in for a model" in desk.command("run", "--check")[2]
    monkeypatch.setattr(pt.Value, "problem_for", problem_for, raising=False)
    desk.write(fast + second + first)
    assert "the step count, which must come before it" in desk.command("run", "--check")[2]
    for scale in 2, 3:
        desk.write(fast + FIT + first.replace("2", str(scale)) + second)
        assert desk.run()["fast"] == "computed"
        results = desk.results()
        assert results["fast"].x * [scale, 1] == pytest.approx(results["fit"].x, rel=1e-4)
