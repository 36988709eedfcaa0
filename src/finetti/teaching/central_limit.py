"""How quickly a mean becomes Gaussian."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from finetti.errors import OptionError

# Draper's table stops where the mean's skewness and kurtosis have fallen to about this.
NEGLIGIBLE = 0.1
_FEWEST = 30


@dataclass(frozen=True)
class MeanShape:
    """The skewness and excess kurtosis of a mean of ``n`` independent values."""

    n: int
    skewness: float
    kurtosis: float


def central_limit_table(
    skewness: float, kurtosis: float, sizes: Iterable[int] | None = None
) -> tuple[MeanShape, ...]:
    """Draper's table: a mean of n has ``skewness / sqrt(n)`` and excess ``kurtosis / n``.

    ``sizes`` are 1, 10, 100, ... up to the first that is safe, unless given.

    >>> central_limit_table(2.0, 6.0, [100])
    (MeanShape(n=100, skewness=0.2, kurtosis=0.06),)
    """
    if sizes is None:
        sizes = [10**k for k in range(math.ceil(math.log10(gaussian_n(skewness, kurtosis))) + 1)]
    if min(sizes := list(sizes), default=1) < 1:
        raise OptionError("A mean needs at least one value, so every size must be 1 or more.")
    return tuple(MeanShape(n, skewness / math.sqrt(n), kurtosis / n) for n in sizes)


def gaussian_n(skewness: float, kurtosis: float) -> int:
    """The least n, from 30 up, at which a mean's skewness and excess kurtosis are within 0.1.

    The posterior of the mean is twice as skewed, so by Edgeworth's expansion the Gaussian CDF is
    then within about ``2 * 0.1 / (6 * sqrt(2 * pi))``, or 0.013, of the exact one.

    >>> gaussian_n(328.9, 266_640)
    10817521
    """
    needed = max((skewness / NEGLIGIBLE) ** 2, abs(kurtosis) / NEGLIGIBLE, _FEWEST)
    return math.ceil(round(needed, 6))
