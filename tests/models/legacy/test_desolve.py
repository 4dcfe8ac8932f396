import copy
import pickle
import shutil

import numpy as np
import pytest

import planktune as pt
from planktune.models.blackbox import process

# Robertson's reactions, and a fourth state that integrates the forcing.
SOURCE = """\
      subroutine initmod(odeparms)
      external odeparms
      double precision parms(3)
      common /myparms/ parms
      call odeparms(3, parms)
      end
      subroutine forcc(odeforcs)
      external odeforcs
      double precision forcs(1)
      common /myforcs/ forcs
      call odeforcs(1, forcs)
      end
      subroutine derivs(neq, t, y, ydot, yout, ip)
      double precision t, y(neq), ydot(neq), yout(*), k1, k2, k3, f
      integer ip(*)
      common /myparms/ k1, k2, k3
      common /myforcs/ f
      if (k1 .lt. 0) call rexit('k1 is negative')
      ydot(1) = -k1*y(1) + k2*y(2)*y(3)
      ydot(3) = k3*y(2)**2
      ydot(2) = -ydot(1) - ydot(3)
      ydot(4) = f
      yout(1) = f*yout(ip(1) + 1) + ip(4)
      end
"""
STATES, RATES = {"a": 1.0, "b": 0.0, "c": 0.0, "sum": 0.0}, {"k1": 0.04, "k2": 1e4, "k3": 3e7}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    path = tmp_path_factory.mktemp("desolve") / "robertson.f"
    path.write_text(SOURCE)
    usual = {"forcing": ["f"], "outputs": ["out"], "initforc": "forcc", "rpar": [2.0], "ipar": [5]}
    return lambda parameters=RATES, **options: pt.DeSolveModel(path, STATES, parameters, **usual | options)


@pytest.mark.parametrize(("interpolation", "sums", "last"), [("linear", [0.875, 5.5], 2), ("step", [0.5, 5.0], 4)])
def test_forcing_outputs_and_initial_values(build, interpolation, sums, last):
    forcing = {"f": pt.TimeSeries([1, 2, 4], [1, 4, 0], interpolation)}
    run = build().simulate([1, 1.5, 3], forcing, {"k2": 0, "k3": 0, "initial.a": 3}, start=1)
    assert run.a.values == pytest.approx(3 * np.exp(-0.04 * np.array([0, 0.5, 2])), rel=1e-8)
    assert run["sum"].values == pytest.approx([0, *sums], rel=1e-12)
    assert run.out.values[[0, 2]] == pytest.approx([2 * 1 + 5, 2 * last + 5])


def test_a_stiff_run_and_a_failed_one(build):
    run = build().simulate([40, 4e5], {"f": 1.0}, {"k1": [-1, 0.04]})
    assert "k1 is negative" in run.failure.values[0]
    # From SciPy's Radau with rtol 1e-12.
    assert run.a.values[1] == pytest.approx([0.7158270687, 4.938274521e-3], rel=1e-6)
    assert run["sum"].values[1] == pytest.approx([40, 4e5])
    assert run.out.values[1].tolist() == [7, 7]


def test_the_user_is_told_that_r_starts_at_the_first_time(build):
    def problem(times, **start):
        return pt.Problem(model, {"time": times, "a": 1}, {"f": 1.0}, errors=pt.errors.Normal(1), **start)

    model = build()
    assert "give start=2.0" in " ".join(str(problem([2, 4, 9])).split())
    assert "In R" not in str(problem([2, 4, 9], start=2))
    with pytest.raises(pt.InputError, match="deSolve starts at the first time"):
        problem([1990, 1991])


def test_counts_that_disagree_are_refused(build):
    with pytest.raises(pt.InputError, match="asks for 3 parameters and constants, but is given 2"):
        build({"k1": 1.0, "k2": 1.0}).simulate([1], {"f": 1.0})
    with pytest.raises(pt.InputError, match="name what it receives in `forcing`"):
        build(forcing=[])


def test_single_precision_is_refused(tmp_path):
    (tmp_path / "single.f").write_text("      subroutine derivs(n, t, y, ydot)\n      end\n")
    with pytest.raises(pt.InputError, match="double precision"):
        pt.DeSolveModel(tmp_path / "single.f", {"y": 1.0}, {}, initfunc=None)


