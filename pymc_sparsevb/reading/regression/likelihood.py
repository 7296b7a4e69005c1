"""Give the response's family its data and its parameters."""

from dataclasses import replace

import numpy as np

from pymc_sparsevb.arrays import Flags
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.formulas import FormulaFamily
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.conditional import (
    Conditional,
    random_point,
)
from pymc_sparsevb.reading.regression.parameters import (
    ParameterGraph,
    check_parameters,
    measure_parameters,
)
from pymc_sparsevb.reading.regression.priors import known_arrays
from pymc_sparsevb.reading.regression.response import Response, read_sides
from pymc_sparsevb.reading.regression.scale_tables import ScaleVariable
from pymc_sparsevb.selection.problem.regression import Problem


def read_family(
    read: Conditional,
    problem: Problem,
    graph: ModelGraph,
    responses: list[Response],
    scales: list[ScaleVariable],
    given: Values,
) -> Family:
    """The family with its data, which are checked one observed variable at a time."""
    family: Family
    if issubclass(read.family, FormulaFamily):
        shapes = [each.shape for each in read.observations]
        source = ParameterGraph.of(
            responses,
            read.family,
            scales,
            known_arrays(given),
            shapes,
            graph,
            read.priors,
            read.values,
        )
        mapping = measure_parameters(source)
        coefficients, _ = random_point(read, problem, 1.0, 1.0, np.random.default_rng(0))
        check_parameters(source, mapping, coefficients)
        pairs = zip(responses, read.observations, strict=True)
        sides = np.concatenate([read_sides(graph, each, read.values, y) for each, y in pairs])
        family = read.family.with_rows(read.y, read.weights, sides, mapping)
    else:
        family = read.family.of(read.y, read.weights)
    ends = np.cumsum([each.size for each in read.observations])
    for response, rows in zip(responses, np.split(np.arange(ends[-1]), ends[:-1]), strict=True):
        family.take(rows).check_data(response.name)
    is_certain = certain_rows(read, graph, layout_only=False)
    return replace(family, y=family.y * ~is_certain, weights=family.weights * ~is_certain)


def certain_rows(read: Conditional, graph: ModelGraph, layout_only: bool) -> Flags:
    """The rows that can have only one response, as with no exposure, and so say nothing."""
    offset, y = read.design.offset, read.y
    with np.errstate(all="ignore"):
        if issubclass(read.family, FormulaFamily):
            only = read.family.mean(offset, *np.zeros((2, 1)))
        else:
            only = read.family.inverse_link(offset) * read.weights
    is_certain = np.isinf(offset) & np.isfinite(only)
    if (impossible := is_certain & (y != only)).any() and not layout_only:
        row = impossible.argmax()
        raise ValueError(
            f"Row {row} of {graph.response_names} is {y[row]:g}, but the model allows only "
            f"{only[row]:g} there, as when the exposure is zero. Correct that row, or drop it."
        )
    return is_certain
