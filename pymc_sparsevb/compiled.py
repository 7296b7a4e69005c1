"""The one way in which this package compiles a loop, and the one place that imports Numba.

Numba takes longer to import than a small fit takes to run, so the decorators here only note what is
to be compiled. Any module may therefore import any kernel.
"""

import hashlib
import re
import threading
from collections.abc import Callable
from functools import partial, update_wrapper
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


_LOCK = threading.RLock()  # a callback is compiled as it is made, and may call helpers


class _Deferred:
    """Stands in for a Numba dispatcher, which it makes when that is first needed."""

    __isabstractmethod__ = False  # asked of each method as its class is made, long before any fit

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
    from numba import extending
    from numba.core import registry

    options = dict(options)
    decorator = numba.njit
    if options.pop("is_callback", False):
        floats = [numba.float64] * function.__code__.co_argcount
        decorator = partial(numba.cfunc, numba.types.UniTuple(numba.float64, 3)(*floats))
    if options.pop("is_intrinsic", False):
        made, context = extending.intrinsic(function), registry.cpu_target.typing_context
        context.refresh()
        made._numba_type_ = context.resolve_value_type(made)  # what Numba asks of the stand-in
        return made
    try:
        return decorator(**options)(function)
    except RuntimeError:  # Numba found no writable folder.
        return decorator(**options | {"cache": False})(function)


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


def callback(function: Function) -> Function:
    """Compile a function from some floats to three floats, which kernels reach by its address.

    So a kernel is compiled once for all such functions, and each of them takes under a second.
    """
    function.__qualname__ += f"_{_digest(function.__module__)}"
    options = {"is_callback": True, "cache": True, "_nrt": False, "no_cfunc_wrapper": False}
    return cast(Function, _Deferred(function, options))


def address_of(function: Callable[..., Any]) -> int:
    """Where a callback's machine code is. It holds only within this process."""
    return cast(_Deferred, function).address


def _intrinsic(function: Callable[..., Any]) -> Any:
    """Takes a function from Numba's types to a signature and a generator of machine code."""
    return _Deferred(function, {"is_intrinsic": True})


@_intrinsic
def call_back(_: Any, address: Any, arguments: Any) -> Any:
    """call_back(address, (a, b, ...)) calls a callback.

    Numba's own first-class functions are marked as experimental, and a record that holds one would
    be slow to pass in.
    """
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = [builder.extract_value(values[1], k) for k in range(arguments.count)]
        result = context.get_value_type(signature.return_type)
        kind = ir.FunctionType(result, [each.type for each in floats])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), floats)

    doubles = types.UniTuple(types.float64, arguments.count)
    return types.UniTuple(types.float64, 3)(types.intp, doubles), generate


@_intrinsic
def call_python(_: Any, address: Any) -> Any:
    """call_python(address) calls a ctypes function that takes nothing and returns a float."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), [])

    return types.float64(types.intp), generate


@_intrinsic
def by_reference(_: Any, record: Any) -> Any:
    """by_reference(record)[0] is the record, until the calling function returns. None stays None.

    Numba passes a record as all the numbers in it, so a large one makes every call slow to compile.
    """
    from numba import types
    from numba.core import cgutils

    is_none = record == types.none

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[0] if is_none else cgutils.alloca_once_value(builder, values[0])

    return (record if is_none else types.CPointer(record))(record), generate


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
