"""What many experiments' lifts on one metric say of their true lifts, and of the next one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.inference.comparing.shrinkage import LiftFromLogRatio, Readings, ends_of, estimates_of
from finetti.inference.estimate import Estimate
from finetti.notes import Note
from finetti.stats.arrays import Floats, Ints
from finetti.stats.distributions.distribution import Distribution, Normal
from finetti.stats.distributions.normal_mixture import NormalMixtures
from finetti.stats.hierarchy.mixture import Learnt, learn_mixture, updated
from finetti.words import listed

# With fewer experiments than this, the weight that each scale starts with is a large part of it.
_FEW_EXPERIMENTS = 20


def few_experiments(experiments: Mapping[str, int]) -> list[Note]:
    """A note if any metric was learnt from few ``experiments``."""
    few = [name for name, count in experiments.items() if count < _FEW_EXPERIMENTS]
    message = (
        f"Under {_FEW_EXPERIMENTS} experiments have a lift on {listed(few)}, so the distribution "
        "of true lifts leans to a wide prior, and winners may still flatter."
    )
    return [Note("few_experiments", message)] if few else []


@dataclass(frozen=True, eq=False, repr=False)
class PastLifts:
    """One metric's distribution of true lifts.

    Attributes
    ----------
    rows
        Which of the lifts that were offered it was learnt from.
    logarithmic
        Whether the mixture is of log(1 + lift), and not of lift.
    """

    learnt: Learnt
    rows: Ints
    experiments: int
    logarithmic: bool

    @classmethod
    def of(cls, experiments: Sequence[str], ends: Floats, levels: Floats) -> PastLifts | None:
        """Learn from lifts' (G, 3) ``ends``, if any has an interval of some width.

        The arms of one experiment share a control, and so count as one between them.
        """
        lower, median, upper = ends.T
        logarithmic = bool((upper[upper > lower] > -1).all())
        rows = np.flatnonzero((upper > lower) & ((median > -1) | (not logarithmic)))
        if not rows.size:
            return None
        readings = Readings.of(ends[rows], levels[rows], logarithmic=logarithmic)
        names = [experiments[row] for row in rows.tolist()]
        arms = Counter(names)
        counts = np.array([1 / arms[name] for name in names])
        learnt = learn_mixture(readings.medians, readings.errors(), counts)
        return cls(learnt, rows, len(arms), logarithmic)

    @property
    def distribution(self) -> Distribution:
        """The true lift of an idea not yet tested."""
        return LiftFromLogRatio(self.learnt.prior) if self.logarithmic else self.learnt.prior

    @cached_property
    def posteriors(self) -> NormalMixtures:
        """The true effect behind each of ``rows``, on the mixture's scale."""
        return self.learnt.posteriors()

    def shrunk(self, lift: Estimate, level: float) -> Estimate | None:
        """A new experiment's ``lift``, whose interval holds ``level``, in the light of these."""
        if lift.upper <= lift.lower or (self.logarithmic and lift.median <= -1):
            return None
        readings = Readings.of(ends_of([lift]), level, logarithmic=self.logarithmic)
        posterior = updated(self.learnt.prior, readings.medians, readings.errors())
        return estimates_of(posterior, level, logarithmic=self.logarithmic)[0]

    def total(self, chosen: Sequence[int]) -> Normal:
        """The sum of the true lifts of the ``chosen`` posteriors, one from each experiment.

        Its variance includes the doubt about the mixture's weights, which all of them share.
        """
        parts = self.posteriors
        weights, means = parts.weights[list(chosen)], parts.locations[list(chosen)]
        variances = parts.scales[list(chosen)] ** 2
        if self.logarithmic:
            ratios = np.exp(np.minimum(means + variances / 2, 100))
            means, variances = ratios - 1, ratios**2 * np.expm1(np.minimum(variances, 100))
        centres = np.vecdot(weights, means)
        own = np.vecdot(weights, variances + (means - centres[:, None]) ** 2).sum()
        return Normal(float(centres.sum()), math.sqrt(own + self.learnt.doubt(weights, means)))
