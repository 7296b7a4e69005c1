"""Compiled Markov moves that leave the exact posterior of the effects invariant.

Write the likelihood as the Gaussian sites times a remainder, exp(misfit). Each move is
reversible for the posterior under the sites alone, and is then accepted on the change in
misfit. Poor sites therefore slow the walk down, but can't bias it.

- A flip adds or drops one column, or a few at once. The other members' effects shift by their
  regression on it, which is a flip with the effects integrated out, as scored in engine.py.
- Some single flips ignore the sites, and draw the effect from its prior. They get across where no
  Gaussian fits a column both in and out, as when it separates the classes.
- A Hamiltonian move redraws the members' effects.
- A loose column, whose prior is narrow beside what the data say, moves on its own at a cost
  of O(n) rather than O(n k). Loose columns are never members: they are part of the base.
  Where many are included, a Hamiltonian move under their prior redraws them together.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.compiled import helper, inlined, kernel, macro
from pymc_sparsevb.families.spline import Spline
from pymc_sparsevb.selection.members import (
    SPARE,
    Members,
    add_members,
    admit,
    colour,
    copy_members,
    dismiss,
    project,
    read_spline,
    regress,
    whiten,
)

MAX_FLIPS = 6
MAX_LEAPS = 24
MANY_LOOSE = 8
SPARE_MEMBERS = MAX_FLIPS + SPARE


class Target(NamedTuple):
    """The posterior, and the sites that stand in for its likelihood."""

    columns: Floats
    signs: Floats
    spline: Spline
    precision: Floats
    pull: Floats  # slab mean / slab variance
    entry_log_odds: Floats
    weights: Floats
    shifts: Floats
    squared_norms: Floats


class Schedule(NamedTuple):
    """What an iteration tries. Move m flips the columns flips[: sizes[m], m].

    Its chance of being tried depends on flags = 2 * gamma[flips[0, m]] + gamma[flips[1, m]].
    A single column is repeated there. The chance is exp(log_rates[flags, m]), and hazards
    is -log(1 - chance).
    """

    flips: Indices
    sizes: Indices
    log_rates: Floats
    hazards: Floats
    prior_shares: Floats  # of each move's tries that draw from the prior
    loose: Flags
    loose_columns: Indices
    step_sizes: Floats  # of the members' Hamiltonian move, and of the loose columns'


class State(NamedTuple):
    included: Flags
    effects: Floats
    base: Floats  # the part of the predictor that the members don't supply
    members: Members
    accepted: Members  # a copy, for undoing a move
    row_work: Floats
    member_work: Floats
    acceptance: Floats  # sums over Hamiltonian moves: acceptance probabilities, and ones
    row_sums: Floats  # sums over the same moves' starts: eta, slope, eta^2, eta * slope


class Tally(NamedTuple):
    """Sums over iterations, and the states that were recorded along the way."""

    effect_sums: Floats  # rows: gamma, effect, effect^2
    ends: Indices  # record r is entries ends[r] to ends[r + 1] of the next two
    record_columns: Indices
    record_effects: Floats


@kernel
def walk(
    target: Target,
    schedule: Schedule,
    state: State,
    no_sites: Target,
    held: State,
    tally: Tally,
    iterations: int,
    stop: Flags,
    rng: np.random.Generator,
) -> None:
    """Advance `state` in place, unless another thread sets stop[0].

    `no_sites` is the target with flat sites, and `held` is room for moving the loose columns.
    """
    included, effects, members = state.included, state.effects, state.members
    n_records = len(tally.ends) - 1
    recorded = 0
    misfit = _members_misfit(target, state)
    for iteration in range(iterations):
        if stop[0]:
            return
        # One exponential clock decides for all moves, so a skipped move costs no random number.
        clock = -math.log(rng.random())
        for move in range(len(schedule.sizes)):
            first = schedule.flips[0, move]
            flags = 2 * included[first] + included[schedule.flips[1, move]]
            clock -= schedule.hazards[flags, move]
            if clock > 0:
                continue
            clock = -math.log(rng.random())
            log_rates = schedule.log_rates[3 - flags, move] - schedule.log_rates[flags, move]
            if schedule.loose[first]:
                misfit = _move_loose(target, state, first, log_rates, misfit, rng)
                continue
            from_prior = rng.random() < schedule.prior_shares[move]
            if not from_prior or _passes_from_prior(no_sites, state, first, log_rates, rng):
                flips = schedule.flips[: schedule.sizes[move], move]
                misfit = _flip(target, state, flips, log_rates, from_prior, misfit, rng)
        if _hold_loose(target, state, held, schedule.loose_columns):
            _hamiltonian(no_sites, held, schedule.step_sizes[1], rng)
            _release_loose(target, state, held)
        misfit = _hamiltonian(target, state, schedule.step_sizes[0], rng)

        # The state is written where the next record goes, and stays there if a record is due.
        start = end = tally.ends[recorded]
        for position in range(members.size[0]):
            effects[members.indices[position]] = members.effects[position]
            tally.record_columns[end] = members.indices[position]
            end += 1
        for j in schedule.loose_columns:
            tally.record_columns[end] = j
            end += included[j]
        for entry in range(start, end):
            j = tally.record_columns[entry]
            tally.record_effects[entry] = effects[j]
            tally.effect_sums[0, j] += 1
            tally.effect_sums[1, j] += effects[j]
            tally.effect_sums[2, j] += effects[j] * effects[j]
        if (recorded + 1) * iterations <= (iteration + 1) * n_records:
            recorded += 1
            tally.ends[recorded] = end


@inlined
def _flip(
    target: Target,
    state: State,
    flips: Indices,
    log_rates: float,
    from_prior: bool,
    misfit: float,
    rng: np.random.Generator,
) -> float:
    """Flip some columns, none of which is loose. Returns the misfit afterwards.

    A flip from the prior has been accepted already, and its effects are in state.effects.
    """
    members, included, size = state.members, state.included, len(flips)
    if members.size[0] + SPARE_MEMBERS > len(members.indices):
        state.effects[flips[0]] *= included[flips[0]]
        return misfit
    # The last effect to leave hands its standard score to the first to enter, so that twins trade
    # freely. Leaving backwards and entering forwards makes the whole move its own inverse.
    log_odds, score = log_rates, rng.standard_normal()
    for k in range(size - 1, -1, -1):
        if included[flips[k]]:
            gain, score = _leave(target, state, flips[k])
            log_odds += gain
    for k in range(size):
        if not included[flips[k]]:
            log_odds += _enter(target, state, flips[k], score)
            score = rng.standard_normal()

    for position in range(members.size[0] if from_prior else 0):
        members.effects[position] = state.effects[members.indices[position]]

    # The sites were matched in one mode, and may be far off about a jump to another.
    screen = _screen(log_odds) if size == 1 else 0.0
    if from_prior or screen >= 0 or rng.random() < math.exp(screen):
        proposed = _members_misfit(target, state)
        if from_prior or rng.random() < math.exp(proposed - misfit + log_odds - screen):
            for k in range(size):
                included[flips[k]], state.effects[flips[k]] = not included[flips[k]], 0.0
            copy_members(members, state.accepted)
            return proposed
    copy_members(state.accepted, members)
    return misfit


@helper
def _passes_from_prior(
    no_sites: Target, state: State, column: int, log_rates: float, rng: np.random.Generator
) -> bool:
    """Test a flip that leaves the other effects alone, and draws a new one from its prior."""
    members, precision, pull = state.members, no_sites.precision[column], no_sites.pull[column]
    for position in range(members.size[0]):
        state.effects[members.indices[position]] = members.effects[position]
    log_odds = no_sites.entry_log_odds[column] + (pull**2 / precision - math.log(precision)) / 2
    step = pull / precision + rng.standard_normal() / math.sqrt(precision)
    if state.included[column]:
        log_odds, step = -log_odds, -state.effects[column]

    _predict(no_sites, state)
    x, predictor = no_sites.columns[column], state.row_work[0]
    for i in range(len(x)):
        before = no_sites.signs[i] * predictor[i]
        after = before + no_sites.signs[i] * step * x[i]
        log_odds += read_spline(no_sites.spline, after)[0] - read_spline(no_sites.spline, before)[0]
    passes = rng.random() < math.exp(log_odds + log_rates)
    if passes and not state.included[column]:
        state.effects[column] = step
    return passes


@macro
def _screen(log_odds: float) -> float:
    """The share of the log odds that is tested before paying for the exact likelihood.

    Any odd function keeps the move reversible. This one forgives the sites a factor of e.
    """
    return math.copysign(max(abs(log_odds) - 1.0, 0.0), log_odds)


@macro
def _enter(target: Target, state: State, column: int, standard_score: float) -> float:
    """Make `column` a member, and return the log odds of doing so."""
    pivot, score = regress(target, state, column)
    admit(state, column, pivot, score, standard_score)
    return target.entry_log_odds[column] + (score * score / pivot - math.log(pivot)) / 2


@macro
def _leave(target: Target, state: State, column: int) -> tuple[float, float]:
    """Undo `_enter`: drop a member, and return the log odds and its effect's standard score."""
    mean, variance, effect = dismiss(state, column)
    log_odds = -target.entry_log_odds[column] - (mean * mean / variance + math.log(variance)) / 2
    return log_odds, (effect - mean) / math.copysign(math.sqrt(variance), mean)


