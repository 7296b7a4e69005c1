"""What happens to the evidence of a weighted Gaussian linear model when a column enters or leaves.

A response family enters only through `Sites`: one Gaussian factor for each row. For a set A
of included columns, with G = X'DX + V^-1, c = X'(b - D base) + V^-1 m0 and M = G_AA^-1, the
sweep operator on A gives the symmetric matrix S and the vector r:

    S_AA = -M,    S_Aj = M G_Aj,    S_jl = G_jl - G_jA M G_Al
    r_A = M c_A,    r_j = c_j - G_jA r_A

Flipping any set F of columns, in or out, changes the log evidence by

    r_F' S_FF^-1 r_F / 2 - log |det S_FF| / 2

beside the prior's terms. Only the rows of S that are asked for are ever formed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pymc_sparsevb.arrays import Flags, Floats, Indices, in_pieces
from pymc_sparsevb.columns import at_rows, inner_products
from pymc_sparsevb.selection.linear.cholesky import inverse_root
from pymc_sparsevb.selection.linear.sites import Sites, sites_at
from pymc_sparsevb.selection.problem.posterior import EffectMoments, Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.tails import match_locals

COLUMNS_AT_ONCE = 4096  # keeps a temporary array small
LEAST_PIVOT = 1e-12  # as a share of what it was, the least that sweeping a copy leaves of a pivot
WIDE_LOCAL, MOST_MATCHES = (
    1e4,
    4,
)  # where a heavy-tailed slab's local variance starts, and its turns


@dataclass(frozen=True)
class Submodel:
    """The Gaussian posterior N(mean, root root') of the effects of `members`."""

    members: Indices
    root: Floats
    mean: Floats

    @property
    def variances(self) -> Floats:
        return np.vecdot(self.root, self.root)


def fit_submodel(problem: Problem, sites: Sites, members: Indices, base: Floats) -> Submodel:
    """The posterior with only the columns `members` in. `base` is the rest of the predictor."""
    columns, precision = problem.columns[members], 1 / problem.slab_variance[members]
    scaled = columns * np.sqrt(sites.weights)
    root = inverse_root(scaled @ scaled.T + np.diag(precision))
    shift = columns @ (sites.shifts - sites.weights * base) + precision * problem.slab_mean[members]
    return Submodel(members, root, root @ (shift @ root))


class FlipScores(NamedTuple):
    """The log posterior odds of some flips, and the moments of their effects while included."""

    log_odds: Floats
    mean: Floats
    variance: Floats


def _evidence_gain(scores: Floats, pivots: Floats) -> Floats:
    return (scores**2 / pivots - np.log(np.abs(pivots))) / 2


@dataclass(frozen=True)
class Scan:
    """The odds of flipping each column from one submodel.

    `pivots` is the diagonal of S, which is negative for the included columns, and `scores` is r.
    """

    problem: Problem
    sites: Sites
    base: Floats
    submodel: Submodel
    projection: Floats  # root' G_A.
    pivots: Floats
    scores: Floats

    @cached_property
    def prior_gains(self) -> Floats:
        """The prior's part of each flip's log odds; minus infinity where it forbids the flip."""
        return np.sign(self.pivots) * self.problem.entry_log_odds

    @cached_property
    def flip_log_odds(self) -> Floats:
        """The log posterior odds of flipping each column, with the rest of its group."""
        return self._flips.log_odds

    def conditional_moments(self) -> tuple[Floats, Floats]:
        """Each effect's mean and variance if its column is included, the other flags unchanged."""
        return self._flips.mean, self._flips.variance

    def inclusion_moments(self) -> EffectMoments:
        """Each column's moments, given the other columns' indicators."""
        inclusion = np.maximum(expit(np.sign(self.pivots) * self.flip_log_odds), 1e-100)
        mean, variance = self.conditional_moments()
        return EffectMoments(inclusion, inclusion * mean, inclusion * (variance + mean**2))

    @cached_property
    def _flips(self) -> FlipScores:
        outside = self.pivots > 0
        log_odds = self.prior_gains + _evidence_gain(self.scores, self.pivots)
        mean = np.where(outside, self.scores / self.pivots, self.scores)
        variance = np.where(outside, 1 / self.pivots, -self.pivots)
        wide = self.problem.groups.wide.values()
        for size in set(map(len, wide)):
            sets = np.array([group for group in wide if len(group) == size])
            together = self.flip_sets(sets)
            log_odds[sets] = together.log_odds[:, None]
            mean[sets] = np.where(outside[sets], together.mean, mean[sets])
            variance[sets] = np.where(outside[sets], together.variance, variance[sets])
        return FlipScores(log_odds, mean, variance)

    def flip_sets(self, sets: Indices) -> FlipScores:
        """For each row of columns: the log odds of flipping them, and their moments if added."""
        members, root = self.submodel.members, self.submodel.root
        # With these, S is the weighted Gram matrix of the outside columns less loadings' loadings.
        loadings = self.projection.T.copy()
        loadings[members] = -root
        columns = self.problem.columns[sets] * (self.pivots[sets] > 0)[..., None]
        block = (columns * self.sites.weights) @ columns.transpose(0, 2, 1)
        block -= loadings[sets] @ loadings[sets].transpose(0, 2, 1)
        diagonal = np.arange(sets.shape[1])
        sizes = np.sqrt(np.abs(self.pivots[sets]))
        block /= sizes[:, :, None] * sizes[:, None, :]
        block[:, diagonal, diagonal] = np.sign(self.pivots[sets]) * (1 + LEAST_PIVOT)
        inverse, scores = np.linalg.inv(block), self.scores[sets] / sizes
        mean = np.einsum("sij,sj->si", inverse, scores)
        evidence = np.vecdot(mean, scores) - np.linalg.slogdet(block)[1]
        log_odds = (self.prior_gains[sets] - np.log(sizes)).sum(axis=1) + evidence / 2
        return FlipScores(log_odds, mean / sizes, np.abs(inverse[:, diagonal, diagonal]) / sizes**2)

    def member_rows(self) -> Floats:
        """The rows of S for the members."""
        root = self.submodel.root
        rows = root @ self.projection
        rows[:, self.submodel.members] = -root @ root.T
        return rows

    def closeness(self, member_rows: Floats) -> Floats:
        """|S_ij| / sqrt|S_ii S_jj|, for members i: how strongly i and j are linked."""
        scale = np.sqrt(np.abs(self.pivots))
        return np.abs(member_rows) / np.outer(scale[self.submodel.members], scale)

    def pair_log_odds(self, first: Indices, second: Indices, cross: Floats) -> Floats:
        """The log odds of flipping pairs of single columns, given S[first, second]."""
        fit, volume = self.pair_terms(first, second, cross)
        return self.prior_gains[first] + self.prior_gains[second] + fit - volume

    def outside_entries(self, first: Indices, second: Indices) -> Floats:
        """S[first, second] for pairs of different columns that are not members."""
        columns, projection = self.problem.columns, self.projection
        gram = np.vecdot(columns[first] * self.sites.weights, columns[second])
        return gram - np.vecdot(projection.T[first], projection.T[second])

    def residual_columns(self, rows: Indices) -> Floats:
        """Some rows of the weighted design, less its regression on the members; p by len(rows)."""
        columns = at_rows(self.problem.columns, rows)
        loadings = self.submodel.root.T @ columns[self.submodel.members]
        for some in in_pieces(np.arange(len(columns)), COLUMNS_AT_ONCE):
            columns[some] -= self.projection.T[some] @ loadings
        return np.multiply(columns, np.sqrt(self.sites.weights[rows]), out=columns)

    def pair_terms(self, first: Indices, second: Indices, cross: Floats) -> tuple[Floats, Floats]:
        """r_F' S_FF^-1 r_F / 2 and log |det S_FF| / 2 for pairs F, given S[first, second]."""
        pivot, score = self.pivots[first], self.scores[first]
        other = self.pivots[second]
        after = other - cross**2 / pivot
        # The second pivot keeps its sign, and rounding must not say otherwise.
        after = other * np.maximum(after / other, LEAST_PIVOT)
        fit = score**2 / pivot + (self.scores[second] - cross * score / pivot) ** 2 / after
        return fit / 2, np.log(np.abs(pivot * after)) / 2


def scan(problem: Problem, sites: Sites, members: Indices, base: Floats) -> Scan:
    """Score all columns against one submodel, in one matrix product.

    Under heavy tails, the result's problem has the Normal slabs that suit each column.
    """
    if problem.tails is not None:
        return _scan_with_tails(problem, sites, members, base)
    submodel = fit_submodel(problem, sites, members, base)
    included = problem.columns[members]
    residual = sites.shifts - sites.weights * (base + submodel.mean @ included)
    whitened = submodel.root.T @ (included * sites.weights)
    products = inner_products(np.vstack([whitened, residual]), problem.columns)
    projection, precision = products[:-1], 1 / problem.slab_variance

    explained = np.einsum("kj,kj->j", projection, projection)
    pivots = np.maximum(sites.squared_norms - explained, 0.0) + precision
    scores = products[-1] + precision * problem.slab_mean
    pivots[members] = -submodel.variances
    scores[members] = submodel.mean
    return Scan(problem, sites, base, submodel, projection, pivots, scores)


def match_members(
    problem: Problem, members: Indices, fit: Callable[[Problem], Submodel]
) -> tuple[Floats, Floats]:
    """`match_locals` for the members, each given the others. `fit` takes a problem without tails.

    It starts from wide slabs, which show effects that are far out only together.
    """
    assert problem.tails is not None
    sds, tails = np.sqrt(problem.slab_variance[members]), problem.tails[members]
    factors, corrections = np.where(np.isinf(tails), 1.0, WIDE_LOCAL), np.zeros(len(members))
    for _ in range(MOST_MATCHES if len(members) else 0):
        submodel, last = fit(problem.with_locals(members, factors, corrections)), factors
        precisions = sds**2 / submodel.variances
        gaps = precisions * (submodel.mean - problem.slab_mean[members]) / sds
        factors, corrections = match_locals(tails, np.maximum(precisions - 1 / last, 0.0), gaps)
        if np.array_equal(factors, last):
            break
    return factors, corrections


def _scan_with_tails(problem: Problem, sites: Sites, members: Indices, base: Floats) -> Scan:
    assert problem.tails is not None
    inside = match_members(problem, members, lambda each: fit_submodel(each, sites, members, base))
    plain = scan(problem.with_locals(members, *inside), sites, members, base)
    variance, mean, is_out = problem.slab_variance, problem.slab_mean, plain.pivots > 0
    information = np.maximum(plain.pivots * variance - 1, 0.0)
    gaps = (plain.scores - plain.pivots * mean) * np.sqrt(variance)
    factors, corrections = match_locals(problem.tails, information, gaps * is_out)
    factors[members], corrections[members] = inside
    change = (1 / factors - 1) / variance * is_out
    return replace(
        plain,
        problem=problem.with_locals(np.arange(problem.n_columns), factors, corrections),
        pivots=np.where(is_out, (information + 1 / factors) / variance, plain.pivots),
        scores=plain.scores + change * mean,
    )


def scan_at(
    problem: Problem,
    position: Position,
    sites: Sites | None = None,
    uncollapsed: Flags | None = None,
) -> Scan:
    """Score all columns from a point of the posterior, given the effects of any `uncollapsed` ones.

    The sites must be for the position's scales. By default they touch the likelihood there.
    """
    now = problem.around(position.included, position.log_scales)
    sites = sites or sites_at(now, position.predictor(problem))
    if uncollapsed is None:
        return scan(now, sites, np.flatnonzero(position.included), problem.offset)
    result = scan(now, sites, *position.split(problem, uncollapsed))
    # An uncollapsed column is scored as if it were out, so its own part comes out of the base.
    given = np.flatnonzero(position.included & uncollapsed)
    from_data = result.pivots[given] - 1 / result.problem.slab_variance[given]
    result.scores[given] += from_data * position.effects[given]
    return result
