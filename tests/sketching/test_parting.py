"""Parting a bin's events from the units that are like a flat arm's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti.inference.arms.parting import Flat
from finetti.sketching.cells import Cells


def one_bin(rows, slopes, origin):
    columns = np.column_stack([rows[:, 0] - rows[:, 1:] @ slopes - origin, rows[:, 1:]])
    lead, gaps = columns[:, 0], columns - columns.mean(axis=0)
    fields = [len(rows), (rows[:, 0] == 0).sum(), origin, slopes, lead.min(), lead.max()]
    fields += [columns.mean(axis=0), gaps.T @ gaps, *((gaps[:, 0] ** k).sum() for k in (3, 4))]
    return Cells(*(np.array([each], float) for each in fields))


@given(
    st.lists(st.integers(-20, 500).filter(bool), max_size=8),
    st.integers(1, 9),
    st.sampled_from([0, 5]),
    st.booleans(),
)
def test_the_parts_keep_the_moments_and_up_to_two_events_exactly(events, alike, value, is_ratio):
    gaps = np.r_[events, np.zeros(alike + 20)]
    others = np.random.default_rng(alike).lognormal(1, 0.3, (len(gaps), 2))
    rows = np.column_stack([gaps + value * others[:, 0] ** is_ratio, others])
    cells = Cells.merge(one_bin(part, np.array([0.3, -2]), 1.5) for part in np.split(rows, [-20]))
    parts, places = Flat(value, is_ratio, noise=1e-10).parted(cells)
    (mean, comoment), centred = parts.moments(), rows - rows.mean(axis=0)
    assert np.bincount(places, parts.count) == pytest.approx(cells.count)
    assert parts.zeros.sum() == (rows[:, 0] == 0).sum()
    assert mean == pytest.approx(rows.mean(axis=0), abs=1e-9)
    assert comoment == pytest.approx(centred.T @ centred, abs=1e-7)
    if len(events) <= 2:
        assert np.unique(parts.low.round(6)) == pytest.approx(np.unique(gaps))
    if min(events, default=0) > 0:
        assert parts.low.min() == 0


def test_values_that_are_seldom_the_flat_one_are_left_in_their_bins():
    cells = one_bin(np.random.default_rng(0).normal(5, 1, (100, 2)), np.array([0.5]), 0)
    assert Flat(5, is_ratio=False).parted(cells)[0] is cells
