"""Work out what each variable of a graph computes, in terms of the model's free variables."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i
from scipy.sparse import issparse

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.compat import ASSIGNING_OPS, REARRANGING_OPS, join_arguments
from pymc_sparsevb.graph.evaluate import (
    Values,
    is_product,
    propagate,
    run_elementwise,
    run_node,
    shuffle,
)
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.forms import Factor, Form, NotAffineError
from pymc_sparsevb.reading.affine.probing import affine_map


@dataclass(frozen=True)
class Known:
    """A value that depends on no free variable, and the arrays whose product it is."""

    array: Any
    factors: tuple[Factor, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.array)


@dataclass(frozen=True, eq=False)
class Curve:
    """An elementwise function of forms that is not itself a form, such as a link."""

    node: Apply
    arguments: tuple["Known | Form | Curve", ...]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Opaque:
    """Anything else. `node` is where understanding ended."""

    node: Apply


Value = Known | Form | Curve | Opaque


def interpret(outputs: Sequence[Variable], values: Values) -> list[Value]:
    """Work out what each output computes: known data, a form, a curve of forms, or none of those.

    `values` holds the free variables' forms, and gains every ancestor's value.
    """
    return propagate(outputs, values, interpret_node, known)


def known(array: Any) -> Known:
    numeric = isinstance(array, np.ndarray | np.generic)
    return Known(array, (Factor(np.asarray(array), array.ndim),) if numeric else ())


def first_nonlinear_node(value: Curve | Opaque) -> Apply:
    while isinstance(value, Curve):
        inner = [argument for argument in value.arguments if isinstance(argument, Curve)]
        if not inner:
            break
        value = inner[0]
    return value.node


def rearrange(value: Any, positions: Array) -> Any:
    """The entries of a value at these flat positions."""
    if isinstance(value, Known):
        return known(np.ravel(value.array)[positions])
    if isinstance(value, Form):
        return forms.gather(value, positions)
    # An argument may broadcast, so go through its own positions.
    sources = (
        np.broadcast_to(positions_of(a), value.shape).flat[positions] for a in value.arguments
    )
    arguments = tuple(map(rearrange, value.arguments, map(np.asarray, sources)))
    return Curve(value.node, arguments, positions.shape)


def positions_of(value: Any) -> Array:
    return np.arange(prod(value.shape)).reshape(value.shape)


def interpret_node(node: Apply, inputs: list[Any]) -> Sequence[Value]:
    """The values of one node's outputs, from those of its inputs."""
    if opaque := [value for value in inputs if isinstance(value, Opaque)]:
        return opaque[:1] * len(node.outputs)
    if isinstance(node.op, RandomVariable):
        return [Opaque(node)] * len(node.outputs)
    if isinstance(node.op, Elemwise):
        _check_broadcasting(node, inputs)
    if all(isinstance(value, Known) for value in inputs):
        return _fold(node, inputs)
    if isinstance(node.op, Shape | Shape_i):
        return _fold(node, [known(np.broadcast_to(0, inputs[0].shape))])
    if isinstance(node.op, Elemwise):
        return [_elementwise(node, inputs)]
    try:
        return _structural(node, inputs)
    except NotAffineError:
        curves = [value for value in inputs if isinstance(value, Curve)]
        return [Opaque(first_nonlinear_node(curves[0]) if curves else node)] * len(node.outputs)


def _check_broadcasting(node: Apply, inputs: list[Any]) -> None:
    """Unlike NumPy, PyTensor stretches only the axes that were declared with length 1."""
    shape = np.broadcast_shapes(*(value.shape for value in inputs))
    for value, variable in zip(inputs, node.inputs, strict=True):
        axes = zip(value.shape, shape, variable.type.broadcastable, strict=True)
        if any(own != full and not stretches for own, full, stretches in axes):
            raise ValueError(f"can't combine shapes {value.shape} and {shape}")


def _fold(node: Apply, inputs: list[Known]) -> list[Known]:
    results = run_node(node, [value.array for value in inputs])
    if isinstance(node.op, DimShuffle):
        order = node.op.new_order
        factors = [Factor(shuffle(f.values, order), f.rank) for f in inputs[0].factors]
        return [Known(results[0], tuple(factors))]
    if isinstance(getattr(node.op, "core_op", node.op), Dot) and _is_diagonal(inputs[1].array):
        return [
            Known(results[0], (*inputs[0].factors, Factor(inputs[1].array.diagonal()[None], 1)))
        ]
    match _scalar_name(node):
        case "Mul":
            factors = [factor for value in inputs for factor in value.factors]
        case "TrueDiv":
            factors = [*inputs[0].factors, _reciprocal(inputs[1])]
        case "Neg":
            factors = [*inputs[0].factors, _minus_one(inputs[0])]
        case _:
            return [known(result) for result in results]
    return [Known(results[0], tuple(factors))]


