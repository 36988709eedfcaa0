"""The options that say what goes into a sketch."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from typing import Any, Literal

from finetti.errors import OptionError
from finetti.spec.base import Option
from finetti.spec.covariate import Covariate
from finetti.spec.events import (
    Source,
    Window,
    parse_day,
    parse_events,
    parse_lookback,
    parse_window,
)
from finetti.spec.metric import Definition, Missing, parse_cap, parse_metrics
from finetti.spec.reading import ReadSpec
from finetti.spec.values import Text, Texts, by_arm, column, each, one_of, whole

Role = Literal["segment", "stratum", "day", "experiment"]
TotalsForm = Literal["running", "daily"]

_column = partial(Option[Any, Any], column, metavar="COLUMN", shared_by_shards=True)
_columns = partial(
    Option[Any, Any],
    each(column),
    default=(),
    metavar="COLUMN",
    record="parsed",
    shared_by_shards=True,
)
_ARM_SIZE = re.compile(r"(.+?)=\s*([0-9][0-9.e]*)\s*(?:,|$)")


def parse_unit(value: object, option: str) -> str | None:
    """A column of ids, or None if the user says that rows are units."""
    name = column(value, option)
    return None if name.strip().lower() == "none" else name


def _condition(value: object, option: str) -> str:
    if isinstance(value, list | tuple):
        conditions = [_condition(each, option) for each in value]
        return " and ".join(f"({each})" if conditions[1:] else each for each in conditions)
    if not isinstance(value, str) or not value.strip():
        raise OptionError(f"{option} {value!r} must be a condition, as in \"country = 'DE'\".")
    return value.strip()


def _visitors(value: object, option: str) -> dict[object, int]:
    pairs = by_arm(value, _ARM_SIZE)
    # 5,000 would otherwise be read as 5, before an arm called 000.
    is_grouped = isinstance(value, str) and re.search(r"[0-9],[0-9]{3}\s*(,|$)", value)
    if is_grouped or not pairs or len(dict(pairs)) < len(pairs):
        raise OptionError(
            f"{option} {value!r} must give each arm one number, as in old=52000,new=51800."
        )
    return {arm: whole()(number, option) for arm, number in pairs}


class MeasureSpec(ReadSpec):
    """Which columns mean what."""

    arm: Text = _column("The column that names each row's arm.", shared_by_shards=False)
    where: Option[str | Sequence[str], str | None] = Option(
        _condition,
        "Keep only the rows that meet a condition, such as \"country = 'DE'\".",
        metavar="CONDITION",
        record="parsed",
    )
    metrics: Option[str | Sequence[str] | Mapping[str, Any], tuple[Definition, ...]] = Option(
        parse_metrics,
        "What to measure: revenue, revenue/orders, any(revenue > 100), p90(latency), share(plan).",
        default=(),
        metavar="METRIC",
        record="parsed",
        shared_by_shards=True,
    )
    count: Text = _column(
        "A column with the number of units that each row stands for.", shared_by_shards=False
    )
    unit: Text = Option(
        parse_unit,
        "Total the rows of each unit named in this column; none if each row is a unit, whatever "
        "its id.",
        metavar="COLUMN",
        shared_by_shards=True,
    )
    cluster: Text = _column(
        "Keep the rows, but whole clusters named in this column were randomized."
    )
    by: Texts = _columns("A column that names each unit's segment. Each is taken on its own.")
    strata: Texts = _columns(
        "A column of blocks, pairs or periods, within each of which the split was fixed."
    )
    adjust: Texts = _columns(
        "A pre-experiment covariate, to reduce variance. For numbered categories, category(COLUMN)."
    )
    lookback: Option[str | timedelta, Window | None] = Option(
        parse_lookback,
        "Make covariates of each unit's own events in this time before exposure, such as 60d.",
        metavar="SPAN",
        record="parsed",
        shared_by_shards=True,
    )
    cap: Option[str | float | tuple[Any, Any], str | float | None] = Option(
        parse_cap,
        "Limit outliers to a value (500), a range (-100..500) or a percentile of non-zeros (p99).",
        record="parsed",
        shared_by_shards=True,
    )
    events: Option[Sequence[str] | Any, Mapping[str, Source]] = Option(
        parse_events,
        "A table of events or attributes to join by unit, as orders.csv or orders=orders.csv.",
        default=dict,
        metavar="[NAME=]DATA",
        record="never",
        shared_by_shards=True,
    )
    time: Text = _column(
        "The column of exposure times, which shows any ramp. With --events, the time column of "
        "both tables, or one of each (exposed_at,ordered_at), or none."
    )
    window: Option[str | timedelta | tuple[Any, Any], Window | None] = Option(
        parse_window,
        "Count events only in this time after exposure, such as 7d or 7d..14d.",
        metavar="SPAN",
        record="parsed",
        shared_by_shards=True,
    )
    until: Option[str | date, date | None] = Option(
        parse_day,
        "The last day that counts, such as 2026-03-18.",
        metavar="DAY",
        record="parsed",
        shared_by_shards=True,
    )
    totals: Option[TotalsForm, TotalsForm | None] = Option(
        one_of(TotalsForm),
        "Whether a summary table's rows for each day are running totals or its own.",
    )
    visitors: Option[str | Mapping[Any, float], Mapping[object, int] | None] = Option(
        _visitors,
        "For a table of buyers alone, all the units in each arm, as in old=52000,new=51800.",
        metavar="ARM=N,...",
    )
    missing: Option[Missing, Missing | None] = Option(
        one_of(Missing), "What an empty metric cell means.", shared_by_shards=True
    )

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        """What ``adjust`` names, with each column once."""
        return tuple({each.column: each for each in map(Covariate.of, self.adjust)}.values())

    @property
    def has_experiments(self) -> bool:
        """Whether the data hold several experiments, which are to be kept apart."""
        return "experiment" in dict(self.dimensions())

    def dimensions(self) -> tuple[tuple[Role, str], ...]:
        """The role and the column of each way, besides the arm, in which units are told apart.

        Each column of segments is a partition of its own, and the others cut across them all.
        """
        roles: dict[Role, Sequence[str]] = {"segment": self.by, "stratum": self.strata}
        return tuple((role, name) for role, names in roles.items() for name in names)
