"""Dataclasses as plain JSON values, and as flat rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """``value`` as JSON types, with null for a number that is not finite.

    Fields declared with ``repr=False`` are for Python callers, and stay out.
    """
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if (names := _shown_fields(value.__class__)) is not None:
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Sequence):
        return [plain(item) for item in value]
    raise TypeError(f"{type(value).__name__} has no JSON form")


@cache
def _shown_fields(kind: type) -> tuple[str, ...] | None:
    return tuple(f.name for f in fields(kind) if f.repr) if is_dataclass(kind) else None


def flat_rows(records: Iterable[object]) -> list[dict[str, Any]]:
    """One flat dictionary for each record, with nested names joined, as in ``lift_median``."""
    rows = [dict(_flattened(plain(record))) for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    parents = {name.rsplit("_", 1)[0] for name in names if "_" in name}
    # A null in place of a nested record must not become a column of its own.
    kept = [n for n in names if n not in parents or any(r.get(n) is not None for r in rows)]
    return [{name: row.get(name) for name in kept} for row in rows]


def _flattened(record: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    columns: list[tuple[str, Any]] = []
    for key, value in record.items():
        if key == "notes":
            columns.append((prefix + key, " ".join(note["message"] for note in value)))
        elif isinstance(value, dict):
            columns += _flattened(value, f"{prefix}{key}_")
        else:
            columns.append((prefix + key, value))
    return columns
