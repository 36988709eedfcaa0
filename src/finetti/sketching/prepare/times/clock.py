"""The tables' times on one clock, and where the data end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from numpy.typing import NDArray

from finetti.data.engines.backends import Frame, fetch_streamed, sums_of
from finetti.data.pieces import array_of, whole_numbers
from finetti.data.table import Table, day_column
from finetti.errors import DataError
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.translate import is_absent
from finetti.spec.events import DAY_SECONDS, Window
from finetti.spec.expression import MAIN

TIME = "finetti_time"

# A spreadsheet's day numbers are the smallest that count from an epoch, and not from the launch.
_LEAST_CALENDAR_TIME = 30_000
# Unix times in seconds lie between these from 2001 to 2286.
_UNIX_TIMES = 1e9, 1e10
_CLOCK_RATIO = 50
_MICROSECONDS = 10**6
_ROWS_TO_SAMPLE = 100_000
EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Clock:
    """How times are counted.

    Attributes
    ----------
    second
        The length of a second where times are numbers of a known unit; None for timestamps.
    end
        Where the data end, if that was needed.
    dated
        The tables whose events are mostly known only by their day.
    """

    is_local: bool
    second: int | None = None
    end: Any = None
    dated: frozenset[str] = frozenset()

    def ticks(self, seconds: int) -> int:
        """A length of time, in the unit of `ticks_of`."""
        return seconds * (self.second or _MICROSECONDS)

    def later(self, moment: nw.Expr, seconds: int) -> nw.Expr:
        """So many seconds after ``moment``."""
        if not seconds:
            return moment
        if self.second is not None:
            return moment + nw.lit(seconds * self.second, nw.Int64)
        if self.is_local:
            return moment + timedelta(seconds=seconds)
        return moment.dt.offset_by(f"{seconds}s")

    def starts(self, table: str) -> tuple[str, ...]:
        """The columns of a unit that a table's events are held against."""
        return ("start", "start_day") if table in self.dated else ("start",)

    def anchor(self, table: str) -> nw.Expr | None:
        """Which events are bare dates, and so are held against the day of exposure."""
        return _is_midnight(nw.col("time")) if table in self.dated else None

    def origin(self, table: str) -> nw.Expr:
        """What an event's time is measured from."""
        if (is_bare := self.anchor(table)) is None:
            return nw.col("start")
        return nw.when(is_bare).then(nw.col("start_day")).otherwise(nw.col("start"))

    def holds(self, window: Window | None, moment: nw.Expr, origin: nw.Expr) -> nw.Expr:
        """Whether an event is in the window, or with none whether it is not before the origin."""
        if window is None:
            return moment >= origin
        opens, closes = (self.later(origin, each) for each in (window.opens, window.closes))
        return (moment >= opens) & (moment < closes)

    def has_closed(self, window: Window, start: nw.Expr) -> nw.Expr:
        """Whether a unit's window had closed by the end of the data."""
        return self.later(start, window.closes) <= nw.lit(self.end)

    def until(self, day: date) -> Clock:
        """The same clock, for data that end with this day."""
        end, second = datetime.combine(day, time()) + timedelta(days=1), self.second
        return replace(
            self, end=end if second is None else (end - EPOCH).days * DAY_SECONDS * second
        )

    @property
    def end_time(self) -> datetime:
        """The end as a timestamp, even where times are numbers."""
        if self.second is None:
            end: datetime = self.end
            return end
        return EPOCH + timedelta(seconds=float(self.end) / self.second)


def with_times(job: Job, tables: Mapping[str, Table]) -> tuple[dict[str, Table], Clock]:
    """The tables, each with any time that it has as ``TIME``, and their clock."""
    times, until = job.recipe.times, job.spec.until
    for table in (each for each in tables.values() if each.size == 0):
        job.ledger.refuse_emptied(table.name, 0)
    frames = {name: _timed(tables[name].frame, column) for name, column in times.items()}
    types = {name: frame.collect_schema()[TIME] for name, frame in frames.items()}
    clock = Clock(tables[MAIN].local)
    is_numeric = _are_numeric(types)
    needs_span = until or job.recipe.keeping.daily or any(m.window for m in job.recipe.metrics)
    needs_span = needs_span or job.spec.lookback is not None
    latest = _latest(frames) if is_numeric or needs_span else {}
    if is_numeric:
        _check_one_clock(latest)
        clock = replace(clock, second=_second(latest) if needs_span else 1)
    else:
        dated = (name for name, frame in frames.items() if name != MAIN and _is_dated(frame))
        clock = replace(clock, dated=frozenset(dated))
    if MAIN in frames and not clock.dated:
        # Holding the exposures would otherwise work out their days for nothing.
        frames[MAIN] = frames[MAIN].drop(day_column(times[MAIN]), strict=False)
    if needs_span and latest:
        clock = _cut_at_until(job, replace(clock, end=max(latest.values())))
    return {n: replace(t, frame=frames.get(n, t.frame)) for n, t in tables.items()}, clock


