"""Ids from all over a large table, at little cost. If rows share ids, so will some of these.

Among k of n rows taken at random, each pair of rows meets with the chance (k/n)², however far apart
they are. So k grows only as the square root of n.
"""

import mmap
from contextlib import suppress
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.data.table import Table

# With two rows to each id, 12 pairs are then expected to meet.
_ROWS_PER_ROOT = 5
# Where runs of rows begin: a table that is stacked on its own copies starts again at one of these.
_RUN_STARTS = (0, 1 / 2, 1, 1 / 3, 1 / 5)
_SOUGHT = 500
_FEW_ROWS = 20_000
_FEW_TO_SLICE = 1_000_000


def is_in_memory(source: Any) -> bool:
    """Whether ``source`` is one data frame, any row of which is at hand."""
    is_pandas, is_arrow = nw.dependencies.is_pandas_dataframe, nw.dependencies.is_pyarrow_table
    return isinstance(source, pl.DataFrame) or is_pandas(source) or is_arrow(source)


def scattered_in_frame(source: Any, column: str) -> Any:
    """Some cells of a data frame's column, as they are; None for any other source."""
    if not is_in_memory(source):
        return None
    places = _places(len(source), _share(len(source)))
    if isinstance(source, pl.DataFrame):
        return source[column].gather(places)
    is_index = nw.dependencies.is_pandas_dataframe(source) and column not in source.columns
    return (source.index.get_level_values(column) if is_index else source[column]).take(places)


def scattered_lines(path: Path, offset: int, rows: int, share: float) -> bytes:
    """About that ``share`` of the ``rows`` lines that follow ``offset``, each at most once."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        size = len(text) - offset
        places = offset + _places(size, share * rows / size)
        starts = sorted({text.find(b"\n", at) + 1 for at in places.tolist()} - {0})
        return b"".join([text[at : text.find(b"\n", at) + 1] for at in starts])


def scattered(table: Table, column: str) -> pl.Series | None:
    """Some cells of a column; None if to read it whole is as cheap, or is the only way."""
    size = table.size or 0
    if table.samplers and size > _FEW_ROWS:
        # Where cells hold line breaks, a line may be no row.
        with suppress(pl.exceptions.PolarsError):
            return pl.concat([sample(column, _share(size)) for sample in table.samplers])
    elif table.local and size > _FEW_TO_SLICE:
        cells = table.frame.to_native().select(column)
        return _runs(cells.cast({pl.Categorical: pl.String, pl.Enum: pl.String}), size)
    return None


def _runs(cells: pl.LazyFrame, size: int) -> pl.Series:
    """Parquet is read in runs of rows. Where those are sorted, they say nothing of one another."""
    length = int(_share(size) * size / len(_RUN_STARTS)) * 2

    def read(*starts: float) -> list[pl.Series]:
        runs = (cells.slice(min(int(at * size), size - length), length) for at in starts)
        # What they have in common is a reading of the whole column.
        apart = pl.QueryOptFlags(comm_subplan_elim=False)
        return [run.to_series() for run in pl.collect_all(runs, optimizations=apart)]

    first, middle, last = read(*_RUN_STARTS[:3])
    if not _is_ordered(first.head(_SOUGHT)):
        return pl.concat([first, middle, last, *read(*_RUN_STARTS[3:])])
    # The file's own statistics then let a search for these pass over most of it.
    ids, some = pl.col(first.name), [run.tail(_SOUGHT) for run in (first, middle, last)]
    near = (ids.is_between(pl.lit(each.min()), pl.lit(each.max())) for each in some)
    sought = ids.is_in(pl.concat(some).implode())
    return cells.filter(reduce(or_, near)).filter(sought).collect().to_series()


def _is_ordered(ids: pl.Series) -> bool:
    rising = (ids[1:] > ids[:-1]).mean()
    return not isinstance(rising, float) or abs(rising - 0.5) > 0.1


def _share(rows: int) -> float:
    return min(1.0, float(_ROWS_PER_ROOT / np.sqrt(rows))) if rows > _FEW_ROWS else 1.0


def _places(size: int, share: float) -> NDArray[np.int64]:
    """Each of ``size`` places with the chance ``share``, in order, and the same in every run."""
    if share == 1:
        return np.arange(size)
    gaps = np.random.default_rng(0).standard_exponential(int(size * share) + 1) / share
    places = np.cumsum(gaps.astype(np.int64) + 1) - 1
    return places[places < size]
