"""What did the treatment do, given what other control groups show?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from finetti.commands.decorator import command
from finetti.commands.result import Result
from finetti.errors import OptionError
from finetti.inference.borrowing.calibration import Calibration
from finetti.inference.borrowing.findings import Reservoir, distrust
from finetti.inference.borrowing.groups import Roles, check_metrics, find_roles
from finetti.inference.borrowing.loan import Loan, Sensitivity, take_loan
from finetti.inference.effect import Effect, SampleRatio, Verdict
from finetti.inference.experiment import Experiment, experiment_of, sketch_for
from finetti.inference.health.checks import Health, check_health
from finetti.inference.judging.stopping import StoppingRule, units_seen
from finetti.inference.judging.verdict import conclude
from finetti.notes import Note
from finetti.records import flat_rows
from finetti.sketching.groups import among
from finetti.sketching.model import RowCount
from finetti.sketching.strata_notes import with_strata_notes
from finetti.spec.borrowing import PoolSpec
from finetti.spec.commands import BorrowSpec
from finetti.spec.inference import VerdictSpec
from finetti.words import listed

_NO_TREATMENT = "No --treatment was named, so every group is taken as a control."


@dataclass(frozen=True)
class BorrowedEffect(Effect):
    """An effect that says whether it ``borrowed`` from other control groups."""

    borrowed: bool = False


@dataclass(frozen=True)
class Borrowing(Result):
    """The treatment's effect with help from other control groups, and without.

    Attributes
    ----------
    effects
        For each metric the borrowed effect, on which the verdict rests, and then the unborrowed
        one. There are none without a treatment.
    pool
        The other control groups.
    reservoir
        What the control groups say together of the first metric; None if nothing could be
        borrowed. ``sensitivity`` and ``calibration`` are of that metric too.
    other_reservoirs
        The same for each later metric that could borrow.
    """

    command = "borrow"
    records = "effects"

    verdict: Verdict
    effects: tuple[BorrowedEffect, ...]
    pool: tuple[str, ...]
    reservoir: Reservoir | None
    other_reservoirs: tuple[Reservoir, ...]
    sensitivity: tuple[Sensitivity, ...]
    calibration: Calibration | None
    sample_ratio: SampleRatio | None
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each effect, or with no treatment for each control group."""
        reservoirs = filter(None, (self.reservoir, *self.other_reservoirs))
        return super().to_rows() or [
            {"metric": each.metric} | row for each in reservoirs for row in flat_rows(each.groups)
        ]


@command(BorrowSpec)
def borrow(data: Any, spec: BorrowSpec) -> Borrowing:
    """Sharpen an experiment's control with the control groups of other experiments.

    The groups' true means are taken as draws from one reservoir. By default the experiment's own
    control may not belong to it, so that a control which conflicts with the rest keeps its value.
    With no treatment it sharpens the control alone, and with no control either it forecasts one.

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
    sketch, pooling = sketch_for(data, spec), PoolSpec.of(spec)
    check_metrics(sketch)
    roles = find_roles(sketch, spec)
    if spec.strata and roles.treatment is None:
        raise OptionError("--strata says how a treatment was randomized, so it needs --treatment.")
    experiment = experiment_of(sketch, spec.replace(control=roles.control or sketch.arms[0]))
    loans = _loans(experiment, roles, pooling)
    experiment, health = _own_experiment(experiment, roles)
    unsure = (distrust(loan.fit.sampling) for loan in loans if loan.fit)
    doubts = (*health.notes, *filter(None, unsure))
    verdict, effects = _concluded(loans, experiment.spec, doubts)
    first = loans[0]
    return Borrowing(
        verdict=verdict,
        effects=effects,
        pool=tuple(first.pool),
        reservoir=first.reservoir,
        other_reservoirs=tuple(loan.reservoir for loan in loans[1:] if loan.reservoir),
        sensitivity=first.sensitivity(),
        calibration=first.calibration() if spec.calibrate else None,
        sample_ratio=health.sample_ratio,
        rows=sketch.rows,
        notes=(*doubts, *_notes(loans), *experiment.sketch.notes),
        settings=_settings(experiment, pooling, roles._replace(pool=first.pool)),
        experiment=experiment,
    )


def _loans(experiment: Experiment, roles: Roles, pooling: PoolSpec) -> list[Loan]:
    # These priors are in the first metric's units.
    later = pooling.replace(sigma_prior=None, mean_prior=None)
    return [
        take_loan(metric, roles, experiment.spec, later if place else pooling, is_first=not place)
        for place, metric in enumerate(experiment.sketch.metrics)
    ]


def _own_experiment(experiment: Experiment, roles: Roles) -> tuple[Experiment, Health]:
    """The two arms that were randomized together, whose sizes alone must fit the split."""
    own = (experiment.control, roles.treatment) if roles.treatment else ()
    sketch = with_strata_notes(experiment.sketch.regrouped(among(*own)))
    if not own:
        sketch = replace(experiment.sketch, notes=sketch.notes)
        return replace(experiment, sketch=sketch), Health(None, ())
    sketch = replace(sketch, metrics=experiment.sketch.metrics, joint=experiment.sketch.joint)
    health = check_health(sketch, experiment.spec.split)
    if health.sample_ratio and health.sample_ratio.observed.keys() - set(own):
        raise OptionError(f"In borrow, --split gives the shares of {listed(own)} only.")
    return replace(experiment, sketch=sketch), health


def _concluded(
    loans: Sequence[Loan], spec: VerdictSpec, doubts: Sequence[Note]
) -> tuple[Verdict, tuple[BorrowedEffect, ...]]:
    """The verdict on the borrowed effects, and each of them beside its unborrowed one."""
    if not (alone := [loan.alone for loan in loans if loan.alone]):
        return Verdict("withheld", _NO_TREATMENT), ()
    withheld = " ".join(note.message for note in doubts) or None
    borrowed = [effect for loan in loans if (effect := loan.borrowed)]
    verdict, borrowed = conclude(borrowed, spec, withheld=withheld)
    alone = [StoppingRule.of(spec).held(effect, units_seen(alone)) for effect in alone]
    return verdict, tuple(
        BorrowedEffect(**vars(effect), borrowed=not place)
        for pair in zip(borrowed, alone, strict=True)
        for place, effect in enumerate(pair)
    )


def _notes(loans: Sequence[Loan]) -> Iterator[Note]:
    for loan in loans:
        subject = f"{loan.metric}: " if len(loans) > 1 else ""
        yield from (Note(note.code, subject + note.message) for note in loan.notes)


def _settings(experiment: Experiment, pooling: PoolSpec, roles: Roles) -> dict[str, Any]:
    drawn = experiment.spec.randomness if pooling.model == "hdp" or pooling.calibrate else {}
    return experiment.settings | pooling.recorded() | roles._asdict() | drawn
