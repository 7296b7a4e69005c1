"""Exact MCMC: independent chains of the moves of moves.py, which are fixed after tuning."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.selection import estimates, jumps
from pymc_sparsevb.selection.estimates import WalkFit
from pymc_sparsevb.selection.mode import find_mode
from pymc_sparsevb.selection.problem import Problem, Report
from pymc_sparsevb.selection.team import Team, scanned_moments, stop_flag
from pymc_sparsevb.selection.walker import Position, Stretch

# An iteration proposes only the likelier flips, so it takes several to make a sweep.
ITERATIONS_PER_SWEEP = 4
STEADY_ROUNDS = 8


def sample_chains(
    problem: Problem,
    coordinates: Floats,
    chains: int,
    tune: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Callable[..., Iterable],
    report: Report,
) -> WalkFit:
    """The draws come chain by chain. After Ctrl-C, each chain has the same, smaller number."""
    generators = rng.spawn(chains)
    teams = list(
        mapper(lambda g: Team(problem, [_dispersed_start(problem, coordinates, g)], g), generators)
    )
    _tune(teams, tune * ITERATIONS_PER_SWEEP, draws * ITERATIONS_PER_SWEEP, mapper, report)

    # Rounds are also the batches from which the Monte Carlo errors come.
    each = -(-draws // int(np.clip(draws // 125, 8, 32)))
    rounds: list[list[Stretch]] = []
    try:
        while len(rounds) * each < draws:
            rounds.append(_round(teams, mapper, each * ITERATIONS_PER_SWEEP, n_records=each))
            report("Sampling", min(len(rounds) * each, draws), draws)
    except KeyboardInterrupt:
        if not rounds:
            raise

    stretches = [stretch for chain in zip(*rounds, strict=True) for stretch in chain]
    recorded, kept = len(rounds) * each, min(len(rounds) * each, draws)
    iterations = chains * recorded * ITERATIONS_PER_SWEEP
    chosen = (recorded * np.arange(chains)[:, None] + np.arange(kept)).ravel()
    return WalkFit(
        marginals=estimates.smooth(problem, stretches, scanned_moments(teams), iterations),
        draws=estimates.pick_records(stretches, chosen),
        n_draws=len(chosen),
        errors=estimates.monte_carlo_errors(problem, stretches),
        moves=teams[0].moves,
        iterations=iterations,
        finished=kept == draws,
        ends=[stretch.end for stretch in rounds[-1]],
    )


def _dispersed_start(problem: Problem, coordinates: Floats, rng: np.random.Generator) -> Position:
    """A model from the prior, with effects scattered twice as widely as its posterior's."""
    scattered = zip(problem.scales, coordinates + rng.normal(0, 0.3, len(coordinates)), strict=True)
    coordinates = np.array([np.clip(u, scale.grid[0], scale.grid[-1]) for scale, u in scattered])
    chances = problem.prior_inclusion
    if problem.pool is not None:
        # A vague prior would start with half of very many columns.
        most = max(problem.n_rows / 8 / problem.pool.size, problem.pool.lower)
        chances = np.where(problem.pool.members, np.minimum(chances, most), chances)
    members = problem.switch_on((rng.random(problem.n_columns) < chances) | problem.anchors)
    problem = problem.at(coordinates)
    columns, centre = problem.columns[members], problem.slab_mean[members]
    precision = 1 / problem.slab_variance[members]
    mode = find_mode(
        problem.likelihood, problem.offset, columns, centre, precision, centre, tolerance=0.1
    )
    sd = (precision + columns**2 @ mode.curvature) ** -0.5
    return Position.of(
        problem, members, mode.point + 2 * sd * rng.standard_normal(len(members)), coordinates
    )


def _tune(
    teams: list[Team],
    iterations: int,
    to_come: int,
    mapper: Callable[..., Iterable],
    report: Report,
) -> None:
    """Short, growing rounds to reach the posterior; then equal ones, to see what mixes slowly."""
    done, length, count = 0, 4.0, 0
    while done + length <= iterations / 2:
        stretches = _round(teams, mapper, int(length), replan=True, probe=count in (4, 9))
        for team, stretch in zip(teams, stretches, strict=True):
            team.retune([stretch])
        done, length, count = done + int(length), length * 1.4, count + 1
        report("Tuning", done // ITERATIONS_PER_SWEEP, iterations // ITERATIONS_PER_SWEEP)

    steady, rounds = (iterations - done) // STEADY_ROUNDS, []
    for count in range(STEADY_ROUNDS if steady else 0):
        rounds.append(_round(teams, mapper, steady, replan=True, probe=count == 0))
        done += steady
        report("Tuning", done // ITERATIONS_PER_SWEEP, iterations // ITERATIONS_PER_SWEEP)
        if count % 4 == 3:
            seen = estimates.shortfall(
                teams[0].problem, [stretch for chains in rounds for stretch in chains]
            )
            for team, own in zip(teams, zip(*rounds, strict=True), strict=True):
                team.retune(list(own), 4 * seen * len(rounds) * steady / to_come)
            rounds = []
    for team in teams:
        team.look(probe=not steady)
        team.plan()


def _round(
    teams: list[Team],
    mapper: Callable[..., Iterable],
    iterations: int,
    *,
    n_records: int = 0,
    replan: bool = False,
    probe: bool = False,
) -> list[Stretch]:
    """One stretch of each chain. All the chains learn of the jumps that any has found."""

    def run(stop: Flags, team: Team) -> tuple[Team, Stretch]:
        team.look(probe=probe)
        if replan:
            team.plan()
        return team, team.advance(iterations, n_records, stop)[0]

    with stop_flag() as stop:
        results = list(mapper(partial(run, stop), teams))
    # Another process sends back a copy of its team.
    teams[:], stretches = map(list, zip(*results, strict=True))
    if replan:
        found = jumps.merge({}, [team.jumps for team in teams])
        for team in teams:
            team.jumps = found
    return stretches
