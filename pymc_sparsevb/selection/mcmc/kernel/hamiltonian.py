"""Compiled Hamiltonian moves of the effects, and the log correction by which every move is judged.

One move redraws the collapsed effects. Where many uncollapsed columns are included, another redraws
those together, with their prior in the place of the Gaussian under the sites.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import helper, inlined, macro
from pymc_sparsevb.families.tables import read_spline
from pymc_sparsevb.selection.linear.updates import (
    FORCE,
    KICK,
    PREDICTOR,
    PREDICTOR_CHANGE,
    REGRESSION,
    SLOPES,
    VELOCITY,
    WHITENED,
    add_to_predictor,
    colour,
    copy_effects,
    project,
    whiten,
)
from pymc_sparsevb.selection.mcmc.kernel.density import (
    exact_log_likelihood,
    formula_log_likelihood,
    prior_correction,
)
from pymc_sparsevb.selection.mcmc.kernel.state import (
    ACCEPTED,
    ETA,
    ETA_SLOPE,
    ETA_SQUARED,
    SLOPE,
    TRIED,
    Schedule,
    State,
    Target,
)

MOST_STEPS = 24  # bounds a move's cost while the step size is still far too small
# A trajectory lasts a quarter turn times a uniform number in this range, so that it can't resonate.
SHORTEST_TURN, TURN_RANGE = 0.8, 0.4


@helper
def hamiltonian(
    target: Target, state: State, step_size: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Redraw the collapsed effects. Returns the log correction after, and the log-likelihood
    before.

    This is split Hamiltonian Monte Carlo (Shahbaba and others, 2014). Motion under the Gaussian is
    an exact rotation, and the gradient of the log correction supplies the kicks. Where the sites
    are right, a quarter turn gives an independent draw.
    """
    collapsed, count = state.collapsed, state.collapsed.size[0]
    predictor, residual = state.row_work[PREDICTOR], state.row_work[SLOPES]
    work = state.column_work
    force, whitened, kick, velocity = work[FORCE], work[WHITENED], work[KICK], work[VELOCITY]
    turn = (SHORTEST_TURN + TURN_RANGE * rng.random()) * math.pi / 2
    n_steps = min(int(turn / step_size) + 1, MOST_STEPS) if count and not target.is_exact else 0
    angle = min(turn / max(n_steps, 1), step_size)
    cosine, sine = math.cos(angle), math.sin(angle)
    for position in range(count):
        whitened[position] = rng.standard_normal()
    colour(collapsed, whitened, velocity)

    start = correction = kinetic_gain = first_log_likelihood = 0.0
    for step in range(n_steps + 1):
        predict(target, state)
        exact, of_sites = _log_likelihoods(target, predictor, residual)
        if not target.is_exact:
            project(target.columns, collapsed, residual, force)
            exact += prior_correction(target.extras, collapsed, force)
        correction = exact - of_sites
        if step == 0:
            start, first_log_likelihood = correction, exact
            for i in range(len(predictor)):
                slope = residual[i] + target.shifts[i] - target.weights[i] * predictor[i]
                state.row_sums[ETA, i] += predictor[i]
                state.row_sums[SLOPE, i] += slope
                state.row_sums[ETA_SQUARED, i] += predictor[i] * predictor[i]
                state.row_sums[ETA_SLOPE, i] += predictor[i] * slope
        if target.is_exact:
            for position in range(count):
                collapsed.effects[position] = collapsed.mean[position] + velocity[position]
            copy_effects(collapsed, state.accepted)
            return 0.0, first_log_likelihood
        duration = angle if 0 < step < n_steps else angle / 2
        kinetic_gain += duration * duration * whiten(collapsed, force, whitened) / 2
        colour(collapsed, whitened, kick)
        for position in range(count):
            kinetic_gain += duration * velocity[position] * force[position]
            if step < n_steps:
                speed = velocity[position] + duration * kick[position]
                distance = collapsed.effects[position] - collapsed.mean[position]
                collapsed.effects[position] = (
                    collapsed.mean[position] + cosine * distance + sine * speed
                )
                velocity[position] = cosine * speed - sine * distance

    probability = math.exp(correction - start - kinetic_gain)
    state.acceptance[ACCEPTED] += min(probability, 1.0) if probability > 0 else 0.0
    state.acceptance[TRIED] += 1
    if rng.random() < probability:
        copy_effects(collapsed, state.accepted)
        return correction, first_log_likelihood
    copy_effects(state.accepted, collapsed)
    return start, first_log_likelihood


