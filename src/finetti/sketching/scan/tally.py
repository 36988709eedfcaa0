"""The power sums that a scanner returns, and the moments that follow from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

import numpy as np
import polars as pl

from finetti import limits
from finetti.errors import DataError
from finetti.sketching.cells import Cells
from finetti.sketching.scan import bins
from finetti.sketching.scan.bins import Block, Labels, Roles
from finetti.stats.arrays import Floats, Ints, run_starts

# A variance below this share of the raw sum of squares is rounding error.
_ROUNDING = 1e-13
# So few labels are quicker to read one by one than to gather.
_FEW_ROWS = 32


@dataclass(frozen=True, eq=False)
class Binning:
    """A block, and the lead on which to bin it in each group.

    A fit is 2k - 1 numbers: the lead's origin, the other columns' centres, then their slopes.
    Groups with no fit of their ``own`` take the ``shared`` one, or else zeros.
    """

    block: Block
    shared: Floats | None = None
    own: Mapping[Labels, Floats] = field(default_factory=dict)

    def fits(self, groups: Sequence[Labels]) -> Floats:
        """A row for each group."""
        fits = np.zeros((len(groups), 2 * self.block.width - 1))
        if self.shared is not None:
            fits[:] = self.shared
        if self.own:
            for row, group in enumerate(groups):
                fits[row] = self.own.get(group, fits[row])
        return fits


@dataclass(frozen=True, eq=False)
class Tally:
    """A row of ``sums`` for each of ``keys``, whose groups are positions in ``groups``."""

    binning: Binning
    groups: Sequence[Labels]
    keys: Ints
    sums: Floats

    @classmethod
    def total(cls, parts: Sequence[Tally]) -> Tally:
        """One row for each cell of ``parts``, sorted by key and added up in the order given."""
        numbers: dict[Labels, int] = {}
        renumbered = []
        for part in parts:
            moves = [numbers.setdefault(g, len(numbers)) - old for old, g in enumerate(part.groups)]
            shifts = np.array(moves, np.int64) * bins.GROUP
            renumbered.append(part.keys + shifts[part.keys // bins.GROUP])
        keys = np.concatenate(renumbered)
        order = keys.argsort(kind="stable")
        keys, terms = keys[order], np.concatenate([part.sums for part in parts])
        starts = run_starts(keys)
        sums = _totals_of_runs(terms, order, starts)
        return cls(parts[0].binning, list(numbers), keys[starts], sums)

    @cached_property
    def rows(self) -> dict[Labels, float]:
        """The rows in each group, used or not."""
        rows = np.bincount(self.keys // bins.GROUP, self.sums[:, bins.ROWS], len(self.groups))
        return dict(zip(self.groups, rows.tolist(), strict=True))

    @cached_property
    def binned(self) -> Binned:
        """The cells that hold units. The keys must be sorted, as ``total`` leaves them."""
        group, lead_bin = bins.split_key(self.keys)
        used = lead_bin < bins.LEFT_OUT
        group = group[used]
        starts = run_starts(group)
        fits = self.binning.fits(self.groups)
        cells = _cells(self.binning.block, self.sums.T.compress(used, axis=1), fits.T[:, group].T)
        present = group[starts]
        return Binned([self.groups[g] for g in present.tolist()], fits[present], starts, cells)


@dataclass(frozen=True, eq=False)
class Binned:
    """The cells of all groups, end to end, with each group's fit and first position."""

    groups: list[Labels]
    fits: Floats
    starts: Ints
    cells: Cells


def labels_of(
    frame: pl.DataFrame, columns: Sequence[str | None], rows: Ints | None = None
) -> list[Labels]:
    """The labels in these rows, or in all, read from the columns so named."""

    def read(name: str | None) -> list[object]:
        if name is None:
            return [None] * (frame.height if rows is None else len(rows))
        column = frame.get_column(name)
        if rows is not None and len(rows) <= _FEW_ROWS:
            values = list(map(column.item, rows.tolist()))
        else:
            values = (column if rows is None else column.gather(rows)).to_list()
        return (
            [None if raw != raw else raw for raw in values] if column.dtype.is_float() else values
        )

    return list(zip(*map(read, columns), strict=True))


def check_groups(groups: Sequence[Labels], roles: Roles) -> None:
    """Refuse more arms, labels or groups than are allowed. Each experiment has its own arms."""
    apart = [at for at, each in enumerate(roles.dimensions, 1) if each.role == "experiment"]
    arms = set(map(itemgetter(0, 0, *apart), groups))
    most = max(Counter(arm[2:] for arm in arms if arm[0] is not None).values(), default=0)
    limits.ARMS.check(most, f"Column {roles.arm!r}")
    for at, (role, name) in enumerate(roles.dimensions, 1):
        limits.LABELS[role].check(len(set(map(itemgetter(at), groups))), f"Column {name!r}")
    limits.GROUPS.check(len(groups), "The analysis")


