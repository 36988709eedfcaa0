"""The survey's short cuts, for a large local table in which no row needs attention."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import narwhals.stable.v2 as nw
import polars as pl

from finetti import limits
from finetti.data import hoping
from finetti.data.engines.backends import Frame, sums_of
from finetti.data.table import Table

_FEW_LABELS = 6
_FLAGGED = "finetti_flagged"


def as_hoped(table: Table, flags: Sequence[nw.Expr]) -> Table | None:
    """The events, watched for any flag as they are joined, if it is unlikely that one has any.

    A Parquet file's statistics show whether it has nulls, with no rows read. A text file is
    only hoped to have none.
    """
    if not (flags and table.is_hopeful):
        return None
    is_flagged = reduce(or_, flags)
    measured = pl.selectors.by_name(*table.wanted.numbers, *table.wanted.times, require_all=False)
    empty = table.frame.to_native().filter(pl.any_horizontal(False, measured.is_null())).head(1)
    if sums_of(table.frame.head(hoping.FIRST_ROWS), flagged=is_flagged)["flagged"]:
        return None
    if not (table.samplers or empty.select(pl.nth(0)).collect(engine="streaming").is_empty()):
        return None
    rows = table.frame.with_columns(is_flagged.alias(_FLAGGED)).to_native()
    kept = rows.filter(hoping.watched(~pl.col(_FLAGGED), pl.col(_FLAGGED), pl.Boolean))
    return replace(table, frame=nw.from_native(kept.drop(_FLAGGED)))


def if_regular(table: Table, rows: Frame, keys: list[str], flags: list[str]) -> pl.DataFrame | None:
    """The rows with each combination of ``keys``, if none is flagged: flags are slow to group.

    Text files are too slow to risk reading again.
    """
    if not table.local or table.samplers or (table.size or 0) < hoping.LARGE_ROWS:
        return None
    native: pl.LazyFrame = rows.to_native()
    if flags and any(native.select(pl.col(flags).sum()).collect(engine="streaming").row(0)):
        return None
    counted = native.group_by(keys).len("rows").head(limits.GROUPS.most + 1)
    found = _among_the_first(native.select(keys))
    found = counted.collect(engine="streaming") if found is None else found
    return found.with_columns(**dict.fromkeys(flags, 0))


def _among_the_first(labels: pl.LazyFrame) -> pl.DataFrame | None:
    """The rows with each of a few labels, if the first rows have them all. Comparing is quick."""
    seen = labels.head(hoping.FIRST_ROWS).unique().collect()
    if seen.height > _FEW_LABELS or not all(t == pl.String or t.is_integer() for t in seen.dtypes):
        return None
    counts = [
        pl.all_horizontal(pl.col(key) == pl.lit(raw) for key, raw in label.items())
        .sum()
        .alias(str(at))
        for at, label in enumerate(seen.iter_rows(named=True))
    ]
    total, *sums = labels.select(pl.len(), *counts).collect(engine="streaming").row(0)
    return seen.with_columns(rows=pl.Series(sums)) if sum(sums) == total else None
