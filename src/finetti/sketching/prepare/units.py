"""Rows to units: coded labels, per-unit totals, and the units that cannot be used."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.table import Table
from finetti.sketching.groups import (
    NULL_SEGMENT,
    SEVERAL_SEGMENTS,
    Group,
    Place,
    segment_place,
)
from finetti.sketching.ledger import NO_VALUE, Ledger
from finetti.sketching.prepare.measures import Layout, Measure, sources
from finetti.sketching.prepare.survey import Survey, survey
from finetti.sketching.request import Request
from finetti.sketching.scan.query import Frame, fetch, fetch_streamed
from finetti.spec.metric import Metric

# Up to this many rows, totals are added in row order, so that a seeded run repeats to the last bit.
_IN_ORDER_ROWS = 5_000_000
# Totalling rows in no order takes about 35 bytes for each, so larger tables take several passes.
_ROWS_PER_PASS = 50_000_000

ROWS = nw.col("rows")


@dataclass(frozen=True)
class UnitTable:
    """One row for each unit, under working names.

    ``table`` has the layout's columns; ``arm`` and ``segment`` as positions in ``arms`` and
    ``segments``; ``rows``, the rows read that each stands for; and ``count`` and ``cluster`` if
    they were asked for.
    """

    table: Table
    layout: Layout
    arms: tuple[str, ...]
    segments: tuple[Place, ...]

    def group(self, numbered: Group) -> Group:
        """The group whose labels' positions are those of ``numbered``."""
        place = (pair for _, at in numbered.place for pair in self.segments[int(at)])
        return Group(self.arms[int(numbered.arm)], tuple(place))

    def with_columns(self, columns: Mapping[str, nw.Expr], layout: Layout) -> UnitTable:
        """The same units with more columns, and the layout that says what they are."""
        frame = self.table.frame.with_columns(ROWS, **columns)
        return replace(self, table=replace(self.table, frame=frame), layout=layout)


def prepare_units(
    table: Table, metrics: Sequence[Metric], request: Request, ledger: Ledger
) -> UnitTable:
    """The units of one table: its rows, or with ``--unit`` their totals."""
    numbers, categories = sources(metrics)
    found = survey(
        table,
        request,
        ledger,
        numbers=numbers,
        categories=categories,
        required=ids_of(request),
        ranked=[metric.column for metric in metrics if metric.kind == "quantile"],
    )
    layout = Layout.of(metrics, found.categories, request)
    rows = count_valued(clean_rows(found, layout.names, request), found, layout, request, ledger)
    table = replace(table, frame=rows)
    if request.unit is not None:
        table = hold(table, totals(rows, layout.names, request))
    return screen(table, found, layout, request, ledger)


def ids_of(request: Request) -> dict[str, str]:
    """The id columns, each under the reason for leaving out a row that lacks it."""
    ids = {"no unit id": request.unit, "no cluster id": request.cluster}
    return {reason: column for reason, column in ids.items() if column is not None}


def clean_rows(
    found: Survey, measures: Mapping[Measure, str], request: Request, time: str | None = None
) -> Frame:
    """The surveyed rows under working names."""
    kept = {"unit": request.unit, "cluster": request.cluster, "count": request.count, "time": time}
    return found.segments.with_numbers(found.frame, "finetti_segment").select(
        **{name: nw.col(column) for name, column in kept.items() if column is not None},
        **{name: measure.of_rows(found, request.missing) for measure, name in measures.items()},
        arm=found.arms.numbered(found.frame),
        segment=nw.col("finetti_segment"),
        rows=nw.lit(1, nw.Int64),
    )


def count_valued(
    rows: Frame, found: Survey, layout: Layout, request: Request, ledger: Ledger
) -> Frame:
    """Count the rows that ``--missing drop`` leaves in no metric, and let them stand for no row.

    They stay in the frame, since their units were randomized all the same.
    """
    if request.missing != "drop" or not all(
        any(found.missing.get(column) for column in metric.columns) for metric in layout.metrics
    ):
        return rows
    present = set(rows.collect_schema())
    numbers = [name for names in layout.metrics.values() for name in names if name in present]
    valued = nw.any_horizontal((~nw.col(name).is_null() for name in numbers), ignore_nulls=True)
    rows = rows.with_columns(rows=valued.cast(nw.Int32).cast(nw.Int64))
    ledger.leave_out(NO_VALUE, fetch_streamed(rows.filter(ROWS == 0).select(nw.len())).item())
    return rows


