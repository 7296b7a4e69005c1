"""Compiled Metropolis moves of the unknown scales, between the moves of the effects.

Each scale is first updated given the effects, in the centred parametrisation. That alone is slow
where the data say little about the effects, so a slab's scale then moves again with their standard
scores held fixed. This is the interweaving of Yu and Meng (2011).
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.selection.linear.updates import (
    PREDICTOR,
    TRIAL_PREDICTOR,
    add_column,
    copy_collapsed,
    regress,
)
from pymc_sparsevb.selection.mcmc.kernel.density import exact_log_likelihood, follow_parameters
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import predict
from pymc_sparsevb.selection.mcmc.kernel.state import State, Target
from pymc_sparsevb.selection.problem.scales import LARGEST_LOG_SCALE, NOISE

CENTRED_STEPS = 6  # they never touch the data, so several cost next to nothing
RANDOM_WALK_FACTOR = 2.4  # times the sd: the best step in one dimension (Gelman and others, 1996)
LEAST_INFORMATION = 0.5  # keeps that step finite under an improper prior
# One step in this many has a log-uniform length, for the far tails of a vague prior.
LONG_STEP_EVERY, LONG_STEP_LOGS = 3, (-4, 7)
NON_CENTRED_STEP_LOGS = (-3, 1)  # nothing cheap tells its best length, so it too is log-uniform

# The rows of `ScaleState.work`, each with an entry for every class. Given the effects, a class has
# COUNTS Normal observations, whose standard scores have the sum of squares SQUARES. A proposal
# would add CHANGES to its log multiplier, after the cap has taken EXCESS off that.
# PRECISION_FACTORS is exp(-2 CHANGES).
COUNTS, SQUARES, CHANGES, EXCESS, PRECISION_FACTORS = range(5)


class ScaleState(NamedTuple):
    """The log scales, their tabulated priors, and the classes of columns that they multiply."""

    log_scales: Floats
    grid_starts: Floats
    grid_steps: Floats
    densities: Floats
    tail_slopes: Floats
    prior_precisions: Floats
    free: Indices  # the scales that the family doesn't depend on, which are moved here
    previous: Floats  # room for the log scales, while a move is tried
    classes: Indices  # of each column
    powers: Floats  # by class and scale
    applied: Floats  # the log of each class's multiplier, as the target now has it
    work: Floats
    included: Indices  # room for the included columns


@helper
def rescale(
    target: Target,
    state: State,
    scales: ScaleState,
    uncollapsed_columns: Indices,
    rng: np.random.Generator,
) -> None:
    """Move the scales, and bring the target and the collapsed columns to their new values."""
    collapsed, effects, included = state.collapsed, state.effects, scales.included
    count = collapsed.size[0]
    for position in range(count):
        included[position] = collapsed.indices[position]
        effects[included[position]] = collapsed.effects[position]
    for j in uncollapsed_columns:
        if state.included[j]:
            included[count], count = j, count + 1
    predict(target, state)
    current = exact_log_likelihood(target, state.row_work[PREDICTOR])
    current = _move_centred(target, state, scales, included[:count], current, rng)
    _move_non_centred(target, state, scales, included[:count], current, rng)
    refit_collapsed(target, state)


@macro
def _move_centred(
    target: Target,
    state: State,
    scales: ScaleState,
    included: Indices,
    current: float,
    rng: np.random.Generator,
) -> float:
    """Given the effects. Takes the log-likelihood, and returns it at the new noise."""
    counts, squares = scales.work[COUNTS], scales.work[SQUARES]
    for scale_class in range(len(counts)):
        counts[scale_class] = squares[scale_class] = 0.0
    for j in included:
        weighted_gap = state.effects[j] * target.precision[j] - target.prior_shift[j]
        counts[scales.classes[j]] += 1
        squares[scales.classes[j]] += weighted_gap**2 / target.precision[j]
    counts[NOISE], squares[NOISE] = len(state.base), -2 * current

    for scale in scales.free:
        information = max(scales.prior_precisions[scale], LEAST_INFORMATION)
        for scale_class in range(len(counts)):
            information += 2 * counts[scale_class] * scales.powers[scale_class, scale] ** 2
        log_density = _log_density(scales, scale, scales.log_scales[scale])
        for attempt in range(CENTRED_STEPS):
            length = RANDOM_WALK_FACTOR / math.sqrt(information)
            if attempt % LONG_STEP_EVERY == 0:
                length = _log_uniform(LONG_STEP_LOGS, rng)
            proposal = scales.log_scales[scale] + length * rng.standard_normal()
            proposed = _log_density(scales, scale, proposal)
            if rng.random() < math.exp(proposed - log_density):
                scales.log_scales[scale], log_density = proposal, proposed
    _changes(scales, 0, scales.log_scales[0])
    _apply(target, scales)
    return current * math.exp(-2 * scales.work[CHANGES, NOISE])


@macro
def _move_non_centred(
    target: Target,
    state: State,
    scales: ScaleState,
    included: Indices,
    current: float,
    rng: np.random.Generator,
) -> None:
    """Each slab's scale, with its effects. `included` has the collapsed columns first."""
    predictor, trial = state.row_work[PREDICTOR], state.row_work[TRIAL_PREDICTOR]
    for scale in scales.free:
        if scales.powers[NOISE, scale] != 0:
            continue
        now = scales.log_scales[scale]
        proposal = now + _log_uniform(NON_CENTRED_STEP_LOGS, rng) * rng.standard_normal()
        _changes(scales, scale, proposal)
        for i in range(len(trial)):
            trial[i] = predictor[i]
        for j in included:
            step = _rescaled_step(target, scales, j, state.effects[j])
            for i in range(len(trial)):
                trial[i] += step * target.columns[j, i]
        proposed = exact_log_likelihood(target, trial)
        log_odds = _log_prior(scales, scale, proposal) - _log_prior(scales, scale, now)
        if rng.random() < math.exp(log_odds + proposed - current):
            for position in range(len(included)):
                j = included[position]
                step = _rescaled_step(target, scales, j, state.effects[j])
                state.effects[j] += step
                for i in range(len(trial) if position >= state.collapsed.size[0] else 0):
                    state.base[i] += step * target.columns[j, i]
            for i in range(len(trial)):
                predictor[i] = trial[i]
            scales.log_scales[scale], current = proposal, proposed
            _apply(target, scales)


