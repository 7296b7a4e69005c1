"""The compiled loop of Markov moves that leave the exact posterior invariant.

Write the log-likelihood as that of the Gaussian sites plus a remainder, the log correction. Each
move is reversible for the posterior under the sites alone, and is then accepted on the change in
the log correction. Poor sites therefore slow the chain down, but can't bias it.

An iteration proposes some flips (flips.py), scores others without making them
(../rao_blackwell.py), moves the hyperparameters (extra_moves.py and scale_moves.py), may jump to
another mode (mode_jumps.py), and redraws the effects (hamiltonian.py). docs/extending.md says what
a new move must keep true.
"""

import math
from collections.abc import Sequence

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.compiled import by_reference, helper, kernel, macro
from pymc_sparsevb.selection.mcmc.kernel.density import follow_parameters
from pymc_sparsevb.selection.mcmc.kernel.extra_moves import move_parameters, redraw_locals
from pymc_sparsevb.selection.mcmc.kernel.flips import (
    flip,
    flip_log_odds,
    move_uncollapsed,
    passes_from_prior,
)
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import (
    gather_uncollapsed,
    hamiltonian,
    log_correction,
    scatter_uncollapsed,
)
from pymc_sparsevb.selection.mcmc.kernel.mode_jumps import jump_between_modes
from pymc_sparsevb.selection.mcmc.kernel.peak_moves import cross_between_peaks
from pymc_sparsevb.selection.mcmc.kernel.random_moves import (
    move_random_effects,
    write_random_effects,
)
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import ScaleState, rescale
from pymc_sparsevb.selection.mcmc.kernel.state import (
    Extras,
    ModeJumps,
    Output,
    Schedule,
    ScoredFlips,
    State,
    Target,
)
from pymc_sparsevb.selection.problem.dependence import count_included, coupling_log_odds
from pymc_sparsevb.selection.problem.heredity import with_followers


@kernel
def iterate(
    plain: Target,
    extras: Extras | None,
    schedule: Schedule,
    state: State,
    flat: Floats,
    gathered: State,
    scales: ScaleState | None,
    mode_jumps: ModeJumps,
    scored: ScoredFlips,
    output: Output,
    iterations: int,
    stop: Flags,
    rng: np.random.Generator,
) -> None:
    """Advance `state` in place, unless another thread sets stop[0].

    `flat` is a zero for each row, and `gathered` is room for a Hamiltonian move of the uncollapsed
    columns. Every move keeps the `count` of the prior's dependence up to date. The log
    `correction` is valid only until the flips have been scored, and the last move computes it
    afresh.
    """
    reference = by_reference(extras)
    target = _with(plain, plain.is_exact, plain.weights, plain.shifts, reference)
    no_sites = _with(plain, len(flat) < 0, flat, flat, reference)  # False, but as no literal
    n_draws, count = len(output.ends) - 1, count_included(target.dependence, state.included)
    kept = 0 * n_draws  # with a literal, Numba would compile the callees twice
    if extras is not None:
        follow_parameters(reference)
        redraw_locals(target, state, rng)
    correction = log_correction(target, state)
    for iteration in range(iterations):
        if stop[0]:
            return
        correction, count = _propose_flips(
            target, no_sites, schedule, state, correction, count, rng
        )
        _score_flips(target, schedule, scored, state, correction, count, iteration, output, rng)
        if gather_uncollapsed(target, state, gathered, schedule):
            hamiltonian(no_sites, gathered, schedule.uncollapsed_step_size, rng)
            scatter_uncollapsed(target, state, gathered)
        if scales is not None:  # Numba prunes only a test of its own
            is_due = iteration % schedule.rescale_every == 0
            if extras is not None:
                move_random_effects(target, state, scales, rng)
                move_parameters(target, state, scales, schedule.uncollapsed_columns, rng)
                cross_between_peaks(target, state, scales, rng)
                if is_due:
                    redraw_locals(target, state, rng)
            if is_due and len(scales.free):
                rescale(target, state, scales, schedule.uncollapsed_columns, rng)
        if len(mode_jumps.rates):
            count = jump_between_modes(target, state, scales, mode_jumps, schedule, count, rng)

        # The state is written where the next draw goes, and stays there if a draw is due.
        end = _write_state(state, schedule, output, kept)
        if extras is not None:
            write_random_effects(target, state, kept)
        if scales is not None:
            for k in range(len(scales.log_scales)):
                output.log_scales[kept, k] = scales.log_scales[k]
                output.hyper_sums[k] += scales.log_scales[k]
                output.hyper_squares[k] += scales.log_scales[k] ** 2
        output.hyper_sums[-1] += count
        output.hyper_squares[-1] += count * count
        correction, output.log_likelihoods[kept] = hamiltonian(
            target, state, schedule.collapsed_step_size, rng
        )
        if (kept + 1) * iterations <= (iteration + 1) * n_draws:
            kept += 1
            output.ends[kept] = end
    for position in range(state.collapsed.size[0]):
        state.effects[state.collapsed.indices[position]] = state.collapsed.effects[position]


