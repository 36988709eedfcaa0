"""Parting a bin's zeros from its events."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti.sketching.cells import Cells
from finetti.sketching.zeros import zeros_apart


def one_bin(rows, slopes, origin):
    columns = np.column_stack([rows[:, 0] - rows[:, 1:] @ slopes - origin, rows[:, 1:]])
    lead, gaps = columns[:, 0], columns - columns.mean(axis=0)
    fields = [len(rows), (rows[:, 0] == 0).sum(), origin, slopes, lead.min(), lead.max()]
    fields += [columns.mean(axis=0), gaps.T @ gaps, *((gaps[:, 0] ** k).sum() for k in (3, 4))]
    return Cells(*(np.array([each], float) for each in fields))


@given(st.lists(st.integers(-20, 500).filter(bool), max_size=8), st.integers(1, 9))
def test_the_parts_keep_the_moments_and_up_to_two_events_exactly(events, zeros):
    x = np.r_[events, np.zeros(zeros)]
    rows = np.column_stack([x, np.random.default_rng(zeros).normal(3, 1, (len(x), 2))])
    parts = zeros_apart(one_bin(rows, np.array([0.3, -2]), 1.5))
    (mean, comoment), gaps = parts.moments(), rows - rows.mean(axis=0)
    assert (parts.n, parts.zeros[0]) == pytest.approx((len(x), zeros))
    assert mean == pytest.approx(rows.mean(axis=0), abs=1e-9)
    assert comoment == pytest.approx(gaps.T @ gaps, abs=1e-7)
    if len(events) <= 2:
        assert sorted(parts.low) == pytest.approx(np.unique(x))
    if min(events, default=0) > 0:
        assert (parts.low[1:] > 0).all()
