"""The places where one Narwhals expression does not serve every engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
from narwhals.typing import IntoDType

from finetti.limits import SMALLEST_SPREAD

Frame = nw.LazyFrame[Any]

_EVERY_ROW = 2**62
# (x**h - 1) / h is the logarithm to within 1e-5 for this h.
_STEP = 2.0**-30
# Past this many branches, compiling a query to machine code takes longer than it saves.
_BRANCHES_TO_COMPILE = 60


def log_steps(frame: Frame, column: str, slope: float, offset: float) -> tuple[Frame, nw.Expr]:
    """``sign(x) * floor(slope * ln|x| + offset)``, and the frame on which to evaluate it.

    It is zero below ``SMALLEST_SPREAD``. Narwhals' logarithm is slow on DuckDB and is taken in
    decimals on PostgreSQL, so a small power stands in for it. DuckDB's own is faster than both.
    """
    if frame.implementation.is_duckdb():
        name = f"{column}_steps"
        size = f"floor(ln(abs({column})) * {slope:.17e} + {offset:.17e})"
        steps = f"if(abs({column}) >= {SMALLEST_SPREAD:e}, {size} * sign({column}), 0)"
        return nw.from_native(frame.to_native().project(f"*, {steps} AS {name}")), nw.col(name)
    value = nw.col(column)
    floor = (value.abs() ** _STEP * (slope / _STEP) + (offset - slope / _STEP)).floor()
    sign = (value > 0).cast(nw.Int32) - (value < 0).cast(nw.Int32)
    return frame, nw.when(value.abs() < SMALLEST_SPREAD).then(0).otherwise(floor * sign)


def summable(frame: Frame, value: nw.Expr, is_usable: Callable[[nw.Expr], nw.Expr]) -> nw.Expr:
    """``value`` where it is usable, and elsewhere anything whose powers raise no error.

    PostgreSQL refuses to overflow or underflow, and skips nulls quickly. DuckDB and Spark carry
    on, and would only be slowed by a guard.
    """
    return nw.when(is_usable(value)).then(value) if frame.implementation.is_ibis() else value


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

    PostgreSQL copies a column's formula into every use, unless a LIMIT or an OFFSET stands between
    them. Ibis drops an OFFSET of zero, so this is a LIMIT until ``collected`` rewrites it.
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
    # A LIMIT would also keep it to one process, as would a zero that it has to convert.
    sql = connection.compile(query).replace(f" LIMIT {_EVERY_ROW}", " OFFSET '0'")
    with connection.begin() as cursor:
        if sql.count("CASE ") > _BRANCHES_TO_COMPILE:
            cursor.execute("SET LOCAL jit = off")
        found = cursor.execute(sql).fetchall()
    rows = pa.array(found, query.schema().as_struct().to_pyarrow())
    return pa.RecordBatch.from_struct_array(rows)


def _is_postgres(frame: Frame) -> bool:
    return frame.implementation.is_ibis() and frame.to_native().get_backend().name == "postgres"
