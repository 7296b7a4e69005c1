"""Consistent estimates where the models are too many to list.

Markov chains first find a set of good models, whose weights are then known exactly. Going on, they
show what share of the posterior that set holds, and sample the rest:

    estimate = share * (exact average over the set) + (1 - share) * (sample average outside it)
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.compiled import kernel, macro
from pymc_sparsevb.diagnostics import batch_means_errors
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.refit import (
    ModelFit,
    add_moments,
    copy_model_fit,
    fit,
    flip,
    new_model_fit,
    peek,
)
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import ModelSpace, empty_sums

LEAST_CHAINS, WARM_UP_ROUNDS, LEAST_ROUNDS, MOST_ROUNDS = 4, 4, 5, 400
RECORDS = 250  # for each chain and round
PARTNERS, PAIR_SHARE = 2, 0.2
CROSSING_SHARE = 0.02  # of the steps, where there are several modes
ERROR_GOAL = 0.005  # in an inclusion probability
MEMORY = 2**17  # models whose weight a chain remembers
UNSEEN_STEPS = 2.0  # for each unit: no run can rule out a stay that short
REFIT_EVERY = 200  # moves; it keeps rounding from building up


class Proposals(NamedTuple):
    """None depends on the state, so all are symmetric."""

    units: Indices  # to pick from evenly; doubtful ones are repeated
    partners: Indices  # of each unit: those most like it or linked to it, which may flip with it
    crossings: Flags  # the units in which two modes differ, for each pair
    keys: Array  # a model's key is the exclusive or of its units'
    found: Array  # the keys of the set that is treated exactly, in order


@dataclass(frozen=True)
class ModelChain:
    fits: tuple[ModelFit, ModelFit]
    model: Flags
    memory: tuple[Array, Floats]
    rng: np.random.Generator


@dataclass(frozen=True)
class ModelBatch:
    outside: Floats  # sums over the steps that were outside the set, over all the steps
    share: float
    records: Flags


def walk(
    space: ModelSpace,
    modes: Flags,
    shape: tuple[int, int],
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
    budget: int | None = None,
) -> Average:
    """Go on until the errors are small, or for `budget` steps in all.

    Chains start at the `modes`, and any others at random. `shape` is that of the draws.
    """
    units, n_chains = len(space.log_odds), max(shape[0], LEAST_CHAINS)
    n_records = max(RECORDS, -(-shape[1] // LEAST_ROUNDS))
    steps = max(RECORDS * max(20, units // 10), n_records)
    if budget is not None:
        steps = max(budget // (n_chains * (WARM_UP_ROUNDS // 2 + 2 * LEAST_ROUNDS)), 2)
    scoring.require_some(scoring.log_weights(space, np.zeros((1, units), bool))[0])
    chains = [_start(space, generator) for generator in rng.spawn(n_chains)]
    for chain, mode in zip(chains, modes, strict=False):
        chain.model[:] = mode
    keys, (first, second) = rng.integers(1, 2**63, units), np.triu_indices(len(modes), 1)
    partners = _partners(space.design.columns[space.starts[:-1]])
    proposals = Proposals(np.arange(units), partners, modes[first] ^ modes[second], keys, keys[:0])

    def advance(steps: int) -> list[ModelBatch]:
        return list(
            mapper(lambda chain: _advance(space, proposals, chain, steps, n_records), chains)
        )

    seen = []
    for done in range(WARM_UP_ROUNDS):
        seen.append(np.vstack([stretch.records for stretch in advance(steps // 2)]))
        inclusion = np.vstack(seen[-2:]).mean(axis=0)
        doubts = np.sqrt(inclusion * (1 - inclusion))
        proposals = proposals._replace(units=_attention(doubts, inclusion))
        _regroup(space, chains)
        report("Searching", done + 1, WARM_UP_ROUNDS)
    found, logs = _good_models(space, np.vstack([modes, *seen]), keys)
    visited = np.vstack(seen[1:])
    linked = _partners((visited - visited.mean(axis=0)).T / (visited.std(axis=0)[:, None] + 0.02))
    proposals = proposals._replace(
        partners=np.hstack([proposals.partners, linked]), found=np.sort(_keys(found, keys))
    )
    exact = scoring.moments(space, found, softmax(logs))

    stretches: list[ModelBatch] = []
    finished, most = False, MOST_ROUNDS if budget is None else 2 * LEAST_ROUNDS
    try:
        while not finished and len(stretches) < n_chains * most:
            stretches += advance(steps)
            errors = _errors(stretches, exact, n_chains)
            if len(stretches) in (n_chains * 3, n_chains * 10):
                # The units that mix slowest get more of the proposals from here on.
                doubts = errors[0, space.starts[:-1]]
                proposals = proposals._replace(
                    units=_attention(doubts**2, exact[0, space.starts[:-1]])
                )
            shortfall = (errors[0].max() / ERROR_GOAL) ** 2
            finished = (
                budget is None and len(stretches) >= n_chains * LEAST_ROUNDS and shortfall <= 1
            )
            report("Sampling models", len(stretches), int(len(stretches) * max(shortfall, 1)))
    except KeyboardInterrupt:
        if not stretches:
            raise

    share = max(
        float(np.mean([stretch.share for stretch in stretches])), 1 / (steps * len(stretches))
    )
    log_total = logsumexp(logs) - math.log(share)
    # Draws are spread evenly through each chain, in order. A few records join the list of the best.
    records = np.vstack(
        [s.records for chain in range(n_chains) for s in stretches[chain::n_chains]]
    )
    length = len(records) // n_chains
    places = length * np.arange(shape[0])[:, None] + np.arange(shape[1]) * length // max(
        shape[1], 1
    )
    sampled = records[places.ravel()]
    errors = _errors(stretches, exact, n_chains)
    unseen = UNSEEN_STEPS * units / (steps * len(stretches))
    errors[0, space.starts[0] : space.starts[-1]] = np.hypot(
        errors[0, space.starts[0] : space.starts[-1]], unseen
    )
    found, logs = _good_models(
        space, np.vstack([found, records[:: len(records) // 5000 + 1]]), keys
    )
    best, log_mass = scoring.top(logs), logsumexp(logs)
    log_total = max(log_total, log_mass)
    return Average(
        sums=np.mean([stretch.outside for stretch in stretches], axis=0) + share * exact,
        best=found[best],
        probabilities=np.exp(logs[best] - log_total),
        sampled=sampled,
        n_models=len(found),
        log_mass=log_mass,
        mass_found=math.exp(log_mass - log_total),
        errors=errors,
        rounds=len(stretches) // n_chains,
        finished=finished or (budget is not None and len(stretches) == n_chains * most),
    )


def _errors(stretches: list[ModelBatch], exact: Floats, n_chains: int) -> Floats:
    values = np.array([stretch.outside + stretch.share * exact for stretch in stretches])
    return batch_means_errors(values.reshape(-1, n_chains, *exact.shape))


def _start(space: ModelSpace, rng: np.random.Generator) -> ModelChain:
    """At a random model, which is large where the rows allow it."""
    units = len(space.log_odds)
    model = rng.permutation(units) < rng.integers(
        min(space.most_units, int(space.formula.degrees) // 3, 40) + 1
    )
    model &= scoring.log_weights(space, model[None])[0] > -np.inf
    return ModelChain(
        (new_model_fit(space), new_model_fit(space)),
        model,
        (np.full(MEMORY, -1), np.empty(MEMORY)),
        rng,
    )


def _regroup(space: ModelSpace, chains: list[ModelChain]) -> None:
    """A chain that is trapped far below the best one starts again from there."""
    logs = scoring.log_weights(space, np.array([chain.model for chain in chains]))
    best = chains[logs.argmax()].model
    for chain, log in zip(chains, logs, strict=True):
        if log < logs.max() - 12 - 3 * math.sqrt(best.sum()):
            chain.model[:] = best


def _partners(columns: Floats) -> Indices:
    closeness = np.abs(columns @ columns.T)
    np.fill_diagonal(closeness, -1.0)
    count = min(PARTNERS, len(columns) - 1)
    return np.ascontiguousarray(np.argpartition(-closeness, count, axis=1)[:, :count])


def _attention(doubts: Floats, inclusion: Floats) -> Indices:
    doubts = doubts / max(2 * doubts.max(), 1e-300)
    wanted = doubts + np.maximum(inclusion / 20, max(doubts.mean(), 0.01) / 3)
    return np.repeat(np.arange(len(wanted)), np.round(2 * wanted / wanted.min()).astype(int))


def _keys(models: Flags, keys: Array) -> Array:
    result = np.zeros(len(models), keys.dtype)
    rows, units = np.nonzero(models)
    np.bitwise_xor.at(result, rows, keys[units])
    return result


def _good_models(space: ModelSpace, models: Flags, keys: Array) -> tuple[Flags, Floats]:
    """The distinct ones, and the best one's neighbours so that every unit is in some model."""

    def distinct(models: Flags) -> Flags:
        return models[np.unique(_keys(models, keys), return_index=True)[1]]

    models = distinct(models)
    logs = scoring.log_weights(space, models)
    near = models[logs.argmax()] ^ np.eye(len(keys), dtype=bool)
    near = near[
        (near.sum(axis=1) <= space.most_units) & ~np.isin(_keys(near, keys), _keys(models, keys))
    ]
    return np.vstack([models, near]), np.append(logs, scoring.log_weights(space, near))


