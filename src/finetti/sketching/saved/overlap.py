"""A small sample of a sketch's ids, by which a merge can tell that shards share units.

Ids have one order, which looks random, and a sample is the first few in it. So two samples hold the
same id whenever their shards do, up to where the shorter one ends. Ids that end in more of
``_ENDING`` come first, so that an engine need only give up those, and then the order is by hash.
"""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import Frame, fetch_streamed
from finetti.errors import DataError
from finetti.sketching.model import Sketch
from finetti.sketching.prepare.ids import as_text

# Saved sketches rely on these three, and on `_mark`.
SAMPLE_SIZE = 512
_ENDING = "648205937"
_HASH_DIGITS = 11

# Ids that seldom end in a digit, such as addresses, are sampled from so many, in their own order.
_MOST_FETCHED = 200_000
_MATERIAL = 0.01


def with_id_sample(sketch: Sketch, frame: Frame, column: str) -> Sketch:
    """The sketch with the marks of the first ids in ``column``, which names its units."""
    units = sum(sketch.units.values())
    ids = as_text(frame.select(column), column, column).filter(~nw.col(column).is_null())
    found: list[str] = []
    deepest = min(int(math.log10(max(units / SAMPLE_SIZE, 1))), len(_ENDING))
    for digits in range(deepest, -1, -1):
        some = ids.filter(nw.col(column).str.ends_with(_ENDING[-digits:])) if digits else ids
        distinct = some.group_by(column).agg(finetti_rows=nw.len()).select(column)
        found = fetch_streamed(distinct.sort(column).head(_MOST_FETCHED))[column].to_list()
        if len(found) >= SAMPLE_SIZE:
            break
    return replace(sketch, id_samples={"": _first(map(_mark, found))})


def merged_samples(sketches: Sequence[Sketch], names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each experiment's sample, unless its shards share more than a few units."""
    shards: dict[str, list[tuple[str, Sequence[str]]]] = {}
    for sketch, name in zip(sketches, names, strict=True):
        for experiment, marks in sketch.id_samples.items():
            own = experiment or "".join(sketch.experiments)
            shards.setdefault(own, []).append((name, marks))
    for each in shards.values():
        _refuse_overlap(each)
    is_one = len({name for sketch in sketches for name in sketch.experiments}) < 2
    return {
        "" if is_one else own: _first(mark for _, marks in each for mark in marks)
        for own, each in shards.items()
    }


def _mark(text: str) -> str:
    lacking = next(at for at in range(len(_ENDING) + 1) if text.endswith(_ENDING[at:]))
    return f"{lacking}{hashlib.sha256(text.encode()).hexdigest()[:_HASH_DIGITS]}"


def _first(marks: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(marks))[:SAMPLE_SIZE])


def _refuse_overlap(shards: Sequence[tuple[str, Sequence[str]]]) -> None:
    end = min((marks[-1] for _, marks in shards if len(marks) == SAMPLE_SIZE), default="z")
    seen = Counter(mark for _, marks in shards for mark in marks if mark <= end)
    shared = [mark for mark, copies in seen.items() if copies > 1]
    if shared and (extra := seen.total() / len(seen) - 1) >= _MATERIAL:
        one, other, *_ = (name for name, marks in shards if shared[0] in marks)
        raise DataError(
            f"{one} and {other} share units, which would be counted more than once: the merge "
            f"would have about {extra:.0%} too many. Shard by unit and not by day, or sketch all "
            "the rows at once. If they are different experiments, give each its --name."
        )
