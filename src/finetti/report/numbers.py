"""How every readout spells a number. A value that cannot be given is a dash.

``spread`` is the size of the differences that the reader must be able to see, such as an
interval's width: values near 1e9 that differ by one keep their last digits.
"""

from __future__ import annotations

import math
import re
from typing import Protocol

from finetti.inference.estimate import Estimate
from finetti.notes import chance_text

ABSENT = "-"
# So small a share of an interval is the rounding of floats, and is shown as 0.
_DUST = 1e-9


class Format(Protocol):
    def __call__(self, value: float | None, spread: float = 0.0, /) -> str: ...


def number(value: float | None, spread: float = 0.0) -> str:
    """Three significant digits, or as many decimals as give ``spread`` three.

    >>> number(0.65281), number(12345.6), number(1e9 + 0.25, spread=1), number(2e-12)
    ('0.653', '12,346', '1,000,000,000.25', '2.00e-12')
    """
    if value is None or not math.isfinite(value):
        return ABSENT
    if abs(value) <= _DUST * spread < math.inf or value == 0:
        return "0"
    size = _exponent(float(f"{value:.2e}"))
    digits = min(max(2, size - _exponent(spread) + 3), 17) if spread else 3
    if -6 <= size < 15:
        return f"{value:,.{max(0, digits - 1 - size)}f}"
    return f"{value:.{digits - 1}e}"


def observed(value: float | None, spread: float, spell: Format = number) -> str:
    """A value in the data, to five digits or more, so that it can be held against a dashboard.

    >>> observed(550.8912, spread=300), observed(0.19, 0.05, rate)
    ('550.89', '19.000%')
    """
    finest = abs(value or 0.0) / 100
    return spell(value, min(spread or finest, finest))


def signed(value: float | None, spread: float = 0.0) -> str:
    """A change, always with its sign.

    >>> signed(2), signed(1e-15, spread=13.2)
    ('+2.00', '0')
    """
    return _plus(number(value, spread), value)


def count(value: float | None, spread: float = 0.0) -> str:
    """A whole number of things."""
    return ABSENT if value is None or not math.isfinite(value) else f"{round(value):,}"


def rate(value: float | None, spread: float = 0.0) -> str:
    """A fraction as a percentage.

    >>> rate(0.005726), rate(0.1902, spread=0.01)
    ('0.573%', '19.02%')
    """
    return ABSENT if value is None else _unit(number(100 * value, 100 * spread), "%")


def points(value: float | None, spread: float = 0.0) -> str:
    """A difference between rates, in percentage points."""
    return ABSENT if value is None else _unit(signed(100 * value, 100 * spread), " pts")


def lift(value: float | None, spread: float = 0.0) -> str:
    """A relative change.

    >>> lift(0.1234), lift(-0.00012, spread=0.002), lift(1.186), lift(-0.9996)
    ('+12.3%', '-0.01%', '+119%', '-99.96%')
    """
    if value is None or not math.isfinite(value):
        return ABSENT
    percent = 100 * value
    decimals = max(int(abs(percent) < 100), 1 - _exponent(100 * spread) if spread else 0)
    if -100 < percent < -99.9:  # Rounding must not turn "nearly all" into "all".
        decimals = max(decimals, -_exponent(percent + 100))
    if decimals > 6 or abs(percent) >= 1e9:
        return signed(percent, 100 * spread) + "%"
    return _plus(f"{percent:z,.{decimals}f}%", round(percent, decimals))


def chance(value: float | None, spread: float = 0.0) -> str:
    """A probability, which is never shown as certain.

    >>> chance(0.8214), chance(1.0), chance(1e-12)
    ('82.1%', '>99.9%', '<0.1%')
    """
    if value is None or math.isnan(value):
        return ABSENT
    return chance_text(value)


def many(n: float, noun: str) -> str:
    """A count with its noun, as in "1 day" and "1,200 days"."""
    return f"{count(n)} {noun}{'s' * (n != 1)}"


def level(value: float) -> str:
    """An interval's mass or a planned share, as in 95% or 97.5%."""
    return f"{100 * value:.10g}%"


def median(estimate: Estimate | None, spell: Format = number) -> str:
    """An estimate's middle, to the precision that its interval warrants."""
    return ABSENT if estimate is None else spell(estimate.median, estimate.width)


def interval(estimate: Estimate | None, spell: Format = number) -> str:
    """An estimate's interval, as in "-1.2% to +3.4%"."""
    if estimate is None:
        return ABSENT
    spread = estimate.width
    lower, upper = spell(estimate.lower, spread), spell(estimate.upper, spread)
    return f"{lower.removesuffix(' pts')} to {upper}"


def estimate(value: Estimate | None, spell: Format = number) -> str:
    """An estimate's middle with its interval in brackets."""
    return ABSENT if value is None else f"{median(value, spell)} ({interval(value, spell)})"


def loss(value: float | None, negligible: float, spell: Format = signed) -> str:
    """An expected loss, or a round bound where it is so small that its digits mean nothing.

    >>> loss(0.25, 0.0021), loss(1e-9, 0.0021)
    ('0.250', '<0.002')
    """
    bound = float(f"{negligible:.0e}")
    if value is not None and value < bound:
        return "<" + trimmed(spell(bound)).removeprefix("+")
    return spell(value).removeprefix("+")


def trimmed(text: str) -> str:
    """A round number without the zeros that would suggest a measurement.

    >>> trimmed("0.00200 pts"), trimmed("100"), trimmed("2.00e-12")
    ('0.002 pts', '100', '2e-12')
    """
    return re.sub(r"(\.\d*[1-9])0+(?!\d)|\.0+(?!\d)", r"\1", text)


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if math.isfinite(value) else 0


def _plus(text: str, value: float | None) -> str:
    return f"+{text}" if value is not None and 0 < value < math.inf and text != "0" else text


def _unit(text: str, unit: str) -> str:
    return text if text == ABSENT else text + unit


def capped(floor: float | None, cap: float | None) -> str:
    """The ends of a cap, in words."""
    return f"capped at {' and '.join(number(end) for end in (floor, cap) if end is not None)}"
