"""The compiled move between two modes of the posterior, however far apart they are.

It flips every column in which the modes differ. It carries each scale's coordinate from its place
in one mode to the like place in the other, u' = u_b + (u - u_a) s_b / s_a. Sites that suit one mode
fit another badly, so each end has a Gaussian of its own, effects = mean + root z. The columns that
are in at both ends keep their standard scores z, and those that enter draw theirs. With

    w = the exact posterior density / that Gaussian's density,

the move is accepted with probability w' / w, times the Jacobian of the scales and the ratio of the
rates at which the two directions are tried.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Indices
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.families.tables import log_likelihood
from pymc_sparsevb.selection.linear.updates import SPARE, admit, copy_members, regress
from pymc_sparsevb.selection.mcmc.kernel.flips import prior_log_odds
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import predict
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import (
    Scales,
    follow_coordinates,
    log_density_of_scales,
    refit_members,
)
from pymc_sparsevb.selection.mcmc.kernel.state import Crossings, Schedule, State, Target

# A state counts as in a mode if at most this share of the columns to flip are otherwise. Flipping
# them all keeps that share, so the way back is always open.
MOST_MISMATCH = 0.25


@helper
def cross(
    target: Target,
    state: State,
    scales: Scales | None,
    crossings: Crossings,
    schedule: Schedule,
    pooled: int,
    rng: np.random.Generator,
) -> int:
    """Give each pair of modes its turn. Takes the pool's size, and returns its new one."""
    members, included, scores = state.members, state.included, state.member_work[2]
    for pair in range(len(crossings.rates)):
        uniform, rates = rng.random(), crossings.rates[pair]
        if uniform >= rates[0] + rates[1]:
            continue
        side = 0 if uniform < rates[0] else 1
        source, destination = crossings.ends[pair, side], crossings.ends[pair, 1 - side]
        flips = crossings.flips[crossings.starts[pair] : crossings.starts[pair + 1]]
        log_odds, mismatches, change = math.log(rates[1 - side] / rates[side]), 0, 0
        for j in flips:
            sign = 1 - 2 * included[j]
            log_odds += sign * prior_log_odds(target, j)
            change += sign * target.pooled[j]
            mismatches += included[j] != crossings.models[source, j]
        has_room = members.size[0] + len(flips) + SPARE <= len(members.indices)
        if mismatches > MOST_MISMATCH * len(flips) or not has_room:
            continue
        log_odds += target.pool_prior[pooled + change] - target.pool_prior[pooled]

        for position in range(members.size[0]):
            state.effects[members.indices[position]] = members.effects[position]
        shared = _fit(_with_sites(target, crossings, source), state, schedule, flips)
        _standardise(state)
        log_odds -= _log_weight(target, state)

        if scales is not None:
            log_odds -= log_density_of_scales(scales, len(state.base))
            for k in range(len(scales.coordinates)):
                ratio = crossings.spreads[destination, k] / crossings.spreads[source, k]
                scales.previous[k] = scales.coordinates[k]
                distance = scales.coordinates[k] - crossings.coordinates[source, k]
                scales.coordinates[k] = crossings.coordinates[destination, k] + ratio * distance
                log_odds += math.log(ratio)
            follow_coordinates(target, state, scales, schedule.loose_columns)
            log_odds += log_density_of_scales(scales, len(state.base))
        for j in flips:
            included[j] = not included[j]
        _fit(_with_sites(target, crossings, destination), state, schedule, flips)
        for position in range(shared, members.size[0]):
            scores[position] = rng.standard_normal()
        for position in range(members.size[0]):
            for k in range(position, members.size[0]):
                members.effects[position] += members.root[position, k] * scores[k]

        if rng.random() < math.exp(log_odds + _log_weight(target, state)):
            for j in flips:
                state.effects[j] = 0.0
            for position in range(members.size[0]):
                state.effects[members.indices[position]] = members.effects[position]
            refit_members(target, state)
            pooled += change
            continue
        for j in flips:
            included[j] = not included[j]
        if scales is not None:
            for k in range(len(scales.coordinates)):
                scales.coordinates[k] = scales.previous[k]
            follow_coordinates(target, state, scales, schedule.loose_columns)
        copy_members(state.accepted, members)
    return pooled


@macro
def _with_sites(target: Target, crossings: Crossings, mode: int) -> Target:
    """Exact sites suit every mode, and they alone follow the noise."""
    return Target(
        target.columns,
        target.rows,
        target.is_exact,
        target.precision,
        target.pull,
        target.entry_log_odds,
        target.weights if target.is_exact else crossings.weights[mode],
        target.shifts if target.is_exact else crossings.shifts[mode],
        target.squared_norms if target.is_exact else crossings.squared_norms[mode],
        target.pooled,
        target.pool_prior,
    )


@helper
def _fit(target: Target, state: State, schedule: Schedule, flips: Indices) -> int:
    """Make the members anew, at their mean and with an upper-triangular root.

    Those that aren't among the increasing `flips` come first, and their number is returned.
    """
    members, next_flip, count = state.members, 0, 0
    for j in range(len(state.included)):
        if next_flip < len(flips) and flips[next_flip] == j:
            next_flip += 1
        elif state.included[j] and not schedule.loose[j]:
            members.indices[count], count = j, count + 1
    shared = count
    for j in flips:
        members.indices[count] = j
        count += state.included[j]
    members.size[0] = 0
    for position in range(count):
        pivot, score = regress(target, state, members.indices[position])
        admit(state, members.indices[position], pivot, score, 0.0)
    return shared


@macro
def _standardise(state: State) -> None:
    """Give the members state.effects, and solve for their standard scores in member_work[2]."""
    members, scores = state.members, state.member_work[2]
    for position in range(members.size[0] - 1, -1, -1):
        members.effects[position] = state.effects[members.indices[position]]
        distance = members.effects[position] - members.mean[position]
        for k in range(position + 1, members.size[0]):
            distance -= members.root[position, k] * scores[k]
        scores[position] = distance / members.root[position, position]


@helper
def _log_weight(target: Target, state: State) -> float:
    """log w, but for the priors of the indicators and the scales."""
    members, scores = state.members, state.member_work[2]
    predict(target, state)
    total = log_likelihood(target.rows, state.row_work[0])
    for position in range(members.size[0]):
        j = members.indices[position]
        precision = target.precision[j]
        distance = members.effects[position] - target.pull[j] / precision
        total += (math.log(precision) - precision * distance**2 + scores[position] ** 2) / 2
        total += math.log(members.root[position, position])
    return total
