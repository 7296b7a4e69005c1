"""Compiled moves of the random effects and their scales. See problem/random_effects.py.

The last rows of the predictor are u itself. So a change in one u, with the effects held, is a
change in the base: in its own row, and in the data's rows that it acts on.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import helper, inlined, macro
from pymc_sparsevb.families.formulas import read_formula
from pymc_sparsevb.families.tables import read_row
from pymc_sparsevb.selection.linear.updates import PREDICTOR, PREDICTOR_CHANGE, TRIAL_PREDICTOR
from pymc_sparsevb.selection.mcmc.kernel.density import (
    exact_log_likelihood,
    extras_of,
    follow_parameters,
)
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import predict, shift_base
from pymc_sparsevb.selection.mcmc.kernel.peak_moves import PEAK_SHARE, exchange_step
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import ScaleState, log_density_of_scales
from pymc_sparsevb.selection.mcmc.kernel.state import Extras, State, Target
from pymc_sparsevb.selection.problem.random_effects import SparseColumns

# Of a scale's step, in the logs: given u it is known to about 1 / sqrt(2 G), and with u's standard
# scores held nothing cheap tells its best length.
CENTRED_STEPS, RANDOM_WALK_FACTOR, NON_CENTRED_STEP_LOGS = 3, 2.4, (-4.0, 0.5)


@helper
def move_random_effects(
    target: Target,
    state: State,
    scales: ScaleState,
    rng: np.random.Generator,
) -> None:
    """Each u given the others, and then each scale in both parametrisations."""
    extras = extras_of(target)
    if not len(extras.random.sds):
        return
    predict(target, state)
    predictor, change = state.row_work[PREDICTOR], state.row_work[PREDICTOR_CHANGE]
    for i in range(len(change)):
        change[i] = -predictor[i]
    _move_each(target, predictor, rng)
    if extras.has_outliers and rng.random() < PEAK_SHARE:
        _cross_clusters(extras, target, predictor, rng)
    for scale in extras.random_scales:
        _move_centred(target, scales, scale, predictor, rng)
        _move_non_centred(
            extras, target, scales, scale, predictor, state.row_work[TRIAL_PREDICTOR], rng
        )
    for i in range(len(change)):
        change[i] += predictor[i]
    shift_base(target, state)


@helper
def _move_each(target: Target, predictor: Floats, rng: np.random.Generator) -> None:
    """Propose from the Normal that a Newton step gives, which for a Gaussian is Gibbs's draw."""
    extras = extras_of(target)
    for g in range(len(extras.random.sds)):
        before, mean, precision = _conditional(extras, target, predictor, g, 0.0)
        noise = rng.standard_normal()
        step = mean + noise / math.sqrt(precision)
        after, back, other = _conditional(extras, target, predictor, g, step)
        log_odds = after - before + (noise**2 - other * (step + back) ** 2) / 2
        if rng.random() < math.exp(log_odds) * math.sqrt(other / precision):
            _add_step(extras.random, predictor, g, step)


@macro
def _cross_clusters(
    extras: Extras, target: Target, predictor: Floats, rng: np.random.Generator
) -> None:
    """The move of peak_moves.py for each u, with two of its own rows."""
    random = extras.random
    for g in range(len(random.sds)):
        start, count = random.starts[g], random.starts[g + 1] - random.starts[g]
        a, b = start + int(rng.random() * count), start + int(rng.random() * count)
        if a == b:
            continue
        step = exchange_step(
            extras.formula.y,
            predictor,
            random.rows[a],
            random.values[a],
            random.rows[b],
            random.values[b],
        )
        before = _conditional(extras, target, predictor, g, 0.0)[0]
        if rng.random() < math.exp(_conditional(extras, target, predictor, g, step)[0] - before):
            _add_step(random, predictor, g, step)


@macro
def _add_step(random: SparseColumns, predictor: Floats, g: int, step: float) -> None:
    predictor[len(predictor) - len(random.sds) + g] += step
    for k in range(random.starts[g], random.starts[g + 1]):
        predictor[random.rows[k]] += step * random.values[k]


