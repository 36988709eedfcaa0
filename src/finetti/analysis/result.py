"""What all results share: plain data out, and summaries of a posterior."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from finetti.errors import MissingExtraError
from finetti.stats.arrays import Floats
from finetti.stats.distribution import Distribution, Table

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


@dataclass(frozen=True)
class Estimate(Distribution):
    """A posterior with its median and equal-tailed interval."""

    median: float
    lower: float
    upper: float
    distribution: Distribution = field(repr=False, compare=False)

    @classmethod
    def of(cls, distribution: Distribution, level: float) -> Estimate:
        """Summarise ``distribution`` with an interval that holds ``level`` of its mass."""
        tail = (1 - level) / 2
        lower, median, upper = sorted(distribution.quantile([tail, 0.5, 1 - tail]).tolist())
        return cls(median, lower, upper, distribution)

    def _cdf(self, x: Floats) -> Floats:
        return self.distribution._cdf(x)

    def _quantile(self, p: Floats) -> Floats:
        return self.distribution._quantile(p)

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self.distribution._draws(n, rng)

    @property
    def mean(self) -> float | None:
        return self.distribution.mean

    @property
    def sd(self) -> float | None:
        return self.distribution.sd

    @cached_property
    def table(self) -> Table:
        return self.distribution.table


class Result:
    """Base of the frozen dataclasses that commands return.

    Fields declared with ``repr=False`` are for Python callers and stay out of ``to_dict``.
    """

    # The field that holds one record for each row of the result's table.
    records: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values: what ``--json`` prints."""
        result: dict[str, Any] = plain(self)
        return result

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each row, with nested names joined, as in ``lift_median``."""
        rows = [dict(_flattened(record)) for record in plain(getattr(self, self.records))]
        names = dict.fromkeys(name for row in rows for name in row)
        parents = {name.rsplit("_", 1)[0] for name in names if "_" in name}
        # A null in place of a nested record must not become a column of its own.
        kept = [n for n in names if n not in parents or any(r.get(n) is not None for r in rows)]
        return [{name: row.get(name) for name in kept} for row in rows]

    def to_polars(self) -> pl.DataFrame:
        """The result as a tidy Polars table."""
        import polars as pl

        return pl.DataFrame(self.to_rows(), infer_schema_length=None)

    def to_pandas(self) -> pd.DataFrame:
        """The result as a tidy pandas table."""
        try:
            import pandas as pd
        except ImportError as error:
            raise MissingExtraError("to_pandas needs pandas: pip install pandas") from error
        return pd.DataFrame(self.to_rows())


def plain(value: Any) -> Any:
    """``value`` as JSON types, with null for a number that is not finite."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in fields(value) if f.repr}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Sequence):
        return [plain(item) for item in value]
    raise TypeError(f"{type(value).__name__} has no JSON form")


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
