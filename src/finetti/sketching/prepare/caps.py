"""Limits on outliers, set on each unit's total."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.errors import OptionError
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.survey import is_binary
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.scan.query import Frame, fetch_streamed
from finetti.sketching.scan.ranks import Rows, pooled_percentile
from finetti.sketching.terms import CAPPED, Term
from finetti.spec.metric import Metric, cap_ends, percentile


class Bounds(NamedTuple):
    """The least value that a unit may keep, if there is one, and the greatest."""

    floor: float | None
    cap: float

    def held(self, value: nw.Expr, size: nw.Expr | None = None) -> nw.Expr:
        """``value`` within the bounds; or a ratio's ``size``, which shrinks as its value does."""
        result = value if size is None else size
        # Engines take NaN for the greatest number, and the scan must still see it.
        is_usable = value.abs() <= limits.LARGEST_VALUE
        for end, side in ((self.cap, 1), (self.floor, -1)):
            if end is not None and (size is None or end * side > 0):
                is_past = is_usable & (value > end if side > 0 else value < end)
                limited = end if size is None else size / nw.when(is_past).then(value) * end
                result = nw.when(is_past).then(limited).otherwise(result)
        return result


def cap_units(job: Job, units: UnitTable) -> tuple[UnitTable, dict[Metric, Bounds]]:
    """The units with capped columns for the metrics that take a cap, and each one's bounds.

    A ratio's denominator shrinks with its numerator, so a capped unit keeps its own ratio and
    only loses weight. Covariates are offered capped as well as raw: whales that persist need the
    one, and whales that pass need the other.
    """
    layout = units.layout
    asked = {metric: each.cap for metric, each in layout.asked.items() if each.cap}
    caps, capped, terms, columns = {}, {}, {}, dict[str, nw.Expr]()
    pooled = _without_lone_arms(units) if asked and units.is_surveyed else units.table.frame
    bounds_of = cache(partial(_bounds, pooled, units.count, job.recipe.keeping.mergeable))
    for place, (metric, wanted) in enumerate(asked.items()):
        names, prefix = layout.metrics[metric], f"finetti_capped{place}"
        bounds = bounds_of(names[0], wanted, is_metric=True)
        if bounds is None or (bounds.cap <= 0 and metric.kind == "ratio"):
            continue
        top, *bottom = (nw.col(name).cast(nw.Float64) for name in names)
        limited = [bounds.held(top), *(bounds.held(top, size) for size in bottom)]
        caps[metric], capped[metric] = bounds, tuple(f"{prefix}_{j}" for j in range(len(names)))
        columns |= dict(zip(capped[metric], limited, strict=True))
        terms[metric] = dict(layout.terms[metric])
        for name, term in _amounts(layout.terms[metric]).items():
            if own := bounds_of(name, wanted, is_metric=False):
                columns[f"{prefix}_{name}"] = own.held(nw.col(name).cast(nw.Float64))
                form = f"{term.form} {CAPPED}{own.floor}..{own.cap}".lstrip()
                terms[metric][f"{prefix}_{name}"] = term._replace(form=form)
    if (asked or job.spec.cap) and not caps:
        job.ledger.note(
            "cap_unused", "--cap changed nothing: it does not apply to 0/1 metrics or quantiles."
        )
    return units.with_columns(columns, replace(layout, capped=capped, capped_terms=terms)), caps


def _amounts(terms: Mapping[str, Term]) -> dict[str, Term]:
    return {name: term for name, term in terms.items() if term.is_amount}


def _without_lone_arms(units: UnitTable) -> Frame:
    """An arm of one unit, such as a Total line, must not move the others' cap."""
    frame, size = units.table.frame, nw.col(units.count).sum() if units.count else nw.len()
    sizes = fetch_streamed(frame.group_by("arm").agg(size=size))
    lone = [arm for arm, n in sizes.iter_rows() if n == 1]
    return frame.filter(~nw.col("arm").is_in(lone)) if 0 < len(lone) < sizes.height else frame


def _bounds(
    frame: Frame, count: str | None, is_shard: bool, name: str, cap: str | float, *, is_metric: bool
) -> Bounds | None:
    """None for a column of zeros and ones, which has no outliers.

    A shard's covariate takes a cap even so, since another shard's may not be zeros and ones.
    """
    usable = frame.filter(nw.col(name).cast(nw.Float64).abs() <= limits.LARGEST_VALUE)
    if (is_metric or not is_shard) and is_binary(usable, name):
        return None
    rows, ends = Rows(usable, name, count=count), cap_ends(cap)
    low, high = (
        pooled_percentile(rows, percentile(end) or 0.0) if isinstance(end, str) else end
        for end in ends
    )
    if high is None:
        return None
    if ends[0] is None and isinstance(ends[1], str):
        return _on_both_tails(rows, high, percentile(ends[1]) or 0.0)
    if is_metric and low is not None and low > high:
        raise OptionError(f"--cap {cap} runs from {low:g} down to {high:g} here. Widen it.")
    return Bounds(low, high) if low is None or low <= high else None


def _on_both_tails(rows: Rows, high: float, probability: float) -> Bounds:
    """The floor is the opposite percentile, but no nearer to zero than the cap.

    So refunds still count in full when they are too rare to reach that percentile.
    """
    beyond = rows.frame.filter(nw.col(rows.value) < min(-high, 0)).select(rows.value).head(1)
    if fetch_streamed(beyond).is_empty():
        return Bounds(None, high)
    flipped = rows.frame.with_columns(nw.col(rows.value).cast(nw.Float64) * -1.0)
    depth = max(pooled_percentile(replace(rows, frame=flipped), probability) or 0.0, abs(high))
    return Bounds(-depth, high if high > 0 else depth)
