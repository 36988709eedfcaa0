"""Awkward but ordinary experiments."""

import dataclasses
import json
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from scipy import stats

import finetti

BASE = np.random.default_rng(0).integers(0, 100, (2, 400)).astype(float)


def compare(treatment, control, others=None, /, **options):
    return finetti.compare({"new": treatment, "control": control, **(others or {})}, **options)


def effect_of(*arms, **options):
    return next(e for e in compare(*arms, **options).effects if e.arm == "new")


def events(k, n=1000):
    return (np.arange(n) < k).astype(float)


def codes(result):
    return [note.code for note in result.notes]


def ends(estimate):
    return np.array([estimate.lower, estimate.median, estimate.upper])


def test_one_conversion_against_none_is_no_certain_win():
    effect = effect_of(events(1), events(0))
    assert effect.p_better == pytest.approx(0.5 + 1 / np.pi, abs=1e-3)
    assert effect.lift is None
    assert {"few_events", "no_lift"} <= set(codes(effect))


def test_no_conversions_in_the_treatment_leave_lift_above_minus_100_percent():
    lift = effect_of(events(0), events(20)).lift
    assert -1 < lift.lower < lift.upper < 0


@pytest.mark.parametrize("value", [0.0, 0.1, 1e9])
@pytest.mark.parametrize("method", ["exact", "gaussian", "bootstrap"])
def test_a_constant_metric_gives_no_probability_and_no_verdict(value, method):
    result = compare(np.full(50, value), np.full(60, value), method=method)
    assert (result.effects[0].p_better, result.verdict.decision) == (None, "withheld")
    assert codes(result.effects[0]) == ["no_variation"]


@pytest.mark.parametrize("method", ["exact", "gaussian", "bayesian-bootstrap", "bootstrap"])
def test_arms_that_are_constant_but_unlike_still_compare(method):
    effect = effect_of(np.full(50, 3.0), np.full(50, 2.0), prior="none", method=method)
    assert effect.p_better == 1
    assert ends(effect.lift) == pytest.approx(0.5)


def test_a_negative_control_mean_gives_lift_the_sign_of_the_difference():
    noise = np.tile([-1.0, 1.0], 500)
    effect = effect_of(noise - 5, noise - 10)
    assert effect.lift.median == pytest.approx(0.5, abs=0.002)
    assert effect.p_better > 0.999


def test_a_control_mean_of_either_sign_gives_no_lift():
    effect = effect_of(BASE[0] - 40, BASE[1] - BASE[1].mean() + 1)
    assert (effect.lift, codes(effect)) == (None, ["no_lift"])
    assert effect.difference.lower < effect.difference.upper


@pytest.mark.parametrize(
    ("convert", "scale"),
    [
        (lambda x: x + 1e9, 1),
        (lambda x: x * 1e-12, 1e-12),
        (lambda x: x.astype(np.int64) + 4 * 10**18, 1),
        (lambda x: x.astype(np.int64) * 4 * 10**16, 4e16),
        (lambda x: (x * 2e7).astype(np.int32), 2e7),
        (lambda x: x.astype(np.uint8), 1),
        (lambda x: x.astype(np.float32), 1),
        (lambda x: pl.Series([Decimal(int(v)) / 100 for v in x]), 0.01),
    ],
)
def test_shifts_scales_and_types_leave_the_difference_alone(convert, scale):
    plain, changed = effect_of(*BASE), effect_of(*map(convert, BASE))
    assert ends(changed.difference) / scale == pytest.approx(ends(plain.difference), abs=1e-3)
    assert changed.p_better == pytest.approx(plain.p_better, abs=1e-5)


def test_a_whale_is_named_with_the_lift_without_it():
    effect = effect_of(np.append(BASE[0], 123456), BASE[1])
    (message,) = [note.message for note in effect.notes if note.code == "one_value_dominates"]
    assert "123,456" in message
    assert f"{BASE[0].mean() / BASE[1].mean() - 1:+.1%}" in message


def test_the_t_test_is_called_out_where_it_misleads():
    rng = np.random.default_rng(1)
    large = rng.lognormal(0, 2.5, 30_000) * (rng.random(30_000) < 0.3)
    assert "gaussian_disagrees" in codes(effect_of(np.minimum(large[:300], 200), large))
    assert codes(effect_of(*BASE)) == []


def test_a_proportional_numerator_has_no_variation():
    y = np.random.default_rng(2).lognormal(0, 2, 500)
    table = pl.DataFrame({"arm": np.arange(500) % 2, "x": 0.1 * y, "y": y})
    effect = finetti.compare(table, arm="arm", metrics=["x/y"]).effects[0]
    assert (codes(effect), effect.observed) == (["no_variation"], pytest.approx(0.1))


