"""The free variables that are neither indicators nor coefficients.

The regression is read with each of them at a reference value. Reading it again at other values
then shows what they do, however that was written.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import Add, Exp, Mul, Pow, TrueDiv
from pytensor.tensor.shape import Shape

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.graph.evaluate import Values, evaluate, is_product
from pymc_sparsevb.graph.variables import distribution_name, is_random, random_output
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.priors import is_slab, known_arrays
from pymc_sparsevb.reading.regression.response import Response
from pymc_sparsevb.reading.regression.scale_tables import ScaleVariable, read_scales
from pymc_sparsevb.reading.support import read_support
from pymc_sparsevb.selection.problem.beta_binomial import beta_mass

# The most entries of a variable that scales slabs, each of which costs two more readings of the
# model, and of one that only the response's own parameters depend on.
MOST_SLAB_SCALES, MOST_PARAMETERS = 20, 200
UNIT_INTERVAL = np.zeros(()), np.ones(())


@dataclass(frozen=True, eq=False)
class RateVariable:
    """Inclusion probabilities that are Beta(a, b), each cut off at `lower` and `upper`."""

    name: str
    draw: Variable
    shape: tuple[int, ...]
    parameters: Floats  # rows: a, b, lower and upper

    @property
    def mean(self) -> Floats:
        a, b, lower, upper = self.parameters
        within = beta_mass(a + 1, b, lower, upper) / beta_mass(a, b, lower, upper)
        return np.clip(within * a / (a + b), lower, upper)


def find_hyperparameters(
    model: pm.Model, graph: ModelGraph, responses: list[Response], values: Values
) -> tuple[list[ScaleVariable], list[RateVariable]]:
    """The free variables that are scales, and those that are inclusion probabilities.

    Whatever the response's other parameters depend on counts as a scale here.
    """
    draws = {name: random_output(variable) for name, variable in graph.free.items()}
    continuous = {draw for draw in draws.values() if draw.type.dtype.startswith("float")}
    of_indicators = set(
        ancestors(i for v in draws.values() if v not in continuous for i in v.owner.inputs)
    )
    of_slabs = set(ancestors(each for draw in continuous for each in draw.owner.inputs))
    of_linked = continuous.intersection(ancestors(each.roles.linked for each in responses))
    of_others = _behind_other_parameters(responses, continuous)
    multipliers = _find_multipliers(graph, continuous)
    constants, scales, rates = known_arrays(values), [], []
    for name, draw in draws.items():
        if draw not in continuous:
            continue
        is_term = draw in of_linked or is_slab(draw)
        if draw in of_indicators:
            check_alone(name, draw, graph)
            is_share = name in graph.auxiliary and isinstance(draw.owner.op, pm.Beta)
            support = (
                UNIT_INTERVAL
                if is_share
                else read_support(model[graph.source_of(name)], model, constants)
            )
            rates.append(_read_rate(name, draw, support, constants))
        elif not is_term or draw in of_slabs | of_others | multipliers:
            check_alone(name, draw, graph)
            if name in graph.auxiliary:
                raise UnsupportedModelError(
                    f"{graph.source_of(name)!r} acts as a hyperparameter, whose entries must each "
                    "have one plain distribution with known parameters. Write it so, or use "
                    "pm.sample."
                )
            (centre,) = evaluate([support_point(draw)], constants)
            scales_slabs = draw in of_slabs or (draw in of_linked and draw not in of_others)
            _check_size(name, np.shape(centre), scales_slabs, len(continuous) < len(draws))
            is_ordered = _is_cutpoints(draw, np.size(centre), responses, constants)
            support = read_support(model[name], model, constants, is_ordered=is_ordered)
            scales += read_scales(
                name, draw, np.asarray(centre), support, _floor(draw, graph), constants
            )
    return scales, rates


def read_plain_rate(name: str, draw: Variable, model: pm.Model, graph: ModelGraph) -> RateVariable:
    """A variable that is already known to be behind some inclusion probabilities."""
    check_alone(name, draw, graph)
    return _read_rate(name, draw, read_support(draw, model, {}), {})


def read_plain_scales(
    name: str, draw: Variable, model: pm.Model, graph: ModelGraph
) -> list[ScaleVariable]:
    """A variable that may scale slabs, and does nothing to the response."""
    check_alone(name, draw, graph)
    (centre,) = evaluate([support_point(draw)], {})
    _check_size(name, np.shape(centre), scales_slabs=True, has_indicators=True)
    return read_scales(name, draw, np.asarray(centre), read_support(draw, model, {}), 0.0, {})


def _behind_other_parameters(responses: list[Response], continuous: set[Variable]) -> set[Variable]:
    """The variables that the parameters other than the linked one depend on.

    In pm.Gamma(mu=mu, sigma=mu * cv) the shape only seems to depend on all that mu does. The
    distributions must then tell the coefficients from the rest.
    """
    found: set[Variable] = set()
    for roles in (response.roles for response in responses):
        linked = continuous.intersection(ancestors([roles.linked], blockers=continuous))
        others = continuous.intersection(ancestors(roles.others.values(), blockers=continuous))
        found |= others - {draw for draw in linked if is_slab(draw) and linked <= others}
    return found


def _find_multipliers(graph: ModelGraph, continuous: set[Variable]) -> set[Variable]:
    """The variables that scale something, and so are no terms of the predictor.

    They are scalars that go into exp on their own, as a log scale does, and variables without a
    slab's distribution that multiply one with.
    """
    free = list(map(random_output, graph.free.values()))
    slabs = set(filter(is_slab, continuous))
    behind: dict[Variable, set[Variable]] = {draw: {draw} for draw in free}
    found: set[Variable] = set()
    for node in toposort([each.variable for each in graph.observed], blockers=free):
        inputs = [behind.get(variable, set()) for variable in node.inputs]
        behind |= dict.fromkeys(node.outputs, every := set().union(*inputs))
        operation = getattr(node.op, "scalar_op", None)
        if isinstance(operation, Exp | Pow) and len(every) == 1 and not node.outputs[0].ndim:
            found |= {draw for draw in every if not draw.ndim}
        elif every & slabs and (isinstance(operation, Mul | TrueDiv) or is_product(node.op)):
            found.update(*(each for each in inputs if not each & slabs))
    return found & continuous


def _floor(draw: Variable, graph: ModelGraph) -> float:
    """The small constant that is added to a variable wherever the model uses it, or 0."""
    floors = set()
    for node in toposort([*(each.variable for each in graph.observed), *graph.free.values()]):
        if draw not in node.inputs or isinstance(node.op, Shape):
            continue
        others = [each for each in node.inputs if each is not draw]
        is_sum = isinstance(getattr(node.op, "scalar_op", None), Add) and len(others) == 1
        leaves = [each for each in ancestors(others) if each.owner is None] if is_sum else []
        if len(leaves) != 1 or not isinstance(leaves[0], Constant) or leaves[0].data.size != 1:
            return 0.0
        floors.add(float(evaluate(others, {})[0].flat[0]))
    return max(floors.pop(), 0.0) if len(floors) == 1 else 0.0


def _check_size(
    name: str, shape: tuple[int, ...], scales_slabs: bool, has_indicators: bool
) -> None:
    size = prod(shape)
    if size > 1 and scales_slabs and not has_indicators:
        raise UnsupportedModelError(
            f"{name!r} gives the coefficients scales of their own, as in a horseshoe or a relaxed "
            "indicator."
        )
    if size > (most := MOST_SLAB_SCALES if scales_slabs else MOST_PARAMETERS) or size > max(
        shape, default=1
    ):
        advice = "Share one scale among them, with a pm.StudentT or pm.Laplace slab for heavy tails"
        raise UnsupportedModelError(
            f"{name!r} is a hyperparameter of shape {shape}, and the limit is one axis of {most} "
            f"entries. {advice if scales_slabs else 'Merge some groups'}, or use pm.sample."
        )


def _is_cutpoints(draw: Variable, size: int, responses: list[Response], constants: Values) -> bool:
    """Whether the response's cutpoints are in order only if this variable's entries are."""
    cutpoints = responses[0].roles.others.get("cutpoints")
    if cutpoints is None or draw.ndim != 1 or is_random([cutpoints], [draw]):
        return False
    # Each gap of the variable must be a positive multiple of a gap of the cutpoints.
    points = np.random.default_rng(0).normal(size=(2, size))
    gaps = np.diff([evaluate([cutpoints], constants | {draw: each})[0] for each in points])
    ratios = gaps[:, :, None] / np.diff(points)[:, None]
    return bool((np.isclose(*ratios) & (ratios[0] > 0)).any(axis=0).all())


def check_alone(name: str, draw: Variable, graph: ModelGraph) -> None:
    """Refuse a prior that can't be tabulated entry by entry."""
    if getattr(draw.owner.op, "ndim_supp", 0):
        raise UnsupportedModelError(
            f"{name!r} has a {distribution_name(draw.owner)} prior, whose entries depend on each "
            "other. Give them independent priors, or use pm.sample."
        )
    if parents := graph.names_behind(draw.owner.inputs):
        raise UnsupportedModelError(
            f"The prior of {name!r} depends on {parents}. Give it known "
            "parameters, or use pm.sample."
        )


def _read_rate(
    name: str, draw: Variable, bounds: tuple[Floats, Floats], constants: Values
) -> RateVariable:
    node = draw.owner
    if not isinstance(node.op, pm.Beta | pm.Uniform):
        raise UnsupportedModelError(
            f"An inclusion probability depends on {name!r}, which has a "
            f"{distribution_name(node)} prior. Make it a number, a pm.Beta or a pm.Uniform."
        )
    centre, *given = evaluate([support_point(draw), *node.op.dist_params(node)], constants)
    arguments: list[Any] = [*(given if isinstance(node.op, pm.Beta) else (1, 1)), *bounds]
    table = np.array([np.broadcast_to(each, np.shape(centre)).ravel() for each in arguments], float)
    a, b, lower, upper = table
    if not ((a > 0) & (b > 0) & (lower >= 0) & (lower < upper) & (upper <= 1)).all():
        raise ValueError(f"The prior of {name!r} must be a distribution between 0 and 1.")
    return RateVariable(name, draw, np.shape(centre), table)
