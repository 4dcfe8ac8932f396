"""Tables from files, DataFrames, Datasets and dicts."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from planktune.core.exceptions import InputError, unknown
from planktune.core.files import read_limited
from planktune.data.columns import Table, label, named_columns
from planktune.data.formats import format_of
from planktune.data.grid import MOST_TITLE_LINES, Layout, below_header, header_in, no_header, read_text
from planktune.data.netcdf import NETCDF, from_dataset, open_netcdf
from planktune.data.wells import refuse_twins

MOST_BYTES = 2**30
MOST_TITLE_CHARACTERS = 10**6
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | Mapping) or hasattr(source, "data_vars") or hasattr(source, "columns")


def read_table(source: Any, what: str, hints: str = "") -> Table:
    """`what` names a table that is not a file. `hints` is text with names of columns, to find the header by."""
    table = open_table(source, what, hints, Layout())
    refuse_twins(table)
    return table


def open_table(source: Any, what: str, hints: str, layout: Layout) -> Table:
    """Like `read_table`, but several columns may have one name."""
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source).expanduser(), hints, layout)
    if layout.has_rows:
        raise InputError(f"`header`, `last_row` and `names` are for text files and workbooks, not for {what} in memory")
    if hasattr(source, "data_vars"):
        return from_dataset(source, what, hints)
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        return _from_frame(source, what)
    if isinstance(source, Mapping):
        return _from_dict(source, what)
    raise InputError(f"{what} must be a path, a DataFrame, a Dataset or a dict of columns, not {source!r:.60}")


def _from_dict(source: Mapping[Any, Any], what: str) -> Table:
    try:
        arrays = {name: np.asarray(cells) for name, cells in source.items()}
    except ValueError:
        raise InputError(f"{what}: each column must be one value, or a flat list of them") from None
    length = max((len(np.atleast_1d(cells)) for cells in arrays.values()), default=0)
    for name, cells in arrays.items():
        if cells.shape not in ((), (length,)):
            raise InputError(f"{what}: {name} has shape {cells.shape}, but the longest column has {length} rows")
        if (mask := getattr(source[name], "mask", None)) is not None and not callable(mask):
            arrays[name] = np.where(mask, np.array(None), cells)
    columns = ((name, np.resize(cells, length), "") for name, cells in arrays.items())
    return Table(what, named_columns(what, columns), range(length))


def _from_file(path: Path, hints: str, layout: Layout) -> Table:
    if path.suffix.lower() in WORKBOOKS:
        return _from_workbook(path, hints, layout)
    if layout.sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {layout.sheet!r}")
    if path.suffix.lower() in NETCDF:
        with open_netcdf(path, str(path)) as dataset:
            return from_dataset(dataset, str(path), hints)
    content = read_limited(path, MOST_BYTES)
    from charset_normalizer import from_bytes

    readings = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, language_threshold=10)
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)  # nearly any bytes fit that
    if text is None:
        raise InputError(f"{path} is not text in a known encoding; save it as 'CSV UTF-8'")
    plain = str(text).replace("\r\n", "\n").replace("\r", "\n")
    if layout.last_row is not None:
        plain = "\n".join(plain.split("\n", layout.last_row)[: layout.last_row])
    top = plain[:MOST_TITLE_CHARACTERS].split("\n")[:MOST_TITLE_LINES]
    if layout.header is None and (reader := format_of(top)):
        return _in_format(reader, str(path), plain.split("\n"), layout)
    return read_text(str(path), plain, hints, layout)


def _in_format(reader: ModuleType, name: str, lines: list[str], layout: Layout) -> Table:
    """`names` go to the columns that the format leaves without one: to all, or to those that hold values."""
    table: Table = reader.read(name, lines)
    table.is_file = True
    if layout.names is None:
        return table
    unnamed = [key for key in table.columns if re.fullmatch(r"column \d+", key)]
    values = [key for key in unnamed if not table.columns[key].spare]
    if not values:
        raise InputError(f"{name} names its own columns; leave out `names`, and rename them with `columns`")
    if len(layout.names) not in (len(values), len(unnamed)):
        raise InputError(f"{name} has {len(values)} columns of values, but `names` has {len(layout.names)}")
    cells = [table.columns.pop(key).cells for key in values]
    named = zip(list(layout.names)[-len(values) :], cells, [""] * len(values), strict=True)
    table.columns |= named_columns(name, named)
    return table


def _as_lines(rows: list[list[Any]]) -> list[str]:
    return ["\t".join(" ".join(label(cell).split()) for cell in row) for row in rows]


def _from_workbook(path: Path, hints: str, layout: Layout) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    sheet = layout.sheet
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(read_limited(path, MOST_BYTES))) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names, str(path))
            names = book.sheet_names if sheet is None else [sheet]
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in names
            }
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    sheets = {name: rows[: layout.last_row] for name, rows in sheets.items()}
    formats = {name: format_of(_as_lines(rows[:MOST_TITLE_LINES])) for name, rows in sheets.items()}
    declared = [(name, reader) for name, reader in formats.items() if reader and layout.header is None]
    if len(declared) == 1:
        name, reader = declared[0]
        return _in_format(reader, f"{path}, sheet {name}", _as_lines(sheets[name]), layout)
    headers = {name: header for name, rows in sheets.items() if (header := header_in(rows, hints, layout))}
    chosen = [name for name, header in headers.items() if header.hits] or list(headers)
    if not chosen:
        raise no_header(str(path), layout)
    if len(chosen) > 1:
        raise InputError(f"{path}: the sheets {chosen} all hold tables; read it with sheet={chosen[0]!r}")
    name = chosen[0]
    header = headers[chosen[0]]
    table = Table(f"{path}, sheet {name}" if len(names) > 1 or sheet else str(path), {}, [], is_file=True)
    if others := [other for other in names if other != name and sheets[other]]:
        table.notes.append(f"Sheets of {path.name} that are left out, for want of a time column: {', '.join(others)}.")
    return below_header(table, header, enumerate(sheets[name][header.end :], header.end + 1))


def _from_frame(frame: Any, name: str) -> Table:
    notes = list(frame.attrs.get("notes", []))
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if not named and frame.index.dtype.kind in "mM":
        frame = frame.rename_axis("time")
        named = ["time"]
    frame = (frame.reset_index(named) if named else frame).dropna(how="all")
    columns = (
        (" ".join(map(str, key)) if isinstance(key, tuple) else key, cells.to_numpy(), "")
        for key, cells in frame.items()
    )
    return Table(name, named_columns(name, columns), frame.index, notes=notes)
