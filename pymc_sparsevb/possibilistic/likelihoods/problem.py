"""A parametric model as the numerics see it.

A point is a row of d unconstrained coordinates. Data sets lie along the last axis of their arrays.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices

Data = tuple[Array, ...]
# Values and gradients at some points, the i-th of which belongs to member rows[i] of a batch.
Objective = Callable[[Floats, Indices], tuple[Floats, Floats]]

CACHED_ENTRIES = 60_000  # of one intermediate array; with fewer, threads queue for the interpreter
LEAST_BATCH = 32  # data sets, however large; with fewer, Python's overhead would dominate


class Likelihood(Protocol):
    """All that the refits ask of a model. Values may leave out a term that is free of the point."""

    @property
    def observed(self) -> Floats:
        """The real data, as a sample of one."""

    @property
    def traits(self) -> "Traits": ...

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        """`count` data sets from each point in turn, one to a column."""

    def summarise(self, samples: Floats) -> Data:
        """What the likelihood needs of the samples, worked out once for all points."""

    def value(self, points: Floats, data: Data) -> Floats:
        """The log-likelihood of each point on its own data set, or of all on a single one."""

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        """The values and their gradients."""


@dataclass(frozen=True)
class Traits:
    """What the methods may assume of a likelihood, and what it costs them."""

    width: int  # the entries of the largest array that one data set needs
    cost: float  # roughly, the nanoseconds of `expand` for one data set
    discrete: bool = False  # whether whole data sets can repeat, as counts and censored times can
    unimodal: bool = False
    resampled: bool = False  # whether `draw` resamples the real data, whatever the point


class Map(Protocol):
    """A smooth function from points to columns of numbers."""

    def __call__(self, points: Floats) -> Floats: ...

    def pull_back(self, points: Floats, slopes: Floats) -> Floats:
        """Gradients in the points, from gradients in the function's values."""


@dataclass(frozen=True)
class Penalty:
    """The objective gains smooth(point) - sum of weights * |point - centres|."""

    weights: Floats
    centres: Floats
    smooth: Map | None = None

    def kinked(self, points: Floats) -> Floats:
        return np.abs(points - self.centres) @ self.weights


@dataclass(frozen=True)
class ParametricProblem:
    """A likelihood, any penalty, and the point from which to seek its maximum."""

    likelihood: Likelihood
    penalty: Penalty
    start: Floats
    transformed: Flags  # the coordinates that are logs or logits, for which 15 is very far
    names: list[str]  # of each coordinate's variable
    # For a smoothed bootstrap, samples that together stand for the distribution being resampled.
    population: Floats | None = None

    @property
    def dimension(self) -> int:
        return len(self.start)

    @property
    def sparse(self) -> bool:
        return bool(self.penalty.weights.any())

    def value(self, points: Floats, data: Data, rows: Indices | None = None) -> Floats:
        """The penalised log-likelihood, and minus infinity where it isn't defined."""
        values = self.log_likelihood(points, data, rows)
        with np.errstate(all="ignore"):
            if self.penalty.smooth is not None:
                values += self.penalty.smooth(points)[0]
            if self.sparse:
                values -= self.penalty.kinked(points)
        return np.where(np.isfinite(values), values, -np.inf)

    def log_likelihood(self, points: Floats, data: Data, rows: Indices | None = None) -> Floats:
        values = np.empty(len(points))
        with np.errstate(all="ignore"):
            for part in self._parts(len(points)):
                values[part] = self.likelihood.value(points[part], _take(data, rows, part))
        return np.where(np.isfinite(values), values, -np.inf)

    def objective(self, data: Data) -> Objective:
        """All but the penalty's kinked term, which the optimiser handles itself."""

        def expand(points: Floats, rows: Indices) -> tuple[Floats, Floats]:
            values, gradients = np.empty(len(points)), np.empty(points.shape)
            with np.errstate(all="ignore"):
                for part in self._parts(len(points)):
                    chunk = _take(data, rows, part)
                    values[part], gradients[part] = self.likelihood.expand(points[part], chunk)
                if (smooth := self.penalty.smooth) is not None:
                    values += smooth(points)[0]
                    gradients += smooth.pull_back(points, np.ones((1, len(points))))
            return values, gradients

        return expand

    def _parts(self, count: int) -> list[slice]:
        size = max(CACHED_ENTRIES // self.likelihood.traits.width, LEAST_BATCH)
        return [slice(start, start + size) for start in range(0, count, size)]


def _take(data: Data, rows: Indices | None, part: slice) -> Data:
    return tuple(
        array
        if array.shape[-1] == 1
        else array[..., part]
        if rows is None
        else array.take(rows[part], axis=-1)
        for array in data
    )


def differences(function: Callable[[Floats], Floats], points: Floats, steps: Floats) -> Floats:
    """Central differences of a batched function along each row of `steps`, as a last axis.

    The function sees 2 * len(steps) points for each of `points` in turn.
    """
    shifted = points[:, None, :] + np.concatenate([steps, -steps])
    values = function(shifted.reshape(-1, points.shape[1]))
    values = np.moveaxis(values.reshape(len(points), 2, len(steps), *values.shape[1:]), 2, -1)
    with np.errstate(invalid="ignore"):
        return (values[:, 0] - values[:, 1]) / 2
