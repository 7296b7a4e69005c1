"""Score a fit on rows that it hasn't seen."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from pymc_sparsevb.arrays import Array, Floats, Indices
from pymc_sparsevb.runtime.progress import silent
from pymc_sparsevb.selection.fit import fit_mean_field, sample_from_modes
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.mcmc.run import ChainFit
from pymc_sparsevb.selection.mcmc.until_precise import LEAST_CHAINS, sample_until_precise
from pymc_sparsevb.selection.modes.search import PosteriorMode
from pymc_sparsevb.selection.problem.posterior import Draws, Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import NOISE
from pymc_sparsevb.selection.variational.cavi import published_sweeps
from pymc_sparsevb.selection.variational.state import Optimum, draw_effects

# A deviance averages over all the columns, so it needs a shorter run than each column does.
COARSENESS = 4
# Columns this faint don't move a prediction, but the paper's prior keeps thousands of them active.
NEGLIGIBLE = 3e-3
PLUG_IN_DRAWS = 100  # for the mean of an unknown noise


@dataclass(frozen=True)
class Score:
    deviance: float
    n_correct: float
    converged: bool


def stratified_folds(classes: Array, n_folds: int, rng: np.random.Generator) -> Indices:
    """Each row's fold. The folds' sizes differ by at most one, in total and in each class.

    For a response that isn't binary, each run of neighbouring values is spread over the folds.
    """
    shuffled = rng.permutation(len(classes))
    folds = np.empty(len(classes), np.intp)
    turns = np.arange(len(classes)) % n_folds
    if len(np.unique(classes)) > 2:
        # Otherwise the last fold would always get a run's largest value.
        turns = (
            turns + rng.integers(n_folds, size=len(classes))[np.arange(len(classes)) // n_folds]
        ) % n_folds
    folds[shuffled[np.argsort(classes[shuffled], kind="stable")]] = turns
    return folds


def grouped_folds(groups: Indices, n_folds: int, rng: np.random.Generator) -> Indices:
    """Each row's fold, with each group in one. Largest first, a group joins the smallest fold."""
    sizes = np.bincount(groups)
    shuffled = rng.permutation(len(sizes))
    folds, totals = np.empty(len(sizes), np.intp), np.zeros(n_folds)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        folds[group] = totals.argmin()
        totals[folds[group]] += sizes[group]
    return folds[groups]


def score_fold(
    problem: Problem,
    held_out: Array,
    method: str,
    diagonal: bool,
    n_draws: int,
    rng: np.random.Generator,
) -> Score:
    """Fit the other rows. Predict by averaging over draws or, with none, at the mean effects."""
    training = problem.take(np.flatnonzero(~held_out))
    test = problem.take(np.flatnonzero(held_out))
    if method == "calibrated":
        n_draws += -n_draws % LEAST_CHAINS
    mean, draws, converged = _fit(
        training,
        method,
        diagonal,
        n_draws or PLUG_IN_DRAWS * bool(problem.scales),
        rng,
    )
    effects = draws.as_matrix(n_draws, problem.n_columns) if n_draws else mean[None]
    likelihood, predictors = test.likelihood, test.offset + effects @ test.columns
    if likelihood.has_noise and problem.scales:
        noise = problem.scale_classes.powers[NOISE] @ draws.log_scales.T
        variances = np.exp(2 * (noise if n_draws else noise.mean(keepdims=True)))
        likelihood = likelihood.with_noise(variances[:, None])
    if len(problem.parameters):
        points = draws.log_scales if n_draws else draws.log_scales.mean(axis=0, keepdims=True)
        pairs = zip(points, predictors, strict=True)
        log_densities = np.array([likelihood.at(u).derivatives(eta)[0] for u, eta in pairs])
    else:
        log_densities = likelihood.derivatives(predictors)[0]
    log_densities = log_densities + likelihood.constants
    log_predictive = logsumexp(log_densities, axis=0) - np.log(len(log_densities))
    # A prediction of one half is half right.
    n_correct = np.heaviside((log_predictive - np.log(0.5)).round(12), 0.5).sum()
    return Score(
        -2 * log_predictive.sum(), n_correct if problem.likelihood.is_binary else np.nan, converged
    )


def _fit(
    problem: Problem,
    method: str,
    diagonal: bool,
    n_draws: int,
    rng: np.random.Generator,
) -> tuple[Floats, Draws, bool]:
    if method == "calibrated":
        # A chain forgets its start, so the search for modes will do, without a variational fit.
        each = -(-n_draws // LEAST_CHAINS)

        def sample(searched: Problem, modes: list[PosteriorMode]) -> ChainFit:
            return sample_until_precise(
                searched, modes, LEAST_CHAINS, each, rng, map, silent, coarseness=COARSENESS
            )

        fit = sample_from_modes(problem, sample, rng)
        mean = fit.marginals.inclusion * fit.marginals.mean_if_included
        return mean, fit.draws, not fit.complaint
    problem, log_scales = prepare(problem)
    first = Position.empty(problem, log_scales)
    if method == "paper":
        sweeps = published_sweeps(problem, diagonal=diagonal, negligible=NEGLIGIBLE)
        ((q, converged),) = deque(sweeps, maxlen=1)
        optimum = Optimum(q, np.empty(0), converged)
    else:
        optimum = fit_mean_field(problem, first, rng, silent, survives_interrupt=False)
    q = optimum.approximation
    return q.inclusion * q.mean, draw_effects(optimum, problem, n_draws, rng), optimum.converged
