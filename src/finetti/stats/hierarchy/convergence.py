"""Whether Markov chains have mixed: split R-hat and effective sample size, both on ranks."""

from __future__ import annotations

import numpy as np

from finetti.stats.arrays import Floats


def r_hat_and_effective_size(chains: Floats) -> tuple[float, float]:
    """Diagnose draws of one quantity, a row for each chain.

    Each chain is cut in two, and draws are replaced by the normal scores of their ranks. R-hat is
    ``sqrt(total variance / variance within chains)``. The effective size divides the draws by
    ``1 + 2 * sum(autocorrelations)``, summed in pairs for as long as those are positive.

    >>> r_hat, size = r_hat_and_effective_size(np.random.default_rng(0).normal(size=(4, 5000)))
    >>> round(r_hat, 2), round(size, -4)
    (1.0, 20000.0)
    """
    from scipy.special import ndtri

    length = chains.shape[1] // 4 * 2
    halves = chains[:, : 2 * length].reshape(-1, length)
    _, position, ties = np.unique(halves, return_inverse=True, return_counts=True)
    scores = ndtri((np.cumsum(ties) - ties / 2) / halves.size)[position]
    means = scores.mean(axis=1)
    power = np.abs(np.fft.rfft(scores - means[:, None], 2 * length)) ** 2
    autocovariance = np.fft.irfft(power.mean(axis=0))[:length] / length
    within = autocovariance[0] * length / (length - 1)
    if within < 1e-20:
        return np.inf, float(len(chains))
    total = autocovariance[0] + means.var(ddof=1)
    pairs = (1 - (within - autocovariance) / total).reshape(-1, 2).sum(axis=1)
    steps_per_draw = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum() - 1
    return float(np.sqrt(total / within)), halves.size / max(float(steps_per_draw), 1.0)
