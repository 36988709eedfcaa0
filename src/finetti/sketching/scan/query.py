"""The scanner for tables that another engine holds: one GROUP BY, written in Narwhals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import and_, or_
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from finetti import limits
from finetti.data.engines.backends import Frame, computed_once, fetch
from finetti.sketching.scan import bins
from finetti.sketching.scan.bins import Block, Labels, Roles
from finetti.sketching.scan.dialects import log_steps, summable, with_looked_up
from finetti.sketching.scan.tally import Binning, Tally, check_groups, labels_of, rows_changed
from finetti.stats.arrays import Floats, Ints

_PROBE_ROWS = 50_000
# Bins that only the plain query has, and that ``_unfolded`` turns into counts.
_MISSING, _INFINITE = -bins.LEFT_OUT, -bins.LEFT_OUT - 1

# What each row adds to each place in its cell's sums.
_Terms = dict[int, nw.Expr]


def tally(frame: Frame, binnings: Sequence[Binning], roles: Roles) -> list[Tally]:
    """Tally each binning. Single columns share one pass, and each wider block takes its own."""
    # Ibis unpivots through JSON on PostgreSQL, which is slow and garbles the names.
    singles = [p for p in binnings if p.block.width == 1 and not frame.implementation.is_ibis()]
    passes = [[binning] for binning in binnings if binning not in singles]
    passes += [singles] if singles else []
    found = {part.binning: part for shared in passes for part in _one_pass(frame, shared, roles)}
    return [found[binning] for binning in binnings]


def probe_groups(frame: Frame, roles: Roles) -> None:
    """Refuse an id given as a label before an engine groups a whole table by it."""
    if roles.labels:
        labels = label_columns(roles)
        first = frame.select(**labels).head(_PROBE_ROWS)
        number_groups(fetch(first.group_by(*labels).agg(nw.len())), roles)


def distinct(frame: Frame, block: Block, roles: Roles) -> Frame:
    """A row for each group and distinct tuple: its labels, ``x0``, ``x1`` ... and ``count``."""
    rows = _cleaned(_stacked(frame, [block], roles), block, roles)
    rows = rows.filter(_is_complete(block, roles))
    if roles.count is not None:
        rows = rows.filter(nw.col("weight") > 0)
    units = nw.len() if roles.count is None else nw.col("weight").sum()
    values = [f"x{j}" for j in range(block.width)]
    return rows.group_by(*label_columns(roles), *values).agg(units.alias("count"))


def label_columns(roles: Roles) -> dict[str, nw.Expr]:
    """The columns that name a row's group, as ``arm``, ``label1``, ``label2`` ..."""
    named = {f"label{at}" if at else "arm": name for at, name in enumerate(roles.naming)}
    return {role: nw.col(name) for role, name in named.items() if name is not None}


def result_labels(result: pl.DataFrame, roles: Roles) -> list[Labels]:
    """The labels in each row of a query's result."""
    names = list(label_columns(roles))
    return labels_of(result, names if roles.arm is not None else [None, *names])


def whole_count(count: nw.Expr) -> nw.Expr:
    """The count where it is a whole number, zero or more, and -1 anywhere else."""
    bounded = nw.when(count.is_between(0.0, bins.LARGEST_COUNT)).then(count).otherwise(-1.0)
    return nw.when(bounded == bounded.floor()).then(bounded).otherwise(-1.0)


def _one_pass(frame: Frame, binnings: Sequence[Binning], roles: Roles) -> list[Tally]:
    block = binnings[0].block
    rows = _stacked(frame, [binning.block for binning in binnings], roles)
    by = [*label_columns(roles), *(["block"] if len(binnings) > 1 else [])]
    if block.width == 1 and roles.count is None and not any(binning.own for binning in binnings):
        result = fetch(_grouped(_plain(rows, by), [*by, "bin"], _powers(nw.col("u0"))))
        return _tallies(_unfolded(result, block, roles), binnings, roles)
    rows, keys = _keyed(_with_lead(_cleaned(rows, block, roles), binnings, roles), block, roles)
    if not any(binning.own for binning in binnings):
        return _tallies(fetch(_grouped(rows, by + keys, _terms(block, roles))), binnings, roles)
    has_fit = reduce(or_, (nw.col(f"fit{j}") != 0 for j in range(2 * block.width - 1)))
    terms = _terms(block, roles) | {block.products.stop: has_fit.cast(nw.Int32)}
    result = fetch(_grouped(rows, by + keys, terms))
    _check_fits(result, binnings, roles)
    return _tallies(result, binnings, roles)


