"""The strata that a place's arms can be compared in, and what each of them weighs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.sketching.groups import PHASE, Group, Place
from finetti.stats.arrays import Floats


@dataclass(frozen=True, eq=False)
class Strata:
    """The strata of one place that hold every arm. An arm of one unit there has no say.

    Attributes
    ----------
    places
        The place, within each of those strata.
    units
        Each arm's units in them.
    lacking
        For each arm that some stratum lacks, how many units such strata hold.
    left_out, units_left_out
        The other strata, and their units.

    Examples
    --------
    >>> from finetti.sketching.groups import Dimension
    >>> week = Dimension("stratum", "week")
    >>> sizes = [("old", "1", 90), ("new", "1", 10), ("old", "2", 150), ("new", "2", 150)]
    >>> strata = strata_of({Group(arm, ((week, at),)): n for arm, at, n in sizes})[()]
    >>> strata.weights.tolist(), strata.unit_weights("new").tolist()
    ([0.25, 0.75], [4.0, 0.8])
    """

    places: tuple[Place, ...]
    units: Mapping[str, Floats]
    lacking: Mapping[str, int]
    left_out: int
    units_left_out: int

    @cached_property
    def weights(self) -> Floats:
        """Each stratum's share of the units of all arms, counted at their `worth`."""
        return self._counted / float(self._counted.sum())

    @property
    def worth(self) -> float:
        """What the average unit tells of an effect, where one in a ramp's most even phase tells 1.

        A phase at 1% has few treated units. Weighed by its size, it would drown the later ones.
        """
        return float(self._counted.sum() / sum(each.sum() for each in self.units.values()))

    @cached_property
    def _counted(self) -> Floats:
        """The units in each stratum, times their phase's precision for a unit over the best's."""
        units = np.array(list(self.units.values()))
        phase = np.unique([dict(at).get(PHASE, "") for at in self.places], return_inverse=True)[1]
        sizes = np.array([np.bincount(phase, each) for each in units])
        noise = sizes.sum(axis=0) * (1 / sizes).sum(axis=0)
        return np.asarray(units.sum(axis=0) * (noise.min() / noise)[phase])

    def unit_weights(self, arm: str) -> Floats:
        """What one of the arm's units weighs in each stratum, where its average unit weighs 1."""
        return self.weights * float(self.units[arm].sum()) / self.units[arm]

    def efficiency(self, arm: str, power: int = 1) -> float:
        """What one of the arm's units is worth to a mean, or at ``power`` 2 to a variance.

        It is 1 where all weigh alike (Kish's effective size, over the actual one).
        """
        units, weights = self.units[arm], self.unit_weights(arm) ** power
        return float((units @ weights) ** 2 / (units @ weights**2) / units.sum())


def outside_strata(place: Place) -> Place:
    """The place without its labels of strata."""
    return tuple(pair for pair in place if pair[0].role != "stratum")


def strata_of(sizes: Mapping[Group, float]) -> dict[Place, Strata]:
    """The strata of each place, from the units in the groups of one partition."""
    rows: dict[Place, dict[str, float]] = {}
    for (arm, place), n in sizes.items():
        rows.setdefault(place, {})[arm] = n
    tables: dict[Place, dict[Place, dict[str, float]]] = {}
    for place, row in rows.items():
        tables.setdefault(outside_strata(place), {})[place] = row
    return {place: _complete(table) for place, table in tables.items()}


def _complete(table: Mapping[Place, Mapping[str, float]]) -> Strata:
    arms = sorted({arm for row in table.values() for arm in row})
    units = {arm: np.array([row.get(arm, 0.0) for row in table.values()], float) for arm in arms}
    units = {arm: each for arm, each in units.items() if each.sum() > 1}
    counts = np.array(list(units.values())).reshape(-1, len(table))
    totals = counts.sum(axis=0)
    is_kept = (counts > 0).all(axis=0) & (totals > 0)
    lacking = {arm: round(totals[each == 0].sum()) for arm, each in units.items()}
    return Strata(
        tuple(place for place, kept in zip(table, is_kept.tolist(), strict=True) if kept),
        {arm: each[is_kept] for arm, each in units.items()},
        {arm: n for arm, n in lacking.items() if n},
        int(np.count_nonzero(totals[~is_kept])),
        round(totals[~is_kept].sum()),
    )
