"""Where functions that grow away from a centre reach a given height."""

from collections.abc import Callable

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices

FARTHEST = 1e3  # in lengths of a direction
TOLERANCE = 1e-4


def random_directions(count: int, dimension: int, rng: np.random.Generator) -> Floats:
    """Uniform on the unit sphere, in opposite pairs."""
    half = rng.standard_normal(((count + 1) // 2, dimension))
    half /= np.linalg.norm(half, axis=1, keepdims=True)
    return np.stack([half, -half], axis=1).reshape(-1, dimension)[:count]


def value_at(
    function: Callable[[Floats], Floats], centre: Floats, directions: Floats, lengths: Floats
) -> Floats:
    """A function at the ends of rays. Along an endless one, it either settles or is infinite."""
    near, far, farther = (
        function(centre + np.minimum(lengths, most)[:, None] * directions)
        for most in (0.0, FARTHEST, 10 * FARTHEST)
    )
    with np.errstate(invalid="ignore"):
        growing = np.abs(farther - far) > 0.01 * np.abs(far - near)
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
    for _ in range(100):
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
            share = np.where(np.isfinite(above[rows]), np.clip(share, 1e-3, 1 - 1e-3), 0.5)
            # A steep far end would hold false position back for long.
            share = np.where(above[rows] > 4 * targets[rows], np.maximum(share, 0.2), share)
            growth = np.clip((targets[rows] / (miss + targets[rows])) ** 1.5, 1.02, 8)
            following = np.where(np.isinf(high), low * growth, low + share * (high - low))
        hit, pinched, lost = np.abs(miss) < tolerance, high - low < 1e-7 * high, low > FARTHEST
        lengths[rows] = np.select([hit, lost, pinched], [tried, np.inf, low], following)
        rows = rows[~(hit | pinched | lost)]
    return lengths
