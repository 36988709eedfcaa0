"""From whatever a user passes as data to a sketch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from finetti.data.paths import STDIN, expand, is_path
from finetti.data.read import header_of, open_table, patiently
from finetti.data.table import ARM, Table, Wanted
from finetti.data.urls import is_database, is_url
from finetti.errors import DataError, OptionError
from finetti.notes import Note
from finetti.sketching.blocks import sketch_units
from finetti.sketching.finish import with_emptied_experiments
from finetti.sketching.groups import EXPERIMENT
from finetti.sketching.meaning import check_rows_are_units, with_clues
from finetti.sketching.model import Sketch
from finetti.sketching.options import check_for_days, check_for_rows
from finetti.sketching.phases import with_phases
from finetti.sketching.prepare.clean import surveyed_rows
from finetti.sketching.prepare.ids import on_one_id
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.plain import NeedsSurveyError, plain_units
from finetti.sketching.prepare.restrict import restricted
from finetti.sketching.prepare.times.clock import Clock, with_times
from finetti.sketching.prepare.units import units_of
from finetti.sketching.recipe import SUMMARY_FORM, Keeping, Recipe
from finetti.sketching.saved.overlap import with_id_sample
from finetti.sketching.saved.reuse import given_sketch, reused
from finetti.sketching.sharpening import sharpened
from finetti.sketching.strata_notes import with_strata_notes
from finetti.sketching.summaries.table import sketch_summary, summary_columns
from finetti.sketching.timeline import sketch_over_time
from finetti.sketching.visitors import with_visitors
from finetti.spec.expression import MAIN
from finetti.spec.measuring import MeasureSpec
from finetti.spec.reading import ReadSpec

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def build_sketch(data: Any, spec: MeasureSpec, **kept: bool) -> Sketch:
    """Summarise ``data``: rows in any form, a summary table, or sketches and sketch files.

    The keywords are the fields of `Keeping`.

    Examples
    --------
    >>> sketch = build_sketch({"old": [0, 0, 5], "new": [0, 9]}, MeasureSpec(metrics="any(spend)"))
    >>> sketch.units, float(sketch.metrics[0].cells("old").zeros.sum())
    ({'new': 2, 'old': 3}, 2.0)
    """
    keeping = Keeping(**kept)
    sketch = _sketch_of(data, spec, keeping)
    return sketch if keeping.mergeable else with_strata_notes(with_phases(sketch))


def _sketch_of(data: Any, spec: MeasureSpec, keeping: Keeping) -> Sketch:
    if (sketch := given_sketch(data)) is not None:
        if keeping.daily:
            raise OptionError("--daily needs the rows, since a sketch keeps only its final totals.")
        is_apart = keeping.mergeable or spec.has_experiments
        return reused(sketch if is_apart else sketch.side_by_side(), spec, keeping)
    return _sketch_tables(data, spec, keeping)


def _sketch_tables(data: Any, spec: MeasureSpec, keeping: Keeping) -> Sketch:
    """Open the tables, whose headers say whether they hold rows or a summary."""
    check_for_rows(spec)
    sources = {name: _beside(data, source.data, spec) for name, source in spec.events.items()}
    headers = {
        name: header_of(source, spec.events[name].unit or str(spec.unit), reading)
        for name, (source, reading) in sources.items()
    }
    keys = [str(key) for key in data] if isinstance(data, Mapping) else []
    by_keys = summary_columns(keys, spec)

    def ask(header: Sequence[str]) -> Wanted:
        summary = by_keys or summary_columns(header, spec)
        return summary or with_clues(Recipe.of(spec, keeping, {MAIN: header, **headers}), data)

    with ExitStack() as stack:
        main = stack.enter_context(open_table(data, ask, spec))
        if by_keys or summary_columns(main.header, spec):
            return _kept(patiently(lambda table: sketch_summary(table, spec), main), keeping)
        is_arm_found = spec.arm is None and ARM in main.frame.collect_schema()
        asked = spec.replace(arm=ARM) if is_arm_found else spec
        recipe = Recipe.of(asked, keeping, {MAIN: main.header, **headers})
        others = [
            stack.enter_context(open_table(source, recipe.wanted(name), reading))
            for name, (source, reading) in sources.items()
        ]
        check_for_days(spec)
        recipe.check()
        return patiently(lambda *tables: _sketch_rows(recipe, tables, data), main, *others)


def _kept(summary: Sketch, keeping: Keeping) -> Sketch:
    """A summary table's sketch, if it holds what the command needs kept."""
    if summary.pooled_ramps and keeping.mergeable:
        raise DataError(
            "The split changed while these running totals built up, which a sketch would "
            "hide. Give each day's own totals, or the rows with --time."
        )
    return reused(summary, MeasureSpec(), keeping)


