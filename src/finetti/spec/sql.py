"""Reading the listed part of SQL's syntax into a tree. The text itself never reaches an engine."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from finetti import limits
from finetti.errors import OptionError
from finetti.spec.expression import Call, Column, Constant, Count, Node, Scope, rewritten

SUPPORTED = (
    "+ - * /, comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, IS NULL, CASE, and the functions abs, "
    "coalesce, least, greatest, sum, any and count"
)

_KEYWORDS = "and or not in is null between like ilike case when then else end true false"
_TOKEN = re.compile(
    r"""(?:(?:date|timestamp)\s*)?(?P<text>'(?:[^']|'')*')|"(?:[^"]|"")*"|`(?P<ticked>[^`"]*)`"""
    r"|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?P<word>[^\W\d]\w*)(?P<call>\s*\()?|(?P<stray>--|/\*|;)",
    re.IGNORECASE,
)
_CALLED = "call_"
_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "=", "neq": "<>"},
    **{"lt": "<", "lte": "<=", "gt": ">", "gte": ">=", "like": "like", "ilike": "like"},
}
# The fewest and most arguments of each function.
_FUNCTIONS = {
    **dict.fromkeys(("abs", "sum", "any", "count"), (1, 1)),
    **dict.fromkeys(("coalesce", "least", "greatest"), (2, 50)),
}


class UnsupportedError(Exception):
    """Text that is not an expression of the listed kinds. It holds the reason."""


def parse_sql(text: str, named: Callable[[str], Node], scope: Scope) -> Node:
    """The tree for ``text``, with each name replaced by what it stands for.

    >>> scope = Scope({"exposures": ["order", "Cost (USD)"]})
    >>> str(parse_sql('order BETWEEN 1 AND 2*"Cost (USD)"', scope.named, scope))
    '(order >= 1) and (order <= (2 * Cost (USD)))'
    """

    def resolved(node: Node) -> Node | None:
        if isinstance(node, Call) and node.function == "count":
            if (table := scope.table(str(node.arguments[0]))) is None:
                raise UnsupportedError("count takes the name of a table of events")
            return Count(table)
        return named(node.name) if isinstance(node, Column) else None

    return rewritten(_tree(text), resolved)


def unsupported(option: str, text: str, error: UnsupportedError) -> OptionError:
    """The message for an option's expression that cannot be read."""
    return OptionError(
        f"{option} {text!r} cannot be read: {error}. Expressions may use {SUPPORTED}. Put text in "
        "'single quotes', and a column name with spaces or signs in \"double quotes\"."
    )


@lru_cache(maxsize=256)
def _tree(text: str) -> Node:
    import sqlglot

    limits.EXPRESSION.check(len(text), "The expression")
    try:
        return _node(sqlglot.parse_one(_TOKEN.sub(_disarmed, text), into=sqlglot.exp.Condition), 0)
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise UnsupportedError("it is not a condition or a formula") from None


def _disarmed(token: re.Match[str]) -> str:
    """Quote each name, so that a column may be called order, and no function is SQL's own."""
    if token["stray"]:
        raise UnsupportedError(f"it has {token['stray']!r}")
    word = token["word"] or token["ticked"]
    if not word or (token["word"] and word.lower() in _KEYWORDS.split()):
        return token["text"] or token[0]
    return f"{_CALLED}{word.lower()}(" if token["call"] else f'"{word}"'


def _node(parsed: Any, depth: int) -> Node:
    limits.NESTING.check(depth, "The expression")

    def nodes(*parts: Any) -> tuple[Node, ...]:
        return tuple(_node(part, depth + 1) for part in parts)

    key, parts = getattr(parsed, "key", ""), getattr(parsed, "args", {})
    if key in ("paren", "column", "literal", "boolean", "neg"):
        return _simple(parsed, nodes)
    node = Call(*_call(key, parsed, nodes))
    return Call("not", (node,)) if parts.get("negate") else node


def _simple(parsed: Any, nodes: Callable[..., tuple[Node, ...]]) -> Node:
    if parsed.key == "column":
        return Column(".".join(part.name for part in parsed.parts))
    if parsed.key == "boolean":
        return Constant(int(parsed.this))
    if parsed.key == "literal":
        return Constant(parsed.this if parsed.is_string else _number(parsed.this))
    (inner,) = nodes(parsed.this)
    if parsed.key == "paren":
        return inner
    if isinstance(inner, Constant) and not isinstance(inner.value, str):
        return Constant(-inner.value)
    return Call("-", (Constant(0), inner))


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.inf
    if number > limits.LARGEST_VALUE:
        raise UnsupportedError(f"{text} is not a usable number")
    return int(text) if text.isdigit() and number < 2**63 else number


def _call(
    key: str, parsed: Any, nodes: Callable[..., tuple[Node, ...]]
) -> tuple[str, tuple[Node, ...]]:
    if key in _OPERATORS:
        return _OPERATORS[key], nodes(parsed.this, parsed.expression)
    if key in ("and", "or"):
        return key, nodes(*parsed.flatten())
    if key == "not":
        return key, nodes(parsed.this)
    if key == "in" and parsed.expressions:
        return key, nodes(parsed.this, *parsed.expressions)
    if key == "is" and parsed.expression.key == "null":
        return "is null", nodes(parsed.this)
    if key == "between":
        value, low, high = nodes(parsed.this, parsed.args["low"], parsed.args["high"])
        return "and", (Call(">=", (value, low)), Call("<=", (value, high)))
    if key == "case" and not parsed.this and parsed.args.get("default"):
        branches = (part for each in parsed.args["ifs"] for part in (each.this, each.args["true"]))
        return key, nodes(*branches, parsed.args["default"])
    name = parsed.name.removeprefix(_CALLED) if key == "anonymous" else ""
    fewest, most = _FUNCTIONS.get(name, (1, 0))
    if name and fewest <= len(parsed.expressions) <= most:
        return name, nodes(*parsed.expressions)
    raise UnsupportedError(_reason(key, name, parsed))


def _reason(key: str, function: str, parsed: Any) -> str:
    if function:
        known = function in _FUNCTIONS
        return f"{function} has the wrong number of arguments" if known else f"it calls {function}"
    if key in ("case", "null"):
        return "write CASE WHEN ... ELSE ... END" if key == "case" else "NULL may only follow IS"
    return f"it has {parsed.sql().replace(_CALLED.upper(), '')}"
