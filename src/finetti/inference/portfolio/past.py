"""Past experiments' lifts as a prior for a new one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from finetti import limits
from finetti.data.engines.backends import fetch_streamed
from finetti.data.header import fitting
from finetti.data.labels import label_text, match_label
from finetti.data.paths import is_path
from finetti.data.read import open_table, patiently
from finetti.data.table import Table, Wanted
from finetti.data.urls import public_name
from finetti.errors import DataError, OptionError
from finetti.inference.effect import Effect, Shrunk
from finetti.inference.portfolio.lifts import PastLifts, few_experiments
from finetti.notes import Note
from finetti.spec.reading import ReadSpec
from finetti.words import listed

_ENDS = ("lift_lower", "lift_median", "lift_upper")
_LABELS = ("experiment", "metric", "decision")
_USUAL_LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class Past:
    """The ``lifts`` of each metric that has any, with ``notes`` on the rest."""

    lifts: Mapping[str, PastLifts]
    notes: tuple[Note, ...]
    settings: Mapping[str, str]

    @classmethod
    def read(cls, source: Any, metrics: Sequence[str], *, any_name: bool = False) -> Past:
        """What ``source``, if there is one, has on these ``metrics``.

        Lifts that name no metric are for the first, and so are a lone metric's if ``any_name``.
        """
        if source is None:
            return NO_PAST
        frame = _read(source)
        names = sorted(set(frame["metric"]) - {None})
        if not names or (any_name and len(names) == 1):
            frame, names = frame.with_columns(metric=pl.lit(metrics[0])), [metrics[0]]
        lifts = {m: found for m in metrics if (found := _learnt(frame, match_label(m, names)))}
        if not lifts:
            raise OptionError(
                f"--past has no sound lifts on {listed(metrics)}. Its metrics are {listed(names)}. "
                "Give the metric the same name in both."
            )
        notes = few_experiments({name: each.experiments for name, each in lifts.items()})
        if without := [name for name in metrics if name not in lifts]:
            message = f"--past has no lifts on {listed(without)}, so nothing is shrunk there."
            notes.append(Note("no_past", message))
        return cls(
            lifts, tuple(notes), {"past": public_name(source) if is_path(source) else "a table"}
        )

    def shrunk(self, effect: Effect, level: float) -> Effect:
        """An overall effect with its lift shrunk, if its metric has a past."""
        if effect.segment is not None or effect.metric not in self.lifts:
            return effect
        estimate = self.lifts[effect.metric].shrunk(effect.lift, level) if effect.lift else None
        return replace(
            effect,
            shrunk=Shrunk("lift", estimate, differs=False) if estimate else None,
            uncapped=effect.uncapped and self.shrunk(effect.uncapped, level),
        )


NO_PAST = Past({}, (), {})


def _learnt(frame: pl.DataFrame, metric: str | None) -> PastLifts | None:
    rows = frame.filter(pl.col("metric") == pl.lit(metric or "\0"))
    ends, levels = rows.select(pl.col(_ENDS).cast(float)).to_numpy(), rows["level"].to_numpy()
    return PastLifts.of(rows["experiment"].to_list(), ends, levels)


def _read(source: Any) -> pl.DataFrame:
    """The rows that have a lift and a verdict, with every column filled in."""
    source = source.to_polars() if getattr(source, "command", None) == "portfolio" else source

    def ask(header: Sequence[str]) -> Wanted:
        labels = tuple(name for name in _LABELS if fitting(name, header))
        return Wanted(labels, numbers=(*_ENDS, "level"), optional=frozenset({"level"}))

    try:
        with open_table(source, ask, ReadSpec()) as table:
            frame = patiently(_fetched, table)
    except (DataError, OptionError) as error:
        raise DataError(f"--past needs lifts as portfolio --csv writes them. {error}") from error
    limits.PORTFOLIO_EFFECTS.check(frame.height, "--past")
    labels = {name: [*map(_unescaped, frame[name])] for name in _LABELS if name in frame}
    frame = frame.with_columns(
        *(pl.Series(name, labels.get(name, [None] * len(frame)), pl.String) for name in _LABELS),
        level=pl.col("level").fill_null(_USUAL_LEVEL) if "level" in frame else _USUAL_LEVEL,
    ).with_columns(pl.col("experiment").fill_null(pl.int_range(pl.len()).cast(pl.String) + "\0"))
    frame = frame.filter(pl.col("decision").ne_missing("withheld")).fill_nan(None)
    return _checked(frame.filter(pl.any_horizontal(pl.col(_ENDS).is_not_null())))


def _fetched(table: Table) -> pl.DataFrame:
    return fetch_streamed(table.frame.head(limits.PORTFOLIO_EFFECTS.most + 1))


def _unescaped(cell: object) -> str | None:
    """A label without the quote that keeps a spreadsheet from running it."""
    text = label_text(cell)
    return text[1:] if text and text.startswith(("'=", "'+", "'-", "'@")) else text


def _checked(frame: pl.DataFrame) -> pl.DataFrame:
    lower, median, upper, level = frame.select(pl.col(*_ENDS, "level").cast(float)).to_numpy().T
    sound = (
        (lower <= median) & (median <= upper) & (np.maximum(-lower, upper) < limits.LARGEST_VALUE)
    )
    if (bad := np.flatnonzero(~(sound & (level > 0) & (level < 1)))).size:
        raise DataError(
            f"--past has a row with {frame.select(*_ENDS, 'level').row(bad[0], named=True)}. The "
            "three lifts must be numbers in rising order, and the level a share such as 0.95."
        )
    return frame
