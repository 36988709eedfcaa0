"""Tables and arrays in memory as Polars rows, without a copy where the types allow."""

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.data.header import match_header
from finetti.data.part import Part, pick
from finetti.data.table import VALUE, Ask
from finetti.errors import DataError

_SLICE_ROWS = 1 << 19
_NULLS = ("nan", "<NA>", "NaT")


def is_frame(source: Any) -> bool:
    """Whether ``source`` is a table of any library that Narwhals knows."""
    return isinstance(nw.from_native(source, pass_through=True), nw.DataFrame | nw.LazyFrame)


def is_remote(source: Any) -> bool:
    """Whether ``source`` is a table whose rows another engine holds."""
    if isinstance(source, nw.DataFrame | nw.LazyFrame):
        source = source.to_native()
    # Wrapping a frame takes time, and fails if two of pandas' columns share a name.
    if isinstance(source, pl.DataFrame) or nw.dependencies.is_pandas_dataframe(source):
        return False
    frame = nw.from_native(source, pass_through=True)
    return isinstance(frame, nw.LazyFrame) and not frame.implementation.is_polars()


def frame_part(source: Any, ask: Ask, name: str) -> Part | None:
    """The wanted columns of a table that this process holds, or None for anything else."""
    if isinstance(source, nw.DataFrame | nw.LazyFrame):
        source = source.to_native()
    if isinstance(source, pl.LazyFrame):
        header = match_header(source.collect_schema().names(), ask, name)
        return Part(name, header, pick(source, header), None)
    if isinstance(source, pl.DataFrame):
        return _gathered(source.columns, source.to_series, ask, name)
    if isinstance(source, Mapping):
        return _gathered(list(source), list(source.values()).__getitem__, ask, name)
    if nw.dependencies.is_pandas_dataframe(source):
        return _pandas_part(source, ask, name)
    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(source, arrow.Table | arrow.RecordBatch):
        return _gathered(source.column_names, source.column, ask, name)
    return None


def array_part(values: Any, ask: Ask, name: str) -> Part:
    """One arm's bare values, as the one column that is wanted besides the arm."""
    wanted = ask([VALUE])
    needed = [each for each in wanted.names if each not in wanted.optional] or [VALUE]
    if len(needed) > 1:
        raise DataError(
            f"An array gives one column, but {' and '.join(map(repr, needed))} are needed. "
            "Give a table for each arm."
        )
    return _gathered(needed, lambda _: values, lambda _: wanted, name)


def _pandas_part(frame: Any, ask: Ask, name: str) -> Part:
    names = frame.columns.tolist()
    levels = [level for level in frame.index.names if level is not None and level not in names]

    def values(at: int) -> Any:
        if at < len(names):
            return frame[names[at]]
        return frame.index.get_level_values(levels[at - len(names)])

    return _gathered(names + levels, values, ask, name)


def _gathered(names: Sequence[Any], values: Callable[[int], Any], ask: Ask, name: str) -> Part:
    header = match_header([str(each) for each in names], ask, name)
    columns = [as_series(each, values(at), name) for each, at in header.positions.items()]
    if len({len(each) for each in columns}) > 1:
        lengths = ", ".join(f"{each.name!r} has {len(each):,}" for each in columns)
        raise DataError(f"The columns of {name} differ in length: {lengths}.")
    rows = pl.DataFrame(columns)
    return Part(name, header, rows.lazy(), rows.height)


def as_series(name: str, values: Any, source: str) -> pl.Series:
    """A column from any library."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, nw.Series):
        return as_series(name, values.to_native(), source)
    if nw.dependencies.is_pandas_series(values) or nw.dependencies.is_pandas_index(values):
        return _from_pandas(name, values, source)
    if hasattr(values, "__arrow_array__"):
        values = values.__arrow_array__()
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return _from_arrow(name, values)
    if isinstance(values, list | tuple | np.ma.MaskedArray):
        values = np.array(values.tolist() if isinstance(values, np.ndarray) else values, object)
    array = np.asarray(values)
    if array.ndim != 1:
        raise DataError(f"The values of {name!r} in {source} must be a list or a 1-D array.")
    return _from_numpy(name, array)


def _from_numpy(name: str, array: NDArray[Any]) -> pl.Series:
    if array.dtype.kind == "M":
        return pl.Series(name, array.astype("datetime64[us]"))
    if array.dtype.kind == "m":
        unit = "ns" if np.datetime_data(array.dtype)[0] == "ns" else "us"
        return pl.Series(name, array.astype(f"timedelta64[{unit}]"))
    if array.dtype.kind in "biufU" and array.dtype.isnative and array.dtype != np.longdouble:
        return pl.Series(name, array)
    return _from_objects(name, array.tolist())


def _from_pandas(name: str, values: Any, source: str) -> pl.Series:
    if str(values.dtype).startswith(("interval", "period")):  # Arrow keeps no text for these.
        values = values.astype(object)
    array = values.array
    if hasattr(array, "categories"):
        labels = as_series(name, array.categories, source)
        if labels.dtype == pl.String and labels.is_unique().all() and not labels.has_nulls():
            labels = labels.cast(pl.Enum(labels))
        codes = pl.Series(array.codes)
        return labels.gather(codes.replace(-1, None) if values.hasnans else codes)
    if zone := getattr(array, "tz", None):
        times = as_series(name, array.tz_convert(None), source).dt.replace_time_zone("UTC")
        # Polars knows zones by their names, and few bare offsets.
        with suppress(pl.exceptions.PolarsError):
            times = times.dt.convert_time_zone(str(zone).replace("UTC", "", 1) or "UTC")
        return times
    return as_series(name, array, source)


def _from_arrow(name: str, values: Any) -> pl.Series:
    """Text has to be rewritten, so long columns of it are shared out among threads."""
    if "string" not in str(getattr(values, "type", "")) or len(values) <= _SLICE_ROWS:
        return pl.Series(name, values)
    import pyarrow as pa

    # Only the route through a table lets other threads run.
    table = pa.table({name: values})
    slices = (table.slice(start, _SLICE_ROWS) for start in range(0, len(values), _SLICE_ROWS))
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return pl.concat(pool.map(pl.DataFrame, slices)).to_series()


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({str}, {bool}):
        return pl.Series(name, values)
    if any(issubclass(kind, timedelta | np.timedelta64) for kind in kinds):
        with suppress(ValueError, TypeError):
            spans = [None if str(value) in _NULLS else value for value in values]
            if all(isinstance(each, timedelta | np.timedelta64 | None) for each in spans):
                return pl.Series(name, np.array(spans, "timedelta64[us]"))
    with suppress(OverflowError, TypeError):
        if kinds and all(issubclass(kind, int | float) for kind in kinds):
            return pl.Series(name, values, pl.Int64 if kinds == {int} else pl.Float64)
    # As text, a mixture of types loses nothing, and goes through the checks that a file does.
    texts = ("nan" if value is None else str(value) for value in values)
    return pl.Series(name, [None if text in _NULLS else text for text in texts], pl.String)
