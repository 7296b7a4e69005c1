"""The compiled Metropolis steps among models: MC3, after Madigan and York (1995)."""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.compiled import helper, kernel, macro
from pymc_sparsevb.selection.averaging.refit import (
    ModelFit,
    add_moments,
    copy_model_fit,
    fit,
    flip,
    new_model_fit,
    score_flip,
)
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.problem.dependence import count_included, coupling_log_odds
from pymc_sparsevb.selection.problem.heredity import toggle, with_followers

PAIR_SHARE = 0.2  # of the steps flip a group together with a partner
JUMP_SHARE = 0.02  # of the steps jump between modes, where there are several
FAMILY_SHARE = 0.3  # of the steps flip a child with some of its parents, under heredity
REFIT_EVERY = 200  # accepted steps; it keeps rounding from building up in the updates
MEMORY = 2**17  # models whose evidence a chain remembers


class Proposals(NamedTuple):
    """What a step may flip. No proposal depends on the state, so all are symmetric."""

    groups: Indices  # to pick from evenly; doubtful ones are repeated
    partners: Indices  # of each group: those most like it or linked to it, which may flip with it
    mode_jumps: Flags  # for each pair of modes, the groups in which they differ
    families: Indices  # each row is a set of relatives to flip together, padded with -1
    keys: Array  # a model's key is the exclusive or of its groups' keys
    found: Array  # the keys of the set that is treated exactly, in order


class ModelChain(NamedTuple):
    """Everything here changes in place."""

    model: Flags
    fitted: ModelFit
    trial: ModelFit  # room to fit a proposal
    known_keys: Array  # a hash table of models, and their log evidences
    known_logs: Floats


def new_chain(space: ModelSpace, model: Flags) -> ModelChain:
    fits = new_model_fit(space), new_model_fit(space)
    return ModelChain(model, *fits, np.full(MEMORY, -1), np.empty(MEMORY))


@kernel
def take_steps(
    space: ModelSpace,
    proposals: Proposals,
    chain: ModelChain,
    steps: int,
    outside: Floats,
    draws: Flags,
    rng: np.random.Generator,
) -> None:
    """Fill `draws` with evenly spaced models, and add those not in the found set to `outside`.

    A model's moments are added as the chain leaves it, for its whole stay.
    """
    room = np.empty(len(chain.model) + 1, np.intp)
    _take_steps(space, proposals, chain, steps, outside, draws, room, rng)


@helper
def _take_steps(
    space: ModelSpace,
    proposals: Proposals,
    chain: ModelChain,
    steps: int,
    outside: Floats,
    draws: Flags,
    room: Indices,
    rng: np.random.Generator,
) -> None:
    """The loop itself. In a kernel, each step would pay for counting references to its arrays."""
    model, fitted, prior = chain.model, chain.fitted, space.prior
    key = size = moves = stay = kept = 0
    for group in range(len(model)):
        key ^= proposals.keys[group] * model[group]
        size += model[group]
    count = count_included(prior.dependence, model)
    can_update = len(space.rows.counts) == 0 and space.reference.columns.shape[1] == 0
    evidence, _ = fit(space, fitted, model, False)
    for step in range(steps + 1):
        flips = room[: _propose(proposals, room, rng)]
        flips = with_followers(prior.dependence.heredity, model, flips, room)
        new_key, new_size, log_ratio, first = key, size, 0.0, flips[0]
        for group in flips:
            sign = 1 - 2 * model[group]
            new_key, new_size = new_key ^ proposals.keys[group], new_size + sign
            log_ratio += sign * prior.log_odds[group]
        coupling, new_count = coupling_log_odds(prior.dependence, model, flips, count)

        column, updated, pivot, score = space.starts[first], evidence, 0.0, 0.0
        is_simple = can_update and len(flips) == 1 and space.starts[first + 1] == column + 1
        accepted = False
        if new_size <= prior.max_size and coupling > -np.inf and step < steps:
            if is_simple:
                updated, pivot, score = score_flip(space, fitted, column, model[first])
                proposed = updated.log_evidence
            else:
                proposed = _recall_or_fit(space, chain, flips, new_key)
            log_ratio += proposed - evidence.log_evidence + coupling
            accepted = log_ratio >= 0 or rng.random() < math.exp(log_ratio)
        if (accepted or step == steps) and stay:
            # Before there is a set, the chains only search.
            if len(proposals.found) and not _is_among(proposals.found, key):
                add_moments(space, fitted, evidence, stay, outside)
            stay = 0
        if accepted:
            toggle(model, flips)
            moves += 1
            if is_simple and moves % REFIT_EVERY:
                flip(space, fitted, column, not model[first], pivot, score)
                evidence, fitted.flags[first] = updated, model[first]
            else:
                evidence, _ = fit(space, fitted, model, moves % REFIT_EVERY != 0)
            if evidence.log_evidence == -np.inf:
                # At the very edge of collinearity, rounding can decide either way.
                toggle(model, flips)
                evidence, _ = fit(space, fitted, model, False)
            else:
                key, size, count = new_key, new_size, new_count
        stay += 1
        if (kept + 1) * steps <= (step + 1) * len(draws) and kept < len(draws):
            for group in range(len(model)):
                draws[kept, group] = model[group]
            kept += 1


@macro
def _propose(proposals: Proposals, flips: Indices, rng: np.random.Generator) -> int:
    """Write the groups to flip to `flips`, and return their number."""
    kind, count = rng.random(), 0
    if JUMP_SHARE <= kind < JUMP_SHARE + FAMILY_SHARE and len(proposals.families):
        for group in proposals.families[int(rng.random() * len(proposals.families))]:
            flips[count] = group
            count += group >= 0
        return count
    if kind < JUMP_SHARE and len(proposals.mode_jumps):
        differs = proposals.mode_jumps[int(rng.random() * len(proposals.mode_jumps))]
        for group in range(len(differs)):
            flips[count] = group
            count += differs[group]
        return count
    flips[0] = flips[1] = proposals.groups[int(rng.random() * len(proposals.groups))]
    if kind > 1 - PAIR_SHARE and proposals.partners.shape[1]:
        flips[1] = proposals.partners[flips[0], int(rng.random() * proposals.partners.shape[1])]
    return 1 + (flips[1] != flips[0])


@macro
def _recall_or_fit(space: ModelSpace, chain: ModelChain, flips: Indices, key: int) -> float:
    """The log evidence of the chain's model after these flips, which give it this key."""
    slot = key & (MEMORY - 1)
    if chain.known_keys[slot] != key:
        copy_model_fit(chain.fitted, chain.trial)
        toggle(chain.model, flips)
        evidence, _ = fit(space, chain.trial, chain.model, True)
        toggle(chain.model, flips)
        chain.known_keys[slot], chain.known_logs[slot] = key, evidence.log_evidence
    return chain.known_logs[slot]


@macro
def _is_among(keys: Array, key: int) -> bool:
    """A binary search. NumPy's would take Numba seconds to compile."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low < len(keys) and keys[low] == key