@inlined
def _move_loose(
    target: Target,
    state: State,
    column: int,
    log_rates: float,
    misfit: float,
    rng: np.random.Generator,
) -> float:
    """Flip a loose column, or redraw its effect if it declines to leave. Returns the misfit."""
    members, regression = state.members, state.member_work[0]
    old, was_included = state.effects[column], state.included[column]
    pivot, score = regress(target, state, column)
    mean = (score + (pivot - target.precision[column]) * old) / pivot
    gain = target.entry_log_odds[column] + (pivot * mean * mean - math.log(pivot)) / 2
    log_odds = log_rates + (-gain if was_included else gain)
    flips = log_odds >= 0 or rng.random() < math.exp(log_odds)
    if not (flips or was_included):
        return misfit

    included = flips != was_included
    new = mean + rng.standard_normal() / math.sqrt(pivot) if included else 0.0
    x, predictor, step = target.columns[column], state.row_work[0], new - old
    for position in range(members.size[0]):
        members.effects[position] -= regression[position] * step
        members.mean[position] -= regression[position] * step
    for i in range(len(x)):
        predictor[i] = state.base[i] + step * x[i]
    add_members(target.columns, members, predictor)
    proposed = _misfit(target, predictor)
    if rng.random() < math.exp(proposed - misfit):
        state.included[column], state.effects[column] = included, new
        for i in range(len(x)):
            state.base[i] += step * x[i]
        copy_members(members, state.accepted)
        return proposed
    copy_members(state.accepted, members)
    return misfit


