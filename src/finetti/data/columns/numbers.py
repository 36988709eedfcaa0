"""Reading a column of text as numbers, by the one convention that fits all of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import polars as pl

from finetti.data.table import Origin
from finetti.errors import DataError

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n")
_TRUE, _FALSE = ("true", "t", "yes", "y"), ("false", "f", "no", "n")

# The working name of a column's text once it is trimmed and in lower case.
_TEXT = "\0text"
# A point that cannot group thousands.
CLEAR_POINT = r"(^|[^0-9.])(0?|[0-9]{4,})\.|\.([0-9]{0,2}([^0-9]|$)|[0-9]{4}|[0-9]*[eE])"
_FIRST_CELLS = 10_000
_CURRENCY = r"(?:[a-z]{0,2}\$|\p{Sc})"
_ACCOUNTING_ZERO = r"^(?:\p{Sc}\s*-|-\s+\p{Sc})$"
_SPACERS = " \u00a0\u202f\u2009'\u2019"


class Points(IntEnum):
    """What the point of 1.234 is, in a kind of file, if no other cell of its column shows it."""

    DECIMAL = 0
    MOSTLY_DECIMAL = 1
    EITHER = 2


# What it takes to doubt a point, and a cell that ends the doubt.
_POINT_SIGNS = ("has_point", "clear_point", "padded", "fraction", "bare", "hundreds")


def _pattern(mark: str) -> str:
    """A whole cell, in lower case, that is a number with this decimal mark."""
    # Commas may also group in twos, as in India's 12,34,567.
    groups = r"(?:,[0-9]{3})+|(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else r"(?:\.[0-9]{3})+"
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}|(?:[{_SPACERS}][0-9]{{3}})+)"
    size = f"(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[-+]?[0-9]+)?"
    amount = rf"(?:{_CURRENCY}\s*{size}|{size}\s*[\p{{Sc}}%]?|inf|infinity)"
    return rf"^(?:[-+]?{amount}|\(\s*{amount}\s*\)|{_CURRENCY}\s*(?:[-+]{size}|\({size}\)))$"


@dataclass(frozen=True)
class _Cells:
    """A column of text, spread over the parts of the input, and questions about it."""

    name: str
    origins: Sequence[Origin]

    @property
    def text(self) -> pl.Expr:
        trimmed = pl.col(self.name).cast(pl.String).str.strip_chars().str.to_lowercase()
        signed = trimmed.str.replace_all("\u2212", "-", literal=True)
        return signed.str.replace(_ACCOUNTING_ZERO, "0")

    def survey(self, *keys: str) -> set[str]:
        """Those of these conditions that some cell meets, in one pass over every row."""
        answers = (met.any().alias(key) for key, met in _conditions().items() if key in keys)
        rows = pl.concat(origin.rows.select(self.text.alias(_TEXT)) for origin in self.origins)
        found = rows.select(answers).collect(engine="streaming").row(0, named=True)
        return {key for key, met in found.items() if met}

    def first(self, where: pl.Expr) -> str:
        """Words for the first cell that meets a condition."""
        for origin in self.origins:
            rows = origin.rows.with_columns(self.text.alias(_TEXT))
            if found := Origin(origin.name, rows, origin.place).locate(self.name, where):
                return found
        return "a value"


def read_numbers(
    name: str,
    origins: Sequence[Origin],
    *,
    decimal: str | None,
    points: Points = Points.MOSTLY_DECIMAL,
) -> pl.Expr:
    """The expression that reads column ``name``, chosen after a look at every one of its cells."""
    cells = _Cells(name, origins)
    found = cells.survey("not_plain", "not_integer", *_POINT_SIGNS)
    if "not_plain" not in found and decimal != "," and not _may_group(found, points):
        return _values(cells.text, ".", found)
    found = cells.survey(*_conditions())
    _check_one_convention(cells, found)
    mark = "." if "point" in found else "," if "comma" in found else decimal
    doubts = found & ({"has_comma", "has_point"} if _may_group(found, points) else {"has_comma"})
    if doubts and not mark:
        raise DataError(
            f"Column {name!r} has {cells.first(_conditions()[min(doubts)])}, and no value shows "
            "whether that mark is decimal or groups thousands. "
            "Name the decimal mark: --decimal . or --decimal ,"
        )
    return _values(cells.text, mark or ".", found)


def holds_categories(name: str, origins: Sequence[Origin]) -> bool:
    """Whether a column is typed so, or has more cells of text than of numbers.

    A few words among numbers are mistakes, which `read_numbers` points out.
    """
    if any(origin.rows.collect_schema()[name] != pl.String for origin in origins):
        return True
    cells, is_text = _Cells(name, origins), _conditions()["text"]
    first = pl.concat(
        origin.rows.select(name).drop_nulls().head(_FIRST_CELLS) for origin in origins
    )
    is_number = ~is_text & pl.col(_TEXT).str.contains("[0-9]")
    answer = first.select(cells.text.alias(_TEXT)).select(is_text.sum() > is_number.sum())
    return bool(answer.collect().item())


def _may_group(found: set[str], points: Points) -> bool:
    """Whether points that all have three digits after them look like grouping.

    A program that writes three decimals gives them to whole numbers too, and one that writes
    as few as it can ends none with a zero.
    """
    if "has_point" not in found or "clear_point" in found or points == Points.DECIMAL:
        return False
    is_odd = {"padded", "bare"} <= found or "fraction" not in found
    return points == Points.EITHER or is_odd or bool(found & {"hundreds", "currency"})


def _check_one_convention(cells: _Cells, found: set[str]) -> None:
    def first(key: str) -> str:
        return cells.first(_conditions()[key])

    if "text" in found:
        raise DataError(
            f"Column {cells.name!r} should hold numbers, but has {first('text')}. "
            "Correct it, or leave the cell empty and use --missing."
        )
    for one, other in (("word", "not_binary"), ("percent", "not_percent"), ("point", "comma")):
        if one in found and other in found:
            raise DataError(
                f"Column {cells.name!r} mixes two ways to write numbers: {first(one)} and "
                f"{first(other)}. Write them all one way."
            )
    if "currency" in found:
        _check_one_currency(cells)


def _conditions() -> dict[str, pl.Expr]:
    """What a cell can be. "point" and "comma" are cells that fit only that decimal mark."""
    text = pl.col(_TEXT)
    point, comma = (text.str.contains(_pattern(mark)) for mark in ".,")
    word, percent = text.is_in(_TRUE + _FALSE), text.str.contains("%", literal=True)
    filled = ~text.is_in(MISSING_WORDS)
    return {
        "text": filled & ~(point | comma | word),
        "point": point & ~comma,
        "comma": comma & ~point,
        "has_point": text.str.contains(".", literal=True),
        "clear_point": text.str.contains(CLEAR_POINT),
        "padded": text.str.contains(r"\.[0-9]{2}0\b"),
        "fraction": text.str.contains(r"\.0*[1-9]"),
        "bare": text.str.contains(r"^[^.]*[0-9][^.]*$"),
        "hundreds": text.str.contains(r"^[^.]*[0-9]{3}[^.]*$"),
        "has_comma": text.str.contains(",", literal=True),
        "word": word,
        "not_binary": filled & ~word & ~text.str.contains(r"^[01](?:[.,]0+)?$"),
        "percent": percent,
        "not_percent": ~percent & text.str.contains("[1-9]"),
        "currency": text.str.contains(r"\p{Sc}"),
        "not_plain": filled & text.cast(pl.Float64, strict=False).is_null(),
        "not_integer": filled & text.cast(pl.Int64, strict=False).is_null(),
    }


def _check_one_currency(cells: _Cells) -> None:
    symbol = cells.text.str.extract(_CURRENCY, 0)
    rows = pl.concat(origin.rows.select(symbol) for origin in cells.origins)
    symbols = rows.drop_nulls().unique().collect(engine="streaming").to_series().sort()
    if len(symbols) > 1:
        marked = pl.col(_TEXT).str.extract(_CURRENCY, 0)
        one, other = (cells.first(marked == each) for each in symbols[:2])
        raise DataError(
            f"Column {cells.name!r} mixes currencies: {one} and {other}. Convert them to one."
        )


def _values(text: pl.Expr, mark: str, found: set[str]) -> pl.Expr:
    if "not_integer" not in found:
        return text.cast(pl.Int64, strict=False)
    if "word" in found:
        ones = text.is_in(_TRUE) | text.str.starts_with("1")
        return pl.when(~text.is_in(MISSING_WORDS)).then(ones.cast(pl.Float64))
    if "not_plain" not in found and mark == ".":
        return text.cast(pl.Float64, strict=False)
    grouping = "," if mark == "." else "."
    bare = text.str.replace_all(rf"{_CURRENCY}|[\s{_SPACERS}%){grouping}]", "")
    values = bare.str.replace_many(["(", ","], ["-", "."]).cast(pl.Float64, strict=False)
    return values / 100 if "percent" in found else values
