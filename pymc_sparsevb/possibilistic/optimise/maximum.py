"""The maximum of the real data's likelihood, and the shape of the peak around it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.separation import separating_direction
from pymc_sparsevb.possibilistic.likelihoods.glm import GeneralisedLinear
from pymc_sparsevb.possibilistic.likelihoods.problem import (
    Data,
    Objective,
    ParametricProblem,
    Penalty,
    differences,
)
from pymc_sparsevb.possibilistic.optimise.lbfgs import Maxima, maximise
from pymc_sparsevb.possibilistic.optimise.rays import FARTHEST, cross, random_directions

# The climb stops early on a plateau, where going on would only chase rounding errors.
CLIMB_TOLERANCE, POLISH_TOLERANCE = 1e-5, 1e-13
# For logs and logits: the longest step, the longest climb, and how far from the estimate is as
# good as the bound. Beyond that, differences of large terms in a density turn to noise.
REACH, STRIDE, FAR = 4.0, 8.0, 15.0
# A log or logit loses its slope near a bound at which the likelihood is finite. There a step may be
# only this long, or it would jump over a maximum and stop on the plateau beyond.
PLATEAU_REACH = 1.0
PLATEAU_EDGE = 0.5  # the change in the log-likelihood at which such a plateau has ended
FAR_STARTS = 64
# Uncentred columns make ridges, so an axis is flat only if it is still level this many lengths out.
LONGEST_AXIS, MOST_WHITENINGS = 1e9, 8
FLAT = 0.01  # a deviance


@dataclass(frozen=True)
class Estimate:
    """The deviance is about |z|^2 at point + root @ z. A point beyond a limit counts as on it."""

    point: Floats
    root: Floats
    lower: Floats
    upper: Floats
    escape: Floats  # where the likelihood only approaches its supremum, a direction towards that

    @property
    def unattained(self) -> Flags:
        return self.escape != 0


@dataclass(frozen=True)
class Maximum:
    """A problem with its real data fitted."""

    problem: ParametricProblem
    estimate: Estimate
    data: Data
    height: float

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
        """For a refit."""
        return np.where(np.isfinite(self.interior).any(axis=0), PLATEAU_REACH, self.longest_step)

    @property
    def longest_step(self) -> Floats:
        return np.where(self.problem.transformed, REACH, np.inf)

    def within_limits(self, points: Floats) -> Floats:
        estimate = self.estimate
        points = np.clip(points, estimate.lower, estimate.upper)
        # A simplex's bound lies in no one coordinate's direction.
        if (outward := estimate.escape * self.problem.transformed).any():
            excess = (points - estimate.point) @ outward / (outward @ outward)
            points = points - np.maximum(excess, 0)[:, None] * outward
        return points

    def objective(self, data: Data) -> Objective:
        """Beyond a limit, where the density may be rounding error, it falls as a parabola."""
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
        return np.maximum(2 * (self.height - values), 0.0)

    def root_deviance(self, points: Floats) -> Floats:
        return np.sqrt(self.deviance(points))


def find_maximum(problem: ParametricProblem, rng: np.random.Generator) -> Maximum:
    """Climb, measure the peak's shape, and climb again with it, until that gains nothing."""
    dimension, start = problem.dimension, _feasible_start(problem, rng)
    stride = np.where(problem.transformed, STRIDE, np.inf)
    maximum = Maximum.of(
        problem, Estimate(start, np.eye(dimension), start - stride, start + stride, 0 * start)
    )
    maximum = _with_root(maximum, np.diag(_scales(maximum)))
    for attempt in range(30):
        # Far starts look for other peaks, once the near one has given the scale.
        explore = attempt in (0, 2) and not problem.likelihood.traits.unimodal
        points = maximum.within_limits(_climb(maximum, FAR_STARTS * explore, rng).points)
        if (points[0] >= maximum.estimate.upper).any():
            # A scale that grows this fast hides what the climb did to the other coordinates.
            points = np.vstack(
                [points, np.where(problem.transformed, points[0], maximum.estimate.point)]
            )
        values = problem.value(points, maximum.data)
        # Of equal peaks the nearest stays, which also keeps an estimate off a plateau's far end.
        best = int(values.argmax()) if values.max() > values[0] + 10 * CLIMB_TOLERANCE else 0
        gain, maximum = values[best] - maximum.height, _moved(maximum, points[best])
        if gain > dimension:
            maximum = _with_root(maximum, np.diag(_scales(maximum)))
        maximum = _with_root(maximum, _whiten(maximum))
        if attempt >= 2 and gain < 10 * CLIMB_TOLERANCE:
            break
    point, errors = maximum.estimate.point, np.linalg.norm(maximum.estimate.root, axis=1)
    # Only rounding stops the climb towards an exact fit.
    if (errors < 1e-14 * np.abs(point)).any() or (np.abs(point) * problem.transformed > 150).any():
        raise _unbounded(maximum)
    _check_identified(maximum, rng)
    if not gain < FLAT or not np.isfinite(maximum.height):
        raise _unbounded(maximum)
    maximum = _with_limits(maximum)
    held = _with_root(maximum, maximum.estimate.root * ~maximum.estimate.unattained[:, None])
    point = _climb(held, 0, rng, POLISH_TOLERANCE).points[0]
    return Maximum.of(problem, replace(maximum.estimate, point=point))


