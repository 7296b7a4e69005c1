"""Rao-Blackwellised inclusion probabilities, exact for every family.

Counting visits says little about a group that is seldom in, or seldom out. So now and then the
chain scores a group's flip: it proposes the flip, computes its exact odds, and doesn't make it. The
proposal pairs each state in which the indicator has its usual value with one in which it has its
rare value. Let r be the posterior odds of the rare member of a pair, and let a group be scored in a
share a0 of the iterations in its usual state and a1 in its rare one. Then

    P(rare) = E[ scored * r / (a0 + a1 r) ],

because a pair with probabilities (P0, P1) is scored with probability a0 P0 + a1 P1, and r is P1 /
P0. That is the balance heuristic of multiple importance sampling. With a0 = a1 it is the plain
average of the conditional probability r / (1 + r). Where r is huge, as for a column that is only
ever in with a partner, it counts the visits. Any rates give an unbiased estimate, and no one term
adds more than 1 / a1 iterations to it.
"""

import numpy as np

from pymc_sparsevb.arrays import NO_INDICES, Flags, Floats, Indices
from pymc_sparsevb.selection.mcmc.flip_proposals import FLIP_OVERHEAD
from pymc_sparsevb.selection.mcmc.kernel.state import ScoredFlips
from pymc_sparsevb.selection.problem.regression import Problem

# An iteration scores as many flips from usual states as this many multiplications pay for, or one.
MULTIPLICATIONS = 1.2e4
LEAST_RARITY = 1e-6  # no guess at a probability is trusted below this
LONGEST_RARE_PERIOD = 8  # about as long as a faint column's visit
# A group is scored if that is cheap enough to tell more than its visits do, or if it is this rare.
ALWAYS_SCORED = 0.02
NO_SCORED_FLIPS = ScoredFlips(
    NO_INDICES,
    NO_INDICES,
    np.zeros(1, np.intp),
    np.empty(0, bool),
    NO_INDICES,
    NO_INDICES,
    NO_INDICES,
)


def plan_scored_flips(
    problem: Problem, probabilities: Floats, linked: Flags, phases: Indices, longest_period: int
) -> ScoredFlips:
    """Choose the groups to score and how often, from guesses at their inclusion `probabilities`.

    The `linked` columns enter only with a partner, and their visits are brief, so none may be
    missed. A run of `longest_period` iterations scores every group.
    """
    groups = np.flatnonzero(problem.groups.can_flip)
    rarity = np.maximum(np.minimum(probabilities, 1 - probabilities)[groups], LEAST_RARITY)
    budget = max(MULTIPLICATIONS / (problem.n_rows * (probabilities.sum() + FLIP_OVERHEAD)), 1.0)
    # Square roots lie between equal absolute errors and equal relative ones.
    usual = _period(budget * np.sqrt(rarity) / np.sqrt(rarity).sum(), longest_period)
    rare = _period(
        np.where(linked[groups], 1.0, budget / max(rarity.sum(), 1.0)), LONGEST_RARE_PERIOD
    )
    rare = np.minimum(rare, usual)
    worthwhile = (rarity * usual < rare) | (rarity < ALWAYS_SCORED)
    groups = groups[worthwhile]
    flips, sizes = problem.groups.columns_of(groups)
    return ScoredFlips(
        groups=groups,
        flips=flips,
        starts=np.append(0, sizes.cumsum()),
        rare_states=probabilities[groups] < 0.5,
        rare_periods=rare[worthwhile],
        usual_periods=usual[worthwhile],
        phases=phases[groups],
    )


def estimate_inclusion(
    problem: Problem, scored: ScoredFlips, frequencies: Floats, rare_probabilities: Floats
) -> Floats:
    """Every column's probability: from its group's scored flips, or else by how often it was in."""
    estimates = frequencies.copy()
    estimates[scored.groups] = np.where(
        scored.rare_states, rare_probabilities, 1 - rare_probabilities
    )
    estimates = estimates[problem.groups.of_column]
    return np.where(problem.groups.is_spike, 1 - estimates, estimates)


def _period(rates: Floats, longest: int) -> Indices:
    """The power of two nearest to 1 / rate."""
    exponents = np.clip(np.round(-np.log2(rates)), 0, np.floor(np.log2(longest)))
    return 2 ** exponents.astype(np.intp)
