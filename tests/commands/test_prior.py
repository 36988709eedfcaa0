"""The default prior, against its rule worked out from the rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import finetti
from finetti.stats.dirichlet.prior import DefaultPrior
from finetti.stats.dirichlet.units import CountedUnits
from tests import row_by_row
from tests.commands.test_accuracy import effect_of, frame, orders

SHAPES = {
    "normal": lambda rng, n: rng.normal(10, 2, n),
    "counts": lambda rng, n: 1.0 * rng.poisson(20, n),
    "ratings": lambda rng, n: 1.0 * rng.binomial(7, 0.5, n),
    "revenue": lambda rng, n: rng.lognormal(3, 2, n) * (rng.random(n) < 0.3),
}


def units(values):
    return np.column_stack([values, np.ones(len(values))]).astype(float)


def posterior_means(*arms):
    priors = row_by_row.default_prior([units(arm) for arm in arms])
    return [
        (arm.sum() + masses.mean(axis=0) @ points[:, 0]) / (len(arm) + masses[0].sum())
        for arm, (points, masses) in zip(arms, priors, strict=True)
    ]


def test_a_small_arm_is_granted_the_mean_beyond_its_extreme():
    small, large = np.tile([0.0, 4.0], 250), np.r_[np.tile([0.0, 4.0], 2248), 10, 20, 30, 100]
    # Half an observation at (10 + 20 + 30 + 1.5 * 100) / 4.5, and half at zero.
    expected = (1000 + 0.5 * 210 / 4.5) / 501
    assert effect_of(frame(small, large)).posterior.mean == pytest.approx(expected)


values = st.lists(st.integers(-50, 50), min_size=2, max_size=6)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(values, values, st.sampled_from([0, 7, 1000]))
def test_the_points_follow_the_rule(first, second, gap):
    arms = np.array(first), np.array(second) + gap
    found = DefaultPrior.of([CountedUnits.each(arm) for arm in arms])
    for arm, (points, masses) in enumerate(row_by_row.default_prior([units(a) for a in arms])):
        assert found.atoms(arm).values == pytest.approx(points[:, 0])
        assert found.masses().mean(axis=0) == pytest.approx(masses.mean(axis=0))


def test_each_of_several_arms_gets_the_mean_beyond_its_own_extreme():
    arms = [CountedUnits.each(arm) for arm in ([0, 1, 40], [0, 2], [0, 3, 10])]
    tops = DefaultPrior.of(arms).values[:, 0, 1]
    assert tops == pytest.approx([40, (3 + 10 + 1.5 * 40) / 3.5, 40])


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_bin_that_straddles_the_extreme_moves_the_mean_by_little(shape, shards):
    # A bin that holds many whole numbers cannot tell how many of its units tie with the extreme.
    sds = 0.02 if shape == "counts" else 0.005
    rng = np.random.default_rng(0)
    for _ in range(5):
        small, large = SHAPES[shape](rng, 40), SHAPES[shape](rng, 4000)
        parts = [frame(small[i::shards], large[i::shards]) for i in range(shards)]
        sketches = [finetti.sketch(part, arm="arm", metrics="x") for part in parts]
        found = finetti.compare(sketches).effects[0].posterior
        assert found.mean == pytest.approx(posterior_means(small, large)[0], abs=sds * found.sd)


@pytest.mark.parametrize("sizes", [(4, 4), (30, 30), (2000, 2000), (50, 950), (950, 50)])
@pytest.mark.parametrize("means", [(1e6, 10), (10, 1e6)])
def test_arms_that_do_not_overlap_keep_their_observed_lift(sizes, means):
    rng = np.random.default_rng(1)
    t, c = (rng.normal(mean, 1, n) for mean, n in zip(means, sizes, strict=True))
    effect = effect_of(frame(t, c))
    assert effect.lift.lower < t.mean() / c.mean() - 1 < effect.lift.upper
    assert effect.difference.lower < t.mean() - c.mean() < effect.difference.upper


def test_ratios_that_are_far_apart_keep_their_observed_lift():
    rng = np.random.default_rng(2)
    for _ in range(30):
        t, c = np.array(orders(rng, 200), float), np.array(orders(rng, 200), float)
        effect = effect_of(frame(t * [[1e5], [1]], c, "xy"), "x/y")
        assert effect.lift.lower < effect.observed / effect.observed_control - 1 < effect.lift.upper


def test_an_arm_with_no_events_is_granted_the_other_arms():
    none, some = np.zeros(1000), np.r_[np.zeros(950), np.full(50, 80.0)]
    assert effect_of(frame(none, some)).posterior.mean == pytest.approx(40 / 1001)


def test_expected_gains_leave_out_the_priors_pull():
    rng = np.random.default_rng(3)
    small, large = SHAPES["revenue"](rng, 100), SHAPES["revenue"](rng, 5000)
    effect, gain = effect_of(frame(small, large)), small.mean() - large.mean()
    assert effect.difference.mean > gain + 1
    assert effect.expected_loss_control - effect.expected_loss == pytest.approx(gain)


def test_a_small_holdout_on_revenue_can_be_shown_to_lose(public_data):
    result = finetti.check(
        public_data("hillstrom.csv"),
        metrics="spend",
        split="control=2,new=98",
        lift="200%",
        seed=0,
    )
    default = result.checks[0]
    assert default.power.rate >= 0.55
    assert default.false_alarms.rate <= 0.065


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("metric", ["x", "x/visits"])
def test_a_refund_that_drags_the_slope_is_not_lost_among_blurred_extremes(seed, metric):
    rng, rows = np.random.default_rng(seed), 20_000
    before = rng.lognormal(0, 1, rows)
    x, arm = rng.exponential(1, rows) * before**0.5, rng.integers(0, 2, rows)
    refund = before.argsort()[rng.integers(0.9 * rows, rows)]
    arm[refund], x[refund] = 1, -1.5 * rows
    units = {"arm": arm, "x": x, "before": before, "visits": 1 + rng.poisson(3, rows)}
    (effect,) = finetti.compare(units, arm="arm", metrics=metric, adjust="before").effects
    # The refund is nearly all the variance. Its arm holds it 1.5 times and the other 0.5 times, so
    # the first one's share of it is Beta(1.5, 0.5), which is under a half with this chance.
    assert effect.p_better == pytest.approx(0.5 - 1 / np.pi, abs=0.03)


def one_arm_without_events(seed, events):
    """Only the larger arm has events, which a covariate foretells."""
    rng, at = np.random.default_rng(seed), np.arange(600)
    x = np.where(at >= 600 - events, rng.lognormal(3, 1, 600), 0)
    visits = 1 + rng.poisson(3, 600)
    other, before, hint = rng.normal(size=(3, 600)) + np.array([0 * x, x / 2, x > 0])
    columns = {"visits": visits, "other": other, "before": before, "hint": hint, "block": at % 2}
    return pl.DataFrame({"arm": at < 60, "x": x, "refund": -x, "stayed": x == 0, **columns})


def with_whale(visits, at):
    """The runner-up is in the other arm, since bins blur which others would lie beyond it."""
    return visits.clone().scatter(100 if at < 60 else 0, 40).scatter(at, 10**6)


@pytest.mark.parametrize("adjust", [None, "before"])
@pytest.mark.parametrize("whale", [5, 100], ids=["with no events", "with the event"])
@pytest.mark.parametrize("metric", ["x", "refund"])
def test_both_arms_are_granted_a_whale_denominator_beside_no_events(metric, whale, adjust):
    rows = one_arm_without_events(0, 1)
    rows = rows.with_columns(with_whale(rows["visits"], whale))
    (effect,) = finetti.compare(rows, arm="arm", metrics=f"{metric}/visits", adjust=adjust).effects
    arms = [rows.filter(arm=each).select(metric, "visits").to_numpy().T for each in (True, False)]
    new, old = row_by_row.pair(*arms, rng=np.random.default_rng(0))
    assert effect.p_better == pytest.approx((new > old).mean(), abs=0.012)
    assert 0.05 < effect.p_better < 0.95


def test_rare_events_over_a_whale_denominator_give_few_false_alarms():
    rng, at = np.random.default_rng(0), np.arange(400 * 100)
    visits = np.where(at % 100 == 0, 10**6, 1 + rng.poisson(3, at.size))
    x = rng.lognormal(3, 1, at.size) * (rng.random(at.size) < 0.015)
    rows = {"arm": rng.integers(2, size=at.size), "run": at // 100, "x": x, "visits": visits}
    _, *runs = finetti.compare(rows, arm="arm", metrics="x/visits", by="run").effects
    assert np.mean([abs((run.p_better or 0.5) - 0.5) > 0.475 for run in runs]) < 0.05


@pytest.mark.parametrize(("seed", "events"), [(0, 1), (1, 2), (2, 5), (3, 30)])
def test_covariates_put_no_zeros_beyond_a_ratios_arm_with_no_events(seed, events):
    rows = one_arm_without_events(seed, events)
    (effect,) = finetti.compare(rows, arm="arm", metrics="x/visits", adjust="before").effects
    arms = [rows.filter(arm=each).select("x", "visits").to_numpy().T for each in (True, False)]
    new, old = row_by_row.pair(*arms, rng=np.random.default_rng(0))
    assert effect.posterior.mean == pytest.approx(new.mean(), rel=0.06)
    assert effect.p_better == pytest.approx((new > old).mean(), abs=0.012)


@pytest.mark.parametrize(
    "options",
    [
        {"metrics": "x"},
        {"metrics": "x/with_whale"},
        {"metrics": "x/with_whale", "adjust": "other"},
        {"metrics": "refund/visits"},
        {"metrics": "stayed", "adjust": ["other", "hint"]},
        {"metrics": "x/visits", "strata": "block"},
        {"metrics": "x", "cluster": "pair"},
        {"metrics": "x + 5"},
        {"metrics": "(x + 5 * visits) / visits"},
        {"metrics": "(0.1 * visits - x) / visits", "strata": "block"},
        {"metrics": "x + 1e6", "cluster": "pair"},
        {"metrics": "stayed", "adjust": ["other", "hint"], "cluster": "pair"},
    ],
    ids=str,
)
def test_beside_an_arm_with_one_outcome_covariates_change_nothing(options):
    rows = one_arm_without_events(0, 12).with_columns(pair=np.arange(600) // 2)
    rows = rows.with_columns(with_whale=with_whale(rows["visits"], 100))
    options = {"arm": "arm", "adjust": ["other", "before"]} | options
    found, plain = (finetti.compare(rows, **options | o).effects[0] for o in ({}, {"adjust": None}))
    assert found.posterior.mean == pytest.approx(plain.posterior.mean, abs=plain.posterior.sd / 50)
    assert found.p_better == pytest.approx(plain.p_better, abs=0.005)


@pytest.mark.parametrize("constant", [5, 1e6, 1e6 + 0.1, -1e9 / 3])
def test_a_constant_added_to_clusters_with_rare_events_changes_no_chance(constant):
    rows = one_arm_without_events(0, 3)
    rows = rows.with_columns(town=2 * (np.arange(600) ** 2 // 1500) + rows["arm"].to_numpy())
    near, far = (
        finetti.compare(rows.with_columns(pl.col("x") + c), arm="arm", metrics="x", cluster="town")
        for c in (0, constant)
    )
    assert far.effects[0].p_better == pytest.approx(near.effects[0].p_better, abs=0.005)


@pytest.mark.parametrize("metric", ["x", "x/visits"])
@pytest.mark.parametrize("whale", [1e7, 1e10])
def test_an_arm_that_varies_is_not_taken_for_flat_beside_a_whale(whale, metric):
    rng, at = np.random.default_rng(0), np.arange(24)
    x, visits = np.r_[rng.exponential(1, 23), whale], 1 + rng.poisson(3, 24)
    rows = {"arm": at < 5, "x": x, "visits": visits, "before": rng.normal(size=24)}
    found, plain = (
        finetti.compare(rows, arm="arm", metrics=metric, adjust=adjust).effects[0]
        for adjust in ("before", None)
    )
    assert not found.variance_reduction
    assert found.p_better == pytest.approx(plain.p_better, abs=0.005)


def test_rounding_in_a_ratios_bins_puts_no_unit_beyond_an_arm_with_no_events():
    """The other segments' events give the bins a slope, so only their sums show who has none."""
    rng, (run, at) = np.random.default_rng(0), np.divmod(np.arange(200 * 1000), 1000)
    is_event = np.where(run % 4 == 0, np.isin(at, (1, 3)), rng.random(at.size) < 0.02)
    visits = rng.lognormal(1, 1, at.size)
    rows = {"arm": at % 2, "run": 1000 + run, "x": 20.0 * is_event, "visits": visits}
    plain, shifted = (
        finetti.compare(rows, arm="arm", metrics=metric, by="run").effects[1::4]
        for metric in ("x / visits", "(x + 0.3 * visits) / visits")
    )
    assert [e.p_better for e in shifted] == pytest.approx([e.p_better for e in plain], abs=0.003)


def test_no_value_dominates_where_each_arm_has_one_ratio():
    arm, items = np.arange(300) % 2, np.random.default_rng(0).lognormal(0, 1.5, 300)
    rows = {"arm": arm, "paid": (9.99 + arm) * items, "items": items}
    (effect,) = finetti.compare(rows, arm="arm", metrics="paid/items").effects
    assert effect.p_better > 0.99
    assert "one_value_dominates" not in [note.code for note in effect.notes]
