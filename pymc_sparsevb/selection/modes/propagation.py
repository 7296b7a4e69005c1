"""Expectation propagation within one model, for where Laplace's method fails.

When the columns separate the rows, each row's likelihood is a wall, and the posterior is the prior
within those walls. Its mode lies in a corner, and says little about its mass or its shape.
Expectation propagation instead matches each row's site to the moments of

    the row's exact likelihood * its cavity,

where the cavity is the Gaussian posterior of the row's predictor without that site.
"""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.selection.linear.cholesky import log_determinant
from pymc_sparsevb.selection.linear.sites import Sites, make_sites
from pymc_sparsevb.selection.linear.subset_search import Subset
from pymc_sparsevb.selection.linear.sweep import fit_submodel
from pymc_sparsevb.selection.problem.regression import Problem

# A log-likelihood is close to a parabola over a predictor with the first posterior variance, and
# far from one with the second. Both are in units of the walls' thickness.
SMOOTH_VARIANCE, WALL_VARIANCE = 0.25, 4.0
HALF_A_DIMENSION = 0.5  # in leverage
FEW_ROWS, FEW_SHARE = 15, 0.2  # so few are outliers, which hardly change the evidence
REACH = 4.0  # in sds of a predictor, within which it can meet a wall
# All the sites move at once, so they must move only part of the way.
MOST_STEPS, DAMPING, TOLERANCE = 60, 0.4, 0.01
NORMAL_NODES = np.linspace(-6, 6, 21)[:, None]  # quadrature nodes under a Normal
WALL_STEPS = np.linspace(0, 1, 20)[:, None]  # and on each side of zero, on a log scale
NEAREST_NODE = 0.3  # to zero; a logit or a probit bends over a range of about 1
LEAST_CAVITY_SHARE = 1e-9  # of a row's precision, where its own site supplies nearly all of it
CAVITY_STRETCH = 1.1  # keeps the cavity's nodes off the posterior's where the two are alike


@dataclass(frozen=True)
class Propagated:
    sites: Sites
    mean: Floats
    log_evidence: float  # without the likelihood's constants


def is_separated(problem: Problem, subset: Subset) -> bool:
    """Whether some effect is held in place only by rows whose predictor it spreads widely.

    Where many small effects spread it together, as in a dense posterior, Laplace's method will do.
    """
    if not problem.likelihood.has_walls or not len(subset.members):
        return False
    columns = problem.columns[subset.members]
    variances = _row_variances(columns, subset.root)
    places, thickness = subset.problem.likelihood.walls
    wide = WALL_VARIANCE * thickness**2
    leverages, is_spread = variances * subset.mode.curvature, variances > wide
    if leverages.sum() < HALF_A_DIMENSION:
        # Newton's method can stop so far inside the walls that no row holds anything.
        distances = np.abs(subset.mode.predictor - places)
        return bool((is_spread & (distances < REACH * np.sqrt(variances))).any())
    held, is_few = (
        leverages[is_spread].sum(),
        is_spread.sum() < min(FEW_ROWS, FEW_SHARE * len(variances)),
    )
    if held < HALF_A_DIMENSION or is_few:
        return False
    squares = columns[:, is_spread] ** 2 @ leverages[is_spread] / held
    return bool((squares * np.vecdot(subset.root, subset.root)).max() > wide / 2)


def propagate(problem: Problem, subset: Subset) -> Propagated:
    """Run expectation propagation within one model.

    It starts from Laplace's sites. The sites' squared norms are for the subset's columns alone.
    """
    short, mode = problem.restrict(subset.members), subset.mode
    sites = make_sites(short, mode.predictor, mode.slope, mode.curvature)
    last, (places, thickness) = np.full(2, np.inf), short.likelihood.walls
    for _ in range(MOST_STEPS):
        fit = fit_submodel(short, sites, np.arange(short.n_columns), short.offset)
        centres = short.offset + fit.mean @ short.columns
        variances = _row_variances(short.columns, fit.root)
        # A row whose predictor is well known is a parabola there, and keeps Laplace's terms.
        terms = np.array([*short.likelihood.derivatives(centres), centres])
        rows = np.flatnonzero(variances > SMOOTH_VARIANCE * thickness**2)
        terms[:, rows] = _match_moments(
            short.likelihood.take(rows),
            centres[rows],
            variances[rows],
            sites.weights[rows],
            sites.shifts[rows],
            (places[rows], thickness),
        )
        values, slopes, weights, centres = terms

        variance, volume = short.slab_variance, log_determinant(fit.root)
        prior = (fit.mean - short.slab_mean) ** 2 / variance + np.log(variance)
        last, before = np.array([values.sum() + (volume - prior.sum()) / 2, volume]), last
        if np.abs(last - before).max() < TOLERANCE:
            break
        matched = make_sites(short, centres, slopes, weights)
        pairs = zip(vars(sites).values(), vars(matched).values(), strict=True)
        sites = Sites(*(old + DAMPING * (new - old) for old, new in pairs))
    return Propagated(sites, fit.mean, float(last[0]))


def _match_moments(
    likelihood: Family,
    mean: Floats,
    variance: Floats,
    weights: Floats,
    shifts: Floats,
    walls: tuple[Floats, float],
) -> Floats:
    """For each row: its term of the log evidence, and its new site's slope, weight and centre.

    The term is what the log-likelihood at the mean would be, if it were a parabola with the same
    integral under the cavity.
    """
    cavity_variance = variance / np.maximum(1 - weights * variance, LEAST_CAVITY_SHARE)
    cavity_mean = mean - cavity_variance * (shifts - weights * mean)
    places, thickness = walls
    nodes = places + thickness * _nodes(
        (mean - places) / thickness,
        variance / thickness**2,
        (cavity_mean - places) / thickness,
        cavity_variance / thickness**2,
    )
    widths = np.gradient(nodes, axis=0) + 1e-300
    log_cavity = np.log(widths) - (nodes - cavity_mean) ** 2 / (2 * cavity_variance)
    values, slopes, _ = likelihood.derivatives(nodes)
    log_integral = np.logaddexp.reduce(log_cavity + values)
    probabilities = np.exp(log_cavity + values - log_integral)
    term = log_integral - np.logaddexp.reduce(log_cavity) + np.log(cavity_variance / variance) / 2
    term += (mean - cavity_mean) ** 2 / (2 * cavity_variance)

    # By Stein's identity, the matched site is the regression of the slope on the predictor.
    centre = (probabilities * nodes).sum(axis=0)
    spread = (probabilities * (nodes - centre) ** 2).sum(axis=0) + 1e-300
    weight = np.maximum(-(probabilities * slopes * (nodes - centre)).sum(axis=0) / spread, 0.0)
    return np.array([term, (probabilities * slopes).sum(axis=0), weight, centre])


def _row_variances(columns: Floats, root: Floats) -> Floats:
    return ((root.T @ columns) ** 2).sum(axis=0) + 1e-12


def _nodes(mean: Floats, variance: Floats, cavity_mean: Floats, cavity_variance: Floats) -> Floats:
    """Quadrature nodes, sorted for each row, that resolve the posterior, the cavity and a wall."""
    reach = np.abs(mean) + NORMAL_NODES.max() * np.sqrt(variance) + 1
    wall = NEAREST_NODE * (reach / NEAREST_NODE) ** WALL_STEPS
    normals = [
        mean + NORMAL_NODES * np.sqrt(variance),
        cavity_mean + CAVITY_STRETCH * NORMAL_NODES * np.sqrt(cavity_variance),
    ]
    return np.sort(np.vstack([*normals, wall, -wall]), axis=0)
