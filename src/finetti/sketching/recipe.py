"""What to read from each table and make of it: the options, resolved against their headers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from finetti.data.header import fitting
from finetti.data.table import ARM, VALUE, Wanted
from finetti.errors import OptionError
from finetti.sketching.groups import Dimension, dimension_of
from finetti.sketching.prepare.times.columns import time_columns
from finetti.sketching.prepare.translate import Reading, readings
from finetti.spec.events import Window
from finetti.spec.expression import MAIN, Column, Count, Node, Scope, rewritten, walk
from finetti.spec.formula import Formula, read_condition, read_formula
from finetti.spec.measuring import MeasureSpec
from finetti.spec.metric import FORMS, Definition, Missing
from finetti.words import folded, listed

SUMMARY_FORM = "A summary table needs the columns n, mean and sd (or variance), or n and successes."
# Why each option for all metrics may find none to act on.
UNUSED = {
    "window": "no metric of events takes it",
    "lookback": "no mean or ratio reads a table of events",
    "cap": "no metric takes it. Shares and quantiles are never capped",
    "adjust": "quantiles are not adjusted",
}


@dataclass(frozen=True)
class Keeping:
    """What a command needs kept in a sketch.

    Attributes
    ----------
    joint
        The cross-products between metrics.
    distinct
        One cell for each distinct value or tuple, for resampling.
    mergeable
        Only what a file can hold, in a form that every shard shares.
    timing
        The pace of exposure, and how totals grow.
    levers
        The first metric with a cap and with history, too.
    daily
        A sketch for each day, and for each span of time after exposure.
    """

    joint: bool = False
    distinct: bool = False
    mergeable: bool = False
    timing: bool = False
    levers: bool = False
    daily: bool = False


@dataclass(frozen=True)
class Asked:
    """One metric's formula, with the options that hold for it, be they its own or shared."""

    definition: Definition
    formula: Formula
    window: Window | None
    cap: str | float | None
    missing: Missing | None


