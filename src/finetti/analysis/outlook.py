"""What a comparison says of each arm, in the form that predictions and decisions need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from finetti.analysis.compare import compare_experiment, open_guarded
from finetti.analysis.effect import Effect, Verdict
from finetti.analysis.evidence import Evidence, gather_evidence
from finetti.analysis.experiment import Experiment
from finetti.analysis.options import CompareOptions
from finetti.analysis.posterior import is_gaussian, prior_atoms
from finetti.analysis.sample import Sample
from finetti.analysis.settings import Settings
from finetti.errors import OptionError
from finetti.notes import Note
from finetti.sketch.cells import Cells
from finetti.sketch.model import MetricSketch, RowCount
from finetti.stats.atoms import Atoms
from finetti.stats.distribution import Affine, Distribution, Table
from finetti.stats.predictive import gaussian_total, urn_total
from finetti.stats.unbin import unbin

_FOR_SIMULATION = ("seed", "draws")
# What is inside a bin shows in a total of this few non-zero units, if it has this share of them.
_FEW_UNITS = 50
_LARGE_BIN = 1 / 16
# Arms are similar if their units' sizes differ by this share, and their ratios by this many SDs.
_SIMILAR = 0.15


@runtime_checkable
class Analysed(Protocol):
    """What ``compare`` and ``borrow`` return."""

    @property
    def verdict(self) -> Verdict: ...
    @property
    def effects(self) -> tuple[Effect, ...]: ...
    @property
    def rows(self) -> RowCount: ...
    @property
    def notes(self) -> tuple[Note, ...]: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def experiment(self) -> Experiment: ...


@dataclass(frozen=True, eq=False)
class Outlook:
    """One arm's metric, measured from ``origin``.

    ``expected`` is the posterior's mean, less any pull of the default prior: that raises a small
    arm's mean, which must not pass for a gain.
    """

    origin: float
    posterior: Distribution
    expected: float

    def centred(self, origin: float = 0.0) -> Distribution:
        """The posterior moved to have the ``expected`` mean, measured from this ``origin``."""
        shift = self.origin - origin + self.expected - self.posterior.table.mean
        return Affine(self.posterior, shift)


def analysed(data: Any, options: Any, *, joint: bool = False) -> tuple[Analysed, Settings]:
    """The comparison that ``data`` is or gives, and the settings for simulating from it."""
    if not isinstance(data, Analysed):
        refuse_segments(options)
        experiment = open_guarded(data, options, joint=joint)
        return compare_experiment(experiment, options), experiment.settings
    for name in sorted(CompareOptions.__optional_keys__ - set(_FOR_SIMULATION)):
        if options.get(name) is not None:
            raise OptionError(
                f"The option {name!r} cannot change a finished result. "
                "Give it to compare or borrow, or pass the data themselves."
            )
    asked = Settings.of(options)
    return data, replace(data.experiment.settings, seed=asked.seed, draws=asked.draws)


def refuse_segments(options: Any) -> None:
    """Only `compare` and `describe` answer for each segment."""
    if options.get("by"):
        raise OptionError(
            "--by is for compare and describe. This command answers for one population: leave "
            "--by out, or keep only one segment's rows."
        )


def notes_on_data(result: Analysed) -> tuple[Note, ...]:
    """A result's notes, without the one that explains the columns of `compare`."""
    return tuple(note for note in result.notes if note.code != "best_of_all_arms")


def overall_effects(result: Analysed) -> list[tuple[MetricSketch, list[Effect]]]:
    """Each metric with its arms' overall effects."""
    found: dict[str, dict[str, Effect]] = {}
    for effect in result.effects:
        if effect.segment is None:
            # A borrowed effect comes before the unborrowed one.
            found.setdefault(effect.metric, {}).setdefault(effect.arm, effect)
    return [(m, list(found[m.metric.name].values())) for m in result.experiment.sketch.metrics]


def evidence_for(metric: MetricSketch, effect: Effect, *, adjusted: bool = True) -> Evidence:
    """The evidence of an effect's arm and control, both of which must have units."""
    arms = [cells for arm in (effect.arm, effect.control) if (cells := metric.cells(arm))]
    if not adjusted:
        arms = [metric.without_covariates(cells) for cells in arms]
    return gather_evidence(metric, *arms)


def outlooks(
    metric: MetricSketch, effect: Effect, settings: Settings, evidence: Evidence | None = None
) -> list[Outlook]:
    """The outlook of an effect's arm and of its control; neither if nothing was inferred."""
    if effect.posterior is None or effect.posterior_control is None:
        return []
    posteriors = [effect.posterior, effect.posterior_control]
    if metric.metric.kind == "quantile":
        return [Outlook(0.0, posterior, posterior.table.mean) for posterior in posteriors]
    evidence = evidence or evidence_for(metric, effect)
    arm, control = (_measured_from(evidence.origin, posterior) for posterior in posteriors)
    expected = _mean(arm), _mean(control)
    if settings.prior == "default":
        # The two expected losses differ by the centred gain, also where the control was borrowed.
        gain = (effect.expected_loss_control or 0.0) - (effect.expected_loss or 0.0)
        observed = evidence.samples[0].estimate
        expected = observed, observed + (gain if effect.lower_is_better else -gain)
    return [Outlook(evidence.origin, *each) for each in zip((arm, control), expected, strict=True)]


def future_totals(
    evidence: Evidence,
    means: Sequence[Distribution],
    units: Sequence[float],
    settings: Settings,
    explained: float = 0.0,
) -> list[Distribution]:
    """For each arm of ``evidence``, the total of its future ``units`` about its ``means``.

    For a ratio, ``units`` counts the denominator. ``explained`` is the SD of any covariates' part
    of the metric, if the units were binned without it.
    """
    if is_gaussian(evidence, settings):
        sds = [math.sqrt(sample.variance * sample.total_size) for sample in evidence.samples]
        return [gaussian_total(*each) for each in zip(means, units, sds, strict=True)]
    urns = _urns(evidence, units, settings, explained)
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
            total = Table(total.values.clip(low, high), total.chances)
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
    evidence: Evidence, units: Sequence[float], settings: Settings, explained: float
) -> list[Atoms]:
    """Each arm's Dirichlet posterior, on values as near to the units' own as the sketch allows."""
    added, urns = prior_atoms(evidence, settings.prior), []
    for sample, count in zip(evidence.samples, units, strict=True):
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
        others = Cells(*(getattr(cells, field.name)[rest] for field in fields(cells)))
        parts.append(replace(sample, residuals=others, offset=sample.offset[rest]).atoms)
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


def _mean(posterior: Distribution) -> float:
    return posterior.table.mean if posterior.mean is None else posterior.mean


def _measured_from(origin: float, posterior: Distribution) -> Distribution:
    if isinstance(posterior, Affine) and (posterior.shift, posterior.scale) == (origin, 1):
        return posterior.base
    return Affine(posterior, -origin) if origin else posterior
