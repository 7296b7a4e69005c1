"""Priors of any shape on variables that are always in the model, such as a Uniform intercept.

Each is treated as a row's likelihood is. A Normal stands in for it wherever a move is proposed, and
the log of their ratio joins the log correction on which the move is accepted.

Cutpoints go the same way. A flip of an uncentred column must shift them all, so their common shift
is the effect of a hidden column of ones. The first cutpoint is minus that effect, and each other is
a hyperparameter minus it.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import macro

NO_SCALE = -1


class ExactPriors(NamedTuple):
    """Entry t is the prior of x = origin + slope * effect[column] + scale_slope * u[scale].

    Its log density is a table over asinh(x), which resolves both the centre and the far tails, and
    is zero beyond that. It replaces the Normal prior of the hyperparameter u, or with NO_SCALE that
    of the effect, and has the same measure.
    """

    columns: Indices
    scales: Indices
    origins: Floats
    slopes: Floats
    scale_slopes: Floats
    grid_starts: Floats
    grid_steps: Floats
    densities: Floats
    stand_in_means: Floats
    stand_in_precisions: Floats

    @classmethod
    def none(cls) -> "ExactPriors":
        numbers, empty, tables = np.empty(0, np.intp), np.empty(0), np.empty((0, 2))
        return cls(numbers, numbers, empty, empty, empty, empty, empty, tables, empty, empty)

    def effects_at(self, entry: int, points: Indices, log_scales: Floats) -> Floats:
        """The effects at some of a table's points."""
        x = np.sinh(self.grid_starts[entry] + self.grid_steps[entry] * points)
        if self.scales[entry] != NO_SCALE:
            x = x - self.scale_slopes[entry] * log_scales[self.scales[entry]]
        return (x - self.origins[entry]) / self.slopes[entry]

    def effect_bounds(self, column: int, log_scales: Floats) -> tuple[float, float]:
        """The range of an effect that all of its priors allow."""
        ends = np.array([0, self.densities.shape[1] - 1])
        entries = np.flatnonzero(self.columns == column).tolist()
        lows, highs = np.sort([self.effects_at(entry, ends, log_scales) for entry in entries]).T
        return lows.max(), highs.min()


@macro
def exact_prior_term(
    priors: ExactPriors, entry: int, effect: float, log_scales: Floats
) -> tuple[float, float]:
    """The log of an exact prior over its stand-in, and the slope of that in the effect."""
    scale, table, step = priors.scales[entry], priors.densities[entry], priors.grid_steps[entry]
    x, own = priors.origins[entry] + priors.slopes[entry] * effect, effect
    if scale != NO_SCALE:
        own = log_scales[scale]
        x += priors.scale_slopes[entry] * own
    position = (math.asinh(x) - priors.grid_starts[entry]) / step
    if not 0 <= position < len(table) - 1:
        return -np.inf, 0.0
    cell = int(position)
    rise = table[cell + 1] - table[cell]
    precision, distance = priors.stand_in_precisions[entry], own - priors.stand_in_means[entry]
    value = table[cell] + (position - cell) * rise
    value += (precision * distance * distance - math.log(precision / (2 * math.pi))) / 2
    slope = rise / step * priors.slopes[entry] / math.sqrt(1 + x * x)
    return value, slope + precision * distance * (scale == NO_SCALE)
