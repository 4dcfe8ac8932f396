"""Keeps what the compiler and other tools make, by its content."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from planktune.core.exceptions import BuildError
from planktune.models.kernels.gfortran.toolchain import find_compiler

CHECKSUM = "checksum"  # the file that holds that of all the others in an entry


def cache_folder() -> Path:
    return Path(os.environ.get("PLANKTUNE_CACHE") or Path.home() / ".cache" / "planktune").absolute()


@contextmanager
def workshop(files: Mapping[str, str]) -> Iterator[Path]:
    """A private folder that holds these texts. It lies in the cache, so a finished entry moves there in one step."""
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
    """A folder that is filled once for each `content`, compiler and other `tools`, and again if it is damaged."""
    stem = f"{name}-{_digest(content)}"
    compiler = find_compiler()
    entry = cache_folder() / f"{stem}-{_digest(*map(_identity, [compiler, *tools]))[:8]}"
    if compiler is None:  # as on a cluster's compute nodes; the newest that any tools made will do
        entry = max(filter(_is_whole, cache_folder().glob(f"{stem}-*")), key=os.path.getmtime, default=entry)
    if not _is_whole(entry):
        with workshop({}) as scratch:
            draft = scratch / "new"
            draft.mkdir()
            fill(draft)
            (draft / CHECKSUM).write_bytes(_checksum(draft))
            _install(draft, entry)
    return entry


def _install(draft: Path, entry: Path) -> None:
    """Other processes may do the same at once; the first one's entry stays."""
    if entry.exists() and not _is_whole(entry):
        with suppress(OSError):
            entry.rename(draft.with_name("damaged"))
    try:
        draft.rename(entry)
    except OSError as error:
        if not _is_whole(entry):
            raise BuildError(f"cannot replace {entry} ({error}); name another folder in PLANKTUNE_CACHE") from None


def _is_whole(entry: Path) -> bool:
    try:
        return (entry / CHECKSUM).read_bytes() == _checksum(entry)
    except OSError:
        return False


def _checksum(entry: Path) -> bytes:
    files = sorted(path for path in entry.iterdir() if path.is_file() and path.name != CHECKSUM)
    return _digest([(path.name, hashlib.sha256(path.read_bytes()).digest()) for path in files]).encode()


def _digest(*content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:24]


def _identity(program: str | None) -> tuple[object, ...]:
    """Changes when a program is replaced. Asking it for its version would take longer than loading a model."""
    if program is None:
        return ()
    status = os.stat(program)
    return os.path.realpath(program), status.st_size, status.st_mtime_ns
