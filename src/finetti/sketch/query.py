"""The scanner that runs on every engine: one GROUP BY, written in Narwhals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from finetti import limits
from finetti.sketch import bins
from finetti.sketch.bins import Block, Labels, Roles
from finetti.sketch.dialects import Frame as Frame
from finetti.sketch.dialects import collected, computed_once, looked_up
from finetti.sketch.tally import Plan, Tally, check_groups, labels_of
from finetti.stats.arrays import Floats, Ints

# (x**h - 1) / h is the logarithm to within 1e-5 for this h. It needs no guard at zero, and it
# stays in floats on PostgreSQL, where Ibis takes logarithms in decimals.
_STEP = 2.0**-30
_PROBE_ROWS = 50_000

Formula = Callable[[nw.Expr], nw.Expr]
_POWERS: dict[int, Formula] = {
    bins.S1: lambda u: u,
    bins.S2: lambda u: u * u,
    bins.S3: lambda u: u * u * u,
    bins.S4: lambda u: (u * u) * (u * u),
}


def tally(frame: Frame, plans: Sequence[Plan], roles: Roles) -> list[Tally]:
    """Tally each plan. Single columns share one pass, and each wider block takes its own."""
    # Ibis unpivots through JSON on PostgreSQL, which is slow and garbles the names.
    singles = [p for p in plans if p.block.width == 1 and not frame.implementation.is_ibis()]
    passes = [[plan] for plan in plans if plan not in singles] + ([singles] if singles else [])
    found = {part.plan: part for shared in passes for part in _one_pass(frame, shared, roles)}
    return [found[plan] for plan in plans]


def probe_groups(frame: Frame, roles: Roles) -> None:
    """Refuse an id given as the arm or segment before an engine groups a whole table by it."""
    if roles.labels:
        labels = _labels(roles)
        first = frame.select(**labels).head(_PROBE_ROWS)
        seen = first.group_by(*labels).agg(nw.len()).head(limits.RESULT_CELLS.most + 1)
        number_groups(fetch(seen), roles)


def distinct(frame: Frame, block: Block, roles: Roles) -> Frame:
    """A row for each group and distinct tuple: its labels, ``x0``, ``x1`` ... and ``count``."""
    rows = _cleaned(_stacked(frame, [block], roles), block, roles)
    rows = rows.filter(_is_complete(block, roles))
    if roles.count is not None:
        rows = rows.filter(nw.col("weight") > 0)
    units = nw.len() if roles.count is None else nw.col("weight").sum()
    values = [f"x{j}" for j in range(block.width)]
    return rows.group_by(*_labels(roles), *values).agg(units.alias("count"))


def fetch(frame: Frame) -> pl.DataFrame:
    """Run a query. Polars uses its in-memory engine, which can add in row order."""
    native = frame.to_native()
    if isinstance(native, pl.LazyFrame):
        return native.collect(engine="in-memory")
    return pl.DataFrame(collected(frame))


def result_labels(result: pl.DataFrame, roles: Roles) -> list[Labels]:
    """The labels in each row of a query's result."""
    arm, segment = (name if name in _labels(roles) else None for name in ("arm", "segment"))
    return labels_of(result, arm, segment)


def whole_count(count: nw.Expr) -> nw.Expr:
    """The count where it is a whole number, zero or more, and -1 anywhere else."""
    bounded = nw.when(count.is_between(0.0, bins.LARGEST_COUNT)).then(count).otherwise(-1.0)
    return nw.when(bounded == bounded.floor()).then(bounded).otherwise(-1.0)


