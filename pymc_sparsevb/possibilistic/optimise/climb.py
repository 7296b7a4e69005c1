"""Find the maximum of the real data's likelihood, whatever the units and origins of its terms."""

from dataclasses import replace

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.possibilistic.likelihoods.problem import ParametricProblem, Penalty
from pymc_sparsevb.possibilistic.optimise.limits import (
    FLAT,
    check_identified,
    unbounded_error,
    with_limits,
)
from pymc_sparsevb.possibilistic.optimise.maximum import (
    CLIMB_TOLERANCE,
    FINE_STEP,
    STRIDE,
    Estimate,
    Maximum,
    climb_from,
    information,
)
from pymc_sparsevb.possibilistic.optimise.rays import FARTHEST, cross, random_directions
from pymc_sparsevb.possibilistic.optimise.rivals import with_rivals

POLISH_TOLERANCE = 1e-13  # for the last climb, in which no coordinate is on a plateau
NO_GAIN = 10 * CLIMB_TOLERANCE  # two climbs to one maximum can differ by this much
MOST_CLIMBS = 30  # each moves a log by a stride at most, so this reaches any double
# So many starts look for other maxima, from this range of distances for each root of a dimension.
FAR_STARTS, FAR_DISTANCES = 64, (2, 50)
EXPLORING_CLIMBS = (0, 2)  # at first, and again once the nearest maximum has given the scale
# An estimate has run off if its error is this share of its size, or if a log has reached this.
ROUNDING, LARGEST_LOG = 1e-14, 150
# A log or logit has slope left on a side if this step changes the log-likelihood by this much.
PROBE_STEP, LEAST_CHANGE = 0.5, 1e-3
# Where the data are impossible at the model's start, so many others are tried: logs and logits
# with this sd, and other coordinates at sizes between these powers of ten.
RANDOM_STARTS, RANDOM_LOG_SD, RANDOM_POWERS = 500, 5.0, (-3, 14)
# A coordinate's scale is found by bisection among the powers of ten up to this, either way.
LARGEST_POWER, BISECTIONS = 40.0, 9
NOISE_SHARE = 1e-9  # of the log-likelihood, which its rounding can reach
# Differences for the curvature start wide, while the axes are poor and the function may be rough.
COARSE_STEP = 0.1
WHITENING_STEPS = (0.5, COARSE_STEP, *[FINE_STEP] * 6)
WHITE_ENOUGH = 0.5  # in the log of an axis's change in length
LEAST_CURVATURE = 0.1  # a smaller one, along a scale that should give 1, is not believed
AT_A_WALL = 1e-4  # the ratio of the two ways along an axis
# Uncentred columns make ridges, so an axis is flat only if it is still level this many lengths out.
LONGEST_AXIS = 1e9


def find_maximum(problem: ParametricProblem, rng: np.random.Generator) -> Maximum:
    """Climb, measure the maximum's shape, and climb again with it, until that gains nothing."""
    dimension, start = problem.dimension, _feasible_start(problem, rng)
    stride = np.where(problem.transformed, STRIDE, np.inf)
    maximum = Maximum.of(
        problem, Estimate(start, np.eye(dimension), start - stride, start + stride, 0 * start)
    )
    maximum = _with_root(maximum, np.diag(_scales(maximum)))
    for attempt in range(MOST_CLIMBS):
        explore = attempt in EXPLORING_CLIMBS and not problem.likelihood.traits.unimodal
        offsets = _start_offsets(maximum, FAR_STARTS * explore, rng)
        points = maximum.within_limits(climb_from(maximum, offsets))
        if (points[0] >= maximum.estimate.upper).any():
            # A scale that grows this fast hides what the climb did to the other coordinates.
            points = np.vstack(
                [points, np.where(problem.transformed, points[0], maximum.estimate.point)]
            )
        values = problem.value(points, maximum.data)
        # Of equal maxima the nearest stays, which also keeps an estimate off a plateau's far end.
        best = int(values.argmax()) if values.max() > values[0] + NO_GAIN else 0
        gain, maximum = values[best] - maximum.log_likelihood, _moved(maximum, points[best])
        if gain > dimension:
            maximum = _with_root(maximum, np.diag(_scales(maximum)))
        maximum = _with_root(maximum, _whiten(maximum))
        if attempt >= EXPLORING_CLIMBS[-1] and gain < NO_GAIN:
            break
    point, errors = maximum.estimate.point, np.linalg.norm(maximum.estimate.root, axis=1)
    # Only rounding stops the climb towards an exact fit.
    if (errors < ROUNDING * np.abs(point)).any() or (
        np.abs(point) * problem.transformed > LARGEST_LOG
    ).any():
        raise unbounded_error(maximum)
    check_identified(maximum, rng)
    if not gain < FLAT or not np.isfinite(maximum.log_likelihood):
        raise unbounded_error(maximum)
    maximum = with_limits(maximum)
    held = _with_root(maximum, maximum.estimate.root * ~maximum.estimate.unattained[:, None])
    point = climb_from(held, np.zeros((1, dimension)), POLISH_TOLERANCE)[0]
    return with_rivals(Maximum.of(problem, replace(maximum.estimate, point=point)))


