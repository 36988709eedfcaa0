"""The units from which simulated experiments are drawn, and how they are split."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from finetti.errors import OptionError
from finetti.inference.evidence import Evidence, gather_evidence
from finetti.inference.experiment import Experiment, find_control
from finetti.inference.health import planned_shares
from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.prior import Prior
from finetti.stats.dirichlet.trials import SimulatedArm

BATCH = 250
_LARGEST_LIFT = 100.0
_LEAST_NOISE = 1e-11
_TWO_ARMS = ("control", "treatment")
# Below these effective sizes, the simulation's shortcut moves error rates by a point or more.
_ENOUGH_FOR_A_MEAN, _ENOUGH_FOR_A_RATIO = 30, 100
_ROUGH = Note(
    "rough_simulation",
    "An arm has so few units that the simulated analyses only approximate those of compare.",
)
_NOT_SIMULATED = {
    "no_variation": "The baseline's units do not vary, so nothing can be simulated. Add units.",
    "no_lift": "The metric is zero, so it has no lift.",
    "far_from_zero": "The values vary too little for their size. Subtract a constant from them.",
}


@dataclass(frozen=True, eq=False)
class Baseline:
    """One metric's units, as atoms whose masses say how common they are."""

    metric: str
    atoms: Atoms
    lower_is_better: bool = False
    moments_only: bool = False

    @cached_property
    def _sizes(self) -> Any:
        return 1.0 if self.atoms.denominators is None else self.atoms.denominators

    @cached_property
    def mean(self) -> float:
        masses = self.atoms.masses
        return float(masses @ self.atoms.values / np.sum(masses * self._sizes))

    def moment(self, power: int) -> float:
        """A moment of a unit's influence on the metric, as a share of the metric."""
        shares = self.atoms.masses / self.atoms.masses.sum()
        residuals = self.atoms.values - self.mean * self._sizes
        return float(shares @ (residuals / (shares @ self.atoms.values)) ** power)

    @cached_property
    def is_rate(self) -> bool:
        return self.atoms.denominators is None and self.atoms.values.tolist() == [0, 1]

    def roughness(self, n: int) -> tuple[Note, ...]:
        """A note if an arm of ``n`` units is too small to simulate closely."""
        shares, sizes = self.atoms.masses / self.atoms.masses.sum(), self.atoms.denominators
        if sizes is None:
            return (_ROUGH,) if n < _ENOUGH_FOR_A_MEAN else ()
        effective = n * (shares @ sizes) ** 2 / (shares @ sizes**2)
        return (_ROUGH,) if effective < _ENOUGH_FOR_A_RATIO else ()

    def lift_limit(self, rising: bool) -> float:
        """The size of the largest lift that the metric can have."""
        if not rising and self.atoms.values.min() >= 0:
            return 1.0
        return 1 / self.mean - 1 if self.is_rate else _LARGEST_LIFT

    def read_lift(self, lift: float) -> float:
        """The lift given to --lift, which is a fall where lower is better."""
        lift = -abs(lift) if self.lower_is_better else lift
        limit = self.lift_limit(lift >= 0)
        if not 1e-9 < abs(lift) <= limit:
            raise OptionError(
                f"--lift {100 * lift:.10g}% is out of reach for {self.metric}. "
                f"Its size must be above 0 and at most {100 * limit:.4g}%."
            )
        return lift

    def factor(self, lift: float) -> float:
        """What a lift multiplies the metric by."""
        return 1 + lift * math.copysign(1, self.mean)

    def lifted(self, lift: float) -> Atoms:
        """The units under a lift: more ones in a rate, larger amounts, or else a shift."""
        if self.is_rate:
            rate = min(self.mean * (1 + lift), 1.0)
            return replace(self.atoms, masses=np.array([1 - rate, rate]))
        values = self.atoms.values
        change = values if values.min() >= 0 else abs(self.mean) * self._sizes
        return replace(self.atoms, values=values + lift * change)

    def arms(
        self, lift: float, sizes: tuple[int, int], runs: int, rng: np.random.Generator
    ) -> Iterator[tuple[SimulatedArm, SimulatedArm]]:
        """Batches of simulated treatments and controls of these ``sizes``."""
        treated = self.lifted(lift)
        for count in batches(runs):
            yield (
                SimulatedArm.sampled(treated, sizes[0], count, rng),
                SimulatedArm.sampled(self.atoms, sizes[1], count, rng),
            )


