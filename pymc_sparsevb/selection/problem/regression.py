"""The regression that every selection method solves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.columns import Matrix, squared_norms
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.formulas import FormulaFamily
from pymc_sparsevb.families.joint import JointLikelihood
from pymc_sparsevb.selection.problem.exact_priors import ExactPriors
from pymc_sparsevb.selection.problem.groups import Groups
from pymc_sparsevb.selection.problem.model_prior import ModelPrior
from pymc_sparsevb.selection.problem.random_effects import SparseColumns
from pymc_sparsevb.selection.problem.scales import (
    LARGEST_LOG_SCALE,
    NOISE,
    Scale,
    ScaleClasses,
    classify_columns,
)


@dataclass(frozen=True)
class RandomEffects:
    """What the sampler needs beside a working model, as random_effects.py explains.

    The working model is Gaussian, with the prior's rows after the data's, and its offset holds v at
    an estimate. The scales of u and the family's own parameters change nothing in it, and have
    their approximate posteriors as priors, so that every search leaves them where they are.
    """

    columns: SparseColumns
    exact: "Problem"  # the data's rows of the same columns, with the true family and priors


@dataclass(frozen=True)
class Problem:
    """A spike-and-slab regression, written in terms of effects.

        y_i ~ likelihood(predictor_i),    predictor = offset + sum_j effect_j * columns[j]
        effect_j = gamma_j * beta_j,    gamma ~ model_prior
        beta_j ~ Normal(slab_mean_j, slab_variance_j)

    `columns` is the transposed design, p by n, so that one column is contiguous in memory. A large
    one stays as `Columns`, for screening, until `dense` or `restrict` copies it. A flat prior has
    infinite variance. The variances here, and the noise's, are those with every log scale at zero.

    Where a prior isn't Normal, the slab's mean and variance are those of a Normal that stands in
    for it, and `tails` or `exact_priors` has the rest.
    """

    columns: Matrix
    offset: Floats
    likelihood: Family
    model_prior: ModelPrior
    slab_mean: Floats
    slab_variance: Floats
    scales: tuple[Scale, ...] = ()
    tails: Floats | None = None
    exact_priors: ExactPriors | None = None
    # What `with_locals` adds to each included column's log evidence.
    local_corrections: Floats | None = None
    random_effects: RandomEffects | None = None  # if set, this is the working model for them

    @property
    def n_columns(self) -> int:
        return self.columns.shape[0]

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1]

    @property
    def groups(self) -> Groups:
        return self.model_prior.groups

    @property
    def is_linear(self) -> bool:
        """Whether the effects are exactly Normal under the sites, given all the variances."""
        is_plain = self.exact_priors is None and self.random_effects is None
        return self.likelihood.is_quadratic and is_plain

    @property
    def exact(self) -> "Problem":
        """The problem with the true family and priors: itself, unless it is a working model."""
        return self if self.random_effects is None else self.random_effects.exact

    @property
    def needs_extras(self) -> bool:
        """Whether the sampler needs more than a table of the likelihood and Normal priors."""
        has_formula = isinstance(self.likelihood, FormulaFamily | JointLikelihood)
        extras = self.tails, self.exact_priors, self.model_prior.parentage, self.random_effects
        return has_formula or any(each is not None for each in extras)

    @cached_property
    def parameters(self) -> Indices:
        """The numbers of the scales on which the family's own parameters depend."""
        return np.flatnonzero([scale.is_parameter for scale in self.scales])

    def dense(self) -> "Problem":
        """The problem with its columns as an array of doubles, which is made only once."""
        return self if isinstance(self.columns, np.ndarray) else self._dense

    @cached_property
    def _dense(self) -> "Problem":
        return self.changed(columns=self.columns[:])

    def restrict(self, chosen: Indices) -> "Problem":
        """The problem with all other columns held out. Each chosen one becomes a group.

        The chosen are in increasing order, and include those that are always in.
        """
        exact, corrections = self.exact_priors, self.local_corrections
        return replace(
            self,
            columns=self.columns[chosen],
            model_prior=self.model_prior.restrict(chosen),
            slab_mean=self.slab_mean[chosen],
            slab_variance=self.slab_variance[chosen],
            scales=tuple(replace(s, slab_powers=s.slab_powers[chosen]) for s in self.scales),
            tails=None if self.tails is None else self.tails[chosen],
            exact_priors=exact and exact._replace(columns=np.searchsorted(chosen, exact.columns)),
            local_corrections=None if corrections is None else corrections[chosen],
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
            fields["likelihood"] = self.likelihood.at(log_scales).with_noise(factors[NOISE])
        return self.changed(**fields) if fields else self

    def with_parameters(self, log_scales: Floats) -> "Problem":
        """The problem with only the family's own parameters at these values."""
        if not len(self.parameters):
            return self
        return self.changed(likelihood=self.likelihood.at(log_scales))

    def with_locals(self, columns: Indices, factors: Floats, corrections: Floats) -> "Problem":
        """The problem with Normal slabs, of which these have the variances of `match_locals`."""
        variance, added = self.slab_variance.copy(), np.zeros(self.n_columns)
        variance[columns] *= factors
        added[columns] = corrections
        return self.changed(slab_variance=variance, tails=None, local_corrections=added)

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
        if self.local_corrections is not None:
            slab -= 2 * self.local_corrections
        return self.model_prior.entry_log_odds - slab / 2
