"""Consistent estimates where the models are too many to list.

Markov chains first find a set of good models, whose weights are then known exactly. Going on, they
show what share of the posterior that set holds, and sample the rest:

    estimate = share * (exact average over the set) + (1 - share) * (sample average outside it)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices, evenly_spaced
from pymc_sparsevb.diagnostics import batch_means_errors
from pymc_sparsevb.runtime.interrupts import keeping_finished_work
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.mc3_kernel import (
    ModelChain,
    Proposals,
    new_chain,
    take_steps,
)
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.averaging.sums import INCLUSION, TOTAL_WEIGHT, empty_sums
from pymc_sparsevb.selection.problem.heredity import family_flips, parent_swaps

LEAST_CHAINS = 4  # fewer might all stay in one mode
WARM_UP_ROUNDS = 4  # each of half the length
LEAST_ROUNDS, MOST_ROUNDS = 5, 400  # enough batches for batch means, and where the fit gives up
BUDGETED_ROUNDS = 2 * LEAST_ROUNDS  # where the user has set the number of steps
REFOCUS_ROUNDS = (3, 10)  # after these, the groups that mix slowest get more of the proposals
DRAWS_PER_ROUND = 250  # of each chain
# Between two draws come at least this many steps, and one for every so many groups.
LEAST_THINNING, GROUPS_PER_STEP = 20, 10
ERROR_GOAL = 0.005  # in an inclusion probability
UNSEEN_STEPS = 2.0  # for each group: no run can rule out a stay that short
PARTNERS = 2  # of each group by their columns, and as many by their indicators' correlation
LEAST_SD = 0.02  # added to an indicator's sd, so that one that hardly moves seems linked to none
# A random start has at most this many groups, and this many rows for each.
LARGEST_START, ROWS_PER_STARTING_GROUP = 40, 3
# A chain is stuck if it is this far below the best in log weight, plus this many times the root of
# the best model's size, which is how a posterior's own log weights scatter.
STUCK_DEPTH, STUCK_SCATTER = 12, 3
# Beside its doubt, of at most 1/2, a group's attention is at least this share of its inclusion
# probability, and this share of the mean doubt, which is taken to be at least the last number.
INCLUDED_ATTENTION, COMMON_ATTENTION, LEAST_MEAN_DOUBT = 1 / 20, 1 / 3, 0.01
LISTED_DRAWS = 5000  # about so many draws are weighed at the end, for the list of the best models


@dataclass(frozen=True)
class ModelBatch:
    """One chain's round."""

    outside: Floats  # the table of sums.py for the steps outside the set, over all the steps
    share: float  # of the steps that were inside it
    draws: Flags


# One round of every chain, given the proposals and the number of steps.
Advance = Callable[[Proposals, int], list[ModelBatch]]


