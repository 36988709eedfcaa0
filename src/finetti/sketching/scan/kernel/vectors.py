"""Additions to a cell's sums, several in one instruction: stores are what the kernel waits for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types

from finetti.sketching.scan.bins import pairs_of

_FLOAT, _LANE = ir.DoubleType(), ir.IntType(32)
# Numba's own annotations misdescribe an intrinsic's arguments.
_intrinsic: Any = extending.intrinsic


def _typed_terms(_: Any, array: Any, start: Any, terms: Any) -> Any:
    """Add a tuple of terms to a flat array, from place ``start`` on."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        sums = context.make_array(array)(context, builder, arguments[0]).data
        each = [builder.extract_value(arguments[2], lane) for lane in range(len(terms))]
        # Three terms would take two stores, so they get a fourth, of zero.
        each += [_FLOAT(0.0)] * (len(terms) == 3)
        _add(builder, builder.gep(sums, [arguments[1]]), _vector(builder, each))

    return types.void(array, types.intp, terms), emit


def _typed_products(
    _: Any, array: Any, start: Any, u: Any, row: Any, weight: Any, columns: Any
) -> Any:
    """As `steps.add_products`, for a flat array and two columns or more."""
    k = len(columns)
    # A deviation by itself is its product with the one that follows them all.
    left, right = zip(*((i, k) for i in range(1, k)), *pairs_of(k), strict=True)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        sums = context.make_array(array)(context, builder, arguments[0]).data
        strip = context.make_array(u)(context, builder, arguments[2])
        place, step = builder.gep(strip.data, [arguments[3]]), builder.extract_value(strip.shape, 1)
        each = [
            builder.load(builder.gep(place, [builder.mul(step, step.type(j))])) for j in range(k)
        ]
        own = _vector(builder, [*each, _FLOAT(1.0)])
        weighted = builder.fmul(_vector(builder, [arguments[4]] * (k + 1)), own)
        terms = builder.fmul(_picked(builder, weighted, left), _picked(builder, own, right))
        _add(builder, builder.gep(sums, [arguments[1]]), terms)

    return types.void(array, types.intp, u, types.intp, types.float64, columns), emit


def _vector(builder: Any, values: Sequence[Any]) -> Any:
    vector = ir.VectorType(_FLOAT, len(values))(None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _LANE(lane))
    return vector


def _picked(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    picks = ir.VectorType(_LANE, len(lanes))(list(lanes))
    return builder.shuffle_vector(vector, vector.type(None), picks)


def _add(builder: Any, place: Any, terms: Any) -> None:
    sums = builder.bitcast(place, terms.type.as_pointer())
    builder.store(builder.fadd(builder.load(sums, align=8), terms), sums, align=8)


add_terms, add_products = _intrinsic(_typed_terms), _intrinsic(_typed_products)
