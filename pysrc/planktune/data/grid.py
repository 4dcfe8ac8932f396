"""The table within the rows of a text file or a worksheet: below any titles, and without empty rows or comments."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, repeat, zip_longest
from typing import Any, NamedTuple

from planktune.core.exceptions import InputError, whole_number
from planktune.data.columns import Table, check_width, ending_above, label, named_columns
from planktune.data.names import mentions, role_of, split_unit, tidy

MOST_TITLE_LINES = 200
SEPARATORS = ",;\t| "
ODD_STARTS = "#\t\xa0 `"  # of a row that may be a comment, or empty
_DATUM = re.compile(r"[<>≤+−-]? ?[.,]?\d[\d.,:/ eETZ+-]*")


@dataclass(frozen=True)
class Layout:
    """Where the table is within its file, as far as the user says; see `read_observations`."""

    sheet: str | None = None
    header: int | None = None
    last_row: int | None = None
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name, least in ("header", 0), ("last_row", 1):
            if (row := getattr(self, name)) is not None:
                row = 0 if row is False else row
                object.__setattr__(self, name, whole_number(row, f"`{name}`, the number of a row,", least, 10**9))
        if self.names is None:
            return
        if not (isinstance(self.names, list | tuple) and self.names and all(isinstance(n, str) for n in self.names)):
            raise InputError(f"`names` must be a list with a name for each column, not {self.names!r:.60}")

    @property
    def has_rows(self) -> bool:
        return (self.header, self.last_row, self.names) != (None, None, None)

    @property
    def header_row(self) -> int | None:
        """Counted from 1. It is 0 if there is no header, and None if it is to be found."""
        return 0 if self.header is None and self.names else self.header


class Header(NamedTuple):
    hits: int  # names of a time column, or names that the user's mapping uses
    names: list[str]
    units: list[str]
    end: int  # the number of rows up to the data
    is_comment: bool = False

    @property
    def merit(self) -> tuple[int, bool, int]:
        return self.hits, not self.is_comment, sum(map(bool, self.names))


def header_in(rows: Iterable[Sequence[Any]], hints: str, layout: Layout) -> Header | None:
    """The header where the layout puts it, or else where it is found."""
    if layout.header_row is None:
        return find_header(islice(rows, MOST_TITLE_LINES), hints)
    if layout.header_row == 0:
        first = next((row for row in rows if any(map(label, row)) and not label(row[0]).startswith("#")), [])
        names = [f"column {index + 1}" for index in range(len(first))]
        header = Header(0, names, [], 0)
    else:
        row, below = [*islice(rows, layout.header_row - 1, layout.header_row + 1), [], []][:2]
        names = _names([label(cell) for cell in row] or [""])
        units = [label(cell) for cell in below]
        header = Header(0, names, [], layout.header_row)
        if _are_units(units, names):
            header = Header(0, names, _units(units), layout.header_row + 1)
    if not any(names):
        return None
    if layout.names:
        names = [tidy(name) for name in layout.names]
    return header._replace(hits=sum(_is_known(name, hints) for name in names if name), names=names)


def _names(cells: list[str]) -> list[str]:
    return [tidy(cell) for cell in (cells[0].lstrip("#%"), *cells[1:])]


def _are_units(cells: list[str], names: list[str]) -> bool:
    """Whether the row below a header may give units: it has neither numbers nor dates, and is no comment."""
    if not cells or any(_DATUM.fullmatch(cell) or re.search(r"\d{4}", cell) for cell in cells):
        return False
    return not cells[0].startswith("#") or (len(cells) == len(names) and "/" in "".join(cells))


def _units(cells: list[str]) -> list[str]:
    return [re.sub(r"^[\[(]?-[\])]?$|^\[(.*)\]$|^\((.*)\)$", r"\1\2", cell.lstrip("# ")) for cell in cells]


def find_header(rows: Iterable[Sequence[Any]], hints: str) -> Header | None:
    """Of the rows without numbers, the one with most known names, and then with most names."""
    best: Header | None = None
    filled = ((end, texts) for end, row in enumerate(rows, 1) if any(texts := [label(cell) for cell in row]))
    cells: list[str] = []
    for (end, current), (after, below) in pairwise(chain(filled, [(0, [])])):
        above = cells if len(cells) == len(current) else []
        cells = current
        if any(map(_DATUM.fullmatch, cells)) or sum(map(bool, cells)) < 2:
            if best and best.hits and len(cells) == len(best.names) > 2:
                break
            continue
        names = _names(cells)
        hits = sum(_is_known(name, hints) for name in names if name)
        is_comment = cells[0].startswith(("#", "//"))
        if best and Header(hits, names, [], end, is_comment).merit <= best.merit:
            continue
        if not _are_units(below, names):
            after = end
            below = []
        below = [cell.lstrip("# ") for cell in below]
        if _has_twins(names) and above and not _has_twins(_joined(above, names)):
            names = _joined(above, names)
        elif below and _continues_names(below, names):
            names = _joined(names, below)
            below = []
        best = Header(hits, names, _units(below), after, is_comment)
    return best


def _is_known(header: str, hints: str) -> bool:
    name = split_unit(header)[0]
    return role_of(name) == "time" or mentions(hints, name)


def _continues_names(below: list[str], names: list[str]) -> bool:
    """Whether the row below a header is a part of the names. A row of units leaves twins alike."""
    if _has_twins(names):
        are_units = below[0] or "-" in below or any("/" in cell for cell in below)
        return not (are_units and _has_twins(_joined(names, below)))
    return any(unit and not name for name, unit in zip(names, below, strict=False))


def _has_twins(names: list[str]) -> bool:
    return len({*filter(None, names)}) < sum(map(bool, names))


def _joined(groups: list[str], names: list[str]) -> list[str]:
    """Names from two rows. A group's name holds until the next one, as in merged cells."""
    spread = list(groups)
    for index in range(1, len(spread)):
        spread[index] = spread[index] or spread[index - 1]
    pairs = zip_longest(spread, names, fillvalue="")
    return [name if role_of(split_unit(name)[0]) == "time" else f"{group} {name}".strip() for group, name in pairs]


