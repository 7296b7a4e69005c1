"""Average over every model. They are taken in blocks, so that memory stays flat."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.depth_first import new_stack, sweep_block
from pymc_sparsevb.selection.averaging.group_prior import count_models, log_priors
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.averaging.sums import TOTAL_WEIGHT, empty_sums

# A block of models is one task. A swept block has every model of the last so many groups.
BLOCK_GROUPS, LISTED_AT_ONCE = 16, 4096
TASKS_AT_ONCE = 8  # enough to keep the threads busy
# A sweep keeps a table of the cube of the columns, and passes over every number of so many bits.
# It is this many times quicker for each model than fitting that from a list.
MOST_SWEPT_COLUMNS, MOST_SWEPT_GROUPS, SWEEP_ADVANTAGE = 150, 39, 100


@dataclass(frozen=True)
class Block:
    """Some models' log weights, their sums relative to the largest, and a way to list them."""

    logs: Floats
    sums: Floats
    models: Callable[[Indices], Flags]


def can_sweep(space: ModelSpace) -> bool:
    """Whether the depth-first sweep applies, and beats listing the models that are small enough."""
    n_groups, is_linear = space.n_groups, not len(space.rows.counts)
    if space.prior.dependence.heredity is not None:
        return False
    if not is_linear or space.reference.columns.size or len(space.costs) > MOST_SWEPT_COLUMNS:
        return False
    return (
        n_groups <= MOST_SWEPT_GROUPS
        and SWEEP_ADVANTAGE * count_models(space.prior, 2**n_groups) > 2**n_groups
    )


def enumerate_models(
    space: ModelSpace,
    n_draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> Average:
    """The exact average, with `n_draws` models sampled from it along the way."""
    n_groups, total = space.n_groups, int(count_models(space.prior, np.inf))
    sums, level, count = empty_sums(space), -np.inf, 0
    best, best_logs = np.empty((0, n_groups), bool), np.empty(0)
    sampled = np.zeros((n_draws, n_groups), bool)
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
            rng.random(n_draws) * sums[TOTAL_WEIGHT]
            < block.sums[TOTAL_WEIGHT] * math.exp(highest - level)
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
    total = total if space.prior.dependence.heredity is None else count
    log_mass = level + math.log(sums[TOTAL_WEIGHT])
    return Average(
        sums / sums[TOTAL_WEIGHT], best, np.exp(best_logs - log_mass), sampled, total, log_mass, 1.0
    )


def _in_waves(mapper: Mapper, work: Callable, tasks: Iterator) -> Iterator[Block]:
    """Map over a few tasks at a time.

    A pool would otherwise start every task, and hold all the results.
    """
    while wave := list(islice(tasks, TASKS_AT_ONCE)):
        yield from mapper(work, wave)


def _listed(space: ModelSpace, mapper: Mapper) -> Iterator[Block]:
    n_groups = space.n_groups

    def batches() -> Iterator[Flags]:
        for size in range(space.prior.max_size + 1):
            subsets = combinations(range(n_groups), size)
            while chosen := list(islice(subsets, LISTED_AT_ONCE)):
                models = np.zeros((len(chosen), n_groups), bool)
                np.put_along_axis(models, np.array(chosen, np.intp), True, axis=1)
                if (is_allowed := log_priors(space.prior, models) > -np.inf).any():
                    yield models[is_allowed]

    def work(models: Flags) -> Block:
        logs = scoring.log_weights(space, models)
        weights = np.exp(logs - max(logs.max(), -1e300))
        return Block(logs, scoring.moments(space, models, weights), models.__getitem__)

    return _in_waves(mapper, work, batches())


def _swept(space: ModelSpace, mapper: Mapper) -> Iterator[Block]:
    design, n_groups, terms = space.design, space.n_groups, len(space.functionals)
    inner, size = min(n_groups, BLOCK_GROUPS), len(space.costs)
    # Rows: the columns, then the functionals. Columns: the columns, then the response.
    start = np.zeros((size + terms, size + 1))
    start[:size, :size] = design.columns @ design.columns.T + np.diag(design.precision)
    start[:size, size] = design.columns @ design.shifts + design.prior_shift
    start[size:, :size] = -space.functionals
    bits = np.arange(n_groups)[::-1]

    def work(prefix: int) -> Block:
        logs, sums = np.full(2**inner, -np.inf), empty_sums(space)
        sweep_block(space, prefix << inner, new_stack(start), logs, sums)
        return Block(
            logs, sums, lambda places: (((prefix << inner) + places)[:, None] >> bits) % 2 == 1
        )

    return _in_waves(mapper, work, iter(range(2 ** (n_groups - inner))))
