"""From the evidence to an urn for each arm, and the total of its future units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from finetti.inference.arms.evidence import Evidence
from finetti.inference.arms.posterior import is_gaussian, prior_atoms
from finetti.inference.arms.sample import Sample
from finetti.spec.inference import VerdictSpec
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.distributions.distribution import Affine, CdfTable, Distribution
from finetti.stats.totals.predictive import gaussian_total, urn_total
from finetti.stats.totals.unbin import unbin

# What is inside a bin shows in a total of this few non-zero units, if it has this share of them.
_FEW_UNITS = 50
_LARGE_BIN = 1 / 128
# Arms are similar if their units' sizes differ by this share, and their ratios by this many SDs.
_SIMILAR = 0.15


def future_totals(
    evidence: Evidence,
    means: Sequence[Distribution],
    units: Sequence[float],
    spec: VerdictSpec,
    explained: float = 0.0,
) -> list[Distribution]:
    """For each arm of ``evidence``, the total of its future ``units`` about its ``means``.

    For a ratio, ``units`` counts the denominator. ``explained`` is the SD of any covariates' part
    of the metric, if the units were binned without it.
    """
    if is_gaussian(evidence, spec):
        sds = [math.sqrt(sample.variance * sample.total_size) for sample in evidence.samples]
        return [gaussian_total(*each) for each in zip(means, units, sds, strict=True)]
    urns = _urns(evidence, units, spec, explained)
    least, most = _unit_range(evidence, urns)
    totals: list[Distribution] = []
    for arm, (atoms, mean, asked) in enumerate(zip(urns, means, units, strict=True)):
        count = max(round(asked), 1)
        if evidence.is_ratio:
            atoms, count = _ratio_urn(evidence, urns, arm, asked)
            mean = Affine(mean, 0.0, asked / count)
        total, low, high = urn_total(mean, count, atoms), asked * least, asked * most
        if total.values[0] < low or total.values[-1] > high:
            # A borrowed mean may lie beyond all of these arms' own units.
            low, high = (low, high) if low < total.mean < high else _by_sign(low, high, evidence)
            total = CdfTable(total.values.clip(low, high), total.chances)
        totals.append(total)
    return totals


def _ratio_urn(evidence: Evidence, urns: list[Atoms], arm: int, asked: float) -> tuple[Atoms, int]:
    """An urn of randomized units, and how many of them hold ``asked`` of the denominator.

    Each adds its share of the total, and its residual from the ratio.
    """
    parts = []
    for urn in urns:
        assert urn.denominators is not None
        # A unit with no orders and no revenue is no part of any number of orders.
        real = (urn.denominators > 0) | (urn.values != 0)
        parts.append((urn.values[real], urn.denominators[real], urn.components[:, real]))
    sums = np.array([(masses[0] @ sizes, masses[0].sum()) for _, sizes, masses in parts])
    size, pooled_size = sums[arm, 0] / sums[arm, 1], sums[:, 0].sum() / sums[:, 1].sum()
    (values, sizes, masses), ratio = parts[arm], evidence.samples[arm].estimate
    # Like units of similar arms get the same value, or a trifle would break all their ties.
    if abs(size / pooled_size - 1) <= min(size / asked / 2, _SIMILAR):
        size = pooled_size
        variance = masses[0] @ (values - ratio * sizes) ** 2 / sums[arm, 1]
        if abs(ratio - evidence.slope) * size <= _SIMILAR * math.sqrt(variance):
            ratio = evidence.slope
    count = max(round(asked / size), 1)
    share = asked / count
    return Atoms(ratio * share + (values - ratio * sizes) * math.sqrt(share / size), masses), count


def _urns(
    evidence: Evidence, units: Sequence[float], spec: VerdictSpec, explained: float
) -> list[Atoms]:
    """Each arm's Dirichlet posterior, on values as near to the units' own as the sketch allows."""
    urns = []
    for arm, (sample, count) in enumerate(zip(evidence.samples, units, strict=True)):
        added = prior_atoms(evidence, spec.prior, arm)
        atoms = sample.atoms if explained or evidence.is_ratio else _unbinned(sample, count)
        atoms = atoms if added is None else atoms + added
        if explained:
            # Putting the covariates back leaves errors of about 1e-8 of them, even in the zeros.
            digits = 5 - math.floor(math.log10(explained))
            origin = 0.0 if evidence.is_ratio else evidence.origin
            atoms = replace(atoms, values=(atoms.values + origin).round(digits) - origin)
        urns.append(atoms)
    return urns


def _unbinned(sample: Sample, units: float) -> Atoms:
    """The sample's atoms, with more for each bin that would show in a total of ``units``."""
    cells = sample.residuals
    events = sample.n - cells.zeros.sum()
    if units * events > _FEW_UNITS * sample.n:
        return sample.atoms
    parts, rest = [], np.ones(cells.count.size, bool)
    for i in np.flatnonzero((cells.count >= _LARGE_BIN * events) & (cells.low < cells.high)):
        moments = np.array([cells.comoment[i, 0, 0], cells.m3[i], cells.m4[i]]) / cells.count[i]
        m2, m3, m4 = moments.tolist()
        weight = cells.count[i] / events
        if found := unbin(cells.low[i], cells.high[i], cells.mean[i, 0], m2, m3, m4, weight):
            parts.append(Atoms(sample.offset[i] + found[0], cells.count[i] * found[1]))
            rest[i] = False
    if rest.all():
        return sample.atoms
    if rest.any():
        parts.append(sample.atoms_of(rest))
    return sum(parts[1:], parts[0])


def _unit_range(evidence: Evidence, arms: Sequence[Atoms]) -> tuple[float, float]:
    """The least and most that one future unit can add. Of a ratio's, only the sign is known."""
    if not evidence.is_ratio:
        return min(a.values.min() for a in arms), max(a.values.max() for a in arms)
    # A ratio's atoms only match moments, and may stray across zero where its bins' means do not.
    means = np.concatenate([s.offset + s.residuals.mean @ [1, s.slope] for s in evidence.samples])
    means[np.abs(means) < 1e-9 * np.abs(means).max()] = 0
    return _by_sign(means.min(), means.max(), evidence)


def _by_sign(low: float, high: float, evidence: Evidence) -> tuple[float, float]:
    """The range widened to all values of its sign, if zero is the origin."""
    zero = math.inf if evidence.origin else 0.0
    return 0 - zero if low >= 0 else -math.inf, zero if high <= 0 else math.inf
