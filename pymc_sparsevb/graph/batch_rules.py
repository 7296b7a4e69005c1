"""How each PyTensor operation runs on arrays whose last axis is a batch.

A rule takes a node and its inputs, each a constant or `Varying`. It returns a function of the
varying inputs alone, or None where it doesn't apply. What no rule covers runs in a loop.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import scipy.special
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_sparsevb import batched_linalg
from pymc_sparsevb.arrays import Array
from pymc_sparsevb.compat import ASSIGNING_OPS, REARRANGING_OPS, join_arguments
from pymc_sparsevb.graph.evaluate import numpy_function, run_node, shuffle

Call = Callable[..., Any]

# Rough nanoseconds for one entry. They only decide how many simulations a fit can afford.
ARITHMETIC, ELEMENTARY, SPECIAL, LOOPED = 0.4, 1.5, 15.0, 3000.0
LIBRARIES = ("pymc.", "pytensor.", "pymc_sparsevb.")  # whose samplers are known to take any size
REDUCTIONS = {
    "Add": np.add,
    "Mul": np.multiply,
    "Maximum": np.maximum,
    "ScalarMaximum": np.maximum,
    "Minimum": np.minimum,
    "ScalarMinimum": np.minimum,
    "AND": np.logical_and,
    "OR": np.logical_or,
}
LOGICAL = 0.2  # the cost of a comparison or a cast, on the same scale as the others
SAME_DRAW = 1e-9  # a relative difference between a batched draw and its one-by-one twin


@dataclass(frozen=True)
class Varying:
    """A value that differs across the batch: its slot, and what it is for a batch of one."""

    slot: int
    example: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape[:-1]


def batch_node(node: Apply, inputs: list[Any]) -> tuple[Call | list[Any], float]:
    """The node's function and its cost, or its outputs where they are among its inputs."""
    op = node.op
    if isinstance(op, Elemwise):
        return _elementwise(node, inputs)
    if isinstance(op, RandomVariable):
        return _draw(node, inputs), SPECIAL
    rule = _reduce if isinstance(op, CAReduce) else RULES.get(type(op).__name__)
    if rule is not None and (call := rule(node, inputs)) is not None:
        return call, 0.0 if isinstance(op, DimShuffle) else ARITHMETIC
    return _loop(node, inputs), LOOPED


def with_batch_axis(value: Any) -> Array:
    return value.example if isinstance(value, Varying) else np.asarray(value)[..., None]


def bind(function: Call, inputs: Sequence[Any], constant: Call = with_batch_axis) -> Call:
    """`function`, which takes all the inputs, as a function of the varying ones."""
    places = [k for k, value in enumerate(inputs) if isinstance(value, Varying)]
    if len(places) == len(inputs):
        return function
    template = [None if k in places else constant(value) for k, value in enumerate(inputs)]

    def bound(*varying: Array) -> Any:
        arguments = template.copy()
        for place, array in zip(places, varying, strict=True):
            arguments[place] = array
        return function(*arguments)

    return bound


def _same_batch(arrays: Sequence[Array]) -> list[Array]:
    size = max(array.shape[-1] for array in arrays)
    return [a if a.shape[-1] == size else np.repeat(a, size, axis=-1) for a in arrays]


def _elementwise(node: Apply, inputs: list[Any]) -> tuple[Call | list[Any], float]:
    name, dtype = type(node.op.scalar_op).__name__, np.dtype(node.outputs[0].type.dtype)
    dtype = np.dtype({"f": float, "b": bool}.get(dtype.kind, np.int64))
    if name == "Switch":
        return _switch(inputs, dtype), ARITHMETIC
    function = numpy_function(node.op.scalar_op)
    if dtype.kind == "b" or name == "Cast":
        return bind(lambda *arrays: function(*arrays).astype(dtype, copy=False), inputs), LOGICAL

    def apply(*arrays: Array) -> Array:
        return function(*[array.astype(dtype, copy=False) for array in arrays])

    cost = (
        ELEMENTARY
        if name in ("Exp", "Log", "Log1p", "Expm1", "Sqrt", "Softplus", "Composite")
        else SPECIAL
    )
    cheap = ("Add", "Sub", "Mul", "TrueDiv", "Neg", "Sqr", "Abs", "Sign", "Second", "Reciprocal")
    if isinstance(function, np.vectorize):
        cost = LOOPED
    bound = bind(apply, inputs, lambda value: with_batch_axis(value).astype(dtype))
    return bound, ARITHMETIC if name in cheap else cost


