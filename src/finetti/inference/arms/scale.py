"""Each place's arms, less any covariates, measured from one origin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from finetti.inference.arms.adjustment import Adjustment
from finetti.inference.arms.residuals import Residuals
from finetti.inference.arms.sample import raw_estimates
from finetti.inference.arms.stack import Stack
from finetti.stats.arrays import Floats, quotient
from finetti.stats.dirichlet.prior import DefaultPrior

_ROUNDING = 1e-15
# Totals over a cluster gather more rounding than a single value has.
_RATIO_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Scales:
    """The arms of R places, measured from their ``origins`` so that 1e9 ± 1 keeps its digits.

    ``pooled`` is a ratio's value in all arms together, from the origin too, and zero for a mean.
    """

    residuals: Residuals
    origins: Floats
    pooled: Floats

    @classmethod
    def of(cls, stack: Stack, adjustments: Sequence[Adjustment], *, is_ratio: bool) -> Scales:
        """From the arms' own cells, and each place's adjustment."""
        levels, nothing = np.array([each.level for each in adjustments]), np.zeros(stack.n.shape)
        if not is_ratio:
            left = _left(stack, adjustments, None)
            origins = _nearest_zero(left, levels)
            residuals = Residuals(left, nothing + (levels - origins), nothing, _hidden(stack, left))
            return cls(residuals, origins, nothing[0])
        # Each arm is taken about its own ratio, so that a whale in one costs another no digits.
        ratios = raw_estimates(stack, True)[0]
        left = _left(stack, adjustments, ratios)
        numerators, sizes = (stack.n[..., None] * stack.moments()[0][..., :2]).sum(axis=0).T
        pooled = quotient(numerators, np.maximum(sizes, 0))
        origins = np.where(_are_all_near(left, levels, ratios, pooled), pooled, 0.0)
        rounding = _ROUNDING * abs(origins) * _largest_sizes(left)
        residuals = Residuals(
            left, nothing + levels, ratios - origins, _hidden(stack, left), rounding
        )
        return cls(residuals, origins, pooled - origins)

    @cached_property
    def default_prior(self) -> DefaultPrior:
        """About one more observation for each arm, set by the units' pooled residuals."""
        return DefaultPrior.among(self.residuals, self.pooled if self.residuals.is_ratio else None)

    @cached_property
    def varies(self) -> NDArray[np.bool_]:
        """The places whose units differ by more than rounding."""
        ends, stack = self.residuals.extremes(self.pooled)[0], self.residuals.stack
        low, high = ends.min(axis=(0, 1)), ends.max(axis=(0, 1))
        noise = _ROUNDING * np.maximum(-low, high)
        if self.residuals.is_ratio:
            noise += _RATIO_ROUNDING * abs(self.origins + self.pooled) * _largest_sizes(stack)
        else:
            # 0.1 + 0.2 is no more than 0.3, but whole numbers differ however large they are.
            noise += np.minimum(_ROUNDING * abs(self.origins), 0.5)
        return np.asarray(high - low > noise)


def _largest_sizes(stack: Stack) -> Floats:
    """The sum of each place's arms' largest denominators."""
    return np.asarray(stack.fold(stack.cells.mean[:, 1], np.maximum).sum(axis=0))


def _left(stack: Stack, adjustments: Sequence[Adjustment], ratios: Floats | None) -> Stack:
    """What covariates and any ``ratios`` leave of the numerator, then any denominator."""
    if stack.cells.width == 1:
        return stack
    own = 1 if ratios is None else 2
    weights = np.zeros((*stack.n.shape, own, stack.cells.width))
    weights[..., :own], weights[..., 0, own:] = np.eye(own), [-each.slopes for each in adjustments]
    if ratios is not None:
        weights[..., 0, 1] = -ratios
    # A stretch is about the mean.
    stretches = np.array([each.stretches for each in adjustments]).T
    moved = (stretches - 1) * np.vecdot(weights[..., 0, :], stack.moments()[0])
    weights[..., 0, :] *= stretches[..., None]
    cells = stack.combine(weights).cells
    return Stack(replace(cells, origin=cells.origin - stack.unfold(moved)), stack.lengths)


def _hidden(stack: Stack, left: Stack) -> Floats | float:
    """Each bin's variance in what is ``left`` that does not follow from its lead."""
    if left is stack:
        return 0.0
    before, after = stack.cells, left.cells
    scale, squares = (
        quotient(after.high - after.low, before.high - before.low),
        after.comoment[:, 0, 0],
    )
    hidden = squares - scale**2 * before.comoment[:, 0, 0]
    return np.asarray(np.where(hidden > 1e-9 * np.abs(squares), hidden, 0) / after.count)


def _nearest_zero(left: Stack, levels: Floats) -> Floats:
    """The point of each place's range that is nearest zero."""
    cells = left.cells
    if cells.moments_only:
        return np.zeros(len(levels))
    low = left.fold(cells.origin + cells.low, np.minimum).min(axis=0) + levels
    high = left.fold(cells.origin + cells.high, np.maximum).max(axis=0) + levels
    return np.asarray(np.minimum(np.maximum(low, 0.0), high))


def _are_all_near(left: Stack, levels: Floats, ratios: Floats, pooled: Floats) -> NDArray[np.bool_]:
    """The places where every unit lies very near the ``pooled`` ratio, which is then the origin."""
    room = 1e-3 * abs(pooled) - (ratios.max(axis=0) - ratios.min(axis=0))
    level, room = left.unfold(np.array([levels, room])[:, None] + np.zeros(ratios.shape))
    cells = left.cells
    reach = np.maximum(-(cells.low + cells.origin + level), cells.high + cells.origin + level)
    return np.asarray(left.fold(reach <= room * cells.mean[:, 1], np.logical_and).all(axis=0))
