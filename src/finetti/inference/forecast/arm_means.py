"""What a comparison says of each arm, in the form that predictions and decisions need."""

from __future__ import annotations

from dataclasses import dataclass

from finetti.inference.arms.evidence import Evidence, evidence_in, raw_evidence
from finetti.inference.effect import Effect
from finetti.sketching.model import MetricSketch
from finetti.stats.distributions.distribution import Affine, Distribution


@dataclass(frozen=True, eq=False)
class ArmMean:
    """One arm's metric, measured from ``origin``.

    ``expected`` is the posterior's mean, less any pull of the default prior.
    """

    origin: float
    posterior: Distribution
    expected: float

    def centred(self, origin: float = 0.0) -> Distribution:
        """The posterior moved to have the ``expected`` mean, measured from this ``origin``."""
        shift = self.origin - origin + self.expected - self.posterior.tabulated.mean
        return Affine(self.posterior, shift)


def evidence_for(metric: MetricSketch, effect: Effect, *, adjusted: bool = True) -> Evidence:
    """The evidence of an effect's arm and control, both of which must have units."""
    arms = effect.arm, effect.control
    return (evidence_in if adjusted else raw_evidence)(metric, arms, effect.place)


def arm_means(
    metric: MetricSketch, effect: Effect, evidence: Evidence | None = None
) -> list[ArmMean]:
    """The mean of an effect's arm and of its control; neither if nothing was inferred."""
    if effect.posterior is None or effect.posterior_control is None:
        return []
    posteriors = [effect.posterior, effect.posterior_control]
    evidence = evidence or evidence_for(metric, effect)
    arm, control = (_measured_from(evidence.origin, posterior) for posterior in posteriors)
    return [
        ArmMean(evidence.origin, posterior, posterior.tabulated.mean - pull)
        for posterior, pull in zip((arm, control), effect.pulls, strict=True)
    ]


def _measured_from(origin: float, posterior: Distribution) -> Distribution:
    if isinstance(posterior, Affine) and (posterior.shift, posterior.scale) == (origin, 1):
        return posterior.base
    return Affine(posterior, -origin) if origin else posterior
