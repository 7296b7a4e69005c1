"""Where tasks run: on threads, or wherever the user's `joblib.parallel_config` sends them."""

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import ThreadpoolController

Mapper = Callable[..., Iterable[Any]]  # the built-in `map`, or a method of `Workers`

_LOCK = threading.Lock()
_LIMITS: list[Any] = []  # one for each running fit; only the first holds the user's own setting


@dataclass(frozen=True)
class Workers:
    """Every method gives its results in order, so they don't depend on where the tasks ran."""

    cores: int
    # Threads that share memory. joblib's own poll for results, which would outlast a short task.
    map: Callable[..., Iterator[Any]]

    def scatter(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterator[Any]:
        """Like `map`, for a function that may run in another process, on copies."""
        if not _uses_processes():
            return self.map(function, *arguments)
        shipped = cloudpickle.dumps(function)
        return self._ship((shipped, cloudpickle.dumps(a)) for a in zip(*arguments, strict=True))

    def stream(self, tasks: Iterable[Callable[[], Any]], *, serial: bool) -> Iterator[Any]:
        """Long tasks, made only as they are needed. `serial` ones would gain nothing by threads."""
        from joblib import Parallel, delayed

        if _uses_processes():
            return self._ship((cloudpickle.dumps(task), pickle.dumps(())) for task in tasks)
        parallel = Parallel(1 if serial else self.cores, prefer="threads", return_as="generator")
        return parallel(delayed(task)() for task in tasks)

    def _ship(self, calls: Iterable[tuple[bytes, bytes]]) -> Iterator[Any]:
        from joblib import Parallel, delayed

        # As bytes, or joblib would hand large arrays over read-only, and Numba compile again.
        streams = _backend().supports_return_generator
        parallel = Parallel(self.cores, return_as="generator" if streams else "list")
        return map(pickle.loads, parallel(delayed(_run_shipped)(*call) for call in calls))


@contextmanager
def open_workers(cores: int) -> Iterator[Workers]:
    with _one_blas_thread(), ThreadPoolExecutor(cores) as threads:
        yield Workers(cores, threads.map)


def _backend() -> Any:
    from joblib.parallel import get_active_backend  # slow to import

    return get_active_backend(prefer="threads")[0]


def _uses_processes() -> bool:
    return not getattr(_backend(), "supports_sharedmem", False)


def _run_shipped(function: bytes, arguments: bytes) -> bytes:
    with _one_blas_thread(), np.errstate(all="ignore"):
        return cloudpickle.dumps(pickle.loads(function)(*pickle.loads(arguments)))


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """That is faster at these sizes, and gives the same numbers for any `cores`.

    The limit is the whole process's, so of fits that overlap, the last to end lifts the first's.
    """
    with _LOCK:
        _LIMITS.append(_libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _LIMITS.pop().restore_original_limits()


@cache
def _libraries() -> ThreadpoolController:
    """Finding the loaded libraries takes longer than a small fit, so it is done once."""
    return ThreadpoolController()
