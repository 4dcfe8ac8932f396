"""What a user's routines must pass before they run in the engine, and Tapenade's derivatives before they are used."""

import re
import shutil
from pathlib import Path

import numpy as np

from planktune.core.exceptions import BuildError, InputError
from planktune.core.text import listing
from planktune.models.card import Card
from planktune.models.kernels.gfortran import codegen, flags
from planktune.models.kernels.gfortran.probe import Probe, arguments, is_unset, preamble
from planktune.models.kernels.gfortran.rewriting import statements
from planktune.models.kernels.gfortran.toolchain import CompileError, extra_flags, gfortran, run_tool, workshop
from planktune.models.source import Source

TOLERANCE = 1e-5  # of a derivative, against differences
RESULTS = {
    "rates": "the rate of",
    "step": "the next value of",
    "observe": "the observable",
    "initialise": "the initial",
}


def inspect(card: Card, source: Source) -> None:
    """Refuse a source that does not compile, or that would give wrong results in the engine."""
    code = "\n".join(statements(source.text))
    routines = codegen.routines_in(card, source.text)
    _check_outline(card, source.path, code, routines)
    files = {"rates.f90": source.text, "alone.F90": preamble(card)}
    with workshop(files) as folder:
        try:
            # Optimising turns a variable that never changes into a constant. A trampoline needs an executable stack.
            gfortran(
                folder, *extra_flags(), *flags.USER_FLAGS, "-O1", "-fno-lto", "-Werror=trampolines", "-c", "alone.F90"
            )
        except CompileError as error:
            raise BuildError(f"{source.path} does not compile:\n{source.located(str(error))}") from None
        _check_symbols(source.path, folder / "alone.o", all(_is_pure(routine, code) for routine in routines))
        try:
            probe = Probe(card, files, folder)
        except CompileError as error:
            forms = listing([_signature(routine) for routine in routines])
            raise BuildError(
                f"{source.path} compiles, but cannot be called. The module {card.name}_model must make public {forms}, "
                f"and the source must hold all that it calls:\n{source.located(str(error))}"
            ) from None
        try:
            values = probe.survey()[1]
        except BuildError as error:
            raise BuildError(f"{source.path}: {source.located(str(error))}") from None
    unset = is_unset(values).any(axis=0)
    if unset.any():
        names = [f"{RESULTS[routine]} {name}" for routine, name in np.array(probe.layout.outputs)[unset][:10]]
        when = "" if is_unset(values)[:, unset].all() else " in some cases"
        raise InputError(
            f"{source.path} leaves {listing(names)} unset{when}, or computes from a variable that has no value yet. "
            "Give each a value on every path, even if that is 0"
        )
    first, second = np.split(values, 2)
    if not np.array_equal(first, second, equal_nan=True):
        raise InputError(f"{source.path} gives different results for the same arguments; a model may not be random")


def _signature(routine: str) -> str:
    names = ["t"] * (routine != "initialise") + [name for name, *_ in arguments(routine)]
    return f"`subroutine {routine}({', '.join(names)})`".replace("dx", "next" if routine == "step" else "dx")


def _check_outline(card: Card, path: Path, code: str, routines: tuple[str, ...]) -> None:
    def found(pattern: str) -> list[str]:
        return [name.lower() for name in re.findall(pattern, code, re.IGNORECASE | re.MULTILINE)]

    model, types = f"{card.name}_model", f"{card.name}_types"
    modules = [name for name in found(r"(?:^|;)\s*module\s+(\w+)\s*(?:;|$)") if name != "pt_formulations"]
    if model.lower() not in modules:
        raise InputError(
            f"the card's name is {card.name!r}, so {path} must hold `module {model}`, with `use {types}`; "
            f"it has {listing([f'`module {name}`' for name in modules] or ['no module'])}"
        )
    for routine in routines:
        if routine not in found(r"\bsubroutine\s+(\w+)"):
            why = {"observe": ", since the card has [observables]", "step": ", since the card has a `step`"}
            raise InputError(f"{path} needs a {_signature(routine)}{why.get(routine, '')}")
    if "initialise" not in routines and "initialize" in found(r"\bsubroutine\s+(\w+)\s*\(\s*p\s*,\s*x\s*\)"):
        raise InputError(f"{path} has a subroutine `initialize`, which would not be called; spell it `initialise`")


