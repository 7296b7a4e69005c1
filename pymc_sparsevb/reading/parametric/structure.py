"""A model's parameters and responses, as graphs of unconstrained coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Flags, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import (
    distribution_name,
    has_dims,
    lower_dims,
    random_output,
    substitute,
)
from pymc_sparsevb.reading.model_graph import check_likelihood, missing_names, observed_variables
from pymc_sparsevb.reading.support import transform_onto_support

UNBOUNDED_PRIORS = (pm.Flat, pm.Normal, pm.Laplace, pm.Cauchy, pm.StudentT, pm.MvNormal)
FAR_OUT = 5  # a prior is tried this far from its start, and this many times the start's size


@dataclass(frozen=True, eq=False)
class Parameter:
    """A free variable, and its place among a point's unconstrained coordinates."""

    name: str
    variable: Variable
    prior: Variable  # the random variable itself, which `pymc.dims` may have transposed
    transform: Any
    coordinates: Variable  # a stand-in for the unconstrained value
    columns: slice  # of a point
    start: Floats

    @cached_property
    def value(self) -> Variable:
        if self.transform is None:
            return self.coordinates
        value = self.transform.backward(self.coordinates, *self.prior.owner.inputs)
        return value.astype(self.prior.type.dtype)


@dataclass(frozen=True, eq=False)
class Observed:
    name: str
    variable: Variable
    observations: Array


@dataclass(frozen=True)
class Structure:
    """A model's parameters, its responses, and its other variables by name."""

    parameters: list[Parameter]
    responses: list[Observed]
    named: dict[str, Variable]  # the free variables and Deterministics

    @property
    def examples(self) -> dict[Variable, Array]:
        return {parameter.coordinates: parameter.start for parameter in self.parameters}

    @property
    def start(self) -> Floats:
        return np.concatenate([parameter.start.ravel() for parameter in self.parameters])

    @property
    def transformed(self) -> Flags:
        """Whether each coordinate is a log, a logit or the like."""
        sizes = [parameter.start.size for parameter in self.parameters]
        return np.repeat([parameter.transform is not None for parameter in self.parameters], sizes)

    def of_coordinates(self, outputs: Sequence[Variable], observed: bool = False) -> list[Variable]:
        """The graphs, with the parameters as functions of their coordinates.

        With `observed`, the responses are their data.
        """
        replacements = {parameter.prior: parameter.value for parameter in self.parameters}
        for response in self.responses if observed else []:
            replacements[response.variable] = pt.constant(response.observations)
        return substitute(outputs, replacements)

    def untransformed(self) -> "Structure":
        """The same structure, with the declared values as the coordinates."""
        parameters, first = [], 0
        values = evaluate([parameter.value for parameter in self.parameters], self.examples)
        for old, start in zip(self.parameters, values, strict=True):
            coordinates = pt.tensor(dtype=old.prior.type.dtype, shape=start.shape)
            columns = slice(first, first := first + start.size)
            parameters.append(
                Parameter(old.name, old.variable, old.prior, None, coordinates, columns, start)
            )
        return replace(self, parameters=parameters)

    def split(self, points: Floats) -> list[Floats]:
        """Each parameter's coordinates, with the points along the last axis."""
        columns = np.ascontiguousarray(points.T)
        return [columns[p.columns].reshape(*p.start.shape, len(points)) for p in self.parameters]

    def join(self, arrays: Sequence[Floats], count: int) -> Floats:
        points = np.empty((count, self.parameters[-1].columns.stop))
        for parameter, array in zip(self.parameters, arrays, strict=True):
            points[:, parameter.columns] = array.reshape(parameter.start.size, -1).T
        return points


