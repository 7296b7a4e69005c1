"""Ctrl-C: stop the compiled loops in other threads, and keep the work that is finished."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Flags


@contextmanager
def stop_flag() -> Iterator[Flags]:
    """A flag that ends the walks in other threads when this one leaves the block.

    Compiled code never sees Ctrl-C, so walks run in a pool while the main thread waits.
    """
    stop = np.zeros(1, bool)
    try:
        yield stop
    finally:
        stop[0] = True


@dataclass
class Interrupt:
    happened: bool = False


@contextmanager
def keeping_finished_work(has_some: Callable[[], object]) -> Iterator[Interrupt]:
    """Ctrl-C leaves the block quietly if `has_some()` is true by then, and otherwise propagates."""
    interrupt = Interrupt()
    try:
        yield interrupt
    except KeyboardInterrupt:
        if not has_some():
            raise
        interrupt.happened = True
