"""What will happen?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from finetti.commands.decorator import command
from finetti.commands.earlier import Analysed, analysed, notes_on_money, uncapped_effects
from finetti.commands.result import Result
from finetti.errors import OptionError
from finetti.inference.effect import Verdict
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.prediction import Total
from finetti.inference.forecast.segments import SEGMENT_SHARES, units_in
from finetti.inference.judging.stopping import Look, StoppingRule, units_seen
from finetti.inference.kinds import kind_of
from finetti.notes import Note
from finetti.sketching.groups import Place
from finetti.sketching.model import RowCount
from finetti.spec.commands import PredictSpec
from finetti.spec.forecast import PopulationSpec
from finetti.spec.inference import VerdictSpec

_ASSUMPTIONS = Note(
    "future_units",
    "Future units are taken to be new ones, like those in the experiment, and the effect to hold "
    "in every period: no novelty, season or trend. Each arm's total is for its own set of units.",
)


@dataclass(frozen=True)
class Prediction(Result):
    """Every metric's total over ``units`` future units: the population times the periods."""

    command = "predict"
    records = "table"

    verdict: Verdict
    predictions: tuple[Total, ...]
    segments: tuple[Total, ...]
    units: int
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)

    @property
    def table(self) -> tuple[Total, ...]:
        return self.predictions + self.segments


@command(PredictSpec)
def predict(data: Any, spec: PredictSpec) -> Prediction:
    """Predict each metric's total over future units, under each arm.

    With posterior mass A and variance s², the total of N units has variance
    ``N s² (A + N) / (A + 1)``: the units' own variation and the doubt about their distribution.
    Its law is simulated from a fixed stream, at a cost that does not grow with N.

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
    reasons = [kind_of(metric).no_total for metric in result.experiment.sketch.metrics]
    if reasons[0] and all(reasons):
        raise OptionError(reasons[0].message)
    places = result.experiment.sketch.segments
    return Prediction(
        verdict=result.verdict,
        predictions=tuple(_totals(result, (), units, inference)),
        segments=tuple(t for place in places for t in _totals(result, place, units, inference)),
        units=units,
        rows=result.rows,
        notes=(*notes_on_money(result), _ASSUMPTIONS, *[SEGMENT_SHARES] * bool(places)),
        settings=result.settings | PopulationSpec.of(spec).recorded(),
        experiment=result.experiment,
    )


def _totals(result: Analysed, place: Place, units: int, spec: VerdictSpec) -> Iterator[Total]:
    rule, seen = StoppingRule.of(spec), units_seen(result.effects)
    by, segment = next(((dimension.name, label) for dimension, label in place), (None, None))
    both = (uncapped_effects(result, place, levels=levels) for levels in (False, True))
    for (metric, effects), (_, for_levels) in zip(*both, strict=True):
        own = units_in(metric, place, units)
        for effect, other in zip(effects, for_levels, strict=True):
            total = kind_of(metric).total(effect, own, spec)
            if effect.shrunk and not place:
                arms = kind_of(metric).total(other, own, spec)
                total = replace(total, total=arms.total, total_control=arms.total_control)
            # The gap answers the verdict's question, so its interval follows the same rule.
            gap = rule.interval(total.total_difference, Look.at(effect, seen))
            yield replace(total, total_difference=gap, by=by, segment=segment, units=own)
