"""Name the coefficients as the user would."""

from itertools import product
from math import prod
from typing import cast

import numpy as np
import pymc as pm

from pymc_sparsevb.errors import entry_label
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.design import Design
from pymc_sparsevb.reading.regression.priors import FreeVariable, Priors

Label = str | int | float


def label_coefficients(
    model: pm.Model, graph: ModelGraph, priors: Priors, design: Design
) -> list[Label]:
    """A coordinate of the coefficient, or else of its indicator; otherwise a name like beta[3]."""
    of_slabs = _coordinates(model, graph, priors.slabs)
    of_indicators = [*_coordinates(model, graph, priors.indicators), None]
    # A group's label would fit only its first column.
    for indicator in np.flatnonzero(np.bincount(design.indicator + 1)[1:] > 1):
        of_indicators[indicator] = None
    names = [name for variable in priors.slabs for name in _entry_names(model, graph, variable)]
    labels: list[Label] = []
    taken: set[Label | None] = {None}
    for slab, indicator in zip(design.slab.tolist(), design.indicator.tolist(), strict=True):
        label = of_indicators[indicator] if of_slabs[slab] is None else of_slabs[slab]
        # Where two variables share a coordinate, the masked one comes first and keeps it.
        if label is None or label in taken:
            label = names[slab]
        while label in taken:  # a column that is named like a variable
            label = f"{label}'"
        labels.append(label)
        taken.add(label)
    return labels


def _axis_labels(model: pm.Model, graph: ModelGraph, variable: FreeVariable) -> list[tuple | None]:
    auxiliary = graph.auxiliary.get(variable.name)
    source = graph.source_of(variable.name) if auxiliary is None or auxiliary.keeps_dims else None
    dims = model.named_vars_to_dims.get(source) or [None] * len(variable.shape)
    return [model.coords.get(dim) for dim in dims]


def _coordinates(
    model: pm.Model, graph: ModelGraph, variables: list[FreeVariable]
) -> list[Label | None]:
    """Each entry's coordinate, where one labelled axis runs through its whole variable."""
    labels: list[Label | None] = []
    for variable in variables:
        size = prod(variable.shape)
        whole = [
            axis for axis in _axis_labels(model, graph, variable) if axis and len(axis) == size
        ]
        labels += map(_plain, whole[0]) if whole else [None] * size
    return labels


def _entry_names(model: pm.Model, graph: ModelGraph, variable: FreeVariable) -> list[str]:
    axes = zip(_axis_labels(model, graph, variable), variable.shape, strict=True)
    places = product(*(axis or range(length) for axis, length in axes))
    is_alias = variable.name in graph.auxiliary and graph.auxiliary[variable.name].is_alias
    name = graph.source_of(variable.name) if is_alias else variable.name
    return [entry_label(name, place) for place in places]


def _plain(label: object) -> Label:
    if isinstance(label, np.number | np.str_):
        label = label.item()
    return cast(Label, label) if type(label) in (str, int, float) else str(label)
