"""Match an observed variable's distribution to the families that declare it."""

from dataclasses import dataclass

import pymc as pm
from pytensor.graph.basic import Apply, Variable

from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.registry import FAMILIES


@dataclass(frozen=True)
class Response:
    """A distribution's parameters by their roles, and the families of which it may be one."""

    families: tuple[type[Family], ...]  # they differ only in their links
    mean: Variable  # for one trial
    other: Variable | None = None  # such as the number of trials
    other_name: str = ""

    @property
    def noise(self) -> Variable | None:
        return self.other if self.families[0].has_noise else None


def match_response(node: Apply) -> Response | None:
    """Read a random variable's node. None if no family declares its distribution."""
    matches = {
        family: roles
        for family in FAMILIES
        for name, roles in family.distributions.items()
        if isinstance(node.op, getattr(pm, name))
    }
    if not matches:
        return None
    parameters = dict(zip(next(iter(matches.values())), node.op.dist_params(node), strict=True))
    mean = parameters.pop("mean")
    other_name, other = next(iter(parameters.items()), ("", None))
    return Response(tuple(matches), mean, other, other_name)


def supported_distributions() -> str:
    """Their names, for a message."""
    *most, last = sorted({name for family in FAMILIES for name in family.distributions})
    return f"{', '.join(most)} or {last}"