@macro
def _log_uniform(logs: tuple[int, int], rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(logs[0], logs[1]))


@helper
def refit_collapsed(target: Target, state: State) -> None:
    """Fit the collapsed columns again under the target as it now is, at state.effects."""
    collapsed, count = state.collapsed, state.collapsed.size[0]
    collapsed.size[0] = 0
    for position in range(count):
        pivot, score = regress(target, state, collapsed.indices[position])
        add_column(state, collapsed.indices[position], pivot, score, 0.0)
    for position in range(count):
        collapsed.effects[position] = state.effects[collapsed.indices[position]]
    copy_collapsed(collapsed, state.accepted)


@helper
def follow_log_scales(
    target: Target, state: State, scales: ScaleState, uncollapsed_columns: Indices
) -> None:
    """Bring the target to the log scales. The uncollapsed effects keep their standard scores."""
    if not len(scales.log_scales):
        return
    follow_parameters(target.extras)
    _changes(scales, 0, scales.log_scales[0])
    for j in uncollapsed_columns:
        if state.included[j] and scales.work[CHANGES, scales.classes[j]]:
            step = _rescaled_step(target, scales, j, state.effects[j])
            state.effects[j] += step
            for i in range(len(state.base)):
                state.base[i] += step * target.columns[j, i]
    _apply(target, scales)


