"""Compiled Hamiltonian moves of the effects, and the misfit that corrects every move.

One move redraws the members' effects. Where many loose columns are included, another redraws
those together, under their prior.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import helper, inlined, macro
from pymc_sparsevb.families.tables import log_likelihood, read_spline
from pymc_sparsevb.selection.linear.updates import (
    add_members,
    colour,
    copy_effects,
    project,
    whiten,
)
from pymc_sparsevb.selection.mcmc.kernel.state import Schedule, State, Target

MAX_LEAPS = 24


@helper
def hamiltonian(
    target: Target, state: State, step_size: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Redraw the members' effects. Returns the misfit afterwards, and the log-likelihood before.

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

    start = misfit = kinetic_gain = first_log_likelihood = 0.0
    for leap in range(leaps + 1):
        predict(target, state)
        exact, of_sites = _log_likelihoods(target, predictor, residual)
        misfit = exact - of_sites
        if leap == 0:
            start, first_log_likelihood = misfit, exact
            for i in range(len(predictor)):
                slope = residual[i] + target.shifts[i] - target.weights[i] * predictor[i]
                state.row_sums[0, i] += predictor[i]
                state.row_sums[1, i] += slope
                state.row_sums[2, i] += predictor[i] * predictor[i]
                state.row_sums[3, i] += predictor[i] * slope
        if target.is_exact:
            for position in range(count):
                members.effects[position] = members.mean[position] + velocity[position]
            copy_effects(members, state.accepted)
            return 0.0, first_log_likelihood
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
        copy_effects(members, state.accepted)
        return misfit, first_log_likelihood
    copy_effects(state.accepted, members)
    return start, first_log_likelihood


@helper
def hold_loose(target: Target, state: State, held: State, schedule: Schedule) -> bool:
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
    copy_effects(members, held.accepted)
    predict(target, state)
    predictor = state.row_work[0]
    for i in range(len(predictor)):
        held.base[i] = -predictor[i]
    add_members(target.columns, members, held.base)
    for i in range(len(predictor)):
        held.base[i] = -held.base[i]
    return True


@helper
def release_loose(target: Target, state: State, held: State) -> None:
    """Take over the effects of `held`. The members' mean follows the change in their base."""
    members, work = state.members, state.member_work
    for position in range(held.members.size[0]):
        state.effects[held.members.indices[position]] = held.members.effects[position]
    predict(target, state)
    predict(target, held)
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
    copy_effects(members, state.accepted)


@inlined
def members_misfit(target: Target, state: State) -> float:
    """The exact log-likelihood minus that of the sites."""
    if target.is_exact:
        return 0.0
    predict(target, state)
    predictor = state.row_work[0]
    total = log_likelihood(target.rows, predictor)
    for i in range(len(predictor)):
        total -= predictor[i] * (target.shifts[i] - target.weights[i] * predictor[i] / 2)
    return total


@macro
def predict(target: Target, state: State) -> None:
    """Write the predictor to row_work[0]."""
    predictor = state.row_work[0]
    for i in range(len(predictor)):
        predictor[i] = state.base[i]
    add_members(target.columns, state.members, predictor)


@macro
def _log_likelihoods(target: Target, predictor: Floats, slopes: Floats) -> tuple[float, float]:
    """The exact one and that of the sites. The rows' slopes of the misfit go to `slopes`."""
    total, of_sites, rows = 0.0, 0.0, target.rows
    for i in range(len(predictor)):
        eta = predictor[i]
        value, slope, _ = read_spline(rows.spline, rows.signs[i] * eta - rows.centres[i])
        total += rows.counts[i] * value
        of_sites += eta * (target.shifts[i] - target.weights[i] * eta / 2)
        slopes[i] = (
            rows.counts[i] * rows.signs[i] * slope - target.shifts[i] + target.weights[i] * eta
        )
    for i in range(len(rows.other_counts)):
        value, slope, _ = read_spline(rows.other, predictor[i])
        total += rows.other_counts[i] * value
        slopes[i] += rows.other_counts[i] * slope
    return total, of_sites
