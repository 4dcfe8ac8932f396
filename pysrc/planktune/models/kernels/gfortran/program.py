"""All the Fortran of one card, as gfortran gets it."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from planktune.models.card import Card
from planktune.models.kernels.gfortran import codegen
from planktune.models.source import Source, formulations_file

TYPES = "types.F90"
SWITCHING = re.compile(
    r"""\b(
        (else)?if | where | while | case | merge | any | all | count | pack | holling_1
        | [ad]?(min|max)(0|1|val|loc)? | d?(abs|sign|dim) | [ad]?mod(ulo)? | floor | ceiling | (a|d|id)?n?int | ifix
    )\s*\(""",
    re.IGNORECASE | re.VERBOSE,
)


def is_switching(line: str) -> bool:
    """Whether a line of Fortran has any word that can make a result jump or kink."""
    return bool(SWITCHING.search(line.partition("!")[0]))


@dataclass(frozen=True)
class Program:
    """The last of `sources` holds the model's module. `derivatives` are Tapenade's texts, by the name of their file."""

    card: Card
    sources: list[Source]
    derivatives: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return self.sources[-1].path

    @property
    def text(self) -> str:
        return self.sources[-1].text

    @property
    def routines(self) -> tuple[str, ...]:
        return codegen.routines_in(self.card, self.text)

    @property
    def has_setup(self) -> bool:
        """Whether the model's module has a `setup` of one argument. If it calls that itself, it is a mere helper."""
        code = re.sub(r"!.*", "", self.text).lower()
        module = re.search(rf"(?ms)^\s*module\s+{self.card.name.lower()}_model\b.*?(^\s*end\s*module|\Z)", code)
        if module is None or re.search(r"\bcall\s+setup\b", module[0]):
            return False
        return bool(re.search(r"\bsubroutine\s+setup\s*\(\s*\w+\s*\)", module[0]))

    @property
    def is_serial(self) -> bool:
        """Whether it may keep values in static memory, and is therefore called for one lane at a time."""
        return self.has_setup or any(source.is_fixed_form for source in self.sources)

    @cached_property
    def may_switch(self) -> bool:
        """Whether any of the user's own lines may."""
        library = formulations_file()
        return any(
            is_switching(line)
            for source in self.sources
            for line, (path, _) in zip(source.text.split("\n"), source.places, strict=False)
            if path != library
        )

    @property
    def dialect(self) -> list[str]:
        """The flags that admit old code."""
        return ["-std=legacy"] if self.is_serial else []

    @property
    def named_sources(self) -> dict[str, Source]:
        """By names of our own, since no user's text goes into a command. The last is rates.f90, or rates.f."""
        stems = [*(f"source{number}" for number in range(1, len(self.sources))), "rates"]
        return {
            stem + (".f" if source.is_fixed_form else ".f90"): source
            for stem, source in zip(stems, self.sources, strict=True)
        }

    @property
    def units(self) -> dict[str, str]:
        """The card's types and then the sources, in the order of compiling."""
        types = f'#include "table/math.f90"\n{codegen.types_module(self.card)}'
        return {TYPES: types} | {name: source.text for name, source in self.named_sources.items()}

    @property
    def files(self) -> dict[str, str]:
        return self.units | self.derivatives

    def located(self, messages: object) -> str:
        """gfortran's messages, with the user's own files and line numbers."""
        text = str(messages)
        for name, source in self.named_sources.items():
            text = source.located(text, name)
        return text
