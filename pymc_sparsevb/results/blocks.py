"""The effects in a result whose model is more than a regression, as `SpikeSlabStep` samples."""

import json
from collections.abc import Mapping
from math import prod

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.reading.blocks.block import SlabBlock, block_regression, read_given
from pymc_sparsevb.reading.blocks.find import find_indicators
from pymc_sparsevb.reading.blocks.joint_density import Point, generic_point, read_joint_density
from pymc_sparsevb.reading.regression.design import Design
from pymc_sparsevb.reading.regression.mixtures import put_slabs_first
from pymc_sparsevb.reading.regression.priors import OFF, ON
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.results.draws import (
    count_draws,
    flat_draws,
    in_declared_order,
    sample_dims,
)
from pymc_sparsevb.results.groups import layout_dataset

EFFECTS = "effects__"  # the variable that holds them; PyMC keeps such names for its own use
KEPT = ["label_type", "indicator_variable", "indicator_entry", "prior_inclusion"]


def block_effects(
    model: pm.Model, data: Mapping[str, Array], posterior: xr.Dataset
) -> tuple[xr.Dataset, xr.Dataset]:
    """A layout of the indicators' coefficients, and the posterior with their effects in it."""
    posterior = in_declared_order(posterior, model.coords)
    joint = read_joint_density(model, data)
    point, layouts, tables = generic_point(joint), [], []
    sizes: dict[str, int] = {}
    for block in find_indicators(joint, point):
        regression = block_regression(block, point)
        design, inverted = regression.design, put_slabs_first(regression.problem)[1]
        others = {
            "inverted": inverted[: len(design.slab)].astype(np.int8),
            "spike_scale": 1.0 * (design.scale[OFF] != 0),
        }
        layouts.append(layout_dataset(regression, others)[[*KEPT, *others]])
        tables.append(_effects(block, regression, point, posterior))
        sizes |= {each.name: prod(each.shape) for each in regression.priors.indicators}
    layout, effects = xr.concat(layouts, "coefficient"), np.hstack(tables)
    count, dims = effects.shape[1], sample_dims(posterior)
    own = {"slab_variable": EFFECTS, "slab_entry": np.arange(count), "scale": 1.0, "shift": 0.0}
    layout = layout.assign({k: ("coefficient", np.full(count, x)) for k, x in own.items()})
    effects = effects.reshape(*(posterior.sizes[dim] for dim in dims), count)
    return (
        layout.assign_attrs(variable_sizes=json.dumps(sizes | {EFFECTS: count})),
        posterior.assign({EFFECTS: ([*dims, f"{EFFECTS}dim"], effects)}),
    )


def _effects(
    block: SlabBlock, regression: Regression, point: Point, posterior: xr.Dataset
) -> Floats:
    """One row for each draw. Other variables may scale or shift the slabs, or even gate them."""
    joint, design, priors = block.joint, regression.design, regression.priors
    behind = set(ancestors(block.entry.products))
    others = [n for n, v in joint.inputs.items() if v in behind and n not in block.coefficients]
    elsewhere = read_given(block, generic_point(joint, seed=1)).design
    varies = not np.array_equal([design.scale, design.shift], [elsewhere.scale, elsewhere.shift])
    if not varies and all(joint.inputs[name].dtype.startswith("float") for name in others):
        others = []
    names = [*block.coefficients, *others]
    shapes = dict(zip(names, map(np.shape, joint.constrained(point, names)), strict=True))
    size = count_draws(posterior)
    if missing := [
        n for n in names if n not in posterior or posterior[n].size != size * prod(shapes[n])
    ]:
        raise ValueError(
            f"The result doesn't hold {quoted(missing)} as this model declares them. "
            "Pass the model that it was sampled from, and keep them in var_names."
        )
    draws = {name: flat_draws(posterior, name) for name in names}
    indicators = np.hstack([*(draws[each.name] for each in priors.indicators), np.ones((size, 1))])
    slabs = np.hstack([draws[each.name] for each in priors.slabs])

    def by_entry(design: Design, rows: slice) -> Floats:
        on, off = (
            design.shift[k] + design.scale[k] * slabs[rows, design.entries[k]] for k in (ON, OFF)
        )
        effects = np.zeros_like(slabs[rows])
        effects[:, design.slab] = (
            np.where(indicators[rows, design.indicator], on, off) * ~design.silenced
        )
        return effects

    if not others:
        return by_entry(design, slice(None))[:, design.slab]
    rows = []
    for k in range(size):
        here = joint.with_values(point, {n: draws[n][k].reshape(shapes[n]) for n in others})
        rows.append(by_entry(read_given(block, here).design, slice(k, k + 1)))
    return np.vstack(rows)[:, design.slab]
