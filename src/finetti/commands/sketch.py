"""The ``sketch`` command: summarise rows once, or merge summaries, and save the result."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from finetti.commands.decorator import command
from finetti.commands.result import Result
from finetti.data.output import check_output, write_whole
from finetti.data.paths import is_path
from finetti.data.urls import is_url
from finetti.records import plain
from finetti.sketching import model
from finetti.sketching.build import build_sketch
from finetti.sketching.groups import label_in
from finetti.sketching.saved.fingerprints import shards_of
from finetti.sketching.saved.merge import check_saveable, named
from finetti.sketching.saved.store import VERSION, to_bytes
from finetti.spec.commands import SketchSpec


@dataclass(frozen=True)
class Holding:
    """What a sketch holds of one metric in one arm."""

    metric: str
    arm: str
    n: int
    segments: int
    bins: int
    cap: float | None
    floor: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Sketch(model.Sketch, Result):
    """A sketch, which any command takes in place of rows. ``output`` is where it was saved."""

    output: str | None = None

    command = "sketch"
    records = "contents"

    @property
    def contents(self) -> tuple[Holding, ...]:
        """A record for each metric and arm."""
        return tuple(
            Holding(
                metric=each.name,
                arm=arm,
                n=round(cells.n),
                segments=sum(
                    g.arm == arm and bool(label_in(g.place, "segment")) for g in each.groups
                ),
                bins=len(cells.count),
                cap=each.cap,
                floor=each.floor,
            )
            for each in self.side_by_side().metrics
            for arm in self.arms
            if (cells := each.cells(arm)) is not None
        )

    def to_dict(self) -> dict[str, Any]:
        """What the sketch holds, without its bins."""
        names = ("output", "experiments", "units", "contents", "rows", "notes", "settings")
        shown = {name: plain(getattr(self, name)) for name in names}
        return {"version": VERSION, "shards": len(self.shards), **shown}


@command(SketchSpec)
def sketch(data: Any, spec: SketchSpec) -> Sketch:
    """Summarise rows as a sketch, or merge sketches.

    Parameters
    ----------
    data
        Rows in any form, a summary table, or sketches and sketch files to merge. The shards of
        one experiment must hold different units.

    Examples
    --------
    >>> monday = sketch({"old": [0, 5, 0], "new": [9, 0]}, metrics="spend")
    >>> tuesday = sketch({"old": [7], "new": [0, 0, 4]}, metrics="spend")
    >>> sketch([monday, tuesday]).units
    {'new': 5, 'old': 4}
    """
    name, output = spec.name, spec.output
    inputs = [data, *(source.data for source in spec.events.values())]
    if output is not None:
        check_output(output, "sketch", inputs)
    built = named(build_sketch(data, spec, joint=True, mergeable=True), name)
    check_saveable(built)
    built = replace(built, shards=shards_of(built, _file_names(data)))
    if output is not None:
        write_whole(output, to_bytes(built), "sketch", inputs)
    parts = {field.name: getattr(built, field.name) for field in fields(model.Sketch)}
    return Sketch(**parts, output=None if output is None else os.fspath(output))


def _file_names(data: Any) -> str:
    sources = data if isinstance(data, list | tuple) else [data]
    return repr(sorted(Path(each).name for each in sources if is_path(each) and not is_url(each)))
