"""What must hold from rows to answer, for any table."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finetti

SHAPES = {
    "normal": lambda rng, n: rng.normal(50, 5, n),
    "zero-inflated": lambda rng, n: rng.lognormal(2, 1.5, n) * (rng.random(n) < 0.4),
    "rate": lambda rng, n: (rng.random(n) < 0.3).astype(float),
    "two-sided": lambda rng, n: rng.standard_t(2, n),
    "rating": lambda rng, n: rng.integers(1, 6, n).astype(float),
}
seeds = st.integers(0, 2**32)


@st.composite
def experiments(draw):
    rng, shape = np.random.default_rng(draw(seeds)), SHAPES[draw(st.sampled_from(list(SHAPES)))]
    sizes = draw(st.integers(30, 400)), draw(st.integers(30, 400))
    return pl.DataFrame({"arm": np.repeat(["old", "new"], sizes), "value": shape(rng, sum(sizes))})


def effect_of(data, control="old"):
    (effect,) = finetti.compare(data, control=control).effects
    return effect


def ends(estimate):
    return np.array([estimate.lower, estimate.median, estimate.upper])


def assert_same(found, expected, scale=1.0):
    """The same to the stated accuracy: 1e-4 in probability, and 0.002 posterior SDs."""
    assert (found.n, found.n_control) == (expected.n, expected.n_control)
    assert found.observed / scale == pytest.approx(expected.observed, rel=1e-9)
    assert found.p_better == pytest.approx(expected.p_better, abs=1e-4)
    slack = 0.002 * expected.difference.sd
    assert ends(found.difference) / scale == pytest.approx(ends(expected.difference), abs=slack)
    assert (found.lift is None) == (expected.lift is None)
    if expected.lift:
        assert ends(found.lift) == pytest.approx(
            ends(expected.lift), abs=np.ptp(ends(expected.lift)) / 2000
        )


@given(experiments(), seeds)
def test_row_order_changes_nothing(table, seed):
    expected = effect_of(table)
    assert_same(effect_of(table.sample(fraction=1, shuffle=True, seed=seed)), expected)
    assert_same(effect_of(table.sort("value")), expected)


@given(table=experiments(), cuts=st.lists(st.integers(0, 59), min_size=2, max_size=2))
def test_splitting_into_files_changes_nothing(tmp_path_factory, table, cuts):
    folder, (first, second) = tmp_path_factory.mktemp("split"), sorted(cuts)
    table[:first].write_csv(folder / "c.csv")
    table[first:second].select("value", "arm").write_parquet(folder / "b.parquet")
    table[second:].write_ndjson(folder / "a.jsonl")
    assert_same(effect_of(folder), effect_of(table))


@given(experiments(), st.floats(-30, 30))
def test_rescaling_changes_only_the_scale(table, power):
    scaled = table.with_columns(pl.col("value") * 10**power)
    assert_same(effect_of(scaled), effect_of(table), 10**power)


@given(experiments(), st.sampled_from([(0, 1), (1.0, 0.0), (True, False), ("Zoë", "=1+1")]))
def test_relabelling_changes_nothing(table, labels):
    renamed = table.with_columns(pl.col("arm").replace_strict(["old", "new"], labels))
    assert_same(effect_of(renamed, control=labels[0]), effect_of(table))


@given(experiments())
def test_swapping_the_arms_mirrors_the_answer(table):
    effect, mirror = effect_of(table), effect_of(table, control="new")
    assert mirror.p_better == pytest.approx(1 - effect.p_better, abs=1e-4)
    slack = 0.002 * effect.difference.sd
    assert -ends(mirror.difference)[::-1] == pytest.approx(ends(effect.difference), abs=slack)


def assert_sound(value):
    """Every interval in a result is in order, and every probability is one."""
    for item in value if isinstance(value, list) else ():
        assert_sound(item)
    if isinstance(value, dict):
        if "median" in value and "lower" in value:
            assert value["lower"] <= value["median"] <= value["upper"]
        for key, item in value.items():
            if key.startswith("p_") and isinstance(item, float):
                assert 0 <= item <= 1
            assert_sound(item)


finite = st.one_of(
    st.sampled_from([0.0, 1.0, -1.0, 1e9, 1e9 + 1]),
    st.floats(-1e6, 1e6),
    st.floats(-1e59, 1e59),
    st.floats(allow_nan=False, allow_infinity=False),
)
any_rows = st.lists(
    st.tuples(
        st.sampled_from(["control", "b", "control", "b", "c", None]),
        st.booleans(),
        finite,
        finite.map(abs),
    ),
    min_size=4,
    max_size=25,
)
any_options = st.fixed_dictionaries(
    {"metrics": st.sampled_from(["x", "x/y", "any(x)", "p50(x)"])},
    optional={"by": st.just("segment"), "prior": st.just("none"), "adjust": st.just("y")},
)


def reason_to_refuse(rows, options):
    """The words of the refusal that a table calls for, if it calls for one."""
    arms = {arm for arm, *_ in rows} - {None}
    if "adjust" in options and options["metrics"] == "x/y":
        return "A covariate must be measured before"
    if "adjust" in options and options["metrics"] == "p50(x)":
        return "--adjust has no effect"
    reads_y = "adjust" in options or options["metrics"] == "x/y"
    if any(max(abs(x), y * reads_y) > 1e60 for arm, _, x, y in rows if arm):
        return "infinite or past"
    if len(arms) < 2:
        return "needs two arms|Every row"
    return None if "control" in arms else "Name the control"


def check_any_table(rows, options):
    table = pl.DataFrame(rows, ["arm", "segment", "x", "y"], orient="row")
    if reason := reason_to_refuse(rows, options):
        with pytest.raises(finetti.FinettiError, match=reason):
            finetti.compare(table, **options)
        return
    result = finetti.compare(table, **options).to_dict()
    assert_sound(json.loads(json.dumps(result, allow_nan=False)))
    counts = result["rows"]
    assert counts["read"] == len(rows) == counts["used"] + sum(counts["left_out"].values())


@given(any_rows, any_options)
def test_any_finite_table_gives_sound_json_or_the_refusal_that_it_calls_for(rows, options):
    check_any_table(rows, options)
