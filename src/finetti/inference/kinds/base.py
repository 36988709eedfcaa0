"""What every kind of metric can do, so that no command has to ask which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from finetti.inference.arms.summaries import ArmSummary
from finetti.inference.effect import Effect
from finetti.inference.forecast.arm_means import ArmMean
from finetti.inference.forecast.prediction import Total
from finetti.inference.simulation.baseline import Baseline, Runs
from finetti.notes import Note
from finetti.sketching.groups import Group, Place
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.distribution import Distribution


@dataclass(frozen=True, eq=False)
class Kind(ABC):
    """One metric's sketch, and the statistics of its kind."""

    # Why the metric does not add up over units, if it does not. Only totals can be valued,
    # borrowed or tied to other metrics.
    no_total: ClassVar[Note | None] = None

    sketched: MetricSketch

    @abstractmethod
    def summaries(self, groups: Sequence[Group], spec: VerdictSpec) -> list[ArmSummary]:
        """Observe each group on its own, and give its posterior."""

    @abstractmethod
    def effects(self, blanks: Sequence[Effect], spec: VerdictSpec) -> list[Effect]:
        """Fill in effects that so far only name an arm, a control and a place."""

    @classmethod
    def effects_together(
        cls, asked: Sequence[tuple[Self, Sequence[Effect]]], spec: VerdictSpec
    ) -> list[list[Effect]]:
        """The `effects` of several metrics of this kind, which may cost less than one by one."""
        return [kind.effects(blanks, spec) for kind, blanks in asked]

    @abstractmethod
    def rivals(self, arms: Sequence[str], place: Place, spec: VerdictSpec) -> list[Distribution]:
        """The posteriors of several arms on one scale, for the chance of being best."""

    @abstractmethod
    def baseline(self, arms: Sequence[str], spec: VerdictSpec) -> Baseline | Note:
        """The units of ``arms`` together, to simulate from, or the reason that there are none."""

    @abstractmethod
    def extended(
        self, effect: Effect, growth: float, runs: int, rng: np.random.Generator, spec: VerdictSpec
    ) -> Iterator[Runs]:
        """Batches of an effect's arms, simulated on to ``growth`` times as many more units."""

    @abstractmethod
    def arm_means(self, effect: Effect) -> list[ArmMean]:
        """What to expect of an effect's arm and control; neither if nothing was inferred."""

    def total(self, effect: Effect, units: int, spec: VerdictSpec) -> Total:
        """The metric's total over so many future ``units``."""
        notes = (self.no_total,) if self.no_total else ()
        return Total(effect.metric, effect.arm, effect.control, notes=notes)

    @property
    def population_notes(self) -> tuple[Note, ...]:
        """What a population counts, where that is not the rows or units of the data."""
        return ()
