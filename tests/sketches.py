"""Short ways for tests to build a sketch and to name a segment."""

from finetti.sketching import build
from finetti.spec.measuring import MeasureSpec


def build_sketch(data, options, **kept):
    return build.build_sketch(data, MeasureSpec(**options), **kept)


def cells_in(sketched, arm, segment):
    """A metric's cells in one segment, whatever its column is called."""
    places = {group.place for group in sketched.groups if group.place}
    place = next((place for place in places if place[0][1] == segment), None)
    return place and sketched.cells(arm, place)
