"""Limits on outliers, set on each unit's total."""

from __future__ import annotations

from dataclasses import replace

import narwhals.stable.v2 as nw

from finetti.sketching.ledger import Ledger
from finetti.sketching.prepare.survey import is_binary
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.request import Request
from finetti.sketching.scan.query import Frame, fetch_streamed
from finetti.sketching.scan.ranks import Rows, pooled_percentile
from finetti.spec.metric import Metric, percentile


def cap_units(
    units: UnitTable, request: Request, ledger: Ledger
) -> tuple[UnitTable, dict[Metric, float]]:
    """The units with capped columns for the metrics that take a cap, and each one's cap.

    A ratio's denominator shrinks with its numerator, so a capped unit keeps its own ratio and
    only loses weight.
    """
    caps, capped = {}, {}
    columns: dict[str, nw.Expr] = {}
    found: dict[str, float | None] = {}
    pooled = _without_lone_arms(units.table.frame, request)
    for place, (metric, names) in enumerate(units.layout.metrics.items()):
        if metric.kind not in ("mean", "ratio"):
            continue
        if names[0] not in found:
            found[names[0]] = _cap_of(pooled, names[0], request)
        cap = found[names[0]]
        if cap is None or (cap <= 0 and metric.kind == "ratio"):
            continue
        top, *bottom = (nw.col(name).cast(nw.Float64) for name in names)
        over = nw.when(top > cap)
        limited = [over.then(cap).otherwise(top)]
        limited += [over.then(y / top * cap).otherwise(y) for y in bottom]
        caps[metric] = cap
        capped[metric] = tuple(f"capped{place}_{j}" for j in range(len(names)))
        columns |= dict(zip(capped[metric], limited, strict=True))
    if not caps:
        ledger.note(
            "cap_unused", "--cap changed nothing: it does not apply to 0/1 metrics or quantiles."
        )
    return units.with_columns(columns, replace(units.layout, capped=capped)), caps


def _without_lone_arms(frame: Frame, request: Request) -> Frame:
    """An arm of one unit, such as a Total line, must not move the others' cap."""
    size = nw.col("count").sum() if request.count else nw.len()
    sizes = fetch_streamed(frame.group_by("arm").agg(size=size))
    lone = [arm for arm, n in sizes.iter_rows() if n == 1]
    return frame.filter(~nw.col("arm").is_in(lone)) if 0 < len(lone) < sizes.height else frame


def _cap_of(frame: Frame, name: str, request: Request) -> float | None:
    """None for a column of zeros and ones, which has no outliers."""
    if is_binary(frame, name):
        return None
    if not isinstance(request.cap, str):
        return request.cap
    rows = Rows(
        frame.filter(~nw.col(name).is_null()), name, count="count" if request.count else None
    )
    return pooled_percentile(rows, percentile(request.cap) or 0.0)
