"""Heredity: a group whose prior probability depends on which of its parents are included.

    P(child is in | its parents) = probabilities[child, sum_k 2^k * (parent k is in)]

A probability of 0 forbids the child, as under strong heredity when a parent is out. A child whose
probabilities are all 0 or 1 is a follower, and flips just when its parents' flips make it.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.compiled import helper, kernel, macro

SHARED = -1.0  # in place of a probability that is the shared, unknown one


class Heredity(NamedTuple):
    """Groups are named by their places in a model's flags. A child comes after its parents.

    This holds the whole prior of the children, and of the other groups that share a probability.
    """

    children: Indices
    parents: Indices  # a row for each child, padded by repeats that change no probability
    probabilities: Floats
    is_follower: Flags
    flags: Indices  # child c switches flags[starts[c] : starts[c + 1]]
    starts: Indices
    sharers: Indices
    shared_log_prior: Floats  # by how many that have the shared probability are in, and are out
    counted_log_odds: Floats  # for each flag, what the prior's independent part has added for it

    @classmethod
    def none(cls) -> "Heredity":
        numbers, table, empty = np.empty(0, np.intp), np.zeros((1, 1)), np.empty(0)
        parents, flags = np.empty((0, 0), np.intp), np.empty(0, bool)
        return cls(numbers, parents, table, flags, numbers, numbers, numbers, table, empty)

    @property
    def involved(self) -> Indices:
        """The children and their parents."""
        return np.union1d(self.children, self.parents)

    @property
    def most_followers(self) -> int:
        """The most flags that one group's followers have."""
        widths = np.diff(self.starts) * self.is_follower
        totals = np.bincount(self.parents.ravel(), widths.repeat(self.parents.shape[1]))
        return int(totals.max(initial=0))

    def log_priors(self, models: Flags) -> Floats:
        """`heredity_log_prior` for each row of flags."""
        logs = np.empty(len(models))
        _log_priors(self, np.ascontiguousarray(models), logs)
        return logs

    def nearest_allowed(self, included: Flags) -> Flags:
        """The flags with the fewest parents added that each child needs, and followers in line."""
        included, bits = included.copy(), 1 << np.arange(self.parents.shape[1])
        states = np.arange(self.probabilities.shape[1])
        for child in np.flatnonzero(included[self.children])[::-1]:
            state = included[self.parents[child]] @ bits
            allowed = states[(self.probabilities[child] != 0) & (states & state == state)]
            if len(allowed):
                best = allowed[np.bitwise_count(allowed).argmin()]
                included[self.parents[child, best & bits != 0]] = True
        for child, parents, row in zip(
            self.children, self.parents, self.probabilities, strict=True
        ):
            if (probability := row[included[parents] @ bits]) in (0, 1):
                included[child] = probability
        return included


def family_flips(heredity: Heredity) -> tuple[list[list[int]], Indices]:
    """Each child with every set of its parents, to be flipped together, and the child of each.

    An interaction may matter although its parents don't, and then none would enter first. A
    follower is left out of its sets, since it comes along by itself.
    """
    sets, children = [], []
    rows = zip(
        heredity.children.tolist(), heredity.parents.tolist(), heredity.is_follower, strict=True
    )
    for child, parents, is_follower in rows:
        parents = sorted(set(parents) - {child})
        for size in range(1 + is_follower, len(parents) + 1):
            for some in combinations(parents, size):
                sets.append([*some] if is_follower else [child, *some])
                children.append(child)
    return sets, np.array(children, np.intp)


def parent_swaps(heredity: Heredity) -> tuple[list[list[int]], Indices]:
    """The pairs of parents of which a child needs only one, and the child of each."""
    width = heredity.parents.shape[1]
    is_enough = heredity.probabilities[:, 1 << np.arange(width)] != 0
    pairs, children = [], []
    for child, parents, enough in zip(heredity.children, heredity.parents, is_enough, strict=True):
        for pair in combinations(sorted(set(parents[enough].tolist()) - {child}), 2):
            pairs.append(list(pair))
            children.append(child)
    return pairs, np.array(children, np.intp)


@macro
def _probability(heredity: Heredity, child: int, included: Flags) -> float:
    state = 0
    for k in range(heredity.parents.shape[1]):
        state += included[heredity.parents[child, k]] << k
    return heredity.probabilities[child, state]


@helper
def heredity_log_prior(heredity: Heredity, included: Flags) -> float:
    """What heredity adds to the prior's independent part: minus infinity for a forbidden model."""
    total, ones, zeros = 0.0, 0, 0
    for group in heredity.sharers:
        ones, zeros = ones + included[group], zeros + (not included[group])
        total -= heredity.counted_log_odds[group] * included[group]
    for child, group in enumerate(heredity.children):
        probability = _probability(heredity, child, included)
        if probability == SHARED:
            ones, zeros = ones + included[group], zeros + (not included[group])
        elif probability != included[group]:
            total += math.log(probability if included[group] else 1 - probability)
        total -= heredity.counted_log_odds[group] * included[group]
    return total + heredity.shared_log_prior[ones, zeros]


@helper
def heredity_log_odds(heredity: Heredity | None, included: Flags, flips: Indices) -> float:
    """The change in `heredity_log_prior` that these flips would make."""
    if heredity is None:
        return 0.0
    if not len(heredity.children):
        return 0.0
    before = heredity_log_prior(heredity, included)
    toggle(included, flips)
    after = heredity_log_prior(heredity, included)
    toggle(included, flips)
    return after - before


@macro
def with_followers(
    heredity: Heredity | None, included: Flags, flips: Indices, room: Indices
) -> Indices:
    """The flips, and after them those that they force. Making them twice changes nothing.

    Under heredity the result is in `room`, which may begin with the flips themselves.
    """
    count = _write_followers(heredity, included, flips, room)
    return room[:count] if count else flips


@helper
def _write_followers(
    heredity: Heredity | None, included: Flags, flips: Indices, room: Indices
) -> int:
    if heredity is None:
        return 0
    if not len(heredity.children):
        return 0
    count = len(flips)
    for k in range(count):
        room[k] = flips[k]
    toggle(included, flips)
    for child, group in enumerate(heredity.children):
        if heredity.is_follower[child] and included[group] != _probability(
            heredity, child, included
        ):
            own = heredity.flags[heredity.starts[child] : heredity.starts[child + 1]]
            is_listed = False
            for j in flips:
                is_listed |= j == group
            for j in own[: 0 if is_listed else len(own)]:
                included[j], room[count], count = not included[j], j, count + 1
    toggle(included, room[:count])
    return count


@macro
def toggle(included: Flags, flips: Indices) -> None:
    for j in flips:
        included[j] = not included[j]


@kernel
def _log_priors(heredity: Heredity, models: Flags, out: Floats) -> None:
    for k in range(len(models)):
        out[k] = heredity_log_prior(heredity, models[k])