def sample_models(
    space: ModelSpace,
    modes: Flags,
    shape: tuple[int, int],
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
    budget: int | None = None,
) -> Average:
    """Go on until the errors are small, or for `budget` steps in all.

    Chains start at the `modes`, and any others at random. `shape` is (chains, draws) of the result.
    """
    n_chains, n_draws = (
        max(shape[0], LEAST_CHAINS),
        max(DRAWS_PER_ROUND, -(-shape[1] // LEAST_ROUNDS)),
    )
    steps = max(DRAWS_PER_ROUND * max(LEAST_THINNING, space.n_groups // GROUPS_PER_STEP), n_draws)
    if budget is not None:
        steps = max(budget // (n_chains * (WARM_UP_ROUNDS // 2 + BUDGETED_ROUNDS)), 2)
    scoring.require_some(scoring.log_weights(space, np.zeros((1, space.n_groups), bool))[0])
    generators = rng.spawn(n_chains)
    chains = [new_chain(space, _random_model(space, generator)) for generator in generators]
    for chain, mode in zip(chains, modes, strict=False):
        chain.model[:] = mode

    def advance(proposals: Proposals, steps: int) -> list[ModelBatch]:
        return list(mapper(partial(_step, space, proposals, steps, n_draws), chains, generators))

    proposals = _first_proposals(space, modes, rng)
    proposals, found, logs = _warm_up(space, proposals, modes, chains, advance, steps // 2, report)
    exact, firsts = scoring.moments(space, found, softmax(logs)), space.starts[:-1]

    rounds: list[list[ModelBatch]] = []
    is_precise, most = False, MOST_ROUNDS if budget is None else BUDGETED_ROUNDS
    with keeping_finished_work(lambda: rounds):
        while not is_precise and len(rounds) < most:
            rounds.append(advance(proposals, steps))
            errors = _errors(rounds, exact)[INCLUSION]
            if len(rounds) in REFOCUS_ROUNDS:
                attention = _attention(errors[firsts] ** 2, exact[INCLUSION, firsts])
                proposals = proposals._replace(groups=attention)
            shortfall, done = (errors.max() / ERROR_GOAL) ** 2, len(rounds) * n_chains
            is_precise = budget is None and len(rounds) >= LEAST_ROUNDS and shortfall <= 1
            report("Sampling models", done, int(done * max(shortfall, 1)))
    average = _summarise(space, rounds, steps, found, logs, exact, proposals.keys, shape)
    return replace(average, finished=is_precise or (budget is not None and len(rounds) == most))


def _step(
    space: ModelSpace,
    proposals: Proposals,
    steps: int,
    n_draws: int,
    chain: ModelChain,
    rng: np.random.Generator,
) -> ModelBatch:
    outside, draws = empty_sums(space), np.empty((min(n_draws, steps), space.n_groups), bool)
    take_steps(space, proposals, chain, steps, outside, draws, rng)
    return ModelBatch(outside / steps, 1 - outside[TOTAL_WEIGHT] / steps, draws)


def _first_proposals(space: ModelSpace, modes: Flags, rng: np.random.Generator) -> Proposals:
    keys, (first, second) = rng.integers(1, 2**63, space.n_groups), np.triu_indices(len(modes), 1)
    partners = _partners(space.design.columns[space.starts[:-1]])
    heredity = space.prior.dependence.heredity
    sets = family_flips(heredity)[0] + parent_swaps(heredity)[0] if heredity else []
    families = np.full((len(sets), max(map(len, sets), default=0)), -1)
    for row, groups in zip(families, sets, strict=True):
        row[: len(groups)] = groups
    jumps = modes[first] ^ modes[second]
    return Proposals(np.arange(space.n_groups), partners, jumps, families, keys, keys[:0])


def _warm_up(
    space: ModelSpace,
    proposals: Proposals,
    modes: Flags,
    chains: list[ModelChain],
    advance: Advance,
    steps: int,
    report: Report,
) -> tuple[Proposals, Flags, Floats]:
    """The adapted proposals, and the set of good models with their log weights."""
    seen = []
    for done in range(WARM_UP_ROUNDS):
        seen.append(np.vstack([batch.draws for batch in advance(proposals, steps)]))
        inclusion = np.vstack(seen[-2:]).mean(axis=0)
        doubts = np.sqrt(inclusion * (1 - inclusion))
        proposals = proposals._replace(groups=_attention(doubts, inclusion))
        _restart_stuck_chains(space, chains)
        report("Searching", done + 1, WARM_UP_ROUNDS)
    found, logs = _good_models(space, np.vstack([modes, *seen]), proposals.keys)
    visited = np.vstack(seen[1:])
    linked = _partners(((visited - visited.mean(axis=0)) / (visited.std(axis=0) + LEAST_SD)).T)
    partners, keys = np.hstack([proposals.partners, linked]), _keys(found, proposals.keys)
    return proposals._replace(partners=partners, found=np.sort(keys)), found, logs


def _summarise(
    space: ModelSpace,
    rounds: list[list[ModelBatch]],
    steps: int,
    found: Flags,
    logs: Floats,
    exact: Floats,
    keys: Array,
    shape: tuple[int, int],
) -> Average:
    batches = [batch for each in rounds for batch in each]
    total_steps, selectable = steps * len(batches), slice(space.starts[0], space.starts[-1])
    share = max(float(np.mean([batch.share for batch in batches])), 1 / total_steps)
    log_total = logsumexp(logs) - math.log(share)
    errors, unseen = _errors(rounds, exact), UNSEEN_STEPS * space.n_groups / total_steps
    errors[INCLUSION, selectable] = np.hypot(errors[INCLUSION, selectable], unseen)

    draws = np.vstack([batch.draws for chain in zip(*rounds, strict=True) for batch in chain])
    some = draws[:: len(draws) // LISTED_DRAWS + 1]
    found, logs = _good_models(space, np.vstack([found, some]), keys)
    best, log_mass = scoring.top(logs), logsumexp(logs)
    log_total = max(log_total, log_mass)
    chains, n_draws = shape
    return Average(
        sums=np.mean([batch.outside for batch in batches], axis=0) + share * exact,
        best=found[best],
        probabilities=np.exp(logs[best] - log_total),
        sampled=draws[evenly_spaced(chains, len(draws) // len(rounds[0]), n_draws)],
        n_models=len(found),
        log_mass=log_mass,
        mass_found=math.exp(log_mass - log_total),
        errors=errors,
        rounds=len(rounds),
    )


def _errors(rounds: list[list[ModelBatch]], exact: Floats) -> Floats:
    estimates = [[batch.outside + batch.share * exact for batch in each] for each in rounds]
    return batch_means_errors(np.array(estimates))


def _random_model(space: ModelSpace, rng: np.random.Generator) -> Flags:
    """Of any size that the rows allow, so that the chains start apart. It may be empty."""
    affordable = int(space.formula.degrees) // ROWS_PER_STARTING_GROUP
    largest = min(space.prior.max_size, affordable, LARGEST_START)
    model = rng.permutation(space.n_groups) < rng.integers(largest + 1)
    return model & (scoring.log_weights(space, model[None])[0] > -np.inf)


def _restart_stuck_chains(space: ModelSpace, chains: list[ModelChain]) -> None:
    """A chain that is trapped far below the best one starts again from there."""
    logs = scoring.log_weights(space, np.array([chain.model for chain in chains]))
    best = chains[logs.argmax()].model
    for chain, log in zip(chains, logs, strict=True):
        if log < logs.max() - STUCK_DEPTH - STUCK_SCATTER * math.sqrt(best.sum()):
            chain.model[:] = best


def _partners(vectors: Floats) -> Indices:
    """For each row, the other rows with which its inner product is largest in size."""
    closeness = np.abs(vectors @ vectors.T)
    np.fill_diagonal(closeness, -1.0)
    count = min(PARTNERS, len(vectors) - 1)
    return np.ascontiguousarray(np.argpartition(-closeness, count, axis=1)[:, :count])


def _attention(doubts: Floats, inclusion: Floats) -> Indices:
    """The groups, each repeated in proportion to how often it should be proposed."""
    doubts = doubts / max(2 * doubts.max(), 1e-300)
    common = max(doubts.mean(), LEAST_MEAN_DOUBT) * COMMON_ATTENTION
    wanted = doubts + np.maximum(inclusion * INCLUDED_ATTENTION, common)
    return np.repeat(np.arange(len(wanted)), np.round(2 * wanted / wanted.min()).astype(int))


def _keys(models: Flags, keys: Array) -> Array:
    result = np.zeros(len(models), keys.dtype)
    rows, groups = np.nonzero(models)
    np.bitwise_xor.at(result, rows, keys[groups])
    return result


def _good_models(space: ModelSpace, models: Flags, keys: Array) -> tuple[Flags, Floats]:
    """The distinct ones and their log weights.

    The best one's neighbours are added, so that every group is in some model.
    """
    models = models[np.unique(_keys(models, keys), return_index=True)[1]]
    logs = scoring.log_weights(space, models)
    near = models[logs.argmax()] ^ np.eye(len(keys), dtype=bool)
    is_new = ~np.isin(_keys(near, keys), _keys(models, keys))
    near = near[is_new & (near.sum(axis=1) <= space.prior.max_size)]
    return np.vstack([models, near]), np.append(logs, scoring.log_weights(space, near))
