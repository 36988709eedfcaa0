"""Quantile metrics, against row-by-row Dirichlet draws and the Beta closed form."""

from dataclasses import replace

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from finetti import describe
from finetti.commands.compare import compare
from finetti.errors import OptionError
from finetti.inference.arms.quantiles import quantile_arms
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group
from finetti.sketching.model import MetricSketch
from finetti.sketching.scan import rank_query, ranks
from finetti.sketching.scan.kernel import sifting
from finetti.sketching.scan.ranks import Rows, percentiles
from finetti.spec.inference import VerdictSpec
from finetti.spec.metric import Metric
from finetti.stats.dirichlet import quantile
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.dirichlet.quantile import Ranks, quantile_posterior
from tests import row_by_row
from tests.scanning import use
from tests.sketches import build_sketch

DRAWS = 40_000
# The promised 0.002, and the 99.9% point of Kolmogorov's statistic for the draws.
TOLERANCE = 0.002 + 1.95 / DRAWS**0.5


def table(**arms):
    return pl.concat(
        pl.DataFrame(columns if isinstance(columns, dict) else {"x": columns}).with_columns(
            arm=pl.lit(arm)
        )
        for arm, columns in arms.items()
    )


def effect(data, metric="p90(x)", **options):
    return compare(data, arm="arm", control="a", metrics=[metric], **options).effects[0]


def rank_by(way, patch):
    """Rank local rows in a query that narrows its windows, or in one form of the kernel."""
    use("numpy" if way == "query" else way.split()[0], patch, batch_rows=30_000)
    patch.setattr(ranks, "is_local", lambda _: way != "query")
    patch.setattr(rank_query, "ROWS_TO_SORT", 100)
    patch.setattr(sifting, "BATCH_ROWS", 30_000)
    patch.setattr(sifting, "ROWS_HELD", 100 if "streamed" in way else 10**9)


def codes(result):
    return {note.code for note in result.notes}


