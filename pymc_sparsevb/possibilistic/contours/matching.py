"""Algorithms 1 and 2 of Cella and Martin: tune xi so that a family matches the cut at alpha.

mass:      Q_xi{contour > alpha} = 1 - alpha
boundary:  for each axis, the larger contour at the ellipsoid's two ends is alpha
"""

from collections.abc import Callable
from functools import cache
from itertools import count

import numpy as np
from scipy.special import chdtr, gammaincinv

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.possibilistic.contours.cuts import Contour, cut_ends
from pymc_sparsevb.possibilistic.contours.parametric import (
    DirichletContour,
    GaussianContour,
    ParametricContour,
    with_xi,
)
from pymc_sparsevb.possibilistic.contours.quantile_gp import radius_of
from pymc_sparsevb.possibilistic.contours.simulation import Simulator, exact_contour
from pymc_sparsevb.possibilistic.optimise.rays import random_directions

PUBLISHED_DRAWS, PUBLISHED_SIMULATIONS, PUBLISHED_CHANGE = 200, 200, 0.005
QUASI_DRAWS, DIRECTIONS = 4096, 512  # for the mass in a cut: of a Dirichlet, and of a Gaussian
# The root is sought first in the near range of log xi, where it nearly always is, and to this
# precision, which is that of the contour.
NEAR_RANGE, FAR_RANGE, XI_TOLERANCE = 0.3, 6.0, 4e-3
MOST_SHRINKAGE = 10  # of xi in one step, which must not make it negative


def match_mass(
    family: ParametricContour, contour: Contour, alpha: float, rng: np.random.Generator
) -> ParametricContour:
    """The root of Algorithm 1's equation, on a contour that has been estimated once."""
    from scipy.optimize import brentq  # these two are slow to import
    from scipy.stats.qmc import Sobol

    if isinstance(family, DirichletContour):
        uniforms = Sobol(len(family.counts), seed=rng).random(QUASI_DRAWS)

        def mass(xi: float) -> float:
            draws = gammaincinv(xi * family.counts, uniforms) + 1e-300
            points = family.chart.locate(draws / draws.sum(axis=1, keepdims=True))
            return float(np.mean(contour(points) > alpha))

    else:
        dimension = family.axes.shape[1]
        directions = random_directions(2 if dimension == 1 else DIRECTIONS, dimension, rng)
        ends = _ends(family, contour, directions, alpha)

        def mass(xi: float) -> float:
            return float(chdtr(dimension, (ends / xi) ** 2).mean())

    @cache
    def excess(log_xi: float) -> float:
        return mass(np.exp(log_xi)) - (1 - alpha)

    reach = NEAR_RANGE if excess(-NEAR_RANGE) * excess(NEAR_RANGE) < 0 else FAR_RANGE
    log_xi = brentq(excess, -reach, reach, xtol=XI_TOLERANCE)
    return with_xi(family, np.exp(log_xi))


def match_boundary(family: GaussianContour, contour: Contour, alpha: float) -> ParametricContour:
    """The root of Algorithm 2's equations, on a contour that has been estimated once."""
    axes = np.eye(family.axes.shape[1])
    ends = _ends(family, contour, np.concatenate([axes, -axes]), alpha)
    return with_xi(family, ends.reshape(2, -1).max(axis=0) / radius_of(alpha, len(axes)))


def published_mass(
    family: ParametricContour, alpha: float, simulations: int, simulator: Simulator
) -> ParametricContour:
    def excess(family: ParametricContour) -> Floats:
        points = family.draw(PUBLISHED_DRAWS, simulator.rng)
        inside = exact_contour(family.statistic, points, simulations, simulator) > alpha
        # A larger xi narrows a Dirichlet.
        return np.asarray(inside.mean() - (1 - alpha)) * (
            -1 if isinstance(family, DirichletContour) else 1
        )

    return _robbins_monro(family, excess)


def published_boundary(
    family: GaussianContour, alpha: float, simulations: int, simulator: Simulator
) -> ParametricContour:
    dimension = family.axes.shape[1]

    def excess(current: ParametricContour) -> Floats:
        offsets = (family.axes * current.xi * radius_of(alpha, dimension)).T
        points = family.chart.locate(family.centre + np.concatenate([offsets, -offsets]))
        contour = exact_contour(family.statistic, points, simulations, simulator)
        return contour.reshape(2, -1).max(axis=0) - alpha

    return _robbins_monro(with_xi(family, np.ones(dimension)), excess)


def _robbins_monro(
    family: ParametricContour, excess: Callable[[ParametricContour], Floats]
) -> ParametricContour:
    """xi += 2 excess / (1 + t), until the change is small. That can be long before the root."""
    for iteration in count(1):
        change = 2 / (1 + iteration) * excess(family)
        family = with_xi(family, np.maximum(family.xi + change, family.xi / MOST_SHRINKAGE))
        if np.abs(change).max() < PUBLISHED_CHANGE:
            break
    return family


def _ends(family: GaussianContour, contour: Contour, directions: Floats, alpha: float) -> Floats:
    ends = cut_ends(contour, directions @ family.axes.T, alpha, family.centre, family.chart.locate)
    if np.isinf(ends).any():
        raise UnsupportedModelError(
            f"The {100 * (1 - alpha):g}% confidence set is unbounded, so no ellipsoid matches it. "
            'Use method="stitched", or scale="declared" if it reaches a parameter\'s bound.'
        )
    return ends
