"""Conditions and arithmetic as small trees, and the tables in which their names are looked up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from finetti.errors import OptionError
from finetti.words import folded

# What expressions call the main table, and a table of events that was given no name.
MAIN = "exposures"
UNNAMED = "events"

ARITHMETIC = ("+", "-", "*", "/")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=", "in", "like")
CONDITIONS = (*COMPARISONS, "and", "or", "not", "is null")
# These turn a unit's rows into one number.
TOTALS = ("sum", "any")


@dataclass(frozen=True)
class Column:
    """A column of a table, named as the user typed it."""

    name: str
    table: str = MAIN

    def __str__(self) -> str:
        return self.name if self.table in (MAIN, UNNAMED) else f"{self.table}.{self.name}"


@dataclass(frozen=True)
class Count:
    """A unit's number of rows in a table."""

    table: str

    def __str__(self) -> str:
        return self.table


@dataclass(frozen=True)
class Constant:
    """A number, or some text."""

    value: float | str

    def __str__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Call:
    """An operator or a function, with its arguments."""

    function: str
    arguments: tuple[Node, ...]

    def __str__(self) -> str:
        parts = [f"({each})" if _is_infix(each) else str(each) for each in self.arguments]
        if self.function == "in":
            return f"{parts[0]} in ({', '.join(parts[1:])})"
        if self.function in ("not", "is null"):
            return f"not {parts[0]}" if self.function == "not" else f"{parts[0]} is null"
        if _is_infix(self):
            return f" {self.function} ".join(parts)
        return f"{self.function}({', '.join(map(str, self.arguments))})"


Node = Column | Count | Constant | Call


def _is_infix(node: Node) -> bool:
    return is_call(node, *ARITHMETIC, *CONDITIONS)


def is_call(node: Node, *functions: str) -> bool:
    """Whether ``node`` is a call of one of these functions."""
    return isinstance(node, Call) and node.function in functions


def arguments_of(node: Node) -> tuple[Node, ...]:
    """A call's arguments; none for anything else."""
    return node.arguments if isinstance(node, Call) else ()


def walk(node: Node) -> Iterator[Node]:
    """``node`` and all that it is made of."""
    yield node
    for argument in arguments_of(node):
        yield from walk(argument)


def rewritten(node: Node, change: Callable[[Node], Node | None]) -> Node:
    """``node`` with its outermost parts for which ``change`` has a replacement replaced."""
    if (changed := change(node)) is not None:
        return changed
    if not isinstance(node, Call):
        return node
    return Call(node.function, tuple(rewritten(each, change) for each in node.arguments))


def tables_of(node: Node) -> set[str]:
    """The tables that ``node`` reads."""
    return {each.table for each in walk(node) if isinstance(each, Column | Count)}


def is_of_rows(node: Node) -> bool:
    """Whether ``node`` has a value in each row of one table, and so needs no unit's totals."""
    totals = (isinstance(each, Count) or is_call(each, *TOTALS) for each in walk(node))
    return len(tables_of(node)) == 1 and not any(totals)


@dataclass(frozen=True)
class Scope:
    """Each table's column names."""

    headers: Mapping[str, Sequence[str]]

    def find(self, text: str) -> Column | Count | None:
        """What ``text`` names: a column, a table's rows, or ``table.column``."""
        found: list[Column | Count] = [
            Column(text, table) for table, names in self._names.items() if folded(text) in names
        ]
        found += [Count(t) for t in self._names if t != MAIN and folded(t) == folded(text)]
        if len(found) > 1 and set(self.headers) == {MAIN, UNNAMED}:
            return found[-1] if isinstance(found[-1], Column) else found[-2]
        if len(found) > 1:
            spelt = (
                f"{each.table}.{text}" if isinstance(each, Column) else f"count({each.table})"
                for each in found
            )
            raise OptionError(f"{text!r} could mean {' or '.join(spelt)}. Write one of those.")
        column = self._in_named_table(text)
        return found[0] if found else column if column and self.has(column) else None

    def has(self, node: Node) -> bool:
        """Whether ``node`` is a column that its table has, or a table's rows."""
        if isinstance(node, Column):
            return folded(node.name) in self._names[node.table]
        return isinstance(node, Count)

    def named(self, text: str) -> Column | Count:
        """As `find`, but an unknown name is a column whose table will say that it lacks it."""
        return self.find(text) or self._in_named_table(text) or self._misspelt(text, -1)

    def attribute(self, text: str) -> Column:
        """The column that describes a unit: the main table's, if that has one of this name."""
        if folded(text) in self._names[MAIN]:
            return Column(text)
        found = self.find(text) or self._in_named_table(text)
        return found if isinstance(found, Column) else self._misspelt(text, 0)

    def occurs_in(self, text: str) -> bool:
        """Whether ``text`` holds the name of any column or table of events."""
        names = set(self._names).union(*self._names.values()) - {MAIN, ""}
        return any(name in folded(text) for name in map(folded, names))

    def table(self, text: str) -> str | None:
        """The table called ``text``."""
        return next((table for table in self._names if folded(table) == folded(text)), None)

    def _in_named_table(self, text: str) -> Column | None:
        prefix, _, name = text.partition(".")
        table = self.table(prefix)
        return Column(name, table) if table and name else None

    def _misspelt(self, text: str, fallback: int) -> Column:
        """A column of the table with the nearest name, or else of the table at ``fallback``."""
        tables = {name: table for table, names in reversed(self._names.items()) for name in names}
        nearest = get_close_matches(folded(text), tables, n=1)
        return Column(text, tables[nearest[0]] if nearest else list(self._names)[fallback])

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        return {table: set(map(folded, names)) for table, names in self.headers.items()}
