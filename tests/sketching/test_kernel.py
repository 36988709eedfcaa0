"""What only the kernel does."""

import subprocess
import sys
from collections import Counter
from dataclasses import fields
from unittest.mock import Mock

import numba
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finetti
from finetti import progress
from finetti.sketching.scan.bins import Block, Roles
from finetti.sketching.scan.kernel import batch, compiled, numbering, runner, threads
from finetti.stats.jit import machine_code
from tests.scanning import ADJUSTED, ALL, RATIO, X, scanned, use


@pytest.fixture(params=["numpy", "compiled"])
def form(request, monkeypatch):
    use(request.param, monkeypatch)
    return request.param


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("stem", ["", "arm", "a label too long for a view, number "])
def test_text_labels_are_told_apart_however_they_are_stored(monkeypatch, form, stem, shared):
    use(form, monkeypatch, batch_rows=2_000)
    names = [f"{stem}{number}" for number in range(12)]
    which = np.random.default_rng(0).integers(0, 12, 4_500)
    arms = pl.Series(names).gather(which) if shared else pl.Series([names[i] for i in which])
    groups = scanned({"arm": arms[7:], "x": which[7:]}, arm="arm").cells[0]
    found = {group.arm: (cells.n, cells.moments()[0][0]) for group, cells in groups.items()}
    assert found == {name: ((which[7:] == i).sum(), i) for i, name in enumerate(names)}


def test_long_labels_at_the_same_address_in_two_buffers_are_told_apart(monkeypatch):
    use("compiled", monkeypatch, batch_rows=2_000)
    names = ["a label too long for a view: old", "a label too long for a view: new"]
    arms = pl.concat([pl.Series([name]).gather([0] * 50) for name in names], rechunk=False)
    found = numbering.number_groups(pl.DataFrame({"arm": arms}), Roles("arm"), compiled.RUNNER)
    assert found[0] == [(name,) for name in names]


@pytest.mark.parametrize("seed", range(4))
def test_no_single_refund_decides_between_like_arms(seed):
    rng, rows = np.random.default_rng(seed), 40_000
    visits, spend = rng.lognormal(0, 1, rows), rng.exponential(1, rows)
    spend[0] = -60_000
    units = pl.DataFrame({"arm": rng.integers(2, size=rows), "spend": spend, "visits": visits})
    (effect,) = finetti.compare(units, arm="arm", metrics="spend/visits").effects
    assert 0.025 < effect.p_better < 0.975


def test_the_kernel_makes_room_for_values_of_every_size(monkeypatch, form):
    use(form, monkeypatch, batch_rows=2_000)
    x = 2.0 ** np.arange(-150, 150, 0.25)
    found = scanned({"x": x, "by": np.arange(1_200)}, segment="by")
    assert len(found.cells[0]) == 1_200
    assert scanned({"x": x}).cells[0][ALL].low.tolist() == x.tolist()


def test_the_kernel_reports_progress_and_can_be_interrupted(form):
    heard = []

    def listener(task, done, total):
        heard.append((done, total))
        if done >= 600:
            raise KeyboardInterrupt

    with progress.listening(listener), pytest.raises(KeyboardInterrupt):
        scanned({"x": np.arange(10_000.0)})
    assert heard == [(200, 10_000), (400, 10_000), (600, 10_000)]


def test_a_small_table_never_loads_numba():
    code = (
        "import sys, finetti\n"
        "finetti.compare({'control': [1.0, 2.0, 4.0], 'new': [2.0, 3.0, 7.0]})\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("missing", ["drop", "zero"])
def test_setting_zeros_aside_changes_no_cell_and_no_count(monkeypatch, form, missing):
    rng = np.random.default_rng(0)
    arm = rng.choice(np.array(["a", "b", "never buys", None]), 3_000)
    x, y = rng.lognormal(0, 1, (2, 3_000)) * (rng.random((2, 3_000)) < 0.05) * (arm != "never buys")
    x[[5, 900, 2_000]] = np.nan, np.inf, -0.0
    x[400:800] = y[400:800] = 0
    columns = {"arm": arm.tolist(), "x": x, "y": y, "z": y}
    scans = []
    for threshold in (0, 1.1):
        monkeypatch.setattr(batch, "_MOST_NON_ZERO", threshold)
        scans.append(scanned(columns, (X, RATIO, ADJUSTED), arm="arm", missing=missing))
    plain, aside = scans
    assert vars(aside) | {"cells": None} == vars(plain) | {"cells": None}
    for expected, found in zip(plain.cells, aside.cells, strict=True):
        assert found.keys() == expected.keys()
        for group, cells in expected.items():
            for name in ("count", "zeros", "low", "high", "mean", "comoment"):
                assert getattr(found[group], name) == pytest.approx(getattr(cells, name), abs=1e-9)


@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([1, 700, 5_000]),
    zeros=st.sampled_from([0.0, 0.5, 0.95]),
    offset=st.sampled_from([0.0, -3.0, 1e9]),
    is_sorted=st.booleans(),
    count=st.sampled_from([None, "n"]),
    missing=st.sampled_from(["drop", "zero"]),
)
def test_numpy_and_compiled_loops_give_the_same_bits(
    seed, rows, zeros, offset, is_sorted, count, missing
):
    rng = np.random.default_rng(seed)
    x, y, z = rng.lognormal(0, 2, (3, rows)) * (rng.random(rows) >= zeros)
    x = (np.sort(x) if is_sorted else x) + offset
    x[rng.random(rows) < 0.01] = rng.choice([np.nan, np.inf, 1e-70])
    labels = {"arm": rng.choice(["a", "b", "c"], rows), "by": rng.integers(0, 3, rows)}
    columns = {"x": x, "y": y, "z": z, "n": rng.integers(0, 4, rows), **labels}
    options = {"arm": "arm", "segment": "by", "count": count, "missing": missing}
    scans = []
    for name in ("numpy", "compiled"):
        with pytest.MonkeyPatch.context() as patch:
            use(name, patch, batch_rows=2_000)
            scans.append(scanned(columns, (X, RATIO, ADJUSTED), **options))
    first, second = scans
    assert vars(first) | {"cells": None} == vars(second) | {"cells": None}
    for expected, found in zip(first.cells, second.cells, strict=True):
        assert list(found) == list(expected)
        for group, cells in expected.items():
            for field in fields(cells):
                assert np.array_equal(getattr(found[group], field.name), getattr(cells, field.name))


