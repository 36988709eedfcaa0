"""Simulated means and ratios: counts on the atoms of a sketch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from finetti.inference.arms.evidence import Evidence, gather_evidence
from finetti.inference.arms.posterior import prior_atoms
from finetti.inference.arms.weighting import Weighting
from finetti.inference.judging.stopping import Look
from finetti.inference.simulation.baseline import (
    LARGEST_LIFT,
    NO_LIFT,
    NO_VARIATION,
    ROUGH,
    Baseline,
    Runs,
    batches,
    small_pilot,
)
from finetti.inference.simulation.capping import Capping
from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.model import MetricSketch
from finetti.sketching.saved.compact import coarsened
from finetti.spec.inference import VerdictSpec
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import Atoms, two_point_rule
from finetti.stats.dirichlet.prior import Prior
from finetti.stats.dirichlet.trials import SimulatedArm, Trials, grown
from finetti.stats.permutation import shuffled_below
from finetti.stats.totals.predictive import urn_counts

_LEAST_NOISE = 1e-11
# Below these effective sizes, the simulation's shortcut moves error rates by a point or more.
_ENOUGH_FOR_A_MEAN, _ENOUGH_FOR_A_RATIO = 30, 100
_FAR_FROM_ZERO = Note(
    "far_from_zero", "The values vary too little for their size. Subtract a constant from them."
)
_GAUSSIAN = Note("moments_only", "A summary table shows no tail, so values are taken as Gaussian.")
CAPPED_CLUSTERS = Note(
    "lift_of_capped",
    "The lift here is that of the capped values, since totals of clusters do not show which rows "
    "it would push past the cap. The values themselves must change by more.",
)


@dataclass(frozen=True, eq=False)
class MeanRuns(Runs):
    """Two arms' counts, on values that are measured from ``origin``."""

    treatment: SimulatedArm
    control: SimulatedArm
    is_negative: bool
    has_shape: bool
    origin: float = 0.0
    _known: dict[tuple[int, float], Trials] = field(default_factory=dict)

    def sides(self, lift: float, prior: Prior | None) -> tuple[Floats, Floats]:
        # Only a lift or a stated prior needs the true zero, which can cost digits.
        origin = self.origin if lift or not isinstance(prior, str | None) else 0.0
        above = self._trials(prior, origin).chance_above(1 - lift if self.is_negative else 1 + lift)
        return 1 - above, above

    def lift_sd(self, prior: Prior | None) -> Floats:
        return self._trials(prior, self.origin).lift_sd()

    def shuffled_below(self) -> Floats:
        t, c = self.treatment, self.control
        values, sizes = np.r_[t.values, c.values], np.r_[t.sizes, c.sizes]
        pooled, treated = np.hstack([t.counts, c.counts]), np.hstack([t.counts, 0 * c.counts])
        everyone = pooled.sum(axis=0)
        residuals = values - sizes * (everyone @ values) / (everyone @ sizes)
        return shuffled_below(residuals, treated, pooled)

    def _trials(self, prior: Prior | None, origin: float) -> Trials:
        if (key := (id(prior), origin)) not in self._known:
            t, c = (
                replace(arm, values=arm.values + origin * arm.sizes) if origin else arm
                for arm in (self.treatment, self.control)
            )
            self._known[key] = Trials(t, c, prior if self.has_shape else None)
        return self._known[key]


