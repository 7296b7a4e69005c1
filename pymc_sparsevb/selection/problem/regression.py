"""The regression that every selection method solves, and what each method returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.columns import Matrix, squared_norms
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.selection.problem.model_prior import BetaBinomial
from pymc_sparsevb.selection.problem.scales import LARGEST_LOG_SCALE, Scale


@dataclass(frozen=True)
class Problem:
    """A spike-and-slab regression, written in terms of effects.

        predictor = offset + sum_j effect_j * columns[j],    effect_j = gamma_j * beta_j
        gamma_j ~ Bernoulli(prior_inclusion_j),    beta_j ~ Normal(slab_mean_j, slab_variance_j)

    `columns` is the transposed design, p by n, so that one column is contiguous in memory.
    A large one stays as `Columns`, for screening, until `dense` or `restrict` copies it.
    A flat prior has infinite variance. Columns with the same entry of `indicators`, other than -1,
    are switched together. The last columns are the spikes of a two-Normal mixture: copies of the
    columns `spiked`, which are in just when those are out.
    """

    columns: Matrix
    offset: Floats
    likelihood: Family
    prior_inclusion: Floats
    slab_mean: Floats
    slab_variance: Floats
    indicators: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    spiked: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    scales: tuple[Scale, ...] = ()
    pool: BetaBinomial | None = None
    boosts: Floats | float = 0.0  # to the walk's log odds, for columns that stand in for many

    @property
    def n_columns(self) -> int:
        return self.columns.shape[0]

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1]

    def dense(self) -> "Problem":
        is_dense = isinstance(self.columns, np.ndarray)
        return self if is_dense else self.changed(columns=self.columns[:])

    def restrict(self, chosen: Indices) -> "Problem":
        """With the other columns held out of the model. Each chosen one becomes a unit."""
        return replace(
            self,
            columns=self.columns[chosen],
            prior_inclusion=self.prior_inclusion[chosen],
            slab_mean=self.slab_mean[chosen],
            slab_variance=self.slab_variance[chosen],
            indicators=self.indicators[:0],
            spiked=self.spiked[:0],
            scales=tuple(replace(s, slab_powers=s.slab_powers[chosen]) for s in self.scales),
            pool=self.pool and replace(self.pool, members=self.pool.members[chosen]),
        )

    def take(self, rows: Indices) -> "Problem":
        columns, likelihood = self.columns.take(rows, axis=1), self.likelihood.take(rows)
        return replace(self, columns=columns, offset=self.offset[rows], likelihood=likelihood)

    def changed(self, **fields: Any) -> "Problem":
        """With other priors or weights, and without another pass over the columns."""
        problem = replace(self, **fields)
        vars(problem).update(squared_norms=self.squared_norms, lead_of=self.lead_of)
        vars(problem).update(units=self.units)
        return problem

    def at(self, coordinates: Floats, log_odds: Floats | float | None = None) -> "Problem":
        """With the scales at these coordinates, and the pool's indicators at these log odds."""
        fields: dict[str, Any] = {}
        if self.scales:
            variances = self.variance_factors(coordinates)
            fields["slab_variance"] = self.slab_variance * variances[self.scale_classes[1]]
            fields["likelihood"] = self.likelihood.with_noise(variances[-1])
        if self.pool is not None and log_odds is not None:
            chances = expit(np.where(self.is_spike, -1, 1) * np.clip(log_odds, -30, 30))
            fields["prior_inclusion"] = np.where(self.pool.members, chances, self.prior_inclusion)
        return self.changed(**fields) if fields else self

    def variance_factors(self, coordinates: Floats) -> Floats:
        """For each class of columns, and last for the noise."""
        return np.exp(
            2 * np.clip(self.scale_classes[0] @ coordinates, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
        )

    @cached_property
    def scale_classes(self) -> tuple[Floats, Indices]:
        """The distinct rows of the scales' powers and last the noise's, and each column's row."""
        table = np.reshape(
            [s.slab_powers for s in self.scales], (len(self.scales), self.n_columns)
        ).T
        _, first, classes = np.unique(table @ np.pi ** np.arange(len(self.scales)), True, True)
        return np.vstack([table[first], [scale.noise_power for scale in self.scales]]), classes

    @cached_property
    def lead_of(self) -> Indices:
        """The first column of each column's unit: those that one indicator switches."""
        own = np.arange(self.n_columns)
        if not len(self.indicators):
            return own
        _, first, inverse = np.unique(self.indicators, return_index=True, return_inverse=True)
        return np.where(self.indicators < 0, own, first[inverse])

    @cached_property
    def leads(self) -> Flags:
        return self.lead_of == np.arange(self.n_columns)

    @cached_property
    def units(self) -> dict[int, Indices]:
        """By their leads, the units that can flip and have several columns."""
        columns = np.flatnonzero(self.selectable & ~self.singles)
        columns = columns[np.argsort(self.lead_of[columns], kind="stable")]
        pieces = np.split(columns, np.flatnonzero(self.leads[columns])[1:])
        return {int(piece[0]): piece for piece in pieces if len(piece)}

    @cached_property
    def singles(self) -> Flags:
        """The columns that can flip on their own."""
        return self.selectable & (np.bincount(self.lead_of)[self.lead_of] == 1)

    @cached_property
    def is_spike(self) -> Flags:
        return np.arange(self.n_columns) >= self.n_columns - len(self.spiked)

    def columns_of(self, leads: Indices) -> tuple[Indices, Indices]:
        """The columns of these units, one unit after another, and how many each has."""
        if not self.units or not len(leads):
            return leads, np.ones_like(leads)
        units = [self.units.get(lead, [lead]) for lead in leads.tolist()]
        return np.concatenate(units), np.fromiter(map(len, units), np.intp)

    def switch_on(self, leads: Flags) -> Indices:
        """The included columns, when the indicators of these leads are 1 and the others 0."""
        return np.flatnonzero(leads[self.lead_of] != self.is_spike)

    @cached_property
    def pooled(self) -> Flags:
        """The leads of the units that share an inclusion probability."""
        return self.leads & (False if self.pool is None else self.pool.members)

    @cached_property
    def pool_prior(self) -> Floats:
        """What sharing adds to the log prior of `prior_log_odds`, by how many of those are in."""
        if self.pool is None:
            return np.zeros(1)
        reference = self.prior_log_odds[self.pooled.argmax()]
        return self.pool.log_prior - np.arange(self.pool.size + 1) * reference

    def pool_log_odds(self, included: Flags) -> Floats | None:
        """The prior log odds of each column's indicator, given the others of the pool."""
        if self.pool is None:
            return None
        others = (included & self.pooled).sum() - included[self.lead_of]
        return np.diff(self.pool.log_prior)[np.clip(others, 0, self.pool.size - 1)]

    @cached_property
    def prior_log_odds(self) -> Floats:
        """Infinite for a column that is always or never included."""
        return logit(self.prior_inclusion)

    @cached_property
    def selectable(self) -> Flags:
        return np.isfinite(self.prior_log_odds)

    @cached_property
    def squared_norms(self) -> Floats:
        return squared_norms(self.columns)

    @cached_property
    def reach(self) -> Floats:
        """The prior's expected squared length of an included column's part of the predictor."""
        return (self.slab_variance + self.slab_mean**2) * self.squared_norms

    @cached_property
    def entry_log_odds(self) -> Floats:
        """The prior's part of the log odds of adding a column: logit rho - (log v + m^2/v) / 2.

        A unit's lead alone carries its logit rho.
        """
        slab = np.log(self.slab_variance) + self.slab_mean**2 / self.slab_variance
        log_odds = self.prior_log_odds + self.boosts
        return np.where(self.leads | ~self.selectable, log_odds, 0.0) - slab / 2
