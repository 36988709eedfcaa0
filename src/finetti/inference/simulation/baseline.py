"""What every kind of metric gives a simulation: units to draw from, and runs to analyse."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from finetti.errors import OptionError
from finetti.inference.judging.stopping import Look
from finetti.notes import Note
from finetti.spec.inference import VerdictSpec
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.prior import Prior

BATCH = 250
# How often a test is taken to be read, where its rule allows any number of looks.
ANY_LOOKS = 20
LARGEST_LIFT = 100.0
ROUGH = Note(
    "rough_simulation",
    "An arm has so few units that the simulated analyses only approximate those of compare.",
)
NO_VARIATION = Note(
    "no_variation", "The baseline's units do not vary, so nothing can be simulated. Add units."
)
NO_LIFT = Note("no_lift", "The metric is zero, so it has no lift.")


class Runs(ABC):
    """A batch of simulated experiments at one look. A ``prior`` of None is the Gaussian method."""

    @abstractmethod
    def sides(self, lift: float, prior: Prior | None) -> tuple[Floats, Floats]:
        """Each run's posterior chances of a lift below and above this one."""

    @abstractmethod
    def lift_sd(self, prior: Prior | None) -> Floats:
        """Each run's posterior SD of lift."""

    def shuffled_below(self) -> Floats | None:
        """Each run's share of shuffles with a lower difference, if the arms can be shuffled."""
        return None


@dataclass(frozen=True, eq=False)
class Baseline(ABC):
    """One metric's units, from which experiments are drawn."""

    # The analyses that `check` tries, by name.
    methods: ClassVar[dict[str, Prior | None]] = {"default": "default", "prior none": "none"}

    metric: str
    lower_is_better: bool

    @property
    @abstractmethod
    def value(self) -> float:
        """The metric of these units."""

    @property
    @abstractmethod
    def noise(self) -> float:
        """The metric's standard error times the root of the units, as a share of the metric."""

    @abstractmethod
    def runs(
        self, lift: float, looks: Sequence[Look], count: int, rng: np.random.Generator
    ) -> list[Runs]:
        """So many experiments with this ``lift``, as they stand at each of ``looks``."""

    @abstractmethod
    def lift_limit(self, rising: bool) -> float:
        """The size of the largest lift that the metric can have."""

    @abstractmethod
    def caveats(self, n: float) -> tuple[Note, ...]:
        """Where a simulated arm of ``n`` units would fall short of a real one."""

    @abstractmethod
    def doubts(self) -> tuple[Note, ...]:
        """What these units, as a pilot, leave unknown."""

    @property
    def is_rate(self) -> bool:
        return False

    @property
    def has_shape(self) -> bool:
        """Whether more is known than a mean and an SD."""
        return True

    def felt(self, lift: float) -> float:
        """The lift in the metric as analysed, when the units' own values have this one."""
        return lift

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


def small_pilot(doubt: float, remedy: str) -> tuple[Note, ...]:
    """A note if the units needed are in ``doubt`` by more than a tenth."""
    message = f"The pilot fixes the units needed only to about ±{doubt:.0%}{remedy}"
    return (Note("small_pilot", message),) if doubt > 0.1 else ()


def simulated_prior(spec: VerdictSpec) -> Prior | None:
    """The prior that `compare` would use, or None for the Gaussian method."""
    return None if spec.method == "gaussian" else spec.prior


def batches(runs: int) -> list[int]:
    """``runs`` in parts small enough to stay in the processor's cache."""
    return [min(BATCH, runs - start) for start in range(0, runs, BATCH)]


def simulation_error(rate: float, runs: int) -> float:
    """The standard error of a simulated rate. Half a run on each side keeps it above zero."""
    smoothed = (rate * runs + 0.5) / (runs + 1)
    return math.sqrt(smoothed * (1 - smoothed) / runs)
