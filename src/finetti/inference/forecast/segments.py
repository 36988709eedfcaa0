"""What part of a future population each segment is."""

from __future__ import annotations

from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Place
from finetti.sketching.model import MetricSketch

SEGMENT_SHARES = Note(
    "segment_shares",
    "Each segment has the share of the population that it has of the experiment. Its figures rest "
    "on its own units alone, so they need not add up to the whole, and the best-looking segments "
    "are partly lucky.",
)


def units_in(metric: MetricSketch, place: Place, units: int) -> int:
    """How many of so many future ``units`` lie in ``place``; at least one."""
    arms = {group.arm for group in metric.groups}

    def size(cells: Cells | None) -> float:
        """A ratio's population counts its denominator."""
        return cells.n * (cells.moments()[0][1] if metric.is_ratio else 1) if cells else 0.0

    part, whole = (sum(size(metric.cells(arm, each)) for arm in arms) for each in (place, ()))
    return max(round(units * part / whole), 1) if place and whole else units
