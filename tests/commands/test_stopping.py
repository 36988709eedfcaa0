"""One rule holds the verdict, the guardrails, the wins and the intervals, so that all agree."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import finetti
from finetti.inference.judging.verdict import conclude
from finetti.spec.inference import VerdictSpec
from tests.commands.acting import conversions, squeezed_whales, summary
from tests.commands.test_verdict import effect

RULES = [{}, {"sequential": True}, {"planned_units": 80_000}, {"planned_units": 40_000, "looks": 5}]


def concluded(*effects, **options):
    return conclude(effects, VerdictSpec(**options), withheld=None)


def scored(score, n=10_000, **options):
    """A comparison whose difference is so many standard errors."""
    table = summary(control=(n, 10, 10), new=(n, 10 + score * 10 * np.sqrt(2 / n), 10))
    return finetti.compare(table, **options)


@settings(max_examples=60)
@given(st.floats(-0.07, 0.07), st.floats(-0.07, 0.07), st.sampled_from(RULES), st.booleans())
def test_the_verdict_the_wins_and_the_interval_agree(lift, other, rule, falls):
    verdict, (first, _) = concluded(
        effect(lift, lower_is_better=falls), effect(other, "orders"), **rule
    )
    sign = -1 if falls else 1
    worst, best = sorted([sign * first.lift.lower, sign * first.lift.upper])
    expected = ("ship", "win") if worst > 0 else ("undecided", None)
    assert (verdict.decision, first.discovery) == (
        ("do not ship", "loss") if best < 0 else expected
    )


@settings(max_examples=60)
@given(st.lists(st.floats(-0.05, 0.05), min_size=1, max_size=8), st.sampled_from(RULES))
def test_a_guardrail_at_zero_is_broken_just_when_it_is_a_loss(lifts, rule):
    guarded = [effect(lift, f"m{i}") for i, lift in enumerate(lifts)]
    rails = [f"{each.metric}>=0" for each in guarded]
    verdict, (_, *marked) = concluded(effect(0.1), *guarded, guardrails=rails, **rule)
    broken = [each.status == "broken" for each in verdict.guardrails]
    assert broken == [each.discovery == "loss" for each in marked]


@given(st.lists(st.floats(-0.04, 0.04), min_size=2, max_size=20))
def test_later_metrics_are_discovered_as_by_scipy(lifts):
    _, marked = concluded(*(effect(lift, f"m{i}") for i, lift in enumerate(lifts)))
    adjusted = stats.false_discovery_control(2 * stats.norm.sf(np.abs(lifts) / 0.01))
    assert [bool(each.discovery) for each in marked[1:]] == (adjusted[1:] < 0.05).tolist()


def test_a_win_short_of_the_smallest_lift_is_not_listed():
    verdict, marked = concluded(effect(0.03), effect(0.0, "orders"), min_lift="8%")
    assert (verdict.decision, marked[0].discovery) == ("do not ship", None)


def test_a_withheld_verdict_lists_no_wins_and_keeps_no_guardrail():
    result = finetti.compare(
        conversions(control=(100, 1000), new=(150, 700)), guardrails="value>-1%"
    )
    assert (result.verdict.decision, result.effects[0].discovery) == ("withheld", None)
    assert [each.status for each in result.verdict.guardrails] == ["open"]


def test_five_losses_are_do_not_ship():
    verdict, marked = concluded(*(effect(-0.021, arm=arm) for arm in "abcde"))
    assert verdict.decision == "do not ship"
    assert [each.discovery for each in marked] == ["loss"] * 5


def test_ten_untouched_guardrails_break_no_more_often_than_one():
    runs, rails = 600, [f"m{i}>=0" for i in range(10)]
    stopped = 0
    for lifts in np.random.default_rng(0).normal(0, 0.01, (runs, 10)):
        guarded = (effect(lift, f"m{i}") for i, lift in enumerate(lifts))
        stopped += concluded(effect(0.1), *guarded, guardrails=rails)[0].decision == "do not ship"
    assert stopped / runs < 0.025 + 3 * np.sqrt(0.025 / runs)


def test_each_guardrail_has_a_status_for_each_arm():
    wins = [effect(0.1, arm=arm) for arm in "abc"]
    slow = [
        effect(lift, "latency", arm) for arm, lift in zip("abc", (-0.1, 0.02, 0.3), strict=True)
    ]
    verdict, _ = concluded(*wins, *slow, guardrails="latency<+2%")
    assert [(g.arm, g.guardrail, g.status) for g in verdict.guardrails] == [
        ("a", "latency<+2%", "kept"),
        ("b", "latency<+2%", "open"),
        ("c", "latency<+2%", "broken"),
    ]


def test_a_cap_does_not_hide_harm():
    rows = squeezed_whales().with_columns(other=pl.col("arm") == "new")
    result = finetti.compare(rows, metrics=["value", "other"], cap="p95")
    first = result.effects[0]
    assert first.lift.lower > 0 > first.uncapped.lift.upper
    assert result.verdict.decision == "do not ship" and "cap is taken off" in result.verdict.reason
    assert (first.discovery, first.uncapped.discovery) == (None, "loss")
    assert "value, uncapped" in str(result)
    guarded = finetti.compare(rows, metrics="other", cap="p95", guardrails="value>-5%").verdict
    assert (guarded.decision, guarded.guardrails[0].status) == ("do not ship", "broken")


def test_a_cap_does_not_hide_harm_in_borrow():
    rows = squeezed_whales()
    earlier = rows.filter(arm="control").with_columns(arm=pl.lit("may"))
    result = finetti.borrow(pl.concat([rows, earlier]), treatment="new", pool="may", cap="p95")
    assert result.effects[0].lift.lower > 0 and result.verdict.decision == "do not ship"


def test_borrow_and_segments_follow_the_rule():
    table = summary(T=(10_000, 10.4, 10), C1=(10_000, 10, 10), C2=(10_000, 10, 10))
    result = finetti.borrow(table, treatment="T", control="C1", planned_units=80_000)
    assert result.verdict.decision == "undecided" and result.verdict.progress.units == 20_000
    assert all(each.lift.lower < 0 for each in (*result.effects, *result.sensitivity))
    options = {"arm": "variant", "control": "old", "metrics": "orders", "by": "country"}
    once, often = (
        finetti.compare(finetti.datasets.shop(4000), sequential=each, **options).effects[1]
        for each in (False, True)
    )
    assert often.lift.lower < once.lift.lower and often.lift.median == pytest.approx(
        once.lift.median
    )
    assert often.shrunk.estimate.upper > once.shrunk.estimate.upper


@pytest.mark.parametrize(
    ("planned", "score", "decision"),
    [
        (80_000, 4.1, "undecided"),
        (80_000, 4.3, "ship"),
        (20_000, 2.1, "undecided"),
        (20_000, 2.13, "ship"),
        (10_000, 4.2, "undecided"),
        (10_000, 4.4, "ship"),
        (20_000_000, 5.6, "ship"),
    ],
)
def test_planned_looks_need_their_score(planned, score, decision):
    """For 14 looks, 2.114 / sqrt(share) up to the plan, and sqrt(2.114² + 20 log share) past it."""
    assert scored(score, planned_units=planned, looks=14).verdict.decision == decision


def test_the_readout_says_how_far_along_the_test_is():
    early, late = (scored(1.5, planned_units=units, looks=14) for units in (40_000, 16_000))
    progress = early.verdict.progress
    assert progress.threshold == pytest.approx(stats.norm.cdf(2.114 * np.sqrt(2)), abs=1e-5)
    assert "20,000 of 40,000 planned units (50%)" in early.verdict.reason
    assert "Past the plan" in late.verdict.reason
    assert (early.verdict.futile, late.verdict.futile) == (False, True)


def test_futility_needs_a_plan_and_little_hope():
    assert scored(0.1, planned_units=25_000).verdict.futile
    assert "futile" in scored(0.1, planned_units=25_000).verdict.reason
    assert not scored(0.1, planned_units=100_000).verdict.futile
    assert not scored(-1.9, planned_units=25_000).verdict.futile
    assert not scored(0.1).verdict.futile and not scored(5, planned_units=20_000).verdict.futile
    blocked, _ = concluded(
        effect(0.1), effect(0.02, "latency"), guardrails="latency<2%", planned_units=45_000
    )
    assert blocked.futile


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"looks": 5}, "--planned-units"),
        ({"planned_units": 100, "sequential": True}, "one or the other"),
        ({"planned_units": 100, "looks": 0}, "whole number"),
        ({"planned_units": 100, "looks": 365}, "--looks any"),
    ],
)
def test_rules_at_odds_are_refused(options, message):
    with pytest.raises(finetti.OptionError, match=message):
        scored(1, **options)
