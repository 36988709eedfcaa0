"""What more units would do for a running experiment."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from finetti import progress
from finetti.inference.arms.posterior import is_gaussian, prior_atoms
from finetti.inference.effect import Effect
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.arm_means import evidence_for
from finetti.inference.forecast.stakes import Stakes
from finetti.inference.forecast.totals import future_totals
from finetti.inference.judging.hurdles import Hurdle
from finetti.inference.judging.standing import Standing, standings_of
from finetti.inference.judging.stopping import Look, StoppingRule, units_seen
from finetti.inference.kinds import kind_of
from finetti.inference.simulation.baseline import simulated_prior, simulation_error
from finetti.sketching.model import MetricSketch
from finetti.spec.commands import PlanSpec
from finetti.spec.forecast import StakeSpec
from finetti.spec.values import MOST_UNITS
from finetti.stats.arrays import Floats, significant
from finetti.stats.distributions.regret import expected_maximum, rescaled

_MULTIPLES = (0.1, 0.3, 1, 3, 10, 30, 100, 300)


@dataclass(frozen=True)
class MoreUnits:
    """What one look after ``more`` units, in all arms together, would show of one arm.

    Attributes
    ----------
    p_settled, p_ship
        The chance that the verdict is then ship or do not ship, and that it is ship.
    error
        The simulation error of ``p_settled``.
    expected_value
        How much better the choice between this arm and the control is expected to be for those
        data: in the metric's units for each unit, or in money if the stakes were given. A
        quantile has none.
    """

    metric: str
    arm: str
    more: int
    days: int | None
    p_settled: float
    p_ship: float
    error: float
    expected_value: float | None


def weigh_more_units(
    experiment: Experiment, effects: Sequence[Effect], spec: PlanSpec
) -> dict[str, list[MoreUnits]]:
    """For each arm that could be compared, the units asked for or else a range of them."""
    priced = spec.given(*StakeSpec.options())
    stakes = Stakes.of(spec, experiment, spec.future_units() if priced else 1)
    units, tried, runs = units_seen(effects), [spec.more or 0], spec.runs
    if spec.more is None:
        rest = (spec.planned_units or 0) - units
        multiples = {min(math.ceil(units * multiple), MOST_UNITS) for multiple in _MULTIPLES}
        tried, runs = sorted(multiples | ({rest} if rest > 0 else set())), spec.row_runs
    found: dict[str, list[MoreUnits]] = {}
    for standing in (standings := standings_of(effects, experiment.spec)):
        arm = standing.effect.arm
        own = {e.metric: e for e in effects if e.arm == arm and e.segment is None}
        running = _Running(experiment, standing, own, units, stakes)
        found[arm] = [running.extended(more, spec.days(more), runs) for more in tried]
        progress.report("Weighing more units", len(found), len(standings))
    return found


def units_to_settle(extensions: Sequence[MoreUnits], chance: float) -> int | None:
    """The further units, between those tried, at which ``p_settled`` first reaches ``chance``."""
    sizes = np.log([each.more for each in extensions])
    settled = np.maximum.accumulate([each.p_settled for each in extensions])
    if settled[-1] < chance:
        return None
    return round(significant(math.exp(np.interp(chance, settled, sizes)), 2))


@dataclass(frozen=True, eq=False)
class _Running:
    """One arm's ``effects`` by metric, with ``units`` in the whole experiment so far."""

    experiment: Experiment
    standing: Standing
    effects: Mapping[str, Effect]
    units: int
    stakes: Stakes

    def extended(self, more: int, days: int | None, runs: int) -> MoreUnits:
        """Draw ``more`` units from the posterior predictive, at the split so far."""
        first, growth = self.standing.effect, more / self.units
        shown = [self._shown(finding.hurdle, growth, runs) for finding in self.standing.findings]
        kept, broken = np.array(shown).swapaxes(0, 1)
        ship = float(kept.all(axis=0).mean())
        settled = ship + float(broken.any(axis=0).mean())
        value = self._value(growth, float(kept[1:].all(axis=0).mean()))
        error = simulation_error(settled, runs)
        return MoreUnits(first.metric, first.arm, more, days, settled, ship, error, value)

    def _shown(self, hurdle: Hurdle, growth: float, runs: int) -> tuple[Floats, Floats]:
        """In each run, whether the hurdle is then shown to be kept, and to be broken."""
        metric, effect = self._metric(hurdle.metric), self.effects[hurdle.metric]
        rule, scale = StoppingRule.of(self.experiment.spec), 1 + growth
        look = Look(scale * effect.n, scale * effect.n_control, round(scale * self.units))
        sides = self._sides(metric, effect, hurdle, growth, runs)
        kept, broken = hurdle.shown(sides[0], sides[1], rule, look)
        if metric.uncapped and effect.uncapped:
            raw = self._sides(metric.uncapped, effect.uncapped, hurdle.uncapped, growth, runs)
            # Capped and uncapped values move together, so their runs are paired by rank.
            raw = raw[:, raw[1].argsort()][:, sides[1].argsort().argsort()]
            broken |= hurdle.uncapped.shown(raw[0], raw[1], rule, look)[1]
        return kept & ~broken, broken

    def _sides(
        self, metric: MetricSketch, effect: Effect, hurdle: Hurdle, growth: float, runs: int
    ) -> Floats:
        bound, spec = hurdle.lift, self.experiment.spec
        if effect.p_better is None or (bound and effect.lift is None):
            return np.full((2, runs), 0.5)
        # Hurdles on one metric get the same random numbers, and so the same runs.
        rng = spec.rng_for("extend", effect.metric, effect.arm)
        drawn = kind_of(metric).extended(effect, growth, runs, rng, spec)
        return np.hstack([each.sides(bound, simulated_prior(spec)) for each in drawn])

    def _metric(self, name: str) -> MetricSketch:
        return next(each for each in self.experiment.sketch.metrics if each.name == name)

    def _value(self, growth: float, p_allowed: float) -> float | None:
        """E[max] - max E of the utilities, as they will be reckoned after the new units.

        With mass A so far, k new units that total T move the posterior mean by
        ``(T - E[T]) / (A + k)``. An arm that its guardrails bar today is then allowed with the
        chance ``p_allowed``.
        """
        effect, spec, stakes = self.standing.effect, self.experiment.spec, self.stakes
        metric = self._metric(effect.metric)
        metric, effect = metric.uncapped or metric, effect.uncapped or effect
        if kind_of(metric).no_total:
            return None
        evidence, pair = evidence_for(metric, effect), kind_of(metric).arm_means(effect)
        shares = [max(round(growth * sample.n), 1) / sample.n for sample in evidence.samples]
        added = [share * s.total_size for share, s in zip(shares, evidence.samples, strict=True)]
        totals = future_totals(evidence, [each.posterior for each in pair], added, spec)
        prior = None if is_gaussian(evidence, spec) else prior_atoms(evidence, spec.prior, 0)
        alpha = 0.0 if prior is None else float(prior.components[0].sum())
        scale = stakes.units * stakes.worth
        gain = scale * (pair[0].expected - pair[1].expected)
        gain -= stakes.outlay(effect.arm) - stakes.outlay(effect.control)
        later = [
            rescaled(total.tabulated, scale / (k + s.total_size * (1 + alpha / s.n)), mean)
            for total, s, k, mean in zip(totals, evidence.samples, added, (gain, 0.0), strict=True)
        ]
        if any(rail.status != "kept" for rail in self.standing.guardrails):
            return p_allowed * expected_maximum(later)
        return max(expected_maximum(later) - max(gain, 0.0), 0.0)
