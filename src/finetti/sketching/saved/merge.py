"""Many sketches to one: shards of an experiment are added, and experiments are kept apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import numpy as np

from finetti.data.labels import fold_spellings
from finetti.errors import DataError, OptionError
from finetti.sketching.cells import Cells
from finetti.sketching.groups import (
    DAY,
    EXPERIMENT,
    NULL_SEGMENT,
    Dimension,
    Group,
    across,
    collapse,
    label_in,
    partitions,
)
from finetti.sketching.ledger import Ledger
from finetti.sketching.model import Joint, MetricSketch, Sketch
from finetti.sketching.options import setting_key
from finetti.sketching.saved.compact import compacted
from finetti.sketching.saved.fingerprints import check_distinct, shards_of
from finetti.sketching.saved.overlap import merged_samples
from finetti.sketching.terms import Term, shared_terms
from finetti.spec.base import flag
from finetti.spec.measuring import MeasureSpec
from finetti.spec.metric import Metric
from finetti.words import folded, listed

T = TypeVar("T")


def merge_sketches(sketches: Sequence[Sketch], names: Sequence[str]) -> Sketch:
    """The sketch of all the units in ``sketches``, which messages call by their ``names``."""
    if len(sketches) == 1:
        return sketches[0]
    check_distinct(sketches, names)
    for sketch, name in zip(sketches, names, strict=True):
        check_saveable(sketch)
        _check_alike(sketches[0], sketch, f"{names[0]} and {name}")
    experiments = sorted({name for sketch in sketches for name in sketch.experiments})
    parts = _with_shared_labels(_all_with_days(sketches), apart=len(experiments) > 1)
    ledger = _account(parts, names)
    terms = {frozenset(each.terms for each in part.metrics) for part in parts}
    days = [day for sketch in sketches for day in sketch.exposed]
    return Sketch(
        metrics=_merged_metrics(parts),
        sizes=_added([part.sizes for part in parts], sum),
        rows=ledger.row_count(),
        settings=sketches[0].settings,
        units_in_two_arms=ledger.units_in_two_arms,
        notes=ledger.all_notes(),
        joint=_merged_joint([part.joint for part in parts]) if len(terms) == 1 else None,
        experiments=tuple(experiments),
        shards=tuple(sorted(shard for sketch in sketches for shard in shards_of(sketch))),
        timed=sketches[0].timed,
        exposed=(min(days), max(days)) if all(each.exposed for each in sketches) else (),
        mixed_units=_mixed_units(sketches) if len(experiments) > 1 else {},
        id_samples=merged_samples(sketches, names),
    )


def check_saveable(sketch: Sketch) -> None:
    """Refuse a sketch whose bins alone would not answer for all its metrics."""
    check_mergeable(each.metric for each in sketch.metrics if each.is_ratio)


def check_mergeable(clustered: Iterable[Metric]) -> None:
    """Refuse a quantile among metrics whose rows come in clusters, of which bins say nothing."""
    if quantiles := [metric.name for metric in clustered if metric.kind == "quantile"]:
        raise OptionError(
            f"With --cluster, or --unit and several rows to a unit, {listed(quantiles)} needs the "
            "rows, so it cannot be saved or merged. Leave it out of the sketch, and analyse it "
            "from the rows. A quantile of units' totals, such as p90(sum(x)), can be saved."
        )


def named(sketch: Sketch, name: str | None) -> Sketch:
    """The sketch as part of the experiment called ``name``."""
    if name is None:
        return sketch
    if sketch.experiments not in ((), (name,)):
        raise OptionError(
            f"--name {name!r} cannot rename a sketch of {listed(sketch.experiments)}. Leave it out."
        )
    return replace(sketch, experiments=(name,))


def _mixed_units(sketches: Sequence[Sketch]) -> dict[str, int]:
    mixed: Counter[str] = Counter()
    for each in sketches:
        is_one = len(each.experiments) == 1
        mixed.update({each.experiments[0]: each.units_in_two_arms} if is_one else each.mixed_units)
    return dict(+mixed)


def _check_alike(first: Sketch, other: Sketch, both: str) -> None:
    if bool(first.experiments) != bool(other.experiments):
        raise DataError(
            f"Only one of {both} names its experiment, so they may not be shards of one. Name the "
            "other with: finetti sketch FILE --name NAME -o NEW_FILE"
        )
    one_experiment = first.experiments == other.experiments and len(first.experiments) < 2
    shared = [name for name, each in MeasureSpec.options().items() if each.shared_by_shards]
    for option in (*shared, *(["arm"] if one_experiment else [])):
        ours, theirs = first.settings.get(option), other.settings.get(option)
        if setting_key(option, ours) != setting_key(option, theirs):
            raise DataError(
                f"{both} have different {'metrics' if option == 'metrics' else flag(option)}: "
                f"{ours!r} and {theirs!r}. Sketch both with the same options."
            )
    if first.timed != other.timed:
        raise DataError(
            f"In only one of {both} were events before exposure left out, since the other's time "
            "columns were not found. Sketch both with the same --time."
        )


def _with_shared_labels(sketches: Sequence[Sketch], *, apart: bool) -> list[Sketch]:
    """Spell each label one way in all the sketches, and keep their experiments ``apart``."""
    parts = [_in_its_experiment(sketch) if apart else sketch for sketch in sketches]
    arms: dict[str | None, Counter[str]] = {}
    labels: dict[Dimension, Counter[str]] = {}
    spelt: dict[tuple[str, str], Dimension] = {}

    def one_spelling(dimension: Dimension) -> Dimension:
        return spelt.setdefault((dimension.role, folded(dimension.name)), dimension)

    for part in parts:
        for group, n in collapse(part.sizes, [EXPERIMENT] if apart else [], sum).items():
            arms.setdefault(label_in(group.place, "experiment"), Counter())[group.arm] += n
        groups = chain(part.sizes, *(metric.groups for metric in part.metrics))
        for dimension, label in {pair for group in groups for pair in group.place}:
            labels.setdefault(one_spelling(dimension), Counter())[label] += 1
    arm_of = {name: fold_spellings(own)[0] for name, own in arms.items()}
    label_of = {d: fold_spellings(own)[0] for d, own in labels.items() if d != EXPERIMENT}

    def respelt(group: Group) -> Group:
        pairs = [(one_spelling(dimension), label) for dimension, label in group.place]
        place = sorted((d, label_of.get(d, {}).get(label, label)) for d, label in pairs)
        arm = arm_of[label_in(group.place, "experiment")].get(group.arm, group.arm)
        return Group(arm, tuple(place))

    return [part.regrouped(respelt) for part in parts]


def _all_with_days(sketches: Sequence[Sketch]) -> Sequence[Sketch]:
    """Beside sketches that know their units' days, the others' units share one unknown day."""

    def undated(group: Group) -> Group:
        return group.within({DAY: NULL_SEGMENT})

    if not any(DAY in across(sketch.sizes) for sketch in sketches):
        return sketches
    return [
        sketch if DAY in across(sketch.sizes) else sketch.regrouped(undated) for sketch in sketches
    ]


def _in_its_experiment(sketch: Sketch) -> Sketch:
    if len(sketch.experiments) > 1:
        return sketch
    return sketch.regrouped(lambda group: group.within({EXPERIMENT: sketch.experiments[0]}))


def _account(parts: Sequence[Sketch], names: Sequence[str]) -> Ledger:
    """The shards' counts added up. Their other notes quote one shard, so one of a kind is kept."""
    ledger = Ledger()
    notes: dict[str, str] = {}
    for part, name in zip(parts, names, strict=True):
        ledger.read += part.rows.read
        ledger.left_out.update(part.rows.left_out)
        ledger.units_in_two_arms += part.units_in_two_arms
        for note in part.notes:
            quoted = f"In {name}: {note.message}" if len(shards_of(part)) == 1 else note.message
            notes.setdefault(note.code, quoted)
    for code, message in notes.items():
        if code != "rows_left_out":
            ledger.note(code, message)
    return ledger


