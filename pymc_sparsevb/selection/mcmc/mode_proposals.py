"""Plan the jumps between modes, and see how the chains used them."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.selection.linear.sites import Sites, sites_for
from pymc_sparsevb.selection.mcmc.kernel.state import ModeJumps
from pymc_sparsevb.selection.modes.search import PosteriorMode, is_near, mode_weights
from pymc_sparsevb.selection.problem.posterior import Draws, Position
from pymc_sparsevb.selection.problem.regression import Problem

# A jump costs about a flip for each included column. An iteration may spend this many flips on a
# pair of modes, or this many multiplications if that is more. Its two directions share one turn.
FLIPS_PER_PAIR, MULTIPLICATIONS, HIGHEST_RATE = 3.0, 1e5, 0.95
HALF_A_FLIP = 9  # the squared distance in the scales, in sds, that counts as half a flip
# The weights are approximate, so even a mode that looks negligible gets this share of the tries.
LEAST_SHARE = 0.03
STAY_ALLOWANCE = 2.0  # for mode jumps that are refused, and for weights that are too low


@dataclass(frozen=True)
class KnownModes:
    """The modes that the chains know of, best first, and the jumps between them."""

    modes: list[PosteriorMode]
    sites: list[Sites]
    shares: Floats  # of the posterior, roughly
    jumps: ModeJumps
    uncollapsed: Flags  # the columns that move alone; no jump flips one


def know_modes(
    problem: Problem, modes: list[PosteriorMode], effort: Floats, uncollapsed: Flags
) -> KnownModes:
    """Connect the modes, with the sites and the weights that the search gave them."""
    sites = [sites_for(problem, mode) for mode in modes]
    return connect_modes(problem, modes, sites, mode_weights(modes), effort, uncollapsed)


def connect_modes(
    problem: Problem,
    modes: list[PosteriorMode],
    sites: list[Sites],
    weights: Floats,
    effort: Floats,
    uncollapsed: Flags,
) -> KnownModes:
    """Keep the modes that need jumps, and plan those.

    Groups that are wholly uncollapsed flip freely, so modes that differ in those alone are one, as
    in a dense posterior. A jump refits only collapsed columns, so any that it flips become so.
    """
    of_column = problem.groups.of_column
    is_free = np.bincount(of_column, ~uncollapsed)[of_column] == 0
    kept = _distinct_modes(modes, is_free)
    modes, sites, weights = [modes[k] for k in kept], [sites[k] for k in kept], weights[kept]
    jumps = plan_mode_jumps(problem, modes, sites, weights, effort, is_free)
    uncollapsed = uncollapsed.copy()
    uncollapsed[jumps.flips] = False
    return KnownModes(modes, sites, weights, jumps, uncollapsed)


def plan_mode_jumps(
    problem: Problem,
    modes: list[PosteriorMode],
    sites: list[Sites],
    weights: Floats,
    effort: Floats,
    is_free: Flags,
) -> ModeJumps:
    """Propose a jump between every two modes, in each direction about as often as it is accepted.

    `effort` multiplies the proposals for each column that has been slow to mix. The columns marked
    `is_free` are left to their own flips.
    """
    models = np.array([mode.position.included for mode in modes])
    ends = np.array(list(combinations(range(len(modes)), 2)), np.intp).reshape(-1, 2)
    models &= ~is_free
    pair, flips = np.nonzero(models[ends[:, 0]] != models[ends[:, 1]])
    size = (models & ~problem.groups.is_spike).sum(axis=1).max() + 1
    ratios = (weights[ends[:, ::-1]] + 1e-100) / (weights[ends] + 1e-100)
    shares = np.clip(2 * ratios, LEAST_SHARE, 1)
    efforts = np.ones(len(ends))
    np.maximum.at(efforts, pair, effort[flips])
    tries = efforts * max(FLIPS_PER_PAIR, MULTIPLICATIONS / (problem.n_rows * size)) / size
    return ModeJumps(
        models=models,
        log_scales=np.array([mode.position.log_scales for mode in modes]),
        spreads=np.array([mode.spreads for mode in modes]),
        weights=np.array([each.weights for each in sites]),
        shifts=np.array([each.shifts for each in sites]),
        squared_norms=np.array([each.squared_norms for each in sites]),
        ends=ends,
        rates=shares * np.minimum(tries, HIGHEST_RATE / shares.sum(axis=1))[:, None],
        flips=np.ascontiguousarray(flips),
        starts=np.searchsorted(pair, np.arange(len(ends) + 1)),
    )


def _distinct_modes(modes: list[PosteriorMode], is_free: Flags) -> list[int]:
    """The numbers of those that differ from every better one in more than the free columns."""
    kept: list[int] = []
    for number, mode in enumerate(modes):
        if not any(is_near(modes[k], mode.position, ignoring=is_free) for k in kept):
            kept.append(number)
    return kept


def distances_to(modes: list[PosteriorMode], included: Array, log_scales: Floats) -> Floats:
    """The distance in flips to each mode, from each row of flags, which may be sparse.

    Scales that are far from the mode's add up to one flip more.
    """
    models = np.array([mode.position.included for mode in modes])
    distances = included @ (1.0 - 2 * models.T) + models.sum(axis=1)
    for number, mode in enumerate(modes):
        squares = (((log_scales - mode.position.log_scales) / mode.spreads) ** 2).sum(axis=1)
        distances[:, number] += squares / (squares + HALF_A_FLIP)
    return distances


def distances_of(modes: list[PosteriorMode], positions: list[Position]) -> Floats:
    included = np.array([position.included for position in positions])
    return distances_to(modes, included, np.array([position.log_scales for position in positions]))


def count_visits(
    problem: Problem, modes: list[PosteriorMode], draws: Draws, chains: int
) -> tuple[Floats, Indices]:
    """Each mode's share of the draws, and how often a chain arrived there from another."""
    matrix = draws.inclusion_matrix(len(draws.log_scales), problem.n_columns)
    labels = distances_to(modes, matrix, draws.log_scales).argmin(axis=1).reshape(chains, -1)
    arrivals = labels[:, 1:][labels[:, 1:] != labels[:, :-1]]
    shares = np.bincount(labels.ravel(), minlength=len(modes)) / labels.size
    return shares, np.bincount(arrivals, minlength=len(modes))


def unseen_stays(mode_jumps: ModeJumps, weights: Floats, iterations: int) -> Floats:
    """For each column, the share of the run that one more stay in a rival mode would change.

    A stay lasts until the way back to the best mode is proposed, but no mode can add much more than
    its weight.
    """
    with_best = np.flatnonzero(mode_jumps.ends[:, 0] == 0)
    stays = STAY_ALLOWANCE / (mode_jumps.rates[with_best, 1] * iterations)
    differs = mode_jumps.models[1:] != mode_jumps.models[0]
    return np.minimum(stays, STAY_ALLOWANCE * weights[1:]) @ differs
