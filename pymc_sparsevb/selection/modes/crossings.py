"""Plan the moves between modes, and see how the chains used them."""

from itertools import combinations

import numpy as np

from pymc_sparsevb.arrays import Array, Floats, Indices
from pymc_sparsevb.selection.engine import Sites
from pymc_sparsevb.selection.modes.search import PosteriorMode
from pymc_sparsevb.selection.problem import Draws, Problem
from pymc_sparsevb.selection.state import Crossings

# A crossing refits every member twice, so it is tried about this often for each of them. A pair's
# two directions share one turn, and so can each have at most half.
TRIES_PER_MEMBER, MOST_TRIES = 2.0, 0.5
# The weights are approximate, so even a mode that looks negligible gets this share of the tries.
LEAST_SHARE = 0.03


def plan_crossings(
    problem: Problem, modes: list[PosteriorMode], sites: list[Sites], weights: Floats
) -> Crossings:
    """Between every two modes, about as often as each direction would be accepted."""
    models = np.array([mode.position.included for mode in modes])
    ends = np.array(list(combinations(range(len(modes)), 2)), np.intp).reshape(-1, 2)
    pair, flips = np.nonzero(models[ends[:, 0]] != models[ends[:, 1]])
    size = (models & ~problem.is_spike).sum(axis=1).max() + 1
    ratios = (weights[ends[:, ::-1]] + 1e-100) / (weights[ends] + 1e-100)
    return Crossings(
        models=models,
        coordinates=np.array([mode.position.coordinates for mode in modes]),
        spreads=np.array([mode.spreads for mode in modes]),
        weights=np.array([each.weights for each in sites]),
        shifts=np.array([each.shifts for each in sites]),
        squared_norms=np.array([each.squared_norms for each in sites]),
        ends=ends,
        rates=min(TRIES_PER_MEMBER / size, MOST_TRIES) * np.clip(2 * ratios, LEAST_SHARE, 1),
        flips=np.ascontiguousarray(flips),
        starts=np.searchsorted(pair, np.arange(len(ends) + 1)),
    )


def distances_to(modes: list[PosteriorMode], included: Array, coordinates: Floats) -> Floats:
    """In flips, for each row of flags, which may be sparse. A scale that is far off counts as a flip."""
    models = np.array([mode.position.included for mode in modes])
    distances = included @ (1.0 - 2 * models.T) + models.sum(axis=1)
    for number, mode in enumerate(modes):
        squares = (((coordinates - mode.position.coordinates) / mode.spreads) ** 2).sum(axis=1)
        distances[:, number] += squares / (squares + 9)
    return distances


def count_visits(
    problem: Problem, modes: list[PosteriorMode], draws: Draws, chains: int
) -> tuple[Floats, Indices]:
    """Each mode's share of the draws, and how often a chain arrived there from another."""
    matrix = draws.inclusion_matrix(len(draws.scales), problem.n_columns)
    labels = distances_to(modes, matrix, draws.scales).argmin(axis=1).reshape(chains, -1)
    arrivals = labels[:, 1:][labels[:, 1:] != labels[:, :-1]]
    shares = np.bincount(labels.ravel(), minlength=len(modes)) / labels.size
    return shares, np.bincount(arrivals, minlength=len(modes))
