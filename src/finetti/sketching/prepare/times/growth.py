"""Measuring a pilot's `Timing`, for a plan in days."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from finetti.data.engines.backends import Frame, fetch_streamed
from finetti.sketching.prepare.events import CleanRows
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.measures import Layout
from finetti.sketching.prepare.times.clock import EPOCH, unix_second
from finetti.sketching.prepare.translate import as_number
from finetti.sketching.timing import Growth, Timing
from finetti.spec.events import DAY_SECONDS, Window
from finetti.stats.arrays import Floats

_WEEK = 7
# Units that all came within fewer days than this were a batch, and show no pace.
_SHORTEST_DAYS = 0.5


@dataclass(frozen=True, eq=False)
class _HourlyArrivals:
    """The units exposed in each hour, and the ``first`` and ``last`` of them in days since 1970."""

    units: Floats
    first: Floats
    last: Floats
    second: int | None

    @classmethod
    def of(cls, job: Job, frame: Frame, time: str) -> _HourlyArrivals | None:
        """None for numbers that are not Unix times."""
        moment, second, weight = nw.col(time), None, job.randomized
        if job.spec.cluster:
            frame = frame.group_by("cluster").agg(moment.min())
        if frame.collect_schema()[time].is_temporal():
            hour = moment.dt.truncate("1h")
        elif second := unix_second(float(fetch_streamed(frame.select(moment.max())).item() or 0)):
            hour = (moment.cast(nw.Float64) / (3_600.0 * second)).floor()
        else:
            return None
        hours = frame.filter(~moment.is_null()).with_columns(hour=hour).group_by("hour")
        found = fetch_streamed(hours.agg(units=weight, first=moment.min(), last=moment.max()))
        found = found.sort("hour")
        first, last = (np.array([_days(t, second) for t in found[c]]) for c in ("first", "last"))
        return cls(np.array(found["units"], float), first, last, second) if found.height else None

    @property
    def per_day(self) -> float | None:
        """Over the last week, since new units grow scarcer and weekdays differ."""
        span, are_dates = self.last[-1] - self.first[0], not (self.last % 1).any()
        if span < _SHORTEST_DAYS:
            return None
        days = min(span + are_dates, _WEEK)
        is_late = self.last > self.last[-1] - _WEEK
        return float(self.units[is_late].sum() / days)


def timing_of(
    job: Job, frame: Frame, layout: Layout, rows: Mapping[str, CleanRows]
) -> Timing | None:
    """The timing of the units in ``frame``, if they have times of exposure."""
    time = job.exposure_time
    if time not in frame.collect_schema() or not (arrivals := _HourlyArrivals.of(job, frame, time)):
        return None
    totals = {
        name: rows[measure.table]
        for measure, name in layout.measures.items()
        if measure.how == "sum" and not measure.window and rows[measure.table].starts
    }
    growth = {
        metric.name: _growth(frame, totals[name], name, arrivals)
        for metric, (name, *others) in layout.metrics.items()
        if metric.kind == "mean" and name in totals and not others and not job.spec.cluster
    }
    return Timing(arrivals.per_day, {name: each for name, each in growth.items() if each})


def _growth(units: Frame, events: CleanRows, name: str, arrivals: _HourlyArrivals) -> Growth | None:
    clock, rows = events.clock, events.table.frame
    events = replace(events, clock=replace(clock, second=arrivals.second))
    latest = fetch_streamed(rows.select(nw.col("time").max())).item()
    if latest is None:
        return None
    end, starts = _days(latest, arrivals.second), (arrivals.first + arrivals.last) / 2
    if is_dated := events.name in clock.dated:
        end, starts = np.floor(end) + 1, np.floor(starts)
    ages = (end - starts).clip(1 / DAY_SECONDS)
    early = 2 / 3 * float(np.average(ages, weights=arrivals.units))
    early = max(round(early), 1) if is_dated else early
    joined = rows.join(units.select("unit", *events.starts), on="unit").filter(events.counts(None))
    value = nw.col(name).fill_null(0.0)
    is_early = as_number(events.counts(Window(0, max(round(early * DAY_SECONDS), 1))))
    terms = joined.select(total=value, square=value * value, early=value * is_early)
    total, square, soon = fetch_streamed(terms.select(nw.all().sum())).row(0)
    if not total:
        return None
    scatter = square * arrivals.units.sum() / total**2
    return Growth(ages, arrivals.units, early, soon / total, float(scatter))


def _days(moment: Any, second: int | None) -> float:
    if isinstance(moment, datetime):
        return (moment.replace(tzinfo=None) - EPOCH).total_seconds() / DAY_SECONDS
    return float(moment) / (second or 1) / DAY_SECONDS
