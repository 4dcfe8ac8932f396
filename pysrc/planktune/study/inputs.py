"""The files that a study names, and their hashes. Paths are relative to the working folder, which is the study's."""

import glob
import hashlib
import importlib.util
import os
import re
import shutil
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from planktune.core.exceptions import InputError, unknown
from planktune.core.files import digest
from planktune.core.watch import Opened
from planktune.models.model import Model
from planktune.models.source import read_sources
from planktune.study import unnamed

CODE = re.compile(r"(.+\.py):(\w+)")
PATTERN = re.compile(r"[*?[]")


@dataclass
class Code:
    """The Python files that a study has run, and the files that they have opened without the study naming them."""

    modules: dict[Path, ModuleType] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)


class Inputs:
    """What one problem or step reads."""

    def __init__(self, python: Code) -> None:
        self.python = python
        self.runs_python = False
        self.hashes: dict[str, str] = {}
        self.read_later: set[str] = set()  # those that are read while a step runs
        self.fingerprints: dict[str, str] = {}

    def note(self, name: str | Path, folders: bool = False, later: bool = False) -> None:
        """Hash the file of that name, if there is one, or those that a pattern such as "out_*.nc" names."""
        path = os.path.normpath(os.path.expanduser(name))
        if os.path.isfile(path):
            path = unnamed.shortened(path)
            self.hashes[path] = digest(path)
            if later:
                self.read_later.add(path)
        elif folders and os.path.isdir(path):
            results = {lock.parent for lock in Path(path).glob("*/**/.lock") if lock.with_name("steps").is_dir()}
            for inner in sorted(Path(path).rglob("*")):
                if inner.is_file() and "__pycache__" not in inner.parts and results.isdisjoint(inner.parents):
                    self.note(inner, later=later)
        elif PATTERN.search(path):
            for match in filter(os.path.isfile, sorted(glob.glob(path))):
                self.note(match, later=later)

    def note_unnamed(self, opened: Opened, began: float) -> None:
        """All that the study's Python files have read so far, since they may keep it for a later call."""
        if not self.runs_python:
            return
        python = self.python
        python.written |= opened.written
        for path in unnamed.users_files(Opened(opened.read, python.written)) - self.hashes.keys():
            if unnamed.changed_since(began, path):  # by a program that the code has run
                python.written.add(os.path.abspath(path))
            else:
                python.read.add(path)
        for path in sorted(python.read):
            self.note(path)

    def note_model(self, model: Model) -> None:
        """Also what the model reads that the study does not name."""
        if model.origin and (card := Path(model.origin)).is_absolute():
            self.note(card)
            sources = read_sources(model.card, card.parent)
            for path in dict.fromkeys(path for source in sources for path, _ in source.places):
                self.note(path)
        library, command, files, templates = model.dependencies
        if library:
            self.hashes[f"library of {model.card.name}"] = library
        if command:
            for word in shutil.which(command[0]) or command[0], *command[1:]:
                self.note(word, later=True)
        for file in files:
            self.note(file, folders=True, later=True)
        for template in templates:
            self.note(template)

    def code(self, reference: str, where: str) -> Any:
        """What "FILE.py:NAME" names. The file runs once, and may import the files beside it."""
        file, _, name = reference.rpartition(":")
        path = Path(file).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"{where}: there is no file {file}")
        modules = self.python.modules
        self.runs_python = True
        if path not in modules:
            modules[path] = ModuleType(f"study_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
            _run(modules[path], path, where)
        self.note(path)
        for key, module in sorted(sys.modules.copy().items()):
            source = getattr(module, "__dict__", {}).get("__file__") or ""
            top = path.parent / key.partition(".")[0]
            if source == f"{top}.py" or source.startswith(f"{top}{os.sep}"):
                self.note(source)
                _send_by_value(module)
        members = vars(modules[path])
        if name not in members:
            raise unknown(f"name in {file} called", name, [key for key in members if key[0] != "_"], where)
        return members[name]


def _run(module: ModuleType, path: Path, where: str) -> None:
    sys.modules[module.__name__] = module
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    try:
        # From the source, since cached bytecode can miss an edit that was made within the same second.
        exec(compile(importlib.util.decode_source(path.read_bytes()), path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = "".join(f", line {line}," for line in lines[-1:])
        raise InputError(f"{where}: {path.name}{place} fails with {type(error).__name__}: {error}") from error
    _send_by_value(module)


def _send_by_value(module: ModuleType) -> None:
    """Workers then need not find the file."""
    import cloudpickle  # type: ignore[import-untyped]

    cloudpickle.register_pickle_by_value(module)
