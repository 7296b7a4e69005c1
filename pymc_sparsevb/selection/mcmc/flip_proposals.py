"""Decide how often each flip is proposed.

Most columns of a sparse regression are plainly out, and a Gibbs sweep would waste its time on them.
Here a flip is proposed about as often as it would be accepted, as in the adaptive samplers of
Griffin, Latuszynski and Steel (2021). The rates enter the acceptance, so they can't bias the chain.
"""

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices, runs
from pymc_sparsevb.selection.linear.sites import Sites
from pymc_sparsevb.selection.mcmc.kernel.state import Schedule
from pymc_sparsevb.selection.mcmc.pair_proposals import PairOdds
from pymc_sparsevb.selection.problem.heredity import Heredity, family_flips, parent_swaps
from pymc_sparsevb.selection.problem.regression import Problem

COLLAPSED_COST = 0.25  # of moving one more collapsed column, beside that of an uncollapsed move
# An iteration has a fixed cost anyway, so it may as well spend this much on unlikely flips. A flip
# costs a pass over the rows for each included column, and for about this many more.
SPARE_MULTIPLICATIONS, FLIP_OVERHEAD = 5e4, 8
# No column is taken to be surer than this: to be out, in columns of the whole design, or to be in.
LEAST_EXPECTED_ENTRIES, LEAST_PROBABILITY_OUT = 0.25, 0.06
# A column's attention is its indicator's variance times the first number, and at least the second.
ATTENTION_GAIN, LEAST_ATTENTION = 10, 0.12
SPARE_ATTENTION = 0.25  # of the spare flips, the share that raises every column's attention
OVERSHOOT = 1.5  # proposals for each expected acceptance, since the guesses are rough
# Any column, however unlikely, is tried with this share of the spare flips. But below this rate it
# needs them all: one that is tried too seldom also leaves too seldom.
LONG_SHOT_SHARE, LONG_SHOT_RATE = 0.3, 0.005
# A pair is proposed at its best odds so far times exp(the first), and at least exp(the second).
PAIR_OPTIMISM, LEAST_PAIR_LOG_RATE = 0.5, -4.0
PAIRS_PER_COLUMN, MOST_PAIRS = 4, 20  # in an iteration: for each included column, and in all
HIGH_EFFORT, MAX_EFFORT = 1.5, 8  # above the first, a column counts as slow to mix
# Flips from the prior are seldom accepted. They get the first share of a column's proposals where
# they are cheap or badly needed, and otherwise the second.
GENEROUS_PRIOR_SHARE, USUAL_PRIOR_SHARE = 0.3, 0.08
HIGHEST_RATE = 0.95  # a flip that is always proposed and always accepted would be periodic
LONGEST_RESCALE_PERIOD = 3  # iterations
MANY_UNCOLLAPSED = 8  # so many included ones mix faster in one Hamiltonian move than one by one
# The rows of a table of rates, by 2 * gamma_first + gamma_second. A single group has these two.
BOTH_OUT, BOTH_IN = 0, 3


def find_uncollapsed(problem: Problem, sites: Sites, size: float) -> Flags:
    """The columns that are better moved alone than collapsed, in a model of this size.

    Moving alone is at worst 1 + v x'Dx times slower to mix, and about size / 4 times cheaper.
    """
    is_narrow = 1 + problem.slab_variance * sites.squared_norms < size * COLLAPSED_COST
    if problem.exact_priors is not None:
        is_narrow[problem.exact_priors.columns] = False
    return is_narrow & ~problem.model_prior.has_relatives


