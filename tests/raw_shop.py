"""Small random tables of events, and an experiment file's metrics worked out by loops.

Every time is on a grid of six hours, so many events lie on the very edge of a window.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import finetti

LAUNCH, STEP, DAY = datetime(2026, 3, 1), timedelta(hours=6), timedelta(days=1)
ORDERS = "status IN ('paid', 'gift') AND NOT amount BETWEEN 40 AND 45"
WHERE = "experiment LIKE 'check%' AND exposed_at >= '2026-03-01 06:00'"


def random_tables(seed, text_ids):
    rng = np.random.default_rng(seed)

    def table(n, people, steps, time, **columns):
        users = [None if rng.random() < 0.02 else int(u) for u in rng.integers(people, size=n)]
        times = [
            None if rng.random() < 0.02 else LAUNCH + STEP * int(s)
            for s in rng.integers(steps, size=n)
        ]
        ids = [u if u is None or not text_ids else f"user-{u:x}" * (1 + u % 3) for u in users]
        return pl.DataFrame({"user": ids, time: times, **columns}), users

    seen, users = table(
        200, 150, 28, "exposed_at", experiment=rng.choice(["checkout", "search"], 200, p=[0.9, 0.1])
    )
    arms = ["ab"[((u or 0) + (rng.random() < 0.03)) % 2] for u in users]
    seen = seen.with_columns(
        arm=pl.Series(arms), os=pl.Series([["ios", "web"][(u or 0) % 3 > 0] for u in users])
    )
    amount = rng.integers(1, 150, 500).astype(float)
    orders, _ = table(
        500,
        170,
        36,
        "ordered_at",
        amount=amount,
        cost=np.where(rng.random(500) < 0.1, np.nan, amount // 3),
        status=rng.choice(["paid", "gift", "refunded"], 500),
    )
    visits, _ = table(
        700,
        170,
        40,
        "visited_at",
        latency=rng.integers(50, 900, 700),
        page=rng.choice(["home", "cart"], 700),
    )
    people = pl.concat([seen["user"], orders["user"]]).drop_nulls().unique(maintain_order=True)[5:]
    users = people.to_frame().with_columns(country=rng.choice(["DE", "US"], len(people)))
    tip = pl.Series(np.where(rng.random(500) < 0.3, np.nan, rng.integers(4, size=500)))
    return seen, orders.with_columns(tip=tip).fill_nan(None), visits, users


class Metric(NamedTuple):
    """A spec, its window in days, and what a unit's orders and visits in it give.

    An order leaves it if a column that it ``drops`` is empty.
    """

    spec: object
    window: tuple[float, float]
    value_of: Callable
    drops: tuple[str, ...] = ()


def _amount(orders):
    return sum(order["amount"] for order in orders)


METRICS = {
    "revenue": (
        {"value": "orders.amount", "window": "2d", "cap": 120},
        (0, 2),
        lambda o, v: (min(_amount(o), 120), 1),
    ),
    "retained": ({"value": "any(visits)", "window": "1d..3d"}, (1, 3), lambda o, v: (bool(v), 1)),
    "basket": ("amount / orders", (0, 4), lambda o, v: (_amount(o), len(o))),
    "checkout": (
        "any(orders) / any(visits.page = 'cart')",
        (0, 4),
        lambda o, v: (bool(o), any(x["page"] == "cart" for x in v)),
    ),
    "margin": (
        {"value": "amount - 0.3 * cost", "missing": "drop"},
        (0, 4),
        lambda o, v: (sum(x["amount"] - 0.3 * x["cost"] for x in o if x["cost"] is not None), 1),
    ),
    "large": (
        "any(amount > 100 AND coalesce(cost, 0) <> 40)",
        (0, 4),
        lambda o, v: (any(x["amount"] > 100 and x["cost"] != 40 for x in o), 1),
    ),
    "loyal": (
        "orders >= 2 OR sum(latency) > 1500",
        (0, 4),
        lambda o, v: (len(o) >= 2 or sum(x["latency"] for x in v) > 1500, 1),
    ),
    "slow": (
        {"value": "p90(visits.latency)", "window": "3d"},
        (0, 3),
        lambda o, v: [x["latency"] for x in v],
    ),
    "waited": ("median(sum(latency))", (0, 4), lambda o, v: [sum(x["latency"] for x in v)]),
}


METRICS = {name: Metric(*each) for name, each in METRICS.items()}


def _total(orders, column):
    return sum(order[column] or 0 for order in orders)


# Values of orders with empty cells: the columns that each needs, and what a unit's orders give.
VALUES = {
    "orders": ((), lambda o: (len(o), 1)),
    "any(orders)": ((), lambda o: (bool(o), 1)),
    "amount / orders": ((), lambda o: (_amount(o), len(o))),
    "cost": (("cost",), lambda o: (_total(o, "cost"), 1)),
    "any(tip)": (("tip",), lambda o: (_total(o, "tip") > 0, 1)),
    "cost / orders": (("cost",), lambda o: (_total(o, "cost"), len(o))),
    "tip / orders": (("tip",), lambda o: (_total(o, "tip"), len(o))),
    "tip / any(orders)": (("tip",), lambda o: (_total(o, "tip"), bool(o))),
    "cost / amount": (("cost",), lambda o: (_total(o, "cost"), _amount(o))),
    "tip / cost": (("tip", "cost"), lambda o: (_total(o, "tip"), _total(o, "cost"))),
    "cost + tip": (("tip", "cost"), lambda o: (_total(o, "cost") + _total(o, "tip"), 1)),
    "coalesce(tip, 0) / orders": ((), lambda o: (_total(o, "tip"), len(o))),
    "median(cost)": (("cost",), lambda o: [x["cost"] or 0 for x in o]),
}
WINDOWS = {"none": (0, math.inf), "1d": (0, 1), "3d": (0, 3), "1d..3d": (1, 3), "2d..4d": (2, 4)}


def drawn_metrics(seed):
    """Several metrics of the orders, and the options for those that have none of their own."""
    rng, metrics = np.random.default_rng([seed, 1]), {}
    choices = {"missing": ["drop", "drop", "zero"], "window": list(WINDOWS)}
    shared = {key: str(rng.choice(each)) for key, each in choices.items()}
    for at, value in enumerate(rng.choice(list(VALUES), rng.integers(2, 7)).tolist()):
        # The first takes the shared options, which would otherwise be refused as unused.
        own = {key: str(rng.choice(each)) for key, each in choices.items() if rng.random() < 0.5}
        own = own if at else {}
        (needs, value_of), options = VALUES[value], shared | own
        metrics[f"m{at}"] = Metric(
            {"value": value, **own},
            WINDOWS[options["window"]],
            lambda o, v, value_of=value_of: value_of(o),
            needs if options["missing"] == "drop" else (),
        )
    return metrics, {key: value for key, value in shared.items() if value != "none"}


def by_hand(metrics, until, seen, orders, users, visits=None):
    """Each metric's (observed, n) by arm, column and segment, and the rows left out."""
    left_out = Counter()
    clocks = [seen["exposed_at"], orders["ordered_at"]]
    clocks += [] if visits is None else [visits["visited_at"]]
    end = datetime.fromisoformat(until) + DAY if until else max(c.max() for c in clocks)

    def usable(table, time, meets):
        for row in table.rename({time: "time"}).to_dicts():
            faults = {
                "filtered out": not meets(row),
                "no unit id": row["user"] is None,
                "no time": row["time"] is None,
                "after --until": until and row["time"] and row["time"] >= end,
            }
            if reason := next((reason for reason, found in faults.items() if found), None):
                left_out[reason] += 1
            else:
                yield row

    exposures = defaultdict(list)
    for row in usable(
        seen,
        "exposed_at",
        lambda r: r["experiment"] == "checkout" and (r["time"] or LAUNCH) > LAUNCH,
    ):
        exposures[row["user"]].append(row)
    countries = dict(users.rows())
    left_out["attributes of an unexposed unit"] = len(countries.keys() - set(seen["user"]))
    units = {
        user: {
            "start": min(r["time"] for r in rows),
            "arms": {r["arm"] for r in rows},
            "os": rows[0]["os"],
            "country": countries.get(user, "(missing)"),
            "orders": [],
            "visits": [],
        }
        for user, rows in exposures.items()
    }
    left_out["repeated exposure"] = sum(len(rows) - 1 for rows in exposures.values())
    paid = usable(
        orders, "ordered_at", lambda r: r["status"] != "refunded" and not 40 <= r["amount"] <= 45
    )
    visited = [] if visits is None else usable(visits, "visited_at", bool)
    for name, rows in ("orders", paid), ("visits", visited):
        for row in rows:
            unit = units.get(row["user"])
            day = unit and (row["time"] - unit["start"]) / DAY
            if reason := _why_unused(metrics.values(), row, day):
                left_out[reason] += 1
            else:
                unit[name].append(row | {"day": day})
    return _results(metrics, units.values(), end, left_out), +left_out


