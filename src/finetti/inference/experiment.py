"""A sketch with its control named and its settings checked: where every analysis starts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from finetti import limits
from finetti.data.labels import match_label
from finetti.errors import DataError, OptionError
from finetti.inference.options import InferenceOptions
from finetti.inference.settings import Settings
from finetti.sketching.build import build_sketch
from finetti.sketching.model import Sketch
from finetti.sketching.request import as_list
from finetti.spec.metric import Metric
from finetti.words import listed


@dataclass(frozen=True, eq=False)
class Experiment:
    """An experiment, ready for questions."""

    sketch: Sketch
    control: str
    settings: Settings

    @property
    def treatments(self) -> tuple[str, ...]:
        """Every arm but the control, sorted."""
        return tuple(arm for arm in self.sketch.arms if arm != self.control)

    def as_json(self) -> dict[str, Any]:
        """The options that repeat this analysis."""
        return {**self.sketch.settings, "control": self.control, **self.settings.as_json()}


def open_experiment(data: Any, options: InferenceOptions, *, joint: bool = False) -> Experiment:
    """Check the options, sketch ``data`` and find the control."""
    settings = Settings.of(options)
    sketch = build_sketch(data, options, joint=joint, distinct=settings.resamples)
    arms = sketch.arms
    if len(arms) < 2:
        raise DataError(
            f"A comparison needs two arms, but the data have {listed(arms) or 'none'}. "
            "Name the column that holds each row's arm with --arm."
        )
    cells = len(sketch.metrics) * (len(arms) - 1) * (len(sketch.segments) + 1)
    limits.RESULT_CELLS.check(cells, "The comparison")
    return experiment_of(sketch, settings, options)


def experiment_of(sketch: Sketch, settings: Settings, options: InferenceOptions) -> Experiment:
    """Find the control, and the metrics for which a fall is the win. A lone arm is the control."""
    arms = sketch.arms
    falling = _named_metrics(as_list(options.get("lower_is_better")), sketch)
    control = arms[0] if len(arms) == 1 else find_control(options.get("control"), arms)
    return Experiment(sketch, control, replace(settings, lower_is_better=falling))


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


def counting_order(label: str) -> str:
    """A key for labels that puts "week 2" before "week 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label)


def _named_metrics(names: list[str], sketch: Sketch) -> frozenset[str]:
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
