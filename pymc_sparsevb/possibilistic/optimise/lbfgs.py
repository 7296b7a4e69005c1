"""Maximise thousands of small functions at once.

Each member of the batch runs its own limited-memory BFGS, with a line search that brackets the
weak Wolfe conditions. That search also copes with kinks, walls and regions that aren't concave.
A lasso term is handled exactly, by keeping each step within one orthant.

Only values matter, so a member stops when its next step promises too little. That finds the
supremum where no maximum exists, as under separation.
"""

from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import inlined, kernel
from pymc_sparsevb.possibilistic.likelihoods.problem import Objective, Penalty

MEMORY = 24  # past moves: all of them, in nearly every climb of a few parameters
MOST_EVALUATIONS = 400  # after which a member keeps the best point that it has seen
SUFFICIENT_RISE, SUFFICIENT_BEND = 1e-4, 0.9  # Wolfe's two conditions, at their usual values
LEAST_BACKTRACK, MOST_BACKTRACK = 0.1, 0.5  # shares of a step that was too long
EXPANSION = 4  # of a step that was too short
HOPELESS_SHARE = 0.1  # of the tolerance: a bracket that can gain less ends the search


class Maxima(NamedTuple):
    points: Floats
    values: Floats


class SearchSettings(NamedTuple):
    """What all members share, but for `metrics`, of which member i uses metrics[owners[i]]."""

    metrics: Floats  # guesses at minus the inverse Hessian; a single column stands for a diagonal
    owners: Indices
    reach: Floats  # the most that a step may move each coordinate
    weights: Floats
    centres: Floats
    tolerance: float


class SearchState(NamedTuple):
    """One row for each member."""

    best: Floats
    best_value: Floats
    origin: Floats
    gradient: Floats
    direction: Floats
    line: Floats  # the columns below
    moves: Floats  # by age first, so that memory which no member needs is never touched
    bends: Floats


# A member's line search: the value and slope at its origin, the step being tried, the bracket
# around that, the longest step allowed, and how many moves have been remembered.
VALUE, SLOPE, STEP, SHORT, LONG, LIMIT, PAIRS = range(7)
STEEPEST, RESIDUAL, SHARES = range(3)  # the rows of the scratch array


def maximise(
    objective: Objective,
    starts: Floats,
    metrics: Floats,
    owners: Indices,
    tolerance: float,
    reach: Floats | None = None,
    penalty: Penalty | None = None,
    first: tuple[Floats, Floats] | None = None,
) -> Maxima:
    """The best point of each member, and its supremum. `first` is the objective at the starts.

    A member whose start has no finite value and slope can't climb, and gets minus infinity.
    """
    count, dimension = starts.shape
    nothing = np.zeros(dimension)
    settings = SearchSettings(
        np.ascontiguousarray(metrics),
        owners,
        nothing + np.inf if reach is None else reach,
        *((nothing, nothing) if penalty is None else (penalty.weights, penalty.centres)),
        tolerance,
    )
    points, rows = np.array(starts, float, order="C"), np.arange(count)
    origin, gradient, direction = np.zeros((3, count, dimension))
    moves, bends = np.empty((2, MEMORY, count, dimension))
    best_value, line = np.full(count, -np.inf), np.zeros((count, PAIRS + 1))
    search = SearchState(points.copy(), best_value, origin, gradient, direction, line, moves, bends)
    for evaluation in range(MOST_EVALUATIONS):
        if not len(rows):
            break
        values, gradients = first if first and not evaluation else objective(points, rows)
        gradients, scratch = np.ascontiguousarray(gradients), np.empty((3, dimension + MEMORY))
        left = _advance(search, settings, rows, points, values, gradients, evaluation == 0, scratch)
        rows, points = rows[:left], points[:left]
    return Maxima(search.best, search.best_value)


