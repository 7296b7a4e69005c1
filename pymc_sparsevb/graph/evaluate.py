"""Run a PyTensor graph in NumPy, node by node, so that nothing is compiled."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.special
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import Composite
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.utils import import_func_from_string
from scipy.sparse import issparse

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.columns import LARGE_DESIGN, times
from pymc_sparsevb.compat import IDENTITY_OPS

Values = dict[Variable, Any]


def propagate(
    outputs: Sequence[Variable],
    values: Values,
    apply: Callable[[Apply, list[Any]], Sequence[Any]],
    wrap: Callable[[Any], Any],
) -> list[Any]:
    """Fill `values` for all ancestors of `outputs`, going inside inner graphs.

    `apply` gives a node's outputs from its inputs, and `wrap` a leaf's value from its data.
    """

    def value_of(variable: Any) -> Any:
        if variable not in values:
            shared = isinstance(variable, SharedVariable)
            values[variable] = wrap(variable.get_value(borrow=True) if shared else variable.data)
        return values[variable]

    for node in toposort(outputs, blockers=list(values)):
        inputs = [value_of(variable) for variable in node.inputs]
        results: Sequence[Any]
        if type(node.op).__name__ in IDENTITY_OPS:
            results = inputs[:1]
        elif isinstance(node.op, OpFromGraph):
            inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
            results = propagate(node.op.inner_outputs, inner, apply, wrap)
        else:
            results = apply(node, inputs)
        values.update(zip(node.outputs, results, strict=True))
    return [value_of(variable) for variable in outputs]


def evaluate(outputs: Sequence[Variable], given: Mapping[Variable, Any]) -> list[Array]:
    """The outputs' values, with `pm.Data` at its current value."""
    return propagate(outputs, dict(given), run_node, lambda data: data)


def run_node(node: Apply, inputs: list[Any]) -> list[Any]:
    """The outputs of one node for these input values, computed without compiling."""
    op = node.op
    if isinstance(op, Elemwise):
        return [run_elementwise(node, inputs)]
    if isinstance(op, DimShuffle):
        return [shuffle(np.asarray(inputs[0]), op.new_order)]
    if type(op).__name__ == "IfElse":
        return inputs[1 : 1 + op.n_outs] if inputs[0] else inputs[1 + op.n_outs :]
    if is_product(op) and sum(map(_is_compact, inputs)) == 1 and max(map(np.ndim, inputs)) == 2:
        left, right = inputs
        return [times(left, right) if _is_compact(left) else times(right.T, left.T).T]
    if isinstance(op, Blockwise):
        return _run_blockwise(node, inputs)
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


def is_product(op: Any) -> bool:
    """Whether the node multiplies matrices, dense or sparse."""
    return type(getattr(op, "core_op", op)).__name__ in ("Dot", "StructuredDot")


def _is_compact(matrix: Any) -> bool:
    """Whether NumPy's own product would fail on it, or widen a large matrix whole."""
    is_matrix = isinstance(matrix, np.ndarray) and matrix.ndim == 2
    return issparse(matrix) or (is_matrix and matrix.size > LARGE_DESIGN and matrix.dtype != float)


def _run_blockwise(node: Apply, inputs: list[Any]) -> list[Any]:
    """Blockwise.perform would compile its core, and note that on the user's node."""
    op = node.op
    if specification := op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None):
        results = import_func_from_string(specification[0])(*inputs)
        return list(results) if len(node.outputs) > 1 else [results]
    batch = op.batch_ndim(node)
    core_inputs = [pt.tensor(dtype=v.type.dtype, shape=v.type.shape[batch:]) for v in node.inputs]
    core_outputs = op.core_op.make_node(*core_inputs).outputs
    shape = np.broadcast_shapes(*(np.shape(value)[:batch] for value in inputs))
    full = [np.broadcast_to(value, shape + np.shape(value)[batch:]) for value in inputs]
    results = [
        evaluate(core_outputs, {v: np.array(a[k]) for v, a in zip(core_inputs, full, strict=True)})
        for k in np.ndindex(shape)
    ]
    return [np.reshape(each, shape + np.shape(each[0])) for each in zip(*results, strict=True)]


def run_elementwise(node: Apply, inputs: Sequence[Any]) -> Array:
    """Inputs may have extra leading axes. Floats are doubles, whatever the graph declares."""
    scalar_op, dtype = node.op.scalar_op, np.dtype(node.outputs[0].type.dtype)
    if dtype.kind == "f":
        dtype = np.dtype(float)
        inputs = [np.asarray(value, dtype) for value in inputs]
    with np.errstate(all="ignore"):
        return np.asarray(numpy_function(scalar_op)(*inputs), dtype)


def shuffle(array: Array, order: Sequence[int | str], trailing: int = 0) -> Array:
    """A DimShuffle, as a view, which leaves the last `trailing` axes alone."""
    kept = [axis for axis in order if isinstance(axis, int)]
    dropped = [axis for axis in range(array.ndim - trailing) if axis not in kept]
    shape = [array.shape[axis] if isinstance(axis, int) else 1 for axis in order]
    tail = range(array.ndim - trailing, array.ndim)
    return array.transpose([*kept, *dropped, *tail]).reshape(shape + [array.shape[k] for k in tail])


def _fold(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *inputs: reduce(function, inputs)


def _clip(value: Array, low: Array, high: Array) -> Array:
    """Unlike NumPy's, the lower bound wins. pm.Censored relies on that."""
    return np.where(value < low, low, np.minimum(value, high))


# Operations for which PyTensor names no NumPy function that takes the same arguments.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": _fold(np.add),
    "Mul": _fold(np.multiply),
    "Cast": np.asarray,
    "Identity": np.asarray,
    "Clip": _clip,
    "Second": lambda like, value: np.broadcast_arrays(like, value)[1],
    "Softplus": lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


def numpy_function(scalar_op: Any) -> Callable[..., Array]:
    if function := FUNCTIONS.get(type(scalar_op).__name__):
        return function
    if specification := getattr(scalar_op, "nfunc_spec", None):
        module, _, name = specification[0].rpartition(".")
        return getattr(scipy.special if module == "scipy.special" else np, name)
    if isinstance(scalar_op, Composite) and len(scalar_op.outputs) == 1:
        return _composition(scalar_op)
    return np.vectorize(scalar_op.impl)


def _composition(scalar_op: Composite) -> Callable[..., Array]:
    steps = [(node, numpy_function(node.op)) for node in toposort(scalar_op.outputs)]

    def run(*arrays: Array) -> Array:
        values = dict(zip(scalar_op.inputs, arrays, strict=True))
        for node, function in steps:
            inputs = [v.data if hasattr(v, "data") else values[v] for v in node.inputs]
            values[node.outputs[0]] = function(*inputs)
        return values[scalar_op.outputs[0]]

    return run
