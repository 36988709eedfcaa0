"""Random experiments over time, whose timelines are held against ``compare(until=...)``."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.records import flat_rows
from tests.raw_shop import LAUNCH

HOUR = np.timedelta64(3600, "s")
METRICS = {
    "revenue": "amount",
    "bought": "any(orders)",
    "basket": "amount / orders",
    "first days": {"value": "amount", "window": "2d"},
    "retained": {"value": "any(visits)", "window": "1d..3d"},
    "slow": "median(visits.latency)",
    "typical": "p75(sum(amount))",
    "margin": {"value": "amount - cost", "missing": "drop"},
    "loyal": "orders >= 2",
    "pages": "share(visits.page)",
}
OPTIONS = [
    {"cap": "p90"},
    {"cap": "3..80"},
    {"adjust": "before"},
    {"adjust": "os"},
    {"lookback": "2d"},
    {"cluster": "town"},
    {"by": "os"},
    {"strata": "os"},
    {"sequential": True},
    {"guardrails": "revenue>-20%"},
    {"where": "before < 9"},
]


def random_tables(seed, users=700, days=5):
    """Exposures that repeat and cross arms, perhaps in a ramp, with orders and visits."""
    rng = np.random.default_rng(seed)
    launch, towns = np.datetime64(LAUNCH, "us"), users // 3
    town = rng.integers(towns, size=users)
    opened = rng.integers(24 * days - 8, size=towns)
    share = np.where(opened < 48, 0.15, 0.65) if seed % 3 == 0 else 0.5
    arm = np.where(rng.random(towns) < share, rng.choice(["b", "c"][: 1 + seed % 2], towns), "a")
    seen = pl.DataFrame(
        {
            "user": np.arange(users),
            "arm": arm[town],
            "town": town,
            "os": np.array(["ios", "web"])[town % 2],
            "exposed_at": launch + HOUR * (opened[town] + rng.integers(8, size=users)),
            "before": pl.Series(rng.integers(10, size=users), dtype=float),
        }
    )
    if rng.random() < 0.6:
        again = seen.sample(users // 4, seed=seed).with_row_index()
        moved = pl.when(pl.col("index") < 4).then(pl.lit("a")).otherwise("arm")
        later = pl.col("exposed_at") + timedelta(hours=30)
        seen = pl.concat([seen, again.with_columns(later, arm=moved).drop("index")])

    def events(n, time, **columns):
        moments = launch + HOUR * rng.integers(-24, 24 * (days + 2), size=n)
        return pl.DataFrame({"user": rng.integers(users + 20, size=n), time: moments, **columns})

    n = 6 * users
    cost = pl.Series(np.where(rng.random(n) < 0.1, np.nan, 1.0)).fill_nan(None)
    orders = events(n, "ordered_at", amount=rng.lognormal(2, 1, n).round(), cost=cost)
    pages = rng.choice(["home", "cart"], n)
    visits = events(n, "visited_at", latency=rng.integers(50, 900, n), page=pages)
    if rng.random() < 0.3:
        orders = orders.with_columns(pl.col("ordered_at").dt.date())
    return seen, orders, visits


def random_options(seed):
    rng = np.random.default_rng([seed, 1])
    names = dict.fromkeys(["revenue", *rng.choice(list(METRICS), 3).tolist()])
    options = {"metrics": {name: METRICS[name] for name in names}}
    for at in np.flatnonzero(rng.random(len(OPTIONS)) < 0.3):
        options |= OPTIONS[at]
    return options


def assert_same(found, expected, *dropped):
    """Every field of some effects, but for those ``dropped`` and the last digits of sums."""
    rows = flat_rows([*found, *expected])
    assert len(found) == len(expected)
    for own, other in zip(rows[: len(found)], rows[len(found) :], strict=True):
        for name in own.keys() - set(dropped):
            value = other[name]
            close = pytest.approx(value, rel=1e-6, abs=1e-6) if isinstance(value, float) else value
            assert own[name] == close, (name, own["metric"], own.get("date"))


def assert_days_are_until(data, *, every=1, **options):
    result = finetti.compare(data, daily=True, **options)
    dates = list(dict.fromkeys(effect.date for effect in result.timeline))
    assert len(dates) > 2
    for day in dates[::-every]:
        alone = finetti.compare(data, **options | {"until": day})
        expected = [e for e in alone.effects if e.segment is None and (e.n or e.n_control)]
        assert_same([e for e in result.timeline if e.date == day], expected, "date")
    return result


def shop(seed, load=lambda table: table):
    """The exposures of a random experiment, and the options that join its events."""
    seen, orders, visits = map(load, random_tables(seed))
    return seen, {"unit": "user", "control": "a", "events": {"orders": orders, "visits": visits}}
