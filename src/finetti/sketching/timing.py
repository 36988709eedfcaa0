"""What a pilot's times say of an experiment's pace, and of totals that are still growing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from finetti.stats.arrays import Floats


@dataclass(frozen=True, eq=False)
class Growth:
    """How a total of events has built up since each unit's exposure.

    Attributes
    ----------
    ages, units
        So many units have been watched for so many days.
    early_days, early_share
        This share of the total came within so many days of exposure.
    scatter
        The variance that the chance arrival of events gives a unit's total, over its squared mean.
    """

    ages: Floats
    units: Floats
    early_days: float
    early_share: float
    scatter: float


@dataclass(frozen=True, eq=False)
class Timing:
    """The units exposed each day of late, and the `Growth` of each metric that has one."""

    units_per_day: float | None
    growth: Mapping[str, Growth]
