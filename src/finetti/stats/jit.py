"""Compiling a loop with Numba, which takes a while to import."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

F = TypeVar("F", bound=Callable[..., object])


def stands_for(step: Callable[..., Any], function: F, **options: Any) -> F:
    """Have compiled code call ``function`` where its text calls ``step``."""
    cast(Any, overload)(step, jit_options=options, strict=False)(lambda *_: function)
    return function


def machine_code(function: F, **options: Any) -> F:
    """``function``, which must raise nothing, compiled on first use and free of the GIL.

    The code is cached on disk. A damaged cache is written again, and one that cannot be is ignored.
    """
    uncached = compiled = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # No folder can be written to, as in a read-only container.
        compiled = numba.njit(function, cache=True, nogil=True, **options)

    @wraps(function)
    def run(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except MemoryError:
            raise
        except Exception:  # Reading a damaged pickle can raise anything.
            failed, compiled = compiled, uncached
        with suppress(OSError):
            # This empties the cache's index, through a dispatcher that no thread is running.
            if failed is not uncached:
                numba.njit(function, cache=True, **options).recompile()
        return uncached(*arguments)

    stands_for(run, function, **options)
    return cast(F, run)


def _typed_load(_: Any, array: Any, place: Any) -> Any:
    """Start loading a value from memory. It is harmless past the array's end."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        word, byte = ir.IntType(32), ir.IntType(8)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), byte.as_pointer())
        signature = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        builder.call(prefetch, [address, word(0), word(3), word(1)])

    return types.void(array, types.intp), emit


load_soon = cast(Any, intrinsic)(_typed_load)
