"""The options that say what goes into a sketch."""

import math
from functools import partial
from typing import Any, Literal

from finetti.errors import OptionError
from finetti.spec.base import Option
from finetti.spec.metric import percentile
from finetti.spec.reading import ReadSpec
from finetti.spec.values import Text, Texts, column, each, one_of, unchanged

Missing = Literal["drop", "zero"]

_column = partial(Option[Any, Any], column, metavar="COLUMN", shared_by_shards=True)


def _cap(value: str | float, option: str) -> str | float:
    if isinstance(value, str) and percentile(value):
        return value.strip().lower()
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if isinstance(value, bool) or not 0 < number < math.inf:
        raise OptionError(
            f"{option} {value!r} must be a value above 0, such as 500, or a percentile, such as "
            "p99."
        )
    return number


class MeasureSpec(ReadSpec):
    """Which columns mean what."""

    arm: Text = _column("The column that names each row's arm.", shared_by_shards=False)
    metrics: Texts = Option(
        each(column),
        "What to measure: revenue, revenue/orders, any(revenue), p90(latency) or share(plan).",
        default=(),
        metavar="METRIC",
        record="parsed",
        shared_by_shards=True,
    )
    count: Text = _column(
        "A column with the number of units that each row stands for.", shared_by_shards=False
    )
    unit: Text = _column("Total the rows of each unit named in this column.")
    cluster: Text = _column(
        "Keep the rows, but whole clusters named in this column were randomized."
    )
    by: Text = _column("The column that names each row's segment.")
    adjust: Texts = Option(
        each(column),
        "A pre-experiment covariate, to reduce variance.",
        default=(),
        metavar="COLUMN",
        record="parsed",
        shared_by_shards=True,
    )
    cap: Option[str | float, str | float | None] = Option(
        _cap,
        "Limit outliers to a value, such as 500, or a percentile of non-zero values, such as p99.",
        record="parsed",
        shared_by_shards=True,
    )
    events: Option[Any, Any] = Option(
        unchanged,
        "A table of events, such as orders, to join to the exposures by unit.",
        metavar="FILE",
        record="never",
        shared_by_shards=True,
    )
    time: Text = _column(
        "The time column of exposures and events, or one of each (exposed_at,ordered_at), or none."
    )
    missing: Option[Missing, Missing | None] = Option(
        one_of(Missing), "What an empty metric cell means.", shared_by_shards=True
    )
