"""Exact MCMC of a set length: chains of the moves of moves.py, which are fixed after tuning.

Each chain tunes its own proposals. They share the modes, and the swaps that any of them finds.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_sparsevb.arrays import Flags
from pymc_sparsevb.runtime.interrupts import stop_flag
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.linear.newton import find_mode
from pymc_sparsevb.selection.mcmc import estimates, pair_proposals
from pymc_sparsevb.selection.mcmc.adaptation import Team
from pymc_sparsevb.selection.mcmc.chain import Stretch
from pymc_sparsevb.selection.mcmc.convergence import LEAST_ESS, WalkFit, diagnose, finish
from pymc_sparsevb.selection.modes.search import PosteriorMode, add_modes
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

# An iteration proposes only the likelier flips, so it takes several to make a sweep.
ITERATIONS_PER_SWEEP = 4
STEADY_ROUNDS = 8
SEARCH_ROUND = 7  # of the growing ones; the chains have then had about a hundred iterations
LONGEST_SURVEY_PERIOD = 2048
# The sd of a scale's starting coordinate: this many of its posterior's, within these bounds.
DISPERSION, NARROWEST_START, WIDEST_START = 2.0, 1.0, 3.0


def sample_chains(
    problem: Problem,
    modes: list[PosteriorMode],
    chains: int,
    tune: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> WalkFit:
    """After Ctrl-C, each chain has the same, smaller number of draws."""

    def start(number: int, generator: np.random.Generator) -> Team:
        position = dispersed_start(problem, modes, number, generator)
        return Team(problem, modes, [position], generator)

    teams = list(mapper(start, range(chains), rng.spawn(chains)))
    _tune(teams, tune * ITERATIONS_PER_SWEEP, draws * ITERATIONS_PER_SWEEP, mapper, report)

    # Rounds are also the batches from which the Monte Carlo errors come.
    each = -(-draws // int(np.clip(draws // 125, 8, 32)))
    rounds: estimates.Rounds = []
    try:
        while len(rounds) * each < draws:
            rounds.append(_round(teams, mapper, each * ITERATIONS_PER_SWEEP, n_records=each))
            report("Sampling", min(len(rounds) * each, draws), draws)
    except KeyboardInterrupt:
        if not rounds:
            raise
    fit = finish(teams, rounds, diagnose(teams[0], rounds, draws), chains, draws)
    if fit.length < draws:
        return replace(fit, complaint="It was interrupted")
    if chains * draws < LEAST_ESS:
        return replace(fit, complaint=f"It made only {chains * draws} draws")
    return fit


def dispersed_start(
    problem: Problem, modes: list[PosteriorMode], number: int, rng: np.random.Generator
) -> Position:
    """Where there are several modes, each has a chain. The others start at a model from the prior.

    The scales and the effects are scattered at least twice as widely as their posterior.
    """
    mode = modes[number % len(modes)]
    sds = np.clip(DISPERSION * mode.spreads, NARROWEST_START, WIDEST_START)
    scattered = zip(problem.scales, rng.normal(mode.position.coordinates, sds), strict=True)
    coordinates = np.array([np.clip(u, *scale.support) for scale, u in scattered])
    chances = problem.prior_inclusion
    if problem.pool is not None:
        # A vague prior would start with half of very many columns.
        most = max(problem.n_rows / 8 / problem.pool.size, problem.pool.lower)
        chances = np.where(problem.pool.members, np.minimum(chances, most), chances)
    has_a_mode = len(modes) > 1 and number < len(modes)
    members = problem.switch_on(
        mode.position.included if has_a_mode else rng.random(problem.n_columns) < chances
    )
    problem = problem.at(coordinates)
    columns, centre = problem.columns[members], problem.slab_mean[members]
    precision = 1 / problem.slab_variance[members]
    peak = find_mode(
        problem.likelihood, problem.offset, columns, centre, precision, centre, tolerance=0.1
    )
    sd = (precision + columns**2 @ peak.curvature) ** -0.5
    effects = peak.point + DISPERSION * sd * rng.standard_normal(len(members))
    return Position.of(problem, members, effects, coordinates)


def _tune(
    teams: list[Team],
    iterations: int,
    to_come: int,
    mapper: Mapper,
    report: Report,
) -> None:
    """Short, growing rounds to reach the posterior; then equal ones, to see what mixes slowly."""
    done, length, count = 0, 4.0, 0
    while done + length <= iterations / 2:
        stretches = _round(teams, mapper, int(length), replan=True)
        for team, stretch in zip(teams, stretches, strict=True):
            team.retune([stretch])
        if count == SEARCH_ROUND:
            _search_from_chains(teams)
        done, length, count = done + int(length), length * 1.4, count + 1
        report("Tuning", done // ITERATIONS_PER_SWEEP, iterations // ITERATIONS_PER_SWEEP)

    _search_from_chains(teams)
    steady, rounds = (iterations - done) // STEADY_ROUNDS, []
    for count in range(STEADY_ROUNDS if steady else 0):
        rounds.append(_round(teams, mapper, steady, replan=True))
        done += steady
        report("Tuning", done // ITERATIONS_PER_SWEEP, iterations // ITERATIONS_PER_SWEEP)
        if count % 4 == 3:
            seen = estimates.shortfall(teams[0].problem, rounds)
            for team, own in zip(teams, zip(*rounds, strict=True), strict=True):
                team.retune(list(own), 4 * seen * len(rounds) * steady / to_come)
            rounds = []
    for team in teams:
        team.look()
        team.plan()
        team.start_survey(min(to_come, LONGEST_SURVEY_PERIOD))


def _search_from_chains(teams: list[Team]) -> None:
    """A chain may have wandered into a mode that the search missed."""
    problem, known = teams[0].problem, teams[0].modes
    if (found := add_modes(problem, known, [team.positions[0] for team in teams])) is not known:
        for team in teams:
            team.learn(found)


def _round(
    teams: list[Team],
    mapper: Mapper,
    iterations: int,
    *,
    n_records: int = 0,
    replan: bool = False,
) -> list[Stretch]:
    """One stretch of each chain. All the chains learn of the jumps that any has found."""

    def run(stop: Flags, team: Team) -> tuple[Team, Stretch]:
        team.look()
        if replan:
            team.plan()
        return team, team.advance(iterations, n_records, stop)[0]

    with stop_flag() as stop:
        results = list(mapper(partial(run, stop), teams))
    # Another process sends back a copy of its team.
    teams[:], stretches = map(list, zip(*results, strict=True))
    if replan:
        found = pair_proposals.merge({}, [team.jumps for team in teams])
        for team in teams:
            team.jumps = found
    return stretches
