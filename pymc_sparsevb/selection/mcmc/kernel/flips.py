"""Compiled moves that switch columns in and out.

- A flip adds or drops one column, or a few at once. The other members' effects shift by their
  regression on it, which is a flip with the effects integrated out, as scored in engine.py.
  The columns of a group flip together, and so do a coefficient's slab and its spike.
- Some flips ignore the sites, and draw the effects from their prior. They get across where no
  Gaussian fits a column both in and out, as when it separates the classes.
- A loose column, whose prior is narrow beside what the data say, moves on its own at a cost
  of O(n) rather than O(n k). Loose columns are never members: they are part of the base.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Flags, Indices
from pymc_sparsevb.compiled import helper, inlined, macro
from pymc_sparsevb.families.tables import log_likelihood
from pymc_sparsevb.selection.linear.updates import (
    SPARE,
    admit,
    copy_effects,
    copy_members,
    dismiss,
    regress,
)
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import members_misfit, predict
from pymc_sparsevb.selection.mcmc.kernel.state import State, Target


@macro
def flip(
    target: Target,
    state: State,
    flips: Indices,
    loose: Flags,
    log_rates: float,
    from_prior: bool,
    misfit: float,
    rng: np.random.Generator,
) -> float:
    """Try to flip some columns. Returns the misfit afterwards.

    A flip from the prior has been accepted already, and its effects are in state.effects.
    """
    members, included = state.members, state.included
    if not _has_room(state, flips):
        for j in flips:
            state.effects[j] *= included[j]
        return misfit
    log_odds = log_rates + _propose(target, state, flips, loose, rng)
    for position in range(members.size[0] if from_prior else 0):
        members.effects[position] = state.effects[members.indices[position]]

    # The sites were matched with a group either in or out, and may be far off about the other.
    screen = _screen(log_odds) if len(flips) == 1 else 0.0
    if from_prior or screen >= 0 or rng.random() < math.exp(screen):
        proposed = members_misfit(target, state)
        if from_prior or rng.random() < math.exp(proposed - misfit + log_odds - screen):
            for j in flips:
                included[j] = not included[j]
                state.effects[j] *= included[j] and loose[j]
            copy_members(members, state.accepted)
            return proposed
    _undo(target, state, flips, loose)
    return misfit


@macro
def flip_log_odds(
    target: Target,
    state: State,
    flips: Indices,
    loose: Flags,
    misfit: float,
    rng: np.random.Generator,
) -> float:
    """The exact log odds of a proposed flip against the present state, which stays as it is."""
    if not _has_room(state, flips):
        return -np.inf
    log_odds = _propose(target, state, flips, loose, rng) + members_misfit(target, state) - misfit
    _undo(target, state, flips, loose)
    return log_odds


@macro
def _has_room(state: State, flips: Indices) -> bool:
    return state.members.size[0] + len(flips) + SPARE <= len(state.members.indices)


@inlined
def _propose(
    target: Target, state: State, flips: Indices, loose: Flags, rng: np.random.Generator
) -> float:
    """Put the members and the base at the flipped state, and give its log odds under the sites."""
    included, size = state.included, len(flips)
    # The last effect to leave hands its standard score to the first to enter, so that twins trade
    # freely. Leaving backwards and entering forwards makes the whole move its own inverse.
    log_odds, score = 0.0, rng.standard_normal()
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
    return log_odds


@macro
def _undo(target: Target, state: State, flips: Indices, loose: Flags) -> None:
    member_left = False  # an entry only borders the root, and leaves the rest of it as it was
    for j in flips:
        member_left |= state.included[j] and not loose[j]
        if loose[j]:
            _add_to_base(target, state, j, state.effects[j] * (2 * state.included[j] - 1))
            state.effects[j] *= state.included[j]
    if member_left:
        copy_members(state.accepted, state.members)
    else:
        copy_effects(state.accepted, state.members)


@helper
def passes_from_prior(
    no_sites: Target, state: State, flips: Indices, log_rates: float, rng: np.random.Generator
) -> bool:
    """Test a flip that leaves the other effects alone, and draws the new ones from their prior."""
    members, predictor = state.members, state.row_work[0]
    for position in range(members.size[0]):
        state.effects[members.indices[position]] = members.effects[position]
    predict(no_sites, state)
    log_odds = log_rates - log_likelihood(no_sites.rows, predictor)
    for j in flips:
        sign, precision, pull = 1 - 2 * state.included[j], no_sites.precision[j], no_sites.pull[j]
        log_odds += sign * prior_log_odds(no_sites, j)
        if sign > 0:
            state.effects[j] = pull / precision + rng.standard_normal() / math.sqrt(precision)
        x, step = no_sites.columns[j], sign * state.effects[j]
        for i in range(len(x)):
            predictor[i] += step * x[i]
    passes = rng.random() < math.exp(log_odds + log_likelihood(no_sites.rows, predictor))
    for j in flips:
        state.effects[j] *= passes or state.included[j]
    return passes


@macro
def prior_log_odds(target: Target, column: int) -> float:
    """Of the column's indicator, without its slab's terms. Only a unit's lead has any."""
    precision = target.precision[column]
    of_slab = (math.log(precision) - target.pull[column] ** 2 / precision) / 2
    return target.entry_log_odds[column] - of_slab


@inlined
def move_loose(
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
    proposed = members_misfit(target, state)
    if rng.random() < math.exp(proposed - misfit):
        state.included[column], state.effects[column] = included, new
        copy_effects(state.members, state.accepted)
        return proposed
    _add_to_base(target, state, column, old - new)
    copy_effects(state.accepted, state.members)
    return misfit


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
