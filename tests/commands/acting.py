"""Experiments that the tests of predict, decide, plan and check share."""

import numpy as np
import polars as pl

from finetti.datasets import ihga

IHGA = {"data": ihga(), "arm": "group", "metrics": ["hospitalizations"], "count": "people"}


def conversions(**arms):
    """Arms of zeros and ones, from each one's (successes, units)."""
    return {arm: np.r_[np.ones(k), np.zeros(n - k)] for arm, (k, n) in arms.items()}


def summary(**arms):
    """A summary table, from each arm's (n, mean, sd)."""
    rows = [(arm, n, float(mean), float(sd)) for arm, (n, mean, sd) in arms.items()]
    return pl.DataFrame(rows, schema=["arm", "n", "mean", "sd"], orient="row")


def revenue(rng, n, sigma=1.5):
    return rng.lognormal(3, sigma, n) * (rng.random(n) < 0.3)


def squeezed_whales(n=20_000):
    """A treatment that adds 20% to most units, but takes nearly all that lies above 200."""
    control, new = np.random.default_rng(0).lognormal(3, 1.5, (2, n))
    new = np.where(new < 200, 1.2 * new, 240 + (new - 200) / 10)
    return pl.DataFrame({"arm": ["control"] * n + ["new"] * n, "value": np.r_[control, new]})
