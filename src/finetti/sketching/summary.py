"""Summary tables: a row for each arm, with its size and either its moments or its successes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from finetti import limits
from finetti.data.header import fitting
from finetti.data.labels import arm_text, label_text
from finetti.data.table import ARM, Table, Wanted
from finetti.data.totals import is_total
from finetti.errors import DataError, OptionError
from finetti.sketching.blocks import finished
from finetti.sketching.cells import Cells
from finetti.sketching.groups import (
    NULL_SEGMENT,
    ONLY_ARM,
    Group,
    collapse,
    segment_place,
)
from finetti.sketching.ledger import NO_ARM, NO_VALUE, TOTAL_LINE, Ledger
from finetti.sketching.model import MetricSketch, Sketch
from finetti.sketching.prepare.coding import Coding
from finetti.sketching.reuse import selected
from finetti.sketching.scan.query import fetch_streamed
from finetti.spec.formula import parse_metric
from finetti.spec.measuring import MeasureSpec
from finetti.spec.metric import Metric
from finetti.words import folded

_ARM_COLUMNS = ("arm", "group", "variant")
# What pandas, SQL and testing tools call each figure. Its own name comes first.
_SPELLINGS = {
    "n": ("n", "count", "size", "units", "users", "visitors", "trials"),
    "mean": ("mean", "avg", "average"),
    "sd": ("sd", "std", "stdev", "stddev"),
    "variance": ("variance", "var"),
    "successes": ("successes", "conversions"),
}
_NEED_ROWS = ("count", "unit", "cluster", "adjust", "cap", "where", "window", "until", "visitors")


def summary_columns(header: Sequence[str], spec: MeasureSpec) -> Wanted | None:
    """What to read if ``header`` is a summary table's, and the metrics are not its columns."""
    found = {} if spec.events else _figures(header)
    has_moments = "mean" in found and ("sd" in found or "variance" in found)
    if "n" not in found or not (has_moments or "successes" in found):
        return None
    named = ["metric"] if fitting("metric", header) else []
    columns = (c for each in spec.metrics for c in parse_metric(each.value, header).columns)
    if spec.metrics and (not named or any(fitting(column, header) for column in columns)):
        return None
    arm = spec.arm or next((name for name in _ARM_COLUMNS if fitting(name, header)), ARM)
    labels = (arm, *named, *spec.by)
    return Wanted(
        labels,
        numbers=tuple(found.values()),
        optional=frozenset() if spec.arm else frozenset({ARM}),
    )


def _figures(header: Sequence[str]) -> dict[str, str]:
    """The column of each figure that has its own name, or just one other spelling."""
    found, names = {}, set(map(folded, header))
    for figure, spellings in _SPELLINGS.items():
        present = [name for name in spellings if name in names]
        if figure in present or len(present) == 1:
            found[figure] = present[0]
    return found


def sketch_summary(table: Table, spec: MeasureSpec) -> Sketch:
    """The sketch of a table for which ``summary_columns`` chose the columns."""
    _check_options(spec)
    by = spec.by[0] if spec.by else None
    frame = fetch_streamed(table.frame.head(limits.RESULT_CELLS.most + 1))
    frame = frame.rename({name: figure for figure, name in _figures(table.wanted.numbers).items()})
    limits.RESULT_CELLS.check(frame.height, "The summary table")
    ledger = Ledger()
    ledger.enter(table, frame.height)
    arm = table.wanted.labels[0] if table.wanted.labels[0] in frame.columns else None
    rows = frame.to_dicts()
    names = _labels(rows, "metric", ledger, "rate" if "mean" not in frame.columns else "mean")
    arms = _labels(rows, arm, ledger, ONLY_ARM, is_arm=True)
    segments = _labels(rows, by, ledger, None)
    total_arms, total_segments = _totals(arms), _totals(segments)
    metrics: dict[str, dict[Group, Cells]] = {}
    sizes: dict[str, dict[Group, int]] = {}
    for row, metric, label, segment in zip(rows, names, arms, segments, strict=True):
        if label in total_arms or segment in total_segments:
            ledger.leave_out(TOTAL_LINE, 1)
            continue
        if label is None or metric is None:
            ledger.leave_out(NO_ARM if label is None else "no metric", 1)
            continue
        group = Group(label, segment_place(by, segment or NULL_SEGMENT))
        line = _Line.of(row, metric, group, table.name)
        if group in sizes.setdefault(metric, {}):
            raise line.error(
                "appears twice. Rows may be running totals, so they are not added: keep one, or "
                "name the column that tells them apart with --by"
            )
        sizes[metric][group] = int(line.n)
        groups = metrics.setdefault(metric, {})
        if (cells := line.cells()) is None:
            ledger.leave_out(NO_VALUE, 1)
        else:
            groups[group] = cells
    ledger.check_rows_remain(table.name)
    sketched = [
        MetricSketch(Metric(name, "mean", name), dict(sorted(groups.items())))
        for name, groups in metrics.items()
    ]
    sketch = finished(sketched, _group_sizes(sizes), spec.replace(arm=arm, metrics=None), ledger)
    return selected(sketch, spec.metrics)