def _moved(maximum: Maximum, point: Floats) -> Maximum:
    """The maximum at a new point, with its limits moved out to give each log or logit more room.

    A side on which one has next to no slope left gets none.
    """
    estimate, stride = maximum.estimate, np.where(maximum.problem.transformed, STRIDE, np.inf)
    steps = np.diag(np.where(maximum.problem.transformed, PROBE_STEP, 0.0))
    log_likelihood, *around = maximum.problem.value(
        np.vstack([point, point - steps, point + steps]), maximum.data
    )
    below, above = np.abs(np.reshape(around, (2, -1)) - log_likelihood) > LEAST_CHANGE
    lower = np.where(below, np.minimum(estimate.lower, point - stride), estimate.lower)
    upper = np.where(above, np.maximum(estimate.upper, point + stride), estimate.upper)
    return Maximum.of(maximum.problem, replace(estimate, point=point, lower=lower, upper=upper))


def _with_root(maximum: Maximum, root: Floats) -> Maximum:
    return replace(maximum, estimate=replace(maximum.estimate, root=root))


def _feasible_start(problem: ParametricProblem, rng: np.random.Generator) -> Floats:
    """The model's own start, or the best of many where the data are impossible at that."""
    data = problem.likelihood.summarise(problem.likelihood.observed)
    objective = problem.objective(data)
    shape = (RANDOM_STARTS, problem.dimension)
    sizes = np.where(
        problem.transformed, RANDOM_LOG_SD, 10.0 ** rng.integers(*RANDOM_POWERS, shape)
    )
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
    low, high = (
        np.full(len(point), -LARGEST_POWER),
        np.where(problem.transformed, 0.5, LARGEST_POWER),
    )
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        steps = np.diag(10.0**middle)
        values = problem.value(np.concatenate([point + steps, point - steps]), maximum.data)
        forward, backward = (values - maximum.log_likelihood).reshape(2, -1)
        # The slope cancels, unless one side is behind a wall.
        change = np.where(np.isinf(forward), backward, forward + backward)
        change = np.where(np.isinf(backward), forward, change)
        small = np.abs(change) < 1 + NOISE_SHARE * abs(maximum.log_likelihood)
        low, high = np.where(small, middle, low), np.where(small, high, middle)
    return np.where(low > LARGEST_POWER - 1, 1.0, 10.0**low)


def _start_offsets(maximum: Maximum, far_starts: int, rng: np.random.Generator) -> Floats:
    """Zero for the estimate itself, and then the way to each far start."""
    dimension = maximum.problem.dimension
    distances = np.geomspace(*FAR_DISTANCES, far_starts)[:, None] * np.sqrt(dimension)
    offsets = distances * random_directions(far_starts, dimension, rng) @ maximum.estimate.root.T
    return np.vstack([np.zeros(dimension), offsets])


def _whiten(maximum: Maximum) -> Floats:
    """Axes from the curvature, each as long as the nearer of its two ways to a deviance of 1."""
    if maximum.problem.sparse:
        nothing = np.zeros(maximum.problem.dimension)
        smooth = replace(
            maximum.problem, penalty=Penalty(nothing, nothing, maximum.problem.penalty.smooth)
        )
        scales = _scales(Maximum.of(smooth, maximum.estimate))
        curvature = np.diag(information(_with_root(maximum, np.diag(scales)), COARSE_STEP))
        return np.diag(scales / np.sqrt(np.where(curvature > LEAST_CURVATURE, curvature, 1.0)))
    for step in WHITENING_STEPS:
        curvature = np.nan_to_num(information(maximum, step), posinf=0.0, neginf=0.0)
        axes = (maximum.estimate.root @ np.linalg.eigh(curvature)[1]).T
        both = np.concatenate([axes, -axes])
        lengths = _lengths(maximum, both).reshape(2, -1)
        # At a wall, the other side gives the scale. A flat axis keeps its length.
        at_wall = (lengths < AT_A_WALL * lengths[::-1]) & np.isfinite(lengths[::-1])
        lengths = np.where(at_wall, np.inf, lengths).min(axis=0)
        lengths = np.where(np.isfinite(lengths) & (lengths > 0), lengths, 1.0)
        maximum = _with_root(maximum, axes.T * lengths)
        if np.abs(np.log(lengths)).max() < WHITE_ENOUGH:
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
