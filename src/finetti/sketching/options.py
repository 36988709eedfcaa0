"""The options that say what goes into a sketch."""

from collections.abc import Sequence
from typing import Any, Literal

from finetti.data.options import ReadOptions


class SketchOptions(ReadOptions, total=False):
    """Which columns mean what.

    Attributes
    ----------
    arm
        The column that names each row's arm.
    metrics
        What to measure: revenue, revenue/orders, any(revenue), p90(latency) or share(plan).
    count
        A column with the number of units that each row stands for.
    unit
        Total the rows of each unit named in this column.
    cluster
        Keep the rows, but whole clusters named in this column were randomized.
    by
        The column that names each row's segment.
    adjust
        A pre-experiment covariate, to reduce variance.
    cap
        Limit outliers to a value, such as 500, or a percentile of non-zero values, such as p99.
    events
        A table of events, such as orders, to join to the exposures by unit.
    time
        The time column of exposures and events, or one of each (exposed_at,ordered_at), or none.
    missing
        What an empty metric cell means.
    """

    arm: str | None
    metrics: str | Sequence[str] | None
    count: str | None
    unit: str | None
    cluster: str | None
    by: str | None
    adjust: str | Sequence[str] | None
    cap: str | float | None
    events: Any
    time: str | None
    missing: Literal["drop", "zero"] | None