def far_maxima(maximum: Maximum, rng: np.random.Generator) -> Floats:
    """Where climbs from far starts end."""
    return _climb(maximum, FAR_STARTS, rng, 1e-2).points


def information(maximum: Maximum, step: float) -> Floats:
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


def _moved(maximum: Maximum, point: Floats) -> Maximum:
    """With more room for each log or logit, except on a side where it has next to no slope left."""
    estimate, stride = maximum.estimate, np.where(maximum.problem.transformed, STRIDE, np.inf)
    steps = np.diag(np.where(maximum.problem.transformed, 0.5, 0.0))
    height, *around = maximum.problem.value(
        np.vstack([point, point - steps, point + steps]), maximum.data
    )
    below, above = np.abs(np.reshape(around, (2, -1)) - height) > 1e-3
    lower = np.where(below, np.minimum(estimate.lower, point - stride), estimate.lower)
    upper = np.where(above, np.maximum(estimate.upper, point + stride), estimate.upper)
    return Maximum.of(maximum.problem, replace(estimate, point=point, lower=lower, upper=upper))


def _with_root(maximum: Maximum, root: Floats) -> Maximum:
    return replace(maximum, estimate=replace(maximum.estimate, root=root))


def _feasible_start(problem: ParametricProblem, rng: np.random.Generator) -> Floats:
    """The model's own start, or the best of many where the data are impossible at that."""
    data = problem.likelihood.summarise(problem.likelihood.observed)
    objective = problem.objective(data)
    shape = (500, problem.dimension)
    sizes = np.where(problem.transformed, 5.0, 10.0 ** rng.integers(-3, 14, shape))
    offsets = sizes * rng.standard_normal(shape)
    offsets[::2] = np.abs(offsets[::2])
    for starts in (problem.start[None], problem.start + offsets):
        values, gradients = objective(starts, np.zeros(len(starts), np.intp))
        usable = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
        if usable.any():
            return starts[usable][values[usable].argmax()]
    raise ValueError(
        f"The data are impossible at every value of {quoted(dict.fromkeys(problem.names))} that "
        "was tried. See that the data suit their distribution, and give an initval if they do."
    )


def _scales(maximum: Maximum) -> Floats:
    """How far each coordinate moves, alone, before the objective changes by about 1."""
    problem, point = maximum.problem, maximum.estimate.point
    low, high = np.full(len(point), -40.0), np.where(problem.transformed, 0.5, 40.0)
    for _ in range(9):
        middle = (low + high) / 2
        steps = np.diag(10.0**middle)
        values = problem.value(np.concatenate([point + steps, point - steps]), maximum.data)
        forward, backward = (values - maximum.height).reshape(2, -1)
        # The slope cancels, unless one side is behind a wall.
        change = np.where(np.isinf(forward), backward, forward + backward)
        change = np.where(np.isinf(backward), forward, change)
        small = np.abs(change) < 1 + 1e-9 * abs(maximum.height)
        low, high = np.where(small, middle, low), np.where(small, high, middle)
    return np.where(low > 39, 1.0, 10.0**low)


