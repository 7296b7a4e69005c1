"""Every model, in blocks, so that memory stays flat."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.compiled import inlined, kernel
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.evidence import evaluate_evidence
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import (
    DEPENDENT,
    ModelSpace,
    count_models,
    empty_sums,
    tally,
)

BLOCK_UNITS, LISTED_AT_ONCE = 16, 4096
NEGLIGIBLE = 45.0  # in log weight, below the block's best so far
MOST_SWEPT_COLUMNS = 150


@dataclass(frozen=True)
class Block:
    """`sums` has weights that are relative to the largest of `logs`."""

    logs: Floats
    sums: Floats
    models: Callable[[Indices], Flags]


def can_sweep(space: ModelSpace) -> bool:
    """Whether the depth-first walk applies, and beats listing the models that are small enough."""
    units, is_linear = len(space.log_odds), not len(space.rows.counts)
    if not is_linear or space.reference.columns.size or len(space.costs) > MOST_SWEPT_COLUMNS:
        return False
    return units < 40 and 100 * count_models(space, 2**units) > 2**units


def enumerate_models(
    space: ModelSpace,
    n_draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> Average:
    units, total = len(space.log_odds), int(count_models(space, np.inf))
    sums, level, count = empty_sums(space), -np.inf, 0
    best, best_logs = np.empty((0, units), bool), np.empty(0)
    sampled = np.zeros((n_draws, units), bool)
    for block in _swept(space, mapper) if can_sweep(space) else _listed(space, mapper):
        count += len(block.logs)
        report("Enumerating", min(count, total), total)
        if (highest := block.logs.max()) == -np.inf:
            continue
        sums *= math.exp(min(level - highest, 0))
        level = max(level, highest)
        sums += block.sums * math.exp(highest - level)
        # Each draw moves to this block with the block's share of the mass so far.
        moved = np.flatnonzero(
            rng.random(n_draws) * sums[0, -1] < block.sums[0, -1] * math.exp(highest - level)
        )
        if len(moved):
            running = np.exp(block.logs - highest).cumsum()
            sampled[moved] = block.models(
                np.searchsorted(running, running[-1] * rng.random(len(moved)))
            )
        worst = best_logs[-1] if len(best) == scoring.KEPT_MODELS else -np.inf
        rivals = np.flatnonzero(block.logs > worst)
        rivals = rivals[scoring.top(block.logs[rivals])]
        logs = np.append(best_logs, block.logs[rivals])
        kept = scoring.top(logs)
        best, best_logs = np.vstack([best, block.models(rivals)])[kept], logs[kept]
    scoring.require_some(level)
    log_mass = level + math.log(sums[0, -1])
    return Average(
        sums / sums[0, -1], best, np.exp(best_logs - log_mass), sampled, total, log_mass, 1.0
    )


def _in_waves(mapper: Mapper, work: Callable, tasks: Iterator) -> Iterator[Block]:
    """A pool would otherwise start every task, and hold all the results."""
    while wave := list(islice(tasks, 8)):
        yield from mapper(work, wave)


def _listed(space: ModelSpace, mapper: Mapper) -> Iterator[Block]:
    units = len(space.log_odds)

    def batches() -> Iterator[Flags]:
        for size in range(space.most_units + 1):
            subsets = combinations(range(units), size)
            while chosen := list(islice(subsets, LISTED_AT_ONCE)):
                models = np.zeros((len(chosen), units), bool)
                np.put_along_axis(models, np.array(chosen, np.intp), True, axis=1)
                yield models

    def work(models: Flags) -> Block:
        logs = scoring.log_weights(space, models)
        weights = np.exp(logs - max(logs.max(), -1e300))
        return Block(logs, scoring.moments(space, models, weights), models.__getitem__)

    return _in_waves(mapper, work, batches())


def _swept(space: ModelSpace, mapper: Mapper) -> Iterator[Block]:
    design, units, terms = space.design, len(space.log_odds), len(space.functionals)
    inner, size = min(units, BLOCK_UNITS), len(space.costs)
    # Rows: the columns, then the functionals. Columns: the columns, then the response.
    start = np.zeros((size + terms, size + 1))
    start[:size, :size] = design.columns @ design.columns.T + np.diag(design.precision)
    start[:size, size] = design.columns @ design.shifts + design.pull
    start[size:, :size] = -space.functionals
    bits = np.arange(units)[::-1]

    def work(prefix: int) -> Block:
        tables = np.empty((size + 1, *start.shape))
        tables[0], logs, sums = start, np.full(2**inner, -np.inf), empty_sums(space)
        ledgers, variances = np.zeros((size + 1, 2)), np.zeros((size + 1, len(start)))
        _sweep(
            space,
            prefix << inner,
            tables,
            ledgers,
            variances,
            np.zeros((3, len(start) + 2), np.intp),
            logs,
            sums,
        )
        return Block(
            logs, sums, lambda places: (((prefix << inner) + places)[:, None] >> bits) % 2 == 1
        )

    return _in_waves(mapper, work, iter(range(2 ** (units - inner))))


@kernel
def _sweep(
    space: ModelSpace,
    first: int,
    tables: Floats,
    ledgers: Floats,
    variances: Floats,
    stacks: Indices,
    logs: Floats,
    sums: Floats,
) -> None:
    """Visit the models whose flags, read as a binary number, run from `first`.

    Counting up sets one flag and clears all later ones, so each model is an earlier one plus one
    unit. Level k of `tables`, `ledgers` and `variances` holds the state after k columns are swept.
    """
    units, size, terms = len(space.log_odds), len(space.costs), len(space.functionals)
    # The rows that are being followed; and after each unit that is in, its level and pooled count.
    followed, levels, pooled = stacks[0], stacks[1], stacks[2]
    for term in range(terms):
        followed[term] = size + term
    depth, level_of_best, place = 0, -np.inf, 0
    if not _add_unit(space, -1, 0, tables, ledgers, variances, followed):
        return
    levels[0] = space.starts[0]
    while place < len(logs):
        number, added = first + place, 0
        while place and not (number >> added) & 1:
            added += 1
        # All the flags of the first model are new. After that one is, and `added` others go.
        depth -= added
        skip = 0
        for bit in range(added if place else units - 1, added - 1, -1):
            if not (number >> bit) & 1:
                continue
            unit, level = units - 1 - bit, levels[depth]
            depth += 1
            levels[depth] = level + space.starts[unit + 1] - space.starts[unit]
            pooled[depth] = pooled[depth - 1] + space.pooled[unit]
            allowed = depth <= space.most_units and levels[depth] <= space.most_columns
            if not (
                allowed and _add_unit(space, unit, level, tables, ledgers, variances, followed)
            ):
                skip = 1 << bit
                break
        if skip:
            # Every model that holds these columns is out too. Pass them as if they had been seen.
            if not place:
                return
            depth, place = depth + added, place + skip
            continue

        level = levels[depth]
        evidence = evaluate_evidence(space.formula, level, ledgers[level, 0])
        log = logs[place] = (
            evidence.log_evidence + ledgers[level, 1] + space.pool_prior[pooled[depth]]
        )
        place += 1
        if log > level_of_best:
            fade, level_of_best = math.exp(level_of_best - log), log
            for j in range(sums.shape[1]):
                sums[0, j], sums[1, j], sums[2, j] = (
                    fade * sums[0, j],
                    fade * sums[1, j],
                    fade * sums[2, j],
                )
        if log > level_of_best - NEGLIGIBLE:
            weight = math.exp(log - level_of_best)
            for position in range(terms + level):
                row = followed[position]
                tally(sums, row, weight, evidence, tables[level, row, size], variances[level, row])
            sums[0, -1] += weight
            sums[1, -1] += weight * evidence.noise


@inlined
def _add_unit(
    space: ModelSpace,
    unit: int,
    level: int,
    tables: Floats,
    ledgers: Floats,
    variances: Floats,
    followed: Indices,
) -> bool:
    """Sweep a unit's columns, or for -1 the forced ones, out of the columns that come later."""
    size, terms = len(space.costs), len(space.functionals)
    start = space.starts[unit] if unit >= 0 else 0
    for column in range(start, space.starts[unit + 1]):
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
            space.log_odds[unit] if column == start and unit >= 0 else 0.0
        )
        cost -= space.formula.volume * math.log(pivot) if space.formula.volume else 0.0
        ledgers[level + 1, 0] = ledgers[level, 0] + score * score / pivot - space.squares[column]
        ledgers[level + 1, 1] = ledgers[level, 1] + cost
        level += 1
    return True
