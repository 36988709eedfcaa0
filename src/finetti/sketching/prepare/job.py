"""What every step from rows to a sketch has at hand."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.engines.backends import Frame, fetch, fetch_streamed, held
from finetti.data.table import Table
from finetti.sketching.ledger import Ledger
from finetti.sketching.recipe import Recipe
from finetti.spec.measuring import MeasureSpec

if TYPE_CHECKING:
    from finetti.sketching.prepare.totalling.diary import Diary

# Up to this many rows, totals are added in row order, so that a seeded run repeats to the last bit.
_IN_ORDER_ROWS = 5_000_000


@dataclass(frozen=True)
class Job:
    """The recipe, the account of the rows so far, and what must be freed at the end.

    A timeline's days are each a replay of rows that are already accounted for, and perhaps filed
    in a ``diary``. ``arrivals`` are the counts of units by arm and time that are known so far,
    and ``exposed`` their first and last days.
    """

    recipe: Recipe
    stack: ExitStack
    ledger: Ledger = field(default_factory=Ledger)
    diary: Diary | None = None
    is_replay: bool = False
    arrivals: dict[tuple[int, tuple[str, ...]], pl.DataFrame] = field(default_factory=dict)
    exposed: list[str] = field(default_factory=list)

    @property
    def spec(self) -> MeasureSpec:
        """The options."""
        return self.recipe.spec

    @property
    def exposure_time(self) -> str:
        """The column of a table of units that says when each was first exposed."""
        return "start" if self.spec.unit else "time"

    @property
    def randomized(self) -> nw.Expr:
        """How many were randomized, in a table with a row for each unit or for each cluster."""
        return nw.col("count").sum() if self.spec.count and not self.spec.cluster else nw.len()

    def hold(
        self, source: Table, frame: Frame, order: Sequence[str] = (), *, sorts: bool = False
    ) -> Table:
        """``frame``, which is made from ``source``, computed now for the passes that follow.

        ``sorts`` is for `held`.
        """
        if not source.local:
            return replace(source, frame=self.stack.enter_context(held(frame, sorts=sorts)))
        if source.size is not None and source.size <= _IN_ORDER_ROWS:
            rows = fetch(frame.sort(*order) if order else frame)
        else:
            rows = fetch_streamed(frame)
        return source.holding(rows)
