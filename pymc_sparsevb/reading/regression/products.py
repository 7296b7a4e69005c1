"""Rewrite a product of indicators as one indicator whose probability depends on its parents.

    beta * gamma_a * gamma_b * delta    becomes    beta * included,
    included ~ Bernoulli(P(delta = 1) * gamma_a * gamma_b)

Any function of 0s and 1s will do, such as a maximum for weak heredity, and in any spelling: the
predictor's gradient shows which coefficients act under each setting of the indicators.
"""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable

from pymc_sparsevb.arrays import Flags, Floats, Indices, in_pieces
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.graph.draw_by_draw import BATCHING_FAILURES
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.program import compile_program
from pymc_sparsevb.graph.variables import is_random, random_output, substitute
from pymc_sparsevb.reading.model_graph import Auxiliary, ModelGraph
from pymc_sparsevb.reading.regression.auxiliary import typical_values
from pymc_sparsevb.reading.regression.priors import is_slab, probability_of
from pymc_sparsevb.reading.regression.response import read_responses
from pymc_sparsevb.reading.regression.truth_tables import (
    MOST_INDICATORS,
    MOST_PARENTS,
    padded,
    random_settings,
    truth_table,
)

NO_OWN = -1  # for a product that has no indicator of its own
ENTRIES_AT_ONCE = 4_000_000
CHECKED_SETTINGS, CHECKED_SIZE = 4, 0.1  # of the comparison with the model's own graph
ADVICE = (
    f"Heredity takes a product of up to {MOST_PARENTS} indicators, of which all but one also "
    "switch a coefficient alone: gamma[a] * gamma[b] * delta * beta. Write it so, or put the "
    'parents in the probability, as in pm.Bernoulli("delta", 0.5 * gamma[a] * gamma[b]). Or use '
    "pm.sample."
)


@dataclass(frozen=True)
class _Product:
    """It is 1 if its `own` indicator is, and `table` is 1 at the state of its parents."""

    parents: Indices
    table: Floats
    own: int


def with_products(graph: ModelGraph, constants: Values) -> ModelGraph | None:
    """The same model with an indicator for each product. None if no coefficient has several."""
    draws = {name: random_output(variable) for name, variable in graph.free.items()}
    names = [name for name, draw in draws.items() if not draw.dtype.startswith("float")]
    linked = [each.roles.linked for each in read_responses(graph)]
    if not names or is_random(linked, draws.values()):
        return None
    centres = typical_values(graph, constants)
    sizes = [np.size(centres[draws[name]]) for name in names]
    if not 1 < sum(sizes) <= MOST_INDICATORS:
        return None
    slabs = [draw for draw in draws.values() if is_slab(draw)]
    settings = random_settings(sum(sizes))
    given = _as_draws(graph, names, centres, settings)
    if (acts := _which_act(linked, slabs, given, centres)) is None:
        return None
    _, first, of_entry = np.unique(
        np.packbits(acts, axis=0), return_index=True, return_inverse=True, axis=1
    )
    tables = [truth_table(settings, acts[:, entry].astype(float)) for entry in first]
    if not any(table and len(table[0]) > 1 for table in tables):
        return None
    places, products = _find_products(tables, sum(sizes))

    flat = pt.concatenate([graph.free[name].ravel() for name in names])
    included, inverse = _new_indicator(graph, names, centres, flat, products)
    masks = np.split(places[of_entry], np.cumsum([np.size(centres[slab]) for slab in slabs])[:-1])
    switches = pt.concatenate([flat, included, [1]])
    changes = {draw: draw for draw in draws.values()}
    changes |= {draws[name]: pt.as_tensor(np.ones_like(centres[draws[name]])) for name in names}
    for slab, mask in zip(slabs, masks, strict=True):
        if (mask != -1).any():
            changes[slab] = slab * switches[mask].reshape(np.shape(centres[slab]))
    source = next(
        name
        for name, draw in draws.items()
        for slab, mask in zip(slabs, masks, strict=True)
        if draw is slab and (mask >= sum(sizes)).any()
    )
    entries = [(name, k) for name, size in zip(names, sizes, strict=True) for k in range(size)]
    replaces = tuple(None if each.own == NO_OWN else entries[each.own] for each in products)
    originals = {
        draws[name]: random_output(graph.declared[name]) for name in names if name in graph.declared
    }
    auxiliary = Auxiliary(
        graph.source_of(source),
        substitute([inverse], originals)[0],
        keeps_dims=False,
        replaces=replaces,
    )
    rewritten = _with_indicator(graph, f"{source}_included", included, auxiliary, changes)
    _check_same(graph, rewritten, centres, given, slabs, included, inverse)
    return rewritten


def _as_draws(graph: ModelGraph, names: list[str], centres: Values, settings: Flags) -> Values:
    """Each indicator variable's settings along a last axis. Entries count in the user's order."""
    given, start = {}, 0
    for name in names:
        draw = random_output(graph.free[name])
        numbers = np.arange(np.size(centres[draw])).reshape(np.shape(centres[draw]))
        (order,) = evaluate([graph.free[name]], {draw: numbers})
        given[draw] = settings.T[
            start + np.argsort(order, axis=None).reshape(numbers.shape)
        ].astype(draw.dtype)
        start += numbers.size
    return given


