"""Evaluates a model's routines, and their derivatives, at chosen points and outside the engine.

All routines count as one function. Its inputs are the states, parameters and forcing, and its outputs are those of
each routine in turn.
"""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import BuildError
from planktune.models.card import Card
from planktune.models.kernels.gfortran import codegen, flags
from planktune.models.kernels.gfortran.toolchain import extra_flags, gfortran, stack_for
from planktune.models.trial_points import sample_points

INPUTS = {"state": "x", "parameters": "p", "forcing": "f"}
UNSET = 0x7FF4000000000000  # the NaN of -finit-real=snan. Arithmetic passes it on, with the bit QUIET set.
QUIET = 1 << 51
MOST_SECONDS = 20
DERIVATIVES = ["#define INTRINSIC !", '#include "tangent_d.f90"', '#include "adjoint_b.f90"']


def is_unset(values: Floats) -> Mask:
    return np.abs(values).view(np.int64) & ~QUIET == UNSET


def preamble(card: Card) -> str:
    """The model's source with the modules that it needs."""
    return f'#include "table/math.f90"\n{codegen.types_module(card)}include "rates.f90"\n'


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
    """The program in fortran/probe, built in a folder that holds `files`."""

    def __init__(self, card: Card, files: Mapping[str, str], folder: Path) -> None:
        self.card, self.folder = card, folder
        self.layout = layout = Layout(card, codegen.routines_in(card, files["rates.f90"]))
        self.derivatives = "adjoint_b.f90" in files
        lines = [preamble(card), *DERIVATIVES * self.derivatives, "module pt_probed", "use pt_math, only: dp"]
        lines += [f"integer, parameter :: n_inputs = {len(layout.inputs)}, n_outputs = {len(layout.outputs)}"]
        lines += [
            "contains",
            *(line for mode in ["", *["_d", "_b"] * self.derivatives] for line in _wrap(layout, mode)),
        ]
        (folder / "probed.F90").write_text(
            "\n".join([*lines, "end module", '#include "probe/probe.F90"', ""]), encoding="utf-8"
        )
        sources = ["probed.F90", *stack_for(files, folder)]
        options = [*extra_flags(), *flags.PROBE_FLAGS, f"-DPT_DERIVATIVES={int(self.derivatives)}"]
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
        inputs, outputs = len(self.layout.inputs), len(self.layout.outputs)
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


def _wrap(layout: Layout, mode: str) -> list[str]:
    """All routines as one, on plain arrays. Each argument starts as it does in the engine's adaptors."""
    model = layout.card.name
    dummies = {"": "y", "_d": "ud, y", "_b": "ub, y"}[mode]
    lines = [f"subroutine primal{mode}(t, u, {dummies})", "real(dp) :: t, u(n_inputs), y(n_outputs)"]
    lines += [f"real(dp) :: u{mode[1:]}(n_inputs)"] * bool(mode)
    for routine in layout.routines:
        result = "y" + _section([owner == routine for owner, _ in layout.outputs])
        declared, before, after, actuals = [], [], [], ["t"] * (routine != "initialise")
        for name, kind, intent in arguments(routine):
            part, zero = layout.section(kind) if intent != "out" else "", "spread(0.0_dp, 1, n_inputs + n_outputs)"
            starts = {f"one_{name}": f"u{part}" if part else f"spread({UNSET}_8, 1, n_outputs)"}
            if mode == "_d":
                starts[f"der_{name}"] = f"ud{part}" if part else zero
            elif mode == "_b":
                starts[f"der_{name}"] = result if intent != "in" else f"ub{part}" if name == "p" else zero
                after += [f"ub{part} = {f'ub{part} + ' * (name != 'p')}transfer(der_{name}, u)"] * bool(part)
            if mode != "_b" and intent != "in":
                after.append(f"{result} = transfer({[*starts][-1]}, u)")
            actuals += starts
            declared.append(f"type({kind}) :: {', '.join(starts)}")
            before += [f"{scalar} = transfer({start}, {scalar})" for scalar, start in starts.items()]
        uses = [f"use {model}_types{mode}", f"use {model}_model{mode}, only: {routine}{mode}"]
        lines += [
            "block",
            *uses,
            *declared,
            *before,
            f"call {routine}{mode}({', '.join(actuals)})",
            *after,
            "end block",
        ]
    return [*lines, "end subroutine"]
