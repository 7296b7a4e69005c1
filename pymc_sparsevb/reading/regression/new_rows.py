"""Interpret a predictor at new rows, with the design's statistics at their fitted values.

The coefficients were fitted to X - X.mean(0), or to whatever else the graph makes of X, so a new
row must go through the same transformation, whichever rows come with it.

To tell rows from statistics, the graph is run three times in step: on the fitted data, on a sample
of their rows, and on the new data. A result that has the same shape for the sample as for all the
rows is a statistic, and takes its fitted value in all three. The sample then serves as a check:
each of its rows must get the predictor that it had in the fit.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from scipy.sparse import csr_array, issparse

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.graph.evaluate import Values, is_product, propagate
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.forms import Form
from pymc_sparsevb.reading.affine.interpret import Curve, Known, interpret, interpret_node, known
from pymc_sparsevb.reading.regression.new_groups import NewGroups

SAMPLED_ROWS = 64
MOST_AXES = 8  # and so the most entries of a shape
RESHAPING_OPS = {"Reshape", "JoinDims", "SplitDims", "Join", "Repeat"}
ROUNDING = 1e-9  # as a share of the largest value


@dataclass(frozen=True)
class Replacement:
    """The new value of a pm.Data, and the axis along which its rows lie."""

    value: Known
    row_axis: int = 0


@dataclass(frozen=True)
class NewMean:
    value: Any
    summarised: frozenset[str]  # the replaced data of which the graph takes statistics
    is_separate: bool  # whether each row's mean is unaffected by the other rows


@dataclass(frozen=True)
class _Versions:
    """One variable's values. `sample` is None once the rows have met an array that stays whole."""

    fitted: Any
    sample: Any
    new: Any
    sources: frozenset[str] = frozenset()  # the replaced arrays whose rows it has, or counts
    is_count: bool = False


def interpret_new_rows(
    mean: Variable, fitted: Values, new: Mapping[Variable, Replacement], groups: NewGroups
) -> NewMean:
    """Interpret the mean at new data, keeping each statistic of the design as it was fitted.

    `fitted` has the free variables' forms, and any data that differ from the model's.
    `groups` gains an entry for each new group.
    """
    (whole,) = interpret([mean], fitted)
    if not new or not isinstance(whole, Form | Curve):
        return NewMean(whole, frozenset(), True)
    result, summarised = _run_in_step(mean, fitted, new, groups)
    rng, priors = np.random.default_rng(0), groups.priors
    points = np.ones((1, len(priors.probability))), rng.normal(size=(1, len(priors.switch)))
    if result.sample is not None:
        pairs = _paired_numbers(result.sample, whole, points)
        return NewMean(result.new, summarised, all(_all_occur(*pair) for pair in pairs))
    # No sample can pass through this graph, so about half of the rows are overwritten instead.
    count = whole.shape[0]
    stays = rng.permutation(count) <= count // 2
    rows = np.where(stays, np.arange(count), stays.argmax())
    changed = {
        variable: replace(each, value=_take(fitted[variable], rows, each.row_axis))
        for variable, each in new.items()
        if fitted[variable].shape[each.row_axis :][:1] == (count,)
    }
    pairs = _paired_numbers(_run_in_step(mean, fitted, changed, groups)[0].new, whole, points)
    kept = (_all_occur(a[stays], b[stays]) for a, b in pairs if a.shape[:1] == (count,))
    return NewMean(result.new, summarised, all(kept))


def _run_in_step(
    mean: Variable, fitted: Values, new: Mapping[Variable, Replacement], groups: NewGroups
) -> tuple[_Versions, frozenset[str]]:
    changed = set(new)
    summarised: set[str] = set()
    for node in toposort([mean], blockers=[v for v in fitted if _is_free(v)]):
        if changed.intersection(node.inputs):
            changed.update(node.outputs)
    values = {v: _Versions(x, x, x) for v, x in fitted.items() if v not in changed}
    row_counts = set(fitted[mean].shape[:1])
    for variable, each in new.items():
        sample = old = fitted[variable]
        if old.shape:
            row_counts.add(count := old.shape[each.row_axis])
            if count in fitted[mean].shape:
                sample = _take(old, _sampled_rows(count), each.row_axis)
        sources = frozenset([variable.name] if old.shape else [])
        values[variable] = _Versions(old, sample, each.value, sources)

    def apply(node: Apply, inputs: list[_Versions]) -> list[_Versions]:
        # In arithmetic the number of rows is a statistic. Elsewhere it gives an array its shape.
        sources = frozenset().union(*(each.sources for each in inputs))
        is_count = _gives_a_count(node, inputs)
        if not is_count and (isinstance(node.op, Elemwise) or is_product(node.op)):
            summarised.update(*(each.sources for each in inputs if each.is_count))
            inputs = [_frozen(each.fitted) if each.is_count else each for each in inputs]
            sources = frozenset().union(*(each.sources for each in inputs))
        olds = [fitted.get(output) for output in node.outputs]
        if olds[0] is None:  # inside an inner graph
            olds = list(interpret_node(node, [each.fitted for each in inputs]))
        samples = _run_sample(node, inputs)
        pairs = list(zip(olds, samples, strict=True))
        varies = [not sources or is_count or _has_rows(node, inputs, *p, row_counts) for p in pairs]
        if not all(varies):
            summarised.update(sources)
        if not any(varies):
            return list(map(_frozen, olds))
        lost_the_sample = _was_sampled(inputs) and not _was_sampled(
            [_Versions(*p, None) for p in pairs]
        )
        if lost_the_sample and sources and not is_count:
            pairs = [(old, None) for old in olds]
        news = interpret_node(node, groups.extend(node, [each.new for each in inputs]))
        return [
            _Versions(*pair, value, sources, is_count) if is_new else _frozen(pair[0])
            for pair, value, is_new in zip(pairs, news, varies, strict=True)
        ]

    (result,) = propagate([mean], values, apply, lambda data: _frozen(known(data)))
    return result, frozenset(summarised)


