"""Checks against the figures of the notes, as recomputed and as printed."""

import numpy as np


def assert_figures(results, ours, tolerance="tol"):
    """Each of ``ours`` is within its stated tolerance of the recomputed figure."""
    for name, value in ours.items():
        expected = results[name]
        np.testing.assert_allclose(
            value, expected["exact"], rtol=0, atol=expected[tolerance], err_msg=name
        )


def cdf_gap(draws, cdf):
    """The Kolmogorov distance of n ``draws`` from a continuous ``cdf``, times the root of n.

    It passes 2.2 about once in 8,000 tries.
    """
    n = len(draws)
    chances = cdf(np.sort(draws))
    return np.sqrt(n) * (np.abs(chances - (np.arange(n) + 0.5) / n).max() + 0.5 / n)
