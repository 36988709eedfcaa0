"""What did the treatment do, given what other control groups show?"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any

from finetti.commands.frame import command
from finetti.commands.result import Result
from finetti.errors import DataError, OptionError
from finetti.inference.borrowing.calibration import Calibration, calibrate_bound
from finetti.inference.borrowing.controls import Controls
from finetti.inference.borrowing.findings import (
    Reservoir,
    describe_reservoir,
    distrust,
    remarks,
    rescaled,
)
from finetti.inference.borrowing.groups import find_groups, only_metric
from finetti.inference.borrowing.models import BorrowingModel, fit_model
from finetti.inference.contrasting import with_contrast
from finetti.inference.effect import Effect, SampleRatio, Verdict
from finetti.inference.estimate import Estimate
from finetti.inference.estimation import estimate_effects
from finetti.inference.evidence import observed_value
from finetti.inference.experiment import Experiment, open_experiment
from finetti.inference.health import Health, check_health
from finetti.inference.remarks import FEWEST_UNITS
from finetti.inference.stopping import StoppingRule, units_seen
from finetti.inference.verdict import conclude
from finetti.notes import Note
from finetti.sketching.model import MetricSketch, RowCount
from finetti.spec.borrowing import PoolSpec
from finetti.spec.commands import BorrowSpec
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.contrast import Contrast
from finetti.words import listed

_PRIOR_SCALES = (0.2, 0.5, 1.0, 2.0, 5.0)
_NOTHING_BORROWED = Note(
    "nothing_borrowed",
    "Nothing was borrowed: the experiment's own arms have too little data or variation to weigh "
    "against the other groups.",
)


@dataclass(frozen=True)
class BorrowedEffect(Effect):
    """An effect that says whether it ``borrowed`` from other control groups."""

    borrowed: bool = False


@dataclass(frozen=True)
class Sensitivity:
    """The borrowed effect under a prior on sigma of this ``scale``, which may be the one used."""

    scale: float
    used: bool
    difference: Estimate | None
    lift: Estimate | None
    p_better: float | None


@dataclass(frozen=True)
class Borrowing(Result):
    """The treatment's effect with help from other control groups, and without.

    Attributes
    ----------
    effects
        The borrowed effect, on which the verdict rests, and then the unborrowed one.
    pool
        The other control groups.
    reservoir
        What the control groups say together; None if nothing could be borrowed.
    """

    command = "borrow"
    records = "effects"

    verdict: Verdict
    effects: tuple[BorrowedEffect, ...]
    pool: tuple[str, ...]
    reservoir: Reservoir | None
    sensitivity: tuple[Sensitivity, ...]
    calibration: Calibration | None
    sample_ratio: SampleRatio | None
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)


@command(BorrowSpec)
def borrow(data: Any, spec: BorrowSpec) -> Borrowing:
    """Sharpen an experiment's control with the control groups of other experiments.

    The groups' true means are taken as draws from one reservoir. By default the experiment's own
    control may not belong to it, so that a control which conflicts with the rest keeps its value.

    Parameters
    ----------
    data
        A summary table with the columns group, n, mean and sd, or anything `compare` takes.

    Examples
    --------
    >>> import polars as pl
    >>> table = pl.DataFrame(
    ...     {"group": ["T", "C1", "C2", "C3"], "n": 10_000, "mean": [10.3, 10, 10.1, 10], "sd": 10}
    ... )
    >>> result = borrow(table, treatment="T", control="C1")
    >>> [(effect.borrowed, round(effect.p_better, 3)) for effect in result.effects]
    [(True, 0.986), (False, 0.983)]
    """
    experiment, pooling = open_experiment(data, spec), PoolSpec.of(spec)
    metric = only_metric(experiment)
    treatment, named = find_groups(experiment, pooling)
    pool, notes = _usable(metric, named, pooling)
    experiment, health = _own_experiment(experiment, treatment)
    control, inference = experiment.control, experiment.spec
    (alone,) = estimate_effects(metric, [treatment], control, [()], inference)
    controls = alone.difference and Controls.of(metric, treatment, [control, *pool], inference)
    fit = fit_model(controls, pooling) if controls and controls.own.error else None
    borrowed = _effect(alone, fit) if fit else alone
    reservoir = describe_reservoir(fit) if fit else None
    notes += remarks(fit, reservoir) if fit and reservoir else [_NOTHING_BORROWED]
    doubts = (*health.notes, *filter(None, [distrust(fit.sampling if fit else None)]))
    withheld = " ".join(note.message for note in doubts) or None
    verdict, (borrowed,) = conclude([borrowed], inference, withheld=withheld)
    return Borrowing(
        verdict=verdict,
        effects=(
            _marked(borrowed, borrowed=True),
            _marked(_held(alone, inference), borrowed=False),
        ),
        pool=tuple(pool),
        reservoir=reservoir,
        sensitivity=_sensitivity(alone, borrowed, fit) if fit else (),
        calibration=_calibration(fit) if fit and spec.calibrate else None,
        sample_ratio=health.sample_ratio,
        rows=experiment.sketch.rows,
        notes=(*doubts, *notes, *experiment.sketch.notes),
        settings=_settings(experiment, pooling, pool),
        experiment=experiment,
    )


def _usable(
    metric: MetricSketch, named: list[str], pooling: PoolSpec
) -> tuple[list[str], list[Note]]:
    """The groups that have enough data to borrow from, and a note of the rest."""
    pool = [
        label
        for label in named
        if (cells := metric.cells(label))
        and cells.n >= FEWEST_UNITS
        and observed_value(metric, cells) is not None
    ]
    # The notes' model is defined for one group too, and the notes start with that case.
    if not pool and not pooling.takes_all_as_alike:
        raise DataError(
            "There is no other control group with two or more units to borrow from. Add one to "
            "the data and name it with --pool, or use compare."
        )
    unused = [label for label in named if label not in pool]
    message = f"Left out of the pool for having too little data: {listed(unused)}."
    return pool, [Note("group_left_out", message)] if unused else []


def _own_experiment(experiment: Experiment, treatment: str) -> tuple[Experiment, Health]:
    """The two arms that were randomized together, whose sizes alone must fit the split."""
    own = experiment.control, treatment
    sizes = {group: n for group, n in experiment.sketch.sizes.items() if group.arm in own}
    sketch = replace(experiment.sketch, sizes=sizes)
    health = check_health(sketch, experiment.spec.split)
    if health.sample_ratio and health.sample_ratio.observed.keys() - set(own):
        raise OptionError(f"In borrow, --split gives the shares of {listed(own)} only.")
    return replace(experiment, sketch=sketch), health


def _effect(alone: Effect, fit: BorrowingModel) -> Effect:
    """The unborrowed effect, with the control's posterior replaced."""
    controls = fit.controls
    contrast = Contrast(controls.treatment.posterior, fit.control, controls.evidence.origin)
    about_data = tuple(n for n in alone.notes if n.code not in ("no_lift", "gaussian_disagrees"))
    blank = replace(alone, notes=about_data, gaussian_lift=None, gaussian_difference=None)
    return with_contrast(blank, contrast, controls.spec.level)