def _is_diagonal(matrix: Array) -> bool:
    square = not issparse(matrix) and matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 1
    return square and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())


def _scalar_name(node: Apply) -> str:
    """A reduction, such as a product over an axis, has a scalar operation too."""
    return type(node.op.scalar_op).__name__ if isinstance(node.op, Elemwise) else ""


def _reciprocal(value: Known) -> Factor:
    with np.errstate(divide="ignore"):
        return Factor(1 / np.asarray(value.array, float), max(f.rank for f in value.factors))


def _minus_one(like: Known | Form) -> Factor:
    return Factor(np.full((1,) * len(like.shape), -1.0), 0)


def _form(value: Value) -> Form:
    if isinstance(value, Form):
        return value
    if isinstance(value, Known) and value.factors:
        return forms.monomial(value.shape, factors=value.factors)
    raise NotAffineError


def _summand(value: Value) -> Form:
    """Like `_form`, but a plain zero brings no term."""
    if isinstance(value, Known) and not np.any(value.array):
        return Form(value.shape, ())
    return _form(value)


def _negate(form: Form) -> Form:
    return forms.multiply(form, forms.monomial(form.shape, factors=[_minus_one(form)]))


def _elementwise(node: Apply, inputs: list[Any]) -> Value:
    shape = np.broadcast_shapes(*(value.shape for value in inputs))
    if _scalar_name(node) == "Second":
        return rearrange(inputs[1], np.broadcast_to(positions_of(inputs[1]), shape))
    for rule in (_arithmetic, _function_of_indicator):
        try:
            return Form(shape, rule(node, inputs).parts)
        except NotAffineError:
            continue
    return Curve(node, tuple(inputs), shape)


def _arithmetic(node: Apply, inputs: list[Any]) -> Form:
    if node.outputs[0].type.dtype == "bool":
        raise NotAffineError
    match _scalar_name(node), inputs:
        case "Add", _:
            return reduce(forms.add, map(_summand, inputs))
        case "Sub", [left, right]:
            return forms.add(_summand(left), _negate(_summand(right)))
        case "Neg", [value]:
            return _negate(_form(value))
        case "Mul", _:
            return reduce(forms.multiply, map(_form, inputs))
        case "TrueDiv", [value, Known() as divisor]:
            inverse = forms.monomial(divisor.shape, factors=[_reciprocal(divisor)])
            return forms.multiply(_form(value), inverse)
        case "Cast" | "Identity", [value] if node.outputs[0].type.dtype.startswith("float"):
            return _form(value)
        case "Switch", [Known() as condition, chosen, other]:
            keep = np.asarray(condition.array) != 0
            return forms.add(forms.mask(_summand(chosen), keep), forms.mask(_summand(other), ~keep))
        case "Switch", [Form() as condition, chosen, other] if all(map(_is_finite, inputs)):
            which, off, on = forms.two_values(condition)
            chosen = forms.multiply(
                forms.from_two_values(which, off != 0, on != 0), _summand(chosen)
            )
            other = forms.multiply(forms.from_two_values(which, off == 0, on == 0), _summand(other))
            return forms.add(chosen, other)
    raise NotAffineError


def _is_finite(value: Value) -> bool:
    """A switch can discard a NaN, which a product with zero can't."""
    return not isinstance(value, Known) or bool(np.isfinite(value.array).all())


def _function_of_indicator(node: Apply, inputs: list[Any]) -> Form:
    """Any function of one indicator is affine in it, since it takes only two values."""
    which, at_zero, at_one = None, [], []
    for value, variable in zip(inputs, node.inputs, strict=True):
        off = on = getattr(value, "array", None)
        if not isinstance(value, Known):
            own, off, on = forms.two_values(_form(value))
            if which is not None and (own != which).any():
                raise NotAffineError
            which, off, on = own, off.astype(variable.type.dtype), on.astype(variable.type.dtype)
        at_zero.append(off)
        at_one.append(on)
    assert which is not None
    return forms.from_two_values(
        which, run_elementwise(node, at_zero), run_elementwise(node, at_one)
    )


