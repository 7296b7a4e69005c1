"""The stopping rule of `sample_gibbs`: a set number of draws, under a tuning that is then fixed.

The chains start apart, and each tunes its own proposals. They share only the modes, and the pairs
that any of them finds.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.linear.newton import fit_members
from pymc_sparsevb.selection.linear.parameters import possible_step
from pymc_sparsevb.selection.mcmc.adaptation import plan, rescan, with_scored_flips
from pymc_sparsevb.selection.mcmc.convergence import LEAST_ESS, Diagnostics
from pymc_sparsevb.selection.mcmc.precision import column_shortfalls
from pymc_sparsevb.selection.mcmc.run import (
    ChainFit,
    Ensemble,
    Run,
    Window,
    adapt_to_rounds,
    advance,
    sample,
    search_from,
    start_ensemble,
)
from pymc_sparsevb.selection.modes.search import PosteriorMode
from pymc_sparsevb.selection.modes.stand_ins import match_stand_ins
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

# An iteration proposes only the likelier flips, so it takes several to make a sweep.
ITERATIONS_PER_SWEEP = 4
# The first half of the warm-up has rounds that grow from this length by this factor.
FIRST_LENGTH, GROWTH = 4.0, 1.4
SEARCH_ROUND = 7  # of those; the chains have then had about a hundred iterations
# The second half has this many equal rounds, and adapts to this many at a time.
STEADY_ROUNDS, ADAPT_EVERY = 8, 4
AMBITION = 4  # the effort aims at a run this many times as precise as the default fit's goals
LONGEST_SCORING_PERIOD = 2048  # iterations
# The rounds are the batches for the Monte Carlo errors: about this long, and within these counts.
DRAWS_PER_ROUND, LEAST_ROUNDS, MOST_ROUNDS = 125, 8, 32
# The sd of a starting log scale: this many of its posterior's, within these bounds.
DISPERSION, NARROWEST_START, WIDEST_START = 2.0, 1.0, 3.0
# A vague prior would start with half of very many columns, so a start has this many rows for each.
ROWS_PER_STARTING_COLUMN = 8
START_TOLERANCE = 0.1  # in log density; the start is scattered about this mode anyway


def sample_fixed_length(
    problem: Problem,
    modes: list[PosteriorMode],
    chains: int,
    tune: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> ChainFit:
    """Run chains from dispersed starts for a set number of sweeps.

    `tune` and `draws` count sweeps. After Ctrl-C, each chain has the same, smaller number.
    """

    def start(number: int, generator: np.random.Generator) -> Ensemble:
        position = dispersed_start(problem, modes, number, generator)
        return start_ensemble(problem, modes, [position], generator)

    problem, modes = match_stand_ins(problem, modes, rng)
    run = Run(problem, list(mapper(start, range(chains), rng.spawn(chains))), mapper, report)
    return sample(run, FixedLength(tune, draws), chains, draws)


@dataclass(frozen=True)
class FixedLength:
    """A `StoppingRule` for chains that each are an ensemble."""

    tune: int
    draws: int

    @property
    def draws_per_round(self) -> int:
        n_rounds = int(np.clip(self.draws // DRAWS_PER_ROUND, LEAST_ROUNDS, MOST_ROUNDS))
        return -(-self.draws // n_rounds)

    def warm_up(self, run: Run) -> tuple[Run, Self]:
        """Short, growing rounds reach the posterior. Then equal ones show what mixes slowly."""
        run = self._steady_rounds(self._growing_rounds(run))
        period = min(self.draws * ITERATIONS_PER_SWEEP, LONGEST_SCORING_PERIOD)
        ensembles = []
        for each in run.ensembles:
            learnt = rescan(run.problem, each.learnt, each.positions)
            learnt = with_scored_flips(run.problem, learnt, period)
            ensembles.append(replace(each, learnt=learnt, tuning=plan(run.problem, learnt)))
        return replace(run, ensembles=ensembles), self

    def is_met(self, run: Run) -> bool:
        return len(run.rounds) * self.draws_per_round >= self.draws

    def next_window(self, run: Run) -> Window:
        # The scans go on, since the moments of a seldom included column come from them.
        n_draws = self.draws_per_round
        return Window(n_draws * ITERATIONS_PER_SWEEP, n_draws, replans=False)

    def review(self, run: Run) -> tuple[Run, Self]:
        run.report("Sampling", min(len(run.rounds) * self.draws_per_round, self.draws), self.draws)
        return run, self

    def conclude(self, run: Run) -> tuple[Diagnostics, str]:
        total = len(run.ensembles) * self.draws
        return run.diagnose(self.draws), f"It made only {total} draws" if total < LEAST_ESS else ""

    def _growing_rounds(self, run: Run) -> Run:
        length, count = FIRST_LENGTH, 0
        while run.learnt.iterations + length <= self.tune * ITERATIONS_PER_SWEEP / 2:
            run = replace(adapt_to_rounds(self._tune_for(run, int(length))), rounds=())
            if count == SEARCH_ROUND:
                run = _search_from_chains(run)
            length, count = length * GROWTH, count + 1
        return _search_from_chains(run)

    def _steady_rounds(self, run: Run) -> Run:
        length = (self.tune * ITERATIONS_PER_SWEEP - run.learnt.iterations) // STEADY_ROUNDS
        for _ in range(STEADY_ROUNDS // ADAPT_EVERY if length else 0):
            for _ in range(ADAPT_EVERY):
                run = self._tune_for(run, length)
            seen = column_shortfalls(run.problem, run.rounds)
            to_come = self.draws * ITERATIONS_PER_SWEEP
            run = adapt_to_rounds(run, AMBITION * seen * ADAPT_EVERY * length / to_come)
            run = replace(run, rounds=())
        return run

    def _tune_for(self, run: Run, iterations: int) -> Run:
        run = advance(run, Window(iterations))
        run.report("Tuning", run.learnt.iterations // ITERATIONS_PER_SWEEP, self.tune)
        return run


def _search_from_chains(run: Run) -> Run:
    """Climb from where each chain is, since it may have found a mode that the search missed."""
    return search_from(run, [each.positions[0] for each in run.ensembles]) or run


def dispersed_start(
    problem: Problem, modes: list[PosteriorMode], number: int, rng: np.random.Generator
) -> Position:
    """The starting position of the chain with this number.

    Where there are several modes, each has a chain. The others start at a model from the prior. The
    scales and the effects are scattered at least twice as widely as their posterior.
    """
    mode = modes[number % len(modes)]
    sds = np.clip(DISPERSION * mode.spreads, NARROWEST_START, WIDEST_START)
    sds[problem.exact.parameters] = DISPERSION * mode.spreads[problem.exact.parameters]
    scattered = zip(problem.exact.scales, rng.normal(mode.position.log_scales, sds), strict=True)
    log_scales = np.array([np.clip(u, *scale.support) for scale, u in scattered])
    if len(problem.exact.parameters):
        centre = mode.position.log_scales
        log_scales = centre + possible_step(problem.exact, centre, log_scales - centre)
    probabilities = problem.model_prior.inclusion
    if (shared := problem.model_prior.shared) is not None:
        most = max(problem.n_rows / ROWS_PER_STARTING_COLUMN / shared.size, shared.lower)
        probabilities = np.where(shared.columns, np.minimum(probabilities, most), probabilities)
    has_a_mode = len(modes) > 1 and number < len(modes)
    members = problem.groups.switch_on(
        mode.position.included if has_a_mode else rng.random(problem.n_columns) < probabilities
    )
    flags = np.isin(np.arange(problem.n_columns), members)
    members = np.flatnonzero(problem.model_prior.nearest_allowed(flags))
    problem = problem.at(log_scales)
    peak = fit_members(problem, members, tolerance=START_TOLERANCE)
    precision = 1 / problem.slab_variance[members] + problem.columns[members] ** 2 @ peak.curvature
    effects = peak.point + DISPERSION * precision**-0.5 * rng.standard_normal(len(members))
    return Position.of(problem, members, effects, log_scales)
