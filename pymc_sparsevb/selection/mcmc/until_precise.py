"""Exact MCMC that goes on until it is precise, so an easy problem is quick and a hard one right.

The chains start in the posterior's best modes. A short warm-up replaces the likelihood by
moment-matched Gaussian sites, which propose the moves of moves.py; the exact likelihood accepts
them. The walk stops once its Monte Carlo errors are small, its chains agree, and every mode that
matters has been visited often enough to be weighed.
"""

from dataclasses import replace

import numpy as np

from pymc_sparsevb.runtime.interrupts import stop_flag
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.mcmc import estimates
from pymc_sparsevb.selection.mcmc.adaptation import Team
from pymc_sparsevb.selection.mcmc.chain import Stretch
from pymc_sparsevb.selection.mcmc.convergence import Diagnostics, WalkFit, diagnose, finish
from pymc_sparsevb.selection.mcmc.estimates import Rounds
from pymc_sparsevb.selection.mcmc.mode_proposals import distances_of, distances_to
from pymc_sparsevb.selection.modes.search import PosteriorMode, add_modes, mode_weights
from pymc_sparsevb.selection.problem.regression import Problem

LEAST_CHAINS = 4
WARM_UP = (6, 6, 12, 16, 24)
ROUNDS = 8
FIRST_ROUND_LENGTH = 64
LONGEST_ROUND = 4096
# With more than many rows the sites are nearly exact, and the walk may stop sooner.
MANY_ROWS, LEAST_FACTOR = 10_000, 0.25
CHECKED_DRAWS = 500  # of each chain, at the least, however few the user asks for
# Rare visits to another mode make the errors look smaller than they are. So a rugged posterior
# needs a walk this many times longer than its errors say.
CAUTION = 2.5
# A mode that matters needs this many arrivals. One that has had fewer in a walk this many times
# the least length weighs less than it looked, and the errors and R-hat decide.
ENOUGH_ARRIVALS, PATIENCE = 25, 16
# Under heavy tails an effect's sd may never settle, so its goal lengthens a walk only this much.
SD_PATIENCE = 8
# The chains' most unusual states are climbed at this round, and before a walk in a rugged posterior
# stops. A new mode doubles the walk. If that is this many times too short, it begins again.
SEARCH_ROUND, MOST_SEARCHES, STUCK = 14, 5, 4.0
FAINT_MODE, FAR_MODE = 0.002, 2.5  # in weight, and in flips: nearer ones were within reach


