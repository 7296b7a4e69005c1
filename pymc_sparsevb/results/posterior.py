"""Draws of the effects, as draws of the user's own variables."""

from contextlib import suppress
from math import prod

import numpy as np

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.reading.affine.forms import ABSENT
from pymc_sparsevb.reading.regression.deterministics import compute_deterministics
from pymc_sparsevb.reading.regression.priors import OFF, ON
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.reading.regression.scale_tables import scale_values
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.problem.beta_binomial import draw_rates
from pymc_sparsevb.selection.problem.posterior import Draws
from pymc_sparsevb.selection.problem.tails import draw_locals

LARGEST_EXPONENT = 300.0  # keeps a scale, and its square, finite
ENTRIES_AT_ONCE = 25_000_000  # which is 200 MB
PIECES = 4  # of the prior draws, each with its own generator


def draw_sizes(regression: Regression, names: list[str]) -> dict[str, int]:
    """The entries in one draw of each named variable."""
    priors, rng = regression.priors, np.random.default_rng(0)
    shapes = {each.name: each.shape for each in (*priors.indicators, *priors.slabs)}
    hyper = {rate.name: rate.mean.reshape(1, *rate.shape) for rate in regression.rates}
    hyper |= _scale_arrays(regression, np.zeros((1, len(regression.scales))))
    wanted = [name for name in names if name in regression.graph.derived]
    examples = dict(hyper)
    # A Deterministic that has no value for the full model, such as the largest of the excluded
    # coefficients, counts as one entry.
    with np.errstate(all="ignore"), suppress(ValueError, IndexError):
        full = np.ones((1, len(priors.probability)), int), np.ones((1, len(priors.switch)))
        examples |= compute_deterministics(regression, wanted, *full, hyper, rng)
    shapes |= {name: array.shape for name, array in examples.items()}
    return {name: prod(shapes.get(name, ())) for name in names}


