"""A local search for the set of columns with the best mean-field bound.

With w_j = 1 on a set A and 0 elsewhere, and the other factors of q at their optimum,

    bound(A) = max_mu [ loglik(offset + X_A mu) - (mu - m0)' V^-1 (mu - m0) / 2 ]
               - log det(I + V G_AA) / 2 + log prior(A)

Coordinate ascent can't bring a column back once w_j is near 0, because q(beta_j) has returned
to the prior by then. A move here refits q(beta) along with the flags, so it can.

With the likelihood's curvature as weights in G, the same expression is Laplace's approximation to
the log posterior probability of A. The search for the posterior's modes climbs that one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.selection.linear.cholesky import inverse_root, log_determinant
from pymc_sparsevb.selection.linear.newton import Mode, fit_members
from pymc_sparsevb.selection.linear.sites import Sites, make_sites
from pymc_sparsevb.selection.linear.sweep import Submodel, match_members, scan
from pymc_sparsevb.selection.problem.regression import Problem

# Gains are predicted from a parabola, so a few moves that look slightly bad are tried too.
LONG_SHOTS = 3
WORST_PREDICTED_GAIN = -1.5
LEAST_GAIN = 1e-3  # above the tolerance of the fits, so that the search can't cycle
# A bold move flips the best columns at once: as many as are in already, but at least the first
# number. Of wide groups it flips at most the second. If it fails, half as many are tried.
LEAST_BOLD_MOVE, MOST_BOLD_GROUPS = 4, 64
VALLEY_DEPTH = 1  # in log probability


@dataclass(frozen=True)
class Subset:
    """A model at its mode.

    `bound` is its mean-field bound or, if asked, Laplace's approximation.
    """

    members: Indices
    mode: Mode
    root: Floats  # of the effects' covariance
    bound: float
    problem: Problem  # as it was fitted, with Normal slabs in the place of heavy-tailed ones


def search_subsets(problem: Problem, start: Indices, report: Report) -> list[Subset]:
    """The improving subsets, in order, from `start` to a local optimum."""
    path = [fit_subset(problem, start, problem.slab_mean, laplace=False)]
    while better := improve_subset(problem, path[-1], laplace=False):
        path.append(better)
        report("Searching for the best bound", len(path), None)
    return path


def improve_subset(problem: Problem, subset: Subset, *, laplace: bool) -> Subset | None:
    """The first of the promising moves that raises the bound, or None at a local optimum."""
    for flips, guess in _promising_moves(problem, subset, laplace):
        members = np.setxor1d(subset.members, flips, assume_unique=True)
        trial = fit_subset(problem, members, guess, laplace=laplace)
        if trial.bound > subset.bound + LEAST_GAIN and not (
            laplace and _crosses_a_valley(problem, subset, flips)
        ):
            return trial
    return None


def _crosses_a_valley(problem: Problem, subset: Subset, flips: Indices) -> bool:
    """Whether flipping several groups at once crosses a valley, into what is another mode."""
    groups = problem.groups.of_column[flips]
    if len(np.unique(groups)) <= 2:
        return False
    guess = problem.slab_mean.copy()
    guess[subset.members] = subset.mode.point
    first_step = np.setxor1d(subset.members, flips[groups == groups[0]], assume_unique=True)
    return fit_subset(problem, first_step, guess, laplace=True).bound < subset.bound - VALLEY_DEPTH


def fit_subset(problem: Problem, members: Indices, guess: Floats, *, laplace: bool) -> Subset:
    """Fit the model with these columns. `guess` has an effect for every column of the problem."""
    if problem.tails is not None:

        def fit(normal: Problem) -> Submodel:
            subset = fit_subset(normal, members, guess, laplace=laplace)
            return Submodel(members, subset.root, subset.mode.point)

        problem = problem.with_locals(members, *match_members(problem, members, fit))
    columns, variance = problem.columns[members], problem.slab_variance[members]
    mode = fit_members(problem, members, guess[members])
    columns = columns * np.sqrt(mode.curvature) if laplace else columns
    root = inverse_root(columns @ columns.T + np.diag(1 / variance))
    volume = log_determinant(root) - np.log(variance).sum()
    bound = mode.objective + volume / 2 + problem.model_prior.independent_term(members)
    if problem.local_corrections is not None:
        bound += problem.local_corrections[members].sum()
    return Subset(members, mode, root, float(bound), problem)


def _promising_moves(
    problem: Problem, subset: Subset, laplace: bool
) -> Iterator[tuple[Indices, Floats]]:
    """Sets of columns to flip, boldest first, each with a guess at the effects afterwards."""
    members, mode = subset.members, subset.mode
    # The fit follows the likelihood's curvature; the bound's volume follows the augmented
    # weights, which `standardise` has made 1.
    sites = make_sites(problem, mode.predictor, mode.slope, mode.curvature)
    fit = scan(problem, sites, members, problem.offset)
    guess, rows = fit.conditional_moments()[0], fit.member_rows()

    def move(flips: Indices) -> tuple[Indices, Floats]:
        entering = flips[fit.pivots[flips] > 0]
        effects = guess.copy()
        effects[members] -= rows[:, entering] @ guess[entering]
        return flips, effects

    def bold_moves(gains: Floats) -> Iterator[tuple[Indices, Floats]]:
        count = min(int((gains > 0).sum()), max(len(members), LEAST_BOLD_MOVE))
        while count > 1:
            yield move(np.argsort(-gains)[:count])
            count //= 2

    if problem.groups.wide:
        # These gains have the likelihood's curvature in the volume too, which is near enough.
        gains = np.where(problem.groups.is_first, fit.flip_log_odds, -np.inf)
        order, count = np.argsort(-gains), min(int((gains > 0).sum()), MOST_BOLD_GROUPS)
        choices = [order[: count >> k] for k in range(count.bit_length() - 1)]
        for groups in [*choices, *order[:LONG_SHOTS, None]]:
            if gains[groups].min() > WORST_PREDICTED_GAIN:
                yield np.flatnonzero(np.isin(problem.groups.of_column, groups)), guess
        return

    fit_gains, volume = fit.prior_gains + fit.scores**2 / fit.pivots / 2, fit
    if not laplace:
        # A column adds at most its own length to the volume, which often settles the matter.
        longest = problem.squared_norms + 1 / problem.slab_variance
        longest = np.where(fit.pivots > 0, longest, np.inf)
        yield from islice(bold_moves(fit_gains - np.log(longest) / 2), 1)
        unweighted = Sites(np.ones(problem.n_rows), sites.shifts, problem.squared_norms)
        volume = scan(problem, unweighted, members, problem.offset)
    gains = fit_gains - np.log(np.abs(volume.pivots)) / 2
    yield from bold_moves(gains)
    for column in np.argsort(-gains)[:LONG_SHOTS]:
        if gains[column] > WORST_PREDICTED_GAIN:
            yield move(np.array([column]))

    first, second = members[:, None], np.arange(problem.n_columns)
    pair_gains = fit.prior_gains[first] + fit.prior_gains
    pair_gains += fit.pair_terms(first, second, rows)[0]
    pair_gains -= volume.pair_terms(first, second, volume.member_rows())[1]
    pair_gains[np.arange(len(members)), members] = -np.inf
    hopeful = np.flatnonzero(pair_gains > WORST_PREDICTED_GAIN)
    for best in hopeful[np.argsort(-pair_gains.flat[hopeful])[:LONG_SHOTS]]:
        row, column = divmod(best, problem.n_columns)
        yield move(np.array([members[row], column]))
