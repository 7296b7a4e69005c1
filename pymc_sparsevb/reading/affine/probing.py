"""Find out from its values whether a function is affine, and if so its matrix."""

from collections.abc import Callable

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.reading.affine.forms import MAX_EXPANSION, NotAffineError

SIZES = (1.0, -1e-4, 1e4, -1e9)  # of the random points, which show a kink or a bound at any of them
ROUNDING = 1e-9  # as a share of the largest value


def is_affine(function: Callable[[Floats], Floats], size: int) -> bool:
    """Whether f(x + y) + f(0) = f(x) + f(y) at some random points."""
    points = np.reshape(SIZES, (-1, 1, 1)) * np.random.default_rng(0).normal(
        size=(len(SIZES), 2, size)
    )
    try:
        with np.errstate(all="ignore"):
            origin = function(np.zeros(size))
            for first, second in points:
                _check_equal(function(first + second) + origin, function(first) + function(second))
    except (NotAffineError, ValueError, IndexError, TypeError, NotImplementedError):
        return False
    return True


def affine_map(function: Callable[[Floats], Floats], size: int) -> tuple[Floats, Floats]:
    """The matrix A and the array b for which function(x) = b + (A @ x).reshape(b.shape)."""
    # A few calls rule most functions out, before one is paid for each entry.
    if not is_affine(function, size):
        raise NotAffineError
    origin, rng = function(np.zeros(size)), np.random.default_rng(1)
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
