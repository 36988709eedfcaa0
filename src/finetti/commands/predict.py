"""What will happen?"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from finetti.commands.earlier import analysed, notes_on_data, overall_effects
from finetti.commands.frame import command
from finetti.commands.result import Result
from finetti.errors import OptionError
from finetti.inference.effect import Effect, Verdict
from finetti.inference.estimate import Estimate
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.arm_means import arm_means, evidence_for
from finetti.inference.forecast.totals import future_totals
from finetti.notes import Note
from finetti.sketching.model import MetricSketch, RowCount
from finetti.spec.commands import PredictSpec
from finetti.spec.forecast import PopulationSpec
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.distribution import Affine
from finetti.stats.totals.predictive import Rounded, contrast_of, gap, gaussian_total

_ASSUMPTIONS = Note(
    "future_units",
    "Future units are taken to be new ones, like those in the experiment, and the effect to hold "
    "in every period: no novelty, season or trend. Each arm's total is for its own set of units.",
)
_NO_TOTAL = Note("no_total", "A quantile has no total. Predict the column's mean instead.")


@dataclass(frozen=True)
class Total:
    """One metric's future total if every unit gets ``arm``, and if every unit gets ``control``.

    Attributes
    ----------
    expected_difference
        The expected gap between the totals. Under the default prior it is the observed
        difference times the units.
    p_better
        The chance that the arm's total is the better one. Ties count half.
    """

    metric: str
    arm: str
    control: str
    total: Estimate | None = None
    total_control: Estimate | None = None
    total_difference: Estimate | None = None
    expected_difference: float | None = None
    p_better: float | None = None
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Prediction(Result):
    """Every metric's total over ``units`` future units: the population times the periods."""

    command = "predict"
    records = "predictions"

    verdict: Verdict
    predictions: tuple[Total, ...]
    units: int
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)


@command(PredictSpec)
def predict(data: Any, spec: PredictSpec) -> Prediction:
    """Predict each metric's total over future units, under each arm.

    With posterior mass A and variance s², the total of N units has variance
    ``N s² (A + N) / (A + 1)``: the units' own variation and the doubt about their distribution.
    Its law is computed with no random numbers, at a cost that does not grow with N.

    Parameters
    ----------
    data
        Anything that `compare` takes, or a result of `compare` or `borrow`.

    Examples
    --------
    >>> from finetti.datasets import ihga
    >>> result = predict(
    ...     ihga(), arm="group", metrics=["hospitalizations"], count="people", population=1000
    ... )
    >>> round(result.predictions[0].expected_difference)
    -176
    """
    units = spec.future_units()
    result, inference = analysed(data, spec)
    if all(metric.metric.kind == "quantile" for metric in result.experiment.sketch.metrics):
        raise OptionError(_NO_TOTAL.message)
    totals = [
        _total(metric, effect, units, inference)
        for metric, effects in overall_effects(result)
        for effect in effects
    ]
    return Prediction(
        verdict=result.verdict,
        predictions=tuple(totals),
        units=units,
        rows=result.rows,
        notes=(*notes_on_data(result), _ASSUMPTIONS),
        settings=result.settings | PopulationSpec.of(spec).recorded(),
        experiment=result.experiment,
    )


def _total(metric: MetricSketch, effect: Effect, units: int, spec: VerdictSpec) -> Total:
    blank = Total(effect.metric, effect.arm, effect.control, notes=effect.notes)
    if metric.metric.kind == "quantile":
        return replace(blank, notes=(_NO_TOTAL,))
    if effect.posterior is None or effect.posterior_control is None:
        return blank
    evidence = raw = evidence_for(metric, effect)
    arm, control = arm_means(metric, effect, spec, evidence)
    explained = 0.0
    if evidence.adjustment.slopes.size:
        # Adjusting sharpens the mean, but future units will vary as much as the raw ones did.
        raw = evidence_for(metric, effect, adjusted=False)
        # Even covariates that explain nothing, or were refused, had a chance part in the binning.
        by_chance = math.sqrt(max(sample.variance for sample in raw.samples))
        explained = max(evidence.level_error * math.sqrt(sum(s.n for s in raw.samples)), by_chance)
    means = [arm.posterior, control.posterior]
    if raw.origin != arm.origin:
        means = [Affine(mean, arm.origin - raw.origin) for mean in means]
    totals = future_totals(raw, means, [units, units], spec, explained)
    contrast = contrast_of(*totals)
    if evidence.level_error:
        # The covariates' mean is in doubt too, which moves both totals but not their gap.
        means = [gaussian_total(mean, 1, evidence.level_error) for mean in means]
        totals = future_totals(raw, means, [units, units], spec, explained)
    t, c = (Estimate.of(Rounded(total, units * raw.origin), spec.level) for total in totals)
    return replace(
        blank,
        total=t,
        total_control=c,
        total_difference=Estimate.of(Rounded(gap(contrast)), spec.level),
        expected_difference=units * (arm.expected - control.expected),
        p_better=1 - contrast.p_greater if effect.lower_is_better else contrast.p_greater,
        notes=(*effect.notes, *population_meaning(metric), *_capped(metric)),
    )


def population_meaning(metric: MetricSketch) -> list[Note]:
    """What the population counts, where that is not the rows or units of the data."""
    below, above = metric.metric.denominator, metric.metric.column
    message = f"The population counts {below}, and the total is of {above}."
    return [Note("population_of_ratio", message)] if below else []


def _capped(metric: MetricSketch) -> list[Note]:
    message = "The total is of capped values. Leave out --cap to predict the real total."
    return [] if metric.cap is None else [Note("capped_total", message)]
