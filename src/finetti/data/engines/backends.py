"""Running a query in any engine, with what each of Ibis's backends needs to get it right."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

Frame = nw.LazyFrame[Any]

_EVERY_ROW = 2**62


def is_local(frame: Frame) -> bool:
    """Whether Polars runs the frame, in this process."""
    return frame.implementation.is_polars()


def backend_of(frame: Frame) -> str | None:
    """The name of the Ibis backend that holds the rows, if one does."""
    return str(frame.to_native().get_backend().name) if frame.implementation.is_ibis() else None


def groups_a_join_quickly(frame: Frame) -> bool:
    """Whether a few more keys cost a GROUP BY less than a second join would."""
    return frame.implementation.is_duckdb() or backend_of(frame) == "duckdb"


def hashes_on_disk(frame: Frame) -> bool:
    """Whether a hash table of a few hundred thousand rows is more than it keeps in memory."""
    return backend_of(frame) == "postgres"


def computed_once(frame: Frame) -> Frame:
    """The same rows, with each column computed once however often later steps use it.

    PostgreSQL copies a column's formula into every use, unless a LIMIT or an OFFSET stands between
    them. Ibis drops an OFFSET of zero, so this is a LIMIT until ``collected`` rewrites it.
    """
    return frame.head(_EVERY_ROW) if backend_of(frame) in ("postgres", "sqlite", "mysql") else frame


def fetch(frame: Frame) -> pl.DataFrame:
    """Run a query. Polars uses its in-memory engine, which can add in row order."""
    native = frame.to_native()
    if isinstance(native, pl.LazyFrame):
        return native.collect(engine="in-memory")
    return pl.DataFrame(collected(frame))


def fetch_streamed(frame: Frame) -> pl.DataFrame:
    """Run a query whose answer does not depend on the order of its sums, in bounded memory."""
    native = frame.to_native()
    return native.collect(engine="streaming") if isinstance(native, pl.LazyFrame) else fetch(frame)


def sums_of(frame: Frame, **columns: nw.Expr) -> dict[str, int]:
    """The total of each column of whole numbers or flags, from one query."""
    if not columns:
        return {}
    whole = frame.select(**columns)
    flags = [name for name, dtype in whole.collect_schema().items() if dtype == nw.Boolean]
    if flags and not is_local(frame):
        whole = whole.with_columns(nw.col(*flags).cast(nw.Int32))
    found = fetch_streamed(whole.select(nw.all().sum())).row(0, named=True)
    return {name: int(total or 0) for name, total in found.items()}


def rows_in(frame: Frame) -> int:
    """The number of rows."""
    return int(fetch_streamed(frame.select(nw.len())).item())


def collected(frame: Frame) -> Any:
    """The result of a query on another engine, in a form that Polars takes."""
    backend, query = backend_of(frame), frame.to_native()
    if backend is None:
        return frame.collect(backend="pyarrow").to_native()
    if backend in ("sqlite", "mysql", "clickhouse"):
        from finetti.data.engines.rewrites import rewritten

        query = rewritten(query, backend)
    if backend == "sqlite":
        query = _unnested(query, frame.to_native().get_backend())
    if backend == "clickhouse":
        # Its comparisons give numbers, and by default a left join's gaps are filled with zeros.
        flags = {name: "int8" for name, dtype in query.schema().items() if dtype.is_boolean()}
        found = query.cast(flags).to_pyarrow(settings={"join_use_nulls": 1})
        return pl.DataFrame(found).cast(dict.fromkeys(flags, pl.Boolean))
    if not _is_plain_postgres(frame):
        return query.to_pyarrow()
    import pyarrow as pa
    from psycopg.types.numeric import FloatLoader

    # Ibis would read through a named cursor, which PostgreSQL serves with only one process.
    with query.get_backend().begin() as cursor:
        # A sum of literals is a decimal there, whatever Ibis takes it for.
        if not any(dtype.is_decimal() for dtype in query.schema().types):
            cursor.adapters.register_loader("numeric", FloatLoader)
        found = cursor.execute(_postgres_sql(query)).fetchall()
    rows = pa.array(found, query.schema().as_struct().to_pyarrow())
    return pa.RecordBatch.from_struct_array(rows)


@contextmanager
def held(frame: Frame, *, sorts: bool = False) -> Iterator[Frame]:
    """The same rows, computed once inside their engine and freed after the block.

    Where the engine has no place for them, or the role may not write there, they stay a query.
    With ``sorts``, PostgreSQL is asked to join and group them by sorting and not by hashing.
    """
    native, name = frame.to_native(), f"finetti_{uuid.uuid4().hex}"
    if frame.implementation.is_duckdb():
        # A relation does not give away its connection, but will run SQL there. Each call binds
        # the whole of the relation again, so later ones go through the first's one-row answer.
        made = native.query(f"{name}_rows", f"CREATE TEMP TABLE {name} AS FROM {name}_rows")
        try:
            yield nw.from_native(made.query(f"{name}_made", f"FROM {name}"))
        finally:
            made.query(f"{name}_made", f"DROP TABLE {name}")
    elif frame.implementation.is_pyspark() and not native.is_cached:
        try:
            yield nw.from_native(native.persist())
        finally:
            native.unpersist()
    elif _is_plain_postgres(frame) and _may_write(connection := native.get_backend()):
        # One transaction keeps a pooled connection the same, and takes the table with it.
        with connection.con.transaction(force_rollback=True):
            _create_temporary(connection.con, name, _postgres_sql(native), sorts=sorts)
            yield nw.from_native(connection.sql(f"SELECT * FROM {name}", schema=native.schema()))
    else:
        yield frame


def _create_temporary(connection: Any, name: str, query: str, *, sorts: bool) -> None:
    unwanted = ("enable_hashagg", "enable_hashjoin") if sorts else ()
    for setting in unwanted:
        connection.execute(f"SET LOCAL {setting} = off")
    connection.execute(f"CREATE TEMP TABLE {name} AS {query}")
    for setting in unwanted:
        connection.execute(f"SET LOCAL {setting} = DEFAULT")
    # Later plans need only to know that labels are few and ids many.
    connection.execute("SET LOCAL default_statistics_target = 10")
    connection.execute(f"ANALYZE {name}")


def _may_write(connection: Any) -> bool:
    with connection.begin() as cursor:
        (may,) = cursor.execute(
            "SELECT has_database_privilege(current_database(), 'TEMP') "
            "AND current_setting('transaction_read_only') = 'off'"
        ).fetchone()
    return bool(may)


def _is_plain_postgres(frame: Frame) -> bool:
    """Whether the query is PostgreSQL's, with no table in memory that Ibis must first upload."""
    if backend_of(frame) != "postgres":
        return False
    from ibis.expr.operations import InMemoryTable

    return not frame.to_native().op().find(InMemoryTable)


def _postgres_sql(query: Any) -> str:
    # A LIMIT would keep it to one process, as would a zero that it has to convert.
    return str(query.get_backend().compile(query)).replace(f" LIMIT {_EVERY_ROW}", " OFFSET '0'")


def _unnested(query: Any, connection: Any) -> Any:
    """The query with WITH clauses for its subqueries, which SQLite cannot nest deeply."""
    from sqlglot import parse_one
    from sqlglot.optimizer.eliminate_subqueries import eliminate_subqueries

    flat = eliminate_subqueries(parse_one(connection.compile(query), dialect="sqlite"))
    return connection.sql(flat.sql("sqlite"), schema=query.schema())
