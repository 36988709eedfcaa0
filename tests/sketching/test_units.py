from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finetti.commands.compare import compare
from finetti.errors import DataError, LimitError
from finetti.sketching.groups import Group
from finetti.sketching.prepare.totalling import streaming, totals
from tests.sketches import build_sketch, cells_in
from tests.sketching.by_hand import assert_moments, codes, randomized_units

SCHEMA = {"arm": str, "user": int, "school": str, "x": float, "y": float, "place": str}


@st.composite
def messy_rows(draw):
    """Users nested in schools and schools in arms, but for the odd slip."""

    def mostly(value, *slips):
        return draw(st.sampled_from([value] * 12 + list(slips)))

    rows = []
    for user in draw(st.lists(st.integers(0, 11), min_size=1, max_size=30)):
        arm = "ab"[user % 2]
        rows.append(
            {
                "arm": mostly(arm, f"{arm.upper()} ", "a", None),
                "user": mostly(user, None),
                "school": mostly(str(user % 6), "0", None),
                "x": draw(st.sampled_from([0.0, 0.0, 2.5, -2.5, 7.0, 300.0, None])),
                "y": draw(st.sampled_from([0.0, 1.0, 1.0, 4.0, None])),
                "place": draw(st.sampled_from(["n", "s", None])),
            }
        )
    return rows


@settings(max_examples=100)
@given(
    rows=messy_rows(),
    metric=st.sampled_from(["x", "x/y", "any(x)"]),
    unit=st.sampled_from([None, "user"]),
    cluster=st.sampled_from([None, "school"]),
    by=st.sampled_from([None, "place"]),
    cap=st.sampled_from([None, 5.0]),
    missing=st.sampled_from(["drop", "zero"]),
    roster_rows=st.sampled_from([0, totals.ROSTER_ROWS]),
)
def test_sketch_matches_loops_over_rows(rows, metric, unit, cluster, by, cap, missing, roster_rows):
    cap = None if metric == "any(x)" else cap
    cap = None if metric == "any(x)" else cap  # A share takes none.
    design = {"unit": unit, "cluster": cluster, "cap": cap, "missing": missing}
    expected, used = randomized_units(rows, metric, **design)
    options = {"arm": "arm", "metrics": metric, "by": by, **design, "unit": unit or "none"}
    if not used:
        with pytest.raises(DataError, match="Every row"):
            build_sketch(pl.DataFrame(rows, SCHEMA), options)
        return
    with mock.patch.object(totals, "ROSTER_ROWS", roster_rows):
        sketch = build_sketch(pl.DataFrame(rows, SCHEMA), options)
    found = {arm.lower(): sketch.metrics[0].cells(arm) for arm in sketch.arms}
    assert {arm for arm, cells in found.items() if cells} == expected.keys()
    for arm, values in expected.items():
        assert_moments(found[arm], values)
    assert (sketch.rows.read, sketch.rows.used) == (len(rows), used)
    assert sum(sketch.rows.left_out.values()) == len(rows) - used


def test_units_in_two_arms_are_found_after_spellings_are_folded():
    arms = ["Control", "control ", "control", "new", "new", "control"]
    rows = {"arm": arms, "id": [1, 1, 2, 2, 3, 4], "x": [1, 2, 4, 8, 16, 32]}
    sketch = build_sketch(rows, {"unit": "id", "metrics": "x"})
    assert sketch.units == {"control": 2, "new": 1}
    assert sketch.units_in_two_arms == 1
    assert sketch.rows.left_out == {"unit in two arms": 2}
    assert {"labels_merged", "units_in_two_arms"} <= set(codes(sketch))
    assert_moments(sketch.metrics[0].cells("control"), [3, 32])


def test_ids_in_a_file_are_text(tmp_path):
    (tmp_path / "rows.csv").write_text("arm,id,x\na,007,1\na,7,2\na,7,4\na,,8\nb,8,1\n")
    sketch = build_sketch(tmp_path / "rows.csv", {"unit": "id", "metrics": "x"})
    assert_moments(sketch.metrics[0].cells("a"), [1, 6])
    assert sketch.rows.left_out == {"no unit id": 1}


