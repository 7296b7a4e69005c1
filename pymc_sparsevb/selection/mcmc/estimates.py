"""From the stretches of a walk to estimates, their Monte Carlo errors, and draws.

A walk is a list of rounds, and a round has one stretch of each chain.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.diagnostics import batch_means_errors
from pymc_sparsevb.selection.linear.sweep import Sites, fit_submodel
from pymc_sparsevb.selection.mcmc.chain import Stretch
from pymc_sparsevb.selection.problem.posterior import Draws, Marginals
from pymc_sparsevb.selection.problem.regression import Problem

Rounds = list[list[Stretch]]

# The chance that any inclusion probability is off by more than the tolerance must be this small.
TOLERANCE, RISK = 0.05, 0.1
INCLUSION_GOAL = 0.024  # and no standard error may be above this
MOMENT_GOAL = 0.08  # the standard error of an effect's mean and sd, in that sd
HYPER_GOAL = 0.06
# No run can rule out a state that it would have been in for this many iterations.
UNSEEN_VISIT = 2.0
# A column that was in for fewer iterations has the rest made up from the sites' scans.
ENOUGH_ITERATIONS = 16
NEARLY_SURE = 0.98


def count_iterations(rounds: Rounds) -> int:
    return int(sum(stretch.iterations for stretches in rounds for stretch in stretches))


def marginals(problem: Problem, rounds: Rounds, sites: Sites, scanned: Floats) -> Marginals:
    """The survey's inclusion probabilities, and the effects' moments over the walk's visits.

    `scanned` is a sum of `Scan.inclusion_moments`, for the columns that were hardly ever in.
    """
    walked = np.mean([stretch.effect_moments for each in rounds for stretch in each], axis=0)
    inclusion = np.mean([stretch.inclusion for each in rounds for stretch in each], axis=0)
    inclusion = np.clip(inclusion, 0, 1)
    missing = np.maximum(ENOUGH_ITERATIONS / count_iterations(rounds) - walked[0], 0.0)
    mean, square = (walked[1:] + missing * scanned[1:] / scanned[0]) / (walked[0] + missing)
    variance = np.maximum(square - mean**2, 0.0)

    # The means differ from the walk's own by Monte Carlo error, which an uncentred column would
    # magnify in the predictor. The intercept and its like take it up, as they do in the posterior.
    sure = np.flatnonzero((np.minimum(walked[0], inclusion) > NEARLY_SURE) & ~problem.is_spike)
    surplus = (inclusion * mean - walked[1]) @ problem.columns
    centred = problem.changed(slab_mean=np.zeros(problem.n_columns))
    coordinates = rounds[-1][0].end.coordinates
    centred, sites = centred.at(coordinates), sites.at(problem, coordinates)
    change = fit_submodel(centred, replace(sites, shifts=0 * surplus), sure, surplus).mean
    mean[sure] += change / inclusion[sure]
    return Marginals(inclusion, mean, variance)


def monte_carlo_errors(problem: Problem, rounds: Rounds) -> Floats:
    """Standard errors of each effect's inclusion probability, mean and sd.

    The last two are in units of that sd. A spike counts towards its slab's column.
    """
    batches = np.array([[stretch.effect_moments for stretch in each] for each in rounds])
    batches[:, :, 0] = [[stretch.inclusion for stretch in each] for each in rounds]
    batches[:, :, 1:, problem.spiked] += batches[:, :, 1:, problem.is_spike]
    batches[..., problem.is_spike] = 0.0
    errors = _errors(batches)
    errors[0] = with_unseen_visit(problem, errors[0], count_iterations(rounds))
    return errors


def with_unseen_visit(problem: Problem, errors: Floats, iterations: int) -> Floats:
    """Inclusion probabilities' errors that allow for what the walk never saw."""
    return np.hypot(errors, UNSEEN_VISIT / iterations) * (problem.selectable & ~problem.is_spike)


