"""Compiling hot loops with numba."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit` with `options`, releasing the GIL and keeping its code on disk.

    In a read-only install with no home folder, each process compiles the code anew.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # numba has found no folder that it may write to.
            return numba.njit(nogil=True, **options)(function)

    return compile_lazily
