"""What have all our experiments done, and how far do their winners flatter?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from finetti import limits
from finetti.commands.decorator import command
from finetti.commands.result import Result
from finetti.errors import OptionError
from finetti.inference.experiment import experiment_of, sketch_for
from finetti.inference.portfolio.analysis import Outcome, PortfolioEffect, analyse
from finetti.inference.portfolio.lifts import few_experiments
from finetti.inference.portfolio.members import members_of
from finetti.inference.portfolio.track_record import TrackRecord, learn_from
from finetti.notes import Note
from finetti.sketching.groups import EXPERIMENT, collapse
from finetti.sketching.model import RowCount, Sketch
from finetti.sketching.saved.reuse import given_sketch
from finetti.spec.borrowing import ExperimentsSpec
from finetti.spec.commands import PortfolioSpec
from finetti.spec.inference import VerdictSpec
from finetti.words import listed


@dataclass(frozen=True)
class Portfolio(Result):
    """Many experiments, each on its own and in the light of the others.

    Attributes
    ----------
    metrics
        Each metric's distribution of true lifts, and what the shipped arms gained on it.
    experiments
        Each one's control, verdict and sample ratio.
    effects
        For each metric, every experiment's arms against its control, raw and ``shrunk``.
    """

    command = "portfolio"
    records = "effects"

    metrics: tuple[TrackRecord, ...]
    experiments: tuple[Outcome, ...]
    effects: tuple[PortfolioEffect, ...]
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    sketch: Sketch = field(repr=False, compare=False)

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each effect, which begins with its experiment."""
        return [{"experiment": row["experiment"]} | row for row in super().to_rows()]


@command(PortfolioSpec)
def portfolio(data: Any, spec: PortfolioSpec) -> Portfolio:
    """Analyse every experiment in the data, and learn from them how true lifts are spread.

    Each experiment has its own arms, control, checks and verdict, as in `compare`. Each lift is
    then shrunk by what the sound experiments show, which removes the winner's curse.

    Parameters
    ----------
    data
        Anything `compare` takes, with a column that names the experiment; or named sketches.

    Examples
    --------
    >>> table = {"test": ["a", "a", "b", "b"], "arm": ["control", "new"] * 2, "n": [9000] * 4}
    >>> result = portfolio(table | {"successes": [400, 520, 450, 440]}, experiment="test")
    >>> [(each.experiment, each.verdict.decision) for each in result.experiments]
    [('a', 'ship'), ('b', 'undecided')]
    """
    sketch = _sketch(data, spec)
    members = members_of(sketch, VerdictSpec.of(spec))
    first = next(member for member in members if member.control is not None)
    # A prior for each arm may name other experiments' arms too.
    own = spec.replace(control=first.control, prior=None)
    inference = experiment_of(first.sketch, own).spec.replace(prior=spec.typed.get("prior"))
    outcomes, by_metric = [], {m.name: list[PortfolioEffect]() for m in sketch.metrics}
    for outcome, found in analyse(members, sketch, inference):
        outcomes.append(outcome)
        for effect in found:
            by_metric[effect.metric].append(effect)
    learnt = [learn_from(effects, spec.level) for effects in by_metric.values()]
    records = tuple(record for _, record in learnt if record)
    return Portfolio(
        metrics=records,
        experiments=tuple(outcomes),
        effects=tuple(effect for effects, _ in learnt for effect in effects),
        rows=sketch.rows,
        notes=(*_notes([*by_metric], records), *sketch.notes),
        settings={
            **sketch.settings,
            **ExperimentsSpec.of(spec).recorded(),
            **inference.replace(control=spec.control).recorded(),
        },
        sketch=sketch,
    )


def _sketch(data: Any, spec: PortfolioSpec) -> Sketch:
    saved = given_sketch(data)
    if saved and spec.experiment:
        raise OptionError("Sketches name their own experiments. Leave out --experiment.")
    if not (saved.experiments if saved else spec.experiment):
        raise OptionError(
            "Name the column that tells experiments apart with --experiment, or give sketches "
            "that were each saved with a --name."
        )
    sketch = sketch_for(saved or data, spec)
    arms = len(collapse(sketch.sizes, [EXPERIMENT], sum)) - len(sketch.experiments)
    limits.PORTFOLIO_EFFECTS.check(arms * len(sketch.metrics), "The portfolio")
    return sketch


def _notes(metrics: Sequence[str], records: Sequence[TrackRecord]) -> Iterator[Note]:
    learnt = {record.metric: record.experiments for record in records}
    if unlearnt := [name for name in metrics if name not in learnt]:
        yield Note(
            "nothing_learnt",
            f"No sound experiment has a lift on {listed(unlearnt)}, so nothing is shrunk there.",
        )
    yield from few_experiments(learnt)