def make_schedule(
    problem: Problem,
    guesses: Floats,
    effort: Floats,
    pair_odds: PairOdds,
    uncollapsed: Flags,
    step_sizes: Floats,
) -> Schedule:
    """Each row of `guesses` is an estimate of the inclusion probabilities.

    `effort` multiplies the proposals of each column that has been slow to mix.
    """
    groups = problem.groups
    # A visit is also what redraws an uncollapsed effect, so one that is always in gets visits too.
    singles = np.flatnonzero(groups.can_flip | (uncollapsed & (problem.model_prior.inclusion == 1)))
    single_rates, size, spare = _single_rates(problem, guesses, singles, uncollapsed)
    usable = [pair for pair in pair_odds if not uncollapsed[list(pair)].any()]
    pairs = np.array(usable, np.intp).reshape(-1, 2)
    log_odds = np.array([pair_odds[pair] for pair in usable]).reshape(-1, 4)
    pair_rates = np.exp(np.clip(log_odds + PAIR_OPTIMISM, LEAST_PAIR_LOG_RATE, 0.0))
    rates = np.hstack([single_rates, (pair_rates * np.isfinite(log_odds)).T])

    first, second = np.hstack([[singles, singles], pairs.T])
    flips, sizes = groups.columns_of(np.append(singles, pairs))
    sizes = np.append(sizes[: len(singles)], sizes[len(singles) :].reshape(-1, 2).sum(axis=1))
    if (heredity := problem.model_prior.heredity) is not None:
        sets, own_rates = _relatives(heredity, single_rates, singles, guesses.max(axis=0))
        columns = [groups.columns_of(np.array(each))[0] for each in sets]
        flips = np.concatenate([flips, *columns])
        sizes = np.append(sizes, np.fromiter(map(len, columns), np.intp))
        ends = np.array([(each[0], each[-1]) for each in sets], np.intp).reshape(-1, 2).T
        (first, second), rates = np.hstack([[first, second], ends]), np.hstack([rates, own_rates])
    starts, of_pairs = sizes.cumsum() - sizes, slice(len(singles), len(singles) + len(pairs))
    rates *= np.maximum.reduceat(effort[flips], starts) if len(flips) else 1.0
    # Pairs are remembered at their best, and many look good from states that are seldom seen.
    expected = _expected_proposals(guesses.mean(axis=0)[pairs.T], rates[:, of_pairs])
    allowed = min(PAIRS_PER_COLUMN * size, MOST_PAIRS) + spare
    rates[:, of_pairs] *= min(allowed / (expected + 1e-9), 1.0)

    is_generous = (effort[first] > HIGH_EFFORT) | (spare > size)
    may_draw = (first == second) & (not problem.likelihood.is_quadratic)
    may_draw &= np.bincount(groups.of_column, uncollapsed)[first] == 0
    prior_shares = np.where(is_generous, GENEROUS_PRIOR_SHARE, USUAL_PRIOR_SHARE) * may_draw

    # A rate above 1 takes several turns, spread out so that one doesn't just undo the last.
    turns = np.ceil(rates.max(axis=0))
    order = np.concatenate([np.flatnonzero(turns > turn) for turn in range(MAX_EFFORT)])
    rates = np.clip(rates / turns, 1e-300, HIGHEST_RATE).take(order, axis=1)
    collapsed_step_size, uncollapsed_step_size = step_sizes
    return Schedule(
        flips=flips[runs(starts[order], sizes[order])],
        starts=np.append(0, sizes[order].cumsum()),
        first_groups=first[order],
        second_groups=second[order],
        log_rates=np.log(rates),
        hazards=-np.log1p(-rates),
        prior_shares=prior_shares[order],
        uncollapsed=uncollapsed,
        uncollapsed_columns=np.flatnonzero(uncollapsed),
        # Moving the scales refits every collapsed column, which should cost no more than the flips.
        rescale_every=int(np.clip(size / max(rates[BOTH_OUT].sum(), 1), 1, LONGEST_RESCALE_PERIOD)),
        # An uncollapsed column in a wide group has no move of its own to redraw it.
        many_uncollapsed=1 if groups.wide else MANY_UNCOLLAPSED,
        collapsed_step_size=collapsed_step_size,
        uncollapsed_step_size=uncollapsed_step_size,
    )


def _relatives(
    heredity: Heredity, single_rates: Floats, singles: Indices, inclusion: Floats
) -> tuple[list[list[int]], Floats]:
    """The sets of groups that heredity makes flip together, and their rates.

    A child and its parents go at the child's own rates. Two parents trade places about as often as
    their child is in.
    """
    (families, children), (swaps, needing) = family_flips(heredity), parent_swaps(heredity)
    swap_rates = np.zeros((4, len(swaps)))
    swap_rates[BOTH_OUT + 1 : BOTH_IN] = np.maximum(inclusion[needing], LONG_SHOT_RATE)
    own_rates = single_rates[:, np.searchsorted(singles, children)]
    return families + swaps, np.hstack([own_rates, swap_rates])


def _single_rates(
    problem: Problem, guesses: Floats, singles: Indices, uncollapsed: Flags
) -> tuple[Floats, float, float]:
    """The rates of flipping these groups alone, the model's size, and the flips to spare."""
    # Too few proposals would go unnoticed, so each direction believes its most hopeful guess.
    p_in = np.maximum(guesses.max(axis=0)[singles], LEAST_EXPECTED_ENTRIES / problem.n_columns)
    p_out = np.maximum(1 - guesses.min(axis=0)[singles], LEAST_PROBABILITY_OUT)
    size = p_in.sum() + 1 + (problem.groups.is_spike & ~uncollapsed).sum()
    # Where flips are cheap, unlikely ones are tried too: they are the way into other modes.
    spare = SPARE_MULTIPLICATIONS / (problem.n_rows * (size + FLIP_OVERHEAD))
    attention = np.maximum(ATTENTION_GAIN * p_in * p_out, spare / size * SPARE_ATTENTION)
    attention = np.clip(attention, LEAST_ATTENTION, 1.0)
    long_shot = spare / problem.n_columns
    long_shot = min(long_shot, max(LONG_SHOT_SHARE * long_shot, LONG_SHOT_RATE))

    rates, alone = np.zeros((4, len(singles))), uncollapsed[singles]
    entering = attention * np.minimum(OVERSHOOT * p_in / p_out, 1)
    rates[BOTH_OUT] = np.clip(long_shot, entering, attention)
    rates[BOTH_IN] = attention * np.minimum(OVERSHOOT * p_out / p_in, 1)
    rates[BOTH_IN, alone] = np.maximum(attention, np.sqrt(p_in))[alone]
    return rates, size, spare


def _expected_proposals(inclusion: Floats, rates: Floats) -> float:
    """How many pairs an iteration proposes, given the probabilities of their two groups."""
    first, second = (np.array([1 - each, each]) for each in inclusion)
    return np.einsum("am,bm,abm->", first, second, rates.reshape(2, 2, -1))
