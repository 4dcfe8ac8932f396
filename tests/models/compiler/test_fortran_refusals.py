"""What the reader refuses, and what it leaves to a compiler."""

import math
import re
import shutil

import pytest

import planktune as pt
from cases import ROOT
from models.compiler.fortran_cases import BODY_LINE, TINY, read, write
from planktune.models.compiler.fortran import Unsupported

TWICE = "real(dp) function twice(a)\nreal(dp), intent(in) :: a\ntwice = 2*a\nend function"
FILL = "subroutine fill(v)\nreal(dp), intent(out) :: v(3)\nv(1) = 1\nend subroutine"
VARIABLES = "real(dp) :: a, v(2), w(3); integer :: i"


def refusal(folder, body, local=VARIABLES, **parts):
    parts.setdefault("routines", f"{TWICE}\n{FILL}")
    with pytest.raises(pt.PlanktuneError) as error:
        read(write(folder, body, local, **parts))
    return error.value


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("dx%A = (x%A", "syntax error"),
        ("dx%A = x%A +", "syntax error"),
        ("dx%A = 2 x%A", "syntax error"),
        ("dx%A = x%A^2", "syntax error"),
        ("dx%A = 1 + &\n* 2", "syntax error"),
        ("end if", "syntax error"),
        ("if (t > 1) then; else; a = 1; else; end if", "must be its last branch"),
        ("select case (int(t)); case (1:3); case (3); end select", "overlap"),
        ("a = 1; real :: late; a = 2", "must come before"),
        ("dx%A = flux", "`flux` is not declared"),
        ("dx%A = twise(x%A)", "did you mean `twice`"),
        ("dx%A = p%kk", "no component `kk`; did you mean `k`"),
        ("dx%A = twice(1)", "must be of the type real, not integer"),
        ("dx%A = twice(v)", "must be a single value"),
        ("dx%A = twice(1.0, 2.0)", "2 arguments, but takes 1"),
        ("dx%A = twice()", "needs its argument `a`"),
        ("dx%A = twice(b=1.0)", "has no argument `b`"),
        ("dx%A = exp(1)", "type real, not integer"),
        ("dx%A = exp(1.0, 2.0)", "2 arguments, but takes 1"),
        ("call twice(a)", "is a function"),
        ("call fill(v)", "needs 3 elements, but is given 2"),
        ("call fill([a, a, a])", "cannot be the value of an expression"),
        ("x%A = 0", r"`x%a` is intent\(in\)"),
        ("dp = 4", "is a parameter"),
        ("do i = 1, 3; v(i) = 0; end do", "index 3 .* above upper bound of 2"),
        ("if (x%A > 5) v(0:1) = 0", "below lower bound of 1"),
        ("v = 1; dx%B = 0; dx%A = v(3 + int(x%A))", "outside its bounds"),
        ("a = v(1, 1)", "given 2 indices"),
        ("v = w", r"shape \(2\) is given real of shape \(3\)"),
        ("a = sum(v*w)", "do not match"),
        ("if (a) a = 1", "type logical"),
        ("do i = 1, 2; i = 5; end do", "counts this loop"),
        ("exit", "not within a loop"),
    ],
)
def test_a_mistake_is_located(tmp_path, body, message):
    error = refusal(tmp_path, body)
    assert type(error) is pt.BuildError
    assert re.search(message, str(error))
    assert f"At {tmp_path / 'rates.f90'}:{BODY_LINE}: " in str(error)
    assert f" {BODY_LINE} | {body.splitlines()[0]}" in str(error)


def test_names_that_differ_only_in_case_are_one(tmp_path):
    assert ":12: `n` is declared twice" in str(refusal(tmp_path, "", "real(dp) :: N; integer :: n"))


