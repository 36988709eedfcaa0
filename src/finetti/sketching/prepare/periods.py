"""When each unit was first exposed, as dimensions: its day, and the phase of any ramp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from finetti import limits
from finetti.sketching.groups import DAY, PHASE, Dimension
from finetti.sketching.prepare.clock import EPOCH, unix_second
from finetti.sketching.prepare.job import Job
from finetti.sketching.scan.dialects import with_looked_up
from finetti.sketching.scan.query import Frame, fetch_streamed
from finetti.sketching.scan.ranks import Coded
from finetti.stats.phases import phase_starts

_FIRST = "first_exposed"
_MOMENT = nw.col(_FIRST)
_NOWHERE = nw.lit(None, nw.Int32)
_SECONDS = {"1d": 86_400, "1h": 3_600, "1m": 60, "1s": 1}
# With fewer slots than this, finer ones are tried, for a test may ramp within hours.
_ENOUGH_SLOTS = 48
# Numbers of no known unit are cut into at most this many slots.
_NUMBERED_SLOTS = 2_000
_DATES_AS_NUMBERS = 19_000_101, 21_001_231


@dataclass(frozen=True)
class _Ruler:
    """Cuts times into slots. They are timestamps, or numbers with a ``second`` or a ``step``."""

    second: int | None = None
    step: float | None = None

    @classmethod
    def of(cls, frame: Frame) -> _Ruler:
        if frame.collect_schema()[_FIRST].is_temporal():
            return cls()
        ends = fetch_streamed(frame.select(low=_MOMENT.min(), high=_MOMENT.max())).row(0)
        low, high = (float(end or 0) for end in ends)
        if second := unix_second(high):
            return cls(second=second)
        if _DATES_AS_NUMBERS[0] <= low <= high <= _DATES_AS_NUMBERS[1]:
            return cls(step=1.0)
        span = high - low if 0 < high - low < math.inf else 1.0
        return cls(step=10.0 ** math.ceil(math.log10(span / _NUMBERED_SLOTS)))

    def slot(self, grain: str) -> nw.Expr:
        """A value that grows with the time, and is the same throughout a slot."""
        if self.step or self.second:
            return (_MOMENT.cast(nw.Float64) / self._width(grain)).floor()
        if grain != "1d":
            return _MOMENT.dt.truncate(grain)
        parts = _MOMENT.dt.year(), _MOMENT.dt.month(), _MOMENT.dt.day()
        year, month, day = (part.cast(nw.Int32) for part in parts)
        return year * 10_000 + month * 100 + day

    def names(self, grain: str, slots: Sequence[Any], firsts: Sequence[Any]) -> list[str]:
        """The start of each slot, to no more digits than they need, given its first time."""
        if self.step:
            starts = [slot * self._width(grain) for slot in slots] if grain == "1d" else firsts
            return [f"{float(start):.15g}" for start in starts]
        if self.second:
            slots = [EPOCH + timedelta(seconds=slot * _SECONDS[grain]) for slot in slots]
        elif grain == "1d":
            slots = [datetime(slot // 10_000, slot // 100 % 100, slot % 100) for slot in slots]
        texts = [slot.isoformat(" ")[:19] for slot in slots]
        for ending in (" 00:00:00", ":00"):
            if all(text.endswith(ending) for text in texts):
                return [text.removesuffix(ending) for text in texts]
        return texts

    def _width(self, grain: str) -> float:
        if self.step:
            return max(self.step, 1.0) if grain == "1d" else self.step
        return float(_SECONDS[grain] * (self.second or 1))


def with_periods(
    job: Job, frame: Frame, experiments: Coded | None
) -> tuple[Frame, dict[Dimension, Coded]]:
    """The units with a column for each dimension of time that they need.

    A steady split needs none. A sketch that will be merged keeps its days, since only the whole
    can show a ramp.
    """
    time, keeping = "start" if job.spec.unit else "time", job.recipe.keeping
    if time not in frame.collect_schema():
        return frame, {}
    apart = [experiments.column] if experiments else []
    if job.spec.cluster:
        randomized = frame.group_by(*apart, "cluster", "arm").agg(nw.col(time).min().alias(_FIRST))
        timed = frame.join(randomized.drop("arm"), on=[*apart, "cluster"], how="left")
    else:
        randomized = timed = frame.with_columns(nw.col(time).alias(_FIRST))
    weight = nw.col("count").sum() if job.spec.count and not job.spec.cluster else nw.len()
    counter, found = _Counter(randomized, weight, _Ruler.of(randomized)), {}
    if keeping.mergeable:
        timed, found[DAY] = _with_days(timed, counter)
    if not keeping.mergeable:
        ramp = _with_ramps(timed, counter, apart[0]) if apart else _with_ramp(timed, counter)
        if ramp:
            timed, found[PHASE] = ramp
    return (timed if found else frame), found


@dataclass(frozen=True)
class _Counter:
    """Counts what was ``randomized``, by arm and time."""

    randomized: Frame
    weight: nw.Expr
    ruler: _Ruler

    def by(self, grain: str, *apart: str) -> pl.DataFrame:
        """The units in each slot and arm, with their first and last times."""
        slotted = self.randomized.with_columns(slot=self.ruler.slot(grain))
        ends = {"first": _MOMENT.min(), "last": _MOMENT.max()}
        counted = slotted.group_by(*apart, "slot", "arm").agg(units=self.weight, **ends)
        found = fetch_streamed(counted.head(limits.GROUPS.most + 1))
        limits.GROUPS.check(found.height, "The time of exposure")
        return found

    def days(self, counted: pl.DataFrame) -> tuple[list[int], list[str]]:
        """The slots of the days that were ``counted``, and their names."""
        days = sorted(counted["slot"].cast(pl.Int64).unique())
        limits.LABELS["day"].check(len(days), "The time of exposure")
        return days, self.ruler.names("1d", days, days)


def _with_days(frame: Frame, counter: _Counter) -> tuple[Frame, Coded]:
    days, names = counter.days(counter.by("1d"))
    positions = {"day": {day: at for at, day in enumerate(days)}}
    day = counter.ruler.slot("1d").cast(nw.Int64)
    return with_looked_up(frame, day, positions, _NOWHERE, nw.Int32), Coded("day", names)


def _with_ramp(frame: Frame, counter: _Counter) -> tuple[Frame, Coded] | None:
    """The units with their phases, each named by its start; None if the split held."""
    ruler = counter.ruler
    for grain in ("1h", "1m", "1s"):
        counted = counter.by(grain)
        slots = counted.group_by("slot").agg(pl.min("first"), pl.max("last")).sort("slot")
        if ruler.step or slots.height >= _ENOUGH_SLOTS or slots["first"].equals(slots["last"]):
            break
    starts = slots.filter(pl.col("slot").is_in(_starts(counted).implode()))
    if starts.height < 2:
        return None
    begun = [(ruler.slot(grain) >= nw.lit(slot)).cast(nw.Int32) for slot in starts["slot"][1:]]
    names = ruler.names(grain, starts["slot"].to_list(), starts["first"].to_list())
    return frame.with_columns(phase=nw.sum_horizontal(begun).cast(nw.Int32)), Coded("phase", names)


def _with_ramps(frame: Frame, counter: _Counter, apart: str) -> tuple[Frame, Coded] | None:
    """As `_with_ramp` for each experiment in the column ``apart``, but by whole days."""
    counted = counter.by("1d", apart).with_columns(pl.col("slot").cast(pl.Int64))
    (days, names), is_ramp = counter.days(counted), False
    phases: dict[int, int] = {}
    count = counted[apart].to_numpy().max(initial=0) + 1
    for (experiment,), own in counted.partition_by(apart, as_dict=True).items():
        starts, slots = _starts(own).to_numpy(), own["slot"].to_numpy()
        first = np.searchsorted(days, starts[starts.searchsorted(slots, "right") - 1])
        phases.update(zip((slots * count + experiment).tolist(), first.tolist(), strict=True))
        is_ramp |= len(starts) > 1
    if not is_ramp:
        return None
    key = counter.ruler.slot("1d").cast(nw.Int64) * int(count) + nw.col(apart).cast(nw.Int64)
    return with_looked_up(frame, key, {"phase": phases}, _NOWHERE, nw.Int32), Coded("phase", names)


def _starts(counted: pl.DataFrame) -> pl.Series:
    """The slot in which each phase begins."""
    slots = counted["slot"].unique().sort()
    arms, arm = np.unique(counted["arm"].to_numpy(), return_inverse=True)
    counts = np.zeros((len(slots), len(arms)))
    counts[slots.search_sorted(counted["slot"]), arm] = counted["units"].cast(pl.Float64)
    return slots[phase_starts(counts)] if len(slots) else slots
