"""Arrays whose entries are sums of terms `weight * indicator * slab`, and their algebra.

The model's Bernoulli entries are numbered, and so are its Normal entries. A term names at most
one of each. Weights are kept as products of unexpanded factors, so the design matrix passes
through without a copy and can be told from the constants that multiply it.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod

import numpy as np
from scipy.sparse import csr_array

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.columns import Matrix, times

ABSENT = -1  # in place of the number of an indicator or a slab that a term lacks
PER_VARIABLE = -1
MAX_EXPANSION = 30_000_000  # entries, which is 240 MB
MOST_GROWTH = 4  # an expansion of any size is allowed if it is no more than this times its input


class NotAffineError(Exception):
    """The result of an operation is not such a sum."""


@dataclass(frozen=True)
class Factor:
    """One array in the unexpanded product that is a term's weight.

    `rank` is the number of axes that the array had when the user supplied it. It is PER_VARIABLE
    for a factor that had one value for each slab before indexing repeated them. With a `sparse`
    matrix, `values` are numbers of its rows, which lie along the last axis.
    """

    values: Array
    rank: int
    sparse: csr_array | None = None

    @property
    def dense(self) -> Array:
        if self.sparse is None:
            return self.values
        return self.sparse[self.values.ravel()].toarray().reshape(*self.values.shape[:-1], -1)


@dataclass(frozen=True)
class Terms:
    """Arrays that broadcast to the form's shape, plus a last axis that is summed over.

    A `slab` below ABSENT marks a constant that was added to slab `centre_code(slab)`.
    """

    indicator: Array
    slab: Array
    alive: Array
    factors: tuple[Factor, ...]

    @property
    def arrays(self) -> list[Array]:
        return [self.indicator, self.slab, self.alive, *(f.values for f in self.factors)]

    @property
    def count(self) -> int:
        return max(array.shape[-1] for array in self.arrays)

    @property
    def weights(self) -> Floats:
        weights = product(factor.dense for factor in self.factors)
        return np.where(self.alive, weights, np.float64(0))

    def map(self, function: Callable[[Array], Array]) -> "Terms":
        factors = tuple(Factor(function(f.values), f.rank, f.sparse) for f in self.factors)
        return Terms(function(self.indicator), function(self.slab), function(self.alive), factors)


@dataclass(frozen=True)
class Form:
    shape: tuple[int, ...]
    parts: tuple[Terms, ...]

    def map(self, function: Callable[[Array], Array], shape: Sequence[int]) -> "Form":
        return Form(tuple(shape), tuple(part.map(function) for part in self.parts))


def product(arrays: Iterable[Array]) -> Array:
    arrays = list(arrays)
    multiply = partial(np.multiply, dtype=float)  # the data keep their own number types
    return reduce(multiply, sorted(arrays, key=np.size)) if arrays else np.ones(())


def as_matrix(factors: Sequence[Factor], shape: tuple[int, ...]) -> Matrix:
    """Their product, with a row for each entry and the terms along it. One factor isn't copied."""
    sparse = [factor for factor in factors if factor.sparse is not None]
    others = [factor.values for factor in factors if factor.sparse is None]
    if len(sparse) != 1 or any(values.shape[-1] > 1 for values in others):
        values = product(factor.dense for factor in factors)
        return np.broadcast_to(values, shape).reshape(-1, shape[-1])
    matrix: Matrix = sparse[0].sparse
    rows, weights = (
        np.broadcast_to(a, (*shape[:-1], 1)).ravel() for a in (sparse[0].values, product(others))
    )
    matrix = matrix if np.array_equal(rows, np.arange(matrix.shape[0])) else matrix[rows]
    return csr_array(matrix * weights[:, None].astype(float)) if others else matrix


def centre_code(slab: Array) -> Array:
    """Turn a slab's number into the negative code that marks its centre, or back again."""
    return -2 - slab


def monomial(
    shape: Sequence[int],
    *,
    indicator: Array | None = None,
    slab: Array | None = None,
    factors: Iterable[Factor] = (),
) -> Form:
    """One term in each entry."""
    absent = np.full((1,) * len(shape), ABSENT)
    terms = Terms(
        absent if indicator is None else indicator,
        absent if slab is None else slab,
        absent == ABSENT,
        tuple(factors),
    )
    return Form(tuple(shape), (terms.map(lambda array: np.asarray(array)[..., None]),))


def constant(values: Array) -> Form:
    return monomial(values.shape, factors=[Factor(values, 0)])


def add(left: Form, right: Form) -> Form:
    shape = np.broadcast_shapes(left.shape, right.shape)
    return Form(shape, _as_centre(left, right, shape) + _as_centre(right, left, shape))


