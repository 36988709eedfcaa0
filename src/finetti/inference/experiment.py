"""A sketch with its control named and its options checked: where every analysis starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from finetti import limits
from finetti.data.labels import match_label
from finetti.errors import DataError, OptionError
from finetti.inference.portfolio.past import NO_PAST, Past
from finetti.sketching.build import build_sketch
from finetti.sketching.model import Sketch
from finetti.spec.base import Spec
from finetti.spec.borrowing import PastSpec
from finetti.spec.commands import CompareSpec
from finetti.spec.inference import VerdictSpec
from finetti.spec.metric import Metric
from finetti.spec.prior import ArmPriors
from finetti.words import listed

S = TypeVar("S", bound=CompareSpec)


@dataclass(frozen=True, eq=False)
class Experiment:
    """An experiment, ready for questions."""

    sketch: Sketch
    control: str
    spec: VerdictSpec
    past: Past = NO_PAST

    @property
    def treatments(self) -> tuple[str, ...]:
        """Every arm but the control, sorted."""
        return tuple(arm for arm in self.sketch.arms if arm != self.control)

    @property
    def settings(self) -> dict[str, Any]:
        """The options that repeat this analysis."""
        recorded = {**self.sketch.settings, **self.spec.recorded(), **self.past.settings}
        return recorded | {"control": self.control}


def with_guarded_metrics(spec: S) -> S:
    """The spec with the metrics that its guardrails name after the user's own, if it has any."""
    if not spec.metrics:
        return spec
    return spec.replace(metrics=[*spec.metrics, *(rail.metric for rail in spec.guardrails)])


def sketch_for(data: Any, spec: CompareSpec, *, joint: bool = False) -> Sketch:
    """Sketch ``data``, with the metrics that guardrails name after the user's own."""
    kept = {"joint": joint, "distinct": spec.resamples, "daily": spec.daily}
    return build_sketch(data, with_guarded_metrics(spec), **kept)


def open_experiment(data: Any, spec: CompareSpec, *, joint: bool = False) -> Experiment:
    """The experiment in ``data``, which must have arms to compare."""
    sketch = sketch_for(data, spec, joint=joint)
    arms = sketch.arms
    if len(arms) < 2:
        lost = [note.message for note in sketch.notes if note.code == "rows_left_out"]
        remedy = "Name the column that holds each row's arm with --arm."
        raise DataError(
            f"A comparison needs two arms, but the data have {listed(arms) or 'none'}. "
            + (lost[0] if lost and "arm" in sketch.settings else remedy)
        )
    cells = len(sketch.metrics) * (len(arms) - 1) * (len(sketch.segments) + 1)
    limits.RESULT_CELLS.check(cells, "The comparison")
    return experiment_of(sketch, spec)


def experiment_of(sketch: Sketch, asked: Spec) -> Experiment:
    """Find the control, and the metrics for which a fall is the win. A lone arm is the control."""
    arms, spec = sketch.arms, VerdictSpec.of(asked)
    # A later metric that is only held below a ceiling is one where a fall is the win.
    held = {g.metric for g in spec.guardrails if g.upper} - {sketch.metrics[0].name}
    held -= {g.metric for g in spec.guardrails if not g.upper}
    falling = _named_metrics(spec.lower_is_better, sketch) | held
    falling |= {each.name for each in sketch.metrics if each.metric.lower_is_better}
    for label in spec.prior if isinstance(spec.prior, ArmPriors) else ():
        find_arm(label, arms, "--prior")
    control = arms[0] if len(arms) == 1 else find_control(spec.control, arms)
    past = Past.read(PastSpec.of(asked).past, [each.name for each in sketch.metrics])
    return Experiment(sketch, control, spec.replace(lower_is_better=sorted(falling)), past)


def find_arm(wanted: object, arms: Sequence[str], option: str) -> str:
    """The arm that the user means by ``wanted``, given as ``option``."""
    if (arm := match_label(wanted, arms)) is None:
        raise OptionError(f"{option} {wanted!r} is not an arm. The arms are {listed(arms)}.")
    return arm


def find_control(wanted: object, arms: Sequence[str]) -> str:
    """The control that was named, or else the one label that plainly means it."""
    if wanted is not None:
        return find_arm(wanted, arms, "--control")
    if control := match_label("control", arms):
        return control
    for off, on in (("0", "1"), ("false", "true")):
        if len(arms) == 2 and match_label(on, arms) and (control := match_label(off, arms)):
            return control
    raise OptionError(f"Name the control with --control. The arms are {listed(arms)}.")


def _named_metrics(names: Sequence[str], sketch: Sketch) -> frozenset[str]:
    """The sketch's metrics that --lower-is-better names."""
    metrics = [sketched.metric for sketched in sketch.metrics]
    found = set()
    for name in names:
        matches = [m.name for m in metrics if m.name == name]
        matches = matches or [m.name for m in metrics if _squeezed(name) in _spellings(m)]
        if not matches:
            raise OptionError(
                f"--lower-is-better {name!r} is not one of the metrics, which are "
                f"{listed([m.name for m in metrics])}."
            )
        found.update(matches)
    return frozenset(found)


def _spellings(metric: Metric) -> set[str]:
    family = [f"share({metric.column})"] if metric.kind == "share" else []
    return {_squeezed(name) for name in (metric.name, *family)}


def _squeezed(name: str) -> str:
    return "".join(str(name).split()).casefold()
