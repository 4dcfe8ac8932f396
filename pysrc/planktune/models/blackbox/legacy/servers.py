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

import numpy as np

from planktune.core.arrays import Floats
from planktune.models.blackbox.legacy.wrap import LIBRARY, Library
from planktune.models.blackbox.opaque import Failures
from planktune.models.blackbox.worker import Pool, Program

SERVER = Path(__file__).with_name("server.py")
FEWEST_OUTPUTS = 64
_living: "weakref.WeakValueDictionary[tuple[Any, ...], Servers]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Servers(Pool):
    """A run's first value is the number of its call, which the server reads from a file in `folder`."""

    def __init__(self, program: Program, library: Library) -> None:
        super().__init__(program)
        self.folder = Path(tempfile.mkdtemp(prefix="planktune-"))
        Finalize(self, partial(shutil.rmtree, self.folder, ignore_errors=True), exitpriority=0)
        (self.folder / LIBRARY).write_bytes(library.code)
        job = {"folder": str(self.folder), "import_path": [os.path.abspath(entry) for entry in sys.path]}
        program.written = {"planktune.job": pickle.dumps(job)}
        program.environment = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # a process that forks has one

    def post(self, call: object, owner: object) -> int:
        """Gives the call's number, which holds for as long as `owner` lives."""
        number = secrets.randbits(52)  # a double holds it exactly
        path = self.folder / str(number)
        path.write_bytes(pickle.dumps(call))
        Finalize(owner, partial(path.unlink, missing_ok=True))
        return number

    def call(self, number: int, settings: Floats) -> tuple[Floats, Failures]:
        """One run for each row of `settings`. Each answer is padded with zeros."""
        return self.run(np.hstack([np.full((len(settings), 1), number), settings]))


def servers_for(name: str, library: Library, files: Sequence[Path], time_limit: float, outputs: int) -> Servers:
    """Those that are in use already, unless `files` have changed since. They end with their last user."""
    room = max(FEWEST_OUTPUTS, 1 << (outputs - 1).bit_length())
    stats = [(path, path.stat()) for top in files for path in (top, *sorted(top.rglob("*"))) if path.exists()]
    stamps = tuple((path, stat.st_mtime_ns, stat.st_size) for path, stat in stats)
    key = os.getpid(), name, library.name, stamps, time_limit, room
    with _lock:
        if (servers := _living.get(key)) is None:
            program = Program(name, [sys.executable, "-P", str(SERVER)], files, time_limit, room)
            servers = _living[key] = Servers(program, library)
    return servers
