"""What did the treatment do?"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from finetti import progress
from finetti.commands.decorator import command
from finetti.commands.result import Result
from finetti.inference.comparing.estimation import estimate_each
from finetti.inference.comparing.novelty import Trend
from finetti.inference.comparing.segments import with_segments_shrunk
from finetti.inference.comparing.timeline import (
    AgedEffect,
    DailyEffect,
    aged_effects,
    daily_effects,
    last_day_notes,
)
from finetti.inference.effect import Effect, Heterogeneity, SampleRatio, Verdict
from finetti.inference.experiment import Experiment, open_experiment
from finetti.inference.health.checks import check_health
from finetti.inference.health.unsound import with_segments_checked
from finetti.inference.judging.verdict import conclude
from finetti.notes import Note
from finetti.records import flat_rows
from finetti.sketching.model import RowCount
from finetti.spec.commands import CompareSpec
from finetti.spec.inference import TimelineSpec

_BEST_OF_ALL = Note(
    "best_of_all_arms",
    "The chance of being best weighs all arms together. Every other figure depends only on the "
    "arm and the control.",
)


@dataclass(frozen=True)
class Comparison(Result):
    """Every arm against the control, on every metric.

    Attributes
    ----------
    effects
        For each metric, the overall effects and then each segment's.
    heterogeneity
        With segments, the evidence that each effect differs between those of each column.
    timeline
        With ``daily`` or a table of running totals, each day's overall effects up to its end.
    since_exposure, trends
        With ``daily`` and events, the effects in spans after exposure, and whether they change.
    """

    command = "compare"
    records = "effects"

    verdict: Verdict
    effects: tuple[Effect, ...]
    heterogeneity: tuple[Heterogeneity, ...]
    sample_ratio: SampleRatio | None
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)
    timeline: tuple[DailyEffect, ...] = ()
    since_exposure: tuple[AgedEffect, ...] = ()
    trends: tuple[Trend, ...] = ()

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each effect, or with ``daily`` for each of the timeline's."""
        if not self.settings.get("daily"):
            return super().to_rows()
        return [{"date": row["date"]} | row for row in flat_rows(self.timeline)]


@command(CompareSpec)
def compare(data: Any, spec: CompareSpec) -> Comparison:
    """Compare each arm with the control, assuming no shape for the data.

    Each arm's distribution gets a Dirichlet-process posterior, and the posteriors of the
    difference and the lift follow exactly, with no random numbers.

    Parameters
    ----------
    data
        Files, a table in any engine, a sketch, or a dict that holds each arm's values.

    Examples
    --------
    >>> from finetti.datasets import ihga
    >>> result = compare(ihga(), arm="group", metrics=["hospitalizations"], count="people")
    >>> round(result.effects[0].lift.median, 2)
    -0.18
    """
    result = compare_experiment(open_experiment(data, spec))
    return _with_timeline(result, spec) if spec.daily or result.experiment.sketch.days else result


def _with_timeline(result: Comparison, spec: CompareSpec) -> Comparison:
    experiment = result.experiment
    timeline = daily_effects(
        experiment, lambda day: compare_experiment(day, segments=False).effects
    )
    since_exposure, trends = aged_effects(experiment)
    return replace(
        result,
        notes=(*result.notes, *last_day_notes(result.effects, timeline)),
        settings=result.settings | TimelineSpec.of(spec).recorded(),
        timeline=timeline,
        since_exposure=since_exposure,
        trends=trends,
    )


def compare_experiment(experiment: Experiment, *, segments: bool = True) -> Comparison:
    """`compare`, for an experiment that is already sketched, with or without segments' effects."""
    sketch, spec = experiment.sketch, experiment.spec
    health = check_health(sketch, spec.split)
    places = ((), *sketch.segments) if segments else ((),)
    effects: list[Effect] = []
    heterogeneity: list[Heterogeneity] = []
    each = estimate_each(sketch.metrics, experiment.treatments, experiment.control, places, spec)
    for done, estimated in enumerate(each, start=1):
        found, evidence = with_segments_shrunk(estimated, spec.level)
        effects += [experiment.past.shrunk(effect, spec.level) for effect in found]
        heterogeneity += evidence
        progress.report("Comparing", done, len(sketch.metrics))
    effects, doubts, withheld = with_segments_checked(experiment, effects, health.withheld)
    verdict, effects = conclude(effects, spec, withheld=withheld)
    overall = [effect for effect in effects if effect.segment is None]
    several = len({effect.arm for effect in overall if effect.p_best is not None}) > 1
    return Comparison(
        verdict=verdict,
        effects=tuple(effects),
        heterogeneity=tuple(heterogeneity),
        sample_ratio=health.sample_ratio,
        rows=sketch.rows,
        notes=(
            *health.notes,
            *doubts,
            *sketch.notes,
            *experiment.past.notes,
            *([_BEST_OF_ALL] if several else []),
        ),
        settings=experiment.settings,
        experiment=experiment,
    )
