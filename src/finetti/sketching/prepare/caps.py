"""Limits on outliers, set on each unit's total."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.data.engines.backends import Frame, fetch_streamed
from finetti.errors import OptionError
from finetti.sketching.groups import EXPERIMENT
from finetti.sketching.model import Bounds, MetricSketch
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.survey import is_binary
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.scan.dialects import with_looked_up
from finetti.sketching.scan.ranks import Coded, Percentile, Rows, percentiles
from finetti.sketching.terms import CAPPED, Term
from finetti.spec.metric import Metric, cap_ends, percentile

# A column's bounds in each experiment, by its name, which is None where there is only one.
Caps = Mapping[str | None, Bounds]
_NO_END = nw.lit(None, nw.Float64)
# So many units nearly always show that no arm has only one.
_FIRST_UNITS = 1_000


class _Ends(NamedTuple):
    """Each unit's bounds. A null end limits nothing."""

    floor: nw.Expr | None
    cap: nw.Expr

    def held(self, value: nw.Expr, size: nw.Expr | None = None) -> nw.Expr:
        """``value`` within the bounds; or a ratio's ``size``, which shrinks as its value does."""
        result = value if size is None else size
        for end, side in ((self.cap, 1.0), (self.floor, -1.0)):
            if end is not None:
                # Engines take NaN for the greatest number, and the scan must still see it.
                outward = value if side > 0 else value * side
                is_past = (outward > end * side) & (outward <= limits.LARGEST_VALUE)
                if size is not None:
                    is_past &= end * side > 0
                    end = size / nw.when(is_past).then(value) * end
                result = nw.when(is_past).then(end).otherwise(result)
        return result


def cap_units(job: Job, units: UnitTable) -> tuple[UnitTable, dict[Metric, Caps]]:
    """The units with capped columns for the metrics that take a cap, and each one's bounds.

    A ratio's denominator shrinks with its numerator, so a capped unit keeps its own ratio and
    only loses weight. Covariates are offered capped as well as raw: whales that persist need the
    one, and whales that pass need the other.
    """
    layout, caps, capped, terms = units.layout, dict[Metric, Caps](), {}, {}
    asked = {metric: each.cap for metric, each in layout.asked.items() if each.cap}
    capper = _Capper.of(units, is_needed=bool(asked))
    for metric, wanted in asked.items():
        names = layout.metrics[metric]
        found = {} if capper.is_binary(names[0], wanted) else capper.bounds(names[0], wanted)
        if crossed := [each for each in found.values() if each.is_crossed]:
            raise OptionError(
                f"--cap {wanted} runs from {crossed[0].floor:g} down to {crossed[0].cap:g} for "
                f"{metric.name!r}. Widen it."
            )
        if found := {k: b for k, b in found.items() if b.cap > 0 or metric.kind != "ratio"}:
            caps[metric], capped[metric] = found, capper.capped(names, wanted, found)
            terms[metric] = _capped_terms(job, capper, layout.terms[metric], wanted)
    if (asked or job.spec.cap) and not caps:
        job.ledger.note(
            "cap_unused", "--cap changed nothing: it does not apply to 0/1 metrics or quantiles."
        )
    layout = replace(layout, capped=capped, capped_terms=terms)
    return replace(units, table=replace(units.table, frame=capper.frame), layout=layout), caps


def under_caps(capped: MetricSketch, uncapped: MetricSketch, caps: Caps) -> MetricSketch:
    """The capped metric, knowing its bounds. Of several experiments' it shows the highest."""
    floor, cap = max(caps.values(), key=lambda each: each.cap)
    apart = {name: each for name, each in caps.items() if name is not None}
    return replace(capped, cap=cap, floor=floor, uncapped=uncapped, bounds=apart)


def _capped_terms(
    job: Job, capper: _Capper, terms: Mapping[str, Term], cap: str | float
) -> dict[str, Term]:
    """The terms, and those of amounts again under the cap. Shards must all have the same."""
    capped = dict(terms)
    for name, term in terms.items():
        if not term.is_amount or (not job.recipe.keeping.mergeable and capper.is_binary(name, cap)):
            continue
        if found := {k: b for k, b in capper.bounds(name, cap).items() if not b.is_crossed}:
            floor, top = found.get(None, (None, cap))
            (column,) = capper.capped((name,), cap, found)
            capped[column] = term._replace(form=f"{term.form} {CAPPED}{floor}..{top}".lstrip())
    return capped


