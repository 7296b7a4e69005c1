"""The regression that every selection method solves, and what each method returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.families.likelihood import Likelihood
from pymc_sparsevb.selection.hyperpriors import Pool, Scale

# Called between steps of a long fit with the stage's name, steps done and steps expected.
Report = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class Problem:
    """A spike-and-slab regression, written in terms of effects.

        predictor = offset + sum_j effect_j * columns[j],    effect_j = gamma_j * beta_j
        gamma_j ~ Bernoulli(prior_inclusion_j),    beta_j ~ Normal(slab_mean_j, slab_variance_j)

    `columns` is the transposed design, p by n, so that one column is contiguous in memory.
    A flat prior has infinite variance. Columns with the same entry of `indicators`, other than -1,
    are switched together. The last columns are the spikes of a two-Normal mixture: copies of the
    columns `spiked`, which are in just when those are out.
    """

    columns: Floats
    offset: Floats
    likelihood: Likelihood
    prior_inclusion: Floats
    slab_mean: Floats
    slab_variance: Floats
    indicators: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    spiked: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    scales: tuple[Scale, ...] = ()
    pool: Pool | None = None

    @property
    def n_columns(self) -> int:
        return self.columns.shape[0]

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1]

    def take(self, rows: Indices) -> "Problem":
        columns, likelihood = self.columns.take(rows, axis=1), self.likelihood.take(rows)
        return replace(self, columns=columns, offset=self.offset[rows], likelihood=likelihood)

    @cached_property
    def prior_log_odds(self) -> Floats:
        """Infinite for a column that is always or never included."""
        return logit(self.prior_inclusion)

    @cached_property
    def selectable(self) -> Flags:
        return np.isfinite(self.prior_log_odds)

    @cached_property
    def squared_norms(self) -> Floats:
        return np.vecdot(self.columns, self.columns)

    @cached_property
    def reach(self) -> Floats:
        """The prior's expected squared length of an included column's part of the predictor."""
        return (self.slab_variance + self.slab_mean**2) * self.squared_norms

    @cached_property
    def entry_log_odds(self) -> Floats:
        """The prior's part of the log odds of adding a column: logit rho - (log v + m^2/v) / 2."""
        slab = np.log(self.slab_variance) + self.slab_mean**2 / self.slab_variance
        return self.prior_log_odds - slab / 2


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

    def as_matrix(self, n_draws: int, n_columns: int) -> csr_array:
        return csr_array((self.effect, (self.draw, self.column)), shape=(n_draws, n_columns))
