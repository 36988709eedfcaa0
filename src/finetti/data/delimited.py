"""CSV files and their relatives with semicolons, tabs or pipes."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl

from finetti.data.header import HEADER_ROWS, Header, find_header
from finetti.data.numbers import MISSING_WORDS
from finetti.data.part import Part, pick
from finetti.data.records import Body
from finetti.data.table import Ask

_SEPARATORS = ",;\t|"
# A file of one column has no separator, and its commas belong to its numbers.
_NO_SEPARATOR = "\x1f"
_HEAD_BYTES = 1 << 20
_SAMPLE_ROWS = 50
# Integers of 16 digits are not matched, since a float may lose their last ones.
_PLAIN_NUMBER = re.compile(r"[-+]?\d{0,15}(\.\d*)?([eE][-+]?\d+)?")
_CLEARLY_A_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d{1,2}|\d{4,}))")


def delimited_part(path: Path, name: str, ask: Ask, scratch: Callable[[], Path]) -> Part:
    """The wanted columns of a UTF-8 file, after checking the shape of every row."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES // 16)
        head += file.read(_HEAD_BYTES) * (head.count(b"\n") < HEADER_ROWS) + file.readline()
    raw_lines = head.splitlines(keepends=True)[: HEADER_ROWS + _SAMPLE_ROWS]
    lines = [line.removeprefix(codecs.BOM_UTF8).decode() for line in raw_lines]
    (separator, end), header = find_header(_candidates(lines), ask, name)
    body = Body(path, name, separator, len(header.names), sum(map(len, raw_lines[:end])), end)

    # Polars counts only newlines, not lone carriage returns, when it skips to the rows.
    size = body.count_plain_rows() if head.count(b"\n", 0, body.offset) == end else None
    if size is None:
        path, end = scratch(), 0
        size = body.write_plain_rows(path)

    def scan(types: dict[int, type[pl.DataType]], nulls: dict[str, str]) -> pl.LazyFrame:
        schema = {str(at): types.get(at, pl.String) for at in range(body.width)}
        if not size:
            return pick(pl.LazyFrame(schema=schema), header)
        rows = pl.scan_csv(
            path,
            has_header=False,
            separator=separator,
            skip_lines=end,
            schema=schema,
            null_values=nulls or None,
            glob=False,
        )
        return pick(rows, header)

    sample = _rows(lines[body.lines :], separator, _SAMPLE_ROWS)
    strict = scan(*_likely_types([row for row in sample if len(row) == body.width], header, body))
    return Part(
        name, header, scan({}, {}), size, body.place, strict, points_may_group=separator == ";"
    )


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
        yield from readings


def _rows(lines: list[str], separator: str, most: int) -> list[list[str]]:
    with suppress(csv.Error):
        return list(islice(csv.reader(lines, delimiter=separator), most))
    return []


def _likely_types(
    sample: list[list[str]], header: Header, body: Body
) -> tuple[dict[int, type[pl.DataType]], dict[str, str]]:
    """The types and null words to try first. A wrong guess costs time, as the scan then fails."""
    types: dict[int, type[pl.DataType]] = {}
    nulls = {}
    for at in filter(header.is_number, header.positions.values()):
        cells = {row[at] for row in sample} - {""}
        for word in [cell for cell in cells if cell.lower() in MISSING_WORDS]:
            nulls[str(at)] = word
            cells.remove(word)
        if cells and all(cell.lower() in ("true", "false") for cell in cells):
            types[at] = pl.Boolean
        elif all(map(_PLAIN_NUMBER.fullmatch, cells)) and (
            body.separator != ";" or any(map(_CLEARLY_A_POINT.fullmatch, cells))
        ):
            types[at] = pl.Float64
    return types, nulls
