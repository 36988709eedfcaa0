"""Ramps found from exposure times, and the check of the split overall and in segments."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import finetti
from finetti.errors import OptionError
from finetti.stats.phases import phase_starts

START = np.datetime64("2026-03-01", "us")
STARTS = ["2026-03-01", "2026-03-04", "2026-03-07"]


def ramped(shares=(0.05, 0.2, 0.5), n=9000, days=9, seed=0):
    """An A/A test whose rate of conversion triples as it runs."""
    rng = np.random.default_rng(seed)
    elapsed = np.sort(rng.random(n))
    phase = (elapsed * len(shares)).astype(int)
    return pl.DataFrame(
        {
            "user": np.arange(n),
            "arm": np.where(rng.random(n) < np.array(shares)[phase], "new", "control"),
            "exposed_at": START + (elapsed * days * 86_400e6).astype("timedelta64[us]"),
            "phase": phase,
            "y": 1 * (rng.random(n) < 0.1 + 0.2 * elapsed),
            "wait": rng.lognormal(elapsed),
            "os": rng.choice(["ios", "web"], n),
        }
    )


def precision_weighted(rows, metric):
    """Each arm's mean over the phases, which weigh n m / (n + m), and the sum of those weights."""
    cells = rows.group_by("arm", "phase").agg(n=pl.len(), y=pl.mean(metric)).sort("arm", "phase")
    n, means = cells.select("n", "y").to_numpy().T.reshape(2, 2, -1)
    weights = n.prod(axis=0) / n.sum(axis=0)
    return means @ weights / weights.sum(), weights.sum()


def starts(result):
    return [phase.start for phase in result.sample_ratio.phases]


def codes(result):
    return [note.code for note in result.notes]


@pytest.mark.parametrize("metric", ["y", "y/wait", "median(wait)"])
def test_a_ramp_is_stratified_on_its_phases(metric):
    rows = ramped()
    result = finetti.compare(rows, metrics=metric, time="exposed_at")
    (known,) = finetti.compare(rows, metrics=metric, time="phase").effects
    assert 0.025 < known.p_better < 0.975
    assert starts(result) == STARTS
    assert result.effects[0].p_better == pytest.approx(known.p_better)
    assert (result.sample_ratio.unchecked, codes(result)[0]) == ("ramp", "ramp")
    assert all(words in str(result) for words in ("Not checked", "Phase from", *STARTS))


def test_the_split_that_would_let_a_ramp_ship_is_not_the_first_advice():
    rows = ramped()
    pooled = {"new": 25, "control": 75}
    assert finetti.compare(rows, metrics="y", split=pooled).verdict.decision == "ship"
    assert finetti.compare(rows, metrics="y", time="exposed_at").verdict.decision == "undecided"
    reason = finetti.compare(rows, metrics="y").verdict.reason
    assert reason.index("ramp") < reason.index("--time") < reason.index("--split A=90")


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (pl.col("exposed_at").dt.date(), STARTS),
        (pl.col("exposed_at").dt.epoch("ms"), STARTS),
        (pl.col("exposed_at").dt.day(), ["1", "4", "7"]),
        (
            pl.col("exposed_at").dt.strftime("%Y%m%d").cast(int),
            [s.replace("-", "") for s in STARTS],
        ),
    ],
)
def test_times_may_be_dates_or_numbers(time, expected):
    rows = ramped().with_columns(t=time)
    assert starts(finetti.compare(rows, metrics="y", time="t")) == expected
    assert starts(finetti.compare(finetti.sketch(rows, metrics="y", time="t"))) == expected


def test_a_ramp_within_hours_is_found_to_the_minute():
    result = finetti.compare(ramped(days=1 / 16), metrics="y", time="exposed_at")
    assert starts(result) == ["2026-03-01 00:00", "2026-03-01 00:30", "2026-03-01 01:00"]


def test_a_long_test_is_still_cut_at_the_hour():
    rows = ramped((0.1, 0.5), n=200_000, days=61)
    assert starts(finetti.compare(rows, metrics="y", time="exposed_at"))[1] == "2026-03-31 12:00"


def test_the_time_found_for_events_shows_the_ramp_from_first_exposures():
    rows = ramped()
    again = rows.with_columns(pl.col("exposed_at") + pl.duration(days=4))
    exposures = pl.concat([rows, again]).select("user", "arm", "exposed_at")
    orders = rows.filter(y=1).select("user", "y", ordered_at="exposed_at")
    result = finetti.compare(exposures, events=orders, unit="user", metrics="y")
    (_, new), _ = precision_weighted(rows, "y")
    assert (starts(result), result.effects[0].observed) == (STARTS, pytest.approx(new))


