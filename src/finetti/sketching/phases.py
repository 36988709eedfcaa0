"""A ramp's phases as strata, for a sketch that knows each unit's day of first exposure."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from finetti.sketching.groups import DAY, EXPERIMENT, PHASE, Group, across, collapse, label_in
from finetti.sketching.model import Sketch
from finetti.stats.phases import phase_starts


def with_phases(sketch: Sketch) -> Sketch:
    """The sketch with `PHASE` in every place, if its split changed from one day to another.

    Each of several experiments has phases of its own.
    """
    dimensions = across(sketch.sizes)
    if DAY not in dimensions or PHASE in dimensions:
        return sketch
    experiments: dict[str | None, dict[str, dict[str, int]]] = {}
    for (arm, place), n in collapse(sketch.sizes, dimensions & {DAY, EXPERIMENT}, sum).items():
        days = experiments.setdefault(label_in(place, "experiment"), {})
        days.setdefault(dict(place)[DAY], {})[arm] = n
    phases = {name: _phase_of_each(days) for name, days in experiments.items()}
    if all(len(set(each.values())) == 1 for each in phases.values()):
        return sketch

    def phased(group: Group) -> Group:
        phase = phases[label_in(group.place, "experiment")][dict(group.place)[DAY]]
        return group.within({PHASE: phase})

    return sketch.regrouped(phased)


def time_order(label: str) -> tuple[float, str]:
    """A key for days or phases, whose labels are ISO times or plain numbers.

    >>> sorted(["10", "9.5"], key=time_order)
    ['9.5', '10']
    """
    try:
        return float(label), ""
    except ValueError:
        return -np.inf, label


def _phase_of_each(days: Mapping[str, Mapping[str, int]]) -> dict[str, str]:
    """For each day, the first day of its phase."""
    order, arms = sorted(days, key=time_order), sorted({a for row in days.values() for a in row})
    starts = phase_starts(np.array([[days[day].get(arm, 0) for arm in arms] for day in order]))
    ends = [*starts[1:], len(order)]
    return {day: order[a] for a, b in zip(starts, ends, strict=True) for day in order[a:b]}
