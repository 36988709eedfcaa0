"""From two arms' posteriors to an effect's intervals, chances and expected losses."""

from __future__ import annotations

from collections.abc import Sequence

from finetti.inference.comparing import remarks
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.stats.distributions.contrast import Contrast, chances_greater
from finetti.stats.distributions.distribution import Affine, Distribution


def with_contrast(effect: Effect, contrast: Contrast, level: float) -> Effect:
    """``effect`` with all that follows from the two arms' posteriors.

    Expected losses leave out the effect's ``pulls``.
    """
    return with_contrasts([effect], [contrast], level)[0]


def with_contrasts(
    effects: Sequence[Effect], contrasts: Sequence[Contrast], level: float
) -> list[Effect]:
    """`with_contrast` for several effects, at less cost than one by one."""
    laws = [
        (contrast.difference, contrast.lift if effect.observed_control != 0 else None)
        for effect, contrast in zip(effects, contrasts, strict=True)
    ]
    found = iter(Estimate.of_each([law for both in laws for law in both if law], level))
    each = zip(effects, contrasts, laws, chances_greater(contrasts), strict=True)
    return [
        _filled(effect, contrast, next(found), next(found) if lift else None, greater)
        for effect, contrast, (_, lift), greater in each
    ]


def _filled(
    effect: Effect, contrast: Contrast, difference: Estimate, lift: Estimate | None, greater: float
) -> Effect:
    p_better = 1 - greater if effect.lower_is_better else greater
    gain = contrast.treatment.tabulated.mean - contrast.control.tabulated.mean
    shift = effect.pulls[1] - effect.pulls[0]
    below = contrast.shortfall(shift)
    above = max(below + gain + shift, 0.0)
    return effect.but(
        difference=difference,
        lift=lift,
        p_better=p_better,
        p_best=p_better,
        p_best_control=1 - p_better,
        expected_loss=above if effect.lower_is_better else below,
        expected_loss_control=below if effect.lower_is_better else above,
        posterior=_from_zero(contrast.treatment, contrast.origin),
        posterior_control=_from_zero(contrast.control, contrast.origin),
        notes=effect.notes if lift else (*effect.notes, remarks.no_lift(effect)),
    )


def _from_zero(posterior: Distribution, origin: float) -> Distribution:
    return Affine(posterior, origin) if origin else posterior
