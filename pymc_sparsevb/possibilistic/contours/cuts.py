"""What the questions need of any contour, where its cuts end, and draws from within it.

The cut at level a is the set where the contour is at least a: a confidence set with coverage 1 - a.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.possibilistic.contours.quantile_gp import radius_of
from pymc_sparsevb.possibilistic.contours.statistic import Statistic
from pymc_sparsevb.possibilistic.optimise.level_sets import move_to_level
from pymc_sparsevb.possibilistic.optimise.rays import FARTHEST, cross, random_directions

# To see if a contour rises to its level again, it is tried on a grid of multiples of the first
# crossing: densely near that, and three times as densely if it jumps. In one dimension the grid
# goes on, sparsely, to the far multiples, then over all the range where the deviance is modest, and
# out to the end of the ray.
NEAR_MULTIPLES, NEAR_POINTS, JUMPY_POINTS = (0.6, 1.6), 21, 61
FAR_MULTIPLES = np.geomspace(1.7, 8, 16)
MODEST_SHARES, MODEST_REACH = np.linspace(0.03, 1, 30), 30  # the second is in standard errors
TAIL_START, TAIL_POINTS = 1.1, 12
ZOOMS, ZOOM_POINTS = 4, 12  # the last crossing is then located on ever finer grids
NEGLIGIBLE = 1e-5  # a possibility
MOST_REDRAWS = 20  # of a direction; a draw that still finds no end stays at the centre
LINE_POINTS, LARGEST_RADIUS = 400, 10.0  # for inverting a contour of one dimension
PATH_KNOTS = 41  # at which the best nuisance values are found, to interpolate between


class Contour(Protocol):
    @property
    def statistic(self) -> Statistic: ...

    @property
    def jumps(self) -> bool:
        """Whether the contour differs from the smooth one that `radius` describes."""

    def radius(self, points: Floats) -> Floats:
        """r with P(chi-square > r^2) = contour, which is fit for root finding and optimising."""

    def __call__(self, points: Floats) -> Floats: ...


def cut_ends(
    contour: Contour,
    directions: Floats,
    levels: Floats | float,
    centre: Floats | None = None,
    locate: Callable[[Floats], Floats] = lambda points: points,
) -> Floats:
    """How far along each direction the contour last reaches its level; infinity if it never falls.

    The rays may run in other coordinates, from `centre`, which `locate` turns into points.
    """
    dimension = len(contour.statistic.centre)
    rivals = (
        contour.statistic.rival_points if centre is None else contour.statistic.rival_points[:0]
    )
    centre = contour.statistic.centre if centre is None else centre
    levels = np.broadcast_to(levels, len(directions))

    def radius(places: Floats) -> Floats:
        return contour.radius(locate(places))

    lengths = cross(radius, centre, directions, radius_of(levels, dimension))
    rows = np.flatnonzero(np.isfinite(lengths))
    if not len(rows) or (not contour.jumps and dimension > 1):
        return lengths
    # A contour that jumps, or has a second maximum, can rise to the level again.
    near = np.linspace(*NEAR_MULTIPLES, JUMPY_POINTS if contour.jumps else NEAR_POINTS)
    far = FAR_MULTIPLES if dimension == 1 else np.empty(0)
    grid, every = lengths[rows, None] * np.concatenate([[0], near, far]), np.arange(len(rows))
    if dimension == 1:
        # The contour's first dip can come long before the deviance is large.
        def root_deviance(places: Floats) -> Floats:
            return np.sqrt(contour.statistic.best_given(locate(places))[0])

        wide = cross(root_deviance, centre, directions[rows], radius_of(levels[rows], 1) + 1)
        wide = (
            np.minimum(wide, MODEST_REACH + FAR_MULTIPLES[-1] * lengths[rows])[:, None]
            * MODEST_SHARES
        )
        to_rivals = np.maximum((rivals - centre).T / directions[rows], 0.0)
        grid = np.sort(np.hstack([grid, wide, to_rivals]))
        tail = np.geomspace(TAIL_START * grid[:, -1], FARTHEST + 2 * grid[:, -1], TAIL_POINTS)
        grid = np.hstack([grid, tail.T])
    for attempt in range(ZOOMS):
        places = centre + grid[..., None] * directions[rows, None]
        possibilities = contour(locate(places.reshape(-1, len(centre)))).reshape(grid.shape)
        inside = possibilities >= levels[rows, None]
        if not attempt:
            endless = inside[:, -1] & (dimension == 1)
        inside[:, 0], inside[:, -1] = True, False
        last = grid.shape[1] - 1 - inside[:, ::-1].argmax(axis=1)
        low, high = grid[every, last], grid[every, last + 1]
        if not contour.jumps and ((low <= lengths[rows]) & (lengths[rows] <= high)).all():
            return lengths
        grid = np.linspace(low, high, ZOOM_POINTS, axis=1)
    lengths[rows] = np.where(endless, np.inf, low)
    return lengths


def line(contour: Contour, count: int) -> Floats:
    """Points in order along a contour of one dimension, out to where it is negligible."""
    statistic = contour.statistic
    sides = np.array([[-1.0], [1.0]]) * np.abs(statistic.root)
    ends = np.minimum(cut_ends(contour, sides, NEGLIGIBLE), FARTHEST)
    left, right = (np.sinh(np.linspace(0, np.arcsinh(end), count // 2)) for end in ends)
    return statistic.centre + np.concatenate(
        [left[:0:-1, None] * sides[0], right[:, None] * sides[1]]
    )


def draw_inner(contour: Contour, count: int, rng: np.random.Generator) -> Floats:
    """Draws whose contour is uniform, so that the cut at level a has probability 1 - a.

    Each lies in a random direction. Where the contour never falls that far, another is tried.
    """
    statistic, dimension = contour.statistic, len(contour.statistic.centre)
    radii = np.sqrt(rng.chisquare(dimension, count))
    if dimension == 1:
        return _draw_on_line(contour, radii * rng.choice([-1.0, 1.0], count))
    points, rows = np.tile(statistic.centre, (count, 1)), np.arange(count)
    for _ in range(MOST_REDRAWS):
        directions = rng.permutation(random_directions(2 * len(rows), dimension, rng)[::2])
        directions = directions @ statistic.root.T
        lengths = cross(contour.radius, statistic.centre, directions, radii[rows])
        found = np.isfinite(lengths)
        points[rows[found]] += lengths[found, None] * directions[found]
        if not len(rows := rows[~found]):
            break
    return points


def _draw_on_line(contour: Contour, signed_radii: Floats) -> Floats:
    grid, radii = line(contour, LINE_POINTS), np.abs(signed_radii)
    possibilities, middle = np.minimum(contour.radius(grid), LARGEST_RADIUS), len(grid) // 2
    left, right = (
        np.interp(radii, np.maximum.accumulate(possibilities[side]), grid[side, 0], right=np.nan)
        for side in (slice(middle, None, -1), slice(middle, None))
    )
    chosen, other = np.where(signed_radii < 0, [left, right], [right, left])
    return np.nan_to_num(np.where(np.isnan(chosen), other, chosen), nan=grid[middle, 0])[:, None]


def complete(statistic: Statistic, points: Floats, rng: np.random.Generator) -> Floats:
    """Whole parameters for draws of a profile, with Normal nuisance values around the best."""
    if statistic.interest is None:
        return statistic.maximum.within_limits(points)
    root = statistic.maximum.estimate.root
    if points.shape[1] == 1:
        # The best values change smoothly, so a few of them give the rest.
        knots = np.quantile(points, np.linspace(0, 1, PATH_KNOTS), axis=0)
        path = statistic.best_given(knots)[1]
        best = np.column_stack([np.interp(points[:, 0], knots[:, 0], each) for each in path.T])
        best = move_to_level(statistic.interest, best, points, root)
    else:
        best = statistic.best_given(points)[1]
    best = np.where(np.isnan(best), statistic.maximum.estimate.point, best)
    return statistic.shifted(best, rng.standard_normal(best.shape) @ root.T)
