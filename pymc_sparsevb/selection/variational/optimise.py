"""The mean-field approximation at the best bound that a search can find."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.selection.linear.newton import find_mode, fit_members
from pymc_sparsevb.selection.linear.subset_search import search_subsets
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.variational.cavi import (
    LEAST_ACTIVE,
    MAX_SWEEPS,
    activate,
    diagonal_precision,
    published_steps,
    settled,
    standardise,
    sweep,
)
from pymc_sparsevb.selection.variational.hyperparameters import first_factors, update_factors
from pymc_sparsevb.selection.variational.noise import noise_powers
from pymc_sparsevb.selection.variational.state import ActiveSet, Optimum

# The published start is dense, so it is tried only where a sweep takes few multiplications:
# a few more are allowed where the search's own optimum is nearly as dense.
CHEAP_SWEEP, AFFORDABLE_SWEEP = 2e7, 2e8
PUBLISHED_SWEEPS = 15  # enough for it to choose its columns
MOST_TURNS, TURN_TOLERANCE = 200, 0.02  # of the hyperparameters; the second is a gain in the bound
ROUGH_TOLERANCE = 1.0  # for a family with parameters, whose fit is only the sampler's start
DENSE_START_FACTOR = 4  # it may cost this many times a sweep at the search's optimum
NEGLIGIBLE_SIGNAL = 1e-4  # in w * prior_signal; see `_ascend`
BOUND_TOLERANCE = 1e-6  # a sweep that gains less has converged
NEWTON_STEPS, NEWTON_TOLERANCE = 2, 1e-9  # before each sweep, which starts near the mode already
ROUNDING = 1e-8  # in a bound


def mean_field_steps(problem: Problem, first: Position, report: Report) -> Iterator[Optimum]:
    """Yields the best optimum yet, on the way up from the model and the scales of `first`."""
    start, log_scales = first.included, first.log_scales
    likelihood = problem.likelihood
    if (
        problem.scales
        or problem.tails is not None
        or not problem.model_prior.is_independent
        or problem.groups.wide
        or not isinstance(likelihood, Probit)
    ):
        return _in_turns(problem, start, log_scales, report)
    return _with_fixed_priors(standardise(problem, problem.offset), start, report)


def _in_turns(
    problem: Problem, start: Flags, log_scales: Floats, report: Report
) -> Iterator[Optimum]:
    """Alternate between the effects, and the hyperparameters with the augmentation."""
    factors, bounds, best = first_factors(problem, log_scales), np.empty(0), None
    forced = np.flatnonzero(problem.model_prior.inclusion == 1)
    predictor = fit_members(problem.at(log_scales), forced).predictor
    is_rough = len(problem.parameters) and noise_powers(problem) is None
    tolerance = ROUGH_TOLERANCE if is_rough else TURN_TOLERANCE
    # One sweep a turn will do until the hyperparameters settle: early ones would crawl.
    sweeps: int | None = 1
    for _ in range(MOST_TURNS):
        now = factors.plugged_into(problem)
        steps = _search_and_ascend(standardise(now, predictor), start, report)
        (inner,) = deque(islice(steps, sweeps), maxlen=1)
        q = inner.approximation
        factors = update_factors(problem, factors, q)
        bound = q.bound + now.likelihood.constants.sum() + factors.correction
        converged = best is not None and bound - bounds[-1] < tolerance
        if converged and sweeps and not inner.converged:
            converged, sweeps = False, None
        if best is None or bound >= bounds[-1]:
            bounds = np.append(bounds, bound)
            best = Optimum(q, bounds, converged, factors)
        yield replace(best, converged=converged)
        if converged:
            return
        effects, start = q.inclusion * q.mean, q.inclusion > 0.5
        predictor = problem.offset + effects @ problem.columns


def _with_fixed_priors(problem: Problem, start: Flags, report: Report) -> Iterator[Optimum]:
    """Ascend from a search among 0/1 flags, then from the published start."""
    for best in _search_and_ascend(problem, start, report):
        yield best
    spent = _sweep_cost(problem, len(best.approximation.active.indices))
    if _sweep_cost(problem, problem.n_columns) > np.clip(
        DENSE_START_FACTOR * spent, CHEAP_SWEEP, AFFORDABLE_SWEEP
    ):
        return
    for rival in _from_published_start(problem, report):
        # A converged state wins a tie that only rounding separates.
        best = max(
            best, rival, key=lambda optimum: optimum.bounds[-1] + ROUNDING * optimum.converged
        )
        yield best


def _sweep_cost(problem: Problem, n_active: int) -> int:
    return problem.n_rows * n_active * min(problem.n_rows, n_active)


def _from_published_start(problem: Problem, report: Report) -> Iterator[Optimum]:
    # The first sweeps choose the columns. The many that follow only crawl towards the optimum.
    for start in islice(published_steps(problem), PUBLISHED_SWEEPS):
        yield start
    q = start.approximation
    for optimum in _ascend(problem, q.inclusion, q.mean, start.bounds):
        yield optimum
    yield from _search_and_ascend(problem, optimum.approximation.inclusion > 0.5, report)


def _search_and_ascend(problem: Problem, start: Flags, report: Report) -> Iterator[Optimum]:
    path = search_subsets(problem, np.flatnonzero(start), report)
    inclusion, mean = np.zeros(problem.n_columns), problem.slab_mean.copy()
    inclusion[path[-1].members], mean[path[-1].members] = 1.0, path[-1].mode.point
    return _ascend(problem, inclusion, mean, np.array([subset.bound for subset in path]))


def _ascend(problem: Problem, inclusion: Floats, mean: Floats, bounds: Floats) -> Iterator[Optimum]:
    """Closed-form sweeps, each after Newton steps on mu in place of the slow turns of mu and z."""
    # Leaving q(beta_j) at its prior costs the bound about (w_j * prior_signal_j)^2 / 4.
    # The set only grows, so that no step can lower the bound.
    matters = inclusion > LEAST_ACTIVE
    active, converged = None, False
    while not converged and len(bounds) < MAX_SWEEPS:
        matters |= inclusion * problem.prior_signal > NEGLIGIBLE_SIGNAL
        active = activate(problem, np.flatnonzero(matters), active)
        latent = _best_latent(problem, active, inclusion, mean)
        current = sweep(problem, active, inclusion, latent)
        converged = current.bound - bounds[-1] < BOUND_TOLERANCE and settled(
            inclusion, current.inclusion
        )
        inclusion, mean = current.inclusion, current.mean
        bounds = np.append(bounds, current.bound)
        yield Optimum(current, bounds, converged)


def _best_latent(problem: Problem, active: ActiveSet, inclusion: Floats, mean: Floats) -> Floats:
    """E z - offset after maximising the bound over mu and q(z) together."""
    indices = active.indices
    effects = inclusion * mean
    effects[indices] = 0.0
    shifted = np.flatnonzero(effects)
    base = problem.offset + effects[shifted] @ problem.columns[shifted]
    precision = diagonal_precision(problem, indices, inclusion)
    centre = (problem.slab_mean / problem.slab_variance)[indices] / precision
    columns = active.columns * inclusion[indices, None]
    mode = find_mode(
        problem.likelihood,
        base,
        columns,
        centre,
        precision,
        mean[indices],
        tolerance=NEWTON_TOLERANCE,
        max_steps=NEWTON_STEPS,
    )
    return mode.predictor - problem.offset + mode.slope
