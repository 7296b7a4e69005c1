"""The steps of a fit in order: the variational optimum, the search for modes, and the walk."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.mcmc.convergence import WalkFit
from pymc_sparsevb.selection.mcmc.until_precise import calibrate
from pymc_sparsevb.selection.modes.search import PosteriorMode, find_modes
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.screening import (
    calibrate_screened,
    can_screen,
    screened_modes,
    screened_steps,
)
from pymc_sparsevb.selection.variational.optimise import mean_field_steps
from pymc_sparsevb.selection.variational.state import Optimum

# A mode is another reading of the data if a scale's coordinate is this far from the optimum's.
OTHER_READING = 0.5


def variational_steps(problem: Problem, first: Position, report: Report) -> Iterator[Optimum]:
    steps = screened_steps if can_screen(problem) else mean_field_steps
    return steps(problem, first, report)


def search_modes(
    problem: Problem, optimum: Optimum, rng: np.random.Generator, report: Report
) -> tuple[Optimum, list[PosteriorMode]]:
    """The posterior's modes, and a better optimum if the best of them has other scales.

    Effects far out in their prior can be read as large with little noise, or as small with much.
    Coordinate ascent never leaves the reading that it starts in.
    """
    report("Searching for modes", 0, None)
    start = optimum.position(problem)
    if optimum.shortlist is None:
        modes = find_modes(problem.dense(), start, rng)
    else:
        modes = screened_modes(problem, start, rng)
    best = modes[0]
    distances = np.abs(best.position.coordinates - start.coordinates)
    if (distances > np.maximum(3 * best.spreads, OTHER_READING)).any():
        (rival,) = deque(variational_steps(problem, best.position, report), maxlen=1)
        optimum = max(optimum, rival, key=lambda each: each.bounds[-1])
    return optimum, modes


def sample_until_precise(
    problem: Problem,
    optimum: Optimum,
    modes: list[PosteriorMode],
    chains: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> WalkFit:
    if (shortlist := optimum.shortlist) is None:
        return calibrate(problem.dense(), modes, chains, draws, rng, mapper, report)
    return calibrate_screened(problem, shortlist, modes, chains, draws, rng, mapper, report)
