import math

import numpy as np
import polars as pl
import pytest

from finetti.commands.compare import compare
from finetti.errors import DataError, LimitError, OptionError
from finetti.sketching.groups import Group
from tests.sketches import build_sketch, cells_in
from tests.sketching.by_hand import assert_moments, codes

ROWS = pl.DataFrame(
    {
        "arm": ["a", "a", "a", "b", "b", None],
        "id": range(6),
        "x": [0.0, 4.0, 10.0, 0.0, 3.0, 99.0],
        "y": [0, 1, 2, 1, 1, 1],
        "plan": ["free", "Pro", "pro", "pro", "free", "team"],
    }
)
# Rows that are ready take one pass, and a unit sends the same rows through the survey.
both_paths = pytest.mark.parametrize("path", [{}, {"unit": "id"}], ids=["one pass", "survey"])


@both_paths
def test_means_ratios_and_shares_of_non_zero_values(path):
    sketch = build_sketch(ROWS, {"metrics": ["x", "x/y", "any(x)", "x"], **path})
    mean, ratio, non_zero = sketch.metrics
    assert_moments(mean.cells("a"), [0, 4, 10])
    assert_moments(ratio.cells("a"), [[0, 0], [4, 1], [10, 2]])
    assert_moments(non_zero.cells("b"), [0, 1])
    assert [metric.is_ratio for metric in sketch.metrics] == [False, True, False]
    assert (sketch.rows.used, sketch.rows.left_out) == (5, {"no arm": 1})
    assert codes(sketch) == ["rows_left_out"]


def test_a_column_of_exactly_that_name_wins():
    rows = ROWS.with_columns(pl.lit(7).alias("x/y"))
    assert_moments(build_sketch(rows, {"metrics": "x/y"}).metrics[0].cells("b"), [7, 7])


def test_shares_spread_over_the_categories_in_use():
    free, pro = build_sketch(ROWS, {"metrics": "share(plan)"}).metrics
    assert (free.metric.name, pro.metric.name) == ("share(plan=free)", "share(plan=pro)")
    assert_moments(pro.cells("a"), [0, 1, 1])
    (alone,) = build_sketch(ROWS, {"metrics": "share(y=1)"}).metrics
    assert_moments(alone.cells("a"), [0, 1, 0])
    with pytest.raises(OptionError, match="'free', 'pro'"):
        build_sketch(ROWS, {"metrics": "share(plan=gold)"})
    with pytest.raises(LimitError, match="200 categories"):
        build_sketch(pl.DataFrame({"id": range(201)}), {"metrics": "share(id)"})


@both_paths
@pytest.mark.parametrize("metric", ["x", "any(x)", "y/x", "p90(x)", "share(x)"])
def test_empty_cells_stop_the_run(path, metric):
    rows = ROWS.with_columns(x=pl.Series([None, math.nan, 1, 2, 3, None]))
    with pytest.raises(DataError, match=r"2 in column 'x'.*--missing zero.*--missing drop"):
        build_sketch(rows, {"metrics": metric, **path})


@both_paths
def test_a_dropped_cell_costs_only_its_own_metrics(path):
    rows = ROWS.with_columns(
        x=pl.Series([None, None, 1, 2, 3, 4]), y=pl.Series([None, 1, 2, None, 1, 1])
    )
    sketch = build_sketch(rows, {"metrics": ["x", "y"], "missing": "drop", **path})
    assert [metric.cells("a").n for metric in sketch.metrics] == [1, 2]
    assert sketch.units == {"a": 3, "b": 2}
    assert sketch.rows.left_out == {"no arm": 1, "no value": 1}
    assert codes(sketch).count("missing_values") == 2


@both_paths
@pytest.mark.parametrize("options", [{"metrics": "any(x)"}, {"metrics": "id", "adjust": "x"}])
def test_an_infinity_is_named_with_its_file_and_line(tmp_path, path, options):
    (tmp_path / "rows.csv").write_text("arm,id,x\na,1,1\nb,2,-inf\nb,3,2\n")
    with pytest.raises(DataError, match=r"'x' has -inf in line 3 of .*rows\.csv"):
        build_sketch(tmp_path / "rows.csv", {"missing": "drop", **options, **path})


