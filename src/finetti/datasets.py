"""One real experiment, and simulators of others, to try finetti on."""

from __future__ import annotations

import numpy as np
import polars as pl

from finetti.stats.arrays import Floats, Seed

_IHGA = {
    "control": (138, 77, 46, 12, 8, 4, 0, 2),
    "treatment": (147, 83, 37, 13, 3, 1, 1, 0),
}


def ihga() -> pl.DataFrame:
    """Hospital stays over two years in a trial of in-home geriatric assessment.

    A frequency table of 572 elderly people in Denmark (Hendriksen and others, 1984), as printed
    in David Draper's lecture notes. Fewer stays are better.

    >>> ihga().columns, ihga()["people"].sum()
    (['group', 'hospitalizations', 'people'], 572)
    """
    rows = [(arm, stays, n) for arm, counts in _IHGA.items() for stays, n in enumerate(counts)]
    return pl.DataFrame(rows, schema=["group", "hospitalizations", "people"], orient="row")


def shop(n: int = 40_000, *, lift: float = 0.15, rng: Seed = 0) -> pl.DataFrame:
    """A simulated shop experiment with ``n`` users, most of whom buy nothing.

    The ``new`` variant raises orders, and so revenue, by ``lift``, and leaves latency alone.
    ``revenue_before`` is from before the experiment, and is null for new users.

    >>> shop(100).columns
    ['user', 'variant', 'country', 'revenue', 'orders', 'latency', 'revenue_before']
    """
    random = np.random.default_rng(rng)
    new = random.random(n) < 0.5
    country = random.choice(4, n, p=[0.45, 0.25, 0.2, 0.1])
    appetite = random.gamma(0.15, 2.0, n) * np.array([1.2, 0.9, 1.0, 0.4])[country]
    basket = random.lognormal(3.0, 1.1, n)

    def revenue(orders: Floats) -> Floats:
        return np.round(orders * basket * random.lognormal(0, 0.5, n), 2)

    orders = random.poisson(appetite * (1 + lift * new))
    before = revenue(random.poisson(appetite).astype(float))
    columns = {
        "user": np.arange(1, n + 1),
        "variant": pl.Series(["old", "new"]).gather(new.astype(np.uint32)),
        "country": pl.Series(["US", "DE", "JP", "BR"]).gather(country),
        "revenue": revenue(orders.astype(float)),
        "orders": orders,
        "latency": np.round(random.lognormal(5.3, 0.45, n), 1),
        "revenue_before": np.where(random.random(n) < 0.15, np.nan, before),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def e1(n: int = 24_465_793, *, rng: Seed = 0) -> pl.DataFrame:
    """Simulated rows like the notes' experiment E1, whose own rows are not public.

    90.7% of values are zero; the means are 9.203 and 9.128, and the SDs near 148 and 130.
    """
    return _zero_inflated(n, 0.907, (9.203, 147.8), (9.128, 129.7), rng)


def e2(n: int = 256_721, *, rng: Seed = 0) -> pl.DataFrame:
    """Simulated rows like the notes' experiment E2.

    70% of values are zero; the means are 1,016 and 1,081, and the SDs 36,485 and 33,096. With so
    heavy a tail, one sample's mean is off by about 10% and its SD is usually lower.
    """
    return _zero_inflated(n, 0.70, (1016.2, 36484.9), (1080.8, 33095.8), rng)


def e2_segment(n: int = 23_674, *, rng: Seed = 0) -> pl.DataFrame:
    """Simulated rows like the notes' segment of E2: its size and lift, with E2's zeros and tail."""
    return _zero_inflated(n, 0.70, (1016.2, 36484.9), (1016.2 * 1.05496, 33095.8), rng)


def _zero_inflated(
    n: int, zeros: float, control: tuple[float, float], treatment: tuple[float, float], rng: Seed
) -> pl.DataFrame:
    """Zeros and lognormal values, with each arm's (mean, SD) as given."""
    random = np.random.default_rng(rng)
    arm = random.integers(0, 2, n, dtype=np.uint8)
    buyers = np.flatnonzero(random.random(n) >= zeros)
    mean, sd = np.array([control, treatment]).T
    log_variance = np.log((1 + (sd / mean) ** 2) * (1 - zeros))
    log_mean = np.log(mean / (1 - zeros)) - log_variance / 2
    value = np.zeros(n)
    value[buyers] = random.lognormal(log_mean[arm[buyers]], np.sqrt(log_variance)[arm[buyers]])
    return pl.DataFrame({"arm": pl.Series(["control", "treatment"]).gather(arm), "value": value})
