"""Backward elimination in a Gaussian linear model: from every column down to none.

Columns that matter only together are invisible to a search that adds one at a time. In the full
model each of them is costly to drop, so they outlast the others on the way down.

With the posterior N(mu, Sigma) of the effects, setting those of a set F to zero changes the log
posterior probability of the model by

    -mu_F' Sigma_FF^-1 mu_F / 2 - log det Sigma_FF / 2

beside the prior's terms. A Cholesky factor of Sigma_FF splits that into one term for each column,
given that those before it are gone, so many columns can safely leave at each step.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.linear.cholesky import inverse_root, log_determinant

# Added to a diagonal, as a share of it, so that exactly dependent columns have a factor.
JITTER = 1e-12
# This share of the columns whose removal gains go in one step.
LEAVING_SHARE = 2 / 3
# Where no removal gains, one group in this many goes, so that a dense model takes few steps.
FORCED_SHARE = 16


@dataclass(frozen=True)
class LinearModel:
    """Effects whose log posterior density is moments' b - b' (gram + diag(precision)) b / 2."""

    gram: Floats
    moments: Floats
    precision: Floats
    entry_log_odds: Floats  # the prior's terms for including each column
    groups: Indices  # a number for the columns that leave together, and -1 for those that stay
    n_rows: int

    def root(self, kept: Indices) -> Floats:
        """A square root of the covariance of the effects, with only these columns in."""
        matrix = self.gram[np.ix_(kept, kept)]
        np.fill_diagonal(matrix, matrix.diagonal() * (1 + JITTER) + self.precision[kept])
        return inverse_root(matrix)


@dataclass(frozen=True)
class PathMaximum:
    """A model on the way down from which no removal gains."""

    kept: Indices
    log_posterior: float  # up to a constant
    variances: Floats  # of its effects


def path_maxima(model: LinearModel, kept: Indices) -> Iterator[PathMaximum]:
    """The local maxima along the path from the columns `kept` down to those that must stay."""
    is_rising = True
    while True:
        root, groups = model.root(kept), model.groups[kept]
        whitened, log_odds = model.moments[kept] @ root, model.entry_log_odds[kept]
        mean, free = root @ whitened, groups >= 0
        gains = _drop_gains(root, mean, log_odds, groups)
        order = np.lexsort((groups, -gains))[: free.sum()]
        n_gaining = int((gains > 0).sum())
        if is_rising and not n_gaining:
            evidence = (whitened @ whitened + log_determinant(root)) / 2
            yield PathMaximum(kept, float(evidence + log_odds[free].sum()), np.vecdot(root, root))
        if not len(order):
            return
        # With few rows to spare the order is mostly chance, so their number may only grow by half.
        most = max(abs(model.n_rows - len(kept)) // 2, 2)
        gaining = min(math.ceil(LEAVING_SHARE * n_gaining), most)
        count = gaining or 1 + len(order) // FORCED_SHARE
        leaving = order[np.isin(groups[order], groups[order[:count]])]
        if n_gaining > 1:
            leaving = leaving[_still_gaining(root, mean, log_odds, groups, leaving)]
        kept, is_rising = np.delete(kept, leaving), n_gaining > 0


def _drop_gains(root: Floats, mean: Floats, log_odds: Floats, groups: Indices) -> Floats:
    """For each column, the log odds of dropping its group alone."""
    variances = np.vecdot(root, root)
    gains = np.where(
        groups >= 0, -(mean**2 / variances + np.log(variances)) / 2 - log_odds, -np.inf
    )
    sizes = np.bincount(groups + 1)[groups + 1] * (groups >= 0)
    for size in np.unique(sizes[sizes > 1]):
        columns = np.flatnonzero(sizes == size)
        sets = columns[np.argsort(groups[columns], kind="stable")].reshape(-1, size)
        gains[sets] = _gains_in_turn(root[sets], mean[sets], log_odds[sets]).sum(1, keepdims=True)
    return gains


def _still_gaining(
    root: Floats, mean: Floats, log_odds: Floats, groups: Indices, leaving: Indices
) -> Flags:
    """Which of the leaving columns still gain once those before them have gone.

    Of twins, each is free to drop while the other is in. This keeps the second.
    """
    gains = _gains_in_turn(root[leaving], mean[leaving], log_odds[leaving])
    return (np.bincount(groups[leaving], gains)[groups[leaving]] > 0) | (
        groups[leaving] == groups[leaving[0]]
    )


def _gains_in_turn(rows: Floats, mean: Floats, log_odds: Floats) -> Floats:
    """The log odds of dropping columns one after another, for one set of them or a batch."""
    covariance, diagonal = rows @ rows.swapaxes(-1, -2), np.arange(rows.shape[-2])
    covariance[..., diagonal, diagonal] *= 1 + 100 * JITTER
    factor = np.linalg.cholesky(covariance)
    if factor.ndim == 2:
        scores = solve_triangular(factor, mean, lower=True, check_finite=False)
    else:
        scores = np.linalg.solve(factor, mean[..., None])[..., 0]
    return -(scores**2) / 2 - np.log(factor[..., diagonal, diagonal]) - log_odds
