"""Read the linear predictor of new rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise

from pymc_sparsevb.errors import quoted
from pymc_sparsevb.families.likelihood import Likelihood
from pymc_sparsevb.reading.data import find_data, known_data
from pymc_sparsevb.reading.evaluate import Values
from pymc_sparsevb.reading.forms import Form
from pymc_sparsevb.reading.graph import ModelGraph, random_output, read_graph
from pymc_sparsevb.reading.hyperparameters import find_hyperparameters
from pymc_sparsevb.reading.interpret import interpret
from pymc_sparsevb.reading.link import read_predictor
from pymc_sparsevb.reading.priors import Priors, read_priors
from pymc_sparsevb.reading.regression import at_references
from pymc_sparsevb.reading.response import read_response


@dataclass(frozen=True)
class NewRows:
    predictor: Form
    family: type[Likelihood]
    priors: Priors
    index: pd.Index | None  # the rows' labels, if they have any


def read_new_predictor(model: pm.Model, data: Mapping[str, Any]) -> NewRows:
    """The predictor at the hyperparameters' reference values.

    The response's own data and shape play no part, so the new rows may be any number.
    """
    graph = read_graph(model)
    response = read_response(graph)
    mean = _without_mask(response.mean) if graph.has_missing else response.mean
    current = at_references(*find_hyperparameters(model, graph, response.noise, {}))
    priors = read_priors(model, graph, current)
    draws = [random_output(variable) for variable in graph.free.values()]
    used = set(ancestors([mean], blockers=draws))
    new = {find_data(graph, name): value for name, value in data.items()}
    new = {variable: value for variable, value in new.items() if variable in used}
    if data and not new:
        raise ValueError(
            f"{quoted(data)} can't change a prediction: only the design and the offsets can. If "
            'the design isn\'t pm.Data yet, write pm.Data("X", X) where the model uses X.'
        )

    # The coefficients keep the shapes that they were fitted with.
    values, index, row_counts = {draw: current[draw] for draw in draws}, None, set()
    for variable, value in new.items():
        shape = variable.get_value(borrow=True).shape
        value = value.to_pandas() if isinstance(value, xr.DataArray) else value
        flipped = False
        if len(shape) == 2:
            partners = _partners(variable, mean, graph)
            flipped, labels = _column_layout(model, variable.name, shape, partners, priors)
            value = _as_rows(variable.name, value, shape[not flipped], labels, flipped)
        if isinstance(value, pd.DataFrame | pd.Series):
            index = value.index if index is None else index
            if index.is_unique and len(index) == len(value) and index.isin(value.index).all():
                value = value.loc[index]
        values[variable] = known_data(variable, value.T if flipped else value)
        row_counts |= {shape[flipped]} if shape else set()
    try:
        values |= _fitted_statistics(mean, draws, set(new), row_counts, current)
        (value,) = interpret([mean], values)
    except (ValueError, IndexError) as error:
        others = sorted({variable.name for variable in used - set(new)} & graph.data_names)
        hint = f"Give new values for {quoted(others)} too, if they differ by row. "
        raise ValueError(
            f"The new data don't fit the model ({error}). {hint if others else ''}"
            'Every array with an entry for each row must be replaceable, as in pm.Data("Z", Z).'
        ) from error
    predictor, family = read_predictor(value, response.families, graph, priors)
    return NewRows(predictor, family, priors, index)


def _without_mask(mean: Variable) -> Variable:
    """With missing responses, PyMC picks the observed rows' means out of all the rows'."""
    node = mean.owner
    return (
        node.inputs[0] if node and type(node.op).__name__.startswith("AdvancedSubtensor") else mean
    )


def _partners(design: Variable, mean: Variable, graph: ModelGraph) -> list[str]:
    """The free variables that a design meets first on its way to the mean."""
    behind = {random_output(variable): {name} for name, variable in graph.free.items()}
    from_design, partners = {design}, set()
    for node in toposort([mean], blockers=list(behind)):
        names = set().union(*(behind.get(variable, ()) for variable in node.inputs))
        behind |= dict.fromkeys(node.outputs, names)
        if from_design.intersection(node.inputs):
            partners |= names
            from_design.update(() if names else node.outputs)
    return sorted(partners)


def _column_layout(
    model: pm.Model, name: str, shape: tuple[int, ...], partners: list[str], priors: Priors
) -> tuple[bool, list[tuple]]:
    """Whether a design is transposed, and the coords that may name its columns."""
    own = model.named_vars_to_dims.get(name) or (None, None)
    dims = [dim for partner in partners for dim in model.named_vars_to_dims.get(partner, ())]
    sizes = {prod(v.shape) for v in priors.indicators + priors.slabs if v.name in partners}
    flipped = (
        own[0] in dims
        if any(dim in dims for dim in own if dim)
        else (shape[0] in sizes and shape[1] not in sizes)
    )
    declared = model.coords.get(own[not flipped])
    labels = [declared] if declared else [model.coords.get(dim) for dim in dims]
    return flipped, [coords for coords in labels if coords and len(coords) >= shape[not flipped]]


def _as_rows(name: str, value: Any, width: int, labels: list[tuple], flipped: bool) -> Any:
    """A table with a row for each observation, and the model's columns in the model's order."""
    if isinstance(value, pd.Series):
        value = value.to_frame() if width == 1 and len(value) > 1 else value.to_frame().T
    elif np.ndim(value) == 1:
        value = np.reshape(value, (-1, 1) if width == 1 else (1, -1))
    elif flipped:
        value = value.T if isinstance(value, pd.DataFrame) else np.transpose(value)
    if isinstance(value, pd.DataFrame) and labels:
        value = _by_name(name, value, width, labels)
    if np.ndim(value) != 2 or np.shape(value)[1] != width:
        raise ValueError(
            f"The new {name!r} needs the model's columns, {width} of them, but its rows and "
            f"columns are {np.shape(value)}."
        )
    return value


def _by_name(name: str, frame: pd.DataFrame, width: int, choices: list[tuple]) -> pd.DataFrame:
    # As text, because a label that was a number comes back from a CSV file as a string.
    columns = pd.Index(map(str, frame.columns))
    labels = max((pd.Index(map(str, c)) for c in choices), key=lambda c: c.isin(columns).sum())
    present = labels[labels.isin(columns)]
    counting = pd.RangeIndex(width).astype(str)
    unnamed = len(present) < width and (columns.equals(counting) or labels.equals(counting))
    if unnamed or columns.equals(labels):
        return frame
    if len(present) != width:
        raise ValueError(
            f"The new {name!r} lacks the columns {quoted(labels.difference(columns, sort=False))}. "
            "Name them as the model's coords do, or pass an array to go by position."
        )
    if columns[columns.isin(present)].has_duplicates or present.has_duplicates:
        raise ValueError(f"Some columns of {name!r} share a name. Pass an array to go by position.")
    return frame.iloc[:, columns.get_indexer_for(present)]


def _fitted_statistics(
    mean: Variable,
    draws: list[Variable],
    replaced: set[Variable],
    row_counts: set[int],
    current: Values,
) -> Values:
    """What the graph computes across rows and applies to each, as in X - X.mean(axis=0).

    The coefficients were fitted on that scale, so new rows must be put on it too.
    """
    if not replaced:
        return {}
    interpret([mean], current)
    changed = set(replaced)
    frozen: Values = {}
    for node in toposort([mean], blockers=draws):
        inputs = [variable for variable in node.inputs if variable in changed]
        if not inputs:
            continue
        changed.update(node.outputs)
        summaries = [v for v in inputs if row_counts.isdisjoint(getattr(current[v], "shape", ()))]
        if isinstance(node.op, Elemwise) and len(summaries) < len(inputs):
            frozen |= {v: current[v] for v in summaries if not _is_replaced(v, replaced)}
    return frozen


def _is_replaced(variable: Variable, replaced: set[Variable]) -> bool:
    """Whether it comes from a replaced scalar, which the user meant to change."""
    return any(source in replaced and source.type.ndim == 0 for source in ancestors([variable]))
