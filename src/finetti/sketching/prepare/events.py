"""Joining a table of events, such as orders, to the table of exposures."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw

from finetti.data.database import is_url
from finetti.data.header import fitting
from finetti.data.paths import STDIN, expand, is_path
from finetti.data.read import header_of, open_table, patiently
from finetti.data.table import Table, Wanted
from finetti.errors import DataError, OptionError
from finetti.sketching.blocks import sketch_units
from finetti.sketching.ledger import Ledger
from finetti.sketching.model import Sketch
from finetti.sketching.prepare.measures import Layout, Measure, sources, wanted_columns
from finetti.sketching.prepare.survey import Survey, survey
from finetti.sketching.prepare.units import (
    ROWS,
    UnitTable,
    clean_rows,
    count_valued,
    hold,
    ids_of,
    screen,
    totals,
)
from finetti.sketching.request import Request
from finetti.sketching.scan.query import Frame, fetch_streamed
from finetti.spec.metric import Metric
from finetti.spec.reading import ReadSpec
from finetti.words import folded, listed

# The name under which metrics read the number of events, unless a table has such a column.
EVENT_COUNT = "events"

# A spreadsheet's day numbers are the smallest that count from an epoch, and not from the launch.
_LEAST_CALENDAR_TIME = 30_000
_LEAST_UNIX_TIME = 1e9
_CLOCK_RATIO = 50
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_CLOCK = "(time|time_?stamp|ts|datetime|date)"
_EXPOSURE = "expos|assign|enrol|first|bucket|enter|start|created|event"
_EXPOSURE_TIME = re.compile(rf"{_CLOCK}|({_EXPOSURE})[\w ]*?[_ ](at|{_CLOCK})")
_EVENT_TIME = re.compile(
    rf"{_CLOCK}|.+[_ ](at|time_?stamp|ts|datetime|date)|(event|order|purchase)[_ ]time"
)


@dataclass(frozen=True)
class _Join:
    """Which table holds each of the metrics' columns, and the two time columns, if any."""

    metrics: list[Metric]
    of_events: frozenset[str]
    counted: frozenset[str]
    times: tuple[str, str] | None

    @classmethod
    def of(cls, request: Request, exposures: Sequence[str], events: Sequence[str]) -> _Join:
        metrics = request.parsed([*exposures, *events, EVENT_COUNT])
        columns = {column for metric in metrics for column in metric.columns}
        elsewhere = {column for column in columns if not fitting(column, events)}
        of_exposures = {column for column in elsewhere if fitting(column, exposures)}
        counted = {column for column in elsewhere - of_exposures if folded(column) == EVENT_COUNT}
        taken = {folded(column) for column in (*columns, *request.adjust, request.by or "")}
        times = _time_columns(request.time, exposures, events, taken)
        return cls(metrics, frozenset(columns - of_exposures), frozenset(counted), times)

    def sources(self, *, events: bool) -> tuple[list[str], list[str]]:
        """The numbers and the categories that are read from one of the tables."""
        numbers, categories = (
            [column for column in columns if (column in self.of_events) == events]
            for columns in sources(self.metrics)
        )
        return numbers, categories

    def time(self, *, events: bool) -> dict[str, str]:
        """One table's time column, under the reason for leaving out a row that lacks it."""
        return {} if self.times is None else {"no time": self.times[events]}

    def wanted_of_events(self, unit: str) -> Wanted:
        numbers, categories = self.sources(events=True)
        return Wanted(
            labels=tuple(categories),
            ids=(unit,),
            numbers=tuple(column for column in numbers if column not in self.counted),
            times=tuple(self.time(events=True).values()),
        )

    def is_summed(self, measure: Measure) -> bool:
        """Whether a measure is the events', and does not describe the exposed unit."""
        return measure.column in self.of_events and measure.kind != "covariate"


