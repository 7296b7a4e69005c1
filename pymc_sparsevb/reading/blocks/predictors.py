"""Find where a block's effects enter the log density.

    indicators, slabs --> products --> predictors --> the rest of the density

The products are the first sums over the effects, as in X @ (gamma * beta). They are read as forms,
which says what each effect is. The predictors are the last values that are still affine in the
products, such as the innovations of autoregressive errors. The density is nearest to a sum over
their entries, so that is where sites suit it best. In most models the two are the same.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Shape, Shape_i

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compat import ASSIGNING_OPS, IDENTITY_OPS, REARRANGING_OPS
from pymc_sparsevb.graph.evaluate import Values, evaluate, is_product, propagate, run_node
from pymc_sparsevb.reading.affine.forms import Form
from pymc_sparsevb.reading.affine.interpret import interpret
from pymc_sparsevb.reading.affine.probing import is_affine


@dataclass(frozen=True)
class Predictors:
    products: list[Variable]
    predictors: list[Variable]
    live: set[Variable]  # all that depends on the block's values, and not merely on their shapes


def find_predictors(terms: Sequence[Variable], numbers: Values, values: Values) -> Predictors:
    """`numbers` has a value for every input of the terms, and `values` the block's as forms."""
    numbers, values = dict(numbers), dict(values)
    forms = {each for each in numbers if isinstance(values[each], Form)}
    indicators = {each for each in forms if not each.dtype.startswith("float")}
    live, affine = set(forms), set(forms)
    products: set[Variable] = set()
    last_forms: list[Variable] = []
    last_affine: list[Variable] = []
    for node in toposort(terms):
        own = [each for each in node.inputs if each in live]
        if not own or _needs_only_shapes(node, live):
            continue
        live.update(node.outputs)
        # A form goes on past a product only to be switched, as in gamma * (X @ beta).
        may_be_form = products.isdisjoint(own) or any(_lacks_slabs(values.get(v)) for v in own)
        if forms.issuperset(own) and may_be_form and _gives_forms(node, values):
            forms.update(node.outputs)
            is_sum = is_product(node.op) or isinstance(node.op, Sum)
            is_summed = is_sum or any(map(_has_sums, map(values.get, own)))
            if is_summed and not indicators.isdisjoint(ancestors(node.outputs)):
                products.update(node.outputs)
        else:
            last_forms += [each for each in own if each in forms]
            if not (affine.issuperset(own) and _is_affine(node, own, numbers)):
                last_affine += [each for each in own if each in affine]
                continue
        affine.update(node.outputs)
    last_forms += [term for term in terms if term in forms]
    last_affine += [term for term in terms if term in affine]
    # A predictor that is a form stands for itself, so it is one of the products too.
    predictors = _earliest(last_affine, live)
    return Predictors(
        _earliest(last_forms + [v for v in predictors if v in forms], live), predictors, live
    )


def _needs_only_shapes(node: Apply, live: set[Variable]) -> bool:
    fills = type(getattr(node.op, "scalar_op", None)).__name__ == "Second"
    return isinstance(node.op, Shape | Shape_i) or (fills and node.inputs[1] not in live)


def _lacks_slabs(value: Any) -> bool:
    return isinstance(value, Form) and all(part.slab.max() < 0 for part in value.parts)


def _has_sums(value: Any) -> bool:
    return any(part.count > 1 for part in value.parts)


def _gives_forms(node: Apply, values: Values) -> bool:
    if isinstance(node.op, CheckAndRaise) and isinstance(values.get(node.inputs[1]), Form):
        return False
    with suppress(ValueError):  # the response's data may have been replaced since the fit
        return all(isinstance(each, Form) for each in interpret(node.outputs, values))
    return False


def _is_affine(node: Apply, own: list[Variable], numbers: Values) -> bool:
    """Whether the node's one output is affine in these inputs together."""
    own, (output, *others) = list(dict.fromkeys(own)), node.outputs
    if others or not all(each.dtype.startswith("float") for each in [*own, output]):
        return False
    arrays = propagate(node.inputs, numbers, run_node, lambda data: data)
    given = dict(zip(node.inputs, arrays, strict=True))
    ends = np.cumsum([np.size(given[each]) for each in own])

    def run(entries: Floats) -> Floats:
        pieces = zip(own, np.split(entries, ends[:-1]), strict=True)
        changed = {each: piece.reshape(np.shape(given[each])) for each, piece in pieces}
        return np.array(evaluate([output], given | changed)[0])

    return is_affine(run, int(ends[-1]))


def _earliest(variables: Iterable[Variable], live: set[Variable]) -> list[Variable]:
    """Go back past whatever only scales, shifts or moves one value, as in (y - mu) / sd."""
    found = []
    for variable in variables:
        while (node := variable.owner) is not None and _keeps_entries_apart(node):
            first, *others = dict.fromkeys(each for each in node.inputs if each in live)
            if others:
                break
            variable = first
        found.append(variable)
    return list(dict.fromkeys(found))


def _keeps_entries_apart(node: Apply) -> bool:
    moves = type(node.op).__name__ in IDENTITY_OPS | REARRANGING_OPS | ASSIGNING_OPS
    return moves or isinstance(node.op, Elemwise | DimShuffle | Join)