@helper
def _hold_loose(target: Target, state: State, held: State, loose_columns: Indices) -> bool:
    """If many loose columns are in, make them the members of `held`, and the rest its base."""
    members, count = held.members, 0
    for j in loose_columns:
        if state.included[j]:
            members.indices[count], members.effects[count] = j, state.effects[j]
            members.mean[count] = target.pull[j] / target.precision[j]
            members.root[0, count] = 1 / math.sqrt(target.precision[j])
            count += 1
    members.size[0] = count
    if count < MANY_LOOSE:
        return False
    copy_members(members, held.accepted)
    _predict(target, state)
    predictor = state.row_work[0]
    for i in range(len(predictor)):
        held.base[i] = -predictor[i]
    add_members(target.columns, members, held.base)
    for i in range(len(predictor)):
        held.base[i] = -held.base[i]
    return True


@helper
def _release_loose(target: Target, state: State, held: State) -> None:
    """Take over the effects of `held`. The members' mean follows the change in their base."""
    members, work = state.members, state.member_work
    for position in range(held.members.size[0]):
        state.effects[held.members.indices[position]] = held.members.effects[position]
    _predict(target, state)
    _predict(target, held)
    change = state.row_work[0]
    for i in range(len(change)):
        change[i] = held.row_work[0, i] - change[i]
        state.base[i] += change[i]
        change[i] *= target.weights[i]
    project(target.columns, members, change, work[0])
    whiten(members, work[0], work[1])
    colour(members, work[1], work[0])
    for position in range(members.size[0]):
        members.mean[position] -= work[0, position]
    copy_members(members, state.accepted)


