"""Match the Normals that stand in for exact priors to the posterior.

They start as the priors' own middles. But the data may press an effect against a bound, or far into
a tail, and every move proposed under such a stand-in would be refused. Expectation propagation
gives the Normal with which the effect has its true posterior mean and variance.
"""

import numpy as np
from scipy.special import softmax

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.linear.sites import sites_for
from pymc_sparsevb.selection.linear.sweep import scan_at
from pymc_sparsevb.selection.modes.search import PosteriorMode, find_modes
from pymc_sparsevb.selection.problem.exact_priors import NO_SCALE
from pymc_sparsevb.selection.problem.regression import Problem

MOST_TURNS = 6
# A stand-in is kept if it puts the mean within so many sds, and the log of the sd this close.
CLOSE_MEAN, CLOSE_LOG_SD = 0.5, 0.4
NODES = np.linspace(-8, 8, 161)  # in sds, about the likelihood's peak and about the posterior's
FLATTEST = 1e-3  # a stand-in's precision, as a share of its first, where the prior is convex


def match_stand_ins(
    problem: Problem, modes: list[PosteriorMode], rng: np.random.Generator
) -> tuple[Problem, list[PosteriorMode]]:
    """The same posterior with stand-ins that suit its best mode, and the modes under those."""
    if (priors := problem.exact_priors) is None:
        return problem, modes
    # The cutpoints' shift has several priors, and keeps its stand-in.
    own = np.flatnonzero(~np.isin(priors.columns, priors.columns[priors.scales != NO_SCALE]))
    points = np.arange(priors.densities.shape[1])
    least = FLATTEST * priors.stand_in_precisions
    for _ in range(MOST_TURNS):
        here = scan_at(problem, modes[0].position, sites_for(problem, modes[0]))
        means, precisions = priors.stand_in_means.copy(), priors.stand_in_precisions.copy()
        for entry in own.tolist():
            mean, precision = (
                here.scores[priors.columns[entry]],
                -1 / here.pivots[priors.columns[entry]],
            )
            information = max(precision - precisions[entry], 0.0)
            slope = precisions[entry] * (mean - means[entry])  # the likelihood's, at the mean
            grid = priors.effects_at(entry, points, modes[0].position.log_scales) - mean
            shift, sd = _tilted(grid, priors.densities[entry], slope, information, precision**-0.5)
            if abs(shift) > CLOSE_MEAN * sd or abs(np.log(sd**2 * precision)) > 2 * CLOSE_LOG_SD:
                precisions[entry] = max(sd**-2 - information, least[entry])
                means[entry] = mean + shift + (information * shift - slope) / precisions[entry]
        if np.array_equal(means, priors.stand_in_means):
            break
        priors = priors._replace(stand_in_means=means, stand_in_precisions=precisions)
        mean, variance = problem.slab_mean.copy(), problem.slab_variance.copy()
        mean[priors.columns[own]], variance[priors.columns[own]] = means[own], 1 / precisions[own]
        problem = problem.changed(slab_mean=mean, slab_variance=variance, exact_priors=priors)
        modes = find_modes(problem, modes[0].position, rng)
    return problem, modes


def _tilted(
    grid: Floats, log_prior: Floats, slope: float, information: float, sd: float
) -> tuple[float, float]:
    """The mean and sd of x, under the prior times exp(slope * x - information * x^2 / 2)."""
    order = np.argsort(grid)
    grid, log_prior = grid[order], log_prior[order]
    points, centre = grid, slope / max(information, FLATTEST / sd**2)
    # The table may be far coarser than the likelihood, so each pass adds nodes where the mass is.
    for _ in range(MOST_TURNS):
        points = np.union1d(points, np.clip(centre + sd * NODES, grid[0], grid[-1]))
        logs = np.interp(points, grid, log_prior) + points * (slope - information * points / 2)
        widths = np.gradient(points)
        shares = softmax(logs + np.log(widths))
        centre = float(shares @ points)
        sd = float(np.sqrt(shares @ ((points - centre) ** 2 + widths**2 / 12)))
    return centre, sd
