"""One real experiment, and simulators of others, to try finetti on."""

from __future__ import annotations

import numpy as np
import polars as pl

from finetti.stats.arrays import Floats, Ints, Seed

_LAST_DAY = 28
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


def shop_tables(n: int = 40_000, *, lift: float = 0.15, rng: Seed = 0) -> dict[str, pl.DataFrame]:
    """A simulated shop experiment with ``n`` users, as the raw tables that a warehouse holds.

    Users are exposed from 1 to 14 March 2026, a tenth of them twice, and the data end on 28 March.
    ``orders`` go back to January. From a user's exposure on, the ``new`` variant raises orders by
    ``lift``. It leaves ``visits`` and their latency alone.

    >>> for name, table in shop_tables(100).items():
    ...     print(name, table.columns)
    exposures ['user', 'variant', 'exposed_at']
    users ['user', 'country', 'platform']
    orders ['user', 'ordered_at', 'amount', 'cost', 'status']
    visits ['user', 'visited_at', 'page', 'latency']
    """
    random = np.random.default_rng(rng)
    user, new, start = np.arange(n), random.random(n) < 0.5, random.uniform(0, 14, n)
    country = random.choice(4, n, p=[0.45, 0.25, 0.2, 0.1])
    appetite = random.gamma(0.3, 0.15, n) * np.array([1.2, 0.9, 1.0, 0.4])[country]

    def happenings(daily: Floats, first: Floats) -> tuple[Ints, Floats]:
        who = user.repeat(random.poisson(daily * (_LAST_DAY - first)))
        return who, random.uniform(first[who], _LAST_DAY)

    def chosen(size: int, **shares: float) -> pl.Series:
        return pl.Series(list(shares)).gather(
            random.choice(len(shares), size, p=[*shares.values()])
        )

    # Orders are drawn at the higher of the two rates, then thinned to each one's own.
    buyer, day = happenings(appetite * max(1 + lift, 1), np.full(n, -59.0))
    is_kept = random.random(len(day)) * max(1 + lift, 1) < 1 + lift * (
        new[buyer] & (day >= start[buyer])
    )
    buyer, day = buyer[is_kept], day[is_kept]
    amount = random.lognormal(3.0, 0.9, n)[buyer] * random.lognormal(0, 0.5, len(day))
    visitor, visited = happenings(0.05 + 3 * appetite, start)
    latency = random.lognormal(5.3, 0.3, n)[visitor] * random.lognormal(0, 0.35, len(visitor))
    seen = np.r_[user, user[::10]]
    variant = pl.Series(["old", "new"]).gather(new[seen].astype(np.uint32))
    return {
        "exposures": _log(
            seen, "exposed_at", np.r_[start, start[::10] + 1], variant=variant
        ).select("user", "variant", "exposed_at"),
        "users": pl.DataFrame(
            {
                "user": user + 1,
                "country": pl.Series(["US", "DE", "JP", "BR"]).gather(country),
                "platform": chosen(n, ios=0.35, android=0.4, web=0.25),
            }
        ),
        "orders": _log(
            buyer,
            "ordered_at",
            day,
            amount=amount.round(2),
            cost=(amount * random.uniform(0.5, 0.8, len(day))).round(2),
            status=chosen(len(day), paid=0.95, cancelled=0.05),
        ),
        "visits": _log(
            visitor,
            "visited_at",
            visited,
            page=chosen(len(visitor), home=0.35, product=0.3, cart=0.35),
            latency=latency.round(1),
        ),
    }


def _log(user: Ints, time: str, day: Floats, **columns: object) -> pl.DataFrame:
    """Rows in the order of their times, which are given in days from 1 March 2026."""
    moments = np.datetime64("2026-03-01", "us") + (day * 86_400).astype("timedelta64[s]")
    return pl.DataFrame({"user": user + 1, time: moments, **columns}).sort(time, "user")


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
