"""Excel and OpenDocument workbooks."""

from dataclasses import replace
from pathlib import Path

import fastexcel
import polars as pl

from finetti.data.header import HEADER_ROWS, MissingColumnError, find_header
from finetti.data.labels import match_label
from finetti.data.part import Part, row_number
from finetti.data.table import Ask
from finetti.data.totals import END_ROWS, closing_lines
from finetti.errors import DataError
from finetti.notes import Note
from finetti.words import listed


def workbook_parts(path: Path, name: str, ask: Ask, sheet: str | None) -> list[Part]:
    """The sheet that was named, or the one that holds the wanted columns, or one for each arm."""
    try:
        book = fastexcel.read_excel(path.read_bytes())
        if sheet is None:
            return _fitting_sheets(book, name, ask)
        if found := match_label(sheet, book.sheet_names):
            return [_sheet_part(book, found, name, ask)]
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise DataError(f"Cannot read {name} as a workbook: {reason}. Save it again.") from error
    raise DataError(
        f"There is no sheet {sheet!r} in {name}. For --sheet, it has {listed(book.sheet_names)}."
    )


def _fitting_sheets(book: fastexcel.ExcelReader, name: str, ask: Ask) -> list[Part]:
    parts, errors = {}, {}
    for sheet in book.sheet_names:
        try:
            parts[sheet] = _sheet_part(book, sheet, name, ask)
        except MissingColumnError as error:
            errors[sheet] = str(error)
    if not parts:
        raise DataError(" ".join(list(errors.values())[:5]))
    whole = {sheet: part for sheet, part in parts.items() if not _lacks_arm(part)}
    if len(whole or parts) == 1:
        return list((whole or parts).values())
    if whole:
        # They may be the raw and the cleaned copy of the same rows.
        raise DataError(
            f"In {name}, the sheets {listed(list(whole))} all hold the columns. "
            "Choose one with --sheet, or give --events the name of the events' sheet."
        )
    notes = tuple(Note("sheet_left_out", f"A sheet was left out. {why}") for why in errors.values())
    return [replace(part, label=sheet.strip(), notes=notes) for sheet, part in parts.items()]


def _sheet_part(book: fastexcel.ExcelReader, sheet: str, file: str, ask: Ask) -> Part:
    name = f"sheet {sheet!r} of {file}"
    text = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    first_rows = text.head(HEADER_ROWS).fill_null("").iter_rows()
    top, header = find_header(enumerate(first_rows), ask, name)
    # As text, numbers come rounded, so they are fetched again as numbers.
    exact = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    filled = pl.any_horizontal(pl.all().str.strip_chars() != "")
    kept = text.select(filled.arg_true()).to_series()
    kept = kept.filter(kept > top)
    rows = pl.DataFrame(
        (
            _in_full(text[kept, at], exact[kept, at])
            if each in header.wanted.numbers
            else text[kept, at]
        ).alias(each)
        for each, at in header.positions.items()
    )
    ends = kept[:-END_ROWS].head(END_ROWS), kept.tail(END_ROWS)
    closing = closing_lines(*(text[each].fill_null("").rows() for each in ends))
    return Part(
        name, header, rows.lazy(), rows.height, lambda row: row_number(kept[row]), closing=closing
    )


def _in_full(text: pl.Series, exact: pl.Series) -> pl.Series:
    """The cells as text in which each number has all its digits, and no point can mean 1,000."""
    is_number = exact.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
    digits = exact.cast(pl.String).str.strip_suffix(".0").str.replace(r"\.[0-9]{3}$", "${0}0")
    return digits.zip_with(is_number, text)


def _lacks_arm(part: Part) -> bool:
    return any(arm not in part.header.positions for arm in part.header.wanted.labels[:1])
