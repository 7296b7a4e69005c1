"""The contour of a small discrete problem, with its jumps.

Data sets with proportional likelihoods are one outcome. Those simulated at the design points are
reweighted to any other truth by their likelihood ratio, so nothing is interpolated:

    contour = sum over outcomes x of weight(x) L_x(truth) / L_x(reference) [T(x) >= T(observed)]
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pymc_sparsevb.arrays import Floats, in_pieces
from pymc_sparsevb.possibilistic.contours.statistic import (
    REFIT_TOLERANCE,
    TIGHT_TOLERANCE,
    Statistic,
)
from pymc_sparsevb.possibilistic.likelihoods.problem import Data

# With more outcomes than this in play at the estimate, the jumps are below 0.01.
FEW_OUTCOMES = 300
PAIRS_AT_ONCE = 100_000  # of a point and an outcome; this keeps the arrays small
NEAR_TIE = 0.1  # in deviance: far beyond a quick refit's error
NUISANCE_STEPS = 3  # on each side of the best values
# Censored data have a few outcomes that repeat and countless that don't. Of those that came once,
# a sample of this many stands for the rest, and is worth about a third as many plain simulations.
MOST_SINGLES, WORTH_OF_A_SINGLE = 6000, 1 / 3
MOST_PARAMETERS = 12  # with more, data sets hardly ever repeat
TRIAL_TRUTHS, TRIAL_SAMPLES = 4, 250  # enough pairs to see whether one in `FEW_OUTCOMES` collides
ENTRIES_AT_ONCE = 1_000_000
NEGLIGIBLE_MASS = 2e-3  # of all the outcomes that are too unlikely to be worth a refit
# Two probes are random mixtures of the truths, moved by this many standard errors. Outcomes whose
# likelihood ratios between those agree to this many decimals are one.
PROBE_CONCENTRATION, PROBE_SCATTER, KEY_DECIMALS = 0.3, 0.1, 9


@dataclass(frozen=True)
class Outcomes:
    """The distinct simulated data sets, with their importance weights and maximised likelihoods.

    Each one's log-likelihood is measured from its value at the point `reference`.
    """

    samples: Floats
    reference: Floats
    log_weights: Floats
    suprema: Floats

    @property
    def most_effective_size(self) -> float:
        is_thinned = len(self.suprema) > MOST_SINGLES
        return WORTH_OF_A_SINGLE * len(self.suprema) if is_thinned else np.inf


def has_few_outcomes(statistic: Statistic, truths: Floats, rng: np.random.Generator) -> bool:
    """Whether simulated data sets repeat so often that the contour has visible jumps."""
    problem = statistic.maximum.problem
    traits = problem.likelihood.traits
    if not traits.discrete or traits.resampled or problem.dimension > MOST_PARAMETERS:
        return False
    keys = _keys(
        statistic, truths, problem.likelihood.draw(truths[:TRIAL_TRUTHS], TRIAL_SAMPLES, rng)
    )
    counts = [np.unique(row, return_counts=True)[1] for row in keys.reshape(-1, TRIAL_SAMPLES)]
    collisions = np.mean([each @ (each - 1) for each in counts]) / TRIAL_SAMPLES**2
    return bool(np.isfinite(keys).all() and collisions * FEW_OUTCOMES > 1)


def collect_outcomes(
    statistic: Statistic, truths: Floats, count: int, rng: np.random.Generator
) -> Outcomes:
    """Simulate `count` data sets at each truth, and fit only the distinct ones."""
    problem = statistic.maximum.problem
    found: dict[float, list[Any]] = {}  # a sample, the truth that gave it, and how often it came
    together = max(ENTRIES_AT_ONCE // (count * problem.likelihood.traits.width), 1)
    for start in range(0, len(truths), together):
        samples = problem.likelihood.draw(truths[start : start + together], count, rng)
        keys = _keys(statistic, truths, samples)
        distinct = np.unique(keys, return_index=True, return_counts=True)
        for key, first, times in zip(*distinct, strict=True):
            entry = found.setdefault(key, [samples[:, first].copy(), start + first // count, 0])
            entry[2] += times
    samples, owners, counts = (np.array(column) for column in zip(*found.values(), strict=True))
    if len(singles := np.flatnonzero(counts == 1)) > MOST_SINGLES:
        kept = np.ones(len(counts), bool)
        kept[rng.permutation(singles)[MOST_SINGLES:]] = False
        counts = np.where(counts == 1, len(singles) / MOST_SINGLES, counts)
        samples, owners, counts = samples[kept], owners[kept], counts[kept]
    data = problem.likelihood.summarise(samples.T)
    densities = _pairwise(statistic, truths, data, len(counts))
    base = _pairwise(statistic, truths[:1], data, len(counts))[0]
    log_weights = np.log(counts / count) - logsumexp(densities - base, axis=0)
    suprema = statistic.refit(truths, data, owners).values - base
    return Outcomes(samples.T, truths[0], log_weights, suprema)


def reweighted_contour(statistic: Statistic, atoms: Outcomes, points: Floats) -> Floats:
    """The contour at each point, as the largest over the plausible nuisance values.

    An outcome's profile deviance is the same at every nuisance value, so many can be tried.
    """
    problem, outcomes = statistic.maximum.problem, len(atoms.suprema)
    data = problem.likelihood.summarise(atoms.samples)
    base = _pairwise(statistic, atoms.reference[None], data, outcomes)[0]
    plain = replace(statistic, restarts=0)
    real, best = statistic.best_given(points)
    observed = statistic.standardise(real[:, None], best) - statistic.tie
    contour, possible = np.zeros(len(points)), np.flatnonzero(np.isfinite(real))
    for rows in in_pieces(possible, PAIRS_AT_ONCE // outcomes):
        truths = statistic.plausible_truths(real[rows], best[rows], NUISANCE_STEPS)
        densities = np.array([_pairwise(statistic, each, data, outcomes) for each in truths]) - base
        probabilities = np.exp(atoms.log_weights + densities)
        penalty = problem.value(best[rows], statistic.maximum.data)
        penalty -= problem.log_likelihood(best[rows], statistic.maximum.data)
        highest = densities[0] if penalty.any() else densities.max(axis=0)
        deviances = np.maximum(2 * (atoms.suprema - highest - penalty[:, None]), 0)
        if statistic.interest is not None:
            # A profile's deviance is no larger, so only likely and extreme outcomes need a refit.
            doubtful = (deviances >= observed[rows]) & (
                probabilities.max(axis=0) > NEGLIGIBLE_MASS / outcomes
            )
            # A quick refit settles all but those that come close to a tie.
            for each, tolerance in ((plain, REFIT_TOLERANCE), (statistic, TIGHT_TOLERANCE)):
                owners, members = np.nonzero(doubtful)
                chosen = tuple(a if a.shape[-1] == 1 else a.take(members, axis=-1) for a in data)
                null = each.refit(best[rows], chosen, owners, statistic.interest, tolerance).values
                deviances[owners, members] = 2 * (atoms.suprema[members] + base[members] - null)
                doubtful &= np.abs(deviances - observed[rows]) < NEAR_TIE
        extreme = statistic.standardise(np.maximum(deviances, 0), best[rows]) >= observed[rows]
        # Far from every design point the outcomes miss most of the probability, and the contour is
        # tiny.
        shares = (probabilities * extreme).sum(axis=2) / np.maximum(probabilities.sum(axis=2), 0.5)
        contour[rows] = shares.max(axis=0)
    return contour


def _keys(statistic: Statistic, truths: Floats, samples: Floats) -> Floats:
    """A log-likelihood ratio between two arbitrary points, which tells the outcomes apart."""
    data = statistic.maximum.problem.likelihood.summarise(samples)
    shares = np.random.default_rng(0).dirichlet(np.full(len(truths), PROBE_CONCENTRATION), 2)
    offsets = np.random.default_rng(1).normal(0, PROBE_SCATTER, (2, truths.shape[1]))
    probes = shares @ truths + offsets @ statistic.maximum.estimate.root.T
    first, second = _pairwise(statistic, probes, data, samples.shape[1])
    with np.errstate(invalid="ignore"):
        return np.round(first - second, KEY_DECIMALS)


def _pairwise(statistic: Statistic, truths: Floats, data: Data, count: int) -> Floats:
    """The log-likelihood of every truth on each of `count` data sets."""
    points, rows = np.repeat(truths, count, axis=0), np.tile(np.arange(count), len(truths))
    return statistic.maximum.problem.log_likelihood(points, data, rows).reshape(len(truths), count)
