"""Rows to cells: choosing a scanner, and scanning again where the bins hid too much."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from operator import call
from typing import Literal

import narwhals.stable.v2 as nw
import numpy as np

from finetti import limits
from finetti.data.engines.backends import Frame, fetch_streamed
from finetti.data.labels import arm_text, label_text
from finetti.data.table import Table
from finetti.errors import DataError
from finetti.sketching.cells import Cells
from finetti.sketching.groups import NULL_SEGMENT, ONLY_ARM, Dimension, Group
from finetti.sketching.scan import bins, pilot, query
from finetti.sketching.scan.bins import Block, Labels, Roles
from finetti.sketching.scan.kernel import threads
from finetti.sketching.scan.tally import Binned, Binning, Tally, rows_changed
from finetti.stats.arrays import run_starts

_Names = dict[Labels, Group | None]


@dataclass(frozen=True, eq=False)
class Scan:
    """The cells of each block, and an account of every row.

    Attributes
    ----------
    cells
        For each block, the cells of every group that has a value for it, sorted by group.
    units
        The units in each group, those with missing values included.
    rows, no_arm
        The rows read, and those left out for having no arm.
    missing, infinite
        For each column, the rows with an arm in which it is null or NaN, and those in which it
        is infinite or past ``limits.LARGEST_VALUE``.
    dropped
        For each block, the rows with an arm that were left out for such a value.
    spellings
        For each column of labels, the label that each of its values spells.
    """

    cells: tuple[dict[Group, Cells], ...]
    units: dict[Group, int]
    rows: int
    no_arm: int
    missing: dict[str, int]
    infinite: dict[str, int]
    dropped: tuple[int, ...]
    spellings: Mapping[str | None, Mapping[object, str]] = field(default_factory=dict)


def scan(
    table: Table,
    blocks: Sequence[Block],
    *,
    arm: str | None = None,
    dimensions: Mapping[Dimension, str] | None = None,
    count: str | None = None,
    missing: Literal["drop", "zero"] | None = None,
    distinct: bool = False,
) -> Scan:
    """Summarise each block of columns in each group.

    Parameters
    ----------
    blocks
        One or more.
    dimensions
        The column that holds each one's labels. A group has an arm and a label in all of them.
    count
        A column with the number of units that each row stands for.
    missing
        Unless it is "zero", a row with a null or NaN is left out of that block and counted.
    distinct
        Give one cell for each distinct tuple of values, in place of bins.
    """
    roles = Roles(arm, dict(sorted((dimensions or {}).items())), count, missing == "zero")
    frame, scanned = table.frame, list(blocks)
    # Another engine's table has a size only once it has been surveyed.
    if not table.local and table.size is None:
        query.probe_groups(frame, roles)
    tally = partial(_Passes(table, roles).tally, settle=not distinct)
    tallies = tally(frame, scanned)
    origins = [_integer_origin(frame, each) for each in tallies]
    for b, origin in enumerate(origins):
        if origin:
            frame, scanned[b] = _less_origin(frame, scanned[b], origin)
            (tallies[b],) = tally(frame, [scanned[b]])
    names = _names(tallies[0].groups, roles)
    account = _account(table, blocks, tallies, names, roles)
    cells = [_distinct_cells(frame, each, roles) if distinct else each.binned for each in tallies]
    groups = (_by_group(*each, names) for each in zip(cells, origins, strict=True))
    spellings = {
        column: {raw[at]: g.place[at - 1][1] if at else g.arm for raw, g in names.items() if g}
        for at, column in enumerate(roles.naming)
    }
    return replace(account, cells=tuple(groups), spellings=spellings)


@dataclass
class _Passes:
    """Passes over one table, each of which must find the first one's rows in every group."""

    table: Table
    roles: Roles
    first: Tally | None = None

    def tally(self, frame: Frame, blocks: Sequence[Block], *, settle: bool) -> list[Tally]:
        binnings, scanner = [Binning(block) for block in blocks], partial(self._once, frame)
        return pilot.settled(scanner, binnings, self.roles) if settle else scanner(binnings)

    def _once(self, frame: Frame, binnings: Sequence[Binning]) -> list[Tally]:
        if self.table.local:
            found = threads.tally(
                frame.to_native(), binnings, roles=self.roles, size=self.table.size
            )
        else:
            found = query.tally(frame, binnings, self.roles)
        self.first = self.first or found[0]
        if any(tally.rows != self.first.rows for tally in found):
            raise rows_changed()
        return found


def _integer_origin(frame: Frame, tally: Tally) -> int:
    """What to subtract from a column of integers that are all too large for floats, or zero."""
    block, cells = tally.binning.block, tally.binned.cells
    if block.is_ratio or not tally.binned.groups:
        return 0
    values = cells.origin + cells.mean[:, 0] + (cells.slopes * cells.mean[:, 1:]).sum(axis=1)
    if values.min() <= limits.EXACT_INTEGERS and values.max() >= -limits.EXACT_INTEGERS:
        return 0
    if not frame.collect_schema()[block.columns[0]].is_integer():
        return 0
    column = nw.col(block.columns[0])
    ends = fetch_streamed(frame.select(low=column.min(), high=column.max())).row(0)
    # Rounding toward zero gives an exact float, and no difference from it can overflow.
    nearest = min(ends, key=abs)
    return int(np.nextafter(float(nearest), 0)) if ends[0] * ends[1] > 0 else 0


