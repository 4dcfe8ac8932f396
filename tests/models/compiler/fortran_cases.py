"""Small cards for the Fortran reader, and its comparison with gfortran."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from cases import ROOT
from planktune.models.card import read_card
from planktune.models.compiler.fortran import read_fortran
from planktune.models.kernels.gfortran.flags import USER_FLAGS
from planktune.models.source import read_source
from planktune.models.trial_points import sample_points

SECTIONS = {"state": "states", "parameters": "parameters", "forcing": "forcing", "observables": "observables"}
TINY = "[states]\nA = { initial = 1 }\nB = { initial = 1 }\n[parameters]\nk = { value = 0.5 }\n"
BODY_LINE = 13  # where each part before the body has one line


def write(folder, body, local="", shared="", routines="", before="", card=TINY):
    """The path of a card whose `rates` has this body. `before` stands on the first line, ahead of the module."""
    (folder / "model.toml").write_text(f'name = "tiny"\n{card}')
    (folder / "rates.f90").write_text(
        f"{before}module tiny_model\nuse tiny_types\nimplicit none\n{shared}\ncontains\n"
        "subroutine rates(t, x, p, f, dx)\nreal(dp), intent(in) :: t\ntype(state), intent(in) :: x\n"
        "type(parameters), intent(in) :: p\ntype(forcing), intent(in) :: f\ntype(state), intent(out) :: dx\n"
        f"{local}\n{body}\nend subroutine\n{routines}\nend module\n"
    )
    return folder / "model.toml"


def read(path):
    card = read_card(path)
    return read_fortran(card, read_source(path.parent / card.source))


def types_module(card):
    lines = [f"module {card.name}_types", "use pt_math"]
    for name, section in SECTIONS.items():
        lines.append(f"type {name}")
        for key, place in (card.layout(section).entries or {"unused": 0}).items():
            size = f"({place.stop - place.start})" if isinstance(place, slice) else ""
            lines.append(f"real(dp) :: {key}{size}")
        lines.append("end type")
    return "\n".join([*lines, "end module"])


def by_gfortran(card, source, points):
    """For each point, the rates, the observables and the initial states."""
    observe = "call observe(t, x, p, f, y); write (2) y" if card.observables else ""
    initialise = "call initialise(p, x)" if "subroutine initialise" in source.text else ""
    program = f"""
        use {card.name}_types
        use {card.name}_model
        real(dp) :: t
        type(state) :: x, dx
        type(parameters) :: p
        type(forcing) :: f
        type(observables) :: y
        open (1, file="points", access="stream")
        open (2, file="results", access="stream")
        do i_point = 1, {len(points)}
          read (1) t, x, p, f
          call {"step" if card.step else "rates"}(t, x, p, f, dx); write (2) dx
          {observe}
          {initialise}
          write (2) x
        end do
        end
    """
    math = (ROOT / "fortran/table/math.f90").read_text()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "all.f90").write_text("\n".join([math, types_module(card), source.text, program]))
        points.tofile(folder / "points")
        compiler = os.environ.get("FC", "gfortran")
        subprocess.run([compiler, *USER_FLAGS, "-w", "-ffp-contract=off", "all.f90", "-o", "all"], cwd=name, check=True)
        subprocess.run([folder / "all"], cwd=name, check=True)
        return np.fromfile(folder / "results").reshape(len(points), -1)


def assert_like_gfortran(path, points=None, labels=()):
    """Compares all results at rows of time, states, parameters and forcing. `labels` name the first results."""
    card = read_card(path)
    source = read_source(path.parent / card.source)
    equations = read_fortran(card, source)
    if points is None:
        points = sample_points(card, 16, reach=0.5)
    results = [*equations.rates, *equations.observables, *equations.initial]
    for point, row in zip(points, by_gfortran(card, source, points), strict=True):
        t, x, p, f = np.split(point, np.cumsum([1, len(card.states), len(card.parameters) or 1]))
        values = np.array(equations.graph.evaluate(results, t=t, x=x, p=p, f=f))
        wrong = np.flatnonzero(~np.isclose(values, row, rtol=1e-12, atol=1e-14, equal_nan=True))
        assert not wrong.size, (labels[wrong[0]] if labels else wrong, values[wrong], row[wrong])
