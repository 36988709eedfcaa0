"""The rows behind a quantile, each beside its unit's labels and cluster."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.engines.backends import Frame, fetch, is_local
from finetti.sketching.groups import EXPERIMENT
from finetti.sketching.prepare.cluster_sums import numbered
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.totalling import totals
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.scan.kernel import sifting
from finetti.sketching.scan.ranks import Rows
from finetti.spec.expression import MAIN
from finetti.spec.metric import Metric


def ranked_rows(job: Job, units: UnitTable, metric: Metric) -> Rows:
    """The units that are in a quantile; or for a quantile of rows, those units' rows."""
    value = units.layout.metrics[metric][0]
    kept = units.table.frame.filter(~nw.col(value).is_null())
    if metric in units.layout.ranked:
        return _rows_of(job, units, kept, metric)
    cluster = job.spec.cluster and "cluster"
    return Rows(kept, value, units.count, cluster, units.clusters, size=units.table.size)


def _rows_of(job: Job, units: UnitTable, kept: Frame, metric: Metric) -> Rows:
    """A unit is the cluster of its own rows, unless it is in a larger one."""
    measure, clusters = units.layout.ranked[metric], units.clusters
    source, labels = units.sources[measure.table], ["arm", *units.dimensions.values()]
    table, value = source.table, nw.col(source.measures[measure])
    experiments = [column for d, column in units.dimensions.items() if d == EXPERIMENT]
    keys, size = [*(experiments if measure.table == MAIN else ()), "unit"], table.size or 0
    rows = table.frame.filter(~value.is_null())
    rows = rows.select(*keys, *["time"] * bool(source.starts), value=value)
    if not job.spec.cluster:
        kept = _as_own_clusters(kept)
    kept = kept.select("unit", "cluster", *labels, *source.starts)
    if table.local and size >= totals.ROSTER_ROWS:
        held = fetch(kept)
        if clusters is None:
            held, clusters = numbered(held) if job.spec.cluster else (held, held.height)
        rows = nw.from_native(_streamed(rows.to_native(), held, keys, is_one=not experiments))
    else:
        rows = rows.join(kept, on=keys, how="inner")
    rows = rows.filter(source.counts(measure.window)) if source.starts else rows
    rows = rows.select("value", "cluster", *labels)
    if not table.local or size <= sifting.ROWS_HELD:
        rows = job.hold(table, rows).frame
    return Rows(rows, "value", None, "cluster", clusters, is_nested=not job.spec.cluster, size=size)


def _as_own_clusters(units: Frame) -> Frame:
    if not is_local(units):
        return units.with_columns(cluster=nw.col("unit"))
    numbered: pl.LazyFrame = units.to_native().with_row_index("cluster")
    return nw.from_native(numbered)


def _streamed(
    rows: pl.LazyFrame, units: pl.DataFrame, keys: Sequence[str], *, is_one: bool
) -> pl.LazyFrame:
    """An inner join that holds only the units. It is quicker if a row's unit ``is_one`` at most."""
    from finetti.sketching.prepare.totalling.roster import LongIdError, Roster, words_of

    with suppress(LongIdError):
        if is_one and units.height:
            roster = Roster(units.height)
            for part in sifting.parts_of(units.select("unit")):
                roster.enrol(words_of([part["unit"]]))
            number = pl.col("unit").map_batches(
                lambda ids: pl.Series(roster.find(ids)), pl.Int32, is_elementwise=True
            )
            known = rows.with_columns(number).filter(pl.col("unit") >= 0)
            return known.with_columns(map(_of_unit, units.drop("unit").rechunk()))
    return rows.join(units.lazy(), on=keys, maintain_order="left", build_side="force_right")


def _of_unit(column: pl.Series) -> pl.Expr:
    """The ``column`` at each row's number."""
    gathered = pl.col("unit").map_batches(
        lambda numbers: column.gather(numbers), column.dtype, is_elementwise=True
    )
    return gathered.alias(column.name)
