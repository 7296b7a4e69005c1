"""Add a column to a Gaussian linear model, or drop one, by a rank-one update. Compiled.

This is the sweep operator of sweep.py for one column at a time, in the same notation: the pivot of
column j is S_jj, and its score is r_j. The sampler and `fit_bas` both keep their included columns
here. They are called collapsed because a flip is proposed with their effects integrated out.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import helper, inlined, macro

SPARE = 3  # the products take four columns at a time, and so run this far past the last one

# Helpers can't allocate, so they share scratch arrays. These name the rows of `row_work`, which
# have an entry for each row of the data, and of `column_work`, with one for each collapsed column.
PREDICTOR, SLOPES, WEIGHTED_COLUMN, TRIAL_PREDICTOR, PREDICTOR_CHANGE = range(5)
REGRESSION, WHITENED, ROOT_ROW, COVARIANCE, FORCE, KICK, VELOCITY, SCORES, LOADINGS = range(9)


class Collapsed(NamedTuple):
    """Some included columns, their effects, and the Gaussian N(mean, root root') that sites give
    them.

    The arrays have spare room, and only the first size[0] entries are in use. A root with a single
    row stands for a diagonal matrix.
    """

    size: Indices
    indices: Indices
    effects: Floats
    mean: Floats
    root: Floats


class LinearTarget(Protocol):
    """A weighted Gaussian linear model. `prior_shift` is each prior's mean times its precision."""

    @property
    def columns(self) -> Floats: ...
    @property
    def weights(self) -> Floats: ...
    @property
    def shifts(self) -> Floats: ...
    @property
    def squared_norms(self) -> Floats: ...
    @property
    def precision(self) -> Floats: ...
    @property
    def prior_shift(self) -> Floats: ...


class LinearState(Protocol):
    """The collapsed columns, the `base` or rest of the predictor, and scratch arrays."""

    @property
    def collapsed(self) -> Collapsed: ...
    @property
    def base(self) -> Floats: ...
    @property
    def row_work(self) -> Floats: ...
    @property
    def column_work(self) -> Floats: ...


def empty_collapsed(room: int, root_rows: int) -> Collapsed:
    indices, root = np.empty(room, np.intp), np.empty((root_rows, room))
    return Collapsed(np.zeros(1, np.intp), indices, np.zeros(room), np.empty(room), root)


def empty_work(n_rows: int, room: int) -> tuple[Floats, Floats]:
    """`row_work` and `column_work`."""
    return np.empty((PREDICTOR_CHANGE + 1, n_rows)), np.empty((LOADINGS + 1, room))


@inlined
def regress(target: LinearTarget, state: LinearState, column: int) -> tuple[float, float]:
    """Regress an excluded column on the collapsed ones, and return its pivot and its score.

    If it were added, its effect would have the variance 1 / pivot and the mean score / pivot. The
    regression's coefficients stay in column_work[REGRESSION], for `add_column`.
    """
    collapsed, x = state.collapsed, target.columns[column]
    weighted = state.row_work[WEIGHTED_COLUMN, : len(x)]
    regression, whitened = state.column_work[REGRESSION], state.column_work[WHITENED]
    score = target.prior_shift[column]
    for i in range(len(x)):
        weighted[i] = target.weights[i] * x[i]
        score += target.shifts[i] * x[i] - weighted[i] * state.base[i]
    project(target.columns, collapsed, weighted, regression)
    for position in range(collapsed.size[0]):
        score -= regression[position] * collapsed.mean[position]
    explained = whiten(collapsed, regression, whitened)
    colour(collapsed, whitened, regression)
    return max(target.squared_norms[column] - explained, 0.0) + target.precision[column], score


@macro
def add_column(
    state: LinearState, column: int, pivot: float, score: float, standard_score: float
) -> None:
    """Add the column that was just regressed, with its effect this many sds beyond its mean.

    The other effects shift by their regression on it, so they remain a draw from the Gaussian.
    """
    collapsed, regression = state.collapsed, state.column_work[REGRESSION]
    count, mean, sd = collapsed.size[0], score / pivot, 1 / math.sqrt(pivot)
    effect = mean + math.copysign(sd, mean) * standard_score
    for position in range(count):
        collapsed.effects[position] -= regression[position] * effect
        collapsed.mean[position] -= regression[position] * mean
        collapsed.root[position, count] = -regression[position] * sd
        collapsed.root[count, position] = 0.0
    collapsed.indices[count], collapsed.effects[count], collapsed.mean[count] = column, effect, mean
    collapsed.root[count, count] = sd
    collapsed.size[0] = count + 1


@macro
def drop_column(state: LinearState, column: int) -> tuple[float, float, float]:
    """Undo `add_column`, and return the mean, variance and effect that the column had."""
    collapsed = state.collapsed
    row, covariance = state.column_work[ROOT_ROW], state.column_work[COVARIANCE]
    root, last, leaving = collapsed.root, collapsed.size[0] - 1, 0
    while collapsed.indices[leaving] != column:
        leaving += 1
    for k in range(last + 1):
        row[k] = root[leaving, k]
    colour(collapsed, row, covariance)
    effect, mean, variance = (
        collapsed.effects[leaving],
        collapsed.mean[leaving],
        covariance[leaving],
    )

    # A Householder reflection moves all of the leaving row into the last column of the root.
    tilt = math.copysign(math.sqrt(variance), row[last])
    scale = 1 / (variance + tilt * row[last])
    for position in range(last + 1):
        weight = (covariance[position] + tilt * root[position, last]) * scale
        for k in range(last):
            root[position, k] -= weight * row[k]
        collapsed.effects[position] -= covariance[position] * effect / variance
        collapsed.mean[position] -= covariance[position] * mean / variance
    for k in range(last):
        root[leaving, k] = root[last, k]
    collapsed.indices[leaving] = collapsed.indices[last]
    collapsed.effects[leaving], collapsed.mean[leaving] = (
        collapsed.effects[last],
        collapsed.mean[last],
    )
    collapsed.size[0] = last
    return mean, variance, effect


@macro
def _four_columns(
    columns: Floats, collapsed: Collapsed, start: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """The next four collapsed columns, of which any past the end repeat the last.

    Taking four at a time lets them share one pass over the vector.
    """
    indices, last = collapsed.indices, collapsed.size[0] - 1
    return (
        columns[indices[start]],
        columns[indices[min(start + 1, last)]],
        columns[indices[min(start + 2, last)]],
        columns[indices[min(start + 3, last)]],
    )


@helper
def project(columns: Floats, collapsed: Collapsed, vector: Floats, out: Floats) -> None:
    """out = X_A' vector, for the collapsed columns A.

    It writes up to `SPARE` entries past those.
    """
    for start in range(0, collapsed.size[0], 4):
        a, b, c, d = _four_columns(columns, collapsed, start)
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(len(vector)):
            sum_a += a[i] * vector[i]
            sum_b += b[i] * vector[i]
            sum_c += c[i] * vector[i]
            sum_d += d[i] * vector[i]
        out[start], out[start + 1], out[start + 2], out[start + 3] = sum_a, sum_b, sum_c, sum_d


@helper
def add_to_predictor(columns: Floats, collapsed: Collapsed, predictor: Floats) -> None:
    """predictor += X_A effects."""
    count, effects = collapsed.size[0], collapsed.effects
    effects[count] = effects[count + 1] = effects[count + 2] = 0.0
    for start in range(0, count, 4):
        a, b, c, d = _four_columns(columns, collapsed, start)
        u, v, w, z = effects[start], effects[start + 1], effects[start + 2], effects[start + 3]
        for i in range(len(predictor)):
            predictor[i] += u * a[i] + v * b[i] + w * c[i] + z * d[i]


@helper
def whiten(collapsed: Collapsed, vector: Floats, out: Floats) -> float:
    """out = root' vector. Returns its squared length."""
    count, root, length = collapsed.size[0], collapsed.root, 0.0
    for k in range(count):
        out[k] = vector[k] * root[0, k] if len(root) == 1 else 0.0
    # Two rows at a time halve the passes over `out`. An odd one at the end is paired with itself.
    for first in range(0, count if len(root) > 1 else 0, 2):
        second = min(first + 1, count - 1)
        a, b = root[first], root[second]
        u, v = vector[first], vector[second] * (second > first)
        for k in range(count):
            out[k] += u * a[k] + v * b[k]
    for k in range(count):
        length += out[k] * out[k]
    return length


@helper
def colour(collapsed: Collapsed, vector: Floats, out: Floats) -> None:
    """out = root vector."""
    count, root = collapsed.size[0], collapsed.root
    if len(root) == 1:
        whiten(collapsed, vector, out)
        return
    for position in range(count):
        total = 0.0
        for k in range(count):
            total += root[position, k] * vector[k]
        out[position] = total


@inlined
def copy_effects(source: Collapsed, destination: Collapsed) -> None:
    """Copy all but the root. That is enough where the roots agree as far as the source's goes."""
    count = destination.size[0] = source.size[0]
    for position in range(count):
        destination.indices[position] = source.indices[position]
        destination.effects[position] = source.effects[position]
        destination.mean[position] = source.mean[position]


@inlined
def copy_collapsed(source: Collapsed, destination: Collapsed) -> None:
    copy_effects(source, destination)
    count = source.size[0]
    for position in range(min(count, len(source.root))):
        for k in range(count):
            destination.root[position, k] = source.root[position, k]
