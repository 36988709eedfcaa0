"""A summary table with a row for each day, which holds either running totals or each day's own."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import accumulate, chain, pairwise
from statistics import fmean
from typing import NamedTuple, NoReturn

import numpy as np

from finetti import limits
from finetti.data.header import fitting
from finetti.errors import DataError, OptionError
from finetti.sketching.groups import DAY, EXPERIMENT, NULL_SEGMENT, Dimension, Group, label_in
from finetti.sketching.ledger import Ledger
from finetti.sketching.summaries.line import Line
from finetti.spec.measuring import MeasureSpec, TotalsForm
from finetti.stats.arrays import Floats, Ints
from finetti.words import folded

_SPAN = "(day|date|week|hour|time|period)s?"
_DAY_NAME = re.compile(
    rf"ds|dt|as[_ ]?of|{_SPAN}([_ ](since|start|number|index).*)?|.+[_ ](day|date|week)"
)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_COUNTED = re.compile(r"(?:day|week|hour|period|[dwt])[_ ]?([0-9]+)", re.IGNORECASE)
# A day's own totals fall about half the time. Running totals do so only when rows are corrected.
_DAILY_FALLS, _RUNNING_FALLS = 0.2, 0.02
# Traffic may grow for days on end, most of all in a ramp, where it grows ever faster.
_RISES_AT_ANY_PACE, _RISES_TO_DOUBLE, _RISES_WHILE_SLOWING = 20, 10, 4
# Chance takes two arms' arrivals this far apart, in standard units, in 1 test of 20,000.
_KOLMOGOROV = 2.3
_SMALLEST_RAMP = 0.02


class Lines(NamedTuple):
    """What one result rests on, and the experiments whose running totals pool a ramp."""

    lines: Sequence[Line]
    pooled_ramps: frozenset[str | None] = frozenset()


class Dated(NamedTuple):
    """The lines of the result, the options as they were understood, and each day's lines."""

    final: Lines
    spec: MeasureSpec
    days: Iterable[tuple[str, Lines]] = ()


def column_of_days(header: Sequence[str], spec: MeasureSpec) -> str | None:
    """The column that may tell an arm's rows apart in time: ``--time``, or one named like a day."""
    if spec.time is not None:
        return None if folded(spec.time) == "none" else spec.time
    grouping = [name for role, name in spec.dimensions() if role != "experiment"]
    others = [spec.arm or "", *(name for _, name in spec.dimensions())]
    unused = [name for name in header if not fitting(name, others)]
    named = (name for name in (*grouping, *unused) if _DAY_NAME.fullmatch(folded(name)))
    return next(named, None)


def over_time(
    lines: Sequence[Line], spec: MeasureSpec, column: str | None, ledger: Ledger
) -> Dated:
    """Keep the last of running totals, and make each day of daily totals a stratum."""
    column = column if column or spec.time else _grouping_by_day(lines, spec)
    if column is None or not lines:
        return _undated(lines, spec)
    own = [d for d, _ in lines[0].group.place if d.name == column and d != EXPERIMENT] or [DAY]
    labels = [dict(line.group.place)[own[0]] for line in lines]
    bare = [line.within(dict.fromkeys(own)) for line in lines]
    order = _in_order(label for label in labels if label != NULL_SEGMENT)
    is_repeated = len({(line.metric, line.group) for line in bare}) < len(bare)
    if not (spec.totals or spec.until or (is_repeated and (order or own == [DAY]))):
        return _undated([line.within({DAY: None}) for line in lines], spec)
    if order is None and (spec.totals != "daily" or spec.given("daily")):
        raise DataError(
            f"The days in column {column!r} cannot be put in order. Write them as 2026-03-18 or as "
            "numbers; or if each row has only new units, give --totals daily to add them."
        )
    days = order or sorted(set(labels) - {NULL_SEGMENT})
    rows = _by_day(zip(labels, bare, strict=True), days, column, ledger)
    spec = spec.replace(totals=spec.totals or _evident_totals(rows) or _refuse_unclear(column))
    for day in [day for day in rows if spec.until and _is_after(day, spec.until)]:
        ledger.leave_out("after --until", len(rows.pop(day)))
    if spec.given("daily"):
        limits.DAYS.check(len(rows), f"Column {column!r}")
    if spec.totals == "daily":
        return _added(rows, spec, column, {*own, Dimension("stratum", column)} - {DAY}, ledger)
    unsplit = {key: [n for n in getattr(spec, key) if n != column] for key in ("by", "strata")}
    return _latest(rows, spec.replace(time=column, **unsplit), column, ledger)


