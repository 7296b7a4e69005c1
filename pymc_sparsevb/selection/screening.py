"""Fit a large design through a shortlist of its columns.

One matrix product scores every column against the fit so far. The promising ones join the
shortlist, until no other would enter the model or replace a column in it.

Faint columns add up, so the chains can't simply leave them out. They are given column j with the
probability share_j = min(1, prospect_j / FAINT), and its prior odds are divided by share_j. A
sample then stands in for them all. Afterwards every column is scored again at states of the chains.
That gives the faint ones their estimates, and repeats the run if one was underrated.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.columns import Columns
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.linear.newton import fit_members
from pymc_sparsevb.selection.linear.sites import sites_at
from pymc_sparsevb.selection.linear.sweep import Scan, scan_at
from pymc_sparsevb.selection.mcmc.convergence import among_all_columns
from pymc_sparsevb.selection.mcmc.estimates import with_unseen_visit
from pymc_sparsevb.selection.mcmc.run import ChainFit
from pymc_sparsevb.selection.mcmc.until_precise import sample_until_precise
from pymc_sparsevb.selection.modes.finalists import find_finalists
from pymc_sparsevb.selection.modes.search import PosteriorMode, find_modes
from pymc_sparsevb.selection.problem.copies import average_copies
from pymc_sparsevb.selection.problem.posterior import (
    EffectMoments,
    Marginals,
    Position,
    StandardErrors,
)
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.variational.optimise import mean_field_steps
from pymc_sparsevb.selection.variational.state import Optimum, Shortlist

FAINT = 0.005  # an inclusion probability; a likelier column is always given to the chains
# A column was underrated if it turns out this many times likelier than its share allowed for.
UNDERRATED = 6
# Some always are, by chance. Together they may hold this much, plus this share of the faint ones'
# sum.
UNDERRATED_TOTAL, UNDERRATED_SHARE = 0.03, 0.1
MOST_RUNS = 4  # after which the fit says that it didn't converge
PROMISING_LOG_ODDS = -1.0  # the shortlist grows while a column outside it has better odds
# A handful, for the first shortlist and for the stand-ins, is as many columns as have this many
# entries in all. But it is no fewer than the least, nor more than one in so many of the design's.
HANDY_ENTRIES, FEWEST_COLUMNS, ONE_IN = 500_000, 24, 16
MOST_SCAN_ENTRIES = 30_000_000  # included columns times all columns; more would fill the memory


def can_screen(problem: Problem) -> bool:
    is_plain = not problem.groups.wide and problem.model_prior.parentage is None
    return isinstance(problem.columns, Columns) and is_plain


def screened_steps(problem: Problem, first: Position, report: Report) -> Iterator[Optimum]:
    """The mean-field optimum on ever longer shortlists, with w = 0 for the other columns."""
    chosen, log_scales = np.flatnonzero(first.included), first.log_scales
    start = fit_members(problem.at(log_scales), chosen).point
    log_odds = _prospects(scan_at(problem, Position.of(problem, chosen, start, log_scales)))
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
        here = scan_at(problem, optimum.position(problem, chosen))
        log_odds = _prospects(here)
        left_out = ~np.isin(np.arange(problem.n_columns), chosen)
        done = log_odds[left_out].max() < PROMISING_LOG_ODDS
        yield replace(
            optimum,
            bounds=optimum.bounds + problem.model_prior.log_prior_of_excluding(left_out),
            converged=bool(done and optimum.converged),
            shortlist=Shortlist(chosen, here, expit(log_odds)),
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
    problem: Problem, shortlist: Shortlist, start: Position, rng: np.random.Generator
) -> list[PosteriorMode]:
    """`find_modes` among the finalists of one search of all the columns."""
    chosen = find_finalists(shortlist.scan, rng)
    modes = find_modes(problem.restrict(chosen), start.restrict(chosen), rng)
    return [replace(mode, position=mode.position.widen(problem, chosen)) for mode in modes]


def sample_screened(
    problem: Problem,
    shortlist: Shortlist,
    modes: list[PosteriorMode],
    chains: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> ChainFit:
    """`sample_until_precise` on the columns that matter, and on stand-ins for the others."""
    in_a_mode = np.any([mode.position.included for mode in modes], axis=0)
    prospects = np.where(in_a_mode, 1.0, shortlist.probabilities)
    for _ in range(MOST_RUNS):
        shares = np.clip(prospects / FAINT, min(_handful(problem) / problem.n_columns, 1), 1)
        chosen = _sample(shares, rng)
        short = problem.restrict(chosen)
        raised = replace(short.model_prior, extra_log_odds=-np.log(shares[chosen]))
        short = replace(short, model_prior=raised)
        near = [replace(mode, position=mode.position.restrict(chosen)) for mode in modes]
        fit = sample_until_precise(short, near, chains, draws, rng, mapper, report)
        report("Checking the other columns", 0, None)
        scores = _score_all(problem, chosen, short, fit)
        if (is_sound := _bears_out(scores.prospects, shares)) or fit.complaint:
            break
        prospects = np.maximum(prospects, scores.prospects)
    if not (is_sound or fit.complaint):
        fit = replace(fit, complaint="Its shortlist kept missing likely columns")
    return _widen_fit(problem, fit, scores, chosen, shares)


@dataclass(frozen=True)
class _Scores:
    """Every column's estimates from scans alone, averaged over some states of the chains."""

    marginals: Marginals
    inclusion_errors: Floats
    prospects: Floats  # the probability of being in, beside the others or in place of one