def _is_pure(routine: str, code: str) -> bool:
    heads = re.findall(rf"(?im)^((?!end)[\w ]*)\bsubroutine\s+{routine}\b", code)
    return all(re.search(r"(?i)\bpure\b", head) for head in heads) and bool(heads)


def _check_symbols(path: Path, compiled: Path, pure: bool) -> None:
    """Lanes and threads share all static memory. The compiler sees to it that a pure routine changes none."""
    program = shutil.which("nm")
    if program is None:
        raise BuildError("the model has to be compiled, but there is no `nm` on PATH; install binutils")
    symbols = re.findall(r"(?m)^(\S+) (\w)", run_tool(None, program, "-P", compiled).stdout)
    if any(re.search(r"_gfortran_((error_)?stop_|exit_|abort)", name) for name, _ in symbols):
        raise InputError(
            f"{path} has a STOP, which would end Python too. Remove it: a run fails by itself where a rate is not "
            "finite. Code that cannot be changed runs as a pt.LegacyModel"
        )
    kept = [f"the COMMON block {name.strip('_')}" for name, kind in symbols if kind == "C" and "_MOD_" not in name]
    for name, kind in symbols:
        variable = re.search(r"_MOD_([a-z]\w*)$|^_?(?!jumptable\.)([a-z]\w*)\.\d+$", name)
        if variable and kind in "bBCdDsS":
            kept.append(f"`{variable[1] or variable[2]}`")
    if kept and not pure:
        raise InputError(
            f"{path}: {listing(kept[:10])} can keep a value from one call to the next, and would mix up the runs that "
            "go side by side. That holds for SAVE, COMMON, module variables, and any variable that is given a value "
            "where it is declared. Make each a `parameter`, a plain local variable or a state, or declare the routines "
            "`pure`. Code that cannot be changed runs as a pt.LegacyModel"
        )


def derivative_error(card: Card, files: dict[str, str]) -> float:
    """The largest relative error of the tangent and the adjoint. BuildError unless every derivative is shown right."""
    with workshop(files) as folder:
        try:
            probe = Probe(card, files, folder)
        except CompileError as error:
            raise BuildError(f"Tapenade's output does not compile:\n{str(error)[:1000]}") from None
        points, values, jacobians = probe.survey()
    with np.errstate(all="ignore"):
        # Changes of each output for a relative change of each input. Rounding is relative to the sum of them.
        exact, differences = np.split(jacobians * np.abs(points[:, 1:, None]), [2])
        terms = np.abs(values)[:, None] + np.nansum(np.abs(differences[1]), axis=1, keepdims=True)
        size = np.abs(differences[1]) + 1e-4 * terms + 1e-200
        # Differences that depend on their step straddle a kink, or are noise.
        sound = np.abs(np.diff(differences, axis=0)).min(axis=0) < 0.1 * TOLERANCE * size
        sound &= np.isfinite(exact).all(axis=0)
        errors = np.where(sound, np.fmin.reduce(np.abs(exact[:, None] - differences), axis=1) / size, 0.0)

    def term(wrt: int, of: int) -> str:
        routine, name = probe.layout.outputs[of]
        return f"the derivative of {RESULTS[routine]} {name} by {probe.layout.inputs[wrt]}"

    if errors.max() > TOLERANCE:
        mode, point, wrt, of = map(int, np.unravel_index(errors.argmax(), errors.shape))
        raise BuildError(
            f"Tapenade's {('tangent', 'adjoint')[mode]} gives {jacobians[mode, point, wrt, of]:.6g} for "
            f"{term(wrt, of)}, where differences give {jacobians[3, point, wrt, of]:.6g}"
        )
    for wrt, of in np.argwhere(~sound.any(axis=0)):
        raise BuildError(f"{term(wrt, of)} could not be checked: at every trial point it is not finite, or too noisy")
    return float(errors.max())