@dataclass(frozen=True, eq=False)
class MeanBaseline(Baseline):
    """Units as atoms, whose masses say how common they are.

    ``is_amount`` says that the values were never negative before any covariates were taken out.
    A rate keeps its zeros and ones, whose variance changes with a lift. Covariates and strata then
    make each of its units as good as ``sharpening`` plain ones.
    """

    methods: ClassVar[dict[str, Prior | None]] = Baseline.methods | {"gaussian": None}

    atoms: Atoms
    is_amount: bool = True
    moments_only: bool = False
    capping: Capping | None = None
    notes: tuple[Note, ...] = ()
    sharpening: float = 1.0

    @cached_property
    def value(self) -> float:
        masses = self.atoms.masses
        return float(masses @ self.atoms.values / np.sum(masses * self.atoms.sizes))

    @cached_property
    def noise(self) -> float:
        return math.sqrt(self._moment(2) / self.sharpening)

    @cached_property
    def is_rate(self) -> bool:
        return self.atoms.denominators is None and self.atoms.values.tolist() == [0, 1]

    @property
    def has_shape(self) -> bool:
        return not self.moments_only

    def felt(self, lift: float) -> float:
        return self.capping.felt(lift) if self.capping and lift else lift

    def runs(
        self, lift: float, looks: Sequence[Look], count: int, rng: np.random.Generator
    ) -> list[Runs]:
        both = self._lifted(lift), self.atoms
        treated, control = (
            [SimulatedArm.on(atoms, counts) for counts in grown(atoms.masses, sizes, count, rng)]
            for atoms, sizes in zip(both, self.sharpening * np.transpose(looks), strict=False)
        )
        pairs = zip(treated, control, strict=True)
        return [MeanRuns(t, c, self.value < 0, self.has_shape) for t, c in pairs]

    def lift_limit(self, rising: bool) -> float:
        if not rising and self.is_amount:
            return 1.0
        return 1 / self.value - 1 if self.is_rate else LARGEST_LIFT

    def caveats(self, n: float) -> tuple[Note, ...]:
        shares, sizes = self.atoms.masses / self.atoms.masses.sum(), self.atoms.denominators
        enough = n >= _ENOUGH_FOR_A_MEAN
        if sizes is not None:
            enough = n * (shares @ sizes) ** 2 / (shares @ sizes**2) >= _ENOUGH_FOR_A_RATIO
        return self.notes if enough else (*self.notes, ROUGH)

    def doubts(self) -> tuple[Note, ...]:
        """A size is in proportion to the squared ratio of SD to mean, which is only estimated."""
        second, third, fourth = (self._moment(power) for power in (2, 3, 4))
        variance = fourth / second**2 - 1 - 4 * third / second + 4 * second
        remedy = ". A larger pilot"
        if not self.is_rate:
            remedy = f", and a tail that it has not yet shown would raise them{remedy} or --cap"
        doubt = math.sqrt(max(variance, 0) / self.atoms.masses.sum())
        notes = small_pilot(doubt, f"{remedy} makes the plan firmer.")
        return (_GAUSSIAN, *notes) if self.moments_only else notes

    def _moment(self, power: int) -> float:
        """A moment of a unit's influence on the metric, as a share of the metric."""
        shares = self.atoms.masses / self.atoms.masses.sum()
        residuals = self.atoms.values - self.value * self.atoms.sizes
        return float(shares @ (residuals / (shares @ self.atoms.values)) ** power)

    def _lifted(self, lift: float) -> Atoms:
        """The units under a lift: more ones in a rate, larger amounts, or else a shift."""
        if self.capping and lift:
            return self.capping.lifted(self.atoms, lift)
        if self.is_rate:
            rate = min(self.value * (1 + lift), 1.0)
            return replace(self.atoms, masses=np.array([1 - rate, rate]))
        values = self.atoms.values
        change = values if self.is_amount else abs(self.value) * self.atoms.sizes
        return replace(self.atoms, values=values + lift * change)


def rate_baseline(rate: float, *, lower_is_better: bool) -> Baseline:
    """Zeros and ones at this ``rate``."""
    atoms = Atoms(np.array([0.0, 1.0]), np.array([1 - rate, rate]))
    return MeanBaseline("rate", lower_is_better, atoms)


