"""Which column of each table holds its times."""

import re
from collections.abc import Mapping, Sequence

from finetti.data.header import fitting
from finetti.errors import OptionError
from finetti.spec.expression import MAIN
from finetti.spec.measuring import MeasureSpec
from finetti.words import folded, listed

_CLOCK = "(time|time_?stamp|ts|datetime|date)"
_ANY_TIME = re.compile(rf"{_CLOCK}|.+[_ ](at|time_?stamp|ts|datetime|date)")
_EVENT_TIME = re.compile(rf"{_ANY_TIME.pattern}|(event|order|purchase|visit)[_ ]time")
_EXPOSURE = "expos|assign|enrol|first|bucket|enter|start|randomi|allocat|trigger"
_EXPOSURE_TIME = re.compile(rf"({_EXPOSURE})[\w ]*?[_ ](at|{_CLOCK})")
# These may as well be the day on which an account was opened.
_GENERIC_TIME = re.compile(rf"{_CLOCK}|(created|event)[\w ]*?[_ ](at|{_CLOCK})")


def time_columns(
    spec: MeasureSpec,
    headers: Mapping[str, Sequence[str]],
    used: Sequence[str],
    amounts: Sequence[str],
) -> dict[str, str]:
    """The time column of each table that has a use for one.

    One that is ``used`` in another way comes last, but still comes, or --by exposure_date would
    let earlier events count. Among ``amounts``, one such as load_time is a duration.
    """
    taken = set(map(folded, used))
    durations = {folded(name) for name in amounts if re.search("(?<!date)time$", _words(name))}
    first, second = _given(spec.time, headers[MAIN])
    if second and not spec.events:
        raise OptionError("--time names two columns, but there are no --events. Name one.")
    if folded(first) == "none":
        return {}
    guesses = _exposure_times(headers[MAIN], taken) or _exposure_times(headers[MAIN], durations)
    found = {MAIN: [first] if first else guesses}
    for name in headers.keys() - {MAIN}:
        named = spec.events[name].time or second or (first if fitting(first, headers[name]) else "")
        guesses = _matching(_EVENT_TIME, headers[name], taken)
        guesses = guesses or _matching(_EVENT_TIME, headers[name], durations)
        found[name] = [named] if named else guesses or ([first] if first else [])
    found = {name: found[name] for name in headers if found[name] not in ([], ["none"])}
    if MAIN not in found:
        if any(source.time not in (None, "none") for source in spec.events.values()):
            raise OptionError("The events have times. Name the exposures' own with --time.")
        return {}
    if len(found) == 1 and not (spec.until or first or spec.given("daily")):
        return {}
    _refuse_a_choice(found)
    return {name: each[0] for name, each in found.items()}


def _given(time: str | None, header: Sequence[str]) -> tuple[str, str]:
    if time is None or fitting(time, header):
        return time or "", ""
    first, _, second = time.partition(",")
    return first.strip(), second.strip()


def _exposure_times(header: Sequence[str], taken: set[str]) -> list[str]:
    """A generic name never wins over another column of times."""
    if specific := _matching(_EXPOSURE_TIME, header, taken):
        return specific
    generic = _matching(_GENERIC_TIME, header, taken)
    return generic and list(dict.fromkeys([*generic, *_matching(_ANY_TIME, header, taken)]))


def _matching(pattern: re.Pattern[str], header: Sequence[str], taken: set[str]) -> list[str]:
    return [
        name for name in header if pattern.fullmatch(_words(name)) and folded(name) not in taken
    ]


def _words(name: str) -> str:
    return folded(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name)).replace("date_time", "datetime")


def _refuse_a_choice(found: Mapping[str, Sequence[str]]) -> None:
    if all(len(each) == 1 for each in found.values()):
        return
    choices = ", and ".join(f"the {name}' {listed(each)}" for name, each in found.items())
    example = ",".join(each[0] for each in list(found.values())[:2])
    own = " In an experiment file, each table may name its own time." * (len(found) > 2)
    raise OptionError(
        f"The time could be {choices}. Name it, as in --time '{example}', or give --time none.{own}"
    )
