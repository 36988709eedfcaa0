from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti.errors import OptionError
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.inference.judging.verdict import conclude, judge
from finetti.notes import Note
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.distribution import CdfTable, Normal


def effect(lift, metric="revenue", arm="new", *, lower_is_better=False):
    """A Gaussian effect on a control of 1, with a standard error of 1%."""
    estimate = Estimate.of(Normal(lift, 0.01), 0.95)
    p_lower = estimate.cdf(0.0)
    return Effect(
        *(metric, arm, "old", None, 20_000, 20_000, 1 + lift, 1.0),
        difference=estimate,
        lift=estimate,
        p_better=p_lower if lower_is_better else 1 - p_lower,
        lower_is_better=lower_is_better,
    )


def verdict(*effects, withheld=None, level=0.95, **options):
    spec = VerdictSpec(level=level, **options)
    return conclude(effects, spec, withheld=withheld)[0] if withheld else judge(effects, spec)


@pytest.mark.parametrize(
    ("lift", "options", "decision"),
    [
        (0.0197, {}, "ship"),
        (0.0195, {}, "undecided"),
        (-0.0197, {}, "do not ship"),
        (0.017, {"level": 0.9}, "ship"),
        (0.05, {"min_lift": "3%"}, "ship"),
        (0.04, {"min_lift": 0.03}, "undecided"),
        (0.025, {"min_lift": "5%"}, "do not ship"),
        (0.033, {"sequential": True}, "undecided"),
        (0.036, {"sequential": True}, "ship"),
    ],
)
def test_thresholds_and_their_mirror_image(lift, options, decision):
    assert verdict(effect(lift), **options).decision == decision
    assert verdict(effect(-lift, lower_is_better=True), **options).decision == decision


@pytest.mark.parametrize(
    ("latency", "decision"), [(0.0, "ship"), (0.02, "undecided"), (0.04, "do not ship")]
)
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_a_guardrail_gates_a_win(latency, decision, lower_is_better):
    guarded = effect(latency, "latency", lower_is_better=lower_is_better)
    found = verdict(effect(0.1), guarded, guardrails="latency<+2%")
    assert found.decision == decision
    assert "latency<+2%" in found.reason


def test_a_guardrail_without_a_lift_is_not_passed():
    guarded = replace(effect(0.0, "errors"), lift=None)
    assert verdict(effect(0.1), guarded, guardrails="errors<+50%").decision == "undecided"


def test_the_best_arm_that_keeps_the_guardrails_ships():
    wins = [effect(0.05, arm="a"), effect(0.08, arm="b"), effect(0.2, arm="c")]
    slow = [effect(-0.1, "latency", "a"), effect(-0.1, "latency", "b"), effect(0.3, "latency", "c")]
    assert verdict(*wins, *slow).arm == "c"
    assert verdict(*wins, *slow, guardrails=["latency<+2%"]).arm == "b"


def test_one_bad_arm_does_not_rule_out_the_others():
    assert verdict(effect(-0.1, arm="a"), effect(0.0, arm="b")).decision == "undecided"


def test_ties_are_neither_wins_nor_losses():
    lift = Estimate.of(CdfTable.discrete([0.0, 0.25], [0.04, 0.96]), 0.95)
    tied = replace(effect(0.25), lift=lift, p_better=0.98, p_equal=0.04)
    assert verdict(tied).decision == "undecided"
    assert verdict(replace(tied, p_better=0.02)).decision == "undecided"
    guarded = replace(tied, metric="p90")
    assert verdict(effect(0.1), guarded, guardrails="p90>=0%").decision == "ship"
    assert verdict(effect(0.1), guarded, guardrails="p90<=25%").decision == "ship"
    assert verdict(effect(0.1), guarded, guardrails="p90<25%").decision == "undecided"


def test_no_variation_and_bad_health_give_no_verdict():
    flat = replace(effect(0.0), p_better=None, notes=(Note("flat", "Nothing varies."),))
    assert verdict(flat).decision == verdict().decision == "withheld"
    assert "Nothing varies." in verdict(flat).reason
    found = verdict(effect(0.5), withheld="The split is off.")
    assert (found.decision, found.reason, found.arm) == ("withheld", "The split is off.", None)


def test_the_reason_says_what_it_assumes_about_looks():
    assert "planned end" in verdict(effect(0.1)).reason
    assert "planned end" not in verdict(effect(0.1), sequential=True).reason


def test_ten_useless_arms_ship_no_more_often_than_one():
    runs, rng = 1500, np.random.default_rng(0)
    means = rng.normal(0, 0.01 / np.sqrt(2), (runs, 11))
    shipped = sum(
        verdict(*(effect(m - row[0], arm=str(i)) for i, m in enumerate(row[1:]))).decision == "ship"
        for row in means
    )
    assert shipped / runs < 0.025 + 3 * np.sqrt(0.025 / runs)


@given(st.floats(-0.1, 0.1), st.floats(-0.1, 0.1), st.booleans())
def test_more_demands_never_make_a_win(lift, latency, sequential):
    effects = effect(lift), effect(latency, "latency")
    strict = verdict(*effects, guardrails="latency<1%", min_lift="1%", sequential=sequential)
    assert strict.decision != "ship" or verdict(*effects).decision == "ship"


def test_bad_options_are_refused():
    with pytest.raises(OptionError, match="negative"):
        verdict(effect(0.1), min_lift="-1%")
    with pytest.raises(OptionError, match="Choose from: revenue"):
        verdict(effect(0.1), guardrails="latency<1%")