def test_a_foregone_conclusion_has_a_finite_loss():
    effect = effect_of(2 + 1e-9 * BASE[0], 1 + 1e-9 * BASE[1], prior="none")
    assert (effect.expected_loss, effect.expected_loss_control) == (0, pytest.approx(1))
    assert effect.p_better == pytest.approx(1)


def test_lower_is_better_flips_the_chance_and_the_loss_but_not_the_lift():
    plain = compare(BASE[0] + 9, BASE[1])
    flipped = compare(BASE[0] + 9, BASE[1], lower_is_better=plain.effects[0].metric)
    a, b = plain.effects[0], flipped.effects[0]
    assert (b.p_better, b.p_best) == pytest.approx((1 - a.p_better, a.p_best_control))
    assert (b.expected_loss, b.lift) == (a.expected_loss_control, a.lift)
    assert (plain.verdict.decision, flipped.verdict.decision) == ("ship", "do not ship")
    assert (a.discovery, b.discovery) == ("win", "loss")


def test_expected_losses_differ_by_the_observed_difference_on_a_lopsided_split():
    values = np.random.default_rng(3).lognormal(0, 2, 5000)
    effect = effect_of(values[:100], values[100:])
    gain = effect.expected_loss_control - effect.expected_loss
    assert gain == pytest.approx(effect.observed - effect.observed_control)


@pytest.mark.parametrize("method", ["exact", "bayesian-bootstrap"])
def test_a_third_arm_with_a_whale_changes_only_the_chance_of_being_best(method):
    options = {"method": method, "seed": 0, "draws": 2000}
    alone = effect_of(*BASE, **options)
    result = compare(*BASE, {"other": np.append(BASE[0], 1e12)}, **options)
    among = result.effects[0]
    assert ends(among.lift) == pytest.approx(ends(alone.lift), abs=1e-6)
    assert among.p_best + among.p_best_control + result.effects[1].p_best == pytest.approx(1)
    assert "best_of_all_arms" in codes(result)


def test_an_arm_of_one_row_is_shown_and_changes_nothing():
    alone, result = compare(*BASE), compare(*BASE, {"Total": [BASE.sum()]})
    total, new = sorted(result.effects, key=lambda effect: effect.n)
    assert (total.observed, total.p_better, codes(total)) == (BASE.sum(), None, ["one_unit"])
    assert new.p_best == pytest.approx(alone.effects[0].p_best, abs=1e-6)
    assert (result.sample_ratio, result.notes) == (alone.sample_ratio, alone.notes)


@pytest.mark.parametrize(
    ("labels", "control"), [(["B", "CONTROL"], "CONTROL"), ([1, 0], "0"), ([True, False], "false")]
)
def test_the_control_is_found_by_its_label(labels, control):
    table = pl.DataFrame({"arm": labels * 5, "x": range(10)})
    assert (
        finetti.compare(table, arm="arm", metrics="x").effects[0].control.lower() == control.lower()
    )


@pytest.mark.parametrize("labels", [["A", "B"], [0, 1, 2]])
def test_the_control_is_never_guessed(labels):
    table = pl.DataFrame({"arm": labels * 6, "x": range(6 * len(labels))})
    with pytest.raises(finetti.FinettiError, match=f"--control.*'{labels[-1]}'"):
        finetti.compare(table, arm="arm", metrics="x")


def test_an_unplanned_split_raises_the_alarm_and_a_planned_one_does_not():
    arms = BASE[0][:100], BASE[1]
    alarmed, planned = compare(*arms), compare(*arms, split="control=80%, new=20%")
    assert alarmed.verdict.decision == "withheld"
    assert "--split" in alarmed.notes[0].message
    assert (planned.sample_ratio.p_value, planned.notes) == (1, ())


@pytest.mark.parametrize(("small", "large", "share"), [(4880, 5120, 0.5), (130, 9870, 0.01)])
def test_the_sample_ratio_test_is_near_the_exact_one(small, large, share):
    split = {"new": share, "control": 1 - share}
    found = compare(events(9, small), events(9, large), split=split).sample_ratio.p_value
    assert found == pytest.approx(stats.binomtest(small, small + large, share).pvalue, rel=0.2)


def test_a_tiny_planned_share_raises_few_false_alarms():
    def alarms(small):
        arms = np.ones(small), events(9, 200 - small)
        return not compare(*arms, split="new=0.1,control=99.9").sample_ratio.passed

    first = next(small for small in range(1, 20) if alarms(small))
    assert 1e-5 < stats.binom.sf(first - 1, 200, 0.001) < 0.001


