"""The places where one Narwhals expression does not serve every engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from narwhals.typing import IntoDType

from finetti.data.engines.backends import Frame, backend_of
from finetti.limits import SMALLEST_SPREAD

_KEY = "finetti_key"
# (x**h - 1) / h is the logarithm to within 1e-5 for this h.
_STEP = 2.0**-30
# Comparing with each of so few keys is several times faster than hashing.
_KEYS_TO_COMPARE = 6
# Past this many keys, writing and planning a search takes longer than a join.
_KEYS_TO_SEARCH = 16
_KEYS_TO_INDEX = 10_000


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


def with_unix_time(frame: Frame, column: str, name: str) -> tuple[Frame, int]:
    """Add microsecond timestamps as numbers, and give the length of a second in those.

    Engines share no function for that, and parts are slow to add.
    """
    moment, native = nw.col(column).dt, frame.to_native()
    if frame.implementation.is_polars():
        return frame.with_columns(nw.col(column).cast(nw.Int64).alias(name)), 10**6
    if frame.implementation.is_duckdb():
        seconds = native.project(f'*, floor(epoch("{column}")) AS {name}')
        return nw.from_native(seconds), 1
    if backend_of(frame) == "postgres":
        import ibis

        def date_part(part: Any, time: Any) -> None: ...

        part = ibis.udf.scalar.builtin(date_part, signature=((str, datetime), float))
        seconds = part("epoch", native[column]).floor().cast(float)
        return nw.from_native(native.mutate(**{name: seconds})), 1
    parts = moment.year(), moment.ordinal_day(), moment.hour(), moment.minute(), moment.second()
    year, day, hour, minute, second = (part.cast(nw.Float64) for part in parts)
    leaps = ((year - 1969) / 4).floor() - ((year - 1901) / 100).floor()
    days = (year - 1970) * 365 + leaps + ((year - 1601) / 400).floor() + day - 1
    seconds = days * 86_400 + hour * 3_600 + minute * 60 + second
    return frame.with_columns(seconds.alias(name)), 1


def looked_up(
    frame: Frame, key: nw.Expr, table: Mapping[Any, Any], default: nw.Expr, dtype: IntoDType
) -> nw.Expr:
    """Each row's entry in ``table``, or ``default`` where it has none.

    Polars has a hash table for this. SQL engines get a binary search, because ``replace_strict``
    builds them a map that is slow to search, and that PostgreSQL before version 16 rejects.
    """
    if not table:
        return default
    first = next(iter(table))
    if frame.implementation.is_pyspark() and isinstance(first, datetime) and not first.tzinfo:
        # Spark would give such a literal a zone, so the times are compared as it spells them.
        key = key.cast(nw.String)
        table = {f"{t:%F %T.%f}".rstrip("0").rstrip("."): entry for t, entry in table.items()}
    if len(table) <= _KEYS_TO_COMPARE and all(isinstance(each, int | str) for each in table):
        for each, entry in table.items():
            default = nw.when(key == nw.lit(each)).then(nw.lit(entry, dtype)).otherwise(default)
        return default.cast(dtype)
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


def with_looked_up(
    frame: Frame,
    key: nw.Expr,
    tables: Mapping[str, Mapping[Any, Any]],
    default: nw.Expr,
    dtype: IntoDType,
) -> Frame:
    """Add ``looked_up`` of each table under its name. The tables have the same keys.

    A search costs milliseconds a key to write and plan, so SQL engines join long tables instead.
    """
    keys = list(next(iter(tables.values())))
    engine = frame.implementation
    can_join = engine.is_duckdb() or engine.is_pyspark() or backend_of(frame) == "postgres"
    if engine.is_polars() and len(keys) > _KEYS_TO_COMPARE and _are_small_numbers(keys):
        joined = _indexed(frame.with_columns(key.alias(_KEY)), tables)
    elif can_join and len(keys) > _KEYS_TO_SEARCH and type(keys[0]) in (int, float, str, date):
        entries = pl.DataFrame({_KEY: keys} | {n: [t[k] for k in keys] for n, t in tables.items()})
        joined = frame.with_columns(key.alias(_KEY)).join(_inline(frame, entries), _KEY, how="left")
    else:
        return frame.with_columns(
            looked_up(frame, key, table, default, dtype).alias(name)
            for name, table in tables.items()
        )
    found = (nw.coalesce(nw.col(name).cast(dtype), default).alias(name) for name in tables)
    return joined.with_columns(found).drop(_KEY)


def _are_small_numbers(keys: Sequence[Any]) -> bool:
    return all(type(key) is int and 0 <= key < _KEYS_TO_INDEX for key in keys)


def _indexed(frame: Frame, tables: Mapping[str, Mapping[int, Any]]) -> Frame:
    """Add each table's entries for ``_KEY`` by position, which is quicker than by hash."""
    end = max(next(iter(tables.values()))) + 1
    place = pl.col(_KEY).cast(pl.UInt32, strict=False).clip(upper_bound=end)
    columns = {
        n: pl.Series([t.get(at) for at in range(end + 1)], strict=False) for n, t in tables.items()
    }
    found = {name: pl.lit(column).gather(place) for name, column in columns.items()}
    indexed: Frame = nw.from_native(frame.to_native().with_columns(**found))
    return indexed


def _inline(frame: Frame, rows: pl.DataFrame) -> Frame:
    """``rows`` in the engine of ``frame``, without making a table there."""
    native, columns = frame.to_native(), rows.to_dict(as_series=False)
    if frame.implementation.is_duckdb():
        from duckdb import ConstantExpression, FunctionExpression

        lists = {name: ConstantExpression(values) for name, values in columns.items()}
        # A relation does not give away its connection, so the one row to spread comes from it.
        one_row = native.limit(0).aggregate("count(*)")
        table = one_row.select(*(FunctionExpression("unnest", lists[n]).alias(n) for n in lists))
    elif frame.implementation.is_ibis():
        import ibis

        # Cast from text, since PostgreSQL would keep the numbers as decimals.
        texts = {name: ibis.literal(list(map(str, values))) for name, values in columns.items()}
        types = ibis.Schema.from_polars(rows.schema)
        spread = {name: texts[name].cast(f"array<{types[name]}>").unnest() for name in texts}
        table = ibis.literal(0).as_table().select(**spread)
    else:
        from pyspark.sql.functions import broadcast

        table = broadcast(native.sparkSession.createDataFrame(rows.to_arrow()))
    inline: Frame = nw.from_native(table)
    return inline
