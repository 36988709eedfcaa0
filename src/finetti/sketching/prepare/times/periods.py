"""When each unit was first exposed, as dimensions: its day, and the phase of any ramp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from finetti import limits
from finetti.data.engines.backends import Frame, computed_once, fetch_streamed
from finetti.errors import DataError
from finetti.sketching.groups import DAY, PHASE, Dimension
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.times.clock import EPOCH, unix_second
from finetti.sketching.scan.dialects import with_looked_up, with_unix_time
from finetti.sketching.scan.ranks import Coded
from finetti.stats.phases import phase_starts

_FIRST = "first_exposed"
_MOMENT = nw.col(_FIRST)
_NOWHERE = nw.lit(None, nw.Int32)
_DAY, _HOUR, _MINUTE = 86_400, 3_600, 60
# With fewer slots than this, finer ones are tried, for a test may ramp within hours.
_ENOUGH_SLOTS = 48
# Numbers of no known unit are cut into at most this many slots.
_NUMBERED_SLOTS = 2_000
_DATES_AS_NUMBERS = 19_000_101, 21_001_231


@dataclass(frozen=True)
class _Ruler:
    """Cuts times into slots. They are Unix times with this ``second``, or have only a ``step``."""

    second: int = 1
    step: float | None = None

    @classmethod
    def of(cls, numbers: Frame) -> _Ruler:
        ends = fetch_streamed(numbers.select(low=_MOMENT.min(), high=_MOMENT.max())).row(0)
        low, high = (float(end or 0) for end in ends)
        if not math.isfinite(high - low):
            raise DataError(
                "Some times of exposure are infinite. Correct them, or leave them empty."
            )
        if second := unix_second(high):
            return cls(second)
        if _DATES_AS_NUMBERS[0] <= low <= high <= _DATES_AS_NUMBERS[1]:
            return cls(step=1.0)
        return cls(step=10.0 ** math.ceil(math.log10((high - low or 1) / _NUMBERED_SLOTS)))

    def slot(self, grain: int) -> nw.Expr:
        """The number of each time's slot, which lasts so many seconds if those are known."""
        moment, width = _MOMENT.cast(nw.Float64), self._width(grain)
        # Dividing by 0.01 would put some whole numbers in the slot before their own.
        return (moment / width if width >= 1 else moment * round(1 / width)).floor().cast(nw.Int64)

    def names(self, grain: int, slots: Sequence[int]) -> list[str]:
        """The start of each slot, to no more digits than they need."""
        if self.step:
            return [f"{slot * self._width(grain):.14g}" for slot in slots]
        texts = [(EPOCH + timedelta(seconds=slot * grain)).isoformat(" ") for slot in slots]
        for ending in (" 00:00:00", ":00"):
            if all(text.endswith(ending) for text in texts):
                return [text.removesuffix(ending) for text in texts]
        return texts

    def _width(self, grain: int) -> float:
        if self.step:
            return max(self.step, 1.0) if grain == _DAY else self.step
        return float(grain * self.second)


def with_periods(
    job: Job, frame: Frame, experiments: Coded | None
) -> tuple[Frame, dict[Dimension, Coded]]:
    """The units with a column for each dimension of time that they need.

    A steady split needs none. A sketch that will be merged keeps its days, since only the whole
    can show a ramp.
    """
    time, keeping = job.exposure_time, job.recipe.keeping
    if time not in frame.collect_schema():
        return frame, {}
    apart = [experiments.column] if experiments else []
    timed, ruler = frame.with_columns(nw.col(time).alias(_FIRST)), None
    if frame.collect_schema()[time].is_temporal():
        timed, second = with_unix_time(frame, time, _FIRST)
        ruler = _Ruler(second)
    randomized = timed
    if job.spec.cluster:
        randomized = timed.group_by(*apart, "cluster", "arm").agg(_MOMENT.min())
        timed = frame.join(randomized.drop("arm"), on=[*apart, "cluster"], how="left")
    ruler = ruler or _Ruler.of(randomized)
    arrivals, found = _Arrivals(randomized, job.randomized, ruler, job.arrivals), {}
    if keeping.mergeable:
        timed, found[DAY] = _with_days(timed, arrivals)
    elif ramp := _with_ramps(timed, arrivals, *apart) if apart else _with_ramp(timed, arrivals):
        timed, found[PHASE] = ramp
    if not job.is_replay:
        job.exposed[:] = arrivals.first_and_last_day()
    return (timed if found else frame), found