@pytest.mark.parametrize(("name", "old", "line"), [("flux.inc", "pair*pair", 6), ("rates.f90", "dx%B = flux", 29)])
def test_a_mistake_is_located_within_and_after_an_include(tmp_path, name, old, line):
    folder = shutil.copytree(ROOT / "tests/models/branching", tmp_path / "card")
    (folder / name).write_text((folder / name).read_text().replace(old, f"{old}*mistake"))
    with pytest.raises(pt.BuildError, match=re.escape(f"{folder / name}:{line}:")):
        read(folder / "model.toml")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"body": "dx%A = 1"}, "leaves the rate of B unset,"),
        ({"body": "dx%A = 0\nif (x%A > 5) dx%B = 1"}, "the rate of B unset in some cases"),
        ({"body": "dx%A = 0\nif (x%A > 5) return\ndx%B = 1"}, "the rate of B unset in some cases"),
        ({"body": "dx%A = dx%A - x%A\ndx%B = 0"}, "the rate of A unset"),
        ({"body": "dx%A = -a\ndx%B = 0"}, "variable that has no value yet; see `a`"),
        ({"body": "dx = state(0, 0)\nif (a > 0) dx%A = 1"}, "the rate of A unset,"),
        ({"body": "w = 1\ncall fill(w)\ndx = state(w(1), w(2))"}, "the rate of B unset,"),
        ({"body": "", "card": TINY + "[observables]\nC = {}"}, "needs a `subroutine observe"),
        ({"body": "", "card": "step = 1\n" + TINY}, r"needs a `subroutine step\(t, x, p, f, next\)`"),
        ({"body": "", "routines": "subroutine initialize(p, x)\nend subroutine"}, "spell it `initialise`"),
        ({"body": "total = total + 1", "local": "real(dp) :: total = 0"}, ":13: `total` can keep"),
        ({"body": "if (t > 1e9) late = 1", "local": "real(dp), save :: late"}, "`late` can keep"),
        ({"body": "late = 1", "local": "real(dp) :: late; save"}, "`late` can keep"),
        ({"body": "call fill(pool)", "shared": "real(dp) :: pool(3)"}, "`pool` can keep"),
        ({"body": "if (x%A < 0) stop 'negative biomass'"}, ":13: .*has a STOP"),
        ({"body": "if (x%A < 0) error stop"}, "has a STOP"),
        ({"body": "call random_number(dx%A)"}, ":13: .*may not be random"),
        ({"body": "dx%A = rand()"}, "may not be random"),
    ],
)
def test_a_source_that_would_give_wrong_results_is_refused(tmp_path, parts, message):
    error = refusal(tmp_path, **parts)
    assert type(error) is pt.InputError
    assert re.search(message, str(error))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("toy_model", "other_model", "must hold `module toy_model`.*it has `module other_model`"),
        ("    y%exponential = exp(p%power)", "", "leaves the observable exponential unset"),
        ("public :: rates, observe", "public :: observe", "must make public `subroutine rates"),
        ("rates(t, x, p, f, dx)", "rates(t, p, x, f, dx)", r"rates\(t, x, p, f, dx\)"),
        ("rates(t, x, p, f, dx)", "rates(t, x, p, dx)", r"rates\(t, x, p, f, dx\)"),
        ("use toy_types", "use toy_types, only: stat", "no public `stat`; did you mean `state`"),
    ],
)
def test_a_wrong_outline_is_explained(tmp_path, old, new, message):
    shutil.copytree(ROOT / "tests/models/toy", tmp_path, dirs_exist_ok=True)
    (tmp_path / "rates.f90").write_text((tmp_path / "rates.f90").read_text().replace(old, new))
    with pytest.raises(pt.PlanktuneError, match=message) as error:
        read(tmp_path / "model.toml")
    assert not isinstance(error.value, Unsupported)


