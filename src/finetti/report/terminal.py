"""A document as terminal text, at most 80 columns wide.

Rich measures the text, but its tables are not used: they take seconds for a thousand rows.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from finetti.report.document import (
    Block,
    Document,
    Facts,
    Figure,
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
_NARROWEST_LABEL = 14
_BOLD = "1"
_STYLES = {"good": "1;32", "bad": "1;31", "warning": "1;33", "neutral": _BOLD}


def to_text(document: Document, *, colour: bool = False, width: int = WIDTH) -> str:
    """The document's text, with escape sequences only if ``colour``."""
    lines: list[str] = []
    blocks: list[Block] = []
    for block in document.blocks:
        if isinstance(block, Facts) and blocks and isinstance(blocks[-1], Facts):
            blocks[-1] = Facts({**blocks[-1].items, **block.items})
        elif not isinstance(block, Figure):
            blocks.append(block)
    for before, block in zip([None, *blocks], blocks, strict=False):
        new = list(_lines(block, width, colour))
        joined = isinstance(before, Heading) and not isinstance(block, Lead)
        lines += ["", *new] if new and lines and not joined else new
    return "".join(line.rstrip() + "\n" for line in lines)


def _lines(block: Block, width: int, colour: bool) -> Iterator[str]:
    def styled(text: str, style: str) -> list[str]:
        return [f"\x1b[{style}m{line}\x1b[0m" if colour else line for line in _wrap(text, width)]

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
        case Grid():
            yield from _table(block, width)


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


def _row(
    cells: Sequence[str], widths: Sequence[int], labels: int, gap: int = _GAP, *, low: bool = False
) -> list[str]:
    """Cells side by side, wrapped to their widths. Short ones sit at the bottom if ``low``."""
    order = -1 if low else 1
    columns = [_wrap(cell, width)[::order] for cell, width in zip(cells, widths, strict=True)]
    return [
        (" " * gap).join(_padded(text, widths[i], i < labels) for i, text in enumerate(line))
        for line in zip_longest(*columns, fillvalue="")
    ][::order]


def _padded(text: str, width: int, left: bool) -> str:
    padding = " " * (width - cell_len(text))
    return text + padding if left else padding + text


def _hanging(items: Sequence[tuple[str, str]], width: int) -> Iterator[str]:
    indent = min(width // 2, max((cell_len(printable(name)) for name, _ in items), default=0))
    for item in items:
        yield from _row(item, [indent, width - indent - 1], labels=2, gap=1)


def _table(table: Grid, width: int) -> Iterator[str]:
    """The table, in several parts that repeat its labels if its numbers do not fit in one."""
    needs = [
        max(map(cell_len, [*name.split(), *(printable(row[i]) for row in table.rows), " "]))
        for i, name in enumerate(table.columns)
    ]
    labels = list(range(table.labels))
    room = width + _GAP - sum(min(needs[i], _NARROWEST_LABEL) + _GAP for i in labels)
    parts: list[list[int]] = [[]]
    for i in range(table.labels, len(needs)):
        if parts[-1] and sum(needs[j] + _GAP for j in [*parts[-1], i]) > room:
            parts.append([])
        parts[-1].append(i)
    for place, part in enumerate(parts):
        shown = labels + part
        header = [table.columns[i] for i in shown]
        widths = _widths(header, [needs[i] for i in shown], table.labels, width)
        yield from [""] if place else []
        yield from _row(header, widths, table.labels, low=True)
        yield from _row(["-" * each for each in widths], widths, table.labels)
        for row in table.rows:
            yield from _row([row[i] for i in shown], widths, table.labels)


def _widths(header: Sequence[str], needs: Sequence[int], labels: int, width: int) -> list[int]:
    """Wrap headers first, then labels, and a number only if nothing else is left to wrap."""
    columns = range(len(header))
    widths = [min(width, max(needs[i], cell_len(printable(header[i])))) for i in columns]
    while sum(widths) > max(width - _GAP * (len(header) - 1), 2 * len(header)):
        headers = [i for i in columns if widths[i] > needs[i]]
        words = [i for i in columns[:labels] if widths[i] > _NARROWEST_LABEL]
        widths[max(headers or words or columns, key=widths.__getitem__)] -= 1
    # A header that has wrapped may need less than it was left with.
    lines = [max(map(cell_len, ["", *_wrap(header[i], widths[i])])) for i in columns]
    return [min(widths[i], max(needs[i], lines[i])) for i in columns]
