"""A table of buyers alone: the other units of each arm count as zero."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from finetti.data.labels import match_label
from finetti.errors import DataError, OptionError
from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group
from finetti.sketching.model import MetricSketch, Sketch
from finetti.words import listed


def with_visitors(sketch: Sketch, visitors: Mapping[object, int]) -> Sketch:
    """The sketch with as many units of zeros as bring each arm up to its number of visitors."""
    sizes = {match_label(arm, sketch.arms) or str(arm).strip(): n for arm, n in visitors.items()}
    if lacking := [arm for arm in sketch.arms if arm not in sizes]:
        raise OptionError(f"--visitors gives no number for {listed(lacking)}. Name every arm.")
    for arm, n in sketch.units.items():
        if n > sizes[arm]:
            raise DataError(
                f"--visitors gives {arm!r} {sizes[arm]:,} units, but the table has {n:,}. Count "
                "the buyers among the visitors; if a buyer has several rows, give --unit."
            )
    added = {Group(arm): n - sketch.units.get(arm, 0) for arm, n in sorted(sizes.items())}
    joint = sketch.joint and replace(sketch.joint, groups=_with_zeros(sketch.joint.groups, added))
    note = Note("visitors", f"The {sum(added.values()):,} visitors with no row count as zero.")
    return replace(
        sketch,
        metrics=tuple(_metric_with_zeros(each, added) for each in sketch.metrics),
        sizes={Group(arm): n for arm, n in sorted(sizes.items())},
        joint=joint,
        notes=(*sketch.notes, note),
    )


def _metric_with_zeros(sketched: MetricSketch, added: Mapping[Group, int]) -> MetricSketch:
    if sketched.metric.kind == "quantile":
        raise OptionError(
            f"--visitors cannot go with the quantile {sketched.metric.name!r}. For the buyers' own "
            "quantile, leave --visitors out."
        )
    uncapped = sketched.uncapped and _metric_with_zeros(sketched.uncapped, added)
    return replace(sketched, groups=_with_zeros(sketched.groups, added), uncapped=uncapped)


def _with_zeros(groups: Mapping[Group, Cells], added: Mapping[Group, int]) -> dict[Group, Cells]:
    width = max((cells.width for cells in groups.values()), default=1)
    zeros = {g: Cells.of_values(np.zeros((1, width)), [n]) for g, n in added.items() if n}
    parts = {g: [each[g] for each in (groups, zeros) if g in each] for g in added}
    return {group: Cells.merge(each) for group, each in parts.items() if each}