@inlined
def _conditional(
    extras: Extras, target: Target, predictor: Floats, g: int, step: float
) -> tuple[float, float, float]:
    """With u_g moved by this step: its log density, Newton's step from there, and the curvature."""
    random, u = extras.random, predictor[len(predictor) - len(extras.random.sds) + g] + step
    curvature = extras.random_precisions[g]
    value, slope = -curvature * u * u / 2, -curvature * u
    for k in range(random.starts[g], random.starts[g + 1]):
        i, z = random.rows[k], random.values[k]
        if len(target.rows.counts):
            row = read_row(target.rows, i, predictor[i] + step * z)
        else:
            row = read_formula(extras.formula, i, predictor[i] + step * z)
        value, slope, curvature = (
            value + row[0],
            slope + z * row[1],
            curvature + z * z * abs(row[2]),
        )
    return value, slope / curvature, curvature


@helper
def _move_centred(
    target: Target, scales: ScaleState, scale: int, predictor: Floats, rng: np.random.Generator
) -> None:
    extras = extras_of(target)
    random, first, information = extras.random, len(predictor) - len(extras.random.sds), 1.0
    for g in range(len(random.sds)):
        information += 2 * random.powers[random.classes[g], scale] ** 2
    length = RANDOM_WALK_FACTOR / math.sqrt(information + scales.prior_precisions[scale])
    for _ in range(CENTRED_STEPS):
        step, last = length * rng.standard_normal(), scales.log_scales[scale]
        log_odds, factor, power = -log_density_of_scales(scales, 0), 0.0, 0.0
        scales.log_scales[scale] = last + step
        for g in range(len(random.sds)):
            if random.powers[random.classes[g], scale] != power:
                power = random.powers[random.classes[g], scale]
                factor = math.expm1(-2 * power * step)
            log_odds -= (
                power * step + factor * extras.random_precisions[g] * predictor[first + g] ** 2 / 2
            )
        if rng.random() < math.exp(log_odds + log_density_of_scales(scales, 0)):
            follow_parameters(target.extras)
        else:
            scales.log_scales[scale] = last


@macro
def _move_non_centred(
    extras: Extras,
    target: Target,
    scales: ScaleState,
    scale: int,
    predictor: Floats,
    trial: Floats,
    rng: np.random.Generator,
) -> None:
    random, first = extras.random, len(predictor) - len(extras.random.sds)
    length = math.exp(rng.uniform(NON_CENTRED_STEP_LOGS[0], NON_CENTRED_STEP_LOGS[1]))
    step, last = length * rng.standard_normal(), scales.log_scales[scale]
    log_odds = -exact_log_likelihood(target, predictor) - log_density_of_scales(scales, 0)
    for i in range(len(trial)):
        trial[i] = predictor[i]
    for g in range(len(random.sds)):
        log_factor = random.powers[random.classes[g], scale] * step
        change = math.expm1(log_factor) * predictor[first + g]
        trial[first + g] += change
        log_odds += log_factor  # the Jacobian
        for k in range(random.starts[g], random.starts[g + 1]):
            trial[random.rows[k]] += change * random.values[k]
    scales.log_scales[scale] = last + step
    follow_parameters(target.extras)
    log_odds += exact_log_likelihood(target, trial) + log_density_of_scales(scales, 0)
    if rng.random() < math.exp(log_odds):
        for i in range(len(trial)):
            predictor[i] = trial[i]
    else:
        scales.log_scales[scale] = last
        follow_parameters(target.extras)


@helper
def write_random_effects(target: Target, state: State, draw: int) -> None:
    extras = extras_of(target)
    out, collapsed = extras.random_draws[draw], state.collapsed
    first = len(state.base) - len(out)
    for g in range(len(out)):
        out[g] = state.base[first + g]
    for position in range(collapsed.size[0]):
        column = target.columns[collapsed.indices[position]]
        for g in range(len(out)):
            out[g] += collapsed.effects[position] * column[first + g]
