"""The places where one Narwhals expression does not serve every engine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
from narwhals.typing import IntoDType

Frame = nw.LazyFrame[Any]

_EVERY_ROW = 2**62


def looked_up(
    frame: Frame, key: nw.Expr, table: Mapping[Any, Any], default: nw.Expr, dtype: IntoDType
) -> nw.Expr:
    """Each row's entry in ``table``, or ``default`` where it has none.

    Polars has a hash table for this. SQL engines get a binary search, because ``replace_strict``
    builds them a map that is slow to search, and that PostgreSQL before version 16 rejects.
    """
    if not table:
        return default
    if frame.implementation.is_polars():
        return key.replace_strict(dict(table), default=default, return_dtype=dtype)

    def search(keys: list[Any]) -> nw.Expr:
        if len(keys) == 1:
            return nw.when(key == nw.lit(keys[0])).then(nw.lit(table[keys[0]])).otherwise(default)
        left, right = keys[: len(keys) // 2], keys[len(keys) // 2 :]
        # Engines do not sort text as Python does.
        is_left = key.is_in(left) if isinstance(left[0], str) else key < nw.lit(right[0])
        return nw.when(is_left).then(search(left)).otherwise(search(right))

    return search(sorted(table)).cast(dtype)


def computed_once(frame: Frame) -> Frame:
    """The same rows, with each column computed once however often later steps use it.

    PostgreSQL copies a column's formula into every use, unless a LIMIT stands between them.
    """
    return frame.head(_EVERY_ROW) if _is_postgres(frame) else frame


def collected(frame: Frame) -> Any:
    """The result of a query on another engine, as an Arrow table."""
    if not _is_postgres(frame):
        return frame.collect(backend="pyarrow").to_native()
    import pyarrow as pa

    # Ibis would read through a named cursor, which PostgreSQL serves with only one process.
    query = frame.to_native()
    connection = query.get_backend()
    connection._run_pre_execute_hooks(query)  # Uploads any in-memory table that the user joined.
    with connection.begin() as cursor:
        # Compiling a long lookup to machine code takes far longer than it saves.
        cursor.execute("SET LOCAL jit = off")
        found = cursor.execute(connection.compile(query)).fetchall()
    rows = pa.array(found, query.schema().as_struct().to_pyarrow())
    return pa.RecordBatch.from_struct_array(rows)


def _is_postgres(frame: Frame) -> bool:
    return frame.implementation.is_ibis() and frame.to_native().get_backend().name == "postgres"
