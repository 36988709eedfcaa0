"""The treatment and the control groups, on one scale and in the forms that the models take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from finetti.data.labels import match_label
from finetti.errors import OptionError
from finetti.inference.arms.evidence import Evidence, evidence_in, gather_evidence
from finetti.inference.arms.posterior import is_gaussian, posteriors, prior_atoms
from finetti.inference.arms.sample import Sample
from finetti.inference.arms.weighting import Weighting
from finetti.sketching.cells import Cells
from finetti.sketching.groups import among
from finetti.sketching.model import MetricSketch
from finetti.sketching.strata import Strata
from finetti.spec.inference import VerdictSpec
from finetti.spec.prior import ArmPriors
from finetti.stats.arrays import Floats, Ints
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.distributions.distribution import Distribution
from finetti.stats.hierarchy.hdp import Classes, tightest_classes
from finetti.stats.hierarchy.robust import Student, table_skewness

# More classes would drown a difference in means among differences that no mean depends on.
_CLASSES = 8
_CUTS_OF_A_KIND = 300


@dataclass(frozen=True, eq=False)
class GroupPosterior:
    """A group's posterior from its own data alone, and the Gaussian that stands in for it."""

    sample: Sample
    posterior: Distribution
    origin: float
    estimate: float
    error: float

    @cached_property
    def skewness(self) -> float:
        """The posterior's skewness. For a summary, the least that values of one sign allow."""
        if not self.sample.residuals.moments_only:
            return table_skewness(self.posterior.tabulated)
        root_n = math.sqrt(self.sample.n)
        variation = self.error * root_n / max(abs(self.estimate), self.error)
        return 2 * max(variation - 1 / variation, 0.0) / root_n


@dataclass(frozen=True, eq=False)
class Controls:
    """Any ``treatment``, and the control ``groups``, of which the first is the experiment's own.

    Everything here is measured from the origin of ``evidence``, which holds those two arms.
    """

    labels: tuple[str, ...]
    treatment: GroupPosterior | None
    groups: tuple[GroupPosterior, ...]
    evidence: Evidence
    spec: VerdictSpec
    is_rate: bool

    @classmethod
    def of(
        cls, metric: MetricSketch, treatment: str | None, labels: Sequence[str], spec: VerdictSpec
    ) -> Controls:
        """Each group's posterior is the one it has when compared with the own control.

        With no treatment, the own control's is the one it has beside all the other groups.
        """
        own, *rest = labels
        if treatment:
            randomized = metric.regrouped(among(own, treatment))
            first, strata = evidence_in(randomized, (treatment, own), ()), randomized.strata()
        else:
            cells, *others = filter(None, map(metric.cells, labels))
            first, strata = gather_evidence(metric, Cells.merge(others), cells), None
            first = replace(first, arms=(rest[0], own))
        pairs = [first, *(_beside(metric, label, own, strata) for label in rest)]
        if isinstance(spec.prior, ArmPriors):
            unnamed = (label for label in labels[1:] if not match_label(label, spec.prior))
            spec = spec.replace(prior=dict.fromkeys(unnamed, "none") | spec.prior)
        found = posteriors(pairs, spec)
        arms = [_arm(pair, 0, both[0], spec) for pair, both in zip(pairs, found, strict=True)]
        groups = _arm(pairs[0], 1, found[0][1], spec), *arms[1:]
        is_rate = metric.is_rate and not metric.is_ratio and not first.weighting
        return cls(tuple(labels), arms[0] if treatment else None, groups, pairs[0], spec, is_rate)

    @property
    def are_rates(self) -> bool:
        """Whether every group's zeros and ones are known, and are to be modelled as such."""
        known = not any(group.sample.residuals.moments_only for group in self.groups)
        return self.is_rate and known and self.spec.method == "exact" and not self.evidence.origin

    @cached_property
    def outcomes(self) -> Floats:
        """(G, 2): each group's units that are zero, and that are not."""
        zeros = [(group.sample.residuals.zeros.sum(), group.sample.n) for group in self.groups]
        return np.array([(count, n - count) for count, n in zeros])

    @property
    def prior(self) -> Atoms | None:
        """What the prior adds to the own control."""
        return prior_atoms(self.evidence, self.spec.prior, 1)

    @property
    def own(self) -> GroupPosterior:
        """The experiment's own control."""
        return self.groups[0]

    @cached_property
    def estimates(self) -> Floats:
        """Each control group's mean."""
        return np.array([g.origin - self.evidence.origin + g.estimate for g in self.groups])

    @cached_property
    def errors(self) -> Floats:
        """Their standard errors. A group with no variation takes the own control's SD."""
        sd = self.own.error * math.sqrt(self.own.sample.n)
        return np.array([g.error or sd / math.sqrt(g.sample.n) for g in self.groups])

    @cached_property
    def classes(self) -> Classes:
        """The control groups' bins, joined into the few classes that matter most to a mean."""
        parts = [group.sample.residuals for group in self.groups]
        if self.evidence.is_ratio or any(cells.moments_only for cells in parts):
            raise OptionError(
                "--model hdp needs one value for each unit, which a summary table, a ratio and "
                "--cluster do not give. Use --model gaussian."
            )
        cells = Cells.merge(parts)
        group = np.repeat(np.arange(len(parts)), [len(part.count) for part in parts])
        means = cells.origin - self.evidence.origin + cells.mean[:, 0]
        runs = _runs(cells, self.evidence.origin)
        kind = tightest_classes(*_totals(runs, cells.count, means), _CLASSES)[runs]
        values = _totals(kind, cells.count, means)[1]
        residuals = means - values[kind]
        variance = (cells.comoment[:, 0, 0].sum() + cells.count @ residuals**2) / cells.n
        variance = float(variance) if variance > 1e-12 * cells.moments()[1][0, 0] / cells.n else 0.0
        values, prior = _with_prior(values, self.prior, varies=len(values) > 1 or variance > 0)
        counts = np.zeros((len(parts), len(values)))
        np.add.at(counts, (group, kind), cells.count)
        return Classes(counts, values, prior, _totals(group, cells.count, residuals)[1], variance)