def posterior_arrays(
    regression: Regression,
    effects: Draws,
    names: list[str],
    shape: tuple[int, int],
    rng: np.random.Generator,
    mapper: Mapper,
) -> dict[str, Array]:
    """The named variables, with leading axes `shape` = (chains, draws)."""
    size, arrays = prod(shape), {}
    if regression.cutpoint_shift is not None:
        effects = regression.cutpoint_shift.undo(effects)
    # In pieces, so that a variable which isn't stored is never whole in memory.
    step = max(ENTRIES_AT_ONCE // len(regression.priors.switch), 1)
    step = size if set(regression.graph.free) <= set(names) else step
    for start in range(0, size, step):
        count = min(step, size - start)
        own = (effects.draw >= start) & (effects.draw < start + count)
        scales = effects.log_scales.reshape(size, len(regression.scales))[start : start + count]
        piece = Draws(effects.draw[own] - start, effects.column[own], effects.effect[own], scales)
        for name, array in _variables(regression, piece, names, count, rng, mapper).items():
            if count == size:
                arrays[name] = array
                continue
            if not start:
                arrays[name] = np.empty((size, *array.shape[1:]), array.dtype)
            arrays[name][start : start + count] = array
    return {name: array.reshape(*shape, *array.shape[1:]) for name, array in arrays.items()}


def _variables(
    regression: Regression,
    effects: Draws,
    names: list[str],
    size: int,
    rng: np.random.Generator,
    mapper: Mapper,
) -> dict[str, Array]:
    design, priors = regression.design, regression.priors
    log_scales = effects.log_scales
    # A spike is a column of its own in the problem, and the same coefficient here.
    column = effects.fold_spikes(regression.problem).column
    state = (regression.problem.groups.is_spike[effects.column] != regression.inverted[column]) * 1

    indicators = np.zeros((size, len(priors.probability)), np.int64)
    switched_on = (design.indicator[column] != ABSENT) & (state == ON)
    indicators[effects.draw[switched_on], design.indicator[column[switched_on]]] = 1
    arrays = _complete_indicators(regression, indicators, rng)

    # Whatever the data don't reach is a draw from its prior, masked-out coefficients included.
    slabs = _prior_slabs(regression, indicators, log_scales, rng, mapper)
    scale = design.scale[state, column]
    for powers, log_scale in zip(regression.scales.values(), log_scales.T, strict=True):
        scale = scale * _exp(powers.design[state, column] * log_scale[effects.draw])
    slabs[effects.draw, design.entries[state, column]] = (
        effects.effect - design.shift[state, column]
    ) / scale

    arrays |= _scale_arrays(regression, log_scales)
    wanted = [name for name in names if name in regression.graph.derived]
    arrays |= compute_deterministics(regression, wanted, indicators, slabs, arrays, rng)
    for variables, table in ((priors.indicators, indicators), (priors.slabs, slabs)):
        for free in variables:
            arrays[free.name] = table[:, free.entries].reshape(size, *free.shape)
    return {name: arrays[name] for name in names}


def _scale_arrays(regression: Regression, log_scales: Floats) -> dict[str, Array]:
    values = scale_values(list(regression.scales), log_scales)
    return {scale.name: values[scale.draw] for scale in regression.scales}


def _complete_indicators(
    regression: Regression, indicators: Array, rng: np.random.Generator
) -> dict[str, Array]:
    """Draw the inclusion probabilities, and in place the indicators that switch no column."""
    size, sources = len(indicators), regression.sources
    used = np.isin(np.arange(len(sources)), regression.design.indicator)
    probabilities, arrays = regression.priors.probability[~used], {}
    if regression.rates:
        parameters = np.hstack([rate.parameters for rate in regression.rates])
        counted, ones = used & (sources != ABSENT), np.zeros((parameters.shape[1], size))
        for entry in np.unique(sources[counted]):
            ones[entry] = indicators[:, counted & (sources == entry)].sum(axis=1)
        totals = np.tile(np.bincount(sources[counted], minlength=len(ones)), (size, 1))
        if (children := regression.children) is not None:
            # For some values of its parents, a child has another probability than its rate.
            own = sources[children.entries][:, None] == np.arange(len(ones))
            elsewhere = ~children.look_up(children.has_rate, indicators)
            totals -= 1 * elsewhere @ own
            ones -= (elsewhere * indicators[:, children.entries] @ own).T
        values = draw_rates(parameters, ones.T, totals - ones.T, rng)
        probabilities = np.where(sources[~used] == ABSENT, probabilities, values[:, sources[~used]])
        edges = np.cumsum([len(rate.mean) for rate in regression.rates])[:-1]
        for rate, piece in zip(regression.rates, np.split(values, edges, axis=1), strict=True):
            arrays[rate.name] = piece.reshape(size, *rate.shape)
    indicators[:, ~used] = rng.random((size, (~used).sum())) < probabilities
    if (children := regression.children) is not None:
        # Where its parents allow a product, it is its own indicator.
        has_own = children.replaced != ABSENT
        is_allowed = children.look_up(children.probabilities, indicators)[:, has_own] > 0
        own, products = children.replaced[has_own], indicators[:, children.entries[has_own]]
        indicators[:, own] = np.where(is_allowed, products, indicators[:, own])
    return arrays


def _prior_slabs(
    regression: Regression,
    indicators: Array,
    log_scales: Floats,
    rng: np.random.Generator,
    mapper: Mapper,
) -> Floats:
    priors, size = regression.priors, len(indicators)
    slabs = np.empty((size, priors.sd.shape[1]))
    # A flat prior has no draws. Its coefficient is left out only under a criterion such as BIC.
    sds = np.where(np.isinf(priors.sd), 0.0, priors.sd)

    def draw(rows: slice, generator: np.random.Generator) -> None:
        def now(table: Floats) -> Floats:
            if (priors.switch == ABSENT).all():
                return table[ON]
            return np.where(indicators[rows][:, priors.switch] == 1, table[ON], table[OFF])

        chain = generator.standard_normal(out=slabs[rows])
        chain *= now(sds)
        if (heavy := np.isfinite(priors.tails)).any():
            chain[:, heavy] *= np.sqrt(draw_locals(priors.tails[heavy], len(chain), generator))
        for powers, log_scale in zip(regression.scales.values(), log_scales.T, strict=True):
            if powers.prior.any():
                chain *= _exp(now(powers.prior) * log_scale[rows, None])
        if priors.mean.any():
            chain += now(priors.mean)

    each = -(-size // PIECES)
    list(mapper(draw, [slice(k * each, (k + 1) * each) for k in range(PIECES)], rng.spawn(PIECES)))
    return slabs


def _exp(exponents: Floats) -> Floats:
    return np.exp(np.clip(exponents, -LARGEST_EXPONENT, LARGEST_EXPONENT))
