"""Stand other values in for a model's `pm.Data`, without touching the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors
from scipy.sparse import csr_array, issparse

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.reading.affine.interpret import Known, known
from pymc_sparsevb.reading.model_graph import ModelGraph


def replace_data(graph: ModelGraph, data: Mapping[str, Any]) -> Values:
    """The values from which to interpret the graph."""
    variables = {find_data(graph, name): value for name, value in data.items()}
    return {variable: known_data(variable, value) for variable, value in variables.items()}


def find_data(graph: ModelGraph, name: str) -> SharedVariable:
    """A pm.Data of the model, by its name with or without a nested model's prefix."""
    observed = [variable for each in graph.observed for variable in (each.variable, each.data)]
    shared = {
        variable.name: variable
        for variable in ancestors([*observed, *graph.free.values()])
        if isinstance(variable, SharedVariable) and variable.name in graph.data_names
    }
    matches = [name] if name in shared else [full for full in shared if full.endswith(f"::{name}")]
    if len(matches) != 1:
        others = f"It depends on {quoted(sorted(shared))}. " if shared else ""
        raise ValueError(
            f"{graph.response_names} depends on no pm.Data named {name!r}. {others}"
            f"Only pm.Data can be replaced, so where the model uses {name}, write\n\n"
            f'    pm.Data("{name}", {name})'
        )
    return shared[matches[0]]


def known_data(variable: SharedVariable, value: Any) -> Known:
    """New values for a `pm.Data`, checked against its type and its shape."""
    name, current = variable.name, variable.get_value(borrow=True)
    if issparse(current):
        matrix = csr_array(value if issparse(value) else np.asarray(value, float))
        if not np.isfinite(matrix.data).all():
            raise ValueError(f"The values for {name!r} aren't all finite. Drop or impute those.")
        return known(matrix)
    value, current = value.toarray() if issparse(value) else value, np.asarray(current)
    try:
        array: Array = np.ma.filled(np.ma.asarray(value, float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The values for {name!r} must be numbers ({error}).") from None
    if current.ndim == 1:
        array = np.atleast_1d(array)
    if array.ndim != current.ndim:
        raise ValueError(f"{name!r} has shape {current.shape}, but its values have {array.shape}.")
    if array.size == 0:
        raise ValueError(f"The values for {name!r} are empty.")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise ValueError(f"The values for {name!r} aren't finite at {place}. Drop or impute that.")
    if current.dtype.kind == "f":
        return known(array)
    if (array.astype(current.dtype) != array).any():
        raise ValueError(
            f"{name!r} was declared with {current.dtype} values, which can't hold the new ones. "
            f'Declare it with floats, as in pm.Data("{name}", 1.0 * {name}), unless it is an index.'
        )
    return known(array.astype(current.dtype))
