"""Find out from its values whether a function is affine, and if so its matrix."""

from collections.abc import Callable

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.reading.affine.forms import MAX_EXPANSION, NotAffineError

SIZES = (1.0, -1e-4, 1e4, -1e9)  # of the random points, which show a kink or a bound at any of them
ROUNDING = 1e-9  # as a share of the largest value


def affine_map(function: Callable[[Floats], Floats], size: int) -> tuple[Floats, Floats]:
    """The matrix A and the array b for which function(x) = b + (A @ x).reshape(b.shape)."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        try:
            origin = function(np.zeros(size))
            # A few calls rule most functions out, before one is paid for each entry.
            for first, second in np.reshape(SIZES, (-1, 1, 1)) * rng.normal(
                size=(len(SIZES), 2, size)
            ):
                _check_equal(function(first + second) + origin, function(first) + function(second))
        except (ValueError, IndexError, TypeError, NotImplementedError) as error:
            raise NotAffineError from error
    if origin.dtype.kind != "f" or origin.size * size > MAX_EXPANSION:
        raise NotAffineError
    matrix = np.empty((origin.size, size))
    for entry in range(size):
        matrix[:, entry] = (function(1.0 * (np.arange(size) == entry)) - origin).ravel()
    _check_equal(function(point := rng.normal(size=size)).ravel(), origin.ravel() + matrix @ point)
    return matrix, origin


def _check_equal(first: Floats, second: Floats) -> None:
    tolerance = ROUNDING * np.abs(second).max(initial=0.0)
    if first.shape != second.shape or not (np.abs(first - second) <= tolerance).all():
        raise NotAffineError
