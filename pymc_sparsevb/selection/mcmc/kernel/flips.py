"""Compiled moves that switch columns in and out.

- A flip adds or drops one column, or a few at once. The other collapsed effects shift by their
  regression on it, so its odds are those with the effects integrated out, as in linear/sweep.py.
  The columns of a group flip together, and so do a coefficient's slab and its spike.
- Some flips ignore the sites, and draw the new effects from their prior. They succeed where no
  Gaussian fits a column both in and out, as when it separates the classes.
- An uncollapsed column is one whose prior is narrow beside what the data say. It moves given the
  other uncollapsed effects, at a cost of O(n) and not O(n k), and is part of the state's base.

Throughout, `other_log_odds` is what the caller knows of a proposal's log odds: the ratio of the
rates at which its two directions are proposed, and the prior's dependence between indicators.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Flags, Indices
from pymc_sparsevb.compiled import helper, inlined, macro
from pymc_sparsevb.selection.linear.updates import (
    PREDICTOR,
    REGRESSION,
    SPARE,
    add_column,
    copy_collapsed,
    copy_effects,
    drop_column,
    regress,
)
from pymc_sparsevb.selection.mcmc.kernel.density import exact_log_likelihood
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import log_correction, predict
from pymc_sparsevb.selection.mcmc.kernel.state import State, Target

FORGIVEN_LOG_ODDS = 1.0  # the sites may be this far off before the first test rejects a good flip


@macro
def flip(
    target: Target,
    state: State,
    flips: Indices,
    uncollapsed: Flags,
    other_log_odds: float,
    from_prior: bool,
    correction: float,
    rng: np.random.Generator,
) -> float:
    """Propose to flip some columns, and return the log correction afterwards.

    The acceptance is delayed (Christen and Fox, 2005): the sites alone reject most poor proposals
    before the exact likelihood is paid for. A flip `from_prior` has been accepted already, and its
    new effects are in state.effects.
    """
    collapsed, included = state.collapsed, state.included
    if not _has_room(state, flips):
        for j in flips:
            state.effects[j] *= included[j]
        return correction
    log_odds = other_log_odds + _propose(target, state, flips, uncollapsed, rng)
    for position in range(collapsed.size[0] if from_prior else 0):
        collapsed.effects[position] = state.effects[collapsed.indices[position]]

    # The sites were matched with a group either in or out, and may be far off about the other.
    screen = _screen(log_odds) if len(flips) == 1 else 0.0
    if from_prior or screen >= 0 or rng.random() < math.exp(screen):
        proposed = log_correction(target, state)
        if from_prior or rng.random() < math.exp(proposed - correction + log_odds - screen):
            for j in flips:
                included[j] = not included[j]
                state.effects[j] *= included[j] and uncollapsed[j]
            copy_collapsed(collapsed, state.accepted)
            return proposed
    _undo(target, state, flips, uncollapsed)
    return correction


@macro
def flip_log_odds(
    target: Target,
    state: State,
    flips: Indices,
    uncollapsed: Flags,
    correction: float,
    rng: np.random.Generator,
) -> float:
    """The exact log odds of a proposed flip against the present state, which stays as it is."""
    if not _has_room(state, flips):
        return -np.inf
    log_odds = (
        _propose(target, state, flips, uncollapsed, rng)
        + log_correction(target, state)
        - correction
    )
    _undo(target, state, flips, uncollapsed)
    return log_odds


@macro
def _has_room(state: State, flips: Indices) -> bool:
    """Whether the arrays can take these columns. They fill up only early in the warm-up."""
    return state.collapsed.size[0] + len(flips) + SPARE <= len(state.collapsed.indices)


@inlined
def _propose(
    target: Target, state: State, flips: Indices, uncollapsed: Flags, rng: np.random.Generator
) -> float:
    """Move the collapsed columns and the base to the flipped state, and return its log odds.

    The odds are under the sites. The flags in state.included stay as they were.
    """
    included, size = state.included, len(flips)
    # The last effect to leave hands its standard score to the first to enter, so that twins trade
    # freely. Leaving backwards and entering forwards makes the whole move its own inverse.
    log_odds, standard_score = 0.0, rng.standard_normal()
    for turn in range(2 * size):
        j, leaving = flips[size - 1 - turn if turn < size else turn - size], turn < size
        if included[j] != leaving:
            continue
        if leaving and not uncollapsed[j]:
            gain, standard_score = _leave(target, state, j)
            log_odds += gain
            continue
        pivot, score = regress(target, state, j)
        mean, sd = (
            _given_the_rest(target, state, j, pivot, score) if leaving else score / pivot,
            pivot**-0.5,
        )
        log_odds += (1 - 2 * leaving) * _entry_log_odds(target, j, pivot, mean)
        if leaving:
            standard_score = (state.effects[j] - mean) / math.copysign(sd, mean)
            _shift(target, state, j, -state.effects[j])
            continue
        if uncollapsed[j]:
            state.effects[j] = mean + math.copysign(sd, mean) * standard_score
            _shift(target, state, j, state.effects[j])
        else:
            add_column(state, j, pivot, score, standard_score)
        standard_score = rng.standard_normal()
    return log_odds


@macro
def _undo(target: Target, state: State, flips: Indices, uncollapsed: Flags) -> None:
    """Take back `_propose`."""
    # Adding a column only appends a row and a column to the root, and leaves the rest as it was.
    collapsed_left = False
    for j in flips:
        collapsed_left |= state.included[j] and not uncollapsed[j]
        if uncollapsed[j]:
            _add_to_base(target, state, j, state.effects[j] * (2 * state.included[j] - 1))
            state.effects[j] *= state.included[j]
    if collapsed_left:
        copy_collapsed(state.accepted, state.collapsed)
    else:
        copy_effects(state.accepted, state.collapsed)


@helper
def passes_from_prior(
    no_sites: Target, state: State, flips: Indices, other_log_odds: float, rng: np.random.Generator
) -> bool:
    """Test a flip that leaves the other effects alone, and draws the new ones from their prior."""
    collapsed, predictor = state.collapsed, state.row_work[PREDICTOR]
    for position in range(collapsed.size[0]):
        state.effects[collapsed.indices[position]] = collapsed.effects[position]
    predict(no_sites, state)
    log_odds = other_log_odds - exact_log_likelihood(no_sites, predictor)
    for j in flips:
        sign, precision, prior_shift = (
            1 - 2 * state.included[j],
            no_sites.precision[j],
            no_sites.prior_shift[j],
        )
        log_odds += sign * prior_log_odds(no_sites, j)
        if sign > 0:
            state.effects[j] = prior_shift / precision + rng.standard_normal() / math.sqrt(
                precision
            )
        x, step = no_sites.columns[j], sign * state.effects[j]
        for i in range(len(x)):
            predictor[i] += step * x[i]
    passes = rng.random() < math.exp(log_odds + exact_log_likelihood(no_sites, predictor))
    for j in flips:
        state.effects[j] *= passes or state.included[j]
    return passes


@macro
def prior_log_odds(target: Target, column: int) -> float:
    """The prior log odds of a column's indicator. Only the first column of a group has any."""
    precision = target.precision[column]
    of_slab = (math.log(precision) - target.prior_shift[column] ** 2 / precision) / 2
    return target.entry_log_odds[column] - of_slab


