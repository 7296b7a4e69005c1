"""Suprema of a contour over a set, and of a function over a cut.

A cloud of points gives the starts, and an optimiser the answer: the cloud alone would understate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from pymc_sparsevb.arrays import Array, Floats, Indices, in_pieces
from pymc_sparsevb.possibilistic.contours.cuts import Contour, cut_ends, line
from pymc_sparsevb.possibilistic.contours.quantile_gp import radius_of
from pymc_sparsevb.possibilistic.likelihoods.problem import differences
from pymc_sparsevb.possibilistic.optimise.level_sets import (
    Quantity,
    maximise_on_level,
    move_to_level,
)
from pymc_sparsevb.possibilistic.optimise.rays import FARTHEST, cross, random_directions, value_at

Function = Callable[[Floats], Floats]

CLOUD = 400  # points
# For differences, in standard errors; wide enough to bridge the interpolant's small kinks.
STEP = 2e-3
NEIGHBOURS = 24  # tried around a smooth optimum where the contour jumps
CLOUD_LEVELS = ndtr(np.linspace(2.5, -3.5, CLOUD))  # of its points, from 0.99 down to 0.0002
NEIGHBOUR_SCATTER = 0.3  # in standard errors
ON_BOUND = 1e-6  # in standard errors: a search ends this close to a hypothesis's edge
CERTAIN = 1 - 1e-9  # a possibility that is 1 but for rounding
# An upper expectation integrates over radii up to this, with so many nodes in one dimension, where
# they are cheap, and in more.
LARGEST_RADIUS, LINE_NODES, SPACE_NODES = 4.5, 100, 24
# The top of a cut is sought this many times. A search that gains less than the first multiple of
# the function's spread has ended, and one that gains more than the second is running off to
# infinity.
MOST_SEARCHES, SMALL_GAIN, RUNAWAY_GAIN = 4, 0.01, 100
WAY_BACK = np.append(1, np.geomspace(0.999, 1e-4, 30))  # shares of a search's way, longest first
RADIUS_SLACK, LEVEL_SLACK = 1e-3, 0.99  # a point this near to the cut counts as in it
# A segment is zoomed this many times on its steepest eighth. A continuous function's rise there
# vanishes, and a pole's grows beyond this multiple of the function's range.
POLE_ZOOMS, POLE_POINTS, POLE_RISE = 8, 9, 100
PREFERENCE = 0.2  # the weight of a start's log possibility, beside its squared distance
CLIMB_TOLERANCE = 1e-5  # in half the squared radius
SLSQP_OPTIONS = {"ftol": 1e-6, "maxiter": 60}  # it is restarted, so a run may be short
FAR, HUGE = 1e9, 1e6  # these stand in for infinity: in a distance, and in what SLSQP is given
ENTRIES_AT_ONCE = 10**6


@dataclass(frozen=True)
class Suprema:
    """A contour, with the cloud from which its questions start."""

    contour: Contour

    @property
    def centre(self) -> Floats:
        return self.contour.statistic.centre

    @property
    def root(self) -> Floats:
        return self.contour.statistic.root

    @cached_property
    def cloud(self) -> Floats:
        """Points all over the cuts, and at the other maxima, which rays from the centre miss."""
        dimension, rivals = len(self.centre), self.contour.statistic.rival_points
        if dimension == 1:
            return np.vstack([line(self.contour, CLOUD * (3 if self.contour.jumps else 1)), rivals])
        directions = random_directions(CLOUD, dimension, np.random.default_rng(0)) @ self.root.T
        radii = radius_of(CLOUD_LEVELS, dimension)
        lengths = cross(self.contour.radius, self.centre, directions, radii)
        lengths = np.where(np.isfinite(lengths), lengths, np.geomspace(1, FARTHEST, CLOUD))
        rays = self.centre + lengths[:, None] * directions
        return np.vstack([self.centre, rays, rivals])

    @cached_property
    def horizon(self) -> float:
        """In standard errors, a distance that is well beyond every maximum."""
        offsets = np.linalg.solve(self.root, (self.contour.statistic.rival_points - self.centre).T)
        return FARTHEST + 2 * np.linalg.norm(offsets, axis=0).max(initial=0.0)

    @cached_property
    def possibilities(self) -> Floats:
        return self.contour(self.cloud)

    def marginal(self, quantity: Quantity, targets: Floats) -> tuple[Floats, Floats]:
        """sup {contour(point) : quantity(point) = target} for each target, and where it is."""
        if quantity.coordinates is not None and len(quantity.coordinates) == len(self.centre):
            points = move_to_level(quantity, np.zeros(targets.shape), targets, self.root)
            return self.contour(points), points
        # The cloud's nearest point may lie on another branch, such as the far side of a pole.
        starts = [np.tile(self.centre, (len(targets), 1)), self._nearest(quantity, targets)]
        points = move_to_level(
            quantity, np.concatenate(starts), np.tile(targets, (2, 1)), self.root
        )
        found = np.flatnonzero(np.isfinite(points).all(axis=1))
        if targets.shape[1] < len(self.centre) and len(found):
            climbed = self._climb(quantity, points[found])
            points[found] = np.where(np.isnan(climbed), points[found], climbed)
        candidates = list(points.reshape(2, len(targets), -1))
        if self.contour.jumps and targets.shape[1] < len(self.centre):
            offsets = np.random.default_rng(0).normal(
                0, NEIGHBOUR_SCATTER, (NEIGHBOURS, len(self.centre))
            )
            moved = (candidates[0] + offset for offset in offsets @ self.root.T)
            candidates += [move_to_level(quantity, each, targets, self.root) for each in moved]
        points = np.concatenate(candidates)
        possibilities = self.contour(points).reshape(len(candidates), -1)
        return possibilities.max(axis=0), points[
            possibilities.argmax(axis=0) * len(targets) + np.arange(len(targets))
        ]

    def possibility(self, quantity: Quantity, lower: Floats, upper: Floats) -> float:
        """sup {contour(point) : lower <= quantity(point) <= upper}."""
        values = quantity.function(self.cloud)
        slack = ON_BOUND * self.spread(quantity.function)

        def allowed(values: Floats) -> Array:
            return np.asarray(np.all((values >= lower - slack) & (values <= upper + slack), axis=1))

        at_centre = quantity.function(self.centre[None])
        if allowed(at_centre)[0] and self.contour(self.centre[None])[0] > CERTAIN:
            return 1.0
        scores = np.where(allowed(values), self.possibilities, 0.0)
        # First the bounds that the centre breaks are taken as equations.
        broken = np.flatnonzero(((at_centre < lower) | (at_centre > upper) | (lower == upper))[0])
        best, starts = scores.max(), [self.cloud[scores.argmax()]] if scores.any() else []
        if len(broken):
            targets = np.clip(at_centre, lower, upper)[:, broken]
            possibility_there, point = self.marginal(quantity.part(broken), targets)
            best = max(best, possibility_there[0] * allowed(quantity.function(point))[0])
            starts.append(point[0] if np.isfinite(point).all() else self.centre)
        if len(self.centre) == 1 and len(lower) > 1:
            return float(max(best, *self._at_bounds(quantity, lower, upper, allowed)))
        if len(self.centre) > 1 and (lower < upper).any():
            for start in starts:
                point = self._minimise(self._deviance, quantity.function, lower, upper, start)[0]
                best = max(best, self.contour(point)[0] * allowed(quantity.function(point))[0])
        return float(best)

    def largest(self, function: Function, levels: Floats) -> Floats:
        """sup {function(point) : contour(point) >= level}, for levels in decreasing order."""
        dimension, values = len(self.centre), function(self.cloud)
        values = np.where(np.isnan(values), -np.inf, values)
        scores = np.where(self.possibilities >= levels[:, None], values, -np.inf)
        if dimension == 1:
            return np.fmax.reduce([scores.max(axis=1), *self.at_ends(function, levels)])
        tops = [self._top_of_cut(function, *pair) for pair in zip(levels, scores, strict=True)]
        offsets, inner = np.array([point for point, _ in tops]) - self.centre, [v for _, v in tops]
        # The ray through each optimum ends on the contour itself, with any jumps.
        lengths = np.linalg.norm(np.linalg.solve(self.root, offsets.T), axis=0)
        directions = offsets / np.maximum(lengths, 1e-9)[:, None]
        lengths = cut_ends(self.contour, directions, levels)
        ends = value_at(function, self.centre, directions, lengths, self.horizon)
        return np.maximum.accumulate(np.fmax(np.maximum(scores.max(axis=1), inner), ends))

    def at_ends(self, function: Function, levels: Floats) -> Floats:
        """A function's values at the two ends of each cut, for a contour of one dimension."""
        directions = np.repeat([-self.root[0], self.root[0]], len(levels), axis=0)
        lengths = cut_ends(self.contour, directions, np.tile(levels, 2))
        return value_at(function, self.centre, directions, lengths, self.horizon).reshape(2, -1)

    def upper_expectation(self, loss: Function) -> float:
        """The integral over s of the largest loss in the cut at s."""
        # With s = 2 Phi(-r) the integrand is smooth, and light in the tail.
        nodes, weights = np.polynomial.legendre.leggauss(
            LINE_NODES if len(self.centre) == 1 else SPACE_NODES
        )
        radii = (nodes + 1) * (LARGEST_RADIUS / 2)
        weights = weights * np.exp(-(radii**2) / 2)
        return float(self.largest(loss, 2 * ndtr(-radii)) @ weights / weights.sum())

    def _top_of_cut(self, function: Function, level: float, scores: Floats) -> tuple[Floats, float]:
        """The best point and its value, which is infinite if search after search keeps gaining."""
        scale = self.spread(lambda points: function(points)[:, None])[0]
        radius = radius_of(np.array([level]), len(self.centre))
        best = self.cloud[scores.argmax() if np.isfinite(scores).any() else 0]
        if self._has_pole(function, level, scores):
            return best, np.inf
        value = function(best[None])[0]
        for _ in range(MOST_SEARCHES):
            point, converged = self._minimise(
                lambda points: -function(points) / scale,
                lambda points: self.contour.radius(points)[:, None],
                np.array([-np.inf]),
                radius,
                best,
            )
            # A search that failed may have ended outside the cut.
            way = best + WAY_BACK[:, None] * (point - best)
            point = way[(self.contour.radius(way) <= radius + RADIUS_SLACK).argmax()]
            gain = function(point[None])[0] - value
            if gain > 0:
                best, value = point, value + gain
            if not gain > SMALL_GAIN * scale or (converged and gain < RUNAWAY_GAIN * scale):
                return best, value if self.contour(best[None])[0] > LEVEL_SLACK * level else -np.inf
        return best, np.inf

    def _at_bounds(
        self, quantity: Quantity, lower: Floats, upper: Floats, allowed: Function
    ) -> list[float]:
        possibilities = [0.0]
        for entry, bounds in enumerate(np.column_stack([lower, upper])):
            for bound in bounds[np.isfinite(bounds)]:
                possibility_there, point = self.marginal(
                    quantity.part(np.array([entry])), np.array([[bound]])
                )
                possibilities.append(possibility_there[0] * allowed(quantity.function(point))[0])
        return possibilities

    def _deviance(self, points: Floats) -> Floats:
        return self.contour.radius(points) ** 2 / 2

    def spread(self, function: Function) -> Floats:
        """How much each of a function's values changes over a standard error."""
        steps = self.centre + np.concatenate([self.root.T, -self.root.T])
        changes = np.abs(np.nan_to_num(function(steps) - function(self.centre[None])))
        # One side may be near a pole, or else on a plateau.
        side = np.max if self.contour.statistic.maximum.estimate.unattained.any() else np.min
        spread = side(changes.reshape(2, len(self.centre), -1), axis=0).max(axis=0)
        return np.where(spread > 0, spread, 1.0)

    def _has_pole(self, function: Function, level: float, scores: Floats) -> bool:
        """Whether the function blows up between its extremes in the cut, as a ratio can."""
        inside = np.flatnonzero(np.isfinite(scores))
        if len(inside) < 2:
            return False
        ends = self.cloud[inside[[scores[inside].argmin(), scores[inside].argmax()]]]
        for _ in range(POLE_ZOOMS):
            way = np.linspace(ends[0], ends[1], POLE_POINTS)
            jumps = np.abs(np.diff(function(way)))
            ends = way[jumps.argmax() :][:2]
        return bool(
            jumps.max() > POLE_RISE * np.ptp(scores[inside]) and self.contour(ends)[0] >= level
        )

    def _nearest(self, quantity: Quantity, targets: Floats) -> Floats:
        spread = self.spread(quantity.function)
        values = np.nan_to_num(quantity.function(self.cloud) / spread, nan=FAR).clip(-FAR, FAR)
        scaled = np.nan_to_num(targets / spread).clip(-FAR, FAR)
        costs = (
            (values**2).sum(axis=1)
            - 2 * scaled @ values.T
            - PREFERENCE * np.log(self.possibilities + 1e-12)
        )
        return self.cloud[costs.argmin(axis=1)]

    def _climb(self, quantity: Quantity, starts: Floats) -> Floats:
        inverse_root = np.linalg.inv(self.root)

        def objective(points: Floats, rows: Indices) -> tuple[Floats, Floats]:
            pieces = in_pieces(points, ENTRIES_AT_ONCE // points.shape[1] ** 2)
            steps = STEP * self.root.T
            slopes = np.vstack([differences(self._deviance, each, steps) for each in pieces]) / STEP
            with np.errstate(invalid="ignore"):
                return -self._deviance(points), -slopes @ inverse_root

        factors = np.broadcast_to(self.root, (len(starts), *self.root.shape))
        owners, offset = np.arange(len(starts)), np.zeros(len(self.centre))
        return maximise_on_level(
            objective, quantity, starts, factors, owners, offset, CLIMB_TOLERANCE
        ).points

    def _minimise(
        self, function: Function, bounded: Function, lower: Floats, upper: Floats, start: Floats
    ) -> tuple[Floats, bool]:
        """Minimise by SLSQP, in standard errors, subject to lower <= bounded(point) <= upper."""
        from scipy.optimize import minimize  # slow to import

        spread, equal = self.spread(bounded), lower == upper

        def gaps(points: Floats) -> Floats:
            values = bounded(points)
            with np.errstate(invalid="ignore"):
                return np.hstack([(values - lower) / spread, (upper - values) / spread])

        def wrap(function: Function, columns: Indices | None = None) -> dict[str, Callable]:
            def tame(points: Floats) -> Floats:
                values = function(points) if columns is None else function(points)[:, columns]
                return np.nan_to_num(values, nan=HUGE if columns is None else -HUGE).clip(
                    -HUGE, HUGE
                )

            return {
                "fun": lambda z: tame((start + self.root @ z)[None])[0],
                "jac": lambda z: np.ascontiguousarray(
                    differences(tame, (start + self.root @ z)[None], STEP * self.root.T)[0] / STEP
                ),
            }

        ranged = np.flatnonzero(np.isfinite([lower, upper]) & ~equal)
        kinds = {"eq": np.flatnonzero(equal), "ineq": ranged}
        constraints = [{"type": kind, **wrap(gaps, at)} for kind, at in kinds.items() if len(at)]
        found = minimize(
            x0=np.zeros(len(start)),
            method="SLSQP",
            constraints=constraints,
            options=SLSQP_OPTIONS,
            **wrap(function),
        )
        return (start + self.root @ found.x)[None], bool(found.success)
