"""The add/drop engine of engine.py in compiled form, one column at a time.

The exact walk and the search among models both keep their included columns here.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import helper, inlined, macro

SPARE = 3  # the products run this far past the last member


class Members(NamedTuple):
    """Included columns, and their Gaussian posterior N(mean, root root') under the sites.

    The arrays have spare room: only the first size[0] entries are in use.
    A root with a single row stands for a diagonal matrix.
    """

    size: Indices
    indices: Indices
    effects: Floats
    mean: Floats
    root: Floats


class Sited(Protocol):
    """A weighted Gaussian linear model. `pull` is each column's prior mean times its precision."""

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
    def pull(self) -> Floats: ...


class Holder(Protocol):
    """Members, the part of the predictor that they don't supply, and room to work in."""

    @property
    def members(self) -> Members: ...
    @property
    def base(self) -> Floats: ...
    @property
    def row_work(self) -> Floats: ...
    @property
    def member_work(self) -> Floats: ...


def empty_members(room: int, root_rows: int) -> Members:
    indices, root = np.empty(room, np.intp), np.empty((root_rows, room))
    return Members(np.zeros(1, np.intp), indices, np.zeros(room), np.empty(room), root)


@inlined
def regress(target: Sited, state: Holder, column: int) -> tuple[float, float]:
    """S_jj and r_j for a column that is not a member. Leaves S_Aj in member_work[0]."""
    members, x = state.members, target.columns[column]
    weighted = state.row_work[0, : len(x)]
    regression, whitened = state.member_work[0], state.member_work[1]
    score = target.pull[column]
    for i in range(len(x)):
        weighted[i] = target.weights[i] * x[i]
        score += target.shifts[i] * x[i] - weighted[i] * state.base[i]
    project(target.columns, members, weighted, regression)
    for position in range(members.size[0]):
        score -= regression[position] * members.mean[position]
    explained = whiten(members, regression, whitened)
    colour(members, whitened, regression)
    return max(target.squared_norms[column] - explained, 0.0) + target.precision[column], score


@macro
def admit(state: Holder, column: int, pivot: float, score: float, standard_score: float) -> None:
    """Make a member of the column that was just regressed, this many sds beyond its mean."""
    members, regression = state.members, state.member_work[0]
    count, mean, sd = members.size[0], score / pivot, 1 / math.sqrt(pivot)
    effect = mean + math.copysign(sd, mean) * standard_score
    for position in range(count):
        members.effects[position] -= regression[position] * effect
        members.mean[position] -= regression[position] * mean
        members.root[position, count] = -regression[position] * sd
        members.root[count, position] = 0.0
    members.indices[count], members.effects[count], members.mean[count] = column, effect, mean
    members.root[count, count] = sd
    members.size[0] = count + 1


@macro
def dismiss(state: Holder, column: int) -> tuple[float, float, float]:
    """Undo `admit`. Returns the mean, variance and effect that the column had."""
    members, row, covariance = state.members, state.member_work[0], state.member_work[1]
    root, last, leaving = members.root, members.size[0] - 1, 0
    while members.indices[leaving] != column:
        leaving += 1
    for k in range(last + 1):
        row[k] = root[leaving, k]
    colour(members, row, covariance)
    effect, mean, variance = members.effects[leaving], members.mean[leaving], covariance[leaving]

    # A Householder reflection moves all of the leaving row into the last column of the root.
    tilt = math.copysign(math.sqrt(variance), row[last])
    scale = 1 / (variance + tilt * row[last])
    for position in range(last + 1):
        weight = (covariance[position] + tilt * root[position, last]) * scale
        for k in range(last):
            root[position, k] -= weight * row[k]
        members.effects[position] -= covariance[position] * effect / variance
        members.mean[position] -= covariance[position] * mean / variance
    for k in range(last):
        root[leaving, k] = root[last, k]
    members.indices[leaving] = members.indices[last]
    members.effects[leaving], members.mean[leaving] = members.effects[last], members.mean[last]
    members.size[0] = last
    return mean, variance, effect


@macro
def _four_columns(
    columns: Floats, members: Members, start: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """The next four members' columns; past the end, the last again.

    Taking four at a time lets them share one pass over the vector.
    """
    indices, last = members.indices, members.size[0] - 1
    return (
        columns[indices[start]],
        columns[indices[min(start + 1, last)]],
        columns[indices[min(start + 2, last)]],
        columns[indices[min(start + 3, last)]],
    )


@helper
def project(columns: Floats, members: Members, vector: Floats, out: Floats) -> None:
    """out = X_A' vector. Writes up to three entries past the members."""
    for start in range(0, members.size[0], 4):
        a, b, c, d = _four_columns(columns, members, start)
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(len(vector)):
            sum_a += a[i] * vector[i]
            sum_b += b[i] * vector[i]
            sum_c += c[i] * vector[i]
            sum_d += d[i] * vector[i]
        out[start], out[start + 1], out[start + 2], out[start + 3] = sum_a, sum_b, sum_c, sum_d


@helper
def add_members(columns: Floats, members: Members, predictor: Floats) -> None:
    """predictor += X_A effects."""
    count, effects = members.size[0], members.effects
    effects[count] = effects[count + 1] = effects[count + 2] = 0.0
    for start in range(0, count, 4):
        a, b, c, d = _four_columns(columns, members, start)
        u, v, w, z = effects[start], effects[start + 1], effects[start + 2], effects[start + 3]
        for i in range(len(predictor)):
            predictor[i] += u * a[i] + v * b[i] + w * c[i] + z * d[i]


@helper
def whiten(members: Members, vector: Floats, out: Floats) -> float:
    """out = root' vector. Returns its squared length."""
    count, root, length = members.size[0], members.root, 0.0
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
def colour(members: Members, vector: Floats, out: Floats) -> None:
    """out = root vector."""
    count, root = members.size[0], members.root
    if len(root) == 1:
        whiten(members, vector, out)
        return
    for position in range(count):
        total = 0.0
        for k in range(count):
            total += root[position, k] * vector[k]
        out[position] = total


@inlined
def copy_effects(source: Members, destination: Members) -> None:
    """All but the root, for members whose roots agree as far as the source's goes."""
    count = destination.size[0] = source.size[0]
    for position in range(count):
        destination.indices[position] = source.indices[position]
        destination.effects[position] = source.effects[position]
        destination.mean[position] = source.mean[position]


@inlined
def copy_members(source: Members, destination: Members) -> None:
    copy_effects(source, destination)
    count = source.size[0]
    for position in range(min(count, len(source.root))):
        for k in range(count):
            destination.root[position, k] = source.root[position, k]
