"""The compiled enumeration of a linear problem, by the sweep operator on its Gram matrix.

Taken depth first, each model is an earlier one plus one group. So it costs one sweep of the columns
that come later, and never a pass over the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import inlined, kernel
from pymc_sparsevb.selection.averaging.evidence import evaluate_evidence
from pymc_sparsevb.selection.averaging.space import DEPENDENT, ModelSpace
from pymc_sparsevb.selection.averaging.sums import NOISE_SUM, TOTAL_WEIGHT, add_effect

NEGLIGIBLE = 45.0  # in log weight below the block's best so far; such a model changes no digit


class Stack(NamedTuple):
    """The state of the search. Level k of the first four is that after k columns are swept."""

    tables: Floats  # rows: the columns, then the terms outside the mask; last column: the response
    explained: Floats  # the sum of squares
    log_constants: Floats  # the rest of the log weight, but for the prior's dependence
    variances: Floats  # of each row's effect
    followed: Indices  # the rows whose effects are being followed
    levels: Indices  # after each group that is in
    counts: Indices  # at the same places, that of `Dependence`


def new_stack(table: Floats) -> Stack:
    """For a search that starts from this unswept table."""
    n_rows, n_levels = table.shape
    tables = np.empty((n_levels, n_rows, n_levels))
    tables[0] = table
    explained, log_constants = np.zeros((2, n_levels))
    followed, levels, counts = np.zeros((3, n_rows + 2), np.intp)
    variances = np.zeros((n_levels, n_rows))
    return Stack(tables, explained, log_constants, variances, followed, levels, counts)


@kernel
def sweep_block(
    space: ModelSpace,
    first: int,
    stack: Stack,
    logs: Floats,
    sums: Floats,
) -> None:
    """Visit the models whose flags, read as a binary number, run from `first`.

    Counting up sets one flag and clears all later ones, so each model is an earlier one plus one
    group. Their log weights go to `logs`, and their moments to `sums`, relative to the largest
    weight.
    """
    n_groups, size, terms = space.n_groups, len(space.costs), len(space.functionals)
    tables, variances, followed = stack.tables, stack.variances, stack.followed
    levels, counts, dependence = stack.levels, stack.counts, space.prior.dependence
    for term in range(terms):
        followed[term] = size + term
    depth, best, place = 0, -np.inf, 0
    if not _add_group(space, -1, 0, stack):
        return
    levels[0] = space.starts[0]
    while place < len(logs):
        number, added = first + place, 0
        while place and not (number >> added) & 1:
            added += 1
        # All the flags of the first model are new. After that one is, and `added` others go.
        depth -= added
        skip = 0
        for bit in range(added if place else n_groups - 1, added - 1, -1):
            if not (number >> bit) & 1:
                continue
            group, level = n_groups - 1 - bit, levels[depth]
            depth += 1
            levels[depth] = level + space.starts[group + 1] - space.starts[group]
            counts[depth] = counts[depth - 1] + dependence.is_counted[group]
            allowed = depth <= space.prior.max_size and levels[depth] <= space.most_columns
            if not (allowed and _add_group(space, group, level, stack)):
                skip = 1 << bit
                break
        if skip:
            # Every model that holds these columns is out too. Pass them as if they had been seen.
            if not place:
                return
            depth, place = depth + added, place + skip
            continue

        level = levels[depth]
        evidence = evaluate_evidence(space.formula, level, stack.explained[level])
        log = logs[place] = (
            evidence.log_evidence + stack.log_constants[level] + dependence.log_prior[counts[depth]]
        )
        place += 1
        if log > best:
            fade, best = math.exp(best - log), log
            for row in range(len(sums)):
                for j in range(sums.shape[1]):
                    sums[row, j] *= fade
        if log > best - NEGLIGIBLE:
            weight = math.exp(log - best)
            for position in range(terms + level):
                row = followed[position]
                add_effect(
                    sums, row, weight, evidence, tables[level, row, size], variances[level, row]
                )
            sums[TOTAL_WEIGHT] += weight
            sums[NOISE_SUM] += weight * evidence.noise


@inlined
def _add_group(
    space: ModelSpace,
    group: int,
    level: int,
    stack: Stack,
) -> bool:
    """Sweep a group's columns, or for -1 the forced ones, out of the columns that come later."""
    size, terms = len(space.costs), len(space.functionals)
    tables, variances, followed = stack.tables, stack.variances, stack.followed
    start = space.starts[group] if group >= 0 else 0
    for column in range(start, space.starts[group + 1]):
        old, new = tables[level], tables[level + 1]
        pivot, score = old[column, column], old[column, size]
        floor = (
            DEPENDENT * space.design.squared_norms[column] * (space.design.precision[column] == 0)
        )
        if not pivot > floor or level == space.most_columns:
            return False
        for j in range(column + 1, size + 1):
            new[column, j] = old[column, j] / pivot
        for position in range(terms + level):
            row = followed[position]
            loading = old[row, column]
            variances[level + 1, row] = variances[level, row] + loading * loading / pivot
            for j in range(column + 1, size + 1):
                new[row, j] = old[row, j] - loading * new[column, j]
        for row in range(column + 1, size):
            for j in range(row, size + 1):
                new[row, j] = old[row, j] - old[column, row] * new[column, j]
        followed[terms + level], variances[level + 1, column] = column, 1 / pivot
        cost = space.costs[column] + (
            space.prior.log_odds[group] if column == start and group >= 0 else 0.0
        )
        cost -= space.formula.volume * math.log(pivot) if space.formula.volume else 0.0
        stack.explained[level + 1] = (
            stack.explained[level] + score * score / pivot - space.squares[column]
        )
        stack.log_constants[level + 1] = stack.log_constants[level] + cost
        level += 1
    return True