def _why_unused(metrics, event, day):
    if not any(_keeps(metric, event) for metric in metrics):
        return "no value"
    if day is None:
        return "event of an unexposed unit"
    if any(metric.window[0] <= day < metric.window[1] for metric in metrics):
        return None
    return "event before exposure" if day < 0 else "event outside every window"


def _keeps(metric, row):
    return all(row[column] is not None for column in metric.drops)


def _results(metrics, units, end, left_out):
    values = defaultdict(list)
    for unit in units:
        rows, (arm, *others) = 1 + len(unit["orders"]) + len(unit["visits"]), unit["arms"]
        days = (end - unit["start"]) / DAY
        closed = {name: m for name, m in metrics.items() if not days < m.window[1] < math.inf}
        if others or not closed:
            left_out["unit in two arms" if others else "window still open"] += rows
            continue
        for name, metric in closed.items():
            opens, closes = metric.window
            own = (
                [e for e in unit[table] if opens <= e["day"] < closes and _keeps(metric, e)]
                for table in ("orders", "visits")
            )
            if value := metric.value_of(*own):
                for place in (None, None), ("os", unit["os"]), ("country", unit["country"]):
                    values[name, arm, *place].append(value)
    return {key: (_observed(metrics[key[0]], each), len(each)) for key, each in values.items()}


