"""Files with one JSON object on each line."""

import glob
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from finetti.data.columns.numbers import Points
from finetti.data.header import HEADER_ROWS, Header, MissingColumnError, match_header
from finetti.data.part import Part, folder_names
from finetti.data.paths import folder_columns
from finetti.data.table import Ask
from finetti.errors import DataError


def json_lines_part(path: Path, name: str, ask: Ask, scratch: Callable[[], Path]) -> Part:
    """The wanted keys as text, so that no sample of rows decides their type."""
    try:
        header = _header(path, name, ask, HEADER_ROWS)
    except MissingColumnError:
        header = _header(path, name, ask, None)  # A key may first appear on any line.
    try:
        rows = _parsed(path, name, header, scratch())
    except pl.exceptions.ComputeError:
        # Python's parser names a bad line, and knows the NaN that Python itself writes.
        copy = scratch()
        with copy.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for _, row in _objects(path, name))
        rows = _parsed(copy, name, header, scratch())

    def place(row: int) -> str:
        return f"line {next(islice(_objects(path, name), row, None))[0]:,}"

    size = rows.select(pl.len()).collect().item()
    return Part(name, header, rows, size, place, points=Points.DECIMAL)


def _parsed(path: Path, name: str, header: Header, target: Path) -> pl.LazyFrame:
    """The wanted keys, kept at ``target`` because JSON is too slow to parse on every pass."""
    keys = {each: header.names[at] for each, at in header.positions.items()}
    schema = dict.fromkeys(keys.values(), pl.String)
    rows = pl.scan_ndjson(glob.escape(str(path)), schema=schema)
    folders = {key: value for key, value in folder_columns(name).items() if key in schema}
    rows = rows.with_columns(pl.coalesce(k, pl.lit(v, pl.String)) for k, v in folders.items())
    rows.select(pl.col(key).alias(each) for each, key in keys.items()).sink_parquet(
        target, compression="lz4"
    )
    return pl.scan_parquet(target, glob=False)


def _header(path: Path, name: str, ask: Ask, rows: int | None) -> Header:
    keys = dict.fromkeys(key for _, row in islice(_objects(path, name), rows) for key in row)
    return match_header([*keys, *folder_names(folder_columns(name), list(keys))], ask, name)


def _objects(path: Path, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line, parse_constant=str)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise DataError(
                    f"Line {number:,} of {name} is not a whole JSON object. "
                    "Is the file cut off? Each line should hold one row."
                )
            yield number, row
