"""The records that the compiled moves work on."""

from typing import NamedTuple

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.families.likelihood import Rows
from pymc_sparsevb.selection.members import Members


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
    ends: Indices  # record r is entries ends[r] to ends[r + 1] of the next two
    record_columns: Indices
    record_effects: Floats
