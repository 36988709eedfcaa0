"""CSV files and their relatives with semicolons, tabs or pipes."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import polars as pl

from finetti.data.columns.numbers import CLEAR_POINT, MISSING_WORDS, Points
from finetti.data.files.aligned import aligned_copies
from finetti.data.files.records import Body
from finetti.data.files.totals import END_ROWS, without_totals
from finetti.data.header import HEADER_ROWS, Header, MissingColumnError, find_header
from finetti.data.part import Part, folder_names, pick, with_folders
from finetti.data.paths import folder_columns
from finetti.data.scatter import scattered_lines
from finetti.data.table import Ask
from finetti.errors import DataError

_SEPARATORS = ",;\t|"
# A file of one column has no separator, and its commas belong to its numbers.
_NO_SEPARATOR = "\x1f"
_TAIL_BYTES = 1 << 16
# Integers of 16 digits are not matched, since a float may lose their last ones.
_PLAIN_NUMBER = re.compile(r"[-+]?\d{0,15}(\.\d*)?([eE][-+]?\d+)?")
# How far to look for a column's first point, if the rows at both ends have none.
_DEEP_ROWS = 20_000
_FEW_ROWS = 2_000


class _Guess(NamedTuple):
    """The type and the word for null of some columns, by position."""

    types: dict[str, type[pl.DataType]]
    nulls: dict[str, str]


_ALL_TEXT = _Guess({}, {})


def delimited_part(
    path: Path, name: str, ask: Ask, decimal: str | None, scratch: Callable[[], Path]
) -> Part:
    """The wanted columns of a UTF-8 file. Spaces part its cells only if nothing else does."""
    failure: DataError
    try:
        return _part(path, name, ask, decimal, scratch)
    except MissingColumnError as error:
        failure = error
    for copy in aligned_copies(path, ask, name, scratch):
        try:
            return _part(copy, name, ask, decimal, scratch)
        except DataError as error:
            failure = error
    raise failure


def _part(
    path: Path, name: str, ask: Ask, decimal: str | None, scratch: Callable[[], Path]
) -> Part:
    """The wanted columns, after checking the shape of every row."""
    with path.open("rb") as file:
        head = b"".join(islice(file, HEADER_ROWS + END_ROWS))
    raw_lines = head.splitlines(keepends=True)[: HEADER_ROWS + END_ROWS]
    lines = [line.removeprefix(codecs.BOM_UTF8).decode() for line in raw_lines]
    folders = folder_columns(name)
    (separator, skipped, width), header = find_header(_candidates(lines, folders), ask, name)
    offset = sum(map(len, raw_lines[:skipped]))
    body = Body(path, name, separator, width, offset, skipped)
    first = _first_rows(lines[skipped:], separator)

    # Polars counts only newlines, not lone carriage returns, when it skips to the rows.
    count = body.count_plain_rows() if head.count(b"\n", 0, offset) == skipped else None
    if count is None:
        path, skipped, offset = scratch(), 0, 0
        count = body.write_plain_rows(path)

    def scan(source: Path | bytes, skip: int, guess: _Guess = _ALL_TEXT) -> pl.LazyFrame:
        rows = _scan(source, skip, body, guess, has_quotes=count.has_quotes)
        return with_folders(rows, folders, header.names[:width])

    def sampler(column: str, share: float) -> pl.Series:
        lines = scattered_lines(path, offset, count.rows, share) if count.rows else b""
        return pick(scan(lines, 0), header).select(column).collect().to_series()

    cells, last = scan(path, skipped), _last_rows(path, offset, separator)
    sample = [row for row in first + last if len(row) == width]
    points = Points.EITHER if separator == ";" else Points.MOSTLY_DECIMAL
    guess = _likely_types(sample, cells if count.rows > _FEW_ROWS else None, header, points)
    strict = pick(scan(path, skipped, guess), header)
    part = Part(name, header, pick(cells, header), count.rows, body.place, strict, points=points)
    return without_totals(replace(part, sampler=sampler), cells, last[-1] if last else (), decimal)


def _scan(
    source: Path | bytes, skip: int, body: Body, guess: _Guess, *, has_quotes: bool
) -> pl.LazyFrame:
    """Every column, under the name of its position."""
    rows = pl.scan_csv(
        source,
        has_header=False,
        separator=body.separator,
        quote_char='"' if has_quotes else None,
        skip_lines=skip,
        glob=False,
        schema={str(at): pl.String for at in range(body.width)} | guess.types,
        null_values=guess.nulls or None,
    )
    return rows.cast({at: pl.Float64 for at, kind in guess.types.items() if kind == pl.Int64})


def _first_rows(lines: Iterable[str], separator: str) -> list[list[str]]:
    with suppress(csv.Error):
        return list(islice(csv.reader(lines, delimiter=separator), END_ROWS))
    return []


def _last_rows(path: Path, offset: int, separator: str) -> list[list[str]]:
    """The last lines as rows, back to any that is only a piece of a row."""
    with path.open("rb") as file:
        file.seek(max(offset, path.stat().st_size - _TAIL_BYTES))
        lines = file.read().splitlines()[-END_ROWS:]
    whole = list(takewhile(lambda line: line.count(b'"') % 2 == 0, reversed(lines)))
    return _first_rows((line.decode(errors="replace") for line in reversed(whole)), separator)


def _candidates(
    lines: list[str], folders: Mapping[str, object]
) -> Iterator[tuple[tuple[str, int, int], list[str]]]:
    """Each way to read an early line as a header, with its separator, last line and width."""
    for start in range(min(len(lines), HEADER_ROWS)):
        readings = []
        for separator in _SEPARATORS + _NO_SEPARATOR:
            reader = csv.reader(
                islice(lines, start, None), delimiter=separator, skipinitialspace=True
            )
            with suppress(csv.Error):
                names = next(reader)
                if len(names) > 1 or separator == _NO_SEPARATOR:
                    key = separator, start + reader.line_num, len(names)
                    readings.append((key, names + folder_names(folders, names)))
        yield from sorted(readings, key=lambda reading: -reading[0][2])


def _likely_types(
    sample: list[list[str]], rows: pl.LazyFrame | None, header: Header, points: Points
) -> _Guess:
    """The types and null words to try first. A wrong guess only costs time: the scan fails."""
    guess = _Guess({}, {})
    for at in filter(header.is_number, header.positions.values()):
        if not sample or at >= len(sample[0]):
            continue
        cells = {row[at] for row in sample} - {""}
        if words := {cell for cell in cells if cell.lower() in MISSING_WORDS}:
            guess.nulls[str(at)] = min(words)
            cells -= words
        if cells and all(cell.lower() in ("true", "false") for cell in cells):
            guess.types[str(at)] = pl.Boolean
        elif all(map(_PLAIN_NUMBER.fullmatch, cells)):
            if rows is not None and not any("." in cell for cell in cells):
                cells |= _with_points(rows, str(at))
            if kind := _number_type(cells, points):
                guess.types[str(at)] = kind
    return guess


def _with_points(rows: pl.LazyFrame, column: str) -> set[str]:
    cells = rows.select(column).head(_DEEP_ROWS).collect().to_series()
    return set(cells.filter(cells.str.contains("[.eE]")).head(END_ROWS))


def _number_type(cells: set[str], points: Points) -> type[pl.DataType] | None:
    """A type that cannot read 1.200 as 1.2, unless these cells show that to be right."""
    if any(re.search(f"{CLEAR_POINT}|[eE]", cell) for cell in cells):
        return pl.Float64
    if not any("." in cell for cell in cells):
        return pl.Int64
    is_fixed = all("." in cell for cell in cells) and not all(c.endswith(".000") for c in cells)
    return pl.Float64 if is_fixed and points != Points.EITHER else None
