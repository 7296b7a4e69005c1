"""What the methods return: a point of the posterior, its marginals, and draws from it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.problem.regression import Problem


@dataclass(frozen=True)
class Position:
    """A point of the posterior. An excluded column's effect is zero."""

    included: Flags
    effects: Floats
    log_scales: Floats
    # With random effects, how far v is from the estimate in the offset. Empty stands for zeros.
    deviations: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(
        cls, problem: Problem, members: Indices, values: Floats, log_scales: Floats
    ) -> "Position":
        position = cls(np.zeros(problem.n_columns, bool), np.zeros(problem.n_columns), log_scales)
        position.included[members], position.effects[members] = True, values
        return position

    @classmethod
    def empty(cls, problem: Problem, log_scales: Floats) -> "Position":
        """The smallest model, with its effects at their prior means."""
        members = problem.groups.switch_on(problem.model_prior.inclusion == 1)
        return cls.of(problem, members, problem.slab_mean[members], log_scales)

    def restrict(self, chosen: Indices) -> "Position":
        return Position(self.included[chosen], self.effects[chosen], self.log_scales)

    def widen(self, problem: Problem, chosen: Indices) -> "Position":
        """The reverse of `restrict`."""
        members = self.included
        return Position.of(problem, chosen[members], self.effects[members], self.log_scales)

    def split(self, problem: Problem, uncollapsed: Flags) -> tuple[Indices, Floats]:
        """The included columns that are collapsed, and the rest of the predictor."""
        given = np.flatnonzero(self.included & uncollapsed)
        base = problem.offset + self.effects[given] @ problem.columns[given]
        return np.flatnonzero(self.included & ~uncollapsed), base

    def predictor(self, problem: Problem) -> Floats:
        return problem.offset + self.effects[self.included] @ problem.columns[self.included]


@dataclass(frozen=True)
class Marginals:
    """Each column's inclusion probability, and its effect's moments when included."""

    inclusion: Floats
    mean_if_included: Floats
    variance_if_included: Floats


class EffectMoments(NamedTuple):
    """For each column, the expectations of its indicator, its effect and its squared effect."""

    inclusion: Floats
    first: Floats
    second: Floats


class StandardErrors(NamedTuple):
    """Each column's Monte Carlo errors. Those of its mean and its sd are in units of that sd."""

    inclusion: Floats
    mean: Floats
    sd: Floats


@dataclass(frozen=True)
class Draws:
    """Draws of the effects, stored sparsely: one entry for each included column of each draw."""

    draw: Indices
    column: Indices
    effect: Floats
    log_scales: Floats = field(default_factory=lambda: np.empty(0))  # a row for each draw
    log_densities: Floats = field(default_factory=lambda: np.empty(0))  # of a Markov chain's draws
    random_effects: Floats = field(default_factory=lambda: np.empty(0))  # u, a row for each draw

    def as_matrix(self, n_draws: int, n_columns: int) -> csr_array:
        return csr_array((self.effect, (self.draw, self.column)), shape=(n_draws, n_columns))

    def inclusion_matrix(self, n_draws: int, n_columns: int) -> csr_array:
        return replace(self, effect=np.ones(len(self.effect))).as_matrix(n_draws, n_columns)

    def position(self, problem: Problem, draw: int) -> Position:
        own = self.draw == draw
        return Position.of(problem, self.column[own], self.effect[own], self.log_scales[draw])

    def fold_spikes(self, problem: Problem) -> "Draws":
        """The draws with each spike's effect in its slab's column."""
        slabs = np.append(np.flatnonzero(~problem.groups.is_spike), problem.groups.spiked)
        return replace(self, column=slabs[self.column])
