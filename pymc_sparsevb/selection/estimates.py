"""From the stretches of a walk to estimates, their Monte Carlo errors, and draws."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.selection.problem import Draws, Marginals, Problem
from pymc_sparsevb.selection.walker import Position, Stretch

ERROR_GOALS = (0.025, 0.08, 0.08)  # see monte_carlo_errors
HYPER_GOAL = 0.06
SMOOTHING_VISITS = 60


@dataclass(frozen=True)
class WalkFit:
    """`errors` is as from `monte_carlo_errors`. `finished` is whether it met its stopping rule."""

    marginals: Marginals
    draws: Draws
    n_draws: int
    errors: Floats
    moves: list[str]
    iterations: int
    finished: bool
    ends: list[Position]  # some late states, far apart


def _average(stretches: list[Stretch]) -> Floats:
    return np.mean([stretch.effect_moments for stretch in stretches], axis=0)


def monte_carlo_errors(problem: Problem, stretches: list[Stretch]) -> Floats:
    """Batch-means standard errors of each effect's inclusion probability, mean and sd.

    The last two are in units of that sd. A spike counts towards its slab's column.
    """
    batches = np.array([stretch.effect_moments for stretch in stretches])
    spikes = slice(problem.n_columns - len(problem.spiked), None)
    batches[:, 1:, problem.spiked] += batches[:, 1:, spikes]
    batches[:, :, spikes] = 0.0
    return _errors(batches)


def _errors(batches: Floats) -> Floats:
    inclusion, mean, square = batches.mean(axis=0)
    # An effect that is nearly always zero is as well known as its inclusion probability.
    variance = np.where((inclusion > 0.2) & (square > mean**2), square - mean**2, np.inf)
    batches[:, 2] -= 2 * mean * batches[:, 1]  # the variance, to first order
    errors = batches.std(axis=0) / np.sqrt(max(len(batches) - 1, 1))
    return errors / np.vstack([np.ones_like(mean), np.sqrt(variance), 2 * variance])


def shortfall(problem: Problem, stretches: list[Stretch]) -> Floats:
    """How many times longer the walk must be for each column to meet the goals."""
    return (monte_carlo_errors(problem, stretches).T / ERROR_GOALS).max(axis=1) ** 2


def hyper_shortfall(stretches: list[Stretch]) -> float:
    """The same for the means of the scales' coordinates, and of the pool's size."""
    moments = np.array([stretch.hyper_moments for stretch in stretches])
    errors = _errors(np.concatenate([np.ones_like(moments[:, :1]), moments], axis=1))
    return float(errors[1].max() / HYPER_GOAL) ** 2


def pick_records(stretches: list[Stretch], chosen: Indices) -> Draws:
    """Some of the records, which are numbered through all the stretches."""
    records, each = [stretch.records for stretch in stretches], stretches[0].n_records
    record = np.concatenate([part.draw + k * each for k, part in enumerate(records)])
    starts = np.searchsorted(record, chosen)
    sizes = np.searchsorted(record, chosen, side="right") - starts
    entries = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
    return Draws(
        np.repeat(np.arange(len(chosen)), sizes),
        np.concatenate([part.column for part in records])[entries],
        np.concatenate([part.effect for part in records])[entries],
        np.concatenate([part.scales for part in records])[chosen],
    )


def smooth(
    problem: Problem, stretches: list[Stretch], scanned: Floats, iterations: int
) -> Marginals:
    """Blend the walk's averages with the Rao-Blackwellised ones under the sites.

    The walk is exact but says little about a column that it seldom flips; the sites are
    approximate but speak of every column. They move no probability by more than
    1 / sqrt(iterations), nor the mean predictor by more than its Monte Carlo error may be.
    """
    walked = _average(stretches)
    chances = scanned[0]
    trust = 1 / (1 + (iterations * chances * (1 - chances) / SMOOTHING_VISITS) ** 2)
    if problem.pool or problem.scales:
        # A hyperparameter moves all faint columns together, and the scans saw few of its values.
        faint, prior = trust * (chances < 0.1), SMOOTHING_VISITS / iterations
        ratio = (faint @ walked[0] + prior) / (faint @ chances + prior)
        chances = np.where(chances < 0.1, chances * ratio, chances)
    shift = (chances - walked[0]) * trust
    shift = np.clip(shift, -(iterations**-0.5), iterations**-0.5) * problem.selectable
    shift = (
        np.where(np.arange(len(shift)) < len(shift) - len(problem.spiked), 1, -1)
        * shift[problem.lead_of]
    )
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
