"""Sketches in place of rows: what they can answer, and what needs the rows again."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from finetti.data.paths import expand, is_path
from finetti.data.urls import is_url
from finetti.errors import DataError, OptionError
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group
from finetti.sketching.model import MetricSketch, Sketch
from finetti.sketching.options import setting_key, settings_of
from finetti.sketching.recipe import Keeping
from finetti.sketching.saved.merge import merge_sketches
from finetti.sketching.saved.store import is_sketch_file, load_sketch
from finetti.spec.formula import parse_metric
from finetti.spec.measuring import MeasureSpec
from finetti.spec.metric import Definition, Metric, parse_metrics, recorded_metrics
from finetti.spec.reading import ReadSpec
from finetti.spec.values import as_list
from finetti.words import folded, listed


def given_sketch(data: Any) -> Sketch | None:
    """The merge of the sketches or sketch files in ``data``; None if it holds rows."""
    sources = [source for item in as_list(data) for source in _files_in(item)]
    is_sketch = [isinstance(source, Sketch) or is_sketch_file(source) for source in sources]
    if not any(is_sketch):
        return None
    names = [
        str(source) if is_path(source) and not is_url(source) else f"item {place}"
        for place, source in enumerate(sources, 1)
    ]
    if not all(is_sketch):
        raise DataError(
            f"{names[is_sketch.index(True)]} is a sketch, but {names[is_sketch.index(False)]} is "
            "not, or does not exist. Sketch any rows first, with finetti sketch."
        )
    sketches = [s if isinstance(s, Sketch) else load_sketch(s) for s in sources]
    return merge_sketches(sketches, names)


def _files_in(item: Any) -> list[Any]:
    if not is_path(item) or not os.fspath(item) or is_url(item):
        return [item]
    # The reader of rows has the words for a path that cannot be used.
    with suppress(OSError, ValueError):
        return expand(item) or [item]
    return [item]


def reused(sketch: Sketch, spec: MeasureSpec, keeping: Keeping) -> Sketch:
    """The part of ``sketch`` that ``spec`` asks for."""
    sketch = _by_some(sketch, spec.by)
    for option, value in settings_of(spec).items():
        if option == "metrics" or option in ReadSpec.options():
            continue
        made = sketch.settings.get(option)
        if setting_key(option, value) != setting_key(option, made):
            how = "without it" if made is None else f"with --{option} {made!r}"
            raise OptionError(
                f"--{option} needs the rows, and this sketch was made {how}. Leave the option "
                "out, or give the rows."
            )
    sketch = selected(sketch, spec.metrics)
    if keeping.distinct and not all(map(_is_distinct, sketch.metrics)):
        raise OptionError(
            "Resampling needs the rows, because a sketch does not keep each distinct value. Use "
            "--method exact, or give the rows."
        )
    return sketch


def _by_some(sketch: Sketch, columns: Sequence[str]) -> Sketch:
    """Without its other columns of segments, if the sketch has these and more."""
    held, wanted = sketch.settings.get("by"), set(map(folded, columns))
    if not (wanted and isinstance(held, list) and wanted < set(map(folded, held))):
        return sketch

    def kept(group: Group) -> Group | None:
        names = {folded(name) for role, name in group.dimensions if role == "segment"}
        return group if names <= wanted else None

    by = columns[0] if len(columns) == 1 else list(columns)
    return replace(sketch.regrouped(kept), settings={**sketch.settings, "by": by})


def selected(sketch: Sketch, asked: Sequence[Definition]) -> Sketch:
    """The sketch of these metrics alone, in this order; of all its metrics if none is named."""
    if not asked:
        return sketch
    made = {
        each.name: each for each in parse_metrics(sketch.settings.get("metrics", ()), "--metric")
    }
    for each in asked:
        if not each.is_bare and each != made.get(each.name):
            raise OptionError(
                f"--metric {each.name!r} needs the rows, since this sketch was not made with that "
                "definition of it. Give only its name, or give the rows."
            )
    # A metric with options of its own answers only to its name.
    own = {name for name, each in made.items() if not each.is_bare}
    metrics = {m.metric.name: m for each in asked for m in _find(sketch, each.name, own)}
    joint = sketch.joint
    if joint is not None:
        kept = [name for name, found in metrics.items() if found.metric.kind != "quantile"]
        columns = {name: joint.columns[name] for name in kept if name in joint.columns}
        joint = replace(joint, columns=columns) if len(columns) == len(kept) > 1 else None
    settings = {**sketch.settings, "metrics": recorded_metrics(made.get(d.name, d) for d in asked)}
    return replace(sketch, metrics=tuple(metrics.values()), joint=joint, settings=settings)


def _find(sketch: Sketch, text: str, own: set[str]) -> list[MetricSketch]:
    def is_of(each: MetricSketch, name: str) -> bool:
        return each.metric.name in (name, f"{name}({each.metric.category})")

    if found := [each for each in sketch.metrics if is_of(each, text)]:
        return found
    held = [each for each in sketch.metrics if not any(is_of(each, name) for name in own)]
    wanted = parse_metric(text, {column for each in held for column in each.metric.columns})
    if wanted.kind == "share" and wanted.category is None:
        found = [each for each in held if _meaning(each.metric)[:2] == _meaning(wanted)[:2]]
    else:
        found = [each for each in held if _meaning(each.metric) == _meaning(wanted)][:1]
    if found := found or _derived(held, sketch.settings, wanted):
        return found
    raise OptionError(
        f"--metric {text!r} needs the rows: it is not among the metrics at hand, which are "
        f"{listed([each.metric.name for each in sketch.metrics])}."
    )


def _meaning(metric: Metric) -> tuple[object, ...]:
    names = (*metric.columns, metric.category or "")
    return (metric.kind, *map(folded, names), metric.probability)


def _derived(
    held: Sequence[MetricSketch], settings: Mapping[str, Any], wanted: Metric
) -> list[MetricSketch]:
    """A column's bins also give its mean and quantiles, and the share of rows that are not zero."""
    allowed, has_unit = ["quantile"], bool(setting_key("unit", settings.get("unit")))
    if "cap" not in settings:
        allowed.append("mean")
    if not has_unit:
        allowed.append("any")
    if wanted.kind not in allowed or settings.keys() & {"adjust", "lookback", "cluster"}:
        return []

    def values(metric: Metric) -> str:
        is_totalled = has_unit and metric.kind == "mean"
        return folded(f"sum({metric.column})" if is_totalled else metric.column)

    for each in held:
        metric, groups = each.metric, (each.uncapped or each).groups
        is_source = metric.kind in ("mean", "quantile") and values(metric) == values(wanted)
        if is_source and not any(cells.moments_only for cells in groups.values()):
            if wanted.kind == "any":
                groups = {group: _non_zero(cells) for group, cells in groups.items()}
            return [MetricSketch(wanted, groups)]
    return []


def _non_zero(cells: Cells) -> Cells:
    return Cells.of_values([0.0, 1.0], [cells.zeros.sum(), cells.n - cells.zeros.sum()])


def _is_distinct(sketched: MetricSketch) -> bool:
    """Whether every bin is one value, as with a 0/1 metric."""
    return sketched.metric.kind == "quantile" or all(
        np.array_equal(cells.low, cells.high) and not cells.comoment.any()
        for each in (sketched, sketched.uncapped or sketched)
        for cells in each.groups.values()
    )
