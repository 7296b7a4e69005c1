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

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from pymc_sparsevb.arrays import Floats, Indices, in_pieces
from pymc_sparsevb.columns import at_rows, inner_products, squared_norms
from pymc_sparsevb.selection.linear.cholesky import inverse_root
from pymc_sparsevb.selection.problem.regression import Problem

COLUMNS_AT_ONCE = 4096  # keeps a temporary array small


@dataclass(frozen=True)
class Sites:
    """Row i's likelihood, taken as exp(shifts_i * eta - weights_i * eta^2 / 2)."""

    weights: Floats
    shifts: Floats
    squared_norms: Floats

    def at(self, problem: Problem, coordinates: Floats) -> "Sites":
        """With a Gaussian response's noise at these coordinates of the scales, and not at zero."""
        if not problem.scales:
            return self
        variance = problem.variance_factors(coordinates)[-1]
        return Sites(self.weights / variance, self.shifts / variance, self.squared_norms / variance)


def make_sites(problem: Problem, predictor: Floats, slope: Floats, weights: Floats) -> Sites:
    """The sites that have this slope at this predictor, and these curvatures."""
    return Sites(weights, slope + weights * predictor, squared_norms(problem.columns, weights))


def sites_at(problem: Problem, predictor: Floats) -> Sites:
    """The log-likelihood's second-order expansion about this predictor."""
    return make_sites(problem, predictor, *problem.likelihood.expand(predictor)[1:])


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
    """`base` is the part of the predictor that the members do not supply."""
    columns, precision = problem.columns[members], 1 / problem.slab_variance[members]
    scaled = columns * np.sqrt(sites.weights)
    root = inverse_root(scaled @ scaled.T + np.diag(precision))
    pull = columns @ (sites.shifts - sites.weights * base) + precision * problem.slab_mean[members]
    return Submodel(members, root, root @ (pull @ root))


def _evidence_gain(scores: Floats, pivots: Floats) -> Floats:
    return (scores**2 / pivots - np.log(np.abs(pivots))) / 2


@dataclass(frozen=True)
class Scan:
    """Every column's prospects in one submodel: `pivots` is the diagonal of S and `scores` is r."""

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
        """The log posterior odds of flipping each column, with the rest of its unit."""
        return self._flips[0]

    def conditional_moments(self) -> tuple[Floats, Floats]:
        """Each effect's mean and variance if its column is included, the other flags unchanged."""
        return self._flips[1], self._flips[2]

    def inclusion_moments(self) -> Floats:
        """Rows: each column's P(included), E effect and E effect^2, given the other flags."""
        inclusion = np.maximum(expit(np.sign(self.pivots) * self.flip_log_odds), 1e-100)
        mean, variance = self.conditional_moments()
        return inclusion * np.vstack([np.ones_like(mean), mean, variance + mean**2])

    @cached_property
    def _flips(self) -> Floats:
        outside = self.pivots > 0
        table = np.array(
            [
                self.prior_gains + _evidence_gain(self.scores, self.pivots),
                np.where(outside, self.scores / self.pivots, self.scores),
                np.where(outside, 1 / self.pivots, -self.pivots),
            ]
        )
        units = self.problem.units.values()
        for size in set(map(len, units)):
            sets = np.array([unit for unit in units if len(unit) == size])
            log_odds, mean, variance = self.flip_sets(sets)
            table[0, sets] = log_odds[:, None]
            table[1:, sets] = np.where(outside[sets], [mean, variance], table[1:, sets])
        return table

    def flip_sets(self, sets: Indices) -> tuple[Floats, Floats, Floats]:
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
        block[:, diagonal, diagonal] = np.sign(self.pivots[sets]) * (1 + 1e-12)
        inverse, scores = np.linalg.inv(block), self.scores[sets] / sizes
        mean = np.einsum("sij,sj->si", inverse, scores)
        evidence = np.vecdot(mean, scores) - np.linalg.slogdet(block)[1]
        log_odds = (self.prior_gains[sets] - np.log(sizes)).sum(axis=1) + evidence / 2
        return log_odds, mean / sizes, np.abs(inverse[:, diagonal, diagonal]) / sizes**2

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
        """Of flipping pairs of single columns, given S[first, second]."""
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
        after = other * np.maximum(after / other, 1e-12)
        fit = score**2 / pivot + (self.scores[second] - cross * score / pivot) ** 2 / after
        return fit / 2, np.log(np.abs(pivot * after)) / 2


def scan(problem: Problem, sites: Sites, members: Indices, base: Floats) -> Scan:
    """Score all columns against one submodel, in one matrix product."""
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