def _switch(inputs: list[Any], dtype: np.dtype) -> Call | list[Any]:
    """Most switches guard a parameter's range, and go the same way for the whole batch."""

    def switch(condition: Array, chosen: Array, other: Array) -> Array:
        count = np.count_nonzero(condition)
        if 0 < count < condition.size:
            return np.where(condition, chosen, other).astype(dtype, copy=False)
        result = (chosen if count else other).astype(dtype, copy=False)
        shape = np.broadcast(condition, chosen, other).shape
        return result if result.shape == shape else np.broadcast_to(result, shape)

    if not isinstance(inputs[0], Varying) and np.all(inputs[0]) == np.any(inputs[0]):
        taken = inputs[1 if np.all(inputs[0]) else 2]
        whole = switch(*map(with_batch_axis, inputs))
        if isinstance(taken, Varying) and (taken.shape, taken.example.dtype) == (
            whole.shape[:-1],
            dtype,
        ):
            return [taken]
    return bind(switch, inputs)


def _draw(node: Apply, inputs: list[Any]) -> Call:
    op, (_, size, *parameters) = node.op, inputs
    cores = list(op.ndims_params)
    shapes = [with_batch_axis(value).shape[:-1] for value in parameters]
    if size is None:
        size = np.broadcast_shapes(*(s[: len(s) - k] for s, k in zip(shapes, cores, strict=True)))
    size = tuple(int(length) for length in size)

    def leading(array: Array, core: int) -> Array:
        padding = (1,) * (len(size) + core + 1 - array.ndim)
        return np.moveaxis(array.reshape(padding + array.shape), -1, 0)

    arrange = bind(lambda *arrays: list(map(leading, arrays, cores)), parameters)

    is_users = isinstance(op, CustomDistRV) or not type(op).__module__.startswith(LIBRARIES)

    def draw(state: tuple[np.random.Generator, int], *varying: Array) -> Array:
        # Looked up late, because a pickled rng_fn loses its module's lazy imports.
        sample, (rng, count) = SAMPLERS.get(op.name, op.rng_fn), state
        arguments = arrange(*varying)
        if is_users and not _draws_in_batches(sample, arguments, size, count):
            draws = _one_by_one(sample, rng, arguments, size, range(count))
        else:
            draws = sample(rng, *arguments, (count, *size))
        return np.ascontiguousarray(np.moveaxis(np.asarray(draws, op.dtype), 0, -1))

    return draw


def _one_by_one(
    sample: Call,
    rng: np.random.Generator,
    arguments: list[Array],
    size: tuple[int, ...],
    members: Iterable[int],
) -> Array:
    return np.array([sample(rng, *(a[k % len(a)] for a in arguments), size) for k in members])