def _one_pass(frame: Frame, plans: Sequence[Plan], roles: Roles) -> list[Tally]:
    block = plans[0].block
    rows = _cleaned(_stacked(frame, [plan.block for plan in plans], roles), block, roles)
    of_lead = _of_plain_lead
    if block.width > 1 or any(plan.own for plan in plans):
        rows, of_lead = _with_lead(rows, plans, roles), _of_lead
    keys, terms = _keys(block, roles, of_lead), _terms(block, roles, of_lead)
    stack = ["block"] if len(plans) > 1 else []
    rows = rows.select(
        *_labels(roles), *stack, **keys, **{f"t{place}": term for place, term in terms.items()}
    )
    lead = nw.col("lead")
    sums = [nw.col(*(f"t{place}" for place in terms)).sum(), nw.len().alias(f"t{bins.ROWS}")]
    ends = [lead.min().alias(f"t{bins.LOW}"), lead.max().alias(f"t{bins.HIGH}")]
    if frame.implementation.is_polars():
        # Polars shares out a GROUP BY of plain sums among its threads as they come free, which
        # changes the last digits from run to run. With a median in it, it adds in row order.
        ends.append(nw.col("bin").median().alias("unused"))
    grouped = rows.group_by(*_labels(roles), *stack, *(name for name in keys if name != "lead"))
    return _tallies(fetch(grouped.agg(*sums, *ends)), plans, roles)


def _labels(roles: Roles) -> dict[str, nw.Expr]:
    named = {"arm": roles.arm, "segment": roles.segment}
    return {role: nw.col(name) for role, name in named.items() if name is not None}


def _stacked(frame: Frame, blocks: Sequence[Block], roles: Roles) -> Frame:
    """The columns as floats under plain names, several single ones stacked into ``v0``."""
    shared = _labels(roles)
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


def _with_lead(rows: Frame, plans: Sequence[Plan], roles: Roles) -> Frame:
    """Add the lead as ``u0``, and the other columns less their centres as ``u1``, ``u2`` ..."""
    k = plans[0].block.width
    values = [nw.col(f"x{j}") for j in range(k)]
    if any(plan.own for plan in plans):
        rows = computed_once(_with_fits(rows, plans, roles))
        lead = values[0]
        for j in range(1, k):
            lead = lead - nw.col(f"fit{k + j - 1}") * values[j]
        values = [value - nw.col(f"fit{j}") for j, value in enumerate([lead, *values[1:]])]
        # PostgreSQL raises an error where a power or a product underflows.
        values = [nw.when(u.abs() >= limits.SMALLEST_SPREAD).then(u).otherwise(0.0) for u in values]
        return computed_once(rows.with_columns(**{f"u{j}": u for j, u in enumerate(values)}))
    return computed_once(rows).with_columns(**{f"u{j}": u for j, u in enumerate(values)})


def _with_fits(rows: Frame, plans: Sequence[Plan], roles: Roles) -> Frame:
    """Add each row's fit, looked up by a number made from its block, arm and segment."""
    fitted = [(f"b{b}", *group) for b, plan in enumerate(plans) for group in plan.own]
    fits = np.array([fit for plan in plans for fit in plan.own.values()])
    present = {"block": len(plans) > 1, "arm": roles.arm, "segment": roles.segment}
    number, numbers = nw.lit(0, nw.Int64), [0] * len(fitted)
    for (name, is_present), labels in zip(present.items(), zip(*fitted, strict=True), strict=True):
        if is_present not in (None, False):
            code, codes = _coded(rows, name, labels)
            number = number * (len(codes) + 1) + code
            numbers = [
                n * (len(codes) + 1) + codes[x] for n, x in zip(numbers, labels, strict=True)
            ]
    # Not a literal zero, beside which PostgreSQL would keep the fits as decimals.
    zero = nw.col("x0") * 0
    return computed_once(rows.with_columns(number=number)).with_columns(
        looked_up(
            rows, nw.col("number"), dict(zip(numbers, fit, strict=True)), zero, nw.Float64
        ).alias(f"fit{j}")
        for j, fit in enumerate(fits.T.tolist())
    )


