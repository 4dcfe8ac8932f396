"""Evaluates a model's routines, and their derivatives, at chosen points and outside the engine.

All routines count as one function. Its inputs are the states, parameters and forcing, and its outputs are those of
each routine in turn.
"""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import BuildError
from planktune.models.card import Card
from planktune.models.kernels.gfortran import codegen, flags
from planktune.models.kernels.gfortran.program import Program
from planktune.models.kernels.gfortran.toolchain import extra_flags, gfortran, stack_for
from planktune.models.trial_points import sample_points

INPUTS = {"state": "x", "parameters": "p", "forcing": "f"}
UNSET = 0x7FF4000000000000  # the NaN of -finit-real=snan. Arithmetic passes it on, with the bit QUIET set.
QUIET = 1 << 51
MOST_SECONDS = 20
ZEROS = "spread(0.0_dp, 1, n_inputs + n_outputs)"
DERIVATIVES = ["#define INTRINSIC !", '#include "tangent_d.f90"', '#include "adjoint_b.f90"']


def is_unset(values: Floats) -> Mask:
    return np.abs(values).view(np.int64) & ~QUIET == UNSET


@dataclass(frozen=True)
class Layout:
    """Names the inputs and outputs."""

    card: Card
    routines: tuple[str, ...]

    def names(self, kind: str) -> list[str]:
        return codegen.components(self.card)[kind] or ["unused_"]

    @property
    def inputs(self) -> list[str]:
        return [f"{dummy}%{name}" for kind, dummy in INPUTS.items() for name in self.names(kind)]

    @property
    def outputs(self) -> list[tuple[str, str]]:
        """Routine and component."""
        return [(routine, name) for routine in self.routines for name in self.names(arguments(routine)[-1][1])]

    def section(self, kind: str) -> str:
        return _section([name.startswith(f"{INPUTS[kind]}%") for name in self.inputs])


def arguments(routine: str) -> tuple[tuple[str, str, str], ...]:
    """The last is the result. A discrete model's `step` has the arguments of `rates`."""
    return codegen.ARGUMENTS.get(routine, codegen.ARGUMENTS["rates"])


def _section(chosen: list[bool]) -> str:
    return f"({chosen.index(True) + 1}:{chosen.index(True) + sum(chosen)})"


class Probe:
    """The program in fortran/probe, built in a folder that holds `program.files`."""

    def __init__(self, program: Program, folder: Path) -> None:
        self.card = program.card
        self.folder = folder
        self.layout = Layout(program.card, program.routines)
        has_derivatives = bool(program.derivatives)
        lines = [
            *(DERIVATIVES if has_derivatives else []),
            "module pt_probed",
            "use pt_math, only: dp",
            f"integer, parameter :: n_inputs = {len(self.layout.inputs)}, n_outputs = {len(self.layout.outputs)}",
            "contains",
        ]
        for mode in ["", "_d", "_b"] if has_derivatives else [""]:
            lines += _as_one_routine(self.layout, mode, program.has_setup)
        lines += ["end module", '#include "probe/probe.F90"', ""]
        (folder / "probed.F90").write_text("\n".join(lines), encoding="utf-8")
        sources = [*program.units, "probed.F90", *stack_for(program.derivatives, folder)]
        options = [*program.dialect, *extra_flags(), *flags.PROBE_FLAGS, f"-DPT_DERIVATIVES={int(has_derivatives)}"]
        gfortran(folder, *sources, *options, "-o", "probe")

    def at(self, points: Floats) -> tuple[Floats, Floats]:
        """The outputs (points, outputs), and Jacobians (0 or 5, points, inputs, outputs). Time leads each point."""
        points.tofile(self.folder / "points")
        (self.folder / "results").unlink(missing_ok=True)
        try:
            run = subprocess.run(
                [self.folder / "probe"],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                timeout=MOST_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise BuildError(f"a trial call of its routines did not return within {MOST_SECONDS} s") from None
        if run.returncode:
            printed = run.stderr.decode(errors="replace").strip().partition("\n\n")[0][:500]
            raise BuildError(f"a trial call of its routines crashed with status {run.returncode}: {printed}")
        inputs = len(self.layout.inputs)
        outputs = len(self.layout.outputs)
        results = np.fromfile(self.folder / "results").reshape(len(points), -1, outputs)
        return results[:, 0], results[:, 1:].reshape(len(points), -1, inputs, outputs).swapaxes(0, 1)

    def survey(self) -> tuple[Floats, Floats, Floats]:
        """Points, and what `at` gives there. Each is taken twice. A model that cannot bear far ones gets near ones."""
        count = int(np.clip(5e5 / (len(self.layout.inputs) * len(self.layout.outputs)), 4, 64))
        try:
            points = np.tile(sample_points(self.card, count), (2, 1))
            return points, *self.at(points)
        except BuildError:
            points = np.tile(sample_points(self.card, count, reach=0.01), (2, 1))
            return points, *self.at(points)


def _as_one_routine(layout: Layout, mode: str, has_setup: bool) -> list[str]:
    """All routines as one, on plain arrays: u are the inputs, y the outputs, and ud or ub the derivatives of u."""
    derivatives = [f"u{mode[1:]}"] if mode else []
    lines = [f"subroutine primal{mode}({', '.join(['t', 'u', *derivatives, 'y'])})", "real(dp) :: t, y(n_outputs)"]
    lines += [f"real(dp) :: {name}(n_inputs)" for name in ["u", *derivatives]]
    for routine in layout.routines:
        lines += _block(layout, routine, mode, has_setup)
    return [*lines, "end subroutine"]


def _block(layout: Layout, routine: str, mode: str, has_setup: bool) -> list[str]:
    """One call. Each argument starts as it does in the kernels, except that a result starts unset."""
    model = layout.card.name
    result = "y" + _section([owner == routine for owner, _ in layout.outputs])
    declarations = [f"use {model}_types{mode}", f"use {model}_model{mode}, only: {routine}{mode}"]
    if has_setup:
        declarations.append(f"use {model}_model, only: setup")
    actuals = [] if routine == "initialise" else ["t"]
    before = []
    after = []
    for name, kind, intent in arguments(routine):
        section = "" if intent == "out" else layout.section(kind)
        value = f"one_{name}"
        derivative = f"der_{name}"
        starts = {value: f"u{section}" if section else f"spread({UNSET}_8, 1, n_outputs)"}
        if mode == "_d":
            starts[derivative] = f"ud{section}" if section else ZEROS
        elif mode == "_b" and name == "p":  # whose adjoint accumulates
            starts[derivative] = f"ub{section}"
            after.append(f"ub{section} = transfer({derivative}, u)")
        elif mode == "_b":
            starts[derivative] = ZEROS if intent == "in" else result
            if section:
                after.append(f"ub{section} = ub{section} + transfer({derivative}, u)")
        if mode != "_b" and intent != "in":
            after.append(f"{result} = transfer({derivative if mode else value}, u)")
        actuals += starts
        declarations.append(f"type({kind}) :: {', '.join(starts)}")
        before += [f"{variable} = transfer({start}, {variable})" for variable, start in starts.items()]
    if has_setup:
        before.append("call setup(one_p)")
    return ["block", *declarations, *before, f"call {routine}{mode}({', '.join(actuals)})", *after, "end block"]
