"""A problem as a space of models: which columns each indicator switches, and at what prior cost.

The terms outside the mask are projected out of the other columns, and those are scaled to length
1. That makes the answers free of the columns' units and means.
"""

from dataclasses import dataclass
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.compiled import macro
from pymc_sparsevb.families.tables import Rows
from pymc_sparsevb.selection.averaging.evidence import Evidence, EvidenceFormula

DEPENDENT = 1e-10  # the share of a column that the others must leave unexplained
# On columns of length 1. It keeps Newton's steps finite under separation, and changes nothing else.
FAINT_PRECISION = 1e-12


class SiteDesign(NamedTuple):
    """As `members.Sited`."""

    columns: Floats
    weights: Floats
    shifts: Floats
    squared_norms: Floats
    precision: Floats
    pull: Floats

    @classmethod
    def of(cls, columns: Floats, response: Floats, precision: Floats, pull: Floats) -> "SiteDesign":
        columns, weights = np.ascontiguousarray(columns), np.ones(columns.shape[1])
        return cls(columns, weights, response.copy(), np.vecdot(columns, columns), precision, pull)


class ModelSpace(NamedTuple):
    """A model is a row of flags, one for each unit: an indicator that may be 0 or 1.

    Unit u has the columns from starts[u] to starts[u + 1]. Those before starts[0] are always in,
    and the first `n_base` of them don't count towards a model's size.
    """

    design: SiteDesign
    # Its determinant is the prior's, or it only tells which columns are dependent. It may be empty.
    reference: SiteDesign
    formula: EvidenceFormula
    rows: Rows  # empty for a Gaussian response, which needs no iteration
    offset: Floats
    n_base: int
    starts: Indices
    costs: Floats  # each column's constant in the log evidence
    squares: Floats  # and in the sum of squares
    log_odds: Floats  # each unit's part of the log prior
    pooled: Flags
    pool_prior: Floats  # the rest of it, by the number of pooled units that are in
    most_units: int
    most_columns: int
    functionals: Floats  # each term outside the mask, as a combination of the columns' effects


@dataclass(frozen=True)
class BackTransform:
    """The way back to the problem's columns. `rest` is the unmasked terms in the empty model."""

    order: Indices  # of the space's columns after the base, and then of the functionals
    lengths: Floats
    rest: Floats
    rest_root: Floats  # of its covariance there, over sigma^2
    n_columns: int
    log_g: float  # at the scales' reference values, under a g-prior


def count_models(space: ModelSpace, limit: float) -> float:
    """How many have few enough units, or some number above the limit."""
    total, units = 0, len(space.log_odds)
    for size in range(space.most_units + 1):
        if (total := total + comb(units, size)) > limit:
            break
    return total


def log_priors(space: ModelSpace, models: Flags) -> Floats:
    return models @ space.log_odds + space.pool_prior[(models & space.pooled).sum(axis=1)]


@macro
def tally(
    sums: Floats, place: int, weight: float, evidence: Evidence, mean: float, variance: float
) -> None:
    """Add one effect's inclusion and two moments, from its least-squares mean and variance."""
    sums[0, place] += weight
    sums[1, place] += weight * evidence.shrinkage * mean
    sums[2, place] += weight * (evidence.square * mean * mean + evidence.slab_noise * variance)


def empty_sums(space: ModelSpace) -> Floats:
    """For the columns, the functionals and, last, the total weight and that times E sigma^2."""
    return np.zeros((3, len(space.costs) + len(space.functionals) + 1))


def prior_inclusion(space: ModelSpace) -> Floats:
    """Each unit's prior probability, given that no more than `most_units` are in.

    The total weight of the models of size k is the coefficient of t^k in the product of
    (1 + odds * t) over the units. Leaving one unit out takes the products before it and after it.
    """
    most, own = space.most_units, np.flatnonzero(~space.pooled)
    sizes, n_pooled = np.arange(most + 1), int(space.pooled.sum())
    of_pool = np.full(most + 1, -np.inf)
    counts = sizes[: n_pooled + 1]
    of_pool[counts] = space.pool_prior[counts] - betaln(counts + 1, n_pooled - counts + 1)

    def products(start: Floats, log_odds: Floats) -> Floats:
        rows = [start]
        for each in log_odds:
            rows.append(np.logaddexp(rows[-1], np.append(-np.inf, rows[-1][:-1] + each)))
        return np.array(rows)

    before = products(of_pool, space.log_odds[own])
    # Starting from all ones makes each coefficient the sum over that size and every smaller one.
    after = products(np.zeros(most + 1), space.log_odds[own][::-1])[::-1]
    total, chances = logsumexp(before[-1]), np.zeros(len(space.log_odds))
    others = np.logaddexp.reduce(before[:-1, :-1] + after[1:, -2::-1], axis=1, initial=-np.inf)
    chances[own] = np.exp(space.log_odds[own] + others - total)
    chances[space.pooled] = np.exp(of_pool + after[0, ::-1] - total) @ sizes / max(n_pooled, 1)
    return chances
