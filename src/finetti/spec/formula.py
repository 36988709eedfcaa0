"""The text of a metric, such as ``revenue/orders``, read against its tables' column names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from finetti.errors import OptionError
from finetti.spec.expression import (
    COMPARISONS,
    CONDITIONS,
    MAIN,
    TOTALS,
    Call,
    Column,
    Count,
    Node,
    Scope,
    arguments_of,
    is_call,
    is_of_rows,
    tables_of,
    walk,
)
from finetti.spec.metric import FORMS, Kind, Metric, percentile
from finetti.spec.sql import UnsupportedError, parse_sql, unsupported

_CALL = re.compile(r"\s*([A-Za-z][\w.]*)\s*\((.*)\)\s*", re.DOTALL)


@dataclass(frozen=True)
class Formula:
    """What a metric's text says. ``parts`` are its value, and for a ratio its denominator."""

    kind: Kind
    parts: tuple[Node, ...]
    category: str | None = None
    probability: float | None = None

    @property
    def tables(self) -> set[str]:
        """The tables that it reads."""
        return set().union(*map(tables_of, self.parts))

    def metric(self, name: str) -> Metric:
        """The formula as a sketch remembers it."""
        top, *bottom = arguments_of(self.parts[0]) if self.kind == "any" else self.parts
        denominator = str(bottom[0]) if bottom else None
        return Metric(name, self.kind, str(top), denominator, self.category, self.probability)

    def words(self, unit: str | None, *, of_rows: bool = False) -> str:
        """What the metric is, where ``unit`` is the id column. A quantile may be ``of_rows``."""
        top, per = self.parts[0], f"per {unit}"
        if self.kind == "ratio":
            return " over ".join(_total_words(part, unit) for part in self.parts)
        if self.kind == "share":
            share = f"share of rows whose {top} is {self.category!r}"
            return f"the mean {share}, {per}" if unit else f"the {share}"
        if self.probability is not None:
            rank = f"{100 * self.probability:g}"
            whole = "" if unit is None else f", over all rows, with each {unit} weighed whole"
            what = "the median" if rank == "50" else f"percentile {rank}"
            return f"{what} of {top}{whole if of_rows or not unit else f' {per}'}"
        if self.kind == "any" or (is_call(top, *CONDITIONS) and not (unit and is_of_rows(top))):
            return f"the share of {_total_words(top, unit)}"
        if unit is None:
            return f"the mean of {top}"
        return f"{_total_words(top, unit)}, {per}" if isinstance(top, Call) else f"{top} {per}"


def _total_words(node: Node, unit: str | None) -> str:
    units = "units" if unit else "rows"
    if is_call(node, "any"):
        (inner,) = arguments_of(node)
        if not is_call(inner, *CONDITIONS):
            return f"{units} with {'any' if isinstance(inner, Count) else 'a non-zero'} {inner}"
        return f"{units} {'with a row ' * bool(unit and is_of_rows(inner))}where {inner}"
    if is_call(node, *CONDITIONS):
        return f"{'rows' if is_of_rows(node) else units} where {node}"
    return f"the number of {node}" if isinstance(node, Count) else f"total {node}"


def read_formula(text: str, scope: Scope) -> Formula:
    """The first reading of ``text`` whose names are all known, since they may hold any sign.

    A column of exactly that name comes first, and SQL's syntax last. If no reading fits, the
    closest is returned, so that the reader of the table can name the column that it lacks.
    """
    if found := scope.find(text):
        return Formula("mean", (found,))
    readings = list(_readings(text, scope.named))
    known = [_known(each, scope) for each in readings]
    if fits := [each for each, n in zip(readings, known, strict=True) if n == len(each.parts)]:
        return fits[0]
    closest = readings[known.index(max(known))] if readings else None
    if scope.occurs_in(text):
        try:
            formula = _from_sql(text, scope)
            if _known(formula, scope) >= max(known, default=0):
                return _checked(formula, text)
        except UnsupportedError as error:
            is_misspelt = any(known) and "(" not in text
            if not is_misspelt and _mentions_a_name(text, scope):
                raise _unreadable(text, error) from None
    return closest or Formula("mean", (scope.named(text),))


def parse_metric(text: str, header: Iterable[str]) -> Metric:
    """The metric that ``text`` stands for in a table with these columns.

    >>> parse_metric("km/h / trips", ["km/h", "trips"]).columns
    ('km/h', 'trips')
    >>> parse_metric("km/h", ["km", "h", "km/h"]).kind
    'mean'
    """
    return read_formula(text, Scope({MAIN: list(header)})).metric(text)


