"""Where functions that grow away from a centre reach a given height."""

from collections.abc import Callable

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices

FARTHEST = 1e3  # in lengths of a direction
TOLERANCE = 1e-4  # in a root deviance, far below the contour's Monte Carlo error
BEYOND = 10  # times the farthest, where a function on an endless ray is looked at again
STILL_GROWING = 0.01  # its further change there, as a share of its change so far
MOST_STEPS = 100  # more than bisection would need for any double
PINCHED = 1e-7  # a bracket's width, as a share of its far end, at which the height must be jumping
LEAST_SHARE = 1e-3  # of the bracket, by which a trial keeps off its ends
# Where the far end is this many times the target too high, a trial goes at least this share of the
# way.
STEEP, STEEP_SHARE = 4, 0.2
# Without a bracket the length grows by this power of the shortfall, which overshoots a straight
# line, and within these factors.
GROWTH_POWER, GROWTH_RANGE = 1.5, (1.02, 8)


def random_directions(count: int, dimension: int, rng: np.random.Generator) -> Floats:
    """Uniform on the unit sphere, in opposite pairs."""
    half = rng.standard_normal(((count + 1) // 2, dimension))
    half /= np.linalg.norm(half, axis=1, keepdims=True)
    return np.stack([half, -half], axis=1).reshape(-1, dimension)[:count]


def value_at(
    function: Callable[[Floats], Floats],
    centre: Floats,
    directions: Floats,
    lengths: Floats,
    horizon: float = FARTHEST,
) -> Floats:
    """A function at the ends of rays.

    A ray that passes the horizon is endless, and along it the function either settles or is
    infinite.
    """
    near, far, farther = (
        function(centre + np.minimum(lengths, most)[:, None] * directions)
        for most in (0.0, horizon, BEYOND * horizon)
    )
    with np.errstate(invalid="ignore"):
        growing = np.abs(farther - far) > STILL_GROWING * np.abs(far - near)
        return np.where(
            growing, np.sign(farther - far) * np.inf, np.where(np.isnan(farther), far, farther)
        )


def cross(
    height: Callable[[Floats], Floats],
    centre: Floats,
    directions: Floats,
    targets: Floats | float,
    tolerance: float = TOLERANCE,
) -> Floats:
    """For each direction, an r with height(centre + r * direction) = target, or else infinity."""
    centres = np.broadcast_to(centre, directions.shape)

    def along(rows: Indices, lengths: Floats) -> Floats:
        return height(centres[rows] + lengths[:, None] * directions[rows])

    return cross_each(along, np.broadcast_to(targets, len(directions)), tolerance)


def cross_each(
    height: Callable[[Indices, Floats], Floats], targets: Floats, tolerance: float
) -> Floats:
    """For each row k, an r with height(k, r) = targets[k], or else infinity.

    The height is 0 at r = 0, and best roughly r. Where it jumps past the target, the answer is on
    the near side. This is false position, halving the miss at an end that keeps staying.
    """
    near, far = np.zeros(len(targets)), np.full(len(targets), np.inf)
    below, above, was_above = -targets.astype(float), far.copy(), np.zeros(len(targets), bool)
    lengths, rows = targets.astype(float), np.arange(len(targets))
    for _ in range(MOST_STEPS):
        if not len(rows):
            break
        tried = lengths[rows]
        miss = height(rows, tried) - targets[rows]
        is_above = ~(miss <= 0)
        below[rows[is_above & was_above[rows]]] /= 2
        above[rows[~is_above & ~was_above[rows]]] /= 2
        far[rows[is_above]], above[rows[is_above]] = tried[is_above], miss[is_above]
        near[rows[~is_above]], below[rows[~is_above]] = tried[~is_above], miss[~is_above]
        was_above[rows] = is_above

        low, high = near[rows], far[rows]
        with np.errstate(all="ignore"):
            share = below[rows] / (below[rows] - above[rows])
            share = np.where(
                np.isfinite(above[rows]), np.clip(share, LEAST_SHARE, 1 - LEAST_SHARE), 0.5
            )
            # A steep far end would hold false position back for long.
            share = np.where(
                above[rows] > STEEP * targets[rows], np.maximum(share, STEEP_SHARE), share
            )
            growth = np.clip(
                (targets[rows] / (miss + targets[rows])) ** GROWTH_POWER, *GROWTH_RANGE
            )
            following = np.where(np.isinf(high), low * growth, low + share * (high - low))
        hit, pinched, lost = np.abs(miss) < tolerance, high - low < PINCHED * high, low > FARTHEST
        lengths[rows] = np.select([hit, lost, pinched], [tried, np.inf, low], following)
        rows = rows[~(hit | pinched | lost)]
    return lengths
