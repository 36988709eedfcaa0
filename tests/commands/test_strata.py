"""Stratified estimates, against row-by-row draws and the classical formulas."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import finetti
from finetti.errors import DataError, OptionError

DRAWS = 200_000
# Each stratum's units in the control and in the new arm.
SIZES = {"a": (700, 250), "b": (400, 400), "c": (250, 600)}


def blocked(seed=0, sizes=SIZES, lift=0.04):
    """Few distinct values, so that row-by-row weights can be drawn as totals."""
    rng, parts = np.random.default_rng(seed), []
    for level, (block, units) in enumerate(sizes.items(), 1):
        for arm, n in zip(("control", "new"), units, strict=True):
            before, orders = rng.integers(3, size=n), rng.integers(1, 3, n)
            y = rng.poisson((2 * level + before) * (1 + lift * (arm == "new")), n) * 1.0
            columns = {"y": y, "before": before, "orders": orders, "os": rng.choice(["x", "z"], n)}
            parts.append(pl.DataFrame({"arm": arm, "block": block, **columns}))
    return pl.concat(parts)


def drawn_means(rows, columns, rng):
    """(arms, columns, draws): Dirichlet weights within each stratum, then the strata's shares."""
    means = np.zeros((2, len(columns), DRAWS))
    for (arm, block), part in rows.group_by("arm", "block", maintain_order=True):
        values, counts = np.unique(part.select(columns).to_numpy(), axis=0, return_counts=True)
        share = (rows["block"] == block).mean()
        means[int(arm == "new")] += share * (rng.dirichlet(counts, DRAWS) @ values).T
    return means


def classical(rows, column="y"):
    """The stratified means of the control and the new arm, and Neyman's SE of their difference."""
    cells = rows.group_by("arm", "block").agg(n=pl.len(), m=pl.mean(column), v=pl.var(column))
    cells = cells.with_columns(w=pl.sum("n").over("block") / rows.height)
    means = cells.group_by("arm").agg((pl.col("w") * pl.col("m")).sum()).sort("arm")["w"]
    return *means, cells.select((pl.col("w") ** 2 * pl.col("v") / pl.col("n")).sum()).item() ** 0.5


def effect_of(rows, metric="y", **options):
    return finetti.compare(rows, metrics=metric, **{"strata": "block", **options}).effects[0]


def greatest_gap(estimate, draws):
    chances = np.linspace(0.01, 0.99, 99)
    return np.abs(estimate.cdf(np.quantile(draws, chances)) - chances).max()


@pytest.mark.parametrize("metric", ["y", "y/orders"])
def test_probabilities_match_row_by_row_draws_within_strata(metric):
    rows = blocked()
    means = drawn_means(rows, metric.split("/"), np.random.default_rng(1))
    control, new = means[:, 0] / (means[:, 1] if "/" in metric else 1)
    effect = effect_of(rows, metric, prior="none")
    assert greatest_gap(effect.difference, new - control) < 0.005
    assert greatest_gap(effect.lift, new / control - 1) < 0.005


def test_a_quantile_matches_row_by_row_draws_within_strata():
    rng = np.random.default_rng(2)
    rows = blocked(sizes={name: (8 * a, 8 * b) for name, (a, b) in SIZES.items()})
    rows = rows.with_columns(y=pl.col("y") + rng.random(rows.height))
    effect = effect_of(rows, "median(y)", prior="none")
    for arm, posterior in ("new", effect.posterior), ("control", effect.posterior_control):
        for point in posterior.quantile([0.03, 0.2, 0.5, 0.8, 0.97]):
            # A stratum's weight at or below a point is a Beta variable.
            weight = 0.0
            for (block,), part in rows.filter(arm=arm).group_by("block", maintain_order=True):
                below = (part["y"] <= point + 1e-12).sum()
                share = (rows["block"] == block).mean()
                weight += share * rng.beta(below, part.height - below, DRAWS)
            assert posterior.cdf(point) == pytest.approx(np.mean(weight >= 0.5), abs=0.005)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.integers(2, 30)] * 2), min_size=2, max_size=6), st.integers(0, 99))
def test_observed_values_and_gaussian_errors_are_the_classical_ones(sizes, seed):
    rows = blocked(seed, {f"b{at}": each for at, each in enumerate(sizes)})
    control, new, error = classical(rows)
    effect = effect_of(rows, method="gaussian")
    assert (effect.observed_control, effect.observed) == pytest.approx((control, new))
    assert effect.difference.median == pytest.approx(new - control)
    assert effect.gaussian_difference.scale == pytest.approx(error)


def test_a_summary_table_of_strata_gives_the_classical_result():
    rows = blocked()
    table = rows.group_by("arm", "block").agg(n=pl.len(), mean=pl.mean("y"), sd=pl.std("y"))
    effect = finetti.compare(table, strata="block").effects[0]
    control, new, error = classical(rows)
    assert effect.difference.median == pytest.approx(new - control)
    assert effect.gaussian_difference.scale == pytest.approx(error)


