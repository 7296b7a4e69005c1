"""The records that the compiled moves read and write.

Numba takes named tuples of arrays, and its helpers can't allocate. So whatever changes is an array,
and each array is made in chain.py with all the room that a batch of iterations can need.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.families.formulas import Formula
from pymc_sparsevb.families.joint import Callback
from pymc_sparsevb.families.tables import Rows
from pymc_sparsevb.selection.linear.updates import Collapsed
from pymc_sparsevb.selection.problem.dependence import Dependence
from pymc_sparsevb.selection.problem.exact_priors import ExactPriors
from pymc_sparsevb.selection.problem.random_effects import SparseColumns

ACCEPTED, TRIED = range(2)  # the entries of `State.acceptance`
ETA, SLOPE, ETA_SQUARED, ETA_SLOPE = range(4)  # the rows of `State.row_sums`


class ParameterMoves(NamedTuple):
    """A Normal approximation to the parameters' posterior: centre + z @ directions, for standard z.

    A step along a direction changes the rows' slopes by its row of `shears`, which the collapsed
    effects make up for. There are no such rows if a parameter is also a slab's scale.
    """

    centre: Floats
    directions: Floats
    whitening: Floats  # z = whitening @ (log scales - centre)
    shears: Floats
    walk_share: float  # the probability that a direction gets a random-walk step in an iteration


class Extras(NamedTuple):
    """What a problem may have beyond a table and Normal priors. Any of the parts may be empty."""

    formula: Formula
    has_outliers: int  # the family's flag; a record that goes `by_reference` can't hold a bool
    callback: Callback
    parameter_moves: ParameterMoves
    steps: Floats  # room for a proposal's change in z
    exact_priors: ExactPriors
    log_scales: Floats  # the very array of `ScaleState`
    heavy_columns: Indices  # those whose slabs aren't Normal, and for each of them:
    tails: Floats
    gamma_scales: Floats
    local_variances: Floats  # as the target now has them
    random: SparseColumns
    random_scales: Indices  # those of the random effects
    # Of each one's prior, and last the sum of the logs of what the scales have multiplied them by.
    random_precisions: Floats
    random_draws: Floats  # room for u, in each draw of `Output`


class Target(NamedTuple):
    """The posterior, and the Gaussian sites that stand in for its likelihood in proposals."""

    columns: Floats
    rows: Rows
    is_exact: bool  # whether the sites are the likelihood itself
    precision: Floats  # of each slab
    prior_shift: Floats  # each slab's mean times its precision
    entry_log_odds: Floats
    weights: Floats  # this and the next two are the fields of `Sites`
    shifts: Floats
    squared_norms: Floats
    dependence: Dependence
    # The kernel sets this, `by_reference`. With None, Numba compiles none of the extras' code.
    extras: Sequence[Extras] | None = None


class Schedule(NamedTuple):
    """The flips that an iteration may propose, and how the other moves are paced.

    Proposal m flips the columns flips[starts[m] : starts[m + 1]], which are those of the groups
    first_groups[m] and second_groups[m]. For a single group, both are the same. How often it is
    made depends on the two indicators: with state = 2 * gamma_first + gamma_second, its probability
    is exp(log_rates[state, m]), and its hazard is -log(1 - probability).
    """

    flips: Indices
    starts: Indices
    first_groups: Indices
    second_groups: Indices
    log_rates: Floats
    hazards: Floats
    prior_shares: Floats  # of the times that a proposal is made, those that draw from the prior
    uncollapsed: Flags
    uncollapsed_columns: Indices
    rescale_every: int  # iterations between moves of the scales
    many_uncollapsed: int  # so many must be included to get a Hamiltonian move of their own
    collapsed_step_size: float
    uncollapsed_step_size: float


class ScoredFlips(NamedTuple):
    """The groups whose flips are scored but not made, for the estimates of rao_blackwell.py.

    Entry k has the columns flips[starts[k] : starts[k + 1]]. Its turn comes when its phase plus the
    iteration is a multiple of its period, which is a power of two.
    """

    groups: Indices
    flips: Indices
    starts: Indices
    rare_states: Flags  # the less probable value of the indicator
    rare_periods: Indices  # while it has that value
    usual_periods: Indices  # while it has the other
    phases: Indices


class ModeJumps(NamedTuple):
    """The modes, each with an entry in the first six arrays, and the jumps between pairs of them.

    The modes ends[c] differ in the columns flips[starts[c] : starts[c + 1]], and rates[c, e] is
    the probability of proposing to leave ends[c, e] for the other.
    """

    models: Flags
    log_scales: Floats
    spreads: Floats  # roughly, the posterior sds of the log scales
    weights: Floats  # this and the next two are the mode's own sites
    shifts: Floats
    squared_norms: Floats
    ends: Indices
    rates: Floats
    flips: Indices
    starts: Indices


class State(NamedTuple):
    """Where the chain is. A collapsed column's effect is up to date only in `collapsed`."""

    included: Flags
    effects: Floats
    base: Floats  # the offset, and the uncollapsed columns' part of the predictor
    collapsed: Collapsed
    accepted: Collapsed  # a copy from before the present proposal, for undoing that
    row_work: Floats
    column_work: Floats
    flip_work: Indices  # room for a proposal's flips, with those that heredity adds
    acceptance: Floats  # of the Hamiltonian moves, for adapting their step size
    row_sums: Floats  # over the same moves, for adapting the sites


class Output(NamedTuple):
    """Sums over all the iterations, and the draws that were kept along the way."""

    visits: Floats  # the iterations in which each column was included
    effect_sums: Floats
    effect_squares: Floats
    hyper_sums: Floats  # of each log scale, and last of the count that `Dependence` keeps
    hyper_squares: Floats
    rare_sums: Floats  # for each scored group, the estimated iterations in its rare state
    log_likelihoods: Floats  # of each draw, as `Rows` gives them
    log_scales: Floats  # of each draw
    ends: Indices  # draw d is the entries from ends[d] to ends[d + 1] of the next two
    draw_columns: Indices
    draw_effects: Floats