def _with_prior(values: Floats, prior: Atoms | None, *, varies: bool) -> tuple[Floats, Floats]:
    """The classes' values, and the prior's mass in each: every atom joins the nearest.

    As classes of their own, atoms would hold no units, which only groups that differ could explain.
    Where all units are alike, though, the prior alone says what other value a unit could have.
    """
    masses = prior.components.mean(axis=0) if prior else np.zeros(0)
    points = prior.values if prior else masses
    if not varies and points.size:
        values = np.append(values, points[np.abs(points - values[0]).argmax()])
    nearest = np.abs(points[:, None] - values).argmin(axis=1)
    return values, np.bincount(nearest, masses, len(values)).astype(float)


def _beside(metric: MetricSketch, label: str, own: str, strata: Strata | None) -> Evidence:
    """A group beside the own control: in the experiment's mix of ``strata``, if it has them all."""
    arms = label, own
    weighting = Weighting.of(metric, arms, strata)
    cells = weighting.compared() if weighting else filter(None, map(metric.cells, arms))
    return replace(gather_evidence(metric, *cells), weighting=weighting, arms=arms)


def _arm(pair: Evidence, index: int, posterior: Distribution, spec: VerdictSpec) -> GroupPosterior:
    sample = pair.samples[index]
    if not is_gaussian(pair, spec):
        return GroupPosterior(
            sample, posterior, pair.origin, posterior.tabulated.mean, posterior.tabulated.sd
        )
    error = math.sqrt(sample.variance)
    if error and spec.method != "gaussian":
        posterior = Student(sample.estimate, error, sample.n - 1)
    return GroupPosterior(sample, posterior, pair.origin, sample.estimate, error)


def _totals(kind: Ints, count: Floats, means: Floats) -> tuple[Floats, Floats]:
    """The units and the mean of each kind of bin."""
    units = np.bincount(kind, count).astype(float)
    return units, np.bincount(kind, count * means) / units


def _runs(cells: Cells, origin: float) -> Ints:
    """Number the stretches of overlapping bins in order, so that no cut passes through a bin.

    Bins about one centre leave a cut at every edge. Sketches about different centres leave fewer.
    """
    order = np.argsort(cells.origin - origin + cells.low)
    shift, low, high = (cells.origin - origin)[order], cells.low[order], cells.high[order]
    gaps = (shift + low)[1:] - np.maximum.accumulate(shift + high)[:-1]
    cuts = np.flatnonzero(gaps > 1e-15 * (np.abs(shift) + np.abs(low))[1:] + 1e-15 * np.ptp(shift))
    widest = cuts[np.argsort(gaps[cuts])[-_CUTS_OF_A_KIND:]]
    starts = np.zeros(len(order), dtype=np.int64)
    starts[1 + np.union1d(cuts[:: len(cuts) // _CUTS_OF_A_KIND + 1], widest)] = 1
    return np.cumsum(starts)[np.argsort(order)]
