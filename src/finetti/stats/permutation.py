"""The permutation test of many simulated experiments at once, with no shuffling."""

import numpy as np

from finetti.stats.arrays import Floats

_FREQUENCIES = 256
# In SDs of the shuffled total: how far out an observed one is told apart, and the series' period.
_FARTHEST, _PERIOD = 8, 20


def shuffled_below(residuals: Floats, treated: Floats, pooled: Floats) -> Floats:
    """In each run, the chance that shuffling the arms lowers the treatment's total; ties half.

    Following Hájek, each unit joins the treatment on its own, with the treatment's share q as its
    chance. The shuffled total then has the characteristic function ``prod(1 - q + q exp(iwr))``
    over the units' residuals r, which Gil-Pelaez's series inverts.

    Parameters
    ----------
    residuals : (A,)
        Values less their population's mean.
    treated, pooled : (R, A)
        Each run's counts of them, in the treatment and in both arms.
    """
    share = treated[0].sum() / pooled[0].sum()
    observed = (treated - share * pooled) @ residuals
    sds = np.sqrt(share * (1 - share) * (pooled @ residuals**2))
    chances, steps = np.full(len(sds), 0.5), np.arange(_FREQUENCIES) + 0.5
    # The window is flat enough near zero to add no variance.
    window = np.exp(-20 * (steps / _FREQUENCIES) ** 4) / (np.pi * steps)
    # A whale widens its run's total, so runs share frequencies only with those of a like width.
    widths = np.ldexp(1.0, np.frexp(sds)[1])
    for width in np.unique(widths[sds > 0]):
        runs = (widths == width) & (sds > 0)
        frequencies = 2 * np.pi * steps / (_PERIOD * width)
        size, angle = _log_characteristic(np.outer(residuals, frequencies), share)
        totals = observed[runs].clip(-_FARTHEST * sds[runs], _FARTHEST * sds[runs])
        phases = pooled[runs] @ angle - np.outer(totals, frequencies)
        chances[runs] -= (np.exp(pooled[runs] @ size) * np.sin(phases)) @ window
    return chances.clip(0, 1)


def _log_characteristic(angles: Floats, share: float) -> tuple[Floats, Floats]:
    """The real and imaginary parts of log E[exp(i angle (b - share))], for a Bernoulli b."""
    fall = 2 * share * np.sin(angles / 2) ** 2
    size = np.log1p(np.maximum(-2 * (1 - share) * fall, -1 + 1e-16)) / 2
    return size, np.arctan2(share * np.sin(angles), 1 - fall) - share * angles
