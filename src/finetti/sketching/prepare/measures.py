"""From metrics to the numbers that each row gives, and to the formulas of their totals."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.data.labels import match_label
from finetti.errors import OptionError
from finetti.sketching.prepare.history import history_terms
from finetti.sketching.prepare.translate import readings
from finetti.sketching.recipe import Asked, Recipe
from finetti.sketching.terms import Term
from finetti.spec.events import Window
from finetti.spec.expression import (
    MAIN,
    Call,
    Column,
    Constant,
    Count,
    Node,
    arguments_of,
    is_call,
    is_of_rows,
    rewritten,
    tables_of,
)
from finetti.spec.metric import Metric, Missing
from finetti.words import listed

How = Literal["sum", "any", "count", "share", "covariate"]


@dataclass(frozen=True)
class Measure:
    """One number from each row of a table, and how a unit's rows in a window are put together.

    ``needs`` are the cells that must be filled, and ``missing`` what it means if one is not.
    """

    value: Node
    how: How = "sum"
    window: Window | None = None
    needs: tuple[Node, ...] = ()
    missing: Missing | None = None
    category: str | None = None

    @property
    def table(self) -> str:
        """The table whose rows it reads."""
        (table,) = tables_of(self.value)
        return table


class Part(NamedTuple):
    """A unit's numerator or denominator, as a formula of its measures' working names.

    It is null until the unit's ``window`` has closed, and where the measure ``having`` is zero.
    """

    formula: Node
    window: Window | None = None
    having: str | None = None


@dataclass(frozen=True)
class Layout:
    """The working names of measures and parts, and the names that make up each metric.

    Attributes
    ----------
    covariates
        What each covariate's working name stands for.
    levels
        For those that hold positions among categories, the categories. Any other is null.
    terms, capped_terms
        The columns that each metric is regressed on, without and with its cap.
    ranked
        The measure behind each quantile of rows, whose parts are then its sum and its count.
    capped
        The names that make up each metric that took a cap.
    """

    measures: dict[Measure, str] = field(default_factory=dict)
    parts: dict[Part, str] = field(default_factory=dict)
    metrics: dict[Metric, tuple[str, ...]] = field(default_factory=dict)
    asked: dict[Metric, Asked] = field(default_factory=dict)
    covariates: dict[str, str] = field(default_factory=dict)
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    terms: dict[Metric, dict[str, Term]] = field(default_factory=dict)
    capped_terms: dict[Metric, dict[str, Term]] = field(default_factory=dict)
    ranked: dict[Metric, Measure] = field(default_factory=dict)
    capped: dict[Metric, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, recipe: Recipe, categories: Mapping[Node, Sequence[str]]) -> Layout:
        """Lay out the metrics, with each ``share(column)`` spread over its ``categories``."""
        layout = cls()
        for whole in recipe.metrics:
            for name, asked in _spread(whole, categories, recipe):
                if all(name != metric.name for metric in layout.metrics):
                    layout._add(name, asked, recipe)
        for covariate in recipe.spec.covariates:
            column = Column(recipe.column(covariate.column))
            name = layout._name(Measure(column, "covariate"))
            layout.covariates[name] = covariate.column
            if column in categories:
                layout.levels[name] = tuple(categories[column])
        return layout

    @property
    def regressors(self) -> list[str]:
        """The columns of all metrics' terms."""
        every = (*self.terms.values(), *self.capped_terms.values())
        return list(dict.fromkeys(name for terms in every for name in terms))

    def of_table(self, table: str) -> dict[Measure, str]:
        """The measures of one table's rows."""
        return {measure: name for measure, name in self.measures.items() if measure.table == table}

    def _add(self, name: str, asked: Asked, recipe: Recipe) -> None:
        formula, unit = asked.formula, recipe.spec.unit
        nodes = [recipe.in_main(part) for part in formula.parts]
        of_events: dict[Measure, None] = {}

        def measure(value: Node, how: How) -> Measure:
            own = tuple(needed(value)) if how != "share" else (value,)
            if asked.missing == "drop" and how != "share":
                own = tuple(n for n in needed(*nodes) if tables_of(n) == tables_of(value))
            window = None if tables_of(value) == {MAIN} else asked.window
            missing = asked.missing if own else None
            found = Measure(value, how, window, own, missing, formula.category)
            of_events.update({} if found.table == MAIN else {found: None})
            return found

        # Beside events, the main table has one value for each unit, however often it is repeated.
        is_ranked = formula.kind == "quantile" and unit is not None and is_of_rows(nodes[0])
        is_ranked = is_ranked and not (recipe.events and tables_of(nodes[0]) == {MAIN})
        words = formula.words(unit, of_rows=is_ranked)
        is_open = not formula.tables.isdisjoint(recipe.events)
        metric = replace(
            formula.metric(name),
            lower_is_better=bool(asked.definition.lower_is_better),
            words=f"{words}, {asked.window.words}" if asked.window else words,
            closes=asked.window.closes if asked.window else None if is_open else 0,
        )
        if is_ranked:
            self.ranked[metric] = measure(nodes[0], "sum")
            total, rows = (self._name(measure(nodes[0], how)) for how in ("sum", "count"))
            parts = [Part(Column(each), asked.window, rows) for each in (total, rows)]
        else:
            how: How = "share" if formula.kind == "share" else "sum"
            formulas = (_of_totals(n, how, lambda *m: self._name(measure(*m))) for n in nodes)
            parts = [Part(each, asked.window) for each in formulas]
        self.metrics[metric], self.asked[metric] = tuple(map(self._part, parts)), asked
        if (lookback := recipe.spec.lookback) and formula.kind != "quantile":
            history = history_terms(of_events, lookback, self._name)
            self.terms[metric] = {self._part(Part(node)): term for term, node in history.items()}

    def _name(self, measure: Measure) -> str:
        return self.measures.setdefault(measure, f"finetti_m{len(self.measures)}")

    def _part(self, part: Part) -> str:
        if isinstance(part.formula, Column) and part == Part(part.formula):
            return part.formula.name
        return self.parts.setdefault(part, f"finetti_p{len(self.parts)}")


