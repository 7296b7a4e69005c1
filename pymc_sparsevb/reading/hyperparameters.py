"""The free variables that are neither indicators nor coefficients.

The regression is read with each of them at a reference value. Reading it again at other values
then shows what they do, however that was written.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import Exp, Pow

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.reading.evaluate import Values, evaluate
from pymc_sparsevb.reading.graph import ModelGraph, distribution_name, has_dims, random_output
from pymc_sparsevb.reading.interpret import Known

# A scale's grid has this many cells, and runs this far from its reference unless it is bounded.
CELLS, RANGE = 7680, 60.0


@dataclass(frozen=True, eq=False)
class ScaleVariable:
    """A scalar whose value at the coordinate u is reference * exp(u), or reference + u."""

    name: str
    draw: Variable
    is_positive: bool
    reference: float
    grid: Floats
    log_density: Floats  # of u
    bounded: tuple[bool, bool]

    def value(self, coordinate: Floats | float) -> Floats:
        shifted = self.reference + np.asarray(coordinate)
        return (
            self.reference * np.exp(np.clip(coordinate, -600, 600)) if self.is_positive else shifted
        )


@dataclass(frozen=True, eq=False)
class RateVariable:
    """Inclusion probabilities that are Beta(a, b) between `lower` and `upper`, entry by entry."""

    name: str
    draw: Variable
    shape: tuple[int, ...]
    parameters: Floats  # rows: a, b, lower and upper

    @property
    def mean(self) -> Floats:
        a, b, lower, upper = self.parameters
        return lower + (upper - lower) * a / (a + b)


def find_hyperparameters(
    model: pm.Model, graph: ModelGraph, noise: Variable | None, values: Values
) -> tuple[list[ScaleVariable], list[RateVariable]]:
    """`noise` is the response's standard deviation, if it has one."""
    draws = {name: random_output(variable) for name, variable in graph.free.items()}
    is_continuous = {name: draw.type.dtype.startswith("float") for name, draw in draws.items()}
    of_indicators: set[Variable] = set()
    of_slabs = set(ancestors([] if noise is None else [noise]))
    for name, draw in draws.items():
        (of_slabs if is_continuous[name] else of_indicators).update(ancestors(draw.owner.inputs))
    constants = {v: value.array for v, value in values.items() if isinstance(value, Known)}
    scales, rates = [], []
    for name, draw in draws.items():
        is_coefficient = isinstance(draw.owner.op, pm.Normal | pm.MvNormal | pm.Flat) or draw.ndim
        if not is_continuous[name]:
            continue
        if draw in of_indicators:
            _check_alone(name, draw, graph)
            rates.append(_read_rate(name, draw, constants))
        elif draw in of_slabs or not is_coefficient or _is_exponentiated(draw, graph):
            _check_alone(name, draw, graph)
            own = None if has_dims(model[name]) else model.rvs_to_transforms[model[name]]
            scales.append(_read_scale(name, draw, own, constants))
    return scales, rates


def _is_exponentiated(draw: Variable, graph: ModelGraph) -> bool:
    """Whether it is a scalar that goes into exp on its own, as a log scale does."""
    others = {random_output(variable) for variable in graph.free.values()} - {draw}
    alone, mixed = {draw}, set(others)
    for node in toposort([graph.response], blockers=[draw, *others]) if not draw.ndim else []:
        if mixed.intersection(node.inputs):
            mixed.update(node.outputs)
        elif alone.intersection(node.inputs) and not node.outputs[-1].ndim:
            if isinstance(getattr(node.op, "scalar_op", None), Exp | Pow):
                return True
            alone.update(node.outputs)
    return False


def _check_alone(name: str, draw: Variable, graph: ModelGraph) -> None:
    if parents := graph.names_behind(draw.owner.inputs):
        raise UnsupportedModelError(
            f"The prior of the hyperparameter {name!r} depends on {parents}. Give it known "
            "parameters, or use pm.sample."
        )


def _read_rate(name: str, draw: Variable, constants: Values) -> RateVariable:
    node = draw.owner
    if not isinstance(node.op, pm.Beta | pm.Uniform):
        raise UnsupportedModelError(
            f"An inclusion probability depends on {name!r}, which has a "
            f"{distribution_name(node)} prior. Make it a number, a pm.Beta or a pm.Uniform."
        )
    centre, *given = evaluate([support_point(draw), *node.op.dist_params(node)], constants)
    arguments: list[Any] = [*given, 0, 1] if isinstance(node.op, pm.Beta) else [1, 1, *given]
    table = np.array([np.broadcast_to(each, np.shape(centre)).ravel() for each in arguments], float)
    a, b, lower, upper = table
    if not ((a > 0) & (b > 0) & (lower >= 0) & (lower < upper) & (upper <= 1)).all():
        raise ValueError(f"The prior of {name!r} must be a distribution between 0 and 1.")
    return RateVariable(name, draw, np.shape(centre), table)


def _read_scale(name: str, draw: Variable, transform: Any, constants: Values) -> ScaleVariable:
    node = draw.owner
    (centre,) = evaluate([support_point(draw)], constants)
    if np.size(centre) != 1:
        raise UnsupportedModelError(
            f"{name!r} is a hyperparameter with {np.size(centre)} entries. Only a scale that is "
            "shared is supported, so make it a scalar, or use pm.sample."
        )
    reference, bounds = float(np.ravel(centre)[0]), np.array([-np.inf, np.inf])
    if transform := _default_transform(node.op, draw) or transform:
        ends = [transform.backward(np.array(end), *node.inputs) for end in (-800.0, 800.0)]
        bounds = np.ravel(evaluate(ends, constants))
    is_positive = bool(bounds[0] >= 0)
    if not np.isfinite(reference) or (is_positive and reference <= 0):
        raise ValueError(f"The prior of {name!r} has impossible parameters.")
    with np.errstate(divide="ignore"):
        limits = np.log(bounds / reference) if is_positive else bounds - reference
    low, high = np.clip(limits, -RANGE, RANGE)
    grid = np.linspace(low + 1e-9, high - 1e-9, CELLS + 1)
    bounded = bool(low > -RANGE), bool(high < RANGE)
    scale = ScaleVariable(name, draw, is_positive, reference, grid, grid, bounded)
    points = scale.value(grid).reshape(-1, *[1] * draw.ndim)
    (density,) = evaluate([pm.logp(draw, points)], constants)
    density = np.nan_to_num(density.ravel(), nan=-np.inf, neginf=-np.inf) + is_positive * grid
    return ScaleVariable(
        name, draw, is_positive, reference, grid, np.maximum(density, -1e100), bounded
    )