@pytest.mark.parametrize(("size", "passed"), [(50, True), (10, False)])
def test_merged_experiments_are_each_checked_on_their_own(size, passed):
    sketches = [
        finetti.sketch({"control": BASE[0][:n], "new": BASE[1][:k]}, name=name)
        for name, n, k in (("large", 400, 400), ("small", 50, size))
    ]
    ratio = finetti.compare(sketches, control="large/control").sample_ratio
    assert (ratio.passed, ratio.expected["large/new"]) == (passed, 400)


def adjusted(x, before, **options):
    table = pl.DataFrame({"arm": np.arange(len(x)) % 2, "x": x, "before": before})
    return finetti.compare(table, arm="arm", metrics="x", **options).effects[0]


@pytest.mark.parametrize("kept", [0, 1, 20])
def test_a_covariate_that_one_arm_lacks_adjusts_nothing(kept):
    before = BASE.ravel().copy()
    x = before + np.random.default_rng(7).normal(0, 9, 800)
    before[1 + 2 * kept :: 2] = np.nan
    effect = adjusted(x, before, adjust="before")
    assert (codes(effect), effect.variance_reduction) == (["covariate_set_aside"], 0)
    assert ends(effect.difference) == pytest.approx(ends(adjusted(x, before).difference), abs=0.01)


def test_a_covariate_that_cannot_help_is_named_as_the_cause():
    x = BASE.ravel()
    for rows, before, words in ((8, x**2, "too few"), (800, 0 * x, "not vary"), (800, x, "itself")):
        notes = adjusted(x[:rows], before[:rows], adjust="before").notes
        assert any(words in note.message for note in notes)


def test_gaussian_intervals_that_disagree_about_zero_get_a_note():
    noise = np.tile([-1.0, 1.0], 200)
    effect = effect_of(2.4 + 20 * noise, 0.2 + noise, method="gaussian")
    assert effect.lift.lower < 0 < effect.difference.lower
    assert codes(effect) == ["gaussian_lift"]


def test_a_tie_in_the_bootstrap_is_no_win():
    effect = effect_of(events(3), events(0), method="bootstrap", draws=100_000, seed=0, level=0.94)
    assert effect.p_equal == pytest.approx(stats.binom.pmf(0, 1000, 0.003), abs=0.003)
    assert (effect.difference.lower, effect.discovery) == (0, None)


def test_a_summary_of_constant_but_unlike_arms_compares_as_its_rows_do():
    table = pl.DataFrame({"arm": ["control", "new"], "n": 50, "mean": [2.0, 3.0], "sd": 0.0})
    assert finetti.compare(table).effects[0].lift.median == 0.5


def test_a_planned_arm_with_no_rows_raises_the_alarm():
    result = compare(*BASE, split={"control": 1, "new": 1, "lost": 1})
    assert not result.sample_ratio.passed
    assert "'lost' has 0 units" in result.notes[0].message


def test_one_small_tail_among_many_metrics_is_no_discovery():
    noise = np.tile([-1.0, -1.0, 1.0, 1.0], 100)
    arm = np.arange(400) % 2
    table = pl.DataFrame(
        {"arm": arm, "real": noise + 0.22 * arm} | {f"m{i}": noise for i in range(9)}
    )
    alone = finetti.compare(table, arm="arm", metrics=["real"]).effects[0]
    among = finetti.compare(table, arm="arm", metrics=table.columns[:0:-1]).effects[-1]
    assert (alone.discovery, among.discovery) == ("win", None)


