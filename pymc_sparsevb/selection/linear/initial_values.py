"""Make a problem's variances finite, and guess at its scales, so that a search can start."""

import numpy as np
from scipy.special import logsumexp

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.linear.newton import Mode, fit_members
from pymc_sparsevb.selection.linear.parameters import first_parameters, improve_parameters
from pymc_sparsevb.selection.linear.sites import sites_at
from pymc_sparsevb.selection.linear.sweep import scan
from pymc_sparsevb.selection.problem.regression import Problem

# A flat prior becomes a Normal with this many times the variance that the data leave. An
# uncentred column, such as a calendar year, can move an intercept by millions of its sds.
FLATNESS = 1e20
COARSE = 32  # grid cells between the guesses that are tried
STRONGEST_COLUMNS = 50  # the others add next to nothing to the evidence for a slab's scale
LOG_WEIGHT_OF_NONE = -3  # of adding no column: low, so that a guess leans towards finding one
NOISE_TURNS = 3  # the fit and its noise settle each other within a few
MOST_PARAMETER_TURNS, LEAST_PARAMETER_GAIN = 60, 0.5  # enough to cross the range of any prior


def prepare(problem: Problem) -> tuple[Problem, Floats]:
    """The problem with finite variances, and a first guess at each log scale."""
    log_scales, flat = first_parameters(problem), np.isinf(problem.slab_variance)
    if not problem.likelihood.at(log_scales).is_possible:
        raise ValueError(
            f"No values were found for which the {problem.likelihood.name} response's parameters "
            "are possible. Cutpoints must be able to increase, within the bounds of their priors."
        )
    if not flat.any() and not problem.scales:
        return problem, log_scales
    forced = np.flatnonzero(problem.model_prior.inclusion == 1)
    size = (
        float(np.abs(problem.likelihood.y - problem.offset).max())
        if problem.likelihood.has_identity_link()
        else 1.0
    )
    norms = np.where(problem.squared_norms > 0, problem.squared_norms, 1.0)
    wide = FLATNESS * max(size, 1e-100) ** 2 * problem.n_rows / norms
    problem = problem.changed(slab_variance=np.where(flat, wide, problem.slab_variance))
    for _ in range(NOISE_TURNS if problem.likelihood.has_noise else 1):
        mode = fit_members(problem.at(log_scales), forced)
        for number, scale in enumerate(problem.scales):
            if scale.noise_power:
                residuals = problem.likelihood.y - mode.predictor
                log_scales[number] = _guess_noise(
                    problem, number, float(problem.likelihood.weights @ residuals**2)
                )
    for _ in range(MOST_PARAMETER_TURNS if len(problem.parameters) else 0):
        log_scales, gain = improve_parameters(problem, log_scales, mode.predictor)
        mode = fit_members(problem.at(log_scales), forced, mode.point)
        if gain < LEAST_PARAMETER_GAIN:
            break

    if flat.any():
        curvature = problem.at(log_scales).likelihood.expand(mode.predictor)[2]
        mean, variance = problem.slab_mean.copy(), problem.slab_variance.copy()
        mean[forced] = np.where(flat[forced], mode.point, mean[forced])
        variance[flat] = FLATNESS / (problem.columns[flat] ** 2 @ curvature + 1e-290)
        problem = problem.changed(slab_mean=mean, slab_variance=variance)
    for number, scale in enumerate(problem.scales):
        if not (scale.noise_power or scale.is_parameter):
            log_scales[number] = _guess_slab(problem, number, log_scales, mode)
    return problem, log_scales


def _guess_noise(problem: Problem, number: int, squares: float) -> float:
    scale = problem.scales[number]
    logs = np.clip(scale.noise_power * scale.grid, -300, 300)
    log_densities = scale.log_density - problem.n_rows * logs - squares * np.exp(-2 * logs) / 2
    return float(scale.grid[log_densities.argmax()])


def _guess_slab(problem: Problem, number: int, log_scales: Floats, mode: Mode) -> float:
    """The likeliest value if at most one of the scale's columns were added to the forced ones."""
    scale, now = problem.scales[number], problem.at(log_scales)
    own = np.flatnonzero(scale.slab_powers)
    if not len(own):
        return float(scale.grid[scale.log_density.argmax()])
    sites = sites_at(now, mode.predictor)
    others = np.flatnonzero((now.model_prior.inclusion == 1) & (scale.slab_powers == 0))
    scores = scan(now.changed(tails=None), sites, others, now.offset)
    precision = 1 / now.slab_variance[own]
    information = np.maximum(scores.pivots[own] - precision, 1e-300)
    gap = scores.scores[own] - scores.pivots[own] * now.slab_mean[own]
    strongest = np.argsort(-(gap**2) / information)[:STRONGEST_COLUMNS]
    grid = scale.grid[::COARSE, None]
    ratios = (information / precision)[strongest] * np.exp(
        2 * scale.slab_powers[own[strongest]] * grid
    )
    factors = ((gap**2 / information)[strongest] * ratios / (1 + ratios) - np.log1p(ratios)) / 2
    factors += np.log(now.model_prior.inclusion[own[strongest]] + 1e-300)
    return float(
        grid[
            (
                scale.log_density[::COARSE]
                + np.logaddexp(logsumexp(factors, axis=1), LOG_WEIGHT_OF_NONE)
            ).argmax(),
            0,
        ]
    )
