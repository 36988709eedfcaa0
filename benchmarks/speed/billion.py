"""A billion simulated rows of Parquet: time should be linear in rows, and memory flat."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import compare_process, write_parquet

FILES, MILLIONS_PER_FILE = 40, 25


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as folder:
        paths = write_parquet(Path(folder), FILES, MILLIONS_PER_FILE * 10**6)
        for files in [1, 10, 20, FILES]:
            name = f"Whole process, {files * MILLIONS_PER_FILE:,} million parquet rows"
            yield Case(name, compare_process(paths[:files]), most_mib=1024, repeats=2)


if __name__ == "__main__":
    run(cases())
