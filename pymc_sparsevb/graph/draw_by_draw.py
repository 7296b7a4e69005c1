"""Evaluate a graph one draw at a time, with each operation's own implementation.

This is slow, but it assumes nothing: an array inside the graph may have another shape in every
draw. It checks the batched programs, and takes over where they fail.
"""

from collections.abc import Mapping

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import is_random

# What a batched program raises on a graph that it can't run.
BATCHING_FAILURES = (ValueError, IndexError, TypeError)


def evaluate_each(
    outputs: Mapping[str, Variable],
    draws: Mapping[Variable, Array],
    constants: Values,
    rng: np.random.Generator | None,
) -> dict[str, Array]:
    """The first axis of each of the `draws`, and of each result, runs over the draws."""
    variables = list(outputs.values())
    needed = list(ancestors(variables, blockers=[*draws, *constants]))
    given = {variable: constants[variable] for variable in needed if variable in constants}
    generators = [v for v in needed if isinstance(v.type, RandomType) and v.owner is None]
    results = []
    for draw in zip(*draws.values(), strict=True):
        given |= {variable: np.array(value) for variable, value in zip(draws, draw, strict=True)}
        if rng is not None:
            given |= dict(zip(generators, rng.spawn(len(generators)), strict=True))
        results.append(evaluate(variables, given))
    arrays = {}
    for (name, output), values in zip(outputs.items(), zip(*results, strict=True), strict=True):
        if len(set(map(np.shape, values))) > 1:
            raise ValueError(
                f"{name!r} has another shape in some draws than in others, so it can't be stored. "
                "Give it a fixed shape, as with pm.math.where, or leave it out of var_names."
            )
        arrays[name] = np.array(values, output.type.dtype)
    return arrays


def agrees_with_graph(
    found: Mapping[str, Array],
    outputs: Mapping[str, Variable],
    draws: Mapping[Variable, Array],
    constants: Values,
) -> bool:
    """Whether `found` is what `evaluate_each` gives. Outputs that are random have no one value."""
    given = [*draws, *constants]
    checked = {name: v for name, v in outputs.items() if not is_random([v], given)}
    expected = evaluate_each(checked, draws, constants, None)
    return all(_is_close(found[name], expected[name]) for name in checked)


def _is_close(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    # A sum in another order differs by a share of its terms, however small the sum itself is.
    precision = np.sqrt(np.finfo(expected.dtype).eps)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    return np.allclose(found, expected, precision, precision * size / 100, equal_nan=True)
