"""The lines, such as Total, with which a spreadsheet closes a table."""

import re
from collections.abc import Sequence
from dataclasses import replace

from finetti.data.labels import folded
from finetti.data.part import Part

# How many rows to look at, from each end of a table.
END_ROWS = 50

_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|average|mean|overall|gesamt|summe):?")


def is_total(text: str) -> bool:
    """Whether a label says that its row sums up other rows.

    >>> is_total("Grand Total"), is_total("TOTAL:"), is_total("total care")
    (True, True, False)
    """
    return bool(_TOTAL.fullmatch(folded(text)))


def closing_lines(first: Sequence[Sequence[str]], last: Sequence[Sequence[str]]) -> list[int]:
    """For each total among the ``last`` rows, from the bottom up, the position of its word.

    The word must be the row's first, and must not be one that other rows of its column use, as
    they would for a plan called Total. ``first`` are the rows at the top, if those are others.
    """
    places: list[int] = []
    for row in reversed(last[1:]):
        at = next((at for at, cell in enumerate(row) if cell.strip()), None)
        if at is None or not is_total(row[at]):
            break
        if [other[at : at + 1] for other in (*first, *last)].count(row[at : at + 1]) > 1:
            break
        places.append(at)
    return places


def without_totals(part: Part) -> Part:
    """The part without closing lines that would pass for units.

    A line whose arm is Total is an arm of one unit, which changes no other result, so it stays.
    """
    header, lines = part.header, len(part.closing)
    arm = header.positions.get(header.wanted.labels[0]) if header.wanted.labels else None
    if not lines or part.size is None or (set(part.closing) == {arm} and not header.wanted.counted):
        return part
    size = part.size - lines
    strict = None if part.strict_rows is None else part.strict_rows.head(size)
    return replace(part, rows=part.rows.head(size), strict_rows=strict, size=size, totals=lines)
