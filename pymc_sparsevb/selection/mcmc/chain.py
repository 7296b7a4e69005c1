"""One stretch of a Markov walk: lay out the arrays, run the compiled moves, collect the sums."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.linear.sweep import Scan, Sites, fit_submodel, scan
from pymc_sparsevb.selection.linear.updates import SPARE, empty_members
from pymc_sparsevb.selection.mcmc.kernel.loop import walk
from pymc_sparsevb.selection.mcmc.kernel.scale_moves import make_scales
from pymc_sparsevb.selection.mcmc.kernel.state import (
    Crossings,
    Schedule,
    State,
    Survey,
    Tally,
    Target,
)
from pymc_sparsevb.selection.mcmc.rao_blackwell import estimate_inclusion
from pymc_sparsevb.selection.problem.posterior import Draws, Position
from pymc_sparsevb.selection.problem.regression import Problem


@dataclass(frozen=True)
class Stretch:
    """Where a walker ended, and its averages on the way there (see `State` and `Tally`).

    `inclusion` is the survey's estimate of the probabilities. The records' log densities are
    without the prior, and without the likelihood's constants.
    """

    end: Position
    iterations: int
    inclusion: Floats
    effect_moments: Floats
    hyper_moments: Floats
    row_moments: Floats
    acceptance: Floats
    n_records: int
    records: Draws


def advance(
    problem: Problem,
    sites: Sites,
    schedule: Schedule,
    crossings: Crossings,
    survey: Survey,
    start: Position,
    rng: np.random.Generator,
    *,
    iterations: int,
    n_records: int,
    stop: Flags,
) -> Stretch:
    """Walk for `iterations`, recording `n_records` (no more than that) evenly spaced states."""
    scales = make_scales(problem, start.coordinates, n_records)
    pooled, pool_prior = problem.pooled, problem.pool_prior
    # The walk changes these arrays with the scales, so they must be its own.
    problem, sites = problem.at(start.coordinates), sites.at(problem, start.coordinates)
    precision = 1 / problem.slab_variance
    target = Target(
        problem.columns,
        problem.likelihood.rows,
        problem.likelihood.is_quadratic,
        precision,
        precision * problem.slab_mean,
        problem.entry_log_odds,
        sites.weights,
        sites.shifts,
        sites.squared_norms,
        pooled,
        pool_prior,
    )
    flat = np.zeros(problem.n_rows)
    no_sites = target._replace(is_exact=False, weights=flat, shifts=flat)
    state = _lay_out(problem, sites, schedule, start, int(np.diff(crossings.starts).max(initial=0)))
    n_loose = len(schedule.loose_columns)
    held = _empty_state(start, np.empty(problem.n_rows), n_loose + SPARE, root_rows=1)
    room = (n_records + 1) * (len(state.members.indices) + n_loose)
    tally = Tally(
        effect_sums=np.zeros((3, problem.n_columns)),
        hyper_sums=np.zeros((2, len(problem.scales) + 1)),
        rare_sums=np.zeros(len(survey.leads)),
        log_likelihoods=np.empty(n_records + 1),
        ends=np.zeros(n_records + 1, np.intp),
        record_columns=np.empty(room, np.intp),
        record_effects=np.empty(room),
    )
    walk(
        target,
        schedule,
        state,
        no_sites,
        held,
        scales,
        crossings,
        survey,
        tally,
        iterations,
        stop,
        rng,
    )

    used = slice(tally.ends[-1])
    draw = np.repeat(np.arange(n_records), np.diff(tally.ends))
    coordinates = start.coordinates if scales is None else scales.coordinates
    recorded = np.empty((n_records, 0)) if scales is None else scales.records[:-1]
    return Stretch(
        end=Position(state.included, state.effects, coordinates),
        iterations=iterations,
        inclusion=estimate_inclusion(
            problem, survey, tally.effect_sums[0] / iterations, tally.rare_sums / iterations
        ),
        hyper_moments=tally.hyper_sums / iterations,
        effect_moments=tally.effect_sums / iterations,
        row_moments=state.row_sums / iterations,
        acceptance=np.array([state.acceptance, held.acceptance]),
        n_records=n_records,
        records=Draws(
            draw,
            tally.record_columns[used].copy(),
            tally.record_effects[used].copy(),
            recorded,
            tally.log_likelihoods[:-1],
        ),
    )


def scan_position(problem: Problem, sites: Sites, loose: Flags, position: Position) -> Scan:
    """Every column's prospects under the sites, given the loose columns' effects."""
    problem, sites = (
        problem.at(position.coordinates, problem.pool_log_odds(position.included)),
        sites.at(problem, position.coordinates),
    )
    members, base = _split(problem, loose, position)
    result = scan(problem, sites, members, base)
    # A loose column is scored as if it were out, so its own part comes out of the base.
    held = np.flatnonzero(position.included & loose)
    from_data = result.pivots[held] - 1 / problem.slab_variance[held]
    result.scores[held] += from_data * position.effects[held]
    return result


def _split(problem: Problem, loose: Flags, position: Position) -> tuple[Indices, Floats]:
    """The members, and the rest of the predictor."""
    held = np.flatnonzero(position.included & loose)
    base = problem.offset + position.effects[held] @ problem.columns[held]
    return np.flatnonzero(position.included & ~loose), base


def _lay_out(
    problem: Problem, sites: Sites, schedule: Schedule, position: Position, longest_crossing: int
) -> State:
    loose, largest = schedule.loose, int(np.diff(schedule.starts).max(initial=1))
    indices, base = _split(problem, loose, position)
    submodel, count = fit_submodel(problem, sites, indices, base), len(indices)
    # A posterior's size varies like a Poisson count, so only a walker in warm-up fills this.
    room = min(2 * count + 55 * min(largest, 4), int((~loose).sum())) + largest + SPARE
    room += 2 * longest_crossing
    state = _empty_state(position, base, room, root_rows=room)
    for members in (state.members, state.accepted):
        members.size[0] = count
        members.indices[:count], members.effects[:count] = indices, position.effects[indices]
        members.mean[:count], members.root[:count, :count] = submodel.mean, submodel.root
    return state


def _empty_state(position: Position, base: Floats, room: int, *, root_rows: int) -> State:
    return State(
        included=position.included.copy(),
        effects=position.effects.copy(),
        base=base,
        members=empty_members(room, root_rows),
        accepted=empty_members(room, root_rows),
        row_work=np.empty((2, len(base))),
        member_work=np.empty((4, room)),
        acceptance=np.zeros(2),
        row_sums=np.zeros((4, len(base))),
    )
