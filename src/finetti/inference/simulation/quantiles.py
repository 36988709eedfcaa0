"""Simulated quantiles: counts in slices of the ranks about the quantile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.inference.arms.quantiles import compared_ranks, fewest_rows
from finetti.inference.effect import Effect
from finetti.inference.judging.stopping import Look
from finetti.inference.simulation.baseline import (
    LARGEST_LIFT,
    NO_LIFT,
    NO_VARIATION,
    ROUGH,
    Baseline,
    Runs,
    batches,
    small_pilot,
)
from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.prior import Prior
from finetti.stats.dirichlet.quantile import Ranks
from finetti.stats.dirichlet.quantile_trials import Slices, smoothed, spread_evenly
from finetti.stats.dirichlet.trials import grown
from finetti.stats.distributions.distribution import CdfTable

_PARTS_OF_A_BIN = 8
_ENOUGH_BEYOND = 10
_TIED = Note(
    "tied_quantile",
    "So many values are tied at this quantile that it moves in steps, and has no small lift to "
    "simulate. Use the share of values above it, or their mean.",
)


@dataclass(frozen=True, eq=False)
class QuantileRuns(Runs):
    """The slices and (runs, slices) counts of a treatment and of a control."""

    slices: Sequence[Slices]
    counts: Sequence[Floats]

    def sides(self, lift: float, prior: Prior | None) -> tuple[Floats, Floats]:
        if min(each[0].sum() for each in self.counts) < fewest_rows(self.slices[0].probability):
            undecided = np.full(len(self.counts[0]), 0.5)
            return undecided, undecided
        (t, c), (treated, control) = self.slices, self._posteriors(prior)
        factor = 1 + lift * math.copysign(1, c.moments(control)[0].mean())
        below, above = (np.vecdot(treated @ side, control) for side in t.against(c, factor))
        return below, above

    def lift_sd(self, prior: Prior | None) -> Floats:
        moments = map(Slices.moments, self.slices, self._posteriors(prior))
        (t, t_variance), (c, c_variance) = moments
        c = np.maximum(np.abs(c), 1e-60)
        return np.asarray(np.sqrt(t_variance + (t / c) ** 2 * c_variance) / c)

    def _posteriors(self, prior: Prior | None) -> list[Floats]:
        # Far from the ends, all that a quantile feels of the prior is half a unit on each side.
        end_mass = 0.0 if prior in (None, "none") else 0.5
        return [s.posterior(c, end_mass) for s, c in zip(self.slices, self.counts, strict=True)]


@dataclass(frozen=True, eq=False)
class QuantileBaseline(Baseline):
    """The ``values`` of so many ``units``, each worth so many independent rows.

    The density at the quantile was read over this ``window`` of the ranks.
    """

    probability: float
    values: CdfTable
    units: int
    rows_per_unit: float
    window: float

    @cached_property
    def value(self) -> float:
        return self.values.quantile(self.probability)

    @cached_property
    def noise(self) -> float:
        p, reach = self.probability, min(self.window, self._nearer_tail) / 2
        slope = float(np.ptp(self.values.quantile([p - reach, p + reach]))) / (2 * reach)
        return slope * math.sqrt(p * (1 - p) / self.rows_per_unit) / abs(self.value)

    def runs(
        self, lift: float, looks: Sequence[Look], count: int, rng: np.random.Generator
    ) -> list[Runs]:
        values = self.values.values
        lifted = values + lift * (values if values[0] >= 0 else abs(self.value))
        tables = CdfTable(lifted, self.values.chances), self.values
        rows = np.maximum(self.rows_per_unit * np.transpose(looks)[:2], 2).clip(max=1e18)
        slices = [
            Slices.of(table, self.probability, sizes[0], sizes[-1])
            for table, sizes in zip(tables, rows, strict=True)
        ]
        counts = [grown(s.shares, sizes, count, rng) for s, sizes in zip(slices, rows, strict=True)]
        return [QuantileRuns(slices, pair) for pair in zip(*counts, strict=True)]

    def lift_limit(self, rising: bool) -> float:
        return 1.0 if not rising and self.values.values[0] >= 0 else LARGEST_LIFT

    def caveats(self, n: float) -> tuple[Note, ...]:
        return (ROUGH,) if n * self.rows_per_unit * self._nearer_tail < _ENOUGH_BEYOND else ()

    def doubts(self) -> tuple[Note, ...]:
        """A size goes with the inverse square of the density, which rests on the rows nearby."""
        nearby = self.window * self.units * self.rows_per_unit
        return small_pilot(2 / math.sqrt(nearby), ". A larger pilot makes the plan firmer.")

    @property
    def _nearer_tail(self) -> float:
        return min(self.probability, 1 - self.probability)


def quantile_baseline(
    metric: MetricSketch, labels: Sequence[str], spec: VerdictSpec
) -> Baseline | Note:
    """The rows of these arms together, or the reason that they cannot be simulated."""
    name, probability = metric.name, metric.metric.probability or 0.0
    arms = compared_ranks(metric, labels, ()) if labels else None
    if not arms or min(a.low.min() for a in arms) == max(a.high.max() for a in arms):
        return NO_VARIATION
    # Ranks are fine only near the quantile, so cells are better where they hold the values.
    bins = arms if metric.is_ratio else map(_sloped, filter(None, map(metric.cells, labels)))
    values = spread_evenly(*np.hstack([[a.low, a.high, a.count] for a in bins]))
    units, rows = sum(a.units for a in arms), sum(_independent_rows(a, probability) for a in arms)
    outer = np.max([(a.count * (a.low < a.high))[[0, -1]] / a.rows for a in arms], axis=0)
    known = (outer[0], 1 - outer[1]) if metric.is_ratio else (0, 1)
    value = values.quantile(probability)
    smooth, window = smoothed(values, probability, rows, known)
    if value == 0:
        return NO_LIFT
    if values.cdf(value) - values.below(np.array(value)) > window / 2:
        return _TIED
    falls = name in spec.lower_is_better
    return QuantileBaseline(name, falls, probability, smooth, units, rows / units, window)


def _sloped(cells: Cells) -> Ranks:
    """One column's bins, each in parts whose counts slope so as to keep the bin's mean.

    A bin is a fifth as wide as its values, which is too wide to take its density as level.
    """
    width, cuts = cells.high - cells.low, np.linspace(0, 1, _PARTS_OF_A_BIN + 1)[:, None]
    middle = np.divide(cells.mean[:, 0] - cells.low, width, 0 * width + 0.5, where=width > 0)
    tilt = 1 + (12 * (middle - 0.5)).clip(-2, 2) * ((cuts[1:] + cuts[:-1]) / 2 - 0.5)
    ends = cells.origin + cells.low + cuts * width
    return Ranks(ends[:-1].ravel(), ends[1:].ravel(), (cells.count * tilt / len(tilt)).ravel())


def extended_quantiles(
    metric: MetricSketch, effect: Effect, growth: float, runs: int, rng: np.random.Generator
) -> Iterator[Runs]:
    """Both arms with ``growth`` times as many more rows, from their posterior predictives."""
    arms = compared_ranks(metric, (effect.arm, effect.control), effect.place) or []
    probability = metric.metric.probability or 0.0
    rows = [_independent_rows(arm, probability) for arm in arms]
    slices = [
        Slices.of(spread_evenly(arm.low, arm.high, arm.count), probability, n, n * (1 + growth))
        for arm, n in zip(arms, rows, strict=True)
    ]
    for count in batches(runs):
        counts = []
        for each, n in zip(slices, rows, strict=True):
            shares = rng.dirichlet(n * each.shares + 1e-12, count)
            counts.append(n * each.shares + rng.multinomial(round(min(growth * n, 1e18)), shares))
        yield QuantileRuns(slices, counts)


def _independent_rows(ranks: Ranks, probability: float) -> float:
    """How many independent rows would fix the quantile as well as these, which may be clustered."""
    if ranks.excesses is None:
        return ranks.rows
    step = int(np.abs(np.r_[0, ranks.count.cumsum()] - probability * ranks.rows).argmin())
    values, masses = ranks.excesses.values[step], ranks.excesses.masses[step]
    variance = masses @ (values - np.average(values, weights=masses)) ** 2
    return float(
        ranks.rows**2 * probability * (1 - probability) / variance if variance else ranks.rows
    )
