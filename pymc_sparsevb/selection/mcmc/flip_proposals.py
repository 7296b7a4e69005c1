"""Fit the walk's sites and schedule to what the walkers have seen.

Tuning decides how fast the walk mixes. It can't change the distribution that the walk targets.
"""

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.selection.linear.sweep import Sites, make_sites
from pymc_sparsevb.selection.mcmc.kernel.state import Schedule
from pymc_sparsevb.selection.mcmc.pair_proposals import Jumps
from pymc_sparsevb.selection.problem.regression import Problem

SPARE_MULTIPLICATIONS = 5e4
# Any column, however unlikely, is tried with this share of those. But below this rate it needs them
# all: one that is tried too seldom also leaves too seldom, once the others make room for it.
LONG_SHOT_SHARE, LONG_SHOT_RATE = 0.3, 0.005
MAX_EFFORT = 8
MANY_LOOSE = 8
PAIRS_PER_MEMBER, MOST_PAIRS = 4, 20  # limits on the tries in an iteration


def match_sites(problem: Problem, row_moments: Floats) -> Sites:
    """Regress each row's log-likelihood slope on its predictor, over the walk.

    By Stein's identity this line is expectation propagation's moment-matched site.
    """
    predictor, slope, square, product = row_moments
    # Where the predictor has barely moved, the curvature at its mean decides.
    ridge = 1e-4 * (1 + 1e-6 * square)
    curvature = problem.likelihood.expand(predictor)[2]
    weights = (predictor * slope - product + ridge * curvature) / (square - predictor**2 + ridge)
    return make_sites(problem, predictor, slope, np.maximum(weights, 0.0))


def find_loose(problem: Problem, sites: Sites, size: float) -> Flags:
    """The columns for which moving alone beats being a member of a model of this size.

    Moving alone is at worst 1 + v x'Dx times slower to mix, and about size / 4 times cheaper.
    """
    return 1 + problem.slab_variance * sites.squared_norms < size / 4


def make_schedule(
    problem: Problem,
    estimates: Floats,
    effort: Floats,
    jumps: Jumps,
    loose: Flags,
    step_sizes: Floats,
) -> Schedule:
    """Propose each flip about as often as it would be accepted, and doubtful columns most.

    Each row of `estimates` is a guess at the inclusion probabilities.
    `effort` multiplies the proposals of each column that has been slow to mix.
    """
    singles = np.flatnonzero(
        (problem.selectable & problem.leads) | (loose & (problem.prior_inclusion == 1))
    )
    # Too few proposals would go unnoticed, so each direction believes its most hopeful estimate.
    chance_in = np.maximum(estimates.max(axis=0)[singles], 0.25 / problem.n_columns)
    chance_out = np.maximum(1 - estimates.min(axis=0)[singles], 0.06)
    # Where flips are cheap, try unlikely ones too: they are the way into other modes.
    size = chance_in.sum() + 1 + (~loose[problem.n_columns - len(problem.spiked) :]).sum()
    spare = SPARE_MULTIPLICATIONS / (problem.n_rows * (size + 8))
    attention = np.clip(np.maximum(10 * chance_in * chance_out, spare / size / 4), 0.12, 1.0)
    rates = np.zeros((4, len(singles)))
    rates[0] = attention * np.minimum(1.5 * chance_in / chance_out, 1)
    long_shot = spare / problem.n_columns
    long_shot = min(long_shot, max(LONG_SHOT_SHARE * long_shot, LONG_SHOT_RATE))
    rates[0] = np.clip(long_shot, rates[0], attention)
    rates[3] = attention * np.minimum(1.5 * chance_out / chance_in, 1)
    # A visit is also what redraws a loose column's effect.
    rates[3, loose[singles]] = np.maximum(attention, np.sqrt(chance_in))[loose[singles]]

    usable = [jump for jump in jumps if not loose[list(jump)].any()]
    log_odds = np.array([jumps[jump] for jump in usable]).reshape(-1, 4)
    jump_rates = np.exp(np.clip(log_odds + 0.5, -4.0, 0.0)) * np.isfinite(log_odds)
    pairs = np.array(usable, np.intp).reshape(-1, 2)
    leads = np.hstack([[singles, singles], pairs.T])
    flips, sizes = problem.columns_of(np.append(singles, pairs))
    sizes = np.append(sizes[: len(singles)], sizes[len(singles) :].reshape(-1, 2).sum(axis=1))
    starts = sizes.cumsum() - sizes

    rates = np.hstack([rates, jump_rates.T])
    rates *= np.maximum.reduceat(effort[flips], starts) if len(flips) else 1.0
    # Pairs are remembered at their best, and many look good from states that are seldom seen.
    chances = estimates.mean(axis=0)[leads[:, len(singles) :]]
    states = np.array([1 - chances, chances])
    expected = np.einsum(
        "am,bm,abm->", states[:, 0], states[:, 1], rates[:, len(singles) :].reshape(2, 2, -1)
    )
    rates[:, len(singles) :] *= min(
        (min(PAIRS_PER_MEMBER * size, MOST_PAIRS) + spare) / (expected + 1e-9), 1.0
    )
    # A rate above 1 takes several turns, spread out so that one doesn't just undo the last.
    turns = np.ceil(rates.max(axis=0))
    order = np.concatenate([np.flatnonzero(turns > turn) for turn in range(MAX_EFFORT)])
    # Flips from the prior are seldom accepted, so most go where they are cheap or badly needed.
    generous = (effort[leads[0]] > 1.5) | (spare > size)
    may_draw = (leads[0] == leads[1]) & (not problem.likelihood.is_quadratic)
    may_draw &= np.bincount(problem.lead_of, loose)[leads[0]] == 0
    prior_shares = np.where(generous, 0.3, 0.08) * may_draw
    rates = np.clip(rates / turns, 1e-300, 0.95).take(order, axis=1)
    ends = np.append(0, sizes[order].cumsum())
    return Schedule(
        flips=flips[np.repeat(starts[order] - ends[:-1], sizes[order]) + np.arange(ends[-1])],
        starts=ends,
        leads=leads.take(order, axis=1),
        log_rates=np.log(rates),
        hazards=-np.log1p(-rates),
        prior_shares=prior_shares[order],
        loose=loose,
        loose_columns=np.flatnonzero(loose),
        # Moving the scales refits all the members, which should cost no more than the flips do.
        rescale_every=int(np.clip(size / max(rates[0].sum(), 1), 1, 3)),
        # A loose column in a larger unit has no move of its own to redraw it.
        many_loose=1 if problem.units else MANY_LOOSE,
        step_sizes=step_sizes,
    )
