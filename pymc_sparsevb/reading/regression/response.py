"""Read the observed variables: their family, their data, and the graphs of their parameters."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.scalar import Cast

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.compat import IDENTITY_OPS
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.families.formulas import FormulaFamily
from pymc_sparsevb.families.registry import FORMULA_FAMILIES, TABLE_FAMILIES
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.graph.variables import distribution_name, random_output
from pymc_sparsevb.reading.affine.interpret import Known, interpret, known
from pymc_sparsevb.reading.distributions import Roles, declared_distributions, match_response
from pymc_sparsevb.reading.model_graph import ModelGraph, ObservedVariable
from pymc_sparsevb.reading.regression.ordinal import read_ordinal


@dataclass(frozen=True)
class Response:
    """An observed variable as a family reads it."""

    observed: ObservedVariable
    roles: Roles
    limits: tuple[Variable, ...] = ()  # below and above, if it is censored

    @property
    def name(self) -> str:
        return self.observed.name

    @property
    def has_formula(self) -> bool:
        return issubclass(self.roles.families[0], FormulaFamily)


def read_responses(graph: ModelGraph, *, prefer_formulas: bool = False) -> list[Response]:
    """All are of one family. One that has both a table and a formula is quicker with its table."""
    responses = [_read_response(each, prefer_formulas) for each in graph.observed]
    if not prefer_formulas and len({each.has_formula for each in responses}) > 1:
        return read_responses(graph, prefer_formulas=True)
    if len({each.roles.families for each in responses}) > 1:
        raise several_families(graph)
    if len(responses) > 1 and "cutpoints" in responses[0].roles.others:
        raise UnsupportedModelError(
            f"{graph.response_names} are all ordered, and only one such variable is supported. "
            "Concatenate their rows into one response, or use pm.sample."
        )
    return responses


def several_families(graph: ModelGraph) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The observed variables {graph.response_names} must have the same distribution and the "
        "same link. Fit them one at a time, or use pm.sample."
    )


def _read_response(observed: ObservedVariable, prefer_formulas: bool) -> Response:
    node, name = random_output(observed.variable).owner, observed.name
    if type(node.op).__name__ == "PartialObservedRV":
        raise UnsupportedModelError(
            f"{observed.whole_name!r} has missing values, which a "
            f"{distribution_name(node.inputs[0].owner)} response can't have here. Drop those rows, "
            "which changes no posterior."
        )
    if isinstance(node.op, pm.Censored):
        inner, *limits = node.inputs
        censorable = [family for family in FORMULA_FAMILIES if family.may_be_censored]
        if roles := match_response(inner.owner, censorable):
            return Response(observed, roles, tuple(limits))
        raise UnsupportedModelError(
            f"{name!r} is a censored {distribution_name(inner.owner)}. A censored response must be "
            f"{declared_distributions(censorable)}. Or use pm.sample."
        )
    if isinstance(node.op, pm.Categorical):
        if roles := read_ordinal(node.op.dist_params(node)[0]):
            return Response(observed, roles)
        raise UnsupportedModelError(
            f"{name!r} is Categorical, but not with one predictor and one row of cutpoints for all "
            "its rows. Use pm.OrderedLogistic, or pm.OrderedProbit with a known scalar sigma. For "
            "categories without an order, use pm.sample."
        )
    for families in (TABLE_FAMILIES, FORMULA_FAMILIES)[:: -1 if prefer_formulas else 1]:
        if roles := match_response(node, families):
            return Response(observed, roles)
    supported = declared_distributions(
        TABLE_FAMILIES + FORMULA_FAMILIES, "OrderedLogistic", "OrderedProbit"
    )
    raise UnsupportedModelError(
        f"{name!r} has a {distribution_name(node)} distribution. The response must be "
        f"{supported}. If the data call for none of those, use pm.sample."
    )


def read_observations(observed: ObservedVariable, values: Values) -> Array:
    """The data as the user gave them. They also go into `values`, for Deterministics."""
    name, draw, data = observed.name, random_output(observed.variable), observed.data
    # PyMC casts the data to integers, which would hide a 0.7.
    while data.owner and (
        type(data.owner.op).__name__ in IDENTITY_OPS
        or isinstance(getattr(data.owner.op, "scalar_op", None), Cast)
    ):
        data = data.owner.inputs[0]
    (value,) = interpret([data], values)
    if not isinstance(value, Known):
        raise UnsupportedModelError(f"The data of {name!r} are random. Observe a fixed array.")
    observations = np.asarray(value.array)
    if observations.size == 0:
        raise ValueError(f"{name!r} has no rows of data.")
    if draw is not observed.variable and observations.ndim > 1:
        # pymc.dims has transposed the draw, so its mean has other axes than its data.
        raise UnsupportedModelError(f"{name!r} has several dims. Stack them into one dim of rows.")
    if not np.isfinite(observations).all():
        raise ValueError(
            f"The data of {name!r} aren't finite in row {np.isfinite(observations).argmin()}. "
            "Drop that row, or mark it as missing with NaN in a plain array."
        )
    values[draw] = known(observations.astype(draw.type.dtype))
    return observations


def read_weights(
    graph: ModelGraph, response: Response, values: Values, shape: tuple[int, ...]
) -> Floats:
    """What the family makes of the distribution's other parameter, such as each row's trials."""
    roles = response.roles
    if response.has_formula or not roles.others:
        return np.ones(shape).ravel()
    ((role, variable),) = roles.others.items()
    array = _known_rows(graph, response, role, variable, values, shape)
    return roles.families[0].weights_from(array, response.name)


def read_sides(
    graph: ModelGraph, response: Response, values: Values, observations: Array
) -> Floats:
    """For each row, 1 if it is censored at its upper limit, -1 if at its lower, and otherwise 0."""
    y = observations.ravel()
    if not response.limits:
        return np.zeros(len(y))
    lower, upper = (
        _known_rows(graph, response, "limit", each, values, observations.shape)
        for each in response.limits
    )
    if (outside := ~((lower <= y) & (y <= upper) & (lower < upper))).any():
        row = outside.argmax()
        raise ValueError(
            f"Row {row} of {response.name!r} is {y[row]:g}, and its limits are {lower[row]:g} and "
            f"{upper[row]:g}. A censored row must be at its limit, and any other between them."
        )
    return (y == upper) - 1.0 * (y == lower)


def _known_rows(
    graph: ModelGraph,
    response: Response,
    role: str,
    variable: Variable,
    values: Values,
    shape: tuple[int, ...],
) -> Floats:
    (value,) = interpret([variable], values)
    if not isinstance(value, Known):
        raise UnsupportedModelError(
            f"The {role} of {response.name!r} depends on "
            f"{graph.names_behind([variable]) or 'a random draw'}. Make it known, or use pm.sample."
        )
    return as_rows(response, value.array, shape)


def as_rows(response: Response, parameter: Array, shape: tuple[int, ...]) -> Floats:
    """A parameter's value for each row."""
    try:
        return np.broadcast_to(np.asarray(parameter, float), shape).ravel()
    except ValueError:
        raise ValueError(
            f"The parameters of {response.name!r} don't fit its data's shape {shape}."
        ) from None
