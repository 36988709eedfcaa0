"""Bounds on lift, as users write them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from finetti.errors import OptionError

_NUMBER = re.compile(r"([+-]?)\s*((?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?)\s*(%?)", re.I | re.ASCII)
# Slides and word processors put these in place of what was typed.
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " "})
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
    metric, number = metric.strip(), _number(rest)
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


def parse_guardrails(texts: str | Sequence[str] | None) -> list[Guardrail]:
    """Read none, one or several guardrails."""
    if texts is None:
        return []
    several = isinstance(texts, Sequence) and not isinstance(texts, str)
    return list(dict.fromkeys(map(parse_guardrail, texts if several else [str(texts)])))


def parse_lift(value: str | float, option: str) -> float:
    """Read the lift or share given to ``option``, in percent or as a fraction.

    >>> parse_lift("+2.5%", "--lift"), parse_lift(0.025, "--lift")
    (0.025, 0.025)
    """
    number = _number(str(value))
    if number is None:
        raise OptionError(f"{option} {value!r} cannot be read. Write it as in 2% or 0.02.")
    lift, in_percent = number
    if abs(lift) >= 1 and not in_percent:
        raise OptionError(
            f"{option} {value} could mean {lift:g}% or {100 * lift:g}%. Write it with a % sign."
        )
    return lift


def _number(text: str) -> tuple[float, bool] | None:
    """A finite fraction, and whether it was written in percent."""
    found = _NUMBER.fullmatch(text.translate(_TYPOGRAPHY).strip())
    if not found:
        return None
    value = float(found[1] + found[2]) / (100 if found[3] else 1) + 0.0
    return (value, bool(found[3])) if math.isfinite(value) else None