def _held(effect: Effect, spec: VerdictSpec) -> Effect:
    return StoppingRule.of(spec).held(effect, units_seen([effect]))


def _marked(effect: Effect, *, borrowed: bool) -> BorrowedEffect:
    values = {each.name: getattr(effect, each.name) for each in fields(effect)}
    return BorrowedEffect(**values, borrowed=borrowed)


def _sensitivity(alone: Effect, borrowed: Effect, fit: BorrowingModel) -> tuple[Sensitivity, ...]:
    found = []
    for factor in _PRIOR_SCALES:
        used, scale = factor == 1, factor * fit.sigma_prior.scale
        effect = borrowed if used else _effect(alone, rescaled(fit, factor))
        effect = _held(effect, fit.controls.spec)
        found.append(Sensitivity(scale, used, effect.difference, effect.lift, effect.p_better))
    return tuple(found)


def _calibration(fit: BorrowingModel) -> Calibration:
    """Over the range of sigma given, or else the range that the groups leave plausible."""
    low, high = (float(f"{end:.2g}") for end in fit.sigma.quantile([0.05, 0.95]))
    return calibrate_bound(fit.controls, fit.pooling.sigma or (low, high), fit.pooling.runs)


def _settings(experiment: Experiment, pooling: PoolSpec, pool: list[str]) -> dict[str, Any]:
    (treatment,) = experiment.treatments
    drawn = experiment.spec.randomness if pooling.model == "hdp" or pooling.calibrate else {}
    return experiment.settings | pooling.recorded() | {"treatment": treatment, "pool": pool} | drawn