def _undated(lines: Sequence[Line], spec: MeasureSpec) -> Dated:
    for option in spec.given("totals", "until", "daily"):
        raise OptionError(
            f"--{option} needs a summary table with rows for several days. Name their column "
            "with --time."
        )
    return Dated(Lines(lines), spec)


def _grouping_by_day(lines: Sequence[Line], spec: MeasureSpec) -> str | None:
    """A column of segments or strata that holds days, though its name does not say so."""
    for dimension in (d for d, _ in (lines[0].group.place if lines else ()) if d != EXPERIMENT):
        labels = [dict(line.group.place)[dimension] for line in lines]
        if (order := _in_order(labels)) is None:
            continue
        if spec.totals or _DATE.match(order[0]):
            return dimension.name
        bare = (line.within({dimension: None}) for line in lines)
        rows = _by_day(zip(labels, bare, strict=True), order, dimension.name, Ledger())
        if _evident_totals(rows) == "running":
            raise OptionError(
                f"The rows grow with {dimension.name!r} as running totals do, and those must not "
                "be added. Give --totals running if it counts time, or --time none if it does not."
            )
    return None


def _by_day(
    labelled: Iterable[tuple[str, Line]], order: Sequence[str], column: str, ledger: Ledger
) -> dict[str, list[Line]]:
    found: dict[str, dict[tuple[str, Group], Line]] = {label: {} for label in order}
    for label, line in labelled:
        if label not in found:
            ledger.leave_out("no time", 1)
        elif found[label].setdefault((line.metric, line.group), line) is not line:
            raise line.error(
                f"appears twice for {column} {label!r}. Keep one row, or name the column that "
                "tells them apart"
            )
    # A table's type may have added midnight to each date.
    return {day.removesuffix(" 00:00:00"): [*own.values()] for day, own in found.items()}


def _latest(
    rows: Mapping[str, list[Line]], spec: MeasureSpec, column: str, ledger: Ledger
) -> Dated:
    def days() -> Iterator[tuple[str, Lines]]:
        latest: dict[tuple[str, Group], Line] = {}
        for seen, (day, lines) in enumerate(rows.items(), start=1):
            latest |= {(line.metric, line.group): line for line in lines}
            yield day, Lines(list(latest.values()), _ramps(units, seen))

    units = _running_units(rows)
    last = {(x.metric, x.group): (day, x) for day, lines in rows.items() for x in lines}
    ledger.leave_out("earlier running total", sum(map(len, rows.values())) - len(last))
    ledger.note(
        "running_totals",
        f"The rows are running totals by {column!r}, so each arm's last is the result. If each row "
        "has only new units, give --totals daily.",
    )
    ends = {(label_in(x.group.place, "experiment"), day) for day, x in last.values()}
    if len(ends) > len(dict(ends)):
        ledger.note(
            "uneven_last_days",
            "Some rows end on an earlier day than others, so they cover a shorter time. To compare "
            "like with like, keep only the days that all arms have.",
        )
    # Running totals are a timeline by nature, wherever there is a place to show one.
    is_shown = "daily" in spec.options() and len(rows) <= limits.DAYS.most
    final = Lines([line for _, line in last.values()], _ramps(units, len(rows)))
    return Dated(final, spec, days() if is_shown else ())


def _running_units(rows: Mapping[str, list[Line]]) -> dict[str | None, tuple[Ints, Floats]]:
    """For each experiment, the positions of its days and each arm's units on them."""
    found: dict[str | None, dict[int, dict[str, float]]] = {}
    for at, lines in enumerate(rows.values()):
        sizes: dict[Group, float] = {}
        for line in (each for each in lines if each.has_size):
            sizes[line.group] = max(sizes.get(line.group, 0), line.n)
        for (arm, place), n in sizes.items():
            arms = found.setdefault(label_in(place, "experiment"), {}).setdefault(at, {})
            arms[arm] = arms.get(arm, 0) + n
    tables = {}
    for name, days in found.items():
        every = sorted({arm for row in days.values() for arm in row})
        units = np.array([[row.get(arm, 0.0) for arm in every] for row in days.values()])
        tables[name] = np.array(list(days)), np.maximum.accumulate(units)
    return tables