@helper
def gather_uncollapsed(target: Target, state: State, gathered: State, schedule: Schedule) -> bool:
    """Set `gathered` up for a move of the included uncollapsed columns, if they are many.

    There they take the place of the collapsed ones, and all the rest of the predictor is the base.
    """
    collapsed, count = gathered.collapsed, 0
    for j in schedule.uncollapsed_columns:
        if state.included[j]:
            collapsed.indices[count], collapsed.effects[count] = j, state.effects[j]
            collapsed.mean[count] = target.prior_shift[j] / target.precision[j]
            collapsed.root[0, count] = 1 / math.sqrt(target.precision[j])
            count += 1
    collapsed.size[0] = count
    if count < schedule.many_uncollapsed:
        return False
    copy_effects(collapsed, gathered.accepted)
    predict(target, state)
    predictor = state.row_work[PREDICTOR]
    for i in range(len(predictor)):
        gathered.base[i] = -predictor[i]
    add_to_predictor(target.columns, collapsed, gathered.base)
    for i in range(len(predictor)):
        gathered.base[i] = -gathered.base[i]
    return True


@helper
def scatter_uncollapsed(target: Target, state: State, gathered: State) -> None:
    """Take over the effects of `gathered`."""
    for position in range(gathered.collapsed.size[0]):
        state.effects[gathered.collapsed.indices[position]] = gathered.collapsed.effects[position]
    predict(target, state)
    predict(target, gathered)
    change = state.row_work[PREDICTOR_CHANGE]
    for i in range(len(change)):
        change[i] = gathered.row_work[PREDICTOR, i] - state.row_work[PREDICTOR, i]
    shift_base(target, state)


@helper
def shift_base(target: Target, state: State) -> None:
    """Add row_work[PREDICTOR_CHANGE] to the base. The collapsed mean follows."""
    collapsed, work, change = state.collapsed, state.column_work, state.row_work[PREDICTOR_CHANGE]
    for i in range(len(change)):
        state.base[i] += change[i]
        change[i] *= target.weights[i]
    project(target.columns, collapsed, change, work[REGRESSION])
    whiten(collapsed, work[REGRESSION], work[WHITENED])
    colour(collapsed, work[WHITENED], work[REGRESSION])
    for position in range(collapsed.size[0]):
        collapsed.mean[position] -= work[REGRESSION, position]
    copy_effects(collapsed, state.accepted)


@inlined
def log_correction(target: Target, state: State) -> float:
    """The exact log-likelihood minus that of the sites, and the same for any exact priors."""
    if target.is_exact:
        return 0.0
    predict(target, state)
    predictor = state.row_work[PREDICTOR]
    total = exact_log_likelihood(target, predictor)
    total += prior_correction(target.extras, state.collapsed, predictor[:0])
    for i in range(len(predictor)):
        total -= predictor[i] * (target.shifts[i] - target.weights[i] * predictor[i] / 2)
    return total


@macro
def predict(target: Target, state: State) -> None:
    """Write the predictor to row_work[PREDICTOR]."""
    predictor = state.row_work[PREDICTOR]
    for i in range(len(predictor)):
        predictor[i] = state.base[i]
    add_to_predictor(target.columns, state.collapsed, predictor)


@macro
def _log_likelihoods(target: Target, predictor: Floats, slopes: Floats) -> tuple[float, float]:
    """The exact one and that of the sites. `slopes` gets those of their difference, by row."""
    total, of_sites, rows = 0.0, 0.0, target.rows
    for i in range(len(rows.counts), len(predictor)):  # the rows that have no table
        of_sites += predictor[i] * (target.shifts[i] - target.weights[i] * predictor[i] / 2)
        slopes[i] = target.weights[i] * predictor[i] - target.shifts[i]
    for i in range(len(rows.counts)):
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
    return total + formula_log_likelihood(target.extras, predictor, slopes), of_sites
