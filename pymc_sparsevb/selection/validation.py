"""Score a fit on rows that it hasn't seen."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from pymc_sparsevb.arrays import Array, Floats, Indices
from pymc_sparsevb.selection.calibration import calibrate
from pymc_sparsevb.selection.cavi import draw_effects, published_sweeps
from pymc_sparsevb.selection.mean_field import mean_field_steps
from pymc_sparsevb.selection.problem import Draws, Problem
from pymc_sparsevb.selection.search import search_subsets
from pymc_sparsevb.selection.walker import Position

# A deviance averages over all the columns, so it needs less of the walk than each column does.
COARSENESS = 4
# Columns this faint don't move a prediction, but the paper's prior keeps thousands of them active.
NEGLIGIBLE = 3e-3


@dataclass(frozen=True)
class Score:
    deviance: float
    n_correct: float
    converged: bool


def stratified_folds(classes: Array, n_folds: int, rng: np.random.Generator) -> Indices:
    """Each row's fold. The folds' sizes differ by at most one, in total and in each class."""
    shuffled = rng.permutation(len(classes))
    folds = np.empty(len(classes), np.intp)
    folds[shuffled[np.argsort(classes[shuffled], kind="stable")]] = (
        np.arange(len(classes)) % n_folds
    )
    return folds


def score_fold(
    problem: Problem,
    held_out: Array,
    method: str,
    diagonal: bool,
    n_draws: int,
    rng: np.random.Generator,
) -> Score:
    """Fit the other rows. Predict by averaging over draws or, with none, at the mean effects."""
    training, test = problem.take(np.flatnonzero(~held_out)), problem.take(np.flatnonzero(held_out))
    mean, draws, converged = _fit(training, method, diagonal, n_draws, rng)
    effects = draws.as_matrix(n_draws, problem.n_columns) if n_draws else mean[None]
    log_densities = test.likelihood.derivatives(test.offset + effects @ test.columns)[0]
    log_predictive = logsumexp(log_densities, axis=0) - np.log(len(log_densities))
    # A prediction of one half is half right.
    n_correct = np.heaviside((log_predictive - np.log(0.5)).round(12), 0.5).sum()
    return Score(-2 * log_predictive.sum(), n_correct, converged)


def _fit(
    problem: Problem, method: str, diagonal: bool, n_draws: int, rng: np.random.Generator
) -> tuple[Floats, Draws, bool]:
    if method == "calibrated":
        # The walk forgets its start, so the search alone will do, without the sweeps after it.
        best = search_subsets(problem, np.flatnonzero(problem.prior_inclusion == 1), _silent)[-1]
        start = Position.of(problem, best.members, best.mode.point)
        fit = calibrate(problem, start, n_draws, rng, map, _silent, coarseness=COARSENESS)
        return fit.marginals.inclusion * fit.marginals.mean_if_included, fit.draws, fit.finished
    if method == "paper":
        sweeps = published_sweeps(problem, diagonal=diagonal, negligible=NEGLIGIBLE)
        ((q, converged),) = deque(sweeps, maxlen=1)
    else:
        (optimum,) = deque(mean_field_steps(problem, _silent), maxlen=1)
        q, converged = optimum.approximation, optimum.converged
    return q.inclusion * q.mean, draw_effects(q, n_draws, rng), converged


def _silent(stage: str, done: int, expected: int | None) -> None:
    pass
