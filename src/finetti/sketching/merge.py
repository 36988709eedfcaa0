"""Many sketches to one: shards of an experiment are added, and experiments are kept apart."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from finetti.data.labels import fold_spellings
from finetti.errors import DataError, OptionError
from finetti.sketching.cells import Cells
from finetti.sketching.compact import compacted
from finetti.sketching.ledger import Ledger
from finetti.sketching.model import Group, Joint, MetricSketch, Sketch
from finetti.spec.metric import Metric
from finetti.words import folded, listed

Key = TypeVar("Key", str, Group)

# The options that change what a metric means.
_SHARED_SETTINGS = ("metrics", "unit", "cluster", "by", "adjust", "cap", "missing", "events")
_FEW_BINS = 8


def merge_sketches(sketches: Sequence[Sketch], names: Sequence[str]) -> Sketch:
    """The sketch of all the units in ``sketches``, which messages call by their ``names``."""
    if len(sketches) == 1:
        return sketches[0]
    _check_distinct(sketches, names)
    for sketch, name in zip(sketches, names, strict=True):
        check_mergeable((sketched.metric for sketched in sketch.metrics), sketch.settings)
        _check_alike(sketches[0], sketch, f"{names[0]} and {name}")
    experiments = sorted({name for sketch in sketches for name in sketch.experiments})
    parts = _with_shared_labels(sketches, prefixed=len(experiments) > 1)
    ledger = _account(parts, names)
    units = sum((Counter(part.units) for part in parts), Counter[str]())
    return Sketch(
        metrics=_merged_metrics(parts),
        units=dict(sorted(units.items())),
        rows=ledger.row_count(),
        settings=sketches[0].settings,
        units_in_two_arms=ledger.units_in_two_arms,
        notes=ledger.all_notes(),
        joint=_merged_joint([part.joint for part in parts]),
        experiments=tuple(experiments),
        shards=tuple(sorted(shard for sketch in sketches for shard in shards_of(sketch))),
    )


def check_mergeable(metrics: Iterable[Metric], settings: Mapping[str, Any]) -> None:
    """Refuse a quantile over clusters, whose bins say nothing of the clusters."""
    quantiles = [metric.name for metric in metrics if metric.kind == "quantile"]
    if quantiles and settings.get("cluster"):
        raise OptionError(
            f"With --cluster, {listed(quantiles)} needs the rows, so it cannot be saved or merged. "
            "Leave it out of the sketch, and analyse it from the rows."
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


def shards_of(sketch: Sketch, source: str = "") -> tuple[str, ...]:
    """The fingerprints of the scans in a sketch, made from its contents if it has none yet.

    Rounding lets two scans of the same rows agree. The ``source`` tells apart shards of so few
    values that they may happen to hold the same counts; any others that agree are copies.
    """
    if sketch.shards:
        return sketch.shards
    is_coarse = all(
        len(cells.count) <= _FEW_BINS for each in sketch.metrics for cells in each.groups.values()
    )
    facts: list[object] = [source if is_coarse else "", sketch.experiments, sketch.rows.read]
    for sketched in sorted(sketch.metrics, key=lambda sketched: sketched.metric.name):
        for group, cells in sorted(sketched.groups.items()):
            mean, comoment = cells.moments()
            facts += [group, cells.n, f"{mean[0]:.9g} {comoment[0, 0]:.9g}"]
    return (hashlib.sha256(repr(facts).encode()).hexdigest()[:16],)


def _check_distinct(sketches: Sequence[Sketch], names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for sketch, name in zip(sketches, names, strict=True):
        shards = shards_of(sketch)
        if twice := next((seen[shard] for shard in shards if shard in seen), None):
            raise DataError(
                f"{twice} and {name} hold the same sketch, whose units would be counted twice. "
                "Give each sketch once, alone or inside a merge."
            )
        seen |= dict.fromkeys(shards, name)


def _check_alike(first: Sketch, other: Sketch, both: str) -> None:
    if bool(first.experiments) != bool(other.experiments):
        raise DataError(
            f"Only one of {both} names its experiment, so they may not be shards of one. Name the "
            "other with: finetti sketch FILE --name NAME -o NEW_FILE"
        )
    one_experiment = first.experiments == other.experiments and len(first.experiments) < 2
    for option in (*_SHARED_SETTINGS, *(["arm"] if one_experiment else [])):
        ours, theirs = first.settings.get(option), other.settings.get(option)
        if setting_key(option, ours) != setting_key(option, theirs):
            raise DataError(
                f"{both} have different {'metrics' if option == 'metrics' else f'--{option}'}: "
                f"{ours!r} and {theirs!r}. Sketch both with the same options."
            )


def setting_key(option: str, value: Any) -> object:
    """What two ways of writing one setting have in common."""
    if option == "events":
        return value is not None
    if isinstance(value, list):
        keys = [folded(each) for each in value]
        return sorted(keys) if option == "metrics" else keys
    return folded(value) if isinstance(value, str) else value


def _with_shared_labels(sketches: Sequence[Sketch], *, prefixed: bool) -> list[Sketch]:
    """Spell each label one way in all the sketches, and put the experiment before each arm."""
    prefixes = [
        f"{sketch.experiments[0]}/" if prefixed and len(sketch.experiments) == 1 else ""
        for sketch in sketches
    ]
    arms: dict[str, Counter[str]] = {}
    for sketch, prefix in zip(sketches, prefixes, strict=True):
        for arm, units in sketch.units.items():
            experiment, _, own = (prefix + arm).partition("/") if prefixed else ("", "", arm)
            arms.setdefault(f"{experiment}/" if prefixed else "", Counter())[own] += units
    arm_of = {
        prefix + arm: prefix + label
        for prefix, own in arms.items()
        for arm, label in fold_spellings(own)[0].items()
    }
    segment_of = fold_spellings(Counter(s for sketch in sketches for s in sketch.segments))[0]
    return [
        _relabelled(sketch, {arm: arm_of[prefix + arm] for arm in sketch.units}, segment_of)
        for sketch, prefix in zip(sketches, prefixes, strict=True)
    ]


def _relabelled(sketch: Sketch, arms: Mapping[str, str], segments: Mapping[str, str]) -> Sketch:
    def by_arm(values: Mapping[str, Any]) -> dict[str, Any]:
        return {arms[arm]: value for arm, value in values.items()}

    def renamed(sketched: MetricSketch) -> MetricSketch:
        groups = {
            Group(arms[arm], segment and segments[segment]): cells
            for (arm, segment), cells in sketched.groups.items()
        }
        uncapped = sketched.uncapped and renamed(sketched.uncapped)
        return replace(sketched, groups=groups, whole=by_arm(sketched.whole), uncapped=uncapped)

    return replace(
        sketch,
        metrics=tuple(map(renamed, sketch.metrics)),
        units=by_arm(sketch.units),
        joint=sketch.joint and replace(sketch.joint, arms=by_arm(sketch.joint.arms)),
    )


def _account(parts: Sequence[Sketch], names: Sequence[str]) -> Ledger:
    """The shards' counts added up. Their other notes quote one shard, so one of a kind is kept."""
    ledger = Ledger()
    notes: dict[str, str] = {}
    for part, name in zip(parts, names, strict=True):
        ledger.add(Ledger(part.rows.read, Counter(part.rows.left_out), [], part.units_in_two_arms))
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
            groups, whole = _each(other.groups, _zeroed), _each(other.whole, _zeroed)
            return MetricSketch(metric, groups, other.is_ratio, whole)
    raise DataError(
        f"The sketches have different metrics: only some hold {metric.name!r}. Sketch all with "
        "the same options."
    )


