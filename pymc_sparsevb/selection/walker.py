"""One stretch of a Markov walk: lay out the arrays, run the compiled moves, collect the sums."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.covariance import log_determinant
from pymc_sparsevb.selection.engine import Scan, Sites, fit_submodel, scan
from pymc_sparsevb.selection.members import empty_members
from pymc_sparsevb.selection.moves import (
    SPARE_MEMBERS,
    Schedule,
    State,
    Tally,
    Target,
    walk,
)
from pymc_sparsevb.selection.problem import Draws, Problem


@dataclass(frozen=True)
class Position:
    """A point of the posterior. An excluded column's effect is zero."""

    included: Flags
    effects: Floats

    @classmethod
    def of(cls, problem: Problem, members: Indices, values: Floats) -> "Position":
        position = cls(np.zeros(problem.n_columns, bool), np.zeros(problem.n_columns))
        position.included[members], position.effects[members] = True, values
        return position


@dataclass(frozen=True)
class Stretch:
    """Where a walker ended, and its averages on the way there (see `State` and `Tally`)."""

    end: Position
    effect_moments: Floats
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
    precision = 1 / problem.slab_variance
    target = Target(
        problem.columns,
        problem.likelihood.rows.signs,
        problem.likelihood.rows.spline,
        precision,
        precision * problem.slab_mean,
        problem.entry_log_odds,
        sites.weights,
        sites.shifts,
        sites.squared_norms,
    )
    no_sites = target._replace(weights=np.zeros(problem.n_rows), shifts=np.zeros(problem.n_rows))
    state = _lay_out(problem, sites, schedule.loose, start)
    n_loose = len(schedule.loose_columns)
    held = _empty_state(start, np.empty(problem.n_rows), n_loose + SPARE_MEMBERS, root_rows=1)
    room = (n_records + 1) * (len(state.members.indices) + n_loose)
    tally = Tally(
        effect_sums=np.zeros((3, problem.n_columns)),
        ends=np.zeros(n_records + 1, np.intp),
        record_columns=np.empty(room, np.intp),
        record_effects=np.empty(room),
    )
    walk(target, schedule, state, no_sites, held, tally, iterations, stop, rng)

    used = slice(tally.ends[-1])
    draw = np.repeat(np.arange(n_records), np.diff(tally.ends))
    return Stretch(
        end=Position(state.included, state.effects),
        effect_moments=tally.effect_sums / iterations,
        row_moments=state.row_sums / iterations,
        acceptance=np.array([state.acceptance, held.acceptance]),
        n_records=n_records,
        records=Draws(draw, tally.record_columns[used].copy(), tally.record_effects[used].copy()),
    )


def scan_position(problem: Problem, sites: Sites, loose: Flags, position: Position) -> Scan:
    """Every column's prospects under the sites, given the loose columns' effects."""
    members, base = _split(problem, loose, position)
    result = scan(problem, sites, members, base)
    # A loose column is scored as if it were out, so its own part comes out of the base.
    held = np.flatnonzero(position.included & loose)
    from_data = result.pivots[held] - 1 / problem.slab_variance[held]
    result.scores[held] += from_data * position.effects[held]
    return result


def standing(problem: Problem, sites: Sites, loose: Flags, position: Position) -> Floats:
    """A position's log-likelihood, and roughly its model's log posterior probability."""
    members, base = _split(problem, loose, position)
    predictor = base + position.effects[members] @ problem.columns[members]
    log_likelihood = problem.likelihood.expand(predictor)[0]
    volume = log_determinant(fit_submodel(problem, sites, members, base).root) / 2
    prior = problem.prior_log_odds[position.included & problem.selectable].sum()
    prior -= np.log(problem.slab_variance[members]).sum() / 2
    return np.array([log_likelihood, log_likelihood + volume + prior])


def _split(problem: Problem, loose: Flags, position: Position) -> tuple[Indices, Floats]:
    """The members, and the rest of the predictor."""
    held = np.flatnonzero(position.included & loose)
    base = problem.offset + position.effects[held] @ problem.columns[held]
    return np.flatnonzero(position.included & ~loose), base


def _lay_out(problem: Problem, sites: Sites, loose: Flags, position: Position) -> State:
    indices, base = _split(problem, loose, position)
    submodel, count = fit_submodel(problem, sites, indices, base), len(indices)
    # A posterior's size varies like a Poisson count, so only a walker in warm-up fills this.
    room = min(2 * count + 55, int((~loose).sum())) + SPARE_MEMBERS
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
