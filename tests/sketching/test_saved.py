import hashlib
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti import datasets
from finetti.cli import main
from finetti.commands.compare import compare
from finetti.commands.sketch import sketch
from finetti.errors import DataError, OptionError
from finetti.sketching.saved.store import load_sketch, to_bytes
from tests.sketches import build_sketch, cells_in
from tests.sketching.by_hand import assert_moments

VERSION_1 = Path(__file__).parent / "version1.sketch"
SHOP = datasets.shop(n=3000, rng=0).with_columns(
    store=pl.format("{}{}", "variant", pl.int_range(3000) // 100)
)
OPTIONS = {"arm": "variant", "metrics": ["revenue", "revenue/orders"]}


def shard(place, **options):
    return sketch(SHOP[1000 * place : 1000 * place + 1000], **OPTIONS | options)


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"by": "country", "cap": 80},
        {"adjust": "revenue_before"},
        {"cluster": "store", "by": "country"},
    ],
    ids=str,
)
def test_merged_files_answer_as_the_rows_do(tmp_path, design):
    for place in range(3):
        shard(place, output=tmp_path / f"{place}.sketch", **design)
    merged = compare(tmp_path / "*.sketch", control="old")
    whole = compare(SHOP, control="old", **OPTIONS, **design)
    assert merged.rows == whole.rows
    for ours, theirs in zip(merged.effects, whole.effects, strict=True):
        assert (ours.segment, ours.n, ours.cap) == (theirs.segment, theirs.n, theirs.cap)
        assert ours.observed == pytest.approx(theirs.observed, rel=1e-12)
        assert ours.p_better == pytest.approx(theirs.p_better, abs=0.002)


def test_a_file_holds_every_bit(tmp_path):
    summary = {"arm": ["a"], "n": [5], "mean": [1.0], "sd": [None]}
    for saved in shard(0, cap="p90", by="country", name="é"), sketch(summary):
        (tmp_path / "any.name").write_bytes(to_bytes(saved))
        assert to_bytes(build_sketch(tmp_path / "any.name", {})) == to_bytes(saved)


def test_a_version_1_file_can_still_be_read():
    saved = load_sketch(VERSION_1)
    assert (saved.experiments, saved.units) == (("spring",), {"new": 3, "old": 3})
    assert_moments(saved.metrics[0].cells("new"), [0, 30, 50])
    assert_moments(saved.metrics[0].uncapped.cells("new"), [0, 30, 900])
    assert_moments(cells_in(saved.metrics[1].uncapped, "old", "web"), [[10, 1], [25, 2]])
    assert saved.joint.columns.keys() == {"revenue", "revenue/orders"}


