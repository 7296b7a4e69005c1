"""Compiled moves between two peaks of one effect, which only a Student t density can make.

A slab that is narrower than the standard error can read a large estimate as noise, with the effect
near zero, or as an effect in its far tail. A Student t response can fit either of two clusters of
rows, and take the other for outliers. No Gaussian proposal leads from one such peak to the other.
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.selection.linear.updates import (
    COVARIANCE,
    PREDICTOR,
    ROOT_ROW,
    TRIAL_PREDICTOR,
    colour,
    copy_effects,
)
from pymc_sparsevb.selection.mcmc.kernel.density import (
    exact_log_likelihood,
    extras_of,
    prior_correction,
)
from pymc_sparsevb.selection.mcmc.kernel.extra_moves import log_density, redraw_locals
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import predict
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import ScaleState
from pymc_sparsevb.selection.mcmc.kernel.state import State, Target
from pymc_sparsevb.selection.problem.tails import FAR_SCORE, LAPLACE

PEAK_SHARE = 0.25  # of the iterations; a crossing is needed only now and then
# Two peaks need a stand-in whose precision is at least this many times the data's.
NARROWNESS = 2.0
FAR_WIDTH = 2.0  # in standard errors, since the slab's tail pulls the far peak inwards


@helper
def cross_between_peaks(
    target: Target, state: State, scales: ScaleState, rng: np.random.Generator
) -> None:
    extras = extras_of(target)
    if not (len(extras.heavy_columns) or extras.has_outliers) or rng.random() > PEAK_SHARE:
        return
    for k, j in enumerate(extras.heavy_columns):
        is_student = state.included[j] and extras.tails[k] != LAPLACE
        for position in range(state.collapsed.size[0] if is_student else 0):
            if state.collapsed.indices[position] == j and _cross_slab(
                target, state, scales, k, position, rng
            ):
                redraw_locals(target, state, rng)
    if extras.has_outliers:
        _cross_clusters(target, state, rng)


@macro
def _cross_slab(
    target: Target,
    state: State,
    scales: ScaleState,
    k: int,
    position: int,
    rng: np.random.Generator,
) -> bool:
    """Propose an effect near either peak, with its local variance integrated out.

    The other effects follow by their regression on it. Neither that nor the proposal depends on the
    effect or its local variance. Returns whether it moved, so that the latter must be redrawn.
    """
    extras, collapsed = extras_of(target), state.collapsed
    row, covariance = state.column_work[ROOT_ROW], state.column_work[COVARIANCE]
    j, variance = collapsed.indices[position], 0.0
    for other in range(collapsed.size[0]):
        row[other] = collapsed.root[position, other]
        variance += row[other] ** 2
    # From here on an effect is measured from the slab's centre.
    precision, stand_in = target.precision[j], target.precision[j] * extras.local_variances[k]
    centre, information = target.prior_shift[j] / precision, 1 / variance - precision
    slope = (collapsed.mean[position] - centre) / variance
    if not (0 < NARROWNESS * information < stand_in and slope**2 > FAR_SCORE**2 * information):
        return False
    near = slope / (information + stand_in), (information + stand_in) ** -0.5
    far = slope / information, FAR_WIDTH * information**-0.5
    mean, sd = near if rng.random() < 0.5 else far
    old, new = collapsed.effects[position] - centre, mean + sd * rng.standard_normal()

    colour(collapsed, row, covariance)
    log_odds = -log_density(target, state, scales)
    for other in range(collapsed.size[0]):
        collapsed.effects[other] += (new - old) * covariance[other] / variance
    log_odds += log_density(target, state, scales)
    for sign, effect in ((1.0, new), (-1.0, old)):
        ratio = stand_in * effect**2 / (2 * extras.gamma_scales[k])
        over_normal = precision * effect**2 / 2 - (extras.tails[k] + 1) / 2 * math.log1p(ratio)
        proposal = np.logaddexp(_log_normal(effect, near), _log_normal(effect, far))
        log_odds += sign * (over_normal - proposal)
    return _settle(state, log_odds, rng)


@macro
def _cross_clusters(target: Target, state: State, rng: np.random.Generator) -> None:
    """Move each effect so that one of its rows gets the residual that another has now."""
    collapsed, y = state.collapsed, extras_of(target).formula.y
    predictor, trial = state.row_work[PREDICTOR], state.row_work[TRIAL_PREDICTOR]
    predict(target, state)
    current = exact_log_likelihood(target, predictor)
    current += prior_correction(target.extras, collapsed, trial[:0])
    for position in range(collapsed.size[0]):
        j, effect = collapsed.indices[position], collapsed.effects[position]
        x = target.columns[j]
        first, second = _random_row(x[: len(y)], rng), _random_row(x[: len(y)], rng)
        if first < 0 or second < 0:
            continue
        step = exchange_step(y, predictor, first, x[first], second, x[second])
        for i in range(len(trial)):
            trial[i] = predictor[i] + step * x[i]
        collapsed.effects[position] += step
        proposed = exact_log_likelihood(target, trial)
        proposed += prior_correction(target.extras, collapsed, trial[:0])
        of_slab = step * (target.prior_shift[j] - target.precision[j] * (effect + step / 2))
        if _settle(state, proposed - current + of_slab, rng):
            current = proposed
            predict(target, state)


@helper
def _random_row(column: Floats, rng: np.random.Generator) -> int:
    """One on which the column acts, or -1 if as many tries as it has rows find none."""
    for _ in range(len(column)):
        row = int(rng.random() * len(column))
        if column[row]:
            return row
    return -1


@macro
def exchange_step(
    y: Floats, predictor: Floats, first: int, x_first: float, second: int, x_second: float
) -> float:
    """The step doesn't change with the effect, so the same rows in the other order undo it."""
    return (y[first] - predictor[first]) / x_first - (y[second] - predictor[second]) / x_second


@macro
def _log_normal(point: float, normal: tuple[float, float]) -> float:
    return -(((point - normal[0]) / normal[1]) ** 2) / 2 - math.log(normal[1])


@helper
def _settle(state: State, log_odds: float, rng: np.random.Generator) -> bool:
    """Accept the collapsed effects as they are, or put them back."""
    if rng.random() < math.exp(log_odds):
        copy_effects(state.collapsed, state.accepted)
        return True
    copy_effects(state.accepted, state.collapsed)
    return False
