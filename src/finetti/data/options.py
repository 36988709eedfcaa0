"""The options that say how a file or table is read."""

from typing import Literal, TypedDict


class ReadOptions(TypedDict, total=False):
    """How to read a file or a database table.

    Attributes
    ----------
    sheet
        The workbook sheet to read.
    encoding
        The text encoding of a file that is not UTF-8, such as cp1252.
    decimal
        The decimal mark, where the numbers leave it in doubt.
    table
        The table to read from a database URL.
    """

    sheet: str | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    table: str | None
