"""Tables that another engine holds. Their rows stay there."""

from typing import Any

import narwhals.stable.v2 as nw

from finetti.data.columns.ids import with_whole_ids
from finetti.data.columns.times import with_ordered_times
from finetti.data.engines.backends import Frame, backend_of, fetch
from finetti.data.engines.conversions import with_plain_times, with_tidy_ids
from finetti.data.header import match_header
from finetti.data.table import Ask, Table, Wanted, seconds_note
from finetti.errors import DataError
from finetti.words import spell_cell


def remote_table(frame: Frame, ask: Ask, name: str) -> Table:
    """The wanted columns of a DuckDB, Spark, Ibis or other lazy frame."""
    native, backend = frame.to_native(), backend_of(frame)
    header = match_header(list(native.columns if backend else frame.collect_schema()), ask, name)
    sources = {wanted: header.names[at] for wanted, at in header.positions.items()}
    for wanted, source in sources.items():
        if frame.implementation.is_spark_like() and {".", "`"} & set(source):
            raise DataError(
                f"Spark reads the dot or backtick in column {wanted!r} as part of a path. "
                "Rename it first, with withColumnRenamed."
            )
    if backend:
        # Narwhals cannot name every type, so it is shown only the wanted columns.
        plain = {w: _plain(native, s, w, header.wanted, backend) for w, s in sources.items()}
        selected = native.select(**plain)
        frame = nw.from_native(_with_exact_text(selected) if backend == "mysql" else selected)
    else:
        frame = frame.select(nw.col(source).alias(wanted) for wanted, source in sources.items())
    frame, spans = with_plain_times(frame, header.wanted)
    types = frame.collect_schema().items()
    frame = frame.select(_typed(column, dtype, header.wanted, name) for column, dtype in types)
    frame, notes = with_tidy_ids(frame, header.wanted), tuple(map(seconds_note, spans))
    table = Table(frame, name, None, notes, header.wanted, header=header.names)
    return with_ordered_times(with_whole_ids(table))


def _typed(name: str, dtype: Any, wanted: Wanted, table: str) -> nw.Expr:
    column = nw.col(name)
    is_named = name in wanted.categories and dtype in (nw.String, nw.Categorical, nw.Enum)
    if is_named or name not in wanted.numbers or dtype in (nw.Float64, nw.Int64, nw.UInt64):
        # Padding or a collation would make text match differently in different passes.
        is_text = dtype == nw.String or (dtype == nw.Unknown and name in wanted.clues)
        return column.cast(nw.String) if is_text else column
    if not (dtype.is_numeric() or dtype == nw.Boolean):
        raise DataError(
            f"Column {name!r} in {table} has the type {dtype}, not a number. Cast it in your query."
        )
    # PostgreSQL has no cast from a Boolean straight to a float.
    return (column.cast(nw.Int32) if dtype == nw.Boolean else column).cast(nw.Float64)


def _plain(table: Any, name: str, alias: str, wanted: Wanted, backend: str) -> Any:
    """An Ibis column in a type that can be compared and fetched."""
    column, dtype = table[name], table[name].type()
    # Ibis takes citext and enums for text already, and so would skip a plain cast.
    if backend == "postgres" and dtype.is_string():
        from ibis.expr.operations import Cast

        return Cast(column, to="string").to_expr()
    if (
        dtype.is_unknown()
        or dtype.is_uuid()
        or (dtype.is_interval() and alias not in wanted.numbers)
    ):
        return column.cast("string")
    # A decimal with no stated scale may have more digits than Arrow's.
    if alias in wanted.labels + wanted.clues and dtype.is_decimal() and dtype.scale is None:
        return column.cast("float64")
    if backend == "sqlite" and dtype.is_numeric():
        return _without_text(table, name)
    # Joining nothing on drops a collation such as NOCASE.
    return column + "" if backend == "sqlite" and dtype.is_string() else column


def _without_text(table: Any, name: str) -> Any:
    """SQLite keeps text in a column of numbers, and would read it as zero. Empty text is null."""
    column = table[name]
    is_text = column.typeof() == "text"
    stray = table.filter(is_text, column.cast("string") != "").select(text=column.cast("string"))
    for (text,) in fetch(nw.from_native(stray.head(1))).rows():
        raise DataError(
            f"Column {name!r} has the text {spell_cell(text)} among its numbers. Correct it, or "
            "make it NULL."
        )
    return is_text.ifelse(None, column)


def _with_exact_text(table: Any) -> Any:
    """By default, MySQL takes the ids aB and Ab, or the labels e and é, for the same."""
    from sqlglot import column

    columns = []
    for name, dtype in table.schema().items():
        text = column(name, quoted=True).sql("mysql")
        exact = f"CONVERT({text} USING utf8mb4) COLLATE utf8mb4_bin" if dtype.is_string() else text
        columns.append(f"{exact} AS {text}")
    rows = table.get_backend().compile(table)
    return table.get_backend().sql(
        f"SELECT {', '.join(columns)} FROM ({rows}) AS t", schema=table.schema()
    )
