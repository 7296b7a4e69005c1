"""Compute a model's Deterministics and missing responses for many draws at once."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_sparsevb.arrays import Array, Floats, Indices
from pymc_sparsevb.graph.draw_by_draw import BATCHING_FAILURES, agrees_with_graph, evaluate_each
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.graph.program import compile_program
from pymc_sparsevb.graph.variables import random_output
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.forms import Form
from pymc_sparsevb.reading.affine.interpret import Known, interpret
from pymc_sparsevb.reading.regression.read import Regression

CHUNK_ENTRIES = 500_000
LEAST_CHUNK = 64  # draws, however large; with fewer, Python's overhead would dominate


def compute_deterministics(
    regression: Regression,
    names: list[str],
    indicators: Array,
    slabs: Floats,
    hyperparameters: Mapping[str, Array],
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Each row of `indicators` and `slabs` is a draw, and so is each row of the other arrays.

    The batched values are kept if the graph itself gives the same for the smallest model, the
    largest and the last. Otherwise the graph is run for every draw.
    """
    if not names:
        return {}
    graph = regression.graph
    outputs = {name: graph.derived[name] for name in names}
    hyper = {random_output(graph.free[name]): array for name, array in hyperparameters.items()}
    # What was read holds only at the hyperparameters' reference values.
    changing = set(hyper)
    free = [
        *map(random_output, graph.free.values()),
        *(random_output(each.variable) for each in graph.observed),
    ]
    for node in toposort(outputs.values(), blockers=free):
        if changing.intersection(node.inputs):
            changing.update(node.outputs)
    constants = {
        variable: value.array
        for variable, value in regression.values.items()
        if isinstance(value, Known) and variable not in changing
    }

    def free_draws(rows: Indices | slice) -> dict[Variable, Array]:
        drawn = {v: regression.values[v] for v in free if isinstance(regression.values[v], Form)}
        return {v: array[rows] for v, array in hyper.items()} | {
            v: _cast(forms.values_at(form, indicators[rows], slabs[rows]), v.dtype)
            for v, form in drawn.items()
        }

    with suppress(*BATCHING_FAILURES):
        values = dict(regression.values)
        results = _in_batches(outputs, values, changing, hyper, indicators, slabs, rng)
        sizes = indicators.sum(axis=1)
        checked = np.unique([len(sizes) - 1, sizes.argmin(), sizes.argmax()])
        found = {name: array[checked] for name, array in results.items()}
        if agrees_with_graph(found, outputs, free_draws(checked), constants):
            return results
    return evaluate_each(outputs, free_draws(slice(None)), constants, rng)


def _in_batches(
    named: Mapping[str, Variable],
    values: Values,
    changing: set[Variable],
    hyper: Mapping[Variable, Array],
    indicators: Array,
    slabs: Floats,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """The linear parts come from their forms, by matrix products, and a program does the rest."""
    outputs = list(named.values())
    interpret(outputs, values)
    understood = {v for v, value in values.items() if isinstance(value, Form | Known)} - changing
    leaves = understood | set(hyper)
    frontier = [variable for variable in ancestors(outputs, blockers=leaves) if variable in leaves]
    inputs = [v for v in frontier if v in hyper or isinstance(values[v], Form)]

    def arguments(rows: slice) -> list[Array]:
        arrays = [
            hyper[v][rows]
            if v in hyper
            else _cast(forms.values_at(values[v], indicators[rows], slabs[rows]), v.dtype)
            for v in inputs
        ]
        return [np.moveaxis(array, 0, -1) for array in arrays]

    examples = {v: array[..., 0] for v, array in zip(inputs, arguments(slice(1)), strict=True)}
    constants = {v: values[v].array for v in frontier if v not in examples}
    program = compile_program(examples, outputs, constants, check_shapes=True)
    results: dict[str, Array] = {}
    chunk = max(CHUNK_ENTRIES // (slabs.shape[1] + program.width), LEAST_CHUNK)
    for start in range(0, len(slabs), chunk):
        rows = slice(start, start + chunk)
        arrays = program(*arguments(rows), rng=rng, size=len(slabs[rows]))
        for name, output, array in zip(named, outputs, arrays, strict=True):
            if name not in results:
                results[name] = np.empty((len(slabs), *array.shape[:-1]), output.type.dtype)
            results[name][rows] = np.moveaxis(array, -1, 0)
    return results


def _cast(values: Floats, dtype: str) -> Array:
    return values if dtype.startswith("float") else values.round().astype(dtype)
