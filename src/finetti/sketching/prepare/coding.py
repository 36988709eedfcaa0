"""A column's labels as small numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.engines.backends import Frame, fetch_streamed
from finetti.data.labels import fold_spellings, label_text
from finetti.sketching.ledger import Ledger
from finetti.sketching.scan.dialects import looked_up, with_looked_up
from finetti.sketching.scan.tally import labels_of

_NO_NUMBER = nw.lit(None, nw.Int32)


@dataclass(frozen=True)
class Coding:
    """A column's labels, one spelling each, and the position among them of each raw value.

    ``rows`` is how many rows were seen to have a label.
    """

    column: str | None
    labels: tuple[str, ...]
    codes: Mapping[Any, int]
    rows: int = 0

    @classmethod
    def of(
        cls,
        column: str,
        rows: Mapping[Any, int],
        ledger: Ledger,
        spell: Callable[[object], str | None] = label_text,
    ) -> Coding:
        """Fold the spellings of raw values that each fill so many ``rows``."""
        texts = {raw: text for raw in rows if (text := spell(raw)) is not None}
        sizes: Counter[str] = Counter()
        for raw, text in texts.items():
            sizes[text] += rows[raw]
        kept, notes = fold_spellings(sizes)
        ledger.notes += notes
        places = {label: place for place, label in enumerate(sorted(set(kept.values())))}
        codes = {raw: places[kept[text]] for raw, text in texts.items()}
        return cls(column, tuple(places), codes, sizes.total())

    def numbered(self, frame: Frame) -> nw.Expr:
        """Each row's position among the labels; null where it has none."""
        if self.column is None or not self.codes:
            return nw.lit(0 if self.labels else None, nw.Int32)
        return looked_up(frame, self._key(self.column), self.codes, _NO_NUMBER, nw.Int32)

    def with_numbers(self, frame: Frame, name: str) -> Frame:
        """Add ``numbered`` as a column, which suits thousands of labels."""
        if self.column is None or not self.codes:
            return frame.with_columns(self.numbered(frame).alias(name))
        key = self._key(self.column)
        return with_looked_up(frame, key, {name: self.codes}, _NO_NUMBER, nw.Int32)

    def _key(self, column: str) -> nw.Expr:
        is_text = isinstance(next(iter(self.codes)), str)
        return nw.col(column).cast(nw.String) if is_text else nw.col(column)


def rows_of(found: pl.DataFrame, label: str) -> dict[Any, int]:
    """The sum of the column ``rows`` for each raw value in the column ``label``."""
    rows: dict[Any, int] = {}
    for (raw,), n in zip(labels_of(found, [label]), found["rows"], strict=True):
        rows[raw] = rows.get(raw, 0) + int(n)
    return rows


def count_labels(frame: Frame, column: str, most: int) -> pl.DataFrame:
    """The ``rows`` with each ``label`` in a column, for ``most`` labels or fewer."""
    counted = frame.select(label=nw.col(column)).group_by("label").agg(rows=nw.len())
    return fetch_streamed(counted.head(most))
