"""Compiled moves of a family's own parameters, and of the local variances of heavy-tailed slabs."""

import math

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.selection.linear.updates import (
    FORCE,
    KICK,
    PREDICTOR,
    PREDICTOR_CHANGE,
    WHITENED,
    colour,
    copy_effects,
    project,
    whiten,
)
from pymc_sparsevb.selection.mcmc.kernel.density import (
    exact_log_likelihood,
    extras_of,
    prior_correction,
)
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import predict
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import (
    ScaleState,
    follow_log_scales,
    log_density_of_scales,
    refit_collapsed,
    widen_slab,
)
from pymc_sparsevb.selection.mcmc.kernel.state import ParameterMoves, State, Target
from pymc_sparsevb.selection.problem.tails import draw_local

DEGREES = 8.0  # of the independent proposal, whose tails must be heavier than the posterior's
# In sds. Steps of nearly one length, to either side, mix about twice as fast as Normal ones (Yang
# and Rodriguez, 2013).
STEP_LENGTH, STEP_SPREAD = 2.1, 0.65
# The other steps have a log-uniform length, for a parameter at a bound or in a long tail.
ODD_STEP_SHARE, ODD_STEP_LOGS = 0.15, (-4.0, 2.5)


@helper
def move_parameters(
    target: Target,
    state: State,
    scales: ScaleState,
    uncollapsed_columns: Indices,
    rng: np.random.Generator,
) -> None:
    """Propose new parameters from their approximation, and then walk along some directions.

    The first is nearly an independent draw where the rows are many. The walks need no good fit.
    """
    extras = extras_of(target)
    moves, steps = extras.parameter_moves, extras.steps
    if not len(steps):
        return
    current = log_density(target, state, scales)
    for turn in range(len(steps) + 1):
        if turn == 0:
            log_odds = _draw_steps(moves, scales.log_scales, steps, rng)
        elif rng.random() < moves.walk_share:
            log_odds, length = 0.0, _walk_length(rng)
            for number in range(len(steps)):
                steps[number] = length * (number == turn - 1)
        else:
            continue
        _take_steps(moves, steps, target, state, scales)
        follow_log_scales(target, state, scales, uncollapsed_columns)
        proposed = log_density(target, state, scales)
        if rng.random() < math.exp(proposed - current + log_odds):
            current = proposed
            copy_effects(state.collapsed, state.accepted)
            continue
        for k in range(len(scales.log_scales)):
            scales.log_scales[k] = scales.previous[k]
        follow_log_scales(target, state, scales, uncollapsed_columns)
        copy_effects(state.accepted, state.collapsed)
    if not len(moves.shears):
        _store_effects(state)
        refit_collapsed(target, state)


@macro
def _draw_steps(
    moves: ParameterMoves, log_scales: Floats, steps: Floats, rng: np.random.Generator
) -> float:
    """The way to a draw from a multivariate t, and the log of Hastings's ratio."""
    width, before, after = math.sqrt(DEGREES / (2 * rng.standard_gamma(DEGREES / 2))), 0.0, 0.0
    for number in range(len(steps)):
        old, new = 0.0, width * rng.standard_normal()
        for k in range(len(log_scales)):
            old += moves.whitening[number, k] * (log_scales[k] - moves.centre[k])
        steps[number], before, after = new - old, before + old * old, after + new * new
    return (DEGREES + len(steps)) / 2 * math.log((DEGREES + after) / (DEGREES + before))


@macro
def _walk_length(rng: np.random.Generator) -> float:
    length = STEP_LENGTH + STEP_SPREAD * rng.standard_normal()
    if rng.random() < ODD_STEP_SHARE:
        length = math.exp(rng.uniform(ODD_STEP_LOGS[0], ODD_STEP_LOGS[1]))
    return math.copysign(length, rng.random() - 0.5)


@macro
def _take_steps(
    moves: ParameterMoves, steps: Floats, target: Target, state: State, scales: ScaleState
) -> None:
    """Move the log scales, and shift the collapsed effects by their regression on them.

    Under heavy censoring, for one, a Weibull's intercept must follow its shape. The shift depends
    on nothing that the move changes, so it is as likely forwards as backwards.
    """
    collapsed, work, change = state.collapsed, state.column_work, state.row_work[PREDICTOR_CHANGE]
    for k in range(len(scales.log_scales)):
        scales.previous[k] = scales.log_scales[k]
        for number in range(len(steps)):
            scales.log_scales[k] += steps[number] * moves.directions[number, k]
    for i in range(len(change)):
        change[i] = 0.0
    for number in range(len(moves.shears)):
        for i in range(len(change) if steps[number] else 0):
            change[i] += steps[number] * moves.shears[number, i]
    project(target.columns, collapsed, change, work[FORCE])
    whiten(collapsed, work[FORCE], work[WHITENED])
    colour(collapsed, work[WHITENED], work[KICK])
    for position in range(collapsed.size[0]):
        collapsed.effects[position] += work[KICK, position]


@helper
def redraw_locals(target: Target, state: State, rng: np.random.Generator) -> None:
    """Gibbs's step. It doesn't depend on their last values, so no position needs to hold them."""
    extras = extras_of(target)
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
def log_density(target: Target, state: State, scales: ScaleState) -> float:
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
