"""The mean-field factors of the hyperparameters.

The rest of q sees a scale only through its expected precision, and a shared inclusion probability
through its expected log odds. So it is fitted with those plugged in, and the bound is corrected.
"""

import numpy as np
from scipy.special import digamma, logsumexp, softmax

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.linear.parameters import improve_parameters
from pymc_sparsevb.selection.problem.beta_binomial import BetaBinomial
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import LARGEST_LOG_SCALE
from pymc_sparsevb.selection.problem.tails import harmonic_locals, log_kernel
from pymc_sparsevb.selection.variational.noise import noise_powers, noise_squares
from pymc_sparsevb.selection.variational.state import Approximation, Factors

FEW_EFFECTS = 2  # with no more, a scale's expected precision can be infinite
LEAST_SHAPE = 0.5  # of the shared probability's Beta factor


def first_factors(problem: Problem, log_scales: Floats) -> Factors:
    return Factors(
        log_scales,
        np.empty(0),
        _log_odds(problem.model_prior.shared, 1.0) if problem.model_prior.shared else 0.0,
    )


def update_factors(problem: Problem, old: Factors, q: Approximation) -> Factors:
    """The best factors given `q`, which was fitted with the old ones plugged in."""
    now, inclusion = q.problem, q.inclusion
    # By class: how many effects are in, and their expected squares in prior sds.
    powers, classes = problem.scale_classes
    scores = (q.variance + (q.mean - now.slab_mean) ** 2) / now.slab_variance
    locals_, correction = old.locals, 0.0
    if problem.tails is not None:
        locals_, correction = _update_locals(problem.tails, old.locals, inclusion, scores)
    distances = inclusion * scores * old.locals / locals_
    counts, squares = (np.bincount(classes, each, len(powers)) for each in (inclusion, distances))
    if problem.likelihood.has_noise:
        counts[-1], squares[-1] = problem.n_rows, q.spread - 2 * q.log_likelihood
    if (by_rows := noise_powers(problem)) is not None:
        powers = np.vstack([powers, by_rows])
        counts, squares = np.c_[(counts, squares), noise_squares(problem, old.log_scales, q)]

    log_scales, probabilities = old.log_scales.copy(), []
    for number, scale in enumerate(problem.scales):
        if scale.is_parameter and by_rows is None:
            correction += scale.log_prior(log_scales[number])
            continue
        own = powers[:, number]
        log_densities = scale.log_conditional(log_scales[number], own, counts, squares)
        correction += logsumexp(log_densities) + np.log(scale.spacing)
        probabilities.append(softmax(log_densities))
        main = np.abs(own * (counts + 1e-9)).argmax()
        if (own[main] and counts[own != 0].sum() > FEW_EFFECTS) or scale.noise_power:
            logs = (scale.grid - log_scales[number]) * own[main]
            logs = np.clip(logs, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
            change = -np.log(probabilities[-1] @ np.exp(-2 * logs)) / (2 * own[main])
        else:
            # With so few effects the expected precision may be infinite, so the mode stands in.
            change = scale.grid[log_densities.argmax()] - log_scales[number]
        log_scales[number] += change
        squares *= np.exp(-2 * own * change)
    if len(problem.parameters) and by_rows is None:  # with no closed form, each gets only a point
        predictor = problem.offset + (inclusion * q.mean) @ problem.columns
        log_scales, _ = improve_parameters(problem, log_scales, predictor)

    log_odds = old.log_odds
    if (shared := problem.model_prior.shared) is not None:
        is_shared = problem.model_prior.is_shared
        size = float(inclusion[is_shared].sum())
        correction += np.interp(size, np.arange(shared.size + 1), shared.log_prior)
        correction -= size * log_odds - is_shared.sum() * np.logaddexp(0, log_odds)
        log_odds = _log_odds(shared, size)
    return Factors(log_scales, np.array(probabilities), log_odds, float(correction), locals_)


def _update_locals(
    tails: Floats, old: Floats | float, inclusion: Floats, scores: Floats
) -> tuple[Floats, float]:
    """The locals given E z^2 under the old ones, and what the true slabs add to the bound.

    With the best q(local), a slab counts as its log density at the root of E z^2. An excluded
    effect has its exact prior, so it adds nothing, and its local returns to 1.
    """
    squares = scores * old
    gains = log_kernel(tails, squares) + (np.log(old) + scores) / 2
    return harmonic_locals(tails, squares) ** inclusion, float(inclusion @ gains)


def _log_odds(shared: BetaBinomial, size: float) -> float:
    with np.errstate(divide="ignore"):
        bounds = np.log([shared.lower, shared.upper]) - np.log1p([-shared.lower, -shared.upper])
    # With a tiny a and nothing included, the expectation would shut every column out for good.
    expected = digamma(max(shared.a + size, LEAST_SHAPE)) - digamma(
        max(shared.b + shared.size - size, LEAST_SHAPE)
    )
    return float(np.clip(expected, *bounds))
