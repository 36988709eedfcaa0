"""Walking the rows of a delimited file: counting them, tidying them, and naming their lines."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from finetti import progress
from finetti.data.shape import grid_rows
from finetti.errors import DataError

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Body:
    """The rows under a header, which ends ``offset`` bytes and ``lines`` lines into the file."""

    path: Path
    name: str
    separator: str
    width: int
    offset: int
    lines: int

    def count_plain_rows(self) -> int | None:
        """The number of rows, if Polars can be trusted with the file as it is."""
        total, size = 0, self.path.stat().st_size
        with self._open() as file:
            while block := _next_block(file):
                rows = grid_rows(block, self.separator, self.width)
                if rows is None:
                    return None
                total += rows
                progress.report(f"Checking {self.name}", file.tell(), size)
        return total

    def write_plain_rows(self, target: Path) -> int:
        """Copy the rows, without blank ones and with regular quotes and line ends. Count them."""
        total = 0
        with target.open("wb") as copy:
            for _, rows, text in self._stretches():
                copy.write(text)
                total += rows
        return total

    def place(self, row: int) -> str:
        """The line on which a row starts."""
        for line, rows, text in self._stretches():
            if row < rows:
                reader = csv.reader(io.StringIO(text.decode(), "\n"), delimiter=self.separator)
                for _ in range(row):
                    next(reader)
                return f"line {line + reader.line_num:,}"
            row -= rows
        return "the last line"

    def _open(self) -> BinaryIO:
        file = self.path.open("rb")
        file.seek(self.offset)
        return file

    def _stretches(self) -> Iterator[tuple[int, int, bytes]]:
        """Runs of plain rows: the first one's line, their number, and their text."""
        line = self.lines + 1
        copy = io.StringIO()
        writer = csv.writer(copy, delimiter=self.separator)
        blanks: list[int] = []
        with self._open() as file:
            while block := _next_block(file):
                if not blanks and (rows := grid_rows(block, self.separator, self.width)):
                    yield line, rows, block
                    line += block.count(b"\n")
                    continue
                for start, following, cells in self._records(block, file, line):
                    line = following
                    if "".join(cells).strip():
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


def _next_block(file: BinaryIO) -> bytes:
    block = file.read(_BLOCK_BYTES) + file.readline()
    return block if not block or block.endswith(b"\n") else block + b"\n"
