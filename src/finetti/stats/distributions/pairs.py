"""The laws of (treatment - control) / unit for many pairs of tables, worked out together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.distributions.distribution import CdfTable
from finetti.stats.distributions.search import QuantileSearch, find_quantiles

# Which of the arms' quantiles pair up: both medians, each arm moved alone, then the corners.
_OF_TREATMENT, _OF_CONTROL = np.array([[2, 3, 2, 0, 0, 0, 1, 1, 1], [2, 2, 4, 0, 1, 3, 0, 1, 3]])


class Unit(NamedTuple):
    """What a difference is divided by: ``|origin + tilt * control|``, but at ``least`` so much."""

    origin: Floats | float = 1.0
    tilt: Floats | float = 0.0
    least: Floats | float = 0.0

    def at(self, control: Floats) -> Floats:
        return np.maximum(np.abs(self.origin + self.tilt * control), self.least)


class Pair(NamedTuple):
    """Two independent arms, and the unit of their difference."""

    treatment: CdfTable
    control: CdfTable
    unit: Unit

    @property
    def both_jump(self) -> bool:
        return bool(self.treatment.jumps.size and self.control.jumps.size)

    @property
    def is_discrete(self) -> bool:
        return self.both_jump and self.treatment.is_discrete and self.control.is_discrete


@dataclass(frozen=True, eq=False)
class Pairs:
    """R pairs. Each point that is asked about costs an array as long as the longest control."""

    pairs: Sequence[Pair]

    def cdfs(self, x: Floats) -> Floats:
        """Each pair's CDF at its row of the (R, P) points."""
        owners = np.arange(len(x)).repeat(x.shape[1])
        return self.cdf_and_density(owners, x.ravel())[0].reshape(x.shape)

    def quantiles(self, p: Floats) -> Floats:
        """The (R, P) quantiles of pairs that do not both jump."""
        searches = self.searches(p)
        find_quantiles(searches, lambda at, x: self.cdf_and_density(at // len(p), x))
        return np.array([search.x for search in searches]).reshape(len(self.pairs), len(p))

    def cdf_and_density(self, owners: Ints, x: Floats) -> tuple[Floats, Floats]:
        """Average the treatment's CDF, exactly, over each straight piece of the control's.

        ``owners`` says, in rising order, which pair each point belongs to.
        """
        controls = self._controls.take(owners, axis=1) if len(self.pairs) > 1 else self._controls
        (values, units), (weights, weighted_units) = controls[:2], controls[2:, :, 1:]
        limit = values + x[:, None] * units
        start, chance, slope, area = self._pieces_at(owners, limit)
        into = limit - start
        reached = chance + slope * into
        area += into * (chance + reached) / 2
        left, right, run = reached[:, :-1], reached[:, 1:], limit[:, 1:] - limit[:, :-1]
        is_jump = run == 0
        run[is_jump] = np.inf
        # Where a piece is too short to divide by, the CDF at its two ends pins the average.
        average = np.maximum((area[:, 1:] - area[:, :-1]) / run, np.minimum(left, right))
        average = np.minimum(average, np.maximum(left, right))
        density = np.vecdot(np.where(is_jump, slope[:, :-1], (right - left) / run), weighted_units)
        return np.minimum(np.vecdot(average, weights), 1.0), density

    def searches(self, p: Floats) -> list[QuantileSearch]:
        """For each pair in turn, a search for each of the chances ``p``.

        Each starts within sure bounds, at a guess that adds the arms' spreads in quadrature.
        """
        tail, pairs, unit = np.minimum(p, 1 - p) / 5, self.pairs, self._unit
        chances = np.array([tail, 1 - tail, p * 0 + 0.5, p, 1 - p])
        ends = {table: table._quantile(chances) for table in {t for x in pairs for t in x[:2]}}
        t, c = np.array([[ends[x.treatment], ends[x.control]] for x in pairs]).transpose(1, 2, 0, 3)
        # Between the control's bounds, the unit is least here.
        c[3] = np.minimum(np.maximum(c[0], -unit.origin), c[1])
        sd = np.array([[pair.treatment.sd, pair.control.sd] for pair in pairs])
        sd, share = np.hypot(sd[:, :1], sd[:, 1:]) / unit.at(c[2]), 2e-3
        if all(pair.both_jump for pair in pairs):
            # A bound may be a jump itself, and must then clear it by more than the arms' rounding.
            t[:2] += 1e-15 * (abs(t[:2]) + abs(c[:2]).max(axis=0)) * [[[-1]], [[1]]]
            share = 1e-7
        c = c[_OF_CONTROL]
        values = (t[_OF_TREATMENT] - c) / unit.at(c)
        guess = values[0] + np.copysign(np.hypot(*(values[1:3] - values[0])), p - 0.5)
        low, high = values[3:].min(axis=0), values[3:].max(axis=0)
        starts = np.array([guess, low, high, share * np.minimum(sd, (high - low) / 3)])
        return [
            QuantileSearch(chance, *start, is_discrete=pair.is_discrete)
            for pair, row in zip(pairs, starts.transpose(1, 2, 0).tolist(), strict=True)
            for chance, start in zip(p.tolist(), row, strict=True)
        ]

    @cached_property
    def _unit(self) -> Unit:
        """The pairs' units, with (R, 1) fields."""
        return Unit(*np.array([pair.unit for pair in self.pairs]).T[..., None])

    @cached_property
    def _controls(self) -> Floats:
        """(4, R, knots): value, unit, the last piece's weight, and that times its unit."""
        tables = [pair.control for pair in self.pairs]
        controls = np.zeros((4, len(tables), max(len(table.values) for table in tables)))
        values, units, weights, weighted_units = controls
        for row, table in enumerate(tables):
            knots = len(table.values)
            values[row, :knots], values[row, knots:] = table.values, table.values[-1]
            weights[row, 1:knots] = table.weights
        units[:] = self._unit.at(values)
        weighted_units[:, 1:] = weights[:, 1:] * (units[:, 1:] + units[:, :-1]) / 2
        return controls

    def _pieces_at(self, owners: Ints, x: Floats) -> Floats:
        """The piece of its owner's treatment that holds each value in each row of ``x``."""
        found, first = [], 0
        for pair, count in zip(self.pairs, np.bincount(owners).tolist(), strict=False):
            if count:
                table, last = pair.treatment, first + count
                found.append(
                    table.pieces.take(table.values.searchsorted(x[first:last], "right"), 1)
                )
                first = last
        return np.concatenate(found, axis=1) if len(found) > 1 else found[0]