def _less_origin(frame: Frame, block: Block, origin: int) -> tuple[Frame, Block]:
    first, *others = block.columns
    name = f"{first} less {origin}"
    shifted = nw.col(first) - nw.lit(origin, frame.collect_schema()[first])
    return frame.with_columns(shifted.alias(name)), replace(block, columns=(name, *others))


def _names(seen: Sequence[Labels], roles: Roles) -> _Names:
    """The group that each set of labels names, or None where they name no arm."""
    arm_of = cache(arm_text) if roles.arm is not None else lambda _: ONLY_ARM
    pairs = [cache(lambda x, d=d: (d, label_text(x) or NULL_SEGMENT)) for d in roles.dimensions]
    return {
        labels: Group(arm, tuple(map(call, pairs, labels[1:])))
        if (arm := arm_of(labels[0]))
        else None
        for labels in seen
    }


def _account(
    table: Table, blocks: Sequence[Block], tallies: Sequence[Tally], groups: _Names, roles: Roles
) -> Scan:
    """Everything in a scan but its cells."""
    missing: dict[str, int] = {}
    infinite: dict[str, int] = {}
    dropped = []
    for block, tally in zip(blocks, tallies, strict=True):
        number, lead_bin = bins.split_key(tally.keys)
        has_arm = np.array([groups[labels] is not None for labels in tally.groups], bool)[number]
        totals = (has_arm @ tally.sums[:, bins.ROWS : block.infinite.stop]).astype(int).tolist()
        missing |= dict(zip(block.columns, totals[1 : 1 + block.width], strict=True))
        infinite |= dict(zip(block.columns, totals[1 + block.width :], strict=True))
        dropped.append(int(tally.sums[has_arm & (lead_bin == bins.LEFT_OUT), bins.ROWS].sum()))
    # Every block saw every row, so the last one can speak for all.
    if bad := int(tally.sums[has_arm & (lead_bin == bins.BAD_COUNT), bins.ROWS].sum()):
        raise bad_counts(table, str(roles.count), bad)
    units: dict[Group, int] = {}
    counts = np.bincount(number, tally.sums[:, bins.COUNT], len(tally.groups))
    for labels, n in zip(tally.groups, counts.tolist(), strict=True):
        if n and (group := groups[labels]) is not None:
            units[group] = units.get(group, 0) + int(n)
    rows = int(tally.sums[:, bins.ROWS].sum())
    return Scan(
        (), dict(sorted(units.items())), rows, rows - totals[0], missing, infinite, tuple(dropped)
    )


def bad_counts(table: Table, column: str, rows: int) -> DataError:
    """The error for a column of counts that has some that are not whole numbers."""
    where = table.locate(column, query.whole_count(nw.col(column).cast(nw.Float64)) < 0)
    return DataError(
        f"Column {column!r} is not a count in {rows:,} of the rows, such as {where}. "
        "--count needs a whole number of units, zero or more, in every row."
    )


def _distinct_cells(frame: Frame, tally: Tally, roles: Roles) -> Binned:
    block = tally.binning.block
    tuples = query.distinct(frame, block, roles)
    if tally.sums[:, bins.ROWS].sum() > limits.DISTINCT_VALUES.most:
        found = fetch_streamed(tuples.select(nw.len())).item()
        limits.DISTINCT_VALUES.check(found, f"Column {block.columns[0]!r}")
    result = fetch_streamed(tuples)
    groups, number = query.number_groups(result, roles)
    values = result.select(f"x{j}" for j in range(block.width)).to_numpy()
    order = np.lexsort((*values.T[::-1], number))
    cells = Cells.of_values(values[order], result["count"].to_numpy()[order])
    if cells.n != tally.binned.cells.n:
        raise rows_changed()
    return Binned(groups, tally.binning.fits(groups), run_starts(number[order]), cells)


def _by_group(binned: Binned, origin: int, groups: _Names) -> dict[Group, Cells]:
    cells = _from_origin(binned.cells, origin) if origin else binned.cells
    arrays = [getattr(cells, each.name) for each in fields(Cells)]
    edges = [*binned.starts.tolist(), len(cells.count)]
    parts: dict[Group, list[Cells]] = {}
    for g, labels in sorted(enumerate(binned.groups), key=lambda pair: repr(pair[1])):
        if (group := groups[labels]) is not None:
            rows = slice(edges[g], edges[g + 1])
            parts.setdefault(group, []).append(Cells(*[array[rows] for array in arrays]))
    return {group: Cells.merge(parts[group]) for group in sorted(parts)}


def _from_origin(cells: Cells, origin: int) -> Cells:
    """Put back an integer origin. The centres join the leads, since the origin would round them."""
    mean = cells.mean.copy()
    mean[:, 0] += cells.origin
    return replace(
        cells,
        zeros=np.zeros_like(cells.zeros),
        origin=np.full_like(cells.origin, origin),
        low=cells.low + cells.origin,
        high=cells.high + cells.origin,
        mean=mean,
    )
