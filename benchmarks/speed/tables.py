"""Simulated experiments, and the calls that the speed topics time on them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import finetti
from benchmarks.speed.harness import python

# The size and share of zeros of the larger experiment in the notes.
ROWS = 24_500_000
ZEROS = 0.907
TEXT = ("control", "treatment")


def revenue(
    rows: int = ROWS, *, zeros: float = ZEROS, labels: Sequence[Any] = (0, 1), seed: int = 0
) -> pl.DataFrame:
    """Arms at random, and lognormal spending in whole cents by those who spend."""
    rng = np.random.default_rng(seed)
    value = np.zeros(rows)
    spends = rng.random(rows, dtype=np.float32) >= zeros
    value[spends] = rng.lognormal(3, 1.5, spends.sum()).round(2) + 0.01
    arm = pl.Series(labels).gather(rng.integers(0, len(labels), rows, dtype=np.uint32))
    return pl.DataFrame({"variant": arm, "revenue": value})


def compare(data: Any, control: Any, **options: Any) -> object:
    """The whole analysis, down to the numbers that it reports."""
    options = {"metrics": "revenue"} | options
    return finetti.compare(data, arm="variant", control=control, **options).to_dict()


def t_test(data: Any, control: Any, **metrics: Any) -> object:
    """tea-tasting's analysis of the same table: by default, its t-test of revenue."""
    import tea_tasting as tt

    experiment = tt.Experiment(metrics or {"revenue": tt.Mean("revenue")})
    return experiment.analyze(data, control=control, all_variants=True)


def write_parquet(folder: Path, files: int, rows: int) -> list[Path]:
    """Write ``files`` different tables of ``rows`` rows each, with text labels."""
    paths = [folder / f"part-{part:04}.parquet" for part in range(files)]
    for part, path in enumerate(paths):
        revenue(rows, labels=TEXT, seed=part).write_parquet(path)
    return paths


def compare_process(paths: Sequence[Path], **options: Any) -> list[str]:
    """A whole process that compares the arms in these files."""
    names, options = [str(path) for path in paths], {"metrics": "revenue"} | options
    return python(f"import finetti; finetti.compare({names!r}, arm='variant', **{options!r})")
