"""A batch of arms on their places' scales: their atoms, and the units at their ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from finetti.inference.arms.stack import Stack
from finetti.stats.arrays import Floats, Ints, quotient
from finetti.stats.dirichlet.atoms import NODES, Atoms, two_point_rule
from finetti.stats.dirichlet.units import OUTWARD, past_cut

# Sizes in a bin differ by a bounded factor, so its units lie within about so many SDs of its line.
_FURTHEST_SDS = 3


@dataclass(frozen=True, eq=False)
class Residuals:
    """Groups whose numerators are ``first column + shifts + slopes * denominators``.

    Any denominators are the second column. ``shifts`` and ``slopes`` are (A, R). These are the
    `Arms` that the default prior reads. ``hidden`` is each bin's variance in the first column that
    its ends do not show, since it was binned about other slopes.
    """

    stack: Stack
    shifts: Floats
    slopes: Floats
    hidden: Floats | float = 0.0
    rounding: Floats | float = 0.0
    _ends: dict[bytes, Floats] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_ratio(self) -> bool:
        return self.stack.cells.width == 2

    @property
    def n(self) -> Floats:
        return self.stack.n

    @cached_property
    def estimated(self) -> tuple[Floats, Floats, Floats]:
        """`mean_or_ratio` of the first column."""
        return mean_or_ratio(*self.stack.moments(-self.shifts), self.n, self.is_ratio)

    @cached_property
    def estimates(self) -> Floats:
        return self.slopes + self.estimated[0]

    def atoms(self, arm: int, place: int) -> Atoms:
        """Up to two atoms for each of a group's bins, or four for a ratio, in no order."""
        bins = self.stack.bins(arm, place)
        values, masses, *sizes = (each[..., bins].ravel() for each in self._atoms)
        kept = masses.nonzero()
        return Atoms(values[kept], masses[kept], sizes[0][kept] if sizes else None)

    @cached_property
    def is_discrete(self) -> NDArray[np.bool_]:
        """The (A, R) groups in which few bins hold more than one value."""
        return self.stack.fold(np.sign(self._variances)) <= NODES

    @cached_property
    def own_extremes(self) -> Floats:
        """The `extremes` of each group about its own estimate."""
        return self.extremes(self.estimates)

    def extremes(self, slope: Floats) -> Floats:
        slope = slope + np.zeros(self.slopes.shape)
        # A mean's units are in the same order about any slope.
        if (key := slope.tobytes() * self.is_ratio) not in self._ends:
            first, last = self._at_edges(slope)
            bins = self.stack.argmax(np.array([-np.minimum(first, last), np.maximum(first, last)]))
            outer = (last[bins] - first[bins]) * OUTWARD[..., None] > 0
            self._ends[key] = self._edges[:, outer.astype(int), bins].swapaxes(1, 2)
        numerators, sizes = self._ends[key]
        return np.array([numerators - slope[:, None] * sizes, numerators, sizes])

    def reach(self, slope: Floats) -> Floats:
        cells, hidden = self.stack.cells, self.hidden
        if self.is_ratio:
            hidden = hidden + (self.stack.unfold(slope - self.slopes) * self._across) ** 2
        edges = self._at_edges(slope + np.zeros(self.slopes.shape))
        further = np.sqrt(hidden * (cells.count - 1).clip(0, _FURTHEST_SDS**2))
        ends = np.array([-np.minimum(*edges), np.maximum(*edges)]) + further
        return self.stack.fold(ends, np.maximum).swapaxes(0, 1)

    def beyond(self, slope: Floats, cuts: Floats) -> Floats:
        residuals = self._at_edges(slope + np.zeros(self.slopes.shape))
        reach = np.array([-np.minimum(*residuals), np.maximum(*residuals)])
        places = self.stack.unfold(
            np.arange(self.slopes.size).reshape(self.slopes.shape) % len(slope)
        )
        found = np.zeros((*cuts.shape, 3))
        for cut, totals in zip(cuts.take(places, axis=2), found, strict=True):
            end, bins = np.divmod((reach > cut).ravel().nonzero()[0], len(places))
            past = self._past(bins, residuals[:, bins] * OUTWARD[end, 0] - cut[end, bins])
            np.add.at(totals, (end, places[bins]), past.T)
        return found.transpose(3, 0, 1, 2)

    def _past(self, bins: Ints, distances: Floats) -> Floats:
        """The count and two totals past a cut, of bins whose edges are these distances past it."""
        cells = self.stack.cells
        count, leads = cells.count[bins], cells.mean[bins, 0]
        sizes = cells.mean[bins, 1] if self.is_ratio else np.ones(len(bins))
        found = count * np.array([np.ones(len(bins)), self._numerators(leads, sizes, bins), sizes])
        if (split := (distances.min(axis=0) <= 0).nonzero()[0]).size:
            # Each bin that a cut passes through is read from its inner edge to its outer one.
            bins, (first, last) = bins[split], distances[:, split]
            outer, low, high = (last > 0).astype(int), cells.low[bins], cells.high[bins]
            start, width = np.where(outer, [low, high - low], [high, low - high])
            central = np.array([cells.comoment[bins, 0, 0], cells.m3[bins], cells.m4[bins]])
            count, place = past_cut(
                count[split],
                (leads[split] - start) / width,
                central / width ** np.array([[2], [3], [4]]),
                -np.minimum(first, last) / abs(last - first),
            )
            unit = (
                self._edges[:, 1 - outer, bins] * (1 - place) + self._edges[:, outer, bins] * place
            )
            found[:, split] = count, *(count * unit)
        return found

    def _at_edges(self, slope: Floats) -> Floats:
        """The (2, B) residuals at the two ends of each bin, about (A, R) slopes."""
        numerators, sizes = self._edges
        return np.asarray(numerators - self.stack.unfold(slope) * sizes)

    @cached_property
    def _edges(self) -> Floats:
        """The (2, 2, B) numerators and denominators of the units at the two ends of each bin."""
        cells = self.stack.cells
        edges = np.ones((2, 2, len(cells.count)))
        edges[0] = cells.low, cells.high
        if self.is_ratio:
            edges[1] = np.maximum(cells.mean[:, 1] + self._along * (edges[0] - cells.mean[:, 0]), 0)
        edges[0] = self._numerators(*edges)
        return edges

    @cached_property
    def _atoms(self) -> list[Floats]:
        """The (..., B) values, masses and any denominators. A repeat in a bin has no mass."""
        cells = self.stack.cells
        spread, masses = two_point_rule(cells.count, self._variances, cells.m3)
        leads, masses = cells.mean[:, 0] + spread, masses * (1 + OUTWARD * (self._variances == 0))
        if not self.is_ratio:
            return [self._numerators(leads, 1.0), masses]
        across = self._across
        sizes = np.maximum(cells.mean[:, 1] + self._along * spread + (OUTWARD * across)[:, None], 0)
        masses = masses * ((1 + OUTWARD * (across == 0)) / 2)[:, None]
        return [self._numerators(leads, sizes), masses, sizes]

    @cached_property
    def _variances(self) -> Floats:
        return np.maximum(self.stack.cells.comoment[:, 0, 0], 0) / self.stack.cells.count

    @cached_property
    def _along(self) -> Floats:
        """In each bin, the denominator's slope on the first column."""
        comoment = self.stack.cells.comoment
        return quotient(comoment[:, 0, 1], np.maximum(comoment[:, 0, 0], 0))

    @cached_property
    def _across(self) -> Floats:
        """In each bin, the denominator's SD about that line."""
        cells = self.stack.cells
        left = (squares := cells.comoment[:, 1, 1]) - self._along * cells.comoment[:, 0, 1]
        return np.asarray(np.sqrt(left * (left > 1e-9 * np.abs(squares)) / cells.count))

    @cached_property
    def _lines(self) -> Floats:
        """Each bin's offset and slope."""
        lines = self.stack.unfold(np.array([self.shifts, self.slopes]))
        lines[0] += self.stack.cells.origin
        return lines

    def _numerators(
        self, leads: Floats, sizes: Floats | float, bins: Ints | slice = slice(None)
    ) -> Floats:
        residuals: Floats = self._lines[0, bins] + leads
        if not self.is_ratio:
            return residuals
        numerators: Floats = residuals + self._lines[1, bins] * sizes
        # Zeros must come back as zeros, or a share could seem to be negative.
        numerators[np.abs(numerators) <= 1e-13 * np.abs(residuals)] = 0
        return numerators


def mean_or_ratio(
    means: Floats, comoments: Floats, n: Floats, is_ratio: bool
) -> tuple[Floats, Floats, Floats]:
    """The first column's mean or its ratio to the second's, its variance, and the mean size.

    The variance is by the delta method. With nothing to divide by, all three are zero.
    """
    values, squares, sizes = means[..., 0], comoments[..., 0, 0], np.ones(n.shape)
    if is_ratio:
        sizes = np.maximum(means[..., 1], 0)
        values = quotient(values, sizes)
        squares = squares + values * (values * comoments[..., 1, 1] - 2 * comoments[..., 0, 1])
        squares = quotient(squares, sizes**2)
    return values, np.maximum(squares, 0) / (n * np.maximum(n - 1, 1)), sizes
