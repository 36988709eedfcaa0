"""Compiling a loop with Numba, which takes a while to import."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])


def machine_code(function: F, **options: Any) -> F:
    """``function`` compiled on first use, cached on disk if it can be, and free of the GIL."""
    try:
        return cast(F, numba.njit(function, cache=True, nogil=True, **options))
    except RuntimeError:  # No folder can be written to, as in a read-only container.
        return cast(F, numba.njit(function, nogil=True, **options))
