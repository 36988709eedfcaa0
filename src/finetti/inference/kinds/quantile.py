"""A quantile of the values, such as the 90th percentile of latency."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from finetti.inference.arms.evidence import evidence_in
from finetti.inference.arms.quantiles import quantile_arms
from finetti.inference.arms.summaries import ArmSummary, summarise
from finetti.inference.comparing import remarks
from finetti.inference.comparing.contrasting import with_contrast
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.inference.forecast.arm_means import ArmMean
from finetti.inference.kinds.base import Kind
from finetti.inference.kinds.ratio import Ratio
from finetti.inference.simulation.baseline import Baseline, Runs
from finetti.inference.simulation.quantiles import extended_quantiles, quantile_baseline
from finetti.notes import Note
from finetti.sketching.groups import Group, Place
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.contrast import Contrast
from finetti.stats.distributions.distribution import Distribution


class Quantile(Kind):
    """Its posterior has a closed form in the values' ranks."""

    no_total = Note("no_total", "A quantile has no total. Predict the column's mean instead.")

    def summaries(self, groups: Sequence[Group], spec: VerdictSpec) -> list[ArmSummary]:
        # Over clusters, the cells hold totals and not the values.
        shapeless = Ratio.shapeless if self.sketched.is_ratio else None
        observed = zip(groups, summarise(self.sketched, groups, shapeless), strict=True)
        return [self._summary(group, summary, spec) for group, (summary, _) in observed]

    def effects(self, blanks: Sequence[Effect], spec: VerdictSpec) -> list[Effect]:
        return [self._effect(blank, spec) for blank in blanks]

    def rivals(self, arms: Sequence[str], place: Place, spec: VerdictSpec) -> list[Distribution]:
        return [arm.posterior for arm in quantile_arms(self.sketched, arms, place, spec) or ()]

    def baseline(self, arms: Sequence[str], spec: VerdictSpec) -> Baseline | Note:
        return quantile_baseline(self.sketched, arms, spec)

    def extended(
        self, effect: Effect, growth: float, runs: int, rng: np.random.Generator, spec: VerdictSpec
    ) -> Iterator[Runs]:
        return extended_quantiles(self.sketched, effect, growth, runs, rng)

    def arm_means(self, effect: Effect) -> list[ArmMean]:
        both = filter(None, (effect.posterior, effect.posterior_control))
        return [ArmMean(0.0, posterior, posterior.tabulated.mean) for posterior in both]

    def _summary(self, group: Group, summary: ArmSummary, spec: VerdictSpec) -> ArmSummary:
        found = quantile_arms(self.sketched, [group.arm], group.place, spec)
        if not found:
            return summary
        (arm,) = found
        summary = replace(summary, observed=arm.observed)
        if arm.n < remarks.FEWEST_UNITS or summary.sd == 0:
            return summary
        if arm.obstacle:
            return replace(summary, notes=(*summary.notes, arm.obstacle))
        posterior = Estimate.of(arm.posterior, spec.level)
        return replace(summary, posterior=posterior, notes=summary.notes + arm.notes)

    def _effect(self, blank: Effect, spec: VerdictSpec) -> Effect:
        metric = self.sketched
        labels = [a for a in (blank.arm, blank.control) if metric.cells_by_stratum(a, blank.place)]
        present = quantile_arms(metric, labels, blank.place, spec) if labels else None
        found = dict(zip(labels, present or (), strict=False))
        arm, control = found.get(blank.arm), found.get(blank.control)
        effect = replace(
            blank,
            n=arm.n if arm else 0,
            n_control=control.n if control else 0,
            observed=arm.observed if arm else None,
            observed_control=control.observed if control else None,
        )
        if obstacle := remarks.too_little_data(effect):
            return replace(effect, notes=(obstacle,))
        assert arm and control
        if not evidence_in(metric, labels, blank.place).varies:
            return replace(effect, notes=(remarks.NO_VARIATION,))
        if obstacle := control.obstacle or arm.obstacle:
            return replace(effect, notes=(obstacle,))
        contrast = Contrast(arm.posterior, control.posterior)
        notes = tuple(dict.fromkeys(arm.notes + control.notes))
        effect = replace(effect, p_equal=contrast.p_equal, notes=notes)
        return with_contrast(effect, contrast, spec.level)
