"""Decide which of a model's variables make blocks. It goes by the graph, and never by names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from scipy.linalg import orth

from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.reading.affine.forms import ABSENT
from pymc_sparsevb.reading.blocks.block import (
    SlabBlock,
    block_regression,
    read_block,
    read_products,
    with_hyperparameters,
)
from pymc_sparsevb.reading.blocks.columns import ColumnMap
from pymc_sparsevb.reading.blocks.joint_density import (
    JointDensity,
    Point,
    generic_point,
    read_joint_density,
)
from pymc_sparsevb.reading.regression.design import ADVICE
from pymc_sparsevb.reading.regression.priors import is_plain_slab

# An always-included term joins a block if it explains this share of some column, as an intercept
# does of an uncentred one. That column could otherwise never flip, since the term couldn't follow.
OVERLAP = 0.5
LARGEST_DESIGN = 100_000_000  # entries, which is 800 MB in every process
LARGEST_TERM = 100  # entries; each is a column that every flip must refit


def find_blocks(joint: JointDensity, point: Point, wanted: Sequence[str] | None) -> list[SlabBlock]:
    """The blocks among the `wanted` variables and their slabs, or by default among all."""
    apart = _find_pairs(joint, point, wanted)
    choices = [_joined(apart, point), apart] if apart[1:] else [apart]
    # One block can swap columns between its indicators, but integrates out only one probability.
    blocks = max(
        (_completed(each, point, wanted) for each in choices),
        key=lambda blocks: len({name for block in blocks for name in block.names}),
    )
    if left := [n for n in wanted or () if all(n not in block.names for block in blocks)]:
        raise UnsupportedModelError(
            f"SpikeSlabStep can't move {quoted(left)}. It moves indicators, their slabs, other "
            "Normal terms of their predictors, and scales or a Beta probability that only those "
            "have. Leave the others out of vars, and PyMC will assign them."
        )
    return blocks


def find_indicators(joint: JointDensity, point: Point) -> list[SlabBlock]:
    """Only the indicators and their slabs, in one block if they can be."""
    return _joined(_find_pairs(joint, point, None), point)


def has_block(model: pm.Model) -> bool:
    """Whether there are data, and `find_blocks` would find something."""
    if not model.discrete_value_vars or not (model.observed_RVs or model.potentials):
        return False
    # This is asked on the way to a refusal, which no failure here may take the place of.
    with suppress(Exception):
        joint = read_joint_density(model)
        return bool(_find_pairs(joint, generic_point(joint), None))
    return False


def _find_pairs(joint: JointDensity, point: Point, wanted: Sequence[str] | None) -> list[SlabBlock]:
    """A block for each indicator variable. By default, one that has no slab is left to PyMC."""
    free, kinds = joint.graph.free, pm.Bernoulli | pm.Binomial | pm.Categorical
    slabs = [name for name in free if _may_be_slab(joint, name)]
    pairs, refusals = [], []
    for name in free if wanted is None else wanted:
        if isinstance(free[name].owner.op, kinds):
            try:
                pairs.append(_with_slabs(joint, name, slabs, point))
            except UnsupportedModelError as error:
                refusals.append(error)
    if refusals and (wanted is not None or not pairs):
        raise refusals[0]
    if not pairs:
        raise UnsupportedModelError(
            'SpikeSlabStep needs indicators, such as pm.Bernoulli("gamma", 0.1, shape=p), and '
            f"{'the model has' if wanted is None else 'vars names'} none. Plain pm.sample suits a "
            "model without them."
        )
    return pairs


def _joined(blocks: list[SlabBlock], point: Point) -> list[SlabBlock]:
    if blocks[1:]:
        with suppress(UnsupportedModelError):
            names = [name for block in blocks for name in block.coefficients]
            return [_checked(read_block(blocks[0].joint, names, point), point)]
    return blocks


def _completed(
    blocks: list[SlabBlock], point: Point, wanted: Sequence[str] | None
) -> list[SlabBlock]:
    """The blocks with their always-included terms and their hyperparameters."""
    joint, taken = blocks[0].joint, [name for block in blocks for name in block.coefficients]
    others = [name for name in wanted or joint.inputs if name not in taken]
    completed = []
    for block in blocks:
        for name in others:
            if _may_be_slab(joint, name):
                block = _with_term(block, name, point, is_wanted=wanted is not None)
        rest = [name for name in others if name not in block.coefficients]
        completed.append(with_hyperparameters(block, rest, point))
    return completed


def _may_be_slab(joint: JointDensity, name: str) -> bool:
    variable = joint.graph.free[name]
    return is_plain_slab(variable.owner.op) and joint.model.rvs_to_transforms[variable] is None


def _with_slabs(joint: JointDensity, name: str, slabs: list[str], point: Point) -> SlabBlock:
    """An indicator with as many as can be of the variables that it multiplies or switches.

    Those may also be its effects' common mean, or the missing entries of their design.
    """
    partners = [slab for slab in slabs if _is_switched(joint, name, slab, point)]
    partners.sort(key=lambda slab: -point[slab].size)
    refusals = []
    for chosen in _subsets(partners):
        try:
            return _checked(read_block(joint, [name, *chosen], point), point)
        except UnsupportedModelError as error:
            refusals.append(_blamed(joint, [name, *chosen], error))
    if refusals:
        raise refusals[0]
    raise UnsupportedModelError(
        f"{name!r} switches no coefficient that has a Normal, Laplace or Student t prior without "
        f"a transform. {ADVICE} Or use plain pm.sample."
    )


def _subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    """All of them, all but one, and so on."""
    for size in range(len(names), 0, -1):
        yield from combinations(names, size)


def _is_switched(joint: JointDensity, indicator: str, slab: str, point: Point) -> bool:
    pair = {joint.inputs[indicator], joint.inputs[slab]}
    if not any(pair <= set(ancestors([term])) for term in joint.terms.values()):
        return False
    try:
        priors, products, _ = read_products(read_block(joint, [indicator, slab], point), point)
    except UnsupportedModelError:
        return False
    parts = (part for form in products for part in form.parts)
    masked = (((part.indicator >= 0) & (part.slab >= 0)).any() for part in parts)
    return bool((priors.switch != ABSENT).any()) or any(masked)


def _checked(block: SlabBlock, point: Point) -> SlabBlock:
    regression = block_regression(block, point)
    design = regression.design
    masked = design.entries[:, design.indicator != ABSENT]
    if np.isinf(regression.priors.sd[:, masked]).any():
        raise UnsupportedModelError(
            f"{quoted(block.coefficients)} has both an indicator and a flat prior, which makes the "
            "posterior improper. Give the coefficients a pm.Normal prior."
        )
    if (size := regression.problem.n_columns * regression.problem.n_rows) > LARGEST_DESIGN:
        raise UnsupportedModelError(
            f"The design of {quoted(block.coefficients)} has {size:,} entries, and SpikeSlabStep's "
            f"limit is {LARGEST_DESIGN:,}. Screen the columns first, as fit_mfvb does."
        )
    for slab in regression.priors.slabs:
        if not ((masked >= slab.entries.start) & (masked < slab.entries.stop)).any():
            raise UnsupportedModelError(
                f"{slab.name!r} multiplies another coefficient of the same indicator. {ADVICE}"
            )
    return block


def _blamed(
    joint: JointDensity, names: list[str], error: UnsupportedModelError
) -> UnsupportedModelError:
    """The error, or a better one if some term uses an indicator or a slab apart from the other."""
    own = {joint.inputs[name]: name for name in names}
    if joint.inputs[names[0]] in ancestors(joint.terms[name] for name in names[1:]):
        return error  # where the indicator switches a prior, the slab is itself the effect
    for name, term in joint.terms.items():
        used = [own[each] for each in ancestors([term]) if each in own]
        if name not in names and len(used) == 1:
            return UnsupportedModelError(
                f"{name!r} depends on {used[0]!r} itself, and SpikeSlabStep can follow only terms "
                "that depend on the effects, such as gamma * beta. Write it in terms of those, put "
                "it in the indicators' probability, or use plain pm.sample."
            )
    return error


def _with_term(block: SlabBlock, name: str, point: Point, *, is_wanted: bool) -> SlabBlock:
    """The block with this always-included variable, if that is wanted or needed."""
    joint = block.joint
    is_near = joint.inputs[name] in ancestors(block.terms)
    if not is_near or (point[name].size > LARGEST_TERM and not is_wanted):
        return block
    try:
        wider = read_block(joint, [*block.coefficients, name], point)
        regression = block_regression(wider, point)
    except UnsupportedModelError:
        return block
    design, entries = regression.design, {v.name: v.entries for v in regression.priors.slabs}[name]
    is_own = (design.slab >= entries.start) & (design.slab < entries.stop)
    # One that multiplies the effects would cut their predictors short.
    keeps_products = set(block.entry.products) <= set(ancestors(wider.entry.predictors))
    if not is_own.any() or not keeps_products:
        return block
    columns = ColumnMap.of(wider.entry).carry(design.columns[:], joint.given(point))
    masked = columns[design.indicator != ABSENT]
    explained = ((masked @ orth(columns[is_own].T)) ** 2).sum(axis=1)
    return wider if is_wanted or (explained > OVERLAP * (masked**2).sum(axis=1)).any() else block