def test_the_legs_of_a_filter_share_one_process(build, monkeypatch):
    started, start = [], process.start
    monkeypatch.setattr(process, "start", lambda *given, **more: started.append(given) or start(*given, **more))
    pt.set_threads(1)
    times = np.arange(1.0, 21.0)
    model = build({"k1": 0.04, "k2": 1.0, "k3": 1.0})
    problem = pt.Problem(model, {"time": times, "sum": 2 * times}, {"f": 2}, errors=pt.errors.Normal(1))
    found = pt.assimilate(problem, "ekf", spread={"sum": 1.0})
    assert found.sd["sum"].values == pytest.approx((1 + times) ** -0.5, rel=1e-4)
    assert len(started) == 1


SLOW = {"k2": 0, "k3": 0}  # which leaves da/dt = -k1 a


def test_events_means_and_varying_parameters_in_two_experiments(build):
    observations = {"experiment": ["x", "y"], "time": 2.0, "until": 4.0, "a": 1.0}
    doubled = pt.TimeSeries([0, 1, 9], [0.1, 0.2, 0.2], "step")
    problem = pt.Problem(
        build(),
        observations,
        {"f": 1.0},
        free=["initial.a"],
        parameters=SLOW | {"k1": doubled},
        events=[pt.Addition(1.0, {"a": 2.0}, experiment="y")],
        errors=pt.errors.Normal(1),
    )
    mean_decay = (np.exp(-0.2) - np.exp(-0.6)) / 0.4
    expected = np.array([np.exp(-0.1), np.exp(-0.1) + 2]) * mean_decay
    assert problem.predict([1.0]) == pytest.approx(expected, rel=1e-7)
    assert problem.gradient([1.0]) == pytest.approx([2 * (expected - 1).sum() * expected[0]], rel=1e-6)


def test_a_stiff_run_takes_every_dose_of_stepwise_forcing(build):
    doses = pt.TimeSeries([0, 24, 25, 48, 49, 96], [0, 1, 0, 1, 0, 0], "step")
    assert build().simulate([50], {"f": doses})["sum"].item() == pytest.approx(2, rel=1e-7)


PULSE = """
subroutine initmod(give)
external give
double precision k
common /values/ k
call give(1, k)
end
subroutine derivs(n, t, y, dy)
double precision t, y(n), dy(n), k, first_k
logical :: is_first = .true.
common /values/ k
if (is_first) first_k = k
is_first = .false.
dy = -first_k*y
if (t > 40.3d0 .and. t < 40.31d0) dy = dy + 100
end
"""


@pytest.fixture(scope="module")
def pulse(tmp_path_factory):
    """Its source and its cache are gone by the time it is used."""
    folder = tmp_path_factory.mktemp("pulse")
    (folder / "pulse.f90").write_text(PULSE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANKTUNE_CACHE", str(folder / "cache"))
        model = pt.DeSolveModel(folder / "pulse.f90", {"y": 1.0}, {"k": 0.01})
    shutil.rmtree(folder)
    return pickle.loads(pickle.dumps(copy.deepcopy(model)))


def test_a_short_pulse_is_not_passed_over_and_no_run_remembers_another(pulse):
    k = np.array([0.01, 0.02])
    expected = np.exp(-70 * k) + np.exp(-(70 - 40.305) * k)
    assert pulse.simulate([70], parameters={"k": k}).y.values[:, 0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("host", [{"host": "slab"}, {"host": "column", "levels": 4, "depth": 80}])
def test_a_host_gives_the_same_as_for_equations(pulse, host):
    equations = pt.EquationModel(lambda t, x, p, f: {"y": -p.k * x.y}, {"y": 1.0}, {"k": 0.01}, tolerance=1e-8)
    forcing = {"mixed_layer": pt.TimeSeries([0, 10], [20, 50])}
    ours, theirs = (pt.load_model(model, **host).simulate([5, 10], forcing).y for model in (pulse, equations))
    assert ours.values == pytest.approx(theirs.values, rel=1e-7)