@pytest.mark.parametrize("width", [4, 8, 9], ids=["a vector", "the longest vector", "a loop"])
def test_a_wide_block_has_the_moments_of_its_weighted_rows(form, width):
    rng = np.random.default_rng(0)
    rows, counts = rng.lognormal(size=(width, 900)).cumsum(axis=0), rng.integers(1, 4, 900)
    columns = {f"x{j}": values for j, values in enumerate(rows)}
    (cells,) = scanned(columns | {"n": counts}, [Block(tuple(columns))], count="n").cells
    mean, comoment = cells[ALL].moments()
    assert mean == pytest.approx(np.average(rows, axis=1, weights=counts), rel=1e-12)
    assert comoment / (counts.sum() - 1) == pytest.approx(np.cov(rows, fweights=counts), rel=1e-10)


def test_loops_are_compiled_once_enough_values_of_that_width_have_come(monkeypatch):
    monkeypatch.setattr(runner, "_values_by_width", Counter())
    monkeypatch.setattr(runner, "COMPILE_AFTER", 1_000)
    asked = [([1], 7_999), ([1], 1), ([1, 2], 300), ([2], 50), ([2], 1), ([3], 2_667)]
    is_compiled = [runner.runner_for(widths, rows).is_compiled for widths, rows in asked]
    assert is_compiled == [False, True, False, False, True, True]


def test_a_long_table_of_unknown_size_moves_to_compiled_loops(monkeypatch):
    use("numpy", monkeypatch)
    monkeypatch.setattr(runner, "_values_by_width", Counter())
    monkeypatch.setattr(runner, "COMPILE_AFTER", 400)
    real, forms = threads.tally_batch, []
    monkeypatch.setattr(
        threads, "tally_batch", lambda *a: forms.append(a[3].is_compiled) or real(*a)
    )
    frame = pl.LazyFrame({"arm": [0, 1] * 500, "x": np.arange(1_000.0)})
    (effect,) = finetti.compare(frame, metrics="x").effects
    assert (effect.observed, effect.observed_control) == (500, 499)
    assert forms.count(True) == 3


@pytest.mark.parametrize("damage", ["*.nbi", "*.nbc", "no folder", "no file"])
def test_a_damaged_or_unwritable_cache_does_not_stop_a_loop(tmp_path, monkeypatch, damage):
    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert machine_code(double)(1) == 2
    saved = list(tmp_path.rglob("*.nb?"))
    assert len(saved) == 2
    for path in tmp_path.rglob(damage):
        path.write_bytes(path.read_bytes()[:40])
    for path in saved if damage == "no file" else ():
        path.unlink()
        path.mkdir()
    if damage == "no folder":
        monkeypatch.setattr("tempfile.TemporaryFile", Mock(side_effect=OSError("Read-only")))
    assert [machine_code(double)(x) for x in (2, 3)] == [4, 6]
    if damage.startswith("*"):
        assert numba.njit(double, cache=True)(4) == 8


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_two_forms_agree_over_many_of_numpys_strips(monkeypatch, is_sorted):
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 30, 70_001).clip(1e-50, 1e50) * (rng.random(70_001) < 0.6)
    columns = {"x": np.sort(x) if is_sorted else x, "arm": rng.integers(0, 2, len(x))}
    found = []
    for name in ("numpy", "compiled"):
        use(name, monkeypatch, batch_rows=len(x))
        found.append(scanned(columns, arm="arm").cells[0].values())
    for ours, theirs in zip(*found, strict=True):
        assert ours.n > 30_000 and len(ours.count) > 256
        for field in fields(ours):
            assert np.array_equal(getattr(ours, field.name), getattr(theirs, field.name))
