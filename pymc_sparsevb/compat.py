"""Every difference between PyMC 5 (PyTensor 2, ArviZ 0) and PyMC 6 (PyTensor 3, ArviZ 1)."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pytensor.graph.traversal import ancestors

PYMC_5 = pm.__version__.startswith("5.")
PYTENSOR = tuple(map(int, pytensor.__version__.split(".")[:2]))

# Whatever pm.sample returns: arviz.InferenceData on PyMC 5, xarray.DataTree on PyMC 6.
Result = Any

# PyTensor's classes of operation, by name, because neither version has them all.
IDENTITY_OPS = {
    "Assert",
    "CheckAndRaise",
    "CheckParameterValue",
    "DeepCopyOp",
    "ScalarFromTensor",
    "SpecifyShape",
    "TensorFromScalar",
    "TensorFromXTensor",
    "ViewOp",
    "XTensorFromTensor",
}
REARRANGING_OPS = {
    "AdvancedSubtensor",
    "AdvancedSubtensor1",
    "Alloc",
    "ExtractDiag",
    "JoinDims",
    "Repeat",
    "Reshape",
    "Split",
    "SplitDims",
    "Subtensor",
}
ASSIGNING_OPS = {"AdvancedIncSubtensor", "AdvancedIncSubtensor1", "IncSubtensor"}


def join_arguments(op: Any, inputs: Sequence[Any]) -> tuple[int, Sequence[Any]]:
    """The axis and the pieces of a Join, given its inputs as arrays or as interpreted."""
    if not hasattr(op, "axis"):  # it is the first input until some way into PyTensor 3
        return int(getattr(inputs[0], "array", inputs[0])), inputs[1:]
    return op.axis, inputs


class Stabilised:
    """A graph that holds one of these is stabilised in any process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return stabilise_sigmoid_gradient, ()


@cache
def stabilise_sigmoid_gradient() -> Stabilised | None:
    """Have log(1 - sigmoid(x)) become -softplus(x) before PyMC takes its gradient.

    PyTensor has this rewrite, but at first its pattern missed a canonical graph's -1 * sigmoid(x).
    """
    if PYTENSOR < (3, 4):
        from pytensor.graph.rewriting.basic import PatternNodeRewriter
        from pytensor.tensor.math import log1p, mul, neg, sigmoid, softplus
        from pytensor.tensor.rewriting.basic import register_stabilize

        def is_minus_one(variable: Any) -> bool:
            return bool(np.all(getattr(variable, "data", 0) == -1))

        minus_one = {"pattern": "factor", "constraint": is_minus_one}
        rewrite = PatternNodeRewriter(
            (log1p, (mul, minus_one, (sigmoid, "x"))),
            (neg, (softplus, "x")),
            allow_multiple_clients=True,
        )
        register_stabilize(rewrite, name="pymc_sparsevb_log1m_sigmoid")
        return Stabilised()
    return None


def constant_variables(model: pm.Model) -> list[Any]:
    """The pm.Data that pm.sample would put in constant_data."""
    observed = {model.rvs_to_values[variable] for variable in model.observed_RVs}
    if PYMC_5:
        observed -= set(ancestors(model.basic_RVs + model.deterministics + model.potentials))
    else:
        observed = set(ancestors(observed))
    return [variable for variable in model.data_vars if variable not in observed]


def make_result(groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> Result:
    if PYMC_5:
        import arviz as az

        return az.InferenceData(attrs=dict(attrs), **groups)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


def get_group(result: Result, name: str) -> xr.Dataset | None:
    if name not in result:
        return None
    group = result[name]
    return group.to_dataset() if isinstance(group, xr.DataTree) else group
