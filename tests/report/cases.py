"""Simulated experiments that are hard to lay out."""

import numpy as np
import polars as pl

import finetti

AWKWARD = ["<script>alert(1)</script>", "$x$", "$\\frac{$", "日本語", "_عربى", "long" * 20]


def awkward_table(n=1200):
    rng = np.random.default_rng(0)
    columns = {
        "arm": np.resize(["control", *AWKWARD], n),
        "place": rng.choice(AWKWARD[:4], n),
        "$m$": rng.lognormal(size=n),
        "<b>bought": rng.random(n) < 0.2,
    }
    return pl.DataFrame(columns)


def awkward():
    return finetti.compare(awkward_table(), arm="arm", by="place", metrics=["$m$", "<b>bought"])


def ihga(command=finetti.compare, **options):
    table = finetti.datasets.ihga()
    return command(table, arm="group", count="people", metrics="hospitalizations", **options)


def whale():
    rng = np.random.default_rng(1)
    old, new = rng.lognormal(3, 1, (2, 5000)) * (rng.random((2, 5000)) < 0.1)
    new[0] = 50_000
    return finetti.compare({"old": old, "new": new}, control="old", metrics="revenue")


def ten_controls(**options):
    means = [10.6, *np.random.default_rng(2).normal(10, 0.2, 10)]
    groups = ["T", *(f"C{i}" for i in range(1, 11))]
    table = pl.DataFrame({"group": groups, "n": 10_000, "mean": means, "sd": 20})
    return finetti.borrow(table, treatment="T", control="C1", **options)


def wide(n=20_000):
    rng = np.random.default_rng(3)
    metrics = {f"metric_{i}": rng.lognormal(size=n) * (rng.random(n) < 0.5) for i in range(20)}
    labels = {"arm": rng.integers(2, size=n), "region": rng.integers(50, size=n)}
    return finetti.compare(
        pl.DataFrame(metrics | labels), arm="arm", by="region", metrics=[*metrics]
    )


def many_arms(metrics=20, **options):
    """b wins but raises refunds; a and d break a guardrail each; c does nothing. d excels in JP."""
    rng, n = np.random.default_rng(5), 25_000
    arm, country = np.resize(["control", *"abcd"], n), rng.choice(["US", "DE", "JP"], n)
    effects = {
        "revenue": 0.4 * (arm == "a")
        + 0.2 * (arm == "b")
        + 1.0 * ((arm == "d") & (country == "JP")),
        "refunds": 0.6 * (arm == "b"),
        "latency": 0.5 * (arm == "a"),
        "errors": 0.5 * (arm == "d"),
    } | {f"another_metric_{i}": 0.0 for i in range(metrics - 4)}
    columns = {name: rng.exponential(size=n) * (1 + lift) for name, lift in effects.items()}
    table = pl.DataFrame({"arm": arm, "country": country} | columns)
    given = {"lower_is_better": "refunds", "guardrails": ["latency<+10%", "errors<+10%"]} | options
    command = given.pop("command", finetti.compare)
    return command(table, arm="arm", metrics=[*effects], **given)