def sparse_product(matrix: Matrix, form: Form) -> Form:
    """matrix @ form, for a form with one or two axes."""
    if matrix.shape[1] != form.shape[0]:
        raise ValueError(f"can't multiply matrices of shapes {matrix.shape} and {form.shape}")
    if any(part.count > 1 for part in form.parts):
        raise NotAffineError
    rows = Factor(
        np.arange(matrix.shape[0]).reshape(-1, *[1] * len(form.shape)), 2, csr_array(matrix)
    )
    parts = (part.map(lambda array: array.swapaxes(0, -1)) for part in form.parts)
    return Form(
        (matrix.shape[0], *form.shape[1:]),
        tuple(
            replace(
                part, alive=part.alive & np.ones(form.shape[0], bool), factors=(rows, *part.factors)
            )
            for part in parts
        ),
    )


def _as_centre(form: Form, other: Form, shape: tuple[int, ...]) -> tuple[Terms, ...]:
    """In mu + sigma * z, mark mu as belonging to z, so that it counts towards z's effect."""
    if len(form.parts) != 1 or len(other.parts) != 1 or other.shape != shape:
        return form.parts
    (part,), (host,) = form.parts, other.parts
    is_constant = part.count == 1 and (part.slab == ABSENT).all()
    is_slab = host.slab.shape == (*shape, 1) and (host.slab >= 0).all()
    # A bare scalar plus a constant is an intercept beside an offset.
    if is_constant and is_slab and (host.factors or host.slab.size > 1):
        return (replace(part, slab=centre_code(host.slab)),)
    return form.parts


def multiply(left: Form, right: Form) -> Form:
    shape = np.broadcast_shapes(left.shape, right.shape)
    pairs = (_multiply_terms(first, second) for first in left.parts for second in right.parts)
    return Form(shape, tuple(terms for terms in pairs if terms.alive.any()))


def _multiply_terms(left: Terms, right: Terms) -> Terms:
    if left.count > 1 and right.count > 1:
        raise NotAffineError
    alive = left.alive & right.alive
    two_slabs = left.slab.max() >= 0 and right.slab.max() >= 0
    if two_slabs and (alive & (left.slab >= 0) & (right.slab >= 0)).any():
        raise NotAffineError
    if left.indicator.max() >= 0 and right.indicator.max() >= 0:
        both = alive & (left.indicator >= 0) & (right.indicator >= 0)
        if (both & (left.indicator != right.indicator)).any():
            raise NotAffineError
    return Terms(
        _either(left.indicator, right.indicator),
        _either(left.slab, right.slab),
        alive,
        left.factors + right.factors,
    )


def _either(left: Array, right: Array) -> Array:
    return compress(np.where((left >= 0) | (right == ABSENT), left, right))


def compress(array: Array) -> Array:
    """The same array for broadcasting, cut to length 1 on each axis along which it is constant."""
    for axis, length in enumerate(array.shape):
        if length > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def mask(form: Form, keep: Array) -> Form:
    """Zero wherever `keep` is false."""
    keep = compress(keep)[..., None]
    parts = (replace(part, alive=part.alive & keep) for part in form.parts)
    return Form(form.shape, tuple(part for part in parts if part.alive.any()))


def gather(form: Form, positions: Array) -> Form:
    """The entries at these flat positions."""
    index = np.unravel_index(positions, form.shape) if form.shape else ()
    index = tuple(compress(np.asarray(axis)) for axis in index)
    origin = np.zeros((1,) * positions.ndim, np.intp)

    def take(array: Array) -> Array:
        where = (k if length > 1 else origin for k, length in zip(index, array.shape, strict=False))
        return array[None][(origin, *where)]

    return Form(positions.shape, tuple(_mark_scales(part).map(take) for part in form.parts))


def _mark_scales(terms: Terms) -> Terms:
    slab = terms.slab
    scales = [slab.size > 1 and f.values.shape == slab.shape for f in terms.factors]
    if not any(scales) or len(np.unique(slab)) < slab.size:
        return terms
    marked = zip(terms.factors, scales, strict=True)
    return replace(
        terms,
        factors=tuple(Factor(f.values, PER_VARIABLE) if is_scale else f for f, is_scale in marked),
    )


def stack_scalars(scalars: Sequence[Form]) -> Form:
    """A vector with one part, so that products of such vectors stay linear in their length."""
    rows = [
        np.hstack(
            [
                np.empty((3, 0)),
                *(np.broadcast_arrays(p.indicator, p.slab, p.weights) for p in form.parts),
            ]
        )
        for form in scalars
    ]
    counts = np.array([row.shape[1] for row in rows])
    alive = np.arange(max(counts.max(), 1)) < counts[:, None]
    table = np.full((3, *alive.shape), float(ABSENT))
    table[:, alive] = np.hstack(rows)
    indicator, slab = table[:2].astype(np.intp)
    return Form((len(scalars),), (Terms(indicator, slab, alive, (Factor(table[2], 0),)),))


