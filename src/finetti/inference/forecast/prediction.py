"""A metric's future total under an arm and under the control."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.inference.forecast.arm_means import arm_means, evidence_for
from finetti.inference.forecast.totals import future_totals
from finetti.notes import Note
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.distribution import Affine
from finetti.stats.totals.predictive import Rounded, contrast_of, gaussian_total

# An error of this many SDs, added to a total, moves its CDF by about 0.001.
_UNFELT = 0.1


@dataclass(frozen=True)
class Total:
    """One metric's future total if every unit gets ``arm``, and if every unit gets ``control``.

    Attributes
    ----------
    expected_difference
        The expected gap between the totals. Under the default prior it is the observed
        difference times the units.
    expected_control
        The control's expected total, from which that gap is counted.
    p_better
        The chance that the arm's total is the better one. Ties count half.
    units, by, segment
        How many future units these are, and for a segment its column and label.
    """

    metric: str
    arm: str
    control: str
    total: Estimate | None = None
    total_control: Estimate | None = None
    total_difference: Estimate | None = None
    expected_difference: float | None = None
    p_better: float | None = None
    units: int | None = None
    by: str | None = None
    segment: str | None = None
    notes: tuple[Note, ...] = ()
    expected_control: float | None = None


def predicted_total(metric: MetricSketch, effect: Effect, units: int, spec: VerdictSpec) -> Total:
    """The total of a mean, or of a ratio's numerator, over so many future ``units``."""
    blank = Total(effect.metric, effect.arm, effect.control, notes=effect.notes)
    if effect.posterior is None or effect.posterior_control is None:
        return blank
    evidence = raw = evidence_for(metric, effect)
    arm, control = arm_means(metric, effect, evidence)
    explained = 0.0
    if evidence.adjustment.slopes.size or evidence.weighting:
        # These sharpen the mean, but future units will vary as much as the raw ones did.
        raw = evidence_for(metric, effect, adjusted=False)
    if evidence.adjustment.slopes.size:
        # Even covariates that explain nothing, or were refused, had a chance part in the binning.
        by_chance = math.sqrt(max(sample.variance for sample in raw.samples))
        explained = max(evidence.level_error * math.sqrt(sum(s.n for s in raw.samples)), by_chance)
    means = [arm.posterior, control.posterior]
    if raw.origin != arm.origin:
        means = [Affine(mean, arm.origin - raw.origin) for mean in means]
    totals = future_totals(raw, means, [units, units], spec, explained)
    contrast = contrast_of(*totals)
    if units * evidence.level_error > _UNFELT * min(total.tabulated.sd for total in totals):
        # The covariates' mean is in doubt too, which moves both totals but not their gap.
        means = [gaussian_total(mean, 1, evidence.level_error) for mean in means]
        totals = future_totals(raw, means, [units, units], spec, explained)
    t, c = (Estimate.of(Rounded(total, units * raw.origin), spec.level) for total in totals)
    return replace(
        blank,
        total=t,
        total_control=c,
        total_difference=Estimate.of(Rounded(contrast.difference), spec.level),
        expected_difference=units * (arm.expected - control.expected),
        expected_control=units * (control.origin + control.expected),
        p_better=contrast.p_better(effect.lower_is_better),
    )
