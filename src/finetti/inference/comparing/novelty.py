"""Whether an effect fades or grows with the time since each unit's exposure."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate

# The chance, over all of a readout's metrics and arms, that a steady effect is said to change.
FALSE_ALARM = 0.02
_ONE_SD = [NormalDist().cdf(-1), NormalDist().cdf(1)]


@dataclass(frozen=True)
class Trend:
    """One arm's effect on the same units in two spans of equal length after their exposure.

    Attributes
    ----------
    change
        What the size of the effect clearly does; None where it may be steady.
    days
        The length of each span. The first begins at exposure, and the second where the first ends.
    units
        Those of the arm and the control that were followed through both.
    early, late
        The lift in each span.
    """

    metric: str
    arm: str
    change: Literal["fading", "growing", "reversing"] | None
    days: int
    units: int
    early: Estimate
    late: Estimate


def trend_of(early: Effect, late: Effect, days: int, claims: int) -> Trend | None:
    """The trend, as one of so many ``claims``; None if either span has no lift.

    Activity usually dies down after exposure. A steady lift is then a shrinking difference, and a
    steady difference a rising lift, so a change counts only if it is clear on both scales. The
    spans are taken to be independent, which is cautious where some units are always more active.
    """
    if not (early.lift and late.lift and early.difference and late.difference):
        return None
    needed = NormalDist().inv_cdf(1 - FALSE_ALARM / 2 / claims)
    rises = _rise(early.lift, late.lift), _rise(early.difference, late.difference)
    is_clear = min(rises) > needed or max(rises) < -needed
    change = _change(early.difference, late.difference) if is_clear else None
    return Trend(
        early.metric, early.arm, change, days, early.n + early.n_control, early.lift, late.lift
    )


def _change(early: Estimate, late: Estimate) -> Literal["fading", "growing", "reversing"]:
    if early.upper < 0 < late.lower or late.upper < 0 < early.lower:
        return "reversing"
    return "fading" if abs(late.median) < abs(early.median) else "growing"


def _rise(early: Estimate, late: Estimate) -> float:
    """In standard errors, of which each is taken on the side that faces the other estimate."""
    gap = late.median - early.median
    low, high = (early, late) if gap > 0 else (late, early)
    above, below = low.quantile(_ONE_SD)[1] - low.median, high.median - high.quantile(_ONE_SD)[0]
    error = math.hypot(above, below)
    return gap / error if error else 0.0