@dataclass(frozen=True, eq=False)
class Recipe:
    """The options with every name resolved, for a main table and any tables of ``spec.events``.

    A table that supplies a segment, covariate, cluster or condition holds *attributes*. Its columns
    join the main table's, under the names that ``in_main`` gives. The others hold events.
    """

    spec: MeasureSpec
    keeping: Keeping
    scope: Scope
    metrics: tuple[Asked, ...]
    conditions: Mapping[str, Node]
    attributes: frozenset[str]
    times: Mapping[str, str]

    @classmethod
    def of(
        cls, spec: MeasureSpec, keeping: Keeping, headers: Mapping[str, Sequence[str]]
    ) -> Recipe:
        """Resolve ``spec``, given each table's header, the main table's first."""
        scope = Scope(headers)
        recipe = cls._resolved(_with_metrics(spec, scope), keeping, scope)
        used = recipe.spec.without_unused(recipe.unused)
        return recipe if used is recipe.spec else cls._resolved(used, keeping, scope)

    @classmethod
    def _resolved(cls, spec: MeasureSpec, keeping: Keeping, scope: Scope) -> Recipe:
        headers = scope.headers
        conditions = _conditions(spec, scope)
        described = [*map(scope.attribute, _described_by(spec))]
        filtered = _columns(conditions[MAIN]) if MAIN in conditions else []
        attributes = frozenset(column.table for column in described + filtered) - {MAIN}
        events = headers.keys() - attributes - {MAIN}
        metrics = tuple(_asked(each, spec, scope, events) for each in spec.metrics)
        taken = described + [c for m in metrics for c in _columns(*m.formula.parts)]
        timed = {name: header for name, header in headers.items() if name not in attributes}
        parts = [part for each in metrics for part in each.formula.parts]
        amounts = [c.name for part in parts for c, r in readings(part, "numbers") if r == "numbers"]
        amounts += [scope.attribute(each.column).name for each in spec.covariates]
        times = time_columns(spec, timed, [column.name for column in taken], amounts)
        return cls(spec, keeping, scope, metrics, conditions, attributes, times)

    @property
    def events(self) -> list[str]:
        """The names of the tables of events."""
        return [name for name in self.spec.events if name not in self.attributes]

    @property
    def recalled(self) -> set[str]:
        """The tables of events from which ``--lookback`` makes covariates."""
        read = {t for m in self.metrics if m.formula.kind != "quantile" for t in m.formula.tables}
        return read & set(self.events) if self.spec.lookback else set()

    @property
    def unused(self) -> list[str]:
        """The options for all metrics that were given, but that none of these takes."""
        is_used = {
            "window": any(asked.window for asked in self.metrics),
            "lookback": bool(self.recalled),
            "cap": any(asked.cap for asked in self.metrics),
            "adjust": any(asked.formula.kind != "quantile" for asked in self.metrics),
        }
        return [name for name in self.spec.given(*is_used) if not is_used[name]]

    @property
    def measured_tables(self) -> set[str]:
        """The names of the tables that some metric reads."""
        return {table for asked in self.metrics for table in asked.formula.tables}

    @cached_property
    def dimensions(self) -> dict[Dimension, str]:
        """The main table's column for each dimension."""
        return {
            dimension_of(role, name): self.column(name) for role, name in self.spec.dimensions()
        }

    @property
    def cluster(self) -> str | None:
        """The main table's column of clusters."""
        return self.spec.cluster and self.column(self.spec.cluster)

    def column(self, text: str) -> str:
        """The main table's name for a column that describes units."""
        return name_in_main(self.scope.attribute(text))

    def in_main(self, node: Node) -> Node:
        """``node`` once the attributes have joined the main table."""

        def moved(part: Node) -> Node | None:
            if isinstance(part, Column) and part.table in self.attributes:
                return Column(name_in_main(part))
            return None

        return rewritten(node, moved)

    def unit_of(self, table: str) -> str | None:
        """A table's own name for the column of units."""
        return (table != MAIN and self.spec.events[table].unit) or self.spec.unit

    def wanted(self, table: str) -> Wanted:
        """What to read. Without ``--arm``, the arm is any column, file or key of that name."""
        found: dict[Reading, dict[str, None]] = {
            each: {} for each in ("labels", "ids", "numbers", "times")
        }
        for column, reading in self._readings():
            if column.table == table:
                found[reading][column.name] = None
        is_main = table == MAIN
        unstated = (self.scope.attribute(c.column) for c in self.spec.covariates if not c.stated)
        return Wanted(
            **{reading: tuple(names) for reading, names in found.items()},
            optional=frozenset({ARM} if is_main and not self.spec.arm else ()),
            days=(self.times[MAIN],) if is_main and len(self.times) > 1 else (),
            categories=tuple(column.name for column in unstated if column.table == table),
            counted=is_main and self.spec.count is not None,
        )

    def _readings(self) -> Iterator[tuple[Column, Reading]]:
        spec, attribute = self.spec, self.scope.attribute
        yield Column(spec.arm or ARM), "labels"
        yield from ((attribute(name), "labels") for _, name in spec.dimensions())
        yield from ((Column(u, t), "ids") for t in self.scope.headers if (u := self.unit_of(t)))
        if spec.cluster:
            yield attribute(spec.cluster), "ids"
        for asked in self.metrics:
            for part in asked.formula.parts:
                yield from readings(part, "labels" if asked.formula.kind == "share" else "numbers")
        for each in spec.covariates:
            yield attribute(each.column), "labels" if each.is_named else "numbers"
        if spec.count:
            yield Column(spec.count), "numbers"
        for condition in self.conditions.values():
            yield from readings(condition, "numbers")
        yield from ((Column(name, table), "times") for table, name in self.times.items())

    def check(self) -> None:
        """Refuse what the tables, now known to have these columns, cannot answer."""
        parts = [part for asked in self.metrics for part in asked.formula.parts]
        measured = {(column.table, folded(column.name)) for column in _columns(*parts)}
        for name in (each.column for each in self.spec.covariates):
            column = self.scope.attribute(name)
            if (column.table, folded(column.name)) in measured:
                raise not_a_covariate(name, "a metric's column")
        for node in (node for part in parts for node in walk(part)):
            if isinstance(node, Count) and node.table in self.attributes:
                raise OptionError(
                    f"The table {node.table!r} describes units, so it cannot also be counted."
                )
        for option in self.unused:
            raise OptionError(f"--{option} has no effect here, since {UNUSED[option]}.")
        self._check_times()

    def _check_times(self) -> None:
        windowed = {t for asked in self.metrics if asked.window for t in asked.formula.tables}
        option = "A window" if windowed else "--lookback"
        windowed |= self.recalled
        dated = "--until" if self.spec.until else "--daily" if self.keeping.daily else None
        for table in (MAIN, *(name for name in self.events if name in self.measured_tables)):
            is_needed = dated or table in windowed or (windowed and table == MAIN)
            if is_needed and table not in self.times:
                raise OptionError(
                    f"{dated or option} needs the time of each row of "
                    f"the {table}. Name the time columns, as in --time exposed_at,ordered_at."
                )


