"""A fingerprint of each scan in a sketch, so that none is merged twice."""

import hashlib
from collections import namedtuple
from collections.abc import Mapping, Sequence

from finetti.errors import DataError
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group, partitions
from finetti.sketching.model import MetricSketch, Sketch

_FEW_BINS = 8
# Stored fingerprints hash this tuple's repr, so its names must stay as they are.
_Fingerprinted = namedtuple("Group", "arm segment")  # type: ignore[name-match]


def shards_of(sketch: Sketch, source: str = "") -> tuple[str, ...]:
    """The fingerprints of the scans in a sketch, made from its contents if it has none yet.

    Rounding lets two scans of the same rows agree. The ``source`` tells apart shards of so few
    values that they may happen to hold the same counts; any others that agree are copies.
    """
    if sketch.shards:
        return sketch.shards
    is_coarse = all(
        len(cells.count) <= _FEW_BINS for each in sketch.metrics for cells in _finest(each).values()
    )
    facts: list[object] = [source if is_coarse else "", sketch.experiments, sketch.rows.read]
    for sketched in sorted(sketch.metrics, key=lambda sketched: sketched.metric.name):
        for group, cells in sorted(_finest(sketched).items()):
            mean, comoment = cells.moments()
            labels = "/".join(label for _, label in group.place) or None
            facts += [
                _Fingerprinted(group.arm, labels),
                cells.n,
                f"{mean[0]:.9g} {comoment[0, 0]:.9g}",
            ]
    return (hashlib.sha256(repr(facts).encode()).hexdigest()[:16],)


def _finest(sketched: MetricSketch) -> Mapping[Group, Cells]:
    return sketched.by(partitions(sketched.groups)[-1]) if sketched.groups else {}


def check_distinct(sketches: Sequence[Sketch], names: Sequence[str]) -> None:
    """Refuse a scan that is in two of the sketches."""
    seen: dict[str, str] = {}
    for sketch, name in zip(sketches, names, strict=True):
        shards = shards_of(sketch)
        if twice := next((seen[shard] for shard in shards if shard in seen), None):
            raise DataError(
                f"{twice} and {name} hold the same sketch, whose units would be counted twice. "
                "Give each sketch once, alone or inside a merge."
            )
        seen |= dict.fromkeys(shards, name)
