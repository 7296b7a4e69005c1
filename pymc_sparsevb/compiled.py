"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Reassociation lets sums vectorise. Infinities stay meaningful: they mark forced columns.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where a folder allows it."""
    try:
        return cast(Function, numba.njit(cache=True, **OPTIONS)(function))
    except RuntimeError:  # Numba found no writable folder.
        return cast(Function, numba.njit(**OPTIONS)(function))


def helper(function: Function, **options: Any) -> Function:
    """Compile a function that only kernels call. It must not allocate arrays.

    Numba's cache misses edits in a file other than the kernel's: delete `__pycache__` after one.
    """
    # Without reference counting, a call doesn't pay two atomic operations for each array.
    compiler = numba.njit(no_cpython_wrapper=True, _nrt=False, **OPTIONS, **options)
    return cast(Function, compiler(function))


def inlined(function: Function) -> Function:
    """A helper in an inner loop, where copying its records of arrays would outweigh its work."""
    return helper(function, forceinline=True)


def macro(function: Function) -> Function:
    """A tiny or once-used helper that Numba pastes into its caller, which compiles faster."""
    return helper(function, inline="always")
