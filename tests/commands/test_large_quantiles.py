"""Large local tables number their clusters and stream their events. The answers are the same."""

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import DataError
from finetti.sketching.prepare import cluster_sums, units
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.totalling import totals
from finetti.sketching.scan.kernel import runner, sifting
from tests.daily_shop import assert_same, random_tables

IDS = {
    "close": lambda ids: ids - 40,
    "scattered": lambda ids: ids * 2**50,
    "text": lambda ids: pl.format("id-{}", ids),
    "long text": lambda ids: pl.format("x" * 70 + "{}", ids),
}
EVENT_METRICS = {
    "slow": "p80(visits.latency)",
    "typical": "median(visits.latency)",
    "early": {"value": "median(visits.latency)", "window": "2d"},
    "revenue": "amount",
    "cost": {"value": "p70(amount - cost)", "missing": "drop"},
}


def assert_routes_agree(run, patch):
    expected = run()
    patch.setattr(totals, "ROSTER_ROWS", 0)
    patch.setattr(sifting, "BATCH_ROWS", 500)
    for held in 10**9, 100:
        patch.setattr(sifting, "ROWS_HELD", held)
        found = run()
        assert_same(found.effects, expected.effects)
        assert (found.rows, found.notes) == (expected.rows, expected.notes)
    return expected


def respelt(tables, ids):
    return [
        t.with_columns(IDS[ids](pl.col(c)).alias(c) for c in ("user", "town") if c in t)
        for t in tables
    ]


@pytest.mark.parametrize(
    ("ids", "options"),
    [
        *((ids, {}) for ids in IDS),
        ("close", {"by": ["os", "before"]}),
        ("text", {"cluster": "town", "by": "before"}),
        ("long text", {"cluster": "town"}),
        ("scattered", {"strata": "os", "by": "before"}),
        ("close", {"strata": "os", "cluster": "town"}),
    ],
)
def test_quantiles_of_events(ids, options, monkeypatch):
    seen, orders, visits = respelt(random_tables(1), ids)
    joined = {"unit": "user", "control": "a", "events": {"orders": orders, "visits": visits}}
    assert_routes_agree(
        lambda: finetti.compare(seen, metrics=EVENT_METRICS, **joined, **options), monkeypatch
    )


@pytest.mark.parametrize("ids", ["close", "scattered", "text"])
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "town", "by": "page", "cap": "p90", "adjust": "before"},
        {"cluster": "town", "count": "people", "strata": "os"},
        {"cluster": "town", "unit": "user"},
        {"unit": "user", "by": "os"},
    ],
)
def test_rows_in_clusters_of_which_some_cross_arms_or_have_no_value(ids, options, monkeypatch):
    rng, n = np.random.default_rng(2), 3_000
    rows = pl.DataFrame(
        {
            "user": rng.integers(900, size=n),
            "x": rng.lognormal(size=n).round(1),
            "page": rng.integers(3, size=n),
            "people": rng.integers(4, size=n),
        }
    )
    user, town = pl.col("user"), pl.col("user") // 3
    rows = rows.with_columns(
        town=town,
        arm=(town + (pl.int_range(n) < 5)) % 2,
        os=town // 2 % 2,
        before=user % 11,
        x=pl.when(town > 9, pl.col("x") != 1).then("x"),
    )
    (rows,) = respelt([rows], ids)
    asked = {"arm": "arm", "metrics": ["x", "p80(x)"], "missing": "drop", **options}
    result = assert_routes_agree(lambda: finetti.compare(rows, **asked), monkeypatch)
    assert any("in two arms" in reason for reason in result.rows.left_out)


@pytest.mark.parametrize("options", [{}, {"cluster": "town"}])
@pytest.mark.parametrize("has_events", [True, False])
def test_a_unit_may_be_in_several_experiments(options, has_events, monkeypatch):
    seen, _, visits = random_tables(2)
    other = seen.with_columns(
        arm=pl.when(pl.col("town") % 3 == 0).then(pl.lit("a")).otherwise(pl.lit("b"))
    )
    both = pl.concat([seen.with_columns(test=1), other.with_columns(test=2)])
    if has_events:
        options = options | {"events": visits}
    else:
        both = both.join(visits.select("user", "latency"), on="user", maintain_order="left")
    asked = {"unit": "user", "control": "a", "metrics": "p80(latency)", "experiment": "test"}
    assert_routes_agree(lambda: finetti.portfolio(both, **asked, **options), monkeypatch)


@pytest.mark.parametrize("options", [{}, {"strata": "os"}, {"cluster": "town"}, {"daily": True}])
def test_many_events_are_never_held(options, monkeypatch):
    seen, _, visits = random_tables(1)
    heights, hold = [0], Job.hold

    def watched(*arguments):
        heights.append((table := hold(*arguments)).size)
        return table

    monkeypatch.setattr(Job, "hold", watched)
    monkeypatch.setattr(totals, "ROSTER_ROWS", 0)
    monkeypatch.setattr(sifting, "ROWS_HELD", len(seen))
    finetti.compare(
        seen, control="a", unit="user", events=visits, metrics="p80(latency)", **options
    )
    assert max(heights) <= len(seen)


@pytest.mark.parametrize("column", ["arm", "town"])
def test_rows_that_change_after_the_survey_are_refused(column, monkeypatch):
    rows = pl.DataFrame({"x": np.arange(400.0), "town": np.arange(400) // 5})
    changed = {"arm": pl.lit(7), "town": pl.lit(None)}[column]
    numbering = cluster_sums.with_numbered_clusters
    is_late = []

    def late(*arguments, **options):
        is_late.append(True)
        return numbering(*arguments, **options)

    def read(batch):
        return batch.with_columns(changed.cast(pl.Int64).alias(column)) if is_late else batch

    monkeypatch.setattr(totals, "ROSTER_ROWS", 0)
    monkeypatch.setattr(units, "with_numbered_clusters", late)
    source = (
        rows.with_columns(arm=pl.col("town") % 2)
        .lazy()
        .map_batches(read, projection_pushdown=False)
    )
    with pytest.raises(DataError, match="different rows"):
        finetti.compare(source, arm="arm", metrics="p50(x)", cluster="town")


def test_neither_batches_nor_compiling_change_a_bit(monkeypatch):
    rng, n = np.random.default_rng(3), 200_000
    user = rng.integers(n // 5, size=n)
    rows = pl.DataFrame({"user": user, "arm": user % 2, "x": rng.lognormal(size=n)})

    def effects():
        result = finetti.compare(rows, arm="arm", metrics="p90(x)", cluster="user")
        return result.to_dict()["effects"]

    expected = effects()
    monkeypatch.setattr(sifting, "BATCH_ROWS", 7_000)
    for values in np.inf, 0:
        monkeypatch.setattr(runner, "COMPILE_AFTER", values)
        assert effects() == expected


def test_short_chunks_share_a_batch_and_long_ones_are_not_copied():
    rows = pl.DataFrame({"x": np.arange(20_000)})
    for length, heights in (50, [20_000]), (10_000, [10_000, 10_000]):
        parts = list(sifting.parts_of(pl.concat(rows.iter_slices(length), rechunk=False)))
        assert [part.height for part in parts] == heights
        assert pl.concat(parts).equals(rows)
