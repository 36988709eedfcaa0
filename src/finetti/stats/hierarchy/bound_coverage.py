"""How often Draper's Gaussian model covers the true lift, for every bound A on sigma at once."""

from __future__ import annotations

import numpy as np

from finetti.stats.arrays import TWO_POINT_GAUSS, Floats
from finetti.stats.hierarchy.random_effects import Pooling

LEVELS = (0.5, 0.8, 0.9, 0.95)
# The R20 preferred numbers: round figures about 12% apart.
_STEPS = (10, 11, 12, 14, 16, 18, 20, 22, 25, 28, 32, 36, 40, 45, 50, 56, 63, 71, 80, 90)
_RUNS_AT_ONCE = 500


def round_bounds(low: float, high: float) -> Floats:
    """Round candidates for A from ``low`` to ``high``.

    >>> round_bounds(0.075, 0.125).tolist()
    [0.08, 0.09, 0.1, 0.11, 0.12]
    """
    powers = range(int(np.floor(np.log10(low))) - 1, int(np.ceil(np.log10(high))))
    bounds = np.array([float(f"{step}e{power}") for power in powers for step in _STEPS])
    return bounds[(bounds >= low) & (bounds <= high)]


def coverage_by_bound(
    errors: Floats,
    treatment_error: float,
    sigma: float,
    bounds: Floats,
    runs: int,
    *,
    rng: np.random.Generator,
) -> Floats:
    """(bounds, levels): the share of simulated experiments whose interval holds the true lift.

    An interval holds the true lift when the posterior chance below it is not extreme. That is the
    chance that ``mu_T / (1 + lift) - eta`` is below zero, so ``treatment_error`` is the treatment's
    standard error over 1 + lift. The chance is an integral over sigma from 0 to A, and its running
    sum answers for all the rising ``bounds``.

    The error of the groups' best weighted mean is independent of their scatter about it, so it is
    stratified. Where coverage hardly depends on A, plain draws would let noise choose the best.
    """
    from scipy.special import ndtr, ndtri

    widths = np.diff(bounds, prepend=0.0)
    sigmas = (bounds[:, None] - widths[:, None] * TWO_POINT_GAUSS).ravel()
    # With estimates of zero, the likelihood is the part that no simulated data changes.
    design = Pooling(np.zeros(len(errors)), errors, sigmas)
    fixed = design.log_likelihood + np.log(np.repeat(widths, 2))
    spread = np.sqrt(design.variance + treatment_error**2)
    precisions = 1 / (errors**2 + sigma**2)
    strata = ndtri((np.arange(runs) + 0.5) / runs)
    misses = strata * np.sqrt(1 / precisions.sum() + treatment_error**2)
    covered = np.zeros((len(bounds), len(LEVELS)))
    for done in range(0, runs, _RUNS_AT_ONCE):
        miss = misses[done : done + _RUNS_AT_ONCE, None]
        estimates = rng.normal(0, precisions**-0.5, (len(miss), len(errors)))
        estimates -= np.average(estimates, axis=1, weights=precisions, keepdims=True)
        centre = estimates @ design.precisions * design.variance
        logs = fixed - (estimates**2 @ design.precisions - centre**2 / design.variance) / 2
        # Where the likelihood underflows the floor weighs all sigmas alike, and all cover badly.
        weights = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -700))
        below = ndtr((centre + miss) / spread)
        chance = (weights * below).cumsum(axis=1)[:, 1::2] / weights.cumsum(axis=1)[:, 1::2]
        covered += (np.abs(2 * chance - 1)[:, :, None] <= LEVELS).sum(axis=0)
    return covered / runs
