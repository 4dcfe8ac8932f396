"""Several columns under one name, as a plate reader's replicate wells are."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from planktune.core.exceptions import InputError
from planktune.data.columns import MAPPING, Column, Table, check_width, label
from planktune.data.names import match, mentions, role_of
from planktune.data.numbers import is_text


def refuse_twins(table: Table) -> None:
    for column in table.columns.values():
        if column.twin:
            raise InputError(f"{table.name}: two columns are named {column.twin!r}; rename one")


def stack_wells(table: Table, variables: Collection[str], parts: Collection[str]) -> Table:
    """Put the columns of one name below one another. `variables` and `parts` are the texts of the mapping.

    Rows without a time that follow the header label the columns, as a replicate's number or a dose does. They become
    the columns `label 1`, `label 2` and so on. Columns with the same name and labels are replicates.
    """
    twins = list(dict.fromkeys(column.twin for column in table.columns.values() if column.twin))
    if not twins:
        return table
    labels = _label_rows(table, parts)
    takes_all = any("{" in text for text in variables) or (bool(labels) and not variables)
    for name in twins:
        if role_of(name) or any(mentions(text, name) for text in parts) or not (variables or labels):
            raise _doubt(table, name)
    wells = [key for key in table.columns if _is_well(table, key, labels, variables, parts, takes_all)]
    if not any(table.columns[key].twin for key in wells):
        return _without(table, [], labels)

    seen: Counter[tuple[str, ...]] = Counter()
    blocks: dict[tuple[tuple[str, ...], int], dict[str, Column]] = {}
    for key in wells:
        column = table.columns[key]
        name = column.twin or key
        tags = tuple(label(column.cells[row]) for row in labels)
        seen[name, *tags] += 1
        blocks.setdefault((tags, seen[name, *tags]), {})[name] = column
    rest = _without(table, wells, labels)
    size = len(rest.rows)
    names = {name: column for block in blocks.values() for name, column in block.items()}
    check_width(f"{table.name}, once stacked,", len(rest.columns) + len(names), size * len(blocks))
    stacked = rest.take(np.tile(np.arange(size), len(blocks)))
    for name, column in names.items():
        pieces = [block[name].cells[len(labels) :] if name in block else [""] * size for block in blocks.values()]
        absent = np.repeat([name not in block for block in blocks.values()], size)
        stacked.columns[name] = Column([cell for piece in pieces for cell in piece], name, column.unit, absent=absent)
    for index in range(len(labels)):
        key = f"label {index + 1}"
        stacked.columns[key] = Column([tags[index] for tags, _ in blocks for _ in range(size)], key, spare=True)
        stacked.column_labels.append(key)
    if max(seen.values()) > 1 and not stacked.find("replicate"):
        stacked.columns["replicate"] = Column([str(number) for _, number in blocks for _ in range(size)], "replicate")
        stacked.notes.append(f"Columns of {table.title} that share a name are read as replicates.")
    return stacked


def _label_rows(table: Table, parts: Collection[str]) -> range:
    times = [key for key in table.columns if role_of(key) == "time" or match(key, parts)]
    cells = table.columns[times[0]].cells if times else []
    return range(next((row for row, cell in enumerate(cells) if label(cell)), 0))


def _is_well(
    table: Table, key: str, labels: range, variables: Collection[str], parts: Collection[str], takes_all: bool
) -> bool:
    """Whether a column is stacked. The others, such as the time or a blank that is subtracted, are repeated."""
    column = table.columns[key]
    if column.twin:
        return takes_all or any(mentions(text, column.twin) for text in variables)
    if role_of(key) or column.spare or match(key, parts) or is_text(table, key):
        return False
    return takes_all or key in map(table.look_up, variables)


def _without(table: Table, wells: Collection[str], labels: range) -> Table:
    """The rest of the table, below its labels. Twins that nobody asked for are set aside."""
    columns = {
        key: replace(column, spare=column.spare or bool(column.twin), twin="")
        for key, column in table.columns.items()
        if key not in wells
    }
    return replace(table, columns=columns).take(np.arange(len(labels), len(table.rows)))


def _doubt(table: Table, name: str) -> InputError:
    remedy = "Rename one, or give every column its name with `header` and `names`"
    if not role_of(name) and not re.search(r"(?i)flag|^q[cfv]$", name):
        remedy = (
            f"If they are replicates, {MAPPING}{{{name!r}: {name!r}}}. {remedy.replace('Rename', 'If not, rename')}"
        )
    return InputError(f"{table.name}: two columns are named {name!r}. {remedy}")
