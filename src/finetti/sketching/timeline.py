"""A sketch for each day and for each span after exposure, from rows that were surveyed once.

Each is made by the steps that make the final sketch, so it has that day's own caps, windows,
covariates and ramp.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import pairwise

import narwhals.stable.v2 as nw

from finetti import progress
from finetti.data.engines.backends import sums_of
from finetti.data.scratch import scratch_files
from finetti.errors import DataError
from finetti.notes import Note
from finetti.sketching.blocks import sketch_units
from finetti.sketching.ledger import Ledger
from finetti.sketching.model import Age, Sketch
from finetti.sketching.prepare.clean import SurveyedRows
from finetti.sketching.prepare.events import CleanRows
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.measures import Layout, Part
from finetti.sketching.prepare.times.calendar import AGES, Calendar
from finetti.sketching.prepare.totalling import totals
from finetti.sketching.prepare.units import UnitTable, units_of
from finetti.spec.events import DAY_SECONDS, Window
from finetti.spec.expression import MAIN, Column
from finetti.spec.metric import Metric

# A trend is sought over the longest time for which this share of the units has been followed.
_ENOUGH_FOLLOWED = 1 / 3


def sketch_over_time(job: Job, surveyed: SurveyedRows) -> Sketch:
    """The sketch of all the rows, with its ``days`` and ``ages``."""
    calendar = Calendar.of(surveyed.rows[MAIN], job.spec.until)
    job, surveyed = _ready_to_replay(job, surveyed, calendar)
    units = units_of(job, surveyed)
    sketch = sketch_units(job, units)
    spans, last = _ages(job, units, surveyed), len(calendar.dates) - 1

    def by_age() -> dict[Age, Sketch]:
        aged = ((age, _aged(surveyed, age, metrics)) for age, metrics in spans.items())
        return {age: _replayed(job, rows, calendar, last, age) for age, rows in aged}

    # A diary's totals are added on one core, which leaves another for the spans.
    with ThreadPoolExecutor(1) as pool:
        ages = pool.submit(by_age).result if job.diary else by_age
        days, notes = _by_day(job, surveyed, calendar)
        return replace(sketch, days=days, ages=ages(), notes=(*sketch.notes, *notes))


def _by_day(
    job: Job, surveyed: SurveyedRows, calendar: Calendar
) -> tuple[dict[str, Sketch], list[Note]]:
    """Each day's sketch, and a note if ``--until`` would have refused some days."""
    days, failures = {}, []
    for at, day in enumerate(calendar.dates):
        try:
            days[day.isoformat()] = _replayed(job, _until(surveyed, calendar, at), calendar, at)
        except DataError as error:
            failures.append(f"On {day}: {error}")
        progress.report("Totalling each day", at + 1, len(calendar.sizes))
    lack = f"The timeline lacks {len(failures):,} of its days."
    return days, [Note("days_left_out", f"{lack} {first}") for first in failures[:1]]


def _ready_to_replay(
    job: Job, surveyed: SurveyedRows, calendar: Calendar
) -> tuple[Job, SurveyedRows]:
    """Local rows are read only once: into a diary if they are many, and else into memory."""
    tables = [each.table for each in surveyed.rows.values()]
    if not tables[0].local:
        return job, surveyed
    if job.spec.unit and max(table.size or 0 for table in tables) >= totals.ROSTER_ROWS:
        from finetti.sketching.prepare.totalling.diary import Diary

        diary = Diary(calendar, job.stack.enter_context(scratch_files()))
        return replace(job, diary=diary), surveyed
    held = {n: replace(r, table=job.hold(r.table, r.table.frame)) for n, r in surveyed.rows.items()}
    return job, replace(surveyed, rows=held)


def _replayed(
    job: Job, surveyed: SurveyedRows, calendar: Calendar, day: int, age: Age | None = None
) -> Sketch:
    diary = job.diary and replace(job.diary, day=day, ages=age and (age.first, age.last))
    # A unit that was left out for being in two places still counted before its second.
    is_settled = not job.ledger.units_in_two_arms and not (job.spec.cluster and job.spec.unit)
    end = (calendar.first + day + 1) * DAY_SECONDS
    arrivals = {
        (grain, apart): counts.filter(counts["slot"] * grain < end)
        for (grain, apart), counts in job.arrivals.items()
        if is_settled or age
    }
    with ExitStack() as stack:
        # One more row than was read, so that a replay never finds that all were left out.
        ledger = Ledger(read=job.ledger.read + 1)
        again = Job(job.recipe, stack, ledger, diary, is_replay=True, arrivals=arrivals)
        return sketch_units(again, units_of(again, surveyed))