def sketch_events(data: Any, request: Request) -> Sketch:
    """The sketch of the units in ``data``, each with the totals of its events."""
    source, reading = _events_source(data, request.events, request)
    events_header = header_of(source, str(request.unit), reading)

    def ask(header: Sequence[str]) -> Wanted:
        join = _Join.of(request, header, events_header)
        times = join.time(events=False).values()
        return wanted_columns(request, *join.sources(events=False), list(times))

    def consume(exposures: Table, events: Table) -> Sketch:
        asked, ledger = request.for_table(exposures), Ledger()
        asked.check_covariates(m for m in join.metrics if join.of_events.isdisjoint(m.columns))
        exposed = _survey(exposures, join, asked, ledger, events=False)
        if request.time is None:
            _note_times(join.times, ledger)
        return sketch_units(_joined(exposures, exposed, events, join, asked, ledger), asked, ledger)

    with open_table(data, ask, request) as exposures:
        join = _Join.of(request, exposures.header, events_header)
        with open_table(source, join.wanted_of_events(str(request.unit)), reading) as events:
            return patiently(consume, exposures, events)


def _events_source(data: Any, events: Any, spec: ReadSpec) -> tuple[Any, ReadSpec]:
    """Beside a database URL, ``--events`` names a table of it; beside a workbook, a sheet."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(events, str) and is_url(first) and not is_url(events):
        return first, ReadSpec(table=events)
    if isinstance(events, str) and events == STDIN:
        raise OptionError("--events cannot be standard input. Pipe the exposures in instead.")
    reading = ReadSpec(encoding=spec.encoding, decimal=spec.decimal)
    is_workbook = is_path(first) and str(first).lower().endswith(_WORKBOOKS)
    if is_workbook and isinstance(events, str) and not is_url(events) and not expand(events):
        return first, reading.replace(sheet=events)
    return events, reading


def _time_columns(
    given: str | None, exposures: Sequence[str], events: Sequence[str], taken: set[str]
) -> tuple[str, str] | None:
    if given is not None:
        if fitting(given, exposures):
            return given, given
        first, _, second = (part.strip() for part in given.partition(","))
        return None if folded(given) == "none" else (first, second or first)
    before, after = (
        [name for name in header if pattern.fullmatch(_words(name)) and folded(name) not in taken]
        for pattern, header in ((_EXPOSURE_TIME, exposures), (_EVENT_TIME, events))
    )
    if not before or not after:
        return None
    if len(before) > 1 or len(after) > 1:
        raise OptionError(
            f"The exposures' time could be {listed(before)}, and the events' {listed(after)}. "
            f"Name them, as in --time '{before[0]},{after[0]}', or give --time none."
        )
    return before[0], after[0]


def _words(name: str) -> str:
    return folded(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name)).replace("date_time", "datetime")


def _note_times(times: tuple[str, str] | None, ledger: Ledger) -> None:
    if times is None:
        message = "Every event counts, even one before exposure. Name the time columns with --time."
        ledger.note("time_not_found", message)
    else:
        message = f"Events count where {times[1]!r} is not before the first {times[0]!r}."
        ledger.note("time_found", message)


def _survey(table: Table, join: _Join, request: Request, ledger: Ledger, *, events: bool) -> Survey:
    numbers, categories = join.sources(events=events)
    required = ids_of(request) | join.time(events=events)
    return survey(table, request, ledger, numbers=numbers, categories=categories, required=required)


def _joined(
    exposures: Table, exposed: Survey, events: Table, join: _Join, request: Request, ledger: Ledger
) -> UnitTable:
    plain, account = Request(unit=request.unit, missing=request.missing), Ledger()
    for name in join.counted:
        events = replace(events, frame=events.frame.with_columns(nw.lit(1, nw.Int32).alias(name)))
    happened = _survey(events, join, plain, account, events=True)
    layout = Layout.of(join.metrics, {**exposed.categories, **happened.categories}, request)
    summed = {measure: name for measure, name in layout.names.items() if join.is_summed(measure)}
    own = {measure: name for measure, name in layout.names.items() if measure not in summed}
    start, time = join.times or (None, None)
    rows = count_valued(clean_rows(happened, summed, plain, time), happened, layout, plain, account)
    people, rows = _on_one_id(clean_rows(exposed, own, request, start), rows)
    exposures = hold(exposures, totals(people, own, request, repeats=True))
    ledger.leave_out(
        "repeated exposure", fetch_streamed(exposures.frame.select((ROWS - 1).sum())).item()
    )
    totalled = _event_totals(replace(events, frame=rows), exposures.frame, summed, plain, account)
    ledger.add(account)
    frame = exposures.frame.drop("rows").join(totalled, on="unit", how="left")
    zeros = (nw.col(name).fill_null(0.0) for name in summed.values())
    frame = frame.with_columns(*zeros, ROWS.fill_null(0) + 1)
    return screen(hold(exposures, frame), exposed, layout, request, ledger)


def _on_one_id(people: Frame, events: Frame) -> tuple[Frame, Frame]:
    """Ids of two types are compared as text, as when a CSV file meets a Parquet file."""
    if people.implementation != events.implementation:
        raise DataError("The exposures and --events are in different engines. Move one of them.")
    if people.collect_schema()["unit"] == events.collect_schema()["unit"]:
        return people, events

    def as_text(frame: Frame) -> Frame:
        text = nw.col("unit").cast(nw.String)
        is_float = frame.collect_schema()["unit"].is_float()
        return frame.with_columns(text.str.replace_all(r"\.0$", "") if is_float else text)

    return as_text(people), as_text(events)


def _event_totals(
    events: Table, people: Frame, measures: dict[Measure, str], request: Request, ledger: Ledger
) -> Frame:
    """Each exposed unit's totals over its events from its first exposure on."""
    rows = events.frame
    if "time" in rows.collect_schema():
        rows = rows.join(people.select("unit", start="time"), on="unit", how="left")
        early = _is_early(events.frame, people).fill_null(False)
        rows = rows.with_columns(early=early).drop("time", "start")
    else:
        rows = rows.with_columns(early=nw.lit(False))
    keys = ("unit", "early")
    totalled = hold(events, totals(rows, measures, request, keys=keys), keys).frame
    strangers = totalled.join(people.select("unit"), on="unit", how="anti")
    unexposed, early_rows = (
        fetch_streamed(frame.select(ROWS.sum())).item() or 0
        for frame in (strangers, totalled.filter("early"))
    )
    ledger.leave_out("event of an unexposed unit", unexposed)
    ledger.leave_out("event before exposure", early_rows)
    ledger.check_rows_remain(events.name)
    return totalled.filter(~nw.col("early")).select("unit", "rows", *measures.values())


