"""Read the linear predictor of new rows."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.errors import quoted
from pymc_sparsevb.reading.data import align_columns, replace_data
from pymc_sparsevb.reading.evaluate import Values
from pymc_sparsevb.reading.forms import Form
from pymc_sparsevb.reading.graph import random_output, read_graph
from pymc_sparsevb.reading.interpret import interpret
from pymc_sparsevb.reading.link import read_predictor
from pymc_sparsevb.reading.priors import Priors, read_priors
from pymc_sparsevb.reading.regression import response_parameters


def read_new_predictor(model: pm.Model, data: Mapping[str, Any]) -> tuple[Form, Priors]:
    """The response's own data and shape play no part, so the new rows may be any number."""
    graph = read_graph(model)
    probability = response_parameters(graph)[-1]
    values = replace_data(graph, {name: align_columns(model, name, data[name]) for name in data})
    draws = [random_output(variable) for variable in graph.free.values()]
    used = {variable.name for variable in ancestors([probability], blockers=draws)}
    if data and used.isdisjoint(data):
        raise ValueError(
            f"{quoted(data)} can't change a prediction: only the design and the offsets can. If "
            'the design isn\'t pm.Data yet, write pm.Data("X", X) where the model uses X.'
        )
    # The coefficients keep the shapes that they were fitted with.
    fitted: Values = {}
    priors = read_priors(model, graph, fitted)
    values |= {draw: fitted[draw] for draw in draws}
    try:
        (value,) = interpret([probability], values)
    except (ValueError, IndexError) as error:
        others = sorted(used & graph.data_names - set(data))
        hint = (
            f"Give new values for {quoted(others)} too, if they differ by row. " if others else ""
        )
        raise ValueError(
            f"The new data don't fit the model ({error}). They need the model's columns. {hint}"
            'Any other array with an entry for each row must be replaceable: pm.Data("Z", Z).'
        ) from error
    return read_predictor(value, graph, priors), priors