def _advance(
    space: ModelSpace, proposals: Proposals, chain: ModelChain, steps: int, n_records: int
) -> ModelBatch:
    outside, records = empty_sums(space), np.empty((min(n_records, steps), len(chain.model)), bool)
    _steps(
        space,
        proposals,
        *chain.fits,
        chain.model,
        *chain.memory,
        steps,
        outside,
        records,
        chain.rng,
    )
    return ModelBatch(outside / steps, 1 - outside[0, -1] / steps, records)


@kernel
def _steps(
    space: ModelSpace,
    proposals: Proposals,
    fitted: ModelFit,
    trial: ModelFit,
    model: Flags,
    known_keys: Array,
    known_logs: Floats,
    steps: int,
    outside: Floats,
    records: Flags,
    rng: np.random.Generator,
) -> None:
    """Metropolis steps. A model's moments are added as the chain leaves it, for its whole stay."""
    key = size = pooled = moves = stay = recorded = 0
    for unit in range(len(model)):
        key ^= proposals.keys[unit] * model[unit]
        size, pooled = size + model[unit], pooled + (model[unit] and space.pooled[unit])
    can_peek = len(space.rows.counts) == 0 and space.reference.columns.shape[1] == 0
    evidence = fit(space, fitted, model, False)[0]
    flips = np.empty(len(model) + 1, np.intp)
    for step in range(steps + 1):
        units = flips[: _propose(proposals, flips, rng)]
        new_key, new_size, new_pooled, log_ratio, first = key, size, pooled, 0.0, units[0]
        for unit in units:
            sign = 1 - 2 * model[unit]
            new_key, new_size = new_key ^ proposals.keys[unit], new_size + sign
            new_pooled += sign * space.pooled[unit]
            log_ratio += sign * space.log_odds[unit]

        column, peeked, pivot, score = space.starts[first], evidence, 0.0, 0.0
        is_simple = can_peek and len(units) == 1 and space.starts[first + 1] == column + 1
        slot, accepted = new_key & (MEMORY - 1), False
        if new_size <= space.most_units and step < steps:
            if is_simple:
                peeked, pivot, score = peek(space, fitted, column, model[first])
                proposed = peeked.log_evidence
            elif known_keys[slot] == new_key:
                proposed = known_logs[slot]
            else:
                copy_model_fit(fitted, trial)
                _toggle(model, units)
                proposed = known_logs[slot] = fit(space, trial, model, True)[0].log_evidence
                _toggle(model, units)
                known_keys[slot] = new_key
            log_ratio += proposed - evidence.log_evidence
            log_ratio += space.pool_prior[new_pooled] - space.pool_prior[pooled]
            accepted = log_ratio >= 0 or rng.random() < math.exp(log_ratio)
        if (accepted or step == steps) and stay:
            low, high = 0, len(proposals.found)
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if proposals.found[middle] < key else (low, middle)
            # Before there is a set, the chains only search.
            if len(proposals.found) and (
                low == len(proposals.found) or proposals.found[low] != key
            ):
                add_moments(space, fitted, evidence, stay, outside)
            stay = 0
        if accepted:
            old_key, old_size, old_pooled = key, size, pooled
            _toggle(model, units)
            key, size, pooled, moves = new_key, new_size, new_pooled, moves + 1
            if is_simple and moves % REFIT_EVERY:
                flip(space, fitted, column, not model[first], pivot, score)
                evidence, fitted.flags[first] = peeked, model[first]
            else:
                evidence = fit(space, fitted, model, moves % REFIT_EVERY != 0)[0]
            if evidence.log_evidence == -np.inf:
                # At the very edge of dependence, rounding can decide either way.
                _toggle(model, units)
                key, size, pooled, evidence = (
                    old_key,
                    old_size,
                    old_pooled,
                    fit(space, fitted, model, False)[0],
                )
        stay += 1
        if (recorded + 1) * steps <= (step + 1) * len(records) and recorded < len(records):
            for unit in range(len(model)):
                records[recorded, unit] = model[unit]
            recorded += 1


@macro
def _propose(proposals: Proposals, flips: Indices, rng: np.random.Generator) -> int:
    """Write the units to flip to `flips`, and return their number."""
    kind, count = rng.random(), 0
    if kind < CROSSING_SHARE and len(proposals.crossings):
        differs = proposals.crossings[int(rng.random() * len(proposals.crossings))]
        for unit in range(len(differs)):
            flips[count] = unit
            count += differs[unit]
        return count
    flips[0] = flips[1] = proposals.units[int(rng.random() * len(proposals.units))]
    if kind > 1 - PAIR_SHARE and proposals.partners.shape[1]:
        flips[1] = proposals.partners[flips[0], int(rng.random() * proposals.partners.shape[1])]
    return 1 + (flips[1] != flips[0])


@macro
def _toggle(model: Flags, units: Indices) -> None:
    for unit in units:
        model[unit] = not model[unit]
