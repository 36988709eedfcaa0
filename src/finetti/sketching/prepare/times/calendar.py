"""The days of a timeline, on the tables' clock."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti import limits
from finetti.data.engines.backends import fetch_streamed
from finetti.sketching.prepare.events import ROWS, CleanRows
from finetti.sketching.prepare.times.clock import EPOCH, Clock
from finetti.spec.events import DAY_SECONDS

# The days after exposure at which one span ends and the next begins. From 7 on, whole weeks.
AGES = (0, 1, 2, 4, 7, 14, 28, 56, 112, 224, 448)


@dataclass(frozen=True)
class Calendar:
    """Each day from the first exposure to the end of the data, counted from 1970.

    ``sizes`` and ``rows`` are the main table's rows, and those in some metric, up to each day.
    """

    clock: Clock
    first: int
    sizes: tuple[int, ...]
    rows: tuple[int, ...]

    @classmethod
    def of(cls, main: CleanRows, until: date | None) -> Calendar:
        """The calendar of the main table's rows."""
        clock, moment = main.clock, nw.col("time")
        day = (
            moment.dt.truncate("1d")
            if clock.second is None
            else moment // (clock.second * DAY_SECONDS)
        )
        days = main.table.frame.with_columns(day=day).group_by("day")
        found = fetch_streamed(days.agg(ROWS.sum(), size=nw.len()).head(limits.DAYS.most + 1))
        numbers = np.array([_day(each, 1) for each in found["day"]])
        last = (
            (until - EPOCH.date()).days
            if until
            else _day(clock.end, (clock.second or 1) * DAY_SECONDS)
        )
        first = int(numbers.min())
        subject = f"The timeline from {_date(first)} to {_date(last)}"
        limits.DAYS.check(last - first + 1, subject)
        sizes, rows = (
            np.bincount(numbers - first, found[name].cast(pl.Float64), last - first + 1).cumsum()
            for name in ("size", "rows")
        )
        return cls(clock, first, tuple(map(int, sizes)), tuple(map(int, rows)))

    @property
    def dates(self) -> list[date]:
        """Every day, in order."""
        return [_date(self.first + at) for at in range(len(self.sizes))]

    def positions(self, ticks: NDArray[Any]) -> NDArray[np.int16]:
        """The position of each time's day. Earlier days count with the first."""
        days = self.whole_days(ticks)
        days -= self.first
        return np.asarray(days.clip(0, len(self.sizes) - 1, out=days), np.int16)

    def whole_days(self, ticks: NDArray[Any]) -> NDArray[np.int64]:
        """Times or ages in days, rounded down."""
        return np.asarray(ticks // self.clock.ticks(DAY_SECONDS), np.int64)


def _day(moment: Any, ticks_in_a_day: int) -> int:
    if isinstance(moment, date):
        return moment.toordinal() - EPOCH.toordinal()
    return int(moment // ticks_in_a_day)


def _date(day: int) -> date:
    return EPOCH.date() + timedelta(days=day)
