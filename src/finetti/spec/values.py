"""Parsers of single options. Each takes a value, and the option's flag for its messages."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, get_args

from finetti import limits
from finetti.errors import OptionError
from finetti.spec.base import Option, Parser
from finetti.words import listed

T = TypeVar("T")

Label = str | float | bool
Text = Option[str, str | None]
Texts = Option[str | Sequence[str], tuple[str, ...]]
Switch = Option[bool, bool]
Fraction = Option[str | float, float]
OptionalFraction = Option[str | float, float | None]

# Counts up to this are exact in a float.
MOST_UNITS = 10**15
_NUMBER = re.compile(r"([+-]?)\s*((?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?)\s*(%?)", re.I | re.ASCII)
# Slides and word processors put these in place of what was typed.
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " "})


def unchanged(value: T, option: str) -> T:
    """A value that only the data can check, such as a label or a table."""
    return value


def text(value: object, option: str) -> str:
    """Any value that has a name, as that name."""
    return str(value)


def column(value: object, option: str) -> str:
    """A column's name."""
    if not isinstance(value, str) or not value.strip():
        raise OptionError(f"{option} {value!r} must be a column's name, as text.")
    return value


def range_text(value: object, spell: Callable[[object], str] = str) -> str:
    """One value as text, or a pair of them as ``LOW..HIGH``."""
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return "..".join(map(spell, as_list(value))) if is_pair else spell(value)


def switch(value: object, option: str) -> bool:
    """On or off."""
    if value not in (True, False):
        raise OptionError(f"{option} {value!r} must be true or false.")
    return bool(value)


def as_list(value: Any) -> list[Any]:
    """The items of a list or a tuple, or anything else, such as a table, as the only item."""
    return list(value) if isinstance(value, list | tuple) else [value]


def one_or_more(value: Any) -> Iterable[Any]:
    """The values of a repeatable option. Text and mappings are each one value."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return value if is_several else [value]


def by_arm(value: object, pair: re.Pattern[str]) -> list[tuple[Any, Any]]:
    """A mapping's items, or the pairs in text such as old=90,new=10; none if it has other text."""
    if isinstance(value, Mapping):
        return list(value.items())
    is_unread = isinstance(value, str) and pair.sub("", value).strip()
    return [] if is_unread else pair.findall(str(value))


def each(parse: Parser[T]) -> Parser[tuple[T, ...]]:
    """The parser of a repeatable option, which takes one value or several and keeps each once."""

    def parse_each(value: Any, option: str) -> tuple[T, ...]:
        return tuple(dict.fromkeys(parse(item, option) for item in one_or_more(value)))

    return parse_each


def one_of(choices: Any) -> Parser[Any]:
    """The parser of one of the Literal ``choices``."""

    def parse(value: object, option: str) -> object:
        if value not in (known := get_args(choices)):
            raise OptionError(f"{option} {value!r} is not one of {listed(known)}.")
        return value

    return parse


def amount(value: object, option: str) -> float:
    """A finite number."""
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not abs(number) <= limits.LARGEST_VALUE:
        raise OptionError(f"{option} {value!r} must be a plain number, such as 1500 or 0.25.")
    return number


def whole(least: int = 1, limit: limits.Limit | None = None) -> Parser[int]:
    """The parser of a count, which may be written as 20000 or 2e4."""

    def parse(value: object, option: str) -> int:
        number = amount(value, option)
        if not (number.is_integer() and least <= number <= MOST_UNITS):
            raise OptionError(
                f"{option} {number:.16g} must be a whole number from {least} to {MOST_UNITS:,}."
            )
        if limit:
            limit.check(number, option)
        return int(number)

    return parse


def share_between(least: float, most: float) -> Parser[float]:
    """The parser of a fraction that lies strictly between these."""

    def parse(value: str | float, option: str) -> float:
        share = parse_fraction(value, option)
        if not least < share < most:
            raise OptionError(f"{option} {value} must be between {least:.0%} and {most:.0%}.")
        return share

    return parse


def parse_fraction(value: str | float, option: str) -> float:
    """Read the lift or share given to ``option``, in percent or as a fraction.

    >>> parse_fraction("+2.5%", "--lift"), parse_fraction(0.025, "--lift")
    (0.025, 0.025)
    """
    number = typed_fraction(str(value))
    if number is None:
        raise OptionError(f"{option} {value!r} cannot be read. Write it as in 2% or 0.02.")
    fraction, in_percent = number
    if abs(fraction) >= 1 and not in_percent:
        raise OptionError(
            f"{option} {value} could mean {fraction:g}% or {100 * fraction:g}%. "
            "Write it with a % sign."
        )
    return fraction


def typed_fraction(text: str) -> tuple[float, bool] | None:
    """A finite fraction, and whether it was written in percent."""
    found = _NUMBER.fullmatch(text.translate(_TYPOGRAPHY).strip())
    if not found:
        return None
    value = float(found[1] + found[2]) / (100 if found[3] else 1) + 0.0
    return (value, bool(found[3])) if math.isfinite(value) else None
