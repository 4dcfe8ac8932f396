"""Tables from files, DataFrames, Datasets and dicts."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from planktune.core.exceptions import InputError, unknown
from planktune.core.files import read_limited
from planktune.data.columns import Table, named_columns
from planktune.data.grid import MOST_TITLE_LINES, below_header, find_header, no_header, read_text
from planktune.data.netcdf import NETCDF, from_dataset, open_netcdf

MOST_BYTES = 2**30
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | Mapping) or hasattr(source, "data_vars") or hasattr(source, "columns")


def read_table(source: Any, what: str, hints: str = "", sheet: str | None = None) -> Table:
    """`what` names a table that is not a file. `hints` is text with names of columns, to find the header by."""
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source).expanduser(), hints, sheet)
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


def _from_file(path: Path, hints: str, sheet: str | None) -> Table:
    if path.suffix.lower() in WORKBOOKS:
        return _from_workbook(path, hints, sheet)
    if sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}")
    if path.suffix.lower() in NETCDF:
        with open_netcdf(path, str(path)) as dataset:
            return from_dataset(dataset, str(path), hints)
    content = read_limited(path, MOST_BYTES)
    from charset_normalizer import from_bytes

    text = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, language_threshold=10).best()
    if text is None:
        raise InputError(f"{path} is not text in a known encoding; save it as 'CSV UTF-8'")
    return read_text(str(path), str(text), hints)


def _from_workbook(path: Path, hints: str, sheet: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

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
    headers = {name: found for name, rows in sheets.items() if (found := find_header(rows[:MOST_TITLE_LINES], hints))}
    chosen = [name for name, header in headers.items() if header.hits] or list(headers)
    if not chosen:
        raise no_header(str(path))
    if len(chosen) > 1:
        raise InputError(f"{path}: the sheets {chosen} all hold tables; read it with sheet={chosen[0]!r}")
    name, header = chosen[0], headers[chosen[0]]
    table = Table(f"{path}, sheet {name}" if len(names) > 1 or sheet else str(path), {}, [])
    if others := [other for other in names if other != name and sheets[other]]:
        table.notes.append(f"Sheets of {path.name} that are left out, for want of a time column: {', '.join(others)}.")
    return below_header(table, header, enumerate(sheets[name][header.end :], header.end + 1))


def _from_frame(frame: Any, name: str) -> Table:
    notes = list(frame.attrs.get("notes", []))
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if not named and frame.index.dtype.kind in "mM":
        frame, named = frame.rename_axis("time"), ["time"]
    frame = (frame.reset_index(named) if named else frame).dropna(how="all")
    columns = (
        (" ".join(map(str, key)) if isinstance(key, tuple) else key, cells.to_numpy(), "")
        for key, cells in frame.items()
    )
    return Table(name, named_columns(name, columns), frame.index, notes=notes)