def _observed(metric, values):
    if isinstance(values[0], list):
        rows = sorted(row for unit in values for row in unit)
        return rows[math.ceil(len(rows) * (9 if "p90" in str(metric.spec) else 5) / 10) - 1]
    top, bottom = np.sum(values, axis=0)
    return top / bottom if bottom else None


def assert_as_by_hand(seed, load=lambda table: table, *, drawn=False):
    """Check the experiment file of `METRICS`, or else metrics that are ``drawn`` by the seed."""
    until = [None, "2026-03-06", "2026-03-08"][seed % 3]
    metrics, options = drawn_metrics(seed) if drawn else (METRICS, {"window": "4d"})
    seen, orders, visits, users = random_tables(seed, text_ids=seed % 2)
    tables = {"orders": orders, **({} if drawn else {"visits": visits}), "users": users}
    events = {name: load(table) for name, table in tables.items()}
    result = finetti.describe(
        load(seen),
        unit="user",
        where=WHERE,
        events=events | {"orders": {"data": events["orders"], "where": ORDERS}},
        metrics={name: metric.spec for name, metric in metrics.items()},
        until=until,
        by=["os", "country"],
        **options,
    )
    expected, left_out = by_hand(metrics, until, seen, **tables)
    found = {(a.metric, a.arm, a.by, a.segment): (a.observed, a.n) for a in result.arms if a.n}
    assert found.keys() == expected.keys()
    for key, pair in expected.items():
        assert found[key] == pytest.approx(pair), (key, metrics[key[0]].spec)
    assert result.rows.left_out == left_out
    assert result.rows.read == len(seen) + sum(map(len, tables.values()))