def _which_act(
    linked: list[Variable], slabs: list[Variable], given: Values, centres: Values
) -> Flags | None:
    """For each setting and each slab entry, whether the predictor depends on that entry."""
    rng = np.random.default_rng(0)
    constants = {v: 0 * x if v in slabs else x for v, x in centres.items() if v not in given}
    examples = {draw: array[..., 0] for draw, array in given.items()}
    try:
        shapes = map(np.shape, evaluate(linked, constants | examples))
        total = sum(
            (each * rng.normal(size=shape)).sum()
            for each, shape in zip(linked, shapes, strict=True)
        )
        gradients = pt.grad(total, slabs, disconnected_inputs="ignore")
        program = compile_program(examples, gradients, constants)
        count = next(iter(given.values())).shape[-1]
        pieces = []
        for some in in_pieces(np.arange(count), max(ENTRIES_AT_ONCE // program.width, 1)):
            found = program(*(array[..., some] for array in given.values()))
            pieces.append(
                np.vstack(
                    [
                        np.broadcast_to(x, (*x.shape[:-1], len(some))).reshape(-1, len(some))
                        for x in found
                    ]
                )
                != 0
            )
    except (*BATCHING_FAILURES, NullTypeGradError, NotImplementedError):
        return None
    return np.hstack(pieces).T


def _find_products(
    tables: list[tuple[Indices, Floats] | None], count: int
) -> tuple[Indices, list[_Product]]:
    """Each pattern's switch: one of the `count` indicators, then a product, or -1 for none."""
    known = [table for table in tables if table is not None and (table[1][-1] or not len(table[0]))]
    if len(known) < len(tables):
        raise UnsupportedModelError(
            f"A coefficient has too many indicators, or acts only when one is 0. {ADVICE}"
        )
    alone = [parents[0] for parents, _ in known if len(parents) == 1]
    places: list[int] = []
    products: list[_Product] = []
    for indicators, table in known:
        if len(indicators) < 2:
            places.append(indicators[0] if len(indicators) else -1)
            continue
        is_parent = np.isin(indicators, alone)
        own = indicators[~is_parent].tolist() or [NO_OWN]
        states = np.arange(len(table))
        is_on = (states[:, None] >> np.flatnonzero(~is_parent) & 1).all(axis=1)
        is_reused = own[0] != NO_OWN and any(each.own == own[0] for each in products)
        if len(own) > 1 or is_reused or table[~is_on].any():
            raise UnsupportedModelError(f"A product of indicators is no heredity. {ADVICE}")
        places.append(count + len(products))
        products.append(_Product(indicators[is_parent], table[is_on], own[0]))
    return np.array(places), products


def _new_indicator(
    graph: ModelGraph, names: list[str], centres: Values, flat: Variable, products: list[_Product]
) -> tuple[Variable, Variable]:
    """The new variable, and its value in terms of the model's own indicators."""
    fillers = np.array([each.parents[0] for each in products])
    parents, tables = padded(
        [each.parents for each in products], [each.table for each in products], fillers
    )
    states = (flat[parents] * (1 << np.arange(parents.shape[1]))).sum(axis=1)
    is_allowed = pt.as_tensor(tables.ravel())[states + tables.shape[1] * np.arange(len(tables))]
    probabilities = []
    for name in names:
        draw = random_output(graph.free[name])
        own = probability_of(draw)
        probabilities += substitute(
            [graph.free[name].ravel()], {draw: own * np.ones(np.shape(centres[draw]))}
        )
    owns = np.array([each.own for each in products])
    included = pm.Bernoulli.dist(
        is_allowed * pt.concatenate([*probabilities, [1.0]])[owns], shape=len(owns)
    )
    return included, (is_allowed * pt.concatenate([flat, [1]])[owns]).astype(included.dtype)


def _with_indicator(
    graph: ModelGraph, name: str, draw: Variable, auxiliary: Auxiliary, changes: dict
) -> ModelGraph:
    """Only the responses change. The Deterministics keep the model's own indicators."""
    old = [each.variable for each in graph.observed]
    new = substitute(old, changes)
    derived = substitute(
        list(graph.derived.values()),
        dict(zip(map(random_output, old), map(random_output, new), strict=True)),
    )
    return replace(
        graph,
        free=graph.free | {name: draw},
        derived=dict(zip(graph.derived, derived, strict=True)),
        observed=[
            replace(each, variable=copy) for each, copy in zip(graph.observed, new, strict=True)
        ],
        auxiliary=graph.auxiliary | {name: auxiliary},
    )


def _check_same(
    graph: ModelGraph,
    rewritten: ModelGraph,
    centres: Values,
    given: Values,
    slabs: list[Variable],
    included: Variable,
    inverse: Variable,
) -> None:
    rng = np.random.default_rng(0)
    old, new = ([each.roles.linked for each in read_responses(g)] for g in (graph, rewritten))
    for k in range(CHECKED_SETTINGS):
        point = centres | {draw: array[..., k] for draw, array in given.items()}
        point |= {v: CHECKED_SIZE**k * rng.normal(size=np.shape(centres[v])) for v in slabs}
        point[included] = evaluate([inverse], point)[0]
        pairs = zip(evaluate(old, point), evaluate(new, point), strict=True)
        if not all(np.allclose(*pair, equal_nan=True) for pair in pairs):
            raise UnsupportedModelError(
                f"The indicators in the mean of {graph.response_names} do more than switch whole "
                f"coefficients on and off. {ADVICE}"
            )
