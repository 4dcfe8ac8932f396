"""Deals parameters out to a program's own input files: namelists, YAML, or any text with placeholders."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from planktune.core.exceptions import InputError, unknown
from planktune.models.blackbox.external.editing import InputFile, Number
from planktune.models.blackbox.external.namelist import Namelist
from planktune.models.blackbox.external.yaml_file import Yaml

PLACEHOLDER = re.compile(r"\{\{\s*([^{}:\s]+)\s*(?::((?:\s*+[^{}\s])*+))?\s*\}\}")

Places = Mapping[str, str | Sequence[str]]
Listing = dict[InputFile, list[tuple[str, Number]]]


class Template(InputFile):
    """Text with `{{name}}` or `{{name:10.4f}}` in place of numbers."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.name = path.stem

    def numbers(self) -> Iterator[tuple[str, Number]]:
        """All the placeholders of one name count as one number, whose text is that name."""
        for name, layout in PLACEHOLDER.findall(self.source):
            if not re.fullmatch(r"|\d{0,2}\.\d{1,2}[eEfFgG]", layout):
                raise InputError(f"{self.path}: write the format of {name} like 10.4f or 12.5e, not {layout!r}")
            yield name, Number(0, 0, name)

    def text(self, values: Mapping[str, float]) -> str:
        def filled(placeholder: re.Match[str]) -> str:
            name, layout = placeholder.groups("")
            text = format(float(values[self.chosen[Number(0, 0, name)]]), layout)
            width = layout.partition(".")[0]
            if width and len(text) > int(width):
                raise OverflowError(f"{name} = {text} is wider than its {width} columns in {self.name}")
            return text

        return PLACEHOLDER.sub(filled, self.source)


def read_input(path: Path) -> InputFile:
    if not path.is_file():
        raise InputError(f"the input {path} is not a file")
    kinds: dict[str, type[InputFile]] = {".tpl": Template, ".yaml": Yaml, ".yml": Yaml}
    return kinds.get(path.suffix.lower(), Namelist)(path)


def assign(files: Sequence[InputFile], places: Places) -> dict[str, list[float]]:
    """Tell the files where each parameter goes, and give the values that they have there now.

    A place is the end of a path such as `file/group/name(2)`. A parameter may have several.
    """
    wanted = [(name, place) for name, given in places.items() for place in _listed(name, given)]
    listing = {file: list(file.numbers()) for file in files}
    absent = [place for _, place in wanted if not _matches(listing, place)]
    for place in absent:
        listing = _with_entry(listing, place)
    values: dict[str, list[float]] = {name: [] for name in places}
    for name, place in wanted:
        matches = _matches(listing, place)
        if len(matches) > 1 and not all(isinstance(file, Template) for file, _ in matches):
            paths = list(matches.values())
            raise InputError(
                f"{place} could be {' or '.join(paths[:5])}; choose as in places={{{name!r}: {paths[0]!r}}}, or list "
                "several there"
            )
        for (file, number), path in matches.items():
            if file.chosen.setdefault(number, name) != name:
                raise InputError(f"{file.chosen[number]} and {name} both go to {path}")
            if place not in absent and not isinstance(file, Template):
                values[name].append(number.value)
    for file, numbers in listing.items():
        unfilled = [name for name, number in numbers if isinstance(file, Template) and number not in file.chosen]
        if unfilled:
            raise unknown("parameter", unfilled[0], places, str(file.path))
    return values


def _listed(name: str, given: str | Sequence[str]) -> list[str]:
    places = list(given) if isinstance(given, list | tuple) else [given]
    if not places or not all(isinstance(place, str) for place in places):
        raise InputError(f"the place of {name} must be like 'group/name', or a list of those, not {given!r:.60}")
    return list(map(str, places))


def _matches(listing: Listing, place: str) -> dict[tuple[InputFile, Number], str]:
    """The numbers at a place, each with its whole path."""
    matches: dict[tuple[InputFile, Number], str] = {}
    for file, numbers in listing.items():
        for path, number in numbers:
            if file.ends_with(path, place):
                matches.setdefault((file, number), f"{file.name}/{path}")
    return matches


def _with_entry(listing: Listing, place: str) -> Listing:
    """The listing after an entry is written for a value that the files leave at the program's default."""
    if _matches(listing, place):
        return listing
    takers = [file for file in listing if file.add(place)]
    if len(takers) > 1:
        raise InputError(
            f"{place} could be added to {takers[0].name} or {takers[1].name}; give its place as "
            f"'{takers[0].name}/{place}'"
        )
    extended = listing | {file: list(file.numbers()) for file in takers}
    if not _matches(extended, place):
        raise _not_found(listing, place)
    return extended


def _not_found(listing: Listing, place: str) -> InputError:
    first_paths = {(file, number): path for file, numbers in listing.items() for path, number in reversed(numbers)}
    error = unknown("number in the input files for", place, list(first_paths.values())[:-10_000:-1])
    return InputError(f"{error}. If the files leave it at the program's default, write it into one of them")
