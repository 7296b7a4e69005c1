"""Compiled Markov moves that leave the exact posterior of the effects invariant.

Write the likelihood as the Gaussian sites times a remainder, exp(misfit). Each move is
reversible for the posterior under the sites alone, and is then accepted on the change in
misfit. Poor sites therefore slow the walk down, but can't bias it.

- A flip adds or drops one column, or a few at once. The other members' effects shift by their
  regression on it, which is a flip with the effects integrated out, as scored in engine.py.
  The columns of a group flip together, and so do a coefficient's slab and its spike.
- Some single flips ignore the sites, and draw the effect from its prior. They get across where no
  Gaussian fits a column both in and out, as when it separates the classes.
- A Hamiltonian move redraws the members' effects.
- A loose column, whose prior is narrow beside what the data say, moves on its own at a cost
  of O(n) rather than O(n k). Loose columns are never members: they are part of the base.
  Where many are included, a Hamiltonian move under their prior redraws them together.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.compiled import helper, inlined, kernel, macro
from pymc_sparsevb.selection.members import (
    SPARE,
    add_members,
    admit,
    colour,
    copy_members,
    dismiss,
    log_likelihood,
    project,
    read_spline,
    regress,
    whiten,
)
from pymc_sparsevb.selection.rescaling import Scales, rescale
from pymc_sparsevb.selection.state import Schedule, State, Tally, Target

MAX_LEAPS = 24


@kernel
def walk(
    target: Target,
    schedule: Schedule,
    state: State,
    no_sites: Target,
    held: State,
    scales: Scales | None,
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
    recorded = pooled = 0
    for j in range(len(included)):
        pooled += included[j] and target.pooled[j]
    misfit = _members_misfit(target, state)
    for iteration in range(iterations):
        if stop[0]:
            return
        # One exponential clock decides for all moves, so a skipped move costs no random number.
        clock = -math.log(rng.random())
        for move in range(schedule.leads.shape[1]):
            first = schedule.leads[0, move]
            flags = 2 * included[first] + included[schedule.leads[1, move]]
            clock -= schedule.hazards[flags, move]
            if clock > 0:
                continue
            clock = -math.log(rng.random())
            flips, change = schedule.flips[schedule.starts[move] : schedule.starts[move + 1]], 0
            for j in flips:
                change += target.pooled[j] * (1 - 2 * included[j])
            log_rates = schedule.log_rates[3 - flags, move] - schedule.log_rates[flags, move]
            log_rates += target.pool_prior[pooled + change] - target.pool_prior[pooled]
            if len(flips) == 1 and schedule.loose[first]:
                misfit = _move_loose(target, state, first, log_rates, misfit, rng)
            else:
                from_prior = rng.random() < schedule.prior_shares[move]
                if not from_prior or _passes_from_prior(no_sites, state, first, log_rates, rng):
                    misfit = _flip(
                        target, state, flips, schedule.loose, log_rates, from_prior, misfit, rng
                    )
            pooled += change * (included[first] != flags // 2)
        if _hold_loose(target, state, held, schedule):
            _hamiltonian(no_sites, held, schedule.step_sizes[1], rng)
            _release_loose(target, state, held)
        if scales is not None:
            if iteration % schedule.rescale_every == 0:
                rescale(target, state, scales, schedule.loose_columns, rng)
            for k in range(len(scales.coordinates)):
                scales.records[recorded, k] = scales.coordinates[k]
                tally.hyper_sums[0, k] += scales.coordinates[k]
                tally.hyper_sums[1, k] += scales.coordinates[k] ** 2
        misfit = _hamiltonian(target, state, schedule.step_sizes[0], rng)
        tally.hyper_sums[0, -1] += pooled
        tally.hyper_sums[1, -1] += pooled * pooled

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
    loose: Flags,
    log_rates: float,
    from_prior: bool,
    misfit: float,
    rng: np.random.Generator,
) -> float:
    """Flip some columns. Returns the misfit afterwards.

    A flip from the prior has been accepted already, and its effects are in state.effects.
    """
    members, included, size = state.members, state.included, len(flips)
    if members.size[0] + size + SPARE > len(members.indices):
        state.effects[flips[0]] *= included[flips[0]]
        return misfit
    # The last effect to leave hands its standard score to the first to enter, so that twins trade
    # freely. Leaving backwards and entering forwards makes the whole move its own inverse.
    log_odds, score = log_rates, rng.standard_normal()
    for turn in range(2 * size):
        j, leaving = flips[size - 1 - turn if turn < size else turn - size], turn < size
        if included[j] != leaving:
            continue
        if leaving and not loose[j]:
            gain, score = _leave(target, state, j)
            log_odds += gain
            continue
        pivot, pull = regress(target, state, j)
        mean, sd = (
            _given_the_rest(target, state, j, pivot, pull) if leaving else pull / pivot,
            pivot**-0.5,
        )
        log_odds += (1 - 2 * leaving) * _entry_log_odds(target, j, pivot, mean)
        if leaving:
            score = (state.effects[j] - mean) / math.copysign(sd, mean)
            _shift(target, state, j, -state.effects[j])
            continue
        if loose[j]:
            state.effects[j] = mean + math.copysign(sd, mean) * score
            _shift(target, state, j, state.effects[j])
        else:
            admit(state, j, pivot, pull, score)
        score = rng.standard_normal()

    for position in range(members.size[0] if from_prior else 0):
        members.effects[position] = state.effects[members.indices[position]]

    # The sites were matched in one mode, and may be far off about a jump to another.
    screen = _screen(log_odds) if size == 1 else 0.0
    if from_prior or screen >= 0 or rng.random() < math.exp(screen):
        proposed = _members_misfit(target, state)
        if from_prior or rng.random() < math.exp(proposed - misfit + log_odds - screen):
            for j in flips:
                included[j] = not included[j]
                state.effects[j] *= included[j] and loose[j]
            copy_members(members, state.accepted)
            return proposed
    for j in flips:
        if loose[j]:
            _add_to_base(target, state, j, state.effects[j] * (2 * included[j] - 1))
            state.effects[j] *= included[j]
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
    log_odds -= log_likelihood(no_sites.rows, predictor)
    for i in range(len(x)):
        predictor[i] += step * x[i]
    log_odds += log_likelihood(no_sites.rows, predictor)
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
def _entry_log_odds(target: Target, column: int, pivot: float, mean: float) -> float:
    return target.entry_log_odds[column] + (pivot * mean * mean - math.log(pivot)) / 2


@macro
def _given_the_rest(target: Target, state: State, column: int, pivot: float, score: float) -> float:
    """A loose column's conditional mean. Its score has its present effect in the base."""
    return (score + (pivot - target.precision[column]) * state.effects[column]) / pivot


