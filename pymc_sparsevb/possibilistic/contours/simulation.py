"""Spread simulated refits over workers, and the plain Monte Carlo contour."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from pymc_sparsevb.arrays import Floats, in_pieces
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.possibilistic.contours.statistic import (
    REFIT_TOLERANCE,
    TIGHT_TOLERANCE,
    Statistic,
)
from pymc_sparsevb.runtime.progress import Report, silent
from pymc_sparsevb.runtime.workers import Mapper

# A task's data sets stay in the processor's last cache.
TASK_ENTRIES, LARGEST_TASK = 600_000, 8192
VALUES_AT_ONCE = 2_000_000  # keeps the table of simulated deviances small
LEAST_TASK = 16  # data sets, however large
ENTRIES_PER_PARAMETER = 8  # that the optimiser keeps
MOST_FAILED_SHARE = 0.2  # of the refits; more means that the simulator and the likelihood disagree
HOPELESS_DEVIANCE = 1e6  # no simulation would reach it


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
    entries = max(problem.likelihood.traits.width, ENTRIES_PER_PARAMETER * problem.dimension)
    size = int(np.clip(TASK_ENTRIES // entries, LEAST_TASK, LARGEST_TASK))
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
    if np.isinf(values).mean() > MOST_FAILED_SHARE:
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
    possible = np.flatnonzero(observed < HOPELESS_DEVIANCE)
    for rows in in_pieces(possible, VALUES_AT_ONCE // count):
        values = simulate(statistic, truths[rows], count, simulator, tolerance)
        shares[rows] = (values >= observed[rows, None] - statistic.tie).mean(axis=1)
    return shares