def drawn_quantiles(values, owners, masses, p, rng):
    """Give each owner a Gamma weight, and read the weighted quantile off the sorted rows."""
    order = np.argsort(values)
    found = []
    for _ in range(DRAWS // 2_000):
        weights = rng.gamma(masses[rng.integers(len(masses), size=2_000)])
        running = weights[:, owners[order]].cumsum(axis=1)
        found.append(values[order][(running >= p * running[:, -1:]).argmax(axis=1)])
    return np.concatenate(found)


def distance(posterior, draws):
    points, counts = np.unique(draws, return_counts=True)
    return np.abs(posterior.cdf(points) - counts.cumsum() / len(draws)).max()


def beta_cdf(values, p, points):
    below = np.searchsorted(np.sort(values), points, "right")
    return stats.beta.sf(p, below, len(values) - below)


def clustered(rng, sizes, first=0):
    owner = np.repeat(np.arange(len(sizes)), sizes)
    x = np.exp(rng.normal(size=len(sizes))[owner] + rng.normal(size=len(owner)))
    return {"x": x, "school": owner + first}


@pytest.mark.parametrize(
    ("draw", "p", "sizes"),
    [
        (lambda rng, n: rng.lognormal(size=n), 0.9, (200, 200)),
        (lambda rng, n: rng.integers(1, 6, n).astype(float), 0.6, (150, 150)),
        (lambda rng, n: np.minimum(rng.exponential(size=n), 2.3), 0.9, (100, 300)),
        (lambda rng, n: rng.standard_cauchy(n), 0.99, (400, 3600)),
    ],
    ids=["continuous", "ratings", "timeout", "extreme and lopsided"],
)
def test_the_default_posterior_matches_dirichlet_draws(draw, p, sizes):
    rng = np.random.default_rng(1)
    a, b = (draw(rng, n) for n in sizes)
    found = effect(table(a=a, b=b), f"p{p * 100:g}(x)")
    (ends, _), _ = row_by_row.default_prior([np.c_[x, np.ones(len(x))] for x in (a, b)])
    draws = []
    for values, posterior in (a, found.posterior_control), (b, found.posterior):
        masses = np.array(
            [np.append(np.ones(len(values)), row) for row in row_by_row.prior_masses(*sizes)]
        )
        points = np.append(values, ends[:, 0])
        draws.append(drawn_quantiles(points, np.arange(len(points)), masses, p, rng))
        assert distance(posterior, draws[-1]) < TOLERANCE
    ties = np.mean(draws[0] == draws[1])
    assert found.p_equal == pytest.approx(ties, abs=TOLERANCE)
    assert found.p_better == pytest.approx(np.mean(draws[1] > draws[0]) + ties / 2, abs=TOLERANCE)


def test_an_explicit_prior_adds_its_atoms():
    rng = np.random.default_rng(2)
    a, b = rng.normal(size=(2, 60))
    found = effect(table(a=a, b=b), "p50(x)", prior="dp:40:0.5,3")
    masses = np.append(np.ones(60), [20, 20])[None]
    draws = drawn_quantiles(np.append(b, [0.5, 3]), np.arange(62), masses, 0.5, rng)
    assert distance(found.posterior, draws) < TOLERANCE


CLUSTERS = {
    "twenty": [15] * 20,
    "unequal": np.random.default_rng(3).geometric(0.15, 60),
    "one holds 30%": [120] + [7] * 40,
}


@pytest.mark.parametrize("sizes", CLUSTERS.values(), ids=CLUSTERS)
def test_clusters_match_draws_that_weight_whole_clusters(sizes):
    rng = np.random.default_rng(4)
    a, b = clustered(rng, sizes, 1_000), clustered(rng, sizes)
    found = effect(table(a=a, b=b), cluster="school", prior="none")
    draws = drawn_quantiles(b["x"], b["school"], np.ones((1, len(sizes))), 0.9, rng)
    assert distance(found.posterior, draws) < TOLERANCE
    assert found.n == len(sizes)
    assert found.observed == np.quantile(b["x"], 0.9, method="inverted_cdf")


def test_the_clustered_prior_is_the_most_extreme_clusters_of_both_arms():
    rng = np.random.default_rng(5)
    a, b = clustered(rng, [40] + [5] * 29, 10), clustered(rng, [12] * 10)
    both = table(a=a, b=b)
    found = effect(both, "p50(x)", cluster="school")
    points = both["x"].sort().to_numpy()
    excess = np.array([np.bincount(both["school"], (both["x"] <= v) - 0.5) for v in points])
    atoms = np.column_stack([excess[:, :10], excess.max(axis=1), excess.min(axis=1)])
    masses = np.column_stack([np.ones((2, 10)), row_by_row.prior_masses(10, 30)])
    reached = rng.gamma(masses[rng.integers(2, size=DRAWS)]) @ atoms.T >= 0
    assert np.abs(found.posterior.cdf(points) - reached.mean(axis=0)).max() < TOLERANCE


def test_clusters_of_one_row_are_rows():
    rng = np.random.default_rng(6)
    data = table(a=rng.normal(size=300), b=rng.normal(size=100).round(1)).with_row_index("id")
    rows, clusters = effect(data), effect(data, cluster="id")
    points = data["x"].to_numpy()
    assert clusters.posterior.cdf(points) == pytest.approx(rows.posterior.cdf(points), abs=1e-4)


def test_an_excess_of_exactly_zero_reaches_the_quantile():
    rows = {"x": np.tile(np.arange(100.0), 3), "school": np.repeat([1, 2, 3], 100)}
    data = table(a={"x": rows["x"] + 9, "school": rows["school"] + 3}, b=rows)
    found = effect(data, "p7(x)", cluster="school", prior="none")
    assert found.observed == 6
    assert found.posterior.cdf([5.0, 6.0]).tolist() == [0, 1]


def test_clusters_refuse_an_explicit_prior():
    rng = np.random.default_rng(7)
    data = table(a=clustered(rng, [3] * 9, 9), b=clustered(rng, [3] * 9))
    with pytest.raises(OptionError, match="--cluster"):
        effect(data, cluster="school", prior="dp:1:0")


SHAPES = {
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "1e9 + Cauchy": lambda rng, n: 1e9 + rng.standard_cauchy(n),
    "a gap at the quantile": lambda rng, n: rng.random(n) + 1e5 * (rng.random(n) > 0.9),
    "a tie at the quantile": lambda rng, n: np.maximum(rng.normal(size=n), 1.28),
    "tiny and negative": lambda rng, n: -1e-12 * rng.exponential(size=n),
}


@pytest.mark.parametrize("draw", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("way", ["query", "compiled"])
def test_windows_resolve_every_arm_and_segment(draw, way, monkeypatch):
    rank_by(way, monkeypatch)
    rng, n = np.random.default_rng(8), 400_000
    labels = {"arm": rng.integers(2, size=n), "side": rng.integers(2, size=n)}
    data = pl.DataFrame({"x": draw(rng, n), **labels})
    result = compare(data, arm="arm", metrics=["p90(x)"], by="side", prior="none")
    for found in result.effects:
        sides = [0, 1] if found.segment is None else [int(found.segment)]
        x = np.sort(data.filter(pl.col("side").is_in(sides), arm=1)["x"].to_numpy())
        points = x[int(0.9 * len(x)) - 1_000 :][:2_000]
        assert np.abs(found.posterior.cdf(points) - beta_cdf(x, 0.9, points)).max() < 0.002
        assert found.observed == np.quantile(x, 0.9, method="inverted_cdf")
        assert "quantile_bounds" not in codes(found)
    (sketch,) = result.experiment.sketch.metrics
    assert all(len(ranks.count) < 4_000 for ranks in sketch.ranks.values())


WAYS = ["query", "numpy", "numpy streamed", "compiled", "compiled streamed"]


@pytest.mark.parametrize("ids", [pl.Int64, pl.String])
@pytest.mark.parametrize("digits", [0, 9], ids=["tied", "continuous"])
def test_every_way_of_ranking_many_clusters_agrees(ids, digits):
    rng = np.random.default_rng(12)
    a, b = (clustered(rng, rng.geometric(0.5, 20_000), first) for first in (0, 2**62))
    data = table(a=a, b=b).sample(fraction=1, shuffle=True, seed=0)
    data = data.with_columns(pl.col("x").round(digits), pl.col("school").cast(ids))
    data = data.with_columns(side=rng.integers(2, size=len(data)))
    found = []
    for way in WAYS:
        with pytest.MonkeyPatch.context() as patch:
            rank_by(way, patch)
            result = compare(
                data, arm="arm", control="a", metrics="p70(x)", cluster="school", by="side"
            )
        found.append([[e.n, e.observed, e.p_better, e.difference.upper] for e in result.effects])
    np.testing.assert_allclose(found[1:], found[:1] * 4, rtol=1e-7, atol=1e-9)


def test_many_clusters_are_resolved_even_far_from_the_other_arm():
    rng = np.random.default_rng(13)
    a, b = (clustered(rng, [300, *rng.geometric(0.2, 30_000)], first) for first in (0, 10**6))
    data = table(a=a | {"x": a["x"] * 9}, b=b)
    found = effect(data, cluster="school", prior="none")
    assert found.observed == np.quantile(b["x"], 0.9, method="inverted_cdf")
    for point in found.posterior.quantile([0.03, 0.5, 0.9]):
        excess = np.bincount(b["school"] - 10**6, (b["x"] <= point) - 0.9)
        (odds,) = log_odds_positive(excess[None], np.ones(len(excess)))
        assert found.posterior.cdf(point) == pytest.approx(special.expit(odds), abs=0.002)
    assert "quantile_bounds" not in codes(effect(data, cluster="school"))


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("clusters", [5_000, 60_000, 200_000])
def test_a_normal_curve_stands_in_only_where_it_is_as_good_as_the_integral(
    p, clusters, monkeypatch
):
    rng = np.random.default_rng(17)
    a, b = (clustered(rng, rng.integers(1, 4, clusters), first) for first in (0, 10**6))
    options = {"arm": "arm", "metrics": f"p{p * 100:g}(x)", "cluster": "school"}
    (sketch,) = build_sketch(table(a=a, b=b), options).metrics
    found = quantile_arms(sketch, "ab", (), VerdictSpec())[0].posterior
    monkeypatch.setattr(quantile, "_NEARLY_NORMAL", 0)
    exact = quantile_arms(sketch, "ab", (), VerdictSpec())[0].posterior
    points = exact.quantile(np.linspace(0.001, 0.999, 200))
    assert np.abs(found.cdf(points) - exact.cdf(points)).max() < 3e-5


@pytest.mark.parametrize("way", WAYS)
def test_many_counted_rows_give_the_answer_of_plain_ones(way, monkeypatch):
    rank_by(way, monkeypatch)
    rng = np.random.default_rng(15)
    x, people = rng.lognormal(size=40_000), rng.integers(0, 6, 40_000)
    rows = {"x": x, "people": people}
    found = effect(table(a=rows, b=rows), count="people", prior="none")
    x = np.sort(x.repeat(people))
    points = x[round(0.9 * len(x)) - 500 :][:1_000]
    assert found.observed == np.quantile(x, 0.9, method="inverted_cdf")
    assert np.abs(found.posterior.cdf(points) - beta_cdf(x, 0.9, points)).max() < 0.002


@pytest.mark.parametrize("shift", [0.15, 5])
def test_a_sample_that_misleads_costs_only_more_passes(shift):
    x = np.random.default_rng(14).random(61_000)
    x[::61] += shift
    found = effect(table(a=x, b=x), "p50(x)", prior="none")
    points = np.sort(x)[30_000:31_000]
    assert np.abs(found.posterior.cdf(points) - beta_cdf(x, 0.5, points)).max() < 0.002


@pytest.mark.parametrize("p", [0.5, 0.99])
def test_the_skewed_normal_of_a_large_arm_is_the_beta(p):
    rows = round(5_001 / (1 - p))
    values, none = np.arange(-400.0, 401), np.zeros((1, 0))
    count = np.r_[rows * p - 400, np.ones(799), rows * (1 - p) - 399]
    found = quantile_posterior(
        Ranks(values, values, count), p, prior_values=none[0], prior_masses=none
    )
    below = count.cumsum()[:-1]
    assert found.distribution.cdf(values[:-1]) == pytest.approx(
        stats.beta.sf(p, below, rows - below), abs=3e-5
    )


def test_counts_units_and_spellings_give_the_answer_of_plain_rows():
    rng = np.random.default_rng(9)
    data = table(a=rng.poisson(30, 400) * 2.0, b=rng.poisson(31, 400) * 2.0).with_row_index("id")
    plain = effect(data)
    counted = [*data.group_by("arm", "x").len().rows(), ("a", 1000000.0, 0)]
    counted = pl.DataFrame(counted, ["arm", "x", "people"], orient="row")
    halves = pl.concat([data.with_columns(pl.col("x") / 2)] * 2)
    spelt = data.with_columns(
        pl.when(pl.col("id") < 90).then(pl.lit("A ")).otherwise("arm").alias("arm")
    )
    summed = effect(halves, "p90(sum(x))", unit="id")
    for other in effect(counted, count="people"), summed, effect(spelt):
        assert (other.n, other.observed_control) == (400, plain.observed_control)
        assert other.p_better == pytest.approx(plain.p_better, abs=1e-9)


def test_a_certain_tie_is_neither_a_win_nor_a_loss():
    ratings = np.repeat([1.0, 4.0, 5.0], [100, 800, 100])
    found = effect(table(a=ratings, b=ratings), "p50(x)")
    assert found.p_equal == pytest.approx(1)
    assert found.p_better == pytest.approx(0.5)
    assert found.discovery is None


def test_a_third_arm_changes_nothing():
    rng = np.random.default_rng(10)
    a, b = rng.lognormal(size=(2, 400))
    alone, beside = (effect(table(a=a, b=b, **more), "p99(x)") for more in ({}, {"c": a * 1e9}))
    assert (beside.difference, beside.p_better) == (alone.difference, alone.p_better)
    assert alone.difference


@pytest.mark.parametrize(("metric", "needed"), [("p99(x)", 368), ("p1(x)", 368), ("p50(x)", 6)])
def test_too_few_values_for_a_quantile_give_no_estimate(metric, needed):
    a, b = np.random.default_rng(12).lognormal(size=(2, needed))
    assert effect(table(a=a, b=b), metric).difference
    few = table(a=a, b=b[1:])
    found = effect(few, metric)
    assert (found.difference, found.p_better, codes(found)) == (None, None, {"extreme_quantile"})
    assert found.observed in b
    described = describe(few, arm="arm", metrics=metric).arms
    assert {each.arm: each.posterior is None for each in described} == {"a": False, "b": True}


@pytest.mark.parametrize("p", [50, 90, 99])
def test_bins_alone_give_bounds_that_hold_the_exact_interval(p):
    rng = np.random.default_rng(11)
    data = table(a=rng.lognormal(size=20_000), b=rng.lognormal(size=20_000))
    (metric,) = build_sketch(data, {"arm": "arm", "metrics": [f"p{p}(x)"]}).metrics
    exact, bounds = (
        quantile_arms(sketch, ["a", "b"], (), VerdictSpec())
        for sketch in (metric, replace(metric, ranks={}))
    )
    for fine, coarse in zip(exact, bounds, strict=True):
        low, high = coarse.posterior.quantile([0.025, 0.975])
        lower, upper = fine.posterior.quantile([0.025, 0.975])
        assert low <= lower < coarse.posterior.quantile(0.5) < upper <= high
        assert high < 1.5 * low
        assert not fine.notes
    assert "quantile_bounds" in codes(bounds[0])
    assert quantile_arms(metric, ["a", "nobody"], (), VerdictSpec()) is None


def test_bins_about_different_origins_keep_a_tie():
    groups = {
        Group(arm): replace(Cells.of_values([0.1 - origin], [99]), origin=np.array([origin]))
        for arm, origin in {"a": 0.0, "b": 0.7, "c": 33.3}.items()
    }
    sketch = MetricSketch(Metric("p50(x)", "quantile", "x", probability=0.5), groups)
    assert len({arm.observed for arm in quantile_arms(sketch, "abc", (), VerdictSpec())}) == 1


def test_totals_that_differ_only_by_rounding_are_tied():
    a = {"x": [0.1, 0.2] * 50 + [9.0], "id": np.arange(101) // 2}
    b = {"x": [0.3] * 50 + [9.0], "id": np.arange(100, 151)}
    assert effect(table(a=a, b=b), "p50(sum(x))", unit="id").p_equal == pytest.approx(1)


UNUSABLE = [None, np.nan, np.inf, -np.inf, 1e300]


@given(
    st.lists(
        st.tuples(st.sampled_from([0.0, 1.0, *UNUSABLE]) | st.floats(-1e9, 1e9), st.integers(0, 9))
    ),
    st.sampled_from([0.01, 0.5, 0.75, 0.99]),
)
def test_the_pooled_percentile_is_that_of_the_non_zero_values(rows, p):
    frame = pl.LazyFrame(rows, {"x": pl.Float64, "n": pl.Int64}, orient="row")
    values = sorted(x for x, n in rows for _ in range(n) if x and abs(x) <= 1e9)
    at = -(-round(100 * p) * len(values) // 100) - 1
    expected = (values[at], values[0], values[-1]) if values else None
    assert percentiles(Rows(nw.from_native(frame), "x", count="n"), p).get(None) == expected


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("zeros", [0, 0.9])
def test_a_long_column_gives_its_exact_percentile_and_extremes(way, zeros, monkeypatch):
    rank_by(way, monkeypatch)
    rng, n = np.random.default_rng(16), 600_000
    x = np.where(rng.random(n) < zeros, 0, rng.lognormal(size=n) - 0.1)
    x[rng.integers(n, size=n // 10)] = rng.choice(UNUSABLE[1:], n // 10)
    kept = x[(x != 0) & (abs(x) < 1e9)]
    expected = np.quantile(kept, 0.95, method="inverted_cdf"), kept.min(), kept.max()
    assert percentiles(Rows(nw.from_native(pl.LazyFrame({"x": x})), "x"), 0.95) == {None: expected}
