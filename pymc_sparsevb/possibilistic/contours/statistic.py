"""The deviance of the real data, and of simulated data, at values of what is being inferred.

    joint:    T(x, theta) = 2 [sup l_x - l_x(theta)]
    profile:  T(x, phi)   = 2 [sup l_x - sup {l_x(theta) : g(theta) = phi}]

Here a point is a value of theta or of phi, and a truth is a theta to simulate from.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.possibilistic.contours.lasso import Standardiser
from pymc_sparsevb.possibilistic.likelihoods.problem import Data
from pymc_sparsevb.possibilistic.optimise.lbfgs import Maxima, maximise
from pymc_sparsevb.possibilistic.optimise.level_sets import (
    Quantity,
    maximise_on_level,
    move_to_level,
    square_root,
)
from pymc_sparsevb.possibilistic.optimise.maximum import REACH, Maximum, metric_of
from pymc_sparsevb.possibilistic.optimise.rays import cross_each, random_directions

# In log-likelihood. A refit adds the gain that it still expects, so its error is far smaller.
REFIT_TOLERANCE = 1e-3
# Discrete data sets tie with the real one, and a tie must count.
TIGHT_TOLERANCE, TIE = 1e-8, 1e-5
RIDGE_ROOM = 3.0  # in a log or logit
PLAUSIBLE = 1.645  # the root deviance by which nuisance values may fall short of the best
LONGEST_SHIFT = 8.0  # as a multiple of that at the estimate
# In standard errors: further starts lie this far from the first, in opposite pairs.
RESTART_DISTANCES = np.repeat([3.0, 8.0, 1.5, 5.0, 14.0, 2.2, 25.0, 4.0, 6.5, 11.0], 2)
SMOOTH_TIE = 1e-9  # continuous data tie only by rounding
PLATEAU_TIES = 100  # fits end at different places on a plateau, so ties are this much looser there
SHIFT_TOLERANCE = 0.02  # as a share of `PLAUSIBLE`
RISK_TOLERANCE = 1e-6  # in the mean log-likelihood of a smoothed bootstrap's population
# Measured roughly: the optimiser's nanoseconds for an evaluation and for each coordinate of it, and
# the evaluations in a climb.
STEP_COST, COORDINATE_COST, USUAL_STEPS = 40, 15, 6
LARGEST_SCORE = 1e3  # in standard errors; one wild data set must not set the metric
PRIOR_SAMPLES = 4.0  # times the squared dimension: what the estimate's information is worth
# These numbers of restarts are tried in turn. The next is needed if it raises more than this share
# of the deviances by this much.
RESTART_COUNTS, MOST_MISSED, MISSED_DEVIANCE = (4, 8, 14, 20), 0.001, 0.1


@dataclass(frozen=True)
class Statistic:
    """The deviance for all the parameters or, if there is an `interest`, for its profile."""

    maximum: Maximum
    interest: Quantity | None = None
    restarts: int = 0
    # From a profile's best nuisance values to the least favourable of the plausible ones.
    # None where a trial showed no sign that those matter. The truths lie on that `side`.
    shift: Floats | None = None
    side: int = 0

    @cached_property
    def centre(self) -> Floats:
        point = self.maximum.estimate.point
        return point if self.interest is None else self.interest.function(point[None])[0]

    @cached_property
    def rival_points(self) -> Floats:
        """The points at which the likelihood's other maxima lie, one to a row. Mostly none."""
        points = np.reshape(self.maximum.rivals, (-1, self.maximum.problem.dimension))
        if self.interest is None:
            return points
        return self.interest.function(points) if len(points) else np.empty((0, len(self.centre)))

    @cached_property
    def root(self) -> Floats:
        """The deviance is about |z|^2 at centre + root @ z."""
        estimate = self.maximum.estimate
        if self.interest is None:
            return estimate.root
        jacobian = self.interest.jacobian(estimate.point[None], estimate.root)[0]
        if estimate.unattained.any():
            # The slope says nothing at a bound.
            ends = [self.interest.function(estimate.point + s * estimate.root.T) for s in (1, -1)]
            forward, backward = (end.T - self.centre[:, None] for end in ends)
            jacobian = np.where(np.abs(forward) > np.abs(backward), forward, -backward)
        return square_root(jacobian)

    @property
    def cost(self) -> float:
        """Roughly, the nanoseconds for one simulated deviance."""
        problem = self.maximum.problem
        evaluation = (
            problem.likelihood.traits.cost + STEP_COST + COORDINATE_COST * problem.dimension
        )
        curved = self.interest is not None and self.interest.coordinates is None
        searches = 1 if self.interest is None else 2 + 2 * curved
        return USUAL_STEPS * evaluation * searches * (1 + 2 * self.restarts)

    @property
    def tie(self) -> float:
        """How far below the real data's deviance another still ties with it."""
        slack = TIE if self.maximum.problem.likelihood.traits.discrete else SMOOTH_TIE
        return slack * (PLATEAU_TIES if self.maximum.estimate.unattained.any() else 1)

    def best_given(self, points: Floats) -> tuple[Floats, Floats]:
        """The real data's deviance at each point, and the likeliest theta that agrees with it."""
        if self.interest is None:
            return self.maximum.deviance(points), self.maximum.within_limits(points)
        deviances, truths = self._profile_from(self.maximum.estimate.point, points)
        for rival in self.maximum.rivals:
            others, its_truths = self._profile_from(rival, points)
            truths = np.where((others < deviances)[:, None], its_truths, truths)
            deviances = np.minimum(others, deviances)
        return deviances, truths

    def _profile_from(self, start: Floats, points: Floats) -> tuple[Floats, Floats]:
        """`best_given` for a profile, as far as climbs from near this maximum can find it."""
        maximum, interest, estimate = self.maximum, self.interest, self.maximum.estimate
        assert interest is not None
        starts = np.tile(start, (len(points), 1))
        if (own := interest.coordinates) is not None:
            # Short of the limits, so that a nuisance parameter on a ridge has room to follow.
            room = RIDGE_ROOM * ~estimate.unattained[own]
            points = np.clip(points, estimate.lower[own] + room, estimate.upper[own] - room)
        origins = maximum.within_limits(move_to_level(interest, starts, points, estimate.root))
        if own is not None:
            # Far out, the nuisance values that a straight line predicts can be absurd.
            starts[:, own] = points
            absurd = maximum.deviance(origins) > maximum.deviance(starts)
            origins[absurd] = starts[absurd]
        optimum = self.refit(origins, maximum.data, np.arange(len(points)), interest)
        deviances = np.maximum(2 * (maximum.log_likelihood - optimum.values), 0.0)
        return deviances, maximum.within_limits(optimum.points)

    def observe(self, points: Floats) -> tuple[Floats, Floats]:
        """The real data's statistic at each point, and the truth from which to simulate for it."""
        deviances, truths = self.best_given(points)
        if self.maximum.problem.likelihood.traits.resampled:
            return deviances, np.tile(self.resampled_truth, (len(points), 1))
        if self.shift is not None and self.side:
            shifts = self._plausible_shifts(truths, deviances, self.side * self.shift)
            truths = self.shifted(truths, shifts)
        return self.standardise(deviances[:, None], truths)[:, 0], truths

    def plausible_truths(self, deviances: Floats, truths: Floats, steps: int) -> list[Floats]:
        """The best truths, and this many more on each side, out to the plausible extreme."""
        found = [truths]
        for side in () if self.shift is None else (self.shift, -self.shift):
            way = self._plausible_shifts(truths, deviances, side)
            found += [self.shifted(truths, way * (step + 1) / steps) for step in range(steps)]
        return found

    def _plausible_shifts(self, truths: Floats, deviances: Floats, shift: Floats) -> Floats:
        """For each truth, the multiple of `shift` at which its nuisance values turn implausible."""

        def root_excess(rows: Indices, lengths: Floats) -> Floats:
            moved = self._moved(truths[rows], lengths[:, None] * shift)
            return (
                np.sqrt(np.maximum(self.maximum.deviance(moved) - deviances[rows], 0.0)) / PLAUSIBLE
            )

        lengths = cross_each(root_excess, np.ones(len(truths)), SHIFT_TOLERANCE)
        return np.minimum(lengths, LONGEST_SHIFT)[:, None] * shift

    @cached_property
    def resampled_truth(self) -> Floats:
        """What minimises the risk under the distribution that the bootstrap draws from."""
        problem, estimate = self.maximum.problem, self.maximum.estimate
        if problem.population is None:
            return estimate.point
        objective = problem.objective(problem.likelihood.summarise(problem.population))
        members = np.arange(problem.population.shape[1])

        def average(points: Floats, rows: Indices) -> tuple[Floats, Floats]:
            values, gradients = objective(np.repeat(points, len(members), axis=0), members)
            return values.mean(keepdims=True), gradients.mean(axis=0, keepdims=True)

        metrics, start = metric_of(problem, estimate.root[None]), estimate.point[None]
        return maximise(
            average,
            start,
            metrics,
            members[:1],
            RISK_TOLERANCE,
            self.maximum.reach,
            problem.penalty,
        ).points[0]

    def variants(self) -> list["Statistic"]:
        """The statistics for each choice of nuisance values.

        The contour is the highest of theirs.
        """
        return [replace(self, side=side) for side in ([0] if self.shift is None else [0, 1, -1])]

    def shifted(self, truths: Floats, shifts: Floats) -> Floats:
        """The truths with other nuisance values, where those are possible."""
        moved = self._moved(truths, shifts)
        return np.where(np.isfinite(self.maximum.deviance(moved))[:, None], moved, truths)

    def _moved(self, truths: Floats, shifts: Floats) -> Floats:
        assert self.interest is not None
        maximum, targets = self.maximum, self.interest.function(truths)
        moved = move_to_level(self.interest, truths + shifts, targets, maximum.estimate.root)
        return maximum.within_limits(moved)

    def standardise(self, deviances: Floats, truths: Floats) -> Floats:
        """An increasing function of each truth's row of deviances, which leaves the contour be."""
        return deviances if self._standardiser is None else self._standardiser(deviances, truths)

    @cached_property
    def _standardiser(self) -> Standardiser | None:
        problem = self.maximum.problem
        if not problem.sparse or self.interest is not None or problem.likelihood.traits.resampled:
            return None
        return Standardiser.of(problem.penalty, np.diag(self.maximum.estimate.root))

    def simulate(
        self, truths: Floats, count: int, rng: np.random.Generator, tolerance: float
    ) -> Floats:
        """`count` values of the statistic for each truth."""
        likelihood = self.maximum.problem.likelihood
        data = likelihood.summarise(likelihood.draw(truths, count, rng))
        return self.standardise(self.deviances(truths, data, count, tolerance), truths)

    def deviances(self, truths: Floats, data: Data, count: int, tolerance: float) -> Floats:
        """The deviances of `data`, which has `count` data sets from each truth in turn."""
        problem, owners = self.maximum.problem, np.repeat(np.arange(len(truths)), count)
        first = problem.objective(data)(truths[owners], np.arange(len(owners)))
        factors = self._factors(first[1].reshape(len(truths), count, -1))
        highest = self._search(data, truths, factors, owners, tolerance, first=first).values
        if self.interest is None:
            null = first[0] - problem.penalty.kinked(truths)[owners]
        else:
            null = self._search(data, truths, factors, owners, tolerance, self.interest).values
        with np.errstate(invalid="ignore"):
            deviances = np.maximum(2 * (highest - null), 0.0)
        # A data set that can't be evaluated or refitted counts as extreme, which is the safe side.
        is_fitted = np.isfinite(highest) & np.isfinite(null)
        return np.where(is_fitted, deviances, np.inf).reshape(len(truths), count)

    def refit(
        self,
        truths: Floats,
        data: Data,
        owners: Indices,
        within: Quantity | None = None,
        tolerance: float = TIGHT_TOLERANCE,
    ) -> Maxima:
        """Fit each data set from truths[owners], of which it needn't be typical.

        With `within`, that quantity keeps the value that it has at the start.
        """
        root = self.maximum.estimate.root
        factors = np.broadcast_to(root, (len(truths), *root.shape))
        return self._search(data, truths, factors, owners, tolerance, within)

    def _factors(self, scores: Floats) -> Floats:
        """Square roots of each truth's inverse information, from the variance of its scores."""
        problem, root = self.maximum.problem, self.maximum.estimate.root
        truths, count, dimension = scores.shape
        penalised = problem.sparse or problem.penalty.smooth is not None
        if penalised or problem.likelihood.traits.resampled:
            return np.broadcast_to(root, (truths, *root.shape))
        whitened = np.clip(np.nan_to_num(scores @ root), -LARGEST_SCORE, LARGEST_SCORE)
        whitened -= whitened.mean(axis=1, keepdims=True)
        # The estimate's information steadies a variance from few data sets.
        weight = PRIOR_SAMPLES * dimension**2
        total = whitened.transpose(0, 2, 1) @ whitened + weight * np.eye(dimension)
        bounded = root[problem.transformed] / REACH
        lower = np.linalg.cholesky(total / (count + weight) + bounded.T @ bounded)
        return root @ np.linalg.inv(lower).transpose(0, 2, 1)

    def _search(
        self,
        data: Data,
        origins: Floats,
        factors: Floats,
        owners: Indices,
        tolerance: float,
        within: Quantity | None = None,
        first: tuple[Floats, Floats] | None = None,
    ) -> Maxima:
        """The best of the climbs from the origin, from the restarts and from off any plateau."""
        problem, reach, objective = (
            self.maximum.problem,
            self.maximum.reach,
            self.maximum.objective(data),
        )

        def climb(origins: Floats, rows: Indices, offset: Floats, first: Any = None) -> Maxima:
            def of_rows(points: Floats, members: Indices) -> tuple[Floats, Floats]:
                return objective(points, rows[members])

            limits = tolerance, reach, problem.penalty
            if within is not None:
                return maximise_on_level(
                    of_rows, within, origins, factors, owners[rows], offset, *limits
                )
            starts, shared = self._restart(origins, factors, offset), not factors.strides[0]
            metrics = metric_of(problem, factors[:1] if shared else factors)
            mine = owners[rows]
            return maximise(of_rows, starts[mine], metrics, mine * (not shared), *limits, first)

        every, nowhere = np.arange(len(owners)), np.zeros(problem.dimension)
        directions = random_directions(self.restarts, len(nowhere), np.random.default_rng(0))
        trials = [
            (origins, every, o) for o in RESTART_DISTANCES[: self.restarts, None] * directions
        ]
        inside = self._off_the_plateaus(origins, within)
        if len(moved := np.flatnonzero((inside != origins).any(axis=1)[owners])):
            trials.append((inside, moved, nowhere))
        best = climb(origins, every, nowhere, first)
        for starts, rows, offset in trials:
            found = climb(starts, rows, offset)
            higher = found.values > best.values[rows]
            best.points[rows[higher]] = found.points[higher]
            best.values[rows[higher]] = found.values[higher]
        return best

    def _off_the_plateaus(self, origins: Floats, within: Quantity | None) -> Floats:
        """The nearest points from which a climb has a slope to follow, on the same level set."""
        maximum = self.maximum
        inside = np.clip(origins, *maximum.interior)
        if within is None:
            return inside
        if within.coordinates is not None:
            inside[:, within.coordinates] = origins[:, within.coordinates]
        elif (moved := (inside != origins).any(axis=1)).any():
            targets = within.function(origins[moved])
            inside[moved] = move_to_level(within, inside[moved], targets, maximum.estimate.root)
        return np.where(np.isnan(inside), origins, inside)

    def _restart(self, origins: Floats, factors: Floats, offset: Floats) -> Floats:
        if not offset.any():
            return origins
        problem = self.maximum.problem
        starts = origins + np.clip(
            factors @ offset, -self.maximum.longest_step, self.maximum.longest_step
        )
        # Far out on a plateau nothing has a slope, so a restart comes in from there.
        adrift = problem.transformed & (np.linalg.norm(factors, axis=2) > REACH / 2)
        return np.where(adrift, problem.start + (starts - origins) / 2, starts)

    def with_restarts(self, truths: Floats, count: int, rng: np.random.Generator) -> "Statistic":
        """The statistic with as many restarts as still find higher maxima in simulated data."""
        likelihood = self.maximum.problem.likelihood
        if likelihood.traits.unimodal:
            return self
        data = likelihood.summarise(likelihood.draw(truths, count, rng))
        joint = replace(self, interest=None)

        def found(restarts: int) -> Floats:
            return replace(joint, restarts=restarts).deviances(truths, data, count, REFIT_TOLERANCE)

        enough, deviances = 0, found(0)
        for restarts in RESTART_COUNTS:
            more = found(restarts)
            with np.errstate(invalid="ignore"):
                missed = np.mean(more > deviances + MISSED_DEVIANCE)
            if missed <= MOST_MISSED:
                break
            enough, deviances = restarts, more
        return replace(self, restarts=enough)