def test_spellings_of_arms_and_segments_are_folded():
    rows = {"arm": ["Control", "control ", "control", "NA"], "os": ["iOS", "ios", "ios", "NA"]}
    sketch = build_sketch(rows | {"x": [1, 2, 3, 4]}, {"metrics": "x", "by": "os"})
    assert_moments(cells_in(sketch.metrics[0], "control", "ios"), [1, 2, 3])
    assert codes(sketch) == ["rows_left_out", "labels_merged", "labels_merged"]


@pytest.mark.parametrize(
    "arms",
    [
        pl.Series([0.0, 1.0, 1.0, math.nan]),
        pl.Series([0, 1, 1, None], dtype=pl.UInt8),
        pl.Series([False, True, True, None]),
        pl.Series(["a", "b", "b", None], dtype=pl.Categorical),
        pl.Series(["a", "b", "b", None], dtype=pl.Enum(["z", "b", "a"])),
        pl.Series([0, 1, 1, None]).cast(pl.Date),
        pl.Series([0, 1, 1, None]).cast(pl.Decimal(5, 2)),
        pl.Series([0.1, 0.2, 0.2, None], dtype=pl.Float32),
    ],
    ids=lambda arms: str(arms.dtype),
)
def test_labels_of_any_type_mean_the_same_on_both_paths(arms):
    rows = pl.DataFrame({"arm": arms, "id": range(4), "x": [1, 2, 3, 4]})
    quick, surveyed = (build_sketch(rows, {"metrics": "x", "unit": unit}) for unit in (None, "id"))
    assert quick.units == surveyed.units
    assert list(quick.units.values()) == [1, 2]


def test_counts_stand_for_repeated_rows():
    rows = {"x": [0, 2, 50], "n": [5, 99, 1]}
    options = {"metrics": ["x", "share(x=2)"], "count": "n", "cap": "p90"}
    mean, share = build_sketch(rows, options).metrics
    assert_moments(mean.cells("all"), [0] * 5 + [2] * 100)
    assert_moments(share.cells("all"), [0] * 6 + [1] * 99)


def test_a_missing_covariate_is_zero_with_an_indicator():
    rows = {"x": [1, 2, 3], "u": [5, None, 7], "v": [1, 1, 2]}
    sketch = build_sketch(rows, {"metrics": "x", "adjust": ["u", "v"], "missing": "drop"})
    assert_moments(sketch.metrics[0].cells("all"), [[1, 5, 0, 1], [2, 0, 1, 1], [3, 7, 0, 2]])


def test_a_percentile_cap_is_of_non_zero_values_pooled_over_arms():
    x = np.r_[np.zeros(1990), 1:10, 1000]
    arms = np.resize(["a", "b"], 2000)
    (sketched,) = build_sketch({"arm": arms, "x": x}, {"metrics": "x", "cap": "p80"}).metrics
    assert sketched.cap == 8
    assert_moments(sketched.cells("b"), np.minimum(x, 8)[1::2])
    assert_moments(sketched.uncapped.cells("b"), x[1::2])


def test_a_total_line_changes_neither_the_cap_nor_what_is_a_rate():
    rows = {"arm": [*"aabb", "Total"], "x": [1, 2, 3, 4, 10], "bought": [0, 1, 1, 1, 3]}
    x, bought = build_sketch(rows, {"metrics": ["x", "bought"], "cap": "p75"}).metrics
    assert (x.cap, x.is_rate) == (3, False)
    assert (bought.cap, bought.is_rate) == (None, True)


