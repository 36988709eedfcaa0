"""A quantile's posterior in many simulated experiments, from counts in slices of the ranks."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import STANDARD_NORMAL, CdfTable, normal_density

# Slices reach this many SDs of the quantile's rank either way, at this many to an SD.
_REACH, _SLICES_PER_SD, _MOST_SLICES = 8, 5, 400
# With this variance in the count below a value, its Beta law is as good as normal.
_NORMAL_FROM = 400


def spread_evenly(low: Floats, high: Floats, count: Floats) -> CdfTable:
    """The distribution of rows that lie evenly within bins, which may overlap or be points."""
    knots, places = np.unique(np.r_[low, high], return_inverse=True)
    wide = high - low > 1e-9 * (knots[-1] - knots[0])
    density = np.divide(count, high - low, np.zeros(len(count)), where=wide)
    between = np.bincount(places, np.r_[density, -density]).cumsum()[:-1].clip(0) * np.diff(knots)
    at = np.bincount(places[: len(low)], count * ~wide, len(knots))
    chances = np.column_stack([np.r_[0, between], at]).cumsum()
    return CdfTable(np.repeat(knots, 2), chances / chances[-1])


def smoothed(
    table: CdfTable, probability: float, rows: float, known: tuple[float, float] = (0, 1)
) -> tuple[CdfTable, float]:
    """The distribution without the lumps of its ``rows``, which new rows would not repeat.

    Values are made piecewise linear in their normal scores, and run straight on outside the
    ``known`` ranks. Also gives the share of the rows in the piece that holds the quantile, which
    sets the density there.
    """
    normal = STANDARD_NORMAL
    least, centre, most = normal.quantile([known[0], probability, known[1]]).clip(-8, 8)
    # The usual rate for a density's bandwidth.
    step = 1.5 * (rows * normal_density(centre)) ** -0.2
    step = max(min(step, 2 * (centre - least), 2 * (most - centre)), 1e-3)
    below, above = (max(int(gap / step + 0.5), 1) for gap in (centre - least, most - centre))
    knots = centre + step * (np.arange(-below, above) + 0.5)
    ends, scores = table.quantile(normal.cdf(knots)), np.linspace(-7, 7, 1401)
    slopes = np.where(scores < centre, ends[1] - ends[0], ends[-1] - ends[-2]) / step
    values = np.interp(scores, knots, ends) + slopes * (scores - scores.clip(knots[0], knots[-1]))
    chances = np.r_[0, normal.cdf(scores[1:-1]), 1]
    window = normal.cdf(centre + step / 2) - normal.cdf(centre - step / 2)
    return CdfTable(values.clip(table.values[0], table.values[-1]), chances), window


@dataclass(frozen=True, eq=False)
class Slices:
    """A distribution cut finely about one quantile: each slice's ends, and its share of rows.

    The first and last slices hold all the rest, as points.
    """

    probability: float
    low: Floats
    high: Floats
    shares: Floats

    @classmethod
    def of(cls, table: CdfTable, probability: float, fewest: float, most: float) -> Slices:
        """Slices that serve samples of ``fewest`` to ``most`` rows."""
        reach = _REACH * (math.sqrt(probability * (1 - probability) / fewest) + 1 / fewest)
        count = min(round(2 * _REACH * _SLICES_PER_SD * math.sqrt(most / fewest)), _MOST_SLICES)
        cuts = np.linspace(max(probability - reach, 0), min(probability + reach, 1), count + 1)
        ends = table.quantile(cuts)
        low, high = np.r_[ends[0], ends[:-1], ends[-1]], np.r_[ends[0], ends[1:], ends[-1]]
        return cls(probability, low, high, np.diff(np.r_[0, cuts, 1]))

    def posterior(self, counts: Floats, end_mass: float) -> Floats:
        """From (R, S) ``counts``, the chance that the quantile lies in each slice.

        It is at most v with the chance that Beta(mass at or below v, the rest) reaches p.
        """
        from scipy.special import betainc, ndtr

        p, total = self.probability, float(counts[0].sum()) + 2 * end_mass
        below = counts[:, :-1].cumsum(axis=1) + end_mass
        scores = (below - p * total) / math.sqrt(total * p * (1 - p))
        chances = ndtr(scores)
        if total * p * (1 - p) < _NORMAL_FROM:
            below = below.clip(1e-9, total - 1e-9)
            chances = betainc(total - below, below, 1 - p)
        return np.asarray(np.diff(chances, prepend=0.0, append=1.0))

    def moments(self, posterior: Floats) -> tuple[Floats, Floats]:
        """Each run's posterior mean and variance."""
        middles = (self.low + self.high) / 2
        mean = posterior @ middles
        return mean, np.vecdot(posterior, (middles - mean[:, None]) ** 2)

    def against(self, other: Slices, factor: float) -> tuple[Floats, Floats]:
        """For each pair of slices, the chances of being below and above ``factor * other``."""
        gaps = np.subtract.outer(self.low + self.high, factor * (other.low + other.high))
        widths = np.add.outer(self.high - self.low, abs(factor) * (other.high - other.low))
        leads = np.divide(gaps, widths, np.sign(gaps), where=widths > 0).clip(-1, 1)
        apart = (widths > 0) | (gaps != 0)
        return apart * (1 - leads) / 2, apart * (1 + leads) / 2
