"""Runs Tapenade on a model's routines. The build imports this module, so it needs no NumPy."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from planktune.core.exceptions import BuildError
from planktune.models.card import Card
from planktune.models.kernels.gfortran.codegen import routines_in, types_module

# Naming the inputs as outputs too makes their adjoints accumulate.
MODES = {
    "tangent_d": (
        ("-d", "-tgtmodulename", "_d", "-o", "tangent"),
        {"rates": "(dx)/(x,p,f)", "step": "(next)/(x,p,f)", "observe": "(y)/(x,p,f)", "initialise": "(x)/(x,p)"},
    ),
    "adjoint_b": (
        ("-b", "-adjmodulename", "_b", "-o", "adjoint"),
        {
            "rates": "(dx,x,p,f)/(x,p,f)",
            "step": "(next,x,p,f)/(x,p,f)",
            "observe": "(y,x,p,f)/(x,p,f)",
            "initialise": "(x,p)/(x,p)",
        },
    ),
}
# Keep every argument and every component, used or not, since the lane adaptors pass them all.
OPTIONS = ("-fixinterface", "-nooptim", "difftypes")
# A run is too short to repay Java's optimising compiler, or its parallel collector.
JAVA = ("-java", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
# All that Tapenade may know of pt_math: it must take exp for the intrinsic.
MATH = "module pt_math\n  integer, parameter :: dp = kind(1.0d0)\nend module\n"
MOST_SECONDS = 600


def source_hash(card: Card, source: str) -> str:
    """A hash of all that Tapenade's output depends on."""
    return hashlib.sha256(repr((MODES, OPTIONS, MATH, types_module(card), source)).encode()).hexdigest()


class Unavailable(BuildError):
    """Tapenade did not start, which says nothing about the model."""


def derivatives(card: Card, source: str, *options: str) -> dict[str, str]:
    """The texts of the tangent and the adjoint, by file name. Each byte is one character."""
    program = shutil.which("tapenade")
    if program is None:
        raise Unavailable("there is no `tapenade` on PATH; see https://team.inria.fr/ecuador/en/tapenade/")
    files = {"math.f90": MATH, "types.f90": types_module(card), "rates.f90": source}

    def run(stem: str) -> str:
        flags, heads = MODES[stem]
        head = " ".join(f"{card.name}_model.{name}{heads[name]}" for name in routines_in(card, source))
        command = [os.path.abspath(program), *JAVA, *flags, *OPTIONS, *options, "-head", head, *files]
        with tempfile.TemporaryDirectory() as scratch:
            for name, text in files.items():
                Path(scratch, name).write_text(text, encoding="utf-8")
            try:
                done = subprocess.run(command, cwd=scratch, capture_output=True, timeout=MOST_SECONDS, check=False)
            except (OSError, subprocess.TimeoutExpired) as error:
                raise Unavailable(f"Tapenade did not run to its end: {error}") from None
            printed = (done.stdout + done.stderr).decode(errors="replace")
            if done.returncode and "TAPENADE_HOME=" not in printed:
                raise Unavailable(f"Tapenade did not start: {printed[-1000:].strip()}")
            # It can exit with 0 after a parse failure, or with a function left undifferentiated.
            output, messages = Path(scratch, f"{stem}.f90"), Path(scratch, f"{stem}.msg")
            report = messages.read_text(errors="replace") if messages.exists() else ""
            faults = "\n".join(re.findall(r".*\((?:AD09|RD\d+)\).*", report))
            if stuck := re.search(r"Syntax error at line (\d+) in rates\.f90", report):
                near = source.split("\n")[max(int(stuck[1]) - 2, 0) : int(stuck[1])]
                faults = "\n  ".join(["It cannot read the Fortran at the end of:", *near])
            if done.returncode or faults or not output.exists():
                raise BuildError(
                    f"Tapenade could not differentiate {card.name}:\n{(faults or report + printed)[:2000]}"
                )
            return output.read_text(encoding="latin-1")

    with ThreadPoolExecutor() as pool:
        return {f"{stem}.f90": text for stem, text in zip(MODES, pool.map(run, MODES), strict=True)}


def differentiate(card: Card, source: str, target: Path) -> None:
    """Write the tangent and the adjoint into `target`, with the hash of their sources."""
    texts = derivatives(card, source)
    target.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (target / name).write_text(text, encoding="latin-1")
    (target / "sources.sha256").write_text(source_hash(card, source) + "\n")
