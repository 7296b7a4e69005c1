"""Draws of the effects, as draws of the user's own variables."""

from concurrent.futures import Executor

import numpy as np

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.reading.deterministics import compute_deterministics
from pymc_sparsevb.reading.forms import ABSENT
from pymc_sparsevb.reading.regression import Regression
from pymc_sparsevb.selection.hyperpriors import draw_rates
from pymc_sparsevb.selection.problem import Draws

LARGEST_EXPONENT = 300.0


def posterior_arrays(
    regression: Regression,
    effects: Draws,
    names: list[str],
    shape: tuple[int, int],
    rng: np.random.Generator,
    pool: Executor,
) -> dict[str, Array]:
    """The named variables, with leading axes `shape` = (chains, draws)."""
    design, priors, size = regression.design, regression.priors, shape[0] * shape[1]
    coordinates = effects.scales.reshape(size, len(regression.scales))
    # A spike is a column of its own in the problem, and the same coefficient here.
    state = (effects.column >= len(design.slab)).astype(np.intp)
    column = np.append(np.arange(len(design.slab)), design.spiked)[effects.column]

    indicators = np.zeros((size, len(priors.probability)), np.int64)
    switched_on = (design.indicator[column] != ABSENT) & (state == 0)
    indicators[effects.draw[switched_on], design.indicator[column[switched_on]]] = 1
    arrays = _complete_indicators(regression, indicators, rng)

    # Whatever the data don't reach is a draw from its prior, masked-out coefficients included.
    slabs = _prior_slabs(regression, indicators, coordinates, shape[0], rng, pool)
    scale = design.scale[state, column]
    for powers, coordinate in zip(regression.scales.values(), coordinates.T, strict=True):
        scale = scale * _exp(powers.design[state, column] * coordinate[effects.draw])
    slabs[effects.draw, design.slab[column]] = (
        effects.effect - design.shift[state, column]
    ) / scale

    for variable, coordinate in zip(regression.scales, coordinates.T, strict=True):
        arrays[variable.name] = variable.value(coordinate).reshape(size, *[1] * variable.draw.ndim)
    wanted = [name for name in names if name in regression.graph.derived]
    arrays |= compute_deterministics(regression, wanted, indicators, slabs, arrays, rng)
    for variables, table in ((priors.indicators, indicators), (priors.slabs, slabs)):
        for free in variables:
            arrays[free.name] = table[:, free.entries].reshape(size, *free.shape)
    return {name: arrays[name].reshape(*shape, *arrays[name].shape[1:]) for name in names}


def _complete_indicators(
    regression: Regression, indicators: Array, rng: np.random.Generator
) -> dict[str, Array]:
    """Draw the inclusion probabilities, and in place the indicators that switch no column."""
    size, sources = len(indicators), regression.sources
    used = np.isin(np.arange(len(sources)), regression.design.indicator)
    chances, arrays = regression.priors.probability[~used], {}
    if regression.rates:
        parameters = np.hstack([rate.parameters for rate in regression.rates])
        counted, ones = used & (sources != ABSENT), np.zeros((parameters.shape[1], size))
        for entry in np.unique(sources[counted]):
            ones[entry] = indicators[:, counted & (sources == entry)].sum(axis=1)
        totals = np.bincount(sources[counted], minlength=len(ones))
        values = draw_rates(parameters, ones.T, totals - ones.T, rng)
        chances = np.where(sources[~used] == ABSENT, chances, values[:, sources[~used]])
        edges = np.cumsum([len(rate.mean) for rate in regression.rates])[:-1]
        for rate, piece in zip(regression.rates, np.split(values, edges, axis=1), strict=True):
            arrays[rate.name] = piece.reshape(size, *rate.shape)
    indicators[:, ~used] = rng.random((size, (~used).sum())) < chances
    return arrays


def _prior_slabs(
    regression: Regression,
    indicators: Array,
    coordinates: Floats,
    chains: int,
    rng: np.random.Generator,
    pool: Executor,
) -> Floats:
    priors, size = regression.priors, len(indicators)
    slabs = np.empty((size, priors.sd.shape[1]))
    # A flat prior has no draws. Its coefficient is left out only under a criterion such as BIC.
    sds = np.where(np.isinf(priors.sd), 0.0, priors.sd)

    def draw(rows: slice, generator: np.random.Generator) -> None:
        def now(table: Floats) -> Floats:
            if (priors.switch == ABSENT).all():
                return table[0]
            return np.where(indicators[rows][:, priors.switch] == 1, table[0], table[1])

        chain = generator.standard_normal(out=slabs[rows])
        chain *= now(sds)
        for powers, coordinate in zip(regression.scales.values(), coordinates.T, strict=True):
            if powers.prior.any():
                chain *= _exp(now(powers.prior) * coordinate[rows, None])
        if priors.mean.any():
            chain += now(priors.mean)

    each = size // chains
    list(
        pool.map(draw, [slice(k * each, (k + 1) * each) for k in range(chains)], rng.spawn(chains))
    )
    return slabs


def _exp(exponents: Floats) -> Floats:
    return np.exp(np.clip(exponents, -LARGEST_EXPONENT, LARGEST_EXPONENT))
