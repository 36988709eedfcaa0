"""Sketch files: a line that gives the version and a checksum, then the sketch as JSON."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from finetti.data.files import SKETCH_MAGIC
from finetti.errors import DataError
from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.model import Group, Joint, MetricSketch, RowCount, Sketch
from finetti.spec.metric import Metric

VERSION = 1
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
    joint = sketch.joint and {"columns": sketch.joint.columns, "arms": _arms(sketch.joint.arms)}
    content = {
        "experiments": sketch.experiments,
        "shards": sketch.shards,
        "settings": sketch.settings,
        "rows": asdict(sketch.rows),
        "units": sketch.units,
        "units_in_two_arms": sketch.units_in_two_arms,
        "notes": [asdict(note) for note in sketch.notes],
        "metrics": [_metric(metric) for metric in sketch.metrics],
        "joint": joint,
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
        return _sketch_from(json.loads(body))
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
        "groups": [
            {**group._asdict(), "cells": _cells(cells)} for group, cells in sketched.groups.items()
        ],
        "whole": _arms(sketched.whole),
        "cap": sketched.cap,
        "uncapped": sketched.uncapped and _metric(sketched.uncapped),
    }


def _arms(arms: Mapping[str, Cells]) -> dict[str, Any]:
    return {arm: _cells(cells) for arm, cells in arms.items()}


def _cells(cells: Cells) -> dict[str, Any]:
    arrays = {field.name: getattr(cells, field.name) for field in fields(cells)}
    return {name: np.where(np.isnan(a), np.array(None), a).tolist() for name, a in arrays.items()}


def _sketch_from(content: dict[str, Any]) -> Sketch:
    rows, joint = content["rows"], content["joint"]
    if joint is not None:
        columns = {name: tuple(map(int, places)) for name, places in joint["columns"].items()}
        joint = Joint(columns, _arms_from(joint["arms"]))
    return Sketch(
        metrics=tuple(map(_metric_from, content["metrics"])),
        units=_counts_from(content["units"]),
        rows=RowCount(int(rows["read"]), int(rows["used"]), _counts_from(rows["left_out"])),
        settings=dict(content["settings"]),
        units_in_two_arms=int(content["units_in_two_arms"]),
        notes=tuple(Note(str(note["code"]), str(note["message"])) for note in content["notes"]),
        joint=joint,
        experiments=tuple(map(str, content["experiments"])),
        shards=tuple(map(str, content["shards"])),
    )


def _counts_from(content: dict[str, Any]) -> dict[str, int]:
    return {name: int(count) for name, count in content.items()}


def _metric_from(content: dict[str, Any]) -> MetricSketch:
    groups = {Group(g["arm"], g["segment"]): _cells_from(g["cells"]) for g in content["groups"]}
    whole, is_ratio = _arms_from(content["whole"]), bool(content["is_ratio"])
    widths = {cells.width for cells in (*groups.values(), *whole.values())}
    if len(widths) > 1 or (is_ratio and 1 in widths):
        raise ValueError("A metric's cells differ in their columns.")
    return MetricSketch(
        metric=Metric(**content["metric"]),
        groups=groups,
        is_ratio=is_ratio,
        is_binary=bool(content.get("is_binary")),
        whole=whole,
        cap=None if content["cap"] is None else float(content["cap"]),
        uncapped=content["uncapped"] and _metric_from(content["uncapped"]),
    )


def _arms_from(content: dict[str, Any]) -> dict[str, Cells]:
    return {arm: _cells_from(cells) for arm, cells in content.items()}


def _cells_from(content: dict[str, Any]) -> Cells:
    arrays = {name: np.array(values, dtype=float) for name, values in content.items()}
    bins, k = arrays["mean"].shape
    shapes = {"slopes": (bins, k - 1), "mean": (bins, k), "comoment": (bins, k, k)}
    cells = Cells(**{name: a.reshape(shapes.get(name, (bins,))) for name, a in arrays.items()})
    if not (cells.count > 0).all() or not np.isfinite(cells.mean + cells.origin[:, None]).all():
        raise ValueError("A bin has no units or no mean.")
    return cells
