"""One row of a summary table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from finetti import limits
from finetti.errors import DataError
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Dimension, Group


class Line(NamedTuple):
    """One row's figures, with NaN for those that it lacks."""

    source: str
    metric: str
    group: Group
    n: float
    mean: float
    sd: float
    variance: float
    successes: float

    @property
    def has_size(self) -> bool:
        return 0 <= self.n <= 2**53 and self.n.is_integer()

    @property
    def total(self) -> float:
        """The sum of the units' values."""
        return self.n * self.mean if math.isnan(self.successes) else self.successes

    def within(self, labels: Mapping[Dimension, str | None]) -> Line:
        """The same figures under these labels too. None takes a dimension away."""
        return self._replace(group=self.group.within(labels))

    def error(self, problem: str) -> DataError:
        where = "".join(f" in {role} {label!r}" for (role, _), label in self.group.place)
        return DataError(
            f"In {self.source}, {self.metric!r} of arm {self.group.arm!r}{where} {problem}."
        )

    def cells(self) -> Cells | None:
        """None for a row with no units or no value."""
        if not self.has_size:
            raise self.error(f"has n = {self.n:g}, which must be a whole number of units")
        if self.sd < 0 or self.variance < 0:
            raise self.error("has a negative sd or variance")
        if any(abs(x) > limits.LARGEST_VALUE for x in (self.mean, self.sd, self.variance**0.5)):
            raise self.error(f"has a figure that is infinite or past {limits.LARGEST_VALUE:g}")
        if not math.isnan(self.successes):
            if not (0 <= self.successes <= self.n and self.successes.is_integer()):
                raise self.error(
                    f"has {self.successes:g} successes, not a whole number from 0 to n"
                )
            counts = [self.n - self.successes, self.successes]
            return Cells.of_values([0.0, 1.0], counts) if self.n else None
        if math.isnan(self.mean) or not self.n:
            return None
        variance = self.sd**2 if math.isnan(self.variance) else self.variance
        return Cells.of_moments(self.n, self.mean, 0.0 if self.n == 1 else variance)
