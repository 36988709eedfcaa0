"""Reading what was given to an option, the same way in every command."""

import math
import re
from collections.abc import Mapping
from typing import Any, get_args

from finetti import limits
from finetti.errors import OptionError

# Counts up to this are exact in a float.
MOST_UNITS = 10**15
_NUMBER = re.compile(r"([+-]?)\s*((?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?)\s*(%?)", re.I | re.ASCII)
# Slides and word processors put these in place of what was typed.
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " "})


def chosen(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Those of the options ``names`` that were given."""
    return {name: options[name] for name in names if options.get(name) is not None}


def choice(given: str | None, option: str, choices: Any) -> Any:
    """The one of the Literal ``choices`` that was given to ``option``, or else the first."""
    known = get_args(choices)
    if given is not None and given not in known:
        raise OptionError(f"{option} {given!r} is not one of {', '.join(known)}.")
    return given or known[0]


def amount(given: object, option: str) -> float:
    """The finite number that was given to ``option``."""
    try:
        number = float(str(given))
    except ValueError:
        number = math.nan
    if not abs(number) <= limits.LARGEST_VALUE:
        raise OptionError(f"{option} {given!r} must be a plain number, such as 1500 or 0.25.")
    return number


def whole(given: object, option: str, least: int = 1) -> int:
    """The count that was given to ``option``."""
    number = amount(given, option)
    if not (number.is_integer() and least <= number <= MOST_UNITS):
        raise OptionError(
            f"{option} {number:.16g} must be a whole number from {least} to {MOST_UNITS:,}."
        )
    return int(number)


def read_runs(given: object, default: int, least: int = 100) -> int:
    """The number of simulated experiments."""
    runs = default if given is None else whole(given, "--runs", least)
    limits.RUNS.check(runs, "--runs")
    return runs


def parse_fraction(value: str | float, option: str) -> float:
    """Read the lift or share given to ``option``, in percent or as a fraction.

    >>> parse_fraction("+2.5%", "--lift"), parse_fraction(0.025, "--lift")
    (0.025, 0.025)
    """
    number = typed_fraction(str(value))
    if number is None:
        raise OptionError(f"{option} {value!r} cannot be read. Write it as in 2% or 0.02.")
    lift, in_percent = number
    if abs(lift) >= 1 and not in_percent:
        raise OptionError(
            f"{option} {value} could mean {lift:g}% or {100 * lift:g}%. Write it with a % sign."
        )
    return lift


def typed_fraction(text: str) -> tuple[float, bool] | None:
    """A finite fraction, and whether it was written in percent."""
    found = _NUMBER.fullmatch(text.translate(_TYPOGRAPHY).strip())
    if not found:
        return None
    value = float(found[1] + found[2]) / (100 if found[3] else 1) + 0.0
    return (value, bool(found[3])) if math.isfinite(value) else None
