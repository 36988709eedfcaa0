"""A plan in days, and what each lever would save."""

import math

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import OptionError

START, DAY = np.datetime64("2026-03-01", "us"), np.timedelta64(86_400_000_000, "us")
PACE, RATE, SHAPE, SIGMA = 6000, 0.1, 1.0, 0.5


def shop(days, *, before=0, at_once=False, pace=PACE, sigma=SIGMA):
    """Users who arrive steadily and order at rates of their own, as seen after so many days."""
    rng = np.random.default_rng(days)
    exposed = rng.uniform(0, days, n := pace * days)
    rates = rng.gamma(SHAPE, RATE / SHAPE, n)
    user = np.repeat(np.arange(n), rng.poisson(rates * (10 if at_once else days + before)))
    at = exposed[user] if at_once else rng.uniform(-before, days, len(user))
    users = pl.DataFrame({"user": range(n), "exposed_at": START + DAY * exposed})
    amounts = rng.lognormal(3, sigma, len(user))
    return users, pl.DataFrame({"user": user, "ordered_at": START + DAY * at, "amount": amounts})


def planned(users, orders, **options):
    options = {"metrics": "amount", "lift": "2%", "runs": 1000, "seed": 0} | options
    return finetti.plan(users, events=orders, unit="user", **options)


def days_in_theory(lift=0.02):
    """Ages are uniform, so a total's squared CV after t days is a / t + b."""
    a, b = 2 * math.exp(SIGMA**2) / RATE, 4 / 3 * (1 + 1 / SHAPE) - 1
    k = 4 * 2.8016**2 / lift**2 * (1 + lift) / PACE
    return (k * b + math.sqrt((k * b) ** 2 + 4 * k * a)) / 2


@pytest.mark.parametrize("day", [3, 7, 14, 21])
def test_a_growing_total_needs_the_same_days_whenever_it_is_planned(day):
    (size,) = planned(*shop(day)).sizes
    assert size.days == pytest.approx(days_in_theory(), rel=0.2)
    assert size.units == pytest.approx(size.days * PACE, rel=0.05)


def test_a_total_that_is_complete_at_exposure_is_not_expected_to_grow():
    users, orders = shop(4, at_once=True)
    totals = users.join(orders.group_by("user").agg(pl.sum("amount")), "user", "left").fill_null(0)
    still = finetti.plan(totals, metrics="amount", lift="2%", runs=1000, seed=0).sizes[0]
    assert planned(users, orders).sizes[0].units == pytest.approx(still.units, rel=0.1)


def test_the_power_of_the_planned_units_is_the_power_asked_for():
    data = shop(5)
    units = planned(*data).sizes[0].units
    assert planned(*data, units=units).sizes[0].power == pytest.approx(0.8, abs=0.06)


def test_each_metric_waits_for_its_own_window():
    metrics = {
        "soon": {"value": "amount", "window": "1d"},
        "late": {"value": "amount", "window": "5d"},
    }
    result = planned(*shop(8, pace=500), metrics=metrics, units_per_day=10_000)
    waits = [size.days - math.ceil(size.units / 10_000) for size in result.sizes]
    assert waits == [1, 5]


@pytest.mark.parametrize("spelt", [pl.col("t"), pl.col("t").dt.date(), pl.col("t").dt.epoch("ms")])
def test_the_pace_comes_from_any_kind_of_time(spelt):
    users = shop(10, pace=1000)[0].rename({"exposed_at": "t"})
    table = users.select(spelt, y=pl.col("user") % 5)
    (size,) = finetti.plan(table, metrics="y", time="t", units=50_000, runs=100, seed=0).sizes
    assert size.days == pytest.approx(50, abs=2)


def test_each_lever_saves_what_planning_with_it_does():
    data = shop(10, before=90, pace=2000, sigma=1.5)
    options = {"window": "5d", "lift": "5%", "split": "control=80,new=20", "runs": 2000}
    result = planned(*data, **options)
    levers = {lever.name: lever for lever in result.sizes[0].levers}
    changes = {
        "History": {"lookback": "90d"},
        "A cap": {"cap": "p99"},
        "Planned looks": {"looks": 14},
        "An even split": {"split": "control=1,new=1"},
    }
    changes["Together"] = {key: value for each in changes.values() for key, value in each.items()}
    assert list(levers) == list(changes)
    for name, change in changes.items():
        size = planned(*data, **options | change).sizes[0]
        assert levers[name].units == pytest.approx(size.expected_units or size.units, rel=0.12)
        assert name not in [lever.name for lever in size.levers] or name == "Together"
    assert "blind to an effect on whales alone" in " ".join(str(result).split())


def test_a_lift_under_a_cap_on_clustered_rows_is_refused():
    rows = pl.DataFrame({"town": np.arange(2000) % 200, "y": np.arange(2000.0)})
    with pytest.raises(OptionError, match="Leave out --cap"):
        finetti.plan(rows, metrics="y", cluster="town", cap="p99", lift="5%")


def test_an_adjusted_plan_needs_the_units_that_the_formula_gives():
    rng = np.random.default_rng(0)
    before, noise = rng.lognormal(3, 0.5, 50_000), rng.normal(0, 5, 50_000)
    pilot = pl.DataFrame({"y": 30 + before + noise, "x": before})
    (size,) = finetti.plan(pilot, metrics="y", adjust="x", lift="0.5%", runs=2000, seed=0).sizes
    expected = 4 * (2.8016 * noise.std() / pilot["y"].mean() / 0.005) ** 2
    assert size.units == pytest.approx(expected, rel=0.09)