def _climb(
    maximum: Maximum, far_starts: int, rng: np.random.Generator, tolerance: float = CLIMB_TOLERANCE
) -> Maxima:
    problem, point, root = maximum.problem, maximum.estimate.point, maximum.estimate.root
    distances = np.geomspace(2, 50, far_starts)[:, None] * np.sqrt(len(point))
    offsets = distances * random_directions(far_starts, len(point), rng) @ root.T
    starts = np.vstack(
        [point, point + np.clip(offsets, -maximum.longest_step, maximum.longest_step)]
    )
    objective = maximum.objective(maximum.data)
    metrics, owners = metric_of(problem, root[None]), np.zeros(len(starts), np.intp)
    return maximise(
        objective, starts, metrics, owners, tolerance, maximum.longest_step, problem.penalty
    )


def _whiten(maximum: Maximum) -> Floats:
    """Axes from the curvature, each as long as the nearer of its two ways to a deviance of 1."""
    if maximum.problem.sparse:
        nothing = np.zeros(maximum.problem.dimension)
        smooth = replace(
            maximum.problem, penalty=Penalty(nothing, nothing, maximum.problem.penalty.smooth)
        )
        scales = _scales(Maximum.of(smooth, maximum.estimate))
        curvature = np.diag(information(_with_root(maximum, np.diag(scales)), 0.1))
        return np.diag(scales / np.sqrt(np.where(curvature > 0.1, curvature, 1.0)))
    for step in (0.5, 0.1, *[1e-3] * (MOST_WHITENINGS - 2)):
        curvature = np.nan_to_num(information(maximum, step), posinf=0.0, neginf=0.0)
        axes = (maximum.estimate.root @ np.linalg.eigh(curvature)[1]).T
        both = np.concatenate([axes, -axes])
        lengths = _lengths(maximum, both).reshape(2, -1)
        # At a wall, the other side gives the scale. A flat axis keeps its length.
        at_wall = (lengths < 1e-4 * lengths[::-1]) & np.isfinite(lengths[::-1])
        lengths = np.where(at_wall, np.inf, lengths).min(axis=0)
        lengths = np.where(np.isfinite(lengths) & (lengths > 0), lengths, 1.0)
        maximum = _with_root(maximum, axes.T * lengths)
        if np.abs(np.log(lengths)).max() < 0.5:
            break
    return maximum.estimate.root


def _lengths(maximum: Maximum, axes: Floats) -> Floats:
    """The way to a deviance of 1 along each axis. The second half are opposite to the first."""
    lengths, stretch = cross(maximum.root_deviance, maximum.estimate.point, axes, 1.0), FARTHEST
    while stretch < LONGEST_AXIS:
        if not (level := np.tile(np.isinf(lengths).reshape(2, -1).all(axis=0), 2)).any():
            break
        lengths[level] = stretch * cross(
            maximum.root_deviance, maximum.estimate.point, stretch * axes[level], 1.0
        )
        stretch *= FARTHEST
    return lengths


def _check_identified(maximum: Maximum, rng: np.random.Generator) -> None:
    """Refuse if, wherever we look, simulated scores never point in some direction."""
    problem, estimate = maximum.problem, maximum.estimate
    if problem.sparse or problem.penalty.smooth is not None:
        return
    count = 4 * problem.dimension + 100
    directions = random_directions(6, problem.dimension, rng) @ estimate.root.T
    lengths = np.minimum(cross(maximum.root_deviance, estimate.point, directions, 1.5), 1.5)
    null = np.ones(problem.dimension)
    points = maximum.within_limits(estimate.point + 0.99 * lengths[:, None] * directions)
    # Near a bound some outcomes are too rare to be simulated, so the model's start is tried too.
    points = np.vstack(
        [points, problem.start + 0.1 * problem.transformed * rng.normal(size=len(null))]
    )
    for point in points[np.isfinite(problem.value(points, maximum.data))]:
        data = problem.likelihood.summarise(problem.likelihood.draw(point[None], count, rng))
        scores = problem.objective(data)(np.tile(point, (count, 1)), np.arange(count))[1]
        scores = np.nan_to_num(scores, posinf=0.0, neginf=0.0)
        sizes = np.linalg.norm(scores, axis=0)
        _, spread, axes = np.linalg.svd(scores / np.where(sizes > 0, sizes, 1), full_matrices=False)
        if not (flat := spread <= 1e-8 * spread[0]).any():
            return
        null = np.linalg.norm(axes[flat], axis=0)
    names = dict.fromkeys(np.array(problem.names)[null > 1e-3].tolist())
    raise UnsupportedModelError(
        f"The data don't identify {quoted(names)}: some change in them leaves the likelihood as it "
        "is, or only moves the edge of the data's support. fit_im uses no prior to settle that. "
        "Drop a redundant column or parameter, or use pm.sample if they are random effects."
    )


