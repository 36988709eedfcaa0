"""What did the treatment do?"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Unpack

from finetti import progress
from finetti.commands.result import Result
from finetti.inference.effect import Effect, Heterogeneity, SampleRatio, Verdict
from finetti.inference.estimation import estimate_effects
from finetti.inference.experiment import Experiment, open_experiment
from finetti.inference.health import check_health, mark_discoveries
from finetti.inference.options import CompareOptions
from finetti.inference.segments import shrink_segments
from finetti.inference.settings import check_names
from finetti.inference.verdict import guarded_metrics, judge
from finetti.notes import Note
from finetti.sketching.model import MetricSketch, RowCount
from finetti.sketching.request import as_list
from finetti.spec.guardrail import parse_guardrails

_VERDICT_OPTIONS = ("split", "guardrails", "min_lift", "sequential")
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
        With segments, the evidence that each effect differs between them.
    """

    records: ClassVar[str] = "effects"

    verdict: Verdict
    effects: tuple[Effect, ...]
    heterogeneity: tuple[Heterogeneity, ...]
    sample_ratio: SampleRatio | None
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)


def compare(data: Any, **options: Unpack[CompareOptions]) -> Comparison:
    """Compare each arm with the control, assuming no shape for the data.

    Each arm's distribution gets a Dirichlet-process posterior, and the posteriors of the
    difference and the lift follow exactly, with no random numbers.

    Parameters
    ----------
    data
        Files, a table in any engine, a sketch, or a dict that holds each arm's values.
    **options
        The command line's options, with ``metrics`` for ``--metric``.

    Examples
    --------
    >>> from finetti.datasets import ihga
    >>> result = compare(ihga(), arm="group", metrics=["hospitalizations"], count="people")
    >>> round(result.effects[0].lift.median, 2)
    -0.18
    """
    check_names(options, CompareOptions)
    return compare_experiment(open_guarded(data, options), options)


def open_guarded(data: Any, options: CompareOptions, *, joint: bool = False) -> Experiment:
    """The experiment, with the metrics that guardrails name after the user's own."""
    guarded, metrics = guarded_metrics(options), as_list(options.get("metrics"))
    if metrics:
        options = options | {"metrics": list(dict.fromkeys(metrics + guarded))}
    experiment = open_experiment(data, options, joint=joint)
    # A metric that is only held below a ceiling is one where a fall is the win.
    rails = parse_guardrails(options.get("guardrails"))
    falling = {g.metric for g in rails if g.upper} - {g.metric for g in rails if not g.upper}
    falling -= {experiment.sketch.metrics[0].metric.name}
    settings = experiment.settings
    settings = replace(settings, lower_is_better=settings.lower_is_better | falling)
    return replace(experiment, settings=settings)


def compare_experiment(experiment: Experiment, options: CompareOptions) -> Comparison:
    """`compare`, for an experiment that is already sketched."""
    sketch, level = experiment.sketch, experiment.settings.level
    health = check_health(sketch, options.get("split"))
    effects: list[Effect] = []
    heterogeneity: list[Heterogeneity] = []
    for done, metric in enumerate(sketch.metrics, start=1):
        found, evidence = _metric_effects(experiment, metric)
        effects += found
        heterogeneity += evidence
        progress.report("Comparing", done, len(sketch.metrics))
    effects = mark_discoveries(effects, level)
    overall = [effect for effect in effects if effect.segment is None]
    several = len({effect.arm for effect in overall if effect.p_best is not None}) > 1
    chosen = {name: value for name, value in options.items() if name in _VERDICT_OPTIONS and value}
    return Comparison(
        verdict=judge(overall, level=level, options=options, withheld=health.withheld),
        effects=tuple(effects),
        heterogeneity=tuple(heterogeneity),
        sample_ratio=health.sample_ratio,
        rows=sketch.rows,
        notes=(*health.notes, *sketch.notes, *([_BEST_OF_ALL] if several else [])),
        settings=experiment.as_json() | chosen,
        experiment=experiment,
    )


def _metric_effects(
    experiment: Experiment, metric: MetricSketch
) -> tuple[list[Effect], list[Heterogeneity]]:
    arms, settings = experiment.treatments, experiment.settings
    segments = (None, *experiment.sketch.segments)
    effects = estimate_effects(metric, arms, experiment.control, segments, settings)
    heterogeneity = []
    for index in range(len(arms)):
        own = slice(len(arms) + index, None, len(arms))
        effects[own], evidence = shrink_segments(effects[index], effects[own], settings.level)
        heterogeneity += [evidence] if evidence else []
    return effects, heterogeneity
