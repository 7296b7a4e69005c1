"""Rao-Blackwellised inclusion probabilities, exact for every family.

Counting visits says little about a unit that is seldom in, or seldom out. So now and then the walk
surveys a unit: it proposes the flip, computes its exact odds, and doesn't make it. The proposal
pairs each state in which the indicator has its usual value with one in which it has its rare value.
Let r be the posterior odds of the rare member of a pair, and let a unit be surveyed in a share a0
of the iterations in its usual state and a1 in its rare one. Then

    P(rare) = E[ surveyed * r / (a0 + a1 r) ],

because a pair with probabilities (P0, P1) is surveyed with probability a0 P0 + a1 P1, and r is
P1 / P0. That is the balance heuristic of multiple importance sampling. With a0 = a1 it is the plain
average of the conditional probability r / (1 + r). Where r is huge, as for a column that is only
ever in with a partner, it counts the visits. Any rates give an unbiased estimate, and no survey
adds more than 1 / a1 iterations to it.
"""

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.mcmc.kernel.state import Survey
from pymc_sparsevb.selection.problem.regression import Problem

# The usual states' surveys in an iteration: as many as this many multiplications pay for, or one.
MULTIPLICATIONS = 1.2e4
LONGEST_RARE_PERIOD = 8  # about as long as a faint column's visit
# A unit is surveyed if that is cheap enough to tell more than its visits do, or it is this rare.
ALWAYS_SURVEYED = 0.02
NO_INDICES = np.empty(0, np.intp)
NO_SURVEY = Survey(
    NO_INDICES,
    NO_INDICES,
    np.zeros(1, np.intp),
    np.empty(0, bool),
    NO_INDICES,
    NO_INDICES,
    NO_INDICES,
)


def plan_survey(
    problem: Problem, chances: Floats, linked: Flags, phases: Indices, longest_period: int
) -> Survey:
    """`chances` guesses at the inclusion probabilities, and `phases` are random.

    The visits of the `linked` columns are brief, and all that a survey can see of them, so none may
    be missed. A run of `longest_period` iterations surveys every unit.
    """
    leads = np.flatnonzero(problem.selectable & problem.leads)
    rarity = np.maximum(np.minimum(chances, 1 - chances)[leads], 1e-6)
    budget = max(MULTIPLICATIONS / (problem.n_rows * (chances.sum() + 8)), 1.0)
    # Square roots lie between equal absolute errors and equal relative ones.
    usual = _period(budget * np.sqrt(rarity) / np.sqrt(rarity).sum(), longest_period)
    rare = _period(
        np.where(linked[leads], 1.0, budget / max(rarity.sum(), 1.0)), LONGEST_RARE_PERIOD
    )
    rare = np.minimum(rare, usual)
    worthwhile = (rarity * usual < rare) | (rarity < ALWAYS_SURVEYED)
    leads = leads[worthwhile]
    flips, sizes = problem.columns_of(leads)
    return Survey(
        leads=leads,
        flips=flips,
        starts=np.append(0, sizes.cumsum()),
        rare_states=chances[leads] < 0.5,
        rare_periods=rare[worthwhile],
        usual_periods=usual[worthwhile],
        phases=phases[leads],
    )


def estimate_inclusion(
    problem: Problem, survey: Survey, frequencies: Floats, rare_chances: Floats
) -> Floats:
    """Every column's probability: by its unit's survey, or else by how often it was in."""
    estimates = frequencies.copy()
    estimates[survey.leads] = np.where(survey.rare_states, rare_chances, 1 - rare_chances)
    estimates = estimates[problem.lead_of]
    return np.where(problem.is_spike, 1 - estimates, estimates)


def _period(rates: Floats, longest: int) -> Indices:
    """The power of two nearest to 1 / rate."""
    exponents = np.clip(np.round(-np.log2(rates)), 0, np.floor(np.log2(longest)))
    return 2 ** exponents.astype(np.intp)
