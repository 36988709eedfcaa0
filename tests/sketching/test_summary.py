import math

import polars as pl
import pytest

from finetti.commands.compare import compare
from finetti.errors import DataError, OptionError
from tests.sketches import build_sketch, cells_in
from tests.sketching.by_hand import assert_moments

TABLE = {"group": ["control", "new"], "n": [3, 2], "mean": [2.0, 6.0], "sd": [1.0, 2**0.5]}


def test_moments_are_those_of_the_rows_behind_them():
    with_variance = pl.DataFrame(TABLE).select(
        "n", "mean", Variant="group", Variance=pl.col("sd") ** 2
    )
    for table in TABLE, with_variance:
        (sketched,) = build_sketch(table, {}).metrics
        assert_moments(sketched.cells("control"), [1, 2, 3])
        assert_moments(sketched.cells("new"), [5, 7])
        assert sketched.cells("new").moments_only


def test_successes_give_the_answer_of_the_rows():
    (summary,) = compare({"arm": ["control", "new"], "n": [50, 40], "successes": [0, 3]}).effects
    (rows,) = compare({"control": [0] * 50, "new": [1] * 3 + [0] * 37}).effects
    assert summary.p_better == pytest.approx(rows.p_better, abs=1e-12)


def test_metrics_and_segments_in_a_file(tmp_path):
    (tmp_path / "summary.csv").write_text(
        "metric,side,os,n,mean,sd,successes\n"
        "spend,a,ios,3,2,1,\nspend,a,web,1,6,,\nspend,b,ios,9,4,1,\nspend,b,web,0,,,\n"
        "bought,a,ios,3,,,1\nbought,b,,10,,,5\n,a,ios,1,1,1,\n"
    )
    options = {"arm": "side", "by": "os"}
    sketch = build_sketch(tmp_path / "summary.csv", options)
    spend, bought = sketch.metrics
    assert_moments(spend.cells("a"), [1, 2, 3, 6])
    assert_moments(cells_in(bought, "b", "(missing)"), [0, 1] * 5)
    assert sketch.units == {"a": 4, "b": 10}
    assert sketch.rows.left_out == {"no metric": 1, "no value": 1}
    (chosen,) = build_sketch(tmp_path / "summary.csv", options | {"metrics": "bought"}).metrics
    assert chosen.metric.name == "bought"


def test_a_missing_variance_costs_only_its_own_result():
    table = {"arm": ["control", "b", "c"], "n": [99] * 3, "mean": [1, 2, 3], "sd": [1, 1, None]}
    known, unknown = compare(table).effects
    assert known.p_better > 0.99
    assert unknown.p_better is None
    assert unknown.observed == 3
    assert unknown.notes


def test_a_summarys_columns_can_be_metrics_like_any_other():
    assert_moments(
        build_sketch(pl.DataFrame(TABLE), {"metrics": "n"}).metrics[0].cells("all"), [3, 2]
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"n": [3, 2.5]}, "'new' has n = 2.5"),
        ({"n": [None, 2]}, "whole number"),
        ({"sd": [1, -1]}, "negative"),
        ({"variance": [-1, 1]}, "negative"),
        ({"mean": [1, math.inf]}, "infinite"),
        ({"successes": [4, 1]}, "4 successes"),
        ({"group": ["a", "A"]}, "twice"),
    ],
)
def test_impossible_figures_are_named(change, words):
    with pytest.raises(DataError, match=words):
        build_sketch(TABLE | change, {})


def test_what_needs_rows_is_refused():
    with pytest.raises(OptionError, match="--cap needs rows"):
        build_sketch(TABLE, {"cap": 5})
    with pytest.raises(OptionError, match="Resampling needs the rows"):
        build_sketch(TABLE, {}, distinct=True)


def test_every_final_row_of_the_asos_data_gives_a_result_or_a_reason(public_data):
    rows = pl.read_csv(public_data("asos_digital_experiments_dataset.csv"), infer_schema=False)
    last = rows.sort(pl.col("time_since_start").cast(float)).unique(
        ["experiment_id", "variant_id", "metric_id"], keep="last"
    )
    table = pl.concat(
        last.select(
            metric=pl.concat_str("experiment_id", "variant_id", "metric_id", separator=" "),
            arm=pl.lit(arm),
            n=f"count_{side}",
            mean=f"mean_{side}",
            variance=f"variance_{side}",
        )
        for arm, side in (("control", "c"), ("new", "t"))
    )
    effects = compare(table).effects
    assert len(effects) == last.height
    assert all(effect.p_better is not None or effect.notes for effect in effects)
