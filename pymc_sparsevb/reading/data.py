"""Stand other values in for a model's `pm.Data`, without touching the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.reading.evaluate import Values
from pymc_sparsevb.reading.graph import ModelGraph
from pymc_sparsevb.reading.interpret import known


def replace_data(graph: ModelGraph, data: Mapping[str, Any]) -> Values:
    """The values from which to interpret the graph."""
    if not data:
        return {}
    shared = {
        variable.name: variable
        for variable in ancestors([graph.response, graph.observations, *graph.free.values()])
        if isinstance(variable, SharedVariable) and variable.name in graph.data_names
    }
    for name in data:
        if name not in shared:
            others = f"It depends on {quoted(sorted(shared))}. " if shared else ""
            raise ValueError(
                f"{graph.response_name!r} depends on no pm.Data named {name!r}. {others}"
                f"Only pm.Data can be replaced, so where the model uses {name}, write\n\n"
                f'    pm.Data("{name}", {name})'
            )
    return {shared[name]: known(_as_array(shared[name], value)) for name, value in data.items()}


def _as_array(variable: SharedVariable, value: Any) -> Array:
    name, current = variable.name, np.asarray(variable.get_value(borrow=True))
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The values for {name!r} must be numbers ({error}).") from None
    if array.ndim == current.ndim - 1:
        array = array[None]  # one row
    if array.ndim != current.ndim:
        raise ValueError(f"{name!r} has shape {current.shape}, but its values have {array.shape}.")
    if array.size == 0:
        raise ValueError(f"The values for {name!r} are empty.")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise ValueError(f"The values for {name!r} aren't finite at {place}. Drop or impute that.")
    if current.dtype.kind == "f":
        return array
    if (array.astype(current.dtype) != array).any():
        raise ValueError(
            f"{name!r} was declared with {current.dtype} values, which can't hold the new ones. "
            f'Declare it with floats, as in pm.Data("{name}", 1.0 * {name}).'
        )
    return array.astype(current.dtype)


def align_columns(model: pm.Model, name: str, value: Any) -> Any:
    """Put a DataFrame's columns, or one row as a Series, in the order of the model's coords."""
    variable = model.named_vars.get(name)
    if not isinstance(variable, SharedVariable) or not isinstance(value, pd.DataFrame | pd.Series):
        return value
    shape = np.shape(variable.get_value(borrow=True))
    if len(shape) != 2:
        return value
    frame = value.to_frame().T if isinstance(value, pd.Series) else value
    dim = (model.named_vars_to_dims.get(name) or [None])[-1]
    declared = model.coords.get(dim)
    # Without dims of its own, the design has the labels of whichever coordinate fits it best.
    candidates = (
        [declared]
        if declared
        else [labels for labels in model.coords.values() if labels and len(labels) == shape[1]]
    )
    labels = max(candidates, key=lambda labels: frame.columns.isin(labels).sum(), default=())
    unnamed = isinstance(frame.columns, pd.RangeIndex) or not any(
        isinstance(k, str) for k in labels
    )
    if not frame.columns.isin(labels).any() and (unnamed or not declared):
        return frame
    if missing := [label for label in labels if label not in frame.columns]:
        raise ValueError(f"The new {name!r} lacks the columns {quoted(missing)}.")
    return frame[list(labels)]