def _unbounded(maximum: Maximum) -> UnsupportedModelError:
    point, problem = maximum.estimate.point, maximum.problem
    moved = np.abs(point - problem.start) * np.where(problem.transformed, 1.0, 1e-9)
    return UnsupportedModelError(
        f"The likelihood has no upper bound as {problem.names[moved.argmax()]!r} goes to its "
        "limit, as when the model can fit some data exactly. Give it more data, fewer parameters, "
        "or a bound such as pm.Uniform(name, 0.1, 100)."
    )


def _with_limits(maximum: Maximum) -> Maximum:
    """Find the coordinates whose best value is a bound or infinite."""
    problem, estimate = maximum.problem, maximum.estimate
    axes = np.diag(np.where(problem.transformed, 3.0, 0.0))
    down, up = maximum.deviance(estimate.point + np.concatenate([-axes, axes])).reshape(2, -1)
    falls, rises = problem.transformed & (np.minimum(down, up) < FLAT) & [down <= up, down > up]
    escape = rises.astype(float) - falls
    if not problem.sparse:
        escape += _separation(maximum, falls | rises)
    far = np.where(problem.transformed & (escape == 0), FAR, np.inf)
    lower = np.where(falls, estimate.point, estimate.point - far)
    upper = np.where(rises, estimate.point, estimate.point + far)
    return replace(maximum, estimate=replace(estimate, lower=lower, upper=upper, escape=escape))


def _separation(maximum: Maximum, held: Flags) -> Floats:
    """A direction, beside the `held` coordinates, that loses nothing however far it is followed.

    For a generalised linear model, a linear program decides exactly whether there is one. Its
    solution lies on an edge of the cone of such directions, so the search's is preferred.
    """
    problem, likelihood = maximum.problem, maximum.problem.likelihood
    is_linear = not problem.transformed.any() and problem.penalty.smooth is None
    if not (is_linear and isinstance(likelihood, GeneralisedLinear)):
        return _flat_direction(maximum, held)
    if (edge := separating_direction(likelihood.design, likelihood.family)) is None:
        return np.zeros(problem.dimension)
    if (found := _flat_direction(maximum, held)).any():
        return found
    root = maximum.estimate.root
    edge /= np.linalg.norm(np.linalg.solve(root, edge))
    return edge * (np.abs(edge) > 1e-6 * np.linalg.norm(root, axis=1))


def _flat_direction(maximum: Maximum, held: Flags) -> Floats:
    """Follow each axis that has next to no curvature, and sum the moves that lose nothing."""
    problem, point, root = maximum.problem, maximum.estimate.point, maximum.estimate.root
    spectrum, basis = np.linalg.eigh(np.nan_to_num(information(maximum, 1e-3), posinf=0, neginf=0))
    outward = np.linalg.solve(root, point - problem.start)
    level = basis.T[np.abs(spectrum) < 0.05]
    trials = np.vstack([level, -level, outward / (np.linalg.norm(outward) or np.nan)])
    if not len(level):
        return 0 * point
    # The direction is only roughly known, so each trial then climbs across it.
    across = (root * ~held[:, None]) @ (
        np.eye(len(point)) - trials[:, :, None] * trials[:, None, :]
    )
    starts = point + 3 * trials @ root.T * ~held
    objective, owners = problem.objective(maximum.data), np.arange(len(trials))
    ends, values = maximise(
        objective, starts, metric_of(problem, across), owners, 1e-9, maximum.longest_step
    )
    moves = (ends - point) / 3
    moves *= np.abs(moves) > 0.1 * np.linalg.norm(root, axis=1)
    is_flat = (np.abs(maximum.height - values) < FLAT) & moves.any(axis=1)
    is_flat[-1] &= not is_flat[:-1].any()
    escape = moves[is_flat].sum(axis=0)
    if (
        maximum.height - problem.value((point + 6 * escape)[None], maximum.data)[0] > 1
        and problem.transformed[escape != 0].any()
    ):
        names = quoted(dict.fromkeys(np.array(problem.names)[escape != 0].tolist()))
        raise UnsupportedModelError(
            f"The estimate of {names} is on a bound that its transform doesn't reach in a straight "
            "line, so fit_im can't map the contour around it. Declare it entry by entry, as "
            "increments with pm.HalfFlat."
        )
    return escape