def pairs(count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(50, 10, (count, 1)) + rng.normal(size=(count, 2)) + [0, 0.3]
    block = np.arange(count).repeat(2)
    return pl.DataFrame({"arm": ["control", "new"] * count, "block": block, "y": y.ravel()})


def test_pairs_get_the_paired_error_with_an_allowance_for_few():
    rows = pairs(50)
    gaps = np.diff(rows["y"].to_numpy().reshape(-1, 2)).ravel()
    effect = effect_of(rows)
    assert effect.observed - effect.observed_control == pytest.approx(gaps.mean())
    assert effect.gaussian_difference.scale == pytest.approx(gaps.std(ddof=1) / 49**0.5)


def test_the_prior_is_added_once_for_many_strata():
    rows = pairs(400)
    widths = [
        (found := effect_of(rows, prior=prior).difference).upper - found.lower
        for prior in ("default", "none")
    ]
    assert 1 < widths[0] / widths[1] < 1.03


def test_an_arm_with_no_events_where_it_is_thin_is_not_called_a_loss():
    # 0 of 40 at a rate of 5% happens one time in eight.
    cells = [("a", "control", 200, 3800), ("a", "new", 0, 40), ("b", "control", 100, 1900)]
    cells.append(("b", "new", 100, 1900))
    rows = pl.DataFrame(
        [
            (block, arm, y, n)
            for block, arm, *both in cells
            for y, n in zip((1, 0), both, strict=True)
        ],
        ["block", "arm", "y", "n"],
        orient="row",
    )
    assert effect_of(rows, count="n", prior="none").p_better < 0.001
    assert effect_of(rows, count="n").p_better > 0.05


def test_one_stratum_changes_nothing():
    rows = blocked().with_columns(block=pl.lit("all"))
    for metric in ("y", "y/orders", "p90(y)"):
        plain = effect_of(rows, metric, strata=None)
        assert effect_of(rows, metric).p_better == pytest.approx(plain.p_better)


def test_far_from_zero_keeps_its_digits():
    rows = blocked()
    moved = effect_of(rows.with_columns(pl.col("y") + 1e12))
    assert moved.p_better == pytest.approx(effect_of(rows).p_better, abs=1e-3)


def test_covariates_are_fitted_and_balanced_within_strata():
    # Pooled, this covariate would differ between the arms, as the blocks' splits do.
    rows = blocked().with_columns(pl.col("before") + 5 * (pl.col("block") == "c"))
    adjusted = effect_of(rows, adjust="before", method="gaussian")
    by_hand = classical(rows.with_columns(pl.col("y") - pl.col("before")))
    assert adjusted.gaussian_difference.scale == pytest.approx(by_hand[2], rel=0.01)
    assert adjusted.difference.median == pytest.approx(by_hand[1] - by_hand[0], abs=by_hand[2] / 10)


def test_clusters_are_the_units_of_their_strata():
    rows = blocked().with_row_index().with_columns(cluster=pl.col("index") // 5)
    totals = rows.group_by("arm", "block", "cluster").agg(pl.sum("y"), size=pl.len())
    clustered, ratio = effect_of(rows, cluster="cluster"), effect_of(totals, "y/size")
    assert (clustered.n, clustered.p_better) == (ratio.n, pytest.approx(ratio.p_better, abs=1e-4))


def test_copies_of_each_row_in_a_cluster_add_nothing_to_a_quantile():
    rows = blocked().with_row_index("cluster")
    rows = rows.with_columns(pl.col("y") + np.random.default_rng(0).random(rows.height))
    once = effect_of(rows, "median(y)").difference
    thrice = effect_of(pl.concat([rows] * 3), "median(y)", cluster="cluster").difference
    assert thrice.upper - thrice.lower == pytest.approx(once.upper - once.lower, rel=0.05)


def test_segments_and_caps_are_stratified_too():
    rows = blocked()
    result = finetti.compare(rows, metrics="y", strata="block", by="os", cap=9)
    for effect in result.effects[1:]:
        own = rows.filter(os=effect.segment)
        capped = classical(own.with_columns(pl.col("y").clip(None, 9)))
        assert (effect.observed_control, effect.observed) == pytest.approx(capped[:2])
        assert effect.uncapped.observed == pytest.approx(classical(own)[1])


def test_several_columns_are_crossed():
    rows = blocked()
    crossed = rows.with_columns(block=pl.col("block") + pl.col("os"))
    assert effect_of(rows, strata=["block", "os"]).observed == pytest.approx(classical(crossed)[1])


@pytest.mark.parametrize("metric", ["y", "median(y)"])
def test_strata_that_lack_an_arm_are_left_out_and_counted(metric):
    rows = blocked(sizes=SIZES | {"d": (30, 0)})
    result = finetti.compare(rows, metrics=metric, strata="block")
    (effect,), kept = result.effects, effect_of(rows.filter(pl.col("block") != "d"), metric)
    assert (effect.n_control, effect.p_better) == (1350, pytest.approx(kept.p_better))
    assert "left out: 1 of 4, with 30 units" in str(result)


@pytest.mark.parametrize("metric", ["y", "median(y)"])
def test_arms_that_share_no_stratum_are_not_compared(metric):
    result = finetti.compare(
        blocked(sizes={"a": (9, 0), "b": (0, 9)}), metrics=metric, strata="block"
    )
    assert result.effects[0].difference is None
    assert "2 of 2" in result.effects[0].notes[0].message


def test_a_segment_counts_the_strata_that_it_leaves_out():
    rows = blocked().filter((pl.col("block") + pl.col("os") + pl.col("arm")) != "axnew")
    _, x, z = finetti.compare(rows, metrics="y", strata="block", by="os").effects
    lost = rows.filter(block="a", os="x").height
    assert any(note.message.endswith(f"1 of 3, with {lost} units.") for note in x.notes)
    assert "strata_left_out" not in [note.code for note in z.notes]


def test_a_metric_that_only_the_strata_move_has_no_variation():
    rows = blocked().with_columns(y=0.1 + 0.7 * (pl.col("block") == "a"))
    assert [note.code for note in effect_of(rows).notes] == ["no_variation"]


def test_saved_shards_give_the_rows_result(tmp_path):
    rows = blocked()
    options = {"metrics": ["y", "y/orders"], "strata": ["block", "os"]}
    for at in range(2):
        finetti.sketch(rows[at::2], output=tmp_path / f"{at}.sketch", **options)
    merged = finetti.compare([tmp_path / "0.sketch", tmp_path / "1.sketch"])
    for ours, theirs in zip(merged.effects, finetti.compare(rows, **options).effects, strict=True):
        assert ours.observed == pytest.approx(theirs.observed)
        assert ours.p_better == pytest.approx(theirs.p_better, abs=1e-3)


def test_describe_predict_decide_and_portfolio_agree_with_compare():
    rows, options = blocked(), {"metrics": "y", "strata": "block"}
    control, new, _ = classical(rows)
    described = [arm.observed for arm in finetti.describe(rows, **options).arms]
    assert described == pytest.approx([control, new])
    (total,) = finetti.predict(rows, population=1000, **options).table
    assert total.expected_difference == pytest.approx(1000 * (new - control))
    assert total.total.median == pytest.approx(1000 * new, rel=0.002)
    assert f"{1000 * (new - control):.0f}" in str(finetti.decide(rows, population=1000, **options))
    tests = pl.concat(rows.with_columns(experiment=pl.lit(name)) for name in "pq")
    chances = [
        effect.p_better
        for effect in finetti.portfolio(tests, experiment="experiment", **options).effects
    ]
    assert chances == pytest.approx([effect_of(rows).p_better] * 2)


def test_a_plan_counts_only_the_variance_within_strata():
    rows = blocked(sizes=dict.fromkeys("abc", (2000, 2000)), lift=0)
    plain, within = (
        finetti.plan(rows, metrics="y", strata=strata, lift="3%", seed=0).sizes[0].units
        for strata in (None, "block")
    )
    share = rows.select((pl.col("y") - pl.mean("y").over("block")).var() / pl.var("y")).item()
    assert within / plain == pytest.approx(share, rel=0.12)


def test_check_simulates_the_units_within_their_strata():
    found = finetti.check(pairs(200), metrics="y", strata="block", lift="1%", runs=200, seed=0)
    # Unpaired, a lift of 1% is half a standard error, and paired it is five.
    assert found.checks[0].power.rate > 0.9


def test_borrowed_groups_are_weighted_to_the_experiments_strata():
    rows = blocked(lift=0)
    past = [
        blocked(seed, {"a": (100, 0), "b": (100, 0), "c": (2000, 0)}).with_columns(arm=pl.lit(name))
        for seed, name in enumerate(["may", "june", "july"], 1)
    ]
    partial = past[0].filter(block="c").with_columns(arm=pl.lit("april"))
    options = {"metrics": "y", "strata": "block", "treatment": "new", "control": "control"}
    result = finetti.borrow(
        pl.concat([rows, *past, partial]), pool=["april", "may", "june", "july"], **options
    )
    borrowed, alone = result.effects
    assert sorted(result.pool) == ["july", "june", "may"]
    assert alone.p_better == pytest.approx(effect_of(rows).p_better)
    # The true mean in this mix is 4.92, and in the past groups' own mix 6.7.
    assert borrowed.posterior_control.quantile(0.5) == pytest.approx(4.92, abs=0.15)
    assert borrowed.posterior_control.sd < alone.posterior_control.sd


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"strata": "arm"}, OptionError, "--arm and --strata"),
        ({"cluster": "block"}, OptionError, "names what was randomized"),
        ({"cluster": "pair"}, DataError, "clusters have more than one value of 'block'"),
        ({"unit": "pair"}, DataError, "units have more than one value of 'block'"),
    ],
)
def test_strata_that_cannot_be_are_refused(options, error, words):
    rows = blocked().with_columns(pair=pl.col("arm") + pl.col("os"))
    with pytest.raises(error, match=words):
        effect_of(rows, arm="arm", **options)