@inlined
def move_uncollapsed(
    target: Target,
    state: State,
    column: int,
    other_log_odds: float,
    correction: float,
    rng: np.random.Generator,
) -> float:
    """Flip an uncollapsed column or, if it stays in, redraw its effect.

    Returns the log correction afterwards.
    """
    old, was_included = state.effects[column], state.included[column]
    pivot, score = regress(target, state, column)
    mean = _given_the_rest(target, state, column, pivot, score)
    gain = _entry_log_odds(target, column, pivot, mean)
    log_odds = other_log_odds + (-gain if was_included else gain)
    does_flip = log_odds >= 0 or rng.random() < math.exp(log_odds)
    if not (does_flip or was_included):
        return correction

    included = does_flip != was_included
    new = mean + rng.standard_normal() / math.sqrt(pivot) if included else 0.0
    _shift(target, state, column, new - old)
    proposed = log_correction(target, state)
    if rng.random() < math.exp(proposed - correction):
        state.included[column], state.effects[column] = included, new
        copy_effects(state.collapsed, state.accepted)
        return proposed
    _add_to_base(target, state, column, old - new)
    copy_effects(state.accepted, state.collapsed)
    return correction


@macro
def _screen(log_odds: float) -> float:
    """The part of the log odds that the first stage of the delayed acceptance tests.

    Any odd function of the log odds keeps the move reversible.
    """
    return math.copysign(max(abs(log_odds) - FORGIVEN_LOG_ODDS, 0.0), log_odds)


@macro
def _entry_log_odds(target: Target, column: int, pivot: float, mean: float) -> float:
    return target.entry_log_odds[column] + (pivot * mean * mean - math.log(pivot)) / 2


@macro
def _given_the_rest(target: Target, state: State, column: int, pivot: float, score: float) -> float:
    """An uncollapsed column's conditional mean, from a score that has its effect in the base."""
    return (score + (pivot - target.precision[column]) * state.effects[column]) / pivot


@inlined
def _shift(target: Target, state: State, column: int, step: float) -> None:
    """Change the effect of the uncollapsed column that was just regressed.

    The collapsed effects shift by their regression on it.
    """
    collapsed, regression = state.collapsed, state.column_work[REGRESSION]
    for position in range(collapsed.size[0]):
        collapsed.effects[position] -= regression[position] * step
        collapsed.mean[position] -= regression[position] * step
    _add_to_base(target, state, column, step)


@macro
def _add_to_base(target: Target, state: State, column: int, step: float) -> None:
    x = target.columns[column]
    for i in range(len(x)):
        state.base[i] += step * x[i]


@macro
def _leave(target: Target, state: State, column: int) -> tuple[float, float]:
    """Drop a collapsed column, and return the log odds and its effect's standard score."""
    mean, variance, effect = drop_column(state, column)
    log_odds = -_entry_log_odds(target, column, 1 / variance, mean)
    return log_odds, (effect - mean) / math.copysign(math.sqrt(variance), mean)
