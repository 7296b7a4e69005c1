"""The regression that every selection method solves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.columns import Matrix, squared_norms
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.selection.problem.groups import Groups
from pymc_sparsevb.selection.problem.model_prior import ModelPrior
from pymc_sparsevb.selection.problem.scales import (
    LARGEST_LOG_SCALE,
    NOISE,
    Scale,
    ScaleClasses,
    classify_columns,
)


@dataclass(frozen=True)
class Problem:
    """A spike-and-slab regression, written in terms of effects.

        y_i ~ likelihood(predictor_i),    predictor = offset + sum_j effect_j * columns[j]
        effect_j = gamma_j * beta_j,    gamma ~ model_prior
        beta_j ~ Normal(slab_mean_j, slab_variance_j)

    `columns` is the transposed design, p by n, so that one column is contiguous in memory. A large
    one stays as `Columns`, for screening, until `dense` or `restrict` copies it. A flat prior has
    infinite variance. The variances here, and the noise's, are those with every log scale at zero.
    """

    columns: Matrix
    offset: Floats
    likelihood: Family
    model_prior: ModelPrior
    slab_mean: Floats
    slab_variance: Floats
    scales: tuple[Scale, ...] = ()

    @property
    def n_columns(self) -> int:
        return self.columns.shape[0]

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1]

    @property
    def groups(self) -> Groups:
        return self.model_prior.groups

    def dense(self) -> "Problem":
        """The problem with its columns as an array of doubles, which is made only once."""
        return self if isinstance(self.columns, np.ndarray) else self._dense

    @cached_property
    def _dense(self) -> "Problem":
        return self.changed(columns=self.columns[:])

    def restrict(self, chosen: Indices) -> "Problem":
        """The problem with all other columns held out. Each chosen one becomes a group."""
        return replace(
            self,
            columns=self.columns[chosen],
            model_prior=self.model_prior.restrict(chosen),
            slab_mean=self.slab_mean[chosen],
            slab_variance=self.slab_variance[chosen],
            scales=tuple(replace(s, slab_powers=s.slab_powers[chosen]) for s in self.scales),
        )

    def take(self, rows: Indices) -> "Problem":
        """The problem with only these rows of the data."""
        columns, likelihood = self.columns.take(rows, axis=1), self.likelihood.take(rows)
        return replace(self, columns=columns, offset=self.offset[rows], likelihood=likelihood)

    def changed(self, **fields: Any) -> "Problem":
        """The problem with other priors or weights, made without another pass over the columns."""
        problem = replace(self, **fields)
        vars(problem).update(squared_norms=self.squared_norms)
        if "scales" not in fields and "scale_classes" in vars(self):
            vars(problem).update(scale_classes=self.scale_classes)
        return problem

    def at(self, log_scales: Floats, model_prior: ModelPrior | None = None) -> "Problem":
        """The problem with the variances that these scales give, and any other prior on models."""
        fields: dict[str, Any] = {} if model_prior is None else {"model_prior": model_prior}
        if self.scales:
            factors = self.variance_factors(log_scales)
            fields["slab_variance"] = self.slab_variance * factors[self.scale_classes.of_column]
            fields["likelihood"] = self.likelihood.with_noise(factors[NOISE])
        return self.changed(**fields) if fields else self

    def around(self, included: Flags, log_scales: Floats) -> "Problem":
        """The problem without hyperparameters that gives the right odds for one flip from here."""
        prior = self.model_prior
        return self.at(log_scales, None if prior.is_independent else prior.given_others(included))

    def variance_factors(self, log_scales: Floats) -> Floats:
        """By how much these scales multiply the variance of each class, the noise included."""
        logs = self.scale_classes.powers @ log_scales
        return np.exp(2 * np.clip(logs, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE))

    @cached_property
    def scale_classes(self) -> ScaleClasses:
        return classify_columns(self.scales, self.n_columns)

    @cached_property
    def squared_norms(self) -> Floats:
        return squared_norms(self.columns)

    @cached_property
    def prior_signal(self) -> Floats:
        """The prior's expected squared length of an included column's part of the predictor."""
        return (self.slab_variance + self.slab_mean**2) * self.squared_norms

    @cached_property
    def entry_log_odds(self) -> Floats:
        """The prior's part of the log odds of adding a column: logit rho - (log v + m^2/v) / 2."""
        slab = np.log(self.slab_variance) + self.slab_mean**2 / self.slab_variance
        return self.model_prior.entry_log_odds - slab / 2
