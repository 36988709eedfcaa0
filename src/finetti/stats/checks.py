"""Checks on the arguments that users pass straight to the statistical objects."""

from typing import Any

import numpy as np

from finetti import limits
from finetti.errors import DataError, OptionError
from finetti.stats.arrays import Floats


def as_numbers(values: Any, what: str) -> Floats:
    """``values`` as finite floats, or an error that calls them ``what``."""
    try:
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must be numbers ({error}).") from error
    if not np.isfinite(numbers).all():
        raise DataError(f"{what} must be finite numbers. Remove the missing or infinite ones.")
    return numbers


def as_counts(counts: Any, what: str, *, size: int | None = None) -> Floats:
    """``counts`` as floats that are not negative, and ``size`` of them if that is given."""
    numbers = as_numbers(counts, what)
    if (numbers < 0).any():
        raise DataError(f"{what} cannot be negative.")
    if size is not None and numbers.shape != (size,):
        raise DataError(f"{what} must be a flat list of {size:,}, not of shape {numbers.shape}.")
    return numbers


def as_size(n: float, what: str) -> int:
    """``n`` as a whole number that is not negative."""
    if not (n >= 0 and float(n).is_integer()):
        raise OptionError(f"{what} must be a whole number, 0 or more, not {n}.")
    return int(n)


def draw_count(n: int, width: float = 1) -> int:
    """``n`` as a number of draws that fit in memory, at ``width`` numbers each."""
    limits.DRAWS.check(n, "The request")
    limits.NUMBERS_HELD.check(n * width, "The request")
    return as_size(n, "The number of draws")


def interval_tail(level: float) -> float:
    """The chance that an equal-tailed interval of mass ``level`` leaves on each side."""
    if not 0 < level < 1:
        raise OptionError(f"The level must be between 0 and 1, such as 0.95, not {level}.")
    return (1 - level) / 2
