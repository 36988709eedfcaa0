"""Caps on both tails, covariates of categories, and covariates under a cap."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import finetti
from finetti.errors import DataError, LimitError, OptionError

N = 6000
ARM = np.arange(N) % 2


def effect_of(data, **options):
    return finetti.compare(data, arm="arm", metrics="y", **options).effects[0]


def codes(result):
    return {note.code for note in result.notes}


def explained(y, *columns):
    """The share of the variance within arms that least squares removes."""

    def left(*regressors):
        design = np.column_stack([np.ones(len(y)), ARM, *regressors]).astype(float)
        return np.var(y - design @ np.linalg.lstsq(design, y)[0])

    return 1 - left(*columns) / left()


@pytest.fixture
def refunds():
    y = np.random.default_rng(0).normal(20, 10, N) + 2.7 * ARM
    y[1] = -9000
    return pl.DataFrame({"arm": ARM, "y": y, "n": 1.0 + ARM * 0})


def test_a_percentile_limits_both_tails(refunds):
    effect, y = effect_of(refunds, cap="p99"), refunds["y"].to_numpy()
    cap = np.quantile(y, 0.99, method="inverted_cdf")
    assert (effect.floor, effect.cap) == (-cap, cap)
    assert effect.observed == pytest.approx(y.clip(-cap, cap)[ARM == 1].mean())
    assert effect.difference.lower > 2


def test_a_metric_below_zero_has_its_far_tail_limited():
    y = -np.random.default_rng(1).lognormal(0, 2, N) * (np.arange(N) % 3 > 0)
    effect = effect_of(pl.DataFrame({"arm": ARM, "y": y}), cap="p99")
    floor = -np.quantile(-y[y != 0], 0.99, method="inverted_cdf")
    assert effect.observed == pytest.approx(y.clip(floor)[ARM == 1].mean())


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(-50, 25), st.integers(1, 60))
def test_a_range_clips_each_unit(low, width):
    y = np.random.default_rng(2).normal(10, 30, 400)
    effect = effect_of(pl.DataFrame({"arm": ARM[:400], "y": y}), cap=f"{low}..{low + width}")
    assert effect.observed == pytest.approx(y.clip(low, low + width)[1::2].mean())


def test_a_ratio_keeps_a_floored_units_own_ratio(refunds):
    found = finetti.compare(refunds, arm="arm", metrics="y/n", cap="-90..900").effects[0]
    y = refunds["y"].to_numpy()[1::2]
    assert found.observed == pytest.approx(y.clip(-90).sum() / (len(y) - 0.99))


def test_a_range_is_saved_merged_and_shown(refunds, tmp_path):
    paths = [tmp_path / f"{at}.sketch" for at in range(2)]
    for at, (path, cap) in enumerate(zip(paths, ("-50..40", "-5e1 .. 40.0"), strict=True)):
        finetti.sketch(
            refunds.slice(at * N // 2, N // 2), arm="arm", metrics="y", cap=cap, output=path
        )
    merged = finetti.compare(paths)
    assert merged.effects[0].observed == pytest.approx(effect_of(refunds, cap="-50..40").observed)
    assert "capped at -50 and 40" in str(merged)
    assert "capped at -50 and 40" in str(finetti.describe(paths))


@pytest.mark.parametrize(
    "cap", ["5..5", "9..1", "p99..p1", "..5", "1...5", "1..2..3", "a..p9", "-4"]
)
def test_a_cap_that_cannot_be_read_is_refused(refunds, cap):
    with pytest.raises(OptionError, match="range from low to high"):
        effect_of(refunds, cap=cap)


def test_under_a_cap_covariates_are_offered_raw_and_capped():
    rng = np.random.default_rng(3)
    level = rng.lognormal(0, 1.8, N)
    before, y = (level * rng.lognormal(0, 0.3, N) for _ in range(2))
    effect = effect_of(pl.DataFrame({"arm": ARM, "y": y, "x": before}), cap="p99", adjust="x")
    y, capped = (v.clip(0, np.quantile(v, 0.99, method="inverted_cdf")) for v in (y, before))
    assert effect.variance_reduction == pytest.approx(explained(y, before, capped), abs=0.01)
    assert effect.variance_reduction > explained(y, before) + 0.2


def by_country(levels=5, seed=4):
    rng = np.random.default_rng(seed)
    place = rng.integers(levels, size=N)
    y = rng.normal(0, 2, levels)[place] + rng.normal(10, 1, N)
    return pl.DataFrame({"arm": ARM, "y": y, "x": [f"c{p}" for p in place], "school": place})


def of_dummies(frame):
    return explained(frame["y"].to_numpy(), frame["x"].to_dummies().to_numpy())


@pytest.mark.parametrize("form", ["text", "categorical", "csv", "units"])
def test_categories_remove_what_their_dummies_do(form, tmp_path):
    frame = data = by_country()
    if form == "categorical":
        data = frame.with_columns(pl.col("x").cast(pl.Categorical)).to_pandas()
    elif form == "csv":
        frame.write_csv(data := tmp_path / "users.csv")
    elif form == "units":
        data = pl.concat([frame.with_row_index("user")] * 2)
    effect = effect_of(data, adjust="x", unit="user" if form == "units" else None)
    assert effect.variance_reduction == pytest.approx(of_dummies(frame), abs=0.005)


def test_an_id_is_no_amount_unless_the_user_says_so():
    frame = by_country()
    guessed = finetti.compare(frame, arm="arm", metrics="y", adjust="school")
    assert "covariate_as_categories" in codes(guessed)
    stated = effect_of(frame.rename({"school": "s"}), adjust="category(s)")
    for effect in (guessed.effects[0], stated):
        assert effect.variance_reduction == pytest.approx(of_dummies(frame), abs=0.005)
    line = explained(frame["y"].to_numpy(), frame["school"].to_numpy())
    found = effect_of(frame, adjust="number(school)").variance_reduction
    assert found == pytest.approx(line, abs=0.005)


def test_a_word_among_numbers_is_still_a_mistake():
    frame = by_country().with_columns(x=pl.Series(["oops", *map(str, range(N - 1))]))
    with pytest.raises(DataError, match="oops"):
        effect_of(frame, adjust="x")


def test_many_categories_are_pooled_and_too_many_are_refused():
    result = finetti.compare(by_country(500), arm="arm", metrics="y", adjust="x")
    assert "categories_pooled" in codes(result)
    assert len(result.experiment.sketch.metrics[0].terms) == 25
    ids = pl.DataFrame({"arm": np.arange(60_000) % 2, "y": 1.5, "user_id": np.arange(60_000)})
    with pytest.raises(LimitError, match="categories"):
        effect_of(ids, adjust="user_id")


def sketched(frames, **options):
    return [finetti.sketch(each, arm="arm", metrics="y", **options) for each in frames]


@pytest.mark.parametrize("cap", [None, 12])
def test_shards_that_saw_different_categories_merge_to_the_whole(cap):
    frame = by_country(6)
    is_first = (pl.col("school") < 2) | ((pl.col("school") < 4) & (pl.col("y") > 10))
    shards = sketched([frame.filter(is_first), frame.filter(~is_first)], adjust="x", cap=cap)
    merged, whole = finetti.compare(shards).effects[0], effect_of(frame, adjust="x", cap=cap)
    assert merged.difference.lower == pytest.approx(whole.difference.lower, abs=1e-4)
    assert merged.variance_reduction == pytest.approx(whole.variance_reduction)


def test_a_category_that_one_shard_pooled_is_pooled_in_all():
    frame = by_country(30)
    shards = sketched(frame.partition_by("arm"), adjust="x")
    forms = [{term.form for term in shard.metrics[0].terms} for shard in shards]
    assert forms[0] != forms[1]
    both = [form.removeprefix("= ") for form in forms[0] & forms[1]]
    pooled = frame.with_columns(x=pl.when(pl.col("x").is_in(both)).then("x"))
    merged, whole = finetti.compare(shards).effects[0], effect_of(pooled, adjust="x")
    assert merged.difference.median == pytest.approx(whole.difference.median, abs=1e-3)
    assert merged.variance_reduction == pytest.approx(whole.variance_reduction)


def test_each_experiment_of_a_portfolio_has_its_own_caps(refunds):
    rng = np.random.default_rng(5)
    before = rng.lognormal(5, 1.5, N)
    tests = {
        "refunds": refunds.select("arm", "y", x=before),
        "whales": pl.DataFrame({"arm": ARM, "y": before * rng.lognormal(0, 0.3, N), "x": before}),
    }
    rows = pl.concat(frame.with_columns(test=pl.lit(name)) for name, frame in tests.items())
    options = {"cap": "p99", "adjust": "x"}
    found = finetti.portfolio(rows, experiment="test", arm="arm", metrics="y", **options).effects
    for effect, frame in zip(found, tests.values(), strict=True):
        alone = effect_of(frame, **options)
        assert (effect.floor, effect.cap) == (alone.floor, alone.cap)
        assert effect.observed == pytest.approx(alone.observed)
        assert effect.variance_reduction == pytest.approx(alone.variance_reduction)
