"""One stretch of a Markov walk: lay out the arrays, run the compiled moves, collect the sums."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.cavi import Optimum
from pymc_sparsevb.selection.covariance import log_determinant
from pymc_sparsevb.selection.engine import Scan, Sites, fit_submodel, scan
from pymc_sparsevb.selection.hyperpriors import Scale
from pymc_sparsevb.selection.members import SPARE, empty_members
from pymc_sparsevb.selection.moves import walk
from pymc_sparsevb.selection.problem import Draws, Problem
from pymc_sparsevb.selection.rescaling import make_scales
from pymc_sparsevb.selection.state import Schedule, State, Tally, Target


@dataclass(frozen=True)
class Position:
    """A point of the posterior. An excluded column's effect is zero."""

    included: Flags
    effects: Floats
    coordinates: Floats  # of the scales

    @classmethod
    def of(
        cls, problem: Problem, members: Indices, values: Floats, coordinates: Floats
    ) -> "Position":
        position = cls(np.zeros(problem.n_columns, bool), np.zeros(problem.n_columns), coordinates)
        position.included[members], position.effects[members] = True, values
        return position

    @classmethod
    def near(cls, problem: Problem, optimum: Optimum) -> "Position":
        q, factors = optimum.approximation, optimum.factors
        members = np.flatnonzero(q.inclusion > 0.5)
        return cls.of(
            problem,
            members,
            q.mean[members],
            np.empty(0) if factors is None else factors.coordinates,
        )


@dataclass(frozen=True)
class Stretch:
    """Where a walker ended, and its averages on the way there (see `State` and `Tally`)."""

    end: Position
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
    start: Position,
    rng: np.random.Generator,
    *,
    iterations: int,
    n_records: int,
    stop: Flags,
) -> Stretch:
    """Walk for `iterations`, recording `n_records` (no more than that) evenly spaced states."""
    scales = make_scales(problem, start.coordinates, n_records)
    pooled, pool_prior = _pool(problem)
    # The walk changes these arrays with the scales, so they must be its own.
    problem, sites = problem.at(start.coordinates), _sites_at(problem, sites, start)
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
    state = _lay_out(problem, sites, schedule, start)
    n_loose = len(schedule.loose_columns)
    held = _empty_state(start, np.empty(problem.n_rows), n_loose + SPARE, root_rows=1)
    room = (n_records + 1) * (len(state.members.indices) + n_loose)
    tally = Tally(
        effect_sums=np.zeros((3, problem.n_columns)),
        hyper_sums=np.zeros((2, len(problem.scales) + 1)),
        ends=np.zeros(n_records + 1, np.intp),
        record_columns=np.empty(room, np.intp),
        record_effects=np.empty(room),
    )
    walk(target, schedule, state, no_sites, held, scales, tally, iterations, stop, rng)

    used = slice(tally.ends[-1])
    draw = np.repeat(np.arange(n_records), np.diff(tally.ends))
    coordinates = start.coordinates if scales is None else scales.coordinates
    recorded = np.empty((n_records, 0)) if scales is None else scales.records[:-1]
    return Stretch(
        end=Position(state.included, state.effects, coordinates),
        hyper_moments=tally.hyper_sums / iterations,
        effect_moments=tally.effect_sums / iterations,
        row_moments=state.row_sums / iterations,
        acceptance=np.array([state.acceptance, held.acceptance]),
        n_records=n_records,
        records=Draws(
            draw, tally.record_columns[used].copy(), tally.record_effects[used].copy(), recorded
        ),
    )


def scan_position(problem: Problem, sites: Sites, loose: Flags, position: Position) -> Scan:
    """Every column's prospects under the sites, given the loose columns' effects."""
    problem, sites = (
        problem.at(position.coordinates, _pool_odds(problem, position)),
        _sites_at(problem, sites, position),
    )
    members, base = _split(problem, loose, position)
    result = scan(problem, sites, members, base)
    # A loose column is scored as if it were out, so its own part comes out of the base.
    held = np.flatnonzero(position.included & loose)
    from_data = result.pivots[held] - 1 / problem.slab_variance[held]
    result.scores[held] += from_data * position.effects[held]
    return result


def standing(problem: Problem, sites: Sites, loose: Flags, position: Position) -> Floats:
    """A position's log-likelihood, and roughly its model's log posterior probability."""
    pooled, pool_prior = _pool(problem)
    prior = pool_prior[(position.included & pooled).sum()]
    prior += sum(map(Scale.log_prior, problem.scales, position.coordinates))
    problem, sites = problem.at(position.coordinates), _sites_at(problem, sites, position)
    members, base = _split(problem, loose, position)
    predictor = base + position.effects[members] @ problem.columns[members]
    log_likelihood = problem.likelihood.expand(predictor)[0] + problem.likelihood.constants.sum()
    volume = log_determinant(fit_submodel(problem, sites, members, base).root) / 2
    log_odds = problem.prior_log_odds + problem.boosts
    prior += log_odds[position.included & problem.selectable & problem.leads].sum()
    prior -= np.log(problem.slab_variance[members]).sum() / 2
    return np.array([log_likelihood, log_likelihood + volume + prior])


def _sites_at(problem: Problem, sites: Sites, position: Position) -> Sites:
    return (
        sites.over(problem.variance_factors(position.coordinates)[-1]) if problem.scales else sites
    )


def _pool(problem: Problem) -> tuple[Flags, Floats]:
    """As in `Target`."""
    if (pool := problem.pool) is None:
        return np.zeros(problem.n_columns, bool), np.zeros(1)
    pooled = pool.members & problem.leads
    return pooled, pool.log_prior - np.arange(pool.size + 1) * problem.prior_log_odds[
        pooled.argmax()
    ]


def _pool_odds(problem: Problem, position: Position) -> Floats | None:
    """The prior log odds of each column's indicator, given the others of the pool."""
    if (pool := problem.pool) is None:
        return None
    others = (position.included & pool.members & problem.leads).sum() - position.included[
        problem.lead_of
    ]
    return np.diff(pool.log_prior)[np.clip(others, 0, pool.size - 1)]


def _split(problem: Problem, loose: Flags, position: Position) -> tuple[Indices, Floats]:
    """The members, and the rest of the predictor."""
    held = np.flatnonzero(position.included & loose)
    base = problem.offset + position.effects[held] @ problem.columns[held]
    return np.flatnonzero(position.included & ~loose), base


def _lay_out(problem: Problem, sites: Sites, schedule: Schedule, position: Position) -> State:
    loose, largest = schedule.loose, int(np.diff(schedule.starts).max(initial=1))
    indices, base = _split(problem, loose, position)
    submodel, count = fit_submodel(problem, sites, indices, base), len(indices)
    # A posterior's size varies like a Poisson count, so only a walker in warm-up fills this.
    room = min(2 * count + 55 * min(largest, 4), int((~loose).sum())) + largest + SPARE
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
