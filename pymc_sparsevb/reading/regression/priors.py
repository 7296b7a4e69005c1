"""Read the indicators and the coefficients, given the hyperparameters."""

from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import distribution_name, random_output
from pymc_sparsevb.modeling.g_prior import CLASS_NAME
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.forms import ABSENT, Form, NotAffineError
from pymc_sparsevb.reading.affine.interpret import Known, interpret, known
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.selection.problem.tails import LAPLACE, stand_in_sds

ON, OFF = range(2)  # the first axis of a table with a value for each state of an indicator
# While a slab's parameters are being read, they are these rows of one table.
MEANS, SDS, SWITCH, TAIL = slice(0, 2), slice(2, 4), 4, 5
FLAT = np.array([0, 0, np.inf, np.inf, ABSENT, np.inf])
FLAT_SD = 1e3  # stands in for a flat prior where a check needs some random coefficients


@dataclass(frozen=True)
class FreeVariable:
    """A variable whose flattened entries are numbers `start` onwards among those of its kind."""

    name: str
    shape: tuple[int, ...]
    start: int
    draw: Variable

    @property
    def entries(self) -> slice:
        return slice(self.start, self.start + prod(self.shape))


@dataclass(frozen=True)
class DeclaredGPrior:
    """A GPrior. Its entry j is in with indicator[j] or, where that is ABSENT, if always[j]."""

    variable: FreeVariable
    correlations: Floats
    lengths: Floats
    indicator: Indices
    always: Flags


@dataclass(frozen=True)
class Priors:
    """The priors of all the indicators' entries and all the slabs', each numbered from 0.

    A slab entry's `mean` and `sd` are in the row ON when its `switch` is 1 or ABSENT, and otherwise
    in the row OFF. A flat prior has an infinite sd. For a GPrior, they are those of an excluded
    entry. For a heavy tail they are the stand-in's of selection/problem/tails.py. A variable of any
    other distribution is `shaped`, and is listed as flat here.
    """

    indicators: list[FreeVariable]
    slabs: list[FreeVariable]
    probability: Floats
    mean: Floats
    sd: Floats
    switch: Indices
    zellner: DeclaredGPrior | None
    tails: Floats
    shaped: list[FreeVariable]
    # Those whose probability depends on other indicators. It is listed here with all of those at 1.
    conditional: list[FreeVariable]


def read_priors(model: pm.Model, graph: ModelGraph, values: Values) -> Priors:
    """Number the entries of the free variables that `values` lacks, and put their forms in it."""
    variables: dict[str, list[FreeVariable]] = {"indicator": [], "slab": []}
    tables = {"indicator": [np.empty((1, 0))], "slab": [np.empty((TAIL + 1, 0))]}
    zellner, shaped, conditional = None, [], []
    for name, variable in graph.free.items():
        if (draw := random_output(variable)) in values:
            continue
        structure, is_shaped, parents = None, has_other_prior(draw), {}
        if is_shaped:
            (centre,) = evaluate([support_point(draw)], known_arrays(values))
            kind, parameters = "slab", np.multiply.outer(FLAT, np.ones(np.shape(centre)))
        elif distribution_name(draw.owner) == CLASS_NAME and zellner is None:
            kind, (parameters, structure) = "slab", _read_zellner(name, draw, graph, values)
        elif parents := _parents_at_one(draw, variables["indicator"], values):
            given = {v: x for v, x in values.items() if isinstance(x, Known) and v not in parents}
            kind, parameters = _read_parameters(name, draw, graph, given | parents)
        else:
            kind, parameters = _read_parameters(name, draw, graph, values)
        transform = None if name in graph.auxiliary else model.rvs_to_transforms.get(model[name])
        if transform is not None and not is_shaped:
            raise UnsupportedModelError(
                f"{name!r} has the transform {type(transform).__name__}, which can constrain its "
                "values and so change its prior. Remove transform=, or use pm.sample."
            )
        # Entries are numbered in the order of the user's axes, which may not be the draw's.
        shape = parameters.shape[1:]
        (order,) = evaluate([variable], {draw: np.arange(prod(shape)).reshape(shape)})
        start = variables[kind][-1].entries.stop if variables[kind] else 0
        numbers = start + np.argsort(order, axis=None).reshape(shape)
        values[draw] = forms.monomial(shape, **{kind: numbers})
        variables[kind].append(FreeVariable(name, order.shape, start, draw))
        tables[kind].append(parameters.reshape(len(parameters), -1)[:, order.ravel()])
        if parents:
            conditional.append(variables[kind][-1])
        if is_shaped:
            shaped.append(variables[kind][-1])
        if structure is not None:
            zellner = DeclaredGPrior(variables[kind][-1], *structure)
    slabs, probability = np.hstack(tables["slab"]), np.hstack(tables["indicator"])[0]
    switch = slabs[SWITCH].astype(np.intp)
    return Priors(
        variables["indicator"],
        variables["slab"],
        probability,
        slabs[MEANS],
        slabs[SDS],
        switch,
        zellner,
        slabs[TAIL],
        shaped,
        conditional,
    )