@pytest.mark.parametrize(
    "options",
    [
        {"level": 95},
        {"method": "mcmc"},
        {"draws": 0},
        {"draws": 10**9},
        {"seed": -1},
        {"control": "nobody"},
        {"lower_is_better": "nothing"},
        {"split": "50/50"},
        {"split": "new=1,other=1"},
        {"split": {"new": 0, "control": 1}},
        {"metric": "x"},
        {"method": "gaussian", "prior": "beta:1,1"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(finetti.FinettiError, match=next(iter(options)).replace("_", "-")):
        compare(*BASE, **options)


def test_seed_zero_is_a_seed_and_no_seed_is_reported():
    runs = [compare(*BASE, method="bootstrap", draws=500, seed=seed) for seed in (0, 0, 1, None)]
    assert runs[0].to_dict() == runs[1].to_dict() != runs[2].to_dict()
    again = compare(*BASE, method="bootstrap", draws=500, seed=runs[3].settings["seed"])
    assert again.effects == runs[3].effects


def test_results_are_frozen_repeatable_and_strict_json():
    result = compare(*BASE)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == compare(*BASE).to_dict()
    assert result.to_polars()["lift_median"][0] == result.effects[0].lift.median
    assert result.to_pandas()["p_better"][0] == result.effects[0].p_better
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.effects[0].p_better = 1


def segmented(lifts, rng, n=3000):
    arm = np.arange(n) % 2
    return pl.concat(
        pl.DataFrame(
            {"arm": arm, "x": rng.exponential((1 + i) * (1 + lift * arm)), "s": f"s{i:02}"}
        )
        for i, lift in enumerate(lifts)
    )


def test_each_segment_is_what_its_rows_alone_give():
    table = segmented([0.1, 0.1, 0.3], np.random.default_rng(4))
    for effect in finetti.compare(table, arm="arm", metrics="x", by="s").effects:
        rows = table if effect.segment is None else table.filter(s=effect.segment)
        alone = finetti.compare(rows, arm="arm", metrics="x").effects[0]
        assert ends(effect.lift) == pytest.approx(ends(alone.lift), abs=1e-5)


def test_shrinkage_pools_a_shared_lift_and_finds_a_planted_one():
    rng = np.random.default_rng(5)
    same, planted = (
        finetti.compare(segmented([0.1] * 19 + [last], rng), arm="arm", metrics="x", by="s")
        for last in (0.1, 0.6)
    )
    raw, shrunk = np.array([(e.lift.median, e.shrunk.estimate.median) for e in same.effects[1:]]).T
    assert np.abs(shrunk - 0.1).mean() < np.abs(raw - 0.1).mean() / 2
    assert not any(e.shrunk.differs for e in same.effects[1:])
    assert [e.segment for e in planted.effects[1:] if e.shrunk.differs] == ["s19"]
    assert same.heterogeneity[0].p_differ < 0.9 < planted.heterogeneity[0].p_differ


def test_a_segment_whose_lift_may_pass_minus_100_percent_does_not_drag_the_others():
    table = segmented([0.5] * 30, np.random.default_rng(8), n=60)
    refund = pl.DataFrame({"arm": [0, 0, 0, 1, 1, 1], "x": [9.0, 9, 8, -4, 9, 9], "s": "t"})
    without, with_it = (
        finetti.compare(rows, arm="arm", metrics="x", by="s", prior="none", level=0.999).effects
        for rows in (table, pl.concat([table, refund]))
    )
    assert with_it[-1].lift.lower < -1
    before, after = (
        np.mean([e.shrunk.estimate.median for e in effects[1:31]]) for effects in (without, with_it)
    )
    assert after == pytest.approx(before, abs=0.03)


def test_odd_segments_say_why_and_cost_the_others_nothing():
    odd = pl.DataFrame(
        {
            "arm": [1, 1, 0, 0, 1, 1, 0, 0, 1, 1],
            "x": [1.0, 2, 1, 2, 3, 5, 0, 0, 4, 0],
            "s": ["lacks", "lacks", None, None, None, None, "zero", "zero", "zero", "zero"],
        }
    )
    table = pl.concat([segmented([0.1, 0.1], np.random.default_rng(6)), odd])
    found = {e.segment: e for e in finetti.compare(table, arm="arm", metrics="x", by="s").effects}
    assert (codes(found["lacks"]), found["lacks"].observed) == (["empty_arm"], 1.5)
    assert found["(missing)"].observed == 4
    assert (found["zero"].shrunk.scale, found["s00"].shrunk.scale) == ("difference", "lift")


@pytest.mark.parametrize("level", [0.3, -3e7, 1e9])
@pytest.mark.parametrize("steps", [([0] * 40, [1] * 40), ([0, 0, 1] * 20, [0, 1, 2] * 20)])
def test_values_that_differ_only_by_rounding_show_no_variation(level, steps):
    old, new = (level + np.spacing(level) * np.array(each) for each in steps)
    (effect,) = finetti.compare({"control": old, "new": new}).effects
    assert effect.p_better is None and effect.notes[0].code == "no_variation"


@pytest.mark.parametrize("level", [1e12, 1e15, 4e15])
def test_rare_events_on_top_of_a_huge_level_are_still_events(level):
    old, new = np.arange(200) < 3, np.arange(200) < 11
    plain, raised = (
        finetti.compare({"control": base + old, "new": base + new}).effects[0]
        for base in (0.0, level)
    )
    assert raised.p_better == pytest.approx(plain.p_better, abs=1e-4)
