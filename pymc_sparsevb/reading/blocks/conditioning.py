"""A block's regression at each new point of the other variables, without reading it all again.

Most of those variables only move the offset or the likelihood. But some may be in the design, so it
is checked at every point against the model's own graph, and is read again where it no longer holds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.joint import JointLikelihood
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import is_random
from pymc_sparsevb.reading.blocks.block import SlabBlock, block_regression
from pymc_sparsevb.reading.blocks.columns import ColumnMap
from pymc_sparsevb.reading.blocks.compiled_density import CompiledDensity, compile_density
from pymc_sparsevb.reading.blocks.joint_density import Point
from pymc_sparsevb.reading.regression.priors import OFF, ON
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

# How far a checked design may be off: a share of what it adds, which allows for an ill-conditioned
# solve, and some roundings of the largest entry.
TOLERANCE, ROUNDINGS = 1e-6, 100


@dataclass(frozen=True)
class CompiledBlock:
    block: SlabBlock
    density: CompiledDensity
    column_map: ColumnMap
    has_fixed_priors: bool  # whether they are free of the other variables and of pm.Data
    hyperpriors: list[Array]  # their parameters, as they were tabulated

    @classmethod
    def of(cls, block: SlabBlock, options: Mapping[str, Any]) -> "CompiledBlock":
        free = block.joint.graph.free
        own = [free[name] for name in block.names]
        nodes = (free[name].owner for name in block.coefficients)
        behind = ancestors([v for node in nodes for v in node.op.dist_params(node)], blockers=own)
        others = set(free.values()) - set(own)
        varies = any(each in others or isinstance(each, SharedVariable) for each in behind)
        density, column_map = compile_density(block, options), ColumnMap.of(block.entry)
        return cls(block, density, column_map, not varies, _hyperprior_parameters(block))

    def check_hyperpriors(self) -> None:
        """They are all that doesn't follow pm.set_data."""
        if not all(map(np.array_equal, self.hyperpriors, _hyperprior_parameters(self.block))):
            raise ValueError(
                "pm.set_data has changed the prior of a slab's scale or of an inclusion "
                "probability since this SpikeSlabStep was made. Make a new one."
            )


def _hyperprior_parameters(block: SlabBlock) -> list[Array]:
    nodes = [block.joint.graph.free[name].owner for name in block.hyperparameters]
    parameters = [each for node in nodes for each in node.op.dist_params(node)]
    numbers = [each for each in parameters if not is_random([each])]
    return list(map(np.array, evaluate(numbers, {})))


@dataclass(frozen=True)
class Probe:
    """Values of the block's variables, and the products and predictors that their effects add."""

    values: Point
    products: Floats
    predictors: Floats


@dataclass(frozen=True)
class Reading:
    """The regression, and its problem over the predictors' rows, so far without an offset."""

    regression: Regression
    problem: Problem
    origin: Probe  # with every indicator and slab at 0
    probes: list[Probe]  # between them, they have every column in


def condition(
    compiled: CompiledBlock, last: Reading | None, point: Point
) -> tuple[Reading, Problem]:
    """The block's problem given the rest of this point. `last` is any earlier reading."""
    block = compiled.block
    reading = last or _read(compiled, block_regression(block, point), point)
    for attempts_left in (2, 1, 0):  # the products may need reading again, and then the predictors
        origin = reading.origin
        products, predictors, log_density = compiled.density.at(point | origin.values)
        found = [(each, *compiled.density.at(point | each.values)) for each in reading.probes]
        if not all(_agree(products, own, origin.products, p.products) for p, own, *_ in found):
            regression = block_regression(block, point)
        elif not all(
            _agree(predictors, own, origin.predictors, p.predictors) for p, _, own, _ in found
        ):
            regression = reading.regression
        else:
            break
        if not attempts_left:
            raise UnsupportedModelError(
                f"The effects of {quoted(block.coefficients)} seemed to enter through linear "
                "predictors, but don't at some values of the other variables. Use plain pm.sample."
            )
        reading = _read(compiled, regression, point)
    if not compiled.has_fixed_priors:
        regression = block_regression(block, point, reading.regression.design)
        problem = replace(regression.problem, columns=reading.problem.columns)
        reading = replace(reading, regression=regression, problem=problem)
    likelihood = JointLikelihood.over(log_density, len(predictors))
    offset = predictors - origin.predictors
    return reading, reading.problem.changed(offset=offset, likelihood=likelihood)


def position_at(block: SlabBlock, regression: Regression, point: Point) -> Position:
    """The block's own part of a point, in terms of effects."""
    design, priors, scales = regression.design, regression.priors, list(regression.scales)
    values = block.joint.constrained(point, [scale.name for scale in scales])
    log_scales = np.array(
        [s.log_scale(x.flat[s.entry]) for s, x in zip(scales, values, strict=True)]
    )
    indicators = np.concatenate([*(point[v.name].ravel() for v in priors.indicators), [1]])
    slabs = np.concatenate([point[each.name].ravel() for each in priors.slabs])
    factors = design.scale.copy()
    for powers, log_scale in zip(regression.scales.values(), log_scales, strict=True):
        factors *= np.exp(powers.design * log_scale)
    effects = design.shift + factors * slabs[design.entries]
    is_on = (indicators[design.indicator] != 0) & ~design.silenced
    included = np.append(is_on, ~is_on[design.spiked])
    return Position(
        included, np.append(effects[ON], effects[OFF, design.spiked]) * included, log_scales
    )


def _read(compiled: CompiledBlock, regression: Regression, point: Point) -> Reading:
    block, rng = compiled.block, np.random.default_rng(0)
    point, columns = block.at_references(point), regression.problem.dense().columns
    carried = compiled.column_map.carry(columns, block.joint.given(point))
    # At a probe, each column that is in adds about 1 to the products.
    design, norms = regression.design, regression.problem.squared_norms
    lengths = np.sqrt(norms[: len(design.slab)] / columns.shape[1]) * np.abs(design.scale[ON])
    sizes = np.ones(len(regression.priors.switch))
    sizes[design.entries] = 1 / np.where(lengths > 0, lengths, 1.0)
    probes = []
    for state, reach in [(0, 0), (1, 1), *[(0, 1)] * bool(len(design.spiked))]:
        indicators = np.full(len(regression.priors.probability), state)
        arrays = _as_variables(regression, indicators, reach * sizes * rng.normal(size=len(sizes)))
        probed = block.joint.with_values(point, arrays)
        effects = position_at(block, regression, probed).effects
        own = (block.joint.inputs[name].name for name in block.names)
        values = {name: probed[name] for name in own}
        probes.append(Probe(values, effects @ columns, effects @ carried))
    return Reading(regression, replace(regression.problem, columns=carried), probes[0], probes[1:])


def _as_variables(regression: Regression, indicators: Array, slabs: Floats) -> Point:
    pairs = (regression.priors.indicators, indicators), (regression.priors.slabs, slabs)
    return {v.name: table[v.entries].reshape(v.shape) for each, table in pairs for v in each}


def _agree(first: Floats, second: Floats, expected_first: Floats, expected_second: Floats) -> bool:
    """Whether the graph changes between the probes as the columns say."""
    if first.shape != expected_first.shape:
        return False
    change, precision = expected_second - expected_first, np.finfo(pytensor.config.floatX).eps
    rounding = ROUNDINGS * precision * max(np.abs(first).max(), np.abs(second).max())
    return bool(
        np.abs(second - first - change).max() <= TOLERANCE * np.abs(change).max() + rounding
    )
