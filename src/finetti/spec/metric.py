"""A metric as the user defines it, and as a sketch remembers it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from finetti.errors import OptionError
from finetti.spec.base import Parser, spelling, unknown_option
from finetti.spec.events import Window, parse_window
from finetti.spec.values import column, one_of, one_or_more, range_text, switch

FORMS = "revenue, revenue/orders, any(revenue), p90(latency), median(latency) or share(plan)"

Kind = Literal["mean", "ratio", "any", "share", "quantile"]
Missing = Literal["drop", "zero"]

_PERCENTILE = re.compile(r"p([0-9]{1,3}(?:\.[0-9]{1,9})?)", re.IGNORECASE)


@dataclass(frozen=True)
class Metric:
    """What was measured. ``column`` and ``denominator`` are columns' names, or expressions.

    ``words`` says what the metric is, but for any cap. A unit's value is final ``closes`` seconds
    after its exposure, or with None never.
    """

    name: str
    kind: Kind
    column: str
    denominator: str | None = None
    category: str | None = None
    probability: float | None = None
    lower_is_better: bool = field(default=False, compare=False)
    words: str = field(default="", compare=False)
    closes: int | None = field(default=0, compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        """The numerator, and any denominator."""
        return (self.column,) if self.denominator is None else (self.column, self.denominator)


@dataclass(frozen=True)
class Definition:
    """A metric's text, with any options of its own. "none" turns off one that all metrics share."""

    name: str
    value: str
    window: Window | Literal["none"] | None = None
    cap: str | float | None = None
    missing: Missing | None = None
    lower_is_better: bool | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def is_bare(self) -> bool:
        """Whether there is nothing to it but its text."""
        return self == Definition(self.name, self.name)

    def recorded(self) -> str | dict[str, Any]:
        """As an experiment file would give it."""
        own = {spelling(key): value for key in _OWN if (value := getattr(self, key)) is not None}
        own |= {"window": str(self.window)} if self.window else {}
        return own if len(own) > 1 else self.value


def percentile(text: str) -> float | None:
    """The probability that text such as ``p99.9`` stands for, if it is between 0 and 1."""
    match = _PERCENTILE.fullmatch(text.strip())
    return float(Decimal(match[1]) / 100) if match and 0 < float(match[1]) < 100 else None


def parse_cap(value: str | float, option: str) -> str | float:
    """A value above zero, a percentile, or ``LOW..HIGH`` in one spelling.

    >>> parse_cap("-1e2 .. 500.0", "--cap"), cap_ends("p1..p99"), cap_ends(500.0)
    ('-100..500', ('p1', 'p99'), (None, 500.0))
    """
    ends = [_cap_end(each) for each in range_text(value).replace("−", "-").split("..")]
    if len(ends) == 1 and (isinstance(ends[0], str) or ends[0] > 0):
        return ends[0]
    if len(ends) == 2 and "..." not in str(value):
        low, high = (percentile(end) or 0 if isinstance(end, str) else end for end in ends)
        if low < high or (type(ends[0]) is not type(ends[1]) and not math.isnan(low + high)):
            return "..".join(end if isinstance(end, str) else f"{end:.15g}" for end in ends)
    raise OptionError(
        f"{option} {value!r} must be a value above 0, such as 500, a percentile, such as p99, or "
        "a range from low to high, such as -100..500 or p1..p99."
    )


def cap_ends(cap: str | float) -> tuple[str | float | None, str | float]:
    """A parsed cap's lower end, if it states one, and its upper end."""
    *low, high = map(_cap_end, str(cap).split(".."))
    return (low[0] if low else None), high


def _cap_end(text: str) -> str | float:
    """A percentile, or a number, which is NaN if it cannot be read."""
    if percentile(text):
        return text.strip().lower()
    with suppress(ValueError):
        return number if math.isfinite(number := float(text)) else math.nan
    return math.nan


def _or_none(parse: Parser[Any]) -> Parser[Any]:
    return lambda value, option: "none" if value == "none" else parse(value, option)


_OWN: dict[str, Parser[Any]] = {
    "value": column,
    "window": _or_none(parse_window),
    "cap": _or_none(parse_cap),
    "missing": one_of(Missing),
    "lower_is_better": switch,
}


def parse_metrics(value: Any, option: str) -> tuple[Definition, ...]:
    """Metrics from texts, or from a mapping of names to specs. The first of each name is kept.

    >>> (basket,) = parse_metrics({"basket": {"value": "spend/orders", "window": "1w"}}, "--metric")
    >>> basket.recorded()
    {'value': 'spend/orders', 'window': '7d'}
    """
    found: dict[str, Definition] = {}
    for item in one_or_more(value):
        if isinstance(item, Definition):
            found.setdefault(item.name, item)
            continue
        for name, spec in item.items() if isinstance(item, Mapping) else [(item, item)]:
            found.setdefault(column(name, option), _definition(name, spec, f"{option} {name!r}"))
    return tuple(found.values())


def recorded_metrics(definitions: Iterable[Definition]) -> list[str] | dict[str, Any]:
    """What `parse_metrics` would read back: their texts, or if need be their specs by name."""
    definitions = list(definitions)
    if all(each.is_bare for each in definitions):
        return [each.name for each in definitions]
    return {each.name: each.recorded() for each in definitions}


def _definition(name: str, spec: Any, option: str) -> Definition:
    keywords = {key: own for own in _OWN for key in (own, spelling(own))}
    options: dict[str, Any] = {"value": name}
    for key, value in (spec if isinstance(spec, Mapping) else {"value": spec}).items():
        if key not in keywords:
            raise unknown_option(str(key), dict.fromkeys(map(spelling, _OWN)), f" for {option}")
        if value is not None:
            options[keywords[key]] = _OWN[keywords[key]](value, f"{option}: {key}")
    return Definition(name, **options)
