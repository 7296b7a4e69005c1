"""Draws of the effects, as draws of the user's own variables."""

from concurrent.futures import Executor

import numpy as np

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.reading.deterministics import compute_deterministics
from pymc_sparsevb.reading.regression import Regression
from pymc_sparsevb.selection.problem import Draws


def posterior_arrays(
    regression: Regression,
    effects: Draws,
    names: list[str],
    shape: tuple[int, int],
    rng: np.random.Generator,
    pool: Executor,
) -> dict[str, Array]:
    """The named variables, with leading axes `shape` = (chains, draws)."""
    design, priors = regression.design, regression.priors
    size = shape[0] * shape[1]

    # Whatever the data don't reach is a draw from its prior, masked-out coefficients included.
    slabs = np.empty((size, len(priors.sd)))

    def draw_prior(chain: Floats, generator: np.random.Generator) -> None:
        generator.standard_normal(out=chain)
        chain *= priors.sd
        if priors.mean.any():
            chain += priors.mean

    list(pool.map(draw_prior, np.split(slabs, shape[0]), rng.spawn(shape[0])))
    indicators = np.zeros((size, len(priors.probability)), np.int64)
    unused = np.setdiff1d(np.arange(len(priors.probability)), design.indicator)
    indicators[:, unused] = rng.random((size, len(unused))) < priors.probability[unused]

    draw, column = effects.draw, effects.column
    slabs[draw, design.slab[column]] = (effects.effect - design.shift[column]) / design.scale[
        column
    ]
    masked = design.indicator[column] >= 0
    indicators[draw[masked], design.indicator[column[masked]]] = 1

    wanted = [name for name in names if name in regression.graph.deterministics]
    arrays = compute_deterministics(regression, wanted, indicators, slabs)
    for variables, table in ((priors.indicators, indicators), (priors.slabs, slabs)):
        for variable in variables:
            arrays[variable.name] = table[:, variable.entries].reshape(size, *variable.shape)
    return {name: arrays[name].reshape(*shape, *arrays[name].shape[1:]) for name in names}