@dataclass(frozen=True)
class Split:
    """Each arm's share of the units. Simulations use the smallest treatment, the hardest case."""

    shares: dict[str, float]
    control: str

    @classmethod
    def of(cls, spec: VerdictSpec, pilot: Experiment | None) -> Split:
        """The planned split, or else an even one among the data's arms or among two."""
        arms = [arm for arm, n in pilot.sketch.units.items() if n > 1] if pilot else []
        if pilot is None or len(arms) < 2:
            arms, control = [], spec.control
        else:
            control = pilot.control
        if (split := spec.split) is None:
            shares = dict.fromkeys(sorted(arms) or _TWO_ARMS, 1.0)
            control = control if arms else None
        else:
            shares = planned_shares(split, arms or _TWO_ARMS, arms)
        total = sum(shares.values())
        return cls({a: s / total for a, s in shares.items()}, find_control(control, list(shares)))

    @property
    def pair(self) -> tuple[float, float]:
        """The shares of the smallest treatment and of the control."""
        least = min(share for arm, share in self.shares.items() if arm != self.control)
        return least, self.shares[self.control]

    def sizes(self, units: float) -> tuple[int, int]:
        """The sizes of the smallest treatment and of the control, each at least 2."""
        treatment, control = (max(round(units * share), 2) for share in self.pair)
        return treatment, control


def baseline_of(metric: MetricSketch, arms: Sequence[str], spec: VerdictSpec) -> Baseline | Note:
    """The units of ``arms`` together, or the reason that they cannot be simulated."""
    name = metric.metric.name
    cells = [found for arm in arms if (found := metric.cells(arm))]
    evidence = gather_evidence(metric, Cells.merge(cells)) if cells else None
    if evidence is None or not evidence.varies or evidence.samples[0].observed is None:
        return _obstacle("no_variation")
    (atoms,) = unit_atoms(evidence)
    sizes = 1.0 if atoms.denominators is None else atoms.denominators
    atoms = replace(atoms, values=atoms.values + evidence.origin * sizes)
    baseline = Baseline(name, atoms, name in spec.lower_is_better, evidence.moments_only)
    if abs(baseline.mean) <= 1e-15 * np.abs(atoms.values).max():
        return _obstacle("no_lift")
    return baseline if baseline.moment(2) > _LEAST_NOISE**2 else _obstacle("far_from_zero")


def unit_atoms(evidence: Evidence) -> list[Atoms]:
    """Each arm's units, from the origin. Those of a summary table are taken to be Gaussian."""
    found = []
    for sample in evidence.samples:
        if evidence.moments_only:
            nodes, weights = np.polynomial.hermite_e.hermegauss(9)
            values = sample.estimate + nodes * math.sqrt(sample.variance * (sample.n - 1))
            found.append(Atoms(values, sample.n * weights / weights.sum()))
        else:
            found.append(sample.atoms)
    return found


def simulated_prior(spec: VerdictSpec, *, moments_only: bool) -> Prior | None:
    """The prior that `compare` would use, or None for the Gaussian method."""
    return None if moments_only or spec.method == "gaussian" else spec.prior


def batches(runs: int) -> list[int]:
    """``runs`` in parts small enough to stay in the processor's cache."""
    return [min(BATCH, runs - start) for start in range(0, runs, BATCH)]


def simulation_error(rate: float, runs: int) -> float:
    """The standard error of a simulated rate. Half a run on each side keeps it above zero."""
    smoothed = (rate * runs + 0.5) / (runs + 1)
    return math.sqrt(smoothed * (1 - smoothed) / runs)


def _obstacle(code: str) -> Note:
    return Note(code, _NOT_SIMULATED[code])
