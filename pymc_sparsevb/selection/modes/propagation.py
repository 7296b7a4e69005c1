"""Expectation propagation within one model, for where Laplace's method fails.

When the columns separate the rows, each row's likelihood is a wall, and the posterior is the prior
within those walls. Its mode lies in a corner, and says little about its mass or its shape.
Expectation propagation instead matches each row's site to the moments of

    the row's exact likelihood * its cavity,

where the cavity is the Gaussian posterior of the row's predictor without that site.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.covariance import log_determinant
from pymc_sparsevb.selection.engine import Sites, fit_submodel, make_sites
from pymc_sparsevb.selection.problem import Problem
from pymc_sparsevb.selection.search import Subset

# A log-likelihood is far from a parabola over a predictor with this posterior variance.
WALL_VARIANCE = 4.0
# All the sites move at once, so they must move only part of the way.
MOST_STEPS, DAMPING, TOLERANCE = 60, 0.4, 0.01
SCORES = np.linspace(-6, 6, 21)[:, None]  # quadrature nodes under a Normal
WALL_STEPS = np.linspace(0, 1, 20)[:, None]  # and on each side of zero, on a log scale
NEAREST_NODE = 0.3


@dataclass(frozen=True)
class Propagated:
    sites: Sites
    mean: Floats
    log_evidence: float  # without the likelihood's constants


def has_walls(problem: Problem, subset: Subset) -> bool:
    """Whether the rows that hold the effects in place leave their own predictors widely spread."""
    if problem.likelihood.is_quadratic or not len(subset.members):
        return False
    variances = _row_variances(problem.columns[subset.members], subset.root)
    leverages = variances * subset.mode.curvature
    if leverages.sum() < 0.5:
        # Newton's method can stop so far inside the walls that no row holds anything.
        return bool((variances > np.maximum(WALL_VARIANCE, (subset.mode.predictor / 4) ** 2)).any())
    return bool(leverages @ np.log(variances / WALL_VARIANCE) > 0)


def propagate(problem: Problem, subset: Subset) -> Propagated:
    """From Laplace's sites. The sites' squared norms are for the subset's columns alone."""
    short, mode = problem.restrict(subset.members), subset.mode
    sites, members = (
        make_sites(short, mode.predictor, mode.slope, mode.curvature),
        np.arange(short.n_columns),
    )
    last = np.full(2, np.inf)
    for _ in range(MOST_STEPS):
        fit = fit_submodel(short, sites, members, short.offset)
        mean, variance = (
            short.offset + fit.mean @ short.columns,
            _row_variances(short.columns, fit.root),
        )
        cavity_variance = variance / np.maximum(1 - sites.weights * variance, 1e-9)
        cavity_mean = mean - cavity_variance * (sites.shifts - sites.weights * mean)

        nodes = _nodes(mean, variance, cavity_mean, cavity_variance)
        widths = np.gradient(nodes, axis=0) + 1e-300
        log_cavity = np.log(widths) - (nodes - cavity_mean) ** 2 / (2 * cavity_variance)
        values, slopes, _ = short.likelihood.derivatives(nodes)
        log_tilted = logsumexp(log_cavity + values, axis=0)
        chances = np.exp(log_cavity + values - log_tilted)

        # Each row's exact integral under its cavity takes the place of its site's.
        rows = log_tilted - logsumexp(log_cavity, axis=0) + np.log(cavity_variance / variance) / 2
        rows += (mean - cavity_mean) ** 2 / (2 * cavity_variance)
        prior = (fit.mean - short.slab_mean) ** 2 / short.slab_variance + np.log(
            short.slab_variance
        )
        log_evidence = rows.sum() + (log_determinant(fit.root) - prior.sum()) / 2
        last, before = np.array([log_evidence, log_determinant(fit.root)]), last
        if np.abs(last - before).max() < TOLERANCE:
            break

        # By Stein's identity, the matched site is the regression of the slope on the predictor.
        centre = (chances * nodes).sum(axis=0)
        spread = (chances * (nodes - centre) ** 2).sum(axis=0) + 1e-300
        weights = np.maximum(-(chances * slopes * (nodes - centre)).sum(axis=0) / spread, 0.0)
        matched = make_sites(short, centre, (chances * slopes).sum(axis=0), weights)
        pairs = zip(vars(sites).values(), vars(matched).values(), strict=True)
        sites = Sites(*(old + DAMPING * (new - old) for old, new in pairs))
    return Propagated(sites, fit.mean, float(log_evidence))


def _row_variances(columns: Floats, root: Floats) -> Floats:
    return ((root.T @ columns) ** 2).sum(axis=0) + 1e-12


def _nodes(mean: Floats, variance: Floats, cavity_mean: Floats, cavity_variance: Floats) -> Floats:
    """In order down each column. They resolve the posterior, the cavity and a wall at zero."""
    reach = np.abs(mean) + SCORES.max() * np.sqrt(variance) + 1
    wall = NEAREST_NODE * (reach / NEAREST_NODE) ** WALL_STEPS
    normals = [
        mean + SCORES * np.sqrt(variance),
        cavity_mean + 1.1 * SCORES * np.sqrt(cavity_variance),
    ]
    return np.sort(np.vstack([*normals, wall, -wall]), axis=0)