def _is_free(variable: Variable) -> bool:
    """A free variable keeps the shape that it was fitted with, whatever data gave it that."""
    return variable.owner is not None and any(
        isinstance(each.type, RandomType) for each in variable.owner.inputs
    )


def _frozen(value: Any) -> _Versions:
    return _Versions(value, value, value)


def _sampled_rows(count: int) -> Indices:
    """Some rows, out of order and never as many as there are."""
    size = SAMPLED_ROWS if count > SAMPLED_ROWS else count + 1
    return np.random.default_rng(0).integers(count, size=size)


def _take(value: Known, rows: Indices, axis: int) -> Known:
    if issparse(value.array):
        return known(csr_array(value.array)[:, rows] if axis else csr_array(value.array)[rows])
    return known(value.array.take(rows, axis))


def _gives_a_count(node: Apply, inputs: list[_Versions]) -> bool:
    """Whether its result is a whole number that depends on the data through their shape alone."""
    varying = [each for each in inputs if each.sources]
    if not varying or isinstance(node.op, Shape | Shape_i):
        return bool(varying)
    keeps_size = type(node.op).__name__ not in ("Alloc", "AllocEmpty", "ARange", "Eye", "Tri")
    is_small = all(prod(each.fitted.shape) <= MOST_AXES for each in inputs)
    is_whole = node.outputs[0].type.dtype.startswith(("int", "uint", "bool"))
    return keeps_size and is_whole and all(each.is_count for each in varying) and is_small


def _run_sample(node: Apply, inputs: list[_Versions]) -> Sequence[Any]:
    if all(each.sample is not None for each in inputs):
        with suppress(ValueError, IndexError), np.errstate(all="ignore"):
            return interpret_node(node, [each.sample for each in inputs])
    return [None] * len(node.outputs)


def _was_sampled(values: list[_Versions]) -> bool:
    return any(v.sample is not None and v.sample.shape != v.fitted.shape for v in values)


def _has_rows(
    node: Apply, inputs: list[_Versions], old: Any, sample: Any, row_counts: set[int]
) -> bool:
    """Whether a value has an entry for each row of the data.

    By the sample's shape where that can tell, and otherwise by the lengths of the axes.
    """
    name, has_the_length = type(node.op).__name__, not row_counts.isdisjoint(old.shape)
    if sample is not None and sample.shape != old.shape:
        return True
    if sample is not None and _was_sampled(inputs):
        return has_the_length and name.startswith("AdvancedSubtensor")  # rows that are looked up
    return has_the_length or name in RESHAPING_OPS or isinstance(node.op, Elemwise | DimShuffle)


def _paired_numbers(
    some: Any, every: Any, points: tuple[Floats, Floats]
) -> Iterator[tuple[Floats, Floats]]:
    """The parts of two means, at these points. A link would hide their differences in its tails."""
    if isinstance(some, Curve) and isinstance(every, Curve):
        for pair in zip(some.arguments, every.arguments, strict=True):
            yield from _paired_numbers(*pair, points)
    elif isinstance(some, Form) and isinstance(every, Form):
        yield forms.values_at(some, *points)[0], forms.values_at(every, *points)[0]
    elif isinstance(some, Known) and isinstance(every, Known):
        yield np.asarray(some.array, float), np.asarray(every.array, float)


def _all_occur(some: Floats, every: Floats) -> bool:
    """Whether each of some values is among the others.

    Up to rounding, and in any order, because the rows may have been flattened or transposed.
    """
    some, every = some[np.isfinite(some)], np.sort(every[np.isfinite(every)])
    tolerance = ROUNDING * np.abs(every).max(initial=0.0)
    nearest = every[np.searchsorted(every, some - tolerance).clip(max=len(every) - 1)]
    return bool((np.abs(nearest - some) <= tolerance).all())
