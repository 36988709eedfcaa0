"""Files with one JSON object on each line."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from finetti.data.header import HEADER_ROWS, Header, MissingColumnError, match_header
from finetti.data.part import Part
from finetti.data.table import Ask
from finetti.errors import DataError


def json_lines_part(path: Path, name: str, ask: Ask) -> Part:
    """The wanted keys as text, so that no sample of rows decides their type."""
    try:
        header = _header(path, name, ask, HEADER_ROWS)
    except MissingColumnError:
        header = _header(path, name, ask, None)  # A key may first appear on any line.
    keys = {each: header.names[at] for each, at in header.positions.items()}
    rows = pl.scan_ndjson(path, schema=dict.fromkeys(keys.values(), pl.String))
    rows = rows.select(pl.col(key).alias(each) for each, key in keys.items())
    try:
        size = rows.select(pl.nth(0).is_null().count()).collect(engine="streaming").item()
    except pl.exceptions.ComputeError:
        _header(path, name, ask, None)  # Polars does not say which line is at fault.
        raise

    def place(row: int) -> str:
        return f"line {next(islice(_objects(path, name), row, None))[0]:,}"

    return Part(name, header, rows, size, place)


def _header(path: Path, name: str, ask: Ask, rows: int | None) -> Header:
    keys = dict.fromkeys(key for _, row in islice(_objects(path, name), rows) for key in row)
    return match_header(list(keys), ask, name)


def _objects(path: Path, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise DataError(
                    f"Line {number:,} of {name} is not a whole JSON object. "
                    "Is the file cut off? Each line should hold one row."
                )
            yield number, row
