"""Sketch files: a line that gives the version and a checksum, then the sketch as JSON."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from finetti.data.formats import SKETCH_MAGIC
from finetti.errors import DataError
from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Dimension, Group, Place
from finetti.sketching.model import Joint, MetricSketch, RowCount, Sketch
from finetti.sketching.saved.migration import MIGRATIONS
from finetti.sketching.terms import Term
from finetti.spec.metric import Metric

T = TypeVar("T")

VERSION = 2
SUFFIX = ".sketch"

_VERSION = re.compile(re.escape(SKETCH_MAGIC) + rb"([0-9]{1,9}) ")


def is_sketch_file(source: object) -> bool:
    """Whether ``source`` is the path of a file that is named, or that begins, as a sketch."""
    # A pipe is no file, and must not lose its first bytes. Path.is_file raises on a long URL.
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113
        return False
    return Path(source).suffix == SUFFIX or _read(Path(source), len(SKETCH_MAGIC)) == SKETCH_MAGIC


def to_bytes(sketch: Sketch) -> bytes:
    """The contents of a sketch file."""
    joint = sketch.joint
    content = {
        "experiments": sketch.experiments,
        "shards": sketch.shards,
        "settings": sketch.settings,
        "timed": sketch.timed,
        "exposed": sketch.exposed,
        "mixed_units": sketch.mixed_units,
        "id_samples": sketch.id_samples,
        "rows": asdict(sketch.rows),
        "sizes": _groups(sketch.sizes, "n", int),
        "units_in_two_arms": sketch.units_in_two_arms,
        "notes": [asdict(note) for note in sketch.notes],
        "metrics": [_metric(metric) for metric in sketch.metrics],
        "joint": joint
        and {"columns": joint.columns, "groups": _groups(joint.groups, "cells", _cells)},
    }
    body = json.dumps(content, allow_nan=False, separators=(",", ":")).encode()
    return b"%s%d %s\n%s\n" % (SKETCH_MAGIC, VERSION, _checksum(body), body)


def load_sketch(path: str | os.PathLike[str]) -> Sketch:
    """Read a sketch file. Nothing in it is run."""
    head, _, body = _read(Path(path)).partition(b"\n")
    damaged = DataError(
        f"{path} is damaged, or is not a sketch file. Copy it again, or sketch the rows again."
    )
    if not (match := _VERSION.match(head)):
        raise damaged
    if (version := int(match[1])) > VERSION:
        raise DataError(
            f"{path} is a version {version} sketch file, which is newer than this finetti can "
            f"read (version {VERSION}). Upgrade finetti."
        )
    if version < 1 or head[match.end() :].strip() != _checksum(body.strip()):
        raise damaged
    try:
        content = json.loads(body)
        for migrate in MIGRATIONS[version - 1 :]:
            content = migrate(content)
        return _sketch_from(content)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise damaged from None


def _read(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _metric(sketched: MetricSketch) -> dict[str, Any]:
    return {
        "metric": asdict(sketched.metric),
        "is_ratio": sketched.is_ratio,
        "is_binary": sketched.is_binary,
        "terms": sketched.terms,
        "floor": sketched.floor,
        "groups": _groups(sketched.groups, "cells", _cells),
        "cap": sketched.cap,
        "uncapped": sketched.uncapped and _metric(sketched.uncapped),
    }


def _groups(values: Mapping[Group, T], key: str, write: Callable[[T], Any]) -> list[Any]:
    return [
        {"arm": group.arm, "place": [[*d, label] for d, label in group.place], key: write(value)}
        for group, value in values.items()
    ]


def _cells(cells: Cells) -> dict[str, Any]:
    arrays = {field.name: getattr(cells, field.name) for field in fields(cells)}
    return {name: np.where(np.isnan(a), np.array(None), a).tolist() for name, a in arrays.items()}


def _sketch_from(content: dict[str, Any]) -> Sketch:
    rows, joint = content["rows"], content["joint"]
    if joint is not None:
        columns = {name: tuple(map(int, places)) for name, places in joint["columns"].items()}
        joint = Joint(columns, _groups_from(joint["groups"], "cells", _cells_from))
    return Sketch(
        metrics=tuple(map(_metric_from, content["metrics"])),
        sizes=_groups_from(content["sizes"], "n", int),
        rows=RowCount(int(rows["read"]), int(rows["used"]), _counts_from(rows["left_out"])),
        settings=dict(content["settings"]),
        units_in_two_arms=int(content["units_in_two_arms"]),
        notes=tuple(Note(str(note["code"]), str(note["message"])) for note in content["notes"]),
        joint=joint,
        experiments=tuple(map(str, content["experiments"])),
        shards=tuple(map(str, content["shards"])),
        timed=tuple(map(str, content["timed"])),
        exposed=tuple(map(str, content["exposed"])),
        mixed_units=_counts_from(content["mixed_units"]),
        id_samples={name: tuple(map(str, ids)) for name, ids in content["id_samples"].items()},
    )


def _counts_from(content: dict[str, Any]) -> dict[str, int]:
    return {name: int(count) for name, count in content.items()}


def _metric_from(content: dict[str, Any]) -> MetricSketch:
    groups = _groups_from(content["groups"], "cells", _cells_from)
    is_ratio, widths = bool(content["is_ratio"]), {cells.width for cells in groups.values()}
    if len(widths) > 1 or (is_ratio and 1 in widths):
        raise ValueError("A metric's cells differ in their columns.")
    return MetricSketch(
        metric=Metric(**content["metric"]),
        groups=groups,
        is_ratio=is_ratio,
        is_binary=bool(content.get("is_binary")),
        terms=tuple(Term(*map(str, term)) for term in content["terms"]),
        floor=None if content["floor"] is None else float(content["floor"]),
        cap=None if content["cap"] is None else float(content["cap"]),
        uncapped=content["uncapped"] and _metric_from(content["uncapped"]),
    )


def _groups_from(content: list[Any], key: str, read: Callable[[Any], T]) -> dict[Group, T]:
    def place(labels: list[Any]) -> Place:
        return tuple(sorted((Dimension(role, name), str(label)) for role, name, label in labels))

    return {Group(str(each["arm"]), place(each["place"])): read(each[key]) for each in content}


def _cells_from(content: dict[str, Any]) -> Cells:
    arrays = {name: np.array(values, dtype=float) for name, values in content.items()}
    bins, k = arrays["mean"].shape
    shapes = {"slopes": (bins, k - 1), "mean": (bins, k), "comoment": (bins, k, k)}
    cells = Cells(**{name: a.reshape(shapes.get(name, (bins,))) for name, a in arrays.items()})
    if not (cells.count > 0).all() or not np.isfinite(cells.mean + cells.origin[:, None]).all():
        raise ValueError("A bin has no units or no mean.")
    return cells
