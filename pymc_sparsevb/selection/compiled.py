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


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It must not allocate arrays.

    Numba's cache misses edits in other files, so a helper lives beside its kernel.
    Without reference counting, a call costs nothing for the arrays that it is handed.
    """
    return cast(Function, numba.njit(no_cpython_wrapper=True, _nrt=False, **OPTIONS)(function))
