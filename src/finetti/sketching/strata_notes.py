"""What a readout says of strata: which were used, and which were left out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from finetti.notes import Note
from finetti.sketching.groups import EXPERIMENT, PHASE, across, collapse, label_in
from finetti.sketching.model import Sketch
from finetti.sketching.phases import time_order
from finetti.sketching.strata import Strata
from finetti.words import listed

_CODES = ("ramp", "stratified", "strata_left_out")
_NAMED = 4


def with_strata_notes(sketch: Sketch) -> Sketch:
    """The sketch with the notes on its strata, in place of any that it had."""
    others = (note for note in sketch.notes if note.code not in _CODES)
    dimensions = across(sketch.sizes, "stratum")
    notes = list(_of_ramps(sketch)) if PHASE in dimensions else []
    if columns := sorted(dimension.name for dimension in dimensions - {PHASE}):
        message = (
            f"Arms are compared within the strata of {listed(columns)}. The observed values and "
            "the effects weigh each by its share of the units."
        )
        notes.append(Note("stratified", message))
    return replace(sketch, notes=(*notes, *(_of_lacking(sketch) if dimensions else ()), *others))


def left_out(*found: Strata) -> Note:
    """The note for strata that lack an arm, in one place or several."""
    lacking = sum(strata.left_out for strata in found)
    message = (
        f"Strata that lack an arm are left out: {lacking:,} of "
        f"{lacking + sum(len(strata.places) for strata in found):,}, with "
        f"{sum(strata.units_left_out for strata in found):,} units."
    )
    if len(found) == 1 and len(found[0].units) > 2:
        rarest = max(found[0].lacking, key=found[0].lacking.__getitem__)
        message += f" Without the arm {rarest!r}, which --where can leave out, more would be used."
    return Note("strata_left_out", message)


def _of_lacking(sketch: Sketch) -> Iterator[Note]:
    several = [((EXPERIMENT, name),) for name in sketch.experiments]
    lacking: dict[Note, list[str]] = {}
    for metric in sketch.metrics:
        found = list(filter(None, map(metric.strata, several if len(several) > 1 else [()])))
        if any(strata.left_out for strata in found):
            lacking.setdefault(left_out(*found), []).append(metric.metric.name)
    for note, names in lacking.items():
        subject = "" if len(names) == len(sketch.metrics) else f"{', '.join(names)}: "
        yield replace(note, message=subject + note.message)


def _of_ramps(sketch: Sketch) -> Iterator[Note]:
    is_portfolio = len(sketch.experiments) > 1
    sizes = collapse(sketch.sizes, [PHASE, *[EXPERIMENT] * is_portfolio], sum)
    starts: dict[str | None, set[str]] = {}
    for _, place in sizes:
        starts.setdefault(label_in(place, "experiment"), set()).add(dict(place)[PHASE])
    ramps = {name: sorted(own, key=time_order)[1:] for name, own in starts.items() if len(own) > 1}
    if not ramps:
        return
    if is_portfolio:
        when = f"in {listed(sorted(map(str, ramps)))}"
    else:
        when = f"at {', '.join(ramps[None][:_NAMED])}" + " and later" * (len(ramps[None]) > _NAMED)
    yield Note(
        "ramp",
        f"The split changed {when}, so arms are compared within each phase. The observed values "
        "and the effects weigh each by its precision, so a lopsided one counts for less. Units "
        "lost from one arm would look the same, so check that these are changes that you made.",
    )