def test_a_unit_in_two_segments_has_a_segment_of_its_own():
    rows = {"id": [1, 1, 2, 2, 3], "os": ["ios", "web", "ios", None, None], "x": [1, 2, 4, 8, 16]}
    sketch = build_sketch(rows, {"unit": "id", "by": "os", "metrics": "x"})
    means = {g.place[0][1]: cells.moments()[0][0] for g, cells in sketch.metrics[0].groups.items()}
    assert means == {"(several)": 3, "ios": 12, "(missing)": 16}
    assert codes(sketch) == ["units_in_two_segments"]


def test_a_covariate_repeated_on_each_row_is_not_summed():
    rows = {"id": [1, 1, 1, 2, 2, 3], "x": [1, 1, 1, 5, 5, 2], "old": [7, 7, 7, None, 3, None]}
    sketch = build_sketch(rows, {"unit": "id", "metrics": "x", "adjust": "old"})
    assert_moments(sketch.metrics[0].cells("all"), [[3, 7, 0], [10, 3, 0], [2, 0, 1]])
    assert codes(sketch) == ["missing_covariate"]


def test_a_covariate_that_varies_within_units_is_averaged_with_a_note():
    rows = {"id": [1, 1, 2], "x": [1, 1, 5], "old": [2, 4, 9]}
    sketch = build_sketch(rows, {"unit": "id", "metrics": "x", "adjust": "old"})
    assert_moments(sketch.metrics[0].cells("all"), [[2, 3], [5, 9]])
    assert codes(sketch) == ["covariate_varies"]


def test_a_units_share_of_a_category_is_the_share_of_its_rows():
    rows = {"id": [1, 1, 2, 2, 2, 2], "plan": ["pro", "pro", "free", "pro", "free", "free"]}
    free, pro = build_sketch(rows, {"unit": "id", "metrics": "share(plan)"}).metrics
    assert_moments(free.cells("all"), [0, 0.75])
    assert_moments(pro.cells("all"), [1, 0.25])


@pytest.mark.parametrize(
    ("option", "metric", "median"),
    [("unit", "median(x)", 3), ("cluster", "median(x)", 3), ("unit", "median(sum(x))", 6)],
)
def test_a_quantile_is_of_rows_unless_it_sums_them(option, metric, median):
    rows = {"id": [1, 1, 1, 2, 3], "x": [1, 2, 3, 4, 50]}
    (sketched,) = build_sketch(rows, {option: "id", "metrics": metric}).metrics
    assert sketched.ranks[Group("all")].observed(0.5) == median
    assert sketched.cells("all").n == 3


def test_a_refund_may_be_negative_if_its_units_total_is_not():
    rows = {"id": [1, 1, 2], "x": [20, -20, 30], "orders": [1, -1, 2]}
    sketch = build_sketch(rows, {"unit": "id", "metrics": "x/orders"})
    assert_moments(sketch.metrics[0].cells("all"), [[0, 0], [30, 2]])
    for design in {"unit": "none"}, {"cluster": "id"}:
        with pytest.raises(DataError, match="'orders' is negative"):
            build_sketch(
                rows | {"x": [20, 20, 30], "orders": [1, -2, 2]}, {"metrics": "x/orders", **design}
            )


def test_clusters_that_span_segments_count_once_overall():
    rows = {"school": [1, 1, 1, 2, 2], "sex": list("ffmfm"), "x": [1, 2, 4, 8, 16]}
    sketch = build_sketch(rows, {"cluster": "school", "by": "sex", "metrics": "x"})
    assert sketch.units == {"all": 2}
    assert_moments(sketch.metrics[0].cells("all"), [[7, 3], [24, 2]])
    assert_moments(cells_in(sketch.metrics[0], "all", "f"), [[3, 2], [8, 1]])


def test_counts_weigh_the_rows_of_a_cluster():
    rows = {"school": [1, 1, 2, 3], "x": [1, 5, 2, 9], "n": [3, 1, 10, 0]}
    options = {"cluster": "school", "count": "n", "metrics": "x"}
    assert_moments(build_sketch(rows, options).metrics[0].cells("all"), [[8, 4], [20, 10]])
    with pytest.raises(DataError, match="--count"):
        build_sketch(rows | {"n": [3, 1, -1, 0]}, options)


