"""Each table's usable rows under working names, with numbers in place of labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import Frame, fetch_streamed, rows_in
from finetti.data.table import Table
from finetti.sketching.groups import EXPERIMENT, NULL_SEGMENT, SEVERAL_SEGMENTS, Dimension
from finetti.sketching.ledger import NO_VALUE
from finetti.sketching.prepare.events import ROWS, CleanRows, note_times
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.measures import Layout
from finetti.sketching.prepare.survey import Survey, doubted_unit, survey
from finetti.sketching.prepare.times.clock import TIME, Clock, exposure_day, untimely
from finetti.sketching.prepare.translate import is_absent
from finetti.sketching.scan.ranks import Coded
from finetti.spec.expression import MAIN

# How many of its labels another engine found for a row. The total must be the survey's.
FOUND = "labels_found"
# There are about as many exposures as units, so up to this many are read once and held.
_EXPOSURES_HELD = 2**23
_STAND_INS = NULL_SEGMENT, SEVERAL_SEGMENTS


@dataclass(frozen=True)
class SurveyedRows:
    """Each table's clean rows, the names of what they hold, and the ``main`` table's survey."""

    rows: Mapping[str, CleanRows]
    layout: Layout
    labels: Mapping[Dimension, Coded]
    main: Survey


def surveyed_rows(job: Job, tables: Mapping[str, Table], clock: Clock) -> SurveyedRows:
    """The rows of every table that can be used, with the others accounted for."""
    note_times(job)
    if job.recipe.events and tables[MAIN].local and 0 < (tables[MAIN].size or 0) <= _EXPOSURES_HELD:
        tables = {**tables, MAIN: tables[MAIN].holding(fetch_streamed(tables[MAIN].frame))}
    found = {n: survey(job, n, t, _unusable(job, n, t, clock)) for n, t in tables.items()}
    categories = {c: coding.labels for s in found.values() for c, coding in s.categories.items()}
    layout, main = Layout.of(job.recipe, categories), found[MAIN]
    labels = {
        dimension: Coded(f"label{at}", tuple(dict.fromkeys([*coding.labels, *_STAND_INS])))
        for at, (dimension, coding) in enumerate(main.labels.items())
    }
    rows = {name: _clean(job, name, each, layout, labels, clock) for name, each in found.items()}
    return SurveyedRows(rows, layout, labels, main)


def _unusable(job: Job, name: str, table: Table, clock: Clock) -> dict[str, nw.Expr]:
    frame, unit = table.frame, doubted_unit(job, name, table)
    ids = {"no unit id": unit, "no cluster id": name == MAIN and job.recipe.cluster}
    absent = {reason: is_absent(frame, column) for reason, column in ids.items() if column}
    return absent | untimely(job, frame, clock)


def _clean(
    job: Job,
    name: str,
    found: Survey,
    layout: Layout,
    labels: Mapping[Dimension, Coded],
    clock: Clock,
) -> CleanRows:
    """The surveyed rows under working names. ``rows`` is 0 for one that is in no metric."""
    frame, spec, measures = found.table.frame, job.spec, layout.of_table(name)
    kept = {"unit": spec.unit, "time": TIME if TIME in frame.collect_schema() else None}
    columns = {working: found.values(measure) for measure, working in measures.items()}
    if name == MAIN:
        kept |= {"cluster": job.recipe.cluster, "count": spec.count}
        frame, positions = _positions(found, labels)
        columns |= positions | ({"day": exposure_day(job, frame)} if clock.dated else {})
    else:
        columns = {working: value.cast(nw.Float64) for working, value in columns.items()}
    columns |= {working: nw.col(column) for working, column in kept.items() if column}
    frame, rows = frame.select(**columns, rows=nw.lit(1, nw.Int64)), found.table.size or 0
    numbers = {m: working for m, working in measures.items() if m.how != "covariate"}
    may_lack = all(m.missing == "drop" and any(map(found.missing.get, m.needs)) for m in numbers)
    # Such rows stay in the frame, since their units were randomized all the same.
    if numbers and may_lack and not (name == MAIN and job.recipe.events):
        filled = (~nw.col(working).is_null() for working in numbers.values())
        valued = nw.any_horizontal(filled, ignore_nulls=True)
        frame = frame.with_columns(rows=valued.cast(nw.Int32).cast(nw.Int64))
        job.ledger.leave_out(NO_VALUE, empty := rows_in(frame.filter(ROWS == 0)))
        rows -= empty
    return CleanRows(name, replace(found.table, frame=frame), rows, measures, clock)


def _positions(
    found: Survey, labels: Mapping[Dimension, Coded]
) -> tuple[Frame, dict[str, nw.Expr]]:
    """The position of each row's arm and of each of its labels, and the frame that gives them."""
    frame = found.table.frame
    columns = {"arm": found.arms.numbered(frame)}
    codes = [columns["arm"]]
    for dimension, (column, names) in labels.items():
        frame = found.labels[dimension].with_numbers(frame, f"finetti_{column}")
        codes.append(code := nw.col(f"finetti_{column}"))
        is_key = dimension == EXPERIMENT
        columns[column] = code.fill_null(names.index(NULL_SEGMENT)) if is_key else code
    if not found.table.local:
        columns[FOUND] = nw.sum_horizontal((~code.is_null()).cast(nw.Int32) for code in codes)
    return frame, columns
