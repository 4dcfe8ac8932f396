"""Finds the numbers in Fortran's namelists, by the rules of Fortran 2018, section 13.11.

Also read are the older forms `$group ... $end` and `&end`, and MITgcm's `#` comments and closing `&`.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from planktune.core.exceptions import InputError
from planktune.models.blackbox.external.editing import InputFile, Number

MOST_VALUES = 10**6  # that a namelist's repeat counts stand for

_PART = r"[a-z]\w*+(?:\s*+\([-+\d\s:,]*+\))*+"
_DESIGNATOR = rf"{_PART}(?:\s*+%\s*+{_PART})*+"
_GROUP = re.compile(r"(?i)[ \t\ufeff]*+[&$](?!end\b)([a-z]\w*)")
_TOKEN = re.compile(
    rf"""(?imx)
    (?P<blank> ^[ \t]*+\#.* | !.* | [ \t\r\f]++ | \n )
    | (?P<end> / | [&$]end\b | [&$](?![a-z]) | (?=[&$]) | \Z )
    | (?P<comma> [,;] )
    | (?P<designator> {_DESIGNATOR} ) (?:\s|!.*+)*+ =
    | (?P<nulls> \d++ ) \* (?=[\s,;/!])
    | (?: (?P<repeats> \d++ ) \* )? (?P<value> (?:'[^']*+')++ | (?:"[^"]*+")++ | \([^()]*+\) | [^\s,;/!&$='"]++ )
    """
)
_NUMBER = re.compile(r"(?i)[-+]?(\d++(\.\d*+)?|\.\d++)([edq][-+]?\d++|[-+]\d++)?", re.ASCII)


@dataclass
class _Assignment:
    """A name, and its values in order; None is one that is left out."""

    designator: str
    values: list[Number | None] = field(default_factory=list)


@dataclass
class _Group:
    name: str
    assignments: list[_Assignment] = field(default_factory=list)
    end: int = 0  # where its closing mark is


class Namelist(InputFile):
    def numbers(self) -> Iterator[tuple[str, Number]]:
        for names, group in self._named_groups():
            for path, number in _numbers_in(group).items():
                for name in names:
                    yield f"{name}/{path}", number

    def spelt(self, path: str) -> str:
        return super().spelt(path).lower()

    def add(self, place: str) -> bool:
        """The entry comes last in its group, so that it overrules a list which holds the same element."""
        steps = self.spelt(place).removeprefix(f"{self.spelt(self.name)}/").split("/")
        groups = [group for names, group in self._named_groups() if steps[0] in names]
        designator = "%".join(steps[1:])
        if len(groups) != 1 or not re.fullmatch(_DESIGNATOR, designator) or ":" in designator:
            return False
        # An entry that is there already, but was not found as a number, is text, a list or the like.
        if any(re.match(rf"{re.escape(designator)}($|[(%])", given.designator) for given in groups[0].assignments):
            return False
        line_start = self.source.rfind("\n", 0, groups[0].end) + 1
        if self.source[line_start : groups[0].end].strip():
            self.insert(groups[0].end, f"\n {designator} = 0,\n")
        else:
            self.insert(line_start, f" {designator} = 0,\n")
        return True

    def _named_groups(self) -> Iterator[tuple[list[str], _Group]]:
        """A group that is there several times is also `group(1)`, `group(2)` and so on."""
        groups = self._groups()
        totals = Counter(group.name for group in groups)
        seen: Counter[str] = Counter()
        for group in groups:
            seen[group.name] += 1
            numbered = [f"{group.name}({seen[group.name]})"] if totals[group.name] > 1 else []
            yield [*numbered, group.name], group

    def _groups(self) -> list[_Group]:
        """A group opens at the start of a line, or right after another. Any other text between groups is a remark."""
        groups = []
        at = 0
        room = MOST_VALUES
        while at < len(self.source):
            if opening := _GROUP.match(self.source, at):
                groups.append(_Group(opening[1].lower()))
                at = self._read_group(groups[-1], opening.end(), room)
                room -= sum(len(assignment.values) for assignment in groups[-1].assignments)
            else:
                at = self.source.find("\n", at) + 1 or len(self.source)
        if not groups:
            raise InputError(
                f"{self.path} has no namelist; the name of a YAML file ends in .yaml, and a template's in .tpl"
            )
        return groups

    def _read_group(self, group: _Group, at: int, room: float) -> int:
        """Fill in a group from the text at a position, with at most `room` values. Gives the position after it."""
        after_value = False
        while token := _TOKEN.match(self.source, at):
            kind = token.lastgroup
            if kind == "end":
                group.end = at
                return token.end()
            if kind == "designator":
                group.assignments.append(_Assignment("".join(token[kind].lower().split())))
                after_value = False
            elif kind == "comma":
                if group.assignments and not after_value:
                    group.assignments[-1].values.append(None)
                after_value = False
            elif kind != "blank":
                if not group.assignments:
                    break
                room -= (repeats := float(token["repeats"] or token["nulls"] or 1))
                if room < 0:
                    raise InputError(f"{self.path}: its repeat counts stand for more than {MOST_VALUES:,} values")
                group.assignments[-1].values += _values(token, int(repeats))
                after_value = True
            at = token.end()
        line = self.source.count("\n", 0, at) + 1
        rest = self.source[at : at + 40].partition("\n")[0]
        raise InputError(f"{self.path}, line {line}: {rest!r} cannot be read as a part of the namelist {group.name}")


def _values(token: re.Match[str], repeats: int) -> list[Number | None]:
    if token["value"] is None:
        return [None] * repeats
    return [Number(*token.span(), token["value"], repeats, position) for position in range(repeats)]


def _numbers_in(group: _Group) -> dict[str, Number]:
    """By path. Of two assignments to one element, the later holds.

    Only the program knows whether `a(1) = 2., 3.` runs on into a(2), or fills the components of a derived type. So
    the 3 is both `a(2)` and `a(1)/2`; and it is only the latter where the values are not all numbers.
    """
    numbers: dict[str, Number] = {}
    for assignment in group.assignments:
        name = assignment.designator.replace("%", "/")
        given = {order: value for order, value in enumerate(assignment.values, 1) if value is not None}
        numeric = {order: value for order, value in given.items() if _NUMBER.fullmatch(value.text)}
        is_list = max(given, default=0) > 1
        is_structure = len(numeric) < len(given) and name.endswith(")") and ":" not in name
        if given:
            numbers.pop(re.sub(r"\([^()]*\)$", "", name), None)
        if not is_list and 1 in numeric and ":" not in name:
            numbers[name] = numeric[1]
        if not is_structure:
            elements = zip(range(1, len(assignment.values) + 1), _elements(name), strict=False)
            numbers |= {element: numeric[order] for order, element in elements if order in numeric}
        if is_list:
            numbers |= {f"{name}/{order}": value for order, value in numeric.items()}
    return numbers


def _elements(name: str) -> Iterator[str]:
    """The elements that values fill in turn: those of a section, or else those from the named one on.

    A lower bound that is not written is taken to be 1.
    """
    section = re.search(r"\(([^()]*:[^()]*)\)", name)
    subscripts = section or re.search(r"\(([^()]*)\)$", name)
    if subscripts is None:
        yield from (f"{name}({index})" for index in itertools.count(1))
        return
    axes = subscripts[1].split(",")
    if section is None:
        axes[0] += ":"
    try:
        ranges = [_indices(axis) for axis in axes]
    except ValueError:  # no subscript, such as 1-2; the program is the one to refuse that
        return
    for order in itertools.count():
        indices = []
        for along in ranges:  # the first index runs fastest
            order, position = divmod(order, len(along))
            indices.append(str(along[position]))
        if order:
            return
        yield f"{name[: subscripts.start()]}({','.join(indices)}){name[subscripts.end() :]}"


def _indices(subscript: str) -> range:
    """Of `2`, `2:5`, `5:1:-2` or `:`."""
    if ":" not in subscript:
        return range(int(subscript), int(subscript) + 1)
    first, last, stride = (*subscript.split(":"), "")[:3]
    start = int(first or 1)
    step = int(stride or 1)
    stop = int(last) + (1 if step > 0 else -1) if last else start + step * MOST_VALUES
    if not (indices := range(start, stop, step)[:MOST_VALUES]):
        raise ValueError("the section is empty")
    return indices