def test_a_clusters_covariate_is_its_mean_whatever_its_size():
    rows = {"school": [1, 1, 1, 2], "x": [1, 2, 3, 4], "old": [10, 11, 12, 15]}
    sketch = build_sketch(rows, {"cluster": "school", "metrics": "x", "adjust": "old"})
    assert_moments(sketch.metrics[0].cells("all"), [[6, 3, 11], [4, 1, 15]])


def test_adjusting_keeps_an_effect_that_works_through_the_clusters_sizes():
    rng = np.random.default_rng(0)
    is_new, is_keen = rng.random((2, 6000)) < 0.5
    # The treatment makes keen users visit more, and changes no one's spend per visit.
    user = np.repeat(np.arange(6000), 1 + 2 * (is_new & is_keen))
    spend = 10 + 10 * is_keen[user] + rng.normal(size=len(user))
    rows = {"arm": is_new[user], "user": user, "spend": spend, "keen": is_keen[user]}
    (effect,) = compare(rows, metrics="spend", cluster="user", adjust="keen", level=0.999).effects
    assert effect.difference.lower < 17.5 - 15 < effect.difference.upper
    assert effect.variance_reduction > 0.8


def test_an_id_given_as_the_arm_is_refused():
    rows = pl.DataFrame({"id": range(1000), "user": range(1000), "x": 1.0})
    with pytest.raises(LimitError, match="'id' has more than 200 arms"):
        build_sketch(rows, {"arm": "id", "unit": "user", "metrics": "x"})


@pytest.mark.parametrize(
    "spelt",
    [
        lambda n: n * 2**50 - 2**60,
        lambda n: n / 8,
        lambda n: "é" * (n % 30) + str(n),
        lambda n: "7" + "\0" * (n % 25) + "ab"[n % 2] * (n // 25) + "\0",
        lambda n: "x" * 70 + str(n),
    ],
    ids=["integers", "floats", "widening", "padding", "long"],
)
def test_a_roster_keeps_every_id_apart(monkeypatch, spelt):
    rng = np.random.default_rng(0)
    user, x = np.sort(rng.integers(500, size=5000)) % 300, rng.exponential(size=5000)
    monkeypatch.setattr(totals, "ROSTER_ROWS", 0)
    monkeypatch.setattr(streaming, "BATCH_ROWS", 100)
    monkeypatch.setattr(streaming, "_EXPECTED_UNITS", 1)
    ids = [spelt(n) for n in user.tolist()]
    sketch = build_sketch({"user": ids, "x": x}, {"unit": "user", "metrics": "x"})
    numbers = {each: at for at, each in enumerate(dict.fromkeys(ids))}
    assert_moments(sketch.metrics[0].cells("all"), np.bincount([numbers[i] for i in ids], x))


def test_a_workbook_with_users_in_both_arms(public_data):
    options = {"arm": "VARIANT_NAME", "unit": "USER_ID", "metrics": "REVENUE"}
    result = compare(public_data("AB_Test_Results.xlsx"), **options)
    (effect,) = result.effects
    assert (effect.n_control, effect.n) == (2390, 2393)
    assert (effect.observed_control, effect.observed) == pytest.approx(
        (0.196887, 0.074935), abs=1e-6
    )
    assert result.experiment.sketch.units_in_two_arms == 1541
    assert result.verdict.decision == "withheld"


def test_randomized_schools_give_the_clustered_standard_error(public_data):
    options = {"arm": "treatment", "metrics": "outcome.test.score", "missing": "drop"}
    for cluster, error in ("school", 0.580), (None, 0.222):
        (effect,) = compare(public_data("bruhn2016.csv"), cluster=cluster, **options).effects
        width = effect.difference.upper - effect.difference.lower
        assert effect.observed - effect.observed_control == pytest.approx(4.33, abs=0.005)
        assert width / (2 * 1.96) == pytest.approx(error, rel=0.02)