@dataclass
class _Capper:
    """Finds bounds among the ``pooled`` units, and adds capped columns to the ``frame``."""

    frame: Frame
    pooled: Frame
    count: str | None
    experiments: Coded | None
    size: int | None
    _percentiles: dict[tuple[str, str], Mapping[str | None, Percentile]] = field(
        default_factory=dict
    )
    _bounds: dict[tuple[str, str | float], Caps] = field(default_factory=dict)
    _columns: dict[tuple[tuple[str, ...], str | float], tuple[str, ...]] = field(
        default_factory=dict
    )

    @classmethod
    def of(cls, units: UnitTable, *, is_needed: bool) -> _Capper:
        frame, apart = units.table.frame, units.dimensions.get(EXPERIMENT)
        if not (is_needed and units.is_surveyed):
            return cls(frame, frame, units.count, None, units.table.size)
        experiments = units.coded(apart) if apart else None
        return cls(frame, _without_lone_arms(units), units.count, experiments, units.table.size)

    def is_binary(self, name: str, cap: str | float) -> bool:
        """Zeros and ones have no outliers. The pass that finds a percentile can tell."""
        if isinstance(high := cap_ends(cap)[1], str):
            return all(p.least == p.greatest == 1 for p in self._percentile(name, high).values())
        return is_binary(self._usable(name), name)

    def bounds(self, name: str, cap: str | float) -> Caps:
        """The bounds that ``cap`` sets on a column."""
        if (name, cap) not in self._bounds:
            low, high = cap_ends(cap)
            floors, tops = self._ends(name, low), self._ends(name, high)
            found = {key: Bounds(floors.get(key), top) for key, top in tops.items()}
            if low is None and isinstance(high, str):
                found |= self._on_both_tails(name, high)
            self._bounds[name, cap] = found
        return self._bounds[name, cap]

    def capped(self, names: tuple[str, ...], cap: str | float, bounds: Caps) -> tuple[str, ...]:
        """Add a value, and any denominator, within the ``bounds`` that ``cap`` set."""
        if (names, cap) not in self._columns:
            prefix = f"finetti_capped{len(self._columns)}"
            ends = self._each_units(bounds, prefix)
            top, *bottom = (nw.col(name).cast(nw.Float64) for name in names)
            limited = [ends.held(top), *(ends.held(top, size) for size in bottom)]
            columns = {f"{prefix}_{j}": each for j, each in enumerate(limited)}
            self.frame, self._columns[names, cap] = self.frame.with_columns(**columns), (*columns,)
        return self._columns[names, cap]

    def _usable(self, name: str) -> Frame:
        return self.pooled.filter(nw.col(name).cast(nw.Float64).abs() <= limits.LARGEST_VALUE)

    def _percentile(self, name: str, end: str) -> Mapping[str | None, Percentile]:
        if (name, end) not in self._percentiles:
            self._percentiles[name, end] = self._ranked(self.pooled, name, end)
        return self._percentiles[name, end]

    def _ranked(self, frame: Frame, name: str, end: str) -> Mapping[str | None, Percentile]:
        rows = Rows(frame, name, self.count, size=self.size)
        return percentiles(rows, percentile(end) or 0.0, self.experiments)

    def _ends(self, name: str, end: str | float | None) -> Mapping[str | None, float]:
        if isinstance(end, str):
            return {key: found.value for key, found in self._percentile(name, end).items()}
        names = self.experiments.labels if self.experiments else [None]
        return {} if end is None else dict.fromkeys(names, end)

    def _on_both_tails(self, name: str, cap: str) -> Caps:
        """The floor is the opposite percentile, but no nearer to zero than the cap.

        So refunds still count in full when they are too rare to reach that percentile.
        """
        found = self._percentile(name, cap)
        tops = {key: p.value for key, p in found.items() if -p.least > max(p.value, 0)}
        if not tops:
            return {}
        flipped = self.pooled.with_columns(nw.col(name).cast(nw.Float64) * -1.0)
        lows = self._ranked(flipped, name, cap)
        ends = {key: (max(lows[key].value, abs(top)), top) for key, top in tops.items()}
        return {
            key: Bounds(-depth, top if top > 0 else depth) for key, (depth, top) in ends.items()
        }

    def _each_units(self, bounds: Caps, prefix: str) -> _Ends:
        if self.experiments is None:
            floor, cap = bounds[None]
            return _Ends(None if floor is None else nw.lit(floor), nw.lit(cap))
        column, labels = self.experiments
        coded = {at: bounds[label] for at, label in enumerate(labels) if label in bounds}
        lowest = -limits.LARGEST_VALUE
        tables = {
            f"{prefix}_floor": {
                at: lowest if b.floor is None else b.floor for at, b in coded.items()
            },
            f"{prefix}_cap": {at: b.cap for at, b in coded.items()},
        }
        self.frame = with_looked_up(self.frame, nw.col(column), tables, _NO_END, nw.Float64)
        return _Ends(*map(nw.col, tables))


def _without_lone_arms(units: UnitTable) -> Frame:
    """An arm of one unit, such as a Total line, must not move the others' cap."""
    frame, size = units.table.frame, nw.col(units.count).sum() if units.count else nw.len()
    for rows in (frame.head(_FIRST_UNITS), frame):
        sizes = fetch_streamed(rows.group_by("arm").agg(size=size))
        if (sizes["size"] > 1).sum() == len(units.labels["arm"]):
            return frame
    lone = [arm for arm, n in sizes.iter_rows() if n == 1]
    return frame.filter(~nw.col("arm").is_in(lone)) if 0 < len(lone) < sizes.height else frame
