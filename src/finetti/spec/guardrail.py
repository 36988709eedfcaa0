"""Bounds on lift, as users write them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from finetti.errors import OptionError
from finetti.spec.values import typed_fraction

# The last comparison sign counts, so a column's name may hold one.
_SIGNS = "<>≤≥"
_GUARDRAIL = re.compile(f"(.*)([{_SIGNS}])(=?)(.*)", re.DOTALL)


@dataclass(frozen=True)
class Guardrail:
    """A demand that a metric's lift be below ``bound`` if ``upper``, and otherwise above it."""

    metric: str
    bound: float
    upper: bool
    strict: bool = True

    def __str__(self) -> str:
        sign = ("<" if self.upper else ">") + ("" if self.strict else "=")
        return f"{self.metric}{sign}{100 * self.bound:+.10g}%"


def parse_guardrail(text: str) -> Guardrail:
    """Read a metric, one of ``<``, ``<=``, ``>`` and ``>=``, and a lift in percent.

    >>> parse_guardrail("p90(latency) < +2%")
    Guardrail(metric='p90(latency)', bound=0.02, upper=True, strict=True)
    """
    found = _GUARDRAIL.fullmatch(text) if isinstance(text, str) else None
    metric, sign, equals, rest = found.groups() if found else ("", "", "", "")
    metric, number = metric.strip(), typed_fraction(rest)
    chained = "%" in metric and not set(metric).isdisjoint(_SIGNS)
    if not metric or metric[-1] in _SIGNS + "=" or chained or number is None:
        raise OptionError(
            f"--guardrail {text!r} is not a metric, then < or >, then a lift. Write it in quotes, "
            "as in 'latency<+2%' or 'revenue>-1%', with one --guardrail for each bound."
        )
    bound, in_percent = number
    if bound and not in_percent:
        raise OptionError(
            f"--guardrail {text!r} has no % sign. A guardrail bounds the change from the control, "
            "not the metric's own value: write it as in 'latency<+2%'."
        )
    return Guardrail(metric, bound, upper=sign in "<≤", strict=sign in "<>" and not equals)
