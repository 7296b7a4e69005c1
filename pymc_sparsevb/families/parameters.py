"""How a family's own parameters depend on the model's hyperparameters.

A row has at most two parameters, such as a Student t's sigma and nu. Each is held as a coordinate:
the log of a positive parameter, and otherwise the parameter itself. With u_k the hyperparameters,

    coordinate = reference + sum_k loading_k * curve_k(u_k).

That covers a parameter for each group, known weights, any function of a single hyperparameter, and
cutpoints that add up gaps. Rows with the same reference and loadings make a class.
"""

from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import helper, kernel, macro

N_COORDINATES = 2


class ParameterMap(NamedTuple):
    """Each curve is a table on an even grid, and goes on in a straight line beyond it.

    A parameter may also move the predictor, by `shift_powers` times the change in its coordinate.
    The log odds of a negative binomial with a given mean fall by the log of its alpha.
    """

    reference: Floats  # by class and coordinate
    loadings: Floats  # by hyperparameter, class and coordinate
    grid_starts: Floats
    grid_steps: Floats
    curves: Floats
    shift_powers: Floats

    @classmethod
    def fixed(cls, reference: Floats) -> "ParameterMap":
        """For parameters that are known."""
        loadings, empty = np.empty((0, *reference.shape)), np.empty(0)
        return cls(reference, loadings, empty, empty, np.empty((0, 2)), np.zeros(N_COORDINATES))

    def take(self, classes: Indices) -> "ParameterMap":
        return self._replace(
            reference=self.reference[classes], loadings=self.loadings.take(classes, axis=1)
        )

    def coordinates(self, log_scales: Floats) -> Floats:
        """At one vector of log scales, or at each row of them."""
        points = np.array(log_scales, float, order="C", ndmin=2)
        coordinates = np.empty((len(points), *self.reference.shape))
        _find_coordinates(self, points, coordinates)
        return coordinates if np.ndim(log_scales) > 1 else coordinates[0]


@macro
def interpolate(table: Floats, start: float, step: float, point: float) -> float:
    """Linear between the points of an even grid, and beyond its ends."""
    position = (point - start) / step
    cell = int(min(position, len(table) - 2.0) if position > 0 else 0.0)
    return table[cell] + (position - cell) * (table[cell + 1] - table[cell])


@helper
def write_coordinates(mapping: ParameterMap, log_scales: Floats, out: Floats) -> None:
    for row in range(len(out)):
        for j in range(N_COORDINATES):
            out[row, j] = mapping.reference[row, j]
    for k in range(len(mapping.curves)):
        start, step = mapping.grid_starts[k], mapping.grid_steps[k]
        height = interpolate(mapping.curves[k], start, step, log_scales[k])
        for row in range(len(out)):
            for j in range(N_COORDINATES):
                out[row, j] += mapping.loadings[k, row, j] * height


@kernel
def _find_coordinates(mapping: ParameterMap, points: Floats, out: Floats) -> None:
    for k in range(len(points)):
        write_coordinates(mapping, points[k], out[k])
