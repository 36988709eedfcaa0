"""Choosing the bound A on sigma by simulating the user's own design, as Draper proposes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from finetti import progress
from finetti.errors import OptionError
from finetti.inference.borrowing.controls import Controls
from finetti.stats.hierarchy.bound_coverage import LEVELS, coverage_by_bound, round_bounds

_SIGMAS_IN_A_RANGE = 5
_TOLERANCE = 0.01
# Candidates for A reach this many times below the least error and above the largest spread.
_REACH = 60
_MOST_ERRORS = 1e6


@dataclass(frozen=True)
class Coverage:
    """At one ``bound``, the ``least`` and ``most`` coverage over the sigmas, for each level.

    ``miss`` is the largest distance of any of them from its level.
    """

    bound: float
    least: tuple[float, ...]
    most: tuple[float, ...]
    miss: float


@dataclass(frozen=True)
class Calibration:
    """How intervals for lift against the reservoir cover under ``uniform:A``, for each A.

    Attributes
    ----------
    sigmas, runs
        The true SDs between groups that were simulated, and the experiments for each.
    error
        The most that the simulation's standard error is at each of ``levels``.
    works
        Whether some A is within a point of every level, give or take twice the error.
    best
        The A to use: the one that misses least if it works, and otherwise the least that never
        covers too little.
    """

    levels: tuple[float, ...]
    sigmas: tuple[float, ...]
    runs: int
    error: tuple[float, ...]
    best: float
    works: bool
    coverage: tuple[Coverage, ...]


def calibrate_bound(controls: Controls, sigma_range: tuple[float, float], runs: int) -> Calibration:
    """Simulate experiments with these groups' errors and the observed lift, over the range."""
    errors, treatment, origin = controls.errors, controls.treatment, controls.evidence.origin
    assert treatment
    if sigma_range[1] > _MOST_ERRORS * errors.max():
        raise OptionError("--sigma is over a million standard errors. Use the metric's units.")
    sigmas = np.unique(np.linspace(*sigma_range, _SIGMAS_IN_A_RANGE))
    bounds = round_bounds(errors.min() / _REACH, _REACH * max(errors.max(), sigmas[-1]))
    reservoir = origin + float(np.average(controls.estimates, weights=errors**-2))
    ratio = abs(reservoir / (origin + treatment.estimate or reservoir or 1.0)) or 1.0
    found = []
    for done, sigma in enumerate(sigmas.tolist(), start=1):
        rng = controls.spec.rng_for("calibrate", str(done))
        found.append(
            coverage_by_bound(errors, treatment.error * ratio, sigma, bounds, runs, rng=rng)
        )
        progress.report("Calibrating", done, len(sigmas))
    least, most = np.min(found, axis=0), np.max(found, axis=0)
    error = [math.sqrt(level * (1 - level) / runs) for level in LEVELS]
    noise = 2 * np.array(error)
    misses = np.maximum(most - LEVELS, LEVELS - least)
    closest = misses.max(axis=1).argmin()
    works = bool((misses[closest] <= _TOLERANCE + noise).all())
    safest = np.maximum(LEVELS - least - noise, 0).max(axis=1).argmin()
    rows = zip(bounds.tolist(), least.tolist(), most.tolist(), misses.tolist(), strict=True)
    return Calibration(
        levels=LEVELS,
        sigmas=tuple(sigmas.tolist()),
        runs=runs,
        error=tuple(error),
        best=float(bounds[closest if works else safest]),
        works=works,
        coverage=tuple(Coverage(a, tuple(lo), tuple(hi), max(miss)) for a, lo, hi, miss in rows),
    )