def totals(
    rows: Frame,
    measures: Mapping[Measure, str],
    request: Request,
    *,
    keys: Sequence[str] = ("unit",),
    repeats: bool = False,
) -> Frame:
    """One row for each unit, with the least and the greatest of each label that it bears.

    Values are summed, unless the rows are ``repeats`` of one another. A covariate or a category
    describes the unit, so it is averaged.
    """
    labels = [
        "arm",
        *(["segment"] if request.by else []),
        *(["cluster"] if request.cluster else []),
    ]
    columns = {"rows": ROWS.sum()}
    for label in labels:
        columns |= {label: nw.col(label).min(), f"last_{label}": nw.col(label).max()}
    if "time" in rows.collect_schema():
        columns["time"] = nw.col("time").min()
    known = {}
    for measure, name in measures.items():
        value = nw.col(name)
        if measure.kind == "covariate":
            columns |= {f"first_{name}": value.min(), f"last_{name}": value.max()}
        if measure.kind == "any":
            columns[name] = value.max()
        elif measure.kind != "value" or repeats:
            columns[name] = value.mean()
        else:
            columns[name] = value.sum()
            if request.missing == "drop":
                columns[f"known_{name}"] = value.count()
                known[name] = nw.when(nw.col(f"known_{name}") > 0).then(value)
    floats = {name: nw.col(name).cast(nw.Float64) for name in measures.values()}
    totalled = rows.with_columns(ROWS, **floats).group_by(*keys).agg(**columns)
    return totalled.with_columns(ROWS, **known)


def hold(table: Table, totalled: Frame, keys: Sequence[str] = ("unit",)) -> Table:
    """A table of totals, computed now if it is local, because several passes will read it."""
    if not table.local:
        return replace(table, frame=totalled)
    if table.size is not None and table.size <= _IN_ORDER_ROWS:
        held = fetch(totalled.sort(*keys))
    elif table.size is not None and table.size > _ROWS_PER_PASS and "unit" in keys:
        passes, rows = math.ceil(table.size / _ROWS_PER_PASS), totalled.to_native()
        # Polars moves each filter ahead of the GROUP BY, so a pass holds only its own units' rows.
        parts = (rows.filter(pl.col("unit").hash() % passes == each) for each in range(passes))
        held = pl.concat([fetch_streamed(nw.from_native(part)) for part in parts])
    else:
        held = fetch_streamed(totalled)
    return replace(table, frame=nw.from_native(held.lazy()), size=held.height)


def screen(
    table: Table, found: Survey, layout: Layout, request: Request, ledger: Ledger
) -> UnitTable:
    """Leave out and count what was not randomized to one arm, and settle each unit's segment."""
    segments = tuple(dict.fromkeys([*found.segments.labels, NULL_SEGMENT, SEVERAL_SEGMENTS]))
    frame = table.frame
    if request.unit is not None:
        frame = _in_one_place(frame, request, ledger, segments.index(SEVERAL_SEGMENTS))
        _note_varying_covariates(frame, layout, ledger)
    if request.cluster is not None:
        frame = _clusters_in_one_arm(frame, ledger)
    if request.by is not None:
        frame = frame.with_columns(nw.col("segment").fill_null(segments.index(NULL_SEGMENT)))
    ledger.check_rows_remain(table.name)
    places = tuple(segment_place(request.by, label) for label in segments)
    return UnitTable(replace(table, frame=frame), layout, found.arms.labels, places)


def _in_one_place(frame: Frame, request: Request, ledger: Ledger, several: int) -> Frame:
    for label in ["arm", *(["cluster"] if request.cluster else [])]:
        count, rows = _tally(frame.filter(_varies(label)))
        if count:
            frame = frame.filter(~_varies(label))
            _leave_out(ledger, "unit", label, count, rows)
            ledger.units_in_two_arms += 0 if request.cluster else count
    if request.by is not None and (count := _tally(frame.filter(_varies("segment")))[0]):
        ledger.note(
            "units_in_two_segments",
            f"Units with more than one value of {request.by!r} form the segment "
            f"{SEVERAL_SEGMENTS!r}: {count:,} in all. A treatment that moves units between "
            "segments biases each segment's result.",
        )
        segment = nw.when(_varies("segment")).then(several).otherwise(nw.col("segment"))
        frame = frame.with_columns(segment=segment)
    return frame


def _note_varying_covariates(frame: Frame, layout: Layout, ledger: Ledger) -> None:
    for name, column in layout.covariates.items():
        if count := _tally(frame.filter(nw.col(f"first_{name}") != nw.col(f"last_{name}")))[0]:
            ledger.note(
                "covariate_varies",
                f"Units whose rows differ in {column!r} take its mean: {count:,} in all. If the "
                "treatment changes how many rows a unit has, give each unit one value instead.",
            )


def _clusters_in_one_arm(frame: Frame, ledger: Ledger) -> Frame:
    arm = nw.col("arm")
    spans = frame.group_by("cluster").agg(ROWS.sum(), arm=arm.min(), last_arm=arm.max())
    mixed = spans.filter(_varies("arm"))
    count, rows = _tally(mixed)
    if not count:
        return frame
    _leave_out(ledger, "cluster", "arm", count, rows)
    ledger.units_in_two_arms += count
    return frame.join(mixed.select("cluster"), on="cluster", how="anti")


def _varies(label: str) -> nw.Expr:
    return nw.col(label) != nw.col(f"last_{label}")


def _tally(frame: Frame) -> tuple[int, int]:
    count, rows = fetch_streamed(frame.select(nw.len(), ROWS.sum())).row(0)
    return int(count), int(rows or 0)


def _leave_out(ledger: Ledger, what: str, label: str, count: int, rows: int) -> None:
    ledger.leave_out(f"{what} in two {label}s", rows)
    ledger.note(
        f"{what}s_in_two_{label}s",
        f"{what.capitalize()}s in more than one {label} were left out: {count:,} in all.",
    )
