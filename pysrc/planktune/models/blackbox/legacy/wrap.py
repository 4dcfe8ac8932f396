"""Builds a library from a user's sources and a few routines of ours that call them."""

import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.blackbox.legacy.symbols import Sources
from planktune.models.kernels.gfortran.cache import cached
from planktune.models.kernels.gfortran.toolchain import gfortran, run_tool

MODULE = "wrapped"
LIBRARY = f"{MODULE}.so"


class Library(NamedTuple):
    """A model holds its library whole, so that its copies need neither the sources nor the cache."""

    name: str  # it changes with the sources, the flags and the compiler
    code: bytes


def extension_module(sources: Sources, ours: Sequence[str], routines: Sequence[str]) -> Library:
    """By f2py. `ours` are texts to compile in order; the last holds the `routines` to wrap."""

    def build(folder: Path) -> None:
        from numpy import f2py

        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            raise BuildError("f2py needs Python's header files; on Debian and Ubuntu, install python3-dev")
        last = _compile(sources, ours, folder)
        run_tool(folder, sys.executable, "-m", "numpy.f2py", last, "-m", MODULE, "--lower", "only:", *routines, ":")
        includes = [f"-I{path}" for path in (sysconfig.get_path("include"), np.get_include(), f2py.get_include())]
        gfortran(folder, "-c", "-w", *includes, f"{MODULE}module.c", Path(f2py.get_include(), "fortranobject.c"))
        _link(sources, folder)

    content = sources.fingerprint, ours, sysconfig.get_config_var("EXT_SUFFIX"), np.__version__
    return _read(cached("legacy", content, build))


def plain_library(sources: Sources, ours: Sequence[str]) -> Library:
    """`ours` are texts to compile in order, after the sources."""

    def build(folder: Path) -> None:
        _compile(sources, ours, folder)
        _link(sources, folder)

    return _read(cached("legacy", (sources.fingerprint, ours), build))


def _compile(sources: Sources, ours: Sequence[str], folder: Path) -> str:
    """Gives the name of our last file."""
    sources.compile(folder, "-O2")
    names = [f"ours{index}.f90" for index in range(len(ours))]
    for name, text in zip(names, ours, strict=True):
        (folder / name).write_text(text, encoding="utf-8")
    gfortran(folder, "-c", "-w", "-O2", "-fstack-arrays", "-ffree-line-length-none", *names)
    return names[-1]


def _link(sources: Sources, folder: Path) -> None:
    """Leaves only the library, which is known to load."""
    shared = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
    libraries = [flag for flag in sources.flags if flag.startswith(("-l", "-L", "-Wl,", "-fopenmp"))]
    gfortran(None, *shared, *sorted(folder.glob("*.o")), *libraries, "-o", folder / LIBRARY)
    try:
        run_tool(folder, sys.executable, "-c", f"import ctypes; ctypes.CDLL('./{LIBRARY}')")
    except BuildError as error:
        raise BuildError(f"the routine cannot be loaded; is a source missing? {str(error).splitlines()[-1]}") from None
    for path in folder.iterdir():
        if path.is_file() and path.name != LIBRARY:
            path.unlink()


def _read(entry: Path) -> Library:
    return Library(entry.name, (entry / LIBRARY).read_bytes())
