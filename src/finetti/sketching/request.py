"""The sketch options, checked against each other before any row is read."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from finetti.data.database import is_url
from finetti.data.options import ReadOptions
from finetti.data.paths import is_path
from finetti.data.table import ARM, Table
from finetti.errors import OptionError
from finetti.sketching.options import SketchOptions
from finetti.spec.metric import Metric, parse_metric, percentile
from finetti.words import folded

_COLUMN_OPTIONS = ("arm", "by", "count", "unit", "cluster", "time")
_NEVER_ONE_COLUMN = ("arm", "by"), ("arm", "unit"), ("arm", "cluster"), ("arm", "count")


@dataclass(frozen=True)
class Request:
    """What to sketch. The fields are those of ``SketchOptions``, and then of ``build_sketch``."""

    metrics: tuple[str, ...] = ()
    arm: str | None = None
    by: str | None = None
    count: str | None = None
    unit: str | None = None
    cluster: str | None = None
    adjust: tuple[str, ...] = ()
    cap: str | float | None = None
    events: Any = None
    time: str | None = None
    missing: Literal["drop", "zero"] | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    joint: bool = False
    distinct: bool = False
    mergeable: bool = False

    @classmethod
    def of(cls, options: SketchOptions) -> Request:
        """Check the form of each option."""
        missing = options.get("missing")
        if missing not in (None, "drop", "zero"):
            raise OptionError(f"--missing {missing!r} is not one of drop, zero.")
        columns: dict[str, Any] = {
            name: None if (given := options.get(name)) is None else _text(f"--{name}", given)
            for name in _COLUMN_OPTIONS
        }
        return cls(
            metrics=_texts("--metric", options.get("metrics")),
            adjust=_texts("--adjust", options.get("adjust")),
            cap=_cap(options.get("cap")),
            events=options.get("events"),
            missing=missing,
            reading={name: options.get(name) for name in ReadOptions.__annotations__},
            **columns,
        )

    def check_combination(self) -> None:
        """Refuse options that cannot both hold for rows."""
        if self.events is not None and self.unit is None:
            raise OptionError("--events needs --unit, the id column that joins the two tables.")
        if self.time is not None and self.events is None:
            raise OptionError("--time orders events and exposures, so it needs --events.")
        if self.count is not None and self.unit is not None:
            raise OptionError(
                "--count makes each row many units, and --unit makes many rows one unit. Give one "
                "of them; --cluster works with either."
            )
        if self.arm in self.adjust:
            raise _not_a_covariate(str(self.arm), "the arm")
        for first, second in _NEVER_ONE_COLUMN:
            a, b = getattr(self, first), getattr(self, second)
            if a is not None and a == b:
                raise OptionError(f"--{first} and --{second} both name {a!r}. Change one.")

    def for_table(self, table: Table) -> Request:
        """The request with the arm that the reader found, if the user named none."""
        found = self.arm is None and ARM in table.frame.collect_schema()
        return replace(self, arm=ARM) if found else self

    def parsed(self, header: Iterable[str]) -> list[Metric]:
        """The metrics, read against a table's column names."""
        names = list(header)
        return [parse_metric(text, names) for text in self.metrics]

    def check_covariates(self, metrics: Iterable[Metric]) -> None:
        """Refuse a covariate that would remove the very effect being measured."""
        measured = {folded(column) for metric in metrics for column in metric.columns}
        for covariate in self.adjust:
            if folded(covariate) in measured:
                raise _not_a_covariate(covariate, "a metric's column")

    def settings(self) -> dict[str, Any]:
        """The options that were given, as JSON values."""
        names = [f.name for f in fields(self) if f.name in SketchOptions.__annotations__]
        given = {name: getattr(self, name) for name in names} | dict(self.reading)
        if self.events is not None:
            # A URL may hold a password.
            is_named = is_path(self.events) and not is_url(self.events)
            given["events"] = os.fspath(self.events) if is_named else "a table"
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in given.items()
            if value not in (None, ())
        }


def as_list(given: str | Sequence[str] | None) -> list[str]:
    """A repeatable option's values."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _not_a_covariate(column: str, role: str) -> OptionError:
    return OptionError(
        f"--adjust {column!r} is also {role}. A covariate must be measured before the experiment."
    )


def _text(option: str, given: object) -> str:
    if not isinstance(given, str) or not given.strip():
        raise OptionError(f"{option} {given!r} must be a column's name, as text.")
    return given


def _texts(option: str, given: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_text(option, each) for each in as_list(given)))


def _cap(given: str | float | None) -> str | float | None:
    if given is None:
        return None
    if isinstance(given, str) and percentile(given):
        return given.strip().lower()
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.nan
    if isinstance(given, bool) or not 0 < value < math.inf:
        raise OptionError(
            f"--cap {given!r} must be a value above 0, such as 500, or a percentile, such as p99."
        )
    return value
