"""A user's Fortran as one text, which remembers the file and line that each of its lines came from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from planktune.core.exceptions import InputError
from planktune.models.kernels.libraries import installed

MOST_BYTES = 2**22
MOST_FILES = 1000
INCLUDE = re.compile(r"""\s*include\s*(["'])(.+?)\1\s*(!.*)?$""", re.IGNORECASE)
FORMULATIONS = re.compile(r"^[^!\n]*\buse\b[^!\n]*\bpt_formulations\b", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Source:
    """What the compiler sees as rates.f90."""

    path: Path
    text: str
    places: list[tuple[Path, int]]

    def located(self, messages: str) -> str:
        """gfortran's messages, with the user's own files and line numbers."""
        lines, ours = [], False
        for line in messages.split("\n"):
            if found := re.match(r"(\S+\.[fF]90):(\d+)", line):
                ours = found[1] == "rates.f90"
                if ours:
                    line = "{}:{}".format(*self._place(found[2])) + line[found.end() :]
            elif ours and (found := re.match(r" *(\d+)(?= \|)", line)):
                line = f"{self._place(found[1])[1]:>{found.end()}}{line[found.end() :]}"
            lines.append(line)
        at_run_time = r"At line (\d+) of file rates\.f90"
        return re.sub(at_run_time, lambda found: "At {}:{}".format(*self._place(found[1])), "\n".join(lines))

    def _place(self, number: str) -> tuple[Path, int]:
        return self.places[min(int(number), len(self.places)) - 1]


def formulations_file() -> Path:
    return installed("share", "fortran", "formulations", "formulations.f90")


def read_source(path: Path) -> Source:
    """The file, with all that it includes in place, and after the standard formulations if it uses them."""
    lines = list(_Reader(path.parent).lines(path))
    if FORMULATIONS.search("\n".join(line for line, _ in lines)):
        library = formulations_file()
        lines = [*_Reader(library.parent).lines(library), *lines]
    return Source(path, "".join(f"{line}\n" for line, _ in lines), [place for _, place in lines])


@dataclass
class _Reader:
    folder: Path
    size: int = 0
    files: int = 0

    def lines(
        self, path: Path, within: tuple[Path, ...] = (), where: str = ""
    ) -> Iterator[tuple[str, tuple[Path, int]]]:
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MOST_BYTES + 1)
        except (OSError, ValueError) as error:
            raise InputError(f"{where}cannot read the model's source: {error}") from None
        if path.resolve() in within:
            raise InputError(f"{where}{path} includes itself")
        self.size, self.files = self.size + len(text), self.files + 1
        if self.size > MOST_BYTES or self.files > MOST_FILES or len(within) > 50:
            raise InputError(
                f"{where}a source may have at most {MOST_BYTES:,} characters, in {MOST_FILES:,} files nested 50 deep"
            )
        for number, line in enumerate(text.split("\n"), 1):
            if found := INCLUDE.match(line):
                # gfortran looks beside the main file; people also expect it to look beside the one that includes.
                folder = self.folder if (self.folder / found[2]).exists() else path.parent
                yield from self.lines(folder / found[2], (*within, path.resolve()), f"{path}:{number}: ")
            else:
                yield line, (path, number)
