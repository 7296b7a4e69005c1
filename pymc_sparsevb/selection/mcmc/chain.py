"""One Markov chain: `step` takes it from a position through a batch of iterations.

This is the border between Python and the compiled kernel. Nothing here adapts: under a fixed
`Tuning`, every step leaves the exact posterior invariant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.families.formulas import FormulaFamily, no_formula
from pymc_sparsevb.families.joint import Callback, JointLikelihood
from pymc_sparsevb.selection.linear.sites import Sites
from pymc_sparsevb.selection.linear.sweep import fit_submodel
from pymc_sparsevb.selection.linear.updates import SPARE, empty_collapsed, empty_work
from pymc_sparsevb.selection.mcmc.kernel.loop import iterate
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import PRECISION_FACTORS, ScaleState
from pymc_sparsevb.selection.mcmc.kernel.state import (
    ACCEPTED,
    TRIED,
    Extras,
    ModeJumps,
    Output,
    ParameterMoves,
    Schedule,
    ScoredFlips,
    State,
    Target,
)
from pymc_sparsevb.selection.mcmc.rao_blackwell import estimate_inclusion
from pymc_sparsevb.selection.problem.exact_priors import NO_SCALE, ExactPriors
from pymc_sparsevb.selection.problem.heredity import Heredity
from pymc_sparsevb.selection.problem.posterior import Draws, EffectMoments, Position
from pymc_sparsevb.selection.problem.random_effects import SparseColumns
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import LARGEST_LOG_SCALE
from pymc_sparsevb.selection.problem.tails import gamma_scales

# Room in the arrays for the model to grow during a batch: to twice its size, and by this many more
# columns for each that a proposal flips, up to the second number. A posterior's size varies like a
# Poisson count, so only a chain in warm-up fills that.
ROOM_TO_GROW, WIDEST_ALLOWED_FOR = 55, 4
START_MARGIN = 0.01  # in its stand-in's sds: how far inside its bounds an effect is put
NO_PARAMETER_MOVES = ParameterMoves(
    np.empty(0), np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0)), 1.0
)


@dataclass(frozen=True)
class Tuning:
    """All that decides what a chain proposes. It affects the speed, and never the target.

    Each batch draws one of the `sites` at random: a choice by its position would bias the chain.
    """

    sites: Sequence[Sites]
    site_probabilities: Floats
    schedule: Schedule
    mode_jumps: ModeJumps
    scored: ScoredFlips
    parameter_moves: ParameterMoves = NO_PARAMETER_MOVES


class HyperMoments(NamedTuple):
    """The moments of each log scale, and last of the count that `Dependence` keeps."""

    mean: Floats
    square: Floats


class RowMoments(NamedTuple):
    """The means of each row's predictor, its log-likelihood's slope, and their products."""

    eta: Floats
    slope: Floats
    eta_squared: Floats
    eta_slope: Floats


@dataclass(frozen=True)
class Batch:
    """Where a chain ended, its averages on the way there, and some evenly spaced draws."""

    end: Position
    iterations: int
    inclusion: Floats  # Rao-Blackwellised, whereas `effects.inclusion` counts the visits
    effects: EffectMoments
    hyper: HyperMoments
    rows: RowMoments
    # For the collapsed and then the uncollapsed columns: their Hamiltonian moves' summed
    # acceptance probabilities, and how many were made.
    accepted: Floats
    tried: Floats
    n_draws: int
    draws: Draws  # their log densities lack the prior and the likelihood's constants


def step(
    problem: Problem,
    tuning: Tuning,
    position: Position,
    rng: np.random.Generator,
    *,
    iterations: int,
    n_draws: int = 0,
    clock: int = 0,
    stop: Flags | None = None,
) -> Batch:
    """Run for `iterations`, and keep `n_draws` of them. No argument changes but the generator.

    `clock` is the number of earlier iterations, by which each scored flip knows its turn. Another
    thread may set stop[0] to end the batch early, which leaves it unusable.
    """
    choice = rng.choice(len(tuning.sites), p=tuning.site_probabilities) if tuning.sites[1:] else 0
    # The kernel changes the target's arrays along with the scales, and these are fresh copies.
    now = problem.at(position.log_scales)
    sites = tuning.sites[choice].at(problem, position.log_scales)
    has_scales = problem.scales or problem.needs_extras  # so extras need just one more kernel
    scales = _scale_state(problem, position.log_scales) if has_scales else None
    extras = _make_extras(now, tuning, scales, n_draws) if scales and problem.needs_extras else None

    state = _lay_out(now, sites, tuning, _within_bounds(problem, position))
    n_uncollapsed = len(tuning.schedule.uncollapsed_columns)
    gathered = _empty_state(position, np.empty(problem.n_rows), n_uncollapsed + SPARE, root_rows=1)
    scored = tuning.scored._replace(phases=tuning.scored.phases + clock)
    output = _empty_output(problem, scored, n_draws, len(state.collapsed.indices) + n_uncollapsed)
    iterate(
        _make_target(now, sites),
        extras,
        tuning.schedule,
        state,
        np.zeros(problem.n_rows),
        gathered,
        scales,
        tuning.mode_jumps,
        scored,
        output,
        iterations,
        np.zeros(1, bool) if stop is None else stop,
        rng,
    )

    sums = output.visits, output.effect_sums, output.effect_squares
    effects = EffectMoments(*(each / iterations for each in sums))
    acceptance = np.array([state.acceptance, gathered.acceptance])
    end, draws = (
        Position(state.included, state.effects, (scales or position).log_scales),
        _kept_draws(output),
    )
    if extras is not None and problem.random_effects is not None:
        moved = state.base - end.split(problem, tuning.schedule.uncollapsed)[1]
        end = replace(end, deviations=moved[problem.exact.n_rows :])
        draws = replace(draws, random_effects=extras.random_draws[:-1])
    return Batch(
        end=end,
        iterations=iterations,
        inclusion=estimate_inclusion(
            problem, scored, effects.inclusion, output.rare_sums / iterations
        ),
        effects=effects,
        hyper=HyperMoments(output.hyper_sums / iterations, output.hyper_squares / iterations),
        rows=RowMoments(*state.row_sums / iterations),
        accepted=acceptance[:, ACCEPTED],
        tried=acceptance[:, TRIED],
        n_draws=n_draws,
        draws=draws,
    )


def _make_target(problem: Problem, sites: Sites) -> Target:
    precision, dependence = 1 / problem.slab_variance, problem.model_prior.dependence
    if problem.needs_extras:  # one kernel serves every problem that has any
        dependence = dependence._replace(heredity=dependence.heredity or Heredity.none())
    return Target(
        columns=problem.columns,
        rows=problem.exact.likelihood.rows,
        is_exact=problem.is_linear,
        precision=precision,
        prior_shift=precision * problem.slab_mean,
        entry_log_odds=problem.entry_log_odds.copy(),
        weights=sites.weights,
        shifts=sites.shifts,
        squared_norms=sites.squared_norms,
        dependence=dependence,
    )


def _make_extras(problem: Problem, tuning: Tuning, scales: ScaleState, n_draws: int) -> Extras:
    family, tails = (
        problem.exact.likelihood,
        np.empty(0) if problem.tails is None else problem.tails,
    )
    random = problem.random_effects.columns if problem.random_effects else SparseColumns.none()
    heavy = np.flatnonzero(np.isfinite(tails))
    return Extras(
        formula=family.formula() if isinstance(family, FormulaFamily) else no_formula(),
        has_outliers=int(family.has_outliers),
        callback=family.callback if isinstance(family, JointLikelihood) else Callback.none(),
        parameter_moves=tuning.parameter_moves,
        steps=np.empty(len(tuning.parameter_moves.directions)),
        exact_priors=problem.exact_priors or ExactPriors.none(),
        log_scales=scales.log_scales,
        heavy_columns=heavy,
        tails=tails[heavy],
        gamma_scales=gamma_scales(tails[heavy]),
        local_variances=np.ones(len(heavy)),
        random=random,
        random_scales=np.flatnonzero(random.powers.any(axis=0)),
        random_precisions=np.empty(len(random.sds) + 1),
        random_draws=np.empty((n_draws + 1, len(random.sds))),
    )


def _within_bounds(problem: Problem, position: Position) -> Position:
    """A start was found under the stand-ins, and may be where an exact prior is zero."""
    if (priors := problem.exact_priors) is None:
        return position
    effects = position.effects.copy()
    for entry in np.flatnonzero(priors.scales == NO_SCALE):
        column = priors.columns[entry]
        low, high = priors.effect_bounds(column, position.log_scales)
        if not low <= effects[column] <= high:
            margin = min(priors.stand_in_precisions[entry] ** -0.5, high - low) * START_MARGIN
            effects[column] = np.clip(effects[column], low + margin, high - margin)
    return replace(position, effects=effects)


def _lay_out(problem: Problem, sites: Sites, tuning: Tuning, position: Position) -> State:
    uncollapsed = tuning.schedule.uncollapsed
    indices, base = position.split(problem, uncollapsed)
    if problem.random_effects is not None and len(position.deviations):
        base += problem.random_effects.columns.times(position.deviations, problem.exact.n_rows)
    submodel, count = fit_submodel(problem, sites, indices, base), len(indices)
    widest_flip = int(np.diff(tuning.schedule.starts).max(initial=1))
    if (heredity := problem.model_prior.heredity) is not None:
        widest_flip *= 1 + heredity.most_followers
    widest_jump = int(np.diff(tuning.mode_jumps.starts).max(initial=0))
    grown = 2 * count + ROOM_TO_GROW * min(widest_flip, WIDEST_ALLOWED_FOR)
    widest_flip = min(widest_flip, problem.n_columns)
    room = min(grown, int((~uncollapsed).sum())) + widest_flip + 2 * widest_jump + SPARE
    state = _empty_state(position, base, room, root_rows=room)
    for each in (state.collapsed, state.accepted):
        each.size[0] = count
        each.indices[:count], each.effects[:count] = indices, position.effects[indices]
        each.mean[:count], each.root[:count, :count] = submodel.mean, submodel.root
    return state


def _empty_state(position: Position, base: Floats, room: int, *, root_rows: int) -> State:
    row_work, column_work = empty_work(len(base), room)
    return State(
        included=position.included.copy(),
        effects=position.effects.copy(),
        base=base,
        collapsed=empty_collapsed(room, root_rows),
        accepted=empty_collapsed(room, root_rows),
        row_work=row_work,
        column_work=column_work,
        flip_work=np.empty(len(position.included), np.intp),
        acceptance=np.zeros(TRIED + 1),
        row_sums=np.zeros((len(RowMoments._fields), len(base))),
    )


def _scale_state(problem: Problem, log_scales: Floats) -> ScaleState:
    """The kernel's record of the scales, for a target made from `problem.at(log_scales)`."""
    scales, (powers, classes) = problem.exact.scales, problem.scale_classes
    is_free = np.array([not scale.is_parameter for scale in scales], bool)
    if problem.random_effects is not None:
        is_free &= ~problem.random_effects.columns.powers.any(axis=0)
    return ScaleState(
        log_scales=log_scales.copy(),
        grid_starts=np.array([scale.grid[0] for scale in scales]),
        grid_steps=np.array([scale.spacing for scale in scales]),
        densities=np.array([scale.log_density for scale in scales] or np.empty((0, 0))),
        tail_slopes=np.reshape([scale.tail_slopes for scale in scales], (-1, 2)),
        prior_precisions=np.array([scale.prior_precision for scale in scales]),
        free=np.flatnonzero(is_free),
        previous=np.empty(len(scales)),
        classes=classes,
        powers=powers,
        applied=np.clip(powers @ log_scales, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE),
        work=np.empty((PRECISION_FACTORS + 1, len(powers))),
        included=np.empty(problem.n_columns, np.intp),
    )


