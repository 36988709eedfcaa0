"""One metric's effect with a borrowed control, and how far it leans on the prior."""

from __future__ import annotations

from dataclasses import dataclass, replace

from finetti.errors import DataError
from finetti.inference.arms.evidence import observed_value
from finetti.inference.arms.weighting import Weighting
from finetti.inference.borrowing.calibration import Calibration, calibrate_bound
from finetti.inference.borrowing.controls import Controls
from finetti.inference.borrowing.findings import (
    Reservoir,
    describe_reservoir,
    notes_on_fit,
    with_scaled_prior,
)
from finetti.inference.borrowing.groups import Roles
from finetti.inference.borrowing.models import BorrowingModel, fit_model
from finetti.inference.comparing.contrasting import with_contrast
from finetti.inference.comparing.estimation import estimate_effects
from finetti.inference.comparing.remarks import FEWEST_UNITS
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.inference.judging.stopping import StoppingRule, units_seen
from finetti.inference.kinds import kind_of
from finetti.notes import Note, without
from finetti.sketching.groups import PHASE, among
from finetti.sketching.model import MetricSketch
from finetti.sketching.strata import Strata
from finetti.spec.borrowing import PoolSpec
from finetti.spec.inference import VerdictSpec
from finetti.stats.arrays import significant
from finetti.stats.distributions.contrast import Contrast
from finetti.words import listed

_PRIOR_SCALES = (0.2, 0.5, 1.0, 2.0, 5.0)
_NOTHING_BORROWED = Note(
    "nothing_borrowed",
    "Nothing was borrowed: the experiment's own arms have too little data or variation to weigh "
    "against the other groups.",
)
_NO_TOTAL = Note(_NOTHING_BORROWED.code, "Nothing is borrowed for a quantile.")
_NO_POOL = Note(_NOTHING_BORROWED.code, "Nothing was borrowed: no other group has data enough.")


@dataclass(frozen=True)
class Sensitivity:
    """The borrowed effect under a prior on sigma of this ``scale``, which may be the one used."""

    scale: float
    used: bool
    difference: Estimate | None
    lift: Estimate | None
    p_better: float | None


@dataclass(frozen=True, eq=False)
class Loan:
    """What one metric borrows. With no treatment there is no effect ``alone``."""

    metric: str
    alone: Effect | None
    pool: list[str]
    notes: list[Note]
    fit: BorrowingModel | None = None
    reservoir: Reservoir | None = None

    @property
    def borrowed(self) -> Effect | None:
        """The effect against the borrowed control."""
        return _effect(self.alone, self.fit) if self.alone and self.fit else self.alone

    def sensitivity(self) -> tuple[Sensitivity, ...]:
        """The borrowed effect under narrower and wider priors on sigma."""
        if not (self.alone and self.fit):
            return ()
        found, rule = [], StoppingRule.of(self.fit.controls.spec)
        for factor in _PRIOR_SCALES:
            fit = self.fit if factor == 1 else with_scaled_prior(self.fit, factor)
            e = rule.held(_effect(self.alone, fit), units_seen([self.alone]))
            found.append(
                Sensitivity(fit.sigma_prior.scale, factor == 1, e.difference, e.lift, e.p_better)
            )
        return tuple(found)

    def calibration(self) -> Calibration | None:
        """Over the range of sigma given, or else the range that the groups leave plausible."""
        if not (fit := self.fit):
            return None
        low, high = (significant(end, 2) for end in fit.sigma.quantile([0.05, 0.95]))
        return calibrate_bound(fit.controls, fit.pooling.sigma or (low, high), fit.pooling.runs)


def take_loan(
    metric: MetricSketch, roles: Roles, spec: VerdictSpec, pooling: PoolSpec, *, is_first: bool
) -> Loan:
    """Borrow for one metric. Only the first must have groups to borrow from."""
    name, (treatment, own, named), alone = metric.name, roles, None
    strata = None
    if treatment is not None and own is not None:
        randomized = metric.regrouped(among(own, treatment))
        (alone,) = estimate_effects(randomized, [treatment], own, [()], spec)
        strata = randomized.strata()
    if kind_of(metric).no_total:
        return Loan(name, alone, [], [_NO_TOTAL])
    pool = [label for label in named if _is_usable(metric, label) and _spans(metric, label, strata)]
    reason = "having too little data" + ", or none in some stratum" * bool(strata)
    unused = f"Left out of the pool for {reason}: {listed(sorted({*named} - {*pool}))}."
    notes = [Note("group_left_out", unused)] if len(pool) < len(named) else []
    labels = pool if own is None else [own, *pool]
    # Draper's model is defined for one group too, and he starts with that case.
    if len(labels) < 2 and not (alone and pooling.takes_all_as_alike):
        if not is_first:
            return Loan(name, alone, pool, [_NO_POOL])
        raise DataError(
            "There is no other control group with two or more units to borrow from. Add one to "
            "the data and name it with --pool, or use compare."
        )
    ready = alone.difference is not None if alone else _is_usable(metric, labels[0])
    controls = Controls.of(metric, treatment, labels, spec) if ready else None
    if not (controls and controls.own.error):
        return Loan(name, alone, pool, [*notes, _NOTHING_BORROWED])
    has_own = own is not None
    fit = fit_model(
        controls, pooling if has_own else pooling.replace(exchangeable=1), has_own=has_own
    )
    reservoir = describe_reservoir(fit, name, has_own=has_own)
    return Loan(name, alone, pool, [*notes, *notes_on_fit(fit, reservoir)], fit, reservoir)


def _is_usable(metric: MetricSketch, label: str) -> bool:
    cells = metric.cells(label)
    return bool(cells and cells.n >= FEWEST_UNITS and observed_value(metric, cells) is not None)


def _spans(metric: MetricSketch, label: str, strata: Strata | None) -> bool:
    """Whether a group can be weighted to the experiment's mix of strata, or has no need to be.

    Groups from other times share no phase of a ramp, and differ by time as they always may.
    """
    if not strata or len(strata.places) < 2 or [d for d, _ in strata.places[0]] == [PHASE]:
        return True
    return Weighting.of(metric, [label], strata) is not None


def _effect(alone: Effect, fit: BorrowingModel) -> Effect:
    """The unborrowed effect, with the control's posterior replaced."""
    controls = fit.controls
    assert controls.treatment
    contrast = Contrast(controls.treatment.posterior, fit.control, controls.evidence.origin)
    about_data = without(alone.notes, "no_lift", "gaussian_disagrees")
    blank = replace(alone, notes=about_data, gaussian_lift=None, gaussian_difference=None)
    return with_contrast(blank, contrast, controls.spec.level)
