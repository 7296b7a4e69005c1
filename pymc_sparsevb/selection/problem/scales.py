"""Priors on a problem's scales, and on an inclusion probability that its columns share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pymc_sparsevb.arrays import Array, Floats

LARGEST_LOG_SCALE = 45.0  # beyond this from its reference, a scale is as good as zero or infinite


@dataclass(frozen=True)
class Scale:
    """An unknown u that multiplies standard deviations by exp(power * u).

    Its log density is tabulated on an even grid, and goes on in a straight line beyond an end that
    isn't `bounded`. A problem's own variances are those at u = 0.
    """

    name: str
    grid: Floats
    log_density: Floats
    bounded: tuple[bool, bool]
    slab_powers: Floats
    noise_power: float

    @property
    def tail_slopes(self) -> Floats:
        """How fast the log density falls, going outwards from each end. Infinite at a bound."""
        step, density = self.grid[1] - self.grid[0], self.log_density
        slopes = np.array([density[1] - density[0], density[-2] - density[-1]]) / step
        return np.where(
            np.array(self.bounded) | (density[[0, -1]] < density.max() - 1e6), np.inf, slopes
        )

    @property
    def slab_power(self) -> float:
        """The strongest of them."""
        return float(self.slab_powers[np.abs(self.slab_powers).argmax()])

    @property
    def is_proper(self) -> bool:
        return bool((self.tail_slopes > 1e-7).all())

    def log_prior(self, coordinate: float) -> float:
        return float(np.interp(coordinate, self.grid, self.log_density))

    @cached_property
    def support(self) -> Floats:
        """The least and the greatest coordinate on the grid whose density isn't zero."""
        return self.grid[self.log_density > self.log_density.max() - 1e6][[0, -1]]

    @cached_property
    def prior_precision(self) -> float:
        chances, cell = softmax(self.log_density), self.grid[1] - self.grid[0]
        return float(1 / (chances @ (self.grid - chances @ self.grid) ** 2 + cell**2 / 12))

    def log_conditional(
        self, coordinate: float, powers: Floats, counts: Array, squares: Array
    ) -> Floats:
        """On the grid, the log density given some classes of Normal observations.

        Class k has the power powers[k] and counts[k] observations. At `coordinate`, their squared
        standard scores add up to squares[k].
        """
        logs = (self.grid[:, None] - coordinate) * powers[powers != 0]
        logs = np.clip(logs, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
        counts, squares = counts[powers != 0], squares[powers != 0]
        return self.log_density - logs @ counts - np.expm1(-2 * logs) @ squares / 2

    def draw_prior(self, count: int, rng: np.random.Generator) -> Floats:
        """An improper prior has no draws, and gives its reference value."""
        if not self.is_proper:
            return np.zeros(count)
        return draw_on_grid(self.grid, softmax(self.log_density)[None], rng, count)


def draw_on_grid(grid: Floats, chances: Floats, rng: np.random.Generator, count: int = 0) -> Floats:
    """One draw for each row of chances, or `count` from a single row, spread within their cells."""
    running, uniforms = chances.cumsum(axis=1), rng.random(count or len(chances))
    cells = (
        np.searchsorted(running[0], uniforms)
        if count
        else (running < uniforms[:, None]).sum(axis=1)
    )
    jitter = (grid[1] - grid[0]) * rng.uniform(-0.5, 0.5, len(cells))
    return np.clip(grid[np.minimum(cells, len(grid) - 1)] + jitter, grid[0], grid[-1])