def read_text(name: str, text: str, hints: str, layout: Layout) -> Table:
    """A table from delimited text."""
    stream = io.StringIO(text)
    top = list(islice(stream, MOST_TITLE_LINES + (layout.header_row or 0)))
    is_single = any(re.match(r"'[^']+'[,;\t| ]", line) for line in top) and not any('"' in line for line in top)
    quote = "'" if is_single else '"'

    def reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
        if separator == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=quote, strict=strict)

    def by_line(source: Any) -> Iterator[list[str]]:
        """A quoted name may span lines, so each row is put at its last line."""
        line = 0
        for row in source:
            check_width(name, len(row))
            yield from [[]] * (source.line_num - line - 1) + [row]
            line = source.line_num

    def top_rows(separator: str) -> Iterator[list[str]]:
        """Where spaces separate the names, the # before a header is no column."""
        lines = [re.sub(r"^#\s+", "#", line) for line in top] if separator == " " else top
        return by_line(reader(lines, separator))

    def headers(separators: str) -> Iterator[tuple[Header, str]]:
        for separator in separators:
            if separator in "".join(top) and (header := header_in(top_rows(separator), hints, layout)):
                yield header, separator

    def stated_header() -> tuple[Header, str]:
        """The separator is the one that the row of the header has, or without one the first row."""
        row = layout.header_row
        lines = top[row - 1 : row] if row else [line for line in top if line.strip() and not line.startswith("#")]
        separator = next((mark for mark in "\t;|," if lines and mark in lines[0].strip()), " ")
        if (header := header_in(top_rows(separator), hints, layout)) is None:
            raise no_header(name, layout)
        return header, separator

    def numbered(source: Any, start: int) -> Iterator[tuple[int, list[str]]]:
        line = start
        try:
            for row in source:
                line = start + source.line_num
                yield line, row
        except csv.Error as error:
            raise InputError(f"{name}, line {line + 1}: {error}; check the quotation marks there") from None

    try:
        candidates = list(headers(SEPARATORS[:-1])) if layout.header_row is None else [stated_header()]
        if layout.header_row is None and not any(header.hits for header, _ in candidates):
            candidates += headers(" ")
    except csv.Error as error:
        raise InputError(f"{name} cannot be read as a table: {error}") from None
    if not candidates:
        raise no_header(name, layout)
    header, separator = max(
        candidates, key=lambda candidate: (candidate[0].hits, candidate[1] != " ", candidate[0].merit)
    )
    table = Table(name, {}, [], "line", separator, is_file=True)
    start = header.end
    stream.seek(0)
    list(islice(stream, start))
    body = stream.read()
    if quote not in body and (lines := _plain_lines(body, separator, len(header.names))):
        return _filled(table, header, separator.join(lines).split(separator), range(start + 1, start + 1 + len(lines)))
    return below_header(table, header, numbered(reader(io.StringIO(body), separator, strict=True), start))


