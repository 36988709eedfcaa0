"""Limits on outliers, set on each unit's total."""

from __future__ import annotations

from dataclasses import replace

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.survey import is_binary
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.scan.query import Frame, fetch_streamed
from finetti.sketching.scan.ranks import Rows, pooled_percentile
from finetti.spec.metric import Metric, percentile


def cap_units(job: Job, units: UnitTable) -> tuple[UnitTable, dict[Metric, float]]:
    """The units with capped columns for the metrics that take a cap, and each one's cap.

    A ratio's denominator shrinks with its numerator, so a capped unit keeps its own ratio and
    only loses weight.
    """
    asked = {metric: each.cap for metric, each in units.layout.asked.items() if each.cap}
    caps, capped = {}, {}
    columns: dict[str, nw.Expr] = {}
    found: dict[tuple[str, object], float | None] = {}
    pooled = _without_lone_arms(units) if asked and units.is_surveyed else units.table.frame
    for place, (metric, wanted) in enumerate(asked.items()):
        names = units.layout.metrics[metric]
        if (names[0], wanted) not in found:
            found[names[0], wanted] = _cap_of(pooled, names[0], wanted, units.count)
        cap = found[names[0], wanted]
        if cap is None or (cap <= 0 and metric.kind == "ratio"):
            continue
        top, *bottom = (nw.col(name).cast(nw.Float64) for name in names)
        # Engines take NaN for the greatest number, and the scan must still see it.
        over = nw.when((top > cap) & (top <= limits.LARGEST_VALUE))
        limited = [over.then(cap).otherwise(top)]
        limited += [over.then(y / top * cap).otherwise(y) for y in bottom]
        caps[metric] = cap
        capped[metric] = tuple(f"finetti_capped{place}_{j}" for j in range(len(names)))
        columns |= dict(zip(capped[metric], limited, strict=True))
    if (asked or job.spec.cap) and not caps:
        job.ledger.note(
            "cap_unused", "--cap changed nothing: it does not apply to 0/1 metrics or quantiles."
        )
    return units.with_columns(columns, replace(units.layout, capped=capped)), caps


def _without_lone_arms(units: UnitTable) -> Frame:
    """An arm of one unit, such as a Total line, must not move the others' cap."""
    frame, size = units.table.frame, nw.col(units.count).sum() if units.count else nw.len()
    sizes = fetch_streamed(frame.group_by("arm").agg(size=size))
    lone = [arm for arm, n in sizes.iter_rows() if n == 1]
    return frame.filter(~nw.col("arm").is_in(lone)) if 0 < len(lone) < sizes.height else frame


def _cap_of(frame: Frame, name: str, cap: str | float, count: str | None) -> float | None:
    """None for a column of zeros and ones, which has no outliers."""
    usable = frame.filter(nw.col(name).cast(nw.Float64).abs() <= limits.LARGEST_VALUE)
    if is_binary(usable, name):
        return None
    if not isinstance(cap, str):
        return cap
    return pooled_percentile(Rows(usable, name, count=count), percentile(cap) or 0.0)