@macro
def _with(
    target: Target, is_exact: bool, weights: Floats, shifts: Floats, extras: Sequence[Extras] | None
) -> Target:
    return Target(
        target.columns,
        target.rows,
        is_exact,
        target.precision,
        target.prior_shift,
        target.entry_log_odds,
        weights,
        shifts,
        target.squared_norms,
        target.dependence,
        extras,
    )


@helper
def _propose_flips(
    target: Target,
    no_sites: Target,
    schedule: Schedule,
    state: State,
    correction: float,
    count: int,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Give each proposal of the schedule its turn. Returns the new correction and count."""
    # This is no macro because, in a kernel, each flip would pay to count references to its arrays.
    included = state.included
    # One exponential clock decides for all proposals, so a skipped one costs no random number.
    clock = -math.log(rng.random())
    for move in range(len(schedule.first_groups)):
        first = schedule.first_groups[move]
        was_included = included[first]
        before = 2 * was_included + included[schedule.second_groups[move]]
        clock -= schedule.hazards[before, move]
        if clock > 0:
            continue
        clock = -math.log(rng.random())
        flips = schedule.flips[schedule.starts[move] : schedule.starts[move + 1]]
        flips = with_followers(target.dependence.heredity, included, flips, state.flip_work)
        of_prior, new_count = coupling_log_odds(target.dependence, included, flips, count)
        if of_prior == -np.inf:
            continue
        # Hastings's ratio: flipping both indicators turns state s into 3 - s.
        log_odds = schedule.log_rates[3 - before, move] - schedule.log_rates[before, move]
        log_odds += of_prior
        if len(flips) == 1 and schedule.uncollapsed[first]:
            correction = move_uncollapsed(target, state, first, log_odds, correction, rng)
        else:
            from_prior = rng.random() < schedule.prior_shares[move]
            if not from_prior or passes_from_prior(no_sites, state, flips, log_odds, rng):
                correction = flip(
                    target,
                    state,
                    flips,
                    schedule.uncollapsed,
                    log_odds,
                    from_prior,
                    correction,
                    rng,
                )
        if included[first] != was_included:
            count = new_count
    return correction, count


@helper
def _score_flips(
    target: Target,
    schedule: Schedule,
    scored: ScoredFlips,
    state: State,
    correction: float,
    count: int,
    iteration: int,
    output: Output,
    rng: np.random.Generator,
) -> None:
    """Add the terms of the Rao-Blackwellised estimate, for the groups whose turn it is."""
    for k in range(len(scored.groups)):
        is_rare = state.included[scored.groups[k]] == scored.rare_states[k]
        period = scored.rare_periods[k] if is_rare else scored.usual_periods[k]
        if (scored.phases[k] + iteration) & (period - 1):
            continue
        flips = scored.flips[scored.starts[k] : scored.starts[k + 1]]
        flips = with_followers(target.dependence.heredity, state.included, flips, state.flip_work)
        log_odds = coupling_log_odds(target.dependence, state.included, flips, count)[0]
        if log_odds > -np.inf:
            log_odds += flip_log_odds(target, state, flips, schedule.uncollapsed, correction, rng)
        # The odds of the usual state against the rare one. A NaN is an impossible proposal.
        odds = math.exp((log_odds if log_odds > -np.inf else -np.inf) * (2 * is_rare - 1))
        output.rare_sums[k] += 1 / (1 / scored.rare_periods[k] + odds / scored.usual_periods[k])


@macro
def _write_state(state: State, schedule: Schedule, output: Output, draw: int) -> int:
    """Add the included effects to the sums, and write them as this draw. Returns where it ends."""
    collapsed, effects = state.collapsed, state.effects
    start = end = output.ends[draw]
    for position in range(collapsed.size[0]):
        effects[collapsed.indices[position]] = collapsed.effects[position]
        output.draw_columns[end] = collapsed.indices[position]
        end += 1
    for j in schedule.uncollapsed_columns:
        output.draw_columns[end] = j
        end += state.included[j]
    for entry in range(start, end):
        j = output.draw_columns[entry]
        output.draw_effects[entry] = effects[j]
        output.visits[j] += 1
        output.effect_sums[j] += effects[j]
        output.effect_squares[j] += effects[j] * effects[j]
    return end