@given(st.data())
def test_any_damage_is_refused(tmp_path_factory, data):
    good = VERSION_1.read_bytes().strip()
    place = data.draw(st.integers(0, 90) | st.integers(0, len(good) - 1))
    flipped = good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :]
    path = tmp_path_factory.getbasetemp() / "damaged.sketch"
    path.write_bytes(data.draw(st.sampled_from([good[:place], flipped])))
    with pytest.raises(DataError, match="damaged"):
        build_sketch(path, {})


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"rows"', b'"sows"'), (b'"count":[', b'"count":[1,'), (b'"units":{', b'"units":7,"x":{')],
)
def test_a_true_checksum_over_a_malformed_sketch_is_refused(tmp_path, old, new):
    body = VERSION_1.read_bytes().splitlines()[1].replace(old, new)
    digest = hashlib.sha256(body).hexdigest().encode()
    (tmp_path / "odd").write_bytes(b"finetti-sketch 1 " + digest + b"\n" + body)
    with pytest.raises(DataError, match="damaged"):
        build_sketch(tmp_path / "odd", {})


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    (tmp_path / "next").write_bytes(b"finetti-sketch 3 anything")
    with pytest.raises(DataError, match=r"version 3.*Upgrade"):
        build_sketch(tmp_path / "next", {})


def test_experiments_keep_their_own_arms():
    first = sketch([shard(0, name="spring"), shard(1, name="autumn")])
    merged = sketch([first, shard(2, name="spring")])
    assert merged.arms == ("autumn/new", "autumn/old", "spring/new", "spring/old")
    assert merged.units["spring/old"] == shard(0).units["old"] + shard(2).units["old"]
    with pytest.raises(DataError, match=r"Only one.*--name"):
        sketch([first, shard(2)])
    with pytest.raises(OptionError, match="cannot rename"):
        sketch(first, name="all")
    with pytest.raises(OptionError, match="no '/'"):
        shard(0, name="a/b")


def test_the_same_sketch_is_never_merged_twice():
    earlier = sketch([shard(0), shard(1)])
    for twice in [shard(0), shard(0)], [earlier, shard(1)], [earlier, sketch([shard(1), shard(2)])]:
        with pytest.raises(DataError, match="same sketch"):
            sketch(twice)


def test_small_shards_may_hold_the_same_counts(tmp_path):
    for day in "monday.csv", "tuesday.csv":
        (tmp_path / day).write_text("arm,x\na,0\nb,1\n")
    days = [sketch(path, metrics="x") for path in tmp_path.iterdir()]
    assert sketch(days).units == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({}, {"metrics": "orders"}, "different metrics"),
        ({}, {"by": "country"}, "different --by"),
        ({}, {"arm": "country"}, "different --arm"),
        ({"cap": 50}, {"cap": 60}, "different --cap"),
        ({"cap": "p90"}, {"cap": "p90"}, "different caps.*one value"),
    ],
)
def test_unlike_sketches_are_not_merged(first, second, words):
    with pytest.raises(DataError, match=words):
        sketch([shard(0, **first), shard(1, **second)])


def test_a_shard_of_zeros_and_ones_merges_under_a_cap():
    quiet, busy = (sketch({"orders": x}, metrics="orders", cap=5) for x in ([0, 1], [2, 9]))
    (merged,) = sketch([quiet, busy]).metrics
    assert merged.cap == 5
    assert_moments(merged.cells("all"), [0, 1, 2, 5])
    assert_moments(merged.uncapped.cells("all"), [0, 1, 2, 9])


def test_shards_may_differ_in_spellings_and_categories():
    monday = sketch({"arm": ["Old", "Old"], "plan": ["free", "pro"]}, metrics="share(plan)")
    tuesday = sketch({"arm": ["old"] * 3, "plan": ["Free", "team", "team"]}, metrics="share(plan)")
    free, pro, team = sketch([monday, tuesday]).metrics
    assert_moments(free.cells("old"), [1, 0, 1, 0, 0])
    assert_moments(pro.cells("old"), [0, 1, 0, 0, 0])
    assert_moments(team.cells("old"), [0, 0, 0, 1, 1])


@pytest.mark.parametrize(("metric", "most_bins"), [("x", 500), ("x/y", 2000)])
def test_many_merges_keep_the_size_bounded_and_the_answer(metric, most_bins):
    rng = np.random.default_rng(1)
    y = rng.poisson(2, 40_000)
    rows = pl.DataFrame(
        {"arm": ["control", "new"] * 20_000, "y": y, "x": y * rng.lognormal(0, 1.5, len(y))}
    )
    merged, *shards = (sketch(part, metrics=metric) for part in rows.iter_slices(1000))
    for each in shards:
        merged = sketch([merged, each])
    cells = merged.metrics[0].cells("new")
    assert len(cells.count) <= most_bins < sum(each.contents[0].bins for each in shards)
    assert_moments(cells, rows[1::2].select(metric.split("/")).to_numpy())
    (ours,), (theirs,) = compare(merged).effects, compare(rows, metrics=metric).effects
    points = theirs.difference.quantile([0.025, 0.5, 0.975])
    assert ours.difference.cdf(points) == pytest.approx([0.025, 0.5, 0.975], abs=0.002)


def test_a_sketch_answers_for_some_of_its_metrics_and_for_what_its_bins_imply():
    asked = ["Revenue / orders", "any(revenue)", "p95(revenue)"]
    ours = compare(shard(0), control="old", metrics=asked).effects
    theirs = compare(SHOP[:1000], arm="variant", control="old", metrics=asked).effects
    for place in 0, 1:
        assert ours[place].p_better == pytest.approx(theirs[place].p_better, abs=1e-6)
    assert ours[2].difference.lower <= theirs[2].difference.lower
    assert ours[2].difference.upper >= theirs[2].difference.upper


@pytest.mark.parametrize(
    "options",
    [
        {"cap": 50},
        {"by": "country"},
        {"unit": "user"},
        {"metrics": "latency"},
        {"method": "bootstrap"},
    ],
    ids=str,
)
def test_what_needs_the_rows_is_refused(options):
    with pytest.raises(OptionError, match="needs the rows"):
        compare(shard(0), control="old", **options)


def test_a_quantile_over_clusters_cannot_be_saved():
    with pytest.raises(OptionError, match="cannot be saved"):
        shard(0, metrics="p90(latency)", cluster="store")


def test_the_command_saves_merges_and_never_writes_over_an_input(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for day, rows in zip("ab", SHOP.iter_slices(1500), strict=True):
        rows.write_csv(f"{day}.csv")
        assert main(f"sketch {day}.csv --arm variant --metric revenue -o {day}.sketch".split()) == 0
    assert "Saved b.sketch" in capsys.readouterr().out
    assert main(["sketch", "a.sketch", "b.sketch", "-o", "both.sketch", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"]["read"] == 3000
    assert main(["compare", "both.sketch", "--control", "old"]) == 0
    assert main(["sketch", "a.sketch", "b.sketch", "-o", "a.sketch"]) == 2
    assert main(["compare", "a.sketch", "b.csv"]) == 2
    assert "a.sketch is a sketch, but b.csv is not" in capsys.readouterr().err
