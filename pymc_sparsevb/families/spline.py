"""A smooth function as a table of cubics, which compiled loops evaluate in nanoseconds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats

CELLS_PER_UNIT = 32.0  # which gives the log-likelihoods here to about 1e-9


class Spline(NamedTuple):
    """f(t) = sum_k cells[c, k] * s^k, where (t - start) * density = c + s and c is a cell."""

    start: float
    density: float
    cells: Floats


def polynomial(linear: float, square: float) -> Spline:
    """A single cell, which extrapolates both ways."""
    return Spline(0.0, 1.0, np.array([[0.0, linear, square, 0.0]]))


def tabulate(
    function: Callable[[Floats], tuple[Floats, Floats, Floats]], start: float, stop: float
) -> Spline:
    """Hermite-interpolate `function`, which gives values, slopes and negated curvatures.

    The first cell is the Taylor parabola and the last the tangent, so both extrapolate.
    """
    density = CELLS_PER_UNIT
    knots = start + np.arange((stop - start) * density + 1) / density
    value, slope, curvature = function(knots)
    slope = slope / density
    rise, left, right = np.diff(value), slope[:-1], slope[1:]
    cells = np.column_stack(
        [value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise]
    )
    cells[0, 2:] = -curvature[0] / (2 * density**2), 0.0
    cells[-1, 2:] = 0.0
    return Spline(float(start), density, cells)
