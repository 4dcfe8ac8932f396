import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planktune as pt
from planktune.models.blackbox.legacy.symbols import Sources

TIMES = np.array([0.0, 1.0, 2.5, 4.0])
# Y(1,:) is A exp(-RATE t), and Y(2,:) is A. MODE chooses a way to go wrong.
SOURCE = """\
      SUBROUTINE DECAY(NT, T, Y, NAME, LOUD, IERR)
      INCLUDE 'kinds.inc'
      REAL(KP) A, Y(3,NT)
      CHARACTER*(*) NAME
      CHARACTER*3 TAG
      LOGICAL LOUD, THERE
      INTEGER, POINTER :: NOWHERE => NULL()
      DIMENSION T(NT)
      COMMON /BIO/ TAG, K, A, RATE
      COMMON PAD(3), XMODE, HIST(10)
      DATA TOTAL /0./
      TOTAL = TOTAL + 1
      PAD(1) = PAD(1) + 1
      INQUIRE(FILE='scratch', EXIST=THERE)
      IF (THERE .OR. .NOT. LOUD .OR. TAG .NE. 'ab') STOP 'WRONG SETUP'
      OPEN(8, FILE='scratch')
      OPEN(9, FILE=NAME, STATUS='OLD')
      READ(9,*) ONE
      MODE = NINT(XMODE)
      IF (MODE .EQ. 1) STOP 'negative biomass'
      IF (MODE .EQ. 2) NOWHERE = 1
   10 IF (MODE .EQ. 3) CALL SLEEP(100)
      IF (MODE .EQ. 4) IERR = 7
      IF (MODE .EQ. 5) RETURN
      DO 20 I = 1, NT
      Y(1,I) = A*EXP(-RATE*T(I))*TOTAL*PAD(1)*ONE
      HIST(I) = K*T(I)
   20 Y(3,I) = A
      END
"""
PARAMETERS = {"a": pt.Parameter(2.0, (0.1, 9)), "rate": pt.Parameter(0.5, (0.01, 3)), "xmode": 0.0}
INPUTS = {"NT": "len(times)", "T": "times", "NAME": "one.dat", "LOUD": True, "TAG": "ab", "K": 3}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's a $folder; really")
    (folder / "decay.f").write_text(SOURCE)
    (folder / "kinds.inc").write_text("      PARAMETER (KP = KIND(1D0))\n")
    (folder / "one.dat").write_text("1.0\n")

    def build(inputs=INPUTS, parameters=PARAMETERS, routine="DECAY", **options):
        outputs = {"Y": ["y", None, "a"], "HIST": "clock"}
        options |= {"status": "IERR", "files": folder / "one.dat"}
        return pt.LegacyModel(folder / "decay.f", routine, parameters, outputs, inputs, **options)

    build.folder = folder
    return build


@pytest.fixture(scope="module")
def problem(build):
    free = {"a": None, "rate": None, "xmode": pt.Parameter(0.0, (-0.4, 9))}
    return pt.Problem(build(), {"time": TIMES, "y": 3 * np.exp(-0.7 * TIMES)}, None, free, pt.errors.Normal(0.1))


def test_arguments_and_common_blocks_keep_their_own_kinds(problem):
    run = problem.model.simulate(TIMES, parameters={"a": 1 + 1e-12})
    assert (run.a == 1 + 1e-12).all()
    assert run.y.values == pytest.approx(np.exp(-0.5 * TIMES), rel=2e-7)
    assert run.clock.values == pytest.approx(3 * TIMES)


def test_no_state_or_file_outlives_a_run(problem):
    first, _, again = (problem.cost(x) for x in ([2, 0.5, 0], [3, 0.9, 0], [2, 0.5, 0]))
    assert first == again == pytest.approx(np.sum((2 * np.exp(-0.5 * TIMES) - 3 * np.exp(-0.7 * TIMES)) ** 2) / 0.01)


@pytest.mark.parametrize(
    ("mode", "reason"),
    [(1, "STOP negative biomass"), (2, "Segmentation fault"), (4, "returned the status 7"), (5, "y")],
)
def test_a_run_that_goes_wrong_fails_alone(problem, mode, reason):
    pt.set_threads(2)
    costs = problem.cost([[2, 0.5, m] for m in (0, mode, 0, 0, 0, mode)])
    assert costs[[1, 5]].tolist() == [np.inf] * 2
    assert costs[[0, 2, 3, 4]].tolist() == [problem.cost([2, 0.5, 0])] * 4
    assert reason in problem.failures.last


