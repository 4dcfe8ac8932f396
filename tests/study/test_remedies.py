"""Where a study or a command is refused with a remedy, the remedy works."""

import re
from pathlib import Path

import pytest

from cases import NPZD
from planktune.study.folder import locked

FIT = "[steps.fit]\nstart = {}\n"
TABLES = NPZD / "observations.csv", "--forcing", NPZD / "forcing.csv"


@pytest.mark.parametrize(
    ("wrong", "advice", "old", "new"),
    [
        ("[steps]\n", "such as [steps.fit]", "[steps]", "[steps.fit]"),
        ("[problems.main]\n" + FIT, "choose another", "problems.main", "problems.other"),
        ("[define]\nfit = 1\n" + FIT, "choose another", "fit = 1", "mine = 1"),
        ("[steps.first]\nstart = {}\n", 'use = "fit"', "start = {}", 'start = {}\nuse = "fit"'),
        ("[steps.curvature]\n", "must come before it", "[steps.curvature]", FIT + "[steps.curvature]"),
        ("[problems.b]\nerrors = { sigma = 1 }\n" + FIT, 'a key "use"', "{ sigma", '{ use = "Normal", sigma'),
    ],
)
def test_a_mended_study_runs(desk, wrong, advice, old, new):
    desk.write(wrong)
    assert advice in desk.command("run")[2]
    desk.write(wrong.replace(old, new))
    assert set(desk.run().values()) == {"computed"}


def test_a_function_is_named_with_its_file(desk):
    desk.write(FIT)
    whole = Path("study.toml").read_text()
    Path("study.toml").write_text(whole.replace("curve.py:decay", "decay"))
    assert '"model.py:function"' in desk.command("run")[2]
    Path("study.toml").write_text(whole)
    assert desk.run() == {"fit": "computed"}


def test_init_writes_the_missing_study_and_another_beside_it(desk):
    assert "`planktune init` writes one" in desk.command("run")[2]
    assert desk.command("init", "npzd", *TABLES)[0] == 0
    assert "--output" in desk.command("init", "npzd", *TABLES)[2]
    assert desk.command("init", "npzd", *TABLES, "--output", "other.toml")[0] == 0
    for study in "study.toml", "other.toml":
        assert desk.command("run", study, "--check")[0] == 0


def test_a_busy_folder(desk):
    desk.write(FIT)
    with locked(desk.folder / "results"):
        assert "wait for it, or give --output" in desk.command("run")[2]
        assert desk.run("--output", "other") == {"fit": "computed"}
    assert desk.run() == {"fit": "computed"}


def test_a_function_that_cannot_go_to_workers(desk):
    code = Path("curve.py").read_text().replace("k):\n", "k):\n    assert not LOCK.locked()\n")
    Path("curve.py").write_text(f"{code}import threading\nLOCK = threading.Lock()\n")
    desk.write("[steps.fit]\nstarts = 2\n")
    advice = re.search(r"a study with (.*)", desk.command("run", "-j", 2)[2])
    flag, count = advice[1].split()
    desk.run(flag, count)
    assert desk.results()["fit"].converged