def test_a_capped_ratio_of_equal_orders_is_unchanged():
    orders = np.array([0, 1, 2, 3, 40, 1, 2, 500])
    rows = {"arm": list("aaaabbbb"), "revenue": 20 * orders, "orders": orders}
    (effect,) = compare(rows, control="a", metrics="revenue/orders", cap=50).effects
    assert (effect.observed, effect.observed_control) == pytest.approx((20, 20))
    assert effect.p_better is None


def test_a_cap_leaves_zeros_and_ones_and_quantiles_alone():
    rows = ROWS.with_columns(bought=pl.col("x") > 0)
    sketch = build_sketch(rows, {"metrics": ["bought", "any(x)", "p90(x)"], "cap": 0.5})
    assert [metric.cap for metric in sketch.metrics] == [None] * 3
    assert_moments(sketch.metrics[0].cells("a"), [0, 1, 1])
    assert "cap_unused" in codes(sketch)


@both_paths
def test_joint_cells_hold_the_products_between_metrics(path):
    joint = build_sketch(ROWS, {"metrics": ["any(x)", "x/y", "y"], **path}, joint=True).joint
    assert joint.columns == {"any(x)": (0,), "x/y": (1, 2), "y": (2,)}
    assert_moments(joint.groups[Group("a")], [[0, 0, 0], [1, 4, 1], [1, 10, 2]])


@both_paths
def test_distinct_values_each_have_a_cell(path):
    rows = {"id": range(4), "x": [100, 101, 101, 102], "y": [1, 1, 1, 1]}
    cells = build_sketch(rows, {"metrics": "x/y", **path}, distinct=True).metrics[0].cells("all")
    assert cells.mean.tolist() == [[100, 1], [101, 1], [102, 1]]
    assert cells.count.tolist() == [1, 2, 1]


def test_huge_integers_keep_their_digits_through_a_survey():
    base = 4 * 10**18
    rows = {"arm": ["A", "a", "a"], "x": [base + 1, base + 3, None]}
    cells = build_sketch(rows, {"metrics": "x", "missing": "drop"}).metrics[0].cells("a")
    assert cells.moments()[1][0, 0] == 2


@pytest.mark.parametrize(
    "options", [{"unit": "id"}, {"cluster": "id"}, {"cap": "p99"}, {"metrics": "p50(x)"}]
)
def test_huge_integers_are_refused_only_where_floats_would_blur_them(options):
    rows = {"arm": ["a"] * 3, "id": [1, 2, 3], "x": [4 * 10**18 + k for k in (1, 300, 9)]}
    with pytest.raises(DataError, match="Subtract 4,000,000,000,000,000,001"):
        build_sketch(rows, {"metrics": "x"} | options)
    spread = build_sketch(rows | {"x": [k * 10**18 for k in (1, 2, 3)]}, {"metrics": "x"} | options)
    assert spread.metrics[0].cells("a").moments()[0][0] == pytest.approx(2e18)


@both_paths
def test_a_table_with_no_usable_row_is_refused(path):
    with pytest.raises(DataError, match="no rows"):
        build_sketch(ROWS.clear(), {"metrics": "x", **path})
    with pytest.raises(DataError, match=r"Every row.*no arm \(1\)"):
        build_sketch(ROWS.tail(1), {"metrics": "x", **path})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metrics": None}, "--metric.*'plan'"),
        ({"metrics": [3]}, "--metric 3"),
        ({"metrics": " "}, "--metric ' '"),
        ({"missing": "skip"}, "'drop', 'zero'"),
        *(({"cap": cap}, "--cap") for cap in ("p100", "big", 0, -1, math.nan, True, [5])),
        ({"events": ROWS}, "needs --unit"),
        ({"time": "none"}, "no effect without --events"),
        ({"count": "y", "unit": "id"}, "Give one"),
        ({"arm": "arm", "by": "arm"}, "--arm and --by"),
        ({"adjust": "X"}, "before the experiment"),
        ({"arm": "arm", "adjust": "arm"}, "before the experiment"),
    ],
)
def test_unusable_options_are_named(options, words):
    with pytest.raises(OptionError, match=words):
        build_sketch(ROWS, {"metrics": "x"} | options)
