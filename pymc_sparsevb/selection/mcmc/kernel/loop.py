"""The compiled loop of Markov moves that leave the exact posterior invariant.

Write the likelihood as the Gaussian sites times a remainder, exp(misfit). Each move is
reversible for the posterior under the sites alone, and is then accepted on the change in
misfit. Poor sites therefore slow the walk down, but can't bias it.

An iteration tries some flips (flips.py), surveys others without making them (survey.py), moves
the scales (rescaling.py), may cross to another mode (crossing.py), and redraws the effects
(hamiltonian.py).
"""

import math

import numpy as np

from pymc_sparsevb.arrays import Flags
from pymc_sparsevb.compiled import kernel, macro
from pymc_sparsevb.selection.mcmc.kernel.flips import (
    flip,
    flip_log_odds,
    move_loose,
    passes_from_prior,
)
from pymc_sparsevb.selection.mcmc.kernel.hamiltonian import (
    hamiltonian,
    hold_loose,
    members_misfit,
    release_loose,
)
from pymc_sparsevb.selection.mcmc.kernel.mode_jumps import cross
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import Scales, rescale
from pymc_sparsevb.selection.mcmc.kernel.state import (
    Crossings,
    Schedule,
    State,
    Survey,
    Tally,
    Target,
)


@kernel
def walk(
    target: Target,
    schedule: Schedule,
    state: State,
    no_sites: Target,
    held: State,
    scales: Scales | None,
    crossings: Crossings,
    survey: Survey,
    tally: Tally,
    iterations: int,
    stop: Flags,
    rng: np.random.Generator,
) -> None:
    """Advance `state` in place, unless another thread sets stop[0].

    `no_sites` is the target with flat sites, and `held` is room for moving the loose columns.
    """
    included, n_records = state.included, len(tally.ends) - 1
    recorded = pooled = 0 * n_records  # with a literal, Numba would compile the callees twice
    for j in range(len(included)):
        pooled += included[j] and target.pooled[j]
    misfit = members_misfit(target, state)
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
                misfit = move_loose(target, state, first, log_rates, misfit, rng)
            else:
                from_prior = rng.random() < schedule.prior_shares[move]
                if not from_prior or passes_from_prior(no_sites, state, flips, log_rates, rng):
                    misfit = flip(
                        target, state, flips, schedule.loose, log_rates, from_prior, misfit, rng
                    )
            pooled += change * (included[first] != flags // 2)

        for unit in range(len(survey.leads)):
            lead = survey.leads[unit]
            is_rare = included[lead] == survey.rare_states[unit]
            period = survey.rare_periods[unit] if is_rare else survey.usual_periods[unit]
            if (survey.phases[unit] + iteration) & (period - 1):
                continue
            flips = survey.flips[survey.starts[unit] : survey.starts[unit + 1]]
            change = target.pooled[lead] * (1 - 2 * included[lead])
            log_odds = flip_log_odds(target, state, flips, schedule.loose, misfit, rng)
            log_odds += target.pool_prior[pooled + change] - target.pool_prior[pooled]
            # The odds of the usual state against the rare one. A NaN is an impossible proposal.
            odds = math.exp((log_odds if log_odds > -np.inf else -np.inf) * (2 * is_rare - 1))
            tally.rare_sums[unit] += 1 / (
                1 / survey.rare_periods[unit] + odds / survey.usual_periods[unit]
            )

        if hold_loose(target, state, held, schedule):
            hamiltonian(no_sites, held, schedule.step_sizes[1], rng)
            release_loose(target, state, held)
        if scales is not None:  # noqa: SIM102  Numba prunes only a test of its own
            if iteration % schedule.rescale_every == 0:
                rescale(target, state, scales, schedule.loose_columns, rng)
        if len(crossings.rates):
            pooled = cross(target, state, scales, crossings, schedule, pooled, rng)

        # The state is written where the next record goes, and stays there if a record is due.
        end = _write_state(state, schedule, tally, recorded)
        if scales is not None:
            for k in range(len(scales.coordinates)):
                scales.records[recorded, k] = scales.coordinates[k]
                tally.hyper_sums[0, k] += scales.coordinates[k]
                tally.hyper_sums[1, k] += scales.coordinates[k] ** 2
        tally.hyper_sums[0, -1] += pooled
        tally.hyper_sums[1, -1] += pooled * pooled
        misfit, tally.log_likelihoods[recorded] = hamiltonian(
            target, state, schedule.step_sizes[0], rng
        )
        if (recorded + 1) * iterations <= (iteration + 1) * n_records:
            recorded += 1
            tally.ends[recorded] = end
    for position in range(state.members.size[0]):
        state.effects[state.members.indices[position]] = state.members.effects[position]


@macro
def _write_state(state: State, schedule: Schedule, tally: Tally, record: int) -> int:
    """Add the included effects to the sums, and write them as this record. Returns its end."""
    members, effects = state.members, state.effects
    start = end = tally.ends[record]
    for position in range(members.size[0]):
        effects[members.indices[position]] = members.effects[position]
        tally.record_columns[end] = members.indices[position]
        end += 1
    for j in schedule.loose_columns:
        tally.record_columns[end] = j
        end += state.included[j]
    for entry in range(start, end):
        j = tally.record_columns[entry]
        tally.record_effects[entry] = effects[j]
        tally.effect_sums[0, j] += 1
        tally.effect_sums[1, j] += effects[j]
        tally.effect_sums[2, j] += effects[j] * effects[j]
    return end