def _beside(data: Any, events: Any, spec: ReadSpec) -> tuple[Any, ReadSpec]:
    """Beside a database URL, ``--events`` names a table of it; beside a workbook, a sheet."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(events, str) and is_database(first) and not is_url(events):
        return first, ReadSpec(table=events)
    if isinstance(events, str) and events == STDIN:
        raise OptionError("--events cannot be standard input. Pipe the exposures in instead.")
    reading = ReadSpec(encoding=spec.encoding, decimal=spec.decimal)
    is_workbook = is_path(first) and str(first).lower().endswith(_WORKBOOKS)
    if is_workbook and isinstance(events, str) and not is_url(events) and not expand(events):
        return first, reading.replace(sheet=events)
    return events, reading


def _sketch_rows(recipe: Recipe, read: Sequence[Table], data: Any) -> Sketch:
    with ExitStack() as stack:
        job = Job(recipe, stack)
        tables = on_one_id(job, dict(zip(recipe.scope.headers, read, strict=True)))
        tables, clock = with_times(job, tables)
        tables = restricted(job, tables)
        check_rows_are_units(recipe, read[0], tables[MAIN], data)
        sketch = _by_the_shortest_road(job, tables, clock)
        column = recipe.dimensions.get(EXPERIMENT)
        sketch = with_emptied_experiments(sketch, tables[MAIN].frame, column)
        if recipe.keeping.mergeable and (ids := recipe.cluster or recipe.spec.unit):
            sketch = with_id_sample(sketch, tables[MAIN].frame, ids)
    if recipe.keeping.levers and (sharper := sharpened(recipe, sketch)):
        # Times of no known unit, for one, rule out a lookback but not the plan.
        with suppress(DataError):
            sketch = replace(sketch, sharpened=_sketch_rows(sharper, read, data).metrics[0])
    if recipe.spec.visitors:
        return with_visitors(sketch, recipe.spec.visitors)
    return sketch if recipe.events or recipe.keeping.mergeable else _not_totals(sketch, recipe.spec)


def _by_the_shortest_road(job: Job, tables: Mapping[str, Table], clock: Clock) -> Sketch:
    """Scan plain rows as they stand. Survey any others first."""
    if (plain := plain_units(job, tables[MAIN])) is not None:
        with suppress(NeedsSurveyError):
            return sketch_units(job, plain)
    rows = surveyed_rows(job, tables, clock)
    if job.recipe.keeping.daily:
        return sketch_over_time(job, rows)
    return sketch_units(job, units_of(job, rows))


def _not_totals(sketch: Sketch, spec: MeasureSpec) -> Sketch:
    """Catch each arm's totals given as its rows: with --count they would seem beyond doubt."""
    if not sketch.rows.used == len(sketch.units) > 1:
        return sketch
    advice = (
        "Each arm has only one row. If the rows hold totals, leave out --metric and --count to "
        f"read them as a summary table. {SUMMARY_FORM}"
    )
    for each in sketch.metrics if spec.count else ():
        values = {float(cells.moments()[0][0]) for cells in each.groups.values()}
        if len(values) > 1 and not each.is_rate:
            raise DataError(advice)
    return replace(sketch, notes=(*sketch.notes, Note("one_row_each", advice)))
