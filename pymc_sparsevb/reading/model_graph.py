"""A model's variables as plain tensors, and the checks that concern the model as a whole."""

from collections.abc import Iterable
from dataclasses import dataclass

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.variables import lower_dims, random_output


@dataclass(frozen=True)
class ModelGraph:
    """The variables by name. With `pymc.dims` they are copies, lowered to plain tensors."""

    free: dict[str, Variable]
    derived: dict[str, Variable]  # the Deterministics, and any missing responses
    response_name: str
    response: Variable
    observations: Variable
    data_names: set[str]

    @property
    def has_missing(self) -> bool:
        return self.response_name.removesuffix("_observed") + "_unobserved" in self.derived

    def names_behind(self, variables: Iterable[Variable]) -> str:
        """The free variables that these depend on, for a message."""
        found = set(ancestors(variables))
        return quoted(name for name, free in self.free.items() if random_output(free) in found)


def read_graph(model: pm.Model) -> ModelGraph:
    """The variables of a model with one observed variable, or an error for any other model."""
    _check_structure(model)
    (response,) = observed_variables(model)
    named = [*model.free_RVs, *model.deterministics]
    outputs = [*named, response, model.rvs_to_values[response]]
    outputs = lower_dims(outputs)
    lowered = dict(zip((variable.name for variable in named), outputs, strict=False))
    free = {variable.name for variable in model.free_RVs} - missing_names(model)
    return ModelGraph(
        free={name: variable for name, variable in lowered.items() if name in free},
        derived={name: variable for name, variable in lowered.items() if name not in free},
        response_name=response.name,
        response=outputs[-2],
        observations=outputs[-1],
        data_names={variable.name for variable in model.data_vars},
    )


def observed_variables(model: pm.Model) -> list[Variable]:
    """The model's observed variables, each once.

    PyMC 5's sample_posterior_predictive can leave one in the model's list twice.
    """
    return list(dict.fromkeys(model.observed_RVs))


def missing_names(model: pm.Model) -> set[str]:
    """The names that the responses' missing entries would have.

    PyMC makes a free variable of a response's missing entries.
    """
    return {v.name.removesuffix("_observed") + "_unobserved" for v in model.observed_RVs}


def check_likelihood(model: pm.Model) -> None:
    """Refuse a model whose observed variables aren't its whole likelihood."""
    if not model.observed_RVs:
        raise UnsupportedModelError(
            "The model has no observed variable. "
            'Give the response its data: pm.Bernoulli("y", p, observed=y).'
        )
    if model.potentials:
        raise UnsupportedModelError(
            f"The model has the Potential {quoted(v.name for v in model.potentials)}, which "
            "changes its density in a way that can't be read or simulated. Remove it, write "
            "censoring with pm.Censored, or use pm.sample."
        )
    operations = (v.owner.op for v in ancestors(model.basic_RVs) if v.owner)
    if any(type(op).__name__.startswith("Minibatch") for op in operations):
        raise UnsupportedModelError(
            f"The likelihood of {quoted(v.name for v in model.observed_RVs)} uses minibatches or "
            "total_size. Give it all the rows, as arrays or pm.Data, and leave out total_size."
        )


def _check_structure(model: pm.Model) -> None:
    check_likelihood(model)
    observed = [variable.name for variable in observed_variables(model)]
    if len(observed) > 1:
        raise UnsupportedModelError(
            f"The model has several observed variables, {quoted(observed)}, and only one is "
            "supported. Concatenate their rows into one response, or use pm.sample."
        )
