"""Covariates: slopes for each arm, the cost of fitting them, and their balance."""

import numpy as np
import polars as pl
import pytest

import finetti
from tests.commands.test_accuracy import effect_of, frame


def width(effect):
    return effect.difference.upper - effect.difference.lower


def set_aside(effect):
    return [note.message for note in effect.notes if note.code == "covariate_set_aside"]


def test_unlike_slopes_give_the_estimate_with_a_regression_in_each_arm():
    rng = np.random.default_rng(0)
    before = rng.normal(size=1000), rng.normal(size=19_000)
    t, c = (
        np.array([s * b + rng.normal(0, 0.8, b.size), b])
        for s, b in zip((1, -1), before, strict=True)
    )
    pooled = np.concatenate(before).mean()
    at_pooled = [np.polyval(np.polyfit(b, x, 1), pooled) for x, b in (t, c)]
    raw, found = (effect_of(frame(t, c, "xb"), adjust=b) for b in (None, "b"))
    expected = at_pooled[0] - at_pooled[1]
    assert found.difference.median == pytest.approx(expected, abs=0.05 * found.difference.sd)
    # Each arm's noise, and the slopes' gap of 2 times the doubt about the covariate's mean.
    variance = 0.64 * (1 / 1000 + 1 / 19_000) + 4 / 20_000
    ratio = np.sqrt(variance / (1.64 * (1 / 1000 + 1 / 19_000)))
    assert width(found) / width(raw) == pytest.approx(ratio, abs=0.02)