def _coded(rows: Frame, name: str, labels: Sequence[Any]) -> tuple[nw.Expr, dict[Any, int]]:
    """A column's labels as numbers: 0 for null, from 1 for ``labels``, and one more for others."""
    codes = {label: code for code, label in enumerate(dict.fromkeys([None, *labels]))}
    column, known = nw.col(name), list(codes)[1:]
    if known and isinstance(known[0], str):
        column = column.cast(nw.String)
    other = nw.lit(len(codes), nw.Int64)
    code = looked_up(rows, column, {label: codes[label] for label in known}, other, nw.Int64)
    is_null = column.is_null()
    if rows.collect_schema()[name].is_float():
        is_null = column.is_nan().fill_null(True)
    return nw.when(is_null).then(0).otherwise(code), codes


def _of_lead(formula: Formula) -> nw.Expr:
    return formula(nw.col("u0"))


def _of_plain_lead(formula: Formula) -> nw.Expr:
    """A formula that is zero at zero, where the lead is the column itself.

    Guarding the result spares PostgreSQL a guard at every use of the lead, and so the LIMIT of
    ``computed_once``, which would keep it to one process.
    """
    return nw.when(_is_usable(nw.col("v0"))).then(formula(nw.col("v0"))).otherwise(0)


def _keys(block: Block, roles: Roles, of_lead: Callable[[Formula], nw.Expr]) -> dict[str, nw.Expr]:
    lead = of_lead(lambda u: u)
    lead_bin = of_lead(lambda u: _signed_bin(u, 1)).cast(nw.Int32)
    if roles.count is not None:
        lead_bin = nw.when(nw.col("weight") > 0).then(lead_bin).otherwise(bins.NO_UNITS)
    lead_bin = nw.when(_is_complete(block, roles)).then(lead_bin).otherwise(bins.LEFT_OUT)
    if roles.count is not None:
        lead_bin = nw.when(nw.col("weight") >= 0).then(lead_bin).otherwise(bins.BAD_COUNT)
    keys = {"lead": lead, "bin": lead_bin}
    if block.has_sizes:
        keys["size"] = _signed_bin(nw.col("u1"), bins.BINS_PER_SIZE).cast(nw.Int32)
    return keys


def _signed_bin(value: nw.Expr, together: int) -> nw.Expr:
    """The bin of ``value``, where each ``together`` neighbouring bins count as one."""
    slope = bins.BINS_PER_DOUBLING / (_STEP * math.log(2)) / together
    offset = (bins.EXPONENT_BIAS + math.log2(bins.EDGE)) / together
    exponent = (value.abs() ** _STEP * slope + (offset - slope)).floor()
    sign = (value > 0).cast(nw.Int32) - (value < 0).cast(nw.Int32)
    return exponent * sign


def _terms(block: Block, roles: Roles, of_lead: Callable[[Formula], nw.Expr]) -> dict[int, nw.Expr]:
    """What each row adds to each place in its cell's sums."""
    u = [nw.col(f"u{j}") for j in range(block.width)]
    terms = {place: of_lead(power) for place, power in _POWERS.items()}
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


def _tallies(result: pl.DataFrame, plans: Sequence[Plan], roles: Roles) -> list[Tally]:
    block = plans[0].block
    groups, group = number_groups(result, roles)
    size = result["size"].to_numpy() if block.has_sizes else 0
    keys = bins.cell_key(group, result["bin"].to_numpy(), size)
    sums: Floats = np.empty((result.height, block.products.stop))
    for place in range(block.products.stop):
        unweighted = place == bins.COUNT and roles.count is None
        sums[:, place] = result[f"t{bins.ROWS if unweighted else place}"].to_numpy()
    if len(plans) == 1:
        return [Tally.total([Tally(plans[0], groups, keys, sums)])]
    chosen = [(result["block"] == f"b{b}").to_numpy() for b in range(len(plans))]
    parts = zip(plans, chosen, strict=True)
    return [Tally.total([Tally(plan, groups, keys[rows], sums[rows])]) for plan, rows in parts]
