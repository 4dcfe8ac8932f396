"""PANGAEA's tables: a /* description */, a header, and values that may start with a mark of their quality."""

import re

from planktune.core.exceptions import InputError
from planktune.data.columns import Column, Rating, Table, Verdict
from planktune.data.formats.parts import rows_from, separator_of, split, table_of

# Questionable, not valid, and as the author defines; of unknown quality, and averaged. `<` and `>` stay with the value.
MARKS = dict.fromkeys("?/#", Verdict.POOR) | dict.fromkeys("*ø", Verdict.GOOD)
MARKED = rf"(?m)^[{''.join(MARKS)}](?=[<>]?[-+]?[.,]?\d[\d.,eE+-]*$)"


def declares(top: list[str]) -> bool:
    return top[0].startswith("/*")


def read(name: str, lines: list[str]) -> Table:
    end = next((index for index, line in enumerate(lines) if line.rstrip("\t,; ").endswith("*/")), len(lines))
    start = next((index for index in range(end + 1, len(lines)) if lines[index].strip("\t,; ")), None)
    if start is None:
        raise InputError(f"{name}: no table follows the /* description */")
    separator = separator_of(lines[start])
    table = table_of(name, split(lines[start], separator), rows_from(lines, start + 1, separator, "# "))
    marked = re.compile(MARKED)
    for key, column in list(table.columns.items()):
        if marked.search("\n".join(column.cells)):
            marks = [cell[0] if marked.match(cell) else "" for cell in column.cells]
            column.cells = [cell[len(mark) :] for cell, mark in zip(column.cells, marks, strict=True)]
            table.columns[f"{key} mark"] = Column(marks, f"{key} mark")
            table.ratings.append(Rating(f"{key} mark", key, MARKS))
    return table
