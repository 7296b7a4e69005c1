"""Fit a large design through a shortlist of its columns.

One matrix product scores every column against the fit so far. The promising ones join the
shortlist, until no other would enter or replace a member.

Faint columns add up, so the walk can't simply leave them out. It takes column j with probability
share_j = min(1, chance_j / FAINT), and divides its prior odds by share_j: a sample then stands in
for them all. Afterwards every column is scored again at states of the walk. That gives the faint
ones their estimates, and repeats the walk if one was underrated.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.columns import Columns
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.linear.newton import fit_members
from pymc_sparsevb.selection.linear.sweep import Scan, sites_at
from pymc_sparsevb.selection.mcmc.chain import scan_position
from pymc_sparsevb.selection.mcmc.convergence import WalkFit, among_all_columns
from pymc_sparsevb.selection.mcmc.estimates import with_unseen_visit
from pymc_sparsevb.selection.mcmc.until_precise import calibrate
from pymc_sparsevb.selection.modes.candidates import find_finalists, scan_at
from pymc_sparsevb.selection.modes.search import PosteriorMode, find_modes
from pymc_sparsevb.selection.problem.copies import average_copies
from pymc_sparsevb.selection.problem.posterior import Marginals, Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.variational.optimise import mean_field_steps
from pymc_sparsevb.selection.variational.state import Optimum, Shortlist

FAINT = 0.005
UNDERRATED = 6  # times the chance that a column's share allowed for
PROMISING_LOG_ODDS = -1.0
FEWEST_COLUMNS, HANDY_ENTRIES = 24, 500_000  # for the first shortlist, and for the stand-ins
MOST_SCAN_ENTRIES = 30_000_000
MOST_WALKS = 4


def can_screen(problem: Problem) -> bool:
    return isinstance(problem.columns, Columns) and not problem.units


def screened_steps(problem: Problem, first: Position, report: Report) -> Iterator[Optimum]:
    """The mean-field optimum on ever longer shortlists, with w = 0 for the other columns."""
    chosen, coordinates = np.flatnonzero(first.included), first.coordinates
    start = fit_members(problem.at(coordinates), chosen).point
    log_odds = _prospects(scan_at(problem, Position.of(problem, chosen, start, coordinates)))
    while True:
        count = max(_handful(problem), len(chosen))
        log_odds[chosen] = -np.inf
        chosen = np.union1d(chosen, np.argsort(-log_odds)[:count])
        report("Screening", len(chosen), None)
        steps = mean_field_steps(problem.restrict(chosen), first.restrict(chosen), report)
        (optimum,) = deque(steps, maxlen=1)
        n_members = (optimum.approximation.inclusion > 0.5).sum()
        if 2 * len(chosen) > problem.n_columns or n_members * problem.n_columns > MOST_SCAN_ENTRIES:
            # So much matters that screening saves nothing.
            yield from mean_field_steps(problem.dense(), first, report)
            return
        optimum = replace(optimum, shortlist=Shortlist(chosen, np.empty(0)))
        log_odds = _prospects(scan_at(problem, optimum.position(problem)))
        done = np.delete(log_odds, chosen).max() < PROMISING_LOG_ODDS
        yield replace(
            optimum,
            bounds=optimum.bounds + _log_prior_of_the_rest(problem, chosen),
            converged=bool(done and optimum.converged),
            shortlist=Shortlist(chosen, expit(log_odds)),
        )
        if done:
            return


def widen(problem: Problem, optimum: Optimum) -> Marginals:
    """The optimum's marginals for all the columns."""
    q = optimum.approximation
    if optimum.shortlist is None:
        return q.marginals
    table = np.array([np.zeros(problem.n_columns), problem.slab_mean, problem.slab_variance])
    table[:, optimum.shortlist.chosen] = q.inclusion, q.mean, q.variance
    return Marginals(*table)


def screened_modes(
    problem: Problem, start: Position, rng: np.random.Generator
) -> list[PosteriorMode]:
    """`find_modes` among the finalists of one search of all the columns."""
    chosen = find_finalists(scan_at(problem, start), rng)
    modes = find_modes(problem.restrict(chosen), start.restrict(chosen), rng)
    return [replace(mode, position=mode.position.widen(problem, chosen)) for mode in modes]