@pytest.mark.parametrize(
    ("parts", "line", "message"),
    [
        ({"body": "", "local": "real(dp) :: v; common /pool/ v"}, 12, "COMMON block pool"),
        ({"body": "", "routines": "subroutine setup(p)\ntype(parameters) :: p\nend subroutine"}, 15, "`setup`"),
        ({"body": "call elsewhere(a)"}, 13, "external routine `elsewhere`"),
        ({"body": "a = g(t)", "local": "real(dp) :: a; real(dp), external :: g"}, 13, "external routine `g`"),
        ({"body": "a = g(t)", "local": "real(dp) :: a, g"}, 13, "nor a function of the source"),
        ({"body": "", "before": "module m; use netcdf; end module; "}, 1, "module `netcdf`"),
        ({"body": "print *, t"}, 13, "input or output"),
        ({"body": "goto 1\n1 continue"}, 13, "GO TO 1"),
        ({"body": "", "local": "real(dp), pointer :: q"}, 12, "pointer variable `q`"),
        ({"body": "", "local": "real(16) :: q"}, 12, r"real\(16\)"),
        ({"body": "", "local": "complex(dp) :: q"}, 12, "COMPLEX"),
        ({"body": "a = gamma(t)"}, 13, "`gamma` of a value"),
        ({"body": "a = bessel_j0(t)"}, 13, "function `bessel_j0`"),
        ({"body": "a = t*-2"}, 13, "unless it has a syntax error"),
        ({"body": "i = 2**30*4"}, 13, "an integer beyond"),
        ({"body": "a = int(t, 8)*6364136223846793_8"}, 13, "product of long integers"),
        ({"body": "v(int(t)) = 1"}, 13, "known only in a run"),
        ({"body": "if (t > 1e9) v(3) = 1"}, 13, "a branch in which the index 3"),
        ({"body": "do i = 1, int(t); end do"}, 13, "limit of a loop that is known only in a run"),
        ({"body": "a = t; do while (a > 1); a = a/2; end do"}, 13, "only a run can end"),
        ({"body": "do i = 1, 10**9; end do"}, 13, "more than 100,000 statements"),
        ({"body": "", "local": "real(dp) :: q(10**6, 10**6)"}, 12, "elements of arrays"),
        ({"body": "a = t" + "*t + t" * 1000}, 13, "this deep"),
        ({"body": "a = " + "twice(1 + " * 30 + "t" + ")" * 30}, 13, "this deep"),
        ({"body": "q = v; if (t > 1) q = w; a = q(1)", "local": VARIABLES + "; real, allocatable :: q(:)"}, 13, "`q`"),
    ],
)
def test_what_is_not_understood_is_left_to_a_compiler(tmp_path, parts, line, message):
    error = refusal(tmp_path, **parts)
    assert type(error) is Unsupported
    assert str(error).startswith(f"{tmp_path / 'rates.f90'}:{line}: ")
    assert re.search(message, str(error))


@pytest.mark.parametrize(
    "body",
    [
        "if (x%A > 2) a = 3\ndx%A = 1\nif (x%A > 2) dx%A = a",
        "if (x%A > 2) a = 3\ndx%A = merge(a, 1.0, .not. x%A <= 2)",
        "if (x%A > 2) then\ndx%A = 3\nelse if (x%A <= 2) then\ndx%A = 1\nend if",
        "if (x%A < 2) dx%A = 1\nif (x%A == 2) dx%A = 2\nif (x%A > 2) dx%A = 3",
        "if (x%A < 2) dx%A = 1\nif (x%A >= 2 .and. x%A < 9) dx%A = 3\nif (x%A >= 9) dx%A = 0",
        "v(1) = 1\nw(1:2) = v\ndx%A = merge(3.0, w(1), x%A > 2)",
    ],
)
def test_a_variable_that_is_set_wherever_it_is_used_needs_no_guard(tmp_path, body):
    equations = read(write(tmp_path, f"dx%B = 0\n{body}", VARIABLES))
    graph = equations.graph
    assert [graph.evaluate(equations.rates, x=[a, 0])[0] for a in (1, 3)] == [1, 3]
    assert graph.constant(math.nan) not in graph.behind(equations.rates)


@pytest.mark.parametrize(
    "body",
    ["if (x%A < 1e6) a = 1\ndx%A = merge(2, 5, a > 0)", "v = 2\ndx%A = merge(2, 5, v(int(x%A/4) + 1) > 0)"],
)
def test_no_value_beyond_the_trial_points_gives_nan(tmp_path, body):
    equations = read(write(tmp_path, f"dx%B = 0\n{body}", VARIABLES))
    assert equations.graph.evaluate(equations.rates, x=[1, 0]) == [2, 0]
    assert math.isnan(equations.graph.evaluate(equations.rates, x=[1e7, 0])[0])