@inlined
def _shift(target: Target, state: State, column: int, step: float) -> None:
    """Change the effect of the loose column that was just regressed. The members make way."""
    members, regression = state.members, state.member_work[0]
    for position in range(members.size[0]):
        members.effects[position] -= regression[position] * step
        members.mean[position] -= regression[position] * step
    _add_to_base(target, state, column, step)


@macro
def _add_to_base(target: Target, state: State, column: int, step: float) -> None:
    x = target.columns[column]
    for i in range(len(x)):
        state.base[i] += step * x[i]


@macro
def _leave(target: Target, state: State, column: int) -> tuple[float, float]:
    """Drop a member, and return the log odds and its effect's standard score."""
    mean, variance, effect = dismiss(state, column)
    log_odds = -_entry_log_odds(target, column, 1 / variance, mean)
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
    old, was_included = state.effects[column], state.included[column]
    pivot, score = regress(target, state, column)
    mean = _given_the_rest(target, state, column, pivot, score)
    gain = _entry_log_odds(target, column, pivot, mean)
    log_odds = log_rates + (-gain if was_included else gain)
    flips = log_odds >= 0 or rng.random() < math.exp(log_odds)
    if not (flips or was_included):
        return misfit

    included = flips != was_included
    new = mean + rng.standard_normal() / math.sqrt(pivot) if included else 0.0
    _shift(target, state, column, new - old)
    proposed = _members_misfit(target, state)
    if rng.random() < math.exp(proposed - misfit):
        state.included[column], state.effects[column] = included, new
        copy_members(state.members, state.accepted)
        return proposed
    _add_to_base(target, state, column, old - new)
    copy_members(state.accepted, state.members)
    return misfit


@helper
def _hold_loose(target: Target, state: State, held: State, schedule: Schedule) -> bool:
    """If many loose columns are in, make them the members of `held`, and the rest its base."""
    members, count = held.members, 0
    for j in schedule.loose_columns:
        if state.included[j]:
            members.indices[count], members.effects[count] = j, state.effects[j]
            members.mean[count] = target.pull[j] / target.precision[j]
            members.root[0, count] = 1 / math.sqrt(target.precision[j])
            count += 1
    members.size[0] = count
    if count < schedule.many_loose:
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
    leaps = min(int(turn / step_size) + 1, MAX_LEAPS) if count and not target.is_exact else 0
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
        if target.is_exact:
            for position in range(count):
                members.effects[position] = members.mean[position] + velocity[position]
            copy_members(members, state.accepted)
            return 0.0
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


@inlined
def _members_misfit(target: Target, state: State) -> float:
    """The exact log-likelihood minus that of the sites."""
    if target.is_exact:
        return 0.0
    _predict(target, state)
    predictor = state.row_work[0]
    total = log_likelihood(target.rows, predictor)
    for i in range(len(predictor)):
        total -= predictor[i] * (target.shifts[i] - target.weights[i] * predictor[i] / 2)
    return total


@macro
def _predict(target: Target, state: State) -> None:
    """Write the predictor to row_work[0]."""
    predictor = state.row_work[0]
    for i in range(len(predictor)):
        predictor[i] = state.base[i]
    add_members(target.columns, state.members, predictor)


@macro
def _misfit_with_slopes(target: Target, predictor: Floats, slopes: Floats) -> float:
    total, rows = 0.0, target.rows
    for i in range(len(predictor)):
        eta = predictor[i]
        value, slope, _ = read_spline(rows.spline, rows.signs[i] * eta - rows.centres[i])
        total += rows.counts[i] * value - eta * (target.shifts[i] - target.weights[i] * eta / 2)
        slopes[i] = (
            rows.counts[i] * rows.signs[i] * slope - target.shifts[i] + target.weights[i] * eta
        )
    for i in range(len(rows.other_counts)):
        value, slope, _ = read_spline(rows.other, predictor[i])
        total += rows.other_counts[i] * value
        slopes[i] += rows.other_counts[i] * slope
    return total
