"""A model's variables as plain tensors, and the checks that concern the model as a whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.variables import lower_dims, random_output


@dataclass(frozen=True)
class ObservedVariable:
    name: str
    variable: Variable
    data: Variable

    @property
    def whole_name(self) -> str:
        """The user's name for it. Where some responses are missing, PyMC adds a suffix."""
        return self.name.removesuffix("_observed")


@dataclass(frozen=True)
class Auxiliary:
    """A free variable that stands behind one of the model's own, as its steps do behind a walk."""

    source: str  # the model's variable
    inverse: Variable  # its value, in terms of `ModelGraph.declared`; random if they don't fix it
    is_alias: bool = False  # whether it takes the source's name in labels
    keeps_dims: bool = True
    # For products of indicators: the variable and the entry that each has as its own, if any.
    replaces: tuple[tuple[str, int] | None, ...] = ()


@dataclass(frozen=True)
class ModelGraph:
    """The variables by name. With `pymc.dims` they are copies, lowered to plain tensors."""

    free: dict[str, Variable]
    derived: dict[str, Variable]  # the Deterministics, and any missing responses
    observed: list[ObservedVariable]
    data_names: set[str]
    # Once regression/auxiliary.py has rewritten some: the new free variables, and the old ones.
    auxiliary: dict[str, Auxiliary] = field(default_factory=dict)
    declared: dict[str, Variable] = field(default_factory=dict)

    def has_missing(self, observed: ObservedVariable) -> bool:
        return f"{observed.whole_name}_unobserved" in self.derived

    @property
    def response_names(self) -> str:
        """For a message."""
        return quoted(each.name for each in self.observed)

    def names_behind(self, variables: Iterable[Variable]) -> str:
        """The free variables that these depend on, for a message."""
        found = set(ancestors(variables))
        names = (name for name, free in self.free.items() if random_output(free) in found)
        return quoted(dict.fromkeys(map(self.source_of, names)))

    def source_of(self, name: str) -> str:
        """The name of the model's own variable that a free one is, or stands behind."""
        return self.auxiliary[name].source if name in self.auxiliary else name


def read_graph(model: pm.Model) -> ModelGraph:
    """The model's variables, or an error if its observed ones aren't its whole likelihood."""
    check_likelihood(model)
    named, responses = [*model.free_RVs, *model.deterministics], observed_variables(model)
    outputs = [*named, *responses, *(model.rvs_to_values[each] for each in responses)]
    outputs = lower_dims(outputs)
    lowered = dict(zip((variable.name for variable in named), outputs, strict=False))
    free = {variable.name for variable in model.free_RVs} - missing_names(model)
    return ModelGraph(
        free={name: variable for name, variable in lowered.items() if name in free},
        derived={name: variable for name, variable in lowered.items() if name not in free},
        observed=[
            ObservedVariable(each.name, *outputs[len(named) + k :: len(responses)])
            for k, each in enumerate(responses)
        ],
        data_names={variable.name for variable in model.data_vars},
    )


def plain_graph(model: pm.Model) -> ModelGraph:
    """The model's own random variables as they are, unchecked, with any missing responses free."""
    observed = [
        ObservedVariable(v.name, v, model.rvs_to_values[v]) for v in observed_variables(model)
    ]
    free = {variable.name: variable for variable in model.free_RVs}
    return ModelGraph(free, {}, observed, {variable.name for variable in model.data_vars})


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
    if model.potentials:
        raise UnsupportedModelError(
            f"The model has the Potential {quoted(v.name for v in model.potentials)}, which "
            "changes its density in a way that can't be read or simulated. Write the likelihood as "
            "an observed variable: with pm.Censored for censoring, with sigma / sqrt(weights) for "
            "a Normal's known weights, and with repeated rows for frequencies. Or use pm.sample."
        )
    if not model.observed_RVs:
        raise UnsupportedModelError(
            "The model has no observed variable. "
            'Give the response its data: pm.Bernoulli("y", p, observed=y).'
        )
    operations = (v.owner.op for v in ancestors(model.basic_RVs) if v.owner)
    if any(type(op).__name__.startswith("Minibatch") for op in operations):
        raise UnsupportedModelError(
            f"The likelihood of {quoted(v.name for v in model.observed_RVs)} uses minibatches or "
            "total_size. Give it all the rows, as arrays or pm.Data, and leave out total_size."
        )