def _ramps(units: Mapping[str | None, tuple[Ints, Floats]], days: int) -> frozenset[str | None]:
    """The experiments whose arms' units came at different times, within the first ``days``.

    Kolmogorov's distance between the arms' arrivals is also what a drift in the base rate can
    multiply into a false effect.
    """
    found = set()
    for name, (positions, counts) in units.items():
        if len(seen := counts[positions < days]) and (is_arm := seen[-1] > 1).sum() > 1:
            arrived, sizes = seen[:, is_arm] / seen[-1, is_arm], seen[-1, is_arm]
            distances = abs(arrived[:, :, None] - arrived[:, None, :]).max(axis=0)
            by_chance = _KOLMOGOROV * np.sqrt(np.add.outer(1 / sizes, 1 / sizes))
            if (distances > np.maximum(by_chance, _SMALLEST_RAMP)).any():
                found.add(name)
    return frozenset(found)


def _added(
    rows: Mapping[str, list[Line]],
    spec: MeasureSpec,
    column: str,
    dimensions: set[Dimension],
    ledger: Ledger,
) -> Dated:
    ledger.note(
        "daily_totals",
        f"The rows for each {column!r} are taken to hold only new units, so they are added. A unit "
        "that is counted on several days makes the intervals too narrow.",
    )
    placed = [[x.within(dict.fromkeys(dimensions, day)) for x in own] for day, own in rows.items()]
    days = zip(rows, map(Lines, accumulate(placed)), strict=True) if spec.given("daily") else ()
    return Dated(Lines([*chain.from_iterable(placed)]), spec, days)


def _in_order(labels: Iterable[str]) -> list[str] | None:
    """Days from first to last; None unless all are numbers, or all dates with the year first.

    >>> _in_order(["day 10", "day 9"]), _in_order(["Mon", "Tue"])
    (['day 9', 'day 10'], None)
    """
    distinct = sorted(set(labels))
    for key in (_number, _moment):
        try:
            return sorted(distinct, key=key)
        except ValueError:
            continue
    return None


def _is_after(day: str, until: date) -> bool:
    if not _DATE.match(day):
        raise OptionError(f"--until needs dates such as 2026-03-18, but a row's day is {day!r}.")
    return day[:10] > until.isoformat()


def _evident_totals(rows: Mapping[str, list[Line]]) -> TotalsForm | None:
    """What the rows plainly hold; None if they may hold either."""
    series: dict[tuple[str, Group], list[Line]] = {}
    for line in chain.from_iterable(rows.values()):
        series.setdefault((line.metric, line.group), []).append(line)
    if not (steps := [step for lines in series.values() for step in pairwise(lines)]):
        return "daily"
    units_fall = fmean(after.n < before.n for before, after in steps)
    totals_fall = fmean(after.total < before.total * (1 - 1e-3) for before, after in steps)
    grown = fmean(_has_accumulated([x.n for x in lines]) for lines in series.values() if lines[1:])
    if units_fall <= _RUNNING_FALLS and grown > 0.5:
        return "running"
    # The running sum of a fixed cohort's values may fall, but not its count of successes.
    is_level = all(before.n == after.n and after.successes >= 0 for before, after in steps)
    if totals_fall >= _DAILY_FALLS and (units_fall >= _DAILY_FALLS or is_level):
        return "daily"
    return None


def _refuse_unclear(column: str) -> NoReturn:
    raise OptionError(
        f"The rows for each {column!r} could be running totals or each day's own. Give --totals "
        "running if each row includes the days before it, so that the last is the result. Give "
        "--totals daily if each row has only new units, so that the rows are to be added."
    )


def _has_accumulated(units: Sequence[float]) -> bool:
    rises = sum(after > before for before, after in pairwise(units))
    is_slowing = units[len(units) // 2] >= 0.45 * units[-1]
    needed = _RISES_WHILE_SLOWING if is_slowing else _RISES_TO_DOUBLE
    return rises >= (needed if units[-1] >= 2 * units[0] else _RISES_AT_ANY_PACE)


def _number(label: str) -> float:
    number = float(found[1] if (found := _COUNTED.fullmatch(label)) else label)
    if not math.isfinite(number):
        raise ValueError(label)
    return number


def _moment(label: str) -> datetime:
    return datetime.fromisoformat(label).replace(tzinfo=None)
