"""Units, clusters and events the slow way: dictionaries and loops, one row at a time."""

from collections import defaultdict

import numpy as np


def grouped(rows, *keys):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def in_one_arm(rows, key):
    """The rows whose ``key`` appears in a single arm."""
    groups = grouped(rows, key).values()
    return [row for group in groups if len({r["arm"] for r in group}) == 1 for row in group]


def values_of(rows, metric, missing):
    """A unit's numerator and any denominator; None if it has no value."""
    name = metric.removeprefix("any(").removesuffix(")")
    cells = [[row[column] for column in name.split("/")] for row in rows]
    if missing == "zero":
        cells = [[cell or 0 for cell in line] for line in cells]
    cells = [line for line in cells if None not in line]
    if not cells:
        return None
    if metric.startswith("any("):
        return [float(any(line[0] for line in cells))]
    return np.sum(cells, axis=0).tolist()


def capped(values, cap):
    if values[0] <= cap:
        return values
    return [value * cap / values[0] for value in values]


def randomized_units(rows, metric, *, unit=None, cluster=None, cap=None, missing=None):
    """Each arm's list of (numerator[, denominator]), and the number of rows that were kept."""
    rows = [
        {**row, "arm": row["arm"].strip().lower(), "row": place}
        for place, row in enumerate(rows)
        if row["arm"] is not None and all(row[key] is not None for key in (unit, cluster) if key)
    ]
    if unit:
        rows = in_one_arm(rows, unit)
    if unit and cluster:
        units = grouped(rows, unit).values()
        rows = [row for own in units if len(grouped(own, cluster)) == 1 for row in own]
    if cluster:
        rows = in_one_arm(rows, cluster)
    members = []
    for own in grouped(rows, unit or "row").values():
        if (values := values_of(own, metric, missing)) is not None:
            members.append({**own[0], "values": values if cap is None else capped(values, cap)})
    arms = defaultdict(list)
    for (arm, _), own in grouped(members, "arm", cluster or "row").items():
        total = np.sum([member["values"] for member in own], axis=0).tolist()
        arms[arm].append([*total, len(own)] if cluster and len(total) == 1 else total)
    return dict(arms), sum(values_of([row], metric, missing) is not None for row in rows)


def assert_moments(cells, values, rtol=1e-9):
    """The cells have the count, means and co-moments of these rows of values."""
    values = np.array(values, float).reshape(len(values), -1)
    mean, comoment = cells.moments()
    deviations = values - values.mean(axis=0)
    scale = np.abs(values).max() or 1
    assert cells.n == len(values)
    np.testing.assert_allclose(mean, values.mean(axis=0), rtol=rtol, atol=rtol * scale)
    np.testing.assert_allclose(comoment, deviations.T @ deviations, rtol=rtol, atol=rtol * scale**2)


def codes(sketch):
    return [note.code for note in sketch.notes]