def read_condition(text: str, scope: Scope, option: str) -> Node:
    """A condition on the main table's rows, which may use their units' attributes."""
    try:
        node: Node = scope.attribute(text)
        if not scope.has(node):
            node = parse_sql(text, scope.attribute, scope)
    except UnsupportedError as error:
        raise unsupported(option, text, error) from None
    if not tables_of(node) or any(isinstance(n, Count) or is_call(n, *TOTALS) for n in walk(node)):
        raise OptionError(
            f"{option} {text!r} must be a condition on the columns of one row, as in "
            "\"country = 'DE' AND age >= 18\"."
        )
    for first, *others in (arguments_of(n) for n in walk(node) if is_call(n, "=", "<>", "in")):
        bare = [each.name for each in others if isinstance(each, Column) and not scope.has(each)]
        if bare and scope.has(first):
            raise OptionError(
                f"In {option}, {bare[0]!r} is not a column. If it is text, put it in "
                "'single quotes'."
            )
    return node


def _readings(text: str, named: Callable[[str], Node]) -> Iterator[Formula]:
    """Each way to read ``text`` as one of the plain forms."""
    if (call := _CALL.fullmatch(text)) and (inner := call[2].strip()):
        function = call[1].lower()
        if function == "any":
            yield Formula("any", (Call("any", (named(inner),)),))
        elif function == "share":
            yield Formula("share", (named(inner),))
            yield from (Formula("share", (named(a),), b) for a, b in _splits(inner, "="))
        elif probability := _probability(function):
            yield Formula("quantile", (named(inner),), probability=probability)
    for top, bottom in _splits(text, "/"):
        yield Formula("ratio", (named(top), named(bottom)))


def _from_sql(text: str, scope: Scope) -> Formula:
    call = _CALL.fullmatch(text)
    if call and (probability := _probability(call[1].lower())):
        inner = parse_sql(call[2], scope.named, scope)
        return Formula("quantile", (inner,), probability=probability)
    node = parse_sql(text, scope.named, scope)
    if is_call(node, "/") and tables_of(arguments_of(node)[1]):
        return Formula("ratio", arguments_of(node))
    return Formula("any" if is_call(node, "any") else "mean", (node,))


def _checked(formula: Formula, text: str) -> Formula:
    def divides(node: Node) -> bool:
        if is_call(node, "/") and tables_of(arguments_of(node)[1]):
            return True
        is_plain = not is_call(node, "case", *TOTALS, *CONDITIONS)
        return is_plain and any(map(divides, arguments_of(node)))

    if formula.kind != "quantile" and any(map(divides, formula.parts)):
        raise OptionError(
            f"--metric {text!r} divides before its last step. A ratio of totals is written as "
            "100 * a / b, and the total of each row's own quotient as sum(a / b)."
        )
    for node in (node for part in formula.parts for node in walk(part)):
        if fault := _fault_in(node):
            raise OptionError(f"--metric {text!r} {fault}")
    return formula


def _fault_in(node: Node) -> str | None:
    if isinstance(node, Count) and node.table == MAIN:
        return "may count only a table given with --events."
    if is_call(node, *TOTALS) and not tables_of(node):
        return f"has {node}, which reads no column. A table's name stands for its count of rows."
    if is_call(node, *COMPARISONS) and len(set(_tables_by_row(node))) > 1:
        return (
            "compares columns of two tables, whose rows are not paired. To compare a unit's "
            "totals, write sum(a) > sum(b)."
        )
    return None


def _tables_by_row(node: Node) -> Iterator[str]:
    """The table of each column that is not inside a total."""
    if isinstance(node, Column):
        yield node.table
    for argument in () if is_call(node, *TOTALS) else arguments_of(node):
        yield from _tables_by_row(argument)


def _unreadable(text: str, error: UnsupportedError) -> OptionError:
    return OptionError(
        f"{unsupported('--metric', text, error)} The plain forms are {FORMS}. A percentile lies "
        "strictly between p0 and p100, and is a whole metric."
    )


def _known(formula: Formula, scope: Scope) -> int:
    """How many of the names in a formula the tables have."""
    names = (node for part in formula.parts for node in walk(part))
    return sum(map(scope.has, names))


def _mentions_a_name(text: str, scope: Scope) -> bool:
    """Whether a name stands beside a sign, and so is not just a word in an unknown column's."""
    pieces = re.split(r"[-+*/<>=(),'\"`;%|:!]|\b(?:and|or|not|in|is|when|then)\b", text, flags=re.I)
    return any(scope.find(piece.strip()) for piece in pieces if piece.strip())


def _probability(function: str) -> float | None:
    return percentile("p50" if function == "median" else function)


def _splits(text: str, mark: str) -> Iterator[tuple[str, str]]:
    for match in re.finditer(mark, text):
        left, right = text[: match.start()].strip(), text[match.end() :].strip()
        if left and right:
            yield left, right
