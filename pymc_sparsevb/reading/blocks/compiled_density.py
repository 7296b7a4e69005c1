"""Compile the terms of the density that a block enters, as a function of its predictors.

Whatever they need of the other variables, such as a covariance's Cholesky factor, is computed once
for each point by a first function. The second then costs no more than the predictors make it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile, rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.joint import LogDensity
from pymc_sparsevb.graph.variables import substitute
from pymc_sparsevb.reading.blocks.block import SlabBlock
from pymc_sparsevb.reading.blocks.joint_density import Point


@dataclass(frozen=True)
class CompiledDensity:
    names: list[str]  # of the point's entries, in the order that `of_point` takes them
    of_point: Callable[..., list[Any]]
    of_predictors: Callable[..., Any]

    def at(self, point: Point) -> tuple[Floats, Floats, LogDensity]:
        """The products and the predictors, flattened, and the density given the other variables."""
        products, predictors, *given = self.of_point(*(point[name] for name in self.names))
        return products, predictors, lambda predictors: self.of_predictors(predictors, *given)


def compile_density(block: SlabBlock, options: Mapping[str, Any]) -> CompiledDensity:
    """`options` are for PyTensor."""
    entry, flat = block.entry, pt.dvector("predictors")
    shapes = {each.shape: each.shape.type() for each in entry.predictors}
    pieces, start = {}, 0
    for each, shape in zip(entry.predictors, shapes.values(), strict=True):
        piece = flat[start : (start := start + shape.prod())].reshape(shape, ndim=each.ndim)
        pieces[each] = pt.specify_shape(piece.astype(each.dtype), each.type.shape)
    given = {each: each.type() for each in _given(block)}
    total = rewrite_pregrad(
        pt.sum([each.sum() for each in substitute(block.terms, given | pieces)])
    )
    try:
        gradient = pytensor.grad(total, flat, disconnected_inputs="ignore")
    except (NullTypeGradError, NotImplementedError) as error:
        raise UnsupportedModelError(
            f"The density has no gradient in the effects of {quoted(block.coefficients)}, which "
            "SpikeSlabStep needs as NUTS does. Use plain pm.sample."
        ) from error
    given |= shapes
    inputs = list(block.joint.inputs.values())
    joined = (
        pt.concatenate([each.ravel() for each in part]).astype("float64")
        for part in (entry.products, entry.predictors)
    )
    options = {"on_unused_input": "ignore", **options}
    of_point = compile(inputs, [*joined, *given], **options)
    of_predictors = compile([flat, *given.values()], [total, gradient], **options)
    of_predictors.trust_input = True
    return CompiledDensity([each.name for each in inputs], of_point, of_predictors)


def _given(block: SlabBlock) -> list[Variable]:
    """The last arrays on the way to the terms that are free of the block, but not constant."""
    live, found, seen = block.entry.live, [], set(block.entry.predictors)
    pending = block.terms
    while pending:
        if (variable := pending.pop()) in seen:
            continue
        seen.add(variable)
        is_array = isinstance(variable.type, pt.TensorType)
        if variable.owner is not None and (variable in live or not is_array):
            pending += variable.owner.inputs
        elif is_array and not all(isinstance(v, Constant) for v in graph_inputs([variable])):
            found.append(variable)
    return found
