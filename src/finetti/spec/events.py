"""The options about events: their tables, windows after exposure, and the last day that counts."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import date, datetime, time, timedelta
from typing import Any

from finetti.errors import OptionError
from finetti.spec.base import unknown_option
from finetti.spec.expression import MAIN, UNNAMED
from finetti.spec.values import as_list, column, range_text
from finetti.words import folded

DAY_SECONDS = 86_400
# The lookback that notes suggest, and that a plan tries.
TRIED_LOOKBACK = "90d"
_SPANS = {
    "w": (7 * DAY_SECONDS, "week"),
    "d": (DAY_SECONDS, "day"),
    "h": (3_600, "hour"),
    "m": (60, "minute"),
}
_SPAN = r"\s*([0-9]{1,6})\s*(w(?:eeks?)?|d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|)\s*"
_WINDOW = re.compile(rf"(?:{_SPAN}\.\.)?{_SPAN}", re.IGNORECASE)
_LONGEST = 36_500 * DAY_SECONDS
_NAME = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True, order=True)
class Window:
    """From ``opens`` seconds after a unit's exposure up to, but not at, ``closes``."""

    opens: int
    closes: int

    def __str__(self) -> str:
        size, letter, _ = self._span
        start = f"{self.opens // size}{letter}.." if self.opens else ""
        return f"{start}{self.closes // size}{letter}"

    @property
    def words(self) -> str:
        """As in "in the 7 days after exposure"."""
        size, _, noun = self._span
        first, last = self.opens // size, self.closes // size
        if first:
            return f"from {first} to {last} {noun}s after exposure"
        return f"in the {f'{last} {noun}s' if last > 1 else noun} after exposure"

    @property
    def _span(self) -> tuple[int, str, str]:
        spans = ((size, letter, noun) for letter, (size, noun) in _SPANS.items() if letter != "w")
        return next(s for s in spans if self.opens % s[0] == self.closes % s[0] == 0)


def parse_window(value: object, option: str) -> Window:
    """Read ``7d``, ``7 days`` or a timedelta; or two, as a pair or as ``7d..14d``.

    >>> parse_window("1w..14d", "--window").words
    'from 7 to 14 days after exposure'
    """
    found = _WINDOW.fullmatch(range_text(value, _span_text))
    first, first_span, last, span = found.groups("") if found else ("", "", "", "")
    if span:
        opens = int(first or 0) * _SPANS[(first_span or span)[0].lower()][0]
        if opens < (closes := int(last) * _SPANS[span[0].lower()][0]) <= _LONGEST:
            return Window(opens, closes)
    raise OptionError(
        f"{option} {value!r} must be a time after exposure, such as 7d, or a range, such as "
        "7d..14d. The units are w, d, h and m (minutes)."
    )


def _span_text(value: object) -> str:
    if isinstance(value, timedelta):
        for letter, (size, _) in _SPANS.items():
            if not value % timedelta(seconds=size):
                return f"{value // timedelta(seconds=size)}{letter}"
    return str(value)


def parse_lookback(value: object, option: str) -> Window:
    """A time before exposure, as a window of that length."""
    with suppress(OptionError):
        if ".." not in range_text(value):
            return parse_window(value, option)
    raise OptionError(
        f"{option} {value!r} must be a time before exposure, such as 60d. The units are w, d, h "
        "and m (minutes)."
    )


def parse_day(value: object, option: str) -> date:
    """A calendar day, with the year first. A midnight stands for its day, as it does in pandas."""
    try:
        is_day = isinstance(value, datetime) and value.time() == time.min and not value.utcoffset()
        day = date.fromisoformat(str(value)[:10] if is_day else str(value).strip())
    except ValueError:
        day = date.max
    if day == date.max:
        raise OptionError(f"{option} {str(value)!r} must be a day, written as 2026-03-18.")
    return day


@dataclass(frozen=True, eq=False)
class Source:
    """A table of events or of units' attributes. Its ``unit`` and ``time`` name its columns."""

    data: Any
    where: str | None = None
    time: str | None = None
    unit: str | None = None


def parse_events(value: Any, option: str) -> dict[str, Source]:
    """Tables by name, from one table, a mapping of them, or texts such as ``orders=orders.csv``."""
    pairs: list[tuple[str, Any]]
    if isinstance(value, Mapping) and value and all(map(_is_table, value.values())):
        pairs = list(value.items()) if not _has_options(value) else [(UNNAMED, value)]
    else:
        items = as_list(value)
        pairs = [pair for item in items if (pair := _named(item))]
        if bare := [item for item in items if not _named(item)]:
            pairs.append((UNNAMED, bare[0] if len(bare) == 1 else bare))
    names = [folded(str(name)) for name, _ in pairs]
    for name, _ in pairs:
        if not _NAME.fullmatch(str(name)) or folded(name) == MAIN or names.count(folded(name)) > 1:
            raise OptionError(
                f"{option} cannot call a table {name!r}. Give each a name of its own, made of "
                f"letters, digits and _, other than {MAIN!r}."
            )
    return {name: _source(entry, f"{option} {name}") for name, entry in pairs}


def data_in(events: Any) -> list[Any]:
    """The tables and files that a value of ``--events`` names."""
    is_empty = events is None or (isinstance(events, list | tuple) and not events)
    return [] if is_empty else [each.data for each in parse_events(events, "--events").values()]


def _named(item: object) -> tuple[str, str] | None:
    """A folder may itself be called day=1."""
    name, mark, data = item.partition("=") if isinstance(item, str) else ("", "", "")
    # A connection string that lost this word would no longer be known for a secret.
    is_name = _NAME.fullmatch(name) and name.lower() not in ("password", "pwd")
    return (name, data) if mark and is_name and not _exists(item) else None


def _exists(path: object) -> bool:
    if isinstance(path, str) and "\0" not in path:
        return next(glob.iglob(path), None) is not None  # noqa: PTH207
    return isinstance(path, os.PathLike)


def _is_table(value: Any) -> bool:
    """Whether ``value`` is a table or names one, and is not one column's values."""
    if isinstance(value, list | tuple):
        return bool(value) and (_exists(value[0]) or _is_frame(value[0]))
    return isinstance(value, str | os.PathLike | Mapping | Source) or _is_frame(value)


def _is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") or hasattr(type(value), "sql_query")


def _has_options(entry: object) -> bool:
    return isinstance(entry, Mapping) and _is_table(entry.get("data"))


def _source(entry: Any, option: str) -> Source:
    if not _has_options(entry):
        if isinstance(entry, Mapping) and any(isinstance(each, str) for each in entry.values()):
            raise OptionError(f"{option} needs the key 'data', which names its file or table.")
        return entry if isinstance(entry, Source) else Source(entry)
    known = dict.fromkeys(field.name for field in fields(Source))
    for key in entry.keys() - known.keys():
        raise unknown_option(key, known, f" for {option}")
    texts = {key: column(entry[key], f"{option}: {key}") for key in entry if key != "data"}
    return Source(entry["data"], **texts)
