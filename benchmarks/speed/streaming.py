"""One mean on 24.5 million simulated rows in files, and peak memory as the files grow."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import (
    ROWS,
    TEXT,
    ZEROS,
    compare,
    compare_process,
    revenue,
    t_test,
    write_parquet,
)

FORMATS = {
    "parquet": (pl.DataFrame.write_parquet, pl.read_parquet),
    "csv": (pl.DataFrame.write_csv, pl.read_csv),
}


def read_and_test(read: Callable[[Any], pl.DataFrame], source: Any, control: Any) -> object:
    """The peer reads the file once: given a lazy frame, it would read it twice."""
    return t_test(read(source), control)


def parse_only(path: Path) -> None:
    """The least that any reader built on Polars must do."""
    for _ in pl.scan_csv(path, quote_char=None).collect_batches():
        pass


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as name:
        yield from _beside_a_t_test(Path(name))
        yield from _memory(Path(name))


def _beside_a_t_test(folder: Path) -> Iterator[Case]:
    for zeros, labels in product([ZEROS, 0.0], [(0, 1), TEXT]):
        table = revenue(zeros=zeros, labels=labels)
        for suffix, (write, read) in FORMATS.items():
            write(table, path := folder / f"rows.{suffix}")
            name = f"{suffix}, {zeros:.0%} zeros, {'text' if labels == TEXT else 'integer'} labels"
            ours, peer = (
                partial(compare, path, labels[0]),
                partial(read_and_test, read, path, labels[0]),
            )
            yield Case(name, ours, peer, "tea-tasting Mean", target=2, repeats=4)
        name = "Polars' parse of that CSV, and nothing else"
        yield Case(name, partial(parse_only, path), peer, "tea-tasting Mean", repeats=4)
    paths = write_parquet(folder, 100, ROWS // 100)
    ours, peer = (
        partial(compare, paths, TEXT[0]),
        partial(read_and_test, pl.read_parquet, paths, TEXT[0]),
    )
    yield Case("100 parquet files", ours, peer, "tea-tasting Mean", target=2, repeats=4)


def _memory(folder: Path) -> Iterator[Case]:
    table = revenue(25_000_000, labels=TEXT).lazy()
    for suffix, copies in product(FORMATS, [1, 10]):
        path = folder / f"rows.{suffix}"
        getattr(pl.concat([table] * copies), f"sink_{suffix}")(path)
        name = f"Whole process, one {suffix} file of {25 * copies} million rows"
        yield Case(name, compare_process([path]), most_mib=1024, repeats=1)
    for name, options in {"p99": {"metrics": "p99(revenue)"}, "--cap p99": {"cap": "p99"}}.items():
        job = compare_process([folder / "rows.parquet"], **options)
        yield Case(
            f"Whole process, 250 million parquet rows, {name}", job, most_mib=1024, repeats=1
        )


if __name__ == "__main__":
    run(cases())
