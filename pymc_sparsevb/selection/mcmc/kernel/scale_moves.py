"""Compiled moves of the unknown scales, between the moves of the effects.

Each scale is first updated given the effects. That alone is slow where the data say little about
them, so a slab's scale then moves again, this time carrying its effects along.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.families.tables import log_likelihood
from pymc_sparsevb.selection.linear.updates import add_members, admit, copy_members, regress
from pymc_sparsevb.selection.mcmc.kernel.state import State, Target
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import LARGEST_LOG_SCALE

CENTRED_STEPS = 6


class Scales(NamedTuple):
    """Columns with the same powers make a class, and the last class is the noise."""

    coordinates: Floats
    grids: Floats  # each one's start and step
    densities: Floats
    tail_slopes: Floats
    prior_precisions: Floats
    previous: Floats  # room for the coordinates, while a move is tried
    classes: Indices
    powers: Floats  # by class and scale
    applied: Floats  # the log of each class's multiplier, as the target now has it
    work: Floats
    included: Indices  # room for the included columns
    records: Floats


def make_scales(problem: Problem, coordinates: Floats, n_records: int) -> Scales | None:
    """For a target that was made from `problem.at(coordinates)`."""
    if not (scales := problem.scales):
        return None
    powers, classes = problem.scale_classes
    return Scales(
        coordinates.copy(),
        np.array([[scale.grid[0], scale.grid[1] - scale.grid[0]] for scale in scales]),
        np.array([scale.log_density for scale in scales]),
        np.array([scale.tail_slopes for scale in scales]),
        np.array([scale.prior_precision for scale in scales]),
        np.empty(len(scales)),
        classes,
        powers,
        np.clip(powers @ coordinates, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE),
        np.empty((4, len(powers))),
        np.empty(problem.n_columns, np.intp),
        np.empty((n_records + 1, len(scales))),
    )


@helper
def rescale(
    target: Target, state: State, scales: Scales, loose_columns: Indices, rng: np.random.Generator
) -> None:
    """Move the scales, and put the target and the members at their new values."""
    members, effects, included = state.members, state.effects, scales.included
    counts, squares, changes = scales.work[0], scales.work[1], scales.work[2]
    count = n_members = members.size[0]
    for position in range(count):
        included[position] = members.indices[position]
        effects[included[position]] = members.effects[position]
    for j in loose_columns:
        if state.included[j]:
            included[count], count = j, count + 1

    for kind in range(len(counts)):
        counts[kind] = squares[kind] = 0.0
    for j in included[:count]:
        counts[scales.classes[j]] += 1
        squares[scales.classes[j]] += (
            effects[j] * target.precision[j] - target.pull[j]
        ) ** 2 / target.precision[j]
    predictor, trial = state.row_work[0], state.row_work[1]
    for i in range(len(predictor)):
        predictor[i] = state.base[i]
    add_members(target.columns, members, predictor)
    current = log_likelihood(target.rows, predictor)
    counts[-1], squares[-1] = len(predictor), -2 * current

    for scale in range(len(scales.coordinates)):
        information = max(scales.prior_precisions[scale], 0.5)
        for kind in range(len(counts)):
            information += 2 * counts[kind] * scales.powers[kind, scale] ** 2
        height = _height(scales, scale, scales.coordinates[scale])
        for attempt in range(CENTRED_STEPS):
            # Some steps are long, for the far tails of a vague prior when nothing is included.
            length = 2.4 / math.sqrt(information) if attempt % 3 else math.exp(rng.uniform(-4, 7))
            proposal = scales.coordinates[scale] + length * rng.standard_normal()
            proposed = _height(scales, scale, proposal)
            if rng.random() < math.exp(proposed - height):
                scales.coordinates[scale], height = proposal, proposed
    _changes(scales, 0, scales.coordinates[0])
    _apply(target, scales)
    current *= math.exp(-2 * changes[-1])

    for scale in range(len(scales.coordinates)):
        if scales.powers[-1, scale] != 0:
            continue
        proposal = scales.coordinates[scale] + math.exp(rng.uniform(-3, 1)) * rng.standard_normal()
        _changes(scales, scale, proposal)
        for i in range(len(trial)):
            trial[i] = predictor[i]
        for j in included[:count]:
            step = _stretch(target, scales, j, effects[j])
            for i in range(len(trial)):
                trial[i] += step * target.columns[j, i]
        proposed = log_likelihood(target.rows, trial)
        log_odds = _log_prior(scales, scale, proposal) - _log_prior(
            scales, scale, scales.coordinates[scale]
        )
        if rng.random() < math.exp(log_odds + proposed - current):
            for position in range(count):
                j = included[position]
                step = _stretch(target, scales, j, effects[j])
                effects[j] += step
                for i in range(len(trial) if position >= n_members else 0):
                    state.base[i] += step * target.columns[j, i]
            for i in range(len(trial)):
                predictor[i] = trial[i]
            scales.coordinates[scale], current = proposal, proposed
            _apply(target, scales)

    refit_members(target, state)


@helper
def refit_members(target: Target, state: State) -> None:
    """Fit the members again under the target as it now is. They take state.effects."""
    members, count = state.members, state.members.size[0]
    members.size[0] = 0
    for position in range(count):
        pivot, score = regress(target, state, members.indices[position])
        admit(state, members.indices[position], pivot, score, 0.0)
    for position in range(count):
        members.effects[position] = state.effects[members.indices[position]]
    copy_members(members, state.accepted)


@helper
def follow_coordinates(target: Target, state: State, scales: Scales, loose: Indices) -> None:
    """Put the target at the scales' coordinates. The `loose` effects keep their standard scores."""
    _changes(scales, 0, scales.coordinates[0])
    for j in loose:
        if state.included[j] and scales.work[2, scales.classes[j]]:
            step = _stretch(target, scales, j, state.effects[j])
            state.effects[j] += step
            for i in range(len(state.base)):
                state.base[i] += step * target.columns[j, i]
    _apply(target, scales)


