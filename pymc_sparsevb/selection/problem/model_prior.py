"""The prior on models: which columns are included, before any data are seen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from pymc_sparsevb.arrays import NO_INDICES, Array, Flags, Floats, Indices
from pymc_sparsevb.selection.problem.beta_binomial import BetaBinomial
from pymc_sparsevb.selection.problem.dependence import Dependence
from pymc_sparsevb.selection.problem.groups import Groups
from pymc_sparsevb.selection.problem.heredity import Heredity

# A shared probability's log odds stay within this, so that no column is shut in or out for good.
LARGEST_LOG_ODDS = 30.0


class Parentage(NamedTuple):
    """The first three fields of a `Heredity`, with each group named by its first column."""

    children: Indices
    parents: Indices
    probabilities: Floats


@dataclass(frozen=True)
class ModelPrior:
    """gamma_j ~ Bernoulli(inclusion_j), independently but for those that share a probability.

    For those, and for the children in `parentage`, `inclusion` is only a reference value, and
    `dependence` makes up the difference.
    """

    groups: Groups
    inclusion: Floats
    shared: BetaBinomial | None = None
    # Added to the log odds of a column that stands in for many, as in a screened fit.
    extra_log_odds: Floats | float = 0.0
    parentage: Parentage | None = None

    @classmethod
    def of(
        cls,
        inclusion: Floats,
        indicators: Indices = NO_INDICES,
        spiked: Indices = NO_INDICES,
        shared: BetaBinomial | None = None,
    ) -> "ModelPrior":
        return cls(Groups(indicators, spiked, (inclusion > 0) & (inclusion < 1)), inclusion, shared)

    def restrict(self, chosen: Indices) -> "ModelPrior":
        """The prior with all other columns held out. Each chosen one becomes a group."""
        shared = self.shared and replace(self.shared, columns=self.shared.columns[chosen])
        return ModelPrior.of(self.inclusion[chosen], shared=shared)

    @property
    def is_independent(self) -> bool:
        return self.shared is None and self.parentage is None

    @property
    def traits(self) -> list[Array]:
        """Two columns can trade places under the prior if they agree in each of these."""
        own = np.where(self.has_relatives, np.arange(len(self.inclusion)), -1)
        return [self.inclusion, self.is_shared[self.groups.of_column], self.groups.is_spike, own]

    @cached_property
    def has_relatives(self) -> Flags:
        """The columns of every child and every parent."""
        return np.isin(self.groups.of_column, self.heredity.involved if self.heredity else [])

    @cached_property
    def heredity(self) -> Heredity | None:
        if self.parentage is None:
            return None
        children, _, probabilities = self.parentage
        flags, sizes = self.groups.columns_of(children)
        table = np.zeros((1, 1))
        if self.shared is not None:
            counts = np.arange(self.shared.size + 1)
            table = self.shared.log_probability(counts[:, None], counts)
        return Heredity(
            *self.parentage,
            is_follower=np.isin(probabilities, (0, 1)).all(axis=1),
            flags=flags,
            starts=np.append(0, sizes.cumsum()),
            sharers=np.setdiff1d(np.flatnonzero(self.is_shared), children),
            shared_log_prior=table,
            counted_log_odds=self.log_odds,
        )

    def nearest_allowed(self, included: Flags) -> Flags:
        """A model that heredity allows, with any parents added that these columns need."""
        if self.heredity is None:
            return included
        return (
            self.heredity.nearest_allowed(included)[self.groups.of_column] != self.groups.is_spike
        )

    @cached_property
    def log_odds(self) -> Floats:
        """logit(inclusion), which is infinite for a column that is always or never included."""
        return logit(self.inclusion)

    @cached_property
    def entry_log_odds(self) -> Floats:
        """Each column's part of the log odds of adding its group. The first column has them all."""
        carries = self.groups.is_first | ~self.groups.selectable
        return np.where(carries, self.log_odds + self.extra_log_odds, 0.0)

    @cached_property
    def is_shared(self) -> Flags:
        """The first columns of the groups that share their inclusion probability."""
        return self.groups.is_first & (False if self.shared is None else self.shared.columns)

    @cached_property
    def dependence(self) -> Dependence:
        if self.shared is None or self.heredity:
            return Dependence(self.is_shared, np.zeros(self.is_shared.sum() + 1), self.heredity)
        reference, counts = self.log_odds[self.is_shared.argmax()], np.arange(self.shared.size + 1)
        return Dependence(self.is_shared, self.shared.log_prior - counts * reference)

    def log_prior(self, models: csr_array) -> Floats:
        """The log probability of each model, given as a row of zeros and ones over the columns."""
        can_flip, counts = self.groups.can_flip, (models @ self.is_shared).astype(np.intp)
        is_own = can_flip & ~self.is_shared
        own = models @ np.where(can_flip, self.log_odds, 0.0)
        if self.heredity:
            is_own[self.heredity.children] = False
            own += self.heredity.log_priors(models.astype(bool).toarray())
        of_empty = np.log1p(-self.inclusion[is_own]).sum()
        return of_empty + own + self.dependence.log_prior[counts]

    def independent_term(self, members: Indices) -> float:
        """The log probability of the model with these columns, were the indicators independent."""
        probabilities = 1 - self.inclusion
        probabilities[members] = (self.inclusion * np.exp(self.extra_log_odds))[members]
        return np.log(probabilities[self.groups.is_first]).sum()

    def coupling_term(self, members: Indices) -> float:
        """What the dependence adds to `independent_term`, up to a constant."""
        if self.heredity:
            return self.heredity.log_priors(np.isin(np.arange(len(self.inclusion)), members)[None])[
                0
            ]
        return self.dependence.log_prior[self.is_shared[members].sum()]

    def log_prior_of_excluding(self, left_out: Flags) -> float:
        """What the prior of `restrict` lacks. A shared probability's counts every indicator."""
        own = self.inclusion * (True if self.shared is None else ~self.shared.columns)
        return float(np.log1p(-own[left_out]).sum())

    def given_shared(self, log_odds: Floats | float) -> "ModelPrior":
        """The prior with these log odds plugged in for the shared probability's."""
        if self.shared is None:
            return self
        log_odds = np.clip(log_odds, -LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
        plugged_in = expit(np.where(self.groups.is_spike, -1, 1) * log_odds)
        return replace(self, inclusion=np.where(self.shared.columns, plugged_in, self.inclusion))

    def given_others(self, included: Flags) -> "ModelPrior":
        """The prior with each probability conditional on the other indicators of this model."""
        if self.heredity:
            return self._given_relatives(self.heredity, included)
        if self.shared is None:
            return self
        others = (included & self.is_shared).sum() - included[self.groups.of_column]
        others = np.clip(others, 0, self.shared.size - 1)
        return self.given_shared(np.diff(self.shared.log_prior)[others])

    def _given_relatives(self, heredity: Heredity, included: Flags) -> "ModelPrior":
        """A group that can't leave alone stays. One that can't enter alone keeps its reference.

        So a search still tries it, and `nearest_allowed` then brings its parents in.
        """
        groups = np.union1d(heredity.involved, heredity.sharers)
        flipped = included ^ (groups[:, None] == np.arange(len(included)))
        with np.errstate(invalid="ignore"):  # the variational optimum may be a forbidden model
            gains = heredity.log_priors(flipped) - heredity.log_priors(included[None])
        gains = np.where(included[groups], -gains, np.where(gains > -np.inf, gains, 0.0))
        log_odds = self.log_odds.copy()
        log_odds[groups] = np.clip(
            log_odds[groups] + np.nan_to_num(gains), -LARGEST_LOG_ODDS, LARGEST_LOG_ODDS
        )
        inclusion = expit(np.where(self.groups.is_spike, -1, 1) * log_odds[self.groups.of_column])
        return replace(self, inclusion=inclusion, parentage=None)
