"""A model's variables as plain tensors, and the checks that concern the model as a whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pymc as pm
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType

from pymc_sparsevb.compat import IDENTITY_OPS
from pymc_sparsevb.errors import UnsupportedModelError, quoted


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
    """PyMC 5's sample_posterior_predictive can leave one in the model's list twice."""
    return list(dict.fromkeys(model.observed_RVs))


def missing_names(model: pm.Model) -> set[str]:
    """PyMC makes a free variable of a response's missing entries."""
    return {v.name.removesuffix("_observed") + "_unobserved" for v in model.observed_RVs}


def lower_dims(outputs: list[Variable]) -> list[Variable]:
    """The graph, or a copy of it in which no variable has named dims."""
    if not any(map(has_dims, ancestors(outputs))):
        return outputs
    # A Deterministic would keep its dims, and with them the conversions on either side of it.
    copy = FunctionGraph(outputs=outputs, clone=True)
    for node in copy.toposort():
        if isinstance(node.op, ViewOp):
            copy.replace(node.outputs[0], node.inputs[0])
    tensors = [output.values if has_dims(output) else output for output in copy.outputs]
    return list(rewrite_graph(tensors, include=("lower_xtensor",), clone=True))


def has_dims(variable: Variable) -> bool:
    return type(variable.type).__name__ == "XTensorType"


def random_output(variable: Variable) -> Variable:
    """The draw behind a random variable, which `pymc.dims` wraps and may transpose."""
    while type(op := variable.owner.op).__name__ in IDENTITY_OPS or isinstance(op, DimShuffle):
        variable = variable.owner.inputs[0]
    return variable


def is_random(variables: Iterable[Variable], known: Iterable[Variable] = ()) -> bool:
    """Whether a random draw lies behind the variables, other than behind those `known`."""
    return any(isinstance(v.type, RandomType) for v in ancestors(variables, blockers=list(known)))


def substitute(
    outputs: Sequence[Variable], replacements: dict[Variable, Variable]
) -> list[Variable]:
    """Copy only what lies between the replaced variables and the outputs."""
    copies = dict(replacements)
    for node in toposort(outputs, blockers=list(replacements)):
        if any(variable in copies for variable in node.inputs):
            inputs = [copies.get(variable, variable) for variable in node.inputs]
            copy = node.clone_with_new_inputs(inputs, strict=False)
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                copies.setdefault(old, new)
    return [copies.get(output, output) for output in outputs]


def distribution_name(node: Apply) -> str:
    return getattr(node.op, "_print_name", (type(node.op).__name__,))[0]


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
