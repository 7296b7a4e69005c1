"""Spread simulated refits over workers, and the plain Monte Carlo contour."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.special import chdtrc

from pymc_sparsevb.arrays import Floats, in_pieces
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.possibilistic.contours.discrete import has_few_outcomes
from pymc_sparsevb.possibilistic.contours.statistic import (
    PLAUSIBLE,
    REFIT_TOLERANCE,
    TIGHT_TOLERANCE,
    Statistic,
)
from pymc_sparsevb.possibilistic.optimise.level_sets import move_to_level
from pymc_sparsevb.possibilistic.optimise.rays import cross, random_directions
from pymc_sparsevb.runtime.progress import Report, silent
from pymc_sparsevb.runtime.workers import Mapper

# A task's data sets stay in the processor's last cache.
TASK_ENTRIES, LARGEST_TASK = 600_000, 8192
VALUES_AT_ONCE = 2_000_000
FALSE_ALARM_RATE = 0.002


@dataclass(frozen=True)
class Simulator:
    """Where simulations run. The numbers don't depend on how `map` shares the tasks out."""

    rng: np.random.Generator
    map: Mapper = map
    report: Report = silent


def simulate(
    statistic: Statistic,
    truths: Floats,
    count: int,
    simulator: Simulator,
    tolerance: float = REFIT_TOLERANCE,
) -> Floats:
    """`count` values of the statistic for each truth."""
    problem = statistic.maximum.problem
    entries = max(problem.likelihood.traits.width, 8 * problem.dimension)
    size = int(np.clip(TASK_ENTRIES // entries, 16, LARGEST_TASK))
    together, pieces = max(size // count, 1), -(-count // size)
    edges = np.linspace(0, count, pieces + 1).astype(int)
    tasks = [
        (slice(start, start + together), slice(edges[piece], edges[piece + 1]))
        for start in range(0, len(truths), together)
        for piece in range(pieces)
    ]

    def run(task: tuple[slice, slice], rng: np.random.Generator) -> Floats:
        return statistic.simulate(truths[task[0]], task[1].stop - task[1].start, rng, tolerance)

    values = np.empty((len(truths), count))
    for done, block in enumerate(simulator.map(run, tasks, simulator.rng.spawn(len(tasks)))):
        values[tasks[done]] = block
        simulator.report("Refitting simulated data", done + 1, len(tasks))
    if np.isinf(values).mean() > 0.2:
        raise UnsupportedModelError(
            "Data that were simulated from the model are impossible under its own likelihood. See "
            "that a CustomDist's `random` and `logp` describe the same distribution."
        )
    return values


def exact_contour(statistic: Statistic, points: Floats, count: int, simulator: Simulator) -> Floats:
    """The share of `count` data sets, simulated at each point, that fit it no better than ours."""
    return reduce(np.maximum, (_shares(s, points, count, simulator) for s in statistic.variants()))


def _shares(statistic: Statistic, points: Floats, count: int, simulator: Simulator) -> Floats:
    observed, truths = statistic.observe(points)
    discrete = statistic.maximum.problem.likelihood.traits.discrete
    tolerance = TIGHT_TOLERANCE if discrete else REFIT_TOLERANCE
    shares = np.zeros(len(points))
    # There is nothing to simulate outside the support, or this far out.
    possible = np.flatnonzero(observed < 1e6)
    for rows in in_pieces(possible, VALUES_AT_ONCE // count):
        values = simulate(statistic, truths[rows], count, simulator, tolerance)
        shares[rows] = (values >= observed[rows, None] - statistic.tie).mean(axis=1)
    return shares


def prepare(statistic: Statistic, budget: float, simulator: Simulator) -> Statistic:
    """Settle the restarts and the nuisance values by trial runs, of about `budget` nanoseconds."""
    directions = random_directions(8, len(statistic.centre), simulator.rng) @ statistic.root.T
    heights = np.sqrt(len(statistic.centre)) * np.repeat([0.5, 1.2, 1.8, 2.5], 2)

    def root_deviance(points: Floats) -> Floats:
        return np.sqrt(statistic.best_given(points)[0])

    lengths = cross(root_deviance, statistic.centre, directions, heights)
    lengths = np.where(np.isfinite(lengths), lengths, 0.0)
    truths = statistic.observe(statistic.centre + lengths[:, None] * directions)[1]
    affordable = budget / statistic.cost
    count = int(np.clip(affordable / 10 / len(truths), 50, 500))
    statistic = statistic.with_restarts(truths, count, simulator.rng)
    if statistic.maximum.problem.likelihood.traits.resampled:
        _check_resamples(replace(statistic, interest=None), truths[:1], simulator)
    has_nuisance = len(statistic.centre) < statistic.maximum.problem.dimension
    if has_nuisance and not statistic.maximum.problem.likelihood.traits.resampled:
        total = int(np.clip(budget / statistic.cost, 2000, 20_000))
        shift = _least_favourable(statistic, truths[4:6], total, simulator)
        statistic = replace(statistic, shift=shift)
    return statistic


def _check_resamples(statistic: Statistic, truth: Floats, simulator: Simulator) -> None:
    if (unmoved := np.mean(simulate(statistic, truth, 400, simulator) < 1e-3)) > 0.6:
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
    offsets = PLAUSIBLE * random_directions(40, len(nuisance), simulator.rng)
    trials = statistic.shifted(np.repeat(truths, 20, axis=0), offsets @ nuisance @ root.T)
    values = simulate(statistic, trials, total // len(trials), simulator)
    # The share above the median and above the 90% point, as standard scores within each end.
    ends = values.reshape(2, 20, -1)
    cuts = np.quantile(ends, [0.5, 0.9], axis=(1, 2), method="lower")
    shares = (ends > cuts[:, :, None, None]).mean(axis=3)
    errors = np.sqrt(np.array([0.25, 0.09]) / ends.shape[2])[:, None, None]
    scores = (shares - shares.mean(axis=2, keepdims=True)) / errors
    slopes = np.einsum("cek,ekj->cej", scores, offsets.reshape(2, 20, -1)).reshape(4, -1)
    # With no dependence, each of these is about chi-square.
    evidence = (slopes**2).sum(axis=1) * len(nuisance) / (20 * PLAUSIBLE**2)
    is_clear = chdtrc(len(nuisance), evidence.max()) < FALSE_ALARM_RATE / 4
    # With few outcomes they always matter, though in no steady direction.
    if not (is_clear or has_few_outcomes(statistic, truths, simulator.rng)) or not evidence.max():
        return None
    slope = slopes[evidence.argmax()]
    direction = root @ (slope @ nuisance) / np.linalg.norm(slope)

    def root_deviance(points: Floats) -> Floats:
        targets = np.tile(statistic.centre, (len(points), 1))
        return maximum.root_deviance(move_to_level(interest, points, targets, root))

    return direction * min(cross(root_deviance, point, direction[None], PLAUSIBLE)[0], 5.0)
