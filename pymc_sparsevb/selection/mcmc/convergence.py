"""The evidence that a walk has converged, and the fit that it ends in."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, stdtrit

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.diagnostics import mixing
from pymc_sparsevb.selection.mcmc import estimates
from pymc_sparsevb.selection.mcmc.adaptation import RIVAL_WEIGHT, Team
from pymc_sparsevb.selection.mcmc.estimates import Rounds
from pymc_sparsevb.selection.mcmc.mode_proposals import count_visits, unseen_stays
from pymc_sparsevb.selection.modes.search import mode_weights
from pymc_sparsevb.selection.problem.copies import average_copies
from pymc_sparsevb.selection.problem.posterior import Draws, Marginals, Position
from pymc_sparsevb.selection.problem.regression import Problem

# The few visits of a rarer column would set off alarms by chance.
LEAST_CHECKED_PIP = 0.05
WORST_R_HAT, LEAST_ESS = 1.05, 100
# A mode that looks this heavy must be reached, or have been left by a chain that started in it.
HEAVY_MODE = 0.05


@dataclass(frozen=True)
class Diagnostics:
    """`r_hat` and `ess` are for each column's effect and then each scale; NaN if unchecked."""

    r_hat: Floats
    ess: Floats
    n_modes: int
    fewest_arrivals: float  # in a mode that matters, other than the most visited
    missed_a_mode: bool

    @property
    def shortfalls(self) -> Floats:
        """Roughly, how many times longer the walk must be for each."""
        return np.fmax(np.fmax((self.r_hat - 1) / (WORST_R_HAT - 1), LEAST_ESS / self.ess), 0.0)


@dataclass(frozen=True)
class WalkFit:
    """`errors` is as from `monte_carlo_errors`. `draws` has `length` of each chain, in order."""

    marginals: Marginals
    draws: Draws
    length: int
    errors: Floats
    diagnostics: Diagnostics
    moves: list[str]
    iterations: int
    ends: list[Position]  # some late states, far apart
    complaint: str = ""  # why the walk stopped short of its goals, if it did
    # Of a screened fit: the chance with which each column was taken into the walk.
    shares: Floats = field(default_factory=lambda: np.empty(0))


def diagnose(team: Team, rounds: Rounds, length: int) -> Diagnostics:
    """From `length` evenly spaced records of every chain."""
    problem, modes, chains = team.problem, team.modes, len(rounds[0])
    records = estimates.spaced_records(rounds, chains, length)
    inclusion = np.mean([stretch.inclusion for each in rounds for stretch in each], axis=0)
    checked = np.flatnonzero((inclusion > LEAST_CHECKED_PIP) & ~problem.is_spike)
    effects = records.fold_spikes(problem).as_matrix(len(records.scales), problem.n_columns)
    values = np.hstack([effects[:, checked].toarray(), records.scales])
    found = mixing(values.reshape(chains, len(values) // chains, values.shape[1]))
    r_hat, ess = among_all_columns(problem, checked, found)

    (shares, arrivals), weights = count_visits(problem, modes, records, chains), mode_weights(modes)
    rivals = np.maximum(shares, weights) > RIVAL_WEIGHT
    rivals[shares.argmax()] = False
    missed = (weights > HEAVY_MODE) & (shares == 0) & (np.arange(len(modes)) >= chains)
    fewest = float(arrivals[rivals].min()) if rivals.any() else np.inf
    return Diagnostics(r_hat, ess, len(modes), fewest, bool(missed.any()))


def among_all_columns(problem: Problem, columns: Indices, rows: Floats) -> Floats:
    """Rows of figures for some columns and then the scales, with NaN for every other column."""
    table = np.full((len(rows), problem.n_columns + len(problem.scales)), np.nan)
    table[:, np.append(columns, problem.n_columns + np.arange(len(problem.scales)))] = rows
    return table


def finish(
    teams: list[Team], rounds: Rounds, diagnostics: Diagnostics, chains: int, draws: int
) -> WalkFit:
    """The estimates use every chain, and the draws the first `chains`."""
    problem: Problem = teams[0].problem
    scanned = np.sum([team.scan_sums for team in teams], axis=0)
    errors, iterations = (
        estimates.monte_carlo_errors(problem, rounds),
        estimates.count_iterations(rounds),
    )
    # The errors are estimates themselves, so three of them must cover what three known ones would.
    errors *= stdtrit(max(len(rounds) * len(rounds[0]) - 1, 1), ndtr(3)) / 3
    stays = unseen_stays(teams[0].crossings, mode_weights(teams[0].modes), iterations)
    errors[0] = np.hypot(errors[0], stays * ~problem.is_spike)
    marginals = estimates.marginals(problem, rounds, teams[0].sites, scanned)
    marginals, errors = average_copies(problem, marginals, errors)
    records = estimates.spaced_records(rounds, chains, draws)
    return WalkFit(
        marginals=marginals,
        draws=estimates.with_priors(problem, records),
        length=len(records.scales) // chains,
        errors=errors,
        diagnostics=diagnostics,
        moves=teams[0].moves,
        iterations=iterations,
        ends=[stretch.end for each in rounds[-2:] for stretch in each],
    )