def _plain_lines(body: str, separator: str, size: int) -> list[str]:
    """The lines, if each is just `size` cells. Those are split at once, in half the time that rows take."""
    starts = f"[{re.escape(ODD_STARTS + separator)}]"
    if separator == " " or f"{separator} " in body or re.search(f"\n{starts}", f"\n{body}"):
        return []
    lines = body.rstrip("\n").split("\n")
    return lines if set(map(str.count, lines, repeat(separator))) == {size - 1} else []


def no_header(name: str, layout: Layout) -> InputError:
    if layout.header_row is not None:
        return InputError(f"{name}: row {layout.header_row} is empty" if layout.header_row else f"{name} has no rows")
    return InputError(
        f"{name}: found no header, which is a row of two or more names and no numbers among the first "
        f"{MOST_TITLE_LINES}. Read the table with the number of that row, as in header=1; or, if there is none, with a "
        "name for each column, as in names=['time', 'N']. Columns are separated by commas, semicolons, tabs, bars or "
        "spaces"
    )


def below_header(table: Table, header: Header, rows: Iterable[tuple[int, list[Any]]]) -> Table:
    """Fill an empty table from numbered rows."""
    names = header.names
    size = len(names)
    width = max(index for index, name in enumerate(names) if name) + 1
    cells: list[Any] = []
    lines: list[int] = []
    comments: list[int] = []
    doubtful: list[int] = []
    for line, row in rows:
        first = row[0] if row else ""
        if len(row) != size or not first or (type(first) is str and first[0] in ODD_STARTS):
            texts = [label(cell) for cell in row]
            if not any(texts) or texts[0].startswith("```"):
                continue
            if texts[0].startswith("#") and not re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", texts[0]):  # Excel's errors
                has_space = texts[0][1:2] == " " or (texts[0] == "#" and table.separator == " ")
                if sum(map(bool, texts)) < 2 or has_space or role_of(split_unit(names[0])[0]) == "time":
                    comments.append(line)
                    continue
                doubtful.append(line)
            if len(row) < width or any(texts[size:]):
                raise InputError(
                    f"{table.name}, {table.row_word} {line}: the row has {len(row)} cells, but the header has "
                    f"{width}. Give each row one cell a column, and quote cells that hold the separator"
                    + (ending_above(line) if lines else "")
                )
            row = (row + [""] * size)[:size]
        cells += row
        lines.append(line)
    if 0 < len(doubtful) < len(lines):
        raise InputError(
            f"{table.name}, {table.row_word} {doubtful[0]}: the '#' may start a comment or a label; put a space after "
            "it for a comment, or remove it"
        )
    if comments:
        table.notes.append(f"Comments are left out, in {len(comments)} rows from {table.row_word} {comments[0]}.")
    return _filled(table, header, cells, lines)


def _filled(table: Table, header: Header, cells: list[Any], lines: Sequence[int]) -> Table:
    names = header.names
    size = len(header.names)
    columns = [
        (name or f"column {index + 1}", cells[index::size], unit)
        for index, (name, unit) in enumerate(zip(names, [*header.units, *[""] * size], strict=False))
        if name or any(map(label, cells[index::size]))
    ]
    table.columns = named_columns(table.name, columns)
    table.rows = lines
    if not names[0] and "column 1" in table.columns:
        table.columns["column 1"].spare = True  # the row numbers that R and pandas write
    return table
