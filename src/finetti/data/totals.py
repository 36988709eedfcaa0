"""The lines, such as Total, with which a spreadsheet closes a table."""

import re
from collections.abc import Sequence
from dataclasses import replace

from finetti.data.header import Header
from finetti.data.part import Part
from finetti.words import folded

Row = Sequence[str]

# How many rows to look at, from each end of a table.
END_ROWS = 50

_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|average|mean|overall|gesamt|summe):?")


def is_total(text: str) -> bool:
    """Whether a label says that its row sums up other rows.

    >>> is_total("Grand Total"), is_total("TOTAL:"), is_total("total care")
    (True, True, False)
    """
    return bool(_TOTAL.fullmatch(folded(text)))


def closing_lines(first: Sequence[Row], last: Sequence[Row]) -> list[Row]:
    """The totals that end the ``last`` rows.

    The word must be the row's first, and must not be one that other rows of its column use, as
    they would for a plan called Total. ``first`` are the rows at the top, if those are others.
    """
    lines: list[Row] = []
    for row in reversed(last[1:]):
        at = next((at for at, cell in enumerate(row) if cell.strip()), None)
        if at is None or not is_total(row[at]):
            break
        if [other[at : at + 1] for other in (*first, *last)].count(row[at : at + 1]) > 1:
            break
        lines.append(row)
    return lines


def without_totals(part: Part) -> Part:
    """The part without closing lines that would pass for units."""
    lines = len(part.closing)
    if part.size is None or all(_is_an_arm(row, part.header) for row in part.closing):
        return part
    size = part.size - lines
    strict = None if part.strict_rows is None else part.strict_rows.head(size)
    return replace(part, rows=part.rows.head(size), strict_rows=strict, size=size, totals=lines)


def _is_an_arm(row: Row, header: Header) -> bool:
    """Whether the line reads as an arm of one unit, which is shown and changes no other result."""
    wanted = header.wanted
    cells = {name: "".join(row[at : at + 1]).strip() for name, at in header.positions.items()}
    is_named = any(is_total(cells.get(arm, "")) for arm in wanted.labels[:1])
    return is_named and not wanted.counted and all(cells.get(name) for name in wanted.numbers)
