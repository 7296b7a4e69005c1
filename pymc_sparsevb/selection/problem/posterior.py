"""What the methods return: a point of the posterior, its marginals, and draws from it."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.problem.regression import Problem


@dataclass(frozen=True)
class Position:
    """A point of the posterior. An excluded column's effect is zero."""

    included: Flags
    effects: Floats
    coordinates: Floats  # of the scales

    @classmethod
    def of(
        cls, problem: Problem, members: Indices, values: Floats, coordinates: Floats
    ) -> "Position":
        position = cls(np.zeros(problem.n_columns, bool), np.zeros(problem.n_columns), coordinates)
        position.included[members], position.effects[members] = True, values
        return position

    @classmethod
    def empty(cls, problem: Problem, coordinates: Floats) -> "Position":
        """The smallest model, with its effects at their prior means."""
        members = problem.switch_on(problem.prior_inclusion == 1)
        return cls.of(problem, members, problem.slab_mean[members], coordinates)

    def restrict(self, chosen: Indices) -> "Position":
        return Position(self.included[chosen], self.effects[chosen], self.coordinates)

    def widen(self, problem: Problem, chosen: Indices) -> "Position":
        """The reverse of `restrict`."""
        members = self.included
        return Position.of(problem, chosen[members], self.effects[members], self.coordinates)

    def predictor(self, problem: Problem) -> Floats:
        return problem.offset + self.effects[self.included] @ problem.columns[self.included]


@dataclass(frozen=True)
class Marginals:
    """Each column's inclusion probability, and its effect's moments when included."""

    inclusion: Floats
    mean_if_included: Floats
    variance_if_included: Floats


@dataclass(frozen=True)
class Draws:
    """Draws of the effects, stored sparsely: one entry for each included column of each draw."""

    draw: Indices
    column: Indices
    effect: Floats
    scales: Floats = field(
        default_factory=lambda: np.empty(0)
    )  # a row of coordinates for each draw
    log_densities: Floats = field(default_factory=lambda: np.empty(0))  # of a Markov chain's draws

    def as_matrix(self, n_draws: int, n_columns: int) -> csr_array:
        return csr_array((self.effect, (self.draw, self.column)), shape=(n_draws, n_columns))

    def inclusion_matrix(self, n_draws: int, n_columns: int) -> csr_array:
        return replace(self, effect=np.ones(len(self.effect))).as_matrix(n_draws, n_columns)

    def position(self, problem: Problem, draw: int) -> Position:
        own = self.draw == draw
        return Position.of(problem, self.column[own], self.effect[own], self.scales[draw])

    def fold_spikes(self, problem: Problem) -> "Draws":
        """With each spike's effect in its slab's column."""
        slabs = np.append(np.flatnonzero(~problem.is_spike), problem.spiked)
        return replace(self, column=slabs[self.column])