def calibrate_screened(
    problem: Problem,
    shortlist: Shortlist,
    modes: list[PosteriorMode],
    chains: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> WalkFit:
    """`calibrate` on the columns that matter, and on stand-ins for the others."""
    in_a_mode = np.any([mode.position.included for mode in modes], axis=0)
    chances = np.where(in_a_mode, 1.0, shortlist.chances)
    for _ in range(MOST_WALKS):
        shares = np.clip(chances / FAINT, min(_handful(problem) / problem.n_columns, 1), 1)
        chosen = _sample(shares, rng)
        short = replace(problem.restrict(chosen), boosts=-np.log(shares[chosen]))
        near = [replace(mode, position=mode.position.restrict(chosen)) for mode in modes]
        fit = calibrate(short, near, chains, draws, rng, mapper, report)
        report("Checking the other columns", 0, None)
        table, errors, seen = _score_all(problem, chosen, short, fit)
        faint = shares < 1
        underrated = faint & (seen > UNDERRATED * FAINT * shares)
        sound = seen[faint].max(initial=0) < UNDERRATED * FAINT
        sound &= seen[underrated].sum() < 0.03 + 0.1 * seen[faint].sum()
        if sound or fit.complaint:
            break
        chances = np.maximum(chances, seen)

    # A few states tell the faint columns apart, but the whole walk knows their total better.
    sure, stand_ins = ~faint[chosen], chosen[faint[chosen]]
    scored = (table[0, stand_ins] / (shares[stand_ins] + table[0, stand_ins])).sum()
    walked = fit.marginals.inclusion[~sure].sum()
    table[0] = np.minimum(table[0] * (walked + FAINT) / (scored + FAINT), 1)
    own = fit.marginals
    table[:, chosen[sure]] = np.array(
        [own.inclusion, own.mean_if_included, own.variance_if_included]
    )[:, sure]
    errors[0] = with_unseen_visit(problem, errors[0], fit.iterations)
    errors[:, chosen[sure]] = fit.errors[:, sure]
    marginals, errors = average_copies(problem, Marginals(*table), errors)
    r_hat, ess = among_all_columns(
        problem, chosen, np.array([fit.diagnostics.r_hat, fit.diagnostics.ess])
    )
    return replace(
        fit,
        marginals=marginals,
        draws=replace(fit.draws, column=chosen[fit.draws.column]),
        errors=errors,
        diagnostics=replace(fit.diagnostics, r_hat=r_hat, ess=ess),
        moves=[*fit.moves, f"a shortlist of {len(chosen)} columns"],
        complaint=fit.complaint or ("" if sound else "Its shortlist kept missing likely columns"),
        shares=shares,
    )


def _sample(shares: Floats, rng: np.random.Generator) -> Indices:
    """Each column with its share as probability, and evenly spread over the shares' sizes."""
    order = np.argsort(shares, kind="stable")
    counts = np.floor(np.append(0, shares[order].cumsum()) + rng.random())
    return np.sort(order[(np.diff(counts) > 0) | (shares[order] == 1)])


def _score_all(
    problem: Problem, chosen: Indices, short: Problem, fit: WalkFit
) -> tuple[Floats, Floats, Floats]:
    """Averaged over some states of the walk: the marginals, their errors, and the prospects."""
    mean = fit.marginals.inclusion * fit.marginals.mean_if_included
    sites, no_loose = (
        sites_at(problem, short.offset + mean @ short.columns),
        np.zeros(problem.n_columns, bool),
    )
    scored: dict[bytes, Floats] = {}
    states = []
    for end in fit.ends:
        key = end.included.tobytes() + end.coordinates.round(1).tobytes()
        if key not in scored:
            scan = scan_position(problem, sites, no_loose, end.widen(problem, chosen))
            scored[key] = np.vstack([scan.inclusion_moments(), expit(_prospects(scan))])
        states.append(scored[key])
    inclusion, first, second, prospects = np.mean(states, axis=0)
    mean, errors = first / inclusion, np.zeros((3, problem.n_columns))
    errors[0] = np.std([state[0] for state in states], axis=0) / np.sqrt(len(states) - 1)
    variance = np.maximum(second / inclusion - mean**2, 0.0)
    return np.array([inclusion * (problem.prior_inclusion > 0), mean, variance]), errors, prospects


def _prospects(scan: Scan) -> Floats:
    """Each column's log odds of being in: beside the members, or in place of one of them."""
    log_odds = np.sign(scan.pivots) * scan.flip_log_odds
    outside = np.flatnonzero(scan.pivots > 0)
    for member, row in zip(scan.submodel.members, scan.member_rows(), strict=True):
        swaps = scan.pair_log_odds(member, outside, row[outside])
        swaps += min(log_odds[member], 0.0)  # any column could replace a faint one
        log_odds[outside] = np.maximum(log_odds[outside], swaps)
    return log_odds


def _handful(problem: Problem) -> int:
    return max(FEWEST_COLUMNS, min(HANDY_ENTRIES // problem.n_rows, problem.n_columns // 16))


def _log_prior_of_the_rest(problem: Problem, chosen: Indices) -> float:
    """A pool's prior counts all of its indicators already."""
    own = problem.prior_inclusion * (True if problem.pool is None else ~problem.pool.members)
    return float(np.log1p(-np.delete(own, chosen)).sum())
