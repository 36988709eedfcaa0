"""What each way of sharpening an experiment would save, on the pilot's own units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from finetti.inference.experiment import Experiment
from finetti.inference.kinds import kind_of
from finetti.inference.simulation.baseline import Baseline
from finetti.inference.simulation.design import Design
from finetti.sketching.model import MetricSketch
from finetti.sketching.sharpening import TRIED_CAP
from finetti.spec.events import TRIED_LOOKBACK
from finetti.stats.distributions.distribution import STANDARD_NORMAL
from finetti.stats.sequential import planned_constant

_LOOKS, _WALKS = 14, 20_000
_HISTORY = "Earlier events go on predicting the metric as well as they do in these data."
_CAP = (
    "The effect reaches ordinary units. A cap is blind to an effect on whales alone, and the "
    "verdict is then on the capped metric."
)
_PLANNED = (
    "The lift is real, and the test stops at its first verdict. This is the average: the most "
    "is a little more than a fixed test's."
)
_EVEN = "Each treatment may be given to as many units as the control."


@dataclass(frozen=True)
class Lever:
    """With ``option``, the first metric needs these ``units``, which ``saves`` a share of them."""

    name: str
    option: str
    saves: float
    units: int
    days: int | None
    assumes: str


class _Tried(NamedTuple):
    """``factor`` multiplies the units of a pilot that does not grow."""

    name: str
    option: str
    factor: float
    assumes: str


def levers_for(
    design: Design, pilot: Experiment | None, units: int, lift: float, power: float
) -> tuple[Lever, ...]:
    """Each lever that is not in use, alone, and then together those that help.

    Units are scaled as the Gaussian formula would scale them, so no experiment is simulated again.
    """
    sharper, both = _of_the_metric(design, pilot, lift) if pilot else ([], 1.0)
    planning = [*_of_the_design(design, power)]
    tried = sharper + planning
    if len(helping := [each for each in tried if each.factor < 1]) > 1:
        factor = min([both, 1.0, *(each.factor for each in sharper)])
        factor *= float(np.prod([each.factor for each in planning if each.factor < 1]))
        options = " ".join(each.option for each in helping)
        tried.append(_Tried("Together", options, factor, ""))
    calendar, levers = design.calendar, []
    for name, option, factor, assumes in tried:
        fewer = max(round(calendar.from_pilot_units(factor * calendar.to_pilot_units(units))), 1)
        levers.append(Lever(name, option, 1 - fewer / units, fewer, calendar.days(fewer), assumes))
    return tuple(levers)


def _of_the_metric(design: Design, pilot: Experiment, lift: float) -> tuple[list[_Tried], float]:
    """History and a cap, and the factor of both, which share some of what they remove."""
    own, sharper = pilot.sketch.metrics[0], pilot.sketch.sharpened
    if sharper is None:
        return [], 1.0

    def need(baseline: Baseline) -> float:
        """A guardrail needs its units, however sharp the first metric is."""
        margins = [(baseline, baseline.felt(lift) - design.goal.lift)]
        margins += [(each, rail.lift) for rail, each in design.guardrails]
        return max(each.noise / max(abs(margin), 1e-12) for each, margin in margins) ** 2

    def factor(metric: MetricSketch) -> float:
        baseline = kind_of(metric).baseline([pilot.control], pilot.spec)
        return need(baseline) / need(design.baseline) if isinstance(baseline, Baseline) else 1.0

    tried, is_newly_capped = [], own.cap is None and sharper.cap is not None
    if set(sharper.covariates) - set(own.covariates):
        alone = sharper.uncapped if is_newly_capped and sharper.uncapped else sharper
        tried.append(_Tried("History", f"--lookback {TRIED_LOOKBACK}", factor(alone), _HISTORY))
    if is_newly_capped:
        alone = sharper.with_terms(tuple(t for t in sharper.terms if t[0] in own.covariates))
        tried.append(_Tried("A cap", f"--cap {TRIED_CAP}", factor(alone), _CAP))
    return tried, factor(sharper)


def _of_the_design(design: Design, power: float) -> Iterator[_Tried]:
    spec, split = design.spec, design.split
    if not (spec.is_planned or spec.sequential):
        tail = (1 - spec.level) / 2 / design.goal.keeping
        factor = _average_size(tail, min(max(power, 0.5), 0.99), spec.rng_for("levers"))
        yield _Tried("Planned looks", f"--looks {_LOOKS}", factor, _PLANNED)
    if max(split.shares.values()) > 1.05 * min(split.shares.values()):
        factor = 2 * len(split.shares) / sum(1 / share for share in split.pair)
        even = ",".join(f"{arm}=1" for arm in split.shares)
        yield _Tried("An even split", f"--split {even}", factor, _EVEN)


def _average_size(tail: float, power: float, rng: np.random.Generator) -> float:
    """Where a Gaussian test with planned looks ends, as a share of a fixed test of that power."""
    shares = np.arange(1, _LOOKS + 1) / _LOOKS
    walks = rng.normal(0, _LOOKS**-0.5, (_WALKS, _LOOKS)).cumsum(axis=1)
    # The least drift that takes each walk past the boundary at each look.
    drifts = (planned_constant(tail, _LOOKS) - walks) / shares
    drift = np.quantile(drifts.min(axis=1), power)
    has_ended = (drifts <= drift) | (shares == 1)
    most = (drift / (STANDARD_NORMAL.quantile(power) - STANDARD_NORMAL.quantile(tail))) ** 2
    return float(most * shares[has_ended.argmax(axis=1)].mean())
