from pathlib import Path

import pytest

import finetti
from tests.sketching.stored import OPTIONS, rows

STORED = Path(__file__).parent / "version1_experiments.sketch"


def fresh(shift, name):
    return finetti.sketch(rows(shift), name=name, **OPTIONS)


def figures(data):
    result = finetti.compare(data, control="spring/old")
    effects = [*result.effects, *filter(None, (effect.uncapped for effect in result.effects))]
    names = [(e.metric, e.arm, e.segment, e.n, e.n_control, e.cap) for e in effects]
    values = [x for e in effects for x in (e.observed, e.difference.lower, e.difference.upper)]
    return names, values, result.sample_ratio, result.rows


def test_a_version_1_file_gives_what_its_rows_give(tmp_path):
    expected = figures([fresh(0, "spring"), fresh(1, "autumn")])
    assert figures(STORED)[::2] == expected[::2] and figures(STORED)[1] == pytest.approx(
        expected[1]
    )
    finetti.sketch(STORED, output=(again := tmp_path / "again.sketch"))
    assert again.read_bytes().startswith(b"finetti-sketch 2 ")
    assert figures(again)[1] == pytest.approx(expected[1])


def test_a_version_1_file_merges_with_a_new_shard():
    merged = [STORED, fresh(2, "spring")]
    expected = figures([fresh(0, "spring"), fresh(1, "autumn"), fresh(2, "spring")])
    assert finetti.sketch(merged).units == {
        "autumn/new": 4,
        "autumn/old": 4,
        "spring/new": 8,
        "spring/old": 8,
    }
    assert figures(merged)[0] == expected[0] and figures(merged)[1] == pytest.approx(expected[1])


def test_a_new_scan_of_rows_that_a_version_1_file_holds_is_not_counted_twice():
    with pytest.raises(finetti.DataError, match="the same sketch"):
        finetti.sketch([STORED, fresh(0, "spring")])
