"""Read the free variables: Bernoulli indicators and Normal slabs with known parameters."""

from dataclasses import dataclass
from math import prod

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.reading import forms
from pymc_sparsevb.reading.evaluate import Values, evaluate
from pymc_sparsevb.reading.graph import ModelGraph, distribution_name, random_output
from pymc_sparsevb.reading.interpret import Known, interpret


@dataclass(frozen=True)
class FreeVariable:
    """A variable whose flattened entries are numbers `start` onwards among those of its kind."""

    name: str
    shape: tuple[int, ...]
    start: int

    @property
    def entries(self) -> slice:
        return slice(self.start, self.start + prod(self.shape))


@dataclass(frozen=True)
class Priors:
    indicators: list[FreeVariable]
    slabs: list[FreeVariable]
    probability: Floats
    mean: Floats
    sd: Floats


def read_priors(model: pm.Model, graph: ModelGraph, values: Values) -> Priors:
    """Number the entries of the free variables, and put their forms in `values`."""
    variables: dict[str, list[FreeVariable]] = {"indicator": [], "slab": []}
    tables = {"indicator": [np.empty((1, 0))], "slab": [np.empty((2, 0))]}
    for name, variable in graph.free.items():
        draw = random_output(variable)
        kind, parameters = _read_parameters(name, draw, graph, values)
        if (transform := model.rvs_to_transforms.get(model[name])) is not None:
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
        variables[kind].append(FreeVariable(name, order.shape, start))
        tables[kind].append(parameters.reshape(len(parameters), -1)[:, order.ravel()])
    return Priors(
        variables["indicator"],
        variables["slab"],
        *np.hstack(tables["indicator"]),
        *np.hstack(tables["slab"]),
    )


def locate(variables: list[FreeVariable], number: int) -> FreeVariable:
    return next(variable for variable in variables if number < variable.entries.stop)


def _read_parameters(
    name: str, draw: Variable, graph: ModelGraph, values: Values
) -> tuple[str, Floats]:
    """The variable's kind, and its parameters stacked along a first axis at its full shape."""
    node, op = draw.owner, draw.owner.op
    if not isinstance(op, pm.Bernoulli | pm.Binomial | pm.Normal | pm.MvNormal):
        raise UnsupportedModelError(
            f"{name!r} has a {distribution_name(node)} prior. The free variables must be Bernoulli "
            "indicators and Normal coefficients, with known parameters. Write a coefficient as "
            "pm.Normal, replace a hyperparameter by a number or pm.Data, or use pm.sample."
        )
    inputs = [op.size_param(node), *op.dist_params(node)]
    try:
        arguments = interpret(inputs, values)
    except ValueError as error:
        raise ValueError(f"The parameters of {name!r} can't be computed: {error}.") from error
    if not all(isinstance(argument, Known) for argument in arguments):
        raise UnsupportedModelError(
            f"The prior of {name!r} depends on {graph.names_behind(inputs) or 'a random draw'}. "
            "Its parameters must be known: give numbers, arrays or pm.Data, and switch a "
            "coefficient off by multiplying it by its indicator, as in gamma * beta."
        )
    size, *parameters = (argument.array for argument in arguments if isinstance(argument, Known))
    if isinstance(op, pm.MvNormal):
        parameters[1] = _independent_sds(name, parameters[1])
        size = None if size is None else (*size, parameters[1].shape[-1])
    shapes = [np.shape(parameter) for parameter in parameters]
    try:
        shape = np.broadcast_shapes(*shapes) if size is None else tuple(map(int, size))
        table = np.array([np.broadcast_to(parameter, shape) for parameter in parameters], float)
    except ValueError:
        raise ValueError(
            f"The parameters of {name!r} have shapes {quoted(shapes)}, which don't fit its own. "
            "Give each one value, or one for each entry."
        ) from None

    if isinstance(op, pm.Normal | pm.MvNormal):
        _require(np.isfinite(table[0]), table[0], f"The mean of {name!r} must be finite")
        positive = (table[1] > 1e-100) & (table[1] < 1e100)
        _require(
            positive, table[1], f"The scale of {name!r} must be positive, from 1e-100 to 1e100"
        )
        return "slab", table
    if (table[:-1] != 1).any():
        raise UnsupportedModelError(
            f"{name!r} is Binomial with n other than 1, so it is no indicator. Use pm.Bernoulli."
        )
    within = (table[-1] >= 0) & (table[-1] <= 1)
    _require(within, table[-1], f"The probability of {name!r} must be between 0 and 1")
    return "indicator", table[-1:]


def _independent_sds(name: str, covariance: Floats) -> Floats:
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    if np.count_nonzero(covariance) > np.count_nonzero(variances):
        raise UnsupportedModelError(
            f"{name!r} is an MvNormal with correlations, and the coefficients must be independent "
            "a priori. Use a diagonal covariance or pm.Normal, or use pm.sample."
        )
    return np.sqrt(np.maximum(variances, 0.0))


def _require(valid: Array, values: Floats, demand: str) -> None:
    if not valid.all():
        raise ValueError(f"{demand}, but it is {values[~valid].flat[0]:g}.")