def rows_changed() -> DataError:
    """The error for a pass that did not count the rows that an earlier one did."""
    return DataError(
        "Two passes over the table counted different rows. If it is still changing, cache it or "
        "write it to a table first. If not, the engine does not find rows by the labels that it "
        "returned for them: cast the labels to plain text in your query."
    )


def _totals_of_runs(terms: Floats, order: Ints, starts: Ints) -> Floats:
    """The sums in each run of ``terms[order]``. Runs are short, so all take each step together."""
    lengths = np.diff(starts, append=len(order))
    sums, (going,) = terms.take(order[starts], 0), (lengths > 1).nonzero()
    for step in range(1, lengths.max(initial=0)):
        so_far, new = sums.take(going, 0), terms.take(order[starts[going] + step], 0)
        ends = (
            np.minimum(so_far[:, bins.LOW], new[:, bins.LOW]),
            np.maximum(so_far[:, bins.HIGH], new[:, bins.HIGH]),
        )
        so_far += new
        so_far[:, bins.LOW], so_far[:, bins.HIGH] = ends
        sums[going], going = so_far, going[lengths[going] > step + 1]
    return sums


def _cells(block: Block, sums: Floats, fits: Floats) -> Cells:
    """Central moments from power sums, of which ``sums`` has one kind in each row."""
    k, count = block.width, sums[bins.COUNT]
    lead, m2, m3, m4 = _lead_moments(sums)
    mean, comoment = lead[:, None], m2[:, None, None]
    if k > 1:
        means = np.vstack([lead, sums[block.others] / count])
        mean, comoment = means.T, _comoments(block, sums, means, m2)
        mean[:, 1:] += fits[:, 1:k]
    return Cells(
        count=count,
        zeros=sums[bins.ZEROS],
        origin=fits[:, 0],
        slopes=fits[:, k:],
        low=sums[bins.LOW],
        high=sums[bins.HIGH],
        mean=mean,
        comoment=comoment,
        m3=m3,
        m4=m4,
    )


def _lead_moments(sums: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The mean and three central sums, each kept to what some values in the bin's range give.

    Rounding so cannot make a variance negative, and a bin of ties has moments of exactly zero.
    """
    n, (s1, s2, s3, s4) = sums[bins.COUNT], sums[bins.S1 : bins.S4 + 1]
    low, high = sums[bins.LOW], sums[bins.HIGH]
    raw = s1 / n
    mean = _within(raw, low, high)
    below, above = mean - low, high - mean
    # The lower bound comes last: a mean that rounds to an end must not make the values seem tied.
    m2 = np.maximum(np.minimum(s2 - raw * s1, n * below * above), (high - low) ** 2 / 2)
    variance = m2 / n
    m3 = _within(
        s3 - raw * (3 * s2 - 2 * raw * s1),
        m2 * (_over(variance, below) - below),
        m2 * (above - _over(variance, above)),
    )
    m4 = _within(
        s4 - raw * (4 * s3 - raw * (6 * s2 - 3 * raw * s1)),
        m2 * variance + m3 * _over(m3, m2),
        m2 * np.maximum(below, above) ** 2,
    )
    return mean, m2, m3, m4


def _comoments(block: Block, sums: Floats, means: Floats, m2: Floats) -> Floats:
    """Each cell's matrix. A row for each pair of columns is several times quicker to work on."""
    (i, j), raw = block.pairs, sums[block.products]
    central = np.vstack([raw - (sums[bins.COUNT] * means)[i] * means[j], m2])
    places = np.full((block.width, block.width), len(raw))
    places[i, j] = places[j, i] = np.arange(len(raw))
    squares = places.diagonal()[1:]
    central[squares] = np.where(central[squares] <= _ROUNDING * raw[squares], 0, central[squares])
    spread = np.sqrt(central[places.diagonal()])
    most = spread[i] * spread[j]
    central[:-1] = _within(central[:-1], -most, most)
    return np.asarray(central[places].T)


def _within(values: Floats, least: Floats, most: Floats) -> Floats:
    return np.minimum(np.maximum(values, least), most)


def _over(top: Floats, bottom: Floats) -> Floats:
    """A quotient whose top is zero, or all but, wherever its bottom is."""
    return top / np.where(bottom > 0, bottom, 1.0)