def mean_baseline(metric: MetricSketch, arms: Sequence[str], spec: VerdictSpec) -> Baseline | Note:
    """The units of ``arms`` together, or the reason that they cannot be simulated."""
    name = metric.name
    cells = [found for arm in arms if (found := metric.cells(arm))]
    units, whole = _within_strata(metric, arms) or (cells, list(metric.by(()).values()))
    evidence = gather_evidence(metric, Cells.merge(units), whole=whole) if cells else None
    if evidence is None or not evidence.varies or evidence.samples[0].observed is None:
        return NO_VARIATION
    atoms = _unit_atoms(evidence)[0].shifted(evidence.origin)
    is_amount = bool(atoms.values.min() >= 0)
    if is_sharpened := bool(evidence.adjustment.slopes.size) or units is not cells:
        raw = metric.without_covariates(Cells.merge(cells))
        means = raw.origin + raw.mean[:, 0]
        is_amount = bool(means.min() >= -1e-6 * means.max())
    falls = name in spec.lower_is_better
    baseline = MeanBaseline(name, falls, atoms, is_amount, evidence.moments_only)
    if abs(baseline.value) <= 1e-15 * np.abs(atoms.values).max():
        return NO_LIFT
    if baseline.noise <= _LEAST_NOISE:
        return _FAR_FROM_ZERO
    if is_sharpened and metric.is_rate and not metric.is_ratio:
        return _as_rate(baseline)
    return _under_cap(baseline, metric, arms)


def _as_rate(residuals: MeanBaseline) -> Baseline:
    rate, n = residuals.value, residuals.atoms.masses.sum()
    atoms = Atoms(np.array([0.0, 1.0]), n * np.array([1 - rate, rate]))
    return replace(residuals, atoms=atoms, sharpening=(1 - rate) / rate / residuals.noise**2)


def _within_strata(
    metric: MetricSketch, arms: Sequence[str]
) -> tuple[list[Cells], list[Cells]] | None:
    """The units of ``arms``, and of all arms, less what their strata explain."""
    strata = metric.strata()
    everyone = list(strata.units) if strata else []
    weighting = Weighting.of(metric, everyone, strata) if set(arms) <= set(everyone) else None
    if weighting is None:
        return None
    cells = dict(zip(everyone, weighting.compared(evenly=True), strict=True))
    return [cells[arm] for arm in arms], list(cells.values())


def _under_cap(baseline: MeanBaseline, metric: MetricSketch, arms: Sequence[str]) -> Baseline:
    # A capped unit keeps its own ratio, and so all of a ratio's lift.
    if metric.uncapped is None or metric.cap is None or metric.metric.kind == "ratio":
        return baseline
    if metric.is_ratio:
        return replace(baseline, notes=(CAPPED_CLUSTERS,))
    uncapped = Cells.merge(filter(None, map(metric.uncapped.cells, arms)))
    return replace(baseline, capping=Capping.of(metric.cap, uncapped, metric.floor))


def extended_means(
    evidence: Evidence, growth: float, runs: int, rng: np.random.Generator, prior: Prior | None
) -> Iterator[Runs]:
    """Both arms with ``growth`` times as many more units, from their posterior predictives."""
    has_shape, origin = not evidence.moments_only, evidence.origin
    for count in batches(runs):
        arms = []
        for index, seen in enumerate(_unit_atoms(evidence)):
            added = prior_atoms(evidence, prior if prior and has_shape else "none", index)
            urn = seen if added is None else seen + added
            more = max(round(growth * evidence.samples[index].n), 1)
            counts = urn_counts(urn, more, count, rng)[1]
            counts[:, : seen.masses.size] += seen.masses
            arms.append(SimulatedArm.on(urn, counts))
        is_negative = origin + evidence.samples[1].estimate < 0
        yield MeanRuns(arms[0], arms[1], is_negative, has_shape, origin)


def _fewer(atoms: Atoms) -> Atoms:
    """Covariates split each bin many ways, which slows a simulation and tells it nothing."""
    cells = coarsened(atoms.values, atoms.masses)
    variance = cells.comoment[:, 0, 0].clip(0) / cells.count
    spread, masses = two_point_rule(cells.count, variance, cells.m3)
    return Atoms((cells.mean[:, 0] + spread)[masses > 0], masses[masses > 0])


def _unit_atoms(evidence: Evidence) -> list[Atoms]:
    """Each arm's units, from the origin. Those of a summary table are taken to be Gaussian."""
    if not evidence.moments_only:
        is_adjusted = evidence.adjustment.slopes.any() and not evidence.is_ratio
        return [_fewer(s.atoms) if is_adjusted else s.atoms for s in evidence.samples]
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    return [
        Atoms(s.estimate + nodes * math.sqrt(s.variance * (s.n - 1)), s.n * weights / weights.sum())
        for s in evidence.samples
    ]
