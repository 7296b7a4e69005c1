"""The one way in which this package compiles a loop."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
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
    # Numba watches only the kernel's own file, but it names its cache after the function.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    try:
        return cast(Function, numba.njit(cache=True, **OPTIONS)(function))
    except RuntimeError:  # Numba found no writable folder.
        return cast(Function, numba.njit(**OPTIONS)(function))


def helper(function: Function, **options: Any) -> Function:
    """Compile a function that only kernels call. It must not allocate arrays."""
    # Without reference counting, a call doesn't pay two atomic operations for each array.
    compiler = numba.njit(no_cpython_wrapper=True, _nrt=False, **OPTIONS, **options)
    return cast(Function, compiler(function))


def allocating(function: Function) -> Function:
    """A helper that makes arrays of its own."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A helper in an inner loop, where copying its records of arrays would outweigh its work."""
    return helper(function, forceinline=True)


def macro(function: Function) -> Function:
    """A tiny or once-used helper that Numba pastes into its caller, which compiles faster."""
    return helper(function, inline="always")


def _digest(module: str) -> str:
    """Of a module's source, and that of all our modules that it imports, however indirectly."""
    root, modules, digest = Path(__file__).parents[1], [module], hashlib.sha256()
    for name in modules:
        source = root.joinpath(*name.split(".")).with_suffix(".py").read_text("utf-8")
        digest.update(source.encode())
        for parent, names in re.findall(rf"^from ({__package__}\S*) import (.*)", source, re.M):
            is_folder = root.joinpath(*parent.split(".")).is_dir()
            found = [f"{parent}.{each}" for each in names.split(", ")] if is_folder else [parent]
            modules += [each for each in found if each not in modules]
    return digest.hexdigest()[:12]
