"""The unknown scales of a problem: a slab's standard deviation, the noise's, and their like."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pymc_sparsevb.arrays import Array, Floats, Indices

LARGEST_LOG_SCALE = 45.0  # beyond this from its reference, a scale is as good as zero or infinite
NOISE = -1  # the place of the noise among the classes of `ScaleClasses`
ZERO_DENSITY = 1e6  # the table's log density is this far below its peak only outside the support
FLAT_TAIL = 1e-7  # a slope that is zero but for rounding


@dataclass(frozen=True)
class Scale:
    """An unknown log scale u, which multiplies standard deviations by exp(power * u).

    Its log density is tabulated on an even grid, so any prior will do. Beyond an end that isn't
    `bounded`, it goes on in a straight line. A problem's own variances are those at u = 0.

    Any hyperparameter of the family's own parameters is held as one of these too, with
    `is_parameter` set. The family's `ParameterMap` says what it does there.
    """

    name: str
    grid: Floats
    log_density: Floats
    bounded: tuple[bool, bool]
    slab_powers: Floats
    noise_power: float
    is_parameter: bool = False

    @property
    def spacing(self) -> float:
        return self.grid[1] - self.grid[0]

    @cached_property
    def tail_slopes(self) -> Floats:
        """How fast the log density falls, going outwards from each end. Infinite at a bound."""
        step, density = self.spacing, self.log_density
        slopes = np.array([density[1] - density[0], density[-2] - density[-1]]) / step
        return np.where(
            np.array(self.bounded) | (density[[0, -1]] < density.max() - ZERO_DENSITY),
            np.inf,
            slopes,
        )

    @property
    def slab_power(self) -> float:
        """The power of the slabs that it affects most."""
        return float(self.slab_powers[np.abs(self.slab_powers).argmax()])

    @property
    def is_proper(self) -> bool:
        return bool((self.tail_slopes > FLAT_TAIL).all())

    def log_prior(self, log_scale: float) -> float:
        return float(np.interp(log_scale, self.grid, self.log_density))

    @cached_property
    def support(self) -> Floats:
        """The least and the greatest log scale on the grid whose density isn't zero."""
        return self.grid[self.log_density > self.log_density.max() - ZERO_DENSITY][[0, -1]]

    @cached_property
    def prior_precision(self) -> float:
        return 1 / self.variance(self.log_density)

    def variance(self, log_density: Floats) -> float:
        """The variance of u under a density on the grid, with each cell's mass spread over it."""
        probabilities = softmax(log_density)
        between = probabilities @ (self.grid - probabilities @ self.grid) ** 2
        return float(between + self.spacing**2 / 12)

    def log_conditional(
        self, log_scale: float, powers: Floats, counts: Array, squares: Array
    ) -> Floats:
        """On the grid, the log density given some classes of Normal observations.

        Class k has the power powers[k] and counts[k] observations. At `log_scale`, their squared
        standard scores add up to squares[k].
        """
        logs = (self.grid[:, None] - log_scale) * powers[powers != 0]
        logs = np.clip(logs, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
        counts, squares = counts[powers != 0], squares[powers != 0]
        return self.log_density - logs @ counts - np.expm1(-2 * logs) @ squares / 2

    def draw_prior(self, count: int, rng: np.random.Generator) -> Floats:
        """An improper prior has no draws, and gives its reference value."""
        if not self.is_proper:
            return np.zeros(count)
        return draw_on_grid(self.grid, softmax(self.log_density)[None], rng, count)


class ScaleClasses(NamedTuple):
    """Columns with the same power of every scale make a class. The noise is one more, the last."""

    powers: Floats  # by class and scale
    of_column: Indices


def classify_columns(scales: Sequence[Scale], n_columns: int) -> ScaleClasses:
    table = np.reshape([scale.slab_powers for scale in scales], (len(scales), n_columns)).T
    # The powers are rational, so a polynomial in pi tells their rows apart.
    keys = table @ np.pi ** np.arange(len(scales))
    _, first, classes = np.unique(keys, return_index=True, return_inverse=True)
    return ScaleClasses(np.vstack([table[first], [s.noise_power for s in scales]]), classes)


def draw_on_grid(
    grid: Floats, probabilities: Floats, rng: np.random.Generator, count: int = 0
) -> Floats:
    """One draw for each row of probabilities, or `count` from one row, spread within cells."""
    running, uniforms = probabilities.cumsum(axis=1), rng.random(count or len(probabilities))
    cells = (
        np.searchsorted(running[0], uniforms)
        if count
        else (running < uniforms[:, None]).sum(axis=1)
    )
    jitter = (grid[1] - grid[0]) * rng.uniform(-0.5, 0.5, len(cells))
    return np.clip(grid[np.minimum(cells, len(grid) - 1)] + jitter, grid[0], grid[-1])
