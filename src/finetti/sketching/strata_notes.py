"""What a readout says of strata: which were used, which were left out, and what a ramp costs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from finetti.notes import Note
from finetti.sketching.groups import PHASE, Dimension, across, collapse
from finetti.sketching.model import Sketch
from finetti.sketching.phases import time_order
from finetti.sketching.strata import Strata, strata_of
from finetti.words import listed

_CODES = ("ramp", "stratified", "strata_left_out", "thin_phases")
_NAMED = 4
# Early phases are worth a word if the intervals would be this much narrower without them.
_MUCH_NARROWER = 0.25


def with_strata_notes(sketch: Sketch) -> Sketch:
    """The sketch with the notes on its strata, in place of any that it had."""
    others = (note for note in sketch.notes if note.code not in _CODES)
    dimensions = across(sketch.sizes, "stratum") if len(sketch.experiments) < 2 else frozenset()
    if not dimensions:
        return replace(sketch, notes=tuple(others))
    return replace(sketch, notes=(*_notes(sketch, dimensions), *others))


def left_out(strata: Strata) -> Note:
    """The note for strata that lack an arm."""
    message = (
        f"Strata that lack an arm are left out: {strata.left_out:,} of "
        f"{strata.left_out + len(strata.places):,}, with {strata.units_left_out:,} units."
    )
    if len(strata.units) > 2:
        rarest = max(strata.lacking, key=strata.lacking.__getitem__)
        message += f" Without the arm {rarest!r}, which --where can leave out, more would be used."
    return Note("strata_left_out", message)


def _notes(sketch: Sketch, dimensions: frozenset[Dimension]) -> Iterator[Note]:
    weighted = "The observed values and the effects weigh each by its share of the units."
    sizes = collapse(sketch.sizes, [PHASE], sum) if PHASE in dimensions else {}
    phases = strata_of(sizes).get(())
    starts = sorted({start for _, ((_, start),) in sizes}, key=time_order)
    if phases and len(starts) > 1:
        yield Note(
            "ramp",
            f"The split changed at {', '.join(starts[1 : _NAMED + 1])}"
            f"{' and later' * (len(starts) > _NAMED + 1)}, so arms are compared within each phase. "
            f"{weighted} Units lost from one arm would look the same, so check that these are "
            "changes that you made.",
        )
        yield from _thin_phases(phases)
    if columns := sorted(dimension.name for dimension in dimensions - {PHASE}):
        message = f"Arms are compared within the strata of {listed(columns)}. {weighted}"
        yield Note("stratified", message)
    lacking: dict[Note, list[str]] = {}
    for metric in sketch.metrics:
        if (strata := metric.strata()) and strata.left_out:
            lacking.setdefault(left_out(strata), []).append(metric.metric.name)
    for note, names in lacking.items():
        subject = "" if len(names) == len(sketch.metrics) else f"{', '.join(names)}: "
        yield replace(note, message=subject + note.message)


def _thin_phases(phases: Strata) -> Iterator[Note]:
    """A phase with few units in one arm weighs as much as any other, which costs precision."""
    if len(phases.places) < 2:
        return
    starts = [label for ((_, label),) in phases.places]
    latest_first = sorted(range(len(starts)), key=lambda at: time_order(starts[at]), reverse=True)
    weights = phases.weights[latest_first]
    noise = sum(1 / units for units in phases.units.values()) * phases.weights**2
    variances = np.asarray(noise)[latest_first].cumsum() / weights.cumsum() ** 2
    gain = 1 - math.sqrt(variances.min() / variances[-1])
    if gain > _MUCH_NARROWER:
        yield Note(
            "thin_phases",
            f"Before {starts[latest_first[variances.argmin()]]} an arm had few units, which count "
            f"for many. Without the units exposed until then, intervals would be about {gain:.0%} "
            "narrower.",
        )
