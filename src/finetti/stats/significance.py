"""A test of goodness of fit."""

import math
from collections.abc import Sequence

from finetti.stats.arrays import bisected


def misfit(counts: Sequence[tuple[float, float]]) -> float:
    """A chi-square statistic for pairs of observed and expected counts.

    Pearson's overstates a surplus where little is expected, and the likelihood ratio overstates
    a deficit, so each count adds the lesser of its two terms. They agree on large counts.

    >>> round(misfit([(5050, 5000), (4950, 5000)]), 2)
    1.0
    """
    if any(seen and not due for seen, due in counts):
        return math.inf
    return sum(
        2 * (seen * math.log1p((seen - due) / due) - (seen - due))
        if seen > due
        else (seen - due) ** 2 / due
        for seen, due in counts
        if due
    )


def chi_square_tail(statistic: float, degrees: int) -> float:
    """The chance that a chi-square variable exceeds ``statistic``.

    Whole degrees of freedom make this a finite sum, which spares the import of SciPy.

    >>> round(chi_square_tail(3.841459, 1), 6)
    0.05
    """
    half = statistic / 2
    if not 0 < half < math.inf:
        return float(half <= 0)
    powers = (degrees / 2 - step for step in range(1, degrees // 2 + 1))
    tail = sum(math.exp(k * math.log(half) - half - math.lgamma(k + 1)) for k in powers)
    return min(tail + (math.erfc(math.sqrt(half)) if degrees % 2 else 0.0), 1.0)


def chi_square_point(tail: float, degrees: int) -> float:
    """The statistic whose `chi_square_tail` is ``tail``.

    >>> round(chi_square_point(0.05, 1), 3)
    3.841
    """
    most = 2 * degrees - 4 * math.log(tail)
    return bisected(lambda statistic: chi_square_tail(statistic, degrees) > tail, most, steps=30)
