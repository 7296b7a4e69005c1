"""Find the predictor and the cutpoints behind an ordered response.

pm.OrderedLogistic and pm.OrderedProbit leave only a Categorical and a graph of its probabilities.
Somewhere in that, a row of cutpoints meets a column of predictors. Each such meeting is tried, with
numbers in place of both, to see whether the rest of the graph is a cumulative link.
"""

from collections.abc import Iterator

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import Add, Sub
from pytensor.tensor.elemwise import DimShuffle

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.ordered import Ordered
from pymc_sparsevb.families.registry import ORDERED_FAMILIES
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import is_random
from pymc_sparsevb.reading.distributions import Roles

N_CUTPOINTS = 3  # to try, where the graph doesn't say how many there are
TRIED_PREDICTORS = np.linspace(-30, 30, 41)  # on the link's scale, far enough to show a clip
SMALL_STEP = 1e-3  # from which the link's slope is measured, whatever the units
TOLERANCE = 1e-9  # in a probability
DECIMALS = 9  # of a slope, so that 1 comes out exact


def read_ordinal(probabilities: Variable) -> Roles | None:
    """The predictor and the cutpoints, both on the link's scale. None if there are no such."""
    mask = None
    if (node := probabilities.owner) and type(node.op).__name__.startswith("AdvancedSubtensor"):
        probabilities, mask = node.inputs[:2]  # PyMC has picked the rows that aren't missing
    for column, row in _meetings(probabilities):
        for family in ORDERED_FAMILIES:
            if slopes := _match(probabilities, column, row, family):
                predictor = _without_last_axis(column)
                predictor = predictor if slopes[0] == 1 else predictor * slopes[0]
                cutpoints = row.ravel() * slopes[1]
                linked = predictor if mask is None else predictor[mask]
                return Roles((family,), linked, {"cutpoints": cutpoints})
    return None


def _meetings(probabilities: Variable) -> Iterator[tuple[Variable, Variable]]:
    for node in reversed(list(toposort([probabilities]))):
        if isinstance(getattr(node.op, "scalar_op", None), Add | Sub) and len(node.inputs) == 2:
            for column, row in (node.inputs, node.inputs[::-1]):
                is_shaped = column.type.shape[-1:] == (1,) and all(row.type.broadcastable[:-1])
                if (
                    is_shaped
                    and is_random([column])
                    and not is_random([probabilities], node.inputs)
                ):
                    yield column, row


def _match(
    probabilities: Variable, column: Variable, row: Variable, family: type[Ordered]
) -> tuple[float, float] | None:
    """The a and b for which P(y <= k) = F(b * row[k] - a * column), if there are any."""

    def below(predictors: Floats, cutpoints: Floats) -> Floats:
        given = {
            column: predictors.reshape(-1, *[1] * (column.ndim - 1)),
            row: cutpoints.reshape(*[1] * (row.ndim - 1), -1),
        }
        found = evaluate([probabilities], given)[0]
        return found.reshape(len(predictors), -1).cumsum(axis=1)

    count = row.type.shape[-1] or N_CUTPOINTS
    near = SMALL_STEP * np.arange(1.0, count + 1)
    try:
        start, moved = family.quantile(below(np.array([0, SMALL_STEP]), near)[:, 0])
        slopes = np.array([start - moved, start]) / SMALL_STEP
        if not (np.isfinite(slopes).all() and slopes[0] and slopes[1] > 0):
            return None
        cutpoints = np.linspace(-2, 3, count)
        found = below(TRIED_PREDICTORS / slopes[0], cutpoints / slopes[1])
    except (ValueError, IndexError):  # the graph has other arrays with an entry for each row
        return None
    expected = family.cdf(np.append(cutpoints, np.inf) - TRIED_PREDICTORS[:, None])
    if found.shape != expected.shape or not np.allclose(found, expected, 0, TOLERANCE):
        return None
    first, second = slopes.round(DECIMALS).tolist()
    return first, second


def _without_last_axis(column: Variable) -> Variable:
    node = column.owner
    if isinstance(node.op, DimShuffle) and list(node.op.new_order[:-1]) == list(
        range(node.inputs[0].ndim)
    ):
        return node.inputs[0]
    return column.squeeze(-1)
