"""The regression on covariates that takes variance out of a metric."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from finetti.inference.arms.sample import raw_estimate
from finetti.sketching.cells import Cells
from finetti.sketching.terms import Term
from finetti.stats.arrays import Floats, quotient

# With fewer units than this for each coefficient, a regression mostly fits noise.
_UNITS_PER_COEFFICIENT = 10
# How many times its chance value the covariates' imbalance must be, to be no accident.
_BEYOND_CHANCE = 20
_FEWEST_IN_A_CATEGORY = 10
_EVEN = 0.05


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Each numerator becomes ``numerator - slopes @ covariates + level``.

    Attributes
    ----------
    stretches : (arms,)
        What to multiply each arm's residuals by, since fitted slopes leave them too small.
    level, level_error
        The pooled mean of what is taken out, so that the metric keeps its level, and its error.
    refusal
        Why nothing is adjusted, if so.
    set_aside
        The covariates that differ between the arms, and by how many standard errors.
    """

    slopes: Floats
    stretches: Floats
    level: float = 0.0
    level_error: float = 0.0
    refusal: str | None = None
    set_aside: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Arm:
    """One arm's sums of squares and products: of the metric, and of standardised covariates."""

    cells: Cells
    # The metric's or a ratio's residual, then each covariate, as combinations of the columns.
    basis: Floats
    size: float
    squares: float
    products: Floats
    within: Floats

    @classmethod
    def of(cls, cells: Cells, covariates: Floats, *, is_ratio: bool) -> _Arm:
        mean, comoment = cells.moments()
        metric, size = np.eye(cells.width)[0], mean[1] if is_ratio else np.array(1.0)
        if is_ratio:
            metric[1] = -quotient(mean[0], size)
        basis = np.vstack([metric, covariates])
        sums = basis @ comoment @ basis.T
        return cls(cells, basis, float(size), sums[0, 0], sums[0, 1:], sums[1:, 1:])

    def left(self, slopes: Floats) -> float:
        """The sum of squares that these slopes leave."""
        return max(float(self.squares - slopes @ (2 * self.products - self.within @ slopes)), 0.0)

    def noise(self, slopes: Floats) -> Floats:
        """The variance of the residuals' products with the covariates, as far as bins show it."""
        basis = np.vstack([self.basis[0] - slopes @ self.basis[1:], self.basis[1:]])
        bins = self.cells.combine(basis)
        gaps = bins.mean - bins.moments()[0]
        gaps[:, 0] += bins.origin
        squares = bins.comoment[:, 0, 0] / bins.count + gaps[:, 0] ** 2
        inside = np.tensordot(squares, bins.comoment[:, 1:, 1:], 1)
        return np.asarray(inside + (squares * bins.count * gaps[:, 1:].T) @ gaps[:, 1:])


def fit_adjustment(
    arms: Sequence[Cells], terms: Sequence[Term], set_aside: Mapping[str, float], *, is_ratio: bool
) -> Adjustment:
    """Regress the metric, or a ratio's residual, on the covariates that are not set aside."""
    first = 1 + is_ratio
    nothing = Adjustment(np.zeros(len(terms)), np.ones(len(arms)), set_aside=set_aside)
    kept = np.array([term.covariate not in set_aside for term in terms])
    if not kept.any():
        return nothing
    # Its residuals would be the covariates' noise, which hides from the prior what it has missed.
    if has_flat_arm(arms, is_ratio):
        return replace(nothing, refusal="an arm's values do not vary")
    means, comoments = map(np.array, zip(*(cells.moments() for cells in arms), strict=True))
    counts = np.array([cells.n for cells in arms])
    units = counts.sum()
    pooled = counts @ means[:, first:] / units
    gaps = means[:, first:] - pooled
    within, between = comoments[:, first:, first:].sum(axis=0), (counts * gaps.T) @ gaps
    varies = (within + between).diagonal() > 1e-26 * units * pooled**2
    # A rare category has no slope, which pools it with the other rare ones.
    is_rare = np.round(pooled * units) < _FEWEST_IN_A_CATEGORY
    kept &= ~(is_rare & [term.is_category for term in terms])
    standard = _whitening(within + between, kept & varies)
    if refusal := _refusal(standard @ between @ standard.T, units, len(arms)):
        return replace(nothing, refusal=refusal)
    covariates = np.hstack([np.zeros((len(standard), first)), standard])
    slopes, stretches = _fit([_Arm.of(cells, covariates, is_ratio=is_ratio) for cells in arms])
    slopes = slopes @ standard
    error = math.sqrt(max(slopes @ within @ slopes, 0)) / units
    return Adjustment(slopes, stretches, float(slopes @ pooled), float(error), None, set_aside)


