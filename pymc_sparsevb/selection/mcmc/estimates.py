"""From the chains' batches to estimates, their Monte Carlo errors, and draws.

A run is a list of rounds, and a round has one batch of each chain.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices, evenly_spaced, runs
from pymc_sparsevb.diagnostics import batch_means_errors
from pymc_sparsevb.selection.linear.sites import Sites
from pymc_sparsevb.selection.linear.sweep import fit_submodel
from pymc_sparsevb.selection.mcmc.chain import Batch
from pymc_sparsevb.selection.problem.posterior import (
    Draws,
    EffectMoments,
    Marginals,
    StandardErrors,
)
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import NOISE
from pymc_sparsevb.selection.problem.tails import log_kernel

Rounds = Sequence[Sequence[Batch]]

# No run can rule out a state that it would have been in for this many iterations.
UNSEEN_VISIT = 2.0
# A column that was in for fewer iterations has the rest of its moments made up from the scans.
ENOUGH_ITERATIONS = 16
NEARLY_SURE = 0.98  # an inclusion probability, as of an intercept
# Below this inclusion probability, an effect is as well known as that probability is.
SELDOM_INCLUDED = 0.2


def all_batches(rounds: Rounds) -> list[Batch]:
    return [batch for batches in rounds for batch in batches]


def count_iterations(rounds: Rounds) -> int:
    """The iterations of all the chains together."""
    return sum(batch.iterations for batch in all_batches(rounds))


def mean_inclusion(rounds: Rounds) -> Floats:
    return np.mean([batch.inclusion for batch in all_batches(rounds)], axis=0)


def marginals(problem: Problem, rounds: Rounds, sites: Sites, scanned: EffectMoments) -> Marginals:
    """The Rao-Blackwellised inclusion probabilities, and the effects' moments over their visits.

    `scanned` is a sum of `Scan.inclusion_moments`, for the columns that were hardly ever in.
    """
    seen = EffectMoments(*np.mean([batch.effects for batch in all_batches(rounds)], axis=0))
    inclusion = np.clip(mean_inclusion(rounds), 0, 1)
    missing = np.maximum(ENOUGH_ITERATIONS / count_iterations(rounds) - seen.inclusion, 0.0)
    mean, square = (
        (visited + missing * of_scans / scanned.inclusion) / (seen.inclusion + missing)
        for visited, of_scans in ((seen.first, scanned.first), (seen.second, scanned.second))
    )
    variance = np.maximum(square - mean**2, 0.0)

    # The means differ from the chains' own by Monte Carlo error, which an uncentred column would
    # magnify in the predictor. The intercept and its like take it up, as they do in the posterior.
    is_sure = np.minimum(seen.inclusion, inclusion) > NEARLY_SURE
    sure = np.flatnonzero(is_sure & ~problem.groups.is_spike)
    surplus = (inclusion * mean - seen.first) @ problem.columns
    log_scales = rounds[-1][0].end.log_scales
    centred = problem.changed(slab_mean=np.zeros(problem.n_columns)).at(log_scales)
    sites = replace(sites.at(problem, log_scales), shifts=np.zeros(problem.n_rows))
    mean[sure] += fit_submodel(centred, sites, sure, surplus).mean / inclusion[sure]
    return Marginals(inclusion, mean, variance)


def monte_carlo_errors(problem: Problem, rounds: Rounds) -> StandardErrors:
    """Standard errors by batch means. A spike's effect counts towards its slab's column."""
    groups = problem.groups
    moments = np.array(
        [[(b.inclusion, b.effects.first, b.effects.second) for b in batches] for batches in rounds]
    )
    _, first, second = np.moveaxis(moments, 2, 0)
    for each in (first, second):
        each[..., groups.spiked] += each[..., groups.is_spike]
    moments[..., groups.is_spike] = 0.0
    errors = _errors(moments)
    return errors._replace(
        inclusion=with_unseen_visit(problem, errors.inclusion, count_iterations(rounds))
    )


def hyper_errors(rounds: Rounds) -> Floats:
    """The standard errors of the means in `HyperMoments`, in units of their sds."""
    moments = np.array([[batch.hyper for batch in batches] for batches in rounds])
    return _errors(np.concatenate([np.ones_like(moments[:, :, :1]), moments], axis=2)).mean


def with_unseen_visit(problem: Problem, errors: Floats, iterations: int) -> Floats:
    """Inclusion probabilities' errors that allow for what the chains never saw."""
    is_uncertain = problem.groups.selectable & ~problem.groups.is_spike
    return np.hypot(errors, UNSEEN_VISIT / iterations) * is_uncertain


