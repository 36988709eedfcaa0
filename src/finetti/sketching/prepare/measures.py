"""From metrics to the numeric columns that they are means or ratios of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import narwhals.stable.v2 as nw

from finetti.data.labels import match_label
from finetti.data.table import ARM, Wanted
from finetti.errors import OptionError
from finetti.sketching.prepare.survey import Coding, Survey, is_absent
from finetti.sketching.request import Request
from finetti.spec.metric import Metric, share_of
from finetti.words import listed


@dataclass(frozen=True)
class Measure:
    """One number from each row. It is null where ``column`` or its ``partner`` was dropped."""

    column: str
    kind: Literal["value", "any", "share", "covariate"] = "value"
    category: str | None = None
    partner: str | None = None

    def of_rows(self, found: Survey, missing: str | None) -> nw.Expr:
        """The number in each row."""
        cell = nw.col(self.column)
        value = cell
        if self.kind == "any":
            value = (cell != 0).cast(nw.Int32)
        elif self.kind == "share":
            coding = found.categories[self.column]
            value = (coding.numbered(found.frame) == coding.labels.index(str(self.category))).cast(
                nw.Int32
            )
        for column in (self.column, self.partner):
            if column is not None and found.missing.get(column):
                kept = nw.when(~is_absent(found.frame, column)).then(value)
                is_zero = missing == "zero" and self.kind != "covariate"
                value = kept.fill_null(0) if is_zero else kept
        return value


@dataclass(frozen=True)
class Layout:
    """The working name of each measure, and the names that make up each metric.

    ``covariates`` gives what each covariate's working name stands for, and ``capped`` the names
    that make up each metric that took a cap.
    """

    names: Mapping[Measure, str]
    metrics: Mapping[Metric, tuple[str, ...]]
    covariates: Mapping[str, str]
    capped: Mapping[Metric, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, metrics: Sequence[Metric], categories: Mapping[str, Coding], request: Request
    ) -> Layout:
        """Lay out ``metrics``, with each ``share(column)`` spread over its categories."""
        spread = {each.name: each for metric in metrics for each in _spread(metric, categories)}
        parts = {metric: _measures(metric, request) for metric in spread.values()}
        covariates = {column: Measure(column, "covariate") for column in request.adjust}
        measures = dict.fromkeys(
            [*(m for part in parts.values() for m in part), *covariates.values()]
        )
        names = {measure: f"m{place}" for place, measure in enumerate(measures)}
        return cls(
            names,
            {metric: tuple(names[m] for m in part) for metric, part in parts.items()},
            {names[measure]: column for column, measure in covariates.items()},
        )


def sources(metrics: Iterable[Metric]) -> tuple[list[str], list[str]]:
    """The columns that the metrics read as numbers, and those that they read as categories."""
    found: dict[bool, dict[str, None]] = {False: {}, True: {}}
    for metric in metrics:
        found[metric.kind == "share"] |= dict.fromkeys(metric.columns)
    return list(found[False]), list(found[True])


def wanted_columns(
    request: Request, numbers: Sequence[str], categories: Sequence[str], times: Sequence[str] = ()
) -> Wanted:
    """What to read. Without ``--arm``, the arm is a column, file or key of that name, if any."""
    return Wanted(
        labels=_named(request.arm or ARM, request.by, *categories),
        ids=_named(request.unit, request.cluster),
        numbers=_named(*numbers, *request.adjust, request.count),
        times=tuple(times),
        optional=frozenset() if request.arm else frozenset({ARM}),
        counted=request.count is not None,
    )


def _named(*columns: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(column for column in columns if column is not None))


def _spread(metric: Metric, categories: Mapping[str, Coding]) -> list[Metric]:
    if metric.kind != "share":
        return [metric]
    labels = categories[metric.column].labels
    if metric.category is None and labels:
        return [share_of(metric.column, label) for label in labels]
    if (label := match_label(metric.category, labels)) is None:
        raise OptionError(
            f"--metric {metric.name!r} names no category of column {metric.column!r}, which holds "
            f"{listed(labels) or 'none'}."
        )
    return [Metric(metric.name, "share", metric.column, category=label)]


def _measures(metric: Metric, request: Request) -> list[Measure]:
    if metric.kind == "any" or metric.kind == "share":
        return [Measure(metric.column, metric.kind, metric.category)]
    if metric.denominator is None or request.missing != "drop":
        return [Measure(column) for column in metric.columns]
    top, bottom = metric.columns
    return [Measure(top, partner=bottom), Measure(bottom, partner=top)]
