"""The worker for wrapped routines, which speaks as external/worker.py describes. It is run as a script.

It loads the routine, but never calls it: each run happens in a forked copy of this process. So each starts from the
same COMMON blocks and SAVE variables, and STOP or a crash ends only that copy. It imports nothing of planktune.
"""

import bisect
import ctypes
import functools
import importlib
import mmap
import os
import pickle
import shutil
import signal
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DONE, FAILED, MISUSED = range(3)
HEADER = struct.Struct("5q")
STIFF = 1  # a status of fortran/link/desolve.f90
KEPT = 16  # calls; the memory of each makes a fork slower
LIBC = ctypes.PyDLL(None)  # its fork skips Python's own work around one, which only threads need


class Failed(Exception):
    status = FAILED


def shared_like(array: Any) -> Any:
    """An array that a forked child can fill. The spare room takes small overruns."""
    return np.frombuffer(mmap.mmap(-1, array.nbytes + 4096), array.dtype, array.size)


class Server:
    """`job` is made by legacy/servers.py."""

    def __init__(self, job: dict[str, Any]) -> None:
        sys.path.insert(0, job["library"])
        self.wrapped, self.job = importlib.import_module("wrapped"), job
        self.call = functools.lru_cache(KEPT)(self.read)
        self.returned = shared_like(np.zeros(1))
        self.home = Path.cwd()
        self.listing: Any = None

    def read(self, number: int) -> tuple[dict[str, Any], list[Any]]:
        """A Call of legacy/runs.py, and room for its arguments."""
        call = pickle.loads(Path(self.job["calls"], str(number)).read_bytes())
        return call, [shared_like(array) for array in call["arrays"]]

    def run(self, number: int, settings: Any) -> Any:
        call, arrays = self.call(number)

        def attempt(work: Callable[[], object]) -> None:
            for array, first in zip(arrays, call["arrays"], strict=True):
                array[:] = first
            for index, places, columns in call["writes"]:
                arrays[index][places] = settings[columns]
            self.apart(work)

        attempt(lambda: self.wrapped.pt_call(*arrays))
        if self.job["solver"] and arrays[0][0] == STIFF:
            importlib.import_module("scipy.integrate")
            attempt(lambda: self.lsoda(*arrays))
        if call["status"] is not None and (status := arrays[call["status"]][0]):
            failure = Failed("" if self.job["solver"] else f"it returned the status {status}")
            failure.status = MISUSED if self.job["solver"] and status == MISUSED else FAILED
            raise failure
        return np.concatenate([arrays[index][places] for index, places in call["reads"]])

    def apart(self, work: Callable[[], object]) -> None:
        self.fresh_folder()
        self.returned[0] = 0
        child = LIBC.fork()
        if child == 0:
            try:
                work()
                self.returned[0] = 1
            except BaseException as error:
                print(error, file=sys.stderr)
            finally:
                os._exit(0)
        if child < 0:
            raise Failed("no process could be started for it")
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not self.returned[0]:
            raise Failed(
                f"it stopped with status {status}" if status >= 0 else f"it crashed: {signal.strsignal(-status)}"
            )

    def fresh_folder(self) -> None:
        """Runs work on copies of the files, which are renewed whenever a run has touched the folder."""
        folder = self.home / "planktune.run"
        if self.listing is not None and self.listing == listing(folder):
            return
        os.chdir(self.home)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.home, folder, ignore=shutil.ignore_patterns("planktune.run", "planktune.job"))
        os.chdir(folder)
        self.listing = listing(folder)

    def lsoda(self, task: Any, counts: Any, *rest: Any) -> None:
        from scipy.integrate import odeint

        _, table, stops, _, scale, (tolerance,), *_ = rest
        states, times, rates = table.reshape(-1, len(stops))[: counts[0]], stops.tolist(), self.wrapped.pt_rates
        task[0] = 1
        self.wrapped.pt_call(task, counts, *rest)

        def slope(y: Any, t: float) -> Any:
            return rates(bisect.bisect_left(times, t, 1, len(times) - 1), t, y)

        limits = {"rtol": tolerance, "atol": tolerance * scale, "tcrit": stops[1:], "mxstep": 100_000}
        solution, report = odeint(slope, states[:, 0], stops, full_output=True, **limits)
        if report["message"] != "Integration successful.":
            raise Failed(f"LSODA failed: {report['message']}")
        states[:], task[0] = solution.T, 2
        self.wrapped.pt_call(task, counts, *rest)


def listing(folder: Any) -> Any:
    with os.scandir(folder) as entries:
        return {e.name: listing(e) if e.is_dir() else (e.stat().st_mtime_ns, e.stat().st_size) for e in entries}


def main() -> None:
    server = Server(pickle.loads(Path("planktune.job").read_bytes()))
    channel = int(os.environ.pop("PLANKTUNE_SOCKET"))
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as answers:
        while header := requests.read(HEADER.size):
            runs, width, outputs, _, _ = HEADER.unpack(header)
            for row in np.frombuffer(requests.read(8 * runs * width)).reshape(runs, width):
                answer = np.zeros(1 + outputs)
                os.ftruncate(sys.stderr.fileno(), 0)
                try:
                    values = server.run(int(row[0]), row[1:])
                    answer[1 : 1 + len(values)] = values
                except Failed as failure:
                    print(failure, file=sys.stderr, flush=True)
                    answer[0] = failure.status
                answers.write(answer.data)
                answers.flush()
                if answer[0] != DONE:
                    break


if __name__ == "__main__":
    main()