@dataclass(frozen=True)
class _Line:
    """One row's figures, with NaN for those that it lacks."""

    subject: str
    n: float
    mean: float
    sd: float
    variance: float
    successes: float

    @classmethod
    def of(cls, row: dict[str, Any], metric: str, group: Group, source: str) -> _Line:
        where = "".join(f" in segment {label!r}" for _, label in group.place)
        figures = (math.nan if row.get(name) is None else float(row[name]) for name in _SPELLINGS)
        line = cls(f"In {source}, {metric!r} of arm {group.arm!r}{where}", *figures)
        if not (0 <= line.n <= 2**53 and line.n.is_integer()):
            raise line.error(f"has n = {line.n:g}, which must be a whole number of units")
        if line.sd < 0 or line.variance < 0:
            raise line.error("has a negative sd or variance")
        if any(abs(x) > limits.LARGEST_VALUE for x in (line.mean, line.sd, line.variance**0.5)):
            raise line.error(f"has a figure that is infinite or past {limits.LARGEST_VALUE:g}")
        return line

    def error(self, problem: str) -> DataError:
        return DataError(f"{self.subject} {problem}.")

    def cells(self) -> Cells | None:
        """None for a row with no units or no value."""
        if not math.isnan(self.successes):
            if not (0 <= self.successes <= self.n and self.successes.is_integer()):
                raise self.error(
                    f"has {self.successes:g} successes, not a whole number from 0 to n"
                )
            counts = [self.n - self.successes, self.successes]
            return Cells.of_values([0.0, 1.0], counts) if self.n else None
        if math.isnan(self.mean) or not self.n:
            return None
        variance = self.sd**2 if math.isnan(self.variance) else self.variance
        return Cells.of_moments(self.n, self.mean, 0.0 if self.n == 1 else variance)


def _check_options(spec: MeasureSpec) -> None:
    for option in _NEED_ROWS:
        if getattr(spec, option):
            raise OptionError(f"--{option} needs rows, and this is a summary table. Leave it out.")
    if len(spec.by) > 1:
        raise OptionError("A summary table has one column of segments. Give --by once.")


def _labels(
    rows: Sequence[dict[str, Any]],
    column: str | None,
    ledger: Ledger,
    absent: str | None,
    *,
    is_arm: bool = False,
) -> list[str | None]:
    """Each row's label in one spelling, or ``absent`` if there is no such column."""
    if column is None or not rows or column not in rows[0]:
        return [absent] * len(rows)
    raw = [row[column] for row in rows]
    coding = Coding.of(column, Counter(raw), ledger, arm_text if is_arm else label_text)
    (limits.ARMS if is_arm else limits.SEGMENTS).check(len(coding.labels), f"Column {column!r}")
    return [coding.labels[coding.codes[each]] if each in coding.codes else None for each in raw]


def _totals(labels: Sequence[str | None]) -> set[str]:
    """The labels, such as Total, that sum up two or more others."""
    named = set(filter(None, labels))
    totals = set(filter(is_total, named))
    return totals if len(named - totals) > 1 else set()


def _group_sizes(sizes: dict[str, dict[Group, int]]) -> dict[Group, int]:
    """A group's size is its largest n among the metrics, some of which may lack values."""
    largest: Counter[Group] = Counter()
    for groups in sizes.values():
        largest |= Counter(groups) | Counter(collapse(groups, (), sum))
    return dict(largest)
