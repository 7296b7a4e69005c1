"""Correct the mean-field optimum towards the exact posterior.

Four walkers start at the optimum. A short warm-up replaces the likelihood by moment-matched
Gaussian sites, which propose the moves of moves.py; the exact likelihood accepts them. The walk
goes on until its Monte Carlo error is small, so an easy problem is quick and a hard one right.
"""

from collections.abc import Callable, Iterable

import numpy as np

from pymc_sparsevb.selection import estimates
from pymc_sparsevb.selection.estimates import WalkFit
from pymc_sparsevb.selection.problem import Draws, Problem, Report
from pymc_sparsevb.selection.team import Team, scanned_moments, stop_flag
from pymc_sparsevb.selection.walker import Position, Stretch

WALKERS = 4
WARM_UP = (6, 6, 12, 16, 24)
ROUNDS = 8
PROBE_ROUND = 13  # a walk that goes on this long looks for other modes again
FIRST_ROUND_LENGTH = 64
LONGEST_ROUND = 4096
MAX_RESTARTS = 3
MANY_ROWS = 10_000  # with more, the sites are nearly exact and the walk may stop sooner
TINY_DESIGN = 1000  # entries; extra care then costs a few milliseconds


def calibrate(
    problem: Problem,
    start: Position,
    n_draws: int,
    rng: np.random.Generator,
    mapper: Callable[..., Iterable],
    report: Report,
    *,
    coarseness: int = 1,
) -> WalkFit:
    """`mapper` runs the walkers. `coarseness` divides the walk's length, and so its precision."""
    team = Team(problem, [start] * WALKERS, rng)

    def one_round(length: int, n_records: int, *, probe: bool) -> list[Stretch]:
        team.look(probe=probe)
        team.plan()
        with stop_flag() as stop:
            return team.advance(length, n_records, stop, mapper)

    def warm_up() -> None:
        for done, length in enumerate(WARM_UP):
            report("Matching moments", done, len(WARM_UP))
            stretches = one_round(length, 0, probe=done == 2)
            survivors = team.regroup(stretches) if done == len(WARM_UP) - 2 else None
            team.retune(survivors or stretches)

    warm_up()
    tiny = problem.columns.size < TINY_DESIGN
    n_records = -(-n_draws // (WALKERS * ROUNDS))
    first_length = int(FIRST_ROUND_LENGTH * np.clip(MANY_ROWS / problem.n_rows, 0.25, 1))
    length = max(first_length * (1 + (team.rugged or tiny)) // coarseness, n_records)
    rounds: list[list[Stretch]] = []
    converged, restarts = False, 0
    try:
        while not converged:
            if len(rounds) == 2 * ROUNDS + 2:
                if length >= LONGEST_ROUND:
                    break
                # A walk this slow may not have forgotten its start, so the oldest rounds go.
                rounds = [list(map(_join, *rounds[k : k + 2])) for k in range(2, len(rounds), 2)]
                length *= 2
            rounds.append(one_round(length, n_records, probe=len(rounds) == PROBE_ROUND))
            stretches = [stretch for walkers in rounds for stretch in walkers]
            # Rare visits to another mode make the errors look smaller than they are.
            caution = (2.5 if team.rugged or tiny else 1.0) / coarseness
            done, least = len(stretches) * length, caution * ROUNDS * WALKERS * first_length
            may_stop, may_retune = len(rounds) >= ROUNDS and done >= least, len(rounds) % 4 == 2
            if not (may_stop or may_retune):
                continue
            shortfall = caution * estimates.shortfall(problem, stretches)
            worst = max(shortfall.max(), estimates.hyper_shortfall(stretches) / coarseness)
            converged = bool(may_stop and worst <= 1)
            expected = max(done * worst, least, done + WALKERS * length)
            report("Correcting", done, done if converged else int(expected))
            if converged or not may_retune:
                continue
            stuck = restarts < MAX_RESTARTS and shortfall.max() > 4
            if stuck and (survivors := team.regroup(rounds[-1])):
                rounds, restarts = [], restarts + 1
                team.retune(survivors)
                warm_up()
            else:
                team.retune(stretches, shortfall * min(len(rounds) / ROUNDS, 1))
    except KeyboardInterrupt:
        if not rounds:
            raise

    stretches = [stretch for walkers in rounds for stretch in walkers]
    iterations = len(stretches) * length
    # Evenly spaced records, in random order. They repeat only if the walk was cut short.
    chosen = rng.permutation(np.arange(n_draws) * (len(stretches) * n_records) // max(n_draws, 1))
    return WalkFit(
        marginals=estimates.smooth(problem, stretches, scanned_moments([team]), iterations),
        draws=estimates.pick_records(stretches, chosen),
        n_draws=n_draws,
        errors=estimates.monte_carlo_errors(problem, stretches),
        moves=team.moves,
        iterations=iterations,
        finished=converged,
        ends=[stretch.end for stretch in stretches[-2 * WALKERS :]],
    )


def _join(earlier: Stretch, later: Stretch) -> Stretch:
    """Two stretches as one of twice the length, with every other record."""
    draw = np.concatenate([earlier.records.draw, later.records.draw + earlier.n_records])
    column = np.concatenate([earlier.records.column, later.records.column])
    effect = np.concatenate([earlier.records.effect, later.records.effect])
    kept = draw % 2 == 1
    return Stretch(
        later.end,
        (earlier.effect_moments + later.effect_moments) / 2,
        (earlier.hyper_moments + later.hyper_moments) / 2,
        (earlier.row_moments + later.row_moments) / 2,
        later.acceptance,
        later.n_records,
        Draws(
            draw[kept] // 2,
            column[kept],
            effect[kept],
            np.concatenate([earlier.records.scales, later.records.scales])[1::2],
        ),
    )
