"""A document as terminal text, at most 80 columns wide.

Rich measures the text, but its tables are not used: they take seconds for a thousand rows.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from finetti.report.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Grid,
    Heading,
    Lead,
    Notes,
    Text,
    printable,
)

WIDTH = 80
# An option stays with its quoted value, so that it can be pasted.
_WORD = re.compile(r"""--[a-z-]+ (?:"[^"]*"|'[^']*')+\S*|\S+""")
_GAP = 2
# A label is wrapped down to the first of these, or the second to keep a scorecard in one piece.
_NARROW_LABEL, _NARROWEST_LABEL = 14, 10
_BOLD = "1"
_STYLES = {"good": "1;32", "bad": "1;31", "warning": "1;33", "neutral": _BOLD}


class _Lines(NamedTuple):
    """A cell as the terminal shows it."""

    lines: Sequence[str]
    style: str = ""

    @classmethod
    def of(cls, cell: Cell, terse: bool, colour: bool) -> _Lines:
        below = cell.terse if terse and cell.terse else cell.below
        first = " ".join(filter(None, [cell.mark, cell.text]))
        style = _STYLES[cell.tone] if colour and cell.tone != "neutral" else ""
        return cls([first, below] if below else [first], style)

    @property
    def longest(self) -> int:
        return max(cell_len(printable(line)) for line in self.lines)

    @property
    def longest_word(self) -> int:
        return max(map(cell_len, [*self.lines[0].split(), *self.lines[1:]]), default=0)


def to_text(document: Document, *, colour: bool = False, width: int = WIDTH) -> str:
    """The document's text, with escape sequences only if ``colour``."""
    lines: list[str] = []
    blocks = document.unfolded()
    for before, block in zip([None, *blocks], blocks, strict=False):
        new = list(_lines(block, width, colour))
        joined = isinstance(before, Heading) and not isinstance(block, Lead)
        lines += ["", *new] if new and lines and not joined else new
    return "".join(line.rstrip() + "\n" for line in lines)


def _lines(block: Block, width: int, colour: bool) -> Iterator[str]:
    def styled(text: str, style: str) -> list[str]:
        return [_painted(line, style if colour else "") for line in _wrap(text, width)]

    match block:
        case Lead():
            yield from styled(block.headline, _STYLES[block.tone])
            yield from (line for reason in block.details[:1] for line in _wrap(reason, width))
            for detail in block.details[1:]:
                yield from ["", *_wrap(detail, width)]
        case Heading():
            yield from styled(block.text, _BOLD)
        case Text():
            yield from _wrap(block.text, width)
        case Facts():
            yield from _hanging([(f"{k}:", value) for k, value in block.items.items()], width)
        case Notes():
            yield from _hanging([("*", message) for message in block.messages], width)
        case Code():
            yield from (f"  {line}" for line in block.text.splitlines())
        case Grid():
            yield from _table(block, width, colour)


def _wrap(text: str, width: int) -> list[str]:
    """Like ``textwrap.wrap``, but a wide character counts as two."""
    text = printable(text)
    if cell_len(text) <= width:
        return [text]
    lines: list[str] = []
    for word in _WORD.findall(text):
        if lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines


def _painted(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style else text


def _row(
    cells: Sequence[_Lines],
    widths: Sequence[int],
    labels: int,
    gap: int = _GAP,
    *,
    low: bool = False,
) -> list[str]:
    """Cells side by side, wrapped to their widths. Short ones sit at the bottom if ``low``."""
    order = -1 if low else 1
    columns = [
        [part for line in cell.lines for part in _wrap(line, width)][::order]
        for cell, width in zip(cells, widths, strict=True)
    ]
    return [
        (" " * gap).join(
            _padded(text, widths[i], i < labels, cells[i].style) for i, text in enumerate(line)
        )
        for line in zip_longest(*columns, fillvalue="")
    ][::order]


def _padded(text: str, width: int, left: bool, style: str) -> str:
    padding = " " * (width - cell_len(text))
    return _painted(text, style) + padding if left else padding + _painted(text, style)


def _hanging(items: Sequence[tuple[str, str]], width: int) -> Iterator[str]:
    indent = min(width // 2, max((cell_len(printable(name)) for name, _ in items), default=0))
    for item in items:
        cells = [_Lines([text]) for text in item]
        yield from _row(cells, [indent, width - indent - 1], labels=2, gap=1)


def _table(table: Grid, width: int, colour: bool) -> Iterator[str]:
    """The table, in several parts that repeat its labels if its numbers do not fit in one."""
    cells = table.cells
    for terse in (False, True):
        header, *rows = ([_Lines.of(cell, terse, colour) for cell in row] for row in cells)
        needs = [
            max(1, name.longest_word, *(row[i].longest for row in rows))
            for i, name in enumerate(header)
        ]
        if sum(needs) + _GAP * (len(needs) - 1) <= width:
            break
    labels, parts = list(range(table.labels)), _parts(needs, table.labels, width, _NARROW_LABEL)
    if any(cell.terse for row in cells for cell in row):
        parts = min(parts, _parts(needs, table.labels, width, _NARROWEST_LABEL), key=len)
    for place, part in enumerate(parts):
        shown = labels + part
        names = [header[i] for i in shown]
        widths = _widths(names, [needs[i] for i in shown], table.labels, width)
        yield from [""] if place else []
        yield from _row(names, widths, table.labels, low=True)
        yield from _row([_Lines(["-" * each]) for each in widths], widths, table.labels)
        for row in rows:
            yield from _row([row[i] for i in shown], widths, table.labels)


def _parts(needs: Sequence[int], labels: int, width: int, narrowest: int) -> list[list[int]]:
    """The columns of numbers, in runs that fit beside the labels."""
    room = width + _GAP - sum(min(need, narrowest) + _GAP for need in needs[:labels])
    parts: list[list[int]] = [[]]
    for i in range(labels, len(needs)):
        if parts[-1] and sum(needs[j] + _GAP for j in [*parts[-1], i]) > room:
            parts.append([])
        parts[-1].append(i)
    return parts


def _widths(header: Sequence[_Lines], needs: Sequence[int], labels: int, width: int) -> list[int]:
    """Wrap headers first, then labels, and a number only if nothing else is left to wrap."""
    columns = range(len(header))
    widths = [min(width, max(needs[i], header[i].longest)) for i in columns]
    while sum(widths) > max(width - _GAP * (len(header) - 1), 2 * len(header)):
        headers = [i for i in columns if widths[i] > needs[i]]
        words = [i for i in columns[:labels] if widths[i] > _NARROWEST_LABEL]
        widths[max(headers or words or columns, key=widths.__getitem__)] -= 1
    # A header that has wrapped may need less than it was left with.
    wrapped = [[p for line in header[i].lines for p in _wrap(line, widths[i])] for i in columns]
    return [min(widths[i], max([needs[i], *map(cell_len, wrapped[i])])) for i in columns]
