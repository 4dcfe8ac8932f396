"""The processes that run a wrapped routine. All its plans share them, since a filter has a plan for each leg."""

import os
import pickle
import secrets
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from planktune.models.blackbox.legacy.wrap import SERVER
from planktune.models.blackbox.worker import Pool, Program

FEWEST_OUTPUTS = 64
_living: "weakref.WeakValueDictionary[tuple[Any, ...], Servers]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Servers(Pool):
    """A run's first value is the number of its call, which the server reads from a file in `folder`."""

    def __init__(self, program: Program, library: Path, solver: bool) -> None:
        super().__init__(program)
        self.folder = Path(tempfile.mkdtemp(prefix="planktune-"))
        Finalize(self, partial(shutil.rmtree, self.folder, ignore_errors=True), exitpriority=0)
        job = {"library": str(library), "solver": solver, "calls": str(self.folder)}
        program.written = {"planktune.job": pickle.dumps(job)}
        program.environment = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # a process that forks has one

    def post(self, call: dict[str, Any], owner: object) -> int:
        """Gives the call's number, which holds for as long as `owner` lives."""
        number = secrets.randbits(52)  # a double holds it exactly
        path = self.folder / str(number)
        path.write_bytes(pickle.dumps(call))
        Finalize(owner, partial(path.unlink, missing_ok=True))
        return number


def servers_for(
    name: str, library: Path, solver: bool, files: Sequence[Path], time_limit: float, outputs: int
) -> Servers:
    """Those that are in use already, unless `files` have changed since. They end with their last user."""
    room = max(FEWEST_OUTPUTS, 1 << (outputs - 1).bit_length())
    stats = [(path, path.stat()) for top in files for path in (top, *sorted(top.rglob("*"))) if path.exists()]
    stamps = tuple((path, stat.st_mtime_ns, stat.st_size) for path, stat in stats)
    key = os.getpid(), name, library, stamps, time_limit, room
    with _lock:
        if (found := _living.get(key)) is None:
            program = Program(name, [sys.executable, "-P", str(SERVER)], files, time_limit, room)
            found = _living[key] = Servers(program, library, solver)
    return found