def _zeroed(cells: Cells) -> Cells:
    weights = np.eye(cells.width)
    weights[0, 0] = 0
    return replace(cells.combine(weights), zeros=cells.count)


def _each(cells: Mapping[Key, Cells], change: Callable[[Cells], Cells]) -> dict[Key, Cells]:
    return {key: change(part) for key, part in cells.items()}


def _merged_metric(parts: Sequence[MetricSketch]) -> MetricSketch:
    first = max(parts, key=lambda part: part.cap is not None)
    caps = {part.cap for part in parts}
    # A shard of zeros and ones took no cap, and would not have felt this one.
    if len(caps - {None} if (first.cap or 0) >= 1 else caps) > 1:
        shown = ", ".join(sorted("none" if cap is None else f"{cap:g}" for cap in caps))
        raise DataError(
            f"The sketches have different caps on {first.metric.name!r}: {shown}. A percentile "
            "differs from shard to shard, so give --cap one value for all."
        )
    forms = {(part.is_ratio, cells.width) for part in parts for cells in part.groups.values()}
    if len(forms) > 1:
        raise DataError(
            f"The sketches hold {first.metric.name!r} in different forms. Make each of them with "
            "finetti sketch, with the same options."
        )
    spanned = {arm for part in parts for arm in part.whole}
    wholes = [{arm: c for arm in spanned if (c := part.cells(arm)) is not None} for part in parts]
    uncapped = [part.uncapped or part for part in parts]
    return replace(
        first,
        groups=_added([part.groups for part in parts], first.is_ratio),
        whole=_added(wholes, first.is_ratio),
        uncapped=first.uncapped and _merged_metric(uncapped),
        ranks={},
        is_binary=all(part.is_binary for part in parts),
    )


def _merged_joint(parts: Sequence[Joint | None]) -> Joint | None:
    first = parts[0]
    if first is None or any(part is None or part.columns != first.columns for part in parts):
        return None
    return Joint(first.columns, _added([part.arms for part in parts if part], False))


def _added(parts: Sequence[Mapping[Key, Cells]], is_ratio: bool) -> dict[Key, Cells]:
    return {
        key: compacted(Cells.merge(part[key] for part in parts if key in part), is_ratio=is_ratio)
        for key in sorted({key for part in parts for key in part})
    }
