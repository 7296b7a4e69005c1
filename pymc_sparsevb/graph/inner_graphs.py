"""Batch the operations that hold a graph of their own, by compiling that graph too."""

from itertools import compress
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.type import RandomType

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.graph.batch_rules import ARITHMETIC, Call, Varying, bind, with_batch_axis


def batch_nested(
    node: Apply, inputs: list[Any], compile_program: Call
) -> tuple[Call, float] | None:
    """As `batch_node`, or None for any other operation."""
    is_random = any(isinstance(variable.type, RandomType) for variable in node.inputs)
    if isinstance(node.op, Blockwise) and not is_random:
        return _blockwise(node, inputs, compile_program)
    if isinstance(node.op, Scan) and not node.op.info.n_mit_mot:
        return _scan(node, inputs, compile_program, is_random)
    return None


def _blockwise(node: Apply, inputs: list[Any], compile_program: Call) -> tuple[Call, float]:
    """Fold the operation's own leading axes into the batch, and compile its core."""
    leading, arrays = node.op.batch_ndim(node), [with_batch_axis(value) for value in inputs]
    shape = np.broadcast_shapes(*(array.shape[:leading] for array in arrays))
    core_inputs, examples, folded = [], {}, []
    for variable, value, array in zip(node.inputs, inputs, arrays, strict=True):
        first = np.asarray(array[(0,) * leading][..., 0], variable.type.dtype)
        folded.append(isinstance(value, Varying) or prod(array.shape[:leading]) > 1)
        if folded[-1]:
            core_inputs.append(pt.tensor(dtype=variable.type.dtype, shape=first.shape))
            examples[core_inputs[-1]] = first
        else:
            core_inputs.append(pt.constant(first))
    core = compile_program(examples, node.op.core_op.make_node(*core_inputs).outputs)
    front, back = range(leading), range(-leading - 1, -1)

    def run(*given: Array) -> Any:
        size = max(array.shape[-1] for array in given)
        moved = [np.moveaxis(array, front, back) for array in compress(given, folded)]
        cores = [array.shape[: -leading - 1] for array in moved]
        flat = [
            np.broadcast_to(array, (*own, *shape, size)).reshape(*own, -1)
            for array, own in zip(moved, cores, strict=True)
        ]
        results = [
            np.moveaxis(r.reshape(*r.shape[:-1], *shape, size), back, front) for r in core(*flat)
        ]
        return results[0] if len(results) == 1 else results

    return bind(run, inputs), 2 * ARITHMETIC + core.cost / core.width


def _scan(
    node: Apply, inputs: list[Any], compile_program: Call, is_random: bool
) -> tuple[Call, float] | None:
    """All members take their steps together.

    A loop that runs until a condition holds keeps only its first and last states.
    """
    info, inner = node.op.info, node.op.inner_inputs
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    n_steps, moving = int(inputs[0]), info.n_seqs + sum(map(len, taps))
    carried = inner[moving : len(inner) - info.n_non_seqs]
    if not all(isinstance(variable.type, RandomType) for variable in carried):
        return None
    fixed = dict(zip(inner[::-1], inputs[::-1][: info.n_non_seqs], strict=False))
    varying = {variable: value for variable, value in fixed.items() if isinstance(value, Varying)}
    outer = [*inputs[1 : 1 + info.n_seqs + len(taps)], *varying.values()]

    def arguments(arrays: list[Array], histories: list[list[Array]], step: int) -> list[Array]:
        past = [
            history[tap] for history, lags in zip(histories, taps, strict=False) for tap in lags
        ]
        return [
            *(a[step] for a in arrays[: info.n_seqs]),
            *past,
            *arrays[info.n_seqs + len(taps) :],
        ]

    def begin(arrays: list[Array]) -> list[list[Array]]:
        starts = [
            list(a[: -min(lags)]) for a, lags in zip(arrays[info.n_seqs :], taps, strict=False)
        ]
        return starts + [[] for _ in range(info.n_nit_sot)]

    arrays = [with_batch_axis(value) for value in outer]
    examples = [array[..., 0] for array in arguments(arrays, begin(arrays), 0)]
    outputs = [v for v in node.op.inner_outputs if not isinstance(v.type, RandomType)]
    body = compile_program(
        dict(zip([*inner[:moving], *varying], examples, strict=True)),
        outputs,
        dict.fromkeys(carried) | {v: value for v, value in fixed.items() if v not in varying},
    )
    slots = [value.slot for value in inputs if isinstance(value, Varying)]

    def run(*given: Any) -> Any:
        rng, size = given[0] if is_random else (None, max(array.shape[-1] for array in given))
        current = dict(zip(slots, given[is_random:], strict=True))
        arrays = [current[v.slot] if isinstance(v, Varying) else with_batch_axis(v) for v in outer]
        histories, done = begin(arrays), np.zeros(size, bool)
        for step in range(n_steps):
            states = body(*arguments(arrays, histories, step), rng=rng, size=size)
            for history, state in zip(histories, states, strict=False):
                history.append(
                    np.where(done, history.pop(), state) if info.as_while and step else state
                )
            if info.as_while and (done := done | states[-1]).all():
                break
        results = [
            np.stack([np.broadcast_to(a, (*a.shape[:-1], size)) for a in h]) for h in histories
        ]
        return results[0] if len(results) == 1 else results

    return run, body.cost / body.width
