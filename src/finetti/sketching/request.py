"""The sketch options, checked against each other before any row is read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from finetti.data.database import is_url
from finetti.data.paths import is_path
from finetti.data.table import ARM, Table
from finetti.errors import OptionError
from finetti.spec.base import Option
from finetti.spec.measuring import MeasureSpec
from finetti.spec.metric import Metric, parse_metric
from finetti.spec.values import Switch, switch
from finetti.words import folded

_NEVER_ONE_COLUMN = ("arm", "by"), ("arm", "unit"), ("arm", "cluster"), ("arm", "count")


class Request(MeasureSpec):
    """What to sketch: the user's options, and what the command needs kept."""

    joint: Switch = Option(
        switch, "Keep the cross-products between metrics.", False, record="never"
    )
    distinct: Switch = Option(switch, "Keep a cell for each distinct tuple.", False, record="never")
    mergeable: Switch = Option(switch, "Keep only what a file can hold.", False, record="never")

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
        return self.replace(arm=ARM) if found else self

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
        settings = self.recorded()
        if self.events is not None:
            # A URL may hold a password.
            is_named = is_path(self.events) and not is_url(self.events)
            settings["events"] = os.fspath(self.events) if is_named else "a table"
        return settings


def _not_a_covariate(column: str, role: str) -> OptionError:
    return OptionError(
        f"--adjust {column!r} is also {role}. A covariate must be measured before the experiment."
    )