@kernel
def _advance(
    search: SearchState,
    settings: SearchSettings,
    rows: Indices,
    points: Floats,
    values: Floats,
    gradients: Floats,
    starting: bool,
    scratch: Floats,
) -> int:
    """Take in one evaluation. Members that go on move to the front, with their next points."""
    dimension, left, sparse = points.shape[1], 0, False
    for j in range(dimension):
        sparse |= settings.weights[j] > 0
    for place in range(len(rows)):
        row, value, slope = rows[place], values[place], 0.0
        for j in range(dimension):
            slope += gradients[place, j] * search.direction[row, j]
            if sparse:
                value -= settings.weights[j] * abs(points[place, j] - settings.centres[j])
        if search.best_value[row] < value < np.inf:
            search.best_value[row] = value
            for j in range(dimension):
                search.best[row, j] = points[place, j]

        line = search.line[row]
        rise, promised = value - line[VALUE], line[STEP] * line[SLOPE]
        usable = abs(value) < np.inf and abs(slope) < np.inf
        if starting and not usable:
            search.best_value[row] = -np.inf
            continue
        if not starting and not (usable and rise >= SUFFICIENT_RISE * promised):
            line[LONG] = line[STEP]
            # The top of the parabola through what is known, within reason.
            share = (
                min(max(promised / (promised - rise) / 2, LEAST_BACKTRACK), MOST_BACKTRACK)
                if usable
                else 0.5
            )
            line[STEP] = line[SHORT] + (line[LONG] - line[SHORT]) * (0.5 if line[SHORT] else share)
        elif not (starting or sparse) and (
            slope > SUFFICIENT_BEND * line[SLOPE] and line[STEP] < line[LIMIT]
        ):
            line[SHORT] = line[STEP]
            line[STEP] = min(EXPANSION * line[STEP], (line[STEP] + line[LONG]) / 2, line[LIMIT])
        else:
            _accept(search, row, points[place], gradients[place], starting)
            line[VALUE] = value
            _aim(search, settings, row, scratch)
            if not line[SLOPE] / 2 > settings.tolerance:
                search.best_value[row] = max(search.best_value[row], value + line[SLOPE] / 2)
                continue
        if not (line[LONG] - line[SHORT]) * line[SLOPE] > settings.tolerance * HOPELESS_SHARE:
            continue

        rows[left] = row
        for j in range(dimension):
            before, centre = search.origin[row, j], settings.centres[j]
            after = before + line[STEP] * search.direction[row, j]
            crosses = settings.weights[j] > 0 and (before - centre) * (after - centre) < 0
            points[left, j] = centre if crosses else after
        left += 1
    return left


@inlined
def _accept(search: SearchState, row: int, point: Floats, gradient: Floats, starting: bool) -> None:
    """Move the origin, and remember the move if the function bent down along it."""
    curvature, age = 0.0, int(search.line[row, PAIRS]) % MEMORY
    for j in range(len(point)):
        curvature += (point[j] - search.origin[row, j]) * (search.gradient[row, j] - gradient[j])
    remember = curvature > 0 and not starting
    search.line[row, PAIRS] += remember
    for j in range(len(point)):
        if remember:
            # Scaled so that move . bend = 1.
            search.moves[age, row, j] = (point[j] - search.origin[row, j]) / np.sqrt(curvature)
            search.bends[age, row, j] = (search.gradient[row, j] - gradient[j]) / np.sqrt(curvature)
        search.origin[row, j], search.gradient[row, j] = point[j], gradient[j]


@inlined
def _aim(search: SearchState, settings: SearchSettings, row: int, scratch: Floats) -> None:
    """Set the direction by the two-loop recursion, and begin its line search."""
    dimension, line, direction = len(settings.reach), search.line[row], search.direction[row]
    steepest, residual, shares = scratch[STEEPEST], scratch[RESIDUAL], scratch[SHARES]
    for j in range(dimension):
        slope, side = search.gradient[row, j], search.origin[row, j] - settings.centres[j]
        held = min(max(slope, -settings.weights[j]), settings.weights[j])
        steepest[j] = slope - (held if side == 0 else np.sign(side) * settings.weights[j])
        residual[j] = steepest[j]

    pairs, metric = int(line[PAIRS]), settings.metrics[settings.owners[row]]
    oldest = max(pairs - MEMORY, 0)
    for pair in range(pairs - 1, oldest - 1, -1):
        age, share = pair % MEMORY, 0.0
        for j in range(dimension):
            share += search.moves[age, row, j] * residual[j]
        for j in range(dimension):
            residual[j] -= share * search.bends[age, row, j]
        shares[age] = share
    for j in range(dimension):
        total = 0.0
        for k in range(metric.shape[1]):
            total += metric[j, k] * residual[k if metric.shape[1] > 1 else j]
        direction[j] = total
    for pair in range(oldest, pairs):
        age = pair % MEMORY
        share = shares[age]
        for j in range(dimension):
            share -= search.bends[age, row, j] * direction[j]
        for j in range(dimension):
            direction[j] += share * search.moves[age, row, j]

    slope, limit = 0.0, np.inf
    for j in range(dimension):
        at_kink = settings.weights[j] > 0 and search.origin[row, j] == settings.centres[j]
        if at_kink and direction[j] * steepest[j] <= 0:
            direction[j] = 0.0
        slope += direction[j] * steepest[j]
        limit = min(limit, settings.reach[j] / abs(direction[j]))
    line[SLOPE], line[LIMIT], line[STEP] = slope, limit, min(limit, 1.0)
    line[SHORT], line[LONG] = 0.0, np.inf
