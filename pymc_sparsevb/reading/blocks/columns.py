"""Carry a block's columns from its products on to its predictors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import substitute
from pymc_sparsevb.reading.blocks.predictors import Predictors


@dataclass(frozen=True)
class ColumnMap:
    """The predictors as a function of many values of the products, along a first axis."""

    products: list[Variable]
    inputs: list[Variable]
    outputs: list[Variable]

    @classmethod
    def of(cls, entry: Predictors) -> "ColumnMap":
        alone = {each: each.type() for each in entry.products}
        inputs = [pt.tensor(dtype="float64", shape=(None, *v.type.shape)) for v in entry.products]
        batches = dict(zip(alone.values(), inputs, strict=True))
        return cls(
            entry.products, inputs, vectorize_graph(substitute(entry.predictors, alone), batches)
        )

    def carry(self, columns: Floats, given: Values) -> Floats:
        """How much the predictors change with each of these changes in the products."""
        if self.outputs == self.inputs:
            return columns
        shapes = [np.shape(each) for each in evaluate(self.products, given)]
        (origin,) = self._at(np.zeros((1, columns.shape[1])), shapes, given)
        # A step as large as the origin's own image loses no digits when that is taken away.
        sizes = np.abs(columns).max(axis=1, keepdims=True)
        steps = max(np.abs(origin).max(), 1.0) / np.where(sizes > 0, sizes, 1.0)
        return np.ascontiguousarray((self._at(columns * steps, shapes, given) - origin) / steps)

    def _at(self, rows: Floats, shapes: Sequence[tuple[int, ...]], given: Values) -> Floats:
        pieces = np.split(rows, np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1], 1)
        arrays = (piece.reshape(-1, *shape) for piece, shape in zip(pieces, shapes, strict=True))
        results = evaluate(self.outputs, given | dict(zip(self.inputs, arrays, strict=True)))
        return np.hstack([each.reshape(len(rows), -1) for each in results])