@helper
def log_density_of_scales(scales: ScaleState, n_rows: int) -> float:
    """The scales' log prior, and the noise's part in the likelihood's normalising constant."""
    total = -n_rows * scales.applied[NOISE]
    for scale in range(len(scales.log_scales)):
        total += _log_prior(scales, scale, scales.log_scales[scale])
    return total


@macro
def _rescaled_step(target: Target, scales: ScaleState, column: int, effect: float) -> float:
    """How far an effect must move to keep its standard score under the proposed change."""
    distance = effect - target.prior_shift[column] / target.precision[column]
    return distance * math.expm1(scales.work[CHANGES, scales.classes[column]])


@helper
def _log_prior(scales: ScaleState, scale: int, log_scale: float) -> float:
    """Interpolated on the grid, and continued in a straight line beyond it."""
    densities = scales.densities[scale]
    start, step = scales.grid_starts[scale], scales.grid_steps[scale]
    position, last = (log_scale - start) / step, len(densities) - 1
    if position < 0:
        return densities[0] + scales.tail_slopes[scale, 0] * position * step
    if position > last:
        return densities[last] - scales.tail_slopes[scale, 1] * (position - last) * step
    cell = min(int(position), last - 1)
    return densities[cell] + (position - cell) * (densities[cell + 1] - densities[cell])


@helper
def _changes(scales: ScaleState, scale: int, log_scale: float) -> None:
    """Fill the rows CHANGES and EXCESS, for a proposal that gives one scale this value."""
    for scale_class in range(len(scales.powers)):
        total = 0.0
        for other in range(len(scales.log_scales)):
            total += scales.powers[scale_class, other] * (
                log_scale if other == scale else scales.log_scales[other]
            )
        scales.work[EXCESS, scale_class] = max(total - LARGEST_LOG_SCALE, 0.0)
        scales.work[CHANGES, scale_class] = (
            min(max(total, -LARGEST_LOG_SCALE), LARGEST_LOG_SCALE) - scales.applied[scale_class]
        )


@helper
def _log_density(scales: ScaleState, scale: int, log_scale: float) -> float:
    """The log density of one log scale, given the effects and the other scales."""
    _changes(scales, scale, log_scale)
    total = _log_prior(scales, scale, log_scale)
    for scale_class in range(len(scales.powers)):
        change = scales.work[CHANGES, scale_class]
        total -= scales.work[COUNTS, scale_class] * scales.work[EXCESS, scale_class]
        if change != 0:
            total -= (
                scales.work[COUNTS, scale_class] * change
                + scales.work[SQUARES, scale_class] * math.expm1(-2 * change) / 2
            )
    return total


@helper
def _apply(target: Target, scales: ScaleState) -> None:
    """Carry out the CHANGES in the target's priors, its sites and its likelihood."""
    changes, factors = scales.work[CHANGES], scales.work[PRECISION_FACTORS]
    for scale_class in range(len(changes)):
        scales.applied[scale_class] += changes[scale_class]
        factors[scale_class] = math.exp(-2 * changes[scale_class])
    for j in range(len(scales.classes)):
        scale_class = scales.classes[j]
        if changes[scale_class]:
            widen_slab(target, j, changes[scale_class], factors[scale_class])
        target.squared_norms[j] *= factors[NOISE]
    for i in range(len(target.weights) if changes[NOISE] else 0):
        target.rows.counts[i] *= factors[NOISE]
        target.weights[i] *= factors[NOISE]
        target.shifts[i] *= factors[NOISE]


@macro
def widen_slab(target: Target, column: int, log_change: float, factor: float) -> None:
    """Add to the log of a slab's sd. `factor` is exp(-2 log_change)."""
    shift = target.prior_shift[column]
    squared_mean = shift**2 / target.precision[column] if shift else 0.0
    target.entry_log_odds[column] -= log_change + squared_mean * (factor - 1) / 2
    target.precision[column] *= factor
    target.prior_shift[column] *= factor
