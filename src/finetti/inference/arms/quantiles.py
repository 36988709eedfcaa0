"""Each arm's posterior for a quantile metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from finetti.inference.arms.posterior import refuse_explicit
from finetti.inference.arms.weighted_quantiles import as_precise, binned_ranks
from finetti.notes import Note
from finetti.sketching.groups import (
    Group,
    Place,
)
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.spec.prior import prior_for
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.prior import DefaultPrior, Prior, end_masses
from finetti.stats.dirichlet.quantile import (
    QuantilePosterior,
    Ranks,
    clustered_quantile_posteriors,
    quantile_posterior,
    with_ties,
)
from finetti.stats.dirichlet.units import CountedUnits
from finetti.stats.distributions.distribution import Distribution

# A CDF known this closely is as good as exact.
_RESOLVED = 0.01
# With more chance than this of lying beyond every value, a quantile has no 95% bound there.
_OUT_OF_SIGHT = 0.025


@dataclass(frozen=True)
class QuantileArm:
    """One arm's quantile: ``n`` counts its randomized units.

    ``obstacle`` says why its posterior gives no estimate, if so.
    """

    n: int
    observed: float
    posterior: Distribution
    notes: tuple[Note, ...]
    obstacle: Note | None


def quantile_arms(
    metric: MetricSketch, arms: Sequence[str], place: Place, spec: VerdictSpec
) -> list[QuantileArm] | None:
    """The posterior of each of ``arms``, or None if one has no units in ``place``.

    The default prior takes its points from these arms alone.
    """
    probability, compared = metric.metric.probability, compared_ranks(metric, arms, place)
    assert probability is not None
    if compared is None:
        return None
    found = []
    priors = [prior_for(spec.prior, arm) for arm in arms]
    for prior in priors if metric.is_ratio else ():
        refuse_explicit(prior)
    posteriors = _posteriors(as_precise(metric, arms, place, compared), probability, priors)
    each = zip(arms, priors, compared, posteriors, strict=True)
    for arm, prior, ranks, posterior in each:
        notes, observed = _notes(posterior, spec), ranks.observed(probability)
        # A stated prior may know what lies beyond the values.
        obstacle = _too_few(arm, ranks, probability) if isinstance(prior, str) else None
        n = round(sum(cells.n for cells in metric.cells_by_stratum(arm, place)))
        n = n if metric.strata(place) else ranks.units
        found.append(QuantileArm(n, observed, posterior.distribution, notes, obstacle))
    return found


def compared_ranks(metric: MetricSketch, arms: Sequence[str], place: Place) -> list[Ranks] | None:
    """The ranks of each of ``arms``, or None if one has no units in ``place``."""
    if metric.ranks:
        ranks = [found for arm in arms if (found := metric.ranks.get(Group(arm, place)))]
        return with_ties(ranks) if len(ranks) == len(arms) else None
    binned = [found for arm in arms if (found := binned_ranks(metric, arm, place))]
    if len(binned) < len(arms) or metric.is_ratio:
        return None
    cells = filter(None, (metric.cells(arm, place) for arm in arms))
    return with_ties(binned, max(np.abs(known.origin).max() for known in cells))


def _posteriors(
    compared: Sequence[Ranks], probability: float, priors: Sequence[Prior]
) -> list[QuantilePosterior]:
    if compared[0].excesses:
        sizes = [arm.units for arm in compared]
        masses = end_masses(min(sizes), max(sizes)) * ("default" in priors)
        return clustered_quantile_posteriors(compared, probability, end_masses=masses)
    return [
        quantile_posterior(ranks, probability, prior_values=a.values, prior_masses=a.components)
        for ranks, a in zip(compared, _prior_atoms(compared, priors), strict=True)
    ]


def _prior_atoms(compared: Sequence[Ranks], priors: Sequence[Prior]) -> list[Atoms]:
    if "default" not in priors:
        nothing = Atoms(np.zeros(0), np.zeros(0))
        return [nothing if isinstance(prior, str) else prior.atoms() for prior in priors]
    # Only a bin's ends are known, so half of its rows stand at each.
    default = DefaultPrior.of(
        [CountedUnits.each(np.r_[a.low, a.high], np.tile(a.count / 2, 2)) for a in compared]
    )
    return [default.atoms(arm) for arm in range(len(compared))]


def fewest_rows(probability: float) -> int:
    """The values that an arm needs before this quantile has an estimate."""
    return math.ceil(math.log(_OUT_OF_SIGHT) / math.log(max(probability, 1 - probability)))


def _too_few(arm: str, ranks: Ranks, probability: float) -> Note | None:
    needed = fewest_rows(probability)
    message = (
        f"Arm {arm!r} has too few values for this quantile, which may lie beyond all of them: "
        f"{ranks.rows:,.0f}, where it takes {needed:,}. Add units, or ask for a milder quantile."
    )
    return Note("extreme_quantile", message) if ranks.rows < needed else None


def _notes(posterior: QuantilePosterior, spec: VerdictSpec) -> tuple[Note, ...]:
    notes = []
    if posterior.doubt > _RESOLVED:
        message = (
            "The sketch holds bins, not values, so this quantile's interval is a bound at the "
            "bins' resolution, and its estimate and chances are rough. Analyse the rows for the "
            "exact answer."
        )
        notes.append(Note("quantile_bounds", message))
    if spec.method != "exact":
        message = f"Quantiles use their closed form, not --method {spec.method}."
        notes.append(Note("quantile_method", message))
    return tuple(notes)