def _check_fits(result: pl.DataFrame, binnings: Sequence[Binning], roles: Roles) -> None:
    """A label that the engine failed to look up would shift its group's values unnoticed."""
    fitted = {
        (f"b{b}", group)
        for b, p in enumerate(binnings)
        for group, fit in p.own.items()
        if fit.any()
    }
    blocks = result["block"] if len(binnings) > 1 else ["b0"] * result.height
    counts = result.select(f"t{bins.ROWS}", f"t{binnings[0].block.products.stop}").rows()
    for *key, (rows, found) in zip(blocks, result_labels(result, roles), counts, strict=True):
        if found != rows * (tuple(key) in fitted):
            raise rows_changed()


def _grouped(rows: Frame, keys: Sequence[str], terms: _Terms) -> Frame:
    """A row for each cell, with the sum for each place as ``t0``, ``t1`` ..."""
    named, lead = {f"t{place}": term for place, term in terms.items()}, nw.col("u0")
    sums = [nw.col(*named).sum(), nw.len().alias(f"t{bins.ROWS}")]
    ends = [lead.min().alias(f"t{bins.LOW}"), lead.max().alias(f"t{bins.HIGH}")]
    return rows.select(*keys, "u0", **named).group_by(*keys).agg(*sums, *ends)


def _plain(rows: Frame, by: Sequence[str]) -> Frame:
    """Bin a column that is its own lead, which is the common case and the one to keep cheap.

    Zeros, missing values and infinite ones each get a bin, of which only the rows are read. So no
    flag has to be summed, and no value cleaned.
    """
    value = nw.col("v0")
    rows, signed = _signed_bin(rows, "v0", 1)
    unusable = nw.when(value.is_nan().fill_null(True)).then(_MISSING).otherwise(_INFINITE)
    lead_bin = nw.when(value.abs() <= limits.LARGEST_VALUE).then(signed).otherwise(unusable)
    return computed_once(rows.select(*by, bin=lead_bin, u0=summable(rows, value, _is_usable)))


def _unfolded(result: pl.DataFrame, block: Block, roles: Roles) -> pl.DataFrame:
    """The plain query's result as the full query would have given it."""
    found = result["bin"].to_numpy()
    missing, infinite = found == _MISSING, found == _INFINITE
    zero = missing | infinite | (found == 0)
    left_out = infinite if roles.missing_is_zero else infinite | missing
    flags = {bins.ZEROS: zero, block.missing.start: missing, block.infinite.start: infinite}
    columns = {f"t{at}": flag * result[f"t{bins.ROWS}"].to_numpy() for at, flag in flags.items()}
    for name in (f"t{place}" for place in (bins.LOW, bins.HIGH, *range(bins.S1, bins.S4 + 1))):
        columns[name] = np.where(zero, 0.0, result[name].to_numpy())
    return result.with_columns(
        bin=np.select([left_out, zero], [bins.LEFT_OUT, 0], found), **columns
    )


def _stacked(frame: Frame, blocks: Sequence[Block], roles: Roles) -> Frame:
    """The columns as floats under plain names, several single ones stacked into ``v0``."""
    shared = label_columns(roles)
    if roles.count is not None:
        shared["weight"] = nw.col(roles.count).cast(nw.Float64)
    names = [name for block in blocks for name in block.columns]
    if len(blocks) == 1:
        values = {f"v{j}": nw.col(name).cast(nw.Float64) for j, name in enumerate(names)}
        return frame.select(**shared, **values)
    # DuckDB's unpivot drops nulls.
    values = {f"b{j}": nw.col(c).cast(nw.Float64).fill_null(math.nan) for j, c in enumerate(names)}
    rows = frame.select(**shared, **values)
    return rows.unpivot(list(values), index=list(shared), variable_name="block", value_name="v0")


