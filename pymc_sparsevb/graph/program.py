"""Compile a PyTensor graph to a list of NumPy calls that runs on a whole batch of inputs.

The batch is the last axis of every array that varies, and may have length 1. That keeps NumPy's
inner loops long however small a data set is, and needs no compiler.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.type import RandomType

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.graph.batch_rules import (
    Call,
    Varying,
    batch_node,
    with_batch_axis,
)
from pymc_sparsevb.graph.evaluate import Values, propagate, run_node
from pymc_sparsevb.graph.inner_graphs import batch_nested

EXAMPLE_SEED = 0


@dataclass(frozen=True)
class Step:
    call: Call
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    cost: float  # roughly, nanoseconds for one member of the batch


@dataclass(frozen=True)
class Program:
    """Arrays live in numbered slots. Slot 0 holds a generator and the size of the batch."""

    steps: tuple[Step, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # For each step, the slots that no later one reads. Freeing them keeps the work in cache.
    spent: tuple[tuple[int, ...], ...]
    width: int  # the entries of the largest array, for one member of the batch

    @property
    def cost(self) -> float:
        return sum(step.cost for step in self.steps)

    def __call__(
        self, *arrays: Array, rng: np.random.Generator | None = None, size: int = 0
    ) -> list[Array]:
        size = size or max(array.shape[-1] for array in arrays)
        slots: dict[int, Any] = {0: (rng, size), **dict(zip(self.inputs, arrays, strict=True))}
        with np.errstate(all="ignore"):
            for step, spent in zip(self.steps, self.spent, strict=True):
                results = step.call(*[slots[slot] for slot in step.inputs])
                if len(step.outputs) == 1:
                    slots[step.outputs[0]] = results
                else:
                    slots.update(zip(step.outputs, results, strict=True))
                for slot in spent:
                    del slots[slot]
        return [slots[slot] for slot in self.outputs]

    def select(self, outputs: slice) -> "Program":
        """The program for only some of the outputs."""
        return _assemble(self.steps, self.inputs, self.outputs[outputs], self.width)

    def hoist(self, leading: int) -> tuple["Program", "Program"]:
        """The part that needs none of the `leading` inputs, and the rest.

        The rest takes those inputs, and then the first part's outputs.
        """
        late, before, after = set(self.inputs[:leading]), [], []
        for step in self.steps:
            if not late.isdisjoint(step.inputs) or not step.inputs:
                late.update(step.outputs)
                after.append(step)
            else:
                before.append(step)
        read = {*self.outputs, *(slot for step in after for slot in step.inputs)}
        passed = tuple(sorted(read - late - {0}))
        return (
            _assemble(before, self.inputs[leading:], passed, self.width),
            _assemble(after, self.inputs[:leading] + passed, self.outputs, self.width),
        )


def compile_program(
    examples: dict[Variable, Array],
    outputs: Sequence[Variable],
    constants: Values | None = None,
    *,
    check_shapes: bool = False,
) -> Program:
    """A program from the keys of `examples`, whose values give the shapes, to the outputs.

    All that doesn't depend on an input is worked out now, with `pm.Data` at its current value.
    That includes every shape. A step whose result has another shape later raises a ValueError, and
    with `check_shapes` so does one of which the outputs need nothing but the shape.
    """
    steps: list[Step] = []
    examples_in_slots: list[Any] = [(np.random.default_rng(EXAMPLE_SEED), 1)]

    def new_slot(example: Array) -> Varying:
        examples_in_slots.append(example)
        return Varying(len(examples_in_slots) - 1, example)

    def record(call: Call, arguments: Sequence[int], count: int, cost: float) -> list[Varying]:
        with np.errstate(all="ignore"):
            results = call(*[examples_in_slots[slot] for slot in arguments])
        made = [new_slot(result) for result in ([results] if count == 1 else results)]
        size = max(np.size(examples_in_slots[slot]) for slot in [*arguments, made[-1].slot] if slot)
        steps.append(Step(call, tuple(arguments), tuple(v.slot for v in made), cost * size))
        return made

    def apply(node: Apply, inputs: list[Any]) -> Sequence[Any]:
        if type(getattr(node.op, "scalar_op", None)).__name__ == "Second":
            # Only the first input's shape matters.
            inputs = [np.broadcast_to(0.0, np.shape(with_batch_axis(inputs[0]))[:-1]), inputs[1]]
        varying = [value for value in inputs if isinstance(value, Varying)]
        is_random = any(isinstance(variable.type, RandomType) for variable in node.inputs)
        if not varying and not is_random:
            return run_node(node, inputs)
        if type(node.op).__name__ in ("Shape", "Shape_i"):
            return run_node(node, [np.empty(varying[0].shape, [])])
        tensors = [not isinstance(output.type, RandomType) for output in node.outputs]
        if not any(tensors):
            return [None] * len(tensors)
        call, cost = batch_nested(node, inputs, compile_program) or batch_node(node, inputs)
        if isinstance(call, list):
            return call
        slots = [0] * is_random + [value.slot for value in varying]
        made = iter(record(call, slots, sum(tensors), cost))
        return [next(made) if is_tensor else None for is_tensor in tensors]

    values = {v: new_slot(np.asarray(array)[..., None]) for v, array in examples.items()}
    inputs = tuple(value.slot for value in values.values())
    results = [
        result if isinstance(result, Varying) else record(_constant(result), [], 1, 0.0)[0]
        for result in propagate(outputs, values | (constants or {}), apply, _own_copy)
    ]
    width = max(prod(np.shape(example)) for example in examples_in_slots[1:])
    slots = tuple(result.slot for result in results)
    return _assemble(steps, inputs, slots, width, keep_all=check_shapes)


def _own_copy(data: Any) -> Any:
    """A fit outlives later changes to the arrays that the model was built from."""
    return data.copy() if isinstance(data, np.ndarray) else data


def _constant(value: Any) -> Call:
    array = with_batch_axis(value)
    return lambda: array


def _assemble(
    steps: Sequence[Step],
    inputs: tuple[int, ...],
    outputs: tuple[int, ...],
    width: int,
    *,
    keep_all: bool = False,
) -> Program:
    needed, kept, spent = set(outputs), [], []
    for step in reversed(steps):
        if keep_all or not needed.isdisjoint(step.outputs):
            kept.append(step)
            spent.append(tuple(set(step.inputs) - needed))
            needed.update(step.inputs)
    return Program(tuple(kept[::-1]), inputs, outputs, tuple(spent[::-1]), width)
