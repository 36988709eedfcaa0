"""How units are grouped: by an arm, and by any dimensions, each with a role.

A mapping from groups may hold the same units several times over, in a *partition* for each set of
dimensions: by country and by platform, say, or by segment and whole where clusters span segments.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from finetti.spec.measuring import Role

T = TypeVar("T")

ONLY_ARM = "all"
NULL_SEGMENT = "(missing)"
SEVERAL_SEGMENTS = "(several)"


class Dimension(NamedTuple):
    """A way to tell an arm's units apart. ``name`` is usually a column's."""

    role: Role
    name: str


EXPERIMENT = Dimension("experiment", "experiment")
# When a unit was first exposed: the day, and the start of the run of time in which the split held.
DAY = Dimension("day", "day")
PHASE = Dimension("stratum", "phase of the ramp")

# A label in each of some dimensions, sorted by dimension. No labels stand for all units.
Place = tuple[tuple[Dimension, str], ...]


class Group(NamedTuple):
    """An arm's units in one place."""

    arm: str
    place: Place = ()

    @property
    def dimensions(self) -> frozenset[Dimension]:
        """The partition that the group belongs to."""
        return frozenset(dict(self.place))

    def within(self, labels: Mapping[Dimension, str | None]) -> "Group":
        """The same arm under these labels too. None takes a dimension away."""
        every = {**dict(self.place), **labels}
        return Group(self.arm, tuple(sorted((d, x) for d, x in every.items() if x is not None)))


def dimension_of(role: Role, column: str) -> Dimension:
    """A column's dimension. Experiments share one, whatever each table calls their column."""
    return EXPERIMENT if role == "experiment" else Dimension(role, column)


def segment_place(column: str | None, label: str | None) -> Place:
    """The units with this label in a column of segments, or with no column all units."""
    return () if column is None or label is None else ((Dimension("segment", column), label),)


def label_in(place: Place, role: Role) -> str | None:
    """The place's label in its dimension of this role, if it has one."""
    return next((label for dimension, label in place if dimension.role == role), None)


def segment_column(place: Place) -> str | None:
    """The column that names the place's segment, if it has one."""
    return next((name for (role, name), _ in place if role == "segment"), None)


def across(groups: Iterable[Group], role: Role | None = None) -> frozenset[Dimension]:
    """The dimensions that every group has, which are all but those of segments; or of one role."""
    dimensions = next(iter(groups), Group("")).dimensions
    return frozenset(d for d in dimensions if d.role != "segment" and role in (None, d.role))


def among(*arms: str) -> Callable[[Group], Group | None]:
    """The change of groups that keeps only these arms."""
    return lambda group: group if group.arm in arms else None


def crossed(dimensions: Collection[Dimension]) -> list[tuple[Dimension, ...]]:
    """The dimensions that are not of segments, then those with each column of segments in turn."""
    shared = [each for each in dimensions if each.role != "segment"]
    segments = [[each] for each in dimensions if each.role == "segment"]
    return [tuple(sorted([*shared, *own])) for own in ([], *segments)]


def partitions(groups: Iterable[Group]) -> list[frozenset[Dimension]]:
    """Each set of dimensions among the groups, the coarsest first."""
    return list(_partitioned(groups))


def collapse(
    values: Mapping[Group, T], dimensions: Iterable[Dimension], add: Callable[[list[T]], T]
) -> dict[Group, T]:
    """Add up the coarsest partition that has these ``dimensions``, over all its others.

    >>> sizes = {Group("old", segment_place("os", os)): n for os, n in [("ios", 3), ("web", 4)]}
    >>> collapse(sizes, [], sum)
    {Group(arm='old', place=()): 7}
    """
    kept = frozenset(dimensions)
    found = _partitioned(values)
    source = next((each for each in found if kept <= each), None)
    if source == kept:
        return {group: add([values[group]]) for group in found[kept]}
    parts: dict[tuple[str, Place], list[T]] = {}
    for group in () if source is None else found[source]:
        place = tuple([pair for pair in group.place if pair[0] in kept])
        parts.setdefault((group.arm, place), []).append(values[group])
    return {Group(*key): add(each) for key, each in parts.items()}


def _partitioned(groups: Iterable[Group]) -> dict[frozenset[Dimension], list[Group]]:
    found: dict[frozenset[Dimension], list[Group]] = {}
    for group in groups:
        found.setdefault(group.dimensions, []).append(group)
    return {each: found[each] for each in sorted(found, key=lambda each: (len(each), sorted(each)))}