def has_flat_arm(arms: Sequence[Cells], is_ratio: bool) -> bool:
    """Whether one arm varies and another does not, as when it has no events."""
    spreads = [raw_estimate(cells, is_ratio)[1] * cells.n for cells in arms]
    return min(spreads) < 1e-12 * max(spreads)


def _whitening(comoments: Floats, used: Floats) -> Floats:
    """Uncorrelated combinations of the ``used`` covariates; fewer, where some are collinear."""
    scale = np.sqrt(np.where(used, comoments.diagonal(), np.inf))
    spreads, directions = np.linalg.eigh(comoments / np.outer(scale, scale))
    real = spreads > 1e-10 * max(spreads[-1], 1)
    return np.asarray((directions[:, real] / np.sqrt(spreads[real])).T / scale)


def _refusal(between: Floats, units: float, arms: int) -> str | None:
    """Why not to adjust, given the part of the standardised covariates that lies between arms."""
    if not (count := len(between)):
        return "the covariates do not vary"
    if units < _UNITS_PER_COEFFICIENT * (count + 1):
        return "there are too few units to fit a regression"
    # This share of the arm is predicted by the covariates, so the slopes would have to extrapolate.
    if between.trace() > np.clip(_BEYOND_CHANCE * count * arms / (2 * units), 0.05, 0.5):
        return "the covariates together differ too much between the arms"
    return None


def _fit(arms: Sequence[_Arm]) -> tuple[Floats, Floats]:
    """The slopes for all arms, and the stretch of each arm's residuals.

    Moving each arm to the pooled covariates along its own slopes changes the difference just as
    one set of slopes does, if each arm's are weighted by the other's share of the units.
    """
    n, count = np.array([arm.cells.n for arm in arms]), len(arms[0].products)
    shares = n / n.sum()
    within, products = sum(arm.within for arm in arms), sum(arm.products for arm in arms)
    pooled = np.asarray(np.linalg.solve(within, products), dtype=float)
    trust, departures = _departures(arms, pooled)
    weights = trust * (1 - shares) / max(len(arms) - 1, 1)
    slopes = pooled + weights @ departures
    # How many coefficients each arm's own units have in effect fitted.
    fitted = count * ((1 - trust) * shares + weights)
    scale = _worthwhile(arms, slopes, fitted)
    return scale * slopes, np.sqrt((n + scale * fitted) / (n - scale * fitted))


def _departures(arms: Sequence[_Arm], pooled: Floats) -> tuple[Floats, Floats]:
    """How far to trust each arm's own slopes, from 0 to 1, and those less the ``pooled`` ones.

    As in the James-Stein rule, trust grows once a score test is well past its chance value. The
    test must pass both with the arm's own noise, which a whale fills, and with all arms' noise,
    which holds the whales that it lacks.
    """
    count, units = len(pooled), sum(arm.cells.n for arm in arms)
    trust, departures = np.zeros(len(arms)), np.zeros((len(arms), count))
    # In even arms, the pooled slopes already are the mean of their own.
    if np.ptp([arm.cells.n for arm in arms]) < _EVEN * units:
        return trust, departures
    noises = [arm.noise(pooled) for arm in arms]
    by_chance = count + 2 * math.sqrt(2 * count)
    for index, (arm, own) in enumerate(zip(arms, noises, strict=True)):
        if arm.cells.n >= _UNITS_PER_COEFFICIENT * (count + 1):
            score, share = arm.products - arm.within @ pooled, arm.cells.n / units
            either = np.array([own, share * sum(noises), arm.within])
            *tests, departures[index] = np.linalg.pinv(either, 1e-10, hermitian=True) @ score
            trust[index] = 1 - by_chance / max(min(tests @ score) / (1 - share), by_chance)
    return trust, departures


def _worthwhile(arms: Sequence[_Arm], slopes: Floats, fitted: Floats) -> float:
    """The multiple of ``slopes``, from 0 to 1, that leaves the least variance by Mallows's Cp.

    Since 0 is no adjustment, the variance is never left greater than it was.
    """
    gain = cost = 0.0
    for arm, coefficients in zip(arms, fitted, strict=True):
        weight = (arm.cells.n * (arm.size or 1.0)) ** -2
        by_chance = coefficients * arm.left(slopes) / (arm.cells.n - coefficients)
        gain += weight * float(slopes @ arm.products - by_chance)
        cost += weight * float(slopes @ arm.within @ slopes)
    return min(max(gain / cost, 0.0), 1.0) if cost > 0 else 0.0
