"""Reading what was given to an option, the same way in every command."""

import math
from collections.abc import Mapping
from typing import Any, get_args

from finetti import limits
from finetti.errors import OptionError

# Counts up to this are exact in a float.
MOST_UNITS = 10**15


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
