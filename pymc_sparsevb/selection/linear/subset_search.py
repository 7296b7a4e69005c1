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
from pymc_sparsevb.selection.linear.newton import Mode, find_mode
from pymc_sparsevb.selection.linear.sweep import Sites, make_sites, scan
from pymc_sparsevb.selection.problem.regression import Problem

# Gains are predicted from a parabola, so a few moves that look slightly bad are tried too.
LONG_SHOTS = 3
WORST_PREDICTED_GAIN = -1.5


@dataclass(frozen=True)
class Subset:
    members: Indices
    mode: Mode
    root: Floats  # of the effects' covariance
    bound: float


def search_subsets(problem: Problem, start: Indices, report: Report) -> list[Subset]:
    """The improving subsets, in order, from `start` to a local optimum."""
    path = [fit_subset(problem, start, problem.slab_mean, laplace=False)]
    while better := improve_subset(problem, path[-1], laplace=False):
        path.append(better)
        report("Searching for the best bound", len(path), None)
    return path


def improve_subset(problem: Problem, subset: Subset, *, laplace: bool) -> Subset | None:
    for flips, guess in _promising_moves(problem, subset, laplace):
        members = np.setxor1d(subset.members, flips, assume_unique=True)
        trial = fit_subset(problem, members, guess, laplace=laplace)
        if trial.bound > subset.bound + 1e-3 and not (laplace and _leaps(problem, subset, flips)):
            return trial
    return None


def _leaps(problem: Problem, subset: Subset, flips: Indices) -> bool:
    """Whether flipping several units at once crosses a valley, into what is another mode."""
    leads = problem.lead_of[flips]
    if len(np.unique(leads)) <= 2:
        return False
    guess = problem.slab_mean.copy()
    guess[subset.members] = subset.mode.point
    first_step = np.setxor1d(subset.members, flips[leads == leads[0]], assume_unique=True)
    return fit_subset(problem, first_step, guess, laplace=True).bound < subset.bound - 1


def fit_subset(problem: Problem, members: Indices, guess: Floats, *, laplace: bool) -> Subset:
    """`guess` has an effect for every column of the problem."""
    columns, variance = problem.columns[members], problem.slab_variance[members]
    centre = problem.slab_mean[members]
    mode = find_mode(
        problem.likelihood,
        problem.offset,
        columns,
        centre,
        1 / variance,
        guess[members],
        tolerance=1e-4,
    )
    columns = columns * np.sqrt(mode.curvature) if laplace else columns
    root = inverse_root(columns @ columns.T + np.diag(1 / variance))
    prior = 1 - problem.prior_inclusion
    prior[members] = (problem.prior_inclusion * np.exp(problem.boosts))[members]
    volume = log_determinant(root) - np.log(variance).sum()
    bound = mode.objective + volume / 2 + np.log(prior[problem.leads]).sum()
    return Subset(members, mode, root, float(bound))


def _promising_moves(
    problem: Problem, subset: Subset, laplace: bool
) -> Iterator[tuple[Indices, Floats]]:
    """Sets of columns to flip, boldest first, each with a guess at the effects afterwards."""
    members, mode = subset.members, subset.mode
    # The fit follows the likelihood's curvature; the bound's volume follows that of z, which is 1.
    sites = make_sites(problem, mode.predictor, mode.slope, mode.curvature)
    fit = scan(problem, sites, members, problem.offset)
    guess, rows = fit.conditional_moments()[0], fit.member_rows()

    def move(flips: Indices) -> tuple[Indices, Floats]:
        entering = flips[fit.pivots[flips] > 0]
        effects = guess.copy()
        effects[members] -= rows[:, entering] @ guess[entering]
        return flips, effects

    def bold_moves(gains: Floats) -> Iterator[tuple[Indices, Floats]]:
        count = min(int((gains > 0).sum()), max(len(members), 4))
        while count > 1:
            yield move(np.argsort(-gains)[:count])
            count //= 2

    if problem.units:
        # These gains have the likelihood's curvature in the volume too, which is near enough.
        gains = np.where(problem.leads, fit.flip_log_odds, -np.inf)
        order, count = np.argsort(-gains), min(int((gains > 0).sum()), 64)
        choices = [order[: count >> k] for k in range(count.bit_length() - 1)]
        for leads in [*choices, *order[:LONG_SHOTS, None]]:
            if gains[leads].min() > WORST_PREDICTED_GAIN:
                yield np.flatnonzero(np.isin(problem.lead_of, leads)), guess
        return

    fit_gains, volume = fit.prior_gains + fit.scores**2 / fit.pivots / 2, fit
    if not laplace:
        # A column adds at most its own length to the volume, which often settles the matter.
        longest = problem.squared_norms + 1 / problem.slab_variance
        longest = np.where(fit.pivots > 0, longest, np.inf)
        yield from islice(bold_moves(fit_gains - np.log(longest) / 2), 1)
        unit = Sites(np.ones(problem.n_rows), sites.shifts, problem.squared_norms)
        volume = scan(problem, unit, members, problem.offset)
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
