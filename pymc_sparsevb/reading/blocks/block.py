"""Read some indicators and slabs as a regression, at one point of the model's other variables."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.gaussian import Gaussian
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.reading.affine.forms import Form
from pymc_sparsevb.reading.affine.interpret import interpret, join, known, positions_of
from pymc_sparsevb.reading.blocks.joint_density import JointDensity, Point
from pymc_sparsevb.reading.blocks.predictors import Predictors, find_predictors
from pymc_sparsevb.reading.regression.conditional import Conditional, one_entry_per_row
from pymc_sparsevb.reading.regression.design import Design, read_design
from pymc_sparsevb.reading.regression.heredity import read_children, with_parentage
from pymc_sparsevb.reading.regression.hyperparameters import (
    RateVariable,
    read_plain_rate,
    read_plain_scales,
)
from pymc_sparsevb.reading.regression.labels import label_coefficients
from pymc_sparsevb.reading.regression.powers import PROBES, Powers, not_a_scale, read_powers
from pymc_sparsevb.reading.regression.priors import Priors, known_arrays, read_priors
from pymc_sparsevb.reading.regression.rates import read_sources, shared_probability
from pymc_sparsevb.reading.regression.read import (
    Regression,
    check_finite,
    make_problem,
    make_scale,
)
from pymc_sparsevb.reading.regression.scale_tables import ScaleVariable, scale_values


@dataclass(frozen=True)
class SlabBlock:
    """Variables that move together, and where they enter the rest of the model's density."""

    joint: JointDensity
    coefficients: list[str]  # the indicators and the slabs
    entry: Predictors
    scales: dict[ScaleVariable, Powers]
    rates: list[RateVariable]

    @property
    def names(self) -> list[str]:
        return [*self.coefficients, *self.hyperparameters]

    @property
    def hyperparameters(self) -> list[str]:
        return [*dict.fromkeys(s.name for s in self.scales), *(rate.name for rate in self.rates)]

    @property
    def terms(self) -> list[Variable]:
        """The terms of the density that the effects enter."""
        others = _without(self.joint, self.coefficients)
        return [term for term in others.values() if term in self.entry.live]

    def at_references(self, point: Point) -> Point:
        """The point with the block's hyperparameters where its regression is read."""
        arrays = {rate.name: rate.mean.reshape(rate.shape) for rate in self.rates}
        values = scale_values(list(self.scales), np.zeros(len(self.scales)))
        arrays |= {scale.name: values[scale.draw] for scale in self.scales}
        return self.joint.with_values(point, arrays)


def read_block(joint: JointDensity, coefficients: Iterable[str], point: Point) -> SlabBlock:
    """These indicators and slabs, so far without hyperparameters."""
    names = [name for name in joint.inputs if name in coefficients]
    _, values = _read_priors(joint, names, point)
    terms = list(_without(joint, names).values())
    return SlabBlock(joint, names, find_predictors(terms, joint.given(point), values), {}, [])


def read_products(block: SlabBlock, point: Point) -> tuple[Priors, list[Form], Values]:
    priors, values = _read_priors(block.joint, block.coefficients, point)
    products = interpret(block.entry.products, values)
    return priors, [each for each in products if isinstance(each, Form)], values


def read_given(block: SlabBlock, point: Point, design: Design | None = None) -> Conditional:
    """The priors and the design at a point. A `design` is one that is known to hold there."""
    if design is None:
        priors, products, values = read_products(block, point)
        pieces = [one_entry_per_row(each, positions_of(each).ravel()) for each in products]
        if not pieces:
            raise UnsupportedModelError(f"Nothing depends on {quoted(block.coefficients)}.")
        with np.errstate(invalid="ignore"):  # NaN in the data is reported later, with its place
            design = read_design(join(0, pieces) if pieces[1:] else pieces[0], priors)
    else:
        priors, values = _read_priors(block.joint, block.coefficients, point)
    # The response is only a placeholder.
    zeros = np.zeros(len(design.offset))
    return Conditional(priors, design, Gaussian, [zeros], zeros + 1, [], values)


