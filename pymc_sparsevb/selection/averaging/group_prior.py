"""The prior on models as `fit_bas` sees it: one flag for each group, and a limit on the size."""

from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.problem.dependence import Dependence
from pymc_sparsevb.selection.problem.heredity import Heredity
from pymc_sparsevb.selection.problem.model_prior import ModelPrior


class GroupPrior(NamedTuple):
    """A `ModelPrior` over the selectable groups alone, in the form that compiled code reads."""

    log_odds: Floats  # 0 for a group whose prior is wholly in `dependence`
    dependence: Dependence
    max_size: int  # the most groups that a model may hold

    @classmethod
    def of(cls, prior: ModelPrior, first_columns: Indices, max_size: int) -> "GroupPrior":
        if prior.heredity is not None:
            return cls._with_heredity(prior, prior.heredity, first_columns, max_size)
        if prior.shared is None:
            dependence = Dependence(np.zeros(len(first_columns), bool), np.zeros(1))
        else:
            dependence = Dependence(prior.shared.columns[first_columns], prior.shared.log_prior)
        log_odds = np.where(dependence.is_counted, 0.0, prior.log_odds[first_columns])
        return cls(log_odds, dependence, max_size)

    @classmethod
    def _with_heredity(
        cls, prior: ModelPrior, heredity: Heredity, first_columns: Indices, max_size: int
    ) -> "GroupPrior":
        places, log_odds = np.zeros(len(prior.inclusion), np.intp), prior.log_odds[first_columns]
        places[first_columns] = np.arange(len(first_columns))
        heredity = heredity._replace(
            children=places[heredity.children],
            parents=places[heredity.parents],
            flags=places[heredity.children],
            starts=np.arange(len(heredity.children) + 1),
            sharers=places[heredity.sharers],
            counted_log_odds=log_odds,
        )
        return cls(
            log_odds, Dependence(np.zeros(len(log_odds), bool), np.zeros(1), heredity), max_size
        )


def log_priors(prior: GroupPrior, models: Flags) -> Floats:
    """Each model's log prior, up to a constant and without regard to the limit on the size."""
    counts = (models & prior.dependence.is_counted).sum(axis=1)
    logs, heredity = models @ prior.log_odds, prior.dependence.heredity
    return logs + (heredity.log_priors(models) if heredity else prior.dependence.log_prior[counts])


def count_models(prior: GroupPrior, limit: float) -> float:
    """How many models are small enough, or else some number above the limit."""
    total = 0
    for size in range(prior.max_size + 1):
        if (total := total + comb(len(prior.log_odds), size)) > limit:
            break
    return total


def inclusion_within_limit(prior: GroupPrior) -> Floats:
    """Each group's prior probability, given that no more than `max_size` are in.

    The total weight of the models of size k is the coefficient of t^k in the product of
    (1 + odds * t) over the groups. Leaving one group out takes the products before it and after it.
    """
    is_shared, by_count, heredity = prior.dependence
    if heredity is not None:  # that has no such product
        return np.full(len(prior.log_odds), np.nan)
    own, n_shared = np.flatnonzero(~is_shared), int(is_shared.sum())
    sizes, of_shared = np.arange(prior.max_size + 1), np.full(prior.max_size + 1, -np.inf)
    counts = sizes[: n_shared + 1]
    of_shared[counts] = by_count[counts] - betaln(counts + 1, n_shared - counts + 1)

    def products(start: Floats, log_odds: Floats) -> Floats:
        rows = [start]
        for each in log_odds:
            rows.append(np.logaddexp(rows[-1], np.append(-np.inf, rows[-1][:-1] + each)))
        return np.array(rows)

    before = products(of_shared, prior.log_odds[own])
    # Starting from all ones makes each coefficient the sum over that size and every smaller one.
    after = products(np.zeros(len(sizes)), prior.log_odds[own][::-1])[::-1]
    total, inclusion = logsumexp(before[-1]), np.zeros(len(prior.log_odds))
    others = np.logaddexp.reduce(before[:-1, :-1] + after[1:, -2::-1], axis=1, initial=-np.inf)
    inclusion[own] = np.exp(prior.log_odds[own] + others - total)
    inclusion[is_shared] = np.exp(of_shared + after[0, ::-1] - total) @ sizes / max(n_shared, 1)
    return inclusion
