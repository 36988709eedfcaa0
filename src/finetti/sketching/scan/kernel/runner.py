"""Whether NumPy runs the kernel's loops, or Numba's compiled form. The bits are the same."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from finetti.sketching.scan.kernel import loops, owner_loop, sift_loop, steps

# Compiled loops are several times faster, but take 0.3 s to load, and 2 s the first time. They are
# loaded once a process has scanned this many values, or for one table of several times as many.
COMPILE_AFTER = 1_000_000
_AT_ONCE = 8

# Loops are compiled for one number of columns at a time.
_values_by_width: Counter[int] = Counter()


@dataclass(frozen=True)
class Runner:
    """The kernel's loops, and the rows that they take at a time."""

    number_groups: Callable[..., int] = steps.number_groups
    set_zeros_aside: Callable[..., int] = steps.set_zeros_aside
    find_cells: Callable[..., int] = steps.find_cells
    sift: Callable[..., None] = sift_loop.sift
    count_rows: Callable[..., None] = steps.count_rows
    add_excesses: Callable[..., None] = owner_loop.add_excesses
    add_rows: Callable[..., int] = loops.add_rows
    strip: int = steps.STRIP
    is_compiled: bool = False


def runner_for(widths: list[int], rows: int) -> Runner:
    """The runner for ``rows`` more rows of blocks with these widths, or with none to rank."""
    widths = widths or [0]
    values, before = rows * max(sum(widths), 1), min(_values_by_width[width] for width in widths)
    _values_by_width.update(dict.fromkeys(widths, values))
    if before < COMPILE_AFTER and values < _AT_ONCE * COMPILE_AFTER:
        return Runner()
    from finetti.sketching.scan.kernel import compiled

    return compiled.RUNNER
