"""Accurate tables of many CDFs from few evaluations.

A CDF's log-odds is a smooth function of the log-odds of the position within its support, even
where the density is unbounded at an end. So that function is interpolated, with more knots
wherever the interpolant is in doubt. All the CDFs share flat arrays, with ``owner`` saying whose
each knot is, so that the cost of a NumPy call is paid once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.stats.arrays import Floats, Ints, expit
from finetti.stats.distributions.distribution import CdfTable

LogOdds = Callable[[Ints, Floats], Floats]

_DEGREE = 5
_INTERPOLATION_ERROR = 1e-5
_TAIL_ERROR = 0.01
_LEAST_ERROR = 1e-11
# A lesser tail is not traced, so it would be spread all the way to the end of the range.
_LEAST_TAIL = 10 * _LEAST_ERROR
_POLYLINE_ERROR = 1.5e-5
_MOST_ROUNDS = 40
# A curve that wants more knots than this is tracing its own rounding error.
_MOST_KNOTS = 600
# Starting knots, in standard deviations from the mean.
_START = np.concatenate([[-np.inf], 1.9 * np.sinh(np.linspace(-2.4, 2.4, 29)), [25, np.inf]])


def tabulate(
    log_odds: LogOdds, low: Floats, high: Floats, mean: Floats, sd: Floats
) -> list[CdfTable]:
    """Tables of distributions on [``low``, ``high``] with roughly the given mean and SD.

    ``log_odds(owner, x)`` gives the log-odds of the CDF of distribution ``owner[i]`` at ``x[i]``.
    """

    def value(owner: Ints, position: Floats) -> Floats:
        near = (high - low)[owner] / (1 + np.exp(np.abs(position)))
        found: Floats = np.where(position < 0, low[owner] + near, high[owner] - near)
        return found

    owner, position = _starting_knots(low, high, mean, sd)
    curve = _Curve(owner, position, log_odds(owner, value(owner, position)))
    for _ in range(_MOST_ROUNDS):
        gaps, position = curve.subdivide(curve.pieces_needed(), keep_knots=False)
        if not gaps.size:
            break
        owner = curve.owner[gaps]
        odds = log_odds(owner, value(owner, position))
        curve = _Curve(
            np.insert(curve.owner, gaps + 1, owner),
            np.insert(curve.position, gaps + 1, position),
            np.insert(curve.odds, gaps + 1, odds),
        )
    gaps, position = curve.subdivide(_polyline_pieces(curve, value), keep_knots=True)
    owner = curve.owner[gaps]
    return _tables(owner, value(owner, position), expit(curve.at(gaps, position)), low, high)


def _starting_knots(low: Floats, high: Floats, mean: Floats, sd: Floats) -> tuple[Ints, Floats]:
    span = high - low
    # Closer to an end than this, floats could not tell the knots apart.
    least = np.maximum(np.minimum(1e-15 * np.abs([low, high]), 1e-3 * span), 1e-30 * span)
    below, above = np.maximum([mean - low, high - mean], 20 * least)
    centre = np.log(below / above)[:, None]
    spread = np.minimum(np.maximum(sd / below + sd / above, 1e-14), 1.5)[:, None]
    first, last = np.log(least[0] / span)[:, None], np.log(span / least[1])[:, None]
    # The squeeze leaves the middle alone and brings the infinite knots to the two ends.
    room = np.where(_START < 0, centre - first, last - centre)
    position = centre + room * np.tanh(spread * _START / room)
    return np.repeat(np.arange(len(low)), len(_START)), position.ravel()


@dataclass(frozen=True)
class _Curve:
    """Knots of several rising curves. Gap ``i`` runs from knot ``i`` to the next."""

    owner: Ints
    position: Floats
    odds: Floats

    @cached_property
    def following(self) -> Ints:
        """The knot that ends each gap; an owner's last knot has an empty gap."""
        return np.minimum(np.arange(1, len(self.owner) + 1), self._last)

    @cached_property
    def chance(self) -> Floats:
        return expit(self.odds)

    @cached_property
    def rise(self) -> Floats:
        return np.maximum(self.odds[self.following] - self.odds, 1e-9)

    @cached_property
    def _last(self) -> Ints:
        return np.searchsorted(self.owner, self.owner, side="right") - 1

    @cached_property
    def _newton(self) -> tuple[Floats, Floats]:
        """For each gap, the nearest knots and the divided differences on them."""
        first = np.searchsorted(self.owner, self.owner)
        start = np.arange(len(self.owner)) - _DEGREE // 2
        stencil = np.minimum(np.maximum(start, first), self._last - _DEGREE)
        stencil = stencil + np.arange(_DEGREE + 1)[:, None]
        knots, differences = self.position[stencil], self.odds[stencil]
        for order in range(1, _DEGREE + 1):
            rise = differences[order:] - differences[order - 1 : -1]
            differences[order:] = rise / np.maximum(knots[order:] - knots[:-order], 1e-30)
        return knots[:-1], differences

    def at(self, gaps: Ints, position: Floats) -> Floats:
        """The interpolated log-odds at positions within the given gaps."""
        knots, differences = self._newton
        offsets, differences = position - knots.take(gaps, axis=1), differences.take(gaps, axis=1)
        odds = differences[_DEGREE]
        for order in reversed(range(_DEGREE)):
            odds = odds * offsets[order] + differences[order]
        inside: Floats = np.maximum(odds, self.odds[gaps])
        return np.minimum(inside, self.odds[self.following][gaps])

    @cached_property
    def middle(self) -> Floats:
        return (self.position + self.position[self.following]) / 2

    def pieces_needed(self) -> Ints:
        """Into how many pieces to cut each gap, judged by the interpolant's last term."""
        knots, differences = self._newton
        doubt = np.abs(differences[_DEGREE] * (self.middle - knots).prod(axis=0))
        held = self.chance[self.following] - self.chance
        splittable = self.position[self.following] - self.position > 1e-14
        splittable &= np.bincount(self.owner)[self.owner] < _MOST_KNOTS
        # A tail that holds little may still reach a whale, and so carry the mean.
        allowed = np.clip(_TAIL_ERROR * held, _LEAST_ERROR, _INTERPOLATION_ERROR)
        error = np.minimum(doubt / self.rise, 1) * held
        doubtful = splittable & ((error > allowed) | (held > 0.25))
        return np.where(doubtful, 4, 1)

    def subdivide(self, pieces: Ints, *, keep_knots: bool) -> tuple[Ints, Floats]:
        """The gap and position of each point that cuts the gaps into equal pieces."""
        added = pieces if keep_knots else pieces - 1
        gaps = np.repeat(np.arange(len(pieces)), added)
        left_to_go = np.cumsum(added)[gaps] - np.arange(len(gaps))
        end = self.position[self.following]
        return gaps, end[gaps] - left_to_go * ((end - self.position) / pieces)[gaps]