def test_counted_rows_and_clusters_are_weighed_as_they_were_randomized():
    rows = ramped().with_columns(day=pl.col("exposed_at").dt.date())
    counted = rows.group_by("arm", "day", "y").len("n")
    assert starts(finetti.compare(counted, metrics="y", count="n", time="day")) == STARTS
    # Each cluster's later rows fall in later phases, and its size is no evidence of a ramp.
    steady = ramped((0.5,), n=300).with_columns(cluster="user")
    later = steady.with_columns(pl.col("exposed_at") + pl.duration(days=9)).filter(arm="new")
    result = finetti.compare(
        pl.concat([steady, *[later] * 20]), metrics="y", cluster="cluster", time="exposed_at"
    )
    assert starts(result) == []


def test_a_steady_split_changes_nothing():
    rows = ramped((0.5,))
    timed, plain = (finetti.compare(rows, metrics="y", time=t) for t in ("exposed_at", None))
    assert (timed.sample_ratio, timed.notes) == (plain.sample_ratio, ())
    assert timed.effects[0].p_better == pytest.approx(plain.effects[0].p_better)


def test_steady_shards_that_merge_into_a_ramp_are_stratified(tmp_path):
    rows = ramped()
    for (phase,), part in rows.group_by("phase"):
        finetti.sketch(part, metrics="y", time="exposed_at", output=tmp_path / f"{phase}.sketch")
    merged = finetti.compare(str(tmp_path / "*.sketch"))
    (whole,) = finetti.compare(rows, metrics="y", time="exposed_at").effects
    assert (starts(merged), merged.effects[0].p_better) == (STARTS, pytest.approx(whole.p_better))


def test_each_experiment_of_a_portfolio_has_its_own_phases():
    tests = {"ramp": ramped((0.1, 0.5, 1.0)), "steady": ramped((0.5,))}
    rows = pl.concat(each.with_columns(experiment=pl.lit(name)) for name, each in tests.items())
    options = {"metrics": ["y", "median(wait)"], "time": "exposed_at"}
    alone = [e for each in tests.values() for e in finetti.compare(each, **options).effects]
    result = finetti.portfolio(rows, experiment="experiment", **options)
    assert "changed in 'ramp', so" in result.notes[-2].message
    assert f"1 of 4, with {(tests['ramp']['phase'] == 2).sum():,} units" in result.notes[-1].message
    found = sorted(result.effects, key=lambda e: e.experiment)
    assert [e.p_better for e in found] == pytest.approx([e.p_better for e in alone])


def test_a_plan_is_checked_against_the_last_phase_with_every_arm():
    rows, options = ramped((0.1, 0.5, 1.0)), {"metrics": "y", "time": "exposed_at"}
    fits = finetti.compare(rows, split="control=50,new=50", **options)
    assert (fits.sample_ratio.passed, fits.sample_ratio.since) == (True, "2026-03-04")
    assert "strata_left_out" in codes(fits)
    wrong = finetti.compare(rows, split="control=90,new=10", **options).verdict
    assert (wrong.decision, "from 2026-03-04" in wrong.reason) == ("withheld", True)


def test_a_slight_drift_in_the_split_is_a_fault_and_not_a_ramp():
    rows = ramped((0.5, 0.47), n=100_000)
    assert finetti.compare(rows, metrics="y", strata="phase").verdict.decision == "withheld"
    result = finetti.compare(rows, metrics="y", time="exposed_at")
    assert (result.verdict.decision, len(starts(result))) == ("withheld", 2)


def test_thin_early_phases_add_to_the_precision_of_the_last():
    rows = ramped((0.01, 0.1, 0.5), n=30_000)
    rows = rows.with_columns(z=pl.col("phase") + np.random.default_rng(1).normal(size=len(rows)))
    (effect,) = finetti.compare(rows, metrics="z", time="phase").effects
    means, precision = precision_weighted(rows, "z")
    assert [effect.observed_control, effect.observed] == pytest.approx(means)
    assert effect.difference.sd == pytest.approx(precision**-0.5, rel=0.02)


def test_a_planned_end_counts_a_ramps_units_by_their_precision():
    rows = ramped((0.01, 0.1, 0.5), n=30_000)
    verdict = finetti.compare(rows, metrics="y", time="phase", planned_units=30_000).verdict
    # An even split needs 4 units for each unit of precision.
    assert verdict.progress.units == pytest.approx(4 * precision_weighted(rows, "y")[1], rel=1e-3)
    assert not verdict.futile and "counted for less" in verdict.reason