def _merged_metrics(parts: Sequence[Sketch]) -> tuple[MetricSketch, ...]:
    tables = [{folded(m.metric.name): m for m in part.metrics} for part in parts]
    examples = {key: m for table in reversed(tables) for key, m in table.items()}
    return tuple(
        _merged_metric([table.get(key) or _absent(examples[key].metric, table) for table in tables])
        for key in dict.fromkeys(key for table in tables for key in table)
    )


def _absent(metric: Metric, table: Mapping[str, MetricSketch]) -> MetricSketch:
    """A category that a shard never saw: its other categories' units, each with a share of zero."""
    for other in table.values():
        if metric.kind == other.metric.kind == "share" and metric.column == other.metric.column:
            groups = {group: _zeroed(cells) for group, cells in other.groups.items()}
            return MetricSketch(metric, groups, other.is_ratio, terms=other.terms)
    raise DataError(
        f"The sketches have different metrics: only some hold {metric.name!r}. Sketch all with "
        "the same options."
    )


def _zeroed(cells: Cells) -> Cells:
    weights = np.eye(cells.width)
    weights[0, 0] = 0
    return replace(cells.combine(weights), zeros=cells.count)


def _check_caps(first: MetricSketch, parts: Sequence[MetricSketch]) -> None:
    caps = {part.cap for part in parts}
    # A shard of zeros and ones took no cap, and would not have felt this one.
    if len(caps - {None} if (first.cap or 0) >= 1 else caps) > 1:
        shown = ", ".join(sorted("none" if cap is None else f"{cap:g}" for cap in caps))
        raise DataError(
            f"The sketches have different caps on {first.metric.name!r}: {shown}. A percentile "
            "differs from shard to shard, so give --cap one value for all."
        )
    if len({part.floor for part in parts if part.cap is not None}) > 1:
        raise DataError(
            f"The sketches' caps on {first.metric.name!r} have different lower ends. A percentile "
            "differs from shard to shard, so give --cap one range for all, as in -100..500."
        )


