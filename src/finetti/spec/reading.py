"""The options that say how a file or table is read."""

from typing import Literal

from finetti.spec.base import Option, Spec
from finetti.spec.values import Text, one_of, text

DecimalMark = Literal[".", ","]


class ReadSpec(Spec):
    """How to read a file or a database table."""

    sheet: Text = Option(text, "The workbook sheet to read.")
    encoding: Text = Option(text, "The text encoding of a file that is not UTF-8, such as cp1252.")
    decimal: Option[DecimalMark, DecimalMark | None] = Option(
        one_of(DecimalMark), "The decimal mark, where the numbers leave it in doubt."
    )
    table: Text = Option(text, "The table to read from a database URL.")
