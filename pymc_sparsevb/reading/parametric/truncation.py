"""Draw from a truncated distribution that has no inverse distribution function.

PyMC redraws until every value is within the bounds, and gives up where those hold little mass. A
contour is simulated in just such places, as for counts above zero whose rate is near zero.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import substitute

REDRAWS = 12  # before the rest are found by inversion
MOST_DOUBLINGS, HALVINGS = 200, 50


def with_sure_truncation(responses: Sequence[Variable]) -> list[Variable]:
    """The same random variables, for simulation only."""
    replacements = {}
    for variable in ancestors(responses):
        op = variable.owner.op if variable.owner else None
        if not isinstance(op, TruncatedRV) or not hasattr(variable.type, "dtype"):
            continue
        base, inner = op.base_rv_op, ancestors(op.inner_outputs)
        redraws = any(isinstance(v.owner.op, Scan) for v in inner if v.owner)
        if redraws and isinstance(base, RandomVariable) and not any(base.ndims_params):
            node = _Truncated(base).make_node(*variable.owner.inputs)
            replacements[variable] = node.default_output()
    return substitute(responses, replacements)


class _Truncated(RandomVariable):
    """Its parameters are those of `base`, and then the lower and the upper bound."""

    __props__ = (*RandomVariable.__props__, "base")

    def __init__(self, base: RandomVariable) -> None:
        signature = ",".join(["()"] * (len(base.ndims_params) + 2)) + "->()"
        super().__init__(name="truncated", signature=signature, dtype=base.dtype)
        self.base, self.is_discrete = base, base.dtype.startswith("int")
        self.stand_ins = [pt.dvector() for _ in range(len(base.ndims_params) + 1)]
        *parameters, value = self.stand_ins
        self.log_cdf = pm.logcdf(
            base.make_node(RandomGeneratorType()(), None, *parameters).default_output(), value
        )

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> Array:
        *given, size = arguments
        *parameters, lower, upper = (np.broadcast_to(each, size).ravel() for each in given)
        draws, left = np.empty(len(lower)), np.arange(len(lower))
        for _ in range(REDRAWS):
            draws[left] = self.base.rng_fn(rng, *(each[left] for each in parameters), left.shape)
            left = left[(draws[left] < lower[left]) | (draws[left] > upper[left])]
            if not len(left):
                return draws.reshape(size)
        draws[left] = self._invert([p[left] for p in parameters], lower[left], upper[left], rng)
        return draws.reshape(size)

    def _invert(
        self, parameters: list[Array], lower: Floats, upper: Floats, rng: np.random.Generator
    ) -> Floats:
        """The least value whose distribution function reaches a uniform draw, by bisection."""

        def cdf(values: Floats) -> Floats:
            given = dict(zip(self.stand_ins, [*parameters, values], strict=True))
            finite = np.exp(evaluate([self.log_cdf], given)[0])
            return np.where(np.isinf(values), values > 0, finite)

        low, high = np.ceil(lower) - 1.0 if self.is_discrete else 1.0 * lower, 1.0 * upper
        below, above = cdf(low), cdf(high)
        targets, width = below + rng.random(len(low)) * (above - below), 1.0
        for _ in range(MOST_DOUBLINGS):
            if not (is_open := np.isinf(high - low)).any():
                break
            trials = np.where(np.isinf(high), low + width, high - width)
            reaches, width = cdf(trials) >= targets, 2 * width
            low = np.where(is_open & ~reaches, trials, low)
            high = np.where(is_open & reaches, trials, high)
        for _ in range(HALVINGS):
            if self.is_discrete and (high - low <= 1).all():
                break
            middle = np.ceil((low + high) / 2) if self.is_discrete else (low + high) / 2
            reaches = cdf(middle) >= targets
            low, high = np.where(reaches, low, middle), np.where(reaches, middle, high)
        return high