def _draws_in_batches(
    sample: Call, arguments: list[Array], size: tuple[int, ...], count: int
) -> bool:
    """Whether a user's function gives a few members together what it gives them in turn.

    One that was written for a single data set may share its noise across a batch, or mix the
    members' parameters. A sound one that orders its random numbers otherwise only loses time.
    """
    members, seed = [0, count // 2, count - 1], 0
    expected = _one_by_one(sample, np.random.default_rng(seed), arguments, size, members)
    some = [
        array[np.array(members) % len(array)] if len(array) > 1 else array for array in arguments
    ]
    try:
        found = sample(np.random.default_rng(seed), *some, (len(members), *size))
    except Exception:  # whatever it raises, it wasn't written for batches
        return False
    return np.shape(found) == expected.shape and np.allclose(found, expected, SAME_DRAW, 0)


def _categorical(rng: np.random.Generator, chances: Array, size: tuple[int, ...]) -> Array:
    uniforms, total = rng.random(size), np.zeros(())
    draws = np.zeros(size, np.int64)
    for category in range(chances.shape[-1] - 1):
        total = total + chances[..., category]
        draws += uniforms >= total
    return draws


# PyTensor's own samplers for these loop in Python.
SAMPLERS: dict[str, Call] = {
    "categorical": _categorical,
    "multinomial": lambda rng, trials, chances, size: rng.multinomial(trials, chances, size),
}


def _loop(node: Apply, inputs: list[Any]) -> Call:
    generators = [k for k, v in enumerate(node.inputs) if isinstance(v.type, RandomType)]
    tensors = [k for k, v in enumerate(node.outputs) if not isinstance(v.type, RandomType)]
    arrange = bind(lambda *values: list(values), inputs, lambda value: value)
    dtypes = [v.type.dtype for v, x in zip(node.inputs, inputs, strict=True) if type(x) is Varying]

    def run(rng: Any, varying: Sequence[Array], member: int) -> list[Array]:
        members = [a[..., member % a.shape[-1]] for a in varying]
        arguments = arrange(*map(np.array, members, dtypes))
        for place in generators:
            arguments[place] = rng.spawn(1)[0]
        results = run_node(node, arguments)
        return [results[place] for place in tensors]

    def loop(*arguments: Any) -> Any:
        rng, size = arguments[0] if generators else (None, max(a.shape[-1] for a in arguments))
        varying = arguments[bool(generators) :]
        results = []
        for member in range(size):
            try:
                results.append(run(rng, varying, member))
            except (np.linalg.LinAlgError, ValueError):
                # A trial point of the optimiser can be outside an operation's domain.
                if generators or not example:
                    raise
                results.append([np.full(np.shape(each), np.nan) for each in example])
        example[:] = example or results[0]
        if any(list(map(np.shape, each)) != list(map(np.shape, example)) for each in results):
            raise ValueError(f"The shape that {node.op} gives depends on the values of its inputs.")
        stacked = [np.stack(each, axis=-1) for each in zip(*results, strict=True)]
        return stacked[0] if len(tensors) == 1 else stacked

    example: list[Array] = []
    return loop


def _shuffle(node: Apply, inputs: list[Any]) -> Call:
    order, shape = node.op.new_order, inputs[0].shape
    kept = [axis for axis in order if axis != "x"]
    if kept == sorted(kept):
        new_shape = tuple(1 if axis == "x" else shape[axis] for axis in order)
        return lambda array: array.reshape(*new_shape, array.shape[-1])
    return lambda array: shuffle(array, order, trailing=1)


def _axes(node: Apply, value: Varying) -> tuple[int, ...]:
    axis = node.op.axis
    every = range(len(value.shape))
    return tuple(every) if axis is None else tuple(every[k] for k in np.atleast_1d(axis).tolist())


def _reduce(node: Apply, inputs: list[Any]) -> Call | None:
    if (function := REDUCTIONS.get(type(node.op.scalar_op).__name__)) is None:
        return None
    axes = _axes(node, inputs[0])
    return lambda array: function.reduce(array, axis=axes)


def _along_axes(function: Call) -> Call:
    def rule(node: Apply, inputs: list[Any]) -> Call:
        axes = _axes(node, next(value for value in inputs if isinstance(value, Varying)))
        return bind(lambda *arrays: function(*arrays, axis=axes), inputs)

    return rule


def _softmax_gradient(upstream: Array, softmax: Array, axis: tuple[int, ...]) -> Array:
    return softmax * (upstream - (upstream * softmax).sum(axis, keepdims=True))


def _accumulate(node: Apply, inputs: list[Any]) -> Call | None:
    function, axes = np.cumsum if node.op.mode == "add" else np.cumprod, _axes(node, inputs[0])
    return (lambda array: function(array, axis=axes[0])) if len(axes) == 1 else None


def _make_vector(node: Apply, inputs: list[Any]) -> Call:
    return bind(lambda *arrays: np.stack(_same_batch(arrays)), inputs)


def _join(node: Apply, inputs: list[Any]) -> Call:
    axis, pieces = join_arguments(node.op, inputs)
    axis %= node.outputs[0].type.ndim
    return bind(lambda *arrays: np.concatenate(_same_batch(arrays), axis), pieces)


def _picks_entries(node: Apply, indices: Sequence[Any], ndim: int) -> bool:
    """Whether there is one array of integers for every axis."""
    slices = any(isinstance(index, slice) for index in getattr(node.op, "idx_list", ()))
    kinds = [with_batch_axis(index).dtype.kind for index in indices]
    advanced = type(node.op).__name__.startswith("Advanced")
    return advanced and not slices and len(kinds) == ndim and set(kinds) <= set("iu")


def _rearrange(node: Apply, inputs: list[Any]) -> Call | None:
    source, *others = inputs
    if any(isinstance(value, Varying) for value in others):
        if not _picks_entries(node, others, node.inputs[0].type.ndim):
            return None
        return bind(lambda array, *indices: array[*indices, np.arange(array.shape[-1])], inputs)
    # Running the operation on the entries' numbers shows where each one goes.
    size = prod(source.shape)
    numbers = run_node(node, [np.arange(size).reshape(source.shape), *others])
    places = [np.array(each, np.intp) for each in numbers]

    if len(places) == 1 and np.array_equal(places[0].ravel(), np.arange(size)):
        return lambda array: array.reshape(*places[0].shape, array.shape[-1])

    def gather(array: Array) -> Any:
        results = [array.reshape(size, array.shape[-1]).take(each, axis=0) for each in places]
        return results[0] if len(places) == 1 else results

    return gather


def _assign(node: Apply, inputs: list[Any]) -> Call | None:
    op, indices = node.op, inputs[2:]
    shape = with_batch_axis(inputs[0]).shape[:-1]
    adds = not op.set_instead_of_inc and not getattr(op, "ignore_duplicates", False)
    if adds and _picks_entries(node, indices, len(shape)):

        def add(target: Array, values: Array, *indices: Array) -> Array:
            size = max(array.shape[-1] for array in (values, *indices))
            places = np.ravel_multi_index((*indices, np.arange(size)), (*shape, size), "wrap")
            weights = np.broadcast_to(values, places.shape).ravel()
            sums = np.bincount(places.ravel(), weights, prod(shape) * size)
            return target + sums.reshape(*shape, size)

        return bind(add, inputs)
    if any(isinstance(index, Varying) for index in indices):
        return None
    dtype = node.outputs[0].type.dtype
    # Indices count from the first axis, so the operation itself carries the batch along.
    return bind(
        lambda target, values: run_node(
            node, [*_same_batch([target.astype(dtype), values]), *indices]
        )[0],
        inputs[:2],
    )


def _multiply(node: Apply, inputs: list[Any]) -> Call | None:
    left, right = inputs
    if any(variable.type.ndim < 2 for variable in node.inputs):
        return None
    if not isinstance(left, Varying) and np.ndim(left) == 2:
        matrix = np.asarray(left, float)
        return lambda array: (matrix @ array.reshape(len(array), -1)).reshape(-1, *array.shape[1:])
    if not isinstance(right, Varying) and np.ndim(right) == 2:
        transposed = np.asarray(right, float).T
        return lambda array: transposed @ array
    return bind(batched_linalg.multiply, inputs)


def _cholesky(node: Apply, inputs: list[Any]) -> Call | None:
    return batched_linalg.cholesky if node.op.lower else None


def _solve_triangular(node: Apply, inputs: list[Any]) -> Call | None:
    op = node.op
    solve = batched_linalg.solve_lower if op.lower else batched_linalg.solve_upper
    if op.unit_diagonal:
        return None
    if op.b_ndim == 2:
        return bind(solve, inputs)
    return bind(lambda matrix, vector: solve(matrix, vector[..., None, :])[..., 0, :], inputs)


RULES: dict[str, Callable[[Apply, list[Any]], Call | None]] = {
    "Dot": _multiply,
    "BatchedDot": _multiply,
    "Cholesky": _cholesky,
    "SolveTriangular": _solve_triangular,
    "DimShuffle": _shuffle,
    "MakeVector": _make_vector,
    "Join": _join,
    "CumOp": _accumulate,
    "Softmax": _along_axes(scipy.special.softmax),
    "LogSoftmax": _along_axes(scipy.special.log_softmax),
    "SoftmaxGrad": _along_axes(_softmax_gradient),
    **dict.fromkeys(REARRANGING_OPS, _rearrange),
    **dict.fromkeys(ASSIGNING_OPS, _assign),
}
