"""The exports of BioTek's plate readers by Gen5: the protocol, a block of wells by time for each read, and results."""

from itertools import takewhile

from planktune.core.exceptions import InputError
from planktune.data.columns import Table
from planktune.data.formats import parts


def declares(top: list[str]) -> bool:
    return any("Software Version" in line for line in top) and any("Reader Type" in line for line in top)


def read(name: str, lines: list[str]) -> Table:
    separator = parts.separator_of(next(line for line in lines if "Software Version" in line))
    rows = parts.rows_from(lines, 0, separator)
    blocks = []
    for index, (_, cells) in enumerate(rows):
        if "Time" in cells[:2] and sum(map(bool, cells)) > 2:
            blocks.append(_block(rows[index:], cells.index("Time")))
    if not blocks:
        raise InputError(f"{name} has no block of wells by Time; give the row of its header as `header`")
    if len(blocks) > 1:
        choices = " or ".join(f"header={block[0][0]}, last_row={block[-1][0]}" for block in blocks)
        raise InputError(f"{name} has {len(blocks)} blocks of readings; read the table with {choices}")
    (_, headers), *readings = blocks[0]
    table = parts.table_of(name, headers, readings)
    parts.set_aside(table, [key for key in table.columns if key.startswith(("T°", "T "))])  # the chamber's temperature
    return table


def _block(rows: list[parts.Row], time: int) -> list[parts.Row]:
    """A header and its readings. A run that was stopped early is padded with rows that have only a time."""

    def is_reading(row: parts.Row) -> bool:
        cells = row[1][time:]
        return bool(cells) and cells[0][:1].isdigit() and ":" in cells[0] and any(cells[1:])

    return [rows[0], *takewhile(is_reading, rows[1:])]
