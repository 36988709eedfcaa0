"""Ids, times and durations in another engine, made to mean what they do in a file."""

from typing import Any

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import Frame, backend_of, fetch
from finetti.data.labels import NULL_IDS
from finetti.data.table import Wanted

# Narwhals has neither conversion for these engines. A plain cast would take the connection's zone.
_DUCKDB = {"TIMESTAMP WITH TIME ZONE": "timezone('UTC', {})", "INTERVAL": "epoch({})"}
_SPARK = {
    "timestamp": "TIMESTAMP_NTZ '1970-01-01' + unix_micros({}) * INTERVAL '0.000001' SECOND",
    "daytimeinterval": "CAST(CAST({} AS INTERVAL SECOND) AS DECIMAL(24, 6))",
}
_WITH_DATE_PART = ("postgres", "duckdb")
_END = "<end>"


def with_plain_times(frame: Frame, wanted: Wanted) -> tuple[Frame, list[str]]:
    """Zoned times as UTC with no zone, and durations as seconds; and the columns of durations."""
    native, implementation = frame.to_native(), frame.implementation
    if backend_of(frame) in _WITH_DATE_PART:
        types = native.schema()
        zoned = [n for n in wanted.times if types[n].is_timestamp() and types[n].timezone]
        spans = [n for n in wanted.numbers if types[n].is_interval()]
        changes = {n: _ibis_call("timezone", "UTC", native[n], "timestamp(6)") for n in zoned}
        changes |= {n: _ibis_call("date_part", "epoch", native[n], "float64") for n in spans}
        return (nw.from_native(native.mutate(**changes)) if changes else frame), spans
    if implementation.is_duckdb():
        types = dict(zip(native.columns, map(str, native.types), strict=True))
        sql, quote = _DUCKDB, '"'
    elif implementation.is_spark_like():
        types, sql, quote = {f.name: f.dataType.typeName() for f in native.schema}, _SPARK, "`"
    else:
        return frame, []
    zoned_type, span_type = sql
    spans = [n for n in wanted.numbers if types[n] == span_type]
    changed = [*spans, *(n for n in wanted.times if types[n] == zoned_type)]
    if not changed:
        return frame, []
    quoted = {name: f"{quote}{name.replace(quote, 2 * quote)}{quote}" for name in types}
    terms = [f"{sql[types[n]].format(q)} AS {q}" if n in changed else q for n, q in quoted.items()]
    is_duckdb = implementation.is_duckdb()
    native = native.project(", ".join(terms)) if is_duckdb else native.selectExpr(*terms)
    return nw.from_native(native), spans


def _ibis_call(function: str, word: str, column: Any, returns: str) -> Any:
    import ibis

    signature = ("string", column.type()), returns
    call = ibis.udf.scalar.builtin(lambda word, value: None, name=function, signature=signature)
    return call(word, column)


def with_tidy_ids(frame: Frame, wanted: Wanted) -> Frame:
    """Text ids without padding or a closing ".0", and null where they spell that.

    To look costs one pass, where to clean would slow every pass, and hide the table's indexes.
    """
    for name in (each for each in wanted.ids if frame.collect_schema()[each] == nw.String):
        raw = nw.col(name)
        bare = raw.str.strip_chars()
        # MySQL takes text for equal to itself padded.
        is_padded = bare.str.len_chars() < raw.str.len_chars()
        untidy = frame.filter(is_padded | raw.is_in(NULL_IDS) | raw.str.ends_with(".0"))
        if not fetch(untidy.select(name).head(1)).is_empty():
            # Ibis has no patterns for MySQL, so the end is marked.
            cut = nw.concat_str(bare, nw.lit(_END)).str.replace_all(f".0{_END}", "", literal=True)
            whole = nw.when(bare.str.ends_with(".0")).then(cut).otherwise(bare)
            frame = frame.with_columns(whole.alias(name))
            frame = frame.with_columns(nw.when(~raw.is_in(NULL_IDS)).then(raw).alias(name))
    return frame
