"""Questions about a graph's variables, and copies of graphs with some replaced."""

from collections.abc import Iterable, Sequence

from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType

from pymc_sparsevb.compat import IDENTITY_OPS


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
        if any(copies.get(variable, variable) is not variable for variable in node.inputs):
            inputs = [copies.get(variable, variable) for variable in node.inputs]
            copy = node.clone_with_new_inputs(inputs, strict=False)
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                copies.setdefault(old, new)
    return [copies.get(output, output) for output in outputs]


def distribution_name(node: Apply) -> str:
    return getattr(node.op, "_print_name", (type(node.op).__name__,))[0]
