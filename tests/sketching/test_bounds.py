"""A capped mean's cells, which the kernel derives from the uncapped ones."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti import compare
from tests.scanning import use
from tests.sketches import build_sketch


def assert_cells_hold(cells, values, counts):
    mean = np.average(values, weights=counts)
    found, squares = cells.moments()
    assert (cells.n, cells.zeros.sum()) == (counts.sum(), counts[values == 0].sum())
    assert found[0] == pytest.approx(mean, rel=1e-12, abs=1e-12)
    assert squares[0, 0] == pytest.approx(counts @ (values - mean) ** 2, rel=1e-6)
    assert (cells.origin + cells.high).max() == values.max()
    assert (cells.origin + cells.low).min() == values.min()


@given(
    seed=st.integers(0, 2**32),
    scanner=st.sampled_from(["query", "numpy", "compiled"]),
    cap=st.sampled_from([(None, 3.0), (-1.0, 2.5), (0.5, 4.0), (-3.0, 0.0), (-4.0, -1.0)]),
    zeros=st.sampled_from([0.0, 0.9]),
    is_counted=st.booleans(),
)
def test_capped_cells_are_those_of_the_clipped_values(seed, scanner, cap, zeros, is_counted):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(2, 900).round(1) * 3 * (rng.random(900) >= zeros)
    x[rng.random(900) < 0.02] = np.nan
    n, arm = rng.integers(1, 1 + 3**is_counted, 900), np.arange(900) % 2
    options = {
        "arm": "arm",
        "metrics": "x",
        "missing": "zero",
        "count": "n" if is_counted else None,
    }
    with pytest.MonkeyPatch.context() as patch:
        use(scanner, patch)
        bounds = cap[1] if cap[0] is None else f"{cap[0]}..{cap[1]}"
        (metric,) = build_sketch({"arm": arm, "x": x, "n": n}, options | {"cap": bounds}).metrics
    values = np.nan_to_num(x[arm == 1])
    assert_cells_hold(metric.cells("1"), values.clip(*cap), n[arm == 1])
    assert_cells_hold(metric.uncapped.cells("1"), values, n[arm == 1])


def test_values_that_only_a_whale_spreads_out_are_binned_again_under_the_cap():
    rng = np.random.default_rng(0)
    x, arm = 1e9 + rng.normal(size=2000), np.arange(2000) % 2
    x[:2] = 1e15
    rows = pl.DataFrame({"arm": arm, "x": x})
    (found,) = compare(rows, arm="arm", metrics="x", cap=1e9 + 2).effects
    (expected,) = compare(rows.with_columns(x=x.clip(max=1e9 + 2)), arm="arm", metrics="x").effects
    assert found.p_better == pytest.approx(expected.p_better, abs=1e-6)
    assert found.difference.width == pytest.approx(expected.difference.width, rel=1e-6)


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Int64, pl.UInt64])
def test_small_whole_labels_are_looked_up_by_position(dtype):
    by = pl.Series([*range(0, 24, 3), None] * 4, dtype=dtype)
    rows = pl.DataFrame({"user": range(36), "by": by, "x": by.fill_null(99).cast(float)})
    (metric,) = build_sketch(rows, {"unit": "user", "by": "by", "metrics": "x"}).metrics
    means = {group.place[0][1]: cells.moments()[0][0] for group, cells in metric.groups.items()}
    assert means == {str(label): label for label in range(0, 24, 3)} | {"(missing)": 99}
