"""Plan the moves between modes, and see how the chains used them."""

from itertools import combinations

import numpy as np

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.selection.linear.sweep import Sites
from pymc_sparsevb.selection.mcmc.kernel.state import Crossings
from pymc_sparsevb.selection.modes.search import PosteriorMode, is_near
from pymc_sparsevb.selection.problem.posterior import Draws, Position
from pymc_sparsevb.selection.problem.regression import Problem

# A crossing costs about a flip for each member. An iteration may spend this many flips on a pair of
# modes, or this many multiplications if that is more. The pair's two directions share one turn.
FLIPS_PER_PAIR, MULTIPLICATIONS, MOST_TRIES = 3.0, 1e5, 0.95
# The weights are approximate, so even a mode that looks negligible gets this share of the tries.
LEAST_SHARE = 0.03
STAY_ALLOWANCE = 2.0  # for crossings that are refused, and for weights that are too low


def plan_crossings(
    problem: Problem,
    modes: list[PosteriorMode],
    sites: list[Sites],
    weights: Floats,
    effort: Floats,
    is_free: Flags,
) -> Crossings:
    """Between every two modes, about as often as each direction would be accepted.

    `effort` multiplies the tries for each column that has been slow to mix. The columns marked
    `is_free` are left to their own flips.
    """
    models = np.array([mode.position.included for mode in modes])
    ends = np.array(list(combinations(range(len(modes)), 2)), np.intp).reshape(-1, 2)
    models &= ~is_free
    pair, flips = np.nonzero(models[ends[:, 0]] != models[ends[:, 1]])
    size = (models & ~problem.is_spike).sum(axis=1).max() + 1
    ratios = (weights[ends[:, ::-1]] + 1e-100) / (weights[ends] + 1e-100)
    shares = np.clip(2 * ratios, LEAST_SHARE, 1)
    efforts = np.ones(len(ends))
    np.maximum.at(efforts, pair, effort[flips])
    tries = efforts * max(FLIPS_PER_PAIR, MULTIPLICATIONS / (problem.n_rows * size)) / size
    return Crossings(
        models=models,
        coordinates=np.array([mode.position.coordinates for mode in modes]),
        spreads=np.array([mode.spreads for mode in modes]),
        weights=np.array([each.weights for each in sites]),
        shifts=np.array([each.shifts for each in sites]),
        squared_norms=np.array([each.squared_norms for each in sites]),
        ends=ends,
        rates=shares * np.minimum(tries, MOST_TRIES / shares.sum(axis=1))[:, None],
        flips=np.ascontiguousarray(flips),
        starts=np.searchsorted(pair, np.arange(len(ends) + 1)),
    )


def distinct_modes(modes: list[PosteriorMode], is_free: Flags) -> list[int]:
    """The numbers of those that differ from every better one in more than the free columns."""
    kept: list[int] = []
    for number, mode in enumerate(modes):
        if not any(is_near(modes[k], mode.position, ignoring=is_free) for k in kept):
            kept.append(number)
    return kept


def distances_to(modes: list[PosteriorMode], included: Array, coordinates: Floats) -> Floats:
    """In flips, from each row of flags, which may be sparse. Far-off scales count as one flip."""
    models = np.array([mode.position.included for mode in modes])
    distances = included @ (1.0 - 2 * models.T) + models.sum(axis=1)
    for number, mode in enumerate(modes):
        squares = (((coordinates - mode.position.coordinates) / mode.spreads) ** 2).sum(axis=1)
        distances[:, number] += squares / (squares + 9)
    return distances


def distances_of(modes: list[PosteriorMode], positions: list[Position]) -> Floats:
    included = np.array([position.included for position in positions])
    return distances_to(modes, included, np.array([position.coordinates for position in positions]))


def count_visits(
    problem: Problem, modes: list[PosteriorMode], draws: Draws, chains: int
) -> tuple[Floats, Indices]:
    """Each mode's share of the draws, and how often a chain arrived there from another."""
    matrix = draws.inclusion_matrix(len(draws.scales), problem.n_columns)
    labels = distances_to(modes, matrix, draws.scales).argmin(axis=1).reshape(chains, -1)
    arrivals = labels[:, 1:][labels[:, 1:] != labels[:, :-1]]
    shares = np.bincount(labels.ravel(), minlength=len(modes)) / labels.size
    return shares, np.bincount(arrivals, minlength=len(modes))


def unseen_stays(crossings: Crossings, weights: Floats, iterations: int) -> Floats:
    """For each column, the share of a walk that one more stay in a rival mode would change.

    A stay lasts until the way back to the best mode is tried, but no mode can add much more than
    its weight.
    """
    with_best = np.flatnonzero(crossings.ends[:, 0] == 0)
    stays = STAY_ALLOWANCE / (crossings.rates[with_best, 1] * iterations)
    differs = crossings.models[1:] != crossings.models[0]
    return np.minimum(stays, STAY_ALLOWANCE * weights[1:]) @ differs
