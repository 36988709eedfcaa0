"""A local table as batches from Polars, tallied in threads.

Batches depend only on the table and their tallies are added in order, so the sums do not depend
on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import polars as pl

from finetti import progress
from finetti.sketching.pool import in_threads
from finetti.sketching.scan import pilot
from finetti.sketching.scan.bins import Roles
from finetti.sketching.scan.kernel.batch import tally_batch
from finetti.sketching.scan.kernel.bounded import within_bounds
from finetti.sketching.scan.kernel.runner import Runner, runner_for
from finetti.sketching.scan.tally import Binning, Tally, check_groups

# The most rows in a batch. It is halved for many columns, to bound the memory held.
BATCH_ROWS = 2**21
_FEWEST_BATCH_ROWS = 2**19
# A table of up to this many rows is one batch, and needs neither threads nor a pilot.
_ONE_BATCH_ROWS = 2**17
_BATCHES = 8
_MANY_COLUMNS = 4
_PILOT_ROWS = 2**15
_TALLIES_HELD = 16
_MANY_CELLS = 20_000
_MANY_BLOCKS = 3
_VALUES_A_BATCH = 3 * 2**23


def tally(
    frame: pl.LazyFrame, binnings: Sequence[Binning], *, roles: Roles, size: int | None = None
) -> list[Tally]:
    """Tally all the binnings in one pass. Those with no fits yet get them from the first rows."""
    blocks = [binning.block for binning in binnings]
    read = [each for each in binnings if each.own or each.block.uncapped not in blocks]
    found = {each.binning.block: each for each in _one_pass(frame, read, roles, size)}
    for block in blocks:
        if block.uncapped and block not in found:
            found[block] = within_bounds(found[block.uncapped], block)
    return [found[block] for block in blocks]


def _one_pass(
    frame: pl.LazyFrame, binnings: Sequence[Binning], roles: Roles, size: int | None
) -> list[Tally]:
    numbers = [name for binning in binnings for name in binning.block.columns]
    names = dict.fromkeys([*roles.labels, *numbers, *([roles.count] if roles.count else [])])
    frame = frame.select(pl.selectors.by_name(*names))
    widths = [binning.block.width for binning in binnings]
    if size is not None and size <= min(_ONE_BATCH_ROWS, BATCH_ROWS):
        rows = frame.collect(engine="in-memory")
        return _tally_whole(rows, binnings, roles, runner_for(widths, size))
    # Each batch has its own cells. Where those are many, threads share one long batch's blocks.
    is_by_block = roles.dimensions and sum(b.block.has_sizes for b in binnings) >= _MANY_BLOCKS
    of_batches, of_blocks = (map, in_threads) if is_by_block else (in_threads, map)
    longest = min(BATCH_ROWS, _VALUES_A_BATCH // len(names))
    batch_rows = longest if is_by_block else _batch_rows(size, len(names))
    batches = iter(frame.collect_batches(chunk_size=batch_rows))
    first = next(batches, None)
    if first is None:
        first = frame.clear().collect()
    runner = runner_for(widths, size or first.height)
    if all(binning.shared is None for binning in binnings):
        arms = replace(roles, dimensions={})
        head = partial(_tally_whole, first.head(_PILOT_ROWS), roles=arms, runner=runner)
        binnings = [pilot.from_pilot(found) for found in pilot.settled(head, binnings, arms)]

    def tallied(job: tuple[pl.DataFrame, Runner]) -> tuple[int, list[Tally]]:
        return job[0].height, tally_batch(job[0], binnings, roles, job[1], of_blocks)

    held: list[list[Tally]] = []
    done = 0
    # A table of unknown size may turn out to be worth compiling for.
    later = ((batch, runner if size else runner_for(widths, batch.height)) for batch in batches)
    for height, tallies in of_batches(tallied, chain([(first, runner)], later)):
        held.append(tallies)
        if len(held) == _TALLIES_HELD:
            held = [_totals(held, roles)]
        done += height
        progress.report("Scanning rows", done, size and max(size, done))
    return _totals(held, roles)


def _batch_rows(size: int | None, columns: int) -> int:
    """Equal batches, enough to keep threads busy and few enough that each one's set-up is cheap."""
    most = BATCH_ROWS // 2 if columns > _MANY_COLUMNS else BATCH_ROWS
    if not size:
        return most
    wanted = min(max(size // _BATCHES + 1, _FEWEST_BATCH_ROWS), most)
    return math.ceil(size / (2 * math.ceil(size / wanted / 2)))


def _tally_whole(
    rows: pl.DataFrame, binnings: Sequence[Binning], roles: Roles, runner: Runner
) -> list[Tally]:
    return _totals([tally_batch(rows, binnings, roles, runner)], roles)


def _totals(held: Sequence[Sequence[Tally]], roles: Roles) -> list[Tally]:
    has_many_cells = len(held[0]) > 1 and sum(len(each.keys) for each in held[0]) > _MANY_CELLS
    totals = list((in_threads if has_many_cells else map)(_binned, zip(*held, strict=True)))
    check_groups(totals[0].groups, roles)
    return totals


def _binned(parts: Sequence[Tally]) -> Tally:
    """The total, with the cells that will be asked of it worked out in this thread."""
    total = Tally.total(parts)
    _ = total.binned
    return total