def _errors(moments: Floats) -> StandardErrors:
    """The axes are the round, the chain, the field of `EffectMoments` and the column."""
    inclusion, mean, square = moments.mean(axis=(0, 1))
    is_measured = (inclusion > SELDOM_INCLUDED) & (square > mean**2)
    variance = np.where(is_measured, square - mean**2, np.inf)
    _, first, second = np.moveaxis(moments, 2, 0)
    second -= 2 * mean * first  # the variance, to first order
    of_inclusion, of_mean, of_variance = batch_means_errors(moments)
    return StandardErrors(of_inclusion, of_mean / np.sqrt(variance), of_variance / (2 * variance))


def spaced_draws(rounds: Rounds, chains: int, draws: int) -> Draws:
    """Evenly spaced draws of the first chains, chain by chain and in order. None is repeated."""
    kept = len(rounds) * rounds[0][0].n_draws
    chosen = evenly_spaced(chains, kept, min(draws, kept))
    return _pick_draws([each[chain] for chain in range(chains) for each in rounds], chosen)


def join_batches(earlier: Batch, later: Batch) -> Batch:
    """Two batches of the same length as one, with every other draw."""

    def average(first: Any, second: Any) -> Any:
        return type(first)(*np.add(first, second) / 2)

    return replace(
        later,
        iterations=earlier.iterations + later.iterations,
        inclusion=(earlier.inclusion + later.inclusion) / 2,
        effects=average(earlier.effects, later.effects),
        hyper=average(earlier.hyper, later.hyper),
        rows=average(earlier.rows, later.rows),
        draws=_pick_draws([earlier, later], np.arange(1, 2 * later.n_draws, 2)),
    )


def _pick_draws(batches: list[Batch], chosen: Indices) -> Draws:
    """Some of the draws, which are numbered through all the batches."""
    parts, each = [batch.draws for batch in batches], batches[0].n_draws
    number = np.concatenate([part.draw + k * each for k, part in enumerate(parts)])
    starts = np.searchsorted(number, chosen)
    sizes = np.searchsorted(number, chosen, side="right") - starts
    entries, random = runs(starts, sizes), np.concatenate([part.random_effects for part in parts])
    return Draws(
        draw=np.repeat(np.arange(len(chosen)), sizes),
        column=np.concatenate([part.column for part in parts])[entries],
        effect=np.concatenate([part.effect for part in parts])[entries],
        log_scales=np.concatenate([part.log_scales for part in parts])[chosen],
        log_densities=np.concatenate([part.log_densities for part in parts])[chosen],
        random_effects=random[chosen] if len(random) else random,
    )


def with_priors(problem: Problem, draws: Draws) -> Draws:
    """Complete the draws' log densities: log p(y, indicators, included effects, log scales)."""
    count, classes = len(draws.log_scales), problem.scale_classes.of_column
    factors = problem.variance_factors(draws.log_scales.T)
    variance = problem.slab_variance[draws.column] * factors[classes[draws.column], draws.draw]
    squares = (draws.effect - problem.slab_mean[draws.column]) ** 2 / variance
    if problem.tails is not None:
        squares = -2 * log_kernel(problem.tails[draws.column], squares)
    total = draws.log_densities + problem.exact.likelihood.constants.sum()
    if problem.random_effects is not None:
        total -= np.log(np.sqrt(2 * np.pi) * problem.random_effects.columns.sds).sum()
    total -= problem.n_rows * np.log(factors[NOISE]) / 2
    total -= np.bincount(draws.draw, np.log(2 * np.pi * variance) + squares, count) / 2
    total += problem.model_prior.log_prior(draws.inclusion_matrix(count, problem.n_columns))
    for scale, log_scales in zip(problem.exact.scales, draws.log_scales.T, strict=True):
        total += np.interp(log_scales, scale.grid, scale.log_density)
    return replace(draws, log_densities=total)
