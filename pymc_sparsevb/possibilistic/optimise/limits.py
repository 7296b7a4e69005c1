"""What can be wrong with a maximum: it is not unique, not finite, or never attained."""

from dataclasses import replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.separation import separating_direction
from pymc_sparsevb.possibilistic.likelihoods.glm import GeneralisedLinear
from pymc_sparsevb.possibilistic.optimise.lbfgs import maximise
from pymc_sparsevb.possibilistic.optimise.maximum import FAR, Maximum, information, metric_of
from pymc_sparsevb.possibilistic.optimise.rays import cross, random_directions

FLAT = 0.01  # a deviance that counts as none
# Identification is checked at so many points, about this many standard errors out and just inside
# any wall. Each simulates this many scores, and this many more for each coordinate.
CHECKED_POINTS, CHECKED_RADIUS, JUST_INSIDE = 6, 1.5, 0.99
SCORES, SCORES_EACH = 100, 4
START_SCATTER = 0.1  # keeps the model's own start off any special value
DEPENDENT = 1e-8  # a singular value of the scores, as a share of the largest
INVOLVED = 1e-3  # a coordinate's least part in a flat direction, for a message to name it
PROBE_LENGTH = 3.0  # in logs or standard errors: a direction is flat if it loses nothing this far
FLAT_CURVATURE = 0.05  # where a well-determined axis has 1
ACROSS_TOLERANCE = 1e-9  # of the climb across a direction, which must leave no slope along it
# A coordinate takes part in a direction if it moves by this share of its error: in a searched
# one, and in the linear program's, which is exact.
SEARCHED_PART, EXACT_PART = 0.1, 1e-6


def check_identified(maximum: Maximum, rng: np.random.Generator) -> None:
    """Refuse if, wherever we look, simulated scores never point in some direction."""
    problem, estimate = maximum.problem, maximum.estimate
    if problem.sparse or problem.penalty.smooth is not None:
        return
    count = SCORES + SCORES_EACH * problem.dimension
    directions = random_directions(CHECKED_POINTS, problem.dimension, rng) @ estimate.root.T
    lengths = np.minimum(
        cross(maximum.root_deviance, estimate.point, directions, CHECKED_RADIUS), CHECKED_RADIUS
    )
    null = np.ones(problem.dimension)
    points = maximum.within_limits(estimate.point + JUST_INSIDE * lengths[:, None] * directions)
    # Near a bound some outcomes are too rare to be simulated, so the model's start is tried too.
    points = np.vstack(
        [points, problem.start + START_SCATTER * problem.transformed * rng.normal(size=len(null))]
    )
    for point in points[np.isfinite(problem.value(points, maximum.data))]:
        data = problem.likelihood.summarise(problem.likelihood.draw(point[None], count, rng))
        scores = problem.objective(data)(np.tile(point, (count, 1)), np.arange(count))[1]
        scores = np.nan_to_num(scores, posinf=0.0, neginf=0.0)
        sizes = np.linalg.norm(scores, axis=0)
        _, spread, axes = np.linalg.svd(scores / np.where(sizes > 0, sizes, 1), full_matrices=False)
        if not (flat := spread <= DEPENDENT * spread[0]).any():
            return
        null = np.linalg.norm(axes[flat], axis=0)
    names = dict.fromkeys(np.array(problem.names)[null > INVOLVED].tolist())
    raise UnsupportedModelError(
        f"The data don't identify {quoted(names)}: some change in them leaves the likelihood as it "
        "is, or only moves the edge of the data's support. fit_im uses no prior to settle that. "
        "Drop a redundant column or parameter, or use pm.sample if they are random effects."
    )


def unbounded_error(maximum: Maximum) -> UnsupportedModelError:
    point, problem = maximum.estimate.point, maximum.problem
    moved = np.abs(point - problem.start) * np.where(problem.transformed, 1.0, 1e-9)
    return UnsupportedModelError(
        f"The likelihood has no upper bound as {problem.names[moved.argmax()]!r} goes to its "
        "limit, as when the model can fit some data exactly. Give it more data, fewer parameters, "
        "or a bound such as pm.Uniform(name, 0.1, 100)."
    )


def with_limits(maximum: Maximum) -> Maximum:
    """Find the coordinates whose best value is a bound or infinite."""
    problem, estimate = maximum.problem, maximum.estimate
    axes = np.diag(np.where(problem.transformed, PROBE_LENGTH, 0.0))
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
    return edge * (np.abs(edge) > EXACT_PART * np.linalg.norm(root, axis=1))


def _flat_direction(maximum: Maximum, held: Flags) -> Floats:
    """Follow each axis that has next to no curvature, and sum the moves that lose nothing."""
    problem, point, root = maximum.problem, maximum.estimate.point, maximum.estimate.root
    spectrum, basis = np.linalg.eigh(np.nan_to_num(information(maximum), posinf=0, neginf=0))
    outward = np.linalg.solve(root, point - problem.start)
    level = basis.T[np.abs(spectrum) < FLAT_CURVATURE]
    trials = np.vstack([level, -level, outward / (np.linalg.norm(outward) or np.nan)])
    if not len(level):
        return 0 * point
    # The direction is only roughly known, so each trial then climbs across it.
    across = (root * ~held[:, None]) @ (
        np.eye(len(point)) - trials[:, :, None] * trials[:, None, :]
    )
    starts = point + PROBE_LENGTH * trials @ root.T * ~held
    objective, owners = problem.objective(maximum.data), np.arange(len(trials))
    ends, values = maximise(
        objective,
        starts,
        metric_of(problem, across),
        owners,
        ACROSS_TOLERANCE,
        maximum.longest_step,
    )
    moves = (ends - point) / PROBE_LENGTH
    moves *= np.abs(moves) > SEARCHED_PART * np.linalg.norm(root, axis=1)
    is_flat = (np.abs(maximum.log_likelihood - values) < FLAT) & moves.any(axis=1)
    is_flat[-1] &= not is_flat[:-1].any()
    escape = moves[is_flat].sum(axis=0)
    if (
        maximum.log_likelihood
        - problem.value((point + 2 * PROBE_LENGTH * escape)[None], maximum.data)[0]
        > 1
        and problem.transformed[escape != 0].any()
    ):
        names = quoted(dict.fromkeys(np.array(problem.names)[escape != 0].tolist()))
        raise UnsupportedModelError(
            f"The estimate of {names} is on a bound that its transform doesn't reach in a straight "
            "line, so fit_im can't map the contour around it. Declare it entry by entry, as "
            "increments with pm.HalfFlat."
        )
    return escape
