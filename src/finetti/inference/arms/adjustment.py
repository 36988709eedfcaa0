"""The regression on covariates that takes variance out of a metric."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from finetti.inference.arms.parting import has_flat_arm
from finetti.inference.arms.stack import Stack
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
class _Arms:
    """Each (A, R) group's sums of squares and products: of the metric, and of c covariates.

    Those are standardised, and a place that has fewer than c has zeros for the rest.
    """

    # Its first column is the metric, or a ratio's residual.
    stack: Stack
    # That column, then each covariate, as combinations of the columns.
    basis: Floats
    sizes: Floats
    squares: Floats
    products: Floats
    within: Floats

    @classmethod
    def of(cls, stack: Stack, standard: Floats, *, is_ratio: bool) -> _Arms:
        stack = stack.about_ratios if is_ratio else stack
        means, comoments = stack.moments()
        basis = np.zeros((*stack.n.shape, 1 + standard.shape[1], stack.cells.width))
        basis[..., 0, 0], basis[..., 1:, 1 + is_ratio :] = 1, standard
        sizes = means[..., 1] if is_ratio else np.ones(stack.n.shape)
        sums = basis @ comoments @ basis.mT
        return cls(stack, basis, sizes, sums[..., 0, 0], sums[..., 0, 1:], sums[..., 1:, 1:])

    def noise(self, slopes: Floats) -> Floats:
        """The variance of the residuals' products with the covariates, as far as bins show it."""
        stack, cells, standard = self.stack, self.stack.cells, self.basis[..., 1:, 1:]
        left = stack.combine(self.basis[..., :1, :] - slopes[:, None] @ self.basis[..., 1:, :])
        gaps = left.cells.mean[:, 0] + left.cells.origin - stack.unfold(left.moments()[0][..., 0])
        squares = left.cells.comoment[:, 0, 0] / cells.count + gaps**2
        gaps = cells.mean.T[1:] - stack.unfold(stack.moments()[0].transpose(2, 0, 1)[1:])
        sums = [
            stack.fold(squares * (inside + cells.count * gap * gaps))
            for inside, gap in zip(cells.comoment.T[1:, 1:], gaps, strict=True)
        ]
        return np.asarray(standard @ np.array(sums).transpose(2, 3, 0, 1) @ standard.mT)


def fit_adjustments(
    stack: Stack, terms: Sequence[Term], set_aside: Sequence[Mapping[str, float]], *, is_ratio: bool
) -> list[Adjustment]:
    """In each place, regress the metric or a ratio's residual on the covariates not set aside."""
    if not terms:
        return [Adjustment(np.zeros(0), np.ones(len(stack.lengths)))] * len(set_aside)
    (means, comoments), first, n = stack.moments(), 1 + is_ratio, stack.n[..., None]
    units = n.sum(axis=0)
    pooled = (n * means[..., first:]).sum(axis=0) / units
    gaps = (means[..., first:] - pooled).swapaxes(0, 1)
    within, between = (
        comoments[..., first:, first:].sum(axis=0),
        (n.T.swapaxes(0, 1) * gaps.mT) @ gaps,
    )
    varies = (within + between).diagonal(0, 1, 2) > 1e-26 * units * pooled**2
    # A rare category has no slope, which pools it with the other rare ones.
    is_rare = (np.round(pooled * units) < _FEWEST_IN_A_CATEGORY) & [t.is_category for t in terms]
    kept = np.array([[term.covariate not in aside for term in terms] for aside in set_aside])
    standard = _whitening(within + between, kept & varies & ~is_rare)
    refusals = _refusals(stack, standard, between, is_ratio)
    # Where every covariate is set aside, that is the reason.
    refusals = [why if row.any() else None for why, row in zip(refusals, kept, strict=True)]
    standard[[bool(refusal) for refusal in refusals]] = 0
    slopes, stretches = _fit(_Arms.of(stack, standard, is_ratio=is_ratio))
    slopes = (slopes[:, None] @ standard)[:, 0]
    errors = np.sqrt(np.maximum(np.vecdot(slopes, np.matvec(within, slopes)), 0)) / units[:, 0]
    levels = np.vecdot(slopes, pooled).tolist()
    return list(map(Adjustment, slopes, stretches.T, levels, errors.tolist(), refusals, set_aside))


def _whitening(comoments: Floats, used: NDArray[np.bool_]) -> Floats:
    """(R, c, c) uncorrelated combinations of the ``used`` covariates, and zeros for the rest."""
    scale = np.sqrt(np.where(used, comoments.diagonal(0, 1, 2), np.inf))[:, None]
    spreads, directions = np.linalg.eigh(comoments / (scale * scale.mT))
    spreads[spreads <= 1e-10 * np.maximum(spreads[:, -1:], 1)] = np.inf
    return np.asarray(directions.mT / np.sqrt(spreads[..., None]) / scale)


