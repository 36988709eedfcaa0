"""Steps of an Ibis expression that a backend lacks or gets wrong, put another way."""

from typing import Any

import ibis
import ibis.expr.operations as ops

_MOMENT = "%Y-%m-%d %H:%M:%f"


def rewritten(query: Any, backend: str) -> Any:
    """The query as SQLite, MySQL or ClickHouse can run it."""
    rule = {"sqlite": _for_sqlite, "mysql": _without_nan, "clickhouse": _for_clickhouse}[backend]
    found = query.op().replace(
        lambda node, changed: rule(node.copy(**changed) if changed else node)
    )
    return found.to_expr()


def _without_nan(node: Any) -> Any:
    return ops.Literal(False, "boolean") if isinstance(node, ops.IsNan) else node


def _strftime(form: str, moment: Any, shift: str) -> Any:
    """The signature of SQLite's function of this name."""


_shifted = ibis.udf.scalar.builtin(
    _strftime, name="strftime", signature=(("string", "timestamp", "string"), "timestamp")
)


def _for_sqlite(node: Any) -> Any:
    """Its times are text in any of several forms, so they are compared in one."""

    def moved(moment: Any, seconds: float = 0) -> Any:
        return _shifted(_MOMENT, moment.to_expr().cast("timestamp"), f"{seconds:+f} seconds").op()

    if isinstance(node, ops.TimestampAdd | ops.TimestampSub):
        sign = 1 if isinstance(node, ops.TimestampAdd) else -1
        return moved(node.left, sign * node.right.value)  # Narwhals is only asked for seconds.
    if isinstance(node, ops.TimestampTruncate) and node.unit.short == "h":
        return _shifted("%Y-%m-%d %H:00:00.000", node.arg.to_expr(), "+0 seconds").op()
    if isinstance(node, ops.Comparison) and node.left.dtype.is_timestamp():
        return node.copy(left=moved(node.left), right=moved(node.right))
    return _without_nan(node)


def _for_clickhouse(node: Any) -> Any:
    """It cannot resolve ``t.* EXCEPT`` in a subquery."""
    if isinstance(node, ops.DropColumns):
        return ops.Project(node.parent, {name: node.parent.fields[name] for name in node.schema})
    return node
