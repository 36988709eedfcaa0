"""Tables that another engine holds. Their rows stay there."""

from typing import Any

import narwhals.stable.v2 as nw

from finetti.data.header import match_header
from finetti.data.table import Ask, Table
from finetti.errors import DataError


def remote_table(frame: nw.LazyFrame[Any], ask: Ask, name: str) -> Table:
    """The wanted columns of a DuckDB, Spark, Ibis or other lazy frame."""
    schema = frame.collect_schema()
    header = match_header(schema.names(), ask, name)
    columns = []
    for wanted, at in header.positions.items():
        if frame.implementation.is_spark_like() and {".", "`"} & set(header.names[at]):
            raise DataError(
                f"Spark reads the dot or backtick in column {wanted!r} as part of a path. "
                "Rename it first, with withColumnRenamed."
            )
        column, dtype = nw.col(header.names[at]), schema[header.names[at]]
        if wanted in header.wanted.numbers and dtype not in (nw.Float64, nw.Int64, nw.UInt64):
            if not (dtype.is_numeric() or dtype == nw.Boolean):
                raise DataError(
                    f"Column {wanted!r} in {name} has the type {dtype}, not a number. "
                    "Cast it in your query."
                )
            # PostgreSQL has no cast from a Boolean straight to a float.
            column = (column.cast(nw.Int32) if dtype == nw.Boolean else column).cast(nw.Float64)
        elif dtype == nw.String and frame.implementation.is_ibis():
            # A char(n) comes back padded, and would then not match itself once cast to text.
            column = column.cast(nw.String)
        columns.append(column.alias(wanted))
    return Table(frame.select(columns), name, wanted=header.wanted, header=header.names)
