"""The mean-field factors of the hyperparameters.

The rest of q sees a scale only through its expected precision, and a shared inclusion probability
through its expected log odds. So it is fitted with those plugged in, and the bound is corrected.
"""

import numpy as np
from scipy.special import digamma, logsumexp, softmax

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.problem.model_prior import BetaBinomial
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import LARGEST_LOG_SCALE
from pymc_sparsevb.selection.variational.state import Approximation, Factors


def first_factors(problem: Problem, coordinates: Floats) -> Factors:
    return Factors(coordinates, np.empty(0), _log_odds(problem.pool, 1.0) if problem.pool else 0.0)


def update_factors(problem: Problem, old: Factors, q: Approximation) -> Factors:
    """`q` was fitted with the old factors plugged in."""
    now, inclusion = q.problem, q.inclusion
    # By class: how many effects are in, and their expected squares in prior sds.
    powers, classes = problem.scale_classes
    distances = inclusion * (q.variance + (q.mean - now.slab_mean) ** 2) / now.slab_variance
    counts, squares = (np.bincount(classes, each, len(powers)) for each in (inclusion, distances))
    if problem.likelihood.has_noise:
        counts[-1], squares[-1] = problem.n_rows, q.spread - 2 * q.log_likelihood

    coordinates, chances, correction = old.coordinates.copy(), [], 0.0
    for number, scale in enumerate(problem.scales):
        own = powers[:, number]
        heights = scale.log_conditional(coordinates[number], own, counts, squares)
        correction += logsumexp(heights) + np.log(scale.grid[1] - scale.grid[0])
        chances.append(softmax(heights))
        main = np.abs(own * (counts + 1e-9)).argmax()
        if (own[main] and counts[own != 0].sum() > 2) or scale.noise_power:
            logs = (scale.grid - coordinates[number]) * own[main]
            logs = np.clip(logs, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
            change = -np.log(chances[-1] @ np.exp(-2 * logs)) / (2 * own[main])
        else:
            # With so few effects the expected precision may be infinite, so the mode stands in.
            change = scale.grid[heights.argmax()] - coordinates[number]
        coordinates[number] += change
        squares *= np.exp(-2 * own * change)

    log_odds = old.log_odds
    if (pool := problem.pool) is not None:
        pooled = problem.pooled
        size = float(inclusion[pooled].sum())
        correction += np.interp(size, np.arange(pool.size + 1), pool.log_prior)
        correction -= size * log_odds - pooled.sum() * np.logaddexp(0, log_odds)
        log_odds = _log_odds(pool, size)
    return Factors(coordinates, np.array(chances), log_odds, float(correction))


def _log_odds(pool: BetaBinomial, size: float) -> float:
    with np.errstate(divide="ignore"):
        bounds = np.log([pool.lower, pool.upper]) - np.log1p([-pool.lower, -pool.upper])
    # With a tiny a and nothing included, the expectation would shut every column out for good.
    expected = digamma(max(pool.a + size, 0.5)) - digamma(max(pool.b + pool.size - size, 0.5))
    return float(np.clip(expected, *bounds))