def _cleaned(rows: Frame, block: Block, roles: Roles) -> Frame:
    """Flag each unusable value, and put a harmless zero in its place."""
    columns = {}
    for j in range(block.width):
        value = nw.col(f"v{j}")
        columns[f"x{j}"] = nw.when(_is_usable(value)).then(value).otherwise(0.0)
        columns[f"missing{j}"] = value.is_nan().fill_null(True)
        columns[f"finite{j}"] = (value.abs() <= limits.LARGEST_VALUE).fill_null(False)
    if roles.count is not None:
        columns["weight"] = whole_count(nw.col("weight"))
    return rows.with_columns(**columns)


def _is_usable(value: nw.Expr) -> nw.Expr:
    return value.abs().is_between(limits.SMALLEST_SPREAD, limits.LARGEST_VALUE)


def _is_complete(block: Block, roles: Roles) -> nw.Expr:
    usable = [nw.col(f"finite{j}") for j in range(block.width)]
    if roles.missing_is_zero:
        usable = [finite | nw.col(f"missing{j}") for j, finite in enumerate(usable)]
    return reduce(and_, usable)


def _with_lead(rows: Frame, binnings: Sequence[Binning], roles: Roles) -> Frame:
    """Add the lead as ``u0``, and the other columns less their centres as ``u1``, ``u2`` ..."""
    k = binnings[0].block.width
    values = [nw.col(f"x{j}") for j in range(k)]
    if any(binning.own for binning in binnings):
        rows = computed_once(_with_fits(rows, binnings, roles))
        lead = values[0]
        for j in range(1, k):
            lead = lead - nw.col(f"fit{k + j - 1}") * values[j]
        values = [value - nw.col(f"fit{j}") for j, value in enumerate([lead, *values[1:]])]
        # PostgreSQL raises an error where a power or a product underflows.
        values = [nw.when(u.abs() >= limits.SMALLEST_SPREAD).then(u).otherwise(0.0) for u in values]
        return computed_once(rows.with_columns(**{f"u{j}": u for j, u in enumerate(values)}))
    return computed_once(rows).with_columns(**{f"u{j}": u for j, u in enumerate(values)})


def _with_fits(rows: Frame, binnings: Sequence[Binning], roles: Roles) -> Frame:
    """Add each row's fit, looked up by a number made from its block and its labels."""
    fitted = [(f"b{b}", *group) for b, binning in enumerate(binnings) for group in binning.own]
    fits = np.array([fit for binning in binnings for fit in binning.own.values()])
    names = ["block", "arm", *(f"label{at}" for at in range(1, len(roles.naming)))]
    number, numbers = nw.lit(0, nw.Int64), [0] * len(fitted)
    for name, labels in zip(names, zip(*fitted, strict=True), strict=True):
        if name in rows.collect_schema():
            rows, code, codes = _coded(rows, name, labels)
            number = number * (len(codes) + 1) + code
            numbers = [
                n * (len(codes) + 1) + codes[x] for n, x in zip(numbers, labels, strict=True)
            ]
    # Not a literal zero, beside which PostgreSQL would keep the fits as decimals.
    zero = nw.col("x0") * 0
    tables = {f"fit{j}": dict(zip(numbers, f, strict=True)) for j, f in enumerate(fits.T.tolist())}
    rows = computed_once(rows.with_columns(number=number))
    return with_looked_up(rows, nw.col("number"), tables, zero, nw.Float64)


def _coded(rows: Frame, name: str, labels: Sequence[Any]) -> tuple[Frame, nw.Expr, dict[Any, int]]:
    """A column's labels as numbers: 0 for null, from 1 for ``labels``, and one more for others."""
    codes = {label: code for code, label in enumerate(dict.fromkeys([None, *labels]))}
    column, known = nw.col(name), list(codes)[1:]
    if known and isinstance(known[0], str):
        column = column.cast(nw.String)
    table = {f"{name}_code": {label: codes[label] for label in known}}
    rows = with_looked_up(rows, column, table, nw.lit(len(codes), nw.Int64), nw.Int64)
    is_null = column.is_null()
    if rows.collect_schema()[name].is_float():
        is_null = column.is_nan().fill_null(True)
    return rows, nw.when(is_null).then(0).otherwise(nw.col(*table)), codes


