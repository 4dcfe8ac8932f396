"""One small model of each kind. All but the built-in ones are logistic growth, which has a closed form."""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import planktune as pt
from cases import STEADY
from planktune.models.blackbox import linking

TIMES = np.arange(1.0, 9.0)
VALUES = {"r": 0.8, "K": 10.0, "pace": 1.0}
STATION = {"mixed_layer": 30, "temperature": 15, "light": 100, "day_length": 0.5, "deep_nitrate": 5}
CURVE = "y = p(2)/(1 + (p(2) - 1)*exp(-p(3)*p(1)*[(i, i=1, 8)]))"
ROUTINE = f"subroutine grow(p, y)\ndouble precision p(3), y(8)\n{CURVE}\nend\n"
DESOLVE = """
subroutine initmod(give)
external give
double precision p(3)
common /values/ p
call give(3, p)
end
subroutine derivs(n, t, y, dy, out, ip)
double precision t, y(n), dy(n), out(*), p(3)
integer ip(*)
common /values/ p
dy = p(3)*p(1)*y*(1 - y/p(2))
end
"""
LINKED = f"""
use planktune
double precision p(3), y(8)
do while (next_parameters(p))
  {CURVE}
  call send_outputs(y)
end do
end
"""
PROGRAM = f"""
double precision p(3), y(8)
namelist /values/ p
open (9, file='values.nml')
read (9, values)
{CURVE}
open (9, file='out.dat')
write (9, *) 'time y'
write (9, '(i3, es18.9)') (i, y(i), i=1, 8)
end
"""


@dataclass
class Kind:
    """A model, with what it takes to observe one variable of it in two experiments."""

    model: Any
    truth: dict[str, float] = field(default_factory=lambda: {"r": 0.8, "K": 10.0})
    differs: tuple[str, float, float] = ("pace", 1.0, 0.8)  # a parameter, and its value in each experiment
    variable: str = "y"
    forcing: Any = None
    depths: Any = None  # of the observations at each time
    place: str = ""  # where an output that names no depth is read
    spread: float = 0.5  # of the start, in σ; it moves the observations by about one σ


def logistic(times, r, K, pace, initial=1.0):
    return {"y": K / (1 + (K / initial - 1) * np.exp(-pace * r * times))}


def _curve(times, r, K, pace):
    return logistic(times, r, K, pace)


def _rates(t, x, p, f):
    return {"y": p.pace * p.r * x.y * (1 - x.y / p.K)}


def _stiff_rates(t, x, p, f):
    """The crowding follows y within a tenth of a second."""
    return {"y": p.pace * p.r * x.y * (1 - x.crowding / p.K), "crowding": 1e6 * (x.y - x.crowding)}


def _step(t, x, p, f):
    """Beverton and Holt's map lands on the logistic curve."""
    return {"y": p.K / (1 + (p.K / x.y - 1) * np.exp(-p.pace * p.r * 0.5))}


def _written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def _compiled(folder, text):
    source = _written(folder, "main.f90", text)
    subprocess.run(["gfortran", *linking.fflags(), source, *linking.libs(), "-o", "main"], cwd=folder, check=True)
    return folder / "main"


def _card(folder):
    return Kind(pt.load_model(Path(__file__).parent / "logistic"))


def _gfortran_card(folder):
    copied = shutil.copytree(Path(__file__).parent / "logistic", folder / "logistic")
    _written(copied, "model.toml", 'compiler = "gfortran"\n' + (copied / "model.toml").read_text())
    return Kind(pt.load_model(copied))


def _external(folder):
    places = {name: f"p({place})" for place, name in enumerate(VALUES, 1)}
    inputs = _written(folder, "values.nml", "&values p = 0.8, 10.0, 1.0 /\n")
    return Kind(pt.ExternalModel([_compiled(folder, PROGRAM)], VALUES, inputs, {"out.dat": ["y"]}, places=places))


def _npzd(folder):
    return Kind(pt.load_model("npzd"), {"mu": 0.6, "g": 2.0}, ("alpha", 0.025, 0.04), "P", STEADY, spread=0.05)


def _station(name, depths=None, place="", **options):
    model = pt.load_model(name, **options)
    return Kind(model, {"V_0": 1.0, "m_P": 0.1}, ("alpha", 0.15, 0.05), "P", STATION, depths, place)


def _spun_up(folder):
    """A thin layer forgets its past within a few periods, and the changing light keeps it from a steady state."""
    forcing = STATION | {"mixed_layer": 1, "light": pt.TimeSeries([0, 5], [20, 200], period=10)}
    model = pt.load_model("slab", spin_up=True, period=10)
    return Kind(model, {"V_0": 2.5, "g": 1.0}, ("alpha", 0.15, 0.1), "P", forcing)


def _ocean(folder):
    circulation = pt.ocean.synthetic_circulation(4, 1, 2, seasons=False)
    depths = circulation.grid.places[: len(TIMES)]
    model = pt.ocean.Ocean("phosphate", circulation)
    return Kind(model, {"b": 0.9, "mu": 2.0}, ("lambda", 0.5, 1.0), "P", None, depths, "(global mean)")


# An emulator is made from a problem, so twins.py adds that.
KINDS: dict[str, Callable[[Path], Kind]] = {
    "built-in": _npzd,
    "card": _card,
    "gfortran": _gfortran_card,
    "equations": lambda _: Kind(pt.EquationModel(_rates, {"y": 1.0}, VALUES)),
    "stiff": lambda _: Kind(pt.EquationModel(_stiff_rates, {"y": 1.0, "crowding": 1.0}, VALUES)),
    "discrete": lambda _: Kind(pt.EquationModel(_step, {"y": 1.0}, VALUES, step=0.5)),
    "function": lambda _: Kind(pt.FunctionModel(_curve, VALUES)),
    "batched": lambda _: Kind(pt.FunctionModel(_curve, VALUES, batched=True)),
    "legacy": lambda folder: Kind(
        pt.LegacyModel(
            _written(folder, "grow.f90", ROUTINE), "grow", VALUES, {"y": ["y"]}, {"p": [*VALUES]}, times=TIMES
        )
    ),
    "desolve": lambda folder: Kind(pt.DeSolveModel(_written(folder, "derivs.f90", DESOLVE), {"y": 1.0}, VALUES)),
    "linked": lambda folder: Kind(pt.ExternalModel.linked(_compiled(folder, LINKED), VALUES, ["y"], TIMES)),
    "external": _external,
    "slab": lambda _: _station("slab"),
    "spun-up": _spun_up,
    "column": lambda _: _station("column", np.tile([10.0, 30.0], 4), "at 10 m", levels=4, depth=80, default_depth=10),
    "ocean": _ocean,
}
