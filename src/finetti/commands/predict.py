"""What will happen?"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from finetti.commands.earlier import analysed, notes_on_data, overall_effects
from finetti.commands.frame import command
from finetti.commands.result import Result
from finetti.errors import OptionError
from finetti.inference.effect import Verdict
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.prediction import Total
from finetti.inference.kinds import kind_of
from finetti.notes import Note
from finetti.sketching.model import RowCount
from finetti.spec.commands import PredictSpec
from finetti.spec.forecast import PopulationSpec

_ASSUMPTIONS = Note(
    "future_units",
    "Future units are taken to be new ones, like those in the experiment, and the effect to hold "
    "in every period: no novelty, season or trend. Each arm's total is for its own set of units.",
)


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
    totals = [
        kind_of(metric).total(effect, units, inference)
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