@dataclass(frozen=True)
class _Arrivals:
    """Counts what was ``randomized``, by arm and time."""

    randomized: Frame
    weight: nw.Expr
    ruler: _Ruler
    known: dict[tuple[int, tuple[str, ...]], pl.DataFrame]

    def by(self, grain: int, *apart: str) -> pl.DataFrame:
        """The units in each slot and arm, with their first and last times."""
        if (key := (grain, apart)) in self.known:
            return self.known[key]
        # PostgreSQL would expect as many slots as times, and sort the units to count them.
        slotted = computed_once(self.randomized.with_columns(slot=self.ruler.slot(grain)))
        ends = {"first": _MOMENT.min(), "last": _MOMENT.max()}
        counted = slotted.group_by(*apart, "slot", "arm").agg(units=self.weight, **ends)
        found = fetch_streamed(counted.head(limits.GROUPS.most + 1))
        limits.GROUPS.check(found.height, "The time of exposure")
        return self.known.setdefault(key, found.cast({"slot": pl.Int64}))

    def first_and_last_day(self) -> list[str]:
        """From the counts already made; nothing if the times are not dates."""
        counted = next(iter(self.known.values()))
        if self.ruler.step or counted.is_empty():
            return []
        ends = counted.select(pl.min("first"), pl.max("last")).row(0)
        return self.ruler.names(_DAY, [int(end // (_DAY * self.ruler.second)) for end in ends])

    def days(self, counted: pl.DataFrame) -> tuple[list[int], list[str]]:
        """The slots of the days that were ``counted``, and their names."""
        days = sorted(counted["slot"].unique())
        limits.LABELS["day"].check(len(days), "The time of exposure")
        return days, self.ruler.names(_DAY, days)


def _with_days(frame: Frame, arrivals: _Arrivals) -> tuple[Frame, Coded]:
    days, names = arrivals.days(arrivals.by(_DAY))
    positions = {"day": {day: at for at, day in enumerate(days)}}
    day = arrivals.ruler.slot(_DAY)
    return with_looked_up(frame, day, positions, _NOWHERE, nw.Int32), Coded("day", names)


def _with_ramp(frame: Frame, arrivals: _Arrivals) -> tuple[Frame, Coded] | None:
    """The units with their phases, each named by its start; None if the split held."""
    ruler = arrivals.ruler
    for grain in (_HOUR, _MINUTE, 1):
        counted = arrivals.by(grain)
        slots = counted.group_by("slot").agg(pl.min("first"), pl.max("last")).sort("slot")
        if ruler.step or slots.height >= _ENOUGH_SLOTS or slots["first"].equals(slots["last"]):
            break
    starts = slots.filter(pl.col("slot").is_in(_starts(counted).implode()))
    if starts.height < 2:
        return None
    begun = [(ruler.slot(grain) >= nw.lit(slot)).cast(nw.Int32) for slot in starts["slot"][1:]]
    names = ruler.names(grain, starts["slot"].to_list())
    return frame.with_columns(phase=nw.sum_horizontal(begun).cast(nw.Int32)), Coded("phase", names)


def _with_ramps(frame: Frame, arrivals: _Arrivals, apart: str) -> tuple[Frame, Coded] | None:
    """As `_with_ramp` for each experiment in the column ``apart``, but by whole days."""
    counted = arrivals.by(_DAY, apart)
    (days, names), is_ramp = arrivals.days(counted), False
    phases: dict[int, int] = {}
    count = counted[apart].to_numpy().max(initial=0) + 1
    for (experiment,), own in counted.partition_by(apart, as_dict=True).items():
        starts, slots = _starts(own).to_numpy(), own["slot"].to_numpy()
        first = np.searchsorted(days, starts[starts.searchsorted(slots, "right") - 1])
        phases.update(zip((slots * count + experiment).tolist(), first.tolist(), strict=True))
        is_ramp |= len(starts) > 1
    if not is_ramp:
        return None
    key = arrivals.ruler.slot(_DAY) * int(count) + nw.col(apart).cast(nw.Int64)
    return with_looked_up(frame, key, {"phase": phases}, _NOWHERE, nw.Int32), Coded("phase", names)


def _starts(counted: pl.DataFrame) -> pl.Series:
    """The slot in which each phase begins."""
    slots = counted["slot"].unique().sort()
    arms, arm = np.unique(counted["arm"].to_numpy(), return_inverse=True)
    counts = np.zeros((len(slots), len(arms)))
    counts[slots.search_sorted(counted["slot"]), arm] = counted["units"].cast(pl.Float64)
    return slots[phase_starts(counts)] if len(slots) else slots
