"""Runs the compiler and other tools, and keeps what they make in the cache."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from planktune.core.exceptions import BuildError, InputError
from planktune.models.kernels.gfortran import flags
from planktune.models.kernels.libraries import installed


class CompileError(BuildError):
    """Holds the tool's own messages."""


def cache_folder() -> Path:
    return Path(os.environ.get("PLANKTUNE_CACHE") or Path.home() / ".cache" / "planktune").absolute()


def digest(*content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:24]


def find_compiler() -> str | None:
    found = shutil.which(os.environ.get("FC") or "gfortran")
    return found and os.path.abspath(found)


def identity(program: str | None) -> tuple[object, ...]:
    """Changes when a program is replaced. Asking it for its version would take longer than loading a model."""
    if program is None:
        return ()
    status = os.stat(program)
    return os.path.realpath(program), status.st_size, status.st_mtime_ns


def extra_flags() -> list[str]:
    """The user's own, for cards and equations."""
    try:
        given = shlex.split(os.environ.get("PLANKTUNE_FFLAGS", ""))
    except ValueError as error:
        raise InputError(f"PLANKTUNE_FFLAGS cannot be read: {error}") from None
    for flag in set(given) & set(flags.UNSAFE_FLAGS):
        raise InputError(f"PLANKTUNE_FFLAGS may not hold {flag}: failed runs would go unnoticed, or steps go wrong")
    return given


def fortran_folder() -> Path:
    return installed("share", "fortran", "table", "math.f90").parents[1]


def stack_source() -> Path:
    return installed("share", "adjoint", "stack.F90")


@contextmanager
def workshop(files: Mapping[str, str]) -> Iterator[Path]:
    """A private folder that holds these texts. It lies in the cache, so a finished file moves there in one step."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=cache_folder())
    except OSError as error:
        raise BuildError(f"cannot write to the cache ({error}); name another folder in PLANKTUNE_CACHE") from None
    with scratch:
        for name, text in files.items():
            Path(scratch.name, name).write_text(text, encoding="utf-8")
        yield Path(scratch.name)


def cached(name: str, content: object, fill: Callable[[Path], object], tools: Sequence[str | None] = ()) -> Path:
    """A folder that is filled once for each `content`, compiler and other `tools`. It appears whole or not at all."""
    stem, compiler = f"{name}-{digest(content)}", find_compiler()
    target = cache_folder() / f"{stem}-{digest(*map(identity, [compiler, *tools]))[:8]}"
    if compiler is None:  # as on a cluster's compute nodes; the newest that any tools made will do
        target = max(cache_folder().glob(f"{stem}-*"), key=os.path.getmtime, default=target)
    if not target.exists():
        with workshop({}) as scratch:
            folder = scratch / "new"
            folder.mkdir()
            fill(folder)
            try:
                folder.rename(target)
            except OSError:
                if not target.exists():  # else another process was quicker
                    raise
    return target


def run_tool(folder: Path | None, *command: str | Path) -> "subprocess.CompletedProcess[str]":
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if run.returncode:
        printed = (run.stderr or run.stdout)[:4000].strip()
        raise CompileError(printed or f"{command[0]} ended with status {run.returncode}")
    return run


def gfortran(folder: Path | None, *arguments: str | Path) -> "subprocess.CompletedProcess[str]":
    compiler = find_compiler()
    if compiler is None:
        wanted = os.environ.get("FC")
        missing = f"the variable FC names {wanted!r}, which is no program" if wanted else "there is no gfortran on PATH"
        raise BuildError(
            f"the model has to be compiled, but {missing}. Install gfortran 12 or newer (`apt install gfortran`, "
            "`brew install gcc` or `conda install -c conda-forge gfortran`), or name it in the variable FC"
        )
    return run_tool(folder, compiler, f"-I{fortran_folder()}", "-fPIC", "-fmax-errors=5", *arguments)


def link_time_flags(folder: Path, large: bool) -> list[str]:
    """Used where the linker is known to take them.

    Dropping all that is not exported compiles a large model a third faster, but slows a small one's ensembles.
    """
    if sys.platform != "linux":
        return []
    (folder / "exports").write_text("{ global: pt_*; local: *; };")
    return [*flags.LINK_TIME_FLAGS, *["-Wl,--version-script=exports"] * large]


def stack_for(files: Mapping[str, str], folder: Path) -> list[str]:
    """The object file of the push/pop stack, if the adjoint calls it."""
    if "PUSH" not in files.get("adjoint_b.f90", "").upper():
        return []
    gfortran(folder, *flags.STACK_FLAGS, "-c", str(stack_source()), "-o", "stack.o")
    return ["stack.o"]
