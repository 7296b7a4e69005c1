"""The records that the compiled moves work on."""

from typing import NamedTuple

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.families.tables import Rows
from pymc_sparsevb.selection.linear.updates import Members


class Target(NamedTuple):
    """The posterior, and the sites that stand in for its likelihood."""

    columns: Floats
    rows: Rows
    is_exact: bool  # whether the sites are the likelihood
    precision: Floats
    pull: Floats  # slab mean / slab variance
    entry_log_odds: Floats
    weights: Floats
    shifts: Floats
    squared_norms: Floats
    pooled: Flags  # the leads of the units that share an inclusion probability
    pool_prior: Floats  # what that adds to the entry odds' log prior, by how many of them are in


class Schedule(NamedTuple):
    """What an iteration tries. Move m flips the columns flips[starts[m] : starts[m + 1]].

    Its chance of being tried depends on flags = 2 * gamma[leads[0, m]] + gamma[leads[1, m]].
    A single unit is repeated there. The chance is exp(log_rates[flags, m]), and hazards
    is -log(1 - chance).
    """

    flips: Indices
    starts: Indices
    leads: Indices
    log_rates: Floats
    hazards: Floats
    prior_shares: Floats  # of each move's tries that draw from the prior
    loose: Flags
    loose_columns: Indices
    rescale_every: int
    many_loose: int  # how many must be included for a Hamiltonian move of their own
    step_sizes: Floats  # of the members' Hamiltonian move, and of the loose columns'


class Survey(NamedTuple):
    """The units whose flips are scored and not made; see survey.py. Each has an entry here.

    A unit's turn comes when its phase plus the iteration is a multiple of its period, which is a
    power of two. Unit u has the columns flips[starts[u] : starts[u + 1]].
    """

    leads: Indices
    flips: Indices
    starts: Indices
    rare_states: Flags  # the less probable value of the indicator
    rare_periods: Indices  # while it has that value
    usual_periods: Indices  # while it has the other
    phases: Indices


class Crossings(NamedTuple):
    """The modes, each with an entry in the first six arrays, and the pairs of them.

    The modes ends[c] differ in the columns flips[starts[c] : starts[c + 1]], and rates[c, e] is
    the probability of trying to leave ends[c, e] for the other.
    """

    models: Flags
    coordinates: Floats  # of the scales
    spreads: Floats  # of those coordinates
    weights: Floats  # the mode's own sites
    shifts: Floats
    squared_norms: Floats
    ends: Indices
    rates: Floats
    flips: Indices
    starts: Indices


class State(NamedTuple):
    included: Flags
    effects: Floats
    base: Floats  # the part of the predictor that the members don't supply
    members: Members
    accepted: Members  # a copy, for undoing a move
    row_work: Floats
    member_work: Floats
    acceptance: Floats  # sums over Hamiltonian moves: acceptance probabilities, and ones
    row_sums: Floats  # sums over the same moves' starts: eta, slope, eta^2, eta * slope


class Tally(NamedTuple):
    """Sums over iterations, and the states that were recorded along the way."""

    effect_sums: Floats  # rows: gamma, effect, effect^2
    hyper_sums: Floats  # rows: each scale's coordinate and the pool's size, and their squares
    rare_sums: Floats  # each surveyed unit's estimate of the iterations in its rare state
    log_likelihoods: Floats  # of each record, as `Rows` gives them
    ends: Indices  # record r is entries ends[r] to ends[r + 1] of the next two
    record_columns: Indices
    record_effects: Floats