def name_in_main(column: Column) -> str:
    """What a column is called once the attributes have joined the main table."""
    return column.name if column.table == MAIN else f"{column.name} of {column.table}"


def not_a_covariate(column: str, role: str) -> OptionError:
    """The error for a covariate that would remove the very effect being measured."""
    return OptionError(
        f"--adjust {column!r} is also {role}. A covariate must be measured before the experiment."
    )


def _with_metrics(spec: MeasureSpec, scope: Scope) -> MeasureSpec:
    if spec.metrics:
        return spec
    header = scope.headers[MAIN]
    if fitting(VALUE, header) and not spec.events:
        return spec.replace(metrics=VALUE)
    columns = f" The columns are {listed(header)}." if header and not spec.events else ""
    raise OptionError(f"Name what to measure with --metric, as in {FORMS}.{columns} {SUMMARY_FORM}")


def _described_by(spec: MeasureSpec) -> list[str]:
    return [
        *(name for _, name in spec.dimensions()),
        *(each.column for each in spec.covariates),
        *filter(None, [spec.cluster]),
    ]


def _columns(*nodes: Node) -> list[Column]:
    return [each for node in nodes for each in walk(node) if isinstance(each, Column)]


def _conditions(spec: MeasureSpec, scope: Scope) -> dict[str, Node]:
    found = {MAIN: read_condition(spec.where, scope, "--where")} if spec.where else {}
    for name, source in spec.events.items():
        if source.where:
            header = scope.headers[name]
            node = read_condition(source.where, Scope({MAIN: header, name: header}), "where")
            found[name] = _of_table(node, name)
    return found


def _of_table(node: Node, table: str) -> Node:
    return rewritten(node, lambda n: replace(n, table=table) if isinstance(n, Column) else None)


def _asked(own: Definition, spec: MeasureSpec, scope: Scope, events: set[str]) -> Asked:
    formula = read_formula(own.value, scope)
    has_events, takes_cap = bool(formula.tables & events), formula.kind in ("mean", "ratio")
    if isinstance(own.window, Window) and not has_events:
        raise OptionError(f"--metric {own.name!r} reads no table of events, so it takes no window.")
    if own.cap not in (None, "none") and not takes_cap:
        raise OptionError(f"--metric {own.name!r} is a share or a quantile, so it takes no cap.")
    if formula.kind == "share" and isinstance(formula.parts[0], Count):
        raise OptionError(f"--metric {own.name!r} needs a column of categories, and not a table.")
    window, cap = own.window or spec.window, own.cap or spec.cap
    return Asked(
        own,
        formula,
        window if has_events and isinstance(window, Window) else None,
        cap if takes_cap and cap != "none" else None,
        own.missing or spec.missing,
    )
