"""The text of a metric, such as ``revenue/orders``, read against a table's column names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from finetti.errors import OptionError
from finetti.words import folded

FORMS = "revenue, revenue/orders, any(revenue), p90(latency), median(latency) or share(plan)"

_CALL = re.compile(r"\s*([A-Za-z][\w.]*)\s*\((.*)\)\s*", re.DOTALL)
_PERCENTILE = re.compile(r"p([0-9]{1,3}(?:\.[0-9]{1,9})?)", re.IGNORECASE)


@dataclass(frozen=True)
class Metric:
    """What to measure. ``name`` is the text that the user typed."""

    name: str
    kind: Literal["mean", "ratio", "any", "share", "quantile"]
    column: str
    denominator: str | None = None
    category: str | None = None
    probability: float | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the metric reads."""
        return (self.column,) if self.denominator is None else (self.column, self.denominator)


def parse_metric(text: str, header: Iterable[str]) -> Metric:
    """The first reading of ``text`` whose columns are all in ``header``.

    A column of exactly that name comes first. If no reading fits, the closest is returned, so that
    the reader of the table can name the column that it lacks.

    >>> parse_metric("km/h / trips", ["km/h", "trips"]).columns
    ('km/h', 'trips')
    >>> parse_metric("km/h", ["km", "h", "km/h"]).kind
    'mean'
    """
    known = {folded(name) for name in header}
    whole, *compound = readings(text)
    if folded(text) in known:
        return whole
    closest = max(
        compound, key=lambda m: sum(folded(name) in known for name in m.columns), default=whole
    )
    call = _CALL.fullmatch(text)
    if call and folded(call[2]) in known and not known.issuperset(map(folded, closest.columns)):
        raise OptionError(
            f"--metric {text!r} is neither a column nor a known form. Write one like {FORMS}. "
            "A percentile lies strictly between p0 and p100."
        )
    return closest


def readings(text: str) -> list[Metric]:
    """Every way to read ``text``, since column names may hold slashes and brackets themselves."""
    found = [Metric(text, "mean", text)]
    if (call := _CALL.fullmatch(text)) and (inner := call[2].strip()):
        function = call[1].lower()
        if function == "any":
            found.append(Metric(text, "any", inner))
        elif function == "share":
            found.append(Metric(text, "share", inner))
            found += [Metric(text, "share", a, category=b) for a, b in _splits(inner, "=")]
        elif probability := percentile("p50" if function == "median" else function):
            found.append(Metric(text, "quantile", inner, probability=probability))
    return found + [Metric(text, "ratio", a, denominator=b) for a, b in _splits(text, "/")]


def percentile(text: str) -> float | None:
    """The probability that text such as ``p99.9`` stands for, if it is between 0 and 1."""
    match = _PERCENTILE.fullmatch(text.strip())
    return float(Decimal(match[1]) / 100) if match and 0 < float(match[1]) < 100 else None


def share_of(column: str, category: str) -> Metric:
    """The metric for one category of ``share(column)``."""
    return Metric(f"share({column}={category})", "share", column, category=category)


def _splits(text: str, mark: str) -> Iterator[tuple[str, str]]:
    for match in re.finditer(mark, text):
        left, right = text[: match.start()].strip(), text[match.end() :].strip()
        if left and right:
            yield left, right
