"""What more units would do for a running experiment."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from finetti.inference.effect import Effect
from finetti.inference.evidence import Evidence
from finetti.inference.forecast.arm_means import arm_means, evidence_for
from finetti.inference.forecast.stakes import Stakes
from finetti.inference.forecast.totals import future_totals
from finetti.inference.posterior import prior_atoms
from finetti.inference.simulation.baseline import (
    batches,
    simulated_prior,
    simulation_error,
    unit_atoms,
)
from finetti.inference.simulation.sizing import Demand
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.prior import Prior
from finetti.stats.dirichlet.trials import SimulatedArm, Trials
from finetti.stats.distributions.regret import expected_maximum, rescaled
from finetti.stats.totals.predictive import urn_counts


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
        data: in the metric's units for each unit, or in money if the stakes were given.
    """

    metric: str
    arm: str
    more: int
    days: int | None
    p_settled: float
    p_ship: float
    error: float
    expected_value: float


@dataclass(frozen=True, eq=False)
class Running:
    """One arm against the control, with ``units`` in the whole experiment so far."""

    metric: MetricSketch
    effect: Effect
    units: int
    spec: VerdictSpec
    demand: Demand
    stakes: Stakes

    def extended(self, more: int, days: int | None, runs: int) -> MoreUnits:
        """Draw ``more`` units from the posterior predictive, at the split so far."""
        effect, evidence = self.effect, evidence_for(self.metric, self.effect)
        added = [max(round(sample.n * more / self.units), 1) for sample in evidence.samples]
        rises = np.concatenate(
            [each.chance_above() for each in self._trials(evidence, added, runs)]
        )
        better = 1 - rises if effect.lower_is_better else rises
        tail = self.demand.tail(effect.n + added[0], effect.n_control + added[1])
        ship, stop = float(np.mean(better > 1 - tail)), float(np.mean(better < tail))
        error, value = simulation_error(ship + stop, runs), self._value(evidence, added)
        return MoreUnits(effect.metric, effect.arm, more, days, ship + stop, ship, error, value)

    def _prior(self, evidence: Evidence) -> Prior | None:
        """The prior of the simulated analyses."""
        return simulated_prior(self.spec, moments_only=evidence.moments_only)

    def _trials(self, evidence: Evidence, added: Sequence[int], runs: int) -> Iterator[Trials]:
        rng = self.spec.rng_for("extend", self.effect.arm)
        prior = self._prior(evidence)
        for count in batches(runs):
            arms = []
            for arm, (seen, units) in enumerate(zip(unit_atoms(evidence), added, strict=True)):
                extra = prior_atoms(evidence, prior or "none", arm)
                urn = seen if extra is None else seen + extra
                arms.append(_with_future(seen, urn, units, count, rng))
            yield Trials(arms[0], arms[1], prior)

    def _value(self, evidence: Evidence, added: Sequence[int]) -> float:
        """E[max] - max E of the utilities, as they will be reckoned after the new units.

        With mass A so far, k new units that total T move the posterior mean by
        ``(T - E[T]) / (A + k)``.
        """
        stakes, arms = self.stakes, (self.effect.arm, self.effect.control)
        pair = arm_means(self.metric, self.effect, self.spec, evidence)
        sizes = [sample.total_size / sample.n for sample in evidence.samples]
        totals = future_totals(
            evidence,
            [arm_mean.posterior for arm_mean in pair],
            [k * size for k, size in zip(added, sizes, strict=True)],
            self.spec,
        )
        extra = prior_atoms(evidence, self._prior(evidence) or "none", 0)
        alpha = 0.0 if extra is None else float(extra.components[0].sum())
        scale = stakes.units * stakes.worth
        gain = scale * (pair[0].expected - pair[1].expected)
        gain -= stakes.outlay(arms[0]) - stakes.outlay(arms[1])
        later = [
            rescaled(total.tabulated, scale / ((sample.n + alpha + k) * size), mean)
            for total, sample, k, size, mean in zip(
                totals, evidence.samples, added, sizes, (gain, 0.0), strict=True
            )
        ]
        return max(expected_maximum(later) - max(gain, 0.0), 0.0)


def _with_future(
    seen: Atoms, urn: Atoms, units: int, runs: int, rng: np.random.Generator
) -> SimulatedArm:
    """The units ``seen``, which are the urn's first atoms, and ``units`` more from the urn."""
    counts = urn_counts(urn, units, runs, rng)[1]
    counts[:, : seen.masses.size] += seen.masses
    return SimulatedArm.on(urn, counts)


def units_to_settle(extensions: Sequence[MoreUnits], chance: float) -> int | None:
    """The further units, between those tried, at which ``p_settled`` first reaches ``chance``."""
    sizes = np.log([each.more for each in extensions])
    settled = np.maximum.accumulate([each.p_settled for each in extensions])
    if settled[-1] < chance:
        return None
    return round(float(f"{math.exp(np.interp(chance, settled, sizes)):.2g}"))
