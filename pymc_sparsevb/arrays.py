"""The array types that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

NO_INDICES = np.empty(0, np.intp)


def in_pieces(array: Array, size: int) -> list[Array]:
    """Consecutive runs of rows, of at most this size and at least one row."""
    size = max(size, 1)
    return [array[start : start + size] for start in range(0, len(array), size)]


def runs(starts: Indices, lengths: Indices) -> Indices:
    """The ranges of whole numbers with these starts and lengths, one after another."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def evenly_spaced(chains: int, length: int, count: int) -> Indices:
    """The places of `count` entries of each chain, with chains of this length end to end."""
    within = np.arange(count) * length // max(count, 1)
    return (length * np.arange(chains)[:, None] + within).ravel()
