"""Checking a large table's rows as they are used, which spares reading it once just for that."""

from collections.abc import Sequence

import polars as pl

# A table this long is worth hoping for, if its first rows give reason to.
LARGE_ROWS = 1_000_000
FIRST_ROWS = 10_000


class FalseHopeError(Exception):
    """Some row is not as the first ones were, so the table must be read with care."""


def watched(
    value: pl.Expr, is_irregular: pl.Expr, dtype: pl.DataType | type[pl.DataType]
) -> pl.Expr:
    """``value``, which raises `FalseHopeError` if it is ever computed for an irregular row."""

    def checked(columns: Sequence[pl.Series]) -> pl.Series:
        if columns[1].any():
            raise FalseHopeError
        return columns[0]

    return pl.map_batches([value, is_irregular], checked, dtype, is_elementwise=True)
