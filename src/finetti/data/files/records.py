"""Walking the rows of a delimited file: counting them, tidying them, and naming their lines."""

import csv
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from finetti import progress
from finetti.data.files.shape import grid_rows
from finetti.errors import DataError

# A thread checks a span, a block at a time. Python parses only the stretches that fail the check.
_SPAN_BYTES = 1 << 24
_BLOCK_BYTES = 1 << 21
_STRETCH_BYTES = 1 << 16
_MOST_THREADS = 8


@dataclass
class Count:
    """How many rows there are, and whether any holds a quote. Polars is quicker if none does."""

    rows: int = 0
    has_quotes: bool = False

    def add(self, rows: int, has_quotes: bool) -> None:
        """Count some more rows."""
        self.rows += rows
        self.has_quotes |= has_quotes


@dataclass(frozen=True)
class Body:
    """The rows under a header, which ends ``offset`` bytes and ``lines`` lines into the file."""

    path: Path
    name: str
    separator: str
    width: int
    offset: int
    lines: int

    def count_plain_rows(self) -> Count | None:
        """Count the rows, if Polars can be trusted with the file as it is."""
        size = self.path.stat().st_size
        starts = range(self.offset, size, _SPAN_BYTES)
        pool, total = ThreadPoolExecutor(min(pl.thread_pool_size(), _MOST_THREADS)), Count()
        try:
            counts = pool.map if len(starts) > 1 else map
            for start, count in zip(starts, counts(self._count_span, starts), strict=True):
                if count is None:
                    return None
                total.add(count.rows, count.has_quotes)
                progress.report(f"Checking {self.name}", start, size)
        finally:
            pool.shutdown(cancel_futures=True)
        return total

    def write_plain_rows(self, target: Path) -> Count:
        """Copy the rows, without blank ones and with regular quotes and line ends."""
        total = Count()
        with target.open("wb") as copy:
            for _, rows, text in self._stretches():
                copy.write(text)
                total.add(rows, b'"' in text)
        return total

    def place(self, row: int) -> str:
        """The line on which a row starts."""
        for line, rows, text in self._stretches():
            if row < rows:
                # A newline ends a row only after an even number of quotes.
                quoted = accumulate(piece.count(b'"') for piece in text.split(b"\n"))
                starts = [0, *(at + 1 for at, quotes in enumerate(quoted) if quotes % 2 == 0)]
                return f"line {line + starts[row]:,}"
            row -= rows
        return "the last line"

    def _count_span(self, start: int) -> Count | None:
        """As `count_plain_rows`, for the lines that begin in the span from ``start``."""
        total = Count()
        with self.path.open("rb") as file:
            file.seek(start - 1)
            file.readline()
            while block := _next_block(file, min(start + _SPAN_BYTES - file.tell(), _BLOCK_BYTES)):
                rows = grid_rows(block, self.separator, self.width)
                if rows is None:
                    return None
                total.add(rows, b'"' in block)
        return total

    def _stretches(self) -> Iterator[tuple[int, int, bytes]]:
        """Runs of plain rows: the first one's line, their number, and their text."""
        line = self.lines + 1
        copy = io.StringIO()
        writer = csv.writer(copy, delimiter=self.separator)
        blanks: list[int] = []
        with self.path.open("rb") as file:
            file.seek(self.offset)
            while block := _next_block(file, _STRETCH_BYTES):
                progress.report(f"Checking {self.name}", file.tell(), self.path.stat().st_size)
                if not blanks and (rows := grid_rows(block, self.separator, self.width)):
                    yield line, rows, block
                    line += block.count(b"\n")
                    continue
                for start, following, cells in self._records(block, file, line):
                    line = following
                    if "".join(cells).strip() or (self.width == 1 and cells):
                        yield from ((blank, 1, b'""\n') for blank in blanks)
                        blanks.clear()
                        copy.seek(0)
                        writer.writerow(cells)
                        copy.truncate()
                        yield start, 1, copy.getvalue().encode()
                    elif self.width == 1:
                        # In a single column, a blank above the last value is a missing value.
                        blanks.append(start)

    def _records(
        self, block: bytes, rest: BinaryIO, line: int
    ) -> Iterator[tuple[int, int, list[str]]]:
        """The rows that start in ``block``: each one's line, the next one's, and its cells."""
        lines = block.splitlines(keepends=True)
        reader = csv.reader(
            map(bytes.decode, chain(lines, rest)),
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
        )
        while reader.line_num < len(lines):
            start = line + reader.line_num
            try:
                cells = next(reader)
            except csv.Error as error:
                raise DataError(
                    f"Cannot read line {start:,} of {self.name}: {error}. "
                    "Is a quote left open, or the file cut off?"
                ) from error
            if len(cells) != self.width and "".join(cells).strip():
                raise self._ragged(start, len(cells))
            yield start, line + reader.line_num, cells

    def _ragged(self, line: int, cells: int) -> DataError:
        remedy = (
            f"Put quotes around any cell that holds {self.separator!r}."
            if cells > self.width
            else "Is the file cut off? Complete the line or delete it."
        )
        return DataError(
            f"Line {line:,} of {self.name} has {cells:,} cell{'s' * (cells > 1)}, "
            f"but the header has {self.width:,}. {remedy}"
        )


def _next_block(file: BinaryIO, room: int) -> bytes:
    """The lines that begin within ``room`` bytes, with a final newline."""
    if room <= 0:
        return b""
    # Finding the end first saves a copy of the block.
    start = file.tell()
    length = room - 1
    file.seek(start + length)
    length += len(file.readline())
    file.seek(start)
    block = file.read(length)
    return block if not block or block.endswith(b"\n") else block + b"\n"
