"""Correct the mean-field optimum towards the exact posterior.

Four walkers start at the optimum. A short warm-up replaces the likelihood by moment-matched
Gaussian sites, which propose the moves of moves.py; the exact likelihood accepts them. The walk
goes on until its Monte Carlo error is small, so an easy problem is quick and a hard one right.
"""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.cavi import Approximation
from pymc_sparsevb.selection.problem import Draws, Marginals, Problem, Report
from pymc_sparsevb.selection.team import Team
from pymc_sparsevb.selection.walker import Position, Stretch

WALKERS = 4
WARM_UP = (6, 6, 12, 16, 24)
ROUNDS = 8
PROBE_ROUND = 10  # a walk that goes on this long looks for other modes again
FIRST_ROUND_LENGTH = 64
LONGEST_ROUND = 4096
ERROR_GOALS = (0.025, 0.08, 0.08)  # see monte_carlo_errors
SMOOTHING_VISITS = 60


@dataclass(frozen=True)
class Calibration:
    """The corrected posterior. `errors` is as from `monte_carlo_errors`."""

    marginals: Marginals
    draws: Draws
    errors: Floats
    corrections: list[str]
    iterations: int
    converged: bool


def calibrate(
    problem: Problem,
    start: Approximation,
    n_draws: int,
    rng: np.random.Generator,
    pool: Executor,
    report: Report,
) -> Calibration:
    included = start.inclusion > 0.5
    team = Team(problem, [Position(included, start.mean * included)] * WALKERS, rng, pool)
    for done, length in enumerate(WARM_UP):
        report("Matching moments", done, len(WARM_UP))
        team.retune(team.advance(length, n_records=0, probe=done == 2))

    n_records = -(-n_draws // (WALKERS * ROUNDS))
    length = max(FIRST_ROUND_LENGTH * (1 + team.rugged), n_records)
    rounds: list[list[Stretch]] = []
    converged = False
    try:
        while not converged:
            if len(rounds) == 2 * ROUNDS + 2:
                if length >= LONGEST_ROUND:
                    break
                # A walk this slow may not have forgotten its start, so the oldest rounds go.
                rounds = [list(map(_join, *rounds[k : k + 2])) for k in range(2, len(rounds), 2)]
                length *= 2
            rounds.append(team.advance(length, n_records, probe=len(rounds) == PROBE_ROUND))
            stretches = [stretch for walkers in rounds for stretch in walkers]
            done, least = len(stretches) * length, ROUNDS * WALKERS * FIRST_ROUND_LENGTH
            # Rare visits to another mode make the errors look smaller than they are.
            caution = 2.5 if team.rugged else 1.0
            may_stop = len(rounds) >= ROUNDS and done >= least * caution
            if may_stop or len(rounds) % 4 == 2:
                shortfall = (
                    caution * (monte_carlo_errors(stretches).T / ERROR_GOALS).max(axis=1) ** 2
                )
                converged = bool(may_stop and shortfall.max() <= 1)
                expected = int(max(done * shortfall.max(), least * caution))
                report("Correcting", done, done if converged else max(expected, done + length))
            if not converged and len(rounds) % 4 == 2:
                team.retune(stretches, shortfall * min(len(rounds) / ROUNDS, 1))
    except KeyboardInterrupt:
        if not rounds:
            raise

    stretches = [stretch for walkers in rounds for stretch in walkers]
    iterations = len(stretches) * length
    return Calibration(
        _smooth(problem, stretches, team.scanned_moments(), iterations),
        _pick_draws(stretches, n_records, n_draws, rng),
        monte_carlo_errors(stretches),
        team.corrections,
        iterations,
        converged,
    )


def _average(stretches: list[Stretch]) -> Floats:
    return np.mean([stretch.effect_moments for stretch in stretches], axis=0)


def monte_carlo_errors(stretches: list[Stretch]) -> Floats:
    """Batch-means standard errors of each effect's inclusion probability, mean and sd.

    The last two are in units of that sd.
    """
    batches = np.array([stretch.effect_moments for stretch in stretches])
    inclusion, mean, square = batches.mean(axis=0)
    # An effect that is nearly always zero is as well known as its inclusion probability.
    variance = np.where((inclusion > 0.2) & (square > mean**2), square - mean**2, np.inf)
    batches[:, 2] -= 2 * mean * batches[:, 1]  # the variance, to first order
    errors = batches.std(axis=0, ddof=1) / np.sqrt(len(stretches))
    return errors / np.vstack([np.ones_like(mean), np.sqrt(variance), 2 * variance])


def _join(earlier: Stretch, later: Stretch) -> Stretch:
    """Two stretches as one of twice the length, with every other record."""
    draw = np.concatenate([earlier.records.draw, later.records.draw + earlier.n_records])
    column = np.concatenate([earlier.records.column, later.records.column])
    effect = np.concatenate([earlier.records.effect, later.records.effect])
    kept = draw % 2 == 1
    return Stretch(
        later.end,
        (earlier.effect_moments + later.effect_moments) / 2,
        (earlier.row_moments + later.row_moments) / 2,
        later.acceptance,
        later.n_records,
        Draws(draw[kept] // 2, column[kept], effect[kept]),
    )


def _pick_draws(
    stretches: list[Stretch], n_records: int, n_draws: int, rng: np.random.Generator
) -> Draws:
    """Evenly spaced records in random order. They repeat only if the walk was cut short."""
    records = [stretch.records for stretch in stretches]
    record = np.concatenate([part.draw + k * n_records for k, part in enumerate(records)])
    chosen = rng.permutation(np.arange(n_draws) * (len(records) * n_records) // max(n_draws, 1))
    starts = np.searchsorted(record, chosen)
    sizes = np.searchsorted(record, chosen, side="right") - starts
    entries = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
    return Draws(
        np.repeat(np.arange(n_draws), sizes),
        np.concatenate([part.column for part in records])[entries],
        np.concatenate([part.effect for part in records])[entries],
    )


def _smooth(
    problem: Problem, stretches: list[Stretch], scanned: Floats, iterations: int
) -> Marginals:
    """Blend the walk's averages with the Rao-Blackwellised ones under the sites.

    The walk is exact but says little about a column that it seldom flips; the sites are
    approximate but speak of every column. They move no probability by more than
    1 / sqrt(iterations), nor the mean predictor by more than its Monte Carlo error may be.
    """
    walked = _average(stretches)
    visits = iterations * scanned[0] * (1 - scanned[0])
    shift = (scanned[0] - walked[0]) / (1 + (visits / SMOOTHING_VISITS) ** 2)
    shift = np.clip(shift, -(iterations**-0.5), iterations**-0.5) * problem.selectable
    weight = (iterations / SMOOTHING_VISITS) ** 2 * walked[0]
    if_included = (weight * walked[1:] + scanned[1:]) / (weight * walked[0] + 1)
    change = np.vstack([np.ones_like(shift), if_included]) * (walked[0] + shift) - walked

    # Small changes to many correlated columns can add up.
    predictor, _, square, _ = np.mean([stretch.row_moments for stretch in stretches], axis=0)
    allowed = ERROR_GOALS[1] * np.sqrt(max((square - predictor**2).sum(), 0.0))
    moved = np.linalg.norm(change[1] @ problem.columns)
    moments = walked + change * (allowed / moved if moved > allowed else 1.0)
    mean, square = np.divide(moments[1:], moments[0], out=if_included, where=moments[0] > 1e-50)
    return Marginals(np.clip(moments[0], 0, 1), mean, np.maximum(square - mean**2, 0.0))
