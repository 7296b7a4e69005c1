"""A model's log density term by term, over the values that PyMC's step methods move."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import has_dims
from pymc_sparsevb.reading.model_graph import ModelGraph, observed_variables, plain_graph
from pymc_sparsevb.reading.regression.auxiliary import typical_values

Point = dict[str, Array]  # as PyMC passes it: by the names of the value variables

JITTER = 0.5  # of the point at which a model is read, so that nothing is 0 or 1 by coincidence


@dataclass(frozen=True)
class JointDensity:
    """Everything is by the name of the model's own variable or Potential."""

    model: pm.Model
    graph: ModelGraph
    terms: dict[str, Variable]
    inputs: dict[str, Variable]  # the value variables, which may be transformed
    backward: dict[str, Variable]  # each variable in terms of those
    forward: dict[str, Variable]  # each value in terms of its variable
    data: Values  # arrays that stand in for some pm.Data

    def given(self, point: Point) -> Values:
        return self.data | {each: point[each.name] for each in self.inputs.values()}

    def constrained(self, point: Point, names: list[str]) -> list[Array]:
        return evaluate([self.backward[name] for name in names], self.given(point))

    def with_values(self, point: Point, arrays: Mapping[str, Array]) -> Point:
        """A copy of the point, with these variables at these values on their declared scale."""
        given = self.data | {self.graph.free[name]: array for name, array in arrays.items()}
        values = evaluate([self.forward[name] for name in arrays], given)
        inputs = (self.inputs[name] for name in arrays)
        return point | {v.name: np.asarray(x, v.dtype) for v, x in zip(inputs, values, strict=True)}


def read_joint_density(model: pm.Model, data: Mapping[str, Array] | None = None) -> JointDensity:
    """`data` stands in for the values of some `pm.Data`, which stay as they are."""
    graph = plain_graph(model)
    free = graph.free
    if any(map(has_dims, [*model.basic_RVs, *model.deterministics])):
        raise UnsupportedModelError(
            "SpikeSlabStep can't move the variables of pymc.dims. Declare them with pymc's own "
            "distributions, which take the same dims=."
        )
    named = [*free.values(), *observed_variables(model), *model.potentials]
    forward = {
        name: variable if transform is None else transform.forward(variable, *variable.owner.inputs)
        for name, variable in free.items()
        for transform in [model.rvs_to_transforms[variable]]
    }
    return JointDensity(
        model,
        graph,
        terms=dict(zip((each.name for each in named), model.logp(named, sum=False), strict=True)),
        inputs={name: model.rvs_to_values[variable] for name, variable in free.items()},
        backward=dict(zip(free, model.replace_rvs_by_values(list(free.values())), strict=True)),
        forward=forward,
        data={model[name]: array for name, array in (data or {}).items()},
    )


def _observations(joint: JointDensity) -> Values:
    """A prior may depend on an observed variable."""
    observed = joint.model.observed_RVs
    arrays = evaluate([joint.model.rvs_to_values[each] for each in observed], joint.data)
    return dict(zip(observed, arrays, strict=True))


def generic_point(joint: JointDensity, seed: int = 0) -> Point:
    """Near the middle of the priors, with every Bernoulli at 1."""
    centres = typical_values(joint.graph, joint.data | _observations(joint))
    rng, point = np.random.default_rng(seed), {}
    for name, variable in joint.inputs.items():
        (value,) = evaluate([joint.forward[name]], centres)
        if variable.dtype.startswith("float"):
            # The middle of an ordered vector's prior can be at the edge of its transform.
            value = np.where(np.isfinite(value), value, 0.0)
            value = value + rng.uniform(-JITTER, JITTER, value.shape)
        elif isinstance(joint.graph.free[name].owner.op, pm.Bernoulli):
            value = np.ones_like(value)
        point[variable.name] = np.asarray(value, variable.dtype)
    return point
