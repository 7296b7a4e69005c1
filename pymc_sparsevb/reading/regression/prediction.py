"""Read the linear predictor of new rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.parameters import ParameterMap
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.graph.variables import random_output
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.forms import Form
from pymc_sparsevb.reading.affine.interpret import join, known
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.data import find_data, known_data
from pymc_sparsevb.reading.regression.hyperparameters import find_hyperparameters
from pymc_sparsevb.reading.regression.link import read_predictor
from pymc_sparsevb.reading.regression.new_groups import NewGroups, UnlikeGroupsError
from pymc_sparsevb.reading.regression.new_rows import NewMean, Replacement, interpret_new_rows
from pymc_sparsevb.reading.regression.parameters import ParameterGraph, measure_parameters
from pymc_sparsevb.reading.regression.priors import Priors, known_arrays, read_priors
from pymc_sparsevb.reading.regression.read import at_references, read_rewritten
from pymc_sparsevb.reading.regression.response import Response, read_responses
from pymc_sparsevb.reading.regression.scale_tables import ScaleVariable


@dataclass(frozen=True)
class NewRows:
    """The rows of several observed variables are flattened, and put one after another."""

    predictor: Form
    family: type[Family]
    priors: Priors
    index: pd.Index | None  # the rows' labels, if they have any
    sizes: dict[str, int]  # the rows of each observed variable
    scales: list[ScaleVariable]
    auxiliary: set[str]  # the free variables that aren't the model's own
    groups: NewGroups
    mapping: ParameterMap | None  # where the expectation depends on the family's parameters


def read_new_predictor(
    model: pm.Model, data: Mapping[str, Any], fitted: Mapping[str, Array | None]
) -> NewRows:
    """The predictor at the hyperparameters' reference values.

    `fitted` has each pm.Data whose value in the fit may not be the model's present one: that value,
    or None if it is lost. The response's own data and shape play no part, so the new rows may be
    any number.
    """
    then = {name: x for name, x in fitted.items() if x is not None}
    return read_rewritten(model, then, partial(_read_new_rows, model, data, fitted))


def _read_new_rows(
    model: pm.Model,
    data: Mapping[str, Any],
    fitted: Mapping[str, Array | None],
    graph: ModelGraph,
    current: Values,
) -> NewRows:
    responses = [
        _without_mask(each) if graph.has_missing(each.observed) else each
        for each in read_responses(graph, prefer_formulas=True)
    ]
    means = [each.roles.linked for each in responses]
    family = responses[0].roles.families[0]
    needs_parameters = responses[0].has_formula and not family.has_linear_mean
    others = [v for each in responses for v in each.roles.others.values() if needs_parameters]
    scales, rates = find_hyperparameters(model, graph, responses, current)
    current |= at_references(scales, rates)
    given = known_arrays(current)
    priors = read_priors(model, graph, current)
    used = set(ancestors(means + others, blockers=list(map(random_output, graph.free.values()))))
    new = {find_data(graph, name): value for name, value in data.items()}
    new = {variable: value for variable, value in new.items() if variable in used}
    if data and not new:
        raise ValueError(
            f"{quoted(data)} can't change a prediction: only the design and the offsets can. If "
            'the design isn\'t pm.Data yet, write pm.Data("X", X) where the model uses X.'
        )

    sizes = {graph.source_of(v.name): prod(v.shape) for v in priors.indicators + priors.slabs}
    replacements, index = new_arrays(model, graph, means, new, current, sizes)
    for variable in (find_data(graph, name) for name in fitted):
        if variable in used and variable not in new:
            present = {variable: variable.get_value(borrow=True)}
            replacements |= new_arrays(model, graph, means, present, current, sizes)[0]
    groups = NewGroups(priors)
    try:
        found = [_new_mean(mean, current, replacements, groups) for mean in means]
    except UnlikeGroupsError:
        raise
    except (ValueError, IndexError) as error:
        unchanged = sorted({variable.name for variable in used - set(new)} & graph.data_names)
        hint = f"Give new values for {quoted(unchanged)} too, if they differ by row. "
        raise ValueError(
            f"The new data don't fit the model ({error}). {hint if unchanged else ''}"
            'Every array with an entry for each row must be replaceable, as in pm.Data("Z", Z).'
        ) from error
    lost = {name for name, value in fitted.items() if value is None}
    predictors = []
    for response, mean in zip(responses, found, strict=True):
        behind = set(ancestors([response.roles.linked])).intersection(replacements)
        _check_statistics(mean, [v.name for v in behind if v in new or v.name not in lost], lost)
        predictor, family = read_predictor(mean.value, response, graph, groups.with_entries())
        predictors.append(predictor)
    shapes, mapping = [each.shape for each in predictors], None
    if needs_parameters:
        # The graph itself can't look up a new group, so the shift is measured on the fitted rows.
        old = [current[each].shape for each in means]
        source = ParameterGraph.of(responses, family, scales, given, old, graph, priors, current)
        arrays = {variable: each.value.array for variable, each in replacements.items()}
        anew = replace(source, given=source.given | arrays, shapes=shapes)
        mapping = measure_parameters(anew, measure_parameters(source).shift_powers)
    if len(predictors) > 1:
        predictor = join(
            0, [forms.gather(each, np.arange(prod(each.shape))) for each in predictors]
        )
    counts = {
        each.observed.whole_name: prod(shape) for each, shape in zip(responses, shapes, strict=True)
    }
    return NewRows(
        predictor, family, priors, index, counts, scales, set(graph.auxiliary), groups, mapping
    )


def new_arrays(
    model: pm.Model,
    graph: ModelGraph,
    means: list[Variable],
    new: Mapping[Variable, Any],
    current: Values,
    sizes: Mapping[str, int],
) -> tuple[dict[Variable, Replacement], pd.Index | None]:
    """The user's new data as the graph takes them, and their rows' labels if they have any.

    `current` gains the values that they replace. `sizes` has each coefficient variable's entries.
    """
    replacements, index = {}, None
    for variable, value in new.items():
        shape = current.setdefault(variable, known(variable.get_value(borrow=True))).shape
        value, flipped = _as_pandas(value), False
        if len(shape) == 2:
            partners = _partners(variable, means, graph)
            met = {sizes[name] for name in partners if name in sizes}
            flipped, labels = _column_layout(model, variable.name, shape, partners, met)
            value = _as_rows(variable.name, value, shape[not flipped], labels, flipped)
        if isinstance(value, pd.DataFrame | pd.Series):
            index = value.index if index is None else index
            if index.is_unique and len(index) == len(value) and index.isin(value.index).all():
                value = value.loc[index]
        array = known_data(variable, value.T if flipped else value)
        replacements[variable] = Replacement(array, row_axis=int(flipped))
    return replacements, index


def _new_mean(
    mean: Variable, current: Values, new: Mapping[Variable, Replacement], groups: NewGroups
) -> NewMean:
    behind = set(ancestors([mean]))
    return interpret_new_rows(mean, current, {v: x for v, x in new.items() if v in behind}, groups)


def _without_mask(response: Response) -> Response:
    """The parameters of all the rows, observed or not.

    With missing responses, PyMC picks the observed rows' parameters out of all the rows'.
    """

    def whole(parameter: Variable) -> Variable:
        node = parameter.owner
        is_picked = node and type(node.op).__name__.startswith("AdvancedSubtensor")
        return node.inputs[0] if is_picked else parameter

    roles = response.roles
    others = {role: _unbroadcast(whole(variable)) for role, variable in roles.others.items()}
    return replace(response, roles=replace(roles, linked=whole(roles.linked), others=others))


def _unbroadcast(parameter: Variable) -> Variable:
    """PyMC stretches a parameter to the fitted rows before it picks from them."""
    node = parameter.owner
    return node.inputs[0] if node and type(node.op).__name__ == "Alloc" else parameter


def _partners(design: Variable, means: list[Variable], graph: ModelGraph) -> list[str]:
    """The free variables that a design meets first on its way to the mean."""
    behind = {
        random_output(variable): {graph.source_of(name)} for name, variable in graph.free.items()
    }
    from_design, partners = {design}, set()
    for node in toposort(means, blockers=list(behind)):
        names = set().union(*(behind.get(variable, ()) for variable in node.inputs))
        behind |= dict.fromkeys(node.outputs, names)
        if from_design.intersection(node.inputs):
            partners |= names
            from_design.update(() if names else node.outputs)
    return sorted(partners)


def _column_layout(
    model: pm.Model, name: str, shape: tuple[int, ...], partners: list[str], sizes: set[int]
) -> tuple[bool, list[tuple]]:
    """Whether a design is transposed, and the coords that may name its columns."""
    own = model.named_vars_to_dims.get(name) or (None, None)
    dims = [dim for partner in partners for dim in model.named_vars_to_dims.get(partner, ())]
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


def _as_pandas(value: Any) -> Any:
    """Any labelled table or column as pandas has it, and anything else as it is."""
    import narwhals.stable.v1 as nw  # slow to import

    if isinstance(value, xr.DataArray):
        return value.to_pandas()
    if isinstance(value, pd.DataFrame | pd.Series):
        return value
    table = nw.from_native(value, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.LazyFrame):
        return value
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    # Column by column, because polars needs pyarrow to convert a whole table.
    return pd.DataFrame({name: table[name].to_numpy() for name in table.columns})


def _check_statistics(found: NewMean, replaced: list[str], unknown: Collection[str]) -> None:
    if lost := sorted(found.summarised.intersection(unknown)):
        raise ValueError(
            f"The model computes statistics of {quoted(lost)}, and a prediction needs their values "
            "in the fit, but the result's constant_data doesn't hold those data whole. Use the "
            "result as it was returned, or compute the statistics outside the model."
        )
    if replaced and not found.is_separate:
        raise UnsupportedModelError(
            f"The model combines the rows of {quoted(replaced)}, as a lag, a running total, a "
            "position or a QR decomposition does, so the prediction for a new row would depend on "
            "the other new rows. Compute those columns outside the model, and make them pm.Data."
        )
