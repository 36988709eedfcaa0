"""Making the ids of several tables meet, and noticing when they only nearly do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.engines.backends import Frame, fetch_streamed
from finetti.data.table import Table
from finetti.errors import DataError
from finetti.sketching.prepare.job import Job
from finetti.spec.expression import MAIN

# How many ids that matched no unit are tried in other spellings.
STRANGERS_TO_TRY = 200
# Stop if this share of them would match, and those stand for this share of all events.
_MANY_STRANGERS, _MANY_EVENTS = 0.1, 0.01
_EXPONENT = re.compile(r"[0-9](\.[0-9]+)?e\+?[0-9]{1,2}", re.IGNORECASE)
_GROUP_MARKS = ",. \u00a0\u202f'"
_GROUPED = re.compile(f"[0-9]{{1,3}}([{_GROUP_MARKS}][0-9]{{3}})+")
_THOUSAND = re.compile("(?<=.)(?=(?:...)+$)")


def on_one_id(job: Job, tables: Mapping[str, Table]) -> dict[str, Table]:
    """The tables with their ids under one name and of one type, which is text if types differ."""
    if len(tables) == 1:
        return dict(tables)
    if len({table.frame.implementation for table in tables.values()}) > 1:
        raise DataError("The exposures and --events are in different engines. Move one of them.")
    unit = str(job.spec.unit)
    columns = {name: str(job.recipe.unit_of(name)) for name in tables}
    types = [tables[name].frame.collect_schema()[column] for name, column in columns.items()]

    def met(frame: Frame, column: str) -> Frame:
        if all(dtype == types[0] and dtype not in (nw.Categorical, nw.Enum) for dtype in types):
            return frame if column == unit else frame.with_columns(nw.col(column).alias(unit))
        if all(dtype.is_integer() and dtype not in (nw.UInt64, nw.Int128) for dtype in types):
            return frame.with_columns(nw.col(column).cast(nw.Int64).alias(unit))
        return as_text(frame, column, unit)

    return {name: replace(t, frame=met(t.frame, columns[name])) for name, t in tables.items()}


def as_text(frame: Frame, column: str, name: str) -> Frame:
    """The frame with a column of ids as text, called ``name``, in one form whatever its type."""
    dtype, native = frame.collect_schema()[column], frame.to_native()
    if isinstance(native, pl.LazyFrame) and dtype == nw.Binary:
        # Sixteen bytes are how Parquet holds a UUID.
        groups = "^" + "".join(f"(.{{{digits}}})" for digits in (8, 4, 4, 4, 12)) + "$"
        uuid = pl.col(column).bin.encode("hex").str.replace(groups, "$1-$2-$3-$4-$5")
        return nw.from_native(native.with_columns(uuid.alias(name)))
    text = nw.col(column).cast(nw.String)
    has_point = dtype.is_numeric() and not dtype.is_integer()
    return frame.with_columns(
        (text.str.replace_all(r"\.0+$", "") if has_point else text).alias(name)
    )


def refuse_near_misses(units: Frame, strangers: list[str], share: float, source: str) -> None:
    """Stop if many of these text ids, from a ``share`` of events that met no unit, nearly do."""
    some = fetch_streamed(units.select("unit").head(STRANGERS_TO_TRY))["unit"]
    widths = set(some.filter(some.str.starts_with("0")).str.len_chars())
    spellings = {each: _spellings(each, widths) - {each} for each in strangers}
    if not (wanted := sorted(set().union(*spellings.values()))):
        return
    met = set(fetch_streamed(units.select("unit").filter(nw.col("unit").is_in(wanted)))["unit"])
    near = [each for each in strangers if spellings[each] & met]
    if len(near) / len(strangers) >= max(_MANY_STRANGERS, _MANY_EVENTS / share):
        raise DataError(
            f"Many ids in {source} match no unit, but would but for leading zeros, case or "
            f"notation: it has {near[0]!r}, and the {MAIN} have {min(spellings[near[0]] & met)!r}. "
            "Export both tables' ids in one form, as text."
        )


def _spellings(text: str, widths: set[int]) -> set[str]:
    if _EXPONENT.fullmatch(text):
        with suppress(ArithmeticError):
            text = str(int(Decimal(text)))
    if _GROUPED.fullmatch(text):
        text = re.sub(r"[^0-9]", "", text)
    bare = text.lstrip("0") or "0"
    forms = {text, text.lower(), text.upper(), bare, *(bare.zfill(width) for width in widths)}
    return forms | {_THOUSAND.sub(mark, bare) for mark in _GROUP_MARKS if bare.isdecimal()}