def many_runs(rng, strength, runs=60, n=260, count=24):
    """Runs as segments, with two dozen covariates of which some are sums of others."""
    known = rng.normal(size=(count, runs * n))
    columns = {f"c{i}": column for i, column in enumerate([*known, *(known[:4] + known[4:8])])}
    x = strength * known.sum(axis=0) / count**0.5 + rng.normal(size=runs * n)
    rows = np.arange(runs * n)
    table = pl.DataFrame({"arm": rows % 2, "run": rows // n, "x": x, **columns})
    options = {"arm": "arm", "by": "run", "metrics": "x", "method": "gaussian"}
    return [finetti.compare(table, adjust=a, **options).effects[1:] for a in (None, list(columns))]


def test_useless_covariates_never_widen_the_interval():
    raw, adjusted = many_runs(np.random.default_rng(1), 0)
    ratios = np.array([width(a) / width(r) for a, r in zip(adjusted, raw, strict=True)])
    assert ratios.max() < 1.001
    assert ratios.mean() > 0.99


def test_the_error_allows_for_fitting_many_slopes():
    _, adjusted = many_runs(np.random.default_rng(2), 3)
    # Least squares on p Gaussian covariates has the variance 4 / n * (n - 3) / (n - p - 3).
    variance = np.mean([effect.difference.sd**2 for effect in adjusted])
    assert variance == pytest.approx(4 / 260 * 257 / 233, rel=0.04)


@pytest.fixture
def leaky():
    """No effect, but the treatment adds six standard errors to one of two covariates."""
    rng = np.random.default_rng(3)
    arm, (moved, sound, noise) = np.arange(2000) % 2, rng.normal(size=(3, 2000))
    columns = {"x": moved + sound + noise / 2, "moved": moved + 0.27 * arm, "sound": sound}
    return pl.DataFrame({"arm": arm, "part": np.arange(2000) // 200, **columns})


def test_an_unbalanced_covariate_is_set_aside_and_the_other_is_used(leaky):
    both, alone = (effect_of(leaky, adjust=names) for names in (["moved", "sound"], "sound"))
    (message,) = set_aside(both)
    assert "'moved'" in message
    assert both.difference.lower < 0 < both.difference.upper
    assert both.p_better == pytest.approx(alone.p_better, abs=0.002)
    assert both.variance_reduction == pytest.approx(1 / 2.25, abs=0.04)


def test_segments_set_aside_what_the_whole_experiment_does(leaky):
    effects = finetti.compare(leaky, arm="arm", by="part", metrics="x", adjust="moved").effects
    assert [len(set_aside(effect)) for effect in effects] == [1] * 11


def test_a_whale_in_a_small_arm_or_the_lack_of_one_is_no_imbalance():
    rng = np.random.default_rng(4)
    small, large = rng.lognormal(0, 0.5, (2, 100)), rng.lognormal(0, 0.5, (2, 9900))
    lucky, unlucky = small.copy(), large.copy()
    lucky[1, 0], unlucky[1, :100] = 1e4, 500
    for t, c in ((lucky, large), (small, unlucky)):
        assert not set_aside(effect_of(frame(t, c, "xb"), adjust="b"))


def towns():
    """Clusters of unequal sizes in uneven arms. The values stay exact when 1e9 is added."""
    rng = np.random.default_rng(4)
    town = np.repeat(np.arange(400), 1 + rng.geometric(0.1, 400))
    before = rng.normal(size=400)[town] + rng.normal(size=town.size)
    x = 0.6 * before + rng.normal(0, 0.5, town.size)
    exact = {name: 20 + np.round(64 * each) / 64 for name, each in (("x", x), ("before", before))}
    labels = {"arm": town % 4 == 0, "region": town % 3, "os": rng.integers(2, size=town.size)}
    return pl.DataFrame({"town": town, **labels, **exact})


BY_TOWN = {"arm": "arm", "metrics": "x", "cluster": "town", "adjust": "before"}


def in_duckdb(rows):
    import duckdb

    return duckdb.from_arrow(rows.to_arrow())


def as_shards(rows):
    return [finetti.sketch(part, **BY_TOWN) for part in rows.partition_by("region")]


@pytest.mark.parametrize(
    ("load", "options"),
    [
        (pl.DataFrame, BY_TOWN),
        (pl.DataFrame, BY_TOWN | {"strata": "region"}),
        (pl.DataFrame, BY_TOWN | {"cap": "p99"}),
        (pl.DataFrame, BY_TOWN | {"by": "os"}),
        pytest.param(in_duckdb, BY_TOWN, marks=pytest.mark.engine),
        (as_shards, {}),
    ],
    ids=["plain", "strata", "cap", "segments", "duckdb", "shards"],
)
def test_a_constant_added_to_clustered_values_changes_no_adjusted_effect(load, options):
    near, *shifted = (
        finetti.compare(load(towns().with_columns(pl.col(names) + 1e9)), **options).effects
        for names in ([], ["x"], ["before"], ["x", "before"])
    )
    for far in shifted:
        for found, expected in zip(far, near, strict=True):
            assert found.variance_reduction == pytest.approx(expected.variance_reduction, abs=1e-4)
            assert found.variance_reduction > 0.3
            for end in "lower", "median", "upper":
                gap = getattr(found.difference, end) - getattr(expected.difference, end)
                assert abs(gap) < 0.002 * expected.difference.sd


def test_clustered_values_near_1e9_give_least_squares_on_the_clusters():
    rows = towns().with_columns(arm=pl.col("town") % 2)
    sums = rows.group_by("arm", "town").agg(pl.col("x").sum(), pl.col("before").mean(), pl.len())
    arms = [sums.filter(arm=arm).select("x", "before", "len").to_numpy().T for arm in (1, 0)]
    left = np.concatenate([x - x.sum() / n.sum() * n for x, _, n in arms])
    before = np.concatenate([b - b.mean() for _, b, _ in arms])
    far = rows.with_columns(pl.col("x") + 1e9)
    (effect,) = finetti.compare(far, **BY_TOWN).effects
    # Fitting the slope costs a little, and the arms weigh not quite alike.
    assert effect.variance_reduction == pytest.approx(
        np.corrcoef(left, before)[0, 1] ** 2, abs=0.02
    )
    described = finetti.describe(as_shards(far), prior="none").arms
    for found, (x, _, n) in zip(described, arms[::-1], strict=True):
        error = np.std(x - x.sum() / n.sum() * n, ddof=1) / n.mean() / len(n) ** 0.5
        assert found.posterior.sd == pytest.approx(error, rel=0.02)
