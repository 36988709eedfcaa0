"""Thousands of contrasts between rates at once.

On zeros and ones a Dirichlet posterior is a Beta, or a mixture of two. Their densities are smooth,
so a convolution on an even grid gives the difference, and one on the log scale the lift.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats

# With fewer ones or zeros than this, a density has a corner that the grid would not follow.
FEWEST_EVENTS = 5
_POINTS = 96
_STEPS_IN_AN_SD = 5
_MOST_SD_RATIO = 4.0
_LEAST_CHANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Rates:
    """R pairs of an arm and its control, each an equal mixture of Beta(``ones``, ``zeros``).

    Both arrays are (2, R, components).
    """

    ones: Floats
    zeros: Floats

    @cached_property
    def means(self) -> Floats:
        """(2, R): the mean of each arm and of its control."""
        means: Floats = (self.ones / (self.ones + self.zeros)).mean(axis=2)
        return means

    @cached_property
    def sds(self) -> Floats:
        """(2, R), near enough to lay out a grid."""
        return np.sqrt(self.means * (1 - self.means) / (self.ones + self.zeros)[..., 0])

    @property
    def resolved(self) -> NDArray[np.bool_]:
        """(R,): whether one grid is fine enough for both arms, on both scales."""
        spreads = np.array([self.sds, self.sds / self.means])
        return np.asarray((spreads.max(axis=1) <= _MOST_SD_RATIO * spreads.min(axis=1)).all(axis=0))

    def contrast(self, *, logarithmic: bool) -> OnGrids:
        """The arm less the control, or the log of their ratio.

        >>> pair = Rates(np.array([[[30.0]], [[20.0]]]), np.array([[[970.0]], [[980.0]]]))
        >>> round(pair.contrast(logarithmic=False).cdf_at_zero().item(), 3)
        0.074
        """
        centres = np.log(self.means) if logarithmic else self.means
        steps = (self.sds / self.means if logarithmic else self.sds).max(axis=0) / _STEPS_IN_AN_SD
        points = centres[..., None] + steps[:, None] * (np.arange(_POINTS) - (_POINTS - 1) / 2)
        rates = np.clip(np.exp(points) if logarithmic else points, 1e-300, 1 - 1e-16)
        logs = (self.ones[..., None] - (not logarithmic)) * np.log(rates)[:, :, None]
        logs += (self.zeros[..., None] - 1) * np.log1p(-rates)[:, :, None]
        heights = np.exp(np.maximum(logs - logs.max(axis=3, keepdims=True), -200))
        arm, control = (heights / heights.sum(axis=3, keepdims=True)).mean(axis=2)
        size = 2 * _POINTS
        masses = np.fft.irfft(np.fft.rfft(arm, size) * np.fft.rfft(control[:, ::-1], size))
        return OnGrids(centres[0] - centres[1] - (_POINTS - 1) * steps, steps, masses)


@dataclass(frozen=True, eq=False)
class OnGrids:
    """R smooth distributions, as (R, N) ``masses`` at points ``steps`` apart from ``starts``."""

    starts: Floats
    steps: Floats
    masses: Floats

    @cached_property
    def _chances(self) -> Floats:
        """The CDF half a step past each point but the last."""
        return np.cumsum(self.masses, axis=1)[:, :-1] + np.diff(self.masses, axis=1) / 24

    def _scores(self, place: Floats) -> tuple[Floats, Floats, Floats]:
        """The whole place before ``place``, and the CDF's normal scores there and at the next.

        Scores are so near a straight line that they can be interpolated as one.
        """
        from scipy.special import ndtri

        index = np.clip(place, 0, self._chances.shape[1] - 2).astype(np.int64)
        chances = np.take_along_axis(self._chances, np.stack([index, index + 1], axis=1), axis=1)
        before, after = ndtri(np.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)).T
        return index.astype(float), before, after

    def quantile(self, p: float) -> Floats:
        """(R,): the value that has chance ``p`` below it."""
        from scipy.special import ndtri

        index, before, after = self._scores((self._chances < p).sum(axis=1) - 1.0)
        place: Floats = index + 0.5 + (ndtri(p) - before) / (after - before)
        return self.starts + self.steps * place

    def cdf_at_zero(self) -> Floats:
        """(R,): the chance of a value below zero."""
        from scipy.special import ndtr

        place = -self.starts / self.steps - 0.5
        index, before, after = self._scores(place)
        chances: Floats = ndtr(before + np.clip(place - index, 0, 1) * (after - before))
        return chances

    def shortfall(self, shifts: Floats) -> Floats:
        """(R,): E[max(-(value + shift), 0)], with Euler and Maclaurin's term for the kink."""
        place = -(self.starts + shifts) / self.steps
        gaps = place[:, None] - np.arange(self.masses.shape[1])
        height, part = np.vecdot(self.masses, np.maximum(1 - np.abs(gaps), 0)), place % 1
        total = np.vecdot(self.masses, np.maximum(gaps, 0)) + height * (part**2 - part + 1 / 6) / 2
        losses: Floats = self.steps * np.maximum(total, 0)
        return losses