def calibrate(
    problem: Problem,
    modes: list[PosteriorMode],
    chains: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
    *,
    coarseness: int = 1,
) -> WalkFit:
    """`mapper` runs the chains. `coarseness` divides the walk's length, and so its precision."""
    starts = [modes[k % len(modes)].position for k in range(max(chains, LEAST_CHAINS))]
    team = Team(problem, modes, starts, rng)
    first_length = int(FIRST_ROUND_LENGTH * np.clip(MANY_ROWS / problem.n_rows, LEAST_FACTOR, 1))
    least = ROUNDS * LEAST_CHAINS * first_length // coarseness
    checked = max(draws, min(CHECKED_DRAWS, least // LEAST_CHAINS))
    n_records = -(-checked // ROUNDS)

    def one_round(length: int, n_records: int, *, replan: bool = True) -> list[Stretch]:
        if replan:
            team.look()
            team.plan()
        with stop_flag() as stop:
            return team.advance(length, n_records, stop, mapper)

    def warm_up() -> None:
        for done, length in enumerate(WARM_UP):
            report("Matching moments", done, len(WARM_UP))
            team.retune(one_round(length, 0))
        team.start_survey(least)

    warm_up()
    length = max(first_length * (1 + team.rugged) // coarseness, n_records)
    rounds: Rounds = []
    searches, wanted, complaint = 0, float(least), ""
    try:
        while True:
            if len(rounds) == 2 * ROUNDS + 2:
                if length >= LONGEST_ROUND:
                    complaint = "It reached its greatest length"
                    break
                # A walk this slow may not have forgotten its start, so the oldest rounds go.
                rounds = [list(map(_join, *rounds[k : k + 2])) for k in range(2, len(rounds), 2)]
                length *= 2
            # A smooth posterior has little new to show, so every other round keeps its moves.
            rounds.append(one_round(length, n_records, replan=team.rugged or len(rounds) % 2 == 0))
            done, caution = estimates.count_iterations(rounds), CAUTION if team.rugged else 1.0
            wanted = max(wanted, caution * least)
            may_stop, may_retune = len(rounds) >= ROUNDS and done >= wanted, len(rounds) % 4 == 2
            if not (may_stop or may_retune):
                continue
            of_sds = done < SD_PATIENCE * least
            shortfall = estimates.shortfall(problem, rounds, caution, of_sds=of_sds)
            shortfall /= coarseness
            worst = max(shortfall.max(), estimates.hyper_shortfall(rounds) / coarseness)
            if may_stop and worst <= 1:
                diagnostics = diagnose(team, rounds, checked)
                worst = _mixing_shortfall(diagnostics, done / least) / coarseness
            is_precise = may_stop and worst <= 1
            is_due = team.rugged if is_precise else may_stop and len(rounds) == SEARCH_ROUND
            if is_due and searches < MOST_SEARCHES:
                searches += 1
                if search_from_records(team, rounds, is_stuck=worst > STUCK):
                    is_precise, wanted = False, max(wanted, min(2 * done, PATIENCE * least))
                    if worst > STUCK:
                        warm_up()
                        rounds = []
                        continue
            if is_precise:
                report("Correcting", done, done)
                return finish([team], rounds, diagnostics, chains, draws)
            expected = max(done * min(worst, 1e3), wanted, done + len(starts) * length)
            report("Correcting", done, int(expected))
            if may_retune:
                stretches = [stretch for each in rounds for stretch in each]
                team.retune(stretches, shortfall * min(len(rounds) / ROUNDS, 1))
                team.start_survey(least)
    except KeyboardInterrupt:
        if not rounds:
            raise
        complaint = "It was interrupted"
    fit = finish([team], rounds, diagnose(team, rounds, checked), chains, draws)
    return replace(fit, complaint=complaint)


def search_from_records(team: Team, rounds: Rounds, is_stuck: bool) -> bool:
    """Climb from each chain's record that is furthest from every known mode.

    True if that finds a new mode that is far off and not faint, or any if the walk `is_stuck`.
    """
    problem, known = team.problem, team.modes
    records = estimates.spaced_records(rounds, len(rounds[0]), CHECKED_DRAWS)
    included = records.inclusion_matrix(len(records.scales), problem.n_columns)
    distances = (
        distances_to(known, included, records.scales).min(axis=1).reshape(len(rounds[0]), -1)
    )
    furthest = distances.argmax(axis=1) + distances.shape[1] * np.arange(len(distances))
    found = add_modes(problem, known, [records.position(problem, draw) for draw in furthest])
    if found is known:
        return False
    team.learn(found)
    found = team.modes
    is_far = distances_of(known, [mode.position for mode in found]).min(axis=1) > FAR_MODE
    return is_stuck or bool((is_far & (mode_weights(found) > FAINT_MODE)).any())


def _mixing_shortfall(diagnostics: Diagnostics, relative_length: float) -> float:
    """How many times longer the walk must be, for its chains to agree and its modes be weighed."""
    of_modes = min(
        ENOUGH_ARRIVALS / (diagnostics.fewest_arrivals + 1e-9), PATIENCE / relative_length
    )
    return max(diagnostics.shortfalls.max(), of_modes, np.inf if diagnostics.missed_a_mode else 0.0)


def _join(earlier: Stretch, later: Stretch) -> Stretch:
    """Two stretches as one of twice the length, with every other record."""
    return replace(
        later,
        iterations=earlier.iterations + later.iterations,
        inclusion=(earlier.inclusion + later.inclusion) / 2,
        effect_moments=(earlier.effect_moments + later.effect_moments) / 2,
        hyper_moments=(earlier.hyper_moments + later.hyper_moments) / 2,
        row_moments=(earlier.row_moments + later.row_moments) / 2,
        records=estimates.pick_records([earlier, later], np.arange(1, 2 * later.n_records, 2)),
    )