def _parents_at_one(draw: Variable, indicators: list[FreeVariable], values: Values) -> Values:
    """The indicators on which a discrete variable depends, with every entry at 1."""
    behind = set() if draw.dtype.startswith("float") else set(ancestors(draw.owner.inputs))
    draws = [each.draw for each in indicators if each.draw in behind]
    return {each: known(np.ones(values[each].shape, each.dtype)) for each in draws}


def probability_of(indicator: Variable) -> Variable:
    """The graph of the probability that it is 1."""
    last = indicator.owner.op.dist_params(indicator.owner)[-1]
    return last[..., 1] if isinstance(indicator.owner.op, pm.Categorical) else last


def is_slab(draw: Variable) -> bool:
    """Whether it has a distribution that a coefficient may have, with or without an indicator."""
    return is_plain_slab(draw.owner.op) or distribution_name(draw.owner) == CLASS_NAME


def is_plain_slab(op: Any) -> bool:
    """The same for an operation, and without a GPrior's."""
    return isinstance(op, pm.Normal | pm.Flat | pm.Laplace | pm.StudentT | pm.Cauchy | pm.MvNormal)


def has_other_prior(draw: Variable) -> bool:
    """Whether it is continuous, but has none of the distributions of a slab."""
    return draw.type.dtype.startswith("float") and not is_slab(draw)


def known_arrays(values: Values) -> Values:
    return {v: value.array for v, value in values.items() if isinstance(value, Known)}


def locate(variables: list[FreeVariable], number: int) -> FreeVariable:
    return next(variable for variable in variables if number < variable.entries.stop)


def _read_parameters(
    name: str, draw: Variable, graph: ModelGraph, values: Values
) -> tuple[str, Floats]:
    """The variable's kind, and its parameters stacked along a first axis at its full shape.

    For a slab those are two means, two sds, the switch and the tail, as in `Priors`.
    """
    node, op = draw.owner, draw.owner.op
    if not (is_plain_slab(op) or isinstance(op, pm.Bernoulli | pm.Binomial | pm.Categorical)):
        raise UnsupportedModelError(
            f"{name!r} has a {distribution_name(node)} prior. A discrete variable must be an "
            "indicator, such as pm.Bernoulli, and only one variable may have a GPrior. Write it "
            "so, or use pm.sample."
        )
    inputs = [op.size_param(node), *op.dist_params(node)]
    may_switch = is_plain_slab(op) and not isinstance(op, pm.MvNormal)
    (_, size, _), *arguments = (_two_states(name, v, graph, values, may_switch) for v in inputs)
    tail = np.array(
        LAPLACE if isinstance(op, pm.Laplace) else 1 if isinstance(op, pm.Cauchy) else np.inf
    )
    if isinstance(op, pm.StudentT):
        (switch, tail, _), *arguments = arguments
        _require(
            (tail > 0) & (switch == ABSENT), tail, f"The nu of {name!r} must be a positive number"
        )
    parameters: list[Array] = [state for _, on, off in arguments for state in (on, off)]
    switches = [which for which, _, _ in arguments]
    if isinstance(op, pm.Bernoulli | pm.Binomial):
        parameters = parameters[::2]
    elif isinstance(op, pm.Categorical):
        parameters = [_second_of_two(name, parameters[0])]
    elif isinstance(op, pm.Flat):
        parameters = list(FLAT)
    else:
        if isinstance(op, pm.MvNormal):
            parameters[2:] = [_independent_sds(name, parameters[2])] * 2
            size = None if size is None else (*size, parameters[2].shape[-1])
        if ((switches[0] != switches[1]) & (np.minimum(*switches) != ABSENT)).any():
            raise UnsupportedModelError(
                f"The mean and sigma of {name!r} have different indicators."
            )
        parameters[2:] = [sd * stand_in_sds(np.asarray(tail, float)) for sd in parameters[2:]]
        parameters += [np.maximum(*switches), tail]
    shapes = [np.shape(parameter) for parameter in parameters]
    try:
        shape = np.broadcast_shapes(*shapes) if size is None else tuple(map(int, size))
        table = np.array([np.broadcast_to(parameter, shape) for parameter in parameters], float)
    except ValueError:
        raise ValueError(
            f"The parameters of {name!r} have shapes {quoted(dict.fromkeys(shapes))}, which don't "
            "fit its own. Give each one value, or one for every entry."
        ) from None

    if isinstance(op, pm.Flat):
        return "slab", table
    if is_plain_slab(op):
        _require(np.isfinite(table[MEANS]), table[MEANS], f"The mean of {name!r} must be finite")
        positive = (table[SDS] > 1e-100) & (table[SDS] < 1e100)
        _require(
            positive,
            table[SDS],
            f"The scale of {name!r} must be positive, from 1e-100 to 1e100",
            " For a spike at zero write gamma * beta, and for an unknown scale use a "
            "positive prior such as pm.HalfNormal.",
        )
        return "slab", table
    if (table[:-1] != 1).any():
        raise UnsupportedModelError(
            f"{name!r} is Binomial with n other than 1, so it is no indicator. Use pm.Bernoulli."
        )
    within = (table[-1] >= 0) & (table[-1] <= 1)
    _require(within, table[-1], f"The probability of {name!r} must be between 0 and 1")
    return "indicator", table[-1:]


