"""Joining a table of events, such as orders, to the units that were exposed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import Frame, sums_of
from finetti.data.table import Table
from finetti.sketching.prepare.history import note_history
from finetti.sketching.prepare.ids import refuse_near_misses
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.measures import Measure
from finetti.sketching.prepare.times.clock import Clock
from finetti.sketching.prepare.totalling.totals import EVENT, Events, Total, Totals
from finetti.sketching.prepare.translate import as_number
from finetti.spec.events import Window
from finetti.spec.expression import MAIN, Count

ROWS = nw.col("rows")
_IS_EVENT = nw.col(EVENT) > 0


@dataclass(frozen=True)
class CleanRows:
    """The clean rows of the table called ``name``, which stand for ``rows`` of those read."""

    name: str
    table: Table
    rows: int
    measures: Mapping[Measure, str]
    clock: Clock

    @property
    def is_timed(self) -> bool:
        """Whether the rows have a ``time``."""
        return "time" in self.table.frame.collect_schema()

    @property
    def starts(self) -> tuple[str, ...]:
        """The columns of a unit that these rows are held against."""
        return self.clock.starts(self.name) if self.is_timed and self.name != MAIN else ()

    @property
    def shares(self) -> list[str]:
        """The names of the measures that are averaged, and so need a count of their own rows."""
        return [name for measure, name in self.measures.items() if measure.how == "share"]

    @property
    def windows(self) -> list[Window]:
        """All that `counts` depends on."""
        return list(dict.fromkeys(m.window for m in self.measures if m.window))

    def counts(self, window: Window | None) -> nw.Expr:
        """Whether an event, beside its unit's ``start``, counts in this window."""
        return self.clock.holds(window, nw.col("time"), self.clock.origin(self.name))

    def as_events(self, overall: tuple[str, ...], count: str | None) -> Events:
        """The rows that are in some metric, with the totals wanted and any ``count`` of them."""
        frame, flags = self.table.frame, self._flags if self.is_timed else {}
        frame = frame if self.rows == self.table.size else frame.filter(ROWS > 0)
        totals, columns = {}, dict[Measure, str]()
        for measure, name in self.measures.items():
            column = columns.setdefault(replace(measure, window=None), name)
            column = EVENT if isinstance(measure.value, Count) and not measure.needs else column
            totals[name] = Total(column, where=flags.get(measure.window))
        known = {f"known_{name}": as_number(~nw.col(name).is_null()) for name in self.shares}
        totals |= {f"known_{n}": totals[n]._replace(column=f"known_{n}") for n in self.shares}
        totals |= {count: Total(EVENT, where="used")} if count else {}
        table = replace(
            self.table,
            frame=frame.with_columns(ROWS.cast(nw.Float64).alias(EVENT), **known).drop("rows"),
        )
        ends = {0, *(end for window in self.windows for end in (window.opens, window.closes))}
        edges = sorted(map(self.clock.ticks, ends))
        anchor = self.clock.anchor(self.name)
        return Events(self.name, table, self.starts, anchor, self._flagged, edges, totals, overall)

    def _flagged(self, rows: Frame) -> Frame:
        """The events with a flag for each window, and others for each row's fate."""
        if not self.is_timed:
            return rows.with_columns(met=_IS_EVENT, used=_IS_EVENT)
        flags = self._flags
        rows = rows.with_columns(**{name: self.counts(window) for window, name in flags.items()})
        windows = dict.fromkeys(measure.window for measure in self.measures) or [None]
        is_late, is_used = nw.col(flags[None]), reduce(or_, (nw.col(flags[w]) for w in windows))
        return rows.with_columns(
            met=_IS_EVENT, used=is_used, early=~is_late, recalled=is_used & ~is_late
        )

    @property
    def _flags(self) -> dict[Window | None, str]:
        windows = dict.fromkeys([None, *(measure.window for measure in self.measures)])
        return {window: f"within{at}" for at, window in enumerate(windows)}


def with_all_events(
    job: Job, units: Totals, tables: Mapping[str, CleanRows], *, some_are_mixed: bool
) -> Totals:
    """The units with their events' totals. One that may yet leave has them in its ``rows``."""
    may_leave = some_are_mixed or job.spec.cluster or all(m.window for m in job.recipe.metrics)
    units, counts = units.with_frame(units.table.frame.drop("rows")), []
    for at, name in enumerate(job.recipe.events):
        count = f"event_rows{at}" if may_leave or not tables[name].measures else None
        units = _with_events(job, units, tables[name], count)
        counts += [count] if count and len(units.keys) == 1 else []
    rows = sum((nw.col(name).cast(nw.Int64) for name in counts), nw.lit(1, nw.Int64))
    return units.with_frame(units.table.frame.with_columns(rows=rows))


def _with_events(job: Job, units: Totals, events: CleanRows, count: str | None) -> Totals:
    has_windows = any(measure.window for measure in events.measures)
    overall = ("met", *["early"] * events.is_timed, *["used"] * has_windows)
    overall += ("recalled",) * bool(has_windows and job.spec.lookback)
    wanted = events.as_events(overall, count)
    joined, sums, strangers = units.with_events(job, wanted)
    if len(units.keys) > 1:
        # An event may count in one experiment and be early in another, so only strangers are out.
        met = events.table.frame.join(units.table.frame.select("unit"), on="unit", how="semi")
        sums = sums_of(met, met=ROWS)
    if not job.is_replay:
        _account(job, units, events, sums, strangers)
    flags = {n: as_number(nw.col(n) > 0) for m, n in events.measures.items() if m.how == "any"}
    return joined.with_frame(joined.table.frame.with_columns(**flags)) if flags else joined


def _account(
    job: Job, units: Totals, events: CleanRows, sums: Mapping[str, int], strangers: list[str]
) -> None:
    ledger, table, unexposed = job.ledger, events.table, events.rows - sums["met"]
    if unexposed and table.frame.collect_schema()["unit"] == nw.String:
        strangers = strangers or units.strangers(table)
        refuse_near_misses(units.table.frame, strangers, unexposed / events.rows, table.name)
    early, recalled = sums.get("early", 0), sums.get("recalled", 0)
    ledger.leave_out("event of an unexposed unit", unexposed)
    ledger.leave_out("event before exposure", early - recalled)
    if "used" in sums:
        ledger.leave_out(
            "event outside every window", sums["met"] - sums["used"] - early + recalled
        )
    if "early" in sums:
        note_history(job, events.name, early, recalled, sums["met"])
    # Before --until there may well be no event yet.
    if sums["met"] == early and (job.spec.until is None or (unexposed and not sums["met"])):
        ledger.refuse_emptied(table.name, max(table.size or 0, 1))


def note_times(job: Job) -> None:
    """Say which time columns were found by their names, or that none were."""
    times, spec, read = job.recipe.times, job.spec, job.recipe.measured_tables
    for name in (each for each in job.recipe.events if each in read and spec.time is None):
        what = "event" if len(spec.events) == 1 else f"row of {name}"
        if spec.events[name].time is None and name not in times:
            job.ledger.note(
                "time_not_found",
                f"Every {what} counts, even one before exposure. Name the time columns "
                "with --time.",
            )
        elif name in times:
            subject = "Events" if len(spec.events) == 1 else f"Rows of {name}"
            message = (
                f"{subject} count where {times[name]!r} is not before the first {times[MAIN]!r}."
            )
            job.ledger.note("time_found", message)