def _structural(node: Apply, inputs: list[Any]) -> list[Value]:
    op, first = node.op, inputs[0]
    name = type(op).__name__
    if isinstance(op, DimShuffle) and isinstance(first, Form):
        shape = shuffle(np.broadcast_to(0, first.shape), op.new_order).shape
        return [first.map(lambda array: shuffle(array, op.new_order, trailing=1), shape)]
    is_lookup = list(map(type, inputs)) == [Known, Form] and len(first.shape) == 1
    if is_lookup and name.startswith("AdvancedSubtensor"):
        # As in sigmas[gamma].
        which, *indices = forms.two_values(inputs[1])
        return [forms.from_two_values(which, *first.array[np.array(indices, np.intp)])]
    if isinstance(op, DimShuffle) or name in REARRANGING_OPS:
        moved = run_node(node, [positions_of(first), *_arrays(inputs[1:])])
        return [rearrange(first, np.asarray(positions, np.intp)) for positions in moved]
    if name in ASSIGNING_OPS:
        indices = _arrays(inputs[2:])
        with suppress(NotAffineError):
            return [_assign(lambda *pair: run_node(node, [*pair, *indices])[0], first, inputs[1])]
    if isinstance(op, Sum):
        return [forms.total(_form(first), range(len(first.shape)) if op.axis is None else op.axis)]
    if is_product(op) and any(issparse(getattr(value, "array", None)) for value in inputs):
        return [_sparse_product(*inputs)]
    if isinstance(getattr(op, "core_op", op), Dot):
        return [_matrix_product(*map(_form, inputs))]
    if isinstance(op, MakeVector):
        return [forms.stack_scalars([_summand(value) for value in inputs])]
    if isinstance(op, Join):
        return [join(*join_arguments(op, inputs))]
    return [_any_linear(node, inputs)]


def _any_linear(node: Apply, inputs: list[Any]) -> Form:
    """Any other operation, such as a running sum or a solve, if it is affine in its one form."""
    places = [k for k, value in enumerate(inputs) if not isinstance(value, Known)]
    is_plain = len(node.outputs) == 1 and not hasattr(node.op, "inner_outputs")  # as a scan has
    if len(places) != 1 or not is_plain or not isinstance(form := inputs[places[0]], Form):
        raise NotAffineError

    def run(entries: Array) -> Array:
        arrays = [entries.reshape(form.shape) if x is form else x.array for x in inputs]
        return np.array(run_node(node, arrays)[0])

    matrix, origin = affine_map(run, size := prod(form.shape))
    flat = forms.gather(form, np.arange(size).reshape(size, 1))
    product = _matrix_product(forms.monomial(matrix.shape, factors=[Factor(matrix, 2)]), flat)
    product = product.map(lambda array: array[:, 0], product.shape[:1])
    if origin.ndim != 1:
        product = forms.gather(product, positions_of(origin))
    return forms.add(product, _summand(known(origin)))


def _arrays(values: Sequence[Value]) -> list[Any]:
    if not all(isinstance(value, Known) for value in values):
        raise NotAffineError
    return [value.array for value in values if isinstance(value, Known)]


def _matrix_product(left: Form, right: Form) -> Form:
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"can't multiply matrices of shapes {left.shape} and {right.shape}")
    left = left.map(lambda array: array[..., None, :], (*left.shape, 1))
    right = right.map(
        lambda array: array[..., None, :, :, :], (*right.shape[:-2], 1, *right.shape[-2:])
    )
    return forms.total(forms.multiply(left, right), [-2])


def _sparse_product(left: Any, right: Any) -> Form:
    if isinstance(left, Known):
        return forms.sparse_product(left.array, _form(right))
    return _transpose(forms.sparse_product(right.array.T, _transpose(_form(left))))


def _transpose(form: Form) -> Form:
    return form.map(lambda array: array.swapaxes(0, -2), form.shape[::-1])


def join(axis: int, pieces: Sequence[Any]) -> Form:
    """The forms, or known arrays, one after another along an axis."""
    axis %= len(pieces[0].shape)
    ends = np.cumsum([piece.shape[axis] for piece in pieces])
    shape = (*pieces[0].shape[:axis], int(ends[-1]), *pieces[0].shape[axis + 1 :])
    parts: list[forms.Terms] = []
    for piece, end in zip(pieces, ends, strict=True):
        source = np.arange(ends[-1]) - (end - piece.shape[axis])
        inside = (source >= 0) & (source < piece.shape[axis])

        def stretch(array: Array, source: Array = source) -> Array:
            return array.take(source, axis, mode="clip") if array.shape[axis] > 1 else array

        keep = inside.reshape([-1 if k == axis else 1 for k in range(len(shape))])
        parts += forms.mask(_summand(piece).map(stretch, shape), keep).parts
    return Form(shape, tuple(parts))


def _assign(run: Callable[[Array, Array], Array], target: Any, update: Any) -> Form:
    """Set or increment part of `target`. Running the operation on markers shows what goes where."""
    kept = run(np.ones(target.shape), np.zeros(update.shape))
    hits = run(np.zeros(target.shape), np.ones(update.shape))
    if hits.max() > 1:
        raise NotAffineError
    sources = run(np.zeros(target.shape), positions_of(update).astype(float)).astype(np.intp)
    # Entries that are not hit may point anywhere; this choice keeps a diagonal's index thin.
    for axis in range(sources.ndim):
        thin = sources.max(axis, keepdims=True)
        if ((sources == thin) | (hits == 0)).all():
            sources = thin
    placed = Form(target.shape, forms.gather(_summand(update), sources).parts)
    return forms.add(forms.mask(_summand(target), kept > 0), forms.mask(placed, hits > 0))