@helper
def _hamiltonian(target: Target, state: State, step_size: float, rng: np.random.Generator) -> float:
    """Redraw the members' effects, and return the misfit afterwards.

    Motion under the sites is an exact rotation, and the misfit's gradient supplies the kicks.
    A quarter turn gives an independent draw when the sites are right.
    """
    members, count = state.members, state.members.size[0]
    predictor, residual = state.row_work[0], state.row_work[1]
    work = state.member_work
    force, whitened, kick, velocity = work[0], work[1], work[2], work[3]
    turn = (0.8 + 0.4 * rng.random()) * math.pi / 2
    leaps = min(int(turn / step_size) + 1, MAX_LEAPS) if count else 0
    angle = min(turn / max(leaps, 1), step_size)
    cosine, sine = math.cos(angle), math.sin(angle)
    for position in range(count):
        whitened[position] = rng.standard_normal()
    colour(members, whitened, velocity)

    start = misfit = kinetic_gain = 0.0
    for leap in range(leaps + 1):
        _predict(target, state)
        misfit = _misfit_with_slopes(target, predictor, residual)
        if leap == 0:
            start = misfit
            for i in range(len(predictor)):
                slope = residual[i] + target.shifts[i] - target.weights[i] * predictor[i]
                state.row_sums[0, i] += predictor[i]
                state.row_sums[1, i] += slope
                state.row_sums[2, i] += predictor[i] * predictor[i]
                state.row_sums[3, i] += predictor[i] * slope
        project(target.columns, members, residual, force)
        duration = angle if 0 < leap < leaps else angle / 2
        kinetic_gain += duration * duration * whiten(members, force, whitened) / 2
        colour(members, whitened, kick)
        for position in range(count):
            kinetic_gain += duration * velocity[position] * force[position]
            if leap < leaps:
                speed = velocity[position] + duration * kick[position]
                distance = members.effects[position] - members.mean[position]
                members.effects[position] = (
                    members.mean[position] + cosine * distance + sine * speed
                )
                velocity[position] = cosine * speed - sine * distance

    probability = math.exp(misfit - start - kinetic_gain)
    state.acceptance[0] += min(probability, 1.0) if probability > 0 else 0.0
    state.acceptance[1] += 1
    if rng.random() < probability:
        copy_members(members, state.accepted)
        return misfit
    copy_members(state.accepted, members)
    return start


@macro
def _members_misfit(target: Target, state: State) -> float:
    _predict(target, state)
    return _misfit(target, state.row_work[0])


@macro
def _predict(target: Target, state: State) -> None:
    """Write the predictor to row_work[0]."""
    predictor = state.row_work[0]
    for i in range(len(predictor)):
        predictor[i] = state.base[i]
    add_members(target.columns, state.members, predictor)


@inlined
def _misfit(target: Target, predictor: Floats) -> float:
    """The exact log-likelihood minus that of the sites."""
    total = 0.0
    for i in range(len(predictor)):
        eta = predictor[i]
        total += read_spline(target.spline, target.signs[i] * eta)[0]
        total -= eta * (target.shifts[i] - target.weights[i] * eta / 2)
    return total


@macro
def _misfit_with_slopes(target: Target, predictor: Floats, slopes: Floats) -> float:
    total = 0.0
    for i in range(len(predictor)):
        eta = predictor[i]
        value, slope, _ = read_spline(target.spline, target.signs[i] * eta)
        total += value - eta * (target.shifts[i] - target.weights[i] * eta / 2)
        slopes[i] = target.signs[i] * slope - target.shifts[i] + target.weights[i] * eta
    return total
