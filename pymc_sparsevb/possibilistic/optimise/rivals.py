"""Other local maxima of the real data's likelihood.

A confidence set has a piece around each maximum that is nearly as high as the best, as with
clusters of heavy-tailed data or a parameter whose sign is open. No search from the estimate can see
across the valleys between them, so they are found once, and every later search starts from them
too.
"""

from dataclasses import replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.possibilistic.optimise.maximum import Maximum, climb_from
from pymc_sparsevb.possibilistic.optimise.rays import random_directions

STARTS, DISTANCES = 48, (2, 1e4)  # in random directions, over this range of standard errors
# Beyond this deviance, plus this much for each dimension, a possibility is below any level in use.
NEGLIGIBLE, NEGLIGIBLE_EACH = 30, 2
MOST_RIVALS = 8  # each is one more start for every profile of the real data
# Two maxima are distinct if the deviance rises this far above both, at these shares of the way.
VALLEY_DEPTH, WAY = 1.0, np.linspace(0, 1, 11)[:, None]


def with_rivals(maximum: Maximum) -> Maximum:
    """The same maximum, with any others. They are the same on every call."""
    problem, estimate = maximum.problem, maximum.estimate
    if problem.likelihood.traits.unimodal:
        return maximum
    directions = random_directions(STARTS, problem.dimension, np.random.default_rng(0))
    offsets = np.geomspace(*DISTANCES, STARTS)[:, None] * directions @ estimate.root.T
    # A symmetric model has a twin on the far side of its start, however many standard errors away.
    mirrored = np.diag(2 * (problem.start - estimate.point))
    offsets = np.vstack([offsets, mirrored, mirrored.sum(axis=0)])

    ends = maximum.within_limits(climb_from(maximum, offsets))
    deviances, found = maximum.deviance(ends), [estimate.point]
    matter = np.flatnonzero(deviances < NEGLIGIBLE + NEGLIGIBLE_EACH * problem.dimension)
    ends = ends[matter[np.argsort(deviances[matter])]]
    while len(ends := ends[_is_beyond_a_valley(maximum, found[-1], ends)]):
        found.append(ends[0])
    return replace(maximum, rivals=tuple(found[1:][:MOST_RIVALS]))


def _is_beyond_a_valley(maximum: Maximum, origin: Floats, ends: Floats) -> Flags:
    points = origin + WAY[..., None] * (ends - origin)
    deviances = maximum.deviance(points.reshape(-1, len(origin))).reshape(len(WAY), len(ends))
    return deviances.max(axis=0) > np.maximum(deviances[0], deviances[-1]) + VALLEY_DEPTH
