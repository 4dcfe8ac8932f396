"""Compiles a user's card for the processor at hand, and caches the library by its content."""

import json
import platform
import shutil
import time
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from planktune.core.exceptions import BuildError
from planktune.models.card import Card
from planktune.models.kernels._bridge import instruction_sets
from planktune.models.kernels.gfortran import codegen, flags, tapenade, toolchain
from planktune.models.kernels.gfortran.toolchain import CompileError, cached, extra_flags, workshop
from planktune.models.kernels.libraries import LibraryKernels, open_library
from planktune.models.kernels.table import Sizes
from planktune.models.source import Source

LIBRARY, RECORD = "model.so", "record.json"


@dataclass
class Examined:
    """What came of a sound source's first use."""

    derivatives: dict[str, str] = field(default_factory=dict)  # Tapenade's files, if they passed
    error: float | None = None  # theirs, against differences
    objection: str = ""  # why Tapenade is not used, although it is on PATH
    seconds: float = 0.0


@dataclass
class Compiled:
    """How a library was made."""

    unit: str
    vectorised: str  # the compiler's notes
    seconds: float


class GfortranKernels(LibraryKernels):
    """From the texts of rates.f90 and, if there are derivatives, of tangent_d.f90 and adjoint_b.f90.

    `origin` is the user's own name for rates.f90.
    """

    def __init__(self, card: Card, files: dict[str, str], origin: Path) -> None:
        self.made_from = card, files, origin
        super().__init__(open_library(library_path(card, files, origin)), Sizes.of(card))

    def __reduce__(self) -> tuple[Any, ...]:
        return GfortranKernels, self.made_from


def build(card: Card, source: Source) -> GfortranKernels:
    examined = examine(card, source)
    if examined.objection:
        message = f"the derivatives of {card.name} come from differences, which is slower. {examined.objection}"
        warnings.warn(message, stacklevel=4)
    return GfortranKernels(card, {"rates.f90": source.text} | examined.derivatives, source.path)


def examine(card: Card, source: Source) -> Examined:
    """Check the source and, if Tapenade is on PATH, differentiate it and check that too."""
    program = shutil.which("tapenade")

    def fill(folder: Path) -> None:
        from planktune.models.kernels.gfortran import inspection, rewriting

        started, examined = time.perf_counter(), Examined()
        inspection.inspect(card, source)
        try:
            if program:
                texts = tapenade.derivatives(card, rewriting.for_tapenade(source.text), "-r8")
                examined = Examined(texts, inspection.derivative_error(card, {"rates.f90": source.text} | texts))
        except tapenade.Unavailable:
            raise
        except BuildError as error:
            examined.objection = str(error)
        examined.seconds = time.perf_counter() - started
        (folder / RECORD).write_text(json.dumps(asdict(examined)), encoding="utf-8")

    checks = [
        Path(__file__).with_name(f"{name}.py").read_bytes() for name in ("inspection", "probe", "rewriting", "tapenade")
    ]
    options = flags.PROBE_FLAGS, extra_flags()
    content = codegen.types_module(card), codegen.routines_in(card, source.text), source.text, options, checks
    try:
        return Examined(**record_in(cached(card.name, content, fill, [program])))
    except tapenade.Unavailable as error:  # which is not kept, so that the next load tries again
        return Examined(objection=str(error))


def record_in(folder: Path) -> Any:
    return json.loads((folder / RECORD).read_text(encoding="utf-8"))


def library_path(card: Card, files: dict[str, str], origin: Path | None = None) -> Path:
    """Where the library is in the cache. The record beside it holds its `Compiled`."""
    unit = codegen.translation_unit(card, codegen.routines_in(card, files["rates.f90"]), "adjoint_b.f90" in files)
    options = [*flags.FLAGS, *flags.USER_FLAGS, *flags.QUICK_FLAGS, flags.inlining(*files.values())]
    options += flags.X86_BUILDS[instruction_sets()[-1]]
    extra = extra_flags()

    def fill(target: Path) -> None:
        started = time.perf_counter()
        with workshop(files | {"unit.F90": unit}) as folder:
            try:
                sources = ["unit.F90", *toolchain.stack_for(files, folder)]
                linking = [*toolchain.link_time_flags(folder, large=len(card.states) > 20), "-shared"]
                run = toolchain.gfortran(
                    folder, *options, *linking, "-w", "-fopt-info-vec", *sources, *extra, "-o", target / LIBRARY
                )
            except CompileError as error:
                messages = str(error).replace("rates.f90:", f"{origin or 'rates.f90'}:")
                raise BuildError(f"{origin or card.name} does not compile:\n{messages}") from None
        compiled = Compiled(unit, run.stderr, time.perf_counter() - started)
        (target / RECORD).write_text(json.dumps(asdict(compiled)), encoding="utf-8")

    ours = [
        *sorted((toolchain.fortran_folder() / "table").iterdir()),
        *sorted(toolchain.stack_source().parent.glob("stack*")),
    ]
    content = unit, options, extra, files, platform.machine(), [file.read_bytes() for file in ours]
    return cached(card.name, content, fill) / LIBRARY