def total(form: Form, axes: Sequence[int]) -> Form:
    """The sum over some axes."""
    for axis in sorted((axis % len(form.shape) for axis in axes), reverse=True):
        parts = tuple(_sum_axis(part, axis, form.shape[axis]) for part in form.parts)
        form = Form(form.shape[:axis] + form.shape[axis + 1 :], parts)
    return form


def _sum_axis(terms: Terms, axis: int, length: int) -> Terms:
    if length > 1:
        terms = replace(terms, factors=tuple(Factor(f.dense, f.rank) for f in terms.factors))
    if terms.count > 1 and length > 1:
        terms = _without_zeros(terms, axis)
    terms = terms.map(lambda array: np.moveaxis(array, axis, -2))
    count = terms.count
    if length > 1 and terms.indicator.shape[-2] == terms.slab.shape[-2] == 1:
        # The same variables all along the axis: only their weights need adding up.
        arrays = [np.ones((length, 1)), *(np.asarray(a, float) for a in terms.arrays[2:])]
        weights = np.einsum(",".join(["...kt"] * len(arrays)) + "->...t", *arrays, optimize=True)
        indicator, slab = terms.indicator[..., 0, :], terms.slab[..., 0, :]
        return Terms(indicator, slab, np.ones_like(slab, bool), (Factor(weights, 2),))

    def merge(array: Array) -> Array:
        lead = array.shape[:-2]
        if array.shape[-2:] == (1, 1):
            return array.reshape(*lead, 1)
        if prod(lead) * length * count > max(MAX_EXPANSION, MOST_GROWTH * array.size):
            raise NotAffineError
        return np.broadcast_to(array, (*lead, length, count)).reshape(*lead, length * count)

    return terms.map(merge)


def _without_zeros(terms: Terms, axis: int) -> Terms:
    """Drop the terms that a diagonal or selecting matrix has set to zero."""
    for array in sorted(terms.arrays[2:], key=np.size):
        if array.shape[axis] > 1 and array.shape[-1] > 1:
            needed = max(int(np.count_nonzero(array, axis=-1).max()), 1)
            if needed < terms.count:
                order = np.argsort(array == 0, axis=-1, kind="stable")[..., :needed]
                return terms.map(partial(_take_terms, order))
    return terms


def _take_terms(order: Array, array: Array) -> Array:
    return np.take_along_axis(array, order, -1) if array.shape[-1] > 1 else array


def two_values(form: Form) -> tuple[Array, Floats, Floats]:
    """For entries that each depend on one indicator alone: which, and the values at 0 and 1."""
    which, off, on = np.full(form.shape, ABSENT), np.zeros(form.shape), np.zeros(form.shape)
    for part in form.parts:
        indicator, slab, alive, weights = np.broadcast_arrays(*part.arrays[:3], part.weights)
        indicator = np.where(alive, indicator, ABSENT)
        which = np.where(which == ABSENT, indicator.max(axis=-1), which)
        if (alive & (slab >= 0)).any() or (
            (indicator >= 0) & (indicator != which[..., None])
        ).any():
            raise NotAffineError
        off += (weights * (indicator == ABSENT)).sum(axis=-1)
        on += weights.sum(axis=-1)
    return compress(which), off, on


def from_two_values(which: Array, off: Array, on: Array) -> Form:
    """off + (on - off) * indicator."""
    off, on = np.asarray(off, float), np.asarray(on, float)
    if not (np.isfinite(off).all() and np.isfinite(on).all()):
        raise NotAffineError
    rise = monomial(on.shape, indicator=which, factors=[Factor(compress(on - off), 0)])
    return add(mask(constant(compress(off)), off != 0), rise)


def values_at(form: Form, indicators: Array, slabs: Floats) -> Floats:
    """The form's value at each of several points, given as rows of `indicators` and `slabs`."""
    result = np.zeros((len(slabs), *form.shape))
    for part in form.parts:
        variables = product(
            np.where(index >= 0, points[:, np.maximum(index, 0)], 1)
            for points, index in ((indicators, part.indicator), (slabs, part.slab))
            if index.max() >= 0
        )
        if (
            variables.shape[-1:] == (part.count,) != (1,)
            and variables.size == len(slabs) * part.count
        ):
            # Every entry sums the same variables, as in X @ effects: one matrix product.
            factors = [Factor(part.alive, 0), *part.factors]
            shared = [f.sparse is None and f.values.size == f.values.shape[-1] for f in factors]
            scales = product(f.values.ravel() for f in itertools.compress(factors, shared))
            data = [f for f, is_shared in zip(factors, shared, strict=True) if not is_shared]
            shape = np.broadcast_shapes([1] * len(form.shape), *(f.values.shape[:-1] for f in data))
            matrix = as_matrix(data, (*shape, part.count))
            effects = variables.reshape(len(slabs), -1) * scales
            result += times(matrix, effects.T).T.reshape(len(slabs), *shape)
        else:
            result += (variables * part.weights).sum(axis=-1)
    return result
