"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import fastexcel
import polars as pl

from finetti.data.header import HEADER_ROWS, MissingColumnError, find_header
from finetti.data.labels import match_label
from finetti.data.part import Part, pick, row_number
from finetti.data.table import Ask
from finetti.data.totals import without_totals
from finetti.data.urls import public_name
from finetti.errors import DataError
from finetti.notes import Note
from finetti.spec.reading import ReadSpec
from finetti.words import listed

# Error cells newer than the reader, such as #SPILL! and #CALC!, stop it. They mean what #N/A does.
_ERROR_CELL = re.compile(rb"(<(?:\w+:)?v>)#[A-Z_]+!?(?=</)")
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
        return [replace(part, notes=hidden) for part in (whole or parts).values()]
    if whole:
        # They may be the raw and the cleaned copy of the same rows.
        raise DataError(
            f"In {name}, the sheets {listed(list(whole))} all hold the columns. "
            "Choose one with --sheet, or give --events the name of the events' sheet."
        )
    reasons = (why.replace(name, public_name(name)) for why in errors.values())
    notes = hidden + tuple(Note("sheet_left_out", f"A sheet was left out. {r}") for r in reasons)
    return [replace(part, label=sheet.strip(), notes=notes) for sheet, part in parts.items()]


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
    text = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    first_rows = text.head(HEADER_ROWS).fill_null("").iter_rows()
    top, header = find_header(enumerate(first_rows), ask, name)
    # As text, numbers come rounded, so they are fetched again as numbers.
    exact = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    filled = pl.any_horizontal(pl.all().str.strip_chars() != "")
    kept = text.select(filled.arg_true()).to_series()
    kept = kept.filter(kept > top)
    for each, at in header.positions.items():
        if each in header.wanted.numbers:
            text = text.with_columns(_in_full(text[:, at], exact[:, at]))
        elif each in header.wanted.ids:
            text = text.with_columns(_showing_rounding(text[:, at], exact[:, at]))
    cells = text[kept]
    rows = pick(cells.lazy(), header)
    part = Part(name, header, rows, cells.height, lambda row: row_number(kept[row]))
    last = cells.tail(1).fill_null("").rows()
    return without_totals(part, cells.lazy(), last[0] if last else (), decimal)


def _showing_rounding(text: pl.Series, exact: pl.Series) -> pl.Series:
    """Ids, with those that lost digits as numbers spelt as the sheet shows them, to be refused."""
    long = exact.filter(exact.abs() >= _TYPED_DIGITS)
    if long.is_empty():
        return text
    # The float reading also takes in text cells. Their digits are whole, and differ from it.
    spelt = pl.Series([None if value is None else f"{value:.0f}" for value in exact])
    is_lossy = (long.abs() >= _FLOAT_BITS).any() or (long % 10 == 0).all()
    if not is_lossy or not (spelt == text).filter(exact.abs() >= _TYPED_DIGITS).all():
        return text
    shown = pl.Series([None if value is None else f"{value:.5E}" for value in exact])
    return shown.zip_with((exact.abs() >= _TYPED_DIGITS).fill_null(False), text).alias(text.name)


def _in_full(text: pl.Series, exact: pl.Series) -> pl.Series:
    """The cells as text in which each number has all its digits, and no point can mean 1,000."""
    is_number = exact.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
    digits = exact.cast(pl.String).str.strip_suffix(".0").str.replace(r"\.[0-9]{3}$", "${0}0")
    return digits.zip_with(is_number, text).alias(text.name)


def _lacks_arm(part: Part) -> bool:
    return any(arm not in part.header.positions for arm in part.header.wanted.labels[:1])