@helper
def log_density_of_scales(scales: Scales, n_rows: int) -> float:
    """Their log prior, and the noise's part in the likelihood's constant."""
    total = -n_rows * scales.applied[-1]
    for scale in range(len(scales.coordinates)):
        total += _log_prior(scales, scale, scales.coordinates[scale])
    return total


@macro
def _stretch(target: Target, scales: Scales, column: int, effect: float) -> float:
    distance = effect - target.pull[column] / target.precision[column]
    return distance * math.expm1(scales.work[2, scales.classes[column]])


@helper
def _log_prior(scales: Scales, scale: int, coordinate: float) -> float:
    densities, (start, step) = (
        scales.densities[scale],
        (scales.grids[scale, 0], scales.grids[scale, 1]),
    )
    position, last = (coordinate - start) / step, len(densities) - 1
    if position < 0:
        return densities[0] + scales.tail_slopes[scale, 0] * position * step
    if position > last:
        return densities[last] - scales.tail_slopes[scale, 1] * (position - last) * step
    cell = min(int(position), last - 1)
    return densities[cell] + (position - cell) * (densities[cell + 1] - densities[cell])


@helper
def _changes(scales: Scales, scale: int, coordinate: float) -> None:
    """How far each class's log multiplier would be from the applied one; to work[2].

    The multiplier is capped, and what the cap takes off it goes to work[3].
    """
    for kind in range(len(scales.powers)):
        total = 0.0
        for other in range(len(scales.coordinates)):
            total += scales.powers[kind, other] * (
                coordinate if other == scale else scales.coordinates[other]
            )
        scales.work[3, kind] = max(total - LARGEST_LOG_SCALE, 0.0)
        scales.work[2, kind] = (
            min(max(total, -LARGEST_LOG_SCALE), LARGEST_LOG_SCALE) - scales.applied[kind]
        )


@helper
def _height(scales: Scales, scale: int, coordinate: float) -> float:
    """The log density of a scale's coordinate, given the effects and the other scales."""
    _changes(scales, scale, coordinate)
    total = _log_prior(scales, scale, coordinate)
    for kind in range(len(scales.powers)):
        change = scales.work[2, kind]
        total -= scales.work[0, kind] * scales.work[3, kind]
        if change != 0:
            total -= (
                scales.work[0, kind] * change + scales.work[1, kind] * math.expm1(-2 * change) / 2
            )
    return total


@helper
def _apply(target: Target, scales: Scales) -> None:
    """Carry out the changes in work[2]."""
    changes, factors = scales.work[2], scales.work[1]
    for kind in range(len(changes)):
        scales.applied[kind] += changes[kind]
        factors[kind] = math.exp(-2 * changes[kind])
    for j in range(len(scales.classes)):
        kind = scales.classes[j]
        if changes[kind]:
            squared_mean = target.pull[j] ** 2 / target.precision[j] if target.pull[j] else 0.0
            target.entry_log_odds[j] -= changes[kind] + squared_mean * (factors[kind] - 1) / 2
            target.precision[j] *= factors[kind]
            target.pull[j] *= factors[kind]
        target.squared_norms[j] *= factors[-1]
    for i in range(len(target.weights) if changes[-1] else 0):
        target.rows.counts[i] *= factors[-1]
        target.weights[i] *= factors[-1]
        target.shifts[i] *= factors[-1]
