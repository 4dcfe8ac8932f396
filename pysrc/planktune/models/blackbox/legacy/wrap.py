"""Builds an extension module with f2py, around a small routine of ours that calls the user's."""

import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.blackbox.legacy.symbols import Sources
from planktune.models.kernels.gfortran.toolchain import cached, gfortran, run_tool

MODULE = "wrapped"
SERVER = Path(__file__).with_name("server.py")


def wrap(sources: Sources, ours: Sequence[str], routines: Sequence[str]) -> Path:
    """The folder of the module. `ours` are texts to compile in order; the last holds the `routines` to wrap."""

    def build(folder: Path) -> None:
        from numpy import f2py

        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            raise BuildError("f2py needs Python's header files; on Debian and Ubuntu, install python3-dev")
        sources.compile(folder, "-O2")
        names = [f"ours{index}.f90" for index in range(len(ours))]
        for name, text in zip(names, ours, strict=True):
            (folder / name).write_text(text, encoding="utf-8")
        run_tool(
            folder, sys.executable, "-m", "numpy.f2py", names[-1], "-m", MODULE, "--lower", "only:", *routines, ":"
        )
        includes = [f"-I{path}" for path in (sysconfig.get_path("include"), np.get_include(), f2py.get_include())]
        gfortran(folder, "-c", "-w", *includes, f"{MODULE}module.c", Path(f2py.get_include(), "fortranobject.c"))
        gfortran(folder, "-c", "-w", "-O2", "-fstack-arrays", "-ffree-line-length-none", *names)
        shared = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
        libraries = [flag for flag in sources.flags if flag.startswith(("-l", "-L", "-Wl,", "-fopenmp"))]
        gfortran(None, *shared, *sorted(folder.glob("*.o")), *libraries, "-o", folder / f"{MODULE}.so")
        try:
            run_tool(folder, sys.executable, "-c", f"import {MODULE}")
        except BuildError as error:
            raise BuildError(
                f"the routine cannot be loaded; is a source missing? {str(error).splitlines()[-1]}"
            ) from None
        for path in folder.iterdir():
            if path.is_file() and path.suffix != ".so":
                path.unlink()

    content = sources.fingerprint, ours, sysconfig.get_config_var("EXT_SUFFIX"), np.__version__
    return cached("legacy", content, build)
