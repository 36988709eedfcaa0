"""The loop that totals clusters' excesses. As in `loops`, NumPy and Numba run the same text."""

from finetti.sketching.scan.kernel.steps import each
from finetti.sketching.scan.power_sums import PowerSums, add_start, add_step, start_of, step_of
from finetti.stats.arrays import Floats, Ints


def add_excesses(
    clusters: tuple[Floats, Floats, Ints],
    steps: tuple[Ints, Floats, Floats, Ints],
    has_starts: bool,
    probability: float,
    sums: PowerSums,
) -> None:
    """Take in some ``steps``, and perhaps the start of every one of the ``clusters``.

    A cluster has a size, a number of copies and a kind. A step has a cluster, a count of rows, the
    cluster's rows so far, and a bin.
    """
    (sizes, copies, kinds), (owners, counts, so_far, at) = clusters, steps
    for row in each(len(sizes) if has_starts else 0):
        add_start(sums, start_of(sizes[row], copies[row], probability), kinds[row])
    for row in each(len(owners)):
        owner = owners[row]
        step = step_of(counts[row], so_far[row], sizes[owner], probability)
        add_step(sums, step, at[row], kinds[owner], copies[owner])