def _of_totals(node: Node, how: How, name: Callable[[Node, How], str]) -> Node:
    """``node`` with the name of a measure for each largest piece that one table's rows can give."""

    def totalled(piece: Node) -> Node | None:
        if isinstance(piece, Count) or is_of_rows(piece):
            return Column(name(piece, how))
        if not is_call(piece, "sum", "any"):
            return None
        (inner,) = arguments_of(piece)
        if is_call(piece, "sum"):
            return rewritten(inner, totalled)
        if is_of_rows(inner):
            return Column(name(inner, "any"))
        return Call("<>", (rewritten(inner, totalled), Constant(0)))

    return rewritten(node, totalled)


def needed(*nodes: Node) -> list[Node]:
    """The columns, quotients and cases whose emptiness the expressions do not provide for."""

    def within(node: Node) -> Iterator[Node]:
        arguments = arguments_of(node)
        if isinstance(node, Column):
            yield node
        elif is_call(node, "coalesce"):
            yield from within(arguments[-1])
        elif is_call(node, "case") and is_of_rows(node):
            yield node
        elif not is_call(node, "is null"):
            numbers = {
                column for column, reading in readings(node, "numbers") if reading == "numbers"
            }
            for argument in arguments:
                if not isinstance(argument, Column) or argument in numbers:
                    yield from within(argument)
            if is_call(node, "/") and is_of_rows(node) and tables_of(arguments[1]):
                yield node

    return list(dict.fromkeys(each for node in nodes for each in within(node)))


def non_zero(value: nw.Expr) -> nw.Expr:
    """1 or 0, except that an empty or infinite value stays so, to be counted."""
    return nw.when((value != 0) & (value.abs() <= limits.LARGEST_VALUE)).then(1.0).otherwise(value)


def _spread(
    asked: Asked, categories: Mapping[Node, Sequence[str]], recipe: Recipe
) -> list[tuple[str, Asked]]:
    name, formula = asked.definition.name, asked.formula
    if formula.kind != "share":
        return [(name, asked)]

    def one(label: str) -> Asked:
        return replace(asked, formula=replace(formula, category=label))

    (column,) = formula.parts
    labels = categories[recipe.in_main(column)]
    if formula.category is None and labels:
        is_named = name != asked.definition.value
        return [(f"{name}({x})" if is_named else f"share({column}={x})", one(x)) for x in labels]
    if (label := match_label(formula.category, labels)) is None:
        raise OptionError(
            f"--metric {name!r} names no category of column {str(column)!r}, which holds "
            f"{listed(labels) or 'none'}."
        )
    return [(name, one(label))]
