"""Keeps the outcomes of work units on disk. A method resumes by running again, and finding them there."""

import hashlib
import io
import json
import shutil
import threading
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from planktune.core.files import write_whole
from planktune.core.plain import decode, encode

AT_RISK = 1.0  # seconds of finished work that a kill may lose


class Call(NamedTuple):
    """One call of `map_units`."""

    outcomes: dict[int, Any]  # from earlier runs, by unit
    keep: Callable[[int, Any, float], None]


class Checkpoints:
    """A folder that serves one method with one set of arguments. A damaged file is passed over.

    A call is known by its label, its units, the call that it is within, and how many such came before it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.reused = 0
        self._stored: dict[str, list[tuple[int, Any, bytes]]] = {}
        self._within = ""
        self._calls = Counter[str]()
        self._waiting: list[tuple[str, int, Any]] = []
        self._raw = bytearray()
        self._seconds = 0.0
        self._lock = threading.RLock()
        files = sorted(folder.glob("*.zip"))
        self._files = max((int(path.stem) for path in files if path.stem.isdecimal()), default=0)
        for path in files:
            with suppress(zipfile.BadZipFile, OSError, EOFError, KeyError, ValueError, RuntimeError):
                self._read(path)

    def _read(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:  # it checks each part's CRC
            entries = json.loads(archive.read("outcomes.json"))
            raw = archive.read("arrays")
        for key, index, outcome in entries:
            self._stored.setdefault(key, []).append((index, outcome, raw))

    @contextmanager
    def call(self, label: str, work: Any, units: Sequence[Any]) -> Iterator[Call]:
        described = [
            self._within,
            label,
            getattr(work, "__qualname__", ""),
            encode(list(units), raw := bytearray(), False),
        ]
        name = hashlib.sha256(json.dumps(described).encode() + raw).hexdigest()[:32]
        self._calls[name] += 1
        key = f"{name}-{self._calls[name]}"
        outcomes = {}
        for index, outcome, arrays in self._stored.pop(key, ()):
            with suppress(KeyError, TypeError, ValueError, AttributeError):
                outcomes[index] = decode(outcome, arrays)
        self.reused += len(outcomes)
        before = self._within
        self._within = key
        try:
            yield Call(outcomes, partial(self._keep, key))
        finally:
            self._within = before

    def _keep(self, key: str, index: int, outcome: Any, seconds: float) -> None:
        with self._lock:
            size = len(self._raw)
            try:
                self._waiting.append((key, index, encode(outcome, self._raw)))
            except TypeError as error:
                del self._raw[size:]
                warnings.warn(f"this work is not checkpointed, since {error}", stacklevel=1)
            self._seconds += seconds
            if self._seconds >= AT_RISK:
                self.close()

    def discard(self) -> None:
        """For when the method's own result is safe."""
        self._waiting = []
        shutil.rmtree(self.folder, ignore_errors=True)

    def close(self) -> None:
        """Write what is waiting. More may be kept after this."""
        with self._lock:
            waiting = self._waiting
            raw = self._raw
            self._waiting = []
            self._raw = bytearray()
            self._seconds = 0.0
            if waiting:
                with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                    archive.writestr("outcomes.json", json.dumps(waiting))
                    archive.writestr("arrays", raw)
                self._files += 1
                self.write(f"{self._files:06}.zip", content.getbuffer())

    def write(self, name: str, content: memoryview) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_whole(self.folder / name, content)
