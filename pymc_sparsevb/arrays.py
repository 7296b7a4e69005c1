"""The array types that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]


def in_pieces(array: Array, size: int) -> list[Array]:
    """Consecutive runs of rows, of at most this size and at least one row."""
    size = max(size, 1)
    return [array[start : start + size] for start in range(0, len(array), size)]