def _check_one_clock(events: Frame, people: Frame) -> None:
    """Seconds against milliseconds would put every event on one side of its exposure."""
    theirs, ours = (
        fetch_streamed(f.select(nw.col("time").min())).item() or 0 for f in (events, people)
    )
    low, high = sorted([ours, theirs])
    if low > _LEAST_CALENDAR_TIME and high > max(_CLOCK_RATIO * low, _LEAST_UNIX_TIME):
        raise DataError(
            f"The exposures' times start at {ours:.0f} and the events' at {theirs:.0f}, so they "
            "are in different units, such as seconds and milliseconds. Convert one of them."
        )


def _is_early(events: Frame, people: Frame) -> nw.Expr:
    time, start = nw.col("time"), nw.col("start")
    ours, theirs = people.collect_schema()["time"], events.collect_schema()["time"]
    if ours.is_numeric() and theirs.is_numeric():
        _check_one_clock(events, people)
        return time < start
    if not (ours.is_temporal() and theirs.is_temporal()):
        raise DataError(
            f"The exposures' times have the type {ours}, and the events' {theirs}. Make both "
            "timestamps or both numbers, or give --time none."
        )
    time, start = (each.cast(nw.Datetime("us")) for each in (time, start))
    with_clock = events.filter(time != time.dt.truncate("1d")).select("time").head(1)
    # An event known only by its day may have followed an exposure on that day.
    return time < (start.dt.truncate("1d") if fetch_streamed(with_clock).is_empty() else start)
