"""Compile functions of the parameters together with their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.graph.program import Program, compile_program
from pymc_sparsevb.reading.parametric.structure import Structure


def simplify(outputs: Sequence[Variable], *passes: str) -> list[Variable]:
    """PyMC's own rewrites for stability, with an invalid parameter giving minus infinity."""
    include = ("canonicalize", "stabilize", "local_check_parameter_to_ninf_switch", *passes)
    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False, copy_orphans=False)
    # The BLAS rewrites would look for a compiler, which we don't use.
    rewrite_graph(graph, include=include, exclude=("BlasOpt", "local_usmm"))
    return list(graph.outputs)


def gradients(total: Variable, structure: Structure) -> list[Variable] | None:
    """The graphs of the gradients.

    None where PyTensor has no derivative, or only one that would have to run in a loop.
    """
    try:
        slopes = pytensor.grad(
            total,
            list(structure.examples),
            disconnected_inputs="ignore",
            return_disconnected="zero",
        )
    except (NotImplementedError, NullTypeGradError):
        return None
    operations = (
        getattr(v.owner.op, "scalar_op", v.owner.op) for v in ancestors(slopes) if v.owner
    )
    return None if any(type(op).__name__ in ("ScalarLoop", "Scan") for op in operations) else slopes


@dataclass(frozen=True)
class GraphMap:
    """Some graphs of the coordinates, flattened into one column for each point."""

    structure: Structure
    outputs: list[Variable]

    def __call__(self, points: Floats) -> Floats:
        (columns,) = self._forward(*self.structure.split(points))
        return (
            np.broadcast_to(columns, (len(columns), len(points)))
            if columns.shape[1] == 1
            else columns
        )

    def pull_back(self, points: Floats, slopes: Floats) -> Floats:
        arrays = self._backward(*self.structure.split(points), slopes)
        return self.structure.join(arrays, len(points))

    @cached_property
    def _column(self) -> Variable:
        return pt.concatenate([pt.as_tensor(o).astype("float64").ravel() for o in self.outputs])

    @cached_property
    def _forward(self) -> Program:
        return compile_program(self.structure.examples, [self._column])

    @cached_property
    def _backward(self) -> Program:
        slopes, example = pt.dvector(), self(self.structure.start[None])[:, 0]
        inputs = list(self.structure.examples)
        pulled = pytensor.grad((self._column * slopes).sum(), inputs, disconnected_inputs="ignore")
        return compile_program({**self.structure.examples, slopes: example}, pulled)


class Coordinates:
    """The map that changes nothing."""

    def __call__(self, points: Floats) -> Floats:
        return points.T

    def pull_back(self, points: Floats, slopes: Floats) -> Floats:
        return slopes.T
