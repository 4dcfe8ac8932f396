"""A program's input file as text, in which single numbers are replaced and all else stays as it is."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from planktune.core.files import read_limited

MOST_BYTES = 2**24


class Number(NamedTuple):
    """Where a number is written. It is the one at `position` among the `repeats` that the span stands for."""

    start: int
    end: int
    text: str
    repeats: int = 1
    position: int = 0

    @property
    def value(self) -> float:
        """Fortran may write an exponent as D+00, Q+00 or just +00."""
        return float(re.sub(r"(?<=[\d.])([dDqQ]|(?=[-+]))", "e", self.text, count=1))


class InputFile(ABC):
    """A file, and the parameter that each chosen number takes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name  # in the folder of a run
        self.source = read_limited(path, MOST_BYTES).decode(errors="surrogateescape")  # any bytes pass through
        self.chosen: dict[Number, str] = {}

    @abstractmethod
    def numbers(self) -> Iterable[tuple[str, Number]]:
        """Each number with its path, such as `group/name(2)`. A number may have several paths."""

    def written(self, value: float) -> str:
        """A real number with all its digits."""
        return repr(value)

    def add(self, place: str) -> bool:
        """Write an entry for a place that has none, if the program refuses misspelt ones. Tells whether it did."""
        return False

    def spelt(self, path: str) -> str:
        """What the spellings of one path have in common."""
        return path.replace(" ", "").replace("%", "/")

    def ends_with(self, path: str, place: str) -> bool:
        return self.spelt(f"/{self.name}/{path}").endswith(self.spelt(f"/{place}"))

    def insert(self, at: int, text: str) -> None:
        """The line breaks in `text` become the file's own."""
        line_end = "\r\n" if "\r\n" in self.source else "\n"
        self.source = self.source[:at] + text.replace("\n", line_end) + self.source[at:]

    def text(self, values: Mapping[str, float]) -> str:
        """The file with the values put in."""
        by_span = defaultdict(list)
        for number in sorted(self.chosen):
            by_span[number.start, number.end].append(number)
        parts = []
        done = 0
        for (start, end), numbers in by_span.items():
            parts += [self.source[done:start], self._replacement(numbers, values)]
            done = end
        return "".join(parts) + self.source[done:]

    def _replacement(self, numbers: list[Number], values: Mapping[str, float]) -> str:
        """The text for one span. A repeat count is split around the values that change: `2*1.0, 0.5, 1.0`."""
        start, end, old, repeats, _ = numbers[0]
        items = []
        done = 0
        for number in numbers:
            value = float(values[self.chosen[number]])
            if value == number.value:
                continue
            # Where the file has a whole number, the program may be reading an integer.
            is_integer = old.lstrip("+-").isdecimal() and value.is_integer() and abs(value) < 2**31
            items += _repeated(old, number.position - done)
            items.append(str(int(value)) if is_integer else self.written(value))
            done = number.position + 1
        return ", ".join(items + _repeated(old, repeats - done)) if items else self.source[start:end]


def _repeated(text: str, count: int) -> list[str]:
    return [f"{count}*{text}"] if count > 1 else [text] * count