def _refusals(stack: Stack, standard: Floats, between: Floats, is_ratio: bool) -> list[str | None]:
    """Why not to adjust each place, given the covariates' co-moments ``between`` its arms."""
    count, units = standard.any(axis=2).sum(axis=1), stack.n.sum(axis=0)
    # This share of the arm is predicted by the covariates, so the slopes would have to extrapolate.
    predicted = (standard @ between * standard).sum(axis=(1, 2))
    allowed = (_BEYOND_CHANCE * count * len(stack.n) / (2 * units)).clip(0.05, 0.5)
    faults = {
        # Its residuals would be the covariates' noise, which hides what it missed from the prior.
        "an arm's values do not vary": has_flat_arm(stack, is_ratio),
        "the covariates do not vary": count == 0,
        "there are too few units to fit a regression": units < _UNITS_PER_COEFFICIENT * (count + 1),
        "the covariates together differ too much between the arms": predicted > allowed,
    }
    return [next(compress(faults, row), None) for row in np.array([*faults.values()]).T.tolist()]


def _fit(arms: _Arms) -> tuple[Floats, Floats]:
    """The (R, c) slopes for all arms, and the (A, R) stretch of each arm's residuals.

    Moving each arm to the pooled covariates along its own slopes changes the difference just as
    one set of slopes does, if each arm's are weighted by the other's share of the units.
    """
    n, unused = arms.stack.n, (arms.basis[0, :, 1:] == 0).all(axis=2)
    shares, count = n / n.sum(axis=0), (~unused).sum(axis=1)
    within = arms.within.sum(axis=0) + unused[:, None] * np.eye(unused.shape[1])
    pooled = np.linalg.solve(within, arms.products.sum(axis=0)[..., None])[..., 0].astype(float)
    trust, departures = _departures(arms, pooled, count)
    weights = trust * (1 - shares) / max(len(n) - 1, 1)
    slopes = pooled + (weights[..., None] * departures).sum(axis=0)
    # How many coefficients each arm's own units have in effect fitted.
    fitted = count * ((1 - trust) * shares + weights)
    scale = _worthwhile(arms, slopes, fitted)
    return scale[:, None] * slopes, np.sqrt((n + scale * fitted) / (n - scale * fitted))


def _departures(arms: _Arms, pooled: Floats, count: Floats) -> tuple[Floats, Floats]:
    """How far to trust each arm's own slopes, from 0 to 1, and those less the ``pooled`` ones.

    As in the James-Stein rule, trust grows once a score test is well past its chance value. The
    test must pass both with the arm's own noise, which a whale fills, and with all arms' noise,
    which holds the whales that it lacks.
    """
    n = arms.stack.n
    trust, departures, units = np.zeros(n.shape), np.zeros(arms.products.shape), n.sum(axis=0)
    # In even arms, the pooled slopes already are the mean of their own.
    is_uneven = n.max(axis=0) - n.min(axis=0) >= _EVEN * units
    tested = is_uneven & (count > 0) & (n >= _UNITS_PER_COEFFICIENT * (count + 1))
    if tested.any():
        shares, noises = n / units, arms.noise(pooled)
        either = np.array([noises, shares[..., None, None] * noises.sum(axis=0), arms.within])
        scores = (arms.products - np.matvec(arms.within, pooled))[tested]
        solved = np.matvec(np.linalg.pinv(either[:, tested], 1e-10, hermitian=True), scores)
        passed = np.vecdot(solved[:2], scores).min(axis=0) / (1 - shares[tested])
        by_chance = (count + 2 * np.sqrt(2 * count))[tested.nonzero()[1]]
        trust[tested], departures[tested] = 1 - by_chance / np.maximum(passed, by_chance), solved[2]
    return trust, departures


def _worthwhile(arms: _Arms, slopes: Floats, fitted: Floats) -> Floats:
    """The multiple of ``slopes``, from 0 to 1, that leaves the least variance by Mallows's Cp.

    Since 0 is no adjustment, the variance is never left greater than it was.
    """
    n, along = arms.stack.n, np.vecdot(slopes, arms.products)
    weights = (n * np.where(arms.sizes == 0, 1, arms.sizes)) ** -2
    added = np.vecdot(slopes, np.matvec(arms.within, slopes))
    by_chance = fitted * np.maximum(arms.squares - 2 * along + added, 0) / (n - fitted)
    gain, cost = (weights * np.array([along - by_chance, added])).sum(axis=1)
    return np.where(cost > 0, quotient(gain, cost).clip(0, 1), 0.0)
