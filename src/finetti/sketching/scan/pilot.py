"""Choosing each group's centre and slopes from a tally that was binned on poorer ones.

About a group's own mean and least-squares slopes, no bin can hide more than 1% of the variance,
whatever the tails. So those are the remedy wherever the bins in hand hide too much.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from finetti.sketching.scan.bins import Block, Labels, Roles
from finetti.sketching.scan.tally import Binned, Binning, Tally
from finetti.stats.arrays import Floats, Ints

# Past this share of the variance inside bins, power sums begin to lose digits.
_HIDDEN_VARIANCE = 0.5
# Two atoms miss a bin's fourth moment. That moves a posterior probability by at most about 0.14
# times the bins' fourth moments over the square of the group's sum of squares.
_HIDDEN_FOURTH = 3e-4
# The variance that wrong slopes may add to the lead, as a share of the residual's.
_DRIFT = 0.1
# How many standard deviations a covariate may lie from its centre.
_OFF_CENTRE = 1e3
# A spread below this share of the values' size is rounding error.
_RESOLUTION = 1e-14
_UNITS_FOR_OWN_FIT = 1_000
# One more pass is nearly always enough. Others help when the first lost every digit of a slope.
_MOST_RESCANS = 3

Scanner = Callable[[Sequence[Binning]], list[Tally]]


def settled(scanner: Scanner, binnings: Sequence[Binning], roles: Roles) -> list[Tally]:
    """Tally the binnings, then again with better fits for any block that needs them."""
    tallies = scanner(binnings)
    unsettled = list(range(len(binnings)))
    for _ in range(_MOST_RESCANS):
        better = {b: binning for b in unsettled if (binning := _improved(tallies[b], roles))}
        if not better:
            break
        unsettled = list(better)
        for b, tally in zip(better, scanner(list(better.values())), strict=True):
            tallies[b] = tally
    return tallies


def _improved(tally: Tally, roles: Roles) -> Binning | None:
    """The binning for another pass, or None if every group's bins will do."""
    binned, binning = tally.binned, tally.binning
    if not binned.groups:
        return None
    poor, fits = _review(binning.block, binned, _families(binned.groups, roles))
    own = {binned.groups[g]: fits[g] for g in poor.nonzero()[0]}
    return Binning(binning.block, binning.shared, {**binning.own, **own}) if own else None


def from_pilot(tally: Tally) -> Binning:
    """The binning for a whole table, from a tally of some of its rows.

    Groups that the pilot did not see, or saw little of, take the median of its groups' fits, so
    a huge value in a third arm does not spoil theirs.
    """
    binned = tally.binned
    if not binned.groups:
        return tally.binning
    fits = tally.binning.fits(binned.groups)
    units = np.add.reduceat(binned.cells.count, binned.starts)
    own = {binned.groups[g]: fits[g] for g in (units >= _UNITS_FOR_OWN_FIT).nonzero()[0]}
    return Binning(tally.binning.block, np.median(fits, axis=0), own)


def _families(groups: Sequence[Labels], roles: Roles) -> Ints:
    """A number for each group, which it shares with those that differ only in their strata."""
    kept = [True, *(dimension.role != "stratum" for dimension in roles.dimensions)]
    numbers: dict[Labels, int] = {}
    return np.array([numbers.setdefault(tuple(compress(g, kept)), len(numbers)) for g in groups])


def _review(block: Block, binned: Binned, family: Ints) -> tuple[NDArray[np.bool_], Floats]:
    """Which groups are poorly binned, and every group's best fit.

    Strata are only ever read together, so a family of them is judged whole and shares its slopes.
    """

    def summed(values: Floats) -> Floats:
        sums = np.zeros((family.max() + 1, *values.shape[1:]))
        np.add.at(sums, family, values)
        return sums

    cells, k, fits = binned.cells, block.width, binned.fits.copy()
    n, mean, within, total = _pooled(binned)
    units, within, total = summed(n)[:, None], summed(within), summed(total)
    fits[:, 0] += mean[:, 0]
    variance = total[:, 0, 0]
    poor = within[:, 0, 0] > _HIDDEN_VARIANCE * variance
    if not block.is_joint:
        # Two atoms are exact for a bin of two units.
        fourth = summed(np.add.reduceat(cells.m4 * (cells.count > 2), binned.starts))
        poor |= np.sqrt(fourth / _HIDDEN_FOURTH) > variance
    size = np.abs(fits[:, 0]) + np.abs(fits[:, k:] * mean[:, 1:]).sum(axis=1)
    if block.has_sizes:
        averages = (summed(n[:, None] * each) / units for each in (binned.fits, mean))
        change = _slope_changes(block, next(averages), next(averages), total)
        drift = np.einsum("gi,gij,gj->g", change, total[:, 1:, 1:], change)
        poor |= (drift > _DRIFT * (variance - drift)) & within.any(axis=(1, 2))
        fits[:, 0] -= (change[family] * mean[:, 1:]).sum(axis=1)
        fits[:, k:] += change[family]
    poor &= variance > summed(n * (_RESOLUTION * size) ** 2) * (k > 1)
    # A denominator keeps a centre of zero, so that a cell with none of it has exactly none.
    centred = slice(1 + block.is_ratio, k)
    spread = np.sqrt(total.diagonal(axis1=1, axis2=2) / units)[family, centred]
    centres = mean[:, centred]
    allowed = _OFF_CENTRE * spread + _RESOLUTION * np.abs(centres)
    poor |= summed((np.abs(centres - fits[:, centred]) > allowed).any(axis=1) * (n - 1)) > 0
    fits[:, centred] = centres
    return poor[family], fits


def _pooled(binned: Binned) -> tuple[Floats, Floats, Floats, Floats]:
    """Each group's units, means, co-moments within its bins, and co-moments in all."""
    cells, starts = binned.cells, binned.starts
    total = partial(np.add.reduceat, indices=starts, axis=-1)
    n, means, within = total(cells.count), cells.mean.T, total(cells.comoment.T)
    mean = total(cells.count * means) / n
    apart = means - mean.repeat(np.diff(starts, append=len(cells.count)), axis=1)
    between = np.array([total(weighted * apart) for weighted in cells.count * apart])
    return n, mean.T, within.T, (within + between).T


def _slope_changes(block: Block, fits: Floats, mean: Floats, total: Floats) -> Floats:
    """What to add to the slopes: the ratio of totals first, then a regression of what it leaves."""
    k, first = block.width, 1 + block.is_ratio
    change = np.zeros((len(mean), k - 1))
    covariance = total[:, first:, 0]
    if block.is_ratio:
        excess = mean[:, 0] + fits[:, 0] + (fits[:, k + 1 :] * mean[:, 2:]).sum(axis=1)
        np.divide(excess, mean[:, 1], out=change[:, 0], where=mean[:, 1] != 0)
        covariance = covariance - change[:, :1] * total[:, first:, 1]
    if first < k:
        gram = total[:, first:, first:]
        spread = np.sqrt(gram.diagonal(axis1=1, axis2=2))
        varies = spread > _RESOLUTION * 1e4 * np.abs(mean[:, first:])
        scale = np.divide(1.0, spread, out=np.zeros_like(spread), where=varies)
        scales = scale[:, :, None] * scale[:, None, :]
        inverse = np.linalg.pinv(gram * scales, rcond=1e-8, hermitian=True) * scales
        change[:, first - 1 :] = np.einsum("gij,gj->gi", inverse, covariance)
    return change
