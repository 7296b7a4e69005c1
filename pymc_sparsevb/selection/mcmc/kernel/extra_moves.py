"""Compiled moves of a family's own parameters, and of the local variances of heavy-tailed slabs."""

import math

import numpy as np

from pymc_sparsevb.arrays import Indices
from pymc_sparsevb.compiled import helper
from pymc_sparsevb.selection.linear.updates import (
    FORCE,
    KICK,
    PREDICTOR,
    WHITENED,
    colour,
    copy_effects,
    project,
    whiten,
)
from pymc_sparsevb.selection.mcmc.kernel.density import exact_log_likelihood, prior_correction
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import predict
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import (
    ScaleState,
    follow_log_scales,
    log_density_of_scales,
    refit_collapsed,
    widen_slab,
)
from pymc_sparsevb.selection.mcmc.kernel.state import Extras, State, Target
from pymc_sparsevb.selection.problem.tails import draw_local

# In sds. Steps of nearly one length, to either side, mix about twice as fast as Normal ones (Yang
# and Rodriguez, 2013).
STEP_LENGTH, STEP_SPREAD = 2.1, 0.65
# The other steps have a log-uniform length, for a parameter at a bound or in a long tail.
ODD_STEP_SHARE, ODD_STEP_LOGS = 0.15, (-4.0, 2.5)


@helper
def move_parameters(
    extras: Extras | None,
    target: Target,
    state: State,
    scales: ScaleState,
    uncollapsed_columns: Indices,
    rng: np.random.Generator,
) -> None:
    """A Metropolis step along each direction, which takes the collapsed effects along.

    They shift by their regression on the parameters, as a Weibull's intercept must with its shape
    under heavy censoring. That shift depends on nothing that the step changes, so it is symmetric.
    """
    if extras is None:
        return
    directions, shears = extras.parameter_moves
    if not len(directions):
        return
    collapsed, work = state.collapsed, state.column_work
    current = _log_density(target, state, scales)
    for number in range(len(directions)):
        length = STEP_LENGTH + STEP_SPREAD * rng.standard_normal()
        if rng.random() < ODD_STEP_SHARE:
            length = math.exp(rng.uniform(ODD_STEP_LOGS[0], ODD_STEP_LOGS[1]))
        length = math.copysign(length, rng.random() - 0.5)
        for k in range(len(scales.log_scales)):
            scales.previous[k] = scales.log_scales[k]
            scales.log_scales[k] += length * directions[number, k]
        if len(shears):
            project(target.columns, collapsed, shears[number], work[FORCE])
            whiten(collapsed, work[FORCE], work[WHITENED])
            colour(collapsed, work[WHITENED], work[KICK])
            for position in range(collapsed.size[0]):
                collapsed.effects[position] += length * work[KICK, position]
        follow_log_scales(target, state, scales, uncollapsed_columns)
        proposed = _log_density(target, state, scales)
        if rng.random() < math.exp(proposed - current):
            current = proposed
            copy_effects(collapsed, state.accepted)
            continue
        for k in range(len(scales.log_scales)):
            scales.log_scales[k] = scales.previous[k]
        follow_log_scales(target, state, scales, uncollapsed_columns)
        copy_effects(state.accepted, collapsed)
    if not len(shears):
        _store_effects(state)
        refit_collapsed(target, state)


@helper
def redraw_locals(
    extras: Extras | None, target: Target, state: State, rng: np.random.Generator
) -> None:
    """Gibbs's step. It doesn't depend on their last values, so no position needs to hold them."""
    if extras is None:
        return
    if not len(extras.heavy_columns):
        return
    _store_effects(state)
    for k, j in enumerate(extras.heavy_columns):
        last, precision = extras.local_variances[k], target.precision[j]
        score = (state.effects[j] - target.prior_shift[j] / precision) * math.sqrt(precision * last)
        local = draw_local(extras.tails[k], extras.gamma_scales[k], state.included[j], score, rng)
        widen_slab(target, j, math.log(local / last) / 2, last / local)
        extras.local_variances[k] = local
    refit_collapsed(target, state)


@helper
def _store_effects(state: State) -> None:
    for position in range(state.collapsed.size[0]):
        state.effects[state.collapsed.indices[position]] = state.collapsed.effects[position]


@helper
def _log_density(target: Target, state: State, scales: ScaleState) -> float:
    """Of the scales, the collapsed effects and the uncollapsed ones' standard scores."""
    collapsed, predictor = state.collapsed, state.row_work[PREDICTOR]
    predict(target, state)
    total = exact_log_likelihood(target, predictor) + log_density_of_scales(scales, len(predictor))
    for position in range(collapsed.size[0]):
        j = collapsed.indices[position]
        precision = target.precision[j]
        distance = collapsed.effects[position] - target.prior_shift[j] / precision
        total += (math.log(precision) - precision * distance**2) / 2
    return total + prior_correction(target.extras, collapsed, predictor[:0])
