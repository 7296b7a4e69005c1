"""Match an observed variable's distribution to the families that declare it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pymc as pm
from pytensor.graph.basic import Apply, Variable

from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.registry import FAMILIES


@dataclass(frozen=True)
class Roles:
    """A distribution's parameters by their roles, and the families of which it may be one."""

    families: tuple[type[Family], ...]  # they differ only in their links
    linked: Variable  # the parameter that the inverse link gives, which is usually the mean
    others: dict[str, Variable] = field(default_factory=dict)  # such as the number of trials

    @property
    def other(self) -> Variable | None:
        """A family with a table has at most one."""
        return next(iter(self.others.values()), None)


def match_response(node: Apply, families: Sequence[type[Family]] = FAMILIES) -> Roles | None:
    """Read a random variable's node. None if none of the families declares its distribution."""
    matches = {
        family: roles
        for family in families
        for name, roles in family.distributions.items()
        if isinstance(node.op, getattr(pm, name))
    }
    if not matches:
        return None
    parameters = dict(zip(next(iter(matches.values())), node.op.dist_params(node), strict=True))
    return Roles(tuple(matches), parameters.pop("linked"), parameters)


def declared_distributions(families: Sequence[type[Family]], *others: str) -> str:
    """Their names, for a message."""
    *most, last = sorted({*others, *(name for each in families for name in each.distributions)})
    return f"{', '.join(most)} or {last}"
