"""Trial simulations that settle how the deviance is computed, before any contour is.

They choose the number of restarts that a refit needs, and the direction in which the nuisance
values are least favourable.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.possibilistic.contours.discrete import has_few_outcomes
from pymc_sparsevb.possibilistic.contours.simulation import Simulator, simulate
from pymc_sparsevb.possibilistic.contours.statistic import PLAUSIBLE, Statistic
from pymc_sparsevb.possibilistic.optimise.level_sets import move_to_level
from pymc_sparsevb.possibilistic.optimise.rays import cross, random_directions

# The trial truths lie in opposite pairs at these root deviances, for each root of a dimension.
TRIAL_RADII = np.repeat([0.5, 1.2, 1.8, 2.5], 2)
INTERVAL_ENDS = slice(4, 6)  # the pair that is about where an interval ends
# The restarts' trial gets this share of the budget, within these numbers of data sets for a truth.
RESTART_SHARE, RESTART_COUNTS = 0.1, (50, 500)
NUISANCE_COUNTS = (2000, 20_000)  # the least and the most data sets in all, for the nuisance values
NUISANCE_TRIALS = 20  # sets of nuisance values at each of the two ends
CHECKED_QUANTILES = np.array([0.5, 0.9])  # of the deviance
FALSE_ALARM_RATE = 0.002  # of finding that the nuisance values matter when they don't
LONGEST_SHIFT = 5.0  # in standard errors, where the likelihood is flat in the nuisance values
# A bootstrap is refused if, of this many resamples, this share have a deviance this close to zero.
CHECKED_RESAMPLES, MOST_UNMOVED, UNMOVED = 400, 0.6, 1e-3


def run_trials(statistic: Statistic, budget: float, simulator: Simulator) -> Statistic:
    """Settle the restarts and the nuisance values by trial runs, of about `budget` nanoseconds."""
    directions = (
        random_directions(len(TRIAL_RADII), len(statistic.centre), simulator.rng) @ statistic.root.T
    )
    radii = np.sqrt(len(statistic.centre)) * TRIAL_RADII

    def root_deviance(points: Floats) -> Floats:
        return np.sqrt(statistic.best_given(points)[0])

    lengths = cross(root_deviance, statistic.centre, directions, radii)
    lengths = np.where(np.isfinite(lengths), lengths, 0.0)
    truths = statistic.observe(statistic.centre + lengths[:, None] * directions)[1]
    affordable = budget / statistic.cost
    count = int(np.clip(affordable * RESTART_SHARE / len(truths), *RESTART_COUNTS))
    statistic = statistic.with_restarts(truths, count, simulator.rng)
    if statistic.maximum.problem.likelihood.traits.resampled:
        _check_resamples(replace(statistic, interest=None), truths[:1], simulator)
    has_nuisance = len(statistic.centre) < statistic.maximum.problem.dimension
    if has_nuisance and not statistic.maximum.problem.likelihood.traits.resampled:
        total = int(np.clip(budget / statistic.cost, *NUISANCE_COUNTS))
        shift = _least_favourable(statistic, truths[INTERVAL_ENDS], total, simulator)
        statistic = replace(statistic, shift=shift)
    return statistic


def _check_resamples(statistic: Statistic, truth: Floats, simulator: Simulator) -> None:
    unmoved = np.mean(simulate(statistic, truth, CHECKED_RESAMPLES, simulator) < UNMOVED)
    if unmoved > MOST_UNMOVED:
        raise UnsupportedModelError(
            f"{unmoved:.0%} of the resamples have the same estimate as the data, so the bootstrap "
            "can't measure its error. That happens with few rows, many ties or an estimate on its "
            'bound. Use resample="model", or "smoothed" for a quantile.'
        )


def _least_favourable(
    statistic: Statistic, truths: Floats, total: int, simulator: Simulator
) -> Floats | None:
    """The plausible change in the nuisance values that most alters the deviance, if any does.

    These simulations only choose the change. The contour comes from fresh ones, so it doesn't
    inherit the luck of a maximum.
    """
    maximum, degrees, interest = statistic.maximum, len(statistic.centre), statistic.interest
    assert interest is not None
    point, root = maximum.estimate.point, maximum.estimate.root
    nuisance = np.linalg.svd(interest.jacobian(point[None], root)[0])[2][degrees:]
    offsets = PLAUSIBLE * random_directions(2 * NUISANCE_TRIALS, len(nuisance), simulator.rng)
    trials = statistic.shifted(
        np.repeat(truths, NUISANCE_TRIALS, axis=0), offsets @ nuisance @ root.T
    )
    values = simulate(statistic, trials, total // len(trials), simulator)
    # The share above the median and above the 90% point, as standard scores within each end.
    ends = values.reshape(2, NUISANCE_TRIALS, -1)
    cuts = np.quantile(ends, CHECKED_QUANTILES, axis=(1, 2), method="lower")
    shares = (ends > cuts[:, :, None, None]).mean(axis=3)
    errors = np.sqrt(CHECKED_QUANTILES * (1 - CHECKED_QUANTILES) / ends.shape[2])[:, None, None]
    scores = (shares - shares.mean(axis=2, keepdims=True)) / errors
    slopes = np.einsum("cek,ekj->cej", scores, offsets.reshape(2, NUISANCE_TRIALS, -1)).reshape(
        -1, len(nuisance)
    )
    # With no dependence, each of these is about chi-square.
    evidence = (slopes**2).sum(axis=1) * len(nuisance) / (NUISANCE_TRIALS * PLAUSIBLE**2)
    is_clear = chdtrc(len(nuisance), evidence.max()) < FALSE_ALARM_RATE / len(evidence)
    # With few outcomes they always matter, though in no steady direction.
    if not (is_clear or has_few_outcomes(statistic, truths, simulator.rng)) or not evidence.max():
        return None
    slope = slopes[evidence.argmax()]
    direction = root @ (slope @ nuisance) / np.linalg.norm(slope)

    def root_deviance(points: Floats) -> Floats:
        targets = np.tile(statistic.centre, (len(points), 1))
        return maximum.root_deviance(move_to_level(interest, points, targets, root))

    return direction * min(
        cross(root_deviance, point, direction[None], PLAUSIBLE)[0], LONGEST_SHIFT
    )
