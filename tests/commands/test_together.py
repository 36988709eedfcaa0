"""Methods that are sound alone, used together."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import finetti


def eventless(n, n_control, events):
    """The control has a few ``events``, and the new arm none."""
    rng, at = np.random.default_rng(0), np.arange(n + n_control)
    y = 1.0 * (at < 3 * events) * (at % 3 == 0)
    return pl.DataFrame(
        {
            "arm": np.where(at < n_control, "control", "new"),
            "y": y,
            "not_y": 1 - y,
            "block": at % 3,
            "x": rng.normal(size=at.size) + y,
            "minutes": rng.lognormal(0, 0.5, at.size),
        }
    )


@pytest.mark.parametrize("options", [{"strata": "block"}, {"adjust": "x"}])
@pytest.mark.parametrize("metric", ["y", "not_y"])
def test_three_events_against_none_decide_nothing(metric, options):
    (effect,) = finetti.compare(eventless(600, 600, 3), metrics=metric, **options).effects
    # Under Jeffreys's prior, the new arm's share of the events is Beta(0.5, 3.5).
    expected = stats.beta.sf(0.5, 0.5, 3.5)
    assert min(effect.p_better, 1 - effect.p_better) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(
    "options", [{"strata": "block"}, {"adjust": "x"}, {"metrics": "y/minutes"}]
)
def test_a_small_arm_with_no_events_is_granted_whole_ones(options):
    rows, common = eventless(60, 2940, 110), {"metrics": "y", "split": "unknown"}
    (effect,) = finetti.compare(rows, **common | options).effects
    units = rows.filter(arm="new")["minutes"].sum() if "metrics" in options else 60
    # The top point has a mass of 0.62 on average, and the arm has 1.24 more units.
    assert effect.posterior.mean * units == pytest.approx(0.62 * 60 / 61.24, rel=0.05)
    assert effect.p_better > 0.025


@pytest.mark.parametrize("options", [{"strata": "block"}, {"adjust": "block"}])
@pytest.mark.parametrize(("rates", "lift"), [((0.01, 0.01), "100%"), ((0.1, 0.7), "5%")])
def test_a_plan_for_a_rate_credits_only_what_is_explained(rates, lift, options):
    rows = [
        (arm, block, y, round(20_000 * share))
        for arm in ("control", "new")
        for block, rate in enumerate(rates)
        for y, share in ((1, rate), (0, 1 - rate))
    ]
    pilot = pl.DataFrame(rows, ["arm", "block", "y", "n"], orient="row")
    common = {"metrics": "y", "count": "n", "lift": lift, "split": "control=90,new=10", "seed": 0}
    plain, sharper = (finetti.plan(pilot, **common, **o).sizes[0].units for o in ({}, options))
    explained = np.var(rates) / (np.mean(rates) * (1 - np.mean(rates)))
    assert sharper / plain == pytest.approx(1 - explained, rel=0.1)
