import numpy as np
import polars as pl
import pytest

import finetti


def table(n_control, n, **figures):
    """A summary with the controls' figures first, then the arm's."""
    k = len(next(iter(figures.values()))) // 2
    labels = {"arm": np.repeat([0, 1], k), "s": [f"s{i}" for i in range(k)] * 2}
    return pl.DataFrame(labels | {"n": np.repeat([n_control, n], k)} | figures)


def scored(scores):
    """Segments whose lifts lie so many standard errors from +5%."""
    means = np.append(np.full(len(scores), 10.0), 10.5 + np.sqrt(0.02) * np.array(scores))
    return finetti.compare(table(10_000, 10_000, mean=means, sd=np.full(len(means), 10.0)), by="s")


def flagged(result):
    return [e.segment for e in result.effects if e.shrunk and e.shrunk.differs]


@pytest.mark.parametrize("prior", ["default", "none", "beta:1,1"])
@pytest.mark.parametrize("sizes", [(1800, 200), (200, 1800)])
def test_sparse_uneven_segments_centre_on_the_overall_effect(prior, sizes):
    successes = np.random.default_rng(0).binomial(np.repeat(sizes, 200), 0.02)
    result = finetti.compare(table(*sizes, successes=successes), by="s", prior=prior)
    overall, *segments = result.effects
    lifts = [e.shrunk.estimate for e in segments if e.shrunk.scale == "lift"]
    assert np.mean([e.median for e in lifts]) == pytest.approx(overall.lift.median, abs=0.02)
    assert np.mean([e.shrunk.estimate.lower < 0 < e.shrunk.estimate.upper for e in segments]) >= 0.9


@pytest.mark.parametrize("segments", [20, 100])
def test_one_segment_at_four_errors_stands_out_and_is_covered(segments):
    result = scored([4, *np.resize([-1.2, 0, 1.2], segments - 1)])
    odd = result.effects[1]
    assert flagged(result) == ["s0"]
    assert odd.shrunk.estimate.lower < odd.lift.median < odd.shrunk.estimate.upper
    assert "Effects differ between segments. Standing out: 's0'." in str(result)


def test_a_far_segment_does_not_make_the_others_stand_out():
    result = scored([60, *np.resize([-1.2, 0, 1.2], 9)])
    assert flagged(result) == ["s0"]
    assert [e.shrunk.estimate.median for e in result.effects[2:]] == pytest.approx(
        [0.05] * 9, abs=0.01
    )


def test_like_segments_give_no_sign_of_differing():
    result = scored(np.resize([-1.2, 0, 1.2], 30))
    assert result.heterogeneity[0].p_differ < 0.1
    assert "The data do not show that effects differ between segments." in str(result)


def test_segments_that_all_vary_are_said_to():
    result = scored(np.resize([-2.2, 2.2], 40))
    assert not flagged(result)
    assert "Effects differ between segments, though no one segment stands out." in str(result)


def test_baselines_and_splits_that_differ_are_no_difference_in_effect():
    rng, levels = np.random.default_rng(1), np.geomspace(1, 1000, 6)
    segment = rng.integers(0, 6, 3000)
    arm = rng.integers(0, 2, 3000)
    x = levels[segment] * (1 + 0.02 * arm) * rng.normal(1, 0.01, 3000)
    result = finetti.compare(
        pl.DataFrame({"arm": arm, "s": segment, "x": x}), metrics="x", by="s", arm="arm"
    )
    assert not flagged(result)
    assert [e.shrunk.estimate.median for e in result.effects[1:]] == pytest.approx(
        [0.02] * 6, abs=0.002
    )


def test_tied_quantiles_are_not_flagged():
    rng = np.random.default_rng(2)
    rows = {"arm": rng.integers(0, 2, 1200), "s": rng.integers(0, 12, 1200)}
    ratings = pl.DataFrame(rows | {"x": rng.integers(1, 7, 1200)})
    assert not flagged(finetti.compare(ratings, arm="arm", metrics="median(x)", by="s"))


def test_a_segment_with_no_lift_is_printed_as_a_difference():
    means, sds = [10.0, 10, 0, 11, 11, 197], [5.0, 5, 0, 5, 5, 5]
    text = str(finetti.compare(table(100, 100, mean=means, sd=sds), by="s"))
    rows = [line for line in text.splitlines() if line.startswith("s2 (difference)")]
    assert "+197" in rows[0] and "%" not in "".join(rows)


def test_a_segment_that_rises_from_nothing_does_not_move_the_others():
    result = finetti.compare(table(5000, 5000, successes=[500] * 4 + [0] + [500] * 5), by="s")
    assert not flagged(result)
    assert result.effects[1].shrunk.estimate.median == pytest.approx(0, abs=0.01)