def _keyed(rows: Frame, block: Block, roles: Roles) -> tuple[Frame, list[str]]:
    """Add the columns that name a row's cell within its group, and say which they are."""
    rows, lead_bin = _signed_bin(rows, "u0", 1)
    if roles.count is not None:
        lead_bin = nw.when(nw.col("weight") > 0).then(lead_bin).otherwise(bins.NO_UNITS)
    lead_bin = nw.when(_is_complete(block, roles)).then(lead_bin).otherwise(bins.LEFT_OUT)
    if roles.count is not None:
        lead_bin = nw.when(nw.col("weight") >= 0).then(lead_bin).otherwise(bins.BAD_COUNT)
    keys = {"bin": lead_bin}
    if block.has_sizes:
        rows, keys["size"] = _signed_bin(rows, "u1", bins.BINS_PER_SIZE)
    return rows.with_columns(**keys), list(keys)


def _signed_bin(rows: Frame, column: str, together: int) -> tuple[Frame, nw.Expr]:
    """The bin of ``column``, where each ``together`` neighbouring bins count as one."""
    offset = bins.EXPONENT_BIAS + math.log2(bins.EDGE)
    return log_steps(
        rows, column, bins.BINS_PER_DOUBLING / math.log(2) / together, offset / together
    )


def _powers(u: nw.Expr) -> _Terms:
    return {bins.S1: u, bins.S2: u * u, bins.S3: u * u * u, bins.S4: (u * u) * (u * u)}


def _terms(block: Block, roles: Roles) -> _Terms:
    u = [nw.col(f"u{j}") for j in range(block.width)]
    terms = _powers(u[0])
    terms[bins.ZEROS] = (nw.col("x0") == 0).cast(nw.Int32)
    terms |= dict(enumerate(u[1:], block.others.start))
    products = (u[i] * u[j] for i, j in zip(*block.pairs, strict=True))
    terms |= dict(enumerate(products, block.products.start))
    if roles.count is not None:
        weight = nw.col("weight")
        terms = {place: term * weight for place, term in terms.items()} | {bins.COUNT: weight}
    for j in range(block.width):
        missing, finite = nw.col(f"missing{j}"), nw.col(f"finite{j}")
        terms[block.missing.start + j] = missing.cast(nw.Int32)
        terms[block.infinite.start + j] = (~(finite | missing)).cast(nw.Int32)
    return terms


def number_groups(result: pl.DataFrame, roles: Roles) -> tuple[list[Labels], Ints]:
    """The groups in a query's result, and each row's position among them."""
    numbers: dict[Labels, int] = {}
    group = [numbers.setdefault(labels, len(numbers)) for labels in result_labels(result, roles)]
    check_groups(list(numbers), roles)
    return list(numbers), np.array(group, dtype=np.int64)


def _tallies(result: pl.DataFrame, binnings: Sequence[Binning], roles: Roles) -> list[Tally]:
    block = binnings[0].block
    groups, group = number_groups(result, roles)
    size = result["size"].to_numpy().astype(np.int64) if block.has_sizes else 0
    keys = bins.cell_key(group, result["bin"].to_numpy().astype(np.int64), size)
    sums: Floats = np.empty((result.height, block.products.stop))
    for place in range(block.products.stop):
        unweighted = place == bins.COUNT and roles.count is None
        sums[:, place] = result[f"t{bins.ROWS if unweighted else place}"].to_numpy()
    if len(binnings) == 1:
        return [Tally.total([Tally(binnings[0], groups, keys, sums)])]
    chosen = [(result["block"] == f"b{b}").to_numpy() for b in range(len(binnings))]
    parts = zip(binnings, chosen, strict=True)
    return [
        Tally.total([Tally(binning, groups, keys[rows], sums[rows])]) for binning, rows in parts
    ]
