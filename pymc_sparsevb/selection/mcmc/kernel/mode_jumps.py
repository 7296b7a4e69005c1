"""The compiled jump between two modes of the posterior, however far apart they are.

It flips every column in which the modes differ. It carries each log scale from its place in one
mode to the like place in the other, u' = u_b + (u - u_a) s_b / s_a. Sites that suit one mode fit
another badly, so each end has a Gaussian of its own, effects = mean + root z. The columns that are
in at both ends keep their standard scores z, and those that enter draw theirs. With

    w = the exact posterior density / that Gaussian's density,

the jump is accepted with probability w' / w, times the Jacobian of the scales and the ratio of the
rates at which the two directions are proposed.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Indices
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.selection.linear.updates import (
    PREDICTOR,
    SCORES,
    SPARE,
    add_column,
    copy_collapsed,
    regress,
)
from pymc_sparsevb.selection.mcmc.kernel.density import exact_log_likelihood, prior_correction
from pymc_sparsevb.selection.mcmc.kernel.flips import prior_log_odds
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import predict
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import (
    ScaleState,
    follow_log_scales,
    log_density_of_scales,
    refit_collapsed,
)
from pymc_sparsevb.selection.mcmc.kernel.state import ModeJumps, Schedule, State, Target
from pymc_sparsevb.selection.problem.dependence import coupling_log_odds

# A state counts as in a mode if at most this share of the columns to flip are otherwise. Flipping
# them all keeps that share, so the way back is always open.
MOST_MISMATCH = 0.25


@helper
def jump_between_modes(
    target: Target,
    state: State,
    scales: ScaleState | None,
    mode_jumps: ModeJumps,
    schedule: Schedule,
    count: int,
    rng: np.random.Generator,
) -> int:
    """Give each pair of modes its turn.

    Takes the count of `Dependence`, and returns the new one.
    """
    collapsed, included, scores = state.collapsed, state.included, state.column_work[SCORES]
    for pair in range(len(mode_jumps.rates)):
        uniform, rates = rng.random(), mode_jumps.rates[pair]
        if uniform >= rates[0] + rates[1]:
            continue
        side = 0 if uniform < rates[0] else 1
        source, destination = mode_jumps.ends[pair, side], mode_jumps.ends[pair, 1 - side]
        flips = mode_jumps.flips[mode_jumps.starts[pair] : mode_jumps.starts[pair + 1]]
        log_odds, mismatches = math.log(rates[1 - side] / rates[side]), 0
        for j in flips:
            sign = 1 - 2 * included[j]
            log_odds += sign * prior_log_odds(target, j)
            mismatches += included[j] != mode_jumps.models[source, j]
        has_room = collapsed.size[0] + len(flips) + SPARE <= len(collapsed.indices)
        if mismatches > MOST_MISMATCH * len(flips) or not has_room:
            continue
        of_prior, new_count = coupling_log_odds(target.dependence, included, flips, count)
        log_odds += of_prior

        for position in range(collapsed.size[0]):
            state.effects[collapsed.indices[position]] = collapsed.effects[position]
        shared = _fit(_with_sites(target, mode_jumps, source), state, schedule, flips)
        _standardise(state)
        log_odds -= _log_weight(target, state)

        if scales is not None:
            log_odds -= log_density_of_scales(scales, len(state.base))
            for k in range(len(scales.log_scales)):
                ratio = mode_jumps.spreads[destination, k] / mode_jumps.spreads[source, k]
                scales.previous[k] = scales.log_scales[k]
                distance = scales.log_scales[k] - mode_jumps.log_scales[source, k]
                scales.log_scales[k] = mode_jumps.log_scales[destination, k] + ratio * distance
                log_odds += math.log(ratio)
            follow_log_scales(target, state, scales, schedule.uncollapsed_columns)
            log_odds += log_density_of_scales(scales, len(state.base))
        for j in flips:
            included[j] = not included[j]
        _fit(_with_sites(target, mode_jumps, destination), state, schedule, flips)
        for position in range(shared, collapsed.size[0]):
            scores[position] = rng.standard_normal()
        for position in range(collapsed.size[0]):
            for k in range(position, collapsed.size[0]):
                collapsed.effects[position] += collapsed.root[position, k] * scores[k]

        if rng.random() < math.exp(log_odds + _log_weight(target, state)):
            for j in flips:
                state.effects[j] = 0.0
            for position in range(collapsed.size[0]):
                state.effects[collapsed.indices[position]] = collapsed.effects[position]
            refit_collapsed(target, state)
            count = new_count
            continue
        for j in flips:
            included[j] = not included[j]
        if scales is not None:
            for k in range(len(scales.log_scales)):
                scales.log_scales[k] = scales.previous[k]
            follow_log_scales(target, state, scales, schedule.uncollapsed_columns)
        copy_collapsed(state.accepted, collapsed)
    return count


@macro
def _with_sites(target: Target, mode_jumps: ModeJumps, mode: int) -> Target:
    """The target with a mode's own sites. Exact sites suit every mode, and follow the noise."""
    return Target(
        target.columns,
        target.rows,
        target.is_exact,
        target.precision,
        target.prior_shift,
        target.entry_log_odds,
        target.weights if target.is_exact else mode_jumps.weights[mode],
        target.shifts if target.is_exact else mode_jumps.shifts[mode],
        target.squared_norms if target.is_exact else mode_jumps.squared_norms[mode],
        target.dependence,
        target.extras,
    )


@helper
def _fit(target: Target, state: State, schedule: Schedule, flips: Indices) -> int:
    """Collapse the included columns anew, at their mean and with an upper-triangular root.

    Those that aren't among the increasing `flips` come first, and their number is returned.
    """
    collapsed, next_flip, count = state.collapsed, 0, 0
    for j in range(len(state.included)):
        if next_flip < len(flips) and flips[next_flip] == j:
            next_flip += 1
        elif state.included[j] and not schedule.uncollapsed[j]:
            collapsed.indices[count], count = j, count + 1
    shared = count
    for j in flips:
        collapsed.indices[count] = j
        count += state.included[j]
    collapsed.size[0] = 0
    for position in range(count):
        pivot, score = regress(target, state, collapsed.indices[position])
        add_column(state, collapsed.indices[position], pivot, score, 0.0)
    return shared


@macro
def _standardise(state: State) -> None:
    """Give the collapsed columns state.effects, and solve for their standard scores."""
    collapsed, scores = state.collapsed, state.column_work[SCORES]
    for position in range(collapsed.size[0] - 1, -1, -1):
        collapsed.effects[position] = state.effects[collapsed.indices[position]]
        distance = collapsed.effects[position] - collapsed.mean[position]
        for k in range(position + 1, collapsed.size[0]):
            distance -= collapsed.root[position, k] * scores[k]
        scores[position] = distance / collapsed.root[position, position]


@helper
def _log_weight(target: Target, state: State) -> float:
    """log w, without the priors of the indicators and the scales."""
    collapsed, scores = state.collapsed, state.column_work[SCORES]
    predict(target, state)
    total = exact_log_likelihood(target, state.row_work[PREDICTOR])
    total += prior_correction(target.extras, collapsed, scores[:0])
    for position in range(collapsed.size[0]):
        j = collapsed.indices[position]
        precision = target.precision[j]
        distance = collapsed.effects[position] - target.prior_shift[j] / precision
        total += (math.log(precision) - precision * distance**2 + scores[position] ** 2) / 2
        total += math.log(collapsed.root[position, position])
    return total
