"""Covariates from each unit's own earlier events."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import OptionError
from finetti.sketching.prepare.totalling import totals

START, DAY, N = np.datetime64("2026-03-01", "us"), np.timedelta64(86_400_000_000, "us"), 3000


def shop(seed=0):
    """Exposures, orders, and each order's days since its user's exposure."""
    rng = np.random.default_rng(seed)
    exposed = rng.uniform(0, 10, N)
    user = np.repeat(np.arange(N), rng.poisson(rng.gamma(0.7, 12, N)))
    at, amount = rng.uniform(-80, 30, len(user)), rng.lognormal(3, 0.5, len(user))
    users = pl.DataFrame(
        {"user": range(N), "arm": np.arange(N) % 2, "exposed_at": START + DAY * exposed}
    )
    orders = pl.DataFrame({"user": user, "ordered_at": START + DAY * at, "amount": amount})
    return users, orders, at - exposed[user]


def history(user, days, amount, span):
    def total(values, length):
        return np.bincount(user, values * ((-length <= days) & (days < 0)), user.max() + 1)

    counts = [total(1.0, span / k) for k in (1, 6, 36)]
    recency = sum(1.0 * (count > 0) for count in counts)
    return np.column_stack([*counts[:2], recency, total(amount, span), total(amount, span / 6)])


def compared(users, orders, **options):
    options = {"metrics": "amount", "window": "14d", "lookback": "60d"} | options
    return finetti.compare(users, events=orders, unit="user", arm="arm", **options)


@pytest.mark.parametrize("roster", [False, True])
def test_history_equals_covariates_made_by_hand(roster, monkeypatch):
    monkeypatch.setattr(totals, "ROSTER_ROWS", 0 if roster else 10**9)
    users, orders, days = shop()
    user, amount = orders["user"].to_numpy(), orders["amount"].to_numpy()
    columns = {
        f"h{at}": np.r_[x, np.zeros(N - len(x))]
        for at, x in enumerate(history(user, days, amount, 60).T)
    }
    y = np.bincount(user, amount * ((days >= 0) & (days < 14)), N)
    table = pl.DataFrame({"arm": users["arm"], "y": y, **columns})
    expected = finetti.compare(table, arm="arm", metrics="y", adjust=list(columns)).effects[0]
    found = compared(users, orders)
    assert found.effects[0].lift.lower == pytest.approx(expected.lift.lower, abs=1e-5)
    assert found.effects[0].variance_reduction == pytest.approx(expected.variance_reduction)
    assert expected.variance_reduction > 0.4
    assert found.rows.left_out == {
        "event before exposure": (days < -60).sum(),
        "event outside every window": (days >= 14).sum(),
    }


def test_every_kind_of_mean_takes_history_and_shards_merge():
    users, orders, _ = shop()
    metrics = ["amount", "any(amount)", "amount/events", "events", "any(amount > 30)"]
    options = {"metrics": metrics, "window": "14d", "lookback": "60d", "cap": 300}
    whole = compared(users, orders, **options).effects
    assert [effect.variance_reduction > 0.1 for effect in whole] == [True, True, False, True, True]
    shards = [
        finetti.sketch(part, events=orders, unit="user", arm="arm", **options)
        for part in (users[:1000], users[1000:])
    ]
    for merged, effect in zip(finetti.compare(shards).effects, whole, strict=True):
        assert merged.variance_reduction == pytest.approx(effect.variance_reduction, abs=1e-6)


def test_history_goes_with_clusters_segments_and_other_covariates():
    users, orders, _ = shop()
    users = users.with_columns(
        town=pl.col("user") % 600, plan=pl.col("user") % 3, os=pl.format("os{}", pl.col("user") % 7)
    )
    found = compared(users, orders, cluster="town", by="plan", adjust="os", cap="p99")
    assert min(effect.variance_reduction for effect in found.effects) > 0.3


def test_notes_say_when_history_is_unused_or_absent():
    users, orders, days = shop()

    def codes(result):
        return {note.code for note in result.notes} & {"history_unused", "no_history"}

    assert codes(compared(users, orders, lookback=None)) == {"history_unused"}
    assert codes(compared(users, orders)) == set()
    assert codes(compared(users, orders.filter(days >= 0))) == {"no_history"}
    assert not codes(finetti.describe(users, events=orders, unit="user", metrics="amount"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lookback": "7d..14d"}, "time before exposure"),
        ({"metrics": "p90(amount)"}, "no effect"),
        ({"time": "none", "window": None}, "--lookback needs the time"),
    ],
)
def test_a_lookback_that_cannot_work_is_refused(options, words):
    with pytest.raises(OptionError, match=words):
        compared(*shop()[:2], **options)


def test_cdnow_history_removes_a_quarter_of_the_variance_out_of_sample(public_data):
    orders = pl.read_csv(public_data("cdnow_orders.csv"), try_parse_dates=True)
    users = (
        orders.select("customer")
        .unique(maintain_order=True)
        .with_columns(exposed_at=datetime(1997, 10, 1))
    )
    fold = np.random.default_rng(0).integers(10, size=users.height)
    options = {"unit": "customer", "metrics": "dollars", "window": "28d", "lookback": "270d"}
    users = users.with_columns(fold=fold)
    sketch = finetti.sketch(users, events=orders, arm="fold", time="exposed_at,date", **options)
    folds = [sketch.metrics[0].cells(arm).moments()[1] for arm in sketch.arms]
    left = 0.0
    for own in folds:
        rest = sum(folds) - own
        weights = np.r_[1, -np.linalg.solve(rest[1:, 1:], rest[1:, 0])]
        left += weights @ own @ weights
    assert 1 - left / sum(folds)[0, 0] >= 0.25