def _until(surveyed: SurveyedRows, calendar: Calendar, at: int) -> SurveyedRows:
    clock = calendar.clock.until(calendar.dates[at])
    is_early, rows = nw.col("time") < nw.lit(clock.end), {}
    for name, each in surveyed.rows.items():
        frame = each.table.frame.filter(is_early) if each.is_timed else each.table.frame
        rows[name] = replace(each, table=replace(each.table, frame=frame), clock=clock)
    main = replace(rows[MAIN].table, size=calendar.sizes[at])
    rows[MAIN] = replace(rows[MAIN], table=main, rows=calendar.rows[at])
    return replace(surveyed, rows=rows)


@dataclass(frozen=True)
class _RowsInSpan(CleanRows):
    """Events of which, after exposure, only those in ``span`` count."""

    span: Window = field(kw_only=True)

    @property
    def windows(self) -> list[Window]:
        return [*super().windows, self.span]

    def counts(self, window: Window | None) -> nw.Expr:
        return super().counts(window) & (super().counts(self.span) | ~super().counts(None))


def _aged(surveyed: SurveyedRows, age: Age, metrics: list[Metric]) -> SurveyedRows:
    span = Window(age.first * DAY_SECONDS, age.last * DAY_SECONDS)
    rows = {
        n: r if n == MAIN else _RowsInSpan(**vars(r), span=span) for n, r in surveyed.rows.items()
    }
    return replace(surveyed, rows=rows, layout=_followed(surveyed.layout, metrics, age.followed))


def _followed(layout: Layout, metrics: list[Metric], days: int) -> Layout:
    """The layout of these metrics alone, for the units that were followed for so many days."""
    parts, formulas = dict(layout.parts), {name: part for part, name in layout.parts.items()}

    def followed(name: str) -> str:
        part = formulas.get(name, Part(Column(name)))._replace(window=Window(0, days * DAY_SECONDS))
        return parts.setdefault(part, f"{name}_followed")

    return replace(
        layout,
        metrics={metric: tuple(map(followed, layout.metrics[metric])) for metric in metrics},
        parts=parts,
        asked={metric: layout.asked[metric] for metric in metrics},
        ranked={metric: each for metric, each in layout.ranked.items() if metric in metrics},
    )


def _ages(job: Job, units: UnitTable, surveyed: SurveyedRows) -> dict[Age, list[Metric]]:
    """The spans to sketch, each with the metrics of events whose own windows hold it."""
    if not job.recipe.events:
        return {}
    clock, start = surveyed.rows[MAIN].clock, nw.col("start")
    flags = {f"at{days}": clock.has_closed(Window(0, days * DAY_SECONDS), start) for days in AGES}
    followed = dict(zip(AGES, sums_of(units.table.frame, **flags).values(), strict=True))
    found: dict[Age, list[Metric]] = {}
    for metric, asked in surveyed.layout.asked.items():
        if asked.formula.tables & set(job.recipe.events):
            for age in _ages_within(asked.window, followed):
                found.setdefault(age, []).append(metric)
    return found


def _ages_within(window: Window | None, followed: Mapping[int, int]) -> Iterator[Age]:
    opens, closes = (
        (window.opens / DAY_SECONDS, window.closes / DAY_SECONDS) if window else (0, AGES[-1])
    )
    spans = [(a, b) for a, b in pairwise(AGES) if opens <= a and b <= closes and followed[b] > 1]
    if len(spans) > 1:
        yield from (Age(first, last, last) for first, last in spans)
        enough = _ENOUGH_FOLLOWED * followed[0]
        halves = [a for a, b in spans if b == 2 * a and not opens and followed[b] >= enough]
        yield from (Age(0, days, 2 * days) for days in halves[-1:])