def _empty_output(problem: Problem, scored: ScoredFlips, n_draws: int, largest: int) -> Output:
    """There is room for one more draw, where each iteration is written even if it isn't kept."""
    n_scales, entries = len(problem.scales), (n_draws + 1) * largest
    return Output(
        visits=np.zeros(problem.n_columns),
        effect_sums=np.zeros(problem.n_columns),
        effect_squares=np.zeros(problem.n_columns),
        hyper_sums=np.zeros(n_scales + 1),
        hyper_squares=np.zeros(n_scales + 1),
        rare_sums=np.zeros(len(scored.groups)),
        log_likelihoods=np.empty(n_draws + 1),
        log_scales=np.empty((n_draws + 1, n_scales)),
        ends=np.zeros(n_draws + 1, np.intp),
        draw_columns=np.empty(entries, np.intp),
        draw_effects=np.empty(entries),
    )


def _kept_draws(output: Output) -> Draws:
    used, sizes = slice(output.ends[-1]), np.diff(output.ends)
    return Draws(
        draw=np.repeat(np.arange(len(sizes)), sizes),
        column=output.draw_columns[used].copy(),
        effect=output.draw_effects[used].copy(),
        log_scales=output.log_scales[:-1],
        log_densities=output.log_likelihoods[:-1],
    )