def test_an_unknown_split_is_not_checked_and_says_so():
    result = finetti.compare(ramped((0.3,)), metrics="y", split="unknown")
    assert (result.verdict.decision, result.sample_ratio.p_value) == ("undecided", None)
    assert "Not checked, since the plan is unknown" in str(result)
    with pytest.raises(OptionError, match="needs a split"):
        finetti.plan(baseline="10%", lift="10%", split="unknown")


def test_an_arm_may_be_planned_no_units():
    rows, split = ramped((0.5,)), "control=50,new=50,paused=0"
    ratio = finetti.compare(rows, metrics="y", split=split).sample_ratio
    assert (ratio.passed, list(ratio.observed)) == (True, ["control", "new"])
    strays = pl.concat([rows, rows[:5].with_columns(arm=pl.lit("paused"))])
    assert (
        "5 units where the plan gives 0"
        in finetti.compare(strays, metrics="y", split=split).verdict.reason
    )


def test_a_split_that_barely_passes_is_not_said_to_fit():
    text = str(finetti.compare({"control": [0, 1] * 2500, "new": [0, 1] * 2635}))
    assert "Unusual for an even split (p = 0.008" in text


def segmented(cells):
    rows = [
        (segment, arm, y, round(n * share))
        for segment, arm, n, rate in cells
        for y, share in ((1, rate), (0, 1 - rate))
    ]
    return pl.DataFrame(rows, ["week", "arm", "y", "n"], orient="row")


UNEVEN = [("w1", "control", 1600, 0.1), ("w1", "new", 400, 0.1)]
UNEVEN += [("w2", "control", 400, 0.2), ("w2", "new", 1600, 0.2)]


def test_a_verdict_that_hangs_on_segments_with_unlike_splits_is_withheld():
    result = finetti.compare(segmented(UNEVEN), metrics="y", count="n", by="week")
    assert result.verdict.decision == "withheld"
    assert all(words in result.verdict.reason for words in ("--strata week", "moves units"))
    assert [e.notes[0].code for e in result.effects[1:]] == ["unsound_segment"] * 2
    assert "w1 (unsound)" in str(result)
    known = finetti.compare(segmented(UNEVEN), metrics="y", count="n", by="week", strata="week")
    assert (known.verdict.decision, codes(known)) == ("undecided", ["stratified"])


def test_a_verdict_that_holds_either_way_stands_and_only_odd_segments_are_marked():
    arms = (("control", 0.1), ("new", 0.2))
    cells = [(week, arm, 5000, rate) for week in "abc" for arm, rate in arms]
    cells += [("odd", "control", 150, 0.1), ("odd", "new", 350, 0.2)]
    result = finetti.compare(segmented(cells), metrics="y", count="n", by="week")
    marked = [e.segment for e in result.effects if "unsound_segment" in codes(e)]
    assert (result.verdict.decision, marked) == ("ship", ["odd"])
    assert "150 in control, 350 in new" in result.notes[0].message


def test_segments_that_only_follow_a_ramp_are_sound():
    rows = ramped()
    rows = rows.with_columns(os=pl.when(phase=0).then(pl.lit("web")).otherwise("os"))
    options = {"metrics": "y", "by": "os", "split": "unknown"}
    assert "split_differs_by_segment" in codes(finetti.compare(rows, **options))
    assert codes(finetti.compare(rows, time="exposed_at", **options))[0] == "ramp"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 60)), min_size=2, max_size=6))
def test_the_phases_are_the_best_of_all_partitions(slots):
    counts = np.array(slots)
    price = stats.chi2.isf(0.004 / (len(slots) - 1), 1) / 2

    def score(cuts):
        parts = [part.sum(axis=0) for part in np.split(counts, cuts)]
        return -sum(part.sum() * stats.entropy(part) + price for part in parts)

    places = range(1, len(slots))
    best = max(score(cuts) for k in range(len(slots)) for cuts in combinations(places, k))
    assert score(phase_starts(counts)[1:]) == pytest.approx(best)


def test_a_sketch_from_before_days_were_kept_merges_as_one_more_period():
    rows, options = ramped(), {"metrics": "y", "time": "exposed_at"}
    early = finetti.sketch(
        rows.filter(phase=0).with_columns(exposed_at=pl.min("exposed_at")), **options
    )
    undated = early.regrouped(lambda group: group._replace(place=()))
    merged = finetti.compare([undated, finetti.sketch(rows.filter(pl.col("phase") > 0), **options)])
    assert starts(merged) == ["(missing)", *STARTS[1:]]
    assert merged.effects[0].observed == pytest.approx(
        finetti.compare(rows, **options).effects[0].observed
    )