def _errors(batches: Floats) -> Floats:
    inclusion, mean, square = batches.mean(axis=(0, 1))
    # An effect that is nearly always zero is as well known as its inclusion probability.
    variance = np.where((inclusion > 0.2) & (square > mean**2), square - mean**2, np.inf)
    batches[:, :, 2] -= 2 * mean * batches[:, :, 1]  # the variance, to first order
    units = np.vstack([np.ones_like(mean), np.sqrt(variance), 2 * variance])
    return batch_means_errors(batches) / units


def shortfall(
    problem: Problem, rounds: Rounds, caution: float = 1.0, *, of_sds: bool = True
) -> Floats:
    """How many times longer the walk must be for each column to meet the goals.

    With `caution`, the goals for single errors are those of a walk that many times as long.
    """
    errors = monte_carlo_errors(problem, rounds)
    goals = np.array([INCLUSION_GOAL, MOMENT_GOAL, MOMENT_GOAL]) / np.sqrt(caution)
    goals[0] = min(goals[0], _inclusion_goal(errors[0]))
    return (errors.T / goals)[:, : 2 + of_sds].max(axis=1) ** 2


def _inclusion_goal(errors: Floats) -> float:
    """The largest standard error at which, with the others in proportion, the risk is met.

    It is 0.014 for three hundred equally doubtful columns.
    """
    shares = errors[errors > errors.max() / 3] / errors.max() if errors.any() else np.ones(1)
    scores = np.linspace(2, 5, 61)
    risks = 2 * ndtr(-scores[:, None] / shares).sum(axis=1)
    return TOLERANCE / float(np.interp(-RISK, -risks, scores))


def hyper_shortfall(rounds: Rounds) -> float:
    """The same for the means of the scales' coordinates, and of the pool's size."""
    moments = np.array([[stretch.hyper_moments for stretch in each] for each in rounds])
    errors = _errors(np.concatenate([np.ones_like(moments[:, :, :1]), moments], axis=2))
    return float(errors[1].max() / HYPER_GOAL) ** 2


def spaced_records(rounds: Rounds, chains: int, draws: int) -> Draws:
    """Evenly spaced records of the first chains, chain by chain and in order. None is repeated."""
    recorded = len(rounds) * rounds[0][0].n_records
    draws = min(draws, recorded)
    chosen = recorded * np.arange(chains)[:, None] + np.arange(draws) * recorded // max(draws, 1)
    return pick_records([each[chain] for chain in range(chains) for each in rounds], chosen.ravel())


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
        np.concatenate([part.log_densities for part in records])[chosen],
    )


def with_priors(problem: Problem, draws: Draws) -> Draws:
    """Complete the records' log densities: log p(y, indicators, included effects, coordinates)."""
    count, classes = len(draws.scales), problem.scale_classes[1]
    log_factors = np.log(problem.variance_factors(draws.scales.T))
    variance = problem.slab_variance[draws.column] * np.exp(
        log_factors[classes[draws.column], draws.draw]
    )
    terms = (
        -(
            np.log(2 * np.pi * variance)
            + (draws.effect - problem.slab_mean[draws.column]) ** 2 / variance
        )
        / 2
    )
    switches = problem.selectable & problem.leads
    terms += np.where(switches, problem.prior_log_odds, 0.0)[draws.column]
    pooled = np.bincount(draws.draw, problem.pooled[draws.column], count).astype(np.intp)
    total = draws.log_densities + np.bincount(draws.draw, terms, count) + problem.pool_prior[pooled]
    total += np.log1p(-problem.prior_inclusion[switches & ~problem.pooled]).sum()
    total += problem.likelihood.constants.sum() - problem.n_rows * log_factors[-1] / 2
    for scale, coordinates in zip(problem.scales, draws.scales.T, strict=True):
        total += np.interp(coordinates, scale.grid, scale.log_density)
    return replace(draws, log_densities=total)
