"""How often ideas win on a metric, and what the shipped ones were truly worth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from finetti.inference.comparing.shrinkage import ends_of, estimates_of
from finetti.inference.effect import Shrunk
from finetti.inference.estimate import Estimate
from finetti.inference.portfolio.analysis import PortfolioEffect
from finetti.inference.portfolio.lifts import PastLifts


@dataclass(frozen=True)
class TrackRecord:
    """What all the sound experiments say of one metric.

    Attributes
    ----------
    experiments, ideas
        Those that were learnt from, and their treatment arms.
    wins, losses
        The ideas that their own experiments show to be better, and worse.
    lift
        The distribution of ideas' true lifts.
    p_better
        The share of ideas that are truly better, by however little.
    shipped
        The arms that a verdict ships, at most one from each experiment.
    claimed, gain
        The sum of their raw lifts, and of their true ones.
    overstated
        The share of ``claimed`` that is not real.
    """

    metric: str
    lower_is_better: bool
    experiments: int
    ideas: int
    wins: int
    losses: int
    lift: Estimate
    p_better: float
    shipped: int
    claimed: float | None
    gain: Estimate | None
    overstated: float | None


def learn_from(
    effects: Sequence[PortfolioEffect], level: float
) -> tuple[list[PortfolioEffect], TrackRecord | None]:
    """One metric's ``effects`` with their shrunk lifts, and its record if any has a sound lift."""
    sound = {i: e.lift for i, e in enumerate(effects) if e.lift and e.decision != "withheld"}
    names, levels = [effects[i].experiment for i in sound], [effects[i].level for i in sound]
    past = PastLifts.of(names, ends_of([*sound.values()]), np.array(levels)) if sound else None
    if past is None:
        return list(effects), None
    found, places = list(effects), np.array([*sound])[past.rows].tolist()
    estimates = estimates_of(past.posteriors, level, logarithmic=past.logarithmic)
    for place, estimate in zip(places, estimates, strict=True):
        found[place] = replace(found[place], shrunk=Shrunk("lift", estimate, differs=False))
    return found, _record([found[place] for place in places], past, level)


def _record(ideas: Sequence[PortfolioEffect], past: PastLifts, level: float) -> TrackRecord:
    winners = {row: e for row, e in enumerate(ideas) if e.shipped}
    claimed = sum(e.lift.median for e in winners.values() if e.lift)
    shrunk = [e.shrunk.estimate for e in winners.values() if e.shrunk]
    gain = (
        Estimate.of(past.total([*winners]), level) if len(shrunk) > 1 else next(iter(shrunk), None)
    )
    falls, p_lower = ideas[0].lower_is_better, past.distribution.cdf(0.0)
    return TrackRecord(
        metric=ideas[0].metric,
        lower_is_better=falls,
        experiments=past.experiments,
        ideas=len(ideas),
        wins=sum(e.discovery == "win" for e in ideas),
        losses=sum(e.discovery == "loss" for e in ideas),
        lift=Estimate.of(past.distribution, level),
        p_better=p_lower if falls else 1 - p_lower,
        shipped=len(winners),
        claimed=claimed if winners else None,
        gain=gain,
        overstated=1 - gain.median / claimed if gain and claimed else None,
    )
