"""An expression's tree as a Narwhals expression, and how the columns in it must be read."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, reduce
from typing import Any, Literal

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import Frame
from finetti.data.labels import NULL_IDS
from finetti.errors import OptionError
from finetti.spec.expression import (
    COMPARISONS,
    CONDITIONS,
    Call,
    Column,
    Constant,
    Node,
    arguments_of,
    is_call,
)

Reading = Literal["labels", "ids", "numbers", "times"]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "=": operator.eq},
    **{"<>": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt},
    **{">=": operator.ge, "and": operator.and_, "or": operator.or_},
}
_ORDERS = ("<", "<=", ">", ">=")
_OF_SEVERAL: dict[str, Callable[..., nw.Expr]] = {
    "coalesce": nw.coalesce,
    "least": nw.min_horizontal,
    "greatest": nw.max_horizontal,
}


def readings(node: Node, reading: Reading) -> Iterator[tuple[Column, Reading]]:
    """Each column in ``node``, with what it must be read as. ``reading`` is for ``node`` itself."""
    if isinstance(node, Column):
        yield node, reading
    for argument in arguments_of(node):
        yield from readings(argument, _reading_within(node))


def _reading_within(node: Node) -> Reading:
    """Times may also be numbers, and labels keep their type, so either suits two columns."""
    sides = arguments_of(node)
    is_loose = any(map(_text_of, sides)) or all(isinstance(side, Column) for side in sides)
    if is_call(node, *COMPARISONS, "is null") and is_loose:
        return "times" if is_call(node, *_ORDERS) else "labels"
    return "numbers"


def _text_of(node: Node) -> list[str]:
    return [node.value] if isinstance(node, Constant) and isinstance(node.value, str) else []


def is_absent(frame: Frame, column: str) -> nw.Expr:
    """Whether a cell is null, NaN or empty text."""
    dtype, cell = frame.collect_schema()[column], nw.col(column)
    if dtype.is_float():
        return cell.is_nan().fill_null(True)
    return (cell == "").fill_null(True) if dtype == nw.String else cell.is_null()


def as_number(condition: nw.Expr) -> nw.Expr:
    """1 or 0. PostgreSQL has no cast from a Boolean straight to a float."""
    return condition.cast(nw.Int32).cast(nw.Float64)


@dataclass(frozen=True)
class Translator:
    """Writes expressions over the columns of ``frame``. As in SQL, what is unknown is null.

    The ``filled`` columns are known to have no empty cell.
    """

    frame: Frame
    filled: Collection[Node] = ()

    def number(self, node: Node) -> nw.Expr:
        """``node`` as a float. A condition is 1 where it holds, and otherwise 0."""
        if isinstance(node, Column):
            return self._cell(node).cast(nw.Float64)
        if is_call(node, *CONDITIONS):
            return as_number(self.condition(node).fill_null(False))
        if _text_of(node):
            raise OptionError(f"The text {node} stands where a number is needed.")
        if not isinstance(node, Call):
            return nw.lit(float(node.value) if isinstance(node, Constant) else 1.0).cast(nw.Float64)
        if node.function == "case":
            *branches, last = node.arguments
            value = self.number(last)
            for test, then in reversed(list(zip(branches[::2], branches[1::2], strict=True))):
                value = nw.when(self.condition(test)).then(self.number(then)).otherwise(value)
            return value
        return _arithmetic(node.function, [self.number(each) for each in node.arguments])

    def condition(self, node: Node) -> nw.Expr:
        """Whether ``node`` holds. A number does unless it is zero."""
        if not isinstance(node, Call) or node.function not in CONDITIONS:
            return self.number(node) != 0
        first, *_ = node.arguments
        if node.function in ("and", "or"):
            joined: nw.Expr = reduce(_OPERATORS[node.function], map(self.condition, node.arguments))
            return joined
        if node.function == "not":
            return ~self.condition(first)
        if node.function == "is null":
            cell = self._cell(first) if isinstance(first, Column) else self.number(first)
            return cell.is_in(NULL_IDS).fill_null(True) if self._is_text(first) else cell.is_null()
        return self._comparison(node)

    def _comparison(self, node: Call) -> nw.Expr:
        first, *others = node.arguments
        if node.function not in ("in", "like"):
            left, right = self._sides(node)
            compared: nw.Expr = _OPERATORS[node.function](left, right)
            return compared
        values = [each.value for each in others if isinstance(each, Constant)]
        kinds = {isinstance(value, str) for value in values}
        if (
            len(values) < len(others)
            or len(kinds) > 1
            or (node.function, *kinds) == ("like", False)
        ):
            raise OptionError(f"In {node}, what follows must be plain numbers, or text in quotes.")
        if kinds == {False}:
            if self._type(first).is_integer() and all(isinstance(each, int) for each in values):
                return self._cell(first).is_in(values)
            return self.number(first).is_in([float(value) for value in values])
        if self._type(first).is_temporal() and node.function == "in":
            return self.condition(Call("or", tuple(Call("=", (first, each)) for each in others)))
        text = self._text(first, node)
        texts = sorted({form for value in values for form in _lowered(str(value).strip())})
        if node.function == "in":
            return text.is_in(texts)
        return text.str.contains(f"^({'|'.join(map(_like, _lowered(str(*values))))})$")

    def _sides(self, node: Call) -> Sequence[nw.Expr]:
        sides, types = node.arguments, [self._type(side) for side in node.arguments]
        if any(each.is_temporal() for each in types):
            return [self._moment(side, node) for side in sides]
        if any(map(self._is_text, sides)):
            if node.function in _ORDERS and _reading_within(node) == "numbers":
                # Ids that were read as numbers are text once they must meet another table's.
                return [self.number(side) for side in sides]
            if node.function in _ORDERS:
                raise OptionError(f"In {node}, only numbers and dates are in order, and not text.")
            return [self._text(side, node) for side in sides]
        if all(each.is_integer() for each in types):
            return [nw.lit(s.value) if isinstance(s, Constant) else self._cell(s) for s in sides]
        return [self.number(side) for side in sides]

    def _cell(self, node: Node) -> nw.Expr:
        assert isinstance(node, Column)
        cell, dtype = nw.col(node.name), self._type(node)
        if dtype.is_float() and node not in self.filled:
            return nw.when(~is_absent(self.frame, node.name)).then(cell)
        if dtype == nw.Boolean:
            return cell.cast(nw.Int32)
        if not self._is_text(node):
            return cell
        return (cell if dtype == nw.String else cell.cast(nw.String)).str.strip_chars()

    def _text(self, node: Node, within: Node) -> nw.Expr:
        """In lower case, so that a condition finds all that arms and segments take as one label."""
        if isinstance(node, Call):
            raise OptionError(f"In {within}, a number is compared with text. Drop the quotes.")
        if not isinstance(node, Column):
            return nw.lit(str(getattr(node, "value", "")).strip()).str.to_lowercase()
        if self._is_text(node):
            return self._cell(node).str.to_lowercase()
        return nw.col(node.name).cast(nw.String).str.replace_all(r"\.0+$", "")

    def _moment(self, node: Node, within: Node) -> nw.Expr:
        if self._type(node).is_temporal():
            return self._cell(node).cast(nw.Datetime("us"))
        try:
            moment = datetime.fromisoformat("".join(_text_of(node)))
        except ValueError:
            raise OptionError(
                f"In {within}, a time must be compared with another, or with one written as "
                "'2026-03-18' or '2026-03-18 14:00'."
            ) from None
        return nw.lit(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment)

    def _is_text(self, node: Node) -> bool:
        dtype = self._type(node)
        return not (dtype.is_numeric() or dtype.is_temporal() or dtype == nw.Boolean)

    def _type(self, node: Node) -> nw.dtypes.DType:
        if isinstance(node, Column):
            return self._schema[node.name]
        if isinstance(node, Constant) and not isinstance(node.value, float):
            return nw.String() if _text_of(node) else nw.Int64()
        return nw.Float64()

    @cached_property
    def _schema(self) -> Mapping[str, nw.dtypes.DType]:
        return self.frame.collect_schema()


def _arithmetic(function: str, values: list[nw.Expr]) -> nw.Expr:
    if function in _OF_SEVERAL:
        return _OF_SEVERAL[function](*values)
    if function == "abs":
        return values[0].abs()
    if function == "/":
        return values[0] / nw.when(values[1] != 0).then(values[1])
    value: nw.Expr = _OPERATORS[function](*values)
    return value


def _lowered(text: str) -> list[str]:
    """The text as an engine may put it in lower case: some know only the letters of ASCII."""
    return sorted({text.lower(), re.sub("[A-Z]+", lambda found: found[0].lower(), text)})


def _like(pattern: str) -> str:
    plain = re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", pattern)
    return plain.replace("%", ".*").replace("_", ".")
