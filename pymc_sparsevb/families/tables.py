"""The log-likelihood as a table, so that one compiled kernel serves every family."""

from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.families.spline import Spline, polynomial


class Rows(NamedTuple):
    """The log-likelihood as data. Row i gives

        counts[i] * spline(signs[i] * eta - centres[i]) + other_counts[i] * other(eta)

    which must equal the first value of `Family.derivatives`. The signs are 1 or -1. `other_counts`
    is empty where no row has that term.
    """

    counts: Floats
    signs: Floats
    centres: Floats
    spline: Spline
    other_counts: Floats
    other: Spline


def no_rows() -> Rows:
    """The table of a family that has a formula instead."""
    empty, zero = np.empty(0), polynomial(0.0, 0.0)
    return Rows(empty, empty, empty, zero, empty, zero)


@macro
def read_spline(spline: Spline, point: float) -> tuple[float, float, float]:
    """A spline's value, slope and negated curvature."""
    position = (point - spline.start) * spline.density
    # Written so that a NaN from a divergent trajectory still picks a cell of the table.
    cell = np.uint32(min(position, len(spline.cells) - 1.0) if position > 0 else 0.0)
    s = position - cell
    linear, square, cube = spline.cells[cell, 1], spline.cells[cell, 2], spline.cells[cell, 3]
    value = spline.cells[cell, 0] + s * (linear + s * (square + s * cube))
    slope = (linear + s * (2 * square + 3 * s * cube)) * spline.density
    return value, slope, -(2 * square + 6 * s * cube) * spline.density**2


@macro
def read_row(rows: Rows, row: int, predictor: float) -> tuple[float, float, float]:
    """A row's log-likelihood, slope and negated curvature."""
    count, sign = rows.counts[row], rows.signs[row]
    value, slope, curvature = read_spline(rows.spline, sign * predictor - rows.centres[row])
    value, slope, curvature = count * value, count * sign * slope, count * curvature
    if len(rows.other_counts):
        count, other = rows.other_counts[row], read_spline(rows.other, predictor)
        return value + count * other[0], slope + count * other[1], curvature + count * other[2]
    return value, slope, curvature


@helper
def log_likelihood(rows: Rows, predictor: Floats) -> float:
    total = 0.0
    for i in range(len(rows.counts)):
        total += (
            rows.counts[i]
            * read_spline(rows.spline, rows.signs[i] * predictor[i] - rows.centres[i])[0]
        )
    for i in range(len(rows.other_counts)):
        total += rows.other_counts[i] * read_spline(rows.other, predictor[i])[0]
    return total
