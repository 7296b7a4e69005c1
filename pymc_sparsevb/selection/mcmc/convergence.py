"""The evidence that the chains have converged: they agree, and have weighed every likely mode."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.diagnostics import mixing
from pymc_sparsevb.selection.mcmc.adaptation import RIVAL_WEIGHT
from pymc_sparsevb.selection.mcmc.estimates import Rounds, mean_inclusion, spaced_draws
from pymc_sparsevb.selection.mcmc.mode_proposals import count_visits
from pymc_sparsevb.selection.modes.search import PosteriorMode, mode_weights
from pymc_sparsevb.selection.problem.regression import Problem

# The few visits of a rarer column would set off alarms by chance.
LEAST_CHECKED_PIP = 0.05
WORST_R_HAT, LEAST_ESS = 1.05, 100  # beyond these, a fit warns
# A mode that looks this heavy must be reached, or have been left by a chain that started in it.
HEAVY_MODE = 0.05
MOST_CHECKED_RANDOM = 100  # evenly spread among the random effects, which all mix much alike


@dataclass(frozen=True)
class Diagnostics:
    """How well the chains have mixed, within the modes and between them.

    `r_hat` and `ess` are for each column's effect, then each scale, and then any random effects
    that are moved apart from the columns. They are NaN if unchecked.
    """

    r_hat: Floats
    ess: Floats
    n_modes: int
    fewest_arrivals: float  # in a mode that matters, other than the most visited
    missed_a_mode: bool

    @property
    def shortfalls(self) -> Floats:
        """Roughly, how many times longer the run must be for each."""
        return np.fmax(np.fmax((self.r_hat - 1) / (WORST_R_HAT - 1), LEAST_ESS / self.ess), 0.0)


def diagnose(
    problem: Problem, modes: list[PosteriorMode], rounds: Rounds, length: int
) -> Diagnostics:
    """Compute the diagnostics from `length` evenly spaced draws of every chain."""
    chains = len(rounds[0])
    draws = spaced_draws(rounds, chains, length)
    is_checked = (mean_inclusion(rounds) > LEAST_CHECKED_PIP) & ~problem.groups.is_spike
    checked = np.flatnonzero(is_checked)
    effects = draws.fold_spikes(problem).as_matrix(len(draws.log_scales), problem.n_columns)
    values = np.hstack([effects[:, checked].toarray(), draws.log_scales])
    found = mixing(values.reshape(chains, len(values) // chains, values.shape[1]))
    r_hat, ess = among_all_columns(problem, checked, found)
    if (count := draws.random_effects.shape[-1]) and problem.random_effects is not None:
        some = np.unique(np.linspace(0, count - 1, MOST_CHECKED_RANDOM).astype(np.intp))
        table = np.full((2, count), np.nan)
        table[:, some] = mixing(draws.random_effects[:, some].reshape(chains, -1, len(some)))
        r_hat, ess = np.hstack([[r_hat, ess], table])

    (shares, arrivals), weights = count_visits(problem, modes, draws, chains), mode_weights(modes)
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