def read_structure(model: pm.Model) -> Structure:
    """Find a model's parameters and responses, and give each parameter its coordinates."""
    check_likelihood(model)
    observed, named = observed_variables(model), [*model.free_RVs, *model.deterministics]
    data = [model.rvs_to_values[variable] for variable in observed]
    outputs = lower_dims([*named, *observed, *data])
    lowered = dict(zip([*named, *observed], outputs, strict=False))
    responses = [
        Observed(variable.name, lowered[variable], _checked(variable, values))
        for variable, values in zip(observed, evaluate(outputs[-len(data) :], {}), strict=True)
    ]
    free = [variable for variable in model.free_RVs if variable.name not in missing_names(model)]
    _check_parameters(model, free)

    parameters, first = [], 0
    for variable in free:
        parameters.append(_parameter(model, variable, lowered[variable], first))
        first = parameters[-1].columns.stop
    return Structure(parameters, responses, {v.name: lowered[v] for v in named})


def _checked(response: Variable, values: Array) -> Array:
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise ValueError(
            f"The data of {response.name!r} aren't finite at {place}. Drop that row, or mark it "
            "as missing with NaN in a plain array."
        )
    return np.array(values)


def _check_parameters(model: pm.Model, free: list[Variable]) -> None:
    if not free:
        raise UnsupportedModelError(
            'The model has no parameter. Declare one with its support: pm.Flat("mu").'
        )
    if discrete := [v.name for v in free if not v.type.dtype.startswith("float")]:
        raise UnsupportedModelError(
            f"fit_im needs continuous parameters, but {quoted(discrete)} is discrete. Sum it out "
            "with pm.Mixture, or for inclusion indicators use fit_mfvb or fit_bas."
        )
    for variable in free:
        behind = set(ancestors(variable.owner.inputs))
        if parents := [v.name for v in model.basic_RVs if v in behind]:
            raise UnsupportedModelError(
                f"The distribution of {variable.name!r} depends on {quoted(parents)}, as that of "
                "a random effect does. fit_im ignores priors, which would change this model. Give "
                f"{variable.name!r} a fixed prior such as pm.Flat, or use pm.sample."
            )
    behind = set(ancestors(i for response in model.observed_RVs for i in response.owner.inputs))
    if unused := [variable.name for variable in free if variable not in behind]:
        raise UnsupportedModelError(
            f"The data don't identify {quoted(unused)}, on which no observed variable depends. "
            "fit_im uses no prior to settle that, so take it out of the model."
        )
    if imputed := [v.name for v in model.free_RVs if v in behind and v not in free]:
        raise UnsupportedModelError(
            f"Another response depends on the missing values {quoted(imputed)}, and fit_im can't "
            "integrate them out. Drop those rows, or use pm.sample."
        )


def _parameter(model: pm.Model, declared: Variable, variable: Variable, first: int) -> Parameter:
    prior = random_output(variable)
    transform = transform_onto_support(declared, prior, model)
    (value,) = evaluate([support_point(prior)], {})
    initial = model.rvs_to_initial_values.get(declared)
    if not isinstance(initial, str | Variable | None) and not has_dims(declared):
        value = np.broadcast_to(initial, np.shape(value))
    value = np.array(value, float)
    if transform is None:
        _check_unbounded(declared.name, prior, value)
    else:
        (value,) = evaluate([transform.forward(pt.constant(value), *prior.owner.inputs)], {})
    start = np.nan_to_num(np.array(value, float), posinf=0.0, neginf=0.0)
    coordinates = pt.tensor(declared.name, dtype=prior.type.dtype, shape=start.shape)
    columns = slice(first, first + prod(start.shape))
    return Parameter(declared.name, variable, prior, transform, coordinates, columns, start)


def _check_unbounded(name: str, prior: Variable, value: Floats) -> None:
    if isinstance(prior.owner.op, UNBOUNDED_PRIORS):
        return
    trials = [value + sign * FAR_OUT * (1 + np.abs(value)) for sign in (-1, 1)]
    if any(np.isneginf(d).any() for d in evaluate([pm.logp(prior, t) for t in trials], {})):
        raise UnsupportedModelError(
            f"The {distribution_name(prior.owner)} prior of {name!r} is bounded, but doesn't say "
            f'where. fit_im uses only its support, so write pm.Uniform("{name}", lower, upper) or '
            f'pm.HalfFlat("{name}").'
        )
