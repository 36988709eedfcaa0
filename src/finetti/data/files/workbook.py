"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import fastexcel
import polars as pl

from finetti.data.files.totals import without_totals
from finetti.data.header import HEADER_ROWS, MissingColumnError, find_header
from finetti.data.labels import match_label
from finetti.data.part import Part, pick, row_number
from finetti.data.table import Ask, seconds_note
from finetti.data.urls import public_name
from finetti.errors import DataError
from finetti.notes import Note
from finetti.spec.reading import ReadSpec
from finetti.words import listed

_Reading = Literal["string", "float", "boolean", "duration"]

# Error cells newer than the reader, such as #SPILL! and #CALC!, stop it. They mean what #N/A does.
_ERROR_CELL = re.compile(rb"(<(?:\w+:)?v>)#[A-Z_]+!?(?=</)")
# A duration is a time in the first years of the workbook's calendar.
_SPAN = r"^(1899|190[0-4])-[0-9]{2}-[0-9]{2} "
# A cell keeps 15 digits of what is typed into it, and a float keeps 53 bits.
_TYPED_DIGITS, _FLOAT_BITS = 1e15, 2.0**53


def workbook_parts(path: Path, name: str, ask: Ask, spec: ReadSpec) -> list[Part]:
    """The sheet that was named, or the one that holds the wanted columns, or one for each arm."""
    try:
        try:
            return _sheets(path.read_bytes(), name, ask, spec)
        except fastexcel.CalamineError as error:
            if "cell error value" not in str(error):
                raise
            return _sheets(_with_known_errors(path), name, ask, spec)
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise DataError(f"Cannot read {name} as a workbook: {reason}. Save it again.") from error


def _with_known_errors(path: Path) -> bytes:
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(out := io.BytesIO(), "w") as copy:
        for member in book.namelist():
            copy.writestr(member, _ERROR_CELL.sub(rb"\1#N/A", book.read(member)))
    return out.getvalue()


def _sheets(content: bytes, name: str, ask: Ask, spec: ReadSpec) -> list[Part]:
    book = fastexcel.read_excel(content)
    if spec.sheet is None:
        return _fitting_sheets(book, name, ask, spec.decimal)
    if found := match_label(spec.sheet, book.sheet_names):
        return [_sheet_part(book, found, name, ask, spec.decimal)]
    raise DataError(
        f"There is no sheet {spec.sheet!r} in {name}. For --sheet, it has "
        f"{listed(book.sheet_names)}."
    )


def _fitting_sheets(
    book: fastexcel.ExcelReader, name: str, ask: Ask, decimal: str | None
) -> list[Part]:
    parts, errors = {}, {}
    for sheet in book.sheet_names:
        try:
            parts[sheet] = _sheet_part(book, sheet, name, ask, decimal)
        except MissingColumnError as error:
            errors[sheet] = str(error)
    if not parts:
        raise DataError(" ".join(list(errors.values())[:5]))
    parts, hidden = _in_view(book, parts)
    whole = {sheet: part for sheet, part in parts.items() if not _lacks_arm(part)}
    if len(whole or parts) == 1:
        return [replace(part, notes=part.notes + hidden) for part in (whole or parts).values()]
    if whole:
        # They may be the raw and the cleaned copy of the same rows.
        raise DataError(
            f"In {name}, the sheets {listed(list(whole))} all hold the columns. "
            "Choose one with --sheet, or give --events the name of the events' sheet."
        )
    reasons = (why.replace(name, public_name(name)) for why in errors.values())
    notes = hidden + tuple(Note("sheet_left_out", f"A sheet was left out. {r}") for r in reasons)
    return [
        replace(part, label=sheet.strip(), notes=part.notes + notes)
        for sheet, part in parts.items()
    ]


def _in_view(
    book: fastexcel.ExcelReader, parts: dict[str, Part]
) -> tuple[dict[str, Part], tuple[Note, ...]]:
    """The sheets that a user sees, if any fits, and a note for each that is hidden."""
    if len(parts) == 1:
        return parts, ()
    hidden = [sheet for sheet in parts if book.load_sheet(sheet, n_rows=0).visible != "visible"]
    if len(hidden) == len(parts):
        return parts, ()
    message = "The hidden sheet {!r} was left out. To read it, give --sheet or unhide it."
    notes = tuple(Note("sheet_left_out", message.format(sheet)) for sheet in hidden)
    return {sheet: part for sheet, part in parts.items() if sheet not in hidden}, notes


def _sheet_part(
    book: fastexcel.ExcelReader, sheet: str, file: str, ask: Ask, decimal: str | None
) -> Part:
    name = f"sheet {sheet!r} of {file}"

    @cache
    def read_as(kind: _Reading) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()

    text, notes = read_as("string"), []
    first_rows = text.head(HEADER_ROWS).fill_null("").iter_rows()
    top, header = find_header(enumerate(first_rows), ask, name)
    filled = pl.any_horizontal(pl.all().str.strip_chars() != "")
    kept = text.select(filled.arg_true()).to_series()
    kept = kept.filter(kept > top)
    for each, at in header.positions.items():
        if each in header.wanted.numbers:
            exact = _numbers(read_as, at)
            if (is_span := text[:, at].str.contains(_SPAN).fill_null(False)).any():
                seconds = read_as("duration")[:, at].dt.total_seconds(fractional=True)
                exact = seconds.zip_with(is_span, exact)
                notes.append(seconds_note(each))
            text = text.with_columns(_in_full(text[:, at], exact))
        elif each in header.wanted.ids and text[:, at].str.contains("^-?[0-9]{16}").any():
            text = text.with_columns(_showing_rounding(text[:, at], _numbers(read_as, at)))
    cells = text[kept]
    rows = pick(cells.lazy(), header)
    part = Part(name, header, rows, cells.height, lambda at: row_number(kept[at]), notes=(*notes,))
    last = cells.tail(1).fill_null("").rows()
    return without_totals(part, cells.lazy(), last[0] if last else (), decimal)


def _numbers(read_as: Callable[[_Reading], pl.DataFrame], at: int) -> pl.Series:
    """The cells of a column that are numbers, in full, which as text they are not."""
    # Text that looks like a number comes as a float too, but not as a Boolean.
    is_number = read_as("boolean")[:, at].is_not_null()
    is_number &= ~read_as("string")[:, at].is_in(["true", "false"]).fill_null(True)
    return read_as("float")[:, at].set(~is_number, None)


def _showing_rounding(text: pl.Series, exact: pl.Series) -> pl.Series:
    """Ids, with those that lost digits as numbers spelt as the sheet shows them, to be refused."""
    is_long = (exact.abs() >= _TYPED_DIGITS).fill_null(False)
    long = exact.filter(is_long)
    if long.is_empty() or ((long.abs() < _FLOAT_BITS).all() and (long % 10 != 0).any()):
        return text
    return text.clone().scatter(is_long.arg_true(), [f"{value:.5E}" for value in long])


def _in_full(text: pl.Series, exact: pl.Series) -> pl.Series:
    """The cells as text in which each number has all its digits, and no point can mean 1,000."""
    digits = exact.cast(pl.String).str.strip_suffix(".0").str.replace(r"\.[0-9]{3}$", "${0}0")
    return digits.zip_with(exact.is_not_null(), text).alias(text.name)


def _lacks_arm(part: Part) -> bool:
    return any(arm not in part.header.positions for arm in part.header.wanted.labels[:1])
