"""The power sums of clusters' excesses, in each class of clusters and after each bin.

The terms take Narwhals expressions, arrays and single numbers alike. They are totalled in the
kernel's steps, so that a compiled loop can do it too.
"""

from typing import Any, NamedTuple

import numpy as np

from finetti.sketching.scan.kernel.steps import add, keep_least
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import two_point_rule
from finetti.stats.dirichlet.quantile import Excesses


class Start(NamedTuple):
    """What clusters add to their class's power sums before any bin."""

    start0: Any
    start1: Any
    start2: Any
    start3: Any


class Step(NamedTuple):
    """A cluster's excess before and after its rows in one bin, and the changes in its powers."""

    before: Any
    after: Any
    change1: Any
    change2: Any
    change3: Any


class PowerSums(NamedTuple):
    """One group's totals. A class, or ``kind``, is counted from 1.

    Attributes
    ----------
    changes : (classes * (B + 1), 4)
        The sums before any bin, and what each bin adds.
    extremes : (B + 1, 2)
        The least excess, and the greatest negated, of the clusters that each bin changes.
    """

    changes: Floats
    extremes: Floats

    @classmethod
    def blank(cls, bins: int, classes: int, smallest: float, probability: float) -> "PowerSums":
        """Excesses only rise, from -p to 1 - p times the size, so the ``smallest`` bounds them."""
        extremes = np.tile([(1 - probability) * smallest, probability * smallest], (bins + 1, 1))
        return cls(np.zeros((classes * (bins + 1), 4)), extremes)

    def excesses(self) -> Excesses:
        """Two atoms for each class, before any bin and after each."""
        least = np.minimum.accumulate(self.extremes[::-1, 0])[::-1]
        most = np.maximum.accumulate(-self.extremes[:, 1])
        changes = self.changes.reshape(-1, len(most), 4)
        # The classes of a few large clusters change in few bins.
        is_new = (changes[..., 0] != 0) | (changes[..., 1] != 0)
        classes = zip(changes, map(np.flatnonzero, is_new), strict=True)
        atoms = _two_atoms(
            *np.vstack([own.take(at, axis=0).cumsum(axis=0) for own, at in classes]).T
        )
        latest = is_new.cumsum().reshape(is_new.shape) - 1
        values, masses = (each.take(latest, axis=1).reshape(-1, len(most)) for each in atoms)
        # An excess of exactly zero counts as reaching the quantile, so rounding must not hide one.
        values, least, most = (np.round(x, 9) for x in (values.clip(least, most), least, most))
        return Excesses(round(changes[:, 0, 0].sum()), values.T, masses.T, least, most)


def start_of(size: Any, copies: Any, probability: float) -> Start:
    """The terms of so many ``copies`` of a cluster."""
    excess = size * -probability
    first = copies * excess
    return Start(copies, first, first * excess, first * excess * excess)


def step_of(count: Any, so_far: Any, size: Any, probability: float) -> Step:
    """The terms of ``count`` rows, which bring a cluster's rows to ``so_far``."""
    start = size * -probability
    before, after = so_far - count + start, so_far + start
    low, high = before * before, after * after
    return Step(before, after, after - before, high - low, high * after - low * before)


def add_start(sums: PowerSums, start: Start, kind: Any) -> None:
    """Take in the starts of clusters of a ``kind``."""
    add(sums.changes, (kind - 1) * len(sums.extremes), 0, (start[0], start[1], start[2], start[3]))


def add_step(sums: PowerSums, step: Step, at: Any, kind: Any, copies: Any) -> None:
    """Take in so many ``copies`` of steps in the bins ``at``."""
    changes = 0.0, step.change1 * copies, step.change2 * copies, step.change3 * copies
    add(sums.changes, (kind - 1) * len(sums.extremes) + at + 1, 0, changes)
    keep_least(sums.extremes, at, 0, (step.before,))
    keep_least(sums.extremes, at + 1, 1, (-step.after,))


def _two_atoms(n: Floats, first: Floats, second: Floats, third: Floats) -> tuple[Floats, Floats]:
    mean = first / n
    variance = np.maximum(second / n - mean**2, 0) * (n > 1)
    m3 = third - n * mean * (3 * variance + mean**2)
    offsets, masses = two_point_rule(n, variance, m3)
    return mean + offsets, masses