def test_a_run_that_hangs_is_ended(build):
    run = build(time_limit=2).simulate(TIMES, parameters={"xmode": [3, 0]})
    assert "time_limit of 2 s" in run.failure.values[0]
    assert np.isfinite(run.y[1]).all()


def test_steps_suit_single_precision_and_threads_share_nothing(problem):
    points = [[2, 0.5, 0], [4, 1.0, 0]] * 2
    with ThreadPoolExecutor(2) as threads:
        gradients = list(threads.map(problem.gradient, points))
    assert 1e-9 < problem.prepared.noise < 2e-7
    for (a, rate, _), gradient in zip(points, gradients, strict=True):
        shape = np.exp(-rate * TIMES)
        weights = 200 * (a * shape - 3 * np.exp(-0.7 * TIMES))
        assert gradient == pytest.approx([weights @ shape, -a * weights @ (TIMES * shape), 0], rel=2e-4)
        assert (gradient == problem.gradient([a, rate, 0])).all()


def test_other_processes_start_workers_of_their_own(problem):
    cost = problem.cost([2, 0.5, 0])
    assert pickle.loads(pickle.dumps(problem)).cost([2, 0.5, 0]) == cost
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(problem.cost([2, 0.5, 0]) != cost))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert problem.cost([2, 0.5, 0]) == cost


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_the_stack_is_not_executable(tmp_path, problem):
    (tmp_path / "wrapped.so").write_bytes(problem.model.library.code)
    headers = subprocess.check_output(["readelf", "-lW", tmp_path / "wrapped.so"], text=True)
    assert next(line for line in headers.splitlines() if "GNU_STACK" in line).split()[-2] == "RW"


def test_an_included_file_and_flags_count_as_source(build):
    before = Sources([build.folder / "decay.f"], [])
    promoted = Sources([build.folder / "decay.f"], ["-fdefault-real-8"])
    assert [code.shared["rate"][0].kind for code in (before, promoted)] == [4, 8]
    assert before.fingerprint == Sources([build.folder / "decay.f"], []).fingerprint
    original = (build.folder / "kinds.inc").read_text()
    (build.folder / "kinds.inc").write_text("      PARAMETER (KP = 4)\n")
    changed = Sources([build.folder / "decay.f"], []).fingerprint
    (build.folder / "kinds.inc").write_text(original)
    assert before.fingerprint != changed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"routine": "decai; call exit"}, "no subroutine"),
        ({"parameters": PARAMETERS | {"rat": 1.0}}, "did you mean 'rate'"),
        ({"inputs": {"T": "times"}}, "argument nt of DECAY needs an input"),
        ({"inputs": INPUTS | {"K": "a"}}, "k is INTEGER"),
        ({"inputs": INPUTS | {"K": 2.5}}, "cannot hold 2.5"),
        ({"inputs": INPUTS | {"TAG": "abcd"}}, "holds 3 characters"),
        ({"inputs": INPUTS | {"NT": 2}}, "cannot hold an array"),
        ({"inputs": INPUTS | {"T": [0, 1, 2, 3]}}, "give the `times`"),
        ({"times": [0, 1, 2, 3]}, "from time 0 to 3, but 4 is wanted"),
    ],
)
def test_mistakes_are_named(build, options, message):
    with pytest.raises(pt.InputError, match=message):
        build(**options).simulate(TIMES)


def test_a_compile_error_shows_the_users_line(tmp_path):
    (tmp_path / "bad.f").write_text("      SUBROUTINE BAD(Y)\n      Y = (\n      END\n")
    with pytest.raises(pt.BuildError, match=r"bad\.f:2"):
        pt.LegacyModel(tmp_path / "bad.f", "BAD", {}, {"Y": "y"}, times=[1])


def test_modules_and_forcing_by_experiment(tmp_path):
    (tmp_path / "m.f90").write_text(
        "module m\ninteger, parameter :: dp = kind(1d0)\nreal(dp) :: gain(3) = 0.5, sun(0:2)\ncontains\n"
        "subroutine go(y)\nreal(dp), intent(out) :: y(3)\nreal(dp) :: total = 0\n"
        "total = total + gain(1)\ny = total*sun + gain(2) + gain(3)\nend subroutine\nend module\n"
    )
    inputs = {"gain": ["g", 0.25], "sun": "light"}
    options = {"times": [0, 1, 2], "forcing": {"light": [0, 1, 2]}}
    model = pt.LegacyModel(tmp_path / "m.f90", "go", {"g": 2.0}, {"y": "y"}, inputs, **options)
    forcing = {"experiment": ["a", "a", "b", "b"], "time": [0, 2, 0, 2], "light": [0, 2, 10, 10]}
    run = model.simulate([0.5, 2], forcing, {"g": {"a": 2, "b": 3}})
    assert run.y.values.tolist() == [[1.75, 4.75], [30.75, 30.75]]


