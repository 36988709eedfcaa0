"""The rows that are to be analysed: joined to their units' attributes, and filtered."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import fetch, rows_in, sums_of
from finetti.data.table import Table
from finetti.errors import DataError
from finetti.sketching.ledger import Ledger
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.translate import Translator, is_absent
from finetti.sketching.recipe import name_in_main
from finetti.spec.expression import MAIN, Column, Node, walk
from finetti.words import listed

_EXAMPLE_ROWS = 1000


def restricted(job: Job, tables: Mapping[str, Table]) -> dict[str, Table]:
    """The main table and the tables of events, each with only the rows that meet its condition."""
    main = tables[MAIN]
    tables = {name: _called(name, table) for name, table in tables.items()}
    for name in sorted(job.recipe.attributes):
        main = _with_attributes(job, main, name, _filtered(job, name, tables[name]))
    kept = {MAIN: main} | {name: tables[name] for name in job.recipe.events}
    return {name: _filtered(job, name, table) for name, table in kept.items()}


def _called(name: str, table: Table) -> Table:
    """Frames have no names of their own by which messages could tell them apart."""
    return replace(table, name=f"the table {name!r}") if table.name == Table.name else table


def _filtered(job: Job, name: str, table: Table) -> Table:
    if (condition := job.recipe.conditions.get(name)) is None:
        return table
    return filtered(table, job.recipe.in_main(condition) if name == MAIN else condition, job.ledger)


def filtered(table: Table, condition: Node, ledger: Ledger) -> Table:
    """The rows that meet ``condition``. The others are counted as read and left out."""
    holds = Translator(table.frame).condition(condition).fill_null(False)
    found = sums_of(table.frame, kept=holds, dropped=~holds)
    if found["dropped"] and not found["kept"]:
        raise DataError(
            f"None of the {found['dropped']:,} rows of {table.name} meets {condition}."
            + _examples(table, condition)
        )
    ledger.read += found["dropped"]
    ledger.leave_out("filtered out", found["dropped"])
    return replace(table, frame=table.frame.filter(holds), size=found["kept"])


def _examples(table: Table, condition: Node) -> str:
    """What the condition's columns hold in the first rows, to show how values are written."""
    names = dict.fromkeys(each.name for each in walk(condition) if isinstance(each, Column))
    rows = fetch(table.frame.select(*names).head(_EXAMPLE_ROWS))
    found = {name: rows[name].drop_nulls().unique(maintain_order=True).head(5) for name in names}
    return "".join(
        f" Column {name!r} has values such as {listed([*map(str, values)])}."
        for name, values in found.items()
        if len(values)
    )


def _with_attributes(job: Job, main: Table, name: str, table: Table) -> Table:
    unit, ledger = str(job.spec.unit), job.ledger
    columns = {name_in_main(Column(c, name)): nw.col(c) for c in table.wanted.names}
    named = table.frame.filter(~is_absent(table.frame, unit)).select(unit, **columns)
    rows, with_ids = rows_in(table.frame), rows_in(named)
    # Not unique(), which MySQL cannot run.
    once = named.group_by(unit, *columns).agg(finetti_copies=nw.len()).drop("finetti_copies")
    distinct = job.hold(table, once).frame
    copies = distinct.group_by(unit).agg(finetti_copies=nw.len())
    units = rows_in(copies)
    if units < rows_in(distinct):
        raise DataError(
            f"Since {table.name} has rows that differ for one {unit}, it holds events, and cannot "
            "supply a segment, covariate, cluster or --where. Those need one row for each unit, "
            "from before the experiment. To count only some events, put the condition in the "
            "metric, or give that table its own where in an experiment file."
        )
    strangers = rows_in(distinct.select(unit).join(main.frame.select(unit), on=unit, how="anti"))
    ledger.enter(table, rows)
    ledger.leave_out("no unit id", rows - with_ids)
    ledger.leave_out("repeated attributes", with_ids - units)
    ledger.leave_out("attributes of an unexposed unit", strangers)
    if strangers == units:
        ledger.refuse_emptied(table.name, rows)
    return job.hold(main, main.frame.join(distinct, on=unit, how="left"))
