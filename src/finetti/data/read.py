"""The one way in: any input as a table of clean lazy rows."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.combine import combine
from finetti.data.database import database_table, is_url, public_url
from finetti.data.files import Opener, explained
from finetti.data.part import Part
from finetti.data.paths import STDIN, is_path
from finetti.data.remote import remote_table
from finetti.data.sources import open_parts
from finetti.data.table import Ask, Table, Wanted
from finetti.errors import DataError
from finetti.spec.reading import ReadSpec

T = TypeVar("T")

_ENGINES = frozenset({"duckdb", "_duckdb", "ibis", "psycopg", "py4j", "pyspark", "sqlite3"})
# Text files with up to this many wanted cells are parsed once; larger ones stream on every pass.
_KEPT_CELLS = 2_000_000


def read(source: Any, wanted: Wanted | Ask, spec: ReadSpec, consume: Callable[[Table], T]) -> T:
    """Hand the wanted columns of ``source`` to ``consume``, and return what it returns.

    ``consume`` must be safe to call twice. A large text file is first scanned as if its numbers
    were plain, and again with more care if they turn out not to be.

    Parameters
    ----------
    source
        A path, folder, glob, "-" for standard input, or frame; a list of those; a database URL;
        a mapping from column name to values; or a mapping from arm to values, frame or path.
    wanted
        The columns, or a function that chooses them given a header's names. It is tried on rows
        that may not be the header, and called last with the one that is.

    Examples
    --------
    >>> wanted = Wanted(labels=("arm",), numbers=("spend",))
    >>> rows = lambda table: table.frame.collect().rows()
    >>> read({"old": [1.0], "new": ["$2.50"]}, wanted, ReadSpec(), rows)
    [(1.0, 'old'), (2.5, 'new')]
    """
    ask = wanted if callable(wanted) else lambda _: wanted
    if isinstance(source, list | tuple) and len(source) == 1 and not isinstance(source[0], Real):
        source = source[0]
    if is_url(source):
        with database_table(source, spec.table) as held:
            name = f"table {spec.table!r} of {public_url(source)}"
            return _consume_remote(held, ask, name, consume)
    if _is_remote(source):
        return _consume_remote(source, ask, "the table", consume)
    with _scratch_files() as scratch, explained(_name(source)):
        parts = open_parts(source, Opener(ask, spec, scratch))
        name = parts[0].name if len(parts) == 1 else _name(source)
        return _consume_parts(parts, name, spec.decimal, consume)


def _consume_parts(
    parts: list[Part], name: str, decimal: str | None, consume: Callable[[Table], T]
) -> T:
    texts = [part for part in parts if part.strict_rows is not None]
    if not texts:
        return consume(combine(parts, name, decimal))
    keep = sum((part.size or 0) * len(part.header.positions) for part in texts) <= _KEPT_CELLS

    def table(strict: bool) -> Table:
        chosen = []
        for part in parts:
            if part.strict_rows is not None:
                rows = part.strict_rows if strict else part.rows
                part = replace(part, rows=rows.collect().lazy() if keep else rows)
            chosen.append(part)
        return combine(chosen, name, decimal)

    # A column has one convention, so the files must agree on which columns look plain.
    schemas = {str(p.strict_rows.collect_schema()) for p in texts if p.strict_rows is not None}
    if decimal != "," and len(schemas) == 1:
        with suppress(pl.exceptions.ComputeError, nw.exceptions.ComputeError):
            return consume(table(strict=True))
    return consume(table(strict=False))


def _is_remote(source: Any) -> bool:
    if isinstance(source, nw.DataFrame | nw.LazyFrame):
        source = source.to_native()
    # Wrapping a frame takes time, and fails if two of pandas' columns share a name.
    if isinstance(source, pl.DataFrame) or nw.dependencies.is_pandas_dataframe(source):
        return False
    frame = nw.from_native(source, pass_through=True)
    return isinstance(frame, nw.LazyFrame) and not frame.implementation.is_polars()


def _consume_remote(source: Any, ask: Ask, name: str, consume: Callable[[Table], T]) -> T:
    try:
        return consume(remote_table(nw.from_native(source), ask, name))
    except Exception as error:
        # Their packages are optional, so their exceptions cannot be named here.
        if type(error).__module__.partition(".")[0] not in _ENGINES:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"The engine could not read {name}: {reason}") from error


def _name(source: Any) -> str:
    if is_path(source):
        return "standard input" if str(source) == STDIN else str(source)
    if isinstance(source, list | tuple) and source and all(map(is_path, source)):
        return f"{source[0]} and {source[1] if len(source) == 2 else 'the other files'}"
    return "the table"


@contextmanager
def _scratch_files() -> Iterator[Callable[[], Path]]:
    """A source of private temporary paths, which touches the disk only when it is used."""
    with ExitStack() as stack:
        yield lambda: Path(stack.enter_context(TemporaryDirectory(prefix="finetti-"))) / "rows"
