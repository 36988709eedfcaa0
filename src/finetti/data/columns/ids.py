"""Ids that lost digits on their way here."""

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.data.engines.backends import fetch
from finetti.data.table import Table
from finetti.errors import DataError


def with_whole_ids(table: Table) -> Table:
    """``table``, unless its ids are floats too large to tell neighbours apart."""
    schema = table.frame.collect_schema() if table.wanted.ids else {}
    for name in (each for each in table.wanted.ids if each in schema and schema[each].is_float()):
        size, exact = nw.col(name).abs(), 2.0**24 if schema[name] == nw.Float32 else 2.0**53
        # Engines sort NaN, which is no id, above every number.
        is_rounded = (size > exact) & (size.cast(nw.Float64) < limits.LARGEST_VALUE)
        if not fetch(table.frame.filter(is_rounded).select(name).head(1)).is_empty():
            raise DataError(
                f"Column {name!r} has {table.locate(name, is_rounded)}. As floats its ids were "
                "rounded, so different ones now look the same. Load them again, as text or as "
                "integers."
            )
    return table