def _polyline_pieces(curve: _Curve, value: Callable[[Ints, Floats], Floats]) -> Ints:
    """How many straight pieces each gap needs, in the body and, relatively, in the tails."""
    x = value(curve.owner, curve.position)
    run, held = x[curve.following] - x, np.abs(curve.chance[curve.following] - curve.chance)
    share = (value(curve.owner, curve.middle) - x) / np.where(run > 0, run, np.inf)
    sag = expit(curve.at(np.arange(len(x)), curve.middle)) - curve.chance - share * held
    # A gap's first pieces hold nearly all its chance, however far out it ends.
    step = np.where(held > 1e-6, 0.4, np.where(held > _LEAST_ERROR, 4.0, np.inf))
    pieces = np.maximum(np.sqrt(np.abs(sag) / _POLYLINE_ERROR), held / 0.012)
    counts: Ints = np.maximum(pieces, curve.rise / step).astype(np.int64) + 1
    return counts


def _tables(
    owner: Ints, values: Floats, chances: Floats, low: Floats, high: Floats
) -> list[CdfTable]:
    """Each owner's knots between the ends of its range, less its negligible tails."""
    counts = np.bincount(owner, minlength=len(low))
    rows = np.ones((2, len(low), counts.max(initial=0) + 2))
    rows[0], rows[0, :, 0], rows[1, :, 0] = high[:, None], low, 0
    filled = np.arange(rows.shape[2] - 1) < counts[:, None]
    rows[0, :, 1:][filled], rows[1, :, 1:][filled] = values, chances
    values, chances = np.maximum.accumulate(rows, axis=2)
    is_low, is_high = chances < _LEAST_TAIL, chances >= 1 - _LEAST_TAIL
    chances[is_low], chances[is_high] = 0, 1
    # Chords lie to one side of a curve. Moving each knot by the mean gap leaves no net bias, so
    # integrals over the table are far more accurate than its single values.
    run, rise = values[:, 1:] - values[:, :-1], chances[:, 1:] - chances[:, :-1]
    bend = rise[:, 1:] * run[:, :-1] - rise[:, :-1] * run[:, 1:]
    most = np.minimum(rise[:, 1:], rise[:, :-1]) / 3
    gap = bend / (6 * (run[:, 1:] + run[:, :-1]) + 1e-300)
    chances[:, 1:-1] -= np.minimum(np.maximum(gap, -most), most)
    kept = map(slice, (is_low.sum(axis=1) - 1).tolist(), (is_high.argmax(axis=1) + 1).tolist())
    return [CdfTable(values[row, knots], chances[row, knots]) for row, knots in enumerate(kept)]