def _bears_out(prospects: Floats, shares: Floats) -> bool:
    """Whether the columns that were taken for faint still look so, after the run."""
    faint = prospects[shares < 1]
    underrated = faint[faint > UNDERRATED * FAINT * shares[shares < 1]]
    return bool(
        faint.max(initial=0) < UNDERRATED * FAINT
        and underrated.sum() < UNDERRATED_TOTAL + UNDERRATED_SHARE * faint.sum()
    )


def _widen_fit(
    problem: Problem, fit: ChainFit, scores: _Scores, chosen: Indices, shares: Floats
) -> ChainFit:
    """The chains' own estimates for the columns that they were sure to get, and else the scans'."""
    is_sure, own, scanned = shares[chosen] == 1, fit.marginals, scores.marginals

    def merged(of_scans: Floats, of_chains: Floats) -> Floats:
        values = of_scans.copy()
        values[chosen[is_sure]] = of_chains[is_sure]
        return values

    # A few states tell the faint columns apart, but the whole run knows their total better.
    stand_ins = chosen[~is_sure]
    faint = scanned.inclusion[stand_ins]
    expected, found = (faint / (shares[stand_ins] + faint)).sum(), own.inclusion[~is_sure].sum()
    inclusion = np.minimum(scanned.inclusion * (found + FAINT) / (expected + FAINT), 1)
    marginals = Marginals(
        merged(inclusion, own.inclusion),
        merged(scanned.mean_if_included, own.mean_if_included),
        merged(scanned.variance_if_included, own.variance_if_included),
    )
    of_inclusion = with_unseen_visit(problem, scores.inclusion_errors, fit.iterations)
    errors = StandardErrors(
        merged(of_inclusion, fit.errors.inclusion),
        merged(np.zeros(problem.n_columns), fit.errors.mean),
        merged(np.zeros(problem.n_columns), fit.errors.sd),
    )
    marginals, errors = average_copies(problem, marginals, errors)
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
        shares=shares,
    )


def _sample(shares: Floats, rng: np.random.Generator) -> Indices:
    """Each column with its share as probability, and evenly spread over the shares' sizes."""
    order = np.argsort(shares, kind="stable")
    counts = np.floor(np.append(0, shares[order].cumsum()) + rng.random())
    return np.sort(order[(np.diff(counts) > 0) | (shares[order] == 1)])


def _score_all(problem: Problem, chosen: Indices, short: Problem, fit: ChainFit) -> _Scores:
    mean = fit.marginals.inclusion * fit.marginals.mean_if_included
    typical = np.mean([end.log_scales for end in fit.ends], axis=0)
    sites = sites_at(problem.with_parameters(typical), short.offset + mean @ short.columns)
    # A scan is a pass over the whole design, so states that are much alike share one.
    scans: dict[bytes, tuple[EffectMoments, Floats]] = {}
    states = []
    for end in fit.ends:
        key = end.included.tobytes() + end.log_scales.round(1).tobytes()
        if key not in scans:
            here = scan_at(problem, end.widen(problem, chosen), sites.at(problem, end.log_scales))
            scans[key] = here.inclusion_moments(), expit(_prospects(here))
        states.append(scans[key])
    moments, prospects = zip(*states, strict=True)
    inclusion, first, second = np.mean(moments, axis=0)
    mean = first / inclusion
    variance = np.maximum(second / inclusion - mean**2, 0.0)
    return _Scores(
        Marginals(inclusion * (problem.model_prior.inclusion > 0), mean, variance),
        np.std([each.inclusion for each in moments], axis=0) / np.sqrt(len(moments) - 1),
        np.mean(prospects, axis=0),
    )


def _prospects(scan: Scan) -> Floats:
    """Each column's log odds of being in: beside the included ones, or in place of one of them."""
    log_odds = np.sign(scan.pivots) * scan.flip_log_odds
    outside = np.flatnonzero(scan.pivots > 0)
    for member, row in zip(scan.submodel.members, scan.member_rows(), strict=True):
        swaps = scan.pair_log_odds(member, outside, row[outside])
        swaps += min(log_odds[member], 0.0)  # any column could replace a faint one
        log_odds[outside] = np.maximum(log_odds[outside], swaps)
    return log_odds


def _handful(problem: Problem) -> int:
    return max(FEWEST_COLUMNS, min(HANDY_ENTRIES // problem.n_rows, problem.n_columns // ONE_IN))
