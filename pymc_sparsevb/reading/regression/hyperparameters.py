"""The free variables that are neither indicators nor coefficients.

The regression is read with each of them at a reference value. Reading it again at other values
then shows what they do, however that was written.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import Exp, Pow

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import distribution_name, random_output
from pymc_sparsevb.reading.affine.interpret import Known
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.support import read_support
from pymc_sparsevb.selection.problem.beta_binomial import beta_mass

# A scale's grid has this many cells, and runs this far from its reference unless it is bounded.
CELLS, RANGE = 7680, 60.0
# It shrinks around a narrow prior, until the log density falls by no more than this from its peak
# to the next point. A Normal's cells are then about half of its sd.
STEEPEST_STEP = 0.3
NEGLIGIBLE = 300.0  # this far below its peak, a log density's shape no longer matters
SHRINKAGE, LEAST_REACH = (1.5, 1e3), 1e-9  # the factors of one shrinking, and where it gives up
MARGIN = 1e-11  # as a share of the reach, it keeps the grid's ends inside the support
# A tail counts as straight if its log density is off by no more than this, plus this much for
# each unit of distance.
TAIL_ERROR, TAIL_SLOPE_ERROR = 0.1, 0.05
LARGEST_EXPONENT = 600  # keeps a scale finite


@dataclass(frozen=True, eq=False)
class ScaleVariable:
    """A scalar whose value at the log scale u is reference * exp(u), or reference + u."""

    name: str
    draw: Variable
    is_positive: bool
    reference: float
    grid: Floats
    log_density: Floats  # of u
    bounded: tuple[bool, bool]

    def value(self, log_scale: Floats | float) -> Floats:
        shifted = self.reference + np.asarray(log_scale)
        return (
            self.reference * np.exp(np.clip(log_scale, -LARGEST_EXPONENT, LARGEST_EXPONENT))
            if self.is_positive
            else shifted
        )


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
    model: pm.Model, graph: ModelGraph, noise: Variable | None, values: Values
) -> tuple[list[ScaleVariable], list[RateVariable]]:
    """The free variables that are scales, and those that are inclusion probabilities.

    `noise` is the response's standard deviation, if it has one.
    """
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
            rates.append(
                _read_rate(name, draw, read_support(model[name], model, constants), constants)
            )
        elif draw in of_slabs or not is_coefficient or _is_exponentiated(draw, graph):
            _check_alone(name, draw, graph)
            scales.append(
                _read_scale(name, draw, read_support(model[name], model, constants), constants)
            )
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


def _read_scale(
    name: str, draw: Variable, support: tuple[Floats, Floats], constants: Values
) -> ScaleVariable:
    (centre,) = evaluate([support_point(draw)], constants)
    if np.size(centre) != 1:
        raise UnsupportedModelError(
            f"{name!r} is a hyperparameter with {np.size(centre)} entries. Only a scale that is "
            "shared is supported, so make it a scalar, or use pm.sample."
        )
    reference, bounds = float(np.ravel(centre)[0]), np.array([end.item() for end in support])
    if not np.isfinite(reference):
        raise ValueError(f"The prior of {name!r} has impossible parameters.")
    if not bounds[0] < reference < bounds[1]:
        step = min(np.ptp(bounds) / 2, max(np.abs(bounds).min(), 1.0))
        reference = bounds[0] + step if reference <= bounds[0] else bounds[1] - step
    whole = scale = _tabulate(name, draw, reference, bounds, RANGE, constants)
    reach = RANGE
    while (step := _step_at_peak(scale.log_density)) > STEEPEST_STEP and reach > LEAST_REACH:
        reach = min(reach, np.ptp(scale.grid)) / np.clip(np.sqrt(step / STEEPEST_STEP), *SHRINKAGE)
        peak = float(scale.value(scale.grid[scale.log_density.argmax()]))
        scale = _tabulate(name, draw, peak, bounds, reach, constants)
    if scale.log_density.max() <= -1e100:
        raise ValueError(f"The prior of {name!r} has impossible parameters.")
    if scale is not whole:
        _check_tails(scale, whole)
    return scale


def _tabulate(
    name: str, draw: Variable, reference: float, bounds: Floats, reach: float, constants: Values
) -> ScaleVariable:
    is_positive = bool(bounds[0] >= 0)
    with np.errstate(divide="ignore"):
        limits = np.log(bounds / reference) if is_positive else bounds - reference
    low, high = np.clip(limits, -reach, reach)
    margin = MARGIN * reach
    grid = np.linspace(low + margin, high - margin, CELLS + 1)
    bounded = bool(low > -reach), bool(high < reach)
    scale = ScaleVariable(name, draw, is_positive, reference, grid, grid, bounded)
    points = scale.value(grid).reshape(-1, *[1] * draw.ndim)
    (density,) = evaluate([pm.logp(draw, points)], constants)
    density = np.nan_to_num(density.ravel(), nan=-np.inf, neginf=-np.inf) + is_positive * grid
    return replace(scale, log_density=np.maximum(density, -1e100))


def _step_at_peak(density: Floats) -> float:
    """How far the log density falls to a neighbour of its peak. One outside the support is none."""
    peak = int(density.argmax())
    around = density[max(peak - 1, 0) : peak + 2]
    return float(density[peak] - around[around > -1e100].min(initial=density[peak]))


def _check_tails(scale: ScaleVariable, whole: ScaleVariable) -> None:
    """Refuse a prior whose tails the narrowed grid would misrepresent.

    Beyond a shrunken grid the log density is taken as straight, and a heavy tail may bend.
    """
    density, cell = scale.log_density, scale.grid[1] - scale.grid[0]
    shift = scale.reference - whole.reference
    shift = np.log(scale.reference / whole.reference) if scale.is_positive else shift
    log_scales, true = whole.grid - shift, whole.log_density - scale.is_positive * shift
    for end, inner, outwards in ((0, 1, -1), (-1, -2, 1)):
        distance = outwards * (log_scales - scale.grid[end])
        line = density[end] + (density[end] - density[inner]) * distance / cell
        matters = (distance > 0) & (np.maximum(line, true) > density.max() - NEGLIGIBLE)
        if (np.abs(line - true) > TAIL_ERROR + TAIL_SLOPE_ERROR * distance)[matters].any():
            raise UnsupportedModelError(
                f"The prior of {scale.name!r} has both a very narrow peak and heavy tails, which "
                "can't be tabulated together. Make it a number, widen it, or use pm.sample."
            )
