"""A quantile within strata, as the ranks of so many equal rows as would be as precise.

This is Woodruff's idea. The error of a quantile, in ranks, is that of the share of rows below it,
and that share is a mean, whose stratified variance is known.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from finetti.inference.arms.evidence import evidence_in
from finetti.inference.arms.sample import Sample
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Place
from finetti.sketching.model import MetricSketch
from finetti.sketching.scan.ranks import ranks_of
from finetti.sketching.strata import Strata
from finetti.stats.dirichlet.quantile import Ranks

# Strata are credited with half of what they seem to explain once this many units lie on the
# quantile's rarer side.
_HALF_CREDIT = 6
# A variance from n units is taken to be 1 + this / n times as large, much as Student's t would.
_ALLOWANCE = 3


def binned_ranks(metric: MetricSketch, arm: str, place: Place) -> Ranks | None:
    """What an arm's bins say of its ranks, weighted to total as many rows as they are worth."""
    if not (parts := metric.cells_by_stratum(arm, place)):
        return None
    ranks, strata = ranks_of(Cells.merge(parts)), metric.strata(place)
    if strata is None or arm not in strata.units:
        return ranks
    weights = strata.unit_weights(arm) * strata.efficiency(arm)
    return Ranks(ranks.low, ranks.high, ranks.count * weights.repeat([len(c.count) for c in parts]))


def as_precise(
    metric: MetricSketch, arms: Sequence[str], place: Place, compared: Sequence[Ranks]
) -> list[Ranks]:
    """The ``compared`` ranks of ``arms``, with the precision that strata and clusters give them."""
    strata = metric.strata(place)
    evidence = metric.below and evidence_in(metric.below, arms, place)
    if not (strata and evidence and evidence.weighting and set(arms) <= strata.units.keys()):
        return list(compared)
    each = zip(evidence.arms, evidence.samples, compared, strict=True)
    return [
        Ranks(ranks.low, ranks.high, ranks.count / _design_effect(strata, arm, below, ranks.rows))
        for arm, below, ranks in each
    ]


def _design_effect(strata: Strata, arm: str, below: Sample, rows: float) -> float:
    """The variance of the share ``below``, as a multiple of that among so many plain ``rows``."""
    share = float(np.clip(below.observed or 0.0, 0, 1))
    units = below.n * strata.efficiency(arm, power=2)
    seen = below.variance * rows / max(share * (1 - share), 1e-12)
    # A thin stratum may show no spread only because it has no row beyond the quantile.
    credit = (rarer := units * min(share, 1 - share)) / (rarer + _HALF_CREDIT)
    return max(seen, 1 - credit * (1 - seen)) * (1 + _ALLOWANCE / units)
