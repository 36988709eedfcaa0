"""Each arm's posterior for a quantile metric."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from finetti.inference.posterior import refuse_explicit
from finetti.notes import Note
from finetti.sketching.groups import (
    Group,
    Place,
)
from finetti.sketching.model import MetricSketch
from finetti.sketching.scan.ranks import ranks_of
from finetti.spec.inference import VerdictSpec
from finetti.stats.dirichlet.prior import Prior, end_masses
from finetti.stats.dirichlet.quantile import (
    QuantilePosterior,
    Ranks,
    clustered_quantile_posterior,
    quantile_posterior,
    with_ties,
)
from finetti.stats.distributions.distribution import Distribution

# A CDF known this closely is as good as exact.
_RESOLVED = 0.01
# With fewer units than this beyond a quantile, its interval runs to the end of the range seen.
_FEWEST_BEYOND = 4


@dataclass(frozen=True)
class QuantileArm:
    """One arm's quantile: ``n`` counts its randomized units."""

    n: int
    observed: float
    posterior: Distribution
    notes: tuple[Note, ...]


def quantile_arms(
    metric: MetricSketch, arms: Sequence[str], place: Place, spec: VerdictSpec
) -> list[QuantileArm] | None:
    """The posterior of each of ``arms``, or None if one has no units in ``place``.

    The default prior takes its range from these arms alone.
    """
    probability, compared = metric.metric.probability, _ranks(metric, arms, place)
    assert probability is not None
    if compared is None:
        return None
    found = []
    for ranks in compared:
        posterior = _posterior(ranks, compared, probability, spec.prior)
        notes = _notes(ranks, probability, posterior, spec)
        observed = ranks.observed(probability)
        found.append(QuantileArm(ranks.units, observed, posterior.distribution, notes))
    return found


def _ranks(metric: MetricSketch, arms: Sequence[str], place: Place) -> list[Ranks] | None:
    if metric.ranks:
        ranks = [found for arm in arms if (found := metric.ranks.get(Group(arm, place)))]
        return with_ties(ranks) if len(ranks) == len(arms) else None
    cells = [known for arm in arms if (known := metric.cells(arm, place))]
    if len(cells) < len(arms):
        return None
    origin = max(np.abs(known.origin).max() for known in cells)
    return with_ties([ranks_of(known) for known in cells], origin)


def _posterior(
    ranks: Ranks, compared: Sequence[Ranks], probability: float, prior: Prior
) -> QuantilePosterior:
    sizes = [arm.units for arm in compared]
    masses = end_masses(min(sizes), max(sizes)) if prior == "default" else np.zeros((1, 2))
    if ranks.excesses:
        refuse_explicit(prior)
        return clustered_quantile_posterior(
            ranks, probability, compared=compared, end_masses=masses
        )
    values = np.array([min(a.low.min() for a in compared), max(a.high.max() for a in compared)])
    if not isinstance(prior, str):
        atoms = prior.atoms()
        values, masses = atoms.values, atoms.components
    return quantile_posterior(ranks, probability, prior_values=values, prior_masses=masses)


def _notes(
    ranks: Ranks, probability: float, posterior: QuantilePosterior, spec: VerdictSpec
) -> tuple[Note, ...]:
    notes = []
    if posterior.doubt > _RESOLVED:
        message = (
            "The sketch holds bins, not values, so this quantile's interval is a bound at the "
            "bins' resolution, and its estimate and chances are rough. Analyse the rows for the "
            "exact answer."
        )
        notes.append(Note("quantile_bounds", message))
    if ranks.rows * min(probability, 1 - probability) < _FEWEST_BEYOND:
        message = (
            f"Fewer than {_FEWEST_BEYOND} values of an arm lie beyond this quantile, so its "
            "interval stops at the most extreme value seen, and the truth may lie further out."
        )
        notes.append(Note("extreme_quantile", message))
    if spec.method != "exact":
        message = f"Quantiles use their closed form, not --method {spec.method}."
        notes.append(Note("quantile_method", message))
    return tuple(notes)
