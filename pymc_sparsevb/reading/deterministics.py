"""Compute a model's Deterministics for many draws at once, without compiling."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.reading import forms
from pymc_sparsevb.reading.evaluate import evaluate
from pymc_sparsevb.reading.forms import Form
from pymc_sparsevb.reading.graph import is_random, random_output
from pymc_sparsevb.reading.interpret import Known, interpret
from pymc_sparsevb.reading.regression import Regression

CHUNK_ENTRIES = 500_000


def compute_deterministics(
    regression: Regression, names: list[str], indicators: Array, slabs: Floats
) -> dict[str, Array]:
    """Each row of `indicators` and `slabs` is a draw, and so is each row of a result."""
    if not names:
        return {}
    outputs = [regression.graph.deterministics[name] for name in names]
    values = dict(regression.values)
    interpret(outputs, values)
    draws = [random_output(v) for v in (*regression.graph.free.values(), regression.graph.response)]
    for name, output in zip(names, outputs, strict=True):
        if is_random([output], known=draws):
            raise UnsupportedModelError(
                f"The Deterministic {name!r} makes a random draw of its own. Declare that draw as "
                f"a variable of the model, or leave {name!r} out of var_names."
            )
    # The linear parts come from their forms, by matrix products; the graph does the rest.
    understood = {v for v, value in values.items() if isinstance(value, Form | Known)}
    frontier = [v for v in ancestors(outputs, blockers=understood) if v in understood]
    inputs = {
        variable: pt.tensor(dtype=variable.type.dtype, shape=(None, *variable.type.shape))
        for variable in frontier
        if isinstance(values[variable], Form)
    }
    constants = {v: values[v].array for v in frontier if v not in inputs}
    batched = vectorize_graph(outputs, {**inputs, **{v: v for v in constants}})

    results: dict[str, Array] = {}
    chunk = max(CHUNK_ENTRIES // (slabs.shape[1] + regression.problem.n_rows), 64)
    for start in range(0, len(slabs), chunk):
        rows = slice(start, start + chunk)
        given = {
            batch: _cast(
                forms.values_at(values[variable], indicators[rows], slabs[rows]), batch.dtype
            )
            for variable, batch in inputs.items()
        }
        for name, output, value in zip(
            names, outputs, evaluate(batched, constants | given), strict=True
        ):
            if name not in results:
                shape = np.shape(value)[np.ndim(value) - output.type.ndim :]
                results[name] = np.empty((len(slabs), *shape), output.type.dtype)
            results[name][rows] = value
    return results


def _cast(values: Floats, dtype: str) -> Array:
    return values if dtype.startswith("float") else values.round().astype(dtype)