def _second_of_two(name: str, probabilities: Floats) -> Floats:
    """The probability that a Categorical is 1."""
    if probabilities.shape[-1] != 2:
        raise UnsupportedModelError(
            f"{name!r} has {probabilities.shape[-1]} categories, and an indicator has two. Use "
            "pm.Bernoulli, or use pm.sample."
        )
    total = probabilities.sum(axis=-1)
    _require(np.isclose(total, 1), total, f"The sum of the probabilities of {name!r} must be 1")
    return probabilities[..., 1] / total


def _two_states(
    name: str, parameter: Variable, graph: ModelGraph, values: Values, may_switch: bool
) -> tuple[Array, Any, Any]:
    """The indicator that switches a parameter, if any, and its values when that is 1 and 0."""
    try:
        (value,) = interpret([parameter], values)
    except ValueError as error:
        raise ValueError(f"The parameters of {name!r} can't be computed: {error}.") from error
    if isinstance(value, Known):
        return np.array(ABSENT), value.array, value.array
    if isinstance(value, Form) and may_switch:
        with suppress(NotAffineError):
            which, off, on = forms.two_values(value)
            return which, on, off
    raise UnsupportedModelError(
        f"The prior of {name!r} depends on {graph.names_behind([parameter]) or 'a random draw'}. "
        "Its parameters may only be known, hold a shared hyperparameter or, for a slab, "
        "switch with one indicator each. For heredity, put the parents in that indicator's "
        "probability. Or use pm.sample."
    )


def _read_zellner(
    name: str, draw: Variable, graph: ModelGraph, values: Values
) -> tuple[Floats, tuple[Floats, Floats, Indices, Flags]]:
    *known, gamma, spread = draw.owner.op.dist_params(draw.owner)[:4]
    correlations, lengths, scale = (
        _two_states(name, each, graph, values, False)[1] for each in (*known, spread)
    )
    indicator, on, off = _two_states(name, gamma, graph, values, True)
    indicator, on, off, _ = np.broadcast_arrays(indicator, on, off, lengths)
    if ((indicator != ABSENT) & ((on == 0) | (off != 0))).any():
        raise UnsupportedModelError(f"The gamma of the GPrior {name!r} must be its indicators.")
    sd = np.ravel(scale) / lengths
    _require((sd > 0) & np.isfinite(sd), sd, f"The scale of {name!r} must be positive")
    table = np.array(np.broadcast_arrays(0.0, 0.0, sd, sd, ABSENT, np.inf))
    return table, (correlations, lengths, indicator, on != 0)


def _independent_sds(name: str, covariance: Floats) -> Floats:
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    if np.count_nonzero(covariance) > np.count_nonzero(variances):
        raise UnsupportedModelError(
            f"{name!r} is an MvNormal with correlations, and the coefficients must be independent "
            "a priori. Use a diagonal covariance or pm.Normal, or use pm.sample."
        )
    return np.sqrt(np.maximum(variances, 0.0))


def _require(valid: Array, values: Floats, demand: str, advice: str = "") -> None:
    if not valid.all():
        raise ValueError(f"{demand}, but it is {values[~valid].flat[0]:g}.{advice}")
