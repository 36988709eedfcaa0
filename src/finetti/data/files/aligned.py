"""Columns lined up with spaces, as R, Stata and SQL consoles print them."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from finetti.data.header import HEADER_ROWS, find_header
from finetti.data.table import Ask
from finetti.errors import FinettiError

_RULE = re.compile(r"\s*-{3,}[-\s]*")


def _at_gaps(line: str) -> list[str]:
    return re.split(r"\s{2,}", line)


def _at_spaces(line: str) -> list[str]:
    return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]


def aligned_copies(path: Path, ask: Ask, name: str, scratch: Callable[[], Path]) -> Iterator[Path]:
    """The file with tabs between its cells, line for line, in each way that finds a header."""
    for split in (_at_gaps, _at_spaces):
        rows = list(islice(_rows(path, split), HEADER_ROWS))
        # A title may hold the names too, but no row below it has as many cells.
        lasts = {len(row): at for at, row in enumerate(rows)}
        headers = ((at, row) for at, row in enumerate(rows) if at < lasts[len(row)])
        try:
            find_header(headers, ask, name)
        except FinettiError:
            continue
        with (copy := scratch()).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t").writerows(_rows(path, split))
        yield copy


def _rows(path: Path, split: Callable[[str], list[str]]) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig") as file:
        for line in file:
            yield [] if _RULE.fullmatch(line) else split(line.strip())
