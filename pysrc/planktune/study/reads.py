"""What steps turn out to read as they run. A key cannot know of that, so it is stored with the work and checked."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from planktune.core.checkpoints import Checkpoints
from planktune.core.files import digest, write_whole
from planktune.core.watch import Opened, watching
from planktune.study import unnamed
from planktune.study.steps import Step

ABSENT = "absent"
CHANGED = "changed while it was read"  # no file ever has this hash, so such work is never used again


class Reads:
    """The files that the study's Python has read in this run. It may keep any of them for a later step."""

    def __init__(self, written: set[str]) -> None:
        self.written = written  # by the code itself, or by its programs
        self.hashes: dict[str, str] = {}
        self._opened = Opened()
        self._began = 0.0
        self._digests: dict[tuple[str, int, int], str] = {}

    def inputs(self, step: Step) -> dict[str, str]:
        """All that the step's work so far depends on."""
        if not step.runs_python:
            return step.inputs
        self._take_in_opened()
        return step.inputs | step.fingerprints | dict(sorted(self.hashes.items()))

    def accept(self, step: Step, recorded: Mapping[str, str]) -> bool:
        """Whether work with these `recorded` inputs still holds. If so, they count as read in this run."""
        known = step.inputs | step.fingerprints
        if any(value != (known.get(name) or self._hash(name)) for name, value in recorded.items()):
            return False
        self.hashes = {name: value for name, value in recorded.items() if name not in known} | self.hashes
        return True

    @contextmanager
    def during(self, step: Step) -> Iterator[None]:
        if not step.runs_python:
            yield
            return
        self._began = unnamed.mark_time()
        with watching() as self._opened:
            yield

    def _take_in_opened(self) -> None:
        self.written |= self._opened.written
        for path in unnamed.users_files(Opened(self._opened.read, self.written)):
            if not unnamed.changed_since(self._began, path):
                value = self._hash(path)
                self.hashes[path] = value if self.hashes.get(path, value) == value else CHANGED
            elif not unnamed.is_temporary(path):  # else it is a program's output
                self.hashes[path] = CHANGED

    def _hash(self, path: str) -> str:
        if not os.path.isfile(path):
            return ABSENT
        status = os.stat(path)
        version = path, status.st_mtime_ns, status.st_size
        if version not in self._digests:
            self._digests[version] = digest(path)
        return self._digests[version]


class StepCheckpoints(Checkpoints):
    """Checkpoints that are dropped once a file that their work read has changed."""

    def __init__(self, folder: Path, step: Step, reads: Reads) -> None:
        self.step = step
        self.reads = reads
        self.record = folder / "inputs.json"
        if self.record.exists() and not self._holds():
            shutil.rmtree(folder)
        super().__init__(folder)

    def _holds(self) -> bool:
        with suppress(ValueError):  # it was damaged
            return self.reads.accept(self.step, json.loads(self.record.read_bytes()))
        return False

    def write(self, name: str, content: memoryview) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_whole(self.record, json.dumps(self.reads.inputs(self.step)).encode())
        super().write(name, content)
