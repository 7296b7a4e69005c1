"""The one way in which this package compiles a loop, and the one place that imports Numba.

Numba takes longer to import than a small fit takes to run, so the decorators here only note what is
to be compiled. Any module may therefore import any kernel.
"""

import hashlib
import re
import threading
from collections.abc import Callable
from functools import update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Reassociation lets sums vectorise. Infinities stay meaningful: they mark forced columns.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}


_LOCK = threading.Lock()


class _Deferred:
    """Stands in for a Numba dispatcher, which it makes when that is first needed."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, OPTIONS | options
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return self._get()(*arguments)

    def __getattr__(self, name: str) -> Any:
        """Where one compiled function calls another, Numba asks for its type and its options."""
        return getattr(self._get(), name)

    def _get(self) -> Any:
        with _LOCK:
            if self._dispatcher is None:
                self._dispatcher = _make_dispatcher(self._function, self._options)
        return self._dispatcher


def _make_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import numba

    try:
        return numba.njit(**options)(function)
    except RuntimeError:  # Numba found no writable folder.
        return numba.njit(**options | {"cache": False})(function)


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where a folder allows it."""
    # Numba watches only the kernel's own file, but it names its cache after the function.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    return cast(Function, _Deferred(function, {"cache": True}))


def helper(function: Function, **options: Any) -> Function:
    """Compile a function that only kernels call. It must not allocate arrays."""
    # Without reference counting, a call doesn't pay two atomic operations for each array.
    return cast(
        Function, _Deferred(function, {"no_cpython_wrapper": True, "_nrt": False} | options)
    )


def allocating(function: Function) -> Function:
    """A helper that makes arrays of its own."""
    return helper(function, _nrt=True)


def inlined(function: Function) -> Function:
    """A helper in an inner loop, where copying its records of arrays would outweigh its work."""
    return helper(function, forceinline=True)


def macro(function: Function) -> Function:
    """A tiny or once-used helper that Numba pastes into its caller, which compiles faster."""
    return helper(function, inline="always")


def _digest(module: str) -> str:
    """A hash of a module's source, and of all our modules that it imports, however indirectly."""
    root, modules, digest = Path(__file__).parents[1], [module], hashlib.sha256()
    for name in modules:
        source = root.joinpath(*name.split(".")).with_suffix(".py").read_text("utf-8")
        digest.update(source.encode())
        for parent, names in re.findall(rf"^from ({__package__}\S*) import (.*)", source, re.M):
            is_folder = root.joinpath(*parent.split(".")).is_dir()
            found = [f"{parent}.{each}" for each in names.split(", ")] if is_folder else [parent]
            modules += [each for each in found if each not in modules]
    return digest.hexdigest()[:12]
