"""From two arms' posteriors to an effect's intervals, chances and expected losses."""

from __future__ import annotations

from dataclasses import replace

from finetti.inference.comparing import remarks
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.stats.distributions.contrast import Contrast
from finetti.stats.distributions.distribution import Affine, Distribution


def with_contrast(effect: Effect, contrast: Contrast, level: float) -> Effect:
    """``effect`` with all that follows from the two arms' posteriors.

    Expected losses leave out the effect's ``pulls``.
    """
    lift = contrast.lift if effect.observed_control != 0 else None
    p_better = contrast.p_better(effect.lower_is_better)
    gain = contrast.treatment.tabulated.mean - contrast.control.tabulated.mean
    shift = effect.pulls[1] - effect.pulls[0]
    below = contrast.shortfall(shift)
    above = max(below + gain + shift, 0.0)
    return replace(
        effect,
        difference=Estimate.of(contrast.difference, level),
        lift=Estimate.of(lift, level) if lift else None,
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