def exposure_day(job: Job, frame: Frame) -> nw.Expr:
    """The midnight of each exposure's own date, in its own time zone where that is known."""
    local, in_utc = day_column(job.recipe.times[MAIN]), nw.col(TIME).dt.truncate("1d")
    return nw.coalesce(local, in_utc) if local in frame.collect_schema() else in_utc


def untimely(job: Job, frame: Frame, clock: Clock) -> dict[str, nw.Expr]:
    """The reasons for leaving a row out that have to do with its time."""
    if TIME not in frame.collect_schema():
        return {}
    reasons = {"no time": is_absent(frame, TIME)}
    if job.spec.until is not None and clock.end is not None:
        reasons["after --until"] = (nw.col(TIME) >= nw.lit(clock.end)).fill_null(False)
    return reasons


def ticks_of(times: pl.Series) -> NDArray[Any]:
    """Times as numbers: whole ones unless they were floats, and timestamps in microseconds."""
    return array_of(times) if times.dtype.is_float() else whole_numbers(times)


def unix_second(moment: float) -> int | None:
    """The length of a second, if this number is a Unix time."""
    seconds = (1, 10**3, 10**6, 10**9)
    return next((s for s in seconds if _UNIX_TIMES[0] <= moment / s < _UNIX_TIMES[1]), None)


def _timed(frame: Frame, column: str) -> Frame:
    moment, dtype = nw.col(column), frame.collect_schema()[column]
    is_ready = not dtype.is_temporal() or dtype == nw.Datetime("us")
    return frame.with_columns((moment if is_ready else moment.cast(nw.Datetime("us"))).alias(TIME))


def _are_numeric(types: Mapping[str, nw.dtypes.DType]) -> bool:
    if all(dtype.is_temporal() for dtype in types.values()):
        return False
    if all(dtype.is_numeric() for dtype in types.values()):
        return True
    found = ", and ".join(f"{_kind(dtype)} in the {name}" for name, dtype in types.items())
    raise DataError(
        f"The times are {found}. Make both timestamps or both numbers, or give --time none."
    )


def _kind(dtype: nw.dtypes.DType) -> str:
    return "timestamps" if dtype.is_temporal() else "numbers" if dtype.is_numeric() else "text"


def _latest(frames: Mapping[str, Frame]) -> dict[str, Any]:
    found = {
        name: fetch_streamed(
            frame.filter(~is_absent(frame, TIME)).select(nw.col(TIME).max())
        ).item()
        for name, frame in frames.items()
    }
    return {
        name: each.replace(tzinfo=None) if isinstance(each, datetime) else each
        for name, each in found.items()
        if each is not None
    }


def _is_midnight(moment: nw.Expr) -> nw.Expr:
    return moment == moment.dt.truncate("1d")


def _is_dated(frame: Frame) -> bool:
    """Timestamps also fall on midnight now and then, and those are exact."""
    moment, first = nw.col(TIME), frame.select(TIME).head(_ROWS_TO_SAMPLE)
    found = sums_of(first, bare=_is_midnight(moment).fill_null(False), known=~moment.is_null())
    return 2 * found["bare"] > found["known"]


def _check_one_clock(latest: Mapping[str, Any]) -> None:
    """Seconds against milliseconds would put every event on one side of its exposure."""
    for name, last in latest.items():
        low, high = sorted([float(last), float(latest.get(MAIN, last))])
        if low > _LEAST_CALENDAR_TIME and high > max(_CLOCK_RATIO * low, _UNIX_TIMES[0]):
            raise DataError(
                f"The times reach {latest[MAIN]:.0f} in the {MAIN} and {last:.0f} in the {name}, "
                "so they are in different units, such as seconds and milliseconds. Convert one."
            )


def _second(latest: Mapping[str, Any]) -> int:
    second, *others = {unix_second(float(last)) for last in latest.values()} or {1}
    if second and not others:
        return second
    raise DataError(
        "Windows, --until and --daily need to know how long a day is, and these times are numbers "
        "that are not Unix times. Write them as 2025-03-31 or 2025-03-31 14:05:00."
    )


def _cut_at_until(job: Job, clock: Clock) -> Clock:
    if (until := job.spec.until) is None:
        return clock
    last = clock.end_time
    if last.date() < until and any(asked.window for asked in job.recipe.metrics):
        job.ledger.note(
            "until_past_data",
            f"The last row is from {last:%Y-%m-%d}, but windows are taken to close up to {until}. "
            "If the data are not complete up to then, give an earlier --until.",
        )
    return clock.until(until)
