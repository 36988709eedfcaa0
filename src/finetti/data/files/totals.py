"""The lines, such as Total, with which a spreadsheet closes a table or its sections."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from finetti.data.columns.numbers import read_numbers
from finetti.data.header import Header
from finetti.data.part import Part, pick, row_number
from finetti.data.table import Origin
from finetti.errors import DataError
from finetti.words import folded

# How many rows to look at, from each end of a table.
END_ROWS = 50

_SUM = r"(grand |sub)?totals?:?|(sum|overall|gesamt|summe):?"
# These are also ratings.
_MEAN = r"(average|mean):?"
_TOTAL = f"{_SUM}|{_MEAN}"
_ROW, _WORD = "\0line", "\0word"
_MOST_LINES = 200

Line = dict[str, Any]


def is_total(text: str) -> bool:
    """Whether a label says that its row sums up other rows.

    >>> is_total("Grand Total"), is_total("TOTAL:"), is_total("total care")
    (True, True, False)
    """
    return bool(re.fullmatch(_TOTAL, folded(text)))


def without_totals(
    part: Part, cells: pl.LazyFrame, last: Sequence[str], decimal: str | None
) -> Part:
    """The part without lines of totals, given all its ``cells`` as text and those of its last row.

    Only a table whose last row starts with such a word is searched.
    """
    if not part.size or not is_total(next((cell for cell in last if cell.strip()), "")):
        return part
    word = pl.coalesce(pl.all().str.strip_chars().replace("", None)).str.to_lowercase()
    rows = pick(cells, part.header, word.alias(_WORD)).with_row_index(_ROW)
    is_marked = pl.col(_WORD).str.contains(f"^({_TOTAL})$")
    lines = rows.filter(is_marked).head(_MOST_LINES + 1).collect(engine="streaming").to_dicts()
    if len(lines) > _MOST_LINES:
        lines = _with_rare_words(rows.filter(is_marked))
    totals = _plain_totals(lines, part)
    if doubtful := [line for line in lines if line not in totals]:
        others = rows.filter(~pl.col(_ROW).is_in([line[_ROW] for line in lines]))
        totals += _adding_up(doubtful, rows, others, part.header, decimal)
    if all(_is_an_arm(line, part.header) for line in totals):
        return part
    return _without(part, sorted(line[_ROW] for line in totals))


def _with_rare_words(marked: pl.LazyFrame) -> list[Line]:
    """A word that many rows use is a label, as for a plan called Total."""
    return marked.filter(pl.len().over(_WORD) == 1).collect().to_dicts()


def _plain_totals(lines: list[Line], part: Part) -> list[Line]:
    """The closing lines whose words no other row uses, unless they may well be a rating."""
    uses = Counter(line[_WORD] for line in lines)
    closing = [
        line
        for back, line in enumerate(reversed(lines), 1)
        if line[_ROW] == (part.size or 0) - back and line[_ROW] and uses[line[_WORD]] == 1
    ]
    if any(re.fullmatch(_SUM, line[_WORD]) for line in closing):
        return closing
    return [line for line in closing if not _is_filled(line, part.header.positions)]


def _adding_up(
    lines: list[Line], rows: pl.LazyFrame, others: pl.LazyFrame, header: Header, decimal: str | None
) -> list[Line]:
    """The lines whose word always stands beside a total or a mean of some ``others``."""
    shown: set[int] = set()
    places = [line[_ROW] for line in lines]
    for name in filter(header.positions.__contains__, header.wanted.numbers):
        with suppress(DataError):  # The reading proper says what is wrong with the column.
            value = read_numbers(name, [Origin("", rows, row_number)], decimal=decimal)
            own = rows.filter(pl.col(_ROW).is_in(places)).select(value).collect().to_series()
            for line, start, written in zip(lines, [0, *places], own, strict=False):
                peers = [value.filter(each) for each in _sections(line, start, header)]
                figures = [*(each.sum() for each in peers), *(each.mean() for each in peers)]
                found = others.select(pl.concat_list(figures)).collect().item()
                if any(_is_rounded(written, figure) for figure in found):
                    shown.add(line[_ROW])
    labels = {line[_WORD] for line in lines if line[_ROW] not in shown}
    return [line for line in lines if line[_WORD] not in labels]


def _sections(line: Line, start: int, header: Header) -> Iterator[pl.Expr]:
    """What a line may sum up: the rows since the last, all rows, its arm's, and its segment's."""
    yield pl.col(_ROW).is_between(start, line[_ROW])
    yield (alike := pl.col(_ROW).is_not_null())
    for name in filter(header.positions.__contains__, header.wanted.labels):
        yield (alike := alike & pl.col(name).eq_missing(line[name]))


def _is_rounded(written: float | None, figure: float | None) -> bool:
    # Zeros and whole numbers agree with a rounded figure too often by chance.
    if not written or figure is None:
        return False
    roundings = [] if written % 1 == 0 else [round(figure, digits) for digits in (1, 2, 3)]
    return written in roundings or math.isclose(written, figure, rel_tol=1e-3)


def _is_filled(line: Line, names: Any) -> bool:
    return all((line[name] or "").strip() for name in names)


def _is_an_arm(line: Line, header: Header) -> bool:
    """Whether the line reads as an arm of one unit, which is shown and changes no other result."""
    wanted = header.wanted
    is_named = any(is_total(line.get(arm) or "") for arm in wanted.labels[:1])
    return is_named and not wanted.counted and _is_filled(line, set(wanted.numbers) & set(line))


def _without(part: Part, places: list[int]) -> Part:
    size = (part.size or 0) - len(places)

    def kept(rows: pl.LazyFrame) -> pl.LazyFrame:
        if places[0] == size:
            return rows.head(size)
        return rows.with_row_index(_ROW).filter(~pl.col(_ROW).is_in(places)).drop(_ROW)

    def place(row: int) -> str:
        for each in places:
            row += each <= row
        return part.place(row)

    return replace(part.changed(kept), size=size, place=place, totals=len(places))