def _merged_metric(parts: Sequence[MetricSketch]) -> MetricSketch:
    first = max(parts, key=lambda part: part.cap is not None)
    _check_caps(first, parts)
    uncapped = [part.uncapped or part for part in parts]
    parts = _with_shared_terms(parts)
    forms = {(part.is_ratio, cells.width) for part in parts for cells in part.groups.values()}
    if len(forms) > 1:
        raise DataError(
            f"The sketches hold {first.metric.name!r} in different forms. Make each of them with "
            "finetti sketch, with the same options."
        )
    return replace(
        first,
        terms=parts[0].terms,
        groups=_added_cells([part.groups for part in parts], first.is_ratio),
        uncapped=first.uncapped and _merged_metric(uncapped),
        ranks={},
        is_binary=all(part.is_binary for part in parts),
    )


def _with_shared_terms(parts: Sequence[MetricSketch]) -> Sequence[MetricSketch]:
    """Shards may have seen different categories of a covariate."""
    if len({part.terms for part in parts}) == 1:
        return parts
    units: Counter[Term] = Counter()
    for part in parts:
        for cells in part.by(()).values():
            totals = cells.n * cells.moments()[0][1 + part.is_ratio :]
            units.update({t.key: round(n) for t, n in zip(part.terms, totals, strict=True)})
    terms = shared_terms([part.terms for part in parts], units)
    return [part.with_terms(terms) for part in parts]


def _merged_joint(parts: Sequence[Joint | None]) -> Joint | None:
    first = parts[0]
    if first is None or any(part is None or part.columns != first.columns for part in parts):
        return None
    return Joint(first.columns, _added_cells([part.groups for part in parts if part], False))


def _added_cells(parts: Sequence[Mapping[Group, Cells]], is_ratio: bool) -> dict[Group, Cells]:
    added = _added(parts, Cells.merge)
    return {group: compacted(cells, is_ratio=is_ratio) for group, cells in added.items()}


def _added(parts: Sequence[Mapping[Group, T]], add: Callable[[list[T]], T]) -> dict[Group, T]:
    """The sum of the parts in each of their partitions that all of them can give."""
    parts = [part for part in parts if part]
    found: dict[Group, list[T]] = {}
    for dimensions in partitions(chain(*parts)):
        if all(tables := [collapse(part, dimensions, add) for part in parts]):
            for group, value in chain(*(table.items() for table in tables)):
                found.setdefault(group, []).append(value)
    return {group: add(found[group]) for group in sorted(found)}