def block_regression(block: SlabBlock, point: Point, design: Design | None = None) -> Regression:
    """The block as a regression whose rows are the entries of its products."""
    model, graph = block.joint.model, block.joint.graph
    base = read_given(block, point := block.at_references(point), design)
    given = _given(block.joint, block.coefficients, point)
    problem, labels = make_problem(base, base.design.offset), []
    if design is None:
        labels = label_coefficients(model, graph, base.priors, base.design)
        check_finite(problem, labels)
    sources = read_sources(model, graph, given, block.rates, base)
    prior = replace(problem.model_prior, shared=shared_probability(block.rates, sources, problem))
    if children := read_children(base, graph, known_arrays(given), block.rates, sources):
        prior = with_parentage(prior, children, base)
    scales = tuple(make_scale(*each, base.design, False) for each in block.scales.items())
    return Regression(
        problem=replace(problem, scales=scales, model_prior=prior),
        design=base.design,
        priors=base.priors,
        labels=labels,
        observations={},
        graph=graph,
        values={},
        scales=block.scales,
        rates=block.rates,
        sources=sources,
        inverted=np.zeros(len(base.design.slab), bool),
        cutpoint_shift=None,
        children=children,
    )


def with_hyperparameters(block: SlabBlock, candidates: Iterable[str], point: Point) -> SlabBlock:
    """The block with each candidate that is only a scale of its slabs, or a probability.

    Any other stays among the variables that are given.
    """
    joint, free = block.joint, block.joint.graph.free
    behind = set(ancestors([*block.entry.products, *map(joint.terms.get, block.coefficients)]))
    others = {v for name, v in joint.inputs.items() if name not in block.coefficients} & behind
    if not all(each.dtype.startswith("float") for each in others):
        return block  # a discrete variable might choose which scale or probability acts where
    indicators = [name for name in block.coefficients if not free[name].dtype.startswith("float")]
    of_indicators = set(ancestors(joint.terms[name] for name in indicators))
    for name in candidates:
        rest = _without(joint, [*block.coefficients, name]).values()
        value = joint.inputs[name]
        if value not in others or value in ancestors(rest, blockers=block.entry.products):
            continue
        with suppress(ValueError):
            if value in of_indicators:
                rate = read_plain_rate(name, free[name], joint.model, joint.graph)
                wider = replace(block, rates=[*block.rates, rate])
                if value in ancestors(block.entry.products):
                    continue
            else:
                wider = _with_scale(block, name, point)
            block_regression(wider, point)
            block = wider
    return block


def _with_scale(block: SlabBlock, name: str, point: Point) -> SlabBlock:
    joint, point = block.joint, block.at_references(point)
    scales = read_plain_scales(name, joint.graph.free[name], joint.model, joint.graph)
    is_in_design = joint.inputs[name] in ancestors(block.entry.products)

    def read_at(log_scales: Floats, design: Design | None) -> Conditional:
        (value,) = scale_values(scales, log_scales).values()
        return read_given(block, joint.with_values(point, {name: value}), design)

    base, found = read_at(np.zeros(len(scales)), None), {}
    for scale, unit in zip(scales, np.eye(len(scales)), strict=True):
        probes = [read_at(u * unit, None if is_in_design else base.design) for u in PROBES]
        found[scale] = powers = read_powers(name, base, probes, may_shift=False)
        if not (powers.prior.any() or powers.design.any()):
            raise not_a_scale(name)
    return replace(block, scales=block.scales | found)


def _without(joint: JointDensity, names: list[str]) -> dict[str, Variable]:
    return {name: term for name, term in joint.terms.items() if name not in names}


def _given(joint: JointDensity, coefficients: list[str], point: Point) -> Values:
    """The other variables as known values, both as the priors and as the density refer to them."""
    others = [name for name in joint.inputs if name not in coefficients]
    declared = zip(others, joint.constrained(point, others), strict=True)
    arrays = {joint.graph.free[name]: array for name, array in declared}
    arrays |= {joint.inputs[name]: point[joint.inputs[name].name] for name in others}
    return {variable: known(array) for variable, array in (arrays | joint.data).items()}


def _read_priors(joint: JointDensity, names: list[str], point: Point) -> tuple[Priors, Values]:
    values = _given(joint, names, point)
    priors = read_priors(joint.model, joint.graph, values)
    return priors, values | {joint.inputs[name]: values[joint.graph.free[name]] for name in names}
