"""Rewrite a prior that has structure in terms of independent coefficients and indicators.

| The model's variable | Becomes |
|---|---|
| A slab whose mean is a free variable | That mean plus `_deviation` |
| A random walk | The running sum of `_start` and `_step` |
| A ZeroSumNormal | Orthonormal contrasts times `_contrast` |
| A mixture of two slabs | `_0` or `_1`, as the indicator `_component` picks |
| A Dirichlet with two entries | 1 - `_second` and `_second`, which is Beta |

The variable is then computed as a Deterministic is. Each new one also has an inverse, by which it
can be had from another sampler's draws.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy.linalg import helmert

from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import distribution_name, random_output, substitute
from pymc_sparsevb.reading.model_graph import Auxiliary, ModelGraph, ObservedVariable

# The slabs that can be built anew, and the keywords of their parameters. The mean is last but one.
KEYWORDS = {
    pm.Normal: ("mu", "sigma"),
    pm.Laplace: ("mu", "b"),
    pm.Cauchy: ("alpha", "beta"),
    pm.StudentT: ("nu", "mu", "sigma"),
}
MEAN = -2
OWN_TRANSFORMS = ("NoneType", "ZeroSumTransform", "SimplexTransform")  # they add no constraint
LONGEST_AXIS = 5000  # of a walk or a zero sum, whose matrix is dense

Shape = tuple[int, ...]


@dataclass(frozen=True)
class _Part:
    """A new free variable. `inverse` is in terms of the graph before the rewrite."""

    suffix: str
    draw: Variable
    inverse: Variable
    is_alias: bool = False
    keeps_dims: bool = True


Rewrite = tuple[Variable, list[_Part]]
Rule = Callable[[str, Variable, Shape, Values], Rewrite]


def with_auxiliaries(model: pm.Model, graph: ModelGraph, constants: Values) -> ModelGraph:
    """The same model, in which no free variable is of a kind in the table above."""
    graph = replace(graph, declared=graph.free)
    # Each variable of the present graph, in terms of the declared ones.
    originals: dict[Variable, Variable] = {}
    while found := _next_rewrite(graph):
        name, rule = found
        draw, source = random_output(graph.free[name]), graph.source_of(name)
        transform = type(model.rvs_to_transforms.get(model[source])).__name__
        if transform not in OWN_TRANSFORMS:
            raise UnsupportedModelError(
                f"{source!r} has the transform {transform}, which can constrain its values and so "
                "change its prior. Remove transform=, or use pm.sample."
            )
        centres = typical_values(graph, constants, last=name)
        value, parts = rule(source, draw, np.shape(centres[draw]), centres)
        inverses = substitute([part.inverse for part in parts], originals)
        originals |= {part.draw: each for part, each in zip(parts, inverses, strict=True)}
        before = graph
        graph = _replace_draw(graph, name, value, parts, inverses)
        for other in before.free.keys() & graph.free.keys():
            old, new = random_output(before.free[other]), random_output(graph.free[other])
            originals[new] = originals.get(old, old)
    return graph


def _next_rewrite(graph: ModelGraph) -> tuple[str, Rule] | None:
    continuous = {v for v in map(random_output, graph.free.values()) if v.dtype.startswith("float")}
    for name, variable in graph.free.items():
        node = random_output(variable).owner
        if distribution_name(node) == "RandomWalk":
            return name, _random_walk
        if isinstance(node.op, pm.ZeroSumNormal):
            return name, _zero_sum
        if isinstance(node.op, pm.Mixture):
            return name, _mixture
        if isinstance(node.op, pm.Dirichlet) and node.outputs[1].type.shape[-1] == 2:
            return name, _two_shares
        if _slab_kind(node.op):
            mean = node.op.dist_params(node)[MEAN]
            if continuous.intersection(ancestors([mean], blockers=continuous)):
                return name, _deviation
    return None


def typical_values(graph: ModelGraph, constants: Values, last: str | None = None) -> Values:
    """A value of each free variable, up to the `last`, from which shapes can be had."""
    centres = dict(constants)
    for name, variable in graph.free.items():
        draw = random_output(variable)
        (centres[draw],) = evaluate([support_point(draw)], centres)
        if name == last:
            break
    return centres


def _replace_draw(
    graph: ModelGraph, name: str, value: Variable, parts: list[_Part], inverses: list[Variable]
) -> ModelGraph:
    named = graph.free | graph.derived
    outputs = [*named.values(), *(each.variable for each in graph.observed)]
    outputs = substitute(outputs, {random_output(graph.free[name]): value})
    copies, auxiliary = dict(zip(named, outputs, strict=False)), dict(graph.auxiliary)
    new = {}
    for part, inverse in zip(parts, inverses, strict=True):
        own = f"{name}_{part.suffix}"
        while own in named:
            own += "_"
        # pymc.dims may have transposed the source, and then its dims aren't the draw's.
        is_in_order = part.draw.ndim < 2 or random_output(graph.free[name]) is graph.free[name]
        keeps_dims = (
            part.keeps_dims
            and is_in_order
            and (name not in auxiliary or auxiliary[name].keeps_dims)
        )
        new[own] = part.draw
        auxiliary[own] = Auxiliary(graph.source_of(name), inverse, part.is_alias, keeps_dims)
    free: dict[str, Variable] = {}
    for other in graph.free:
        free |= new if other == name else {other: copies[other]}
    derived = {other: copies[other] for other in graph.derived}
    if auxiliary.pop(name, None) is None:
        derived[name] = copies[name]
    pairs = zip(graph.observed, outputs[len(named) :], strict=True)
    observed = [ObservedVariable(each.name, copy, each.data) for each, copy in pairs]
    return replace(graph, free=free, derived=derived, observed=observed, auxiliary=auxiliary)


def _slab_kind(op: Any) -> Any:
    return next((kind for kind in KEYWORDS if isinstance(op, kind)), None)


def _slab_parameters(name: str, draw: Variable) -> tuple[Any, list[Variable]]:
    if (kind := _slab_kind(draw.owner.op)) is None:
        raise UnsupportedModelError(
            f"{name!r} is made of {distribution_name(draw.owner)} variables, and they must be "
            "Normal, Laplace, StudentT or Cauchy. Write it so, or use pm.sample."
        )
    return kind, list(draw.owner.op.dist_params(draw.owner))


def _new_slab(kind: Any, parameters: list[Variable], shape: Shape) -> Variable:
    return kind.dist(**dict(zip(KEYWORDS[kind], parameters, strict=True)), shape=shape)


def _resized(name: str, draw: Variable, shape: Shape) -> Variable:
    """The same slab with a shape of plain numbers, which depends on no other draw."""
    kind, parameters = _slab_parameters(name, draw)
    return _new_slab(kind, parameters, shape)


def _deviation(name: str, draw: Variable, shape: Shape, _: Values) -> Rewrite:
    kind, parameters = _slab_parameters(name, draw)
    mean, parameters[MEAN] = parameters[MEAN], pt.constant(0.0)
    deviation = _new_slab(kind, parameters, shape)
    return mean + deviation, [_Part("deviation", deviation, draw - mean)]


def _random_walk(name: str, draw: Variable, shape: Shape, _: Values) -> Rewrite:
    """PyMC has time on the first axis of the parts, and on the last of the walk."""
    _check_length(name, shape[-1])
    start = _resized(name, draw.owner.inputs[0], (1, *shape[:-1]))
    steps = _resized(name, draw.owner.inputs[1], (shape[-1] - 1, *shape[:-1]))
    path = pt.moveaxis(draw, -1, 0)
    return pt.moveaxis(pt.cumsum(pt.concatenate([start, steps]), axis=0), 0, -1), [
        _Part("start", start, path[:1], keeps_dims=False),
        _Part("step", steps, path[1:] - path[:-1], keeps_dims=False),
    ]


def _zero_sum(name: str, draw: Variable, shape: Shape, _: Values) -> Rewrite:
    sigma, axes = draw.owner.op.dist_params(draw.owner)[0], range(-draw.owner.op.ndim_supp, 0)
    _check_length(name, max(shape[axes[0] :]))
    if min(shape[axes[0] :]) < 2:
        raise UnsupportedModelError(f"{name!r} sums to zero over one entry, so it is 0. Drop it.")
    size = (*shape[: axes[0]], *(shape[axis] - 1 for axis in axes))
    value = contrasts = pm.Normal.dist(0.0, sigma, shape=size)
    inverse = draw
    for axis in axes:
        basis = helmert(shape[axis])
        value, inverse = (
            pt.moveaxis(pt.moveaxis(each, axis, -1) @ matrix, -1, axis)
            for each, matrix in ((value, basis), (inverse, basis.T))
        )
    return value, [_Part("contrast", contrasts, inverse, keeps_dims=False)]


def _mixture(name: str, draw: Variable, shape: Shape, centres: Values) -> Rewrite:
    _, weights, *components = draw.owner.inputs
    if (count := np.shape(evaluate([weights], centres)[0])[-1]) != 2:
        raise UnsupportedModelError(
            f"{name!r} is a mixture of {count} components, and only a spike and a slab are "
            "supported. Keep two, or use pm.sample."
        )
    if len(components) == 1:  # one distribution, with the components along its last axis
        kind, parameters = _slab_parameters(name, components[0])
        halves = ([each[..., -k] for each in parameters] for k in range(2))
        components = [_new_slab(kind, each, shape) for each in halves]
    is_atom = [isinstance(each.owner.op, pm.DiracDelta) for each in components]
    # An indicator must have a shared probability as it is, and switch an atom off.
    one = is_atom.index(False) if any(is_atom) else int(_second_rises(weights, centres))
    indicator = pm.Bernoulli.dist(weights[..., one], shape=shape)
    choices, parts = [], []
    for k, component in enumerate(components):
        if is_atom[k]:
            choices.append(component.owner.op.dist_params(component.owner)[0])
            continue
        choices.append(_resized(name, component, shape))
        parts.append(_Part(str(k), choices[-1], draw, is_alias=True))
    if any(is_atom):
        inverse = pt.neq(draw, choices[1 - one]).astype(indicator.dtype)
    else:
        logs = [pt.log(weights[..., k]) + pm.logp(choices[k], draw) for k in (one, 1 - one)]
        inverse = pm.Bernoulli.dist(pt.sigmoid(logs[0] - logs[1]))
    value = pt.switch(indicator, choices[one], choices[1 - one])
    return value, [_Part("component", indicator, inverse), *parts]


def _second_rises(weights: Variable, centres: Values) -> bool:
    """Whether the second weight doesn't fall as the free variables behind it rise."""
    draws = [v for v in ancestors([weights], blockers=centres) if v in centres and v.owner]
    lower = centres | {draw: centres[draw] / 2 for draw in draws}
    here, there = (evaluate([weights], given)[0][..., 1] for given in (centres, lower))
    return bool((here >= there).all())


def _two_shares(name: str, draw: Variable, shape: Shape, _: Values) -> Rewrite:
    (counts,) = draw.owner.op.dist_params(draw.owner)
    second = pm.Beta.dist(counts[..., 1], counts[..., 0], shape=shape[:-1])
    value = pt.stack([1 - second, second], axis=-1)
    return value, [_Part("second", second, draw[..., 1], keeps_dims=False)]


def _check_length(name: str, length: int) -> None:
    if length > LONGEST_AXIS:
        raise UnsupportedModelError(
            f"{name!r} ties {length:,} entries together, and the limit is {LONGEST_AXIS:,}. Use "
            "coarser steps or fewer levels, or use pm.sample."
        )
