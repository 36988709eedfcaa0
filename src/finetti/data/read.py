"""The one way in: any input as a table of clean lazy rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data import hoping
from finetti.data.columns.combine import combine
from finetti.data.engines.database import database_table
from finetti.data.engines.remote import remote_table
from finetti.data.files.opener import Opener, explained
from finetti.data.forking import refuse_if_forked
from finetti.data.frames import is_remote
from finetti.data.header import fitting
from finetti.data.part import Part
from finetti.data.paths import STDIN, is_path
from finetti.data.scratch import scratch_files
from finetti.data.sources import open_parts
from finetti.data.table import Ask, Table, Wanted
from finetti.data.urls import is_database, is_url, public_url
from finetti.errors import DataError
from finetti.spec.reading import ReadSpec

T = TypeVar("T")

_ENGINES = frozenset({"duckdb", "_duckdb", "ibis", "psycopg", "py4j", "pyspark", "sqlite3"})
# Text files with up to this many wanted cells are parsed once; larger ones stream on every pass.
_KEPT_CELLS = 2_000_000
_NOT_AS_HOPED = (pl.exceptions.ComputeError, nw.exceptions.ComputeError, hoping.FalseHopeError)


@contextmanager
def open_table(source: Any, wanted: Wanted | Ask, spec: ReadSpec) -> Iterator[Table]:
    """The wanted columns of ``source``, for the length of the block. Read them with `patiently`.

    Parameters
    ----------
    source
        A path, folder, glob, "-" for standard input, or frame; a list of those; a database URL;
        a mapping from column name to values; or a mapping from arm to values, frame or path.
    wanted
        The columns, or a function that chooses them given a header's names. It is also tried on
        rows that turn out not to be the header.

    Examples
    --------
    >>> wanted = Wanted(labels=("arm",), numbers=("spend",))
    >>> with open_table({"old": [1.0], "new": ["$2.50"]}, wanted, ReadSpec()) as table:
    ...     table.frame.collect().rows()
    [(1.0, 'old'), (2.5, 'new')]
    """
    refuse_if_forked()
    asked = cache(wanted if callable(wanted) else lambda _: wanted)

    def ask(names: Sequence[str]) -> Wanted:
        return asked(tuple(names))

    if isinstance(source, list | tuple) and len(source) == 1 and not isinstance(source[0], Real):
        source = source[0]
    if is_database(source):
        name = f"table {spec.table!r} of {public_url(str(source))}"
        with database_table(str(source), spec.table) as held, _engine_explained(name):
            yield remote_table(nw.from_native(held), ask, name)
    elif is_remote(source):
        with _engine_explained("the table"):
            yield remote_table(nw.from_native(source), ask, "the table")
    else:
        with scratch_files() as scratch, explained(_name(source)):
            parts = open_parts(source, Opener(ask, spec, scratch))
            name = parts[0].name if len(parts) == 1 else _name(source)
            yield _local_table(parts, name, spec.decimal)


def patiently(consume: Callable[..., T], *tables: Table) -> T:
    """``consume(*tables)``, begun afresh if a large table turns out not to be as was hoped."""
    while any(table.careful for table in tables):
        with suppress(*_NOT_AS_HOPED):
            return consume(*tables)
        tables = tuple(table.careful() if table.careful else table for table in tables)
    return consume(*tables)


def header_of(source: Any, column: str, spec: ReadSpec) -> Sequence[str]:
    """The names in the header of ``source``, which must hold ``column``. No rows are read."""

    class Found(Exception):
        pass

    def ask(names: Sequence[str]) -> Wanted:
        if fitting(column, names):
            raise Found(list(names))
        return Wanted(ids=(column,))

    try:
        with open_table(source, ask, spec) as table:
            return table.header
    except Found as found:
        return list(found.args[0])


def _local_table(parts: list[Part], name: str, decimal: str | None) -> Table:
    texts = [part for part in parts if part.strict_rows is not None]
    if not texts:
        if sum(part.size or 0 for part in parts) < hoping.LARGE_ROWS:
            return combine(parts, name, decimal)
        careful = partial(combine, parts, name, decimal)
        with suppress(hoping.FalseHopeError):
            return replace(careful(hopes=True), careful=careful)
        return careful()
    keep = sum((part.size or 0) * len(part.header.positions) for part in texts) <= _KEPT_CELLS

    def table(strict: bool, hopes: bool = False) -> Table:
        chosen = []
        for part in parts:
            if part.strict_rows is not None:
                rows = part.strict_rows if strict else part.rows
                part = replace(part, rows=rows.collect().lazy() if keep else rows)
            chosen.append(part)
        return combine(chosen, name, decimal, hopes=hopes)

    def plain(hopes: bool) -> Table:
        careful = partial(plain, False) if hopes else partial(table, False)
        with suppress(*_NOT_AS_HOPED):
            return replace(table(True, hopes), careful=None if keep else careful)
        return careful()

    # A column has one convention, so the files must agree on which columns look plain.
    schemas = {str(p.strict_rows.collect_schema()) for p in texts if p.strict_rows is not None}
    if decimal == "," or len(schemas) > 1:
        return table(strict=False)
    return plain(hopes=bool(parts[0].header.wanted.times) and not keep)


@contextmanager
def _engine_explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Their packages are optional, so their exceptions cannot be named here.
        if type(error).__module__.partition(".")[0] not in _ENGINES:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"The engine could not read {name}: {reason}") from error


def _name(source: Any) -> str:
    if is_url(source):
        return public_url(str(source))
    if is_path(source):
        return "standard input" if str(source) == STDIN else str(source)
    if isinstance(source, list | tuple) and source and all(map(is_path, source)):
        rest = _name(source[1]) if len(source) == 2 else "the other files"
        return f"{_name(source[0])} and {rest}"
    return "the table"
