"""The maximum of the real data's likelihood, and its shape: what every refit starts from.

Points are unconstrained. A bounded parameter is a log or a logit there, so its bound lies at
infinity, at the far end of a plateau. Much of this module keeps searches off such plateaus.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.possibilistic.likelihoods.problem import (
    Data,
    Objective,
    ParametricProblem,
    differences,
)
from pymc_sparsevb.possibilistic.optimise.lbfgs import maximise

# For logs and logits: the longest step, the longest climb, and how far from the estimate is as
# good as the bound. Beyond that, differences of large terms in a density turn to noise.
REACH, STRIDE, FAR = 4.0, 8.0, 15.0
# A log or logit loses its slope near a bound at which the likelihood is finite. There a step may be
# only this long, or it would jump over a maximum and stop on the plateau beyond.
PLATEAU_REACH = 1.0
PLATEAU_EDGE = 0.5  # the change in the log-likelihood at which such a plateau has ended
# A climb stops early on a plateau, where going on would only chase rounding errors.
CLIMB_TOLERANCE = 1e-5
FINE_STEP = 1e-3  # in standard errors, for differences of the gradient


@dataclass(frozen=True)
class Estimate:
    """The maximum likelihood estimate. The deviance is about |z|^2 at point + root @ z.

    A point beyond the limits `lower` and `upper` counts as on them.
    """

    point: Floats
    root: Floats
    lower: Floats
    upper: Floats
    escape: Floats  # where the likelihood only approaches its supremum, a direction towards that

    @property
    def unattained(self) -> Flags:
        """The coordinates whose best value is on a bound, or infinite."""
        return self.escape != 0


@dataclass(frozen=True)
class Maximum:
    """A problem with its real data fitted."""

    problem: ParametricProblem
    estimate: Estimate
    data: Data
    log_likelihood: float
    rivals: tuple[Floats, ...] = ()  # other local maxima that are high enough to matter

    @classmethod
    def of(cls, problem: ParametricProblem, estimate: Estimate) -> "Maximum":
        data = problem.likelihood.summarise(problem.likelihood.observed)
        return cls(problem, estimate, data, float(problem.value(estimate.point[None], data)[0]))

    @cached_property
    def interior(self) -> Floats:
        """Each coordinate's least and greatest value that isn't on a plateau beside a bound."""
        problem, point = self.problem, self.estimate.point
        ends = np.array([[-np.inf], [np.inf]]).repeat(len(point), axis=1)
        inward = np.arange(-FAR, FAR + 2 * STRIDE, 0.5)
        for column, side in product(np.flatnonzero(problem.transformed), (0, 1)):
            points = np.tile(point, (len(inward), 1))
            points[:, column] += inward * (1 - 2 * side)
            values = problem.value(self.within_limits(points), self.data)
            with np.errstate(invalid="ignore"):
                has_left = ~(np.abs(values - values[0]) < PLATEAU_EDGE)
            if has_left.argmax() > 2:
                ends[side, column] = points[has_left.argmax(), column]
        # With a plateau on each side and little between them, the edges pass each other.
        return np.where(ends[0] > ends[1], np.sort(ends, axis=0), ends)

    @property
    def reach(self) -> Floats:
        """The longest step of a refit, in each coordinate."""
        return np.where(np.isfinite(self.interior).any(axis=0), PLATEAU_REACH, self.longest_step)

    @property
    def longest_step(self) -> Floats:
        return np.where(self.problem.transformed, REACH, np.inf)

    def within_limits(self, points: Floats) -> Floats:
        """The nearest points that are within the estimate's limits."""
        estimate = self.estimate
        points = np.clip(points, estimate.lower, estimate.upper)
        # A simplex's bound lies in no one coordinate's direction.
        if (outward := estimate.escape * self.problem.transformed).any():
            excess = (points - estimate.point) @ outward / (outward @ outward)
            points = points - np.maximum(excess, 0)[:, None] * outward
        return points

    def objective(self, data: Data) -> Objective:
        """The objective for these data. Beyond a limit it falls as a parabola.

        The density itself may be mere rounding error there.
        """
        inner, lower, upper = self.problem.objective(data), self.estimate.lower, self.estimate.upper

        def limited(points: Floats, rows: Indices) -> tuple[Floats, Floats]:
            if not ((points < lower) | (points > upper)).any():
                return inner(points, rows)
            excess = points - np.clip(points, lower, upper)
            values, gradients = inner(np.clip(points, lower, upper), rows)
            with np.errstate(invalid="ignore"):
                # A slope that points outwards is dropped: it would lead above the true maximum.
                gradients = np.where(excess * gradients > 0, 0.0, gradients)
                return values + np.vecdot(excess, gradients - excess / 2), gradients - excess

        return limited if self.problem.transformed.any() else inner

    def deviance(self, points: Floats) -> Floats:
        values = self.problem.value(self.within_limits(points), self.data)
        return np.maximum(2 * (self.log_likelihood - values), 0.0)

    def root_deviance(self, points: Floats) -> Floats:
        return np.sqrt(self.deviance(points))


def information(maximum: Maximum, step: float = FINE_STEP) -> Floats:
    """Minus the Hessian in the root's coordinates, by differences of the gradient."""
    objective, root = maximum.objective(maximum.data), maximum.estimate.root

    def gradients(points: Floats) -> Floats:
        return objective(points, np.zeros(len(points), np.intp))[1] @ root

    hessian = differences(gradients, maximum.estimate.point[None], step * root.T)[0] / step
    return -(hessian + hessian.T) / 2


def metric_of(problem: ParametricProblem, factors: Floats) -> Floats:
    """The optimiser's form of F F'. A step within an orthant needs a diagonal one."""
    if problem.sparse:
        return (factors**2).sum(axis=-1, keepdims=True)
    return factors @ np.swapaxes(factors, -1, -2)


def climb_from(maximum: Maximum, offsets: Floats, tolerance: float = CLIMB_TOLERANCE) -> Floats:
    """Where climbs of the real data's likelihood end, from the estimate plus each offset."""
    problem, estimate, longest = maximum.problem, maximum.estimate, maximum.longest_step
    starts = estimate.point + np.clip(offsets, -longest, longest)
    metrics, owners = metric_of(problem, estimate.root[None]), np.zeros(len(starts), np.intp)
    objective = maximum.objective(maximum.data)
    return maximise(objective, starts, metrics, owners, tolerance, longest, problem.penalty).points
