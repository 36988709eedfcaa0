"""The records that a comparison is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from finetti.inference.estimate import Estimate
from finetti.notes import Note
from finetti.sketching.groups import Place
from finetti.stats.distributions.distribution import Distribution


@dataclass(frozen=True)
class Shrunk:
    """A segment's effect, drawn toward the other segments' as far as the evidence warrants."""

    scale: Literal["lift", "difference"]
    estimate: Estimate
    differs: bool


@dataclass(frozen=True)
class Effect:
    """One arm against the control, on one metric, overall or in one segment.

    A value that cannot be given is None, and a note says why.

    Attributes
    ----------
    by, segment
        The column of segments and its label; None overall.
    n, n_control
        Randomized units that have a value.
    observed, observed_control
        The metric in the data, after any cap and before any adjustment.
    difference, lift
        Arm less control, and that as a fraction of the control's absolute value.
    p_better
        The chance that the arm beats the control. Ties count half.
    p_equal
        The chance of a tie, which only quantiles and the frequentist bootstrap have.
    p_best, p_best_control
        The chance of being the best of all arms.
    expected_loss, expected_loss_control
        What choosing the arm, or keeping the control, is expected to cost in the metric's units.
    discovery
        Whether this is a win or a loss: for the first metric as the verdict finds, and for the
        others once false discoveries are controlled.
    variance_reduction
        The share of the difference's variance that ``adjust`` removed.
    monte_carlo_error
        The standard error of ``p_better`` under a resampling method.
    place
        Which units these are, as the sketch groups them.
    worth
        What the average unit counts for: under 1 only in a ramp, by its lopsided phases.
    pulls
        How far the default prior moved the arm's posterior mean, and the control's. Expected
        losses and gains leave that out.
    posterior, posterior_control
        Each arm's own metric.
    gaussian_lift, gaussian_difference
        Draper's Gaussian approximations. For means t and c, the lift's variance is
        ``(var(t) + (t / c)**2 * var(c)) / c**2``.
    """

    metric: str
    arm: str
    control: str
    by: str | None = field(default=None, kw_only=True)
    segment: str | None
    n: int
    n_control: int
    observed: float | None
    observed_control: float | None
    difference: Estimate | None = None
    lift: Estimate | None = None
    p_better: float | None = None
    p_equal: float | None = None
    p_best: float | None = None
    p_best_control: float | None = None
    expected_loss: float | None = None
    expected_loss_control: float | None = None
    lower_is_better: bool = False
    discovery: Literal["win", "loss"] | None = None
    variance_reduction: float | None = None
    monte_carlo_error: float | None = None
    cap: float | None = None
    floor: float | None = None
    uncapped: Effect | None = None
    shrunk: Shrunk | None = None
    notes: tuple[Note, ...] = ()
    place: Place = field(default=(), repr=False)
    worth: float = field(default=1.0, repr=False)
    pulls: tuple[float, float] = field(default=(0.0, 0.0), repr=False)
    posterior: Distribution | None = field(default=None, repr=False, compare=False)
    posterior_control: Distribution | None = field(default=None, repr=False, compare=False)
    gaussian_lift: Distribution | None = field(default=None, repr=False, compare=False)
    gaussian_difference: Distribution | None = field(default=None, repr=False, compare=False)

    def but(self, **changes: Any) -> Effect:
        """As `dataclasses.replace`, which with so many fields would slow many segments down."""
        assert changes.keys() <= vars(self).keys()
        changed = object.__new__(Effect)
        vars(changed).update(vars(self), **changes)
        return changed


@dataclass(frozen=True)
class Heterogeneity:
    """The evidence that one arm's effect on one metric differs between a column's segments."""

    metric: str
    arm: str
    by: str | None = field(default=None, kw_only=True)
    scale: Literal["lift", "difference"]
    p_differ: float
    spread: Estimate


@dataclass(frozen=True)
class Phase:
    """A run of time over which the split held: its ``start``, and each arm's ``units``."""

    start: str
    units: dict[str, int]


@dataclass(frozen=True)
class SampleRatio:
    """The check that units reached the arms in the planned shares.

    Attributes
    ----------
    unchecked
        Why there was no plan to test, if so: the split is "unknown", is a "ramp", or differs
        between "strata". There is then no ``p_value``.
    phases
        Those of a split that changed while the test ran.
    since
        The start of the phase that was tested, if it was not the whole experiment.
    """

    observed: dict[str, int]
    expected: dict[str, float]
    planned: bool
    p_value: float | None
    passed: bool
    unchecked: str | None = None
    phases: tuple[Phase, ...] = ()
    since: str | None = None


@dataclass(frozen=True)
class GuardrailStatus:
    """Whether one arm is shown to keep a guardrail or break it, and its ``chance`` to keep it.

    ``needed`` is the chance that showing it takes; None if the verdict is withheld.
    """

    arm: str
    guardrail: str
    status: Literal["kept", "broken", "open"]
    chance: float | None
    needed: float | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Progress:
    """How far along a test with a planned end is.

    Attributes
    ----------
    units
        Those that have a value of the first metric, in all arms together. A ramp's count as the
        units of its most even phase that would be as precise.
    threshold, final_threshold
        The chance that a win needs today, and at the planned end.
    p_verdict
        At most the chance of a verdict at the planned end; None from there on.
    """

    units: int
    planned_units: int
    looks: int | None
    threshold: float
    final_threshold: float
    p_verdict: float | None


@dataclass(frozen=True)
class Verdict:
    """What to do, and why in plain words. ``arm`` is the one to ship.

    ``futile`` says that an undecided test is very unlikely to reach a verdict by its planned end.
    ``leader`` is the arm that the reason speaks of, and ``losses`` the metrics on which an arm to
    ship is shown to lose.
    """

    decision: Literal["ship", "do not ship", "undecided", "withheld"]
    reason: str
    arm: str | None = None
    sequential: bool = False
    guardrails: tuple[GuardrailStatus, ...] = ()
    futile: bool = False
    progress: Progress | None = None
    leader: str | None = field(default=None, repr=False)
    losses: tuple[str, ...] = field(default=(), repr=False)
