"""CSV files and their relatives with semicolons, tabs or pipes."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import polars as pl

from finetti.data.header import HEADER_ROWS, Header, find_header
from finetti.data.numbers import MISSING_WORDS
from finetti.data.part import Part, pick
from finetti.data.records import Body
from finetti.data.table import Ask
from finetti.data.totals import END_ROWS, closing_lines

_SEPARATORS = ",;\t|"
# A file of one column has no separator, and its commas belong to its numbers.
_NO_SEPARATOR = "\x1f"
_TAIL_BYTES = 1 << 16
# Integers of 16 digits are not matched, since a float may lose their last ones.
_PLAIN_NUMBER = re.compile(r"[-+]?\d{0,15}(\.\d*)?([eE][-+]?\d+)?")
_CLEARLY_A_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d{1,2}|\d{4,}))")


def delimited_part(path: Path, name: str, ask: Ask, scratch: Callable[[], Path]) -> Part:
    """The wanted columns of a UTF-8 file, after checking the shape of every row."""
    with path.open("rb") as file:
        head = b"".join(islice(file, HEADER_ROWS + END_ROWS))
    raw_lines = head.splitlines(keepends=True)[: HEADER_ROWS + END_ROWS]
    lines = [line.removeprefix(codecs.BOM_UTF8).decode() for line in raw_lines]
    (separator, skipped), header = find_header(_candidates(lines), ask, name)
    offset = sum(map(len, raw_lines[:skipped]))
    body = Body(path, name, separator, len(header.names), offset, skipped)
    sample = _first_rows(lines[skipped:], separator)
    guess = _likely_types(sample, header, separator)

    # Polars counts only newlines, not lone carriage returns, when it skips to the rows.
    count = body.count_plain_rows() if head.count(b"\n", 0, offset) == skipped else None
    if count is None:
        path, skipped = scratch(), 0
        count = body.write_plain_rows(path)
    scan = partial(
        pl.scan_csv,
        path,
        has_header=False,
        separator=separator,
        quote_char='"' if count.has_quotes else None,
        skip_lines=skipped,
        glob=False,
    )
    text = {str(at): pl.String for at in range(body.width)}
    rows = pick(scan(schema=text), header)
    strict = pick(scan(schema=text | guess.types, null_values=guess.nulls or None), header)
    part = Part(name, header, rows, count.rows, body.place, strict)
    last = _last_rows(path, offset if skipped else 0, separator)
    closing = closing_lines(sample if count.rows > END_ROWS + len(sample) else [], last)
    return replace(part, points_may_group=separator == ";", closing=closing)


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


def _candidates(lines: list[str]) -> Iterator[tuple[tuple[str, int], list[str]]]:
    """Each way to read one of the first lines as a header, with its separator and last line."""
    for start in range(min(len(lines), HEADER_ROWS)):
        readings = []
        for separator in _SEPARATORS + _NO_SEPARATOR:
            reader = csv.reader(
                islice(lines, start, None), delimiter=separator, skipinitialspace=True
            )
            with suppress(csv.Error):
                names = next(reader)
                if len(names) > 1 or separator == _NO_SEPARATOR:
                    readings.append(((separator, start + reader.line_num), names))
        yield from sorted(readings, key=lambda reading: -len(reading[1]))


class _Guess(NamedTuple):
    types: dict[str, type[pl.DataType]]
    nulls: dict[str, str]


def _likely_types(sample: list[list[str]], header: Header, separator: str) -> _Guess:
    """The types and null words to try first. A wrong guess only costs time: the scan fails."""
    guess = _Guess({}, {})
    for at in filter(header.is_number, header.positions.values()):
        cells = {row[at] for row in sample if len(row) == len(header.names)} - {""}
        if words := {cell for cell in cells if cell.lower() in MISSING_WORDS}:
            guess.nulls[str(at)] = min(words)
            cells -= words
        if cells and all(cell.lower() in ("true", "false") for cell in cells):
            guess.types[str(at)] = pl.Boolean
        elif all(map(_PLAIN_NUMBER.fullmatch, cells)) and (
            separator != ";" or any(map(_CLEARLY_A_POINT.fullmatch, cells))
        ):
            guess.types[str(at)] = pl.Float64
    return guess
