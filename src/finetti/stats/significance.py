"""The two frequentist safeguards: a goodness-of-fit test and false-discovery control."""

import math
from collections.abc import Sequence


def misfit(counts: Sequence[tuple[float, float]]) -> float:
    """A chi-square statistic for pairs of observed and expected counts.

    Pearson's overstates a surplus where little is expected, and the likelihood ratio overstates
    a deficit, so each count adds the lesser of its two terms. They agree on large counts.

    >>> round(misfit([(5050, 5000), (4950, 5000)]), 2)
    1.0
    """
    return sum(
        2 * (seen * math.log1p((seen - due) / due) - (seen - due))
        if seen > due
        else (seen - due) ** 2 / due
        for seen, due in counts
    )


def chi_square_tail(statistic: float, degrees: int) -> float:
    """The chance that a chi-square variable exceeds ``statistic``.

    Whole degrees of freedom make this a finite sum, which spares the import of SciPy.

    >>> round(chi_square_tail(3.841459, 1), 6)
    0.05
    """
    half = statistic / 2
    if half <= 0:
        return 1.0
    powers = (degrees / 2 - step for step in range(1, degrees // 2 + 1))
    tail = sum(math.exp(k * math.log(half) - half - math.lgamma(k + 1)) for k in powers)
    return min(tail + (math.erfc(math.sqrt(half)) if degrees % 2 else 0.0), 1.0)


def discovery_threshold(p_values: Sequence[float], rate: float) -> float:
    """The largest p-value that Benjamini and Hochberg's rule accepts; -1 if it accepts none.

    >>> discovery_threshold([0.01, 0.03, 0.5], 0.05)
    0.03
    """
    ranked = enumerate(sorted(p_values), start=1)
    return max((p for rank, p in ranked if p <= rate * rank / len(p_values)), default=-1.0)