@pytest.fixture(scope="module")
def pulse(tmp_path_factory):
    """OUT(2,:) is a pulse about the day T0, and OUT(1,:) adds up from 0. It gives up early if T0 is late."""
    path = tmp_path_factory.mktemp("pulse") / "pulse.f"
    path.write_text(
        "      SUBROUTINE PULSE(T0)\n      COMMON /O/ OUT(2,2)\n      DO 1 I = 1, 2\n"
        "      IF (I .EQ. 2 .AND. T0 .GT. 45009) RETURN\n      OUT(1,I) = OUT(1,I) + I\n"
        "    1 OUT(2,I) = EXP(-((44995 + 4*I - T0)/3)**2)\n      END\n"
    )
    day = {"t0": pt.Parameter(45000, (44990, 45010))}
    return lambda key, inputs=None: pt.LegacyModel(path, "PULSE", day, {key: ["sum", "y"]}, inputs, times=[1, 2])


def test_a_square_output_is_not_guessed_and_a_shared_one_left_unfilled_fails(pulse):
    with pytest.raises(pt.InputError, match="say which way time runs"):
        pulse("OUT").simulate([1, 2])
    run = pulse("OUT(:, time)").simulate([1, 2], parameters={"t0": [45000, 45010]}, variables="y")
    assert run.y[0].values == pytest.approx(np.exp([-1 / 9, -1]))
    assert "y is unset or NaN at time 2" in run.failure.values[1]
    assert pulse("OUT(:, time)", {"OUT": 0}).simulate([1, 2])["sum"].values.tolist() == [1, 2]


def test_a_date_in_single_precision(pulse):
    """The routine sees it to only 0.004 days."""
    table = {"time": [1, 2], "y": [0.6, 0.78]}
    exact = pt.FunctionModel(
        lambda times, t0: {"y": np.exp(-(((44995 + 4 * times - t0) / 3) ** 2))}, pulse("OUT").card.parameters
    )
    ours, theirs = (pt.Problem(m, table, None, ["t0"], pt.errors.Normal(0.05)) for m in (pulse("OUT(:, time)"), exact))
    best = pt.fit(theirs, start=[45000])
    assert pt.fit(ours, start=[45000]).x == pytest.approx(best.x, abs=0.02)
    assert pt.curvature(ours, best.x).errors == pytest.approx(best.standard_errors.values, rel=0.05)


def test_a_new_problem_reads_a_file_that_has_changed(tmp_path):
    source = "subroutine given(a, y)\nreal a, y(1)\nopen (9, file='level.dat')\nread (9, *) y\ny = a*y\nend\n"
    (tmp_path / "given.f90").write_text(source)
    (level := tmp_path / "level.dat").touch()
    model, problems = (
        pt.LegacyModel(tmp_path / "given.f90", "given", {"a": 1}, {"y": ["y"]}, times=[0], files=level),
        [],
    )
    for value in 3, 40:
        level.write_text(f"{value}\n")
        problems.append(pt.Problem(model, {"time": [0], "y": [0]}, errors=pt.errors.Normal(1)))
        assert problems[-1].predict() == [value]


def test_a_pickle_outlives_an_edit_and_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANKTUNE_CACHE", str(tmp_path / "cache"))
    source = tmp_path / "twice.f90"
    source.write_text("subroutine twice(a, y)\nreal y(1)\ny = 2*a\nend\n")

    def load():
        return pt.LegacyModel(source, "twice", {"a": 1.0}, {"y": "y"}, times=[1])

    kept = pickle.dumps(load())
    os.truncate(next(tmp_path.glob("cache/*/wrapped.so")), 2000)
    assert load().simulate([1]).y.item() == 2
    source.write_text(source.read_text().replace("2*a", "3*a"))
    shutil.rmtree(tmp_path / "cache")
    assert pickle.loads(kept).simulate([1]).y.item() == 2
